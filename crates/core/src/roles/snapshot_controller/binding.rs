//! The life of a snapshot until it is ready: it gets a content, and then that content's status.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    Memory, Options, ROLE, claims, content_key, dynamic_key, event,
    fault::{Attempt, Cause, Stop},
    members,
    order::Order,
    protect,
};
use crate::{
    engine::{Context, Plan, Reason, Step, Tone},
    quantity::Quantity,
    views::{
        Key, Kind,
        snapshot::{
            ContentStatus, Form, ONE_SOURCE, Snapshot, SnapshotContent, SnapshotSource,
            SnapshotStatus,
        },
    },
};

/// A status that tells only the content's name is put off for this long. Most drivers answer
/// sooner, and one write then does for two.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn fulfil(
    options: &Options,
    snapshot: &Snapshot,
    memory: &mut Memory,
    cx: &mut Context,
) -> Attempt {
    let invalid = || Cause::Invalid.because(ONE_SOURCE);
    let (source, key) = (snapshot.source.as_ref().ok_or_else(invalid)?, content_key(snapshot));
    let Some(content) = snapshot.form.get::<SnapshotContent>(cx, &key)? else {
        return create(options, snapshot, source, &key, memory, cx);
    };
    check_match(snapshot, content)?;
    protect(snapshot, content.is_disposable, None, cx)?;
    bind(snapshot, content, cx)?;
    let bound_at = memory.meet(content, cx.now.instant);
    if std::mem::take(&mut memory.is_creating) {
        let reason = snapshot.form.pick("CreatingSnapshot", "CreatingGroupSnapshot");
        let message = format!("Waiting for {} to take it", content.driver);
        cx.emit(event(snapshot, Tone::Progress, reason, message));
    }

    let mut is_whole = true;
    if !snapshot.status.is_ready() {
        match snapshot.form {
            Form::Group => is_whole = members::create_all(snapshot, content, cx)?,
            Form::Single if snapshot.is_member() => members::fill(options, snapshot, content, cx)?,
            Form::Single if content.status.is_ready() => {}
            Form::Single => claims::hold(snapshot, cx)?,
        }
    }
    let has_news = content.status != ContentStatus::default() || snapshot.status.error.is_some();
    if !has_news && !snapshot.status.is_ready() && cx.now.instant < bound_at + PATIENCE {
        return Err(Step::Wait(Reason::Content.until(bound_at + PATIENCE)).into());
    }
    let mut status = mirror(snapshot, content, is_whole);
    if status.group.is_none() {
        status.group = members::group_of(options, snapshot, content, cx)?;
    }
    write_status(snapshot, &status, cx)?;
    match content.status {
        _ if status.is_ready() => Ok(members::adopt(options, snapshot, cx)?),
        ContentStatus { handle: Some(_), error: None, .. } => Err(Reason::NotReady.into()),
        _ => Err(Reason::Content.into()),
    }
}

/// Whether a snapshot without a content is to get a new one. One that has been taken never is,
/// since that would put today's data under the old time.
pub fn may_be_taken(snapshot: &Snapshot) -> bool {
    let status = &snapshot.status;
    !status.is_ready() && status.created.is_none() && content_key(snapshot) == dynamic_key(snapshot)
}

pub fn write_status(snapshot: &Snapshot, status: &SnapshotStatus, cx: &mut Context) -> Plan {
    let form = snapshot.form;
    cx.act_as(ROLE, form.pick("SnapshotStatusUpdateFailed", "GroupSnapshotStatusUpdateFailed"));
    cx.patch_status(form.names().snapshot, &snapshot.meta, snapshot.status_patch(status))
}

