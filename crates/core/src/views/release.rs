//! The part of a released volume that says how to delete it.

use serde::{Deserialize, de::IgnoredAny};

use super::{
    Key,
    wire::{Metadata, Wire},
};
use crate::csi::Segment;

/// The start of two annotations.
pub const DELETION_SECRET: &str = "volume.kubernetes.io/provisioner-deletion-secret";

#[derive(Debug)]
pub struct Release {
    pub class: String,
    /// What its annotations say, if it has them: a Secret, or that it needs none.
    pub secret: Option<Option<Key>>,
    terms: Vec<Term>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    storage_class_name: String,
    node_affinity: Affinity,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Affinity {
    required: Selector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Selector {
    node_selector_terms: Vec<Term>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl Requirement {
    fn admits(&self, segment: &Segment) -> bool {
        let value = segment.get(&self.key);
        let is_listed = value.is_some_and(|value| self.values.contains(value));
        match &*self.operator {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            _ => false,
        }
    }
}

impl Release {
    pub(super) fn decode(volume: &str, metadata: &Metadata) -> serde_json::Result<Self> {
        let Wire::<Spec, IgnoredAny> { spec, .. } = serde_json::from_str(volume)?;
        let has = |part| metadata.annotation(&format!("{DELETION_SECRET}-{part}")).is_some();
        Ok(Self {
            class: spec.storage_class_name,
            secret: (has("name") && has("namespace")).then(|| metadata.secret(DELETION_SECRET)),
            terms: spec.node_affinity.required.node_selector_terms,
        })
    }

    /// A volume without affinity is everywhere.
    pub fn is_reachable_from(&self, segment: &Segment) -> bool {
        let admits = |term: &Term| {
            let requirements = &term.match_expressions;
            !requirements.is_empty() && requirements.iter().all(|r| r.admits(segment))
        };
        self.terms.is_empty() || self.terms.iter().any(admits)
    }
}
