//! The controller manager's binder, and the scheduler.

use outrigger_core::views::Kind;
use serde_json::json;

use super::objects::{SELECTED_NODE, ZONES, all, named, text};
use crate::World;

pub fn step(world: &mut World) {
    for (volume, object) in all(Kind::Volume, world) {
        let reference = &object["spec"]["claimRef"];
        let claim = named(Kind::Claim, text(&reference["name"]));
        let is_claimed =
            world.api.get(&claim).is_some_and(|c| c["metadata"]["uid"] == reference["uid"]);
        let phase = if is_claimed { "Bound" } else { "Released" };
        if object["status"]["phase"] == phase {
            continue;
        }
        let phase = json!({"status": {"phase": phase}});
        _ = world.api.patch_status(&volume, phase.clone());
        if is_claimed {
            _ = world.api.patch(&claim, json!({"spec": {"volumeName": volume.key.name()}}));
            _ = world.api.patch_status(&claim, phase);
        }
    }
    for (claim, object) in all(Kind::Claim, world) {
        let has_node = !object["metadata"]["annotations"][SELECTED_NODE].is_null();
        if object["spec"]["storageClassName"] == "late" && !has_node {
            let choice = json!({SELECTED_NODE: world.dice.pick(ZONES)});
            _ = world.api.patch(&claim, json!({"metadata": {"annotations": choice}}));
        }
    }
}
