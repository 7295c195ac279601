//! What the engine asks of the API server, and what can come back.

use std::{fmt, sync::Arc, time::Duration};

use serde_json::Value;
use strum::{Display, IntoStaticStr};

use crate::views::{Key, Kind, Object, Ref, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    /// A JSON merge patch.
    Patch,
    Delete,
}

/// One request about one object, or a list of the target's namespace.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub verb: Verb,
    pub target: Ref,
    /// Whether it addresses the `status` subresource.
    pub status: bool,
    pub body: Option<Arc<Value>>,
    pub timeout: Duration,
    /// Whether an election depends on it, so that it must not queue behind work.
    pub is_urgent: bool,
}

impl Request {
    pub fn new(verb: Verb, target: Ref, body: Option<Value>) -> Self {
        let (body, timeout) = (body.map(Arc::new), Duration::from_secs(30));
        Self { verb, target, status: false, body, timeout, is_urgent: false }
    }

    pub fn get(target: Ref) -> Self {
        Self::new(Verb::Get, target, None)
    }

    pub fn permission(&self) -> Permission {
        let namespace = self.target.key.namespace().map(Arc::from);
        Permission { verb: self.verb, kind: self.target.kind, status: self.status, namespace }
    }
}

/// The body of a successful response, or why there is none.
pub type Response = Result<Vec<u8>, ApiError>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    /// A precondition failed, or the name is taken.
    #[error("the object has changed")]
    Conflict,
    /// The server knows the kind and says that the object does not exist.
    #[error("not found")]
    NotFound,
    /// The kind is unknown, as when its CRD is missing.
    #[error("the API server does not serve this kind")]
    NotServed,
    #[error("the credentials were not accepted: {0}")]
    Unauthenticated(String),
    /// RBAC does not allow it.
    #[error("{0}")]
    Denied(String),
    /// Validation, admission or quota said no.
    #[error("{0}")]
    Refused(String),
    /// A list or watch cannot go on from that version.
    #[error("the resource version has expired")]
    Expired,
    #[error("the API server asks to retry after {0:?}")]
    Throttled(Duration),
    /// The server answered with a fault of its own. A write may have landed.
    #[error("{0}")]
    Failing(String),
    /// There was no usable answer. A write may have landed.
    #[error("{0}")]
    Unreachable(String),
}

impl ApiError {
    pub fn malformed(cause: impl fmt::Display) -> Self {
        Self::Failing(format!("the response is malformed: {cause}"))
    }
}

/// What RBAC must grant for a request.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    pub verb: Verb,
    pub kind: Kind,
    pub status: bool,
    pub namespace: Option<Arc<str>>,
}

impl fmt::Display for Permission {
    /// The rule that grants it, as one line of YAML.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (resource, verb) = (self.kind.resource(), self.verb);
        let (group, plural) = (resource.group, resource.plural);
        let status = if self.status { "/status" } else { "" };
        write!(f, "{{apiGroups: ['{group}'], resources: [{plural}{status}], verbs: [{verb}]}}")
    }
}

/// A set of objects that is listed and then watched.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Feed {
    pub kind: Kind,
    pub extent: Extent,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    All,
    Namespace(Arc<str>),
    Object(Key),
}

impl Feed {
    pub const fn all(kind: Kind) -> Self {
        Self { kind, extent: Extent::All }
    }

    pub fn namespace(&self) -> Option<&str> {
        match &self.extent {
            Extent::All => None,
            Extent::Namespace(namespace) => Some(namespace),
            Extent::Object(key) => key.namespace(),
        }
    }

    pub fn covers(&self, kind: Kind, key: &Key) -> bool {
        self.kind == kind
            && match &self.extent {
                Extent::All => true,
                Extent::Namespace(namespace) => key.namespace() == Some(namespace),
                Extent::Object(only) => key == only,
            }
    }

    pub fn permission(&self, verb: Verb) -> Permission {
        let namespace = self.namespace().map(Arc::from);
        Permission { verb, kind: self.kind, status: false, namespace }
    }
}

/// What a feed reports. A list is `Listing`, any number of `Page`s, then `Listed`; it can start
/// again at any point.
#[derive(Debug)]
pub enum FeedEvent {
    /// A consistent list is about to be asked for.
    Listing,
    Page(Vec<Object>),
    Listed(Version),
    /// The server accepted a watch.
    Watching,
    Changed(Object),
    Deleted(Object),
    /// Nothing more has changed up to this version.
    Reached(Version),
    /// A list or watch failed, and will be tried again.
    Failed(Verb, ApiError),
}
