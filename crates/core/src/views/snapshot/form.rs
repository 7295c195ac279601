//! The names that differ between a single snapshot and a group.

use crate::views::Kind;

/// The names that have no group form.
pub mod names {
    /// On every snapshot, until no restore is pending.
    pub const SOURCE_FINALIZER: &str =
        "snapshot.storage.kubernetes.io/volumesnapshot-as-source-protection";
    /// On a member, until its group is gone.
    pub const MEMBER_FINALIZER: &str =
        "snapshot.storage.kubernetes.io/volumesnapshot-in-group-protection";
    /// On a claim, while a snapshot is being taken of it.
    pub const CLAIM_FINALIZER: &str = "snapshot.storage.kubernetes.io/pvc-as-source-protection";
    /// The provisioner's, on a snapshot that it is restoring.
    pub const RESTORE_FINALIZER: &str =
        "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection";
    pub const NODE_LABEL: &str = "snapshot.storage.kubernetes.io/managed-by";
    pub const ALLOW_MODE_CHANGE: &str = "snapshot.storage.kubernetes.io/allow-volume-mode-change";
    /// On a member's content, which must never be cut on its own.
    pub const GROUP_HANDLE: &str = "groupsnapshot.storage.k8s.io/volumeGroupSnapshotHandle";
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Single,
    Group,
}

pub struct Names {
    pub snapshot: Kind,
    pub content: Kind,
    pub class: Kind,
    /// For messages.
    pub noun: &'static str,
    /// What tokens and metadata parameters start with.
    pub stem: &'static str,
    /// The same for the parameters that name Secrets.
    pub secret_stem: &'static str,
    pub content_prefix: &'static str,
    pub ref_field: &'static str,
    pub class_field: &'static str,
    pub bound_field: &'static str,
    /// On a snapshot, until its content is gone or retained.
    pub bound_finalizer: &'static str,
    pub content_finalizer: &'static str,
    /// The annotation that says that a create call has an unknown outcome.
    pub marker: &'static str,
    /// The annotation that lets a content be finalized, because its snapshot is going.
    pub release: &'static str,
    /// With `-name` and `-namespace`, the annotations that name a content's Secret.
    pub secret: &'static str,
    pub default_class: &'static str,
}

const SINGLE: Names = Names {
    snapshot: Kind::Snapshot,
    content: Kind::SnapshotContent,
    class: Kind::SnapshotClass,
    noun: "snapshot",
    stem: "volumesnapshot",
    secret_stem: "snapshotter",
    content_prefix: "snapcontent",
    ref_field: "volumeSnapshotRef",
    class_field: "volumeSnapshotClassName",
    bound_field: "boundVolumeSnapshotContentName",
    bound_finalizer: "snapshot.storage.kubernetes.io/volumesnapshot-bound-protection",
    content_finalizer: "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection",
    marker: "snapshot.storage.kubernetes.io/volumesnapshot-being-created",
    release: "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted",
    secret: "snapshot.storage.kubernetes.io/deletion-secret",
    default_class: "snapshot.storage.kubernetes.io/is-default-class",
};

const GROUP: Names = Names {
    snapshot: Kind::Group,
    content: Kind::GroupContent,
    class: Kind::GroupClass,
    noun: "group snapshot",
    stem: "volumegroupsnapshot",
    secret_stem: "group-snapshotter",
    content_prefix: "groupsnapcontent",
    ref_field: "volumeGroupSnapshotRef",
    class_field: "volumeGroupSnapshotClassName",
    bound_field: "boundVolumeGroupSnapshotContentName",
    bound_finalizer: "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-bound-protection",
    content_finalizer: "groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection",
    marker: "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-created",
    release: "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-deleted",
    secret: "groupsnapshot.storage.kubernetes.io/deletion-secret",
    default_class: "groupsnapshot.storage.kubernetes.io/is-default-class",
};

impl Form {
    pub fn of(kind: Kind) -> Self {
        match kind {
            Kind::Group | Kind::GroupContent | Kind::GroupClass => Self::Group,
            _ => Self::Single,
        }
    }

    pub fn names(self) -> &'static Names {
        self.pick(&SINGLE, &GROUP)
    }

    pub fn pick<T>(self, single: T, group: T) -> T {
        match self {
            Self::Single => single,
            Self::Group => group,
        }
    }
}
