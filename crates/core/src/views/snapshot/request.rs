//! VolumeSnapshots and VolumeGroupSnapshots: what a user asks for.

use serde::Deserialize;
use serde_json::Value;

use super::{Failure, Form, Time, given, names};
use crate::{
    quantity::Quantity,
    views::{
        Key, Kind, Meta, Ref, Selector, Uid,
        wire::{Diff, Metadata},
    },
};

#[derive(Debug)]
pub struct Snapshot {
    pub meta: Meta,
    pub form: Form,
    /// The one that is served, for references to it.
    pub api_version: String,
    /// `None` unless the spec has exactly one.
    pub source: Option<SnapshotSource>,
    pub class: Option<Key>,
    /// The group that owns it, in whichever API version.
    pub owner: Option<(Key, Uid)>,
    pub status: SnapshotStatus,
    links: Box<[Ref]>,
}

#[derive(Debug)]
pub enum SnapshotSource {
    Claim(Key),
    Claims(Selector),
    /// It is pre-provisioned.
    Content(Key),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SnapshotStatus {
    /// The content that it is bound to.
    pub content: Option<Key>,
    /// In nanoseconds since 1970.
    pub created: Option<i64>,
    /// `restoreSize`
    pub size: Option<Quantity>,
    pub ready: Option<bool>,
    pub error: Option<Failure>,
    /// The group that it is part of.
    pub group: Option<Key>,
}

impl SnapshotStatus {
    pub fn is_ready(&self) -> bool {
        self.ready == Some(true)
    }
}

impl Snapshot {
    pub fn is_pre_provisioned(&self) -> bool {
        matches!(self.source, Some(SnapshotSource::Content(_)))
    }

    /// Whether it was made for one volume of a group, and so is never taken on its own.
    pub fn is_member(&self) -> bool {
        matches!(self.source, Some(SnapshotSource::Claim(_)))
            && (self.owner.is_some() || self.meta.has_finalizer(names::MEMBER_FINALIZER))
    }

    /// Its claim and its owner.
    pub fn links(&self) -> &[Ref] {
        &self.links
    }

    /// The patch that turns the status into `new`, if they differ.
    pub fn status_patch(&self, new: &SnapshotStatus) -> Option<Value> {
        let (old, mut diff) = (&self.status, Diff::default());
        let mut name = |field, old: &Option<Key>, new: &Option<Key>| {
            let [old, new] = [old, new].map(|key| key.as_ref().map(Key::name));
            diff.field(&["status", field], &old, &new);
        };
        name(self.form.names().bound_field, &old.content, &new.content);
        name("volumeGroupSnapshotName", &old.group, &new.group);
        let times = [old, new].map(|status| status.created.map(Time::text));
        diff.field(&["status", "creationTime"], &times[0], &times[1]);
        diff.field(&["status", "restoreSize"], &old.size, &new.size);
        diff.field(&["status", "readyToUse"], &old.ready, &new.ready);
        diff.field(&["status", "error"], &old.error, &new.error);
        diff.patch()
    }

    pub(super) fn decode_as(form: Form, json: &str) -> serde_json::Result<Self> {
        let Whole { api_version, metadata, spec, status } = serde_json::from_str(json)?;
        let cluster_wide = |name| given(name).as_deref().map(Key::cluster_wide);
        let Source { persistent_volume_claim_name: claim, selector, content } = spec.source;
        let source = match (claim, selector, content) {
            (Some(claim), None, None) => Some(SnapshotSource::Claim(metadata.sibling(&claim))),
            (None, Some(selector), None) => Some(SnapshotSource::Claims(selector)),
            (None, None, content) => cluster_wide(content).map(SnapshotSource::Content),
            _ => None,
        };
        let group = Kind::Group.resource();
        let owner = metadata.owner_references.iter().find(|owner| {
            *owner.kind == *group.kind && owner.api_version.split('/').next() == Some(group.group)
        });
        let owner = owner.map(|owner| (metadata.sibling(&owner.name), Uid::from(&*owner.uid)));
        let claim = match &source {
            Some(SnapshotSource::Claim(claim)) => Some(Ref::new(Kind::Claim, claim)),
            _ => None,
        };
        let links =
            claim.into_iter().chain(owner.iter().map(|(key, _)| Ref::new(Kind::Group, key)));
        let size = status.restore_size.and_then(|size| match size {
            Value::String(text) => text.parse().ok(),
            number => number.as_i64().map(Quantity::from_bytes),
        });
        Ok(Self {
            meta: metadata.meta(),
            form,
            api_version: api_version
                .unwrap_or_else(|| form.names().snapshot.resource().api_version()),
            links: links.collect(),
            source,
            class: cluster_wide(spec.volume_snapshot_class_name),
            owner,
            status: SnapshotStatus {
                content: cluster_wide(status.bound_volume_snapshot_content_name),
                created: status.creation_time.map(Time::nanoseconds),
                size,
                ready: status.ready_to_use,
                error: status.error,
                group: given(status.volume_group_snapshot_name).map(|name| metadata.sibling(&name)),
            },
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Whole<'a> {
    api_version: Option<String>,
    #[serde(borrow)]
    metadata: Metadata<'a>,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    source: Source,
    #[serde(alias = "volumeGroupSnapshotClassName")]
    volume_snapshot_class_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    persistent_volume_claim_name: Option<String>,
    selector: Option<Selector>,
    #[serde(rename = "volumeSnapshotContentName", alias = "volumeGroupSnapshotContentName")]
    content: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(alias = "boundVolumeGroupSnapshotContentName")]
    bound_volume_snapshot_content_name: Option<String>,
    creation_time: Option<Time>,
    restore_size: Option<Value>,
    ready_to_use: Option<bool>,
    error: Option<Failure>,
    volume_group_snapshot_name: Option<String>,
}
