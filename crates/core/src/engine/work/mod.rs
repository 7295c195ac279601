//! Runs one planner over its subjects: takes each step, and plans again with what came of it.

mod calls;
mod requests;
mod standing;
mod volumes;
mod workers;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use tracing::debug;

pub use self::workers::Hold;
use self::{
    calls::SentCall,
    requests::{Need, SentRequest},
    volumes::Reservations,
    workers::Workers,
};
use super::{
    Context, Event, Id, Needs, Plan, Reason, Sample, Shared, Step, Tuning, Wait,
    agenda::{Agenda, Gate, Priority, Ticket},
    budget::Budgets,
    context::{Progress, Trail},
    events::Recorder,
    plan::Mind,
    subscriptions::{Subscriptions, Topic},
};
use crate::{
    api::{Feed, Request},
    csi::{Call, Driver, Method},
    roles::Role,
    time::{Backoff, Instant},
    views::Ref,
};

/// A subject that needs more steps than this in a row is fighting another writer, and backs off.
const MAX_STEPS: u32 = 64;

pub struct Work {
    /// The role that owns the Lease and the queue.
    pub role: Role,
    pub tunings: BTreeMap<Role, Tuning>,
    pub mind: Box<dyn Mind>,
    pub recorder: Recorder,
    /// While set, only subjects that are under way are planned, and no call starts.
    draining: bool,
    started_at: Instant,
    tasks: HashMap<Ref, Box<Task>>,
    agenda: Agenda,
    /// The subjects that a plan has asked to wake, or whose volume has come free.
    woken: Vec<Ref>,
    subscriptions: Subscriptions,
    budgets: Budgets,
    workers: Workers,
    requests: BTreeMap<Id, SentRequest>,
    calls: BTreeMap<Id, SentCall>,
    reservations: Reservations,
    /// Calls that ended without the driver's word on them, and when they did.
    unresolved: HashMap<Ref, BTreeMap<Method, Instant>>,
    /// The latest such call that nothing will resolve counts from then.
    abandoned_at: Option<Instant>,
    next_resync: Option<Instant>,
}

/// The engine's notes on a subject that is not settled.
#[derive(Default)]
struct Task {
    progress: Progress,
    calls: Vec<Call>,
    is_requesting: bool,
    /// Since when it has been under way, as opposed to waiting for something.
    started: Option<Instant>,
    waiting: Option<(Reason, Instant)>,
    /// The object whose guard failed, to be read before the next plan.
    conflicted: Option<Ref>,
    /// Whether changes are ignored until its timer fires.
    is_held: bool,
    steps: u32,
    conflicts: u32,
    failures: u32,
    /// The object that a chore last worked for.
    audience: Option<Ref>,
    /// The warnings that it last came to wait with.
    warnings: Vec<Event>,
}

impl Work {
    pub fn new(role: Role, tunings: BTreeMap<Role, Tuning>, mind: Box<dyn Mind>) -> Self {
        Self {
            role,
            budgets: Budgets::new(tunings.iter().map(|(role, tuning)| (*role, tuning.rate))),
            workers: Workers::new(tunings.iter().map(|(role, tuning)| (*role, tuning.workers))),
            tunings,
            mind,
            recorder: Recorder::default(),
            draining: false,
            started_at: Instant::default(),
            tasks: HashMap::default(),
            agenda: Agenda::default(),
            woken: Vec::new(),
            subscriptions: Subscriptions::default(),
            requests: BTreeMap::new(),
            calls: BTreeMap::new(),
            reservations: Reservations::default(),
            unresolved: HashMap::default(),
            abandoned_at: None,
            next_resync: None,
        }
    }

    /// Plans every subject, now and after each resync period.
    pub fn start(&mut self, needs: &Needs, shared: &mut Shared) {
        (self.draining, self.started_at) = (false, shared.now.instant);
        let resync = self.tunings[&self.role].resync;
        self.next_resync = (!resync.is_zero()).then(|| shared.now.instant + resync);
        // Events expire, so a warning that still holds is worth repeating.
        self.tasks.values_mut().for_each(|task| task.warnings.clear());
        let mut subjects = self.mind.remembered();
        // What went while the role was draining has had no last plan, which would forget it.
        let watchers = self.subscriptions.subjects().filter(|it| needs.subjects.contains(&it.kind));
        let gone = BTreeSet::from_iter(watchers.filter(|it| shared.cache.meta(it).is_none()));
        subjects.extend(gone.into_iter().cloned());
        subjects.extend(needs.chores.iter().map(|name| Ref::chore(name)));
        for &kind in &needs.subjects {
            subjects
                .extend(shared.cache.all(kind).map(|object| Ref::new(kind, &object.meta().key)));
        }
        subjects.iter().for_each(|subject| self.wake(subject, Priority::Backlog, shared));
    }

