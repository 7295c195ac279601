//! The plan for a terminating attachment. The finalizer decides, whatever `attached` says.

use super::case::{Case, Memory};
use crate::{
    csi::{Capability, Operation},
    engine::{Context, Plan, Reason, Step, Tone},
    roles::Role,
    views::Kind,
};

pub fn plan(case: &Case, memory: &mut Memory, cx: &mut Context) -> Plan {
    cx.act_as(Role::Attacher, "DetachFailed");
    if !memory.is_detached {
        let has_begun = memory.is_disputed || !memory.unpublished.is_empty();
        if !has_begun && !case.meta().has_finalizer(&case.finalizer) {
            return Ok(());
        }
        case.record_failure(memory, cx)?;
        unpublish(case, memory, cx)?;
        memory.is_detached = true;
        let message = format!("Detached from {}", case.attachment.node);
        cx.emit(case.event(Tone::Outcome, "Detached", message));
    }
    // This usually ends the object. Were the status first, a successor would unpublish again.
    let patch = case.meta().finalizer_patch(&[], &[&case.finalizer]);
    cx.patch(Kind::Attachment, case.meta(), patch)?;
    case.set_status(cx, |status| {
        (status.attached, status.detach_error) = (false, None);
        status.context.clear();
    })
}

/// Passes once the driver has taken the volume from every ID that the node has had.
fn unpublish(case: &Case, memory: &mut Memory, cx: &mut Context) -> Plan {
    if !cx.driver.can(Capability::Publish) {
        let cause = format!(
            "the driver no longer has PUBLISH_UNPUBLISH_VOLUME; restore that, or detach the volume \
             by hand and remove the finalizer {}",
            case.finalizer
        );
        return case.refuse(Reason::Unavailable, cause, cx);
    }
    let current = case.node_id(cx)?;
    let mut node_ids = case.ours.node_ids.iter().map(String::as_str).chain(current);
    let Some(node_id) = node_ids.find(|id| !memory.unpublished.iter().any(|done| done == id))
    else {
        return if memory.unpublished.is_empty() { case.await_node(cx) } else { Ok(()) };
    };
    memory.is_for_old_node = current.is_some_and(|current| current != node_id);
    let (source, volume) = case.volume(cx)?;
    let operation = Operation::Unpublish { volume: source.handle.clone(), node: node_id.into() };
    let call = case.call(operation, source, volume);
    case.take_turn(&call, &source.handle, memory, cx)?;
    // The name comes back with the volume, and the new attachment's disk is in use.
    cx.confirm(Kind::Attachment, &case.meta().key)?;
    Err(Step::Call(vec![call], Vec::new()))
}
