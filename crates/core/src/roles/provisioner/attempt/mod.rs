//! Carries one entry of the journal through to a PersistentVolume, whatever becomes of its claim.

mod outcome;

use tracing::warn;

pub use self::outcome::Outcome;
use super::{
    Memory, Provisioner, ROLE,
    blueprint::{Blueprint, node_of},
    journal::Halt,
    on_claim,
    order::Failure,
    protection::protect,
};
use crate::{
    csi::{CallError, CallResult, Code, Operation, Reply},
    engine::{Context, Measure, Plan, Reason, Step, Tone},
    views::{Claim, Kind, Ref, Volume},
};

/// An entry, and its claim for as long as that exists.
struct Job<'a> {
    blueprint: &'a Blueprint,
    claim: Option<&'a Claim>,
}

impl Provisioner {
    pub(super) fn attempt(&mut self, uid: &str, memory: &mut Memory, cx: &mut Context) -> Plan {
        let Some(entry) = self.journal.entry(uid) else { return Ok(()) };
        let blueprint = &*entry.blueprint.clone();
        let claim =
            cx.get::<Claim>(&blueprint.claim)?.filter(|claim| blueprint.is_for(&claim.meta));
        if claim.is_some() {
            cx.report_to(Ref::new(Kind::Claim, &blueprint.claim));
        }
        let plan = self.advance(&Job { blueprint, claim }, memory, cx);
        let Err(Step::Wait(mut wait)) = plan else { return plan };
        self.journal.set_standing(uid, wait.reason, cx);
        // One wait is counted once: on the claim, or else here.
        if claim.is_some_and(|claim| blueprint.is_awaited_by(claim)) {
            wait.reason = Reason::Schedule;
        } else if self.journal.entry(uid).is_some_and(|entry| entry.is_parked) {
            wait.reason = Reason::Parked;
        }
        Err(Step::Wait(wait))
    }

    fn advance(&mut self, job: &Job, memory: &mut Memory, cx: &mut Context) -> Plan {
        cx.await_calls()?;
        if memory.outcome.is_none()
            && let Some(answer) = memory.answer.take()
        {
            memory.outcome = self.judge(job, answer, cx).map(Box::new);
        }
        match memory.outcome {
            Some(_) => self.record(job, memory, cx),
            None => self.create(job, memory, cx),
        }
    }

    fn create(&mut self, job: &Job, memory: &mut Memory, cx: &mut Context) -> Plan {
        let Job { blueprint, claim } = *job;
        let (uid, volume) = (&*blueprint.uid, blueprint.volume());
        let is_awaited = claim.is_some_and(|claim| blueprint.is_awaited_by(claim));
        let Some(entry) = self.journal.entry(uid) else { return Ok(()) };
        let (is_doubtful, halt) = (entry.is_doubtful, entry.halt);
        if let Some(existing) = cx.get::<Volume>(&volume)? {
            return self.give_way(job, existing, is_doubtful, cx);
        }
        match halt {
            None if !is_doubtful && !is_awaited => return self.close(job, cx),
            None => {}
            // Without the entry, the claim would ask for that volume afresh.
            Some(Halt::Taken) if is_awaited => {
                return Err(self.park(job, "another PersistentVolume holds its volume", cx));
            }
            Some(Halt::Taken) => return self.close(job, cx),
            Some(Halt::Unattended) => {
                cx.confirm(Kind::Claim, &blueprint.claim)?;
                claim
                    .ok_or_else(|| self.park(job, "nothing has attended to it for an hour", cx))?;
            }
        }
        self.journal.entry(uid).map_or(Ok(()), |entry| entry.retry.wait(cx))?;
        self.journal.require_stored(uid)?;
        cx.worker(ROLE)?;
        self.journal.take_up(uid, cx);
        if let Some(source) = blueprint.source()
            && !protect(&source, cx)?
            && !is_doubtful
        {
            let cause = format!("the source, {source}, is being deleted");
            self.fail(job, CallError::NotSent(cause), cx);
            return Ok(());
        }
        // A driver may fill the volume again when it is asked again.
        let may_exist =
            is_doubtful || blueprint.source.is_some() || self.options.uuid_length.is_some();
        if may_exist && let Some(existing) = cx.read::<Volume>(&volume)? {
            return self.give_way(job, &existing, is_doubtful, cx);
        }
        memory.began = Some(cx.now.instant);
        let operation = Operation::CreateVolume(Box::new(blueprint.request.clone()));
        let message = format!(
            "External provisioner is provisioning volume for claim \"{}\"",
            blueprint.claim
        );
        let event = claim.map(|claim| on_claim(&claim.meta, Tone::Progress, message));
        let call = self.options.tuning.call(operation, blueprint.secret(), blueprint.in_tree);
        Err(Step::Call(vec![call], event.into_iter().collect()))
    }

