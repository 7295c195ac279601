//! What the engine has asked its shell to do.

use std::collections::BTreeSet;

use crate::{
    api::{Feed, Request},
    csi::{Call, Secrets},
    time::Instant,
    views::Scope,
};

/// Requests in flight for all roles together. Elections do not count.
pub const MAX_REQUESTS: usize = 64;
/// A role may hold this many times the slots that are free. So some are always left for the other
/// roles, even when all its requests hang behind a webhook.
const GREED: usize = 8;

/// Ties inputs to the output that they answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(u64);

#[derive(Debug)]
pub enum Output {
    /// List and watch until cancelled, decoding for this scope.
    Watch(Id, Feed, Scope),
    Request(Id, Request),
    Call(Id, Call, Secrets),
    /// Abandon a feed, request or call. Any later input from it is ignored.
    Cancel(Id),
}

#[derive(Default)]
pub struct Outbox {
    last: Id,
    outputs: Vec<Output>,
    in_flight: BTreeSet<Id>,
    paused_until: Instant,
}

impl Outbox {
    fn push(&mut self, output: impl FnOnce(Id) -> Output) -> Id {
        self.last.0 += 1;
        self.outputs.push(output(self.last));
        self.last
    }

    pub fn watch(&mut self, feed: Feed, scope: Scope) -> Id {
        self.push(|id| Output::Watch(id, feed, scope))
    }

    pub fn request(&mut self, request: Request) -> Id {
        let takes_room = !request.is_urgent;
        let id = self.push(|id| Output::Request(id, request));
        self.in_flight.extend(takes_room.then_some(id));
        id
    }

    pub fn call(&mut self, call: Call, secrets: Secrets) -> Id {
        self.push(|id| Output::Call(id, call, secrets))
    }

    pub fn finish(&mut self, id: Id) {
        self.in_flight.remove(&id);
    }

    pub fn cancel(&mut self, id: Id) {
        self.finish(id);
        self.outputs.push(Output::Cancel(id));
    }

    pub fn pause_until(&mut self, instant: Instant) {
        self.paused_until = self.paused_until.max(instant);
    }

    /// The end of the pause that the server asked for, while it lasts.
    pub fn pause(&self, now: Instant) -> Option<Instant> {
        (now < self.paused_until).then_some(self.paused_until)
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub fn has_room(&self, now: Instant) -> bool {
        self.in_flight.len() < MAX_REQUESTS && self.pause(now).is_none()
    }

    /// Whether a role that has `own` requests in flight may add one.
    pub fn has_share(&self, own: usize) -> bool {
        own < GREED * MAX_REQUESTS.saturating_sub(self.in_flight.len())
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Output> {
        self.outputs.drain(..)
    }
}
