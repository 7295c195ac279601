//! Modifying a volume as its claim's `<driver>/<parameter>` annotations ask.

use super::{
    Resizer,
    change::{Action, Attempt, Case, Change, Due},
};
use crate::{
    csi::{CallError, CallResult, Code, Driver, Method, Operation, Parameters, Reply},
    engine::{Context, Plan, Reason, Tone},
    roles::Role,
    time::{Instant, Now, Pace},
    views::{ClaimStatus, ModifyState, VolumeRecord},
};

#[derive(Default)]
pub struct AnnotationChange {
    attempt: Attempt,
    wanted: Parameters,
    /// Whether a call may have landed that the volume does not show. The volume's annotations are
    /// then no proof, even if the user has gone back to them.
    is_in_doubt: bool,
}

impl Change for AnnotationChange {
    fn method(&self) -> Method {
        Method::ModifyProperties
    }

    fn role(&self) -> Role {
        Role::Modifier
    }

    fn failure_reason(&self) -> &'static str {
        "VolumeModificationFailed"
    }

    fn attempt(&mut self) -> &mut Attempt {
        &mut self.attempt
    }

    fn decide(&mut self, case: &Case, _: &mut ClaimStatus, cx: &mut Context) -> Plan<Option<Due>> {
        let (claim, record) = (case.claim, &case.volume.record);
        let is_due = claim.parameters.iter().any(|(name, value)| {
            self.is_in_doubt || record.parameters.get(name).map_or("", String::as_str) != value
        });
        let tuning = case.settings.modifier.filter(|_| case.settings.annotates(cx.driver));
        let Some(tuning) = tuning.filter(|_| is_due) else {
            *self = Self::default();
            return Ok(None);
        };
        let in_progress =
            claim.status.modification.as_ref().filter(|m| m.state == ModifyState::InProgress);
        let unfinished = in_progress.and_then(|modification| modification.target.as_ref());
        if let Some(class) = claim.class.as_ref().or(record.class.as_ref()).or(unfinished) {
            let message = format!(
                "Refusing to modify volume {} by annotation, because it has the \
                 VolumeAttributesClass {class}",
                case.volume_meta.key
            );
            return Err(self.refuse(case, cx, Reason::Invalid, message));
        }
        self.attempt.follow(&mut self.wanted, &claim.parameters);

        let parameters = claim.parameters.iter().filter_map(|(name, value)| {
            name.split_once('/').map(|(_driver, name)| (name.to_owned(), value.clone()))
        });
        let volume = self.source(case, cx)?.handle.clone();
        let operation = Operation::ModifyProperties { volume, parameters: parameters.collect() };
        let call = tuning.call(operation, None, case.volume.migrated);
        let message = format!("Modifying volume {} by annotation", case.volume_meta.key);
        let event = self.event(case, Tone::Progress, "VolumeModificationStarted", message);
        Ok(Some(Due { action: Action::Call(call), event: Some(event) }))
    }

    /// The volume's annotations are the only record, so the claim is never written.
    fn open(&self, _: &mut ClaimStatus, _: &Resizer, _: Now) {}

    fn learn(&mut self, result: CallResult, settings: &Resizer, now: Instant) {
        let Some(tuning) = settings.modifier else { return };
        let is_rejected = matches!(result, Err(CallError::Answered(Code::InvalidArgument, _)));
        match &result {
            Ok(_) => (self.is_in_doubt, self.attempt.pace) = (false, Pace::default()),
            Err(error) => self.is_in_doubt |= !error.is_final(),
        }
        self.attempt.take(result, is_rejected, tuning.backoff, now);
    }

    fn record_on_volume(&self, _: &Reply, record: &mut VolumeRecord, _: &Resizer) {
        record.parameters.extend(self.wanted.clone());
    }

    fn record_on_claim(&self, _: &CallResult, _: &mut ClaimStatus, _: &Resizer, _: Now) {}

    fn describe(
        &self,
        result: &CallResult,
        volume: &str,
        driver: &Driver,
    ) -> (&'static str, String) {
        match result {
            Ok(_) => {
                ("VolumeModificationSuccessful", format!("Modified volume {volume} by annotation"))
            }
            Err(error) => (
                self.failure_reason(),
                format!("{} cannot modify volume {volume} by annotation: {error}", driver.name),
            ),
        }
    }
}
