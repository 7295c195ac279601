//! A volume's plan: its finalizer, and its deletion once it is released.

use tracing::info;

use super::{
    FINALIZER, Memory, Provisioner, ROLE,
    parameters::{Names, Purpose},
};
use crate::{
    csi::{Capability, Operation},
    engine::{Context, Event, Measure, Plan, Reason, Step, Tone},
    views::{
        Attachment, Claim, Key, Kind, Meta, OurVolume, Pairs, Phase, Release, StorageClass, Volume,
        secret::SecretError,
    },
};

const FAILURE: &str = "VolumeFailedDelete";

impl Provisioner {
    pub(super) fn reclaim(&mut self, memory: &mut Memory, cx: &mut Context) -> Plan {
        cx.act_as(ROLE, FAILURE);
        let Some(Volume { meta, ours: Some(ours), .. }) = cx.subject()? else { return Ok(()) };
        cx.await_calls()?;
        self.note_answer(meta, ours, memory, cx);
        if memory.is_deleted {
            // In this order, neither write races the controller manager's own finalizer.
            cx.patch(Kind::Volume, meta, meta.finalizer_patch(&[], &[FINALIZER]))?;
            return cx.delete(Kind::Volume, meta);
        }
        if !ours.is_ours_to_reclaim || (meta.is_deleting && !meta.has_finalizer(FINALIZER)) {
            return Ok(());
        }
        match (ours.is_disposable, ours.phase, &ours.release) {
            (false, ..) if meta.has_finalizer(FINALIZER) => {
                // If the object went, a replay of its entry would bring it back as `Delete`.
                self.journal.require_clear(meta.key.name(), cx)?;
                cx.patch(Kind::Volume, meta, meta.finalizer_patch(&[], &[FINALIZER]))
            }
            (false, ..) => Ok(()),
            (_, _, Some(release)) => self.delete(meta, ours, release, memory, cx),
            (_, Phase::Bound, _) => {
                cx.patch(Kind::Volume, meta, meta.finalizer_patch(&[FINALIZER], &[]))
            }
            (_, Phase::Available | Phase::Failed, _) if meta.is_deleting => {
                let message = format!(
                    "The volume is {:?} and not Released, so its data is kept. Set \
                     spec.persistentVolumeReclaimPolicy to Retain to let this object go",
                    ours.phase
                );
                Err(refuse(meta, Reason::Invalid, message, cx))
            }
            _ => Ok(()),
        }
    }

    fn note_answer(
        &mut self,
        meta: &Meta,
        ours: &OurVolume,
        memory: &mut Memory,
        cx: &mut Context,
    ) {
        let (class, now) = (ours.release.as_ref().map_or("", |r| &r.class), cx.now.instant);
        match memory.answer.take() {
            Some(Ok(_)) => {
                memory.is_deleted = true;
                let took = now.since(memory.began.unwrap_or(now));
                cx.measure(Measure::Deleted, &[class], took.as_secs_f64());
                info!(kind = Kind::Volume.resource().kind, object = %meta.key, "Deleted the volume");
                self.survey.refresh_where(cx, |_, segment| {
                    ours.release.as_ref().is_none_or(|release| release.is_reachable_from(segment))
                });
            }
            Some(Err(error)) => {
                memory.pace.back_off(self.options.tuning.backoff, now);
                cx.measure(Measure::DeleteFailed, &[class], 1.0);
                cx.emit(warning(meta, error.to_string()));
            }
            None => {}
        }
    }

    fn delete(
        &mut self,
        meta: &Meta,
        ours: &OurVolume,
        release: &Release,
        memory: &mut Memory,
        cx: &mut Context,
    ) -> Plan {
        let home = self.home.segment(&self.options, cx)?;
        if home.is_some_and(|home| !release.is_reachable_from(&home)) {
            return Ok(());
        }
        let source = ours.source.as_ref().map_err(|cause| {
            refuse(meta, Reason::Invalid, format!("Cannot delete this volume: {cause}"), cx)
        })?;
        // The phase lags behind a `claimRef` that someone has changed to keep the volume.
        let (claim_key, uid) = ours
            .claim
            .as_ref()
            .filter(|(_, uid)| !uid.is_empty())
            .ok_or(Reason::ControllerManager)?;
        let claim = cx.get::<Claim>(claim_key)?.filter(|claim| claim.meta.uid == *uid);
        if claim.is_some_and(|claim| claim.bound_to.as_ref().is_none_or(|key| *key == meta.key)) {
            return Err(Reason::ControllerManager.into());
        }
        if cx.driver.can(Capability::Publish) {
            require_detached(meta, cx)?;
        }
        // A replay of its entry would bring the volume back.
        self.journal.require_clear(meta.key.name(), cx)?;
        cx.keep_pace(memory.pace, Reason::Retry)?;
        cx.worker(ROLE)?;
        let secret = deletion_secret(meta, claim_key, release, cx)?;
        if !cx.has_caught_up(Kind::Claim) {
            cx.confirm(Kind::Claim, claim_key)?;
        }
        cx.confirm(Kind::Volume, &meta.key)?;
        memory.began = Some(cx.now.instant);
        let operation = Operation::DeleteVolume { volume: source.handle.clone() };
        Err(Step::Call(
            vec![self.options.tuning.call(operation, secret, ours.migrated)],
            Vec::new(),
        ))
    }
}

fn require_detached(volume: &Meta, cx: &mut Context) -> Plan {
    let Some(attachment) = cx.referrers::<Attachment>(cx.subject.clone())?.pop() else {
        return cx.catch_up(Kind::Attachment);
    };
    let message = format!("The volume is still attached to the node {}", attachment.node);
    Err(refuse(volume, Reason::Attached, message, cx))
}

/// A Secret that is gone, as with its namespace, must not keep the volume for ever.
fn deletion_secret(
    volume: &Meta,
    claim: &Key,
    release: &Release,
    cx: &mut Context,
) -> Plan<Option<Key>> {
    let secret = match &release.secret {
        Some(noted) => noted.clone(),
        None => {
            let class = cx.get::<StorageClass>(&Key::cluster_wide(&release.class))?;
            let Some(class) = class else { return Ok(None) };
            let names = Names { volume: volume.key.name(), claim, annotations: &Pairs::default() };
            names.secret(&class.parameters, Purpose::Provisioner).map_err(|cause| {
                let message = format!("Cannot use the StorageClass {}: {cause}", release.class);
                refuse(volume, Reason::Class, message, cx)
            })?
        }
    };
    let Some(secret) = secret else { return Ok(None) };
    Ok((cx.check_secret(&secret)? != Err(SecretError::Missing)).then_some(secret))
}

fn warning(volume: &Meta, message: String) -> Event {
    Event::new(ROLE, Kind::Volume, volume, Tone::Warning, FAILURE, message)
}

fn refuse(volume: &Meta, reason: Reason, message: String, cx: &mut Context) -> Step {
    cx.warn(warning(volume, message));
    reason.into()
}
