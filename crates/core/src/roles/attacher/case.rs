//! What attaching and detaching have in common.

use super::Options;
use crate::{
    csi::{Call, CallError, CallResult, Operation, Parameters, Reply},
    engine::{Context, Event, Plan, Reason, Tone},
    roles::Role,
    time::{Instant, Pace},
    views::{
        Attachment, AttachmentStatus, CsiNode, Kind, Meta, OurAttachment, Source, Volume,
        VolumeError,
    },
};

/// The API server refuses a status with a longer message.
const MAX_MESSAGE_BYTES: usize = 1024;

/// One of our attachments.
pub struct Case<'a> {
    pub options: &'a Options,
    pub attachment: &'a Attachment,
    pub ours: &'a OurAttachment,
    pub finalizer: String,
}

#[derive(Default)]
pub struct Memory {
    /// Whether the rest is about a detach.
    is_deleting: bool,
    /// Whether the driver's list contradicts the status, so that a call is due whatever it says.
    pub is_disputed: bool,
    /// The node ID and context of a publish that has yet to be recorded.
    pub published: Option<(String, Parameters)>,
    /// The node IDs that the driver has taken the volume from.
    pub unpublished: Vec<String>,
    /// Whether that is all of them.
    pub is_detached: bool,
    /// Whether the unpublish is for an ID that the node no longer has.
    pub is_for_old_node: bool,
    /// A failure that has yet to be recorded.
    failure: Option<VolumeError>,
    /// The call that `pace` is for, and the attachment's fingerprint at the time.
    wish: Option<(Call, u64)>,
    pace: Pace,
}

impl Memory {
    pub fn follow(&mut self, attachment: &Meta, is_disputed: bool) {
        if self.is_deleting != attachment.is_deleting {
            *self = Self { is_deleting: attachment.is_deleting, ..Self::default() };
        }
        if is_disputed && !self.is_disputed {
            (self.is_disputed, self.pace) = (true, Pace::default());
        }
    }

    pub fn learn(&mut self, call: &Call, result: CallResult, options: &Options, now: Instant) {
        match (&call.operation, result) {
            (Operation::Publish { node, .. }, Ok(Reply::Published(context))) => {
                self.published = Some((node.clone(), context));
            }
            (Operation::Unpublish { node, .. }, Ok(_)) => self.unpublished.push(node.clone()),
            (_, Ok(_)) => {}
            // No code is final. Even NOT_FOUND does not say that the node has let go.
            (_, Err(error)) => {
                let code = error.code().filter(|_| options.error_codes && !self.is_deleting);
                let error_code = code.map(|code| code as i32);
                let message = match &call.operation {
                    Operation::Unpublish { node, .. } if self.is_for_old_node => format!(
                        "{error}; {node:?} is an earlier ID of the node, to be removed from this \
                         attachment's annotations if that machine is gone"
                    ),
                    _ => error.to_string(),
                };
                self.failure = Some(VolumeError { time: None, message, error_code });
                self.pace.back_off(options.tuning.backoff, now);
            }
        }
    }
}

/// The volume as the driver knows it, or why that cannot be told.
pub fn source<'a>(
    attachment: &'a Attachment,
    volume: Option<&'a Volume>,
) -> Result<&'a Source, String> {
    let inline = attachment.ours.as_ref().and_then(|ours| ours.inline.as_deref());
    match (&attachment.volume, inline) {
        (None, Some(inline)) => {
            inline.as_ref().map_err(|cause| format!("cannot use inlineVolumeSpec: {cause}"))
        }
        (Some(name), None) => {
            let volume = volume.ok_or_else(|| format!("{name} not found"))?;
            let ours = volume.ours.as_ref().ok_or_else(|| format!("{name} is another driver's"))?;
            ours.source.as_ref().map_err(|cause| format!("cannot use {name}: {cause}"))
        }
        _ => Err("spec.source must have one of persistentVolumeName and inlineVolumeSpec".into()),
    }
}

/// The driver's present ID for a node.
pub fn node_id(node: Option<&CsiNode>) -> Option<&str> {
    Some(&*node?.registration.as_ref()?.node_id).filter(|id| !id.is_empty())
}

