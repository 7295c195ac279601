//! The one loop that serves every role: cache, wake-ups, queue, retries, events and election.
//!
//! The caller passes each [`Input`] to [`Engine::handle`], then calls [`Engine::advance`] and
//! carries out every [`Output`] at once, because leadership was checked for that instant. It
//! calls `advance` again no later than [`Engine::deadline`].

mod agenda;
mod budget;
mod cache;
mod context;
mod duty;
mod elector;
mod events;
mod outbox;
mod plan;
mod report;
mod subscriptions;
mod troubles;
mod tuning;
mod work;

use std::time::Duration;

pub use budget::{Bucket, Rate};
use cache::Cache;
pub use context::Context;
pub use duty::Assignment;
use duty::Duty;
pub use elector::{Election, sanitize};
pub use events::{Event, Tone};
use outbox::Outbox;
pub use outbox::{Id, Output};
pub use plan::{Needs, Plan, Planner, Reason, Step, Wait};
pub use report::{Measure, Meter, Pause, QueueReport, Report, RoleReport, Sample, Unsettled};
use tracing::info;
use troubles::Troubles;
pub use troubles::{RECHECK, Trouble};
pub use tuning::Tuning;

use crate::{
    api::{ApiError, Feed, FeedEvent, Request, Response, Verb},
    csi::{CallResult, Driver},
    roles::Role,
    time::{Instant, Now},
    views::{Kind, Meta, Object, Ref, Scope},
};

/// Plans in one `advance`, so that a long queue cannot hold up a renewal or age the clock reading.
const PLANS_PER_ADVANCE: usize = 512;

#[derive(Debug)]
pub enum Input {
    Feed(Id, FeedEvent),
    Response(Id, Response),
    Reply(Id, CallResult),
    /// The driver is connected and ready, or (`None`) its socket has closed.
    Driver(Option<Driver>),
    /// Take no new work, finish what is under way, and give up the Leases.
    Stop,
}

pub struct Engine {
    shared: Shared,
    duties: Vec<Duty>,
    /// The duty that has the next turn, so that none is starved by another's backlog.
    turn: usize,
}

/// What all roles share.
struct Shared {
    now: Now,
    cache: Cache,
    /// The feeds as the duties last asked for them, repeats and all.
    followed: Vec<Feed>,
    scope: Scope,
    outbox: Outbox,
    troubles: Troubles,
    rng: fastrand::Rng,
    meter: Box<dyn Meter>,
    /// How long calls in flight may take to finish once their role has to stop.
    grace: Duration,
}

impl Engine {
    /// `seed` must differ between processes: it is what tells two with one host name apart.
    pub fn new(
        assignments: Vec<Assignment>,
        grace: Duration,
        seed: u64,
        meter: Box<dyn Meter>,
    ) -> Self {
        let mut shared = Shared {
            now: Now::default(),
            cache: Cache::default(),
            followed: Vec::new(),
            scope: Scope::default(),
            outbox: Outbox::default(),
            troubles: Troubles::default(),
            rng: fastrand::Rng::with_seed(seed),
            meter,
            grace,
        };
        let duties =
            assignments.into_iter().map(|assignment| Duty::new(assignment, &mut shared)).collect();
        Self { shared, duties, turn: 0 }
    }

    pub fn handle(&mut self, input: Input, now: Now) {
        let shared = &mut self.shared;
        shared.now = now;
        match input {
            Input::Feed(id, event) => {
                let Some(feed) = shared.cache.feed_of(id) else {
                    return shared.cache.overhear(id, event);
                };
                shared.troubles.note_feed(&feed, &event, now.instant);
                shared.cache.apply(&feed, event, now.instant);
                shared
                    .cache
                    .retire_forerunner(&feed)
                    .into_iter()
                    .for_each(|id| shared.outbox.cancel(id));
                if feed.kind == Kind::Lease {
                    self.duties.iter_mut().for_each(|duty| duty.observe_lease(shared));
                }
            }
            Input::Response(id, response) => {
                shared.outbox.finish(id);
                if let Some(duty) = self.duties.iter_mut().find(|duty| duty.awaits(id)) {
                    duty.handle_response(id, response, shared);
                }
            }
            Input::Reply(id, result) => {
                if let Some(duty) = self.duties.iter_mut().find(|duty| duty.awaits(id)) {
                    duty.handle_reply(id, result, shared);
                }
            }
            Input::Driver(driver) => {
                let name = driver.as_ref().map(|driver| driver.name.clone());
                if name.is_some() && name != shared.scope.driver {
                    // Views hold only one driver's details, so they have to be listed again.
                    shared.scope.driver = name;
                    shared.follow(Vec::new());
                }
                for duty in self.duties.iter_mut().filter(|duty| duty.role().needs_driver()) {
                    duty.set_driver(driver.as_ref(), shared);
                }
                if driver.is_some() && !self.duties.is_empty() {
                    self.log_roles();
                }
            }
            Input::Stop => self.duties.iter_mut().for_each(Duty::stop),
        }
    }

    fn log_roles(&self) {
        let (mut running, mut not_run) = (Vec::new(), Vec::new());
        for duty in &self.duties {
            match duty.objection() {
                None => running.extend(duty.roles().map(<&str>::from)),
                Some(cause) => not_run.push(format!("{}: {cause}", duty.role())),
            }
        }
        let (running, not_run) = (running.join(","), not_run.join("; "));
        info!(running, not_run, "Roles, by the driver's capabilities");
    }

