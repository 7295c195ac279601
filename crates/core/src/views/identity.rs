//! How objects and their versions are named.

use std::{cmp::Ordering, fmt, sync::Arc};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Claim,
    Volume,
    AttributesClass,
    Pod,
    Lease,
    Secret,
    Event,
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
        let (group, versions, plural, kind) = match self {
            Self::Claim => ("", V1, "persistentvolumeclaims", "PersistentVolumeClaim"),
            Self::Volume => ("", V1, "persistentvolumes", "PersistentVolume"),
            Self::AttributesClass => (
                "storage.k8s.io",
                &["v1", "v1beta1"][..],
                "volumeattributesclasses",
                "VolumeAttributesClass",
            ),
            Self::Pod => ("", V1, "pods", "Pod"),
            Self::Lease => ("coordination.k8s.io", V1, "leases", "Lease"),
            Self::Secret => ("", V1, "secrets", "Secret"),
            Self::Event => ("", V1, "events", "Event"),
        };
        Resource { group, versions, plural, kind }
    }
}

impl Resource {
    /// The preferred `apiVersion`.
    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.versions[0]).trim_start_matches('/').to_owned()
    }
}

/// A namespace and a name, in one shared allocation.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(Arc<str>);

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self([namespace, "/", name].concat().into())
    }

    pub fn cluster_wide(name: &str) -> Self {
        Self::new("", name)
    }

    /// Sorts before every other key.
    pub fn first() -> Self {
        Self(Arc::default())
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
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ref {
    pub kind: Kind,
    pub key: Key,
}

impl Ref {
    pub fn new(kind: Kind, key: &Key) -> Self {
        Self { kind, key: key.clone() }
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

pub type Uid = Arc<str>;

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
}