impl<'a> Case<'a> {
    pub fn meta(&self) -> &'a Meta {
        &self.attachment.meta
    }

    /// The source, with the PersistentVolume unless it is inline.
    pub fn volume<'s, 'c: 's>(
        &'s self,
        cx: &mut Context<'c>,
    ) -> Plan<(&'s Source, Option<&'s Volume>)> {
        // An error fails the pod's attempt, so it must not come from a watch that lags.
        let volume = self.attachment.volume.as_ref().map(|name| cx.find(&name.key));
        let volume = volume.transpose()?.flatten();
        match source(self.attachment, volume) {
            Ok(source) => Ok((source, volume)),
            Err(cause) => self.refuse(Reason::Volume, cause, cx),
        }
    }

    pub fn node_id<'c>(&self, cx: &mut Context<'c>) -> Plan<Option<&'c str>> {
        cx.get(&self.attachment.node).map(node_id)
    }

    pub fn await_node<T>(&self, cx: &mut Context) -> Plan<T> {
        let (node, driver) = (&self.attachment.node, &cx.driver.name);
        cx.confirm(Kind::CsiNode, node)?;
        let cause = match cx.peek::<CsiNode>(node) {
            Some(_) => format!("CSINode {node} does not contain driver {driver}"),
            None => format!("CSINode {node} not found"),
        };
        self.refuse(Reason::Node, cause, cx)
    }

    pub fn call(&self, operation: Operation, source: &Source, volume: Option<&Volume>) -> Call {
        let migrated = volume.and_then(|v| v.ours.as_ref()).is_some_and(|ours| ours.migrated);
        self.options.tuning.call(operation, source.publish_secret.clone(), migrated)
    }

    /// Passes once the call is due and nothing but the plan's own writes stands before it.
    pub fn take_turn(
        &self,
        call: &Call,
        handle: &str,
        memory: &mut Memory,
        cx: &mut Context,
    ) -> Plan {
        // Only a change in what is asked skips the pause, and so never our own error write.
        let wish = (call.clone(), self.ours.fingerprint);
        if memory.wish.as_ref() != Some(&wish) {
            (memory.wish, memory.pace) = (Some(wish), Pace::default());
        }
        cx.keep_pace(memory.pace, Reason::Retry)?;
        cx.reserve(handle)?;
        cx.worker(Role::Attacher)?;
        // A finalizer for a call that cannot be made would block the attachment's deletion.
        if let Some(secret) = &call.secret
            && let Err(error) = cx.check_secret(secret)?
        {
            let error = CallError::NotSent(error.about(secret));
            memory.learn(call, Err(error), self.options, cx.now.instant);
            self.record_failure(memory, cx)?;
        }
        cx.keep_pace(memory.pace, Reason::Retry)
    }

    pub fn record_failure(&self, memory: &mut Memory, cx: &mut Context) -> Plan {
        let Some(failure) = &mut memory.failure else { return Ok(()) };
        failure.time.get_or_insert_with(|| cx.now.api_time());
        // A server whose gate is off drops the code.
        if self.shown_error().is_none_or(|shown| {
            (&shown.time, &*shown.message) != (&failure.time, clipped(&failure.message))
        }) {
            self.set_error(failure.clone(), cx)?;
        }
        cx.emit(self.warning(failure.message.clone()));
        memory.failure = None;
        Ok(())
    }

    /// Says in the status what someone else must put right, and waits for that.
    pub fn refuse<T>(&self, reason: Reason, message: String, cx: &mut Context) -> Plan<T> {
        if self.shown_error().is_none_or(|shown| shown.message != clipped(&message)) {
            let (time, message) = (Some(cx.now.api_time()), message.clone());
            self.set_error(VolumeError { time, message, error_code: None }, cx)?;
        }
        cx.warn(self.warning(message));
        Err(reason.into())
    }

    fn shown_error(&self) -> Option<&VolumeError> {
        let AttachmentStatus { attach_error, detach_error, .. } = &self.ours.status;
        if self.meta().is_deleting { detach_error } else { attach_error }.as_deref()
    }

    fn set_error(&self, error: VolumeError, cx: &Context) -> Plan {
        let error =
            Some(Box::new(VolumeError { message: clipped(&error.message).into(), ..error }));
        self.set_status(cx, |status| match self.meta().is_deleting {
            true => status.detach_error = error,
            false => status.attach_error = error,
        })
    }

    pub fn set_status(&self, cx: &Context, edit: impl FnOnce(&mut AttachmentStatus)) -> Plan {
        let mut status = self.ours.status.clone();
        edit(&mut status);
        cx.patch_status(Kind::Attachment, self.meta(), self.ours.status.patch_to(&status))
    }

    pub fn event(&self, tone: Tone, reason: &'static str, message: String) -> Event {
        Event::new(Role::Attacher, Kind::Attachment, self.meta(), tone, reason, message)
    }

    fn warning(&self, message: String) -> Event {
        let reason = if self.meta().is_deleting { "DetachFailed" } else { "AttachFailed" };
        self.event(Tone::Warning, reason, message)
    }
}

fn clipped(message: &str) -> &str {
    &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]
}
