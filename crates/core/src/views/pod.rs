//! Pods, for the claims that they keep in use.

use serde::Deserialize;

use super::{Kind, Meta, Ref, Scope, wire::Wire};

#[derive(Debug)]
pub struct Pod {
    pub meta: Meta,
    /// Empty once the pod has ended.
    pub claims_in_use: Vec<Ref>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    volumes: Vec<PodVolume>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodVolume {
    persistent_volume_claim: Option<ClaimSource>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSource {
    claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

impl Pod {
    pub(super) fn decode(json: &str, _: &Scope) -> serde_json::Result<Self> {
        let Wire::<Spec, Status> { metadata, spec, status } = serde_json::from_str(json)?;
        let ended = matches!(&*status.phase, "Succeeded" | "Failed");
        let sources = spec.volumes.into_iter().filter_map(|volume| volume.persistent_volume_claim);
        let claims_in_use = sources
            .filter(|_| !ended)
            .map(|source| Ref { kind: Kind::Claim, key: metadata.sibling(&source.claim_name) })
            .collect();
        Ok(Self { meta: metadata.meta(), claims_in_use })
    }
}
