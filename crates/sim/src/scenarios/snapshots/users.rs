//! What users, backup software, the provisioner and the garbage collector do.

use outrigger_core::views::{
    Kind, Ref,
    snapshot::{Form, names::RESTORE_FINALIZER},
};
use serde_json::{Value, json};

use super::{cloud::Cloud, invariants::Witness, objects::*};
use crate::{
    World,
    api::{has_finalizer, is_deleting, items},
};

pub fn meddle(cloud: &Cloud, witness: &Witness, world: &mut World) {
    match world.dice.number(0..20) {
        0..6 => ask(Form::Single, world),
        6..8 => ask(Form::Group, world),
        8..12 => delete_one(snapshots(world).into_iter().map(|(target, _)| target), world),
        12 => delete_one(contents(world).into_iter().map(|(target, _)| target), world),
        13 | 19 => flip_policy(world),
        14 => {
            let kinds = [Kind::Claim, Kind::SnapshotClass, Kind::GroupClass, Kind::Secret];
            delete_one(all(&kinds, world).into_iter().map(|(target, _)| target), world);
        }
        15 | 16 => provide(world),
        17 => import(cloud, witness, world),
        _ => start_restore(world),
    }
}

fn delete_one(targets: impl Iterator<Item = Ref>, world: &mut World) {
    if let Some(target) = world.dice.choose(targets) {
        _ = world.api.delete(&target);
    }
}

/// Most often that of a content whose snapshot is going, where it races the deletion.
fn flip_policy(world: &mut World) {
    let (mut contents, policy) = (contents(world), world.dice.pick(["Delete", "Retain"]));
    if world.dice.chance(0.7) {
        contents.retain(|(target, content)| {
            owner(Form::of(target.kind), content, world).is_some_and(|owner| is_deleting(&owner))
        });
    }
    if let Some((content, _)) = world.dice.choose(contents) {
        _ = world.api.patch(&content, json!({"spec": {"deletionPolicy": policy}}));
    }
}

/// There are few names, so that a snapshot often has that of one just deleted.
fn ask(form: Form, world: &mut World) {
    let (dice, names) = (&mut world.dice, form.names());
    let source = match form {
        Form::Single => json!({"persistentVolumeClaimName": dice.pick(CLAIMS)}),
        Form::Group => json!({"selector": {"matchLabels": {"app": "db"}}}),
    };
    let class = dice.pick(["delete", "delete", "delete", "retain", "retain", BAD_CLASS]);
    let target = local(names.snapshot, dice.pick(["one", "two", form.pick("three", "one")]));
    _ = world.api.create(&target, json!({"spec": {"source": source, names.class_field: class}}));
}

/// Makes objects for a retained snapshot or, as Velero does, only a content that is deleted at once.
fn import(cloud: &Cloud, witness: &Witness, world: &mut World) {
    let taken = contents(world);
    let free = cloud.cuts.iter().filter(|(handle, cut)| {
        let has_content =
            taken.iter().any(|(_, content)| destined(Form::Single, content) == **handle);
        !cut.is_group
            && cut.ready_at <= world.now
            && !has_content
            && !witness.deleted.contains(*handle)
            && !witness.imported.contains(*handle)
    });
    let Some((handle, _)) = world.dice.choose(free) else { return };
    let name = format!("import-{}", world.api.version());
    let (target, only_removes) = (global(Kind::SnapshotContent, &name), world.dice.chance(0.3));
    let finalizers = only_removes.then(|| [Form::Single.names().content_finalizer]);
    let content = json!({"metadata": {"finalizers": finalizers}, "spec": {
        "driver": DRIVER,
        "deletionPolicy": world.dice.pick(["Delete", "Retain"]),
        "source": {"snapshotHandle": handle},
        "volumeSnapshotRef": {"namespace": NAMESPACE, "name": name},
    }});
    _ = world.api.create(&target, content);
    let snapshot = json!({"spec": {"source": {"volumeSnapshotContentName": name}}});
    _ = match only_removes {
        true => world.api.delete(&target),
        false => world.api.create(&local(Kind::Snapshot, &name), snapshot),
    };
}

fn start_restore(world: &mut World) {
    let mut usable = all(&[Kind::Snapshot], world);
    usable.retain(|(_, snapshot)| is_ready(snapshot) && !is_deleting(snapshot));
    if let Some((target, snapshot)) = world.dice.choose(usable) {
        set_restoring(&target, &snapshot, true, world);
    }
}

fn set_restoring(target: &Ref, snapshot: &Value, is_restoring: bool, world: &mut World) {
    let mut finalizers = items(&snapshot["metadata"]["finalizers"]).to_vec();
    finalizers.retain(|finalizer| finalizer != RESTORE_FINALIZER);
    finalizers.extend(is_restoring.then(|| RESTORE_FINALIZER.into()));
    _ = world.api.patch(target, json!({"metadata": {"finalizers": finalizers}}));
}

/// Ends restores, and deletes the members of groups that are gone.
pub fn run_controllers(world: &mut World) {
    for (target, snapshot) in all(&[Kind::Snapshot], world) {
        if has_finalizer(&snapshot, RESTORE_FINALIZER) && world.dice.chance(0.1) {
            set_restoring(&target, &snapshot, false, world);
        }
        let is_gone = |owner: &Value| {
            let group = world.api.get(&local(Kind::Group, text(&owner["name"])));
            group.is_none_or(|group| group["metadata"]["uid"] != owner["uid"])
        };
        if items(&snapshot["metadata"]["ownerReferences"]).iter().any(is_gone) {
            _ = world.api.delete(&target);
        }
    }
}

/// Deletes every snapshot, and then each content that is left.
pub fn clear_out(witness: &Witness, world: &mut World) {
    let snapshots = snapshots(world);
    for (target, object) in if snapshots.is_empty() { contents(world) } else { snapshots } {
        if witness.late.contains(uid(&object)) {
            let annotations = json!({Form::of(target.kind).names().release: "yes"});
            _ = world.api.patch(&target, json!({"metadata": {"annotations": annotations}}));
        }
        _ = world.api.delete(&target);
    }
}
