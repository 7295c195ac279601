//! Tells where the subjects stand.

use super::Work;
use crate::{
    engine::{Event, Id, Reason, RoleReport, Unsettled},
    time::Instant,
    views::{Kind, Ref},
};

impl Work {
    pub fn kept_in_mind(&self) -> impl Iterator<Item = Ref> {
        let unresolved = self.unresolved.keys();
        let subjects = self.tasks.keys().chain(self.subscriptions.subjects()).chain(unresolved);
        subjects.cloned().chain(self.mind.remembered())
    }

    pub fn unsettled(&self) -> impl Iterator<Item = Unsettled<'_>> {
        self.tasks.iter().filter_map(|(subject, task)| {
            let (reason, _) = task.waiting?;
            let warnings = task.warnings.iter().map(Event::message).collect();
            Some(Unsettled { role: self.role, subject, reason, warnings })
        })
    }

    pub fn subject_of(&self, id: Id) -> Option<&Ref> {
        let caller = self.calls.get(&id).map(|sent| &sent.subject);
        let subject = caller.or(self.requests.get(&id).map(|sent| &sent.subject))?;
        self.tasks.get(subject)?.audience.as_ref().or(Some(subject))
    }

    pub fn report(&self, report: &mut RoleReport, now: Instant) {
        for (subject, task) in &self.tasks {
            // A chore that waits for a worker does so for an object, which is counted itself.
            let counts = |reason| {
                !matches!(
                    (subject.kind, reason),
                    (_, Reason::Schedule) | (Kind::Chore, Reason::Worker)
                )
            };
            if let Some((reason, since)) = task.waiting.filter(|wait| counts(wait.0)) {
                let (count, longest) = report.waits.entry(reason).or_default();
                (*count, *longest) = (*count + 1, now.since(since).max(*longest));
            }
            if let Some(age) = task.started.map(|at| now.since(at))
                && let Some(queue) = report.queues.get_mut(&subject.kind)
            {
                (queue.unfinished, queue.longest) =
                    (queue.unfinished + age, queue.longest.max(age));
            }
        }
        for subject in self.agenda.queued() {
            report.queues.entry(subject.kind).and_modify(|queue| queue.depth += 1);
        }
    }
}
