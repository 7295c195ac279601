//! Turns snapshot contents into calls to the driver.
//!
//! A create is bracketed by the content's marker, which is the only record that a snapshot may
//! exist before its handle is stored. A marked content is never let go, even when it is being
//! deleted, until the driver has given a handle or a final refusal.

mod calls;
mod memory;
mod reply;
mod writes;

use std::time::Duration;

use tracing::warn;

use self::{
    calls::{Prepared, Refusal},
    memory::Memory,
    writes::{assume_ready, delete_failure, record, refuse, set_marker, write_status},
};
use crate::{
    api::Feed,
    csi::{Call, CallResult, Capability, Driver},
    engine::{Assignment, Context, Election, Needs, Plan, Planner, Reason, Step, Tuning},
    roles::Role,
    time::Instant,
    views::{
        Kind,
        snapshot::{ContentSource, ContentStatus, Form, ONE_SOURCE, SnapshotContent},
    },
};

/// The flags and feature gates of the role.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub tuning: Tuning,
    /// `CSIVolumeGroupSnapshot`
    pub groups: bool,
    pub name_prefix: String,
    pub uuid_length: Option<usize>,
    pub group_name_prefix: String,
    pub group_uuid_length: Option<usize>,
    /// `--extra-create-metadata`
    pub extra_metadata: bool,
    /// The node, with `--node-deployment`.
    pub node: Option<String>,
    /// The longest pause between two looks at a snapshot that is not ready.
    pub poll_interval: Duration,
}

struct Snapshotter(Options);

/// What a call is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// To take the snapshot, or to ask again whether it is ready.
    Create,
    /// To learn the state of a snapshot that was taken some other way.
    Look,
    Delete,
}

impl Options {
    pub fn assignment(self, election: Option<Election>) -> Assignment {
        let role = (Role::Snapshotter, self.tuning);
        Assignment::new(Snapshotter(self), role, None, election)
    }
}

impl Planner for Snapshotter {
    type Memory = Memory;

    fn needs(&self, driver: &Driver) -> Result<Needs, &'static str> {
        if !driver.can(Capability::Snapshot) {
            return Err("the driver cannot take snapshots");
        }
        let feeds = |form: Form| [form.names().content, form.names().class].map(Feed::all);
        let groups = self.0.groups.then_some(Form::Group);
        Ok(Needs {
            subjects: groups
                .iter()
                .map(|_| Kind::GroupContent)
                .chain([Kind::SnapshotContent])
                .collect(),
            chores: Vec::new(),
            essential: feeds(Form::Single).into(),
            optional: groups.into_iter().flat_map(feeds).collect(),
        })
    }

    fn plan(&mut self, memory: &mut Memory, cx: &mut Context) -> Plan {
        let content = Form::of(cx.subject.kind).subject::<SnapshotContent>(cx)?;
        let Some(content) = content.filter(|content| self.serves(content, cx.driver)) else {
            cx.await_calls()?;
            if memory.may_hold_unrecorded_snapshot() {
                let content = &cx.subject.key;
                warn!(%content, "A content lost its finalizer during a create; its snapshot may be left in the driver");
            }
            return Ok(());
        };
        if let Some(call) = cx.calls.first() {
            // Upstream's controller can erase the marker, by writing back stale annotations.
            if calls::purpose(call) == Purpose::Create && content.status.handle.is_none() {
                set_marker(content, true, cx)?;
            }
            return cx.await_calls();
        }
        memory.digest(content, &self.0, cx.now.instant);
        record(memory, content, cx)?;

        // A marker that was just written stands for no call yet, but a content that is let go with
        // it could vanish late, during the create that a later plan makes on its account.
        let is_own_marker = cx.has_just_written() && !is_leaving(content);
        if volumes(content).is_none() || content.status.is_ready() {
            memory.is_unsure = false;
        } else if content.is_marked && !memory.is_unsure && !is_own_marker {
            // An earlier leader may since have finished its call, and even deleted the snapshot.
            cx.confirm(content.form.names().content, &content.meta.key)?;
            memory.is_unsure = true;
        }
        if memory.is_unsure {
            set_marker(content, true, cx)?;
        } else if is_leaving(content) {
            return self.finalize(memory, content, cx);
        }
        if !content.status.is_ready() {
            return self.refresh(memory, content, cx);
        }
        set_marker(content, false, cx)?;
        if content.meta.is_deleting { Err(Reason::SnapshotController.into()) } else { Ok(()) }
    }

    fn learn(&mut self, memory: &mut Memory, call: &Call, result: CallResult, _: Instant) {
        memory.hear(calls::purpose(call), result);
    }
}

