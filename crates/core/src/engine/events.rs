//! Kubernetes events: logged at once, merged, and sent behind the writes that matter.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use foldhash::HashMap;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::{
    Id, Sample, Shared,
    budget::{Bucket, Budgets, Rate},
};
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
/// What one object may be told, for each event type.
const SPAM_LIMIT: Rate = Rate { interval: Duration::from_secs(300), burst: 25 };
/// This many events that differ only in their message, this close together, become one.
const FOLD_AFTER: usize = 10;
const FOLD_WINDOW: Duration = Duration::from_secs(600);
const MAX_SERIES_PER_OBJECT: usize = 32;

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

/// What has been said about one object.
struct History {
    /// For normal events and for warnings.
    allowance: [Bucket; 2],
    series: VecDeque<Series>,
}

/// One Event object, which counts the repeats.
struct Series {
    reason: &'static str,
    /// `None` for the one that similar events are folded into.
    message: Option<String>,
    key: Key,
    count: u32,
    first: Now,
    last: Instant,
    /// Its place in the queue when it was last put there.
    place: u64,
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
    histories: HashMap<Uid, History>,
    oldest_first: VecDeque<Uid>,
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

    pub fn push(&mut self, mut event: Event, source: String, shared: &mut Shared) {
        event.log();
        if !event.role.sends_events() {
            return;
        }
        let now = shared.now;
        if self.is_full() {
            let progress = self.queue.extract_if(.., |_, held| held.event.tone == Tone::Progress);
            progress
                .for_each(|(_, held)| shared.meter.record(held.event.role, Sample::EventDropped));
        }
        self.remember(&event.uid);
        let has_room = !self.is_full() || event.tone != Tone::Progress;
        let Some(history) = self.histories.get_mut(&event.uid) else { return };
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

        self.pushed += 1;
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

    fn remember(&mut self, uid: &Uid) {
        if self.histories.contains_key(uid) {
            return;
        }
        if self.histories.len() >= CAPACITY
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.histories.remove(&oldest);
        }
        let history = History { allowance: [Bucket::new(SPAM_LIMIT); 2], series: VecDeque::new() };
        self.histories.insert(uid.clone(), history);
        self.oldest_first.push_back(uid.clone());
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
            Err(ApiError::Failing(_) | ApiError::Unreachable(_)) => Some(TRICKLE * pending.tries),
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

impl History {
    /// Removes the series that an event belongs to, or starts one.
    fn take_series(&mut self, event: &mut Event, now: Now, salt: u32) -> Series {
        let find = |message: &Option<String>| {
            self.series.iter().position(|s| s.reason == event.reason && s.message == *message)
        };
        let similar = self.series.iter().filter(|series| {
            series.reason == event.reason && now.instant.since(series.last) < FOLD_WINDOW
        });
        let mut message = Some(event.message.clone());
        let is_folding = similar.clone().any(|series| series.message.is_none());
        if find(&message).is_none() && (is_folding || similar.count() + 1 >= FOLD_AFTER) {
            message = None;
            event.message.insert_str(0, "(combined from similar events): ");
        }
        if let Some(series) = find(&message).and_then(|index| self.series.remove(index)) {
            return series;
        }
        if self.series.len() >= MAX_SERIES_PER_OBJECT {
            self.series.pop_front();
        }
        let object = &event.object.key;
        let stem = &object.name()[..object.name().floor_char_boundary(220)];
        let name = format!(
            "{}.{:x}{salt:08x}",
            stem.trim_end_matches(['.', '-']),
            now.wall.as_microsecond()
        );
        let key = Key::new(object.namespace().unwrap_or("default"), &name);
        Series {
            reason: event.reason,
            message,
            key,
            count: 0,
            first: now,
            last: now.instant,
            place: 0,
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
