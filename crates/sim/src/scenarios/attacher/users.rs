//! What people, machines and the controller manager do. The API server refuses some of it.

use outrigger_core::views::Ref;
use serde_json::json;

use super::{
    cloud::Cloud,
    objects::{BYSTANDER, Fleet},
};
use crate::{
    World,
    api::{is_deleting, items},
};

pub fn meddle(fleet: &Fleet, cloud: &mut Cloud, world: &mut World) {
    let Some(seat) = world.dice.choose(&fleet.seats) else { return };
    match world.dice.number(0..100) {
        0..33 => seat.ask(world),
        33..55 => _ = world.api.delete(&seat.attachment),
        55..61 => {
            _ = world.api.delete(&seat.attachment);
            _ = world.api.patch(&seat.attachment, json!({"metadata": {"finalizers": null}}));
            seat.ask(world);
        }
        61..71 => {
            _ = world.api.delete(&seat.node);
            if world.dice.chance(0.7) {
                seat.register(world);
            }
        }
        71..77 => {
            let labels = json!({"touched": world.api.version().to_string()});
            _ = world.api.patch(&seat.attachment, json!({"metadata": {"labels": labels}}));
        }
        77..85 => {
            let target = world.dice.pick([&seat.attachment, &seat.volume]);
            set_bystander(target, world.dice.chance(0.6), world);
        }
        85..89 if cloud.lists => {
            world.note(format_args!("the cloud drops {}", seat.handle));
            cloud.cables.retain(|(handle, _)| *handle != seat.handle);
        }
        89..91 => _ = world.api.delete(&seat.volume),
        91..93 => _ = world.api.delete(&fleet.secret),
        _ => fleet.restore(world),
    }
}

/// Removes whatever would keep an attachment from converging through no fault of the attacher.
pub fn relent(fleet: &Fleet, world: &mut World) {
    fleet.restore(world);
    for seat in &fleet.seats {
        if world.api.get(&seat.volume).is_some_and(|volume| is_deleting(&volume)) {
            _ = world.api.delete(&seat.attachment);
            set_bystander(&seat.attachment, false, world);
            set_bystander(&seat.volume, false, world);
        }
    }
}

fn set_bystander(target: &Ref, is_present: bool, world: &mut World) {
    let Some(object) = world.api.get(target) else { return };
    let mut finalizers = items(&object["metadata"]["finalizers"]).to_vec();
    finalizers.retain(|name| name != BYSTANDER);
    finalizers.extend(is_present.then(|| BYSTANDER.into()));
    _ = world.api.patch(target, json!({"metadata": {"finalizers": finalizers}}));
}
