//! Carries one entry of the journal through to a PersistentVolume, whatever becomes of its claim.

use serde_json::Value;
use tracing::{info, warn};

use super::{
    FINALIZER, Memory, Provisioner, ROLE,
    blueprint::{Blueprint, node_of},
    journal::Halt,
    on_claim,
    order::Failure,
    protection::protect,
};
use crate::{
    csi::{CallError, CallResult, Code, CreatedVolume, Operation, Reply},
    engine::{Context, Measure, Plan, Reason, Step, Tone},
    views::{Claim, Kind, Ref, Volume},
};

/// A volume that the driver has made.
pub struct Outcome {
    created: CreatedVolume,
    /// Its PersistentVolume, or why it has to be deleted again.
    verdict: Result<Value, String>,
    /// Whether an earlier call may have made it, so that it may be in use by now.
    is_repeat: bool,
}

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

    /// Gives the volume its PersistentVolume, or deletes it if it cannot have one.
    fn record(&mut self, job: &Job, memory: &mut Memory, cx: &mut Context) -> Plan {
        let Some(Outcome { created, verdict, is_repeat }) = memory.outcome.as_deref_mut() else {
            return Ok(());
        };
        let (blueprint, key) = (job.blueprint, job.blueprint.volume());
        if verdict.is_err() {
            cx.keep_pace(memory.pace, Reason::Retry)?;
            cx.confirm(Kind::Volume, &key)?;
        }
        let existing = cx.get::<Volume>(&key)?;
        let ours = existing.and_then(|volume| volume.ours.as_deref());
        // An in-tree source does not keep the handle as the driver gave it.
        if let Some((volume, ours)) = existing.zip(ours)
            && (ours.migrated || holds(volume, &created.handle))
        {
            if volume.meta.is_deleting
                && ours.is_disposable
                && !volume.meta.has_finalizer(FINALIZER)
            {
                // Its volume counts as deleted, so nothing would delete the one just made.
                return Err(Reason::Volume.into());
            }
            if ours.claim.as_ref().is_some_and(|(_, uid)| *uid == blueprint.uid) {
                let took = cx.now.instant.since(memory.began.unwrap_or(cx.now.instant));
                self.celebrate(job, created, took.as_secs_f64(), cx);
            }
            return self.close(job, cx);
        }
        if existing.is_some() && verdict.is_ok() {
            *verdict = Err(format!("the PersistentVolume {key} is another volume's"));
            return self.record(job, memory, cx);
        }
        if (*is_repeat || verdict.is_err())
            && let Some(holder) = cx.all::<Volume>()?.find(|volume| holds(volume, &created.handle))
        {
            let cause = format!("its volume is held by the PersistentVolume {}", holder.meta.key);
            memory.outcome = None;
            self.report(job, CallError::Nonsense(cause), cx);
            self.journal.set_halt(&blueprint.uid, Some(Halt::Taken), cx);
            return self.create(job, memory, cx);
        }
        // It may have had a PersistentVolume, been used, and then been retained without one.
        let may_be_retained = *is_repeat
            && existing.is_none()
            && blueprint.policy == "Retain"
            && !job.claim.is_some_and(|claim| blueprint.is_awaited_by(claim));
        match verdict.clone() {
            Ok(volume) => Err(cx.create(Kind::Volume, &key, volume)),
            Err(cause) if may_be_retained && memory.answer.is_none() => {
                memory.outcome = None;
                self.park(job, &cause, cx);
                self.fail(job, CallError::Nonsense(cause), cx);
                self.create(job, memory, cx)
            }
            Err(cause) => self.discard(job, created.handle.clone(), &cause, memory, cx),
        }
    }

    fn discard(
        &mut self,
        job: &Job,
        handle: String,
        cause: &str,
        memory: &mut Memory,
        cx: &mut Context,
    ) -> Plan {
        let rejection = |sequel: &str| CallError::Nonsense(format!("{cause}; the volume {sequel}"));
        match memory.answer.take() {
            Some(Ok(_)) => {
                self.report(job, rejection("was deleted"), cx);
                return self.close(job, cx);
            }
            Some(Err(error)) => {
                self.report(job, rejection(&format!("cannot be deleted yet: {error}")), cx);
                memory.pace.back_off(self.options.tuning.backoff, cx.now.instant);
            }
            None => {}
        }
        cx.keep_pace(memory.pace, Reason::Retry)?;
        cx.worker(ROLE)?;
        let operation = Operation::DeleteVolume { volume: handle };
        let call =
            self.options.tuning.call(operation, job.blueprint.secret(), job.blueprint.in_tree);
        Err(Step::Call(vec![call], Vec::new()))
    }

    fn celebrate(&mut self, job: &Job, created: &CreatedVolume, seconds: f64, cx: &mut Context) {
        let Blueprint { class, request, claim, .. } = job.blueprint;
        cx.measure(Measure::Provisioned, &[class, job.source_kind()], seconds);
        self.survey.refresh(class, &created.topology, cx);
        let message = format!("Successfully provisioned volume {}", request.name);
        match job.claim {
            Some(claim) => cx.emit(on_claim(&claim.meta, Tone::Outcome, message)),
            None => info!(%claim, "{message} for a claim that is gone; its reclaim policy applies"),
        }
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

fn holds(volume: &Volume, handle: &str) -> bool {
    let source = volume.ours.as_ref().and_then(|ours| ours.source.as_ref().ok());
    source.is_some_and(|source| source.handle == handle)
}
