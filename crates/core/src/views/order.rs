//! The part of an unbound claim that says what to provision.

use serde::Deserialize;

use super::{Key, Kind, Mode, Pairs, Ref, Scope, claim::Spec, wire::Metadata};

#[derive(Debug, PartialEq)]
pub struct Order {
    pub class: String,
    pub selected_node: Option<String>,
    pub modes: Vec<Mode>,
    pub is_block: bool,
    pub has_selector: bool,
    pub origin: Option<Origin>,
    /// For the templates of Secret names.
    pub annotations: Pairs,
}

/// What a new volume is filled from.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Snapshot(Key),
    Claim(Key),
    /// Any other kind, which a populator serves.
    Other {
        group: String,
        kind: String,
    },
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct DataSource {
    api_group: Option<String>,
    kind: String,
    name: String,
    namespace: Option<String>,
}

impl DataSource {
    pub fn origin(self, claim: &Metadata) -> Origin {
        let key = match self.namespace.filter(|namespace| !namespace.is_empty()) {
            Some(namespace) => Key::new(&namespace, &self.name),
            None => claim.sibling(&self.name),
        };
        let group = self.api_group.unwrap_or_default();
        let is = |kind: Kind| (kind.resource().group, kind.resource().kind) == (&group, &self.kind);
        match () {
            _ if is(Kind::Snapshot) => Origin::Snapshot(key),
            _ if is(Kind::Claim) => Origin::Claim(key),
            _ => Origin::Other { group, kind: self.kind },
        }
    }
}

impl Origin {
    pub fn kind(&self) -> &str {
        match self {
            Self::Snapshot(_) => Kind::Snapshot.resource().kind,
            Self::Claim(_) => Kind::Claim.resource().kind,
            Self::Other { kind, .. } => kind,
        }
    }

    /// A `VolumeSnapshot` of another group is taken for a mistake, and not left to a populator.
    pub fn is_populated(&self) -> bool {
        matches!(self, Self::Other { kind, .. } if kind != Kind::Snapshot.resource().kind)
    }

    pub fn object(&self) -> Option<Ref> {
        match self {
            Self::Snapshot(key) => Some(Ref::new(Kind::Snapshot, key)),
            Self::Claim(key) => Some(Ref::new(Kind::Claim, key)),
            Self::Other { .. } => None,
        }
    }
}

impl Order {
    pub const SELECTED_NODE: [&str; 2] =
        ["volume.kubernetes.io/selected-node", "volume.alpha.kubernetes.io/selected-node"];

    /// `None` unless the controller manager has handed the claim to our driver.
    pub(super) fn of(
        metadata: &Metadata,
        spec: &Spec,
        origin: Option<Origin>,
        scope: &Scope,
    ) -> Option<Self> {
        let provisioner = metadata
            .annotation("volume.kubernetes.io/storage-provisioner")
            .or(metadata.annotation("volume.beta.kubernetes.io/storage-provisioner"))
            .unwrap_or_default();
        let is_migrated = scope.answers_to(provisioner) && metadata.is_migrated_to(scope);
        if !scope.is_ours(provisioner) && !is_migrated {
            return None;
        }
        let class = metadata.annotation("volume.beta.kubernetes.io/storage-class");
        let node = Self::SELECTED_NODE.iter().find_map(|name| metadata.annotation(name));
        Some(Self {
            class: class.or(spec.storage_class_name.as_deref()).unwrap_or_default().into(),
            selected_node: node.filter(|node| !node.is_empty()).map(Into::into),
            modes: spec.access_modes.clone(),
            is_block: &*spec.volume_mode == "Block",
            has_selector: spec.selector.is_some(),
            origin,
            annotations: metadata.annotations(),
        })
    }
}
