//! What the three kinds of change have in common.

use super::Resizer;
use crate::{
    csi::{Call, CallError, CallResult, Driver, Method, Reply},
    engine::{Context, Event, Plan, Reason, Step, Tone, Wait},
    roles::Role,
    time::{Backoff, Instant, Now, Pace},
    views::{Claim, ClaimStatus, Kind, Meta, OurVolume, Source, VolumeRecord},
};

/// A claim and the volume of ours that is bound to it.
pub struct Case<'a> {
    pub settings: &'a Resizer,
    pub claim: &'a Claim,
    pub volume_meta: &'a Meta,
    pub volume: &'a OurVolume,
}

/// One kind of change, and what is remembered of it for one claim.
pub trait Change {
    fn method(&self) -> Method;
    fn role(&self) -> Role;
    fn failure_reason(&self) -> &'static str;
    fn attempt(&mut self) -> &mut Attempt;

    /// Tells what is due, pacing apart, and remembers it for the methods below. It may also edit
    /// the status where that needs no call.
    fn decide(
        &mut self,
        case: &Case,
        status: &mut ClaimStatus,
        cx: &mut Context,
    ) -> Plan<Option<Due>>;

    /// What the claim must say before the call.
    fn open(&self, status: &mut ClaimStatus, settings: &Resizer, now: Now);

    fn learn(&mut self, result: CallResult, settings: &Resizer, now: Instant);

    fn record_on_volume(&self, reply: &Reply, record: &mut VolumeRecord, settings: &Resizer);

    /// Must leave alone a status that has moved on since the call.
    fn record_on_claim(
        &self,
        result: &CallResult,
        status: &mut ClaimStatus,
        settings: &Resizer,
        now: Now,
    );

    /// The reason and message of the event that tells of a result.
    fn describe(
        &self,
        result: &CallResult,
        volume: &str,
        driver: &Driver,
    ) -> (&'static str, String);

    fn makes(&self, call: &Call) -> bool {
        call.method() == self.method()
    }

    fn event(&self, case: &Case, tone: Tone, reason: &'static str, message: String) -> Event {
        Event::new(self.role(), Kind::Claim, &case.claim.meta, tone, reason, message)
    }

    /// Waits for someone else to act, and tells the user why.
    fn refuse(&self, case: &Case, cx: &mut Context, reason: Reason, message: String) -> Step {
        cx.warn(self.event(case, Tone::Warning, self.failure_reason(), message));
        reason.into()
    }

    fn unusable(&self, case: &Case, cx: &mut Context, cause: &str) -> Step {
        let message = format!("Cannot use the volume {}: {cause}", case.volume_meta.key);
        self.refuse(case, cx, Reason::Invalid, message)
    }

    fn source<'a>(&self, case: &Case<'a>, cx: &mut Context) -> Plan<&'a Source> {
        if let Some(cause) = &case.volume.size_defect {
            return Err(self.unusable(case, cx, cause));
        }
        case.volume.source.as_ref().map_err(|cause| self.unusable(case, cx, cause))
    }
}

pub struct Due {
    pub action: Action,
    /// Tells that it has begun.
    pub event: Option<Event>,
}

pub enum Action {
    Call(Call),
    /// Go on as if the driver had said this.
    Assume(Reply),
}

/// What is known of the last call. After a restart, nothing is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Verdict {
    /// It may have been applied, or may still be running.
    #[default]
    Uncertain,
    Failed,
    /// The driver will never accept this request.
    Infeasible,
}

#[derive(Default)]
pub struct Attempt {
    pub pace: Pace,
    pub verdict: Verdict,
    /// A result that has yet to be recorded.
    pub result: Option<CallResult>,
}

impl Attempt {
    /// Only a change in what the user asks for skips the pacing.
    pub fn follow<T: PartialEq + Clone>(&mut self, remembered: &mut T, wish: &T) {
        if remembered != wish {
            remembered.clone_from(wish);
            self.pace = Pace::default();
            if self.is_infeasible() {
                self.verdict = Verdict::Failed;
            }
        }
    }

    pub fn take(
        &mut self,
        result: CallResult,
        is_infeasible: bool,
        backoff: Backoff,
        now: Instant,
    ) {
        self.verdict = match &result {
            Err(CallError::NotSent(_)) => self.verdict,
            Err(_) if is_infeasible => Verdict::Infeasible,
            Err(error) if error.is_final() => Verdict::Failed,
            _ => Verdict::Uncertain,
        };
        if result.is_err() {
            self.pace.back_off(backoff, now);
        }
        self.result = Some(result);
    }

    pub fn lose_track(&mut self) {
        self.verdict = Verdict::Uncertain;
    }

    pub fn is_infeasible(&self) -> bool {
        self.verdict == Verdict::Infeasible
    }

    pub fn pause(&self, now: Instant) -> Option<Wait> {
        let reason = if self.is_infeasible() { Reason::Infeasible } else { Reason::Retry };
        self.pace.pause(now).map(|until| reason.until(until))
    }
}
