//! The calls that roles make, and their replies.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Parameters, VolumeCapability};
use crate::views::Key;

/// One call to the driver.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub operation: Operation,
    /// The Secret to read just before the call.
    pub secret: Option<Key>,
    pub timeout: Duration,
    /// Whether the volume was translated from an in-tree one; a metric label.
    pub migrated: bool,
}

#[derive(Clone, Debug, PartialEq, strum::EnumDiscriminants)]
#[strum_discriminants(name(Method), derive(PartialOrd, Ord))]
pub enum Operation {
    Expand {
        volume: String,
        bytes: i64,
        capability: VolumeCapability,
    },
    Modify {
        volume: String,
        parameters: Parameters,
    },
    ModifyProperties {
        volume: String,
        parameters: Parameters,
    },
    CreateVolume(Box<VolumeRequest>),
    DeleteVolume {
        volume: String,
    },
    GetCapacity {
        capabilities: Vec<VolumeCapability>,
        parameters: Parameters,
        segment: Segment,
    },
    NodeInfo,
    Publish {
        volume: String,
        node: String,
        capability: VolumeCapability,
        is_read_only: bool,
        context: Parameters,
    },
    Unpublish {
        volume: String,
        node: String,
    },
    ListVolumes {
        max_entries: i32,
        token: String,
    },
    CreateSnapshot {
        name: String,
        volume: String,
        parameters: Parameters,
    },
    DeleteSnapshot {
        snapshot: String,
    },
    ListSnapshots {
        snapshot: String,
    },
    CreateGroupSnapshot {
        name: String,
        volumes: Vec<String>,
        parameters: Parameters,
    },
    GetGroupSnapshot {
        group: String,
        snapshots: Vec<String>,
    },
    DeleteGroupSnapshot {
        group: String,
        snapshots: Vec<String>,
    },
}

impl Call {
    pub fn method(&self) -> Method {
        Method::from(&self.operation)
    }
}

impl Method {
    /// Whether a call that rests on an outdated read could take data or a disk from its user.
    pub fn takes_away(self) -> bool {
        use Method::*;
        matches!(self, DeleteVolume | Unpublish | DeleteSnapshot | DeleteGroupSnapshot)
    }

    /// Whether a call that is left running in the driver can do no harm.
    pub fn only_reads(self) -> bool {
        use Method::*;
        matches!(self, GetCapacity | NodeInfo | ListVolumes | ListSnapshots | GetGroupSnapshot)
    }
}

/// A driver's word, not yet checked: a part that it left out is empty here.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// Success, from a call that returns nothing.
    Done,
    Expanded {
        bytes: i64,
        node_expansion_required: bool,
    },
    Created(Box<CreatedVolume>),
    Capacity {
        available: i64,
        largest_volume: Option<i64>,
    },
    NodeInfo(Segment),
    /// The publish context.
    Published(Parameters),
    /// Volumes with the nodes that each is published to, and the next page's token.
    Volumes {
        published: Vec<(String, Vec<String>)>,
        next: String,
    },
    /// One from a create, any number from a list.
    Snapshots(Vec<SnapshotState>),
    GroupSnapshot(GroupSnapshotState),
}

/// A place in a topology, such as a zone: a value for each of the driver's keys.
pub type Segment = Parameters;

/// The provisioner's journal stores this, so its JSON form must stay readable.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct VolumeRequest {
    pub name: String,
    pub bytes: i64,
    pub capabilities: Vec<VolumeCapability>,
    #[serde(skip_serializing_if = "Parameters::is_empty")]
    pub parameters: Parameters,
    #[serde(skip_serializing_if = "Parameters::is_empty")]
    pub mutable_parameters: Parameters,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<ContentSource>,
    /// Empty when no topology is sent. It can have a segment for each node, so requests share it.
    #[serde(skip)]
    pub requisite: Arc<[Segment]>,
    /// `preferred` is `requisite`, rotated to start here.
    pub first_preferred: usize,
}

/// By handle.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ContentSource {
    Snapshot(String),
    Volume(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CreatedVolume {
    pub handle: String,
    /// Zero if the driver does not know.
    pub bytes: i64,
    pub context: Parameters,
    pub has_source: bool,
    pub topology: Vec<Segment>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SnapshotState {
    pub handle: String,
    pub volume: String,
    pub bytes: i64,
    pub created: Option<Timestamp>,
    pub is_ready: bool,
    /// The group snapshot that it is part of, or nothing.
    pub group: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupSnapshotState {
    pub handle: String,
    pub members: Vec<SnapshotState>,
    pub created: Option<Timestamp>,
    pub is_ready: bool,
}
