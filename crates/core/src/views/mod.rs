//! Each API object, reduced as it arrives to the few typed fields that a decision reads.

mod attachment;
mod attributes_class;
mod capacity;
mod claim;
mod identity;
mod in_tree;
mod lease;
mod node;
mod order;
mod pod;
mod release;
pub mod secret;
mod selector;
mod sharing;
pub mod snapshot;
mod source;
mod storage_class;
mod volume;
mod wire;

use std::sync::Arc;

pub use attachment::*;
pub use attributes_class::AttributesClass;
pub use capacity::{Capacity, DRIVER_LABEL, MANAGER_LABEL};
pub use claim::{
    Claim, ClaimStatus, ClaimTerms, Condition, Modification, ModifyState, ResizeState,
};
pub use identity::{Key, Kind, Meta, Ref, Resource, Uid, Version};
pub use in_tree::Plugin;
pub use lease::{Lease, LeaseRecord};
pub use node::{CsiNode, Node, Registration};
pub use order::{Order, Origin};
pub use pod::Pod;
pub use release::{DELETION_SECRET, Release};
pub use selector::Selector;
use serde::de::IgnoredAny;
pub use sharing::{Commons, share_names};
use snapshot::{Group, GroupClass, GroupContent, Snapshot, SnapshotClass, SnapshotContent};
pub use source::{Mode, Source, SourceTerms};
pub use storage_class::{ReferenceGrant, StorageClass};
pub use volume::{MODIFY_SECRET, OurVolume, PROVISIONED_BY, Phase, Volume, VolumeRecord};
pub use wire::Pairs;
use wire::Wire;

/// Whose objects are kept in detail.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub driver: Option<Arc<str>>,
    /// Whether every driver's volumes keep what the snapshot controller reads.
    pub all_snapshots: bool,
    /// Whether claims keep their labels, which group snapshots select by.
    pub claim_labels: bool,
}

impl Scope {
    fn is_ours(&self, driver: &str) -> bool {
        self.driver.as_deref() == Some(driver)
    }

    /// The in-tree plugin that our driver replaces.
    fn plugin(&self) -> Option<Plugin> {
        Plugin::replaced_by(self.driver.as_deref()?)
    }

    /// Whether this is the name of our driver or of its in-tree plugin.
    fn answers_to(&self, name: &str) -> bool {
        self.is_ours(name) || self.plugin().is_some_and(|plugin| plugin.name() == name)
    }
}

/// The reduced form of one kind.
pub trait View: Sized {
    const KIND: Kind;

    fn pick(object: &Object) -> Option<&Self>;

    fn parse(json: &str, scope: &Scope) -> serde_json::Result<Self>;
}

/// An object whose JSON does not have the shape of its kind.
#[derive(Debug)]
pub struct Unreadable {
    pub meta: Meta,
    pub cause: String,
}

macro_rules! views {
    ($($kind:ident),*) => {
        /// Any view.
        #[derive(Debug)]
        pub enum Object {
            $($kind(Box<$kind>),)*
            Unreadable(Box<Unreadable>),
        }

        impl Object {
            pub fn meta(&self) -> &Meta {
                match self {
                    $(Self::$kind(view) => &view.meta,)*
                    Self::Unreadable(object) => &object.meta,
                }
            }

            fn meta_mut(&mut self) -> &mut Meta {
                match self {
                    $(Self::$kind(view) => &mut view.meta,)*
                    Self::Unreadable(object) => &mut object.meta,
                }
            }

            fn decode_view(kind: Kind, json: &str, scope: &Scope) -> serde_json::Result<Self> {
                match kind {
                    $(Kind::$kind => Ok(Self::$kind(Box::new($kind::decode(json, scope)?))),)*
                    _ => Err(serde::de::Error::custom("this kind is never cached")),
                }
            }
        }

        $(impl View for $kind {
            const KIND: Kind = Kind::$kind;

            fn pick(object: &Object) -> Option<&Self> {
                match object {
                    Object::$kind(view) => Some(view),
                    _ => None,
                }
            }

            fn parse(json: &str, scope: &Scope) -> serde_json::Result<Self> {
                Self::decode(json, scope)
            }
        })*
    };
}

views! {
    Claim, Volume, AttributesClass, Pod, Lease, StorageClass, Node, CsiNode, Attachment, Capacity,
    ReferenceGrant, Snapshot, SnapshotContent, SnapshotClass, Group, GroupContent, GroupClass
}

impl Object {
    /// Fails only if the object cannot even be identified.
    pub fn decode(kind: Kind, json: &str, scope: &Scope) -> serde_json::Result<Self> {
        Self::decode_view(kind, json, scope)
            .or_else(|error| Self::identify(json, error.to_string()))
    }

    /// Only the metadata, with the reason for that.
    pub fn identify(json: &str, cause: String) -> serde_json::Result<Self> {
        let wire: Wire<IgnoredAny, IgnoredAny> = serde_json::from_str(json)?;
        Ok(Self::Unreadable(Box::new(Unreadable { meta: wire.metadata.meta(), cause })))
    }

    /// The objects that this one can be looked up by.
    pub fn links(&self) -> &[Ref] {
        match self {
            Self::Pod(pod) => &pod.claims_in_use,
            Self::Claim(claim) => claim.fills_from.as_deref().map_or(&[], std::slice::from_ref),
            Self::Attachment(attachment) => attachment.links(),
            Self::Snapshot(snapshot) => snapshot.links(),
            Self::SnapshotContent(content) => content.links(),
            Self::Group(group) => group.links(),
            Self::GroupContent(content) => content.links(),
            _ => &[],
        }
    }

    /// Whether a new version is known to differ in nothing that a plan reads, as a node does
    /// after each heartbeat.
    pub fn reads_like(&self, old: &Self) -> bool {
        match (self, old) {
            (Self::Node(new), Self::Node(old)) => new.labels == old.labels,
            _ => false,
        }
    }
}