    /// Lets only what is under way go on.
    pub fn drain(&mut self, shared: &mut Shared) {
        (self.draining, self.next_resync) = (true, None);
        self.agenda = Agenda::default();
        self.tasks.values_mut().for_each(|task| task.is_held = false);
        for subject in self.tasks.keys().cloned().collect::<BTreeSet<_>>() {
            self.wake(&subject, Priority::Continuing, shared);
        }
    }

    pub fn is_drained(&self) -> bool {
        self.tasks.values().all(|task| task.started.is_none())
    }

    /// Cancels all that is in flight. Only the planner's memories are left.
    pub fn halt(&mut self, shared: &mut Shared) {
        self.cancel_calls(shared);
        std::mem::take(&mut self.requests).into_keys().for_each(|id| shared.outbox.cancel(id));
        self.tasks.clear();
        self.workers.free_all();
        self.reservations = Reservations::default();
        self.woken.clear();
        self.agenda = Agenda::default();
        self.subscriptions = Subscriptions::default();
        self.next_resync = None;
    }

    /// Forgets what another process may have made untrue.
    pub fn forget(&mut self) {
        self.mind.forget();
        // A new term does not stop the driver from working on the calls of the last.
        let ends = self.unresolved.drain().flat_map(|(_, calls)| calls.into_values());
        self.abandoned_at = ends.chain(self.abandoned_at).max();
    }

    pub fn awaits(&self, id: Id) -> bool {
        self.requests.contains_key(&id) || self.calls.contains_key(&id) || self.recorder.awaits(id)
    }

    /// The feeds that only some plans need.
    pub fn feeds(&self) -> impl Iterator<Item = &Feed> {
        self.subscriptions.feeds()
    }

    /// Queues the subjects that these changes or their timers concern.
    pub fn notice(&mut self, changes: &[(Topic, Priority)], needs: &Needs, shared: &mut Shared) {
        let now = shared.now.instant;
        for (topic, priority) in changes {
            let mut woken: Vec<_> = self.subscriptions.subscribers(topic).cloned().collect();
            if let Topic::Object(object) = topic {
                woken.extend(needs.subjects.contains(&object.kind).then(|| object.clone()));
            }
            woken.iter().for_each(|subject| self.wake(subject, *priority, shared));
        }
        while let Some(subject) = self.agenda.pop_timer(now) {
            self.tasks.entry(subject.clone()).or_default().is_held = false;
            shared.meter.record(self.role, Sample::Retried(subject.kind));
            self.wake(&subject, Priority::Fresh, shared);
        }
        if self.next_resync.is_some_and(|at| at <= now) {
            self.start(needs, shared);
        }
        self.wake_others(shared);
    }

    fn wake(&mut self, subject: &Ref, priority: Priority, shared: &mut Shared) {
        let task = self.tasks.get(subject);
        let is_deaf = task.is_some_and(|task| task.is_requesting || task.is_held);
        let is_under_way = task.is_some_and(|task| task.started.is_some());
        if is_deaf || (self.draining && !is_under_way) {
            return;
        }
        if self.agenda.push(subject, priority, shared.now.instant) && !is_under_way {
            shared.meter.record(self.role, Sample::Queued(subject.kind));
        }
    }

    /// When a queued subject can next have its turn, if time is all that it waits for.
    fn opens_at(&self, gate: Gate, priority: Priority) -> Option<Instant> {
        match gate {
            // New work waits for the events of the old, so that no outcome is dropped.
            _ if priority != Priority::Continuing && self.recorder.is_full() => None,
            Gate::None => Some(Instant::default()),
            Gate::Worker(role, kind) => self.workers.has_worker(role, kind).then(Instant::default),
            Gate::Seat(role, kind) => self.workers.has_seat(role, kind).then(Instant::default),
            Gate::Token(role) => Some(self.budgets.next_token(role)),
        }
    }

