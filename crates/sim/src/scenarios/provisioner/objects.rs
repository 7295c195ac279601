//! The cluster's objects. A volume's handle is its name.

use outrigger_core::{
    roles::provisioner::JOURNAL_ENTRY,
    views::{Key, Kind, Ref},
};
use serde_json::{Value, json};

use super::cloud::Cloud;
use crate::{
    World,
    api::{Stored, resources},
};

pub const DRIVER: &str = "sim.csi.example.com";
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
pub const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";
/// A finalizer that some other controller puts on claims and volumes.
pub const BYSTANDER: &str = "example.com/backup";
pub const ZONES: [&str; 2] = ["a", "b"];
pub const CLASSES: [&str; 3] = ["plain", "late", "retaining"];
/// A released volume that is attached from before any process starts.
const ATTACHED: &str = "attached";
pub const SNAPSHOT: &str = "backup";
pub const SIZE: i64 = 1 << 30;

pub fn named(kind: Kind, name: &str) -> Ref {
    let is_namespaced = matches!(kind, Kind::Claim | Kind::Snapshot | Kind::Secret);
    Ref::new(kind, &Key::new(if is_namespaced { "apps" } else { "" }, name))
}

pub fn all(kind: Kind, world: &World) -> Vec<(Ref, Stored)> {
    world.api.list(kind).map(|(target, object)| (target.clone(), object.clone())).collect()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Each entry of the journal: its Lease, and the name of its volume.
pub fn entries(world: &World) -> impl Iterator<Item = (&Ref, String)> {
    world.api.list(Kind::Lease).flat_map(|(lease, object)| {
        let names = object["metadata"]["annotations"].as_object().into_iter().flatten();
        names.filter_map(move |(name, _)| {
            Some((lease, format!("pvc-{}", name.strip_prefix(JOURNAL_ENTRY)?)))
        })
    })
}

pub fn is_doomed(volume: &Value) -> bool {
    volume["status"]["phase"] == "Released"
        && volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
}

pub fn create_first(cloud: &mut Cloud, world: &mut World) {
    restore(world);
    cloud.volumes.insert(ATTACHED.into());
    let volume = json!({"status": {"phase": "Released"}, "spec": {
        "capacity": resources(SIZE),
        "accessModes": ["ReadWriteOnce"],
        "persistentVolumeReclaimPolicy": "Delete",
        "claimRef": {"namespace": "apps", "name": "gone", "uid": "gone"},
        "csi": {"driver": DRIVER, "volumeHandle": ATTACHED},
    }});
    _ = world.api.create(&named(Kind::Volume, ATTACHED), volume);
    attach(ATTACHED, world);

    let snapshot = json!({
        "spec": {"source": {"volumeSnapshotContentName": SNAPSHOT}},
        "status": {"boundVolumeSnapshotContentName": SNAPSHOT, "readyToUse": true},
    });
    let snapshot = world.api.create(&named(Kind::Snapshot, SNAPSHOT), snapshot).expect("it is new");
    let content = json!({"status": {"snapshotHandle": SNAPSHOT}, "spec": {
        "driver": DRIVER,
        "source": {"snapshotHandle": SNAPSHOT},
        "volumeSnapshotRef": {"namespace": "apps", "name": SNAPSHOT, "uid": snapshot["metadata"]["uid"]},
    }});
    _ = world.api.create(&named(Kind::SnapshotContent, SNAPSHOT), content);
}

/// An attachment has the name of its volume.
pub fn attach(volume: &str, world: &mut World) {
    let spec =
        json!({"attacher": DRIVER, "nodeName": "a", "source": {"persistentVolumeName": volume}});
    _ = world.api.create(&named(Kind::Attachment, volume), json!({"spec": spec}));
}

/// Creates the Secret, classes and nodes that are missing.
pub fn restore(world: &mut World) {
    _ = world
        .api
        .create(&named(Kind::Secret, "login"), json!({"data": {"password": "b3Blbi1zZXNhbWU="}}));
    for name in CLASSES {
        let class = json!({
            "provisioner": DRIVER,
            "reclaimPolicy": if name == "retaining" { "Retain" } else { "Delete" },
            "volumeBindingMode": if name == "late" { "WaitForFirstConsumer" } else { "Immediate" },
            "parameters": {
                "csi.storage.k8s.io/provisioner-secret-name": "login",
                "csi.storage.k8s.io/provisioner-secret-namespace": "${pvc.namespace}",
            },
        });
        _ = world.api.create(&named(Kind::StorageClass, name), class);
    }
    for zone in ZONES {
        _ = world
            .api
            .create(&named(Kind::Node, zone), json!({"metadata": {"labels": {"zone": zone}}}));
        let drivers = json!([{"name": DRIVER, "nodeID": zone, "topologyKeys": ["zone"]}]);
        _ = world.api.create(&named(Kind::CsiNode, zone), json!({"spec": {"drivers": drivers}}));
    }
}

pub fn claim(class: &str, source: Value) -> Value {
    json!({
        "metadata": {"annotations": {"volume.kubernetes.io/storage-provisioner": DRIVER}},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": resources(SIZE)},
            "storageClassName": class,
            "dataSource": source,
        },
        "status": {"phase": "Pending"},
    })
}

/// The claim or snapshot that a claim is to be filled from.
pub fn source_of(claim: &Value) -> Option<Ref> {
    let source = &claim["spec"]["dataSource"];
    let kind = if source["kind"] == "VolumeSnapshot" { Kind::Snapshot } else { Kind::Claim };
    Some(named(kind, source["name"].as_str()?))
}
