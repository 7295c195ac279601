//! One driver's corner of a control plane: a namespace, a service account and claims.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use anyhow::{Context, Result, ensure};
use outrigger_core::quantity::Quantity;
use serde_json::{Value, json};

use crate::{
    Api, ControlPlane, Process, Scratch, Sidecar,
    driver::{Driver, Profile},
    eventually, merge, rbac,
};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const STORAGE: &str = "/apis/storage.k8s.io/v1";

static SERIAL: AtomicU32 = AtomicU32::new(1);

/// Sites that share a control plane do not see each other's work, because their drivers differ.
pub struct Site {
    pub api: Api,
    pub namespace: String,
    pub driver: Driver,
    pub token: String,
    pub scratch: Scratch,
    pub plane: Arc<ControlPlane>,
}

impl Site {
    pub const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";

    /// The service account has the permissions of upstream's sidecars for `roles`.
    pub async fn new(
        plane: Arc<ControlPlane>,
        mut profile: Profile,
        roles: &[&str],
    ) -> Result<Self> {
        let namespace = format!("site-{}", SERIAL.fetch_add(1, Relaxed));
        if profile.name.is_empty() {
            profile.name = format!("{namespace}.csi.test");
        }
        let (api, scratch) = (plane.api().await?, Scratch::new()?);
        let named = json!({"metadata": {"name": namespace}});
        let create =
            async |collection: &str, rest| api.create(collection, merge(named.clone(), rest)).await;
        let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        create("/api/v1/namespaces", json!({})).await?;
        create(&accounts, json!({})).await?;
        create(&format!("{RBAC}/clusterroles"), json!({})).await?;
        let binding = json!({
            "roleRef": {"kind": "ClusterRole", "name": namespace},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": namespace}],
        });
        create(&format!("{RBAC}/clusterrolebindings"), binding).await?;
        let class = json!({"provisioner": profile.name, "allowVolumeExpansion": true});
        create(&format!("{STORAGE}/storageclasses"), class).await?;

        let driver = Driver::start(profile, scratch.join("csi.sock"), scratch.join("volumes"))?;
        let mut site = Self { api, namespace, driver, token: String::new(), scratch, plane };
        site.token = site.new_token(json!(null)).await?;
        site.grant(roles, &[]).await?;
        Ok(site)
    }

    /// A token for the service account, which dies with the object that it is bound to, if any.
    pub async fn new_token(&self, bound_to: Value) -> Result<String> {
        let path = self.path("serviceaccounts", &format!("{}/token", self.namespace));
        let spec = json!({"expirationSeconds": 86_400, "boundObjectRef": bound_to});
        let response = self.api.create(&path, json!({"spec": spec})).await?;
        Ok(response["status"]["token"].as_str().context("no token")?.to_owned())
    }

    /// Sets the account's permissions, and waits until they are in force.
    pub async fn grant(&self, roles: &[&str], withheld: &[&str]) -> Result<()> {
        self.grant_rules(rbac::rules(roles, withheld)).await
    }

