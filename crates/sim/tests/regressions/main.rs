//! Cases that a seed has found or that seeds seldom reach, cut down to the steps that cause them.
//! A seed would stop meaning the same with the next change to the simulator.

mod attacher;
mod election;
mod engine;
mod provisioner;
mod resizer;
mod snapshots;
mod stage;

use std::time::Duration;

use outrigger_core::{
    engine::Tuning,
    time::Backoff,
    views::{Key, Kind, Ref},
};

const SECOND: Duration = Duration::from_secs(1);
const TUNING: Tuning = Tuning {
    timeout: SECOND,
    workers: 1,
    backoff: Backoff { start: SECOND, max: SECOND },
    rate: None,
    resync: Duration::ZERO,
};

fn named(kind: Kind, name: &str) -> Ref {
    let is_namespaced = matches!(kind, Kind::Claim | Kind::Snapshot | Kind::Group);
    Ref::new(kind, &Key::new(if is_namespaced { "apps" } else { "" }, name))
}
