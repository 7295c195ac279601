//! A subject's calls to the driver.

use std::time::Duration;

use super::{Task, Work, requests::Need};
use crate::{
    api::Request,
    csi::{Call, CallError, CallResult, Code, Method, Secrets},
    engine::{
        Event, Id, Shared,
        agenda::{Gate, Priority},
        context::{Account, SHELF_LIFE},
    },
    roles::Role,
    time::Instant,
    views::{Kind, Ref},
};

const BRISK: Duration = Duration::from_millis(100);

pub struct SentCall {
    pub subject: Ref,
    method: Method,
    at: Instant,
}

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
        if let Err(role) = self.seat(subject, task) {
            let is_risky = calls.iter().any(|call| call.method().takes_away());
            task.progress.stale_at.get_or_insert(if is_risky { now } else { now + SHELF_LIFE });
            return Err(Gate::Seat(role, subject.kind));
        }
        events.into_iter().for_each(|event| self.emit(event, shared));
        for call in calls {
            let secrets = call.secret.as_ref().map_or(Ok(Secrets::default()), |key| {
                let secrets = task.progress.secrets[key].clone();
                secrets.map_err(|error| error.about(key))
            });
            match secrets {
                Ok(secrets) => {
                    let id = shared.outbox.call(call.clone(), secrets);
                    let sent =
                        SentCall { subject: subject.clone(), method: call.method(), at: now };
                    self.calls.insert(id, sent);
                    task.calls.push(call);
                }
                Err(cause) => self.mind.learn(subject, &call, Err(CallError::NotSent(cause)), now),
            }
        }
        task.started.get_or_insert(now);
        (task.steps, task.failures) = (task.steps + 1, 0);
        self.end_turn(subject, task);
        // The plan may have more to start, or a failure to record.
        self.agenda.push(subject, Priority::Continuing, now);
        Ok(())
    }

    fn seat(&mut self, subject: &Ref, task: &mut Task) -> Result<(), Role> {
        self.workers.seat(subject.kind, &mut task.progress.hold, !task.calls.is_empty())
    }

    /// The seat is taken ahead of the plan, so that it is not lost over reading again.
    pub(super) fn end_wait_for_seat(&mut self, subject: &Ref, task: &mut Task, now: Instant) {
        if let Some(stale_at) = task.progress.stale_at
            && self.seat(subject, task).is_ok()
        {
            task.progress.stale_at = None;
            if stale_at <= now {
                task.progress.forget_reads();
            }
        }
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
        let SentCall { subject, method, at } = self.calls.remove(&id)?;
        let mut task = self.tasks.remove(&subject)?;
        // Getting ready early for a call that takes something away would only mean reading twice.
        let is_brisk = now.since(at) < BRISK && !method.takes_away();
        self.workers.note_call(subject.kind, &task.progress.hold, is_brisk);
        let mut unresolved = self.unresolved.remove(&subject).unwrap_or_default();
        match &result {
            Err(error) if error.is_unresolved() && !method.only_reads() => {
                unresolved.insert(method, now)
            }
            // A busy driver's refusal says nothing about the call that keeps it busy.
            Err(error) if !error.is_final() => None,
            _ => unresolved.remove(&method),
        };
        if !unresolved.is_empty() {
            self.unresolved.insert(subject.clone(), unresolved);
        }
        if let Some(call) = task.calls.extract_if(.., |call| call.method() == method).next() {
            self.mind.learn(&subject, &call, result, now);
        }
        self.end_turn(&subject, &mut task);
        self.tasks.insert(subject.clone(), task);
        Some(subject)
    }

    /// A settled subject makes no call that could resolve its earlier ones.
    pub(super) fn abandon_calls(&mut self, subject: &Ref, now: Instant) {
        if self.unresolved.remove(subject).is_some() {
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
