//! The cluster that a soak runs in, and how its objects map to the driver's.

use std::time::Duration;

use anyhow::Result;
use outrigger_core::{quantity::Quantity, views::Kind};
use outrigger_testkit::{
    ControlPlane, Controllers, Site, crds,
    driver::{ControllerCapability::*, Method, Profile},
};
use serde_json::{Value, json};

pub const ROLES: &[&str] =
    &["resizer", "modifier", "snapshotter", "snapshot-controller", "provisioner", "attacher"];
/// The calls that change something, each of which the users give cause for.
pub const EXERCISED: [Method; 9] = {
    use Method::*;
    [
        CreateVolume,
        DeleteVolume,
        Expand,
        Modify,
        ModifyProperties,
        Publish,
        Unpublish,
        CreateSnapshot,
        DeleteSnapshot,
    ]
};
pub const NODES: [&str; 2] = ["node-1", "node-2"];
/// Each is a VolumeAttributesClass, with its own full name for the parameter `tier`.
pub const TIERS: [&str; 3] = ["bronze", "silver", "gold"];
pub const SNAPSHOT_CLASS: &str = "snapshots";
/// The StorageClass whose volumes outlive their claims.
pub const RETAINING: &str = "retaining";

const STORAGE: &str = "/apis/storage.k8s.io/v1";

pub async fn open() -> Result<Site> {
    let plane = ControlPlane::start(Controllers::Running).await?;
    let capabilities = [
        CreateDeleteVolume,
        CloneVolume,
        ExpandVolume,
        ModifyVolume,
        PublishUnpublishVolume,
        ListVolumes,
        ListVolumesPublishedNodes,
        CreateDeleteSnapshot,
        ListSnapshots,
    ];
    // Long enough for a fault to find calls in flight.
    let latency = Duration::from_millis(200);
    let profile = Profile { controller: Some(capabilities.into()), latency, ..Profile::default() };
    let site = Site::new(plane, profile, ROLES).await?;
    crds::install(&site.api, &crds::SNAPSHOTS).await?;
    site.snapshot_class(Kind::SnapshotClass, SNAPSHOT_CLASS, json!({})).await?;
    for tier in TIERS {
        site.attributes_class(tier, json!({"tier": site.own(tier)})).await?;
    }
    let class = json!({
        "metadata": {"name": RETAINING},
        "provisioner": site.driver.name(),
        "reclaimPolicy": "Retain",
        "allowVolumeExpansion": true,
    });
    site.api.create(&format!("{STORAGE}/storageclasses"), class).await?;
    for node in NODES {
        let drivers = json!([{"name": site.driver.name(), "nodeID": node}]);
        let node = json!({"metadata": {"name": node}, "spec": {"drivers": drivers}});
        site.api.create(&format!("{STORAGE}/csinodes"), node).await?;
    }
    Ok(site)
}

pub fn collection(site: &Site, kind: Kind) -> String {
    match kind {
        Kind::Claim => site.claim_path(""),
        Kind::Volume => "/api/v1/persistentvolumes".into(),
        Kind::Attachment => format!("{STORAGE}/volumeattachments"),
        _ => site.custom_path(kind, ""),
    }
}

/// All that users and roles make.
pub struct Objects(Vec<Object>);

pub struct Object {
    pub kind: Kind,
    pub json: Value,
}

impl Objects {
    pub async fn read(site: &Site) -> Result<Self> {
        let mut objects = Vec::new();
        use Kind::*;
        for kind in [Claim, Volume, Attachment, Snapshot, SnapshotContent] {
            let items = site.api.list(&collection(site, kind)).await?;
            objects.extend(items.into_iter().map(|json| Object { kind, json }));
        }
        Ok(Self(objects))
    }

    pub fn all(&self) -> impl Iterator<Item = &Object> {
        self.0.iter()
    }

    pub fn of(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.all().filter(move |object| object.kind == kind)
    }
}

impl Object {
    /// Empty if there is no text at this JSON pointer.
    pub fn text(&self, pointer: &str) -> &str {
        self.json.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn bytes(&self, pointer: &str) -> i64 {
        self.text(pointer).parse().map_or(0, Quantity::bytes)
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub fn request(&self) -> i64 {
        self.bytes("/spec/resources/requests/storage")
    }

    pub fn is_deleting(&self) -> bool {
        !self.text("/metadata/deletionTimestamp").is_empty()
    }

    /// Whether it is bound, ready or attached.
    pub fn is_usable(&self) -> bool {
        let status = &self.json["status"];
        status["phase"] == "Bound" || status["readyToUse"] == true || status["attached"] == true
    }

    /// The name of the claim or snapshot whose data it starts with.
    pub fn source(&self) -> Option<&str> {
        let names = ["/spec/dataSource/name", "/spec/source/persistentVolumeClaimName"];
        names.into_iter().map(|pointer| self.text(pointer)).find(|name| !name.is_empty())
    }

    /// What the driver calls its volume or snapshot, or will.
    pub fn handle(&self) -> String {
        let (prefix, pointer) = match self.kind {
            Kind::Claim => ("vol-pvc", "/metadata/uid"),
            Kind::Volume => ("vol", "/metadata/name"),
            Kind::Attachment => ("vol", "/spec/source/persistentVolumeName"),
            Kind::Snapshot => ("snap-snapshot", "/metadata/uid"),
            _ => ("snap-snapshot", "/spec/volumeSnapshotRef/uid"),
        };
        format!("{prefix}-{}", self.text(pointer))
    }
}

impl std::fmt::Display for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} {}", self.kind.resource().kind, self.name())
    }
}
