//! What the command line decides.

use std::time::Duration;

use crate::{
    engine::{Rate, Tuning},
    time::Backoff,
};

/// The flags and feature gates of the role.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub tuning: Tuning,
    pub name_prefix: String,
    pub uuid_length: Option<usize>,
    pub default_fs_type: String,
    /// `--extra-create-metadata`
    pub extra_metadata: bool,
    /// The `Topology` gate.
    pub topology: bool,
    pub strict_topology: bool,
    pub immediate_topology: bool,
    /// `--controller-publish-readonly`
    pub publishes_read_only: bool,
    /// `--prevent-volume-mode-conversion`
    pub guards_volume_mode: bool,
    /// The `VolumeAttributesClass` gate.
    pub attributes_classes: bool,
    /// `CrossNamespaceVolumeDataSource`
    pub cross_namespace: bool,
    /// How often all snapshots are checked for a finalizer that nothing needs. Zero is never.
    pub sweep_interval: Duration,
    /// Where the journal is kept.
    pub namespace: String,
    /// What comes before the driver in the identity of this process: its start time and a number.
    pub instance: String,
    pub node: Option<NodeOptions>,
    pub capacity: Option<CapacityOptions>,
}

/// `--node-deployment`
#[derive(Clone, Debug, PartialEq)]
pub struct NodeOptions {
    pub name: String,
    /// The pause before this node offers itself for an `Immediate` claim, if it does.
    pub volunteers: Option<Backoff>,
}

/// `--enable-capacity`
#[derive(Clone, Debug, PartialEq)]
pub struct CapacityOptions {
    pub namespace: String,
    /// The pod, and how many controllers above it the owner is.
    pub owner: Option<(String, u32)>,
    pub for_immediate_binding: bool,
    pub poll_interval: Duration,
    pub threads: usize,
    /// Of its writes.
    pub rate: Option<Rate>,
}
