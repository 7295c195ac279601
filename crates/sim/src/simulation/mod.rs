//! The run loop: takes the next thing on the timeline, and checks what it changed.

mod calls;
mod clock;
mod exclusion;
mod faults;
mod feeds;
mod network;
mod replica;
mod rival;

use std::{
    collections::BTreeMap,
    fmt,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use outrigger_core::{
    api::Response,
    engine::{Election, Id},
    roles::Role,
    views::{Key, Kind, Ref},
};

pub use self::replica::Unmetered;
use self::{
    calls::Operation, exclusion::Exclusion, faults::Weather, network::Packet, replica::Replica,
    rival::Rival,
};
use crate::{
    Check, Dice, Scenario, World,
    api::{ApiServer, ProcessId},
    ensure,
};

/// How long after the storm the cluster may take to converge.
const PATIENCE: Duration = Duration::from_secs(600);
/// How long it then has for its last events, retries and late requests.
const SETTLING: Duration = Duration::from_secs(75);
/// How long it must then be left alone, which spans a resync.
const QUIET: Duration = Duration::from_secs(35);
const LEASE_NAMESPACE: &str = "system";
const LEASE_DURATION: Duration = Duration::from_secs(15);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);

pub struct Failure {
    pub seed: u64,
    pub violation: String,
    pub trace: Vec<String>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.trace.iter().try_for_each(|line| writeln!(f, "{line}"))?;
        write!(f, "seed {} failed: {}", self.seed, self.violation)
    }
}

impl fmt::Debug for Failure {
    /// A test that fails shows this, so it has to be readable too.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

pub fn run<S: Scenario>(seed: u64) -> Result<(), Failure> {
    run_with::<S>(seed, ApiServer::default)
}

/// Runs against an API server of the caller's making.
pub fn run_with<S: Scenario>(seed: u64, api: impl Fn() -> ApiServer) -> Result<(), Failure> {
    let (outcome, _) = play::<S>(seed, api(), false);
    outcome.map_err(|violation| Failure { seed, violation, trace: play::<S>(seed, api(), true).1 })
}

/// All that happens under a seed, whether or not it fails.
pub fn trace<S: Scenario>(seed: u64) -> Vec<String> {
    play::<S>(seed, ApiServer::default(), true).1
}

fn play<S: Scenario>(seed: u64, api: ApiServer, is_traced: bool) -> (Check, Vec<String>) {
    let (dice, trace) = (Dice::new(seed), is_traced.then(Vec::new));
    let mut world = World { now: Duration::ZERO, dice, api, is_stormy: true, trace };
    let scenario = S::new(&mut world);
    let mut simulation = Simulation::new(world, scenario);
    let outcome = catch_unwind(AssertUnwindSafe(|| simulation.run()));
    (outcome.unwrap_or(Err("a panic".into())), simulation.world.trace.unwrap_or_default())
}

/// An election with the default timings.
pub fn election(identity: &str, retry_period: Duration) -> Election {
    Election {
        namespace: LEASE_NAMESPACE.into(),
        identity: identity.into(),
        duration: LEASE_DURATION,
        renew_deadline: RENEW_DEADLINE,
        retry_period,
        labels: BTreeMap::new(),
        follow: false,
    }
}

/// What can be on the timeline.
enum Happening {
    /// The scenario's regular turn.
    Tick,
    /// An extra turn, to race the engine.
    Interjection,
    Fault,
    Calm,
    /// A replica starts on this host.
    Start(String),
    Wake(ProcessId),
    /// A replica that was told to stop must be gone.
    Overdue(ProcessId),
    DriverReady(ProcessId),
    Arrival(Packet),
    Response(ProcessId, Id, Ref, Response),
    Feed(ProcessId, Id),
    /// The driver finishes the oldest operation on this subject.
    Landing(String),
    /// The driver answers `ABORTED`.
    Refusal(ProcessId, Id),
    CallDeadline(ProcessId, Id),
    RivalTurn,
}

struct Simulation<S> {
    world: World,
    scenario: S,
    weather: Weather,
    /// By time, and then in the order of scheduling.
    timeline: BTreeMap<(Duration, u64), Happening>,
    scheduled: u64,
    /// The settings that all replicas share. `None` if there is one replica and no election.
    election: Option<Election>,
    leases: BTreeMap<Ref, Exclusion>,
    replicas: BTreeMap<ProcessId, Replica>,
    rival: Option<Rival>,
    revoked_until: BTreeMap<Kind, Duration>,
    processes_started: u32,
    /// What the driver is working on, by subject.
    operations: BTreeMap<String, Vec<Operation>>,
    /// The last version that has been checked.
    checked: u64,
    calm_at: Duration,
    converged_at: Option<Duration>,
}

impl<S: Scenario> Simulation<S> {
    fn new(mut world: World, scenario: S) -> Self {
        let dice = &mut world.dice;
        let hosts: &[&str] = dice.pick([&["a"][..], &["a", "b"], &["a", "b", "c"], &["a", "a"]]);
        let election =
            (hosts.len() > 1).then(|| election("", Duration::from_secs(dice.pick([2, 5]))));
        let mut simulation = Self {
            weather: Weather::draw(dice),
            calm_at: dice.millis(20_000..120_000),
            world,
            scenario,
            timeline: BTreeMap::new(),
            scheduled: 0,
            election,
            leases: BTreeMap::new(),
            replicas: BTreeMap::new(),
            rival: None,
            revoked_until: BTreeMap::new(),
            processes_started: 0,
            operations: BTreeMap::new(),
            checked: 0,
            converged_at: None,
        };
        if simulation.election.is_some() {
            let roles = simulation.scenario.roles().into_iter();
            simulation.leases =
                roles.map(|role| (simulation.lease_of(role), Exclusion::default())).collect();
        }
        for host in hosts {
            simulation.schedule_within(0..2000, Happening::Start((*host).into()));
        }
        simulation.schedule(simulation.calm_at, Happening::Calm);
        simulation.schedule(Duration::ZERO, Happening::Tick);
        simulation.schedule(Duration::ZERO, Happening::Fault);
        simulation
    }

