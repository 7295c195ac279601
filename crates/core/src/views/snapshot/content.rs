//! VolumeSnapshotContents and VolumeGroupSnapshotContents.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Failure, Form, Snapshot, Time, given, names};
use crate::views::{
    Key, Kind, Meta, Ref, Uid,
    wire::{Diff, Metadata, Reference, Wire},
};

#[derive(Debug)]
pub struct SnapshotContent {
    pub meta: Meta,
    pub form: Form,
    pub driver: String,
    /// `None` unless the spec has exactly one.
    pub source: Option<ContentSource>,
    /// The snapshot that it is for.
    pub snapshot: Key,
    /// Set once it is bound.
    pub snapshot_uid: Option<Uid>,
    pub class: Option<Key>,
    /// Whether the deletion policy is `Delete`.
    pub is_disposable: bool,
    /// `sourceVolumeMode`
    pub volume_mode: Option<String>,
    /// The text of the annotation `allow-volume-mode-change`.
    pub allow_mode_change: Option<String>,
    /// The Secret for creating and deleting, or why the annotations name none.
    pub secret: Result<Option<Key>, String>,
    pub node: Option<String>,
    /// Whether a create call may have an unknown outcome.
    pub is_marked: bool,
    /// Whether its snapshot is going, so that it may be finalized.
    pub is_released: bool,
    /// Whether it was made for one member of a group.
    pub is_member: bool,
    pub status: ContentStatus,
    link: Option<Ref>,
}

#[derive(Debug)]
pub enum ContentSource {
    /// The handles to take it of: one, unless it is a group.
    Volumes(Vec<String>),
    /// It is pre-provisioned.
    Existing { handle: String, members: Vec<String> },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContentStatus {
    pub handle: Option<String>,
    /// In nanoseconds since 1970.
    pub created: Option<i64>,
    pub bytes: Option<i64>,
    pub ready: Option<bool>,
    pub error: Option<Failure>,
    /// The handle of the group that a single snapshot is part of.
    pub group: Option<String>,
    pub members: Vec<Member>,
}

/// One entry of a group's `volumeSnapshotInfoList`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Member {
    pub volume_handle: String,
    pub snapshot_handle: String,
    pub creation_time: i64,
    pub ready_to_use: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore_size: Option<i64>,
}

impl ContentStatus {
    pub fn is_ready(&self) -> bool {
        self.ready == Some(true)
    }

    /// Takes in news. Nothing that has been written is changed, and nothing that is ready stops being so.
    pub fn advance(&mut self, found: &Self) {
        self.handle = self.handle.take().or(found.handle.clone());
        self.group = self.group.take().or(found.group.clone());
        self.created = self.created.or(found.created);
        self.bytes = self.bytes.or(found.bytes);
        self.ready = Some(self.is_ready() || found.is_ready());
        self.error = None;
        for new in &found.members {
            let is_same = |old: &&mut Member| match (&*old.volume_handle, &*new.volume_handle) {
                ("", _) | (_, "") => old.snapshot_handle == new.snapshot_handle,
                (old, new) => old == new,
            };
            match self.members.iter_mut().find(is_same) {
                Some(old) if old.volume_handle.is_empty() => old.clone_from(new),
                Some(old) => {
                    old.ready_to_use |= new.ready_to_use;
                    old.restore_size = old.restore_size.or(new.restore_size);
                }
                None => self.members.push(new.clone()),
            }
        }
    }
}

impl SnapshotContent {
    /// Whether it points back at this very snapshot.
    pub fn is_bound_to(&self, snapshot: &Snapshot) -> bool {
        self.snapshot == snapshot.meta.key && self.snapshot_uid.as_ref() == Some(&snapshot.meta.uid)
    }

    pub fn is_pre_provisioned(&self) -> bool {
        matches!(self.source, Some(ContentSource::Existing { .. }))
    }

    /// What the content of a driver's group snapshot can be looked up by.
    pub fn group_link(driver: &str, handle: &str) -> Ref {
        Ref::new(Kind::GroupContent, &Key::new(driver, handle))
    }

    pub fn links(&self) -> &[Ref] {
        self.link.as_slice()
    }

