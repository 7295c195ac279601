//! Races that a seed has found or that seeds seldom reach, cut down to the steps that cause them.
//! A seed would stop meaning the same with the next change to the simulator.

mod attacher;
mod election;
mod resizer;
mod stage;

use std::time::Duration;

use outrigger_core::{engine::Tuning, time::Backoff};

const SECOND: Duration = Duration::from_secs(1);
const TUNING: Tuning = Tuning {
    timeout: SECOND,
    workers: 1,
    backoff: Backoff { start: SECOND, max: SECOND },
    rate: None,
    resync: Duration::ZERO,
};
