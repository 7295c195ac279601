//! One entry of the API server's history.

use std::fmt;

use outrigger_core::views::{Kind, Ref};
use serde_json::Value;

use super::Stored;

/// One life of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessId(pub(crate) u32);

impl fmt::Display for ProcessId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "p{}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    /// A user, or one of Kubernetes' own controllers.
    Cluster,
    Process(ProcessId),
}

#[derive(Clone)]
pub struct Change {
    pub version: u64,
    pub target: Ref,
    pub author: Author,
    /// `None` if the object was created.
    pub old: Option<Stored>,
    /// For a removal, the object's last state.
    pub new: Stored,
    pub is_removal: bool,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { version, target, new, .. } = self;
        match self.author {
            Author::Cluster => write!(f, "v{version} the cluster ")?,
            Author::Process(id) => write!(f, "v{version} {id} ")?,
        }
        match &self.old {
            _ if self.is_removal => write!(f, "removes {target}"),
            _ if target.kind == Kind::Event => write!(f, "reports {}", new["message"]),
            None => write!(f, "creates {target} {new}"),
            Some(old) => {
                write!(f, "changes {target}:")?;
                write_differences(f, "", old, new)
            }
        }
    }
}

fn write_differences(f: &mut fmt::Formatter, path: &str, old: &Value, new: &Value) -> fmt::Result {
    match (old, new) {
        _ if old == new || path == ".metadata.resourceVersion" => Ok(()),
        (Value::Object(before), Value::Object(after)) => {
            let added = after.keys().filter(|name| !before.contains_key(*name));
            before.keys().chain(added).try_for_each(|name| {
                write_differences(f, &format!("{path}.{name}"), &old[name], &new[name])
            })
        }
        (_, Value::Array(conditions)) if path == ".status.conditions" => {
            write!(f, " {path}={}", Value::from_iter(conditions.iter().map(|c| c["type"].clone())))
        }
        _ => write!(f, " {path}={new}"),
    }
}
