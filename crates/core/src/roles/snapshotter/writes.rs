//! What is written on a content, and the warnings that go with it.

use serde_json::json;

use super::{Purpose, calls::Refusal, memory::Memory};
use crate::{
    engine::{Context, Event, Plan, Tone},
    roles::Role,
    views::snapshot::{ContentStatus, Failure, SnapshotContent, nanoseconds},
};

/// Writes what the last call has shown. The status comes first, since the marker stands in for it.
pub fn record(memory: &mut Memory, content: &SnapshotContent, cx: &mut Context) -> Plan {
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

/// Says why no call is made, and waits until that changes.
pub fn refuse(
    Refusal(reason, cause): Refusal,
    purpose: Purpose,
    content: &SnapshotContent,
    cx: &mut Context,
) -> Plan {
    let warning = warning(content, purpose, content.status.handle.is_none(), &cause);
    if purpose != Purpose::Delete {
        write_status(content, &failed(content.status.clone(), &warning.1, cx), cx)?;
    }
    cx.warn(event(content, warning));
    Err(reason.into())
}

/// For a driver that cannot be asked.
pub fn assume_ready(content: &SnapshotContent, handle: &str, cx: &mut Context) -> Plan {
    let (handle, created) = (Some(handle.into()), Some(nanoseconds(Some(cx.now.wall))));
    let found = ContentStatus { handle, created, ready: Some(true), ..ContentStatus::default() };
    let mut status = content.status.clone();
    status.advance(&found);
    write_status(content, &status, cx)
}

/// The marker comes with the finalizer, which upstream's controller adds only some time later.
pub fn set_marker(content: &SnapshotContent, is_wanted: bool, cx: &Context) -> Plan {
    let names = content.form.names();
    let needed = is_wanted.then_some(names.content_finalizer);
    let mut patch = content.meta.finalizer_patch(needed.as_slice(), &[]);
    if content.is_marked != is_wanted {
        patch.get_or_insert_default()["metadata"]["annotations"] =
            json!({names.marker: is_wanted.then_some("yes")});
    }
    cx.patch(names.content, &content.meta, patch)
}

pub fn write_status(content: &SnapshotContent, status: &ContentStatus, cx: &Context) -> Plan {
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

pub fn delete_failure(content: &SnapshotContent) -> &'static str {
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
