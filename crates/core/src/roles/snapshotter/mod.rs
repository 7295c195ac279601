//! Turns snapshot contents into calls to the driver.
//!
//! A create is bracketed by the content's marker, which is the only record that a snapshot may
//! exist before its handle is stored. A marked content is never let go, even when it is being
//! deleted, until the driver has given a handle or a final refusal.

mod calls;
mod memory;
mod reply;

use std::time::Duration;

use serde_json::json;
use tracing::warn;

use self::{calls::Refusal, memory::Memory};
use crate::{
    api::Feed,
    csi::{Call, CallResult, Capability, Driver},
    engine::{
        Assignment, Context, Election, Event, Needs, Plan, Planner, Reason, Step, Tone, Tuning,
    },
    roles::Role,
    time::Instant,
    views::{
        Kind,
        snapshot::{ContentSource, ContentStatus, Failure, Form, SnapshotContent, nanoseconds},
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

        memory.is_unsure |= content.is_marked && !cx.has_just_written();
        memory.is_unsure &= volumes(content).is_some() && !content.status.is_ready();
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
            (_, None, _) => Err(Refusal::invalid("spec.source must have exactly one field set")),
            (_, Some(ContentSource::Existing { handle, .. }), _) | (.., Some(handle)) => {
                if content.form == Form::Single && !cx.driver.can(Capability::ListSnapshots) {
                    return assume_ready(content, handle, cx);
                }
                calls::look(&self.0, content, handle, cx)?
            }
            (.., None) => return Err(Reason::Group.into()),
        };
        match call {
            Ok(call) => send(call, memory, content, cx),
            Err(Refusal(reason, cause)) => {
                let purpose =
                    if volumes(content).is_some() { Purpose::Create } else { Purpose::Look };
                let warning = warning(content, purpose, content.status.handle.is_none(), &cause);
                let status = failed(content.status.clone(), &warning.1, cx);
                write_status(content, &status, cx)?;
                cx.warn(event(content, warning));
                Err(reason.into())
            }
        }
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
            match &content.status.handle {
                Some(handle) => match calls::delete(&self.0, content, handle) {
                    Ok(call) => return send(call, memory, content, cx),
                    Err(Refusal(reason, cause)) => {
                        cx.warn(event(content, warning(content, Purpose::Delete, false, &cause)));
                        return Err(reason.into());
                    }
                },
                // Only the driver can tell whether it is part of a group.
                None if content.is_pre_provisioned() => return self.refresh(memory, content, cx),
                None => {}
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

fn send(call: Call, memory: &mut Memory, content: &SnapshotContent, cx: &mut Context) -> Plan {
    memory.await_turn(&call, is_leaving(content), cx.now.instant)?;
    cx.worker(Role::Snapshotter)?;
    // Without its Secret the call fails before it leaves, and needs no marker.
    let secret = call.secret.as_ref().map(|secret| cx.check_secret(secret)).transpose()?;
    let may_take = calls::purpose(&call) == Purpose::Create && content.status.handle.is_none();
    if may_take && secret.is_none_or(|secret| secret.is_ok()) {
        set_marker(content, true, cx)?;
    }
    cx.confirm(content.form.names().content, &content.meta.key)?;
    Err(Step::Call(vec![call], Vec::new()))
}

/// Writes what the last call has shown. The status comes first, since the marker stands in for it.
fn record(memory: &mut Memory, content: &SnapshotContent, cx: &mut Context) -> Plan {
    let Some(report) = &memory.report else { return Ok(()) };
    let mut status = content.status.clone();
    report.found.iter().for_each(|found| status.advance(found));
    let warning = report.fault.as_ref();
    let warning =
        warning.map(|cause| self::warning(content, report.purpose, report.is_first, cause));
    if let Some((_, message)) = warning.as_ref().filter(|_| report.purpose != Purpose::Delete) {
        status = failed(status, message, cx);
    }
    write_status(content, &status, cx)?;
    if report.purpose == Purpose::Create {
        set_marker(content, memory.is_unsure, cx)?;
    }
    warning.into_iter().for_each(|warning| cx.emit(event(content, warning)));
    memory.report = None;
    Ok(())
}

/// For a driver that cannot be asked.
fn assume_ready(content: &SnapshotContent, handle: &str, cx: &mut Context) -> Plan {
    let (handle, created) = (Some(handle.into()), Some(nanoseconds(Some(cx.now.wall))));
    let found = ContentStatus { handle, created, ready: Some(true), ..ContentStatus::default() };
    let mut status = content.status.clone();
    status.advance(&found);
    write_status(content, &status, cx)
}

/// The marker comes with the finalizer, which upstream's controller adds only some time later.
fn set_marker(content: &SnapshotContent, is_wanted: bool, cx: &Context) -> Plan {
    let names = content.form.names();
    let needed = is_wanted.then_some(names.content_finalizer);
    let mut patch = content.meta.finalizer_patch(needed.as_slice(), &[]);
    if content.is_marked != is_wanted {
        patch.get_or_insert_default()["metadata"]["annotations"] =
            json!({names.marker: is_wanted.then_some("yes")});
    }
    cx.patch(names.content, &content.meta, patch)
}

fn write_status(content: &SnapshotContent, status: &ContentStatus, cx: &Context) -> Plan {
    cx.patch_status(content.form.names().content, &content.meta, content.status_patch(status))
}

/// Upstream's controller notices an error only if `readyToUse` comes with it.
fn failed(status: ContentStatus, message: &str, cx: &Context) -> ContentStatus {
    match status.is_ready() {
        true => status,
        false => ContentStatus {
            ready: Some(false),
            error: Some(Failure::new(message, cx.now)),
            ..status
        },
    }
}

fn delete_failure(content: &SnapshotContent) -> &'static str {
    content.form.pick("SnapshotDeleteError", "GroupSnapshotDeleteError")
}

/// A reason and a message.
type Warning = (&'static str, String);

fn warning(content: &SnapshotContent, purpose: Purpose, is_first: bool, cause: &str) -> Warning {
    let form = content.form;
    let reason = match purpose {
        Purpose::Delete => delete_failure(content),
        Purpose::Create if is_first => {
            form.pick("SnapshotCreationFailed", "GroupSnapshotCreationFailed")
        }
        _ => form.pick(
            "SnapshotContentCheckandUpdateFailed",
            "GroupSnapshotContentCheckandUpdateFailed",
        ),
    };
    let verb = match purpose {
        Purpose::Create => "create",
        Purpose::Look => "check",
        Purpose::Delete => "delete",
    };
    (reason, format!("Failed to {verb} the {}: {cause}", form.names().noun))
}

fn event(content: &SnapshotContent, (reason, message): Warning) -> Event {
    let kind = content.form.names().content;
    Event::new(Role::Snapshotter, kind, &content.meta, Tone::Warning, reason, message)
}
