//! Lists and watches, which lag, stall, break and expire but never skip or reorder.

use std::time::Duration;

use outrigger_core::{
    api::{ApiError, Extent, Feed, FeedEvent, Verb},
    engine::{Id, Input, RECHECK},
    views::{Object, Ref, Scope, Version},
};

use super::{Happening, Simulation};
use crate::{
    Check, Scenario,
    api::{Change, ProcessId, Stored},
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
    /// What is left of the list as of this version.
    Paging(Vec<(Ref, Stored)>, u64),
    /// All up to this version has been delivered, and no watch is open.
    Listed(u64),
    Watching(u64),
}

impl Follower {
    fn covers(&self, target: &Ref) -> bool {
        self.feed.covers(target.kind, &target.key)
    }

    /// Goes back to where the real feed would try again.
    fn fail(&mut self, error: ApiError) -> FeedEvent {
        let (verb, stage) = match self.stage {
            Stage::Listed(_) | Stage::Watching(_) if error == ApiError::Expired => {
                (Verb::Watch, Stage::Unlisted)
            }
            Stage::Listed(position) | Stage::Watching(position) => {
                (Verb::Watch, Stage::Listed(position))
            }
            _ => (Verb::List, Stage::Unlisted),
        };
        self.stage = stage;
        FeedEvent::Failed(verb, error)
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
        let Some(mut follower) = replica.and_then(|replica| replica.feeds.remove(&id)) else {
            return Ok(());
        };
        let events = match self.obstacle(&follower) {
            None => self.advance(process, &mut follower)?,
            Some(error) => {
                let event = follower.fail(error);
                self.world.note(format_args!("{process} hears of {:?}: {event:?}", follower.feed));
                vec![event]
            }
        };
        follower.is_scheduled = match follower.stage {
            Stage::Watching(position) => self.unseen(&follower, position).next().is_some(),
            _ => true,
        };
        match events.last() {
            Some(FeedEvent::Failed(_, ApiError::Denied(_))) => {
                self.schedule(RECHECK, Happening::Feed(process, id));
            }
            _ if follower.is_scheduled => self.schedule_with_lag(Happening::Feed(process, id)),
            _ => {}
        }
        self.replicas.get_mut(&process).map(|replica| replica.feeds.insert(id, follower));
        self.deliver(process, events.into_iter().map(|event| Input::Feed(id, event)))
    }

    fn obstacle(&mut self, follower: &Follower) -> Option<ApiError> {
        let is_election = self.leases.keys().any(|lease| {
            follower.covers(lease) && matches!(follower.feed.extent, Extent::Object(_))
        });
        match follower.stage {
            Stage::Unlisted => None,
            Stage::Listed(_) if is_election && !self.weather.may_watch_leases => {
                Some(ApiError::Denied("not granted".into()))
            }
            // Permissions are checked only when a request starts.
            Stage::Asked | Stage::Listed(_) => self.denial(follower.feed.kind),
            Stage::Paging(..) | Stage::Watching(_) => {
                let errors = [ApiError::Expired, ApiError::Unreachable("connection reset".into())];
                self.world.strikes(self.weather.broken_watch).then(|| self.world.dice.pick(errors))
            }
        }
    }

    fn advance(&mut self, process: ProcessId, follower: &mut Follower) -> Check<Vec<FeedEvent>> {
        let kind = follower.feed.kind;
        let burst = if self.world.strikes(0.5) { self.world.dice.pick([1, 3]) } else { usize::MAX };
        let mut events = Vec::new();
        follower.stage = match std::mem::replace(&mut follower.stage, Stage::Unlisted) {
            Stage::Unlisted => {
                events.push(FeedEvent::Listing);
                Stage::Asked
            }
            Stage::Asked => {
                let api = &self.world.api;
                let covered = api.list(kind).filter(|(target, _)| follower.covers(target));
                let objects = covered.map(|(target, object)| (target.clone(), object.clone()));
                Stage::Paging(objects.collect(), api.version())
            }
            Stage::Paging(mut objects, version) => {
                let page = objects.drain(..burst.min(objects.len()));
                let page =
                    page.map(|(target, object)| self.show(process, follower, &target, &object));
                events.push(FeedEvent::Page(page.collect::<Check<_>>()?));
                if objects.is_empty() {
                    self.world.note(format_args!("{process} lists each {kind:?} as of v{version}"));
                    events.push(FeedEvent::Listed(Version::Number(version)));
                    Stage::Listed(version)
                } else {
                    Stage::Paging(objects, version)
                }
            }
            Stage::Listed(position) => {
                events.push(FeedEvent::Watching);
                Stage::Watching(position)
            }
            Stage::Watching(mut position) => {
                let changes: Vec<_> =
                    self.unseen(follower, position).take(burst).cloned().collect();
                for Change { version, target, new, is_removal, .. } in changes {
                    let event = if is_removal { FeedEvent::Deleted } else { FeedEvent::Changed };
                    events.push(event(self.show(process, follower, &target, &new)?));
                    position = version;
                }
                self.world
                    .note(format_args!("{process} has watched each {kind:?} up to v{position}"));
                Stage::Watching(position)
            }
        };
        Ok(events)
    }

    fn unseen(&self, follower: &Follower, position: u64) -> impl Iterator<Item = &Change> {
        self.world
            .api
            .changes_after(position)
            .iter()
            .filter(|change| follower.covers(&change.target))
    }

    fn show(
        &mut self,
        process: ProcessId,
        follower: &Follower,
        target: &Ref,
        object: &Stored,
    ) -> Check<Object> {
        self.leases.get_mut(target).into_iter().for_each(|lease| lease.show(process, object));
        let json = serde_json::to_string(&**object).unwrap_or_default();
        Object::decode(target.kind, &json, &follower.scope).map_err(|error| error.to_string())
    }
}
