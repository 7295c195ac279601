//! Who may act under one Lease: only the process that wrote it last, and has not released it.
//!
//! No holder can defend itself against two things: a process that finds the Lease deleted and
//! knows no better than to create it, and a client-go elector that takes the holder's name for
//! its own. The holder is then excused until it is shown the Lease, or would have had to renew.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;

use super::LEASE_DURATION;
use crate::api::ProcessId;

#[derive(Default)]
pub struct Exclusion {
    holder: Option<ProcessId>,
    pub held_since: Duration,
    /// The newest version that each process has been shown.
    shown: BTreeMap<ProcessId, u64>,
    /// The version that ousted a holder without warning, and when it did.
    ousted: BTreeMap<ProcessId, (u64, Duration)>,
    /// A creation has no precondition, so nothing could protect against a second deletion.
    pub was_deleted: bool,
}

impl Exclusion {
    pub fn holder(&self) -> Option<ProcessId> {
        self.holder
    }

    pub fn show(&mut self, process: ProcessId, lease: &Value) {
        let shown = self.shown.entry(process).or_default();
        *shown = version(lease).max(*shown);
    }

    pub fn is_known_to(&self, process: ProcessId) -> bool {
        self.shown.contains_key(&process)
    }

    /// Takes a write that landed. It is blind if its sender cannot know of another holder.
    pub fn record(&mut self, writer: ProcessId, lease: &Value, is_blind: bool, now: Duration) {
        if let Some(holder) = self.holder.filter(|holder| is_blind && *holder != writer) {
            self.ousted.insert(holder, (version(lease), now));
        }
        if self.holder != Some(writer) {
            self.held_since = now;
        }
        self.holder = (lease["spec"]["holderIdentity"] != "").then_some(writer);
    }

    pub fn allows(&self, process: ProcessId, now: Duration) -> bool {
        self.holder == Some(process) || self.excuses(process, now)
    }

    pub fn excuses(&self, process: ProcessId, now: Duration) -> bool {
        self.ousted.get(&process).is_some_and(|(version, at)| {
            now < *at + LEASE_DURATION && self.shown.get(&process) < Some(version)
        })
    }
}

fn version(lease: &Value) -> u64 {
    lease["metadata"]["resourceVersion"].as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}
