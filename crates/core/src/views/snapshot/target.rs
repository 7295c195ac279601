//! What the snapshot controller reads of any driver's volume.

use crate::views::{Key, Node, Uid, selector::Affinity, volume::Spec};

/// A CSI volume, as something to take a snapshot of.
#[derive(Debug)]
pub struct Target {
    pub driver: Box<str>,
    pub handle: Box<str>,
    pub claim: Option<(Key, Uid)>,
    is_block: bool,
    affinity: Affinity,
}

impl Target {
    pub fn volume_mode(&self) -> &'static str {
        if self.is_block { "Block" } else { "Filesystem" }
    }

    pub fn is_on(&self, node: &Node) -> bool {
        self.affinity.admits(Some(node.meta.key.name()), &node.labels)
    }

    /// `None` unless the volume has a CSI source.
    pub(in crate::views) fn of(spec: &Spec) -> serde_json::Result<Option<Box<Self>>> {
        let Some(csi) = &spec.csi else { return Ok(None) };
        Ok(Some(Box::new(Self {
            driver: (*csi.driver).into(),
            handle: (*csi.volume_handle).into(),
            claim: spec.claim_ref.as_ref().map(|claim| (claim.key(), (*claim.uid).into())),
            is_block: &*spec.volume_mode == "Block",
            affinity: spec.affinity()?,
        })))
    }
}