    /// Ends an attempt whose name has its PersistentVolume, unless that is for a volume on another
    /// node. One that was made here is then found once the name is free again.
    fn give_way(
        &mut self,
        job: &Job,
        existing: &Volume,
        is_doubtful: bool,
        cx: &mut Context,
    ) -> Plan {
        let (own, maker) = (self.options.node.as_ref(), node_of(existing, cx.driver));
        if is_doubtful && own.zip(maker).is_some_and(|(own, maker)| own.name != maker) {
            return Err(self.park(job, "its claim has got a volume on another node", cx));
        }
        self.close(job, cx)
    }

    fn judge(&mut self, job: &Job, answer: CallResult, cx: &mut Context) -> Option<Outcome> {
        let error = match answer {
            Ok(Reply::Created(created)) if !created.handle.is_empty() => {
                let entry = self.journal.entry_mut(&job.blueprint.uid)?;
                let is_repeat = std::mem::replace(&mut entry.is_doubtful, true);
                let verdict = job.blueprint.persistent_volume(&created, &self.options, cx.driver);
                return Some(Outcome { created: *created, verdict, is_repeat });
            }
            Ok(_) => CallError::Nonsense("it has no volume ID".into()),
            Err(error) => error,
        };
        self.survey.refresh(&job.blueprint.class, &[], cx);
        self.fail(job, error, cx);
        None
    }

    /// Closes the entry if no call can have made a volume, and otherwise paces the next.
    fn fail(&mut self, job: &Job, error: CallError, cx: &mut Context) {
        let Some(entry) = self.journal.entry_mut(&job.blueprint.uid) else { return };
        let is_uncertain = match &error {
            CallError::Answered(code, _) => !error.is_final() && *code != Code::ResourceExhausted,
            CallError::Unanswered(..) | CallError::Nonsense(_) => true,
            CallError::NotSent(_) => false,
        };
        entry.is_doubtful |= is_uncertain;
        entry.retry.fail(&error, self.options.tuning.backoff, cx.now.instant);
        match (is_uncertain, entry.is_doubtful) {
            (true, _) => {}
            (false, true) => _ = self.park(job, &error.to_string(), cx),
            (false, false) => _ = self.close(job, cx),
        }
        self.report(job, error, cx);
    }

    fn report(&mut self, job: &Job, error: CallError, cx: &mut Context) {
        let Blueprint { class, uid, wish, claim: key, .. } = job.blueprint;
        cx.measure(Measure::ProvisionFailed, &[class, job.source_kind()], 1.0);
        let message = format!("failed to provision volume with StorageClass {class:?}: {error}");
        let Some(claim) = job.claim else { return warn!(claim = %key, "{message}") };
        cx.emit(on_claim(&claim.meta, Tone::Warning, message));
        if claim.order.is_some() {
            self.failures
                .insert(key.clone(), Failure { uid: uid.clone(), wish: wish.clone(), error });
            cx.wake(Ref::new(Kind::Claim, key));
        }
    }

    fn park(&mut self, job: &Job, cause: &str, cx: &mut Context) -> Step {
        let Blueprint { uid, claim, request, .. } = job.blueprint;
        if let Some(to_drop) = self.journal.park(uid, cx) {
            warn!(
                volume = request.name, %claim, cause, to_drop,
                "An earlier call may have made a volume that has no PersistentVolume; its entry in \
                 the journal is parked"
            );
        }
        Reason::Parked.into()
    }

    fn close(&mut self, job: &Job, cx: &mut Context) -> Plan {
        self.journal.close(&job.blueprint.uid, cx);
        Ok(())
    }
}

impl Job<'_> {
    fn source_kind(&self) -> &'static str {
        self.blueprint.source().map_or("", |source| source.kind.resource().kind)
    }
}
