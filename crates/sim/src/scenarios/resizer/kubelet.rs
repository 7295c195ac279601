//! The node's half of an expansion, one write at a time.

use serde_json::{Value, json};

use super::{MAX_SIZE, objects::Disk};
use crate::{
    World,
    api::{items, resources, storage},
};

pub const RESIZE_CONDITIONS: [&str; 4] =
    ["Resizing", "FileSystemResizePending", "ControllerResizeError", "NodeResizeError"];

pub fn step(disk: &Disk, world: &mut World) {
    let (Some(claim), Some(volume)) = (world.api.get(&disk.claim), world.api.get(&disk.volume))
    else {
        return;
    };
    let status = &claim["status"];
    let (size, allocated) =
        (storage(&volume["spec"]["capacity"]), storage(&status["allocatedResources"]));
    let enter = |state| json!({"allocatedResourceStatuses": {"storage": state}});
    let patch = match status["allocatedResourceStatuses"]["storage"].as_str() {
        // The protocol from before recovery, in which the node does not wait to be asked.
        None if allocated == 0 && storage(&status["capacity"]) < size => finish(status, size),
        Some("NodeResizePending") => enter("NodeResizeInProgress"),
        Some("NodeResizeInProgress") if allocated > MAX_SIZE || world.strikes(0.1) => {
            enter("NodeResizeInfeasible")
        }
        Some("NodeResizeInProgress") => finish(status, allocated),
        _ => return,
    };
    world.api.patch_status(&disk.claim, json!({"status": patch})).expect("the claim exists");
}

fn finish(status: &Value, capacity: i64) -> Value {
    let others = items(&status["conditions"]).iter();
    let others =
        others.filter(|entry| !RESIZE_CONDITIONS.iter().any(|name| entry["type"] == *name));
    json!({
        "capacity": resources(capacity),
        "allocatedResourceStatuses": null,
        "conditions": others.collect::<Vec<_>>(),
    })
}
