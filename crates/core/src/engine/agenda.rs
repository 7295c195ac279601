//! Whose turn it is: a queue that holds each subject once, and the timers that feed it.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::{
    roles::Role,
    time::Instant,
    views::{Kind, Ref},
};

/// The first comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// The next step of something that is under way.
    Continuing,
    /// A change that just happened, or a retry that is due.
    Fresh,
    /// From a list or a resync.
    Backlog,
}

/// What a subject needs before its turn is of any use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gate {
    None,
    /// A free worker among those that a role has for one kind.
    Worker(Role, Kind),
    /// A free seat among the same.
    Seat(Role, Kind),
    /// A token from a role's request budget.
    Token(Role),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub gate: Gate,
    pub priority: Priority,
    number: u64,
    pub issued: Instant,
}

impl Ticket {
    /// The lowest goes first, whatever gate it waited behind.
    pub fn rank(&self) -> (Priority, u64) {
        (self.priority, self.number)
    }
}

#[derive(Default)]
pub struct Agenda {
    line: BTreeMap<Ticket, Ref>,
    tickets: HashMap<Ref, Ticket>,
    issued: u64,
    timers: BTreeSet<(Instant, Ref)>,
    alarms: HashMap<Ref, Instant>,
}

impl Agenda {
    /// Queues a subject, or lets it past its gate to be planned afresh. Tells whether it is new.
    pub fn push(&mut self, subject: &Ref, priority: Priority, now: Instant) -> bool {
        let held = self.tickets.get(subject).copied();
        if held.is_some_and(|held| held.gate == Gate::None && held.priority <= priority) {
            return false;
        }
        held.and_then(|held| self.line.remove(&held));
        self.issued += 1;
        let new = Ticket { gate: Gate::None, priority, number: self.issued, issued: now };
        self.park(
            subject.clone(),
            Gate::None,
            held.filter(|t| t.priority <= priority).unwrap_or(new),
        );
        held.is_none()
    }

    /// Puts a subject behind a gate without losing its place.
    pub fn park(&mut self, subject: Ref, gate: Gate, ticket: Ticket) {
        let ticket = Ticket { gate, ..ticket };
        self.line.insert(ticket, subject.clone());
        self.tickets.insert(subject, ticket);
    }

    /// The first ticket behind each gate.
    pub fn heads(&self) -> impl Iterator<Item = Ticket> {
        let after = |head: &Ticket| {
            let last = Ticket { priority: Priority::Backlog, number: u64::MAX, ..*head };
            self.line.range(last..).next().map(|(ticket, _)| *ticket)
        };
        std::iter::successors(self.line.keys().next().copied(), after)
    }

    pub fn take(&mut self, ticket: Ticket) -> Option<Ref> {
        self.line.remove(&ticket).inspect(|subject| _ = self.tickets.remove(subject))
    }

    /// In no order.
    pub fn queued(&self) -> impl Iterator<Item = &Ref> {
        self.tickets.keys()
    }

    pub fn set_timer(&mut self, subject: &Ref, at: Option<Instant>) {
        if let Some(old) = self.alarms.remove(subject) {
            self.timers.remove(&(old, subject.clone()));
        }
        if let Some(at) = at {
            self.alarms.insert(subject.clone(), at);
            self.timers.insert((at, subject.clone()));
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn pop_timer(&mut self, now: Instant) -> Option<Ref> {
        self.next_timer().filter(|at| *at <= now)?;
        let (_, subject) = self.timers.pop_first()?;
        self.alarms.remove(&subject);
        Some(subject)
    }
}

#[cfg(test)]
mod tests {
    use Priority::*;

    use super::*;
    use crate::views::Key;

    fn agenda(entries: &[(&str, Priority)]) -> Agenda {
        let mut agenda = Agenda::default();
        for (name, priority) in entries {
            let subject = Ref::new(Kind::Claim, &Key::cluster_wide(name));
            agenda.push(&subject, *priority, Instant::default());
        }
        agenda
    }

    fn order(agenda: &mut Agenda, is_open: impl Fn(&Ticket) -> bool) -> String {
        let next = || agenda.take(agenda.heads().filter(&is_open).min_by_key(Ticket::rank)?);
        std::iter::from_fn(next).map(|subject| subject.key.to_string()).collect()
    }

    #[test]
    fn work_under_way_goes_before_edits_and_edits_before_the_backlog() {
        let mut agenda = agenda(&[("a", Backlog), ("b", Fresh), ("c", Continuing), ("d", Fresh)]);
        assert_eq!(order(&mut agenda, |_| true), "cbda");
    }

    #[test]
    fn a_subject_is_queued_once_and_never_moves_back() {
        let mut agenda = agenda(&[("a", Backlog), ("b", Backlog), ("b", Fresh), ("b", Backlog)]);
        assert_eq!(order(&mut agenda, |_| true), "ba");
    }

    #[test]
    fn a_closed_gate_holds_back_only_the_subject_behind_it_which_keeps_its_place() {
        let mut agenda = agenda(&[("a", Fresh), ("b", Fresh), ("c", Backlog)]);
        let first = agenda.heads().next().unwrap();
        let subject = agenda.take(first).unwrap();
        agenda.park(subject, Gate::Worker(Role::Resizer, Kind::Claim), first);
        assert_eq!(order(&mut agenda, |t| t.gate == Gate::None && t.priority == Fresh), "b");
        assert_eq!(order(&mut agenda, |_| true), "ac");
    }
}