impl Snapshotter {
    /// Without the finalizer, a content that is being deleted could vanish in the middle of a call.
    fn serves(&self, content: &SnapshotContent, driver: &Driver) -> bool {
        let is_held = content.meta.has_finalizer(content.form.names().content_finalizer);
        *content.driver == *driver.name
            && (self.0.node.is_none() || self.0.node == content.node)
            && (is_held || !content.meta.is_deleting)
    }

    /// Has the driver take the snapshot, or tell how far it has got.
    fn refresh(&self, memory: &mut Memory, content: &SnapshotContent, cx: &mut Context) -> Plan {
        let call = match (volumes(content), &content.source, &content.status.handle) {
            (Some(volumes), ..) => calls::create(&self.0, content, volumes, cx)?,
            (_, None, _) => Err(Refusal::invalid(ONE_SOURCE)),
            (_, Some(ContentSource::Existing { handle, .. }), _) | (.., Some(handle)) => {
                if content.form == Form::Single && !cx.driver.can(Capability::ListSnapshots) {
                    return assume_ready(content, handle, cx);
                }
                calls::look(&self.0, content, handle, cx)?
            }
            (.., None) => return Err(Reason::Group.into()),
        };
        let purpose = if volumes(content).is_some() { Purpose::Create } else { Purpose::Look };
        send(call, purpose, memory, content, cx)
    }

    fn finalize(&self, memory: &mut Memory, content: &SnapshotContent, cx: &mut Context) -> Plan {
        let names = content.form.names();
        cx.act_as(Role::Snapshotter, delete_failure(content));
        if memory.is_gone {
            // Another's finalizer keeps the content, which must not go on showing a dead handle.
            if content.meta.finalizers().count() > 1 {
                write_status(content, &ContentStatus::default(), cx)?;
            }
        } else if content.is_disposable && !is_member(content) {
            let handle = match (&content.status.handle, &content.source) {
                (Some(handle), _) => Some(handle),
                // Only the driver can tell whether it is part of a group, so it is asked first.
                (_, Some(ContentSource::Existing { .. })) if !memory.cannot_look => {
                    return self.refresh(memory, content, cx);
                }
                (_, Some(ContentSource::Existing { handle, .. })) => Some(handle),
                _ => None,
            };
            if let Some(handle) = handle {
                let call = calls::delete(&self.0, content, handle);
                return send(call, Purpose::Delete, memory, content, cx);
            }
        }
        let patch = content.meta.finalizer_patch(&[], &[names.content_finalizer]);
        cx.patch(names.content, &content.meta, patch)
    }
}

/// The volumes, if it is ours to take the snapshot.
fn volumes(content: &SnapshotContent) -> Option<&[String]> {
    match &content.source {
        Some(ContentSource::Volumes(volumes)) if !is_member(content) => Some(volumes),
        _ => None,
    }
}

/// Whether the snapshot is taken and deleted only along with its group.
fn is_member(content: &SnapshotContent) -> bool {
    content.is_member || content.status.group.is_some()
}

/// Whether it is being deleted, and no snapshot object can still count on it.
fn is_leaving(content: &SnapshotContent) -> bool {
    let is_stray = content.snapshot_uid.is_none()
        && (content.is_pre_provisioned() || content.status.handle.is_none());
    content.meta.is_deleting && (content.is_released || is_stray)
}

fn send(
    call: Prepared,
    purpose: Purpose,
    memory: &mut Memory,
    content: &SnapshotContent,
    cx: &mut Context,
) -> Plan {
    let call = match call {
        Ok(call) => call,
        Err(refusal) => return refuse(refusal, purpose, content, cx),
    };
    memory.await_turn(&call, is_leaving(content), cx.now.instant)?;
    cx.worker(Role::Snapshotter)?;
    // Without its Secret the call fails before it leaves, and needs no marker.
    let secret = call.secret.as_ref().map(|secret| cx.check_secret(secret)).transpose()?;
    let may_take = purpose == Purpose::Create && content.status.handle.is_none();
    if may_take && secret.is_none_or(|secret| secret.is_ok()) {
        set_marker(content, true, cx)?;
    }
    cx.confirm(content.form.names().content, &content.meta.key)?;
    Err(Step::Call(vec![call], Vec::new()))
}
