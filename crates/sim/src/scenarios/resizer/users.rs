//! What people and other controllers do to claims. The API server refuses some of it.

use serde_json::{Value, json};

use super::{
    GIB, MAX_SIZE,
    objects::{
        Disk, FOREIGN_CLASS, GOOD_CLASSES, INVALID_CLASS, IOPS_ANNOTATION, LATE_CLASS, Ownership,
        ensure_class,
    },
};
use crate::{
    World,
    api::{items, resources, storage},
};

/// A condition that some other controller keeps on claims.
pub const BYSTANDER_CONDITION: &str = "example.com/Audited";

pub fn meddle(disk: &mut Disk, may_overreach: bool, world: &mut World) {
    let Some(claim) = world.api.get(&disk.claim) else { return };
    let edit = match world.dice.number(0..100) {
        0..25 => resize(disk, &claim, may_overreach, world),
        25..55 => modify(disk, world),
        55..75 => {
            let mut both = resize(disk, &claim, may_overreach, world);
            json_patch::merge(&mut both, &modify(disk, world));
            both
        }
        75..87 => return toggle_condition(disk, &claim, world),
        87..96 => return advance_pod(disk, world),
        96..99 => return ensure_class(LATE_CLASS, world),
        _ => return replace_claim(disk, world),
    };
    _ = world.api.patch(&disk.claim, edit);
}

/// Removes whatever would keep a claim from converging through no fault of the resizer.
pub fn relent(disk: &Disk, world: &mut World) {
    let Some(claim) = world.api.get(&disk.claim) else { return };
    ensure_class(LATE_CLASS, world);
    if storage(&claim["spec"]["resources"]["requests"]) > MAX_SIZE {
        let modest = storage(&claim["status"]["capacity"]) + GIB / 2;
        _ = world.api.patch(&disk.claim, request(modest));
    }
    if let Some(INVALID_CLASS | FOREIGN_CLASS) = claim["spec"]["volumeAttributesClassName"].as_str()
    {
        let class = world.dice.pick(GOOD_CLASSES);
        _ = world.api.patch(&disk.claim, json!({"spec": {"volumeAttributesClassName": class}}));
    }
    if world.api.get(&disk.pod).is_some_and(|pod| pod["status"]["phase"] == "Running") {
        advance_pod(disk, world);
    }
}

fn request(bytes: i64) -> Value {
    json!({"spec": {"resources": {"requests": resources(bytes)}}})
}

/// Counted from the capacity, so that it often lowers a request that is under way.
fn resize(disk: &mut Disk, claim: &Value, may_overreach: bool, world: &mut World) -> Value {
    let bytes = match may_overreach && world.dice.chance(0.1) {
        true => 2 * MAX_SIZE,
        false => storage(&claim["status"]["capacity"]) + world.dice.number(1..12) as i64 * GIB / 4,
    };
    disk.largest_request = disk.largest_request.max(bytes);
    request(bytes)
}

fn modify(disk: &mut Disk, world: &mut World) -> Value {
    if disk.is_annotated {
        let earlier = world.dice.choose(&disk.iops_wishes).filter(|_| world.dice.chance(0.2));
        let iops = earlier.cloned().unwrap_or_else(|| (3000 + disk.iops_wishes.len()).to_string());
        disk.iops_wishes.push(iops.clone());
        return json!({"metadata": {"annotations": {IOPS_ANNOTATION: iops}}});
    }
    let class = match world.dice.chance(0.65) {
        true => Some(world.dice.pick(GOOD_CLASSES)),
        false => {
            world.dice.pick([Some(LATE_CLASS), Some(INVALID_CLASS), Some(FOREIGN_CLASS), None])
        }
    };
    json!({"spec": {"volumeAttributesClassName": class}})
}

fn toggle_condition(disk: &Disk, claim: &Value, world: &mut World) {
    let mut conditions = items(&claim["status"]["conditions"]).to_vec();
    if conditions.extract_if(.., |entry| entry["type"] == BYSTANDER_CONDITION).count() == 0 {
        conditions.push(json!({"type": BYSTANDER_CONDITION, "status": "True"}));
    }
    _ = world.api.patch_status(&disk.claim, json!({"status": {"conditions": conditions}}));
}

/// A pod starts, ends and is deleted.
fn advance_pod(disk: &Disk, world: &mut World) {
    _ = match world.api.get(&disk.pod) {
        None => {
            let volume = json!({"persistentVolumeClaim": {"claimName": disk.claim.key.name()}});
            let pod = json!({"spec": {"volumes": [volume]}, "status": {"phase": "Running"}});
            world.api.create(&disk.pod, pod)
        }
        Some(pod) if pod["status"]["phase"] == "Running" => {
            world.api.patch_status(&disk.pod, json!({"status": {"phase": "Succeeded"}}))
        }
        Some(_) => world.api.delete(&disk.pod),
    };
}

fn replace_claim(disk: &mut Disk, world: &mut World) {
    if disk.ownership == Ownership::Ours && world.api.delete(&disk.claim).is_ok() {
        disk.ownership = Ownership::Released;
        disk.create_claim(world);
    }
}
