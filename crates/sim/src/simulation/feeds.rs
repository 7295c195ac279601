//! Lists and watches, which lag, stall and expire but never skip or reorder.

use std::time::Duration;

use outrigger_core::{
    api::{ApiError, Feed, FeedEvent, Verb},
    engine::{Id, Input},
    views::{Object, Ref, Scope, Version},
};

use super::{Happening, Simulation};
use crate::{
    Check, Scenario,
    api::{ProcessId, Stored},
};

pub struct Follower {
    feed: Feed,
    scope: Scope,
    stage: Stage,
    /// Whether its next step is on the timeline.
    is_scheduled: bool,
}

enum Stage {
    Unlisted,
    /// The list has been asked for.
    Asked,
    /// The list, as of this version, is on its way back.
    Answered(Vec<(Ref, Stored)>, u64),
    /// All up to this version has been delivered.
    Watching(u64),
}

impl Follower {
    fn covers(&self, target: &Ref) -> bool {
        self.feed.covers(target.kind, &target.key)
    }
}

impl<S: Scenario> Simulation<S> {
    pub(super) fn follow(&mut self, process: ProcessId, id: Id, feed: Feed, scope: Scope) {
        if let Some(replica) = self.replicas.get_mut(&process) {
            let follower = Follower { feed, scope, stage: Stage::Unlisted, is_scheduled: true };
            replica.feeds.insert(id, follower);
            self.schedule(Duration::ZERO, Happening::Feed(process, id));
        }
    }

    pub(super) fn notify_feeds(&mut self, changed: &Ref) {
        let mut woken = Vec::new();
        for (process, replica) in &mut self.replicas {
            for (id, follower) in &mut replica.feeds {
                if follower.covers(changed) && !std::mem::replace(&mut follower.is_scheduled, true)
                {
                    woken.push(Happening::Feed(*process, *id));
                }
            }
        }
        woken.into_iter().for_each(|step| self.schedule_with_lag(step));
    }

    fn schedule_with_lag(&mut self, step: Happening) {
        let limit = match self.world.strikes(self.weather.stale_watch) {
            true => self.world.dice.pick([500, 3000, 25_000]),
            false => 30,
        };
        self.schedule_within(1..limit, step);
    }

    /// Takes a feed one step further.
    pub(super) fn pump(&mut self, process: ProcessId, id: Id) -> Check {
        if self.is_cut_off(process) {
            self.schedule_within(500..3000, Happening::Feed(process, id));
            return Ok(());
        }
        let replica = self.replicas.get_mut(&process);
        let Some(follower) = replica.and_then(|replica| replica.feeds.get_mut(&id)) else {
            return Ok(());
        };
        let (world, kind) = (&mut self.world, follower.feed.kind);
        let stage = std::mem::replace(&mut follower.stage, Stage::Unlisted);
        let mut show = |target: &Ref, object: &Stored| {
            self.leases.get_mut(target).into_iter().for_each(|lease| lease.show(process, object));
            let json = serde_json::to_string(&**object).unwrap_or_default();
            Object::decode(kind, &json, &follower.scope).map_err(|error| error.to_string())
        };
        let mut is_caught_up = false;
        let (stage, events) = match stage {
            Stage::Unlisted => (Stage::Asked, vec![FeedEvent::Listing]),
            Stage::Asked => {
                let covered = world.api.list(kind).filter(|(target, _)| follower.covers(target));
                let objects = covered.map(|(target, object)| (target.clone(), object.clone()));
                (Stage::Answered(objects.collect(), world.api.version()), Vec::new())
            }
            Stage::Answered(objects, version) => {
                world.note(format_args!("{process} lists each {kind:?} as of v{version}"));
                let page = objects.iter().map(|(target, object)| show(target, object));
                let page = FeedEvent::Page(page.collect::<Check<_>>()?);
                let end = FeedEvent::Listed(Version::Number(version));
                (Stage::Watching(version), vec![page, end, FeedEvent::Watching])
            }
            Stage::Watching(_) if world.strikes(self.weather.expired_watch) => {
                (Stage::Unlisted, vec![FeedEvent::Failed(Verb::Watch, ApiError::Expired)])
            }
            Stage::Watching(mut position) => {
                let burst = if world.strikes(0.5) { world.dice.pick([1, 3]) } else { usize::MAX };
                let changes = world.api.changes_after(position).iter();
                let mut changes = changes.filter(|change| follower.covers(&change.target));
                let mut events = Vec::new();
                for change in changes.by_ref().take(burst) {
                    let event =
                        if change.is_removal { FeedEvent::Deleted } else { FeedEvent::Changed };
                    events.push(event(show(&change.target, &change.new)?));
                    position = change.version;
                }
                is_caught_up = changes.next().is_none();
                world.note(format_args!("{process} has watched each {kind:?} up to v{position}"));
                (Stage::Watching(position), events)
            }
        };
        (follower.stage, follower.is_scheduled) = (stage, !is_caught_up);
        if !is_caught_up {
            self.schedule_with_lag(Happening::Feed(process, id));
        }
        self.deliver(process, events.into_iter().map(|event| Input::Feed(id, event)))
    }
}
