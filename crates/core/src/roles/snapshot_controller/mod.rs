//! Turns users' snapshots into contents, and copies the results back.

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
    /// `--prevent-volume-mode-conversion`
    pub records_volume_mode: bool,
    /// `--enable-distributed-snapshotting`
    pub distributed: bool,
}

struct SnapshotController;

impl Options {
    pub fn assignment(self, election: Option<Election>) -> Assignment {
        Assignment::new(SnapshotController, (Role::SnapshotController, self.tuning), None, election)
    }
}

impl Planner for SnapshotController {
    type Memory = ();
    fn needs(&self, _: &Driver) -> Result<Needs, &'static str> {
        Err("the role is not built")
    }
    fn plan(&mut self, _: &mut (), _: &mut Context) -> Plan {
        Ok(())
    }
    fn learn(&mut self, _: &mut (), _: &Call, _: CallResult, _: Instant) {}
}