fn create(
    options: &Options,
    snapshot: &Snapshot,
    source: &SnapshotSource,
    key: &Key,
    memory: &mut Memory,
    cx: &mut Context,
) -> Attempt {
    let (form, names) = (snapshot.form, snapshot.form.names());
    let content = match source {
        _ if snapshot.is_member() && snapshot.status.created.is_none() => {
            members::content(options, snapshot, cx)?
        }
        SnapshotSource::Claim(claim) if may_be_taken(snapshot) => {
            let order = Order::for_claim(snapshot, claim, cx)?;
            let content = prepare(options, snapshot, &order, memory, cx)?;
            // If it had the finalizer already, nothing has shown that it is still that claim.
            cx.confirm(Kind::Claim, claim)?;
            content
        }
        SnapshotSource::Claims(selector) if may_be_taken(snapshot) => {
            let order = Order::for_selector(snapshot, selector, cx)?;
            prepare(options, snapshot, &order, memory, cx)?
        }
        _ => return Err(Cause::MissingContent.blame(names.content, key, "does not exist")),
    };
    // A content that is made for a snapshot that has gone would never be deleted.
    cx.confirm(names.snapshot, &snapshot.meta.key)?;
    cx.act_as(ROLE, form.pick("CreateSnapshotContentFailed", "CreateGroupSnapshotContentFailed"));
    Err(Stop::Step(cx.create(names.content, key, content)))
}

/// Puts the finalizers in place, and gives the content to create.
fn prepare(
    options: &Options,
    snapshot: &Snapshot,
    order: &Order,
    memory: &mut Memory,
    cx: &mut Context,
) -> Plan<Value> {
    protect(snapshot, order.class.is_disposable, Some(&order.class.meta.key), cx)?;
    claims::hold(snapshot, cx)?;
    memory.is_creating = true;
    order.content(options, snapshot, cx)
}

fn check_match(snapshot: &Snapshot, content: &SnapshotContent) -> Attempt {
    let may_be_bound = content.snapshot == snapshot.meta.key
        && content.snapshot_uid.is_none()
        && (snapshot.is_pre_provisioned() || snapshot.is_member());
    let (cause, fault) = match (snapshot.is_pre_provisioned(), content.is_pre_provisioned()) {
        (true, false) => (Cause::DynamicContent, "is not pre-provisioned"),
        (false, true) => (Cause::StaticContent, "is pre-provisioned"),
        _ if content.is_bound_to(snapshot) => return Ok(()),
        _ if may_be_bound && content.meta.is_deleting => {
            (Cause::LeavingContent, "is being deleted")
        }
        _ if may_be_bound => return Ok(()),
        _ if snapshot.status.created.is_some() => (Cause::StolenContent, "no longer points back"),
        _ => (Cause::ForeignContent, "is for another snapshot"),
    };
    Err(cause.blame(snapshot.form.names().content, &content.meta.key, fault))
}

fn bind(snapshot: &Snapshot, content: &SnapshotContent, cx: &mut Context) -> Plan {
    let (form, names) = (snapshot.form, snapshot.form.names());
    if content.is_bound_to(snapshot) && (!content.is_released || content.meta.is_deleting) {
        return Ok(());
    }
    cx.confirm(names.snapshot, &snapshot.meta.key)?;
    let mut patch =
        content.meta.finalizer_patch(&[names.content_finalizer], &[]).unwrap_or_default();
    patch["spec"][names.ref_field]["uid"] = json!(snapshot.meta.uid);
    // A group's class cannot be changed.
    if let Some(class) =
        snapshot.class.as_ref().filter(|_| form == Form::Single || content.class.is_none())
    {
        patch["spec"][names.class_field] = class.name().into();
    }
    // A release from an earlier snapshot would let a stray delete destroy this one's data.
    if content.is_released {
        patch["metadata"]["annotations"] = json!({names.release: null});
    }
    cx.act_as(ROLE, form.pick("SnapshotBindFailed", "GroupSnapshotBindFailed"));
    cx.patch(names.content, &content.meta, Some(patch))
}

/// `is_whole` is false for a group whose members are not all ready.
fn mirror(snapshot: &Snapshot, content: &SnapshotContent, is_whole: bool) -> SnapshotStatus {
    let (old, new) = (&snapshot.status, &content.status);
    let is_ready = old.is_ready() || (new.is_ready() && is_whole);
    let size = new.bytes.filter(|bytes| *bytes >= 0).map(Quantity::from_bytes);
    SnapshotStatus {
        content: Some(content.meta.key.clone()),
        created: old.created.or(new.created),
        size: old.size.filter(|size| size.bytes() > 0).or(size).or(old.size),
        ready: Some(is_ready),
        error: new.error.clone().filter(|error| !is_ready && !error.message.is_empty()),
        group: old.group.clone(),
    }
}
