//! Moving a volume to another VolumeAttributesClass.

use super::{
    Resizer,
    change::{Action, Attempt, Case, Change, Due, Verdict},
};
use crate::{
    csi::{CallError, CallResult, Code, Driver, Method, Operation, Reply},
    engine::{Context, Plan, Reason, Tone},
    roles::Role,
    time::{Instant, Now, Pace},
    views::{
        AttributesClass, ClaimStatus,
        Condition::{ModifyVolumeError, ModifyingVolume},
        Key, Kind, Modification,
        ModifyState::{self, *},
        VolumeRecord,
    },
};

#[derive(Default)]
pub struct ClassChange {
    attempt: Attempt,
    wanted: Option<Box<str>>,
    target: Box<str>,
    /// Whether the next call begins an attempt, as opposed to finishing an uncertain one.
    is_new: bool,
    is_cancelling: bool,
    /// The class that a live read has shown not to exist.
    missing: Option<Key>,
}

impl ClassChange {
    /// The target class, or why it cannot be used.
    fn class<'a>(&mut self, cx: &mut Context<'a>) -> Plan<Result<&'a AttributesClass, String>> {
        let key = Key::cluster_wide(&self.target);
        Ok(match cx.get::<AttributesClass>(&key)? {
            Some(class) if *class.driver == *cx.driver.name => Ok(class),
            Some(class) => Err(format!("belongs to the driver {}", class.driver)),
            None => {
                // A class that was applied together with the edit may not have arrived yet.
                if self.missing.as_ref() != Some(&key) {
                    cx.confirm(Kind::AttributesClass, &key)?;
                    self.missing = Some(key);
                }
                Err("does not exist".into())
            }
        })
    }

    /// Going back to no class at all needs no call, and leaves the last result on show.
    fn cancel(&mut self, case: &Case, status: &mut ClaimStatus, cx: &mut Context) {
        let was_cancelling =
            std::mem::replace(&mut self.is_cancelling, status.has(ModifyingVolume));
        status.clear(&[ModifyingVolume]);
        if was_cancelling && !self.is_cancelling {
            let message = "The change of class was cancelled".into();
            cx.emit(self.event(case, Tone::Outcome, "VolumeModifyCanceled", message));
        }
    }

    fn modification(&self, state: ModifyState) -> Option<Box<Modification>> {
        Some(Box::new(Modification { state, target: Some(self.target.clone()) }))
    }
}

impl Change for ClassChange {
    fn method(&self) -> Method {
        Method::Modify
    }

    fn role(&self) -> Role {
        Role::Resizer
    }

