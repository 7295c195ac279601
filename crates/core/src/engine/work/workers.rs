//! Bounds the subjects that call the driver, and those that get ready to.
//!
//! A subject takes a worker before the writes and reads that lead up to a call, so that none is
//! marked as in progress long before its turn. But a quick driver would then wait for the API
//! server. So while calls are brisk there are more workers than seats, and a call needs a seat.

use std::collections::BTreeMap;

use crate::{engine::outbox::MAX_REQUESTS, roles::Role, views::Kind};

/// The extra workers for each seat, which bounds the wait for one while calls stay brisk.
const LEAD: usize = 4;

/// What a subject holds.
#[derive(Default)]
pub struct Hold {
    pub workers: Vec<Role>,
    pub seats: Vec<Role>,
}

pub struct Workers {
    /// The seats that each role has for each kind.
    limits: BTreeMap<Role, usize>,
    crews: BTreeMap<(Role, Kind), Crew>,
}

#[derive(Clone, Copy, Default)]
struct Crew {
    busy: usize,
    seated: usize,
    extra: usize,
}

impl Hold {
    /// Splits off what has to be given up to wait for one of `role`'s workers. Workers are held in
    /// the order of their roles and seats after them, or two subjects could wait for each other.
    pub fn split_after(&mut self, role: Role) -> Self {
        let workers = self.workers.extract_if(.., |held| *held > role).collect();
        Self { workers, seats: std::mem::take(&mut self.seats) }
    }
}

impl Workers {
    pub fn new(limits: impl Iterator<Item = (Role, usize)>) -> Self {
        Self { limits: limits.collect(), crews: BTreeMap::new() }
    }

    fn crew(&self, role: Role, kind: Kind) -> Crew {
        self.crews.get(&(role, kind)).copied().unwrap_or_default()
    }

    fn crew_mut(&mut self, role: Role, kind: Kind) -> &mut Crew {
        self.crews.entry((role, kind)).or_default()
    }

    pub fn has_worker(&self, role: Role, kind: Kind) -> bool {
        let Crew { busy, extra, .. } = self.crew(role, kind);
        busy.saturating_sub(extra) < self.limits[&role]
    }

    pub fn has_seat(&self, role: Role, kind: Kind) -> bool {
        self.crew(role, kind).seated < self.limits[&role]
    }

    pub fn take_worker(&mut self, role: Role, kind: Kind, hold: &mut Hold) {
        self.crew_mut(role, kind).busy += 1;
        hold.workers.push(role);
    }

    /// Seats all of a subject's workers, or names a role that has no seat. A subject that is not
    /// calling then keeps none, so that no two can wait for each other's.
    pub fn seat(&mut self, kind: Kind, hold: &mut Hold, is_calling: bool) -> Result<(), Role> {
        if !is_calling {
            hold.seats.drain(..).for_each(|role| self.crew_mut(role, kind).seated -= 1);
        }
        let unseated =
            Vec::from_iter(hold.workers.iter().copied().filter(|r| !hold.seats.contains(r)));
        if let Some(role) = unseated.iter().find(|role| !self.has_seat(**role, kind)) {
            return Err(*role);
        }
        unseated.iter().for_each(|role| self.crew_mut(*role, kind).seated += 1);
        hold.seats.extend(unseated);
        Ok(())
    }

    pub fn free(&mut self, kind: Kind, hold: Hold) {
        hold.workers.into_iter().for_each(|role| self.crew_mut(role, kind).busy -= 1);
        hold.seats.into_iter().for_each(|role| self.crew_mut(role, kind).seated -= 1);
    }

    /// Each brisk call adds a worker, and any other takes all those away.
    pub fn note_call(&mut self, kind: Kind, hold: &Hold, is_brisk: bool) {
        for &role in &hold.seats {
            let limit = self.limits[&role];
            let most = limit.saturating_mul(LEAD).min(MAX_REQUESTS.saturating_sub(limit));
            let crew = self.crew_mut(role, kind);
            crew.extra = if is_brisk { most.min(crew.extra + 1) } else { 0 };
        }
    }

    pub fn free_all(&mut self) {
        self.crews.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brisk_calls_add_workers_but_no_seats_and_a_slow_one_takes_them_back() {
        let (role, kind) = (Role::Resizer, Kind::Claim);
        let room = |calls: &[bool]| {
            let (mut all, mut holds) = (Workers::new([(role, 2)].into_iter()), Vec::new());
            let caller = Hold { workers: vec![role], seats: vec![role] };
            calls.iter().for_each(|is_brisk| all.note_call(kind, &caller, *is_brisk));
            while all.has_worker(role, kind) {
                all.take_worker(role, kind, holds.push_mut(Hold::default()));
            }
            (holds.len(), holds.iter_mut().flat_map(|hold| all.seat(kind, hold, false)).count())
        };
        assert_eq!(
            [&[][..], &[true], &[true; 50], &[true, true, false]].map(room),
            [(2, 2), (3, 2), (10, 2), (2, 2)]
        );
    }
}
