//! The part of a released volume that says how to delete it.

use super::{Key, selector::Affinity, volume::Spec, wire::Metadata};
use crate::csi::Segment;

/// The start of two annotations.
pub const DELETION_SECRET: &str = "volume.kubernetes.io/provisioner-deletion-secret";

#[derive(Debug)]
pub struct Release {
    pub class: String,
    /// What its annotations say, if it has them: a Secret, or that it needs none.
    pub secret: Option<Option<Key>>,
    affinity: Affinity,
}

impl Release {
    pub(super) fn of(metadata: &Metadata, spec: &Spec) -> serde_json::Result<Self> {
        let has = |part| metadata.annotation(&[DELETION_SECRET, "-", part].concat()).is_some();
        Ok(Self {
            class: spec.storage_class_name.to_string(),
            secret: (has("name") && has("namespace")).then(|| metadata.secret(DELETION_SECRET)),
            affinity: spec.affinity()?,
        })
    }

    /// A volume without affinity is everywhere.
    pub fn is_reachable_from(&self, segment: &Segment) -> bool {
        let labels = segment.iter().map(|(key, value)| (&**key, &**value)).collect();
        self.affinity.is_empty() || self.affinity.admits(None, &labels)
    }
}