    /// The same with a ClusterRole's rules.
    pub async fn grant_rules(&self, mut rules: Vec<Value>) -> Result<()> {
        let marker = format!("/grant-{}", SERIAL.fetch_add(1, Relaxed));
        rules.push(json!({"nonResourceURLs": [marker], "verbs": ["get"]}));
        let name = &self.namespace;
        self.api.patch(&format!("{RBAC}/clusterroles/{name}"), json!({"rules": rules})).await?;
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:{name}:{name}"),
            "nonResourceAttributes": {"path": marker, "verb": "get"},
        }});
        eventually("the permissions to apply", async || {
            let reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
            ensure!(self.api.create(reviews, review.clone()).await?["status"]["allowed"] == true);
            Ok(())
        })
        .await
    }

    /// Starts a sidecar for this site's driver, which reaches the API server through `port`.
    pub fn launch(&self, program: &Path, args: &[&str], port: u16) -> Result<Sidecar> {
        let flags = [self.kubeconfig_flag(port)?, self.driver.flag()];
        self.spawn(program, &[args, &flags.each_ref().map(String::as_str)].concat())
    }

    /// The flag that gives a sidecar the site's account, by way of `port`.
    pub fn kubeconfig_flag(&self, port: u16) -> Result<String> {
        let kubeconfig = self.plane.kubeconfig_for(port, json!({"token": self.token}));
        let name = format!("kubeconfig-{}", SERIAL.fetch_add(1, Relaxed));
        Ok(format!("--kubeconfig={}", self.scratch.write(&name, kubeconfig)?))
    }

    /// Gives the process a host name of its own, which is upstream's identity in an election.
    pub fn spawn_on(&self, host: &str, program: &Path, args: &[&str]) -> Result<Sidecar> {
        let (script, program) = (r#"hostname "$0" && exec "$@""#, program.to_string_lossy());
        self.spawn(
            Path::new("unshare"),
            &[&["-ru", "sh", "-c", script, host, &program], args].concat(),
        )
    }

    pub fn spawn(&self, program: &Path, args: &[&str]) -> Result<Sidecar> {
        let log = self.scratch.join(&format!("log-{}", SERIAL.fetch_add(1, Relaxed)));
        Ok(Sidecar { process: Process::spawn(program, args, log)?, is_quiet: false })
    }

    /// The path of a core object in the site's namespace, or with an empty name of the collection.
    pub fn path(&self, resource: &str, name: &str) -> String {
        format!("/api/v1/namespaces/{}/{resource}/{name}", self.namespace)
            .trim_end_matches('/')
            .into()
    }

    pub fn claim_path(&self, name: &str) -> String {
        self.path("persistentvolumeclaims", name)
    }

    /// A name for a cluster-wide object that no other site uses. A claim's volume has its name.
    pub fn own(&self, name: &str) -> String {
        format!("{}-{name}", self.namespace)
    }

    pub fn volume_path(&self, name: &str) -> String {
        format!("/api/v1/persistentvolumes/{}", self.own(name))
    }

    /// Creates the VolumeAttributesClass `own(name)`.
    pub async fn attributes_class(&self, name: &str, parameters: Value) -> Result<String> {
        let name = self.own(name);
        let class = json!({"metadata": {"name": name}, "driverName": self.driver.name(), "parameters": parameters});
        self.api.create(&format!("{STORAGE}/volumeattributesclasses"), class).await?;
        Ok(name)
    }

    /// Creates a 1Gi volume in the driver, with `name` as its handle, and a claim bound to it.
    /// The patches change the two objects before they are created.
    pub async fn bound_claim(
        &self,
        name: &str,
        claim_patch: Value,
        volume_patch: Value,
    ) -> Result<()> {
        let (size, modes) = (json!({"storage": "1Gi"}), json!(["ReadWriteOnce"]));
        let claim = json!({
            "metadata": {"name": name, "annotations": {
                "pv.kubernetes.io/bind-completed": "yes",
                "volume.kubernetes.io/storage-provisioner": self.driver.name(),
            }},
            "spec": {
                "accessModes": modes,
                "resources": {"requests": size},
                "storageClassName": self.namespace,
                "volumeName": self.own(name),
            },
            "status": {"phase": "Bound", "accessModes": modes, "capacity": size},
        });
        let claim = merge(claim, claim_patch);
        let created = self.api.create(&self.claim_path(""), claim.clone()).await?;
        let volume = json!({
            "metadata": {"name": self.own(name)},
            "spec": {
                "accessModes": modes,
                "capacity": size,
                "storageClassName": self.namespace,
                "claimRef": {"namespace": self.namespace, "name": name, "uid": created["metadata"]["uid"]},
                "csi": {"driver": self.driver.name(), "volumeHandle": name},
            },
        });
        let volume = merge(volume, volume_patch);
        let size = volume["spec"]["capacity"]["storage"].as_str().unwrap_or_default().parse();
        self.driver.add_volume(name, size.map_or(0, Quantity::bytes))?;
        self.api.create("/api/v1/persistentvolumes", volume).await?;
        self.set_status(name, claim["status"].clone()).await.map(drop)
    }

    /// Creates the CSINode `own(node)`, on which the driver has this ID.
    pub async fn register(&self, node: &str, id: &str) -> Result<()> {
        let drivers = json!([{"name": self.driver.name(), "nodeID": id}]);
        let node = json!({"metadata": {"name": self.own(node)}, "spec": {"drivers": drivers}});
        self.api.create(&format!("{STORAGE}/csinodes"), node).await.map(drop)
    }

    /// Creates the VolumeAttachment `own(name)`, of the volume `own(volume)` to `own(node)`.
    pub async fn attach(&self, name: &str, volume: &str, node: &str, patch: Value) -> Result<()> {
        let attachment = json!({"metadata": {"name": self.own(name)}, "spec": {
            "attacher": self.driver.name(),
            "nodeName": self.own(node),
            "source": {"persistentVolumeName": self.own(volume)},
        }});
        self.api.create(Self::ATTACHMENTS, merge(attachment, patch)).await.map(drop)
    }

    pub fn attachment_path(&self, name: &str) -> String {
        format!("{}/{}", Self::ATTACHMENTS, self.own(name))
    }

    pub async fn edit(&self, claim: &str, patch: Value) -> Result<Value> {
        self.api.patch(&self.claim_path(claim), patch).await
    }

    pub async fn set_status(&self, claim: &str, status: Value) -> Result<Value> {
        self.api
            .patch(&format!("{}/status", self.claim_path(claim)), json!({"status": status}))
            .await
    }

    /// The events about the object of this name, oldest first.
    pub async fn events(&self, name: &str) -> Result<Vec<Value>> {
        let path =
            format!("{}?fieldSelector=involvedObject.name%3D{name}", self.path("events", ""));
        self.api.list(&path).await
    }
}
