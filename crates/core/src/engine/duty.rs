//! Decides when a role may work: it needs its driver, its watches and its Lease.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tracing::{info, warn};

use super::{
    Election, Event, Id, Needs, Pause, Planner, RoleReport, Shared, Tone, Tuning,
    agenda::Priority,
    cache::Health,
    elector::{Aim, Elector},
    plan::Remembering,
    subscriptions::Topic,
    work::Work,
};
use crate::{
    api::{Feed, Response},
    csi::{CallResult, Driver},
    roles::Role,
    time::Instant,
    views::{Kind, Ref},
};

/// How long a stopped role may take over its last events and the release of its Lease.
const FAREWELL: Duration = Duration::from_secs(5);

/// A planner, the roles that it plays, and the election that they run under.
pub struct Assignment {
    work: Work,
    election: Option<Election>,
}

impl Assignment {
    /// The first role names the Lease and the queue.
    pub fn new<P: Planner>(
        planner: P,
        first: (Role, Tuning),
        other: Option<(Role, Tuning)>,
        election: Option<Election>,
    ) -> Self {
        let mind = Box::new(Remembering { planner, memories: Default::default() });
        let tunings = other.into_iter().chain([first]).collect();
        Self { work: Work::new(first.0, tunings, mind), election }
    }

    pub fn role(&self) -> Role {
        self.work.role
    }

    /// What it would watch for this driver, or why it would not run.
    pub fn needs(&self, driver: &Driver) -> Result<Needs, &'static str> {
        self.work.mind.needs(driver)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Idle,
    Working,
    /// Finishing what is under way, and renewing, until then at the latest.
    Draining(Instant),
}

pub struct Duty {
    work: Work,
    election: Option<Election>,
    elector: Option<Elector>,
    /// The last driver seen, which outlives its socket so that results can be recorded.
    driver: Option<Driver>,
    is_connected: bool,
    /// Or why there is nothing to do for that driver.
    needs: Result<Needs, String>,
    phase: Phase,
    /// The term that the planner's memories are from.
    term: Option<Timestamp>,
    was_leading: bool,
    /// Why the log last said that this process stands by.
    obstacle: String,
    is_stopping: bool,
    leave_by: Option<Instant>,
}

impl Duty {
    pub fn new(Assignment { work, election }: Assignment, shared: &mut Shared) -> Self {
        work.mind.widen(&mut shared.scope);
        let mut duty = Self {
            work,
            election,
            elector: None,
            driver: None,
            is_connected: false,
            needs: Err(String::new()),
            phase: Phase::Idle,
            term: None,
            was_leading: false,
            obstacle: String::new(),
            is_stopping: false,
            leave_by: None,
        };
        if !duty.role().needs_driver() {
            duty.set_driver(Some(&Driver::default()), shared);
        }
        duty
    }

    pub fn role(&self) -> Role {
        self.work.role
    }

    pub fn work(&self) -> &Work {
        &self.work
    }

    /// A role that is not working keeps its memories, in case its term goes on.
    pub fn kept_in_mind(&self) -> impl Iterator<Item = Ref> {
        let subjects = (self.phase == Phase::Working).then(|| self.work.kept_in_mind());
        self.work.recorder.histories.objects().cloned().chain(subjects.into_iter().flatten())
    }

    pub fn roles(&self) -> impl Iterator<Item = Role> {
        self.work.tunings.keys().copied()
    }

    /// Why the role is not run for this driver.
    pub fn objection(&self) -> Option<&String> {
        self.needs.as_ref().err()
    }

    pub fn set_driver(&mut self, driver: Option<&Driver>, shared: &mut Shared) {
        self.is_connected = driver.is_some();
        let Some(driver) = driver.filter(|new| self.driver.as_ref() != Some(new)) else { return };
        let role = self.work.role;
        let lease = self.election.as_ref().map(|_| role.lease_name(&driver.name)).transpose();
        if self.driver.as_ref().is_none_or(|old| old.name != driver.name) {
            self.work.halt(shared);
            self.work.forget();
            self.phase = Phase::Idle;
            let election = self.election.clone().zip(lease.clone().ok().flatten());
            self.elector = election.map(|(election, lease)| Elector::new(election, role, &lease));
        }
        self.driver = Some(driver.clone());
        self.needs = lease.and_then(|_| Ok(self.work.mind.needs(driver)?));
        if let (Phase::Working, Ok(needs)) = (self.phase, &self.needs) {
            self.work.start(needs, shared);
        }
    }

