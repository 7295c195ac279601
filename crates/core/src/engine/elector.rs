//! Leader election on one Lease, safe beside client-go's electors.
//!
//! A Lease is ours only while it shows a record that this process sent, and only for a little
//! less than its duration from the moment we sent it. Another's record expires by our own clock,
//! from the moment we saw it change.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{Id, Sample, Shared, cache::Health, troubles::RECHECK};
use crate::{
    api::{ApiError, Extent, Feed, Request, Response, Verb},
    roles::Role,
    time::{Instant, Now},
    views::{Key, Kind, Lease, LeaseRecord, Meta, Ref, View},
};

const SECOND: Duration = Duration::from_secs(1);
/// Only a recent write can still turn up, because each is guarded.
const REMEMBERED_WRITES: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Election {
    pub namespace: String,
    /// The sanitised host name.
    pub identity: String,
    pub duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
    pub labels: BTreeMap<String, String>,
    /// Never write the Lease, and act while another container of this pod holds it.
    pub follow: bool,
}

/// Turns a driver's or host's name into what upstream puts in a Lease.
pub fn sanitize(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    if name.ends_with('-') { name + "X" } else { name }
}

/// What the role wants of its Lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    Lead,
    /// Renew it, but do not take it.
    Keep,
    Release,
    LetExpire,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Move {
    Read,
    Hold,
    Release,
}

enum Seen {
    Nothing,
    Absent,
    Ours(Lease),
    Theirs(Lease),
}

/// A record that we sent, answered or not.
struct Stamp {
    record: LeaseRecord,
    sent_at: Instant,
    /// Whether a release was sent after it, which may yet land.
    revoked: bool,
}

pub struct Elector {
    pub election: Election,
    role: Role,
    lease: Ref,
    seen: Seen,
    stamps: VecDeque<Stamp>,
    /// We may act until then.
    valid_until: Instant,
    renew_at: Instant,
    /// When another holder can no longer be acting.
    free_at: Instant,
    /// The `acquireTime` of the record that we last could act under.
    term: Option<Timestamp>,
    in_flight: Option<(Id, Request, Option<Meta>)>,
    /// Whether a write's fate, or the reason for it, has to be read.
    in_doubt: bool,
    is_watched: bool,
    last_response: Instant,
    not_before: Instant,
    conflicts: u32,
}

impl Elector {
    pub fn new(election: Election, role: Role, name: &str) -> Self {
        Self {
            lease: Ref { kind: Kind::Lease, key: Key::new(&election.namespace, name) },
            election,
            role,
            seen: Seen::Nothing,
            stamps: VecDeque::new(),
            valid_until: Instant::default(),
            renew_at: Instant::default(),
            free_at: Instant::default(),
            term: None,
            in_flight: None,
            in_doubt: false,
            is_watched: false,
            last_response: Instant::default(),
            not_before: Instant::default(),
            conflicts: 0,
        }
    }

    pub fn key(&self) -> &Key {
        &self.lease.key
    }

    pub fn feed(&self) -> Feed {
        Feed { kind: Kind::Lease, extent: Extent::Object(self.lease.key.clone()) }
    }

    pub fn lease(&self) -> Option<&Lease> {
        match &self.seen {
            Seen::Ours(lease) | Seen::Theirs(lease) => Some(lease),
            Seen::Nothing | Seen::Absent => None,
        }
    }

    pub fn leads(&self, now: Instant) -> bool {
        now < self.valid_until
    }

    /// Changes whenever another process may have led in between.
    pub fn term(&self) -> Option<Timestamp> {
        self.term
    }

    pub fn is_taken(&self) -> bool {
        matches!(&self.seen, Seen::Theirs(lease) if !lease.record.holder.is_empty())
    }

    /// Why this process does not lead, in words for the log.
    pub fn obstacle(&self) -> String {
        match &self.seen {
            Seen::Nothing => "the Lease has not been read".into(),
            Seen::Absent => "the Lease does not exist".into(),
            Seen::Ours(_) => "the Lease could not be renewed in time".into(),
            Seen::Theirs(lease) => match &*lease.record.holder {
                "" => "the Lease is free".into(),
                holder if holder != self.election.identity => format!("{holder} holds the Lease"),
                _ if self.election.follow => "this host's resizer has stopped renewing".into(),
                _ => "another process with this host name holds the Lease".into(),
            },
        }
    }

    /// Whether the Lease cannot name this process, now or through a write still on its way.
    pub fn has_let_go(&self) -> bool {
        let is_writing = self.in_flight.as_ref().is_some_and(|(_, sent, _)| sent.verb != Verb::Get);
        !(matches!(self.seen, Seen::Ours(_)) || is_writing || self.in_doubt)
    }

    pub fn awaits(&self, id: Id) -> bool {
        self.in_flight.as_ref().is_some_and(|(sent, ..)| *sent == id)
    }

