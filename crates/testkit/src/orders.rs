//! The objects that ask a provisioner for volumes, and say where they can be.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{Site, merge};

impl Site {
    pub const VOLUMES: &str = "/api/v1/persistentvolumes";
    pub const STORAGE_CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";

    /// Creates the StorageClass `own(name)`.
    pub async fn storage_class(&self, name: &str, patch: Value) -> Result<()> {
        let class =
            json!({"metadata": {"name": self.own(name)}, "provisioner": self.driver.name()});
        self.api.create(Self::STORAGE_CLASSES, merge(class, patch)).await.map(drop)
    }

    /// Creates a 1Gi claim of the site's own class, and gives the name that its volume is to have.
    pub async fn order(&self, name: &str, patch: Value) -> Result<String> {
        let claim = json!({"metadata": {"name": name}, "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
            "storageClassName": self.namespace,
        }});
        let claim = self.api.create(&self.claim_path(""), merge(claim, patch)).await?;
        Ok(format!("pvc-{}", claim["metadata"]["uid"].as_str().context("no UID")?))
    }

    /// What the binder adds to a claim that it leaves to the driver.
    pub fn handed_over(&self) -> Value {
        let annotations = json!({"volume.kubernetes.io/storage-provisioner": self.driver.name()});
        json!({"metadata": {"annotations": annotations}})
    }

    /// The driver's one topology key, which no other site's nodes have.
    pub fn zone_key(&self) -> String {
        format!("{}.test/zone", self.namespace)
    }

    /// Creates the Node `own(name)` in a zone, with the driver running on it.
    pub async fn node(&self, name: &str, zone: &str) -> Result<()> {
        let (name, key) = (self.own(name), self.zone_key());
        let node = json!({"metadata": {"name": name, "labels": {&key: zone}}});
        self.api.create("/api/v1/nodes", node).await?;
        let drivers = json!([{"name": self.driver.name(), "nodeID": name, "topologyKeys": [key]}]);
        let registered = json!({"metadata": {"name": name}, "spec": {"drivers": drivers}});
        self.api.create("/apis/storage.k8s.io/v1/csinodes", registered).await.map(drop)
    }
}
