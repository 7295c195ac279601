//! Kubernetes events: logged at once, merged, and sent behind the writes that matter.

mod history;

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use tracing::{info, warn};

use self::history::{Histories, Series};
use super::{Id, Sample, Shared, budget::Budgets};
use crate::{
    api::{ApiError, Request, Response, Verb},
    roles::Role,
    time::{Instant, Now},
    views::{Key, Kind, Meta, Ref, Uid},
};

const CAPACITY: usize = 2048;
const MAX_IN_FLIGHT: usize = 32;
const MAX_TRIES: u32 = 5;
/// While state is being written, one event leaves in each of these.
const TRICKLE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub(super) role: Role,
    object: Ref,
    uid: Uid,
    tone: Tone,
    reason: &'static str,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    /// Something has begun. It need not be sent once its outcome is known.
    Progress,
    Outcome,
    Warning,
}

impl Event {
    pub fn new(
        role: Role,
        kind: Kind,
        object: &Meta,
        tone: Tone,
        reason: &'static str,
        message: String,
    ) -> Self {
        let (uid, object) = (object.uid.clone(), Ref::new(kind, &object.key));
        Self { role, object, uid, tone, reason, message }
    }

    pub(super) fn message(&self) -> &str {
        &self.message
    }

    fn log(&self) {
        let Self { reason, message, object: Ref { kind, key: object }, .. } = self;
        let kind = kind.resource().kind;
        match self.tone {
            Tone::Warning => warn!(kind, %object, reason, "{message}"),
            _ => info!(kind, %object, reason, "{message}"),
        }
    }
}

struct Pending {
    event: Event,
    source: String,
    key: Key,
    count: u32,
    first: Now,
    last: Now,
    exists: bool,
    tries: u32,
}

#[derive(Default)]
pub struct Recorder {
    queue: BTreeMap<u64, Pending>,
    pushed: u64,
    in_flight: BTreeMap<Id, (u64, Pending)>,
    pub histories: Histories,
    last_sent: Instant,
    paused_until: Instant,
}

impl Recorder {
    pub fn is_full(&self) -> bool {
        self.queue.len() >= CAPACITY
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.in_flight.is_empty()
    }

    pub fn awaits(&self, id: Id) -> bool {
        self.in_flight.contains_key(&id)
    }

    pub fn push(&mut self, event: Event, source: String, shared: &mut Shared) {
        event.log();
        if event.role.sends_events() {
            let object = event.object.clone();
            self.enqueue(event, source, shared);
            self.histories.forget_if_gone(&object, &shared.cache);
        }
    }

    fn enqueue(&mut self, mut event: Event, source: String, shared: &mut Shared) {
        let now = shared.now;
        if self.is_full() {
            let progress = self.queue.extract_if(.., |_, held| held.event.tone == Tone::Progress);
            progress
                .for_each(|(_, held)| shared.meter.record(held.event.role, Sample::EventDropped));
        }
        let has_room = !self.is_full() || event.tone != Tone::Progress;
        self.pushed += 1;
        let history = self.histories.of(&event, self.pushed);
        let allowance = &mut history.allowance[usize::from(event.tone == Tone::Warning)];
        if !has_room || !allowance.try_take(now.instant) {
            return shared.meter.record(event.role, Sample::EventDropped);
        }
        if event.tone != Tone::Progress {
            for Series { place, .. } in &history.series {
                if self.queue.get(place).is_some_and(|held| held.event.tone == Tone::Progress) {
                    self.queue.remove(place);
                }
            }
        }

        let mut series = history.take_series(&mut event, now, shared.rng.u32(..));
        let exists = self.queue.remove(&series.place).map_or(series.count > 0, |held| held.exists);
        series.count = series.count.saturating_add(1);
        (series.last, series.place) = (now.instant, self.pushed);
        let (key, count, first) = (series.key.clone(), series.count, series.first);
        history.series.push_back(series);
        if self.queue.is_empty() {
            self.last_sent = now.instant;
        }
        let pending = Pending { event, source, key, count, first, last: now, exists, tries: 0 };
        self.queue.insert(self.pushed, pending);
    }

