//! What the engine asks of a driver, and what can come back.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, FromRepr, IntoStaticStr};

mod operations;

pub use operations::*;

pub type Parameters = BTreeMap<String, String>;

/// What a driver says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Driver {
    pub name: Arc<str>,
    pub capabilities: BTreeSet<Capability>,
}

impl Driver {
    pub fn can(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumIter)]
pub enum Capability {
    ControllerService,
    Expand,
    NodeExpand,
    Modify,
    /// The `modify.v1` service.
    ModifyProperties,
    SingleNodeMultiWriter,
    /// `VOLUME_ACCESSIBILITY_CONSTRAINTS`
    Topology,
    CreateDelete,
    Clone,
    Publish,
    PublishReadOnly,
    ListVolumes,
    ListPublishedNodes,
    Snapshot,
    ListSnapshots,
    GroupSnapshot,
}

pub type CallResult = Result<Reply, CallError>;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct VolumeCapability {
    pub mode: AccessMode,
    /// `None` for a block volume.
    pub mount: Option<Mount>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Mount {
    pub fs_type: String,
    pub flags: Vec<String>,
}

impl fmt::Debug for Mount {
    /// Mount flags may hold credentials.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Mount {{ fs_type: {:?}, flags: {STRIPPED} }}", self.fs_type)
    }
}

/// Numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum AccessMode {
    SingleNodeWriter = 1,
    MultiNodeReaderOnly = 3,
    MultiNodeMultiWriter = 5,
    SingleNodeSingleWriter = 6,
    SingleNodeMultiWriter = 7,
}

const STRIPPED: &str = "***stripped***";

/// A Secret's data, held only from its read to the end of one call.
#[derive(Clone, Default, PartialEq)]
pub struct Secrets(pub BTreeMap<String, String>);

impl Secrets {
    /// Removes the values from a text, because some drivers echo their request in an error.
    pub fn scrub(&self, text: &str) -> String {
        // A shorter value is a setting such as `1` or `on`, and would match all over the text.
        let mut values: Vec<_> =
            self.0.values().map(|v| v.trim()).filter(|v| v.len() > 3).collect();
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        values.iter().fold(text.to_owned(), |text, value| text.replace(value, STRIPPED))
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(STRIPPED)
    }
}

/// gRPC's status codes in Go's spelling, which events, conditions and metric labels show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, FromRepr, IntoStaticStr)]
pub enum Code {
    Canceled = 1,
    Unknown,
    InvalidArgument,
    DeadlineExceeded,
    NotFound,
    AlreadyExists,
    PermissionDenied,
    ResourceExhausted,
    FailedPrecondition,
    Aborted,
    OutOfRange,
    Unimplemented,
    Internal,
    Unavailable,
    DataLoss,
    Unauthenticated,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// The driver sent this status.
    #[error("rpc error: code = {0} desc = {1}")]
    Answered(Code, String),
    /// The call left and no answer came: a deadline, a broken socket, our own cancellation.
    #[error("rpc error: code = {0} desc = {1}")]
    Unanswered(Code, String),
    /// The driver said OK, with a reply that cannot be true.
    #[error("the driver's reply is invalid: {0}")]
    Nonsense(String),
    /// The call was never made.
    #[error("{0}")]
    NotSent(String),
}

impl CallError {
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Answered(code, _) | Self::Unanswered(code, _) => Some(*code),
            Self::Nonsense(_) | Self::NotSent(_) => None,
        }
    }

    /// The code, if the driver itself sent one.
    pub fn answer(&self) -> Option<Code> {
        match self {
            Self::Answered(code, _) => Some(*code),
            _ => None,
        }
    }

    /// Whether the operation is known not to be running.
    pub fn is_final(&self) -> bool {
        use Code::*;
        match self {
            Self::Answered(code, _) => !matches!(
                code,
                Canceled | DeadlineExceeded | Unavailable | ResourceExhausted | Aborted
            ),
            Self::Nonsense(_) => true,
            Self::Unanswered(..) | Self::NotSent(_) => false,
        }
    }

    /// Whether this very call may still be at work inside the driver.
    pub fn is_unresolved(&self) -> bool {
        matches!(self, Self::Unanswered(..))
            || matches!(self.answer(), Some(Code::Canceled | Code::DeadlineExceeded))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_driver_can_make_an_error_final() {
        assert!(CallError::Answered(Code::Internal, String::new()).is_final());
        assert!(!CallError::Unanswered(Code::Internal, String::new()).is_final());
        assert!(!CallError::Answered(Code::Aborted, String::new()).is_final());
    }

    #[test]
    fn scrubbing_removes_whole_values_even_when_one_contains_another() {
        let data = [("a", "hunter"), ("b", "hunter2-x\n"), ("tls", "on")];
        let secrets = Secrets(data.map(|(k, v)| (k.into(), v.into())).into());
        assert_eq!(secrets.scrub("bad login hunter2-x on a"), "bad login ***stripped*** on a");
    }
}