    fn run(&mut self) -> Check {
        self.world.note(format_args!("{:?}", self.weather));
        while !self.has_been_converged_for(SETTLING + QUIET) {
            self.check_changes()?;
            let ((at, _), happening) = self.timeline.pop_first().expect("ticks never end");
            (self.world.now, self.world.api.now) = (at, at);
            self.take(happening)?;
        }
        self.check_memory()
    }

    fn take(&mut self, happening: Happening) -> Check {
        match happening {
            Happening::Tick => self.tick()?,
            Happening::Interjection => self.scenario.tick(&mut self.world),
            Happening::Fault => self.inject_fault()?,
            Happening::Calm => self.calm(),
            Happening::Start(host) => self.start(host),
            Happening::Wake(process) => self.wake(process)?,
            Happening::Overdue(process) => {
                ensure!(!self.replicas.contains_key(&process), "{process} does not stop");
            }
            Happening::DriverReady(process) => self.connect_driver(process)?,
            Happening::Arrival(packet) => self.arrive(packet),
            Happening::Response(process, id, target, response) => {
                self.respond(process, id, &target, response)?;
            }
            Happening::Feed(process, id) => self.pump(process, id)?,
            Happening::Landing(subject) => self.land(&subject)?,
            Happening::Refusal(process, id) => self.refuse(process, id)?,
            Happening::CallDeadline(process, id) => self.time_out(process, id)?,
            Happening::RivalTurn => self.rival_turn()?,
        }
        Ok(())
    }

    fn tick(&mut self) -> Check {
        self.schedule_within(1..2000, Happening::Tick);
        self.scenario.tick(&mut self.world);
        if self.world.is_stormy {
            return Ok(());
        }
        match self.scenario.converged(&self.world) {
            Ok(()) if self.converged_at.is_some() => {}
            Ok(()) => {
                self.world.note(format_args!("converged"));
                self.converged_at = Some(self.world.now);
            }
            Err(lack) => {
                ensure!(self.world.now < self.calm_at + PATIENCE, "no convergence: {lack}");
                self.converged_at = None;
            }
        }
        Ok(())
    }

    fn check_changes(&mut self) -> Check {
        for change in self.world.api.changes_after(self.checked).to_vec() {
            self.checked = change.version;
            self.world.note(format_args!("{change}"));
            self.scenario.check(&change, &self.world)?;
            if self.leases.contains_key(&change.target) {
                self.check_leaders(&change.target)?;
            }
            self.notify_feeds(&change.target);
        }
        Ok(())
    }

    fn has_been_converged_for(&self, span: Duration) -> bool {
        self.converged_at.is_some_and(|at| at + span <= self.world.now)
    }

    /// Notes that a process writes or calls.
    fn disturb(&mut self, process: ProcessId, what: fmt::Arguments) -> Check {
        ensure!(!self.has_been_converged_for(SETTLING), "{process} {what} in a settled cluster");
        if self.world.strikes(0.2) {
            self.schedule_within(0..40, Happening::Interjection);
        }
        Ok(())
    }

    fn lease_of(&self, role: Role) -> Ref {
        let name = role.lease_name(&self.scenario.driver().name);
        Ref::new(Kind::Lease, &Key::new(LEASE_NAMESPACE, &name.expect("the name is valid")))
    }

    fn next_process(&mut self) -> ProcessId {
        self.processes_started += 1;
        ProcessId(self.processes_started)
    }

    fn schedule(&mut self, delay: Duration, happening: Happening) {
        self.scheduled += 1;
        self.timeline.insert((self.world.now + delay, self.scheduled), happening);
    }

    fn schedule_within(&mut self, millis: Range<u64>, happening: Happening) {
        let delay = self.world.dice.millis(millis);
        self.schedule(delay, happening);
    }
}
