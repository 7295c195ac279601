//! Keeps a claim alive while a snapshot is being taken of it.
//!
//! Each snapshot adds the finalizer for itself. Its removal is decided for the claim, from all of
//! its snapshots, so that none leaves it to another.

use super::{ROLE, binding::may_be_taken, content_key, fault::Stop, order::Order};
use crate::{
    engine::{Context, Plan},
    views::{
        Claim, Kind, Ref,
        snapshot::{Snapshot, SnapshotContent, SnapshotSource, names::CLAIM_FINALIZER},
    },
};

pub fn source<'a>(snapshot: &Snapshot, cx: &mut Context<'a>) -> Plan<Option<&'a Claim>> {
    match &snapshot.source {
        Some(SnapshotSource::Claim(key)) => cx.get(key),
        _ => Ok(None),
    }
}

pub fn hold(snapshot: &Snapshot, cx: &mut Context) -> Plan {
    let claim = source(snapshot, cx)?.filter(|claim| !claim.meta.is_deleting);
    claim.map_or(Ok(()), |claim| change(claim, &[CLAIM_FINALIZER], &[], cx))
}

pub fn release(claim: &Claim, cx: &mut Context) -> Plan {
    if !claim.meta.has_finalizer(CLAIM_FINALIZER) {
        return Ok(());
    }
    for snapshot in cx.referrers::<Snapshot>(Ref::new(Kind::Claim, &claim.meta.key))? {
        if needs(snapshot, claim, cx)? {
            return Ok(());
        }
    }
    if cx.subject.kind == Kind::Claim && !claim.meta.is_deleting {
        cx.after_others()?;
    }
    change(claim, &[], &[CLAIM_FINALIZER], cx)
}

fn change(claim: &Claim, add: &[&str], remove: &[&str], cx: &mut Context) -> Plan {
    cx.act_as(ROLE, "ErrorPVCFinalizer");
    cx.update(Kind::Claim, &claim.meta, claim.meta.finalizer_patch(add, remove))
}

/// Whether a snapshot that is being deleted waits for its content. It waits for one that is
/// retained only while the driver may be reading the volume.
pub fn is_awaited(content: &SnapshotContent) -> bool {
    content.is_disposable || (content.is_marked && content.status.handle.is_none())
}

/// Whether the driver may yet read the volume for this snapshot.
fn needs(snapshot: &Snapshot, claim: &Claim, cx: &mut Context) -> Plan<bool> {
    if snapshot.status.is_ready() || snapshot.is_member() {
        return Ok(false);
    }
    let is_going = snapshot.meta.is_deleting;
    match cx.get::<SnapshotContent>(&content_key(snapshot))? {
        Some(content) => Ok(content.is_bound_to(snapshot)
            && (!is_going || (is_awaited(content) && !content.status.is_ready()))),
        None if is_going || !may_be_taken(snapshot) => Ok(false),
        None => match Order::for_claim(snapshot, &claim.meta.key, cx) {
            Err(Stop::Step(step)) => Err(step),
            order => Ok(order.is_ok()),
        },
    }
}
