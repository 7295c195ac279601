//! Who holds a Lease, judged from one look at it.

use std::{fmt, time::Duration};

use jiff::Timestamp;
use outrigger_core::views::{Key, Lease, Scope, View};

use super::terminal::age;

/// One look can only compare another host's clock with ours, so it allows for them to differ.
const CLOCK_SKEW: Duration = Duration::from_secs(30);

pub struct Leadership(Lease);

impl Leadership {
    pub fn read(json: &str) -> Option<Self> {
        Lease::parse(json, &Scope::default()).ok().map(Self)
    }

    pub fn key(&self) -> &Key {
        &self.0.meta.key
    }

    pub fn is_held(&self) -> bool {
        let record = &self.0.record;
        let end = record.renewed.and_then(|at| at.checked_add(record.duration() + CLOCK_SKEW).ok());
        !record.holder.is_empty() && end.is_some_and(|end| end > Timestamp::now())
    }
}

impl fmt::Display for Leadership {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (key, record) = (self.key(), &self.0.record);
        let (holder, renewed) = (&record.holder, age(record.renewed.unwrap_or_default()));
        match self.is_held() {
            true => write!(f, "{key} is held by {holder}, renewed {renewed} ago"),
            false if holder.is_empty() => write!(f, "{key} is free"),
            false => write!(f, "{key} has lapsed; {holder} last renewed it {renewed} ago"),
        }
    }
}
