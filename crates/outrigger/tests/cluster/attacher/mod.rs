mod attaching;
mod detaching;
mod listing;
mod requests;
mod volumes;

use std::ops::Deref;

use outrigger_testkit::driver::ControllerCapability;

use crate::lab::*;

const ATTACHMENT: &str = "patch volumeattachments";
const STATUS: &str = "patch volumeattachments/status";
const VOLUME: &str = "patch persistentvolumes";
const NODE_ID: &str = "csi.alpha.kubernetes.io/node-id";
const OTHER: &str = "example.com/other";

/// A lab with the volume `v`, and the node `n` whose ID is `i-1`.
struct Rack(Lab);

impl Deref for Rack {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.0
    }
}

fn publishing(more: &[ControllerCapability]) -> Profile {
    Profile { controller: Some([&[PublishUnpublishVolume], more].concat()), ..Profile::default() }
}

fn held_by(finalizers: &[&str]) -> Value {
    json!({"metadata": {"finalizers": finalizers}})
}

impl Rack {
    async fn with(profile: Profile) -> Result<Self> {
        let rack = Self(Lab::open(&["attacher"], Controllers::Absent, profile).await?);
        rack.register("n", "i-1").await?;
        rack.volume("v", json!({})).await?;
        Ok(rack)
    }

    async fn new() -> Result<Self> {
        Self::with(publishing(&[])).await
    }

    async fn volume(&self, name: &str, patch: Value) -> Result<()> {
        self.bound_claim(name, json!({}), patch).await
    }

    fn finalizer(&self) -> String {
        format!("external-attacher/{}", self.driver.name().replace('.', "-"))
    }

    /// Asks for the volume of this name on `n`, by an attachment of the same name.
    async fn ask(&self, name: &str) -> Result<()> {
        self.attach(name, name, "n", json!({})).await
    }

    async fn shows(&self, name: &str, status: Value) -> Result<Value> {
        self.api.until(&self.attachment_path(name), json!({"status": status})).await
    }

    async fn attached(&self, name: &str) -> Result<Value> {
        self.shows(name, json!({"attached": true, "attachError": null})).await
    }

    async fn gets(&self, name: &str) -> Result<Value> {
        self.ask(name).await?;
        self.attached(name).await
    }

    /// Shows that earlier changes to attachments have been seen, by having a later one served.
    async fn catches_up(&self, name: &str) -> Result<()> {
        self.volume(name, json!({})).await?;
        self.gets(name).await.map(drop)
    }

    /// Waits for `attachError` or `detachError` to have this text, and gives the attachment.
    async fn fails(&self, name: &str, field: &str, part: &str) -> Result<Value> {
        eventually(&format!("{field} to have {part:?}"), async || {
            let attachment = self.api.get(&self.attachment_path(name)).await?;
            let status = &attachment["status"];
            ensure!(text(&status[field]["message"]).contains(part), "{status:#}");
            Ok(attachment)
        })
        .await
    }

    async fn change(&self, name: &str, patch: Value) -> Result<Value> {
        self.api.patch(&self.attachment_path(name), patch).await
    }

    async fn dismiss(&self, name: &str) -> Result<()> {
        self.api.delete(&self.attachment_path(name)).await.map(drop)
    }

    async fn detached(&self, name: &str) -> Result<()> {
        self.api.until_gone(&self.attachment_path(name)).await
    }

    async fn force_out(&self, path: &str) -> Result<()> {
        self.api.delete(path).await?;
        self.api.patch(path, held_by(&[])).await.map(drop)
    }

    async fn unregister(&self) -> Result<()> {
        let path = format!("/apis/storage.k8s.io/v1/csinodes/{}", self.own("n"));
        self.api.delete(&path).await.map(drop)
    }

    async fn replace_node(&self, id: &str) -> Result<()> {
        self.unregister().await?;
        self.register("n", id).await
    }

    /// The node IDs in the calls about a volume.
    fn asked(&self, method: Method, volume: &str) -> Vec<String> {
        let calls = self.driver.calls(method).into_iter();
        calls.filter(|call| call.volume == volume).map(|call| call.name).collect()
    }

    async fn waiting(&self, outrigger: &Sidecar, name: &str, reason: &str) -> Result<()> {
        let (object, reason) = (format!("\"{}\"", self.own(name)), format!("\"{reason}\""));
        outrigger.logs(&["\"Waiting\"", &object, &reason]).await.map(drop)
    }
}
