//! A process that runs the real engine, driven as the real shell drives it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use outrigger_core::{
    engine::{Engine, Id, Input, Meter, Output, Sample},
    roles::Role,
    views::{Kind, Ref},
};

use super::{Happening, Simulation, clock::Clock, feeds::Follower};
use crate::{Act, Check, Scenario, api::ProcessId, ensure};

/// An engine that is due again at once this many times in a row would burn a core.
const MAX_SPINS: u32 = 1000;

pub struct Replica {
    pub host: String,
    engine: Engine,
    clock: Clock,
    /// What has arrived while the process was paused.
    inbox: Vec<Input>,
    alarm: Option<Duration>,
    spins: u32,
    pub feeds: BTreeMap<Id, Follower>,
    /// The calls that it still waits for.
    pub calls: BTreeSet<Id>,
    pub has_driver: bool,
    pub is_stopping: bool,
    pub paused_until: Duration,
    pub cut_off_until: Duration,
}

pub struct Unmetered;

impl Meter for Unmetered {
    fn record(&mut self, _: Role, _: Sample) {}
}

impl<S: Scenario> Simulation<S> {
    pub(super) fn start(&mut self, host: String) {
        let process = self.next_process();
        let mut election = self.election.clone();
        election.iter_mut().for_each(|election| election.identity.clone_from(&host));
        let dice = &mut self.world.dice;
        let (grace, seed) = (Duration::from_secs(dice.pick([1, 20])), dice.number(0..u64::MAX));
        let assignments = self.scenario.assignments(election);
        let clock = Clock::draw(&mut self.world);
        self.world.note(format_args!("{process} starts on host {host} with {clock:?}"));
        let replica = Replica {
            host,
            engine: Engine::new(assignments, grace, seed, Box::new(Unmetered)),
            clock,
            inbox: Vec::new(),
            alarm: None,
            spins: 0,
            feeds: BTreeMap::new(),
            calls: BTreeSet::new(),
            has_driver: false,
            is_stopping: false,
            paused_until: Duration::ZERO,
            cut_off_until: Duration::ZERO,
        };
        self.replicas.insert(process, replica);
        self.schedule(Duration::ZERO, Happening::Wake(process));
        self.schedule_within(0..500, Happening::DriverReady(process));
    }

    /// What it has sent may still land. Its host starts another.
    pub(super) fn exit(&mut self, process: ProcessId) {
        if let Some(replica) = self.replicas.remove(&process) {
            self.world.note(format_args!("{process} is gone"));
            self.schedule_within(0..5000, Happening::Start(replica.host));
        }
    }

    pub(super) fn wake(&mut self, process: ProcessId) -> Check {
        let now = self.world.now;
        match self.replicas.get_mut(&process) {
            Some(replica) if replica.alarm.is_none_or(|at| at == now) => self.deliver(process, []),
            _ => Ok(()),
        }
    }

    pub(super) fn set_alarm(&mut self, process: ProcessId, at: Duration) {
        if let Some(replica) = self.replicas.get_mut(&process)
            && replica.alarm.replace(at) != Some(at)
        {
            self.schedule(at - self.world.now, Happening::Wake(process));
        }
    }

    /// One turn of the shell's loop, unless the process is paused or gone.
    pub(super) fn deliver(
        &mut self,
        process: ProcessId,
        inputs: impl IntoIterator<Item = Input>,
    ) -> Check {
        let Some(replica) = self.replicas.get_mut(&process) else { return Ok(()) };
        replica.inbox.extend(inputs);
        if self.world.now < replica.paused_until {
            return Ok(());
        }
        let (engine, now) = (&mut replica.engine, replica.clock.read(self.world.now));
        replica.inbox.drain(..).for_each(|input| engine.handle(input, now));
        let outputs: Vec<_> = engine.advance(now).collect();
        let (deadline, is_finished) =
            (engine.deadline(), replica.is_stopping && engine.is_finished());

        let is_due = deadline.is_some_and(|at| at <= now.instant);
        replica.spins = if is_due { replica.spins + 1 } else { 0 };
        ensure!(replica.spins < MAX_SPINS, "{process} is always due, and never sleeps");
        match deadline.map(|at| replica.clock.when(at.max(now.instant))) {
            Some(at) => self.set_alarm(process, at.max(self.world.now)),
            None => replica.alarm = None,
        }
        outputs.into_iter().try_for_each(|output| self.carry_out(process, output))?;
        if is_finished {
            self.exit(process);
        }
        Ok(())
    }

    fn carry_out(&mut self, process: ProcessId, output: Output) -> Check {
        match output {
            Output::Watch(id, feed, scope) => self.follow(process, id, feed, scope),
            Output::Request(id, request) => self.send(process, id, request)?,
            Output::Call(id, call, secrets) => self.call(process, id, call, &secrets)?,
            // A request is past recall, and the engine has to ignore its response.
            Output::Cancel(id) => {
                if let Some(replica) = self.replicas.get_mut(&process) {
                    replica.feeds.remove(&id);
                    replica.calls.remove(&id);
                }
            }
        }
        Ok(())
    }

    /// A replica that takes itself for the leader could act at any moment, so it has to be one.
    pub(super) fn check_leaders(&self, lease: &Ref) -> Check {
        let now = self.world.now;
        // One that is paused learns what it has been sent before it does anything.
        for (process, replica) in self.replicas.iter().filter(|(_, r)| r.paused_until < now) {
            let roles = replica.engine.report(replica.clock.read(now).instant).roles;
            let leads =
                roles.iter().any(|r| r.leads == Some(true) && self.lease_of(r.role) == *lease);
            ensure!(
                !leads || self.leases[lease].allows(*process, now),
                "{process} leads without holding {lease}"
            );
        }
        Ok(())
    }

    /// What outlives its object would pile up in a process that runs for months.
    pub(super) fn check_memory(&self) -> Check {
        self.replicas.iter().try_for_each(|(process, replica)| {
            let objects = replica.engine.kept_in_mind().filter(|object| object.kind != Kind::Chore);
            let gone = objects.filter(|object| self.world.api.get(object).is_none()).min();
            gone.map_or(Ok(()), |gone| Err(format!("{process} still has {gone} in mind")))
        })
    }

    pub(super) fn check_leadership(&self, process: ProcessId, act: Act) -> Check {
        if self.election.is_some() {
            let lease = self.lease_of(self.scenario.role_of(act));
            let mut fitting = self
                .leases
                .iter()
                .filter(|(other, _)| **other == lease || self.scenario.is_any_roles(act));
            let is_allowed = fitting.any(|(_, lease)| lease.allows(process, self.world.now));
            ensure!(is_allowed, "{process} acts without holding {lease}: {act:?}");
        }
        Ok(())
    }
}
