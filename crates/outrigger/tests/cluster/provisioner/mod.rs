mod capacity;
mod creating;
mod deleting;
mod journal;
mod migration;
mod node_mode;
mod sources;
mod topology;

use std::{ops::Deref, path::Path};

use outrigger_testkit::Site;

use crate::lab::*;

const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const FAILED: &str = "ProvisioningFailed";
const RESERVED: &str = "csi.storage.k8s.io/";

/// A lab with the real binder.
struct Shop(Lab);

impl Deref for Shop {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.0
    }
}

fn maker() -> Profile {
    let can = [CreateDeleteVolume, CloneVolume, ModifyVolume, PublishUnpublishVolume];
    Profile { controller: Some(can.into()), ..Profile::default() }
}

fn volume_path(name: &str) -> String {
    format!("{}/{name}", Site::VOLUMES)
}

/// The test driver's handle for a volume's name.
fn handle(name: &str) -> String {
    format!("vol-{name}")
}

fn late_binding() -> Value {
    json!({"volumeBindingMode": "WaitForFirstConsumer"})
}

impl Shop {
    async fn with(profile: Profile) -> Result<Self> {
        Lab::open(&["provisioner"], Controllers::Running, profile).await.map(Self)
    }

    async fn new() -> Result<Self> {
        Self::with(maker()).await
    }

    /// Starts outrigger with these `NAME=value` in its environment.
    fn run_with(&self, environment: &[&str], flags: &[&str]) -> Result<Sidecar> {
        let namespace = format!("--leader-election-namespace={}", self.namespace);
        let usual =
            [OUTRIGGER, "csi-provisioner", &namespace, "--v=4", "--http-endpoint=127.0.0.1:0"];
        self.launch(Path::new("env"), &[environment, &usual, flags].concat(), self.proxy.port)
    }

    fn of_class(&self, class: &str) -> Value {
        json!({"spec": {"storageClassName": self.own(class)}})
    }

    fn on_node(&self, node: &str) -> Value {
        json!({"metadata": {"annotations": {SELECTED_NODE: self.own(node)}}})
    }

    /// Creates a class and a claim of it, both of this name.
    async fn order_with_class(&self, name: &str, class: Value, claim: Value) -> Result<String> {
        self.storage_class(name, class).await?;
        self.order(name, merge(self.of_class(name), claim)).await
    }

    async fn drop_class(&self, name: &str) -> Result<()> {
        self.api.delete(&format!("{}/{}", Site::STORAGE_CLASSES, self.own(name))).await.map(drop)
    }

    /// Waits until a claim and its volume are bound, and gives the volume.
    async fn bound(&self, claim: &str) -> Result<Value> {
        let claim = self.status(claim, json!({"phase": "Bound"})).await?;
        let path = volume_path(&text(&claim["spec"]["volumeName"]));
        self.api.until(&path, json!({"status": {"phase": "Bound"}})).await
    }

    /// Has a plain claim provisioned, and gives its volume's name.
    async fn gets(&self, claim: &str) -> Result<String> {
        let name = self.order(claim, json!({})).await?;
        self.bound(claim).await.map(|_| name)
    }

    async fn drop_claim(&self, claim: &str) -> Result<()> {
        self.api.delete(&self.claim_path(claim)).await?;
        self.api.until_gone(&self.claim_path(claim)).await
    }

    /// Waits until neither the driver nor the cluster has the volume, after a call to delete it.
    async fn reclaims(&self, name: &str) -> Result<()> {
        eventually(&format!("{name} to be deleted"), async || {
            let deletions = self.driver.calls(Method::DeleteVolume);
            ensure!(deletions.iter().any(|call| call.volume == handle(name)), "there was no call");
            ensure!(!self.has(name), "the driver has it");
            Ok(())
        })
        .await?;
        self.api.until_gone(&volume_path(name)).await
    }

    fn has(&self, name: &str) -> bool {
        self.driver.volumes().contains(&handle(name))
    }

    fn creates(&self, name: &str) -> usize {
        self.driver.calls(Method::CreateVolume).iter().filter(|call| call.volume == name).count()
    }

    /// Waits for a warning on a claim that has this text.
    async fn warns(&self, claim: &str, part: &str) -> Result<()> {
        eventually(&format!("a warning with {part:?} on {claim}"), async || {
            let events = self.events(claim).await?;
            let is_it = |e: &Value| e["reason"] == FAILED && text(&e["message"]).contains(part);
            ensure!(events.iter().any(is_it), "{events:#?}");
            Ok(())
        })
        .await
    }

    async fn pages(&self) -> Result<Vec<Value>> {
        self.api.list(&self.leases()).await
    }

    fn leases(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.namespace)
    }

    /// Waits until the journal has this many entries.
    async fn journal_has(&self, count: usize) -> Result<()> {
        eventually(&format!("{count} entries in the journal"), async || {
            let pages = self.pages().await?;
            let notes = pages.iter().filter_map(|page| page["metadata"]["annotations"].as_object());
            let entries = notes.flatten().filter(|(name, _)| name.starts_with("claim.outrigger/"));
            ensure!(entries.count() == count, "{pages:#?}");
            Ok(())
        })
        .await
    }
}
