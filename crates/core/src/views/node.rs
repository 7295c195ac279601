//! Nodes and CSINodes.

use serde::{Deserialize, de::IgnoredAny};

use super::{Meta, Pairs, Scope, wire::Wire};

#[derive(Debug)]
pub struct Node {
    pub meta: Meta,
    pub labels: Pairs,
}

impl Node {
    pub(super) fn decode(json: &str, _: &Scope) -> serde_json::Result<Self> {
        let Wire::<IgnoredAny, IgnoredAny> { metadata, .. } = serde_json::from_str(json)?;
        Ok(Self { meta: metadata.meta(), labels: metadata.labels() })
    }
}

#[derive(Debug)]
pub struct CsiNode {
    pub meta: Meta,
    /// Our driver's entry.
    pub registration: Option<Registration>,
}

#[derive(Debug)]
pub struct Registration {
    pub node_id: String,
    /// Sorted.
    pub topology_keys: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    drivers: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    #[serde(rename = "nodeID")]
    node_id: String,
    #[serde(rename = "topologyKeys")]
    topology_keys: Option<Vec<String>>,
}

impl CsiNode {
    pub(super) fn decode(json: &str, scope: &Scope) -> serde_json::Result<Self> {
        let Wire::<Spec, IgnoredAny> { metadata, spec, .. } = serde_json::from_str(json)?;
        let entry = spec.drivers.into_iter().flatten().find(|entry| scope.is_ours(&entry.name));
        let registration = entry.map(|Entry { node_id, topology_keys, .. }| {
            let mut topology_keys = topology_keys.unwrap_or_default();
            topology_keys.sort();
            Registration { node_id, topology_keys }
        });
        Ok(Self { meta: metadata.meta(), registration })
    }
}
