//! What is known of a content's calls, and when the next may leave.

use std::time::Duration;

use super::{Options, Purpose, is_leaving, reply};
use crate::{
    csi::{Call, CallError, CallResult, Code},
    engine::{Plan, Reason, Step},
    time::{Backoff, Instant, Pace},
    views::snapshot::{ContentStatus, SnapshotContent},
};

const FIRST_POLL: Duration = Duration::from_secs(1);
/// A driver that gives no usable handle this often in a row does not hold up a deletion any longer.
const MAX_NONSENSE: u32 = 3;

#[derive(Default)]
pub struct Memory {
    /// Whether a create may have taken, or may yet take, a snapshot that the status does not show.
    pub is_unsure: bool,
    /// Whether nothing is left in the driver that could be deleted.
    pub is_gone: bool,
    /// Whether the driver refused to tell of a pre-provisioned snapshot that is to be deleted.
    pub cannot_look: bool,
    /// What has yet to be written of the last call.
    pub report: Option<Report>,
    answer: Option<(Purpose, CallResult)>,
    /// What the paces are for: a call, and whether the content is leaving.
    wish: Option<(Call, bool)>,
    retries: Pace,
    polls: Pace,
    nonsense: u32,
}

pub struct Report {
    pub purpose: Purpose,
    /// Whether the status was empty.
    pub is_first: bool,
    pub found: Option<ContentStatus>,
    pub fault: Option<String>,
}

impl Memory {
    pub fn hear(&mut self, purpose: Purpose, result: CallResult) {
        self.answer = Some((purpose, result));
    }

    pub fn may_hold_unrecorded_snapshot(&self) -> bool {
        self.is_unsure || matches!(self.answer, Some((Purpose::Create, Ok(_))))
    }

    /// Only a change in what is asked for skips the pause.
    pub fn await_turn(&mut self, call: &Call, is_leaving: bool, now: Instant) -> Plan {
        if self.wish.as_ref().is_none_or(|wish| (&wish.0, wish.1) != (call, is_leaving)) {
            self.wish = Some((call.clone(), is_leaving));
            (self.retries, self.polls, self.nonsense) = Default::default();
        }
        let retry = self.retries.pause(now).map(|until| Reason::Retry.until(until));
        let poll = self.polls.pause(now).map(|until| Reason::NotReady.until(until));
        retry.or(poll).map_or(Ok(()), |wait| Err(Step::Wait(wait)))
    }

    /// Draws the conclusions from a call that has just ended.
    pub fn digest(&mut self, content: &SnapshotContent, options: &Options, now: Instant) {
        let Some((purpose, result)) = self.answer.take() else { return };
        let (found, error) = match result {
            Ok(_) if purpose == Purpose::Delete => (None, None),
            Ok(reply) => reply::read(reply, content),
            Err(error) => (None, Some(error)),
        };
        if error.is_some() {
            self.retries.back_off(options.tuning.backoff, now);
        } else {
            self.retries = Pace::default();
            self.polls.back_off(Backoff { start: FIRST_POLL, max: options.poll_interval }, now);
        }

        let has_handle = found.is_some() || content.status.handle.is_some();
        let is_nonsense = !has_handle && matches!(error, Some(CallError::Nonsense(_)));
        self.nonsense = if is_nonsense { self.nonsense + 1 } else { 0 };
        let gives_up = self.nonsense >= MAX_NONSENSE && is_leaving(content);
        match purpose {
            Purpose::Create => {
                let doubt = error.as_ref().map_or(Some(false), |error| doubt(error, has_handle));
                self.is_unsure = doubt.unwrap_or(self.is_unsure) && !gives_up;
            }
            Purpose::Look => {
                self.cannot_look =
                    is_leaving(content) && error.as_ref().is_some_and(CallError::is_final);
            }
            Purpose::Delete => {
                // A handle that the driver has never confirmed may simply be mistyped.
                let code = error.as_ref().and_then(CallError::answer);
                let is_unknown = matches!(code, Some(Code::NotFound | Code::InvalidArgument));
                self.is_gone = error.is_none() || (is_unknown && !has_handle);
            }
        }

        let fault = error.map(|error| match gives_up {
            true => format!("{error}; the content is let go, and the driver may keep a snapshot"),
            false => error.to_string(),
        });
        let is_first = content.status == ContentStatus::default();
        self.report = Some(Report { purpose, is_first, found, fault });
    }
}

/// Whether a failed create leaves its outcome open. `None` if it did nothing itself, but says
/// nothing about an earlier call.
fn doubt(error: &CallError, has_handle: bool) -> Option<bool> {
    match error {
        CallError::Nonsense(_) => Some(!has_handle),
        _ if error.is_final() => Some(false),
        _ if error.is_unresolved() => Some(true),
        // CSI gives this code for a lack of space.
        CallError::Answered(Code::ResourceExhausted, _) | CallError::NotSent(_) => None,
        _ => (!has_handle).then_some(true),
    }
}
