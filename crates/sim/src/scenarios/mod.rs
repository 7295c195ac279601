//! One module for each group of roles.

mod attacher;
mod provisioner;
mod resizer;
mod snapshots;

use std::time::Duration;

use outrigger_core::{
    engine::{Rate, Tuning},
    time::Backoff,
};

pub use self::attacher::Attaching;
pub use self::provisioner::Provisioning;
pub use self::resizer::Resizing;
pub use self::snapshots::Snapshotting;

use crate::{Dice, Runner, run};

/// All that the tests and the command run, by name.
pub const SCENARIOS: &[(&str, Runner)] = &[
    ("resizer", run::<Resizing>),
    ("attacher", run::<Attaching>),
    ("snapshots", run::<Snapshotting>),
    ("provisioner", run::<Provisioning>),
];

/// The back-off and the resync are short enough for a run to see them.
fn draw_tuning(dice: &mut Dice) -> Tuning {
    Tuning {
        timeout: Duration::from_secs(10),
        workers: dice.pick([1, 10]),
        backoff: Backoff { start: Duration::from_secs(1), max: Duration::from_secs(20) },
        rate: dice.chance(0.2).then(|| Rate { interval: Duration::from_millis(200), burst: 3 }),
        resync: Duration::from_secs(dice.pick([0, 0, 30])),
    }
}
