//! One module for each group of roles.

mod attacher;
mod provisioner;
mod resizer;
mod snapshots;

pub use attacher::Attaching;
pub use provisioner::Provisioning;
pub use resizer::Resizing;
pub use snapshots::Snapshotting;

use crate::{Runner, run};

/// All that the tests and the command run, by name.
pub const SCENARIOS: &[(&str, Runner)] = &[
    ("resizer", run::<Resizing>),
    ("attacher", run::<Attaching>),
    ("snapshots", run::<Snapshotting>),
    ("provisioner", run::<Provisioning>),
];
