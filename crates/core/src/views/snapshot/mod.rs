//! Snapshots, their contents and classes, and the group form of each.
//!
//! A group goes through the same life as a single snapshot under other names, so each group view
//! wraps the single one, whose [`Form`] gives the names.

mod class;
mod content;
mod form;
mod request;
mod target;

use std::ops::{Deref, DerefMut};

pub use class::SnapshotClass;
pub use content::{ContentSource, ContentStatus, Member, SnapshotContent};
pub use form::{Form, Names, names};
use jiff::Timestamp;
pub use request::{Snapshot, SnapshotSource, SnapshotStatus};
use serde::{Deserialize, Serialize};
pub use target::Target;

use super::{Scope, View};
use crate::time::Now;

/// What is wrong with a snapshot or a content that has no `source`.
pub const ONE_SOURCE: &str = "spec.source must have exactly one field set";

/// A view that has a group form.
pub trait Formed: View + 'static {
    type Group: View + Deref<Target = Self>;
}

macro_rules! forms {
    ($($single:ident $group:ident),*) => {$(
        #[derive(Debug)]
        pub struct $group($single);

        impl Deref for $group {
            type Target = $single;

            fn deref(&self) -> &$single {
                &self.0
            }
        }

        impl DerefMut for $group {
            fn deref_mut(&mut self) -> &mut $single {
                &mut self.0
            }
        }

        impl Formed for $single {
            type Group = $group;
        }

        impl $single {
            pub(super) fn decode(json: &str, _: &Scope) -> serde_json::Result<Self> {
                Self::decode_as(Form::Single, json)
            }
        }

        impl $group {
            pub(super) fn decode(json: &str, _: &Scope) -> serde_json::Result<Self> {
                $single::decode_as(Form::Group, json).map(Self)
            }
        }
    )*};
}

forms!(Snapshot Group, SnapshotContent GroupContent, SnapshotClass GroupClass);

/// `status.error`. Upstream panics on one without a message, so both fields are always written.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Failure {
    pub message: String,
    time: Option<String>,
}

impl Failure {
    pub fn new(message: &str, now: Now) -> Self {
        Self { message: message.into(), time: Some(now.api_time()) }
    }
}

impl PartialEq for Failure {
    /// The same failure at a later time is not worth a write.
    fn eq(&self, other: &Self) -> bool {
        self.message == other.message
    }
}

/// A `creationTime`, in either of the API's two spellings.
#[derive(Deserialize, PartialEq, Serialize)]
#[serde(untagged)]
enum Time {
    Nanoseconds(i64),
    Text(String),
}

impl Time {
    fn text(nanoseconds: i64) -> Self {
        let wall = Timestamp::from_nanosecond(nanoseconds.into()).unwrap_or_default();
        Self::Text(Now { wall, ..Now::default() }.api_time())
    }

    fn nanoseconds(self) -> i64 {
        match self {
            Self::Nanoseconds(count) => count,
            Self::Text(text) => nanoseconds(text.parse().ok()),
        }
    }
}

/// Since 1970, as a status holds them. A time that is missing or does not fit is zero.
pub fn nanoseconds(time: Option<Timestamp>) -> i64 {
    time.and_then(|time| time.as_nanosecond().try_into().ok()).unwrap_or_default()
}

/// The API treats an absent name and an empty one alike.
fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}
