//! PersistentVolumes.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    Claim, Key, Meta, Mode, Release, Scope, Source, Uid,
    in_tree::InTree,
    selector::Affinity,
    snapshot::Target,
    source::Modes,
    wire::{Diff, Metadata, Reference, Storage, Text, Wire},
};
use crate::{
    csi::{Mount, Parameters},
    quantity::Quantity,
};

const PRE_RESIZE_CAPACITY: &str = "volume.alpha.kubernetes.io/pre-resize-capacity";
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// The start of two annotations.
pub const MODIFY_SECRET: &str = "volume.kubernetes.io/controller-modify-secret";

#[derive(Debug)]
pub struct Volume {
    pub meta: Meta,
    /// Another driver's volume is only known to exist.
    pub ours: Option<Box<OurVolume>>,
    /// Any driver's CSI volume, if the scope asks for it.
    pub target: Option<Box<Target>>,
}

#[derive(Debug)]
pub struct OurVolume {
    pub claim: Option<(Key, Uid)>,
    pub phase: Phase,
    /// Whether the reclaim policy is `Delete`.
    pub is_disposable: bool,
    /// Whether it is our provisioner's to reclaim, as a static volume is too.
    pub is_ours_to_reclaim: bool,
    /// Whether the controller manager has handed it to our driver. A rollback undoes that.
    pub is_handed_over: bool,
    /// Whether it is stored with an in-tree source.
    pub migrated: bool,
    /// How the driver knows the volume, or why that cannot be told.
    pub source: Result<Source, String>,
    pub record: Arc<VolumeRecord>,
    /// Why the record's size is not the volume's.
    pub size_defect: Option<Box<str>>,
    /// Only while it is `Released`.
    pub release: Option<Box<Release>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Phase {
    Available,
    Bound,
    Released,
    Failed,
    #[default]
    #[serde(other)]
    Pending,
}

/// What the resizer may write on a volume.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeRecord {
    pub size: Quantity,
    pub class: Option<Box<str>>,
    /// The annotations of the last successful modification.
    pub parameters: Parameters,
    pub pre_resize_capacity: Option<Box<str>>,
}

impl OurVolume {
    pub fn is_bound_to(&self, claim: &Claim) -> bool {
        self.claim.as_ref().is_some_and(|(key, uid)| {
            *uid == claim.meta.uid && key.namespace() == claim.meta.key.namespace()
        })
    }
}

impl VolumeRecord {
    /// The patch that turns this record into `new`, if they differ.
    pub fn patch_to(&self, new: &Self) -> Option<Value> {
        let mut diff = Diff::default();
        diff.field(&["spec", "capacity", "storage"], &self.size, &new.size);
        diff.field(&["spec", "volumeAttributesClassName"], &self.class, &new.class);
        let annotation = |name| ["metadata", "annotations", name];
        let pre_resize = annotation(PRE_RESIZE_CAPACITY);
        diff.field(&pre_resize, &self.pre_resize_capacity, &new.pre_resize_capacity);
        for (name, value) in &new.parameters {
            diff.field(&annotation(name), &self.parameters.get(name), &Some(value));
        }
        diff.patch()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec<'a> {
    #[serde(borrow)]
    capacity: Storage<'a>,
    access_modes: Vec<Mode>,
    persistent_volume_reclaim_policy: Text<'a>,
    pub claim_ref: Option<Reference<'a>>,
    pub csi: Option<Csi<'a>>,
    mount_options: Vec<String>,
    pub volume_mode: Text<'a>,
    pub storage_class_name: Text<'a>,
    node_affinity: Option<&'a RawValue>,
    volume_attributes_class_name: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Csi<'a> {
    #[serde(borrow)]
    pub driver: Text<'a>,
    pub volume_handle: String,
    fs_type: String,
    controller_expand_secret_ref: Option<Reference<'a>>,
    controller_publish_secret_ref: Option<Reference<'a>>,
    volume_attributes: BTreeMap<Text<'a>, Text<'a>>,
    read_only: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: Phase,
}

impl Spec<'_> {
    pub fn affinity(&self) -> serde_json::Result<Affinity> {
        self.node_affinity.map_or(Ok(Affinity::default()), |json| serde_json::from_str(json.get()))
    }

    /// An inline volume has this spec too, with its attachment's metadata and nothing in-tree.
    pub fn source(&self, metadata: &Metadata, in_tree: Option<InTree>) -> Result<Source, String> {
        let mut source = Source::default();
        let fs_type = match (&self.csi, in_tree) {
            (Some(csi), _) => {
                source.handle.clone_from(&csi.volume_handle);
                source.expand_secret =
                    csi.controller_expand_secret_ref.as_ref().map(Reference::key);
                source.modify_secret =
                    metadata.secret(MODIFY_SECRET).or(source.expand_secret.clone());
                source.publish_secret =
                    csi.controller_publish_secret_ref.as_ref().map(Reference::key);
                source.context = (&csi.volume_attributes).into();
                source.is_read_only = csi.read_only;
                csi.fs_type.clone()
            }
            (None, Some(in_tree)) => {
                let claim_namespace = self.claim_ref.as_ref().map_or("", |claim| &claim.namespace);
                in_tree.translate(metadata, claim_namespace, &mut source)?
            }
            (None, None) => String::new(),
        };
        if source.handle.is_empty() {
            return Err("the volume handle is empty".into());
        }
        source.modes = Modes::of(&self.access_modes);
        if &*self.volume_mode != "Block" {
            source.mount = Some(Mount { fs_type, flags: self.mount_options.clone() });
        }
        Ok(source)
    }
}

impl Volume {
    pub(super) fn decode(json: &str, scope: &Scope) -> serde_json::Result<Self> {
        let Wire::<Spec, Status> { metadata, spec, status } = serde_json::from_str(json)?;
        let in_tree = match spec.csi {
            None => InTree::decode(json, scope)?,
            Some(_) => None,
        };
        let migrated = in_tree.is_some();
        let target = if scope.all_snapshots { Target::of(&spec)? } else { None };
        if !migrated && !spec.csi.as_ref().is_some_and(|csi| scope.is_ours(&csi.driver)) {
            return Ok(Self { meta: metadata.meta(), ours: None, target });
        }
        let size = spec.capacity.quantity("spec.capacity");
        let is_handed_over = metadata.is_migrated_to(scope);
        let provisioner = metadata.annotation(PROVISIONED_BY);
        let release = (status.phase == Phase::Released).then(|| Release::of(&metadata, &spec));
        let ours = OurVolume {
            release: release.transpose()?.map(Box::new),
            phase: status.phase,
            is_disposable: &*spec.persistent_volume_reclaim_policy == "Delete",
            is_ours_to_reclaim: is_handed_over
                || provisioner.map_or(!migrated, |name| scope.answers_to(name)),
            is_handed_over,
            claim: spec.claim_ref.as_ref().map(|claim| (claim.key(), (*claim.uid).into())),
            migrated,
            source: spec.source(&metadata, in_tree),
            size_defect: size.as_ref().err().map(|cause| cause.as_str().into()),
            record: Arc::new(VolumeRecord {
                size: size.ok().flatten().unwrap_or_default(),
                class: spec.volume_attributes_class_name.non_empty().map(Box::from),
                parameters: metadata.parameters(scope),
                pre_resize_capacity: metadata.annotation(PRE_RESIZE_CAPACITY).map(Box::from),
            }),
        };
        Ok(Self { meta: metadata.meta(), ours: Some(Box::new(ours)), target })
    }
}
