//! The decisions, one module for each planner.

pub mod resizer;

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
}

impl Role {
    /// Upstream's, so that old and new pods exclude each other.
    pub fn lease_name(self, driver: &str) -> Result<String, String> {
        let name = sanitize(&match self {
            Self::Resizer | Self::Modifier => format!("external-resizer-{driver}"),
        });
        if name.contains(char::is_uppercase) {
            return Err(format!(
                "the driver's name {driver:?} gives the Lease name {name}, which cannot have capitals"
            ));
        }
        Ok(name)
    }

    /// What upstream's metrics call the queue of this kind of subject.
    pub fn queue_name(self, _: Kind, driver: &str) -> String {
        match self {
            Self::Resizer => format!("{driver}-pvc"),
            Self::Modifier => format!("{driver}-modify-pvc"),
        }
    }

    /// The source of the role's events.
    pub fn component(self, driver: &str) -> String {
        match self {
            Self::Resizer => format!("external-resizer {driver}"),
            Self::Modifier => format!("volume-modifier-for-k8s-{driver}"),
        }
    }

    /// The reason of a warning that no plan has a better one for.
    pub fn failure_reason(self) -> &'static str {
        match self {
            Self::Resizer => "VolumeResizeFailed",
            Self::Modifier => "VolumeModificationFailed",
        }
    }
}
