//! The end of an attempt, once the driver has made the volume.

use serde_json::Value;
use tracing::info;

use super::{
    super::{FINALIZER, Memory, Provisioner, ROLE, blueprint::Blueprint, journal::Halt, on_claim},
    Job,
};
use crate::{
    csi::{CallError, CreatedVolume, Operation},
    engine::{Context, Measure, Plan, Reason, Step, Tone},
    views::{Kind, Volume},
};

/// A volume that the driver has made.
pub struct Outcome {
    pub(super) created: CreatedVolume,
    /// Its PersistentVolume, or why it has to be deleted again.
    pub(super) verdict: Result<Value, String>,
    /// Whether an earlier call may have made it, so that it may be in use by now.
    pub(super) is_repeat: bool,
}

impl Provisioner {
    /// Gives the volume its PersistentVolume, or deletes it if it cannot have one.
    pub(super) fn record(&mut self, job: &Job, memory: &mut Memory, cx: &mut Context) -> Plan {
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
            Err(cause) => {
                if *is_repeat {
                    // The last leader may have had a better reply, and sent the PersistentVolume for it.
                    self.journal.outwait_predecessor(cx)?;
                }
                self.discard(job, created.handle.clone(), &cause, memory, cx)
            }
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
}

fn holds(volume: &Volume, handle: &str) -> bool {
    let source = volume.ours.as_ref().and_then(|ours| ours.source.as_ref().ok());
    source.is_some_and(|source| source.handle == handle)
}
