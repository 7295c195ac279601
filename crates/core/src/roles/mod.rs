//! The decisions, one module for each planner.

pub mod attacher;
mod forms;
pub mod provisioner;
pub mod resizer;
pub mod snapshot_controller;
pub mod snapshotter;
pub mod template;

use strum::{Display, EnumIter, EnumString, IntoStaticStr};

use crate::{engine::sanitize, views::Kind};

/// The job of one upstream sidecar.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, EnumString, IntoStaticStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    /// Changes a volume's size and its VolumeAttributesClass.
    Resizer,
    /// Changes a volume as its claim's annotations ask.
    Modifier,
    /// Turns snapshot contents into calls.
    Snapshotter,
    /// Turns the whole cluster's snapshots into contents.
    SnapshotController,
    Provisioner,
    Attacher,
}

impl Role {
    pub fn needs_driver(self) -> bool {
        self != Self::SnapshotController
    }

    /// Upstream's attacher has no leave to, so ours only logs them.
    pub fn sends_events(self) -> bool {
        self != Self::Attacher
    }

    /// Upstream's, so that old and new pods exclude each other.
    pub fn lease_name(self, driver: &str) -> Result<String, String> {
        let name = sanitize(&match self {
            Self::Resizer | Self::Modifier => format!("external-resizer-{driver}"),
            Self::Snapshotter => format!("external-snapshotter-leader-{driver}"),
            Self::SnapshotController => "snapshot-controller-leader".into(),
            Self::Provisioner => driver.into(),
            Self::Attacher => format!("external-attacher-leader-{driver}"),
        });
        if name.contains(char::is_uppercase) {
            return Err(format!(
                "the driver's name {driver:?} gives the Lease name {name}, which cannot have capitals"
            ));
        }
        Ok(name)
    }

    /// What upstream's metrics call the queue of this kind of subject.
    pub fn queue_name(self, kind: Kind, driver: &str) -> String {
        match (self, kind) {
            (Self::Resizer, _) => format!("{driver}-pvc"),
            (Self::Modifier, _) => format!("{driver}-modify-pvc"),
            (Self::Snapshotter, Kind::SnapshotContent) => "csi-snapshotter-content".into(),
            (Self::Snapshotter, Kind::GroupContent) => {
                "csi-snapshotter-groupsnapshotcontent".into()
            }
            (Self::Provisioner, Kind::Claim) => "claims".into(),
            (Self::Provisioner, Kind::Volume) => "volumes".into(),
            (Self::Attacher, Kind::Attachment) => "csi-attacher-va".into(),
            (Self::Attacher, Kind::Volume) => "csi-attacher-pv".into(),
            _ => format!("{self}-{}", kind.resource().plural),
        }
    }

    /// The source of the role's events.
    pub fn component(self, driver: &str) -> String {
        match self {
            Self::Resizer => format!("external-resizer {driver}"),
            Self::Modifier => format!("volume-modifier-for-k8s-{driver}"),
            Self::Snapshotter => format!("csi-snapshotter {driver}"),
            Self::SnapshotController => "snapshot-controller".into(),
            Self::Provisioner | Self::Attacher => format!("{driver}_outrigger"),
        }
    }

    /// The reason of a warning that no plan has a better one for.
    pub fn failure_reason(self) -> &'static str {
        match self {
            Self::Resizer => "VolumeResizeFailed",
            Self::Modifier => "VolumeModificationFailed",
            Self::Snapshotter => "SnapshotContentCheckandUpdateFailed",
            Self::SnapshotController => "SnapshotStatusUpdateFailed",
            Self::Provisioner => "ProvisioningFailed",
            Self::Attacher => "AttachFailed",
        }
    }
}
