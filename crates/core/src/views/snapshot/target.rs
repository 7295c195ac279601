//! What the snapshot controller reads of any driver's volume.

use serde::{Deserialize, de::IgnoredAny};

use crate::views::{
    Key, Node, Uid,
    selector::Affinity,
    wire::{Reference, Wire},
};

/// A CSI volume, as something to take a snapshot of.
#[derive(Debug)]
pub struct Target {
    pub driver: Box<str>,
    pub handle: Box<str>,
    pub claim: Option<(Key, Uid)>,
    is_block: bool,
    affinity: Affinity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec<'a> {
    #[serde(borrow)]
    claim_ref: Option<Reference<'a>>,
    csi: Option<Csi>,
    volume_mode: String,
    node_affinity: Affinity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Csi {
    driver: Box<str>,
    volume_handle: Box<str>,
}

impl Target {
    pub fn volume_mode(&self) -> &'static str {
        if self.is_block { "Block" } else { "Filesystem" }
    }

    pub fn is_on(&self, node: &Node) -> bool {
        self.affinity.admits(Some(node.meta.key.name()), &node.labels)
    }

    /// `None` unless the volume has a CSI source.
    pub(in crate::views) fn decode(volume: &str) -> serde_json::Result<Option<Box<Self>>> {
        let Wire::<Spec, IgnoredAny> { spec, .. } = serde_json::from_str(volume)?;
        let target = spec.csi.map(|Csi { driver, volume_handle }| Self {
            driver,
            handle: volume_handle,
            claim: spec.claim_ref.map(|claim| (claim.key(), (*claim.uid).into())),
            is_block: spec.volume_mode == "Block",
            affinity: spec.node_affinity,
        });
        Ok(target.map(Box::new))
    }
}