    fn failure_reason(&self) -> &'static str {
        "VolumeModifyFailed"
    }

    fn attempt(&mut self) -> &mut Attempt {
        &mut self.attempt
    }

    fn decide(
        &mut self,
        case: &Case,
        status: &mut ClaimStatus,
        cx: &mut Context,
    ) -> Plan<Option<Due>> {
        let (claim, settings) = (case.claim, case.settings);
        let last = claim.status.modification.as_deref();
        let is_settled = last.is_none() && claim.class == claim.status.current_class;
        let tuning = settings.resizer.filter(|_| settings.changes_classes(cx.driver));
        let Some(tuning) = tuning.filter(|_| !is_settled && !case.volume.migrated) else {
            *self = Self::default();
            return Ok(None);
        };
        self.attempt.follow(&mut self.wanted, &claim.class);
        if last.is_some_and(|last| last.state == Infeasible && last.target == claim.class) {
            self.attempt.verdict = Verdict::Infeasible;
        }

        // A class that may be half applied is finished before any other is begun.
        let unfinished = last
            .filter(|last| last.state == InProgress)
            .filter(|_| self.attempt.verdict == Verdict::Uncertain || claim.class.is_none())
            .and_then(|last| last.target.as_ref());
        let Some(target) = unfinished.or(claim.class.as_ref()) else {
            self.cancel(case, status, cx);
            return Ok(None);
        };
        self.target.clone_from(target);
        self.is_new |= unfinished.is_none();

        let source = self.source(case, cx)?;
        let class = self.class(cx)?.map_err(|fault| {
            if unfinished.is_none() {
                // The earlier target stays, because it is what holds the quota.
                let target = last.and_then(|last| last.target.clone());
                status.modification = Some(Box::new(Modification { state: Pending, target }));
            }
            let message = format!("The VolumeAttributesClass {target:?} {fault}");
            self.refuse(case, cx, Reason::Class, message)
        })?;
        let mut parameters = class.parameters.clone();
        if settings.options.extra_metadata {
            let names = [
                ("pvc/name", claim.meta.key.name()),
                ("pvc/namespace", claim.meta.key.namespace().unwrap_or_default()),
                ("pv/name", case.volume_meta.key.name()),
            ];
            parameters.extend(
                names.map(|(key, name)| (format!("csi.storage.k8s.io/{key}"), name.into())),
            );
        }
        let operation = Operation::Modify { volume: source.handle.clone(), parameters };
        let call = tuning.call(operation, source.modify_secret.clone(), false);
        let message = format!("Modifying volume {} to the class {target}", case.volume_meta.key);
        let event = self.is_new.then(|| self.event(case, Tone::Progress, "VolumeModify", message));
        Ok(Some(Due { action: Action::Call(call), event }))
    }

    fn open(&self, status: &mut ClaimStatus, _: &Resizer, now: Now) {
        if status.modification != self.modification(InProgress) {
            status.modification = self.modification(InProgress);
            let message = format!("The volume is being modified to {:?}.", self.target);
            status.raise(ModifyingVolume, "", &message, now);
        }
    }

    fn learn(&mut self, result: CallResult, settings: &Resizer, now: Instant) {
        let Some(tuning) = settings.resizer else { return };
        // Only for this code does CSI promise that nothing was applied.
        let is_infeasible = matches!(result, Err(CallError::Answered(Code::InvalidArgument, _)));
        if result.is_ok() {
            self.attempt.pace = Pace::default();
        }
        self.is_new = false;
        self.attempt.take(result, is_infeasible, tuning.backoff, now);
        if is_infeasible {
            self.attempt.pace.hold_until(now + tuning.backoff.max);
        }
    }

    fn record_on_volume(&self, _: &Reply, record: &mut VolumeRecord, _: &Resizer) {
        record.class = Some(self.target.clone());
    }

    fn record_on_claim(
        &self,
        result: &CallResult,
        status: &mut ClaimStatus,
        _: &Resizer,
        now: Now,
    ) {
        if status.modification != self.modification(InProgress) {
            return;
        }
        match result {
            Ok(_) => {
                (status.current_class, status.modification) = (Some(self.target.clone()), None);
                status.clear(&[ModifyingVolume, ModifyVolumeError]);
            }
            Err(error @ (CallError::Answered(code, text) | CallError::Unanswered(code, text))) => {
                let stand = if error.is_final() {
                    "failed, and will be retried"
                } else {
                    "may still be running"
                };
                let message = format!("The modification to {:?} {stand}.", self.target);
                status.raise(ModifyingVolume, "", &message, now);
                status.raise(ModifyVolumeError, code.into(), text, now);
                if self.attempt.is_infeasible() {
                    status.modification = self.modification(Infeasible);
                }
            }
            Err(CallError::NotSent(_) | CallError::Nonsense(_)) => {}
        }
    }

    fn describe(
        &self,
        result: &CallResult,
        volume: &str,
        driver: &Driver,
    ) -> (&'static str, String) {
        let (driver, class) = (&driver.name, &self.target);
        match result {
            Ok(_) => {
                ("VolumeModifySuccessful", format!("Modified volume {volume} to the class {class}"))
            }
            Err(error) => (
                self.failure_reason(),
                format!("{driver} cannot modify volume {volume} to the class {class}: {error}"),
            ),
        }
    }
}
