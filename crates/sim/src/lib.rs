//! A cluster in virtual time around the real engine, in which one seed decides everything.
//!
//! A run has three acts. In the storm, users edit objects while requests, watches, drivers and
//! processes fail. Then the faults stop and the cluster has to converge. Last, it has to stay
//! quiet. A [`Scenario`] supplies all that depends on the roles under test.

pub mod api;
mod dice;
mod scenario;
pub mod scenarios;
mod simulation;
mod world;

pub use dice::Dice;
pub use scenario::{Act, Admission, Check, Scenario};
pub use scenarios::SCENARIOS;
pub use simulation::{Failure, Unmetered, election, run, run_with, trace};
pub use world::World;

/// Runs one seed.
pub type Runner = fn(u64) -> Result<(), Failure>;
