//! The claims, classes and Secret that snapshots need, and how snapshot objects are read.

use outrigger_core::views::{Key, Kind, Ref, snapshot::Form};
use serde_json::{Value, json};

use crate::{
    World,
    api::{Stored, resources},
};

pub const DRIVER: &str = "sim.csi.example.com";
pub const NAMESPACE: &str = "apps";
pub const CLAIMS: [&str; 2] = ["a", "b"];
pub const PASSWORD: &str = "open-sesame";
/// Beside the classes `delete` and `retain`. It has a reserved parameter that does not exist.
pub const BAD_CLASS: &str = "typo";
pub const FORMS: [Form; 2] = [Form::Single, Form::Group];

pub fn local(kind: Kind, name: &str) -> Ref {
    Ref::new(kind, &Key::new(NAMESPACE, name))
}

pub fn global(kind: Kind, name: &str) -> Ref {
    Ref::new(kind, &Key::cluster_wide(name))
}

/// Creates what is missing.
pub fn provide(world: &mut World) {
    for name in CLAIMS {
        let claim = json!({
            "metadata": {"labels": {"app": "db"}},
            "spec": {"volumeName": name},
            "status": {"phase": "Bound"},
        });
        let Ok(claim) = world.api.create(&local(Kind::Claim, name), claim) else { continue };
        let volume = json!({"spec": {
            "capacity": resources(1 << 30),
            "claimRef": {"namespace": NAMESPACE, "name": name, "uid": claim["metadata"]["uid"]},
            "csi": {"driver": DRIVER, "volumeHandle": name},
        }});
        _ = world.api.delete(&global(Kind::Volume, name));
        _ = world.api.create(&global(Kind::Volume, name), volume);
    }
    for names in FORMS.map(Form::names) {
        let key = |part| format!("csi.storage.k8s.io/{}-secret-{part}", names.secret_stem);
        for (name, policy, parameters) in [
            ("delete", "Delete", json!({key("name"): "login", key("namespace"): NAMESPACE})),
            ("retain", "Retain", json!({})),
            (BAD_CLASS, "Delete", json!({key("nmae"): "login"})),
        ] {
            let class =
                json!({"driver": DRIVER, "deletionPolicy": policy, "parameters": parameters});
            _ = world.api.create(&global(names.class, name), class);
        }
    }
    let secret = json!({"data": {"password": "b3Blbi1zZXNhbWU="}});
    _ = world.api.create(&local(Kind::Secret, "login"), secret);
}

pub fn all(kinds: &[Kind], world: &World) -> Vec<(Ref, Stored)> {
    let objects = kinds.iter().flat_map(|kind| world.api.list(*kind));
    objects.map(|(target, object)| (target.clone(), object.clone())).collect()
}

pub fn snapshots(world: &World) -> Vec<(Ref, Stored)> {
    all(&[Kind::Snapshot, Kind::Group], world)
}

pub fn contents(world: &World) -> Vec<(Ref, Stored)> {
    all(&[Kind::SnapshotContent, Kind::GroupContent], world)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub fn is_annotated(object: &Value, name: &str) -> bool {
    !object["metadata"]["annotations"][name].is_null()
}

pub fn is_ready(object: &Value) -> bool {
    object["status"]["readyToUse"] == true
}

/// The handle that a content's status records.
pub fn recorded(form: Form, content: &Value) -> &str {
    text(&content["status"][form.pick("snapshotHandle", "volumeGroupSnapshotHandle")])
}

/// The handle that a content has or will get, unless it is a member's.
pub fn destined(form: Form, content: &Value) -> String {
    match content["spec"]["source"]["snapshotHandle"].as_str() {
        Some(handle) => handle.into(),
        None => format!("snapshot-{}", text(&content["spec"][form.names().ref_field]["uid"])),
    }
}

/// The snapshot that a content is bound to, unless that is gone.
pub fn owner(form: Form, content: &Value, world: &World) -> Option<Stored> {
    let reference = &content["spec"][form.names().ref_field];
    let snapshot = world.api.get(&local(form.names().snapshot, text(&reference["name"])));
    snapshot.filter(|snapshot| snapshot["metadata"]["uid"] == reference["uid"])
}