    /// Does all that can be done now.
    pub fn advance(&mut self, now: Now) -> impl Iterator<Item = Output> {
        let (shared, duties) = (&mut self.shared, &mut self.duties);
        shared.now = now;
        let changes = shared.cache.take_changes();
        for duty in duties.iter_mut() {
            duty.govern(shared);
            duty.wake(&changes, shared);
        }

        let (mut plans, mut idle) = (0, 0);
        while idle < duties.len() && plans < PLANS_PER_ADVANCE && shared.has_room() {
            self.turn = (self.turn + 1) % duties.len();
            if duties[self.turn].step(shared) {
                (plans, idle) = (plans + 1, 0);
            } else {
                idle += 1;
            }
        }

        for duty in duties.iter_mut() {
            // Those plans may have been the last that a stopping role was waiting for.
            duty.govern(shared);
            duty.send_events(shared);
        }
        let wanted = || duties.iter().flat_map(Duty::feeds);
        if !wanted().eq(shared.followed.iter().cloned()) {
            shared.follow(wanted().collect());
        }
        shared.outbox.drain()
    }

    /// When `advance` is due if no input comes first.
    pub fn deadline(&self) -> Option<Instant> {
        let pause = self.shared.outbox.pause(self.shared.now.instant);
        self.duties.iter().filter_map(|duty| duty.deadline(&self.shared)).chain(pause).min()
    }

    pub fn requests_in_flight(&self) -> usize {
        self.shared.outbox.in_flight()
    }

    /// Whether [`Input::Stop`] has run its course.
    pub fn is_finished(&self) -> bool {
        self.duties.iter().all(|duty| duty.is_finished(self.shared.now.instant))
    }

    pub fn unsettled(&self) -> impl Iterator<Item = Unsettled<'_>> {
        self.duties.iter().flat_map(|duty| duty.work().unsettled())
    }

    /// The objects that anything but the cache spends memory on.
    pub fn kept_in_mind(&self) -> impl Iterator<Item = Ref> {
        self.duties.iter().flat_map(Duty::kept_in_mind)
    }

    /// The role that made a request or a call in flight, and the object that it is for.
    pub fn origin(&self, id: Id) -> Option<(Role, &Ref)> {
        self.duties.iter().find_map(|duty| Some((duty.role(), duty.work().subject_of(id)?)))
    }

    pub fn report(&self, now: Instant) -> Report {
        Report {
            roles: self.duties.iter().flat_map(|duty| duty.report(&self.shared, now)).collect(),
            troubles: self.shared.troubles.current(now).cloned().collect(),
        }
    }
}

impl Shared {
    fn has_room(&self) -> bool {
        self.outbox.has_room(self.now.instant)
    }

    /// Starts and stops feeds until exactly these are running.
    fn follow(&mut self, wanted: Vec<Feed>) {
        for id in self.cache.retain_feeds(&wanted) {
            self.outbox.cancel(id);
        }
        for feed in &wanted {
            if !self.cache.has_feed(feed) {
                let id = self.outbox.watch(feed.clone(), self.scope.clone());
                self.cache.add_feed(feed.clone(), id, self.now.instant);
            }
        }
        self.followed = wanted;
    }

    /// Replaces a feed's watch, which may have stalled, with a list and a new watch.
    fn relist(&mut self, feed: Feed) {
        let id = self.outbox.watch(feed.clone(), self.scope.clone());
        self.cache.restart_feed(&feed, id);
    }

    /// Puts what a response says about an object into the cache. `known` is what the cache held
    /// when the request left. Gives the object's metadata and JSON, or `None` if it does not exist.
    fn absorb(
        &mut self,
        request: &Request,
        known: Option<&Meta>,
        response: Response,
    ) -> Result<Option<(Meta, String)>, ApiError> {
        let (verb, target) = (request.verb, &request.target);
        let json = match response {
            Err(ApiError::NotFound) if verb == Verb::Create => {
                return Err(ApiError::Refused(format!("the namespace of {target} does not exist")));
            }
            Err(ApiError::NotFound) => String::new(),
            response => text(response)?,
        };
        let object = match self.cache.follows(target) {
            true => Object::decode(target.kind, &json, &self.scope),
            false => Object::identify(&json, String::new()),
        };
        let object = match object {
            Ok(object) => Some(object),
            // A deletion is answered with a Status, or with the object as it last was.
            Err(_) if json.is_empty() || verb == Verb::Delete => None,
            Err(error) => return Err(ApiError::malformed(error)),
        };
        let lives = |object: &Object| match (verb, object.meta()) {
            (Verb::Get, _) => true,
            (_, meta) if meta.is_deleting => meta.finalizers().next().is_some(),
            _ => verb != Verb::Delete,
        };
        let Some(object) = object.filter(lives) else {
            self.cache.learn_absent(target, known);
            return Ok(None);
        };
        let meta = object.meta().clone();
        self.cache.learn(target.kind, object, known);
        Ok(Some((meta, json)))
    }
}

fn text(response: Response) -> Result<String, ApiError> {
    String::from_utf8(response?).map_err(ApiError::malformed)
}
