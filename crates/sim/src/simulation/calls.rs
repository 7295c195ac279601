//! Calls to a driver that goes on working after its caller has given up or died.

use std::time::Duration;

use outrigger_core::{
    csi::{Call, CallError, CallResult, Code, Method, Secrets},
    engine::{Id, Input},
    views::Ref,
};

use super::{Happening, LEASE_DURATION, Simulation};
use crate::{Act, Admission, Check, Scenario, api::ProcessId, ensure};

/// A call that the driver has taken.
pub struct Operation {
    caller: ProcessId,
    id: Id,
    call: Call,
    started: Duration,
}

impl<S: Scenario> Simulation<S> {
    pub(super) fn call(
        &mut self,
        caller: ProcessId,
        id: Id,
        call: Call,
        secrets: &Secrets,
    ) -> Check {
        self.world.note(format_args!("{caller} calls {id:?}: {:?}", call.operation));
        self.check_leadership(caller, Act::Call(&call))?;
        // These are polled for as long as a role runs.
        if !matches!(call.method(), Method::ListVolumes | Method::GetCapacity) {
            self.disturb(caller, format_args!("calls {:?}", call.method()))?;
        }
        let Admission { subject, aborts_overlap } =
            self.scenario.admit(&call, secrets, &self.world)?;
        self.replicas.get_mut(&caller).map(|replica| replica.calls.insert(id));

        let running = self.operations.entry(subject.clone()).or_default();
        let is_awaited = |other: &Operation| {
            let replica = self.replicas.get(&caller).filter(|_| other.caller == caller);
            replica.is_some_and(|replica| replica.calls.contains(&other.id))
        };
        ensure!(
            S::OVERLAPS_CALLS || !running.iter().any(is_awaited),
            "{caller} has two calls in flight for {subject}"
        );
        if aborts_overlap && !running.is_empty() {
            self.schedule_within(0..5, Happening::Refusal(caller, id));
            return Ok(());
        }
        let timeout = call.timeout;
        running.push(Operation { caller, id, call, started: self.world.now });
        let is_slow = self.world.strikes(self.weather.slow_call);
        let limit = if is_slow { 30_000 } else { self.weather.call_time };
        self.schedule_within(1..limit, Happening::Landing(subject));
        self.schedule(timeout, Happening::CallDeadline(caller, id));
        Ok(())
    }

    /// A successor must not start while the driver works on a call that expiry would have outlasted.
    pub(super) fn check_release(&self, process: ProcessId, lease: &Ref) -> Check {
        let recently = self.world.now.saturating_sub(LEASE_DURATION * 9 / 10);
        let since = self.leases[lease].held_since.max(recently);
        for Operation { caller, id, call, started } in self.operations.values().flatten() {
            let is_ours = *caller == process
                && self.lease_of(self.scenario.role_of(Act::Call(call))) == *lease;
            ensure!(
                !is_ours || *started < since || call.method().only_reads(),
                "{process} releases {lease} while the driver works on {id:?}"
            );
        }
        Ok(())
    }

    pub(super) fn land(&mut self, subject: &str) -> Check {
        use Code::*;
        let Some(running) = self.operations.get_mut(subject) else { return Ok(()) };
        let Operation { caller, id, call, .. } = running.remove(0);
        let error = self.world.strikes(self.weather.failed_call).then(|| {
            let code = match self.world.dice.chance(0.5) {
                true => self.world.dice.pick([Internal, Unknown, PermissionDenied]),
                false => self.world.dice.pick([
                    Canceled,
                    DeadlineExceeded,
                    Unavailable,
                    ResourceExhausted,
                    Aborted,
                ]),
            };
            CallError::Answered(code, "injected".into())
        });
        let result = match error {
            None => self.scenario.serve(&call, &mut self.world),
            Some(error) if error.is_final() || self.world.dice.chance(0.5) => Err(error),
            // For a new volume, CSI defines this as having made nothing.
            Some(error @ CallError::Answered(ResourceExhausted, _))
                if call.method() == Method::CreateVolume =>
            {
                Err(error)
            }
            Some(error) => {
                let hidden = self.scenario.serve(&call, &mut self.world);
                self.world.note(format_args!("the driver hides {hidden:?}"));
                Err(error)
            }
        };
        self.world.note(format_args!("the driver ends {id:?} of {caller}: {result:?}"));
        self.reply(caller, id, result)
    }

    pub(super) fn refuse(&mut self, caller: ProcessId, id: Id) -> Check {
        self.world.note(format_args!("the driver is too busy for {id:?} of {caller}"));
        self.reply(caller, id, Err(CallError::Answered(Code::Aborted, "busy".into())))
    }

    pub(super) fn time_out(&mut self, caller: ProcessId, id: Id) -> Check {
        self.reply(caller, id, Err(CallError::Unanswered(Code::DeadlineExceeded, "late".into())))
    }

    /// Only the first end of a call reaches the engine.
    fn reply(&mut self, caller: ProcessId, id: Id, result: CallResult) -> Check {
        if !self.replicas.get_mut(&caller).is_some_and(|replica| replica.calls.remove(&id)) {
            return Ok(());
        }
        if let Err(error @ CallError::Unanswered(..)) = &result {
            self.world.note(format_args!("{caller} gives up on {id:?}: {error}"));
        }
        self.deliver(caller, [Input::Reply(id, result)])
    }

    pub(super) fn connect_driver(&mut self, process: ProcessId) -> Check {
        self.replicas.entry(process).and_modify(|replica| replica.has_driver = true);
        self.world.note(format_args!("{process} has its driver"));
        self.deliver(process, [Input::Driver(Some(self.scenario.driver()))])
    }

    pub(super) fn restart_driver(&mut self, process: ProcessId, downtime: Duration) -> Check {
        let replica = self.replicas.get_mut(&process).filter(|replica| replica.has_driver);
        let Some(replica) = replica else { return Ok(()) };
        replica.has_driver = false;
        let broken = CallError::Unanswered(Code::Unavailable, "the socket closed".into());
        let calls = std::mem::take(&mut replica.calls).into_iter();
        let replies = calls.map(|id| Input::Reply(id, Err(broken.clone())));
        self.schedule(downtime, Happening::DriverReady(process));
        self.deliver(process, replies.chain([Input::Driver(None)]))
    }
}