    /// Catches up with the cache.
    pub fn observe(&mut self, shared: &Shared) {
        let (feed, now) = (self.feed(), shared.now.instant);
        self.is_watched = shared.cache.health(&feed) == Health::Live;
        match shared.cache.get(Kind::Lease, &self.lease.key).and_then(Lease::pick) {
            Some(lease) if self.lease().is_some_and(|seen| seen.meta == lease.meta) => {}
            Some(lease) => self.see(lease.clone(), now),
            None if shared.cache.is_complete(&feed) => self.see_absent(now),
            None => {}
        }
    }

    fn see(&mut self, lease: Lease, now: Instant) {
        let record = &lease.record;
        let mark = |record: &LeaseRecord| (record.holder.clone(), record.acquired, record.renewed);
        if let Some(stamp) = self.stamps.iter().rfind(|stamp| mark(&stamp.record) == mark(record)) {
            let validity = self.validity(record);
            let interval = self.election.retry_period.max(SECOND).min(validity / 2);
            (self.valid_until, self.renew_at) = match stamp.revoked {
                true => (now, now),
                false => (stamp.sent_at + validity, stamp.sent_at + interval),
            };
            self.term = record.acquired;
            self.seen = Seen::Ours(lease);
            return;
        }
        if self.lease().is_none_or(|seen| seen.record != *record) {
            self.stamps.clear();
            self.free_at = if record.holder.is_empty() { now } else { now + record.duration() };
            self.valid_until = now;
            if self.election.follow && record.holder == self.election.identity {
                (self.valid_until, self.term) = (now + margin(record.duration()), record.acquired);
            }
        }
        self.seen = Seen::Theirs(lease);
    }

    fn see_absent(&mut self, now: Instant) {
        // Whoever held a deleted Lease is still at work, and may have taken it since we last looked.
        if let Some(lease) = self.lease() {
            self.free_at = now + lease.record.duration().max(self.election.duration);
            self.renew_at = now;
        }
        self.seen = Seen::Absent;
    }

    /// How long after sending a record we may act on it.
    fn validity(&self, record: &LeaseRecord) -> Duration {
        let Election { renew_deadline, retry_period, .. } = self.election;
        margin(record.duration()).min(renew_deadline.saturating_add(retry_period))
    }

    fn next_move(&self, aim: Aim, now: Instant) -> Option<(Instant, Move)> {
        let write = match (&self.seen, aim) {
            _ if self.in_flight.is_some() => return None,
            (Seen::Nothing, _) => return Some((self.not_before, Move::Read)),
            _ if self.in_doubt => return Some((self.not_before, Move::Read)),
            _ if self.election.follow => None,
            (Seen::Ours(_), Aim::Release) => Some((now, Move::Release)),
            (Seen::Ours(_), Aim::Lead | Aim::Keep) => Some((self.renew_at, Move::Hold)),
            (Seen::Absent, Aim::Lead | Aim::Keep) if self.leads(now) => Some((now, Move::Hold)),
            (Seen::Absent | Seen::Theirs(_), Aim::Lead) => Some((self.free_at, Move::Hold)),
            _ => None,
        };
        // A holder learns all that it needs from its renewals.
        let polls = !self.is_watched && !matches!(self.seen, Seen::Ours(_));
        let poll = polls.then(|| (self.last_response + self.election.retry_period, Move::Read));
        let (at, next) = write.into_iter().chain(poll).min_by_key(|(at, _)| *at)?;
        Some((at.max(self.not_before), next))
    }

    pub fn deadline(&self, aim: Aim, now: Instant) -> Option<Instant> {
        let lapse = self.leads(now).then_some(self.valid_until);
        self.next_move(aim, now).map(|(at, _)| at).into_iter().chain(lapse).min()
    }

    /// Sends the request that is due, if any.
    pub fn pursue(&mut self, aim: Aim, shared: &mut Shared) {
        let now = shared.now;
        let request = match self.next_move(aim, now.instant) {
            Some((at, _)) if now.instant < at => return,
            None => return,
            Some((_, Move::Read)) => Request::get(self.lease.clone()),
            Some((_, Move::Hold)) => {
                let record = self.holding_record(now, &mut shared.rng);
                let request = self.write(&record);
                self.stamps.drain(..self.stamps.len().saturating_sub(REMEMBERED_WRITES));
                self.stamps.push_back(Stamp { record, sent_at: now.instant, revoked: false });
                request
            }
            Some((_, Move::Release)) => {
                self.valid_until = now.instant;
                self.stamps.iter_mut().for_each(|stamp| stamp.revoked = true);
                let held = self.lease().map(|lease| lease.record.clone()).unwrap_or_default();
                let at = Some(now.wall);
                let holder = String::new();
                self.write(&LeaseRecord { holder, seconds: 1, acquired: at, renewed: at, ..held })
            }
        };
        let timeout = (self.election.renew_deadline / 3).clamp(SECOND, 4 * SECOND);
        let request = Request { timeout, is_urgent: true, ..request };
        let known = shared.cache.meta(&self.lease).cloned();
        self.in_flight = Some((shared.outbox.request(request.clone()), request, known));
    }

