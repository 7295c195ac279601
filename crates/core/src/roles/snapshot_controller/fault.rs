//! What keeps a snapshot from being taken or bound, and how its user is told.

use super::{binding::write_status, event, protect};
use crate::{
    engine::{Context, Plan, Reason, Step, Tone},
    views::{
        Key, Kind, Ref,
        snapshot::{Failure, Form, Snapshot, SnapshotStatus},
    },
};

/// A plan that can also end in a fault.
pub type Attempt<T = ()> = Result<T, Stop>;

pub enum Stop {
    Step(Step),
    Fault(Fault),
}

#[derive(PartialEq)]
pub struct Fault {
    cause: Cause,
    message: String,
    /// The object that is missing or wrong.
    culprit: Option<Ref>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Invalid,
    /// A claim is missing, unbound or going.
    Claim,
    Volume,
    MissingClass,
    NoDefaultClass,
    /// The class is another driver's.
    ForeignClass,
    SecretTemplate,
    MissingContent,
    /// A pre-provisioned snapshot names a content that is not.
    DynamicContent,
    /// The other way round.
    StaticContent,
    /// The content is another snapshot's.
    ForeignContent,
    /// The content of a ready snapshot has become another's.
    StolenContent,
    LeavingContent,
}

impl Cause {
    pub fn because(self, message: impl Into<String>) -> Stop {
        Stop::Fault(Fault { cause: self, message: message.into(), culprit: None })
    }

    /// `fault` completes a sentence about the object.
    pub fn blame(self, kind: Kind, key: &Key, fault: &str) -> Stop {
        let culprit = Ref::new(kind, key);
        let message = format!("The {culprit} {fault}");
        Stop::Fault(Fault { cause: self, message, culprit: Some(culprit) })
    }

    fn wait(self) -> Reason {
        use Cause::*;
        match self {
            Claim => Reason::Source,
            Volume => Reason::Volume,
            MissingClass | NoDefaultClass | ForeignClass => Reason::Class,
            MissingContent | LeavingContent => Reason::Content,
            Invalid | SecretTemplate | DynamicContent | StaticContent | ForeignContent
            | StolenContent => Reason::Invalid,
        }
    }

    /// Upstream's reason for the event.
    fn reason(self, form: Form) -> &'static str {
        use Cause::*;
        let (single, group) = match self {
            Invalid => ("SnapshotValidationError", "GroupSnapshotValidationError"),
            Claim | Volume | ForeignClass | SecretTemplate => {
                ("SnapshotContentCreationFailed", "GroupSnapshotContentCreationFailed")
            }
            MissingClass => ("GetSnapshotClassFailed", "GetGroupSnapshotClassFailed"),
            NoDefaultClass => {
                ("SetDefaultSnapshotClassFailed", "SetDefaultGroupSnapshotClassFailed")
            }
            MissingContent => ("SnapshotContentMissing", "GroupSnapshotContentMissing"),
            DynamicContent => ("SnapshotContentMismatch", "GroupSnapshotContentMismatch"),
            StaticContent => ("SnapshotHandleSet", "GroupSnapshotHandleSet"),
            ForeignContent => ("SnapshotContentMisbound", "GroupSnapshotContentMisbound"),
            StolenContent => ("SnapshotMisbound", "GroupSnapshotMisbound"),
            LeavingContent => ("SnapshotBindFailed", "GroupSnapshotBindFailed"),
        };
        form.pick(single, group)
    }
}

impl Fault {
    pub fn is_shown_on(&self, snapshot: &Snapshot) -> bool {
        snapshot.status.error.as_ref().is_some_and(|error| error.message == self.message)
    }

    pub fn report(self, snapshot: &Snapshot, cx: &mut Context) -> Step {
        self.show(snapshot, cx).err().unwrap_or_else(|| {
            let reason = self.cause.reason(snapshot.form);
            cx.warn(event(snapshot, Tone::Warning, reason, self.message));
            self.cause.wait().into()
        })
    }

    fn show(&self, snapshot: &Snapshot, cx: &mut Context) -> Plan {
        protect(snapshot, false, None, cx)?;
        // Backup software fails a run on any error, so none may come from a stale cache.
        if let Some(culprit) = self.culprit.as_ref().filter(|_| !self.is_shown_on(snapshot)) {
            cx.confirm(culprit.kind, &culprit.key)?;
        }
        let (ready, error) = (Some(false), Some(Failure::new(&self.message, cx.now)));
        write_status(snapshot, &SnapshotStatus { ready, error, ..snapshot.status.clone() }, cx)
    }
}

impl<T: Into<Step>> From<T> for Stop {
    fn from(step: T) -> Self {
        Self::Step(step.into())
    }
}
