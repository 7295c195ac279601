//! A subject's requests, and what to do when they fail.

use std::time::Duration;

use tracing::warn;

use super::{Task, Work};
use crate::{
    api::{ApiError, Request, Response, Verb},
    engine::{
        Event, Id, Reason, Shared, Tone,
        agenda::{Gate, Priority},
        context::Account,
        text,
        troubles::RECHECK,
    },
    time::{Backoff, Instant},
    views::{
        Kind, Meta, Ref,
        secret::{self, SecretError},
    },
};

/// Short, so that work resumes soon after an outage of any length.
const OUTAGE: Backoff = Backoff { start: Duration::from_millis(250), max: Duration::from_secs(4) };
const CONFLICTS: Backoff =
    Backoff { start: Duration::from_millis(16), max: Duration::from_secs(1) };
/// Conflicts and server faults are expected now and then. This many in a row are not.
const PERSISTENT: u32 = 3;

/// Whether a plan can go on when RBAC refuses a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Must,
    May,
}

pub struct SentRequest {
    pub subject: Ref,
    request: Request,
    need: Need,
    account: Account,
    /// What the cache held of the target when the request left.
    known: Option<Meta>,
    at: Instant,
}

impl Work {
    /// Sends a request, or names the gate to wait behind.
    pub(super) fn send(
        &mut self,
        subject: &Ref,
        task: &mut Task,
        request: Request,
        need: Need,
        account: Account,
        shared: &mut Shared,
    ) -> Result<(), Gate> {
        let now = shared.now.instant;
        if now < self.budgets.next_token(account.role) {
            return Err(Gate::Token(account.role));
        }
        // Access to Secrets is often granted by name, so one refusal says nothing of the next.
        if request.target.kind != Kind::Secret
            && let Some(until) = shared.troubles.hold_back(request.permission(), now)
        {
            if need == Need::May {
                task.progress.denied.push(request.permission());
                self.agenda.push(subject, Priority::Continuing, now);
            } else {
                task.give_way();
                self.postpone(subject, task, Reason::Unavailable, until, shared);
            }
            return Ok(());
        }
        self.budgets.try_take(account.role, now);
        task.is_requesting = true;
        task.started.get_or_insert(now);
        task.steps += 1;
        let known = shared.cache.meta(&request.target).cloned();
        let id = shared.outbox.request(request.clone());
        let sent = SentRequest { subject: subject.clone(), request, need, account, known, at: now };
        self.requests.insert(id, sent);
        Ok(())
    }

    pub fn handle_response(&mut self, id: Id, response: Response, shared: &mut Shared) {
        let Some(sent) = self.requests.remove(&id) else {
            return self.recorder.handle_response(id, response, shared);
        };
        let subject = sent.subject.clone();
        let mut task = self.tasks.remove(&subject).unwrap_or_default();
        task.is_requesting = false;
        let error = response.as_ref().err();
        shared.troubles.note(sent.request.permission(), error, shared.now.instant);
        let goes_on = match task.take_in(&sent, response, shared) {
            Ok(()) => true,
            Err(error) => self.recover(&sent, &mut task, error, shared),
        };
        self.tasks.insert(subject.clone(), task);
        if goes_on {
            self.wake(&subject, Priority::Continuing, shared);
        }
    }

    /// Deals with a failed request. Tells whether to plan again at once.
    fn recover(
        &mut self,
        sent: &SentRequest,
        task: &mut Task,
        error: ApiError,
        shared: &mut Shared,
    ) -> bool {
        let (subject, now) = (&sent.subject, shared.now.instant);
        match &error {
            ApiError::Conflict => {
                task.conflicted = Some(sent.request.target.clone());
                task.conflicts = task.conflicts.saturating_add(1);
                if task.conflicts < PERSISTENT {
                    return true;
                }
                let until = now + CONFLICTS.delay(task.conflicts).mul_f64(shared.rng.f64());
                self.postpone(subject, task, Reason::ApiServer, until, shared);
                task.is_held = true;
                return false;
            }
            ApiError::Denied(_) if sent.need == Need::May => {
                task.progress.denied.push(sent.request.permission());
                return true;
            }
            ApiError::Throttled(delay) => {
                shared.outbox.pause_until(now + *delay);
                task.steps -= task.steps.min(1);
                return true;
            }
            ApiError::Unreachable(_) | ApiError::Unauthenticated(_) => {
                self.back_off(subject, task, OUTAGE, shared);
                return false;
            }
            ApiError::Failing(_) | ApiError::Expired => {
                self.back_off(subject, task, OUTAGE, shared);
                if task.failures < PERSISTENT {
                    return false;
                }
            }
            ApiError::Denied(_) | ApiError::NotServed => {
                task.give_way();
                self.postpone(subject, task, Reason::Unavailable, now + RECHECK, shared);
            }
            ApiError::Refused(_) | ApiError::NotFound => {
                task.give_way();
                self.back_off(subject, task, self.tunings[&sent.account.role].backoff, shared);
            }
        }
        let Account { role, failure, ref audience } = sent.account;
        let audience = audience.as_ref().unwrap_or(subject);
        let message = format!("Cannot {} {}: {error}", sent.request.verb, sent.request.target);
        if let Some(meta) = shared.cache.meta(audience) {
            let warning = Event::new(role, audience.kind, meta, Tone::Warning, failure, message);
            if !task.warnings.contains(&warning) {
                task.warnings = vec![warning.clone()];
                self.emit(warning, shared);
            }
        } else if matches!(error, ApiError::Refused(_)) {
            warn!(%role, "{message}");
        }
        false
    }
}

impl Task {
    /// A refusal will not pass by itself, so a stopping role does not wait for this subject.
    fn give_way(&mut self) {
        self.started = self.started.filter(|_| !self.calls.is_empty());
    }

    fn take_in(
        &mut self,
        sent: &SentRequest,
        response: Response,
        shared: &mut Shared,
    ) -> Result<(), ApiError> {
        let SentRequest { request, known, at, .. } = sent;
        let target = &request.target;
        self.progress.written = None;
        if request.verb == Verb::List {
            self.progress.shown.insert(target.clone(), Some(text(response)?));
            return Ok(());
        }
        if target.kind == Kind::Secret {
            let secrets = match response {
                Err(ApiError::NotFound) => Err(SecretError::Missing),
                Err(ApiError::Denied(cause)) => Err(SecretError::Unusable(cause)),
                response => secret::decode(&response?).map_err(SecretError::Unusable),
            };
            self.progress.secrets.insert(target.key.clone(), secrets);
            return Ok(());
        }
        let (stored, json) = shared.absorb(request, known.as_ref(), response)?.unzip();
        if let (Verb::Create, Kind::Volume, Some(volume)) = (request.verb, target.kind, &stored) {
            shared.cache.note_new_volume(&volume.version, *at);
        }
        self.conflicted = None;
        self.progress.shown.insert(target.clone(), json);
        if request.verb != Verb::Get {
            self.conflicts = 0;
            // These are progress, of which a group needs as much as it has members.
            if matches!(request.verb, Verb::Create | Verb::Delete) {
                self.steps = self.steps.saturating_sub(1);
            }
            self.progress.written = Some(target.clone());
            if stored.is_some() && stored == *known {
                self.progress.ignored = Some(Box::new(request.clone()));
            }
        }
        Ok(())
    }
}
