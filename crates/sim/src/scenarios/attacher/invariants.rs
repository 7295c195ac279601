//! What must hold at every step, and what must hold in the end.

use std::collections::{BTreeMap, BTreeSet};

use outrigger_core::{
    csi::{Call, Method, Secrets},
    views::{Kind, Ref},
};
use serde_json::Value;

use super::{
    cloud::{Cable, Cloud},
    objects::{BYSTANDER, FINALIZER, Fleet, Seat, is_attached, recorded_ids},
};
use crate::{
    Check, World,
    api::{Author, Change, has_finalizer, is_deleting, items},
    ensure,
};

/// What the objects no longer show.
#[derive(Default)]
pub struct Witness {
    /// What attachments had recorded when they were forced out. Nobody answers for these.
    abandoned: BTreeSet<Cable>,
    /// The version at which each attachment was created.
    created_at: BTreeMap<Ref, u64>,
    /// The version at which each volume was last marked for deletion.
    deleted_at: BTreeMap<Ref, u64>,
    /// Who put our finalizer on each attachment.
    claimed_by: BTreeMap<Ref, Author>,
}

impl Witness {
    pub fn check_call(
        &self,
        seat: &Seat,
        node_id: &str,
        call: &Call,
        secrets: &Secrets,
        world: &World,
    ) -> Check {
        let (name, attachment) = (&seat.attachment, world.api.get(&seat.attachment));
        ensure!(
            seat.needs_secret != secrets.0.is_empty(),
            "a call for {name} has the wrong secrets"
        );
        if call.method() == Method::Unpublish {
            let is_in_use = attachment.is_some_and(|a| is_attached(&a) && !is_deleting(&a));
            ensure!(!is_in_use, "{name} is unpublished while it is live and attached");
        } else {
            let cable = (seat.handle.clone(), node_id.into());
            ensure!(self.answers_for(seat, &cable, world), "{name} is published with no record");
        }
        Ok(())
    }

    /// Whether a detach would undo this publish, or a user has taken that upon themselves.
    fn answers_for(&self, seat: &Seat, cable: &Cable, world: &World) -> bool {
        let records = |a: &Value| has_finalizer(a, FINALIZER) && recorded_ids(a).contains(&cable.1);
        self.abandoned.contains(cable)
            || world.api.get(&seat.attachment).is_some_and(|a| records(&a))
    }

    pub fn check_change(
        &mut self,
        fleet: &Fleet,
        cloud: &Cloud,
        change: &Change,
        world: &World,
    ) -> Check {
        let Change { target, author, new, .. } = change;
        let Some(old) = &change.old else {
            self.created_at.insert(target.clone(), change.version);
            return Ok(());
        };
        let is_released = has_finalizer(old, FINALIZER) && !has_finalizer(new, FINALIZER);
        if !has_finalizer(old, FINALIZER) && has_finalizer(new, FINALIZER) {
            self.claimed_by.insert(target.clone(), *author);
        }
        if is_deleting(new) && !is_deleting(old) {
            self.deleted_at.insert(target.clone(), change.version);
        }
        let seat = fleet.seats.iter().find(|seat| seat.attachment == *target);
        if *author == Author::Cluster {
            if let Some(seat) = seat.filter(|_| is_released) {
                self.abandoned
                    .extend(recorded_ids(old).into_iter().map(|id| (seat.handle.clone(), id)));
            }
            return Ok(());
        }
        ensure!(
            has_finalizer(old, BYSTANDER) == has_finalizer(new, BYSTANDER),
            "another controller's finalizer on {target} is touched"
        );
        let ours = items(&new["metadata"]["finalizers"]).iter().filter(|name| *name == FINALIZER);
        ensure!(ours.count() < 2, "{target} has the finalizer twice");
        if target.kind == Kind::Volume && is_released {
            ensure!(is_deleting(old), "{target} is released although it stays");
            // A watch that lags can hide one that came after the deletion, if another leader served it.
            let is_held = fleet.seats.iter().filter(|seat| seat.volume == *target).any(|seat| {
                world.api.get(&seat.attachment).is_some_and(|a| has_finalizer(&a, FINALIZER))
                    && (self.claimed_by.get(&seat.attachment) == Some(author)
                        || self.created_at.get(&seat.attachment) < self.deleted_at.get(target))
            });
            ensure!(!is_held, "{target} is released while it is attached");
        }
        seat.map_or(Ok(()), |seat| self.check_attachment(seat, cloud, old, new))
    }

    fn check_attachment(&self, seat: &Seat, cloud: &Cloud, old: &Value, new: &Value) -> Check {
        let (name, ids) = (&seat.attachment, recorded_ids(new));
        ensure!(ids.starts_with(&recorded_ids(old)), "{name} forgets a node ID");
        let is_released = has_finalizer(old, FINALIZER) && !has_finalizer(new, FINALIZER);
        if is_released || (is_attached(old) && !is_attached(new)) {
            ensure!(is_deleting(old), "{name} is live and reported detached");
            let holder = ids.iter().find(|id| cloud.has(&seat.handle, id));
            ensure!(holder.is_none(), "{name} is reported detached, but {holder:?} has the volume");
        }
        if is_attached(new) && !is_attached(old) {
            ensure!(has_finalizer(new, FINALIZER), "{name} is attached without the finalizer");
            let id = new["status"]["attachmentMetadata"]["node"].as_str().unwrap_or_default();
            let published_at = cloud.published_at.get(&(seat.handle.clone(), id.into()));
            ensure!(published_at >= self.created_at.get(name), "{name} is attached without a call");
        }
        Ok(())
    }

    pub fn check_settled(&self, fleet: &Fleet, cloud: &Cloud, world: &World) -> Check {
        for cable @ (handle, node_id) in &cloud.cables {
            let seat = fleet.seat(handle, node_id);
            let is_known = seat.is_some_and(|seat| self.answers_for(seat, cable, world));
            ensure!(is_known, "{handle} is left on {node_id}");
        }
        fleet.seats.iter().try_for_each(|seat| check_served(seat, cloud, world))
    }
}

fn check_served(seat: &Seat, cloud: &Cloud, world: &World) -> Check {
    let is_there = world.api.get(&seat.volume).is_some_and(|volume| !is_deleting(&volume));
    ensure!(is_there, "{} is not replaced", seat.volume);
    let (name, Some(attachment)) = (&seat.attachment, world.api.get(&seat.attachment)) else {
        return Ok(());
    };
    let is_listed = seat.node_id(world).is_some_and(|id| cloud.has(&seat.handle, &id));
    ensure!(!cloud.lists || is_listed == is_attached(&attachment), "the list contradicts {name}");
    if is_deleting(&attachment) {
        ensure!(!has_finalizer(&attachment, FINALIZER), "{name} is not detached");
    } else {
        ensure!(is_attached(&attachment), "{name} is not attached");
        ensure!(attachment["status"]["attachError"].is_null(), "{name} keeps its error");
    }
    Ok(())
}
