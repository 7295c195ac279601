//! How objects and their versions are named.

use std::{cmp::Ordering, fmt, sync::Arc};

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Claim,
    Volume,
    AttributesClass,
    Pod,
    Lease,
    Secret,
    Event,
    StorageClass,
    Node,
    CsiNode,
    Attachment,
    Capacity,
    ReferenceGrant,
    Snapshot,
    SnapshotContent,
    SnapshotClass,
    Group,
    GroupContent,
    GroupClass,
    ReplicaSet,
    Deployment,
    StatefulSet,
    DaemonSet,
    /// No API object: a job of a role's own, which is planned like one.
    Chore,
}

/// Where the API serves a kind.
pub struct Resource {
    pub group: &'static str,
    /// In order of preference.
    pub versions: &'static [&'static str],
    pub plural: &'static str,
    pub kind: &'static str,
}

impl Kind {
    pub fn resource(self) -> Resource {
        const V1: &[&str] = &["v1"];
        const BETA: &[&str] = &["v1", "v1beta1"];
        const GROUPED: &[&str] = &["v1", "v1beta2"];
        const STORAGE: &str = "storage.k8s.io";
        const SNAPSHOTS: &str = "snapshot.storage.k8s.io";
        const GROUPS: &str = "groupsnapshot.storage.k8s.io";
        let (group, versions, plural, kind) = match self {
            Self::Claim => ("", V1, "persistentvolumeclaims", "PersistentVolumeClaim"),
            Self::Volume => ("", V1, "persistentvolumes", "PersistentVolume"),
            Self::AttributesClass => {
                (STORAGE, BETA, "volumeattributesclasses", "VolumeAttributesClass")
            }
            Self::Pod => ("", V1, "pods", "Pod"),
            Self::Lease => ("coordination.k8s.io", V1, "leases", "Lease"),
            Self::Secret => ("", V1, "secrets", "Secret"),
            Self::Event => ("", V1, "events", "Event"),
            Self::StorageClass => (STORAGE, V1, "storageclasses", "StorageClass"),
            Self::Node => ("", V1, "nodes", "Node"),
            Self::CsiNode => (STORAGE, V1, "csinodes", "CSINode"),
            Self::Attachment => (STORAGE, V1, "volumeattachments", "VolumeAttachment"),
            Self::Capacity => (STORAGE, V1, "csistoragecapacities", "CSIStorageCapacity"),
            Self::ReferenceGrant => {
                ("gateway.networking.k8s.io", &["v1beta1"][..], "referencegrants", "ReferenceGrant")
            }
            Self::Snapshot => (SNAPSHOTS, V1, "volumesnapshots", "VolumeSnapshot"),
            Self::SnapshotContent => {
                (SNAPSHOTS, V1, "volumesnapshotcontents", "VolumeSnapshotContent")
            }
            Self::SnapshotClass => (SNAPSHOTS, V1, "volumesnapshotclasses", "VolumeSnapshotClass"),
            Self::Group => (GROUPS, GROUPED, "volumegroupsnapshots", "VolumeGroupSnapshot"),
            Self::GroupContent => {
                (GROUPS, GROUPED, "volumegroupsnapshotcontents", "VolumeGroupSnapshotContent")
            }
            Self::GroupClass => {
                (GROUPS, GROUPED, "volumegroupsnapshotclasses", "VolumeGroupSnapshotClass")
            }
            Self::ReplicaSet => ("apps", V1, "replicasets", "ReplicaSet"),
            Self::Deployment => ("apps", V1, "deployments", "Deployment"),
            Self::StatefulSet => ("apps", V1, "statefulsets", "StatefulSet"),
            Self::DaemonSet => ("apps", V1, "daemonsets", "DaemonSet"),
            Self::Chore => ("", V1, "chores", "Chore"),
        };
        Resource { group, versions, plural, kind }
    }
}

impl Resource {
    /// The preferred `apiVersion`.
    pub fn api_version(&self) -> String {
        self.api_version_of(self.versions[0])
    }

    pub fn api_version_of(&self, version: &str) -> String {
        if self.group.is_empty() { version.into() } else { [self.group, "/", version].concat() }
    }
}

/// A namespace and a name, in one shared allocation.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct Key(ArcStr);

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self([namespace, "/", name].concat().into())
    }

    pub fn cluster_wide(name: &str) -> Self {
        Self::new("", name)
    }

    /// Sorts before every other key.
    pub fn first() -> Self {
        Self(ArcStr::new())
    }

    pub fn namespace(&self) -> Option<&str> {
        self.0.split_once('/').map(|(namespace, _)| namespace).filter(|n| !n.is_empty())
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, name)| name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0.strip_prefix('/').unwrap_or(&self.0))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}

/// Names one object of any kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ref {
    pub kind: Kind,
    pub key: Key,
}

impl Ref {
    pub fn new(kind: Kind, key: &Key) -> Self {
        Self { kind, key: key.clone() }
    }

    pub fn chore(name: &str) -> Self {
        Self { kind: Kind::Chore, key: Key::cluster_wide(name) }
    }

    /// Sorts before every other reference.
    pub fn first() -> Self {
        Self { kind: Kind::Claim, key: Key::first() }
    }
}

impl fmt::Display for Ref {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.kind.resource().kind, self.key)
    }
}

pub type Uid = ArcStr;

/// A resourceVersion. Two are ordered only if both are numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Version {
    Number(u64),
    Opaque(Box<str>),
}

impl From<&str> for Version {
    fn from(text: &str) -> Self {
        // A number must print back as it came, because guards send it to the server.
        match text.parse() {
            Ok(number) if !text.starts_with(['0', '+']) => Self::Number(number),
            _ => Self::Opaque(text.into()),
        }
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => Some(a.cmp(b)),
            _ => (self == other).then_some(Ordering::Equal),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Opaque(text) => text.fmt(f),
        }
    }
}

/// What every view keeps of `metadata`.
#[derive(Clone, Debug, PartialEq)]
pub struct Meta {
    pub key: Key,
    pub uid: Uid,
    pub version: Version,
    /// Whether it has a `deletionTimestamp`.
    pub is_deleting: bool,
    /// Joined by spaces, which a finalizer cannot have.
    pub(super) finalizers: Arc<String>,
}

impl Meta {
    pub fn finalizers(&self) -> impl Iterator<Item = &str> {
        self.finalizers.split_whitespace()
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers().any(|held| held == name)
    }

    /// The patch that adds and removes these finalizers, if that changes anything. It replaces
    /// the list, so it is right only for this version.
    pub fn finalizer_patch(&self, add: &[&str], remove: &[&str]) -> Option<Value> {
        let kept = self.finalizers().filter(|held| !remove.contains(held));
        let added = add.iter().copied().filter(|name| !self.has_finalizer(name));
        let new: Vec<_> = kept.chain(added).collect();
        (!self.finalizers().eq(new.iter().copied()))
            .then(|| json!({"metadata": {"finalizers": new}}))
    }
}
