//! How hard a role may work.

use std::time::Duration;

use super::Rate;
use crate::{
    csi::{Call, Operation},
    time::Backoff,
    views::Key,
};

/// The flags that every role has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tuning {
    /// The deadline of each call.
    pub timeout: Duration,
    /// How many subjects of one kind may be calling the driver.
    pub workers: usize,
    pub backoff: Backoff,
    pub rate: Option<Rate>,
    /// How often every subject is planned again. Zero is never.
    pub resync: Duration,
}

impl Tuning {
    pub fn call(&self, operation: Operation, secret: Option<Key>, migrated: bool) -> Call {
        Call { operation, secret, timeout: self.timeout, migrated }
    }
}
