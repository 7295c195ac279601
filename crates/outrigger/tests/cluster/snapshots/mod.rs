//! The snapshotter and the snapshot controller.

mod calls;
mod deleting;
mod groups;
mod imports;
mod surroundings;
mod taking;

use std::{ops::Deref, sync::Arc};

use outrigger_core::views::{
    Kind,
    snapshot::{Form, Names, names},
};
use outrigger_testkit::{Api, ControlPlane, crds};
use tokio::sync::OnceCell;

use crate::lab::*;

const BOTH: &[&str] = &["snapshotter", "snapshot-controller"];
const GROUPS: &str = "--feature-gates=CSIVolumeGroupSnapshot=true";
const POLL_OFTEN: &str = "--snapshot-poll-interval=50ms";
const FOREIGN: &str = "example.com/hold";

fn single() -> &'static Names {
    Form::Single.names()
}

/// A lab with the claim `c`, and the class `k` whose policy is `Delete`.
struct Studio(Lab);

/// One object, which need not exist.
struct Item {
    api: Api,
    path: String,
    name: String,
}

impl Deref for Studio {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.0
    }
}

impl Studio {
    /// Its control plane is not the other roles', whose contents a controller would touch.
    async fn new() -> Result<Self> {
        static PLANE: OnceCell<Arc<ControlPlane>> = OnceCell::const_new();
        let plane = PLANE.get_or_try_init(|| ControlPlane::start(Controllers::Absent)).await?;
        Self::on(plane.clone(), BOTH).await
    }

    async fn on(plane: Arc<ControlPlane>, roles: &'static [&'static str]) -> Result<Self> {
        let studio = Self::bare(plane, roles).await?;
        crds::install(&studio.api, &[crds::SNAPSHOTS, crds::GROUPS].concat()).await?;
        studio.class("k", json!({})).await?;
        Ok(studio)
    }

    /// Without the CRDs, and so without the class.
    async fn bare(plane: Arc<ControlPlane>, roles: &'static [&'static str]) -> Result<Self> {
        let controller = Some(vec![CreateDeleteSnapshot, ListSnapshots, ExpandVolume]);
        let profile = Profile { controller, serves_groups: true, ..Profile::default() };
        let lab = Lab::on(plane, roles, profile).await?;
        lab.proxy.confine(&lab.namespace);
        lab.claim("c").await?;
        Ok(Self(lab))
    }

    fn item(&self, kind: Kind, name: &str) -> Item {
        let path = match kind {
            Kind::Claim => self.claim_path(name),
            _ => self.custom_path(kind, name),
        };
        Item { api: self.api.clone(), path, name: name.into() }
    }

    async fn add(&self, kind: Kind, name: &str, object: Value) -> Result<Item> {
        self.create_custom(kind, name, object).await?;
        Ok(self.item(kind, name))
    }

    async fn class(&self, name: &str, patch: Value) -> Result<Item> {
        let name = self.snapshot_class(Kind::SnapshotClass, name, patch).await?;
        Ok(self.item(Kind::SnapshotClass, &name))
    }

    /// Asks for a snapshot of `c`, and gives it and its future content.
    async fn ask(&self, name: &str, class: &str) -> Result<(Item, Item)> {
        let uid = text(&self.snapshot(name, "c", class).await?["metadata"]["uid"]);
        let content = self.item(Kind::SnapshotContent, &format!("snapcontent-{uid}"));
        Ok((self.item(Kind::Snapshot, name), content))
    }

    /// The same, once it is ready.
    async fn take(&self, name: &str, class: &str) -> Result<(Item, Item)> {
        let (snapshot, content) = self.ask(name, class).await?;
        snapshot.ready().await?;
        content.marked(false).await?;
        Ok((snapshot, content))
    }

    /// Creates the content `own(name)` for the snapshot `name`, from the handle `name`.
    async fn import(&self, name: &str, patch: Value) -> Result<Item> {
        let content = json!({"spec": {
            "driver": self.driver.name(),
            "deletionPolicy": "Delete",
            "source": {"snapshotHandle": name},
            "volumeSnapshotRef": {"namespace": self.namespace, "name": name},
        }});
        self.add(Kind::SnapshotContent, &self.own(name), merge(content, patch)).await
    }

    async fn ask_for_content(&self, name: &str, content: &Item) -> Result<Item> {
        let source = json!({"volumeSnapshotContentName": content.name});
        self.add(Kind::Snapshot, name, json!({"spec": {"source": source}})).await
    }

    /// Creates a pending claim that is to be filled from a snapshot.
    async fn restore(&self, name: &str, snapshot: &Item) -> Result<()> {
        let group = Kind::Snapshot.resource().group;
        let claim = json!({"metadata": {"name": name}, "spec": {
            "accessModes": ["ReadWriteOnce"],
            "dataSource": {"apiGroup": group, "kind": "VolumeSnapshot", "name": snapshot.name},
        }});
        self.api.create(&self.claim_path(""), merge(claim, sized("1Gi"))).await.map(drop)
    }

    async fn pins_claim(&self, is_pinned: bool) -> Result<()> {
        let pin = is_pinned.then_some(names::CLAIM_FINALIZER);
        let finalizers = Vec::from_iter(["kubernetes.io/pvc-protection"].into_iter().chain(pin));
        self.item(Kind::Claim, "c").holds(&finalizers).await
    }

    /// Waits for an event about a content, and gives its message.
    async fn content_event(&self, content: &Item, reason: &str) -> Result<String> {
        let selector = format!("involvedObject.name%3D{},reason%3D{reason}", content.name);
        let path = format!("/api/v1/namespaces/default/events?fieldSelector={selector}");
        eventually(&format!("the event {reason}"), async || {
            Ok(text(&self.api.list(&path).await?.pop().context("none")?["message"]))
        })
        .await
    }

    fn count(&self, method: Method) -> usize {
        self.driver.calls(method).len()
    }

    async fn discard(&self, snapshot: &Item, content: &Item) -> Result<()> {
        snapshot.delete().await?;
        self.leaves_nothing(snapshot, content).await
    }

    async fn leaves_nothing(&self, snapshot: &Item, content: &Item) -> Result<()> {
        snapshot.gone().await?;
        ensure!(!content.exists().await?, "the content outlives its snapshot");
        ensure!(self.driver.snapshots().is_empty(), "{:?} leaked", self.driver.snapshots());
        Ok(())
    }
}