    /// The first ticket behind each gate, unless the role has its share of requests in flight.
    fn heads(&self, shared: &Shared) -> impl Iterator<Item = Ticket> + use<'_> {
        let has_share = shared.outbox.has_share(self.requests.len());
        self.agenda.heads().filter(move |_| has_share)
    }

    /// Gives the next subject its turn. Tells whether there was one.
    pub fn step(&mut self, driver: &Driver, shared: &mut Shared) -> bool {
        let now = shared.now.instant;
        let heads = self.heads(shared);
        let open = heads
            .filter(|head| self.opens_at(head.gate, head.priority).is_some_and(|at| at <= now));
        let Some(ticket) = open.min_by_key(Ticket::rank) else { return false };
        let Some(subject) = self.agenda.take(ticket) else { return false };
        self.agenda.set_timer(&subject, None);
        let mut task = self.tasks.remove(&subject).unwrap_or_default();
        if task.started.is_none() && ticket.gate == Gate::None {
            shared.meter.record(self.role, Sample::Started(subject.kind, now.since(ticket.issued)));
        }
        let is_settled = self.run(&subject, &mut task, ticket, driver, shared);
        self.woken.extend(self.reservations.pass_on(&subject));
        if !is_settled {
            self.tasks.insert(subject, task);
        }
        self.wake_others(shared);
        true
    }

    fn wake_others(&mut self, shared: &mut Shared) {
        let now = shared.now.instant;
        for woken in std::mem::take(&mut self.woken) {
            // A stopping role finishes this too, as part of what was under way.
            if self.draining {
                self.tasks.entry(woken.clone()).or_default().started.get_or_insert(now);
            }
            self.wake(&woken, Priority::Continuing, shared);
        }
    }

    /// Plans a subject and takes the step. Tells whether the subject is settled.
    fn run(
        &mut self,
        subject: &Ref,
        task: &mut Task,
        mut ticket: Ticket,
        driver: &Driver,
        shared: &mut Shared,
    ) -> bool {
        self.end_wait_for_seat(subject, task, shared.now.instant);
        let gate = loop {
            let (plan, trail) = self.plan(subject, task, driver, shared);
            task.audience.clone_from(&trail.account.audience);
            let sent = match plan {
                Ok(()) => {
                    self.rest(subject, task, None, trail, shared);
                    return true;
                }
                Err(Step::Wait(wait)) => {
                    self.rest(subject, task, Some(wait), trail, shared);
                    return false;
                }
                Err(Step::Worker(_) | Step::Volume(_) | Step::Call(..)) if self.draining => {
                    self.rest(subject, task, Some(Reason::Stopping.wait()), trail, shared);
                    return false;
                }
                Err(Step::Worker(role)) if self.workers.has_worker(role, subject.kind) => {
                    self.workers.take_worker(role, subject.kind, &mut task.progress.hold);
                    task.started.get_or_insert(shared.now.instant);
                    ticket.priority = Priority::Continuing;
                    continue;
                }
                Err(Step::Worker(role)) => {
                    task.progress.forget_reads();
                    if task.calls.is_empty() {
                        self.workers.free(subject.kind, task.progress.hold.split_after(role));
                    }
                    Err(Gate::Worker(role, subject.kind))
                }
                Err(Step::Volume(handle)) => {
                    if !self.reservations.take(&handle, subject) {
                        self.rest(subject, task, Some(Reason::Driver.wait()), trail, shared);
                        return false;
                    }
                    self.free_volume(task.progress.volume.replace(handle));
                    continue;
                }
                Err(Step::Yield) => {
                    task.progress.has_yielded = true;
                    self.agenda.push(subject, Priority::Backlog, shared.now.instant);
                    Ok(())
                }
                Err(_) if task.steps >= MAX_STEPS => {
                    let backoff = self.tunings[&self.role].backoff;
                    self.back_off(subject, task, backoff, shared);
                    task.is_held = true;
                    Ok(())
                }
                Err(Step::Request(request)) => {
                    self.send(subject, task, *request, Need::Must, trail.account, shared)
                }
                Err(Step::Try(request)) => {
                    self.send(subject, task, *request, Need::May, trail.account, shared)
                }
                Err(Step::Call(calls, events)) => {
                    self.call(subject, task, calls, events, trail.account, shared)
                }
            };
            match sent {
                Ok(()) => return false,
                Err(gate) => break gate,
            }
        };
        let reason =
            if matches!(gate, Gate::Token(_)) { Reason::RateLimit } else { Reason::Worker };
        task.wait_for(reason, shared.now.instant);
        self.agenda.park(subject.clone(), gate, ticket);
        false
    }

    fn plan(
        &mut self,
        subject: &Ref,
        task: &Task,
        driver: &Driver,
        shared: &mut Shared,
    ) -> (Plan, Trail) {
        let mut cx = Context {
            now: shared.now,
            driver,
            calls: &task.calls,
            is_stopping: self.draining,
            subject,
            replaced: false,
            leads_since: self.started_at,
            cache: &shared.cache,
            progress: &task.progress,
            scope: &shared.scope,
            trail: Trail::new(self.role),
        };
        let plan = match &task.conflicted {
            Some(object) => Err(Step::Request(Box::new(Request::get(object.clone())))),
            None => self.mind.plan(&mut cx),
        };
        let mut trail = cx.trail;
        trail.events.drain(..).for_each(|event| self.emit(event, shared));
        trail.samples.drain(..).for_each(|sample| shared.meter.record(self.role, sample));
        self.woken.append(&mut trail.woken);
        trail.to_relist.take().into_iter().for_each(|feed| shared.relist(feed));
        (plan, trail)
    }

    /// Leaves a subject alone until its wait ends or something that its plan read changes.
    fn rest(
        &mut self,
        subject: &Ref,
        task: &mut Task,
        wait: Option<Wait>,
        trail: Trail,
        shared: &mut Shared,
    ) {
        let now = shared.now.instant;
        for warning in trail.warnings.iter().filter(|warning| !task.warnings.contains(warning)) {
            self.emit(warning.clone(), shared);
        }
        task.warnings = trail.warnings;
        self.subscriptions.replace(subject, trail.topics);
        let keeps_workers = wait.is_some_and(|wait| wait.reason == Reason::Journal);
        let kept =
            if keeps_workers { std::mem::take(&mut task.progress.hold.workers) } else { vec![] };
        self.end_turn(subject, task);
        task.progress.hold.workers.extend(kept);
        let was_active = task.started.is_some() || task.waiting.is_some();
        if task.calls.is_empty() {
            (task.steps, task.failures) = (0, 0);
            let took = task.started.take().map(|started| now.since(started)).unwrap_or_default();
            shared.meter.record(self.role, Sample::Worked(subject.kind, took));
        }
        let (kind, object) = (subject.kind.resource().kind, &subject.key);
        if let Some(Wait { reason, until }) = wait {
            debug!(kind, %object, reason = <&str>::from(reason), "Waiting");
            task.wait_for(reason, now);
            self.agenda.set_timer(subject, until);
            return;
        }
        if was_active {
            debug!(kind, %object, "Settled");
        }
        self.abandon_calls(subject, now);
    }

    /// Forgets what was gathered for a call, and frees what was held unless one is in flight.
    fn end_turn(&mut self, subject: &Ref, task: &mut Task) {
        let Progress { hold, volume, .. } = std::mem::take(&mut task.progress);
        if !task.calls.is_empty() {
            (task.progress.hold, task.progress.volume) = (hold, volume);
            return;
        }
        self.workers.free(subject.kind, hold);
        self.free_volume(volume);
    }

    fn free_volume(&mut self, handle: Option<String>) {
        self.woken.extend(handle.and_then(|handle| self.reservations.free(handle)));
    }

    fn back_off(&mut self, subject: &Ref, task: &mut Task, backoff: Backoff, shared: &mut Shared) {
        task.failures = task.failures.saturating_add(1);
        let until = shared.now.instant + backoff.delay(task.failures);
        self.postpone(subject, task, Reason::ApiServer, until, shared);
    }

    /// Plans a subject again later, although its plan did not ask to wait.
    fn postpone(
        &mut self,
        subject: &Ref,
        task: &mut Task,
        reason: Reason,
        until: Instant,
        shared: &Shared,
    ) {
        debug!(kind = subject.kind.resource().kind, object = %subject.key, reason = <&str>::from(reason), "Waiting");
        self.end_turn(subject, task);
        task.steps = 0;
        task.wait_for(reason, shared.now.instant);
        self.agenda.set_timer(subject, Some(until));
    }

    fn emit(&mut self, event: Event, shared: &mut Shared) {
        let source = event.role.component(shared.scope.driver.as_deref().unwrap_or_default());
        self.recorder.push(event, source, shared);
    }

    /// Whether no state is being written or waiting to be.
    fn is_quiet(&self) -> bool {
        self.requests.is_empty()
            && self
                .agenda
                .heads()
                .all(|head| matches!(head.gate, Gate::Worker(..) | Gate::Seat(..)))
    }

    pub fn send_events(&mut self, shared: &mut Shared) {
        self.recorder.send(self.is_quiet(), &mut self.budgets, shared);
    }

    pub fn deadline(&self, shared: &Shared) -> Option<Instant> {
        let turns = self.heads(shared).filter_map(|head| self.opens_at(head.gate, head.priority));
        let event = self.recorder.next(self.is_quiet(), &self.budgets).map(|(_, at)| at);
        let sends = turns.chain(event).filter(|_| shared.has_room());
        sends.chain(self.agenda.next_timer()).chain(self.next_resync).min()
    }
}

impl Task {
    /// The clock keeps running for as long as the subject has been unsettled.
    fn wait_for(&mut self, reason: Reason, now: Instant) {
        self.waiting = Some((reason, self.waiting.map_or(now, |(_, since)| since)));
    }
}
