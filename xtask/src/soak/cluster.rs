//! The cluster that a soak runs in, and how its objects map to the driver's.

use std::time::Duration;

use anyhow::Result;
use outrigger_core::{quantity::Quantity, views::Kind};
use outrigger_testkit::{
    ControlPlane, Controllers, Site, crds,
    driver::{ControllerCapability::*, Method, Profile},
    merge,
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
pub const FOR_GROUPS: [Method; 2] = [Method::CreateGroupSnapshot, Method::DeleteGroupSnapshot];
/// Each has a zone to itself, of its own full name.
pub const NODES: [&str; 2] = ["node-1", "node-2"];
/// Each is a VolumeAttributesClass, with its own full name for the parameter `tier`.
pub const TIERS: [&str; 3] = ["bronze", "silver", "gold"];
pub const SNAPSHOT_CLASS: &str = "snapshots";
pub const PLAIN: &str = "plain";
/// The StorageClass whose volumes outlive their claims.
pub const RETAINING: &str = "retaining";
/// The StorageClass whose claims wait for a node.
pub const LATE: &str = "late";
/// The one value of the Secret that every class names.
pub const PASSWORD: &str = "open-sesame";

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
    let profile = Profile {
        controller: Some(capabilities.into()),
        // Long enough for a fault to find calls in flight.
        latency: Duration::from_millis(200),
        is_eager: true,
        has_topology: true,
        serves_groups: true,
        ..Profile::default()
    };
    let site = Site::new(plane, profile, ROLES).await?;
    let secret = json!({"metadata": {"name": "login"}, "stringData": {"password": PASSWORD}});
    site.api.create(&site.path("secrets", ""), secret).await?;
    let with_secret = |purpose: &str| {
        let key = |part| format!("csi.storage.k8s.io/{purpose}secret-{part}");
        json!({"parameters": {key("name"): "login", key("namespace"): site.namespace}})
    };

    crds::install(&site.api, &[crds::SNAPSHOTS, crds::GROUPS].concat()).await?;
    site.snapshot_class(Kind::SnapshotClass, SNAPSHOT_CLASS, with_secret("snapshotter-")).await?;
    site.snapshot_class(Kind::GroupClass, SNAPSHOT_CLASS, with_secret("group-snapshotter-"))
        .await?;
    for tier in TIERS {
        site.attributes_class(tier, json!({"tier": site.own(tier)})).await?;
    }
    for (name, field, value) in [
        (PLAIN, "reclaimPolicy", "Delete"),
        (RETAINING, "reclaimPolicy", "Retain"),
        (LATE, "volumeBindingMode", "WaitForFirstConsumer"),
    ] {
        let class = json!({"metadata": {"name": name}, "allowVolumeExpansion": true, field: value});
        site.storage_class(name, merge(class, with_secret(""))).await?;
    }
    for node in NODES {
        site.node(node, &site.own(node)).await?;
    }
    Ok(site)
}

pub fn collection(site: &Site, kind: Kind) -> String {
    match kind {
        Kind::Claim => site.claim_path(""),
        Kind::Volume => Site::VOLUMES.into(),
        Kind::Lease => format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", site.namespace),
        Kind::Attachment => Site::ATTACHMENTS.into(),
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
        for kind in
            [Claim, Volume, Attachment, Snapshot, SnapshotContent, Group, GroupContent, Lease]
        {
            let items = site.api.list(&collection(site, kind)).await?;
            objects.extend(items.into_iter().map(|json| Object { kind, json }));
        }
        Ok(Self(objects))
    }

    pub fn all(&self) -> impl Iterator<Item = &Object> {
        self.0.iter()
    }

    /// What users have asked for themselves, which leaves out the members of groups.
    pub fn requests(&self) -> impl Iterator<Item = &Object> {
        use Kind::*;
        let all = self.all().filter(|o| matches!(o.kind, Claim | Snapshot | Group | Attachment));
        all.filter(|object| object.json["metadata"]["ownerReferences"].is_null())
    }

    pub fn of(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.requests().filter(move |object| object.kind == kind)
    }

    /// The claims that a group selects.
    pub fn members(&self, group: &Object) -> impl Iterator<Item = &Object> {
        self.of(Kind::Claim).filter(|c| c.json["metadata"]["labels"][group.name()].is_string())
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
            Kind::Group => ("snap-groupsnapshot", "/metadata/uid"),
            Kind::GroupContent => ("snap-groupsnapshot", "/spec/volumeGroupSnapshotRef/uid"),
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
