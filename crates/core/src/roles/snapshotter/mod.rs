//! Turns snapshot contents into calls to the driver.

use std::time::Duration;

use crate::{
    csi::{Call, CallResult, Driver},
    engine::{Assignment, Context, Election, Needs, Plan, Planner, Tuning},
    roles::Role,
    time::Instant,
};

/// The flags and feature gates of the role.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub tuning: Tuning,
    /// `CSIVolumeGroupSnapshot`
    pub groups: bool,
    pub name_prefix: String,
    pub uuid_length: Option<usize>,
    pub group_name_prefix: String,
    pub group_uuid_length: Option<usize>,
    /// `--extra-create-metadata`
    pub extra_metadata: bool,
    /// The node, with `--node-deployment`.
    pub node: Option<String>,
    /// The longest pause between two looks at a snapshot that is not ready.
    pub poll_interval: Duration,
}

struct Snapshotter;

impl Options {
    pub fn assignment(self, election: Option<Election>) -> Assignment {
        Assignment::new(Snapshotter, (Role::Snapshotter, self.tuning), None, election)
    }
}

impl Planner for Snapshotter {
    type Memory = ();
    fn needs(&self, _: &Driver) -> Result<Needs, &'static str> {
        Err("the role is not built")
    }
    fn plan(&mut self, _: &mut (), _: &mut Context) -> Plan {
        Ok(())
    }
    fn learn(&mut self, _: &mut (), _: &Call, _: CallResult, _: Instant) {}
}
