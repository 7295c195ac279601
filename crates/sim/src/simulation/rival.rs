//! A sidecar that elects as client-go does, as during a rollout or a rollback.
//!
//! It polls, sees times only to the second, takes any Lease with its name for its own, creates a
//! missing one at once, and leads until it has failed to renew for a while.

use std::time::Duration;

use outrigger_core::{
    api::{Request, Verb},
    time::{Instant, Now},
    views::{LeaseRecord, Ref},
};
use serde_json::json;

use super::{Happening, LEASE_DURATION, RENEW_DEADLINE, Simulation, clock::Clock};
use crate::{
    Check, Scenario,
    api::{ApiServer, Author, ProcessId, Stored},
    ensure,
};

const RETRY_PERIOD: Duration = Duration::from_secs(2);

pub struct Rival {
    process: ProcessId,
    identity: String,
    lease: Ref,
    clock: Clock,
    /// The record as far as it can tell, and since when.
    observed: Option<(LeaseRecord, Instant)>,
    next_try: Instant,
    leads_until: Option<Instant>,
    cut_off_until: Duration,
}

impl Rival {
    /// Gives the Lease if it was written, and whether that was without regard to any holder.
    fn try_to_hold(&mut self, api: &mut ApiServer, now: Now) -> Option<(Stored, bool)> {
        let stored = api.get(&self.lease);
        let found: Option<LeaseRecord> =
            stored.as_ref().and_then(|lease| serde_json::from_value(lease["spec"].clone()).ok());
        let mut record = LeaseRecord {
            holder: self.identity.clone(),
            seconds: LEASE_DURATION.as_secs() as u32,
            acquired: Some(now.wall),
            renewed: Some(now.wall),
            transitions: 0,
        };
        match &found {
            None => {}
            Some(found) if found.holder == self.identity => {
                (record.acquired, record.transitions) = (found.acquired, found.transitions);
            }
            Some(found) => {
                let expires_at = self.observe(found, now.instant) + found.duration();
                if !found.holder.is_empty() && now.instant < expires_at {
                    return None;
                }
                record.transitions = found.transitions + 1;
            }
        }
        let verb = if stored.is_some() { Verb::Update } else { Verb::Create };
        let request = Request::new(verb, self.lease.clone(), Some(json!({"spec": record.spec()})));
        let written = api.handle(&request, Author::Process(self.process)).ok()?;
        Some((written, found.is_none_or(|found| found.holder == self.identity)))
    }

    /// When the record last seemed to change.
    fn observe(&mut self, record: &LeaseRecord, now: Instant) -> Instant {
        let [acquired, renewed] = [record.acquired, record.renewed]
            .map(|time| jiff::Timestamp::from_second(time?.as_second()).ok());
        let record = LeaseRecord { acquired, renewed, ..record.clone() };
        self.observed.take_if(|(observed, _)| *observed != record);
        self.observed.get_or_insert((record, now)).1
    }
}

impl<S: Scenario> Simulation<S> {
    pub(super) fn start_rival(&mut self) {
        let lease = self.world.dice.choose(self.leases.keys().cloned());
        let Some(lease) = lease.filter(|_| self.rival.is_none()) else { return };
        let (process, identity) = (self.next_process(), self.world.dice.pick(["a", "go", "go"]));
        self.world.note(format_args!("{process} starts on host {identity} with client-go"));
        self.rival = Some(Rival {
            process,
            identity: identity.into(),
            lease,
            clock: Clock::draw(&mut self.world),
            observed: None,
            next_try: Instant::default(),
            leads_until: None,
            cut_off_until: Duration::ZERO,
        });
        self.schedule(Duration::ZERO, Happening::RivalTurn);
    }

    pub(super) fn rival_turn(&mut self) -> Check {
        let Some(mut rival) = self.rival.take() else { return Ok(()) };
        let (world, process) = (&mut self.world, rival.process);
        let now = rival.clock.read(world.now);
        if rival.leads_until.is_some_and(|until| until <= now.instant) {
            world.note(format_args!("{process} could not renew, and exits"));
            return Ok(());
        }
        let Some(lease) = self.leases.get_mut(&rival.lease) else { return Ok(()) };
        if rival.next_try <= now.instant && rival.cut_off_until <= world.now {
            rival.next_try = now.instant + RETRY_PERIOD;
            if let Some((written, is_blind)) = rival.try_to_hold(&mut world.api, now) {
                lease.record(process, &written, is_blind, world.now);
                rival.leads_until = Some(rival.next_try + RENEW_DEADLINE);
            }
            if world.strikes(0.15) {
                rival.cut_off_until = world.now + world.dice.millis(0..25_000);
            }
        }
        // A leader is taken to be acting all the time.
        ensure!(
            rival.leads_until.is_none() || lease.allows(process, world.now),
            "{} was taken from {process}, which still leads",
            rival.lease
        );
        self.rival = Some(rival);
        self.schedule_within(100..700, Happening::RivalTurn);
        Ok(())
    }
}
