//! PersistentVolumes.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    Claim, Key, Meta, Scope, Uid,
    in_tree::InTree,
    wire::{Diff, Metadata, Storage, Text, Wire},
};
use crate::{
    csi::{AccessMode, Capability, Driver, Mount, Parameters, VolumeCapability},
    quantity::Quantity,
};

const PRE_RESIZE_CAPACITY: &str = "volume.alpha.kubernetes.io/pre-resize-capacity";
const MODIFY_SECRET: &str = "volume.kubernetes.io/controller-modify-secret";

#[derive(Debug)]
pub struct Volume {
    pub meta: Meta,
    /// Another driver's volume is only known to exist.
    pub ours: Option<Box<OurVolume>>,
}

#[derive(Debug)]
pub struct OurVolume {
    claim: Option<(Key, Uid)>,
    /// Whether it is stored with an in-tree source.
    pub migrated: bool,
    /// How the driver knows the volume, or why that cannot be told.
    pub source: Result<Source, String>,
    pub record: VolumeRecord,
}

/// A volume in CSI's terms.
#[derive(Debug, Default)]
pub struct Source {
    pub handle: String,
    pub expand_secret: Option<Key>,
    pub modify_secret: Option<Key>,
    pub(super) modes: Modes,
    /// `None` for a block volume.
    pub(super) mount: Option<Mount>,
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

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Modes {
    pub once: bool,
    pub once_pod: bool,
    pub read_many: bool,
    pub write_many: bool,
}

impl OurVolume {
    pub fn is_bound_to(&self, claim: &Claim) -> bool {
        self.claim.as_ref().is_some_and(|(key, uid)| {
            *uid == claim.meta.uid && key.namespace() == claim.meta.key.namespace()
        })
    }
}

impl Source {
    /// Folds all the access modes into the one that CSI takes.
    pub fn capability(&self, driver: &Driver) -> Result<VolumeCapability, &'static str> {
        let Modes { once, once_pod, read_many, write_many } = self.modes;
        let precise = driver.can(Capability::SingleNodeMultiWriter);
        let mode = match (once_pod, write_many, read_many, once) {
            (true, false, false, false) if precise => AccessMode::SingleNodeSingleWriter,
            (true, false, false, false) => AccessMode::SingleNodeWriter,
            (true, ..) => return Err("spec.accessModes has ReadWriteOncePod with another mode"),
            (_, true, ..) => AccessMode::MultiNodeMultiWriter,
            (.., true, true) => return Err("spec.accessModes has ReadOnlyMany with ReadWriteOnce"),
            (.., true, _) => AccessMode::MultiNodeReaderOnly,
            (.., true) if precise => AccessMode::SingleNodeMultiWriter,
            (.., true) => AccessMode::SingleNodeWriter,
            _ => return Err("spec.accessModes has no known mode"),
        };
        Ok(VolumeCapability { mode, mount: self.mount.clone() })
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
struct Spec<'a> {
    #[serde(borrow)]
    capacity: Storage<'a>,
    access_modes: Vec<Text<'a>>,
    claim_ref: Option<Reference<'a>>,
    csi: Option<Csi<'a>>,
    mount_options: Vec<String>,
    volume_mode: Text<'a>,
    volume_attributes_class_name: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference<'a> {
    #[serde(borrow)]
    namespace: Text<'a>,
    name: Text<'a>,
    uid: Text<'a>,
}

impl Reference<'_> {
    fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Csi<'a> {
    #[serde(borrow)]
    driver: Text<'a>,
    volume_handle: String,
    fs_type: String,
    controller_expand_secret_ref: Option<Reference<'a>>,
}

impl Spec<'_> {
    fn source(&self, metadata: &Metadata, in_tree: Option<InTree>) -> Result<Source, String> {
        let has = |mode| self.access_modes.iter().any(|listed| &**listed == mode);
        let mut source = Source {
            modes: Modes {
                once: has("ReadWriteOnce"),
                once_pod: has("ReadWriteOncePod"),
                read_many: has("ReadOnlyMany"),
                write_many: has("ReadWriteMany"),
            },
            ..Source::default()
        };
        let fs_type = match (&self.csi, in_tree) {
            (Some(csi), _) => {
                source.handle.clone_from(&csi.volume_handle);
                source.expand_secret =
                    csi.controller_expand_secret_ref.as_ref().map(Reference::key);
                source.modify_secret =
                    metadata.secret(MODIFY_SECRET).or(source.expand_secret.clone());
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
        if &*self.volume_mode != "Block" {
            source.mount = Some(Mount { fs_type, flags: self.mount_options.clone() });
        }
        Ok(source)
    }
}

impl Volume {
    pub(super) fn decode(json: &str, scope: &Scope) -> serde_json::Result<Self> {
        let Wire::<Spec, IgnoredAny> { metadata, spec, .. } = serde_json::from_str(json)?;
        let in_tree = match spec.csi {
            None => InTree::decode(json, scope)?,
            Some(_) => None,
        };
        let migrated = in_tree.is_some();
        if !migrated && !spec.csi.as_ref().is_some_and(|csi| scope.is_ours(&csi.driver)) {
            return Ok(Self { meta: metadata.meta(), ours: None });
        }
        let size = spec.capacity.quantity("spec.capacity");
        let ours = OurVolume {
            claim: spec.claim_ref.as_ref().map(|claim| (claim.key(), (*claim.uid).into())),
            migrated,
            source: size.clone().and_then(|_| spec.source(&metadata, in_tree)),
            record: VolumeRecord {
                size: size.ok().flatten().unwrap_or_default(),
                class: spec.volume_attributes_class_name.non_empty().map(Box::from),
                parameters: metadata.parameters(scope),
                pre_resize_capacity: metadata.annotation(PRE_RESIZE_CAPACITY).map(Box::from),
            },
        };
        Ok(Self { meta: metadata.meta(), ours: Some(Box::new(ours)) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn access_modes_fold_into_one() {
        use AccessMode::*;
        let fold = |modes: &str, capabilities: &[Capability]| {
            let has = |mode| modes.split(',').any(|listed| listed == mode);
            let (once, once_pod) = (has("RWO"), has("RWOP"));
            let modes = Modes { once, once_pod, read_many: has("ROX"), write_many: has("RWX") };
            let driver =
                Driver { name: "d".into(), capabilities: capabilities.iter().copied().collect() };
            Source { modes, ..Source::default() }.capability(&driver).ok().map(|c| c.mode)
        };
        for (modes, plain, precise) in [
            ("RWO", Some(SingleNodeWriter), Some(SingleNodeMultiWriter)),
            ("RWOP", Some(SingleNodeWriter), Some(SingleNodeSingleWriter)),
            ("ROX", Some(MultiNodeReaderOnly), Some(MultiNodeReaderOnly)),
            ("RWO,ROX,RWX", Some(MultiNodeMultiWriter), Some(MultiNodeMultiWriter)),
            ("RWO,ROX", None, None),
            ("RWOP,RWX", None, None),
            ("", None, None),
        ] {
            assert_eq!(fold(modes, &[]), plain, "{modes}");
            assert_eq!(fold(modes, &[Capability::SingleNodeMultiWriter]), precise, "{modes}");
        }
    }
}