    /// The patch that turns the status into `new`, if they differ.
    pub fn status_patch(&self, new: &ContentStatus) -> Option<Value> {
        let (old, mut diff) = (&self.status, Diff::default());
        let handle = self.form.pick("snapshotHandle", "volumeGroupSnapshotHandle");
        diff.field(&["status", handle], &old.handle, &new.handle);
        let time = self.form.pick::<fn(i64) -> Time>(Time::Nanoseconds, Time::text);
        diff.field(&["status", "creationTime"], &old.created.map(time), &new.created.map(time));
        diff.field(&["status", "restoreSize"], &old.bytes, &new.bytes);
        diff.field(&["status", "readyToUse"], &old.ready, &new.ready);
        diff.field(&["status", "error"], &old.error, &new.error);
        diff.field(&["status", "volumeGroupSnapshotHandle"], &old.group, &new.group);
        diff.field(&["status", "volumeSnapshotInfoList"], &old.members, &new.members);
        diff.patch()
    }

    pub(super) fn decode_as(form: Form, json: &str) -> serde_json::Result<Self> {
        let Wire::<Spec, Status> { metadata, spec, status } = serde_json::from_str(json)?;
        let (words, source) = (form.names(), spec.source.parse());
        let (handle, group) = match form {
            Form::Single => (status.snapshot_handle, status.volume_group_snapshot_handle),
            Form::Group => (status.volume_group_snapshot_handle, None),
        };
        let link = handle.as_ref().filter(|_| form == Form::Group);
        Ok(Self {
            meta: metadata.meta(),
            form,
            link: link.map(|handle| Self::group_link(&spec.driver, handle)),
            driver: spec.driver,
            source,
            snapshot: spec.volume_snapshot_ref.key(),
            snapshot_uid: spec.volume_snapshot_ref.uid.non_empty().map(Uid::from),
            class: given(spec.volume_snapshot_class_name).as_deref().map(Key::cluster_wide),
            is_disposable: spec.deletion_policy == "Delete",
            volume_mode: given(spec.source_volume_mode),
            allow_mode_change: metadata.annotation(names::ALLOW_MODE_CHANGE).map(Into::into),
            secret: secret(&metadata, words.secret),
            node: metadata.label(names::NODE_LABEL).map(Into::into),
            is_marked: metadata.annotation(words.marker).is_some(),
            is_released: metadata.annotation(words.release).is_some(),
            is_member: metadata.annotation(names::GROUP_HANDLE).is_some(),
            status: ContentStatus {
                handle: given(handle),
                created: status.creation_time.map(Time::nanoseconds),
                bytes: status.restore_size,
                ready: status.ready_to_use,
                error: status.error,
                group: given(group),
                members: status.volume_snapshot_info_list,
            },
        })
    }
}

fn secret(metadata: &Metadata, prefix: &str) -> Result<Option<Key>, String> {
    let has = |part| metadata.annotation(&format!("{prefix}-{part}")).is_some();
    match metadata.secret(prefix) {
        None if has("name") && has("namespace") => {
            Err(format!("the annotation {prefix}-name or {prefix}-namespace is empty"))
        }
        secret => Ok(secret),
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec<'a> {
    #[serde(borrow, alias = "volumeGroupSnapshotRef")]
    volume_snapshot_ref: Reference<'a>,
    #[serde(alias = "volumeGroupSnapshotClassName")]
    volume_snapshot_class_name: Option<String>,
    driver: String,
    deletion_policy: String,
    source: Source,
    source_volume_mode: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    volume_handle: Option<String>,
    snapshot_handle: Option<String>,
    volume_handles: Vec<String>,
    group_snapshot_handles: Handles,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Handles {
    volume_group_snapshot_handle: Option<String>,
    volume_snapshot_handles: Vec<String>,
}

impl Source {
    fn parse(self) -> Option<ContentSource> {
        let Handles { volume_group_snapshot_handle: group, volume_snapshot_handles: members } =
            self.group_snapshot_handles;
        let mut volumes = self.volume_handles;
        volumes.extend(given(self.volume_handle));
        match (volumes.is_empty(), given(self.snapshot_handle.or(group))) {
            (false, None) => Some(ContentSource::Volumes(volumes)),
            (true, Some(handle)) => Some(ContentSource::Existing { handle, members }),
            _ => None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    snapshot_handle: Option<String>,
    volume_group_snapshot_handle: Option<String>,
    creation_time: Option<Time>,
    restore_size: Option<i64>,
    ready_to_use: Option<bool>,
    error: Option<Failure>,
    volume_snapshot_info_list: Vec<Member>,
}
