//! CSIStorageCapacities.

use serde::Deserialize;

use super::{Meta, Scope, Uid, wire::Metadata};
use crate::{csi::Segment, quantity::Quantity};

pub const DRIVER_LABEL: &str = "csi.storage.k8s.io/drivername";
pub const MANAGER_LABEL: &str = "csi.storage.k8s.io/managed-by";

#[derive(Debug)]
pub struct Capacity {
    pub meta: Meta,
    /// Who manages it, if it is about our driver.
    pub manager: Option<String>,
    pub class: String,
    /// `None` if its selector is not a plain list of labels.
    pub segment: Option<Segment>,
    pub available: Option<i64>,
    pub largest_volume: Option<i64>,
    pub owners: Vec<Uid>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wire<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    storage_class_name: String,
    node_topology: Option<Selector>,
    capacity: Option<String>,
    maximum_volume_size: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Selector {
    match_labels: Segment,
    match_expressions: Vec<serde::de::IgnoredAny>,
}

impl Capacity {
    pub(super) fn decode(json: &str, scope: &Scope) -> serde_json::Result<Self> {
        let wire: Wire = serde_json::from_str(json)?;
        let metadata = &wire.metadata;
        let is_ours = metadata.label(DRIVER_LABEL).is_some_and(|driver| scope.is_ours(driver));
        let bytes = |text: Option<String>| text?.parse().ok().map(Quantity::bytes);
        let selector = wire.node_topology.filter(|selector| selector.match_expressions.is_empty());
        Ok(Self {
            meta: metadata.meta(),
            manager: metadata.label(MANAGER_LABEL).filter(|_| is_ours).map(Into::into),
            class: wire.storage_class_name,
            segment: selector.map(|selector| selector.match_labels),
            available: bytes(wire.capacity),
            largest_volume: bytes(wire.maximum_volume_size),
            owners: metadata.owner_references.iter().map(|owner| (*owner.uid).into()).collect(),
        })
    }
}