    fn holding_record(&self, now: Now, rng: &mut fastrand::Rng) -> LeaseRecord {
        let shift = |time: Timestamp, by| time.checked_add(by).unwrap_or(time);
        // The API keeps microseconds, and we have to know our own record again.
        let wall = Timestamp::from_microsecond(now.wall.as_microsecond()).unwrap_or(now.wall);
        let held = match &self.seen {
            Seen::Ours(lease) => Some(&lease.record),
            Seen::Absent if self.leads(now.instant) => {
                self.stamps.back().map(|stamp| &stamp.record)
            }
            _ => None,
        };
        if let Some(held) = held {
            // client-go sees a renewal only if the whole second changes.
            let next_second = held.renewed.map(|last| Timestamp::from_second(last.as_second() + 1));
            let renewed = next_second.and_then(Result::ok).map_or(wall, |next| next.max(wall));
            return LeaseRecord { renewed: Some(renewed), seconds: self.seconds(), ..held.clone() };
        }
        LeaseRecord {
            holder: self.election.identity.clone(),
            seconds: self.seconds(),
            // Two processes on one host can wake in the same microsecond, but draw differently.
            acquired: Some(shift(wall, SignedDuration::from_micros(-rng.i64(0..1_000_000)))),
            renewed: Some(wall),
            transitions: self.lease().map_or(0, |lease| lease.record.transitions.saturating_add(1)),
        }
    }

    fn seconds(&self) -> u32 {
        self.election.duration.as_secs().try_into().unwrap_or(u32::MAX)
    }

    /// A PUT guarded by the version last seen, or a POST if there is no Lease.
    fn write(&self, record: &LeaseRecord) -> Request {
        let (verb, mut metadata) = match self.lease() {
            Some(lease) => (Verb::Update, lease.metadata.clone()),
            None => (Verb::Create, json!({"name": self.lease.key.name()})),
        };
        for (name, value) in &self.election.labels {
            metadata["labels"][name] = value.as_str().into();
        }
        let body = json!({"metadata": metadata, "spec": record.spec()});
        Request::new(verb, self.lease.clone(), Some(body))
    }

    pub fn handle_response(&mut self, response: Response, shared: &mut Shared) {
        let Some((_, request, known)) = self.in_flight.take() else { return };
        let now = shared.now.instant;
        self.last_response = now;
        let outcome = match shared.absorb(&request, known.as_ref(), response) {
            // The namespace is missing, or the Lease's name, labels or duration are not valid.
            Err(ApiError::Refused(cause)) => Err(ApiError::Failing(cause)),
            outcome => outcome,
        };
        let error = outcome.as_ref().err();
        // A read that works says nothing about the writes that keep failing.
        if error.is_some() || request.verb != Verb::Get || !self.in_doubt {
            shared.troubles.note(request.permission(), error, now);
        }
        let delay = match outcome {
            Ok(found) => {
                self.in_doubt = false;
                if request.verb != Verb::Get {
                    self.conflicts = 0;
                }
                if shared.cache.meta(&self.lease).is_none() {
                    self.see_absent(now);
                    // The news of its deletion has overtaken the response, but it had a holder.
                    if found.is_some() {
                        self.free_at = self.free_at.max(now + self.election.duration);
                    }
                }
                return;
            }
            Err(ApiError::Conflict) => {
                self.conflicts = self.conflicts.saturating_add(1);
                if self.conflicts < 3 { Duration::ZERO } else { SECOND.mul_f64(shared.rng.f64()) }
            }
            Err(ApiError::Throttled(delay)) => delay,
            Err(ApiError::Denied(_) | ApiError::NotServed) => RECHECK,
            Err(_) => self.election.retry_period.min(SECOND / 2),
        };
        self.not_before = now + delay;
        if request.verb != Verb::Get {
            self.in_doubt = true;
            if matches!(self.seen, Seen::Ours(_)) {
                shared.meter.record(self.role, Sample::LeaseReread);
            }
        }
    }
}

/// Leaves a tenth of a Lease's duration for clocks that run at different rates.
fn margin(duration: Duration) -> Duration {
    duration / 10 * 9
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_sanitised_as_upstream_does() {
        assert_eq!(super::sanitize("ebs.csi.aws.com"), "ebs-csi-aws-com");
        assert_eq!(super::sanitize("Node_1."), "Node-1-X");
    }
}