    /// Drops all that has not been sent.
    pub fn clear(&mut self, shared: &mut Shared) {
        std::mem::take(&mut self.in_flight).into_keys().for_each(|id| shared.outbox.cancel(id));
        for held in std::mem::take(&mut self.queue).into_values() {
            shared.meter.record(held.event.role, Sample::EventDropped);
        }
    }

    /// The next event to send, and when. `quiet` tells that no state is waiting to be written.
    pub fn next(&self, quiet: bool, budgets: &Budgets) -> Option<(u64, Instant)> {
        if self.in_flight.len() >= MAX_IN_FLIGHT {
            return None;
        }
        // One at a time for each object keeps its events in order.
        let is_free = |uid: &Uid| self.in_flight.values().all(|(_, sent)| sent.event.uid != *uid);
        let (place, held) = self.queue.iter().find(|(_, held)| is_free(&held.event.uid))?;
        let mut at = self.paused_until.max(budgets.next_token(held.event.role));
        if !quiet && !self.is_full() {
            at = at.max(self.last_sent + TRICKLE);
        }
        Some((*place, at))
    }

    pub fn send(&mut self, quiet: bool, budgets: &mut Budgets, shared: &mut Shared) {
        let now = shared.now.instant;
        while shared.has_room()
            && let Some((place, at)) = self.next(quiet, budgets)
            && at <= now
            && let Some(pending) = self.queue.remove(&place)
        {
            budgets.try_take(pending.event.role, now);
            self.last_sent = now;
            self.in_flight.insert(shared.outbox.request(pending.request()), (place, pending));
        }
    }

    pub fn handle_response(&mut self, id: Id, response: Response, shared: &mut Shared) {
        let Some((place, mut pending)) = self.in_flight.remove(&id) else { return };
        let now = shared.now.instant;
        let permission = Request::new(pending.verb(), pending.target(), None).permission();
        shared.troubles.note(permission, response.as_ref().err(), now);
        pending.tries += 1;
        let retry_after = match response {
            // A conflict means that an earlier try landed.
            Ok(_) | Err(ApiError::Conflict) => return,
            Err(ApiError::NotFound) if std::mem::take(&mut pending.exists) => Some(Duration::ZERO),
            Err(ApiError::Throttled(delay)) => Some(delay),
            Err(ApiError::Failing(_) | ApiError::Unreachable(_) | ApiError::Unauthenticated(_)) => {
                Some(TRICKLE * pending.tries)
            }
            Err(_) => None,
        };
        match retry_after.filter(|_| pending.tries < MAX_TRIES) {
            Some(delay) => {
                self.paused_until = self.paused_until.max(now + delay);
                self.queue.insert(place, pending);
            }
            None => shared.meter.record(pending.event.role, Sample::EventDropped),
        }
    }
}

impl Pending {
    fn verb(&self) -> Verb {
        if self.exists { Verb::Patch } else { Verb::Create }
    }

    fn target(&self) -> Ref {
        Ref::new(Kind::Event, &self.key)
    }

    fn request(&self) -> Request {
        Request::new(self.verb(), self.target(), Some(self.body()))
    }

    fn body(&self) -> Value {
        let Event { object, uid, tone, reason, message, .. } = &self.event;
        if self.exists {
            return json!({"count": self.count, "lastTimestamp": self.last.api_time(), "message": message});
        }
        let resource = object.kind.resource();
        json!({
            "metadata": {"name": self.key.name()},
            "involvedObject": {
                "apiVersion": resource.api_version(),
                "kind": resource.kind,
                "namespace": object.key.namespace(),
                "name": object.key.name(),
                "uid": **uid,
            },
            "type": if *tone == Tone::Warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message,
            "source": {"component": self.source},
            "reportingComponent": self.source,
            "count": self.count,
            "firstTimestamp": self.first.api_time(),
            "lastTimestamp": self.last.api_time(),
        })
    }
}
