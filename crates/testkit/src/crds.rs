//! The snapshot CRDs: our own, which check nothing, or those in `$OUTRIGGER_SNAPSHOT_CRDS`.

use std::path::Path;

use anyhow::{Result, ensure};
use outrigger_core::{api::ApiError, views::Kind};
use serde_json::{Value, json};

use crate::{Api, Site, eventually};

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

pub const SNAPSHOTS: [Kind; 3] = [Kind::Snapshot, Kind::SnapshotContent, Kind::SnapshotClass];
pub const GROUPS: [Kind; 3] = [Kind::Group, Kind::GroupContent, Kind::GroupClass];

/// Installs the CRDs that are missing, and waits until they are served.
pub async fn install(api: &Api, kinds: &[Kind]) -> Result<()> {
    let Some(folder) = std::env::var_os("OUTRIGGER_SNAPSHOT_CRDS") else {
        return install_own(api, kinds, "v1").await;
    };
    let read = |kind: Kind| {
        let resource = kind.resource();
        let file = Path::new(&folder).join(format!("{}_{}.yaml", resource.group, resource.plural));
        Ok(serde_saphyr::from_str(&std::fs::read_to_string(file)?)?)
    };
    apply(api, kinds, "v1", read).await
}

/// The same with our own, whatever the environment says, in just this version.
pub async fn install_own(api: &Api, kinds: &[Kind], version: &str) -> Result<()> {
    apply(api, kinds, version, |kind| Ok(definition(kind, version))).await
}

pub async fn remove(api: &Api, kinds: &[Kind]) -> Result<()> {
    for kind in kinds {
        let path = format!("{DEFINITIONS}/{}", name(*kind));
        api.delete(&path).await?;
        api.until_gone(&path).await?;
    }
    Ok(())
}

async fn apply(
    api: &Api,
    kinds: &[Kind],
    version: &str,
    definition: impl Fn(Kind) -> Result<Value>,
) -> Result<()> {
    for kind in kinds {
        if !api.exists(&format!("{DEFINITIONS}/{}", name(*kind))).await?
            && let Err(error) = api.create(DEFINITIONS, definition(*kind)?).await
        {
            ensure!(error.downcast_ref() == Some(&ApiError::Conflict), error);
        }
    }
    for resource in kinds.iter().map(|kind| kind.resource()) {
        let path = format!("/apis/{}/{}", resource.api_version_of(version), resource.plural);
        eventually(&format!("{path} to be served"), async || api.version(&path).await).await?;
    }
    Ok(())
}

fn name(kind: Kind) -> String {
    format!("{}.{}", kind.resource().plural, kind.resource().group)
}

fn is_namespaced(kind: Kind) -> bool {
    matches!(kind, Kind::Snapshot | Kind::Group | Kind::ReferenceGrant)
}

fn definition(kind: Kind, version: &str) -> Value {
    let resource = kind.resource();
    let approval = json!({"api-approved.kubernetes.io": "unapproved, for tests"});
    json!({
        "metadata": {"name": name(kind), "annotations": approval},
        "spec": {
            "group": resource.group,
            "names": {"plural": resource.plural, "kind": resource.kind},
            "scope": if is_namespaced(kind) { "Namespaced" } else { "Cluster" },
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "x-kubernetes-preserve-unknown-fields": true,
                }},
            }],
        },
    })
}

impl Site {
    /// The path of a snapshot object, or with an empty name of the collection.
    pub fn custom_path(&self, kind: Kind, name: &str) -> String {
        let resource = kind.resource();
        let namespace = is_namespaced(kind).then(|| format!("/namespaces/{}", self.namespace));
        let (root, namespace) = (resource.api_version(), namespace.unwrap_or_default());
        format!("/apis/{root}{namespace}/{}/{name}", resource.plural).trim_end_matches('/').into()
    }

    /// Creates a snapshot object from all but its type and name. A `status` is written too.
    pub async fn create_custom(&self, kind: Kind, name: &str, mut object: Value) -> Result<Value> {
        object["apiVersion"] = kind.resource().api_version().into();
        object["kind"] = kind.resource().kind.into();
        object["metadata"]["name"] = name.into();
        let status = object.get("status").cloned();
        let created = self.api.create(&self.custom_path(kind, ""), object).await?;
        let Some(status) = status else { return Ok(created) };
        let path = format!("{}/status", self.custom_path(kind, name));
        self.api.patch(&path, json!({"status": status})).await
    }

    /// Creates the class `own(name)` of this kind, with the policy `Delete` unless patched.
    pub async fn snapshot_class(&self, kind: Kind, name: &str, patch: Value) -> Result<String> {
        let class = json!({"driver": self.driver.name(), "deletionPolicy": "Delete"});
        self.create_custom(kind, &self.own(name), crate::merge(class, patch)).await?;
        Ok(self.own(name))
    }

    /// Does the snapshot controller's part: creates the content `own(volume)`, which asks for a
    /// snapshot of the volume with that handle. Gives its path.
    pub async fn content_of(&self, volume: &str, class: &str) -> Result<String> {
        let uid = format!("{:032x}", fastrand::u128(..));
        let spec = json!({
            "driver": self.driver.name(),
            "deletionPolicy": "Retain",
            "source": {"volumeHandle": volume},
            "volumeSnapshotClassName": self.own(class),
            "volumeSnapshotRef": {"namespace": self.namespace, "name": volume, "uid": uid},
        });
        self.create_custom(Kind::SnapshotContent, &self.own(volume), json!({"spec": spec})).await?;
        Ok(self.custom_path(Kind::SnapshotContent, &self.own(volume)))
    }

    /// Asks for a snapshot of a claim, in the class `own(class)`.
    pub async fn snapshot(&self, name: &str, claim: &str, class: &str) -> Result<Value> {
        let source = json!({"persistentVolumeClaimName": claim});
        let spec = json!({"source": source, "volumeSnapshotClassName": self.own(class)});
        self.create_custom(Kind::Snapshot, name, json!({"spec": spec})).await
    }
}
