//! The plan for a live attachment. It never unpublishes, and never sets `attached` to false.

use super::{
    case::{Case, Memory},
    listing,
};
use crate::{
    csi::{Capability, Operation, Parameters},
    engine::{Context, Plan, Reason, Step, Tone},
    views::{Kind, Source},
};

pub fn plan(case: &Case, memory: &mut Memory, cx: &mut Context) -> Plan {
    let is_attached = case.ours.status.attached;
    if let Some((node_id, context)) = &memory.published {
        // Someone may have removed the finalizer during the call.
        claim_node(case, node_id, cx)?;
        mark_attached(case, context, cx)?;
        let message = format!("Attached to {}", case.attachment.node);
        cx.emit(case.event(Tone::Outcome, "Attached", message));
        *memory = Memory::default();
    }
    if !cx.driver.can(Capability::Publish) {
        return if is_attached { Ok(()) } else { mark_attached(case, &Parameters::new(), cx) };
    }
    // An error beside `attached` is a repair that failed, perhaps in another process.
    let is_ailing = case.ours.status.attach_error.is_some() && listing::is_offered(cx.driver);
    if is_attached && !memory.is_disputed && !is_ailing {
        // A failure that is still to be recorded came from a view that lagged.
        *memory = Memory::default();
        return check_node(case, cx);
    }
    case.record_failure(memory, cx)?;

    let (source, volume) = case.volume(cx)?;
    if let Some(volume) = volume.filter(|volume| volume.meta.is_deleting) {
        let cause = format!("PersistentVolume {} is marked for deletion", volume.meta.key);
        return case.refuse(Reason::Volume, cause, cx);
    }
    let Some(node_id) = case.node_id(cx)? else { return case.await_node(cx) };
    let call = case.call(publish(case, source, node_id, cx)?, source, volume);
    case.take_turn(&call, &source.handle, memory, cx)?;
    if let Some(volume) = volume {
        // The detach will need its handle and its Secret.
        let patch = volume.meta.finalizer_patch(&[&case.finalizer], &[]);
        cx.patch(Kind::Volume, &volume.meta, patch)?;
    }
    claim_node(case, node_id, cx)?;
    // A publish for an attachment that is already gone would never be undone.
    cx.confirm(Kind::Attachment, &case.meta().key)?;
    Err(Step::Call(vec![call], Vec::new()))
}

fn publish(case: &Case, source: &Source, node_id: &str, cx: &mut Context) -> Plan<Operation> {
    let mut capability = match source.capability(cx.driver) {
        Ok(capability) => capability,
        Err(cause) => return case.refuse(Reason::Invalid, format!("the volume's {cause}"), cx),
    };
    if let Some(mount) = capability.mount.as_mut().filter(|mount| mount.fs_type.is_empty()) {
        mount.fs_type.clone_from(&case.options.default_fs_type);
    }
    Ok(Operation::Publish {
        volume: source.handle.clone(),
        node: node_id.into(),
        capability,
        is_read_only: source.is_read_only && cx.driver.can(Capability::PublishReadOnly),
        context: source.context.to_map(),
    })
}

/// Records that the node may have the volume, and under which ID.
fn claim_node(case: &Case, node_id: &str, cx: &Context) -> Plan {
    let finalizer = case.meta().finalizer_patch(&[&case.finalizer], &[]);
    let parts = finalizer.into_iter().chain(case.ours.node_id_patch(node_id));
    let patch = parts.reduce(|mut patch, mut annotations| {
        patch["metadata"]["annotations"] = annotations["metadata"]["annotations"].take();
        patch
    });
    cx.patch(Kind::Attachment, case.meta(), patch)
}

fn mark_attached(case: &Case, context: &Parameters, cx: &Context) -> Plan {
    case.set_status(cx, |status| {
        (status.attached, status.attach_error) = (true, None);
        status.context.clone_from(context);
    })
}

/// Reports a node that was replaced under its name. The old machine may still be using the volume.
fn check_node(case: &Case, cx: &mut Context) -> Plan {
    let Some(recorded) = case.ours.node_ids.last() else { return Ok(()) };
    let Some(current) = case.node_id(cx)?.filter(|id| !case.ours.records(id)) else {
        return Ok(());
    };
    let message = format!(
        "The volume was published to {recorded:?}, but the node {} now has the ID {current:?}; \
         delete the pods that use it there, to have it detached from both",
        case.attachment.node
    );
    cx.warn(case.event(Tone::Warning, "NodeReplaced", message));
    Err(Reason::Node.into())
}