    pub fn stop(&mut self) {
        self.is_stopping = true;
    }

    pub fn awaits(&self, id: Id) -> bool {
        self.work.awaits(id) || self.elector.as_ref().is_some_and(|elector| elector.awaits(id))
    }

    /// Needed after each version, since the next input may delete the Lease and hide its holder.
    pub fn observe_lease(&mut self, shared: &Shared) {
        self.elector.iter_mut().for_each(|elector| elector.observe(shared));
    }

    pub fn handle_response(&mut self, id: Id, response: Response, shared: &mut Shared) {
        match &mut self.elector {
            Some(elector) if elector.awaits(id) => {
                elector.handle_response(response, shared);
                elector.observe(shared);
            }
            _ => self.work.handle_response(id, response, shared),
        }
    }

    pub fn handle_reply(&mut self, id: Id, result: CallResult, shared: &mut Shared) {
        self.work.handle_reply(id, result, shared);
    }

    /// What keeps the role from working, even with its Lease.
    fn hindrance(&self, shared: &Shared) -> Option<Pause> {
        let blocked = |feed| match shared.cache.health(feed) {
            Health::Denied => Some(Pause::Permission),
            Health::NotServed => Some(Pause::Api),
            Health::Connecting | Health::Live => None,
        };
        match &self.needs {
            _ if self.is_stopping => Some(Pause::Stopping),
            _ if !self.is_connected => Some(Pause::Driver),
            Err(_) => Some(Pause::Unsupported),
            Ok(needs) => needs.essential.iter().find_map(blocked),
        }
    }

    fn leads(&self, now: Instant) -> bool {
        self.election.is_none() || self.elector.as_ref().is_some_and(|elector| elector.leads(now))
    }

    /// Whether a successor should be kept waiting, because the driver may still be at work.
    fn must_keep_lease(&self, now: Instant) -> bool {
        let election = self.election.as_ref().filter(|election| !election.follow);
        election.is_some_and(|election| self.work.has_unresolved_calls(election.duration, now))
    }

    fn aim(&self, shared: &Shared) -> Aim {
        match self.phase {
            _ if self.hindrance(shared).is_none() => Aim::Lead,
            Phase::Working | Phase::Draining(_) => Aim::Keep,
            Phase::Idle if self.must_keep_lease(shared.now.instant) => Aim::LetExpire,
            Phase::Idle => Aim::Release,
        }
    }

    /// Starts, drains or halts the work, and tends the Lease. Nothing is planned before this.
    pub fn govern(&mut self, shared: &mut Shared) {
        let now = shared.now.instant;
        self.observe_lease(shared);
        let term = self.elector.as_ref().and_then(Elector::term);
        if self.phase != Phase::Idle && (!self.leads(now) || term != self.term) {
            self.work.halt(shared);
            self.work.recorder.clear(shared);
            self.phase = Phase::Idle;
        }
        if std::mem::replace(&mut self.term, term) != term {
            self.work.forget();
        }

        let is_able = self.hindrance(shared).is_none();
        self.announce(is_able, shared);
        match (self.phase, &self.needs) {
            (Phase::Idle | Phase::Draining(_), Ok(needs)) if is_able && self.leads(now) => {
                self.work.start(needs, shared);
                self.phase = Phase::Working;
            }
            (Phase::Working, _) if !is_able => {
                self.work.drain(shared);
                self.phase = Phase::Draining(now + shared.grace);
            }
            _ => {}
        }
        if let Phase::Draining(until) = self.phase
            && (until <= now || (self.work.is_drained() && !self.must_keep_lease(now)))
        {
            self.work.halt(shared);
            self.phase = Phase::Idle;
            if self.must_keep_lease(now) {
                let role = self.work.role;
                warn!(%role, "The driver may still be working on a call, so the Lease is left to expire");
            }
        }
        if self.is_stopping && self.phase == Phase::Idle {
            self.leave_by.get_or_insert(now + FAREWELL);
        }

        let aim = self.aim(shared);
        self.elector.iter_mut().for_each(|elector| elector.pursue(aim, shared));
        self.announce(is_able, shared);
    }

