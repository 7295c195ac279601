//! What must hold at every step, and what must hold in the end.

use outrigger_core::{
    csi::{Call, Operation, Secrets},
    roles::resizer::Resizer,
    views::Kind,
};
use serde_json::Value;

use super::{
    cloud::Cloud,
    objects::{Disk, FOREIGN_CLASS, IOPS_ANNOTATION, Ownership, PASSWORD},
    users::BYSTANDER_CONDITION,
};
use crate::{
    Check, World,
    api::{Author, Change, items, storage},
    ensure,
};

pub fn check_call(disk: &Disk, call: &Call, secrets: &Secrets) -> Check {
    let Disk { handle, ownership, .. } = disk;
    ensure!(
        matches!(ownership, Ownership::Ours | Ownership::Released),
        "the driver is called for {handle}, which is {ownership:?}"
    );
    ensure!(
        call.secret.is_some() == secrets.0.values().any(|value| value == PASSWORD),
        "a call for {handle} has the wrong secrets"
    );
    match &call.operation {
        Operation::Expand { bytes, .. } => {
            ensure!(*bytes <= disk.largest_request, "nobody asked for {bytes} bytes of {handle}");
        }
        Operation::Modify { parameters, .. } => {
            ensure!(parameters["tier"] != FOREIGN_CLASS, "{handle} gets another driver's class");
        }
        _ => {}
    }
    Ok(())
}

pub fn check_secrecy(change: &Change) -> Check {
    let message = change.new["message"].as_str().unwrap_or_default();
    ensure!(!message.contains(PASSWORD), "{} gives away a secret", change.target);
    Ok(())
}

pub fn check_change(disk: &Disk, cloud: &Cloud, change: &Change) -> Check {
    let Change { target, new, .. } = change;
    let is_relevant = [&disk.claim, &disk.volume].contains(&target);
    let Some(old) = change.old.as_ref().filter(|_| is_relevant) else { return Ok(()) };
    let section = if target.kind == Kind::Claim { "status" } else { "spec" };
    let [before, after] = [old, new].map(|object| storage(&object[section]["capacity"]));
    ensure!(after >= before, "{target} shrinks from {before} to {after} bytes");
    ensure!(!cloud.expands || after <= disk.size, "{target} has more room than its disk");
    if change.author == Author::Cluster {
        return Ok(());
    }

    let is_ours = match disk.ownership {
        Ownership::Ours => true,
        Ownership::Released => target.kind == Kind::Volume,
        Ownership::Foreign | Ownership::Misbound => false,
    };
    ensure!(is_ours, "{target} is written, although its volume is {:?}", disk.ownership);
    ensure!(
        has_condition(old, BYSTANDER_CONDITION) == has_condition(new, BYSTANDER_CONDITION),
        "another controller's change to {target} is undone"
    );
    ensure!(
        target.kind == Kind::Volume || !cloud.needs_node || after == before,
        "{target} grows before the node has resized it"
    );
    Ok(())
}

/// Passes if the claim, the volume and the disk all are as the user last asked of these roles.
pub fn check_fulfilled(disk: &Disk, roles: &Resizer, world: &World) -> Check {
    let claim = world.api.get(&disk.claim).ok_or("the claim is gone")?;
    let volume = world.api.get(&disk.volume).ok_or("the volume is gone")?;
    if roles.resizer.is_some() {
        check_size(&claim, &volume)?;
        check_class(disk, &claim, &volume)?;
    }
    roles.modifier.map_or(Ok(()), |_| check_annotation(disk, &claim, &volume))
}

fn check_size(claim: &Value, volume: &Value) -> Check {
    let (status, request) = (&claim["status"], storage(&claim["spec"]["resources"]["requests"]));
    let (capacity, size) = (storage(&status["capacity"]), storage(&volume["spec"]["capacity"]));
    ensure!(capacity >= request, "the capacity is {capacity} of {request} bytes");
    ensure!(size >= capacity, "the volume is smaller than the claim's capacity");
    let state = &status["allocatedResourceStatuses"];
    ensure!(state.is_null(), "the state {state} is left over");
    for condition in super::kubelet::RESIZE_CONDITIONS {
        ensure!(!has_condition(claim, condition), "the condition {condition} is left over");
    }
    let annotations = &volume["metadata"]["annotations"];
    ensure!(
        annotations["volume.alpha.kubernetes.io/pre-resize-capacity"].is_null(),
        "the pre-resize annotation is left over"
    );
    Ok(())
}

fn check_class(disk: &Disk, claim: &Value, volume: &Value) -> Check {
    let (status, wanted) = (&claim["status"], &claim["spec"]["volumeAttributesClassName"]);
    let modification = &status["modifyVolumeStatus"];
    ensure!(!has_condition(claim, "ModifyingVolume"), "the volume is still being modified");
    if wanted.is_null() {
        // A cancelled change leaves its last result on show.
        ensure!(modification["status"] != "InProgress", "a change of class is in progress");
        return Ok(());
    }
    ensure!(modification.is_null(), "the change of class stands at {modification}");
    for (place, class) in [
        ("claim", &status["currentVolumeAttributesClassName"]),
        ("volume", &volume["spec"]["volumeAttributesClassName"]),
        ("disk", &disk.tier.clone().into()),
    ] {
        ensure!(class == wanted, "the {place} has the class {class}, not {wanted}");
    }
    Ok(())
}

fn check_annotation(disk: &Disk, claim: &Value, volume: &Value) -> Check {
    let [wanted, recorded] =
        [claim, volume].map(|object| object["metadata"]["annotations"][IOPS_ANNOTATION].as_str());
    ensure!(recorded == wanted, "the volume records {recorded:?} IOPS, not {wanted:?}");
    // Nothing is written before this call. So if its process dies and the user goes back to the
    // recorded value, no successor can know that the disk has changed.
    let has_gone_back = disk.iops_wishes.iter().filter(|wish| Some(&***wish) == wanted).count() > 1;
    let actual = disk.iops.as_deref();
    ensure!(actual == wanted || has_gone_back, "the disk has {actual:?} IOPS, not {wanted:?}");
    Ok(())
}

fn has_condition(claim: &Value, name: &str) -> bool {
    items(&claim["status"]["conditions"]).iter().any(|entry| entry["type"] == name)
}
