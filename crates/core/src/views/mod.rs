//! Each API object, reduced as it arrives to the few typed fields that a decision reads.

mod attributes_class;
mod claim;
mod identity;
mod in_tree;
mod lease;
mod pod;
pub mod secret;
mod volume;
mod wire;

use std::sync::Arc;

pub use attributes_class::AttributesClass;
pub use claim::{Claim, ClaimStatus, Condition, Modification, ModifyState, ResizeState};
pub use identity::{Key, Kind, Meta, Ref, Resource, Uid, Version};
pub use in_tree::has_in_tree_predecessor;
pub use lease::{Lease, LeaseRecord};
pub use pod::Pod;
use serde::de::IgnoredAny;
pub use volume::{OurVolume, Source, Volume, VolumeRecord};
use wire::Wire;

/// Whose objects are kept in detail.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub driver: Option<Arc<str>>,
}

impl Scope {
    fn is_ours(&self, driver: &str) -> bool {
        self.driver.as_deref() == Some(driver)
    }
}

/// The reduced form of one kind.
pub trait View: Sized {
    const KIND: Kind;

    fn pick(object: &Object) -> Option<&Self>;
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
        })*
    };
}

views!(Claim, Volume, AttributesClass, Pod, Lease);

impl Object {
    /// Fails only if the object cannot even be identified.
    pub fn decode(kind: Kind, json: &str, scope: &Scope) -> serde_json::Result<Self> {
        Self::decode_view(kind, json, scope).or_else(|error| {
            let wire: Wire<IgnoredAny, IgnoredAny> = serde_json::from_str(json)?;
            let unreadable = Unreadable { meta: wire.metadata.meta(), cause: error.to_string() };
            Ok(Self::Unreadable(Box::new(unreadable)))
        })
    }

    /// The objects that this one can be looked up by.
    pub fn links(&self) -> &[Ref] {
        match self {
            Self::Pod(pod) => &pod.claims_in_use,
            _ => &[],
        }
    }
}
