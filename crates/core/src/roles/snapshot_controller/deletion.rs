//! Lets a snapshot go: after its restores, and after its content if the policy is `Delete`.

use serde_json::json;

use super::{Memory, Options, ROLE, claims, content_key, event, finalizers, members};
use crate::{
    engine::{Context, Plan, Reason, Tone},
    views::{
        Claim, Kind, Ref,
        snapshot::{Form, Snapshot, SnapshotContent, names},
    },
};

const PENDING: &str = "SnapshotDeletePending";

/// Whether it has a finalizer of ours. Without one, nothing was done for it or all has been undone.
pub fn is_held(snapshot: &Snapshot) -> bool {
    ours(snapshot.form).iter().any(|finalizer| snapshot.meta.has_finalizer(finalizer))
}

pub fn finalize(
    options: &Options,
    snapshot: &Snapshot,
    memory: &mut Memory,
    cx: &mut Context,
) -> Plan {
    if !is_held(snapshot) {
        return Ok(());
    }
    let (form, names, key) = (snapshot.form, snapshot.form.names(), content_key(snapshot));
    let found = form.get::<SnapshotContent>(cx, &key)?;
    let content = found.filter(|content| content.is_bound_to(snapshot));
    let members = members::of(snapshot, content, cx)?;
    if content.is_some_and(|content| !(content.is_released && content.meta.is_deleting)) {
        for part in form.pick(&[snapshot][..], &members) {
            await_restores(snapshot, part, cx)?;
        }
    }
    if let Some(group) = members::living_group(options, snapshot, cx)? {
        if !group.meta.is_deleting {
            let message = format!("It goes only with its group snapshot {}", group.meta.key);
            cx.warn(event(snapshot, Tone::Warning, PENDING, message));
        }
        return Err(Reason::Group.into());
    }
    // The members go first, so that no restore can start between the check and the release.
    cx.act_as(ROLE, "SnapshotDeleteError");
    members.iter().try_for_each(|member| cx.delete(Kind::Snapshot, &member.meta))?;

    if let Some(content) = content {
        memory.meet(content, cx.now.instant);
        let failure =
            form.pick("SnapshotContentObjectDeleteError", "GroupSnapshotContentObjectDeleteError");
        cx.act_as(ROLE, failure);
        // Upstream's controller adds the finalizer late, and without it nothing deletes the data.
        let needed = (!content.meta.is_deleting).then_some(names.content_finalizer);
        let mut patch = content.meta.finalizer_patch(needed.as_slice(), &[]);
        if !content.is_released {
            patch.get_or_insert_default()["metadata"]["annotations"] =
                json!({names.release: "yes"});
        }
        cx.patch(names.content, &content.meta, patch)?;
        if content.is_disposable {
            cx.delete(names.content, &content.meta)?;
        }
        if claims::is_awaited(content) {
            return Err(Reason::Content.into());
        }
    }
    // Only a content that we have watched go is sure not to be waiting for its release.
    if found.is_some() || memory.bound_at.is_none() {
        cx.confirm(names.content, &key)?;
    }
    claims::source(snapshot, cx)?.map_or(Ok(()), |claim| claims::release(claim, cx))?;
    cx.act_as(ROLE, form.pick("SnapshotFinalizerError", "GroupSnapshotFinalizerError"));
    cx.patch(names.snapshot, &snapshot.meta, snapshot.meta.finalizer_patch(&[], &ours(form)))
}

fn ours(form: Form) -> Vec<&'static str> {
    [finalizers(form, true), vec![names::MEMBER_FINALIZER]].concat()
}

/// `part` is the subject itself, or one of its members.
fn await_restores(subject: &Snapshot, part: &Snapshot, cx: &mut Context) -> Plan {
    let key = &part.meta.key;
    let claims = cx.referrers::<Claim>(Ref::new(Kind::Snapshot, key))?;
    // A claim in another namespace counts only once the provisioner has seen its grant.
    let restorer = match claims.iter().find(|claim| claim.meta.key.namespace() == key.namespace()) {
        Some(claim) => format!("the pending claim {}", claim.meta.key),
        None if part.meta.has_finalizer(names::RESTORE_FINALIZER) => {
            format!("the provisioner, whose finalizer is {}", names::RESTORE_FINALIZER)
        }
        None => return Ok(()),
    };
    let message = format!("The snapshot {key} is kept for a restore by {restorer}");
    cx.warn(event(subject, Tone::Warning, PENDING, message));
    Err(Reason::Restore.into())
}