impl Item {
    async fn get(&self) -> Result<Value> {
        self.api.get(&self.path).await
    }

    async fn exists(&self) -> Result<bool> {
        self.api.exists(&self.path).await
    }

    async fn until(&self, pattern: Value) -> Result<Value> {
        self.api.until(&self.path, pattern).await
    }

    async fn ready(&self) -> Result<Value> {
        self.until(json!({"status": {"readyToUse": true, "error": null}})).await
    }

    async fn holds(&self, finalizers: &[&str]) -> Result<()> {
        self.until(json!({"metadata": {"finalizers": finalizers}})).await.map(drop)
    }

    async fn marked(&self, is_marked: bool) -> Result<()> {
        let annotations = json!({single().marker: is_marked.then_some("yes")});
        self.until(json!({"metadata": {"annotations": annotations}})).await.map(drop)
    }

    /// Waits for a `status.error` that has this text.
    async fn fails(&self, part: &str) -> Result<()> {
        eventually(&format!("{} to fail with {part:?}", self.path), async || {
            let status = self.get().await?["status"].take();
            let is_whole = status["readyToUse"] == false && status["error"]["time"].is_string();
            ensure!(is_whole && text(&status["error"]["message"]).contains(part), "{status:#}");
            Ok(())
        })
        .await
    }

    /// Waits until outrigger has decided to leave it waiting.
    async fn waits(&self, outrigger: &Sidecar, reason: &str) -> Result<()> {
        let (object, reason) = (format!("{}\"", self.name), format!("\"{reason}\""));
        outrigger.logs(&["\"Waiting\"", &object, &reason]).await.map(drop)
    }

    async fn patch(&self, patch: Value) -> Result<()> {
        self.api.patch(&self.path, patch).await.map(drop)
    }

    async fn set_policy(&self, policy: &str) -> Result<()> {
        self.patch(json!({"spec": {"deletionPolicy": policy}})).await
    }

    async fn set_finalizers(&self, finalizers: &[&str]) -> Result<()> {
        self.patch(json!({"metadata": {"finalizers": finalizers}})).await
    }

    async fn delete(&self) -> Result<()> {
        self.api.delete(&self.path).await.map(drop)
    }

    async fn going(&self) -> Result<()> {
        self.until(json!({"metadata": {"deletionGracePeriodSeconds": 0}})).await.map(drop)
    }

    async fn gone(&self) -> Result<()> {
        self.api.until_gone(&self.path).await
    }
}

/// The parameters that name a Secret.
fn secret_parameters(purpose: &str, namespace: &str, name: &str) -> Value {
    json!({
        format!("csi.storage.k8s.io/{purpose}-secret-namespace"): namespace,
        format!("csi.storage.k8s.io/{purpose}-secret-name"): name,
    })
}
