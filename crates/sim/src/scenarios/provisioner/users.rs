//! What people do.

use outrigger_core::{
    roles::provisioner::JOURNAL_ENTRY,
    views::{Kind, Ref},
};
use serde_json::{Value, json};

use super::{
    cloud::Cloud,
    objects::{self, BYSTANDER, CLASSES, FINALIZER, SNAPSHOT, ZONES, all, is_doomed, named, text},
};
use crate::{
    World,
    api::{has_finalizer, is_deleting, items},
};

const CLAIMS: [&str; 3] = ["one", "two", "three"];

pub fn meddle(world: &mut World) {
    let claim = named(Kind::Claim, world.dice.pick(CLAIMS));
    let volume = world.dice.choose(all(Kind::Volume, world));
    match world.dice.number(0..31) {
        0..7 => {
            let clone = json!({"kind": "PersistentVolumeClaim", "name": world.dice.pick(CLAIMS)});
            let restore = json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": SNAPSHOT});
            let source = world.dice.pick([Value::Null, Value::Null, clone, restore]);
            _ = world.api.create(&claim, objects::claim(world.dice.pick(CLASSES), source));
        }
        7..11 => _ = world.api.delete(&claim),
        11 => _ = world.api.delete(&named(Kind::StorageClass, world.dice.pick(CLASSES))),
        12 => {
            let (kind, name) = world.dice.pick([
                (Kind::Secret, "login"),
                (Kind::Snapshot, SNAPSHOT),
                (Kind::CsiNode, ZONES[0]),
            ]);
            _ = world.api.delete(&named(kind, name));
        }
        13..16 => objects::restore(world),
        16..19 => {
            let Some((volume, object)) = volume else { return };
            // Once nothing holds a deletion back, it is too late to stop it.
            let is_attached = world.api.get(&named(Kind::Attachment, volume.key.name())).is_some();
            let is_let_go = is_deleting(&object) && !has_finalizer(&object, FINALIZER);
            if if is_doomed(&object) { is_attached && !is_let_go } else { !is_deleting(&object) } {
                let policy = world.dice.pick(["Retain", "Retain", "Delete"]);
                _ = world
                    .api
                    .patch(&volume, json!({"spec": {"persistentVolumeReclaimPolicy": policy}}));
            }
        }
        19..25 => {
            let Some((volume, _)) = volume else { return };
            let (target, is_wanted) = (world.dice.pick([claim, volume]), world.dice.chance(0.5));
            set_bystander(&target, is_wanted, world);
        }
        25..28 => {
            let bound = volume.filter(|(_, object)| object["status"]["phase"] == "Bound");
            bound.into_iter().for_each(|(volume, _)| objects::attach(volume.key.name(), world));
        }
        28..30 => {
            let Some((attachment, _)) = world.dice.choose(all(Kind::Attachment, world)) else {
                return;
            };
            _ = world.api.delete(&attachment);
        }
        _ => {
            // Kubernetes keeps a bound volume that is deleted. Here only our own finalizer does.
            let Some((volume, object)) = volume else { return };
            let is_held = has_finalizer(&object, FINALIZER);
            let is_kept = object["spec"]["persistentVolumeReclaimPolicy"] == "Retain";
            if if is_kept { object["status"]["phase"] == "Released" } else { is_held } {
                _ = world.api.delete(&volume);
            }
        }
    }
}

fn set_bystander(target: &Ref, is_wanted: bool, world: &mut World) {
    let Some(object) = world.api.get(target) else { return };
    if has_finalizer(&object, BYSTANDER) != is_wanted {
        let mut finalizers = items(&object["metadata"]["finalizers"]).to_vec();
        finalizers.retain(|name| name != BYSTANDER);
        finalizers.extend(is_wanted.then(|| BYSTANDER.into()));
        _ = world.api.patch(target, json!({"metadata": {"finalizers": finalizers}}));
    }
}

/// Gives every claim what it lacks, or withdraws it.
pub fn relent(world: &mut World) {
    objects::restore(world);
    for (attachment, _) in all(Kind::Attachment, world) {
        _ = world.api.delete(&attachment);
    }
    for (target, _) in [Kind::Claim, Kind::Volume].map(|kind| all(kind, world)).concat() {
        set_bystander(&target, false, world);
    }
    for (claim, object) in all(Kind::Claim, world) {
        let source = objects::source_of(&object).filter(|_| object["status"]["phase"] == "Pending");
        let is_usable =
            |source: &Value| !is_deleting(source) && source["status"]["phase"] != "Pending";
        if source.is_some_and(|source| !world.api.get(&source).is_some_and(|s| is_usable(&s))) {
            world.api.force_out(&claim);
        }
    }
}

/// An operator drops the entries that are never finished, and deletes their volumes.
pub fn tidy_journal(cloud: &mut Cloud, world: &mut World) {
    let entries: Vec<_> =
        objects::entries(world).map(|(lease, name)| (lease.clone(), name)).collect();
    for (lease, name) in entries {
        let (note, page) =
            (name.replace("pvc-", JOURNAL_ENTRY), world.api.get(&lease).unwrap_or_default());
        let is_unattended = text(&page["metadata"]["annotations"][&note]).contains("halt");
        if is_unattended || cloud.is_hopeless(&name) {
            cloud.volumes.remove(&name);
            _ = world.api.patch(&lease, json!({"metadata": {"annotations": {note: null}}}));
        }
    }
}
