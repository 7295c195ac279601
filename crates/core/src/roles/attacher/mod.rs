//! Attaches volumes to nodes, and detaches them.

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
    pub default_fs_type: String,
    /// `--reconcile-sync`
    pub reconcile_interval: Duration,
    pub max_entries: i32,
    /// `MutableCSINodeAllocatableCount`
    pub error_codes: bool,
    /// Whether the role was asked for by name, and so also serves a driver that cannot publish.
    pub is_named: bool,
}

struct Attacher;

impl Options {
    pub fn assignment(self, election: Option<Election>) -> Assignment {
        Assignment::new(Attacher, (Role::Attacher, self.tuning), None, election)
    }
}

impl Planner for Attacher {
    type Memory = ();
    fn needs(&self, _: &Driver) -> Result<Needs, &'static str> {
        Err("the role is not built")
    }
    fn plan(&mut self, _: &mut (), _: &mut Context) -> Plan {
        Ok(())
    }
    fn learn(&mut self, _: &mut (), _: &Call, _: CallResult, _: Instant) {}
}
