//! Leases.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{Meta, Scope, wire::Wire};

#[derive(Clone, Debug)]
pub struct Lease {
    pub meta: Meta,
    pub record: LeaseRecord,
    /// Kept whole, because a Lease is written with PUT.
    pub metadata: Value,
}

/// A Lease's spec. Any change to it counts as a renewal.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct LeaseRecord {
    /// Empty when the Lease is free.
    #[serde(rename = "holderIdentity")]
    pub holder: String,
    #[serde(rename = "leaseDurationSeconds")]
    pub seconds: u32,
    #[serde(rename = "acquireTime")]
    pub acquired: Option<Timestamp>,
    #[serde(rename = "renewTime")]
    pub renewed: Option<Timestamp>,
    #[serde(rename = "leaseTransitions")]
    pub transitions: i32,
}

impl LeaseRecord {
    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }

    pub fn spec(&self) -> Value {
        let micro_time = |time: Option<Timestamp>| time.map(|time| format!("{time:.6}"));
        json!({
            "holderIdentity": self.holder,
            "leaseDurationSeconds": self.seconds,
            "acquireTime": micro_time(self.acquired),
            "renewTime": micro_time(self.renewed),
            "leaseTransitions": self.transitions,
        })
    }
}

impl Lease {
    pub(super) fn decode(json: &str, _: &Scope) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Whole {
            metadata: serde_json::Map<String, Value>,
        }
        let wire: Wire<LeaseRecord, IgnoredAny> = serde_json::from_str(json)?;
        let Whole { mut metadata } = serde_json::from_str(json)?;
        // The server keeps these when a PUT leaves them out.
        metadata.remove("managedFields");
        Ok(Self { meta: wire.metadata.meta(), record: wire.spec, metadata: metadata.into() })
    }
}
