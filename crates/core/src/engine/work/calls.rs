//! A subject's calls to the driver.

use std::time::Duration;

use super::{Task, Work, requests::Need};
use crate::{
    api::Request,
    csi::{Call, CallError, CallResult, Code, Secrets},
    engine::{
        Event, Id, Shared,
        agenda::{Gate, Priority},
        context::Account,
    },
    time::Instant,
    views::{Kind, Ref},
};

impl Work {
    /// Reads the next Secret that the calls need or, with all at hand, starts them together.
    pub(super) fn call(
        &mut self,
        subject: &Ref,
        task: &mut Task,
        calls: Vec<Call>,
        events: Vec<Event>,
        account: Account,
        shared: &mut Shared,
    ) -> Result<(), Gate> {
        let mut secrets = calls.iter().filter_map(|call| call.secret.as_ref());
        if let Some(unread) = secrets.find(|key| !task.progress.secrets.contains_key(key)) {
            let request = Request::get(Ref::new(Kind::Secret, unread));
            return self.send(subject, task, request, Need::Must, account, shared);
        }
        let now = shared.now.instant;
        events.into_iter().for_each(|event| self.emit(event, shared));
        for call in calls {
            let secrets = call.secret.as_ref().map_or(Ok(Secrets::default()), |key| {
                let secrets = task.progress.secrets[key].clone();
                secrets.map_err(|error| error.about(key))
            });
            match secrets {
                Ok(secrets) => {
                    let id = shared.outbox.call(call.clone(), secrets);
                    self.calls.insert(id, (subject.clone(), call.method()));
                    task.calls.push(call);
                }
                Err(cause) => self.mind.learn(subject, &call, Err(CallError::NotSent(cause)), now),
            }
        }
        task.started.get_or_insert(now);
        task.steps += 1;
        self.end_turn(subject, task);
        // The plan may have more to start, or a failure to record.
        self.agenda.push(subject, Priority::Continuing, now);
        Ok(())
    }

    pub fn handle_reply(&mut self, id: Id, result: CallResult, shared: &mut Shared) {
        if let Some(subject) = self.finish_call(id, result, shared.now.instant) {
            self.wake(&subject, Priority::Continuing, shared);
        }
    }

    pub(super) fn cancel_calls(&mut self, shared: &mut Shared) {
        for id in self.calls.keys().copied().collect::<Vec<_>>() {
            shared.outbox.cancel(id);
            let error = CallError::Unanswered(Code::Canceled, "the role had to stop".into());
            self.finish_call(id, Err(error), shared.now.instant);
        }
    }

    /// Gives the subject that made the call.
    fn finish_call(&mut self, id: Id, result: CallResult, now: Instant) -> Option<Ref> {
        let (subject, method) = self.calls.remove(&id)?;
        let mut task = self.tasks.remove(&subject)?;
        match &result {
            Err(error) if error.is_unresolved() && !method.only_reads() => {
                self.unresolved.insert((subject.clone(), method))
            }
            // A busy driver's refusal says nothing about the call that keeps it busy.
            Err(error) if !error.is_final() => false,
            _ => self.unresolved.remove(&(subject.clone(), method)),
        };
        if let Some(call) = task.calls.extract_if(.., |call| call.method() == method).next() {
            self.mind.learn(&subject, &call, result, now);
        }
        self.end_turn(&subject, &mut task);
        self.tasks.insert(subject.clone(), task);
        Some(subject)
    }

    /// A settled subject makes no call that could resolve its earlier ones.
    pub(super) fn abandon_calls(&mut self, subject: &Ref, now: Instant) {
        if self.unresolved.extract_if(.., |(other, _)| other == subject).count() > 0 {
            self.abandoned_at = Some(now);
        }
    }

    /// Whether the driver may still be working for us. An abandoned call counts for `patience`.
    pub fn has_unresolved_calls(&self, patience: Duration, now: Instant) -> bool {
        !self.calls.is_empty()
            || !self.unresolved.is_empty()
            || self.abandoned_at.is_some_and(|at| now < at + patience)
    }
}
