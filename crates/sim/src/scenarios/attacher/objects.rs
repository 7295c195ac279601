//! The cluster's objects.

use outrigger_core::views::{Key, Kind, Ref};
use serde_json::{Value, json};

use crate::{World, api::resources};

pub const DRIVER: &str = "sim.csi.example.com";
pub const FINALIZER: &str = "external-attacher/sim-csi-example-com";
/// Some other controller's finalizer.
pub const BYSTANDER: &str = "example.com/audit";

/// A volume and a node, and the one name that each attachment between them has.
pub struct Seat {
    pub handle: String,
    pub volume: Ref,
    pub node: Ref,
    pub attachment: Ref,
    pub needs_secret: bool,
}

pub struct Fleet {
    /// Every volume with every node.
    pub seats: Vec<Seat>,
    pub secret: Ref,
}

impl Fleet {
    pub fn create(world: &mut World) -> Self {
        let named = |kind, name: &str| Ref::new(kind, &Key::cluster_wide(name));
        let (mut seats, nodes) = (Vec::new(), world.dice.pick([1, 2, 3]));
        for disk in 0..world.dice.pick([1, 1, 2]) {
            let needs_secret = world.dice.chance(0.5);
            seats.extend((0..nodes).map(|node| Seat {
                handle: format!("disk-{disk}"),
                volume: named(Kind::Volume, &format!("volume-{disk}")),
                node: named(Kind::CsiNode, &format!("node-{node}")),
                attachment: named(Kind::Attachment, &format!("disk-{disk}-on-node-{node}")),
                needs_secret,
            }));
        }
        let fleet = Self { seats, secret: Ref::new(Kind::Secret, &Key::new("system", "login")) };
        fleet.restore(world);
        fleet
    }

    /// A node's IDs are its name, a slash and a number.
    pub fn seat(&self, handle: &str, node_id: &str) -> Option<&Seat> {
        let (node, _) = node_id.split_once('/')?;
        self.seats.iter().find(|seat| seat.handle == handle && seat.node.key.name() == node)
    }

    /// Creates the Secret, volumes and nodes that are missing.
    pub fn restore(&self, world: &mut World) {
        _ = world.api.create(&self.secret, json!({"data": {"password": "b3Blbi1zZXNhbWU="}}));
        for seat in &self.seats {
            let secret = json!({"namespace": "system", "name": "login"});
            let volume = json!({"spec": {
                "capacity": resources(1 << 30),
                "accessModes": ["ReadWriteMany"],
                "csi": {
                    "driver": DRIVER,
                    "volumeHandle": seat.handle,
                    "controllerPublishSecretRef": seat.needs_secret.then_some(secret),
                },
            }});
            _ = world.api.create(&seat.volume, volume);
            seat.register(world);
        }
    }
}

impl Seat {
    /// Gives the node a new ID, unless it has one.
    pub fn register(&self, world: &mut World) {
        let id = format!("{}/{}", self.node.key, world.api.version());
        _ = world
            .api
            .create(&self.node, json!({"spec": {"drivers": [{"name": DRIVER, "nodeID": id}]}}));
    }

    pub fn node_id(&self, world: &World) -> Option<String> {
        Some(world.api.get(&self.node)?["spec"]["drivers"][0]["nodeID"].as_str()?.into())
    }

    /// Does what the controller manager does for a pod, unless the name is in use.
    pub fn ask(&self, world: &mut World) {
        let spec = json!({
            "attacher": DRIVER,
            "nodeName": self.node.key.name(),
            "source": {"persistentVolumeName": self.volume.key.name()},
        });
        _ = world
            .api
            .create(&self.attachment, json!({"spec": spec, "status": {"attached": false}}));
    }
}

pub fn is_attached(attachment: &Value) -> bool {
    attachment["status"]["attached"] == true
}

/// The node IDs that an attachment's annotations name.
pub fn recorded_ids(attachment: &Value) -> Vec<String> {
    let annotation = |name| attachment["metadata"]["annotations"][name].as_str();
    let later =
        annotation("outrigger/later-node-ids").and_then(|ids| serde_json::from_str(ids).ok());
    let first = annotation("csi.alpha.kubernetes.io/node-id").map(String::from);
    first.into_iter().chain::<Vec<String>>(later.unwrap_or_default()).collect()
}