    /// Tells of each change in leadership, in the log and in an event on the Lease.
    fn announce(&mut self, is_able: bool, shared: &mut Shared) {
        let Some(elector) = &self.elector else { return };
        let (role, lease, leads) =
            (self.work.role, elector.key(), elector.leads(shared.now.instant));
        let changed = std::mem::replace(&mut self.was_leading, leads) != leads;
        if leads {
            self.obstacle.clear();
        } else if is_able && (changed || elector.is_taken()) && self.obstacle != elector.obstacle()
        {
            self.obstacle = elector.obstacle();
            if changed {
                warn!(%role, %lease, cause = self.obstacle, "Lost the Lease; standing by");
            } else {
                info!(%role, %lease, cause = self.obstacle, "Standing by");
            }
        }
        let Election { identity, follow, .. } = &elector.election;
        match elector.lease().filter(|_| changed) {
            Some(_) if *follow => info!(%role, %lease, leads, "Following this host's resizer"),
            Some(held) => {
                let news = if leads { "became leader" } else { "stopped leading" };
                let message = format!("{identity} {news}");
                let event = Event::new(
                    role,
                    Kind::Lease,
                    &held.meta,
                    Tone::Outcome,
                    "LeaderElection",
                    message,
                );
                self.work.recorder.push(event, format!("{}/{identity}", lease.name()), shared);
            }
            None => {}
        }
    }

    pub fn wake(&mut self, changes: &[(Topic, Priority)], shared: &mut Shared) {
        for (topic, _) in changes {
            if let Topic::Object(object) = topic {
                self.work.recorder.histories.forget_if_gone(object, &shared.cache);
            }
        }
        if self.phase != Phase::Idle {
            self.work.notice(changes, self.needs.as_ref().unwrap_or(&Needs::default()), shared);
        }
    }

    pub fn step(&mut self, shared: &mut Shared) -> bool {
        self.driver.as_ref().is_some_and(|driver| self.work.step(driver, shared))
    }

    pub fn send_events(&mut self, shared: &mut Shared) {
        self.work.send_events(shared);
    }

    /// A standby wants these too, so that its cache is warm.
    pub fn feeds(&self) -> impl Iterator<Item = Feed> {
        let needed =
            self.needs.iter().flat_map(|needs| needs.essential.iter().chain(&needs.optional));
        // A role that is not run may have no leave to read its Lease.
        let elector = self.elector.as_ref().filter(|e| self.needs.is_ok() || !e.has_let_go());
        needed.chain(self.work.feeds()).cloned().chain(elector.map(Elector::feed))
    }

    pub fn deadline(&self, shared: &Shared) -> Option<Instant> {
        let now = shared.now.instant;
        let lease =
            self.elector.as_ref().and_then(|elector| elector.deadline(self.aim(shared), now));
        let phase = match self.phase {
            Phase::Draining(until) => Some(until),
            _ => self.leave_by.filter(|at| now < *at),
        };
        [lease, phase, self.work.deadline(shared)].into_iter().flatten().min()
    }

    pub fn is_finished(&self, now: Instant) -> bool {
        let is_rid_of_lease =
            self.must_keep_lease(now) || self.elector.as_ref().is_none_or(Elector::has_let_go);
        self.leave_by
            .is_some_and(|at| at <= now || (is_rid_of_lease && self.work.recorder.is_empty()))
    }

    pub fn report(&self, shared: &Shared, now: Instant) -> impl Iterator<Item = RoleReport> {
        let leads = self.leads(now);
        let pause = self.hindrance(shared).or((!leads).then_some(Pause::Standby));
        self.work.tunings.keys().map(move |&role| {
            let mut report = RoleReport {
                role,
                leads: self.election.as_ref().map(|_| leads),
                pause,
                waits: BTreeMap::new(),
                queues: BTreeMap::new(),
            };
            if role == self.work.role {
                let kinds = self.needs.iter().flat_map(|needs| &needs.subjects);
                report.queues.extend(kinds.map(|kind| (*kind, Default::default())));
                self.work.report(&mut report, now);
            }
            report
        })
    }
}
