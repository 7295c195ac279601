//! What the engine tells about itself.

use std::{collections::BTreeMap, time::Duration};

use strum::{EnumIter, IntoStaticStr};

use super::{Reason, Trouble};
use crate::{
    roles::Role,
    views::{Kind, Ref},
};

/// Takes measurements as they happen.
pub trait Meter: Send {
    fn record(&mut self, role: Role, sample: Sample);
}

impl Meter for () {
    fn record(&mut self, _: Role, _: Sample) {}
}

#[derive(Clone, Debug)]
pub enum Sample {
    Queued(Kind),
    /// A subject's turn came after this long in the queue.
    Started(Kind, Duration),
    /// A subject came to rest after this long.
    Worked(Kind, Duration),
    Retried(Kind),
    /// A renewal failed, so the Lease had to be read.
    LeaseReread,
    EventDropped,
    /// A value with its labels.
    Measured(Measure, Vec<String>, f64),
}

/// The metrics that only one of upstream's sidecars has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    /// Seconds, by class and kind of source.
    Provisioned,
    ProvisionFailed,
    /// Seconds, by class.
    Deleted,
    DeleteFailed,
    CapacityGoal,
    CapacityCurrent,
    CapacityObsolete,
    /// Seconds, by driver, operation, snapshot type and status.
    SnapshotOperation,
    SnapshotOperationsInFlight,
}

/// The state at one instant.
#[derive(Debug, Default)]
pub struct Report {
    pub roles: Vec<RoleReport>,
    pub troubles: Vec<Trouble>,
}

#[derive(Debug)]
pub struct RoleReport {
    pub role: Role,
    /// `None` without election.
    pub leads: Option<bool>,
    pub pause: Option<Pause>,
    /// How many subjects wait for each reason, and the longest of those waits.
    pub waits: BTreeMap<Reason, (usize, Duration)>,
    pub queues: BTreeMap<Kind, QueueReport>,
}

#[derive(Debug, Default)]
pub struct QueueReport {
    pub depth: usize,
    /// The sum and the greatest of the times for which subjects have been under way.
    pub unfinished: Duration,
    pub longest: Duration,
}

/// A subject whose plan has not reached its end.
#[derive(Debug)]
pub struct Unsettled<'a> {
    pub role: Role,
    pub subject: &'a Ref,
    pub reason: Reason,
    /// What its plan warned of when it came to wait.
    pub warnings: Vec<&'a str>,
}

/// Why a role takes no work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Pause {
    Stopping,
    /// The driver is not connected and ready.
    Driver,
    /// The driver lacks a capability, or its name cannot be used.
    Unsupported,
    Permission,
    /// The API server does not serve a kind.
    Api,
    /// This process does not hold the Lease.
    Standby,
}
