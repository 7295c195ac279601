//! What must hold at every step, and once faults have stopped.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use outrigger_core::{
    csi::{Secrets, VolumeRequest},
    quantity::Quantity,
    views::Kind,
};

use super::{
    cloud::Cloud,
    objects::{BYSTANDER, ZONES, entries, is_doomed, named, text},
};
use crate::{
    Check, World,
    api::{Author, Change, has_finalizer, is_deleting, items},
    ensure,
};

/// A live read is at most this old when its call leaves: the time limit of one request.
const FRESH: Duration = Duration::from_secs(35);

#[derive(Default)]
pub struct Witness {
    /// When each volume last got its PersistentVolume.
    recorded: BTreeMap<String, Duration>,
    /// The volumes whose PersistentVolume went while it said `Retain`.
    retained: BTreeSet<String>,
    /// The volumes whose PersistentVolume has gone after their deletion.
    reclaimed: BTreeSet<String>,
    /// Until then, a deleted Lease may have let two replicas lead, and one finish the other's entry.
    split_until: Duration,
}

impl Witness {
    fn has_long_been_recorded(&self, name: &str, world: &World) -> bool {
        let exists = world.api.get(&named(Kind::Volume, name)).is_some();
        exists && self.recorded.get(name).is_none_or(|since| *since + FRESH < world.now)
    }

    pub fn check_create(&self, request: &VolumeRequest, secrets: &Secrets, world: &World) -> Check {
        let name = &request.name;
        ensure!(!secrets.0.is_empty(), "{name} is asked for without its Secret");
        let is_journaled = entries(world).any(|(_, entry)| entry == *name);
        ensure!(
            is_journaled || !world.is_stormy || world.now < self.split_until,
            "{name} is asked for without an entry in the journal"
        );
        ensure!(
            request.source.is_none() || !self.has_long_been_recorded(name, world),
            "{name} has a PersistentVolume, and is filled again"
        );
        Ok(())
    }

    pub fn check_delete(&self, name: &str, cloud: &Cloud, world: &World) -> Check {
        ensure!(
            world.api.get(&named(Kind::Attachment, name)).is_none(),
            "{name} is deleted while attached"
        );
        let is_due = match world.api.get(&named(Kind::Volume, name)) {
            Some(volume) => is_doomed(&volume),
            None if self.retained.contains(name) => false,
            None => cloud.misreported.contains(name) || self.reclaimed.contains(name),
        };
        ensure!(is_due, "{name} is deleted, though it is bound or retained");
        Ok(())
    }

    pub fn check_change(&mut self, change: &Change, cloud: &Cloud, world: &World) -> Check {
        let (name, object) = (change.target.key.name().to_owned(), &change.new);
        if change.author != Author::Cluster {
            ensure!(
                !object.to_string().contains("open-sesame"),
                "{} has the Secret's value",
                change.target
            );
        }
        if let Some(old) = change.old.as_ref().filter(|_| change.author != Author::Cluster) {
            ensure!(
                has_finalizer(old, BYSTANDER) == has_finalizer(object, BYSTANDER),
                "another controller's change to {} is undone",
                change.target
            );
        }
        if change.target.kind == Kind::Lease && change.is_removal {
            self.split_until = world.now + FRESH;
        }
        if change.target.kind == Kind::Volume {
            let is_kept = object["spec"]["persistentVolumeReclaimPolicy"] == "Retain";
            if change.old.is_none() && change.author != Author::Cluster {
                ensure!(
                    is_kept || !self.retained.contains(&name),
                    "{name} was retained, and is back as Delete"
                );
                self.recorded.insert(name, world.now);
            } else if change.is_removal {
                if is_kept { &mut self.retained } else { &mut self.reclaimed }.insert(name);
            }
        }
        // The cluster is ahead of what has been witnessed until the last change of a turn.
        if change.version < world.api.version() {
            Ok(())
        } else {
            self.check_accounted_for(cloud, world)
        }
    }

    fn check_accounted_for(&self, cloud: &Cloud, world: &World) -> Check {
        for name in cloud.volumes.difference(&self.retained) {
            let has_object = world.api.get(&named(Kind::Volume, name)).is_some();
            ensure!(
                has_object || entries(world).any(|(_, entry)| entry == *name),
                "the volume {name} has neither a PersistentVolume nor an entry in the journal"
            );
        }
        Ok(())
    }

    pub fn check_settled(&self, cloud: &Cloud, tracks_capacity: bool, world: &World) -> Check {
        self.check_accounted_for(cloud, world)?;
        ensure!(entries(world).next().is_none(), "the journal is not empty");
        for (claim, object) in world.api.list(Kind::Claim) {
            ensure!(object["status"]["phase"] == "Bound", "{claim} has no volume");
            ensure!(!is_deleting(object), "{claim} keeps its finalizer");
        }
        for (volume, object) in world.api.list(Kind::Volume) {
            let spec = &object["spec"];
            ensure!(!is_doomed(object), "{volume} is not deleted");
            ensure!(cloud.volumes.contains(volume.key.name()), "{volume} has no volume");
            let claim = world.api.get(&named(Kind::Claim, text(&spec["claimRef"]["name"])));
            let is_bound = claim.is_some_and(|c| c["metadata"]["uid"] == spec["claimRef"]["uid"]);
            ensure!(is_bound == (object["status"]["phase"] == "Bound"), "the binder has work left");
            let is_held = !items(&object["metadata"]["finalizers"]).is_empty();
            let is_disposable = spec["persistentVolumeReclaimPolicy"] == "Delete";
            ensure!(is_held == is_disposable, "the finalizer of {volume} does not fit its policy");
        }
        for (snapshot, object) in world.api.list(Kind::Snapshot) {
            ensure!(object["metadata"]["finalizers"].is_null(), "{snapshot} keeps its finalizer");
        }
        let published = world.api.list(Kind::Capacity).map(|(_, object)| &object["capacity"]);
        let current =
            published.filter(|size| text(size).parse().map(Quantity::bytes) == Ok(cloud.free()));
        let (all, current) = (world.api.list(Kind::Capacity).count(), current.count());
        let expected = if tracks_capacity { ZONES.len() } else { 0 };
        ensure!([all, current] == [expected; 2], "{current} of {all} capacities are current");
        Ok(())
    }
}
