//! The finalizers that keep a snapshot or a claim until its copies are made.
//!
//! One is added only for an entry of the journal, and removed when no entry and no pending claim
//! needs it, however the attempt ended.

use super::{Chore, Memory, Provisioner};
use crate::{
    engine::{Context, Plan, Reason, Step, Wait},
    views::{
        Claim, Key, Kind, Meta, Ref, Volume,
        snapshot::{Snapshot, SnapshotContent, names::RESTORE_FINALIZER},
    },
};

pub const CLONE_FINALIZER: &str = "provisioner.storage.kubernetes.io/cloning-protection";

/// A source that we hold may be copied even while it is being deleted.
pub fn is_going(source: &Meta, finalizer: &str) -> bool {
    source.is_deleting && !source.has_finalizer(finalizer)
}

/// The subject that removes a source's finalizer.
pub fn releaser(source: Ref) -> Ref {
    match source.kind {
        Kind::Snapshot => Chore::Release.about(&source.key.to_string()),
        _ => source,
    }
}

/// Passes once the source has its finalizer. Tells whether it is still there to be copied.
pub fn protect(source: &Ref, cx: &Context) -> Plan<bool> {
    let (meta, finalizer) = match source.kind {
        Kind::Snapshot => (cx.read::<Snapshot>(&source.key)?.map(|s| s.meta), RESTORE_FINALIZER),
        _ => (cx.read::<Claim>(&source.key)?.map(|claim| claim.meta), CLONE_FINALIZER),
    };
    let Some(meta) = meta.filter(|meta| !is_going(meta, finalizer)) else { return Ok(false) };
    let update = cx.update(source.kind, &meta, meta.finalizer_patch(&[finalizer], &[]));
    match source.kind {
        // Older roles cannot update snapshots.
        Kind::Snapshot => _ = cx.unless_denied(update)?,
        _ => update?,
    }
    Ok(true)
}

impl Provisioner {
    pub(super) fn release_claim(&mut self, claim: &Claim, cx: &mut Context) -> Plan {
        let meta = &claim.meta;
        if !meta.is_deleting || !meta.has_finalizer(CLONE_FINALIZER) {
            return Ok(());
        }
        // Only its own driver's provisioner knows whether a copy is still being made.
        let volume = claim.bound_to.as_ref().map(|key| cx.get::<Volume>(key)).transpose()?;
        if volume.flatten().is_some_and(|volume| volume.ours.is_none()) {
            return Ok(());
        }
        self.await_copies(cx.subject, cx)?;
        cx.update(Kind::Claim, meta, meta.finalizer_patch(&[], &[CLONE_FINALIZER]))
    }

    pub(super) fn release_snapshot(&mut self, name: &str, cx: &mut Context) -> Plan {
        let Some((namespace, name)) = name.split_once('/') else { return Ok(()) };
        let key = Key::new(namespace, name);
        self.await_copies(&Ref::new(Kind::Snapshot, &key), cx)?;
        let snapshot = cx.read::<Snapshot>(&key)?;
        let Some(Snapshot { meta, status, .. }) =
            snapshot.filter(|s| s.meta.has_finalizer(RESTORE_FINALIZER))
        else {
            return Ok(());
        };
        let content = status.content.map(|key| cx.read::<SnapshotContent>(&key)).transpose()?;
        if content.flatten().is_some_and(|content| *content.driver != *cx.driver.name) {
            return Ok(());
        }
        cx.update(Kind::Snapshot, &meta, meta.finalizer_patch(&[], &[RESTORE_FINALIZER]))
    }

    /// A claim in another namespace holds a source only through an entry, for which it needs leave.
    fn await_copies(&mut self, source: &Ref, cx: &mut Context) -> Plan {
        self.journal.require(cx)?;
        let is_neighbour = |claim: &Claim| claim.meta.key.namespace() == source.key.namespace();
        let is_wanted = cx.each_referrer::<Claim>(source.clone())?.any(is_neighbour);
        if is_wanted || self.journal.uses(source) { Err(Reason::Restore.into()) } else { Ok(()) }
    }

    /// Finds the finalizers that an earlier process left. Snapshots are watched only for the moment.
    pub(super) fn sweep(&mut self, memory: &mut Memory, cx: &mut Context) -> Plan {
        let now = cx.now.instant;
        if memory.pace.pause(now).is_none() {
            match cx.all::<Snapshot>() {
                Ok(all) => {
                    let held =
                        all.filter(|snapshot| snapshot.meta.has_finalizer(RESTORE_FINALIZER));
                    held.for_each(|held| {
                        cx.wake(releaser(Ref::new(Kind::Snapshot, &held.meta.key)))
                    });
                }
                Err(Step::Wait(Wait { reason: Reason::Unavailable, .. })) => {}
                Err(step) => return Err(step),
            }
            memory.pace.hold_until(now + self.options.sweep_interval);
            // The next plan reads nothing, which ends the watch.
            cx.wake(cx.subject.clone());
        }
        cx.keep_pace(memory.pace, Reason::Schedule)
    }
}
