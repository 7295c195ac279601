//! The cluster's objects, and the truth about each volume.

use outrigger_core::views::{Key, Kind, Ref};
use serde_json::{Value, json};

use super::{DRIVER, GIB};
use crate::{World, api::resources};

const NAMESPACE: &str = "apps";
const OTHER_DRIVER: &str = "other.csi.example.com";

pub const PASSWORD: &str = "open-sesame";
/// Each class has the one parameter `tier`, with its own name for a value.
pub const GOOD_CLASSES: [&str; 2] = ["silver", "gold"];
/// It is created some time after claims begin to name it.
pub const LATE_CLASS: &str = "late";
/// The driver rejects it.
pub const INVALID_CLASS: &str = "invalid";
pub const FOREIGN_CLASS: &str = "foreign";
pub const IOPS_ANNOTATION: &str = "sim.csi.example.com/iops";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    Ours,
    /// Another driver's.
    Foreign,
    /// The claim names a volume that is bound to another.
    Misbound,
    /// The claim was deleted and another took its name. What was under way may still finish.
    Released,
}

/// A volume in the cloud, with the objects that stand for it.
pub struct Disk {
    pub handle: String,
    pub ownership: Ownership,
    pub claim: Ref,
    pub volume: Ref,
    pub pod: Ref,
    /// Whether its user modifies it by annotation, which rules out a class.
    pub is_annotated: bool,
    pub size: i64,
    pub tier: Option<String>,
    pub iops: Option<String>,
    pub largest_request: i64,
    /// Every value that the annotation has had, in order.
    pub iops_wishes: Vec<String>,
}

impl Disk {
    pub fn create(number: usize, ownership: Ownership, world: &mut World) -> Self {
        let disk = Self {
            handle: format!("disk-{number}"),
            ownership,
            claim: Ref::new(Kind::Claim, &Key::new(NAMESPACE, &format!("claim-{number}"))),
            volume: Ref::new(Kind::Volume, &Key::cluster_wide(&format!("volume-{number}"))),
            pod: Ref::new(Kind::Pod, &Key::new(NAMESPACE, &format!("pod-{number}"))),
            is_annotated: world.dice.chance(0.3),
            size: GIB,
            tier: None,
            iops: None,
            largest_request: GIB,
            iops_wishes: Vec::new(),
        };
        let uid = match (ownership, disk.create_claim(world)) {
            (Ownership::Misbound, _) => "another".into(),
            (_, uid) => uid,
        };
        let secret = json!({"namespace": NAMESPACE, "name": "login"});
        let volume = json!({"spec": {
            "capacity": resources(disk.size),
            "accessModes": ["ReadWriteOnce"],
            "claimRef": {"namespace": NAMESPACE, "name": disk.claim.key.name(), "uid": uid},
            "csi": {
                "driver": if ownership == Ownership::Foreign { OTHER_DRIVER } else { DRIVER },
                "volumeHandle": disk.handle,
                "controllerExpandSecretRef": world.dice.chance(0.5).then_some(secret),
            },
        }});
        world.api.create(&disk.volume, volume).expect("the name is new");
        disk
    }

    /// Gives the claim's UID.
    pub fn create_claim(&self, world: &mut World) -> Value {
        let claim = json!({
            "spec": {
                "volumeName": self.volume.key.name(),
                "resources": {"requests": resources(GIB)},
            },
            "status": {"phase": "Bound", "capacity": resources(GIB)},
        });
        world.api.create(&self.claim, claim).expect("the name is free")["metadata"]["uid"].clone()
    }
}

pub fn create_shared(world: &mut World) {
    for name in GOOD_CLASSES.into_iter().chain([INVALID_CLASS, FOREIGN_CLASS]) {
        ensure_class(name, world);
    }
    let secret = Ref::new(Kind::Secret, &Key::new(NAMESPACE, "login"));
    let data = json!({"data": {"password": "b3Blbi1zZXNhbWU="}});
    world.api.create(&secret, data).expect("the name is new");
}

pub fn ensure_class(name: &str, world: &mut World) {
    let class = Ref::new(Kind::AttributesClass, &Key::cluster_wide(name));
    if world.api.get(&class).is_none() {
        let driver = if name == FOREIGN_CLASS { OTHER_DRIVER } else { DRIVER };
        let object = json!({"driverName": driver, "parameters": {"tier": name}});
        world.api.create(&class, object).expect("the name is free");
    }
}
