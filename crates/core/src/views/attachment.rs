//! VolumeAttachments.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Key, Kind, Meta, Ref, Scope, Source, volume,
    wire::{Diff, Text, Wire},
};
use crate::csi::Parameters;

const NODE_ID: &str = "csi.alpha.kubernetes.io/node-id";
/// A JSON list. Upstream overwrites the first ID instead, and so loses track of that machine.
const LATER_NODE_IDS: &str = "outrigger/later-node-ids";

#[derive(Debug)]
pub struct Attachment {
    pub meta: Meta,
    pub node: Key,
    /// Its PersistentVolume, which an inline volume does not have.
    pub volume: Option<Ref>,
    /// Another attacher's is only known to hold its volume.
    pub ours: Option<Box<OurAttachment>>,
}

#[derive(Debug)]
pub struct OurAttachment {
    /// A volume that a pod describes in place, or why the driver cannot be told of it.
    pub inline: Option<Box<Result<Source, String>>>,
    /// Each ID under which the node may have the volume, oldest first.
    pub node_ids: Vec<String>,
    /// Differs whenever its labels or annotations do.
    pub fingerprint: u64,
    pub status: AttachmentStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentStatus {
    pub attached: bool,
    /// What the kubelet passes on to the node plugin.
    #[serde(rename = "attachmentMetadata")]
    pub context: Parameters,
    pub attach_error: Option<Box<VolumeError>>,
    pub detach_error: Option<Box<VolumeError>>,
}

/// Absent fields are sent as null, so that a merge patch leaves nothing of an earlier error.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeError {
    pub time: Option<String>,
    pub message: String,
    pub error_code: Option<i32>,
}

impl OurAttachment {
    pub fn records(&self, node_id: &str) -> bool {
        self.node_ids.iter().any(|recorded| recorded == node_id)
    }

    /// The patch that adds an ID to the record, unless it is there.
    pub fn node_id_patch(&self, node_id: &str) -> Option<Value> {
        if self.records(node_id) {
            return None;
        }
        let ids: Vec<_> = self.node_ids.iter().map(String::as_str).chain([node_id]).collect();
        let (first, later) = ids.split_first()?;
        let later = (!later.is_empty()).then(|| json!(later).to_string());
        Some(json!({"metadata": {"annotations": {NODE_ID: first, LATER_NODE_IDS: later}}}))
    }
}

impl AttachmentStatus {
    /// The patch that turns this status into `new`, if they differ.
    pub fn patch_to(&self, new: &Self) -> Option<Value> {
        let mut diff = Diff::default();
        diff.field(&["status", "attached"], &self.attached, &new.attached);
        for name in self.context.keys().chain(new.context.keys()) {
            let path = ["status", "attachmentMetadata", name];
            diff.field(&path, &self.context.get(name), &new.context.get(name));
        }
        diff.field(&["status", "attachError"], &self.attach_error, &new.attach_error);
        diff.field(&["status", "detachError"], &self.detach_error, &new.detach_error);
        diff.patch()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec<'a> {
    #[serde(borrow)]
    attacher: Text<'a>,
    node_name: Text<'a>,
    source: Origin<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Origin<'a> {
    #[serde(borrow)]
    persistent_volume_name: Text<'a>,
    inline_volume_spec: Option<volume::Spec<'a>>,
}

impl Attachment {
    pub(super) fn decode(json: &str, scope: &Scope) -> serde_json::Result<Self> {
        let Wire::<Spec, AttachmentStatus> { metadata, spec, status } = serde_json::from_str(json)?;
        let Origin { persistent_volume_name, inline_volume_spec } = spec.source;
        let ours = scope.is_ours(&spec.attacher).then(|| {
            let first = metadata.annotation(NODE_ID).map(str::to_owned);
            let later = metadata.annotation(LATER_NODE_IDS).map(serde_json::from_str);
            let later: Vec<String> = later.and_then(Result::ok).unwrap_or_default();
            let mut hasher = DefaultHasher::new();
            (metadata.labels(), metadata.annotations()).hash(&mut hasher);
            Box::new(OurAttachment {
                inline: inline_volume_spec.map(|spec| Box::new(spec.source(&metadata, None))),
                // To a driver, an empty ID means every node.
                node_ids: first.into_iter().chain(later).filter(|id| !id.is_empty()).collect(),
                fingerprint: hasher.finish(),
                status,
            })
        });
        let volume = persistent_volume_name.non_empty().map(Key::cluster_wide);
        Ok(Self {
            meta: metadata.meta(),
            node: Key::cluster_wide(&spec.node_name),
            volume: volume.map(|key| Ref { kind: Kind::Volume, key }),
            ours,
        })
    }

    pub fn links(&self) -> &[Ref] {
        self.volume.as_slice()
    }
}
