//! The volumes that a subject has to itself, and who is next for each.

use std::collections::{BTreeMap, VecDeque};

use crate::views::Ref;

/// One waiting subject is woken at a time, since a shared volume can have thousands.
#[derive(Default)]
pub struct Reservations {
    lines: BTreeMap<String, Line>,
    /// The subjects that were woken for a volume, until they have had their turn.
    invited: BTreeMap<Ref, Vec<String>>,
}

#[derive(Default)]
struct Line {
    is_taken: bool,
    waiting: VecDeque<Ref>,
}

impl Reservations {
    /// Tells whether the subject has the volume now. If not, it is in line for it.
    pub fn take(&mut self, handle: &str, subject: &Ref) -> bool {
        let line = self.lines.entry(handle.into()).or_default();
        let was_taken = std::mem::replace(&mut line.is_taken, true);
        line.waiting.extend(was_taken.then(|| subject.clone()));
        !was_taken
    }

    /// Gives the subject to wake.
    pub fn free(&mut self, handle: String) -> Option<Ref> {
        self.lines.get_mut(&handle)?.is_taken = false;
        self.invite(handle)
    }

    /// Gives the subjects to wake for the volumes that this one was woken for and has not taken.
    pub fn pass_on(&mut self, subject: &Ref) -> Vec<Ref> {
        let handles = self.invited.remove(subject).unwrap_or_default();
        handles.into_iter().filter_map(|handle| self.invite(handle)).collect()
    }

    fn invite(&mut self, handle: String) -> Option<Ref> {
        let line = self.lines.get_mut(&handle).filter(|line| !line.is_taken)?;
        let next = line.waiting.pop_front();
        match &next {
            Some(next) => self.invited.entry(next.clone()).or_default().push(handle),
            None => _ = self.lines.remove(&handle),
        }
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_moves_by_one_and_past_a_subject_that_has_lost_interest() {
        let ([a, b, c, d], mut all) =
            (["a", "b", "c", "d"].map(Ref::chore), Reservations::default());
        assert_eq!(
            [&a, &b, &c, &d].map(|subject| all.take("v", subject)),
            [true, false, false, false]
        );
        assert_eq!(all.free("v".into()), Some(b.clone()));
        assert_eq!(all.pass_on(&b), std::slice::from_ref(&c));
        assert!(all.take("v", &c) && all.pass_on(&c).is_empty());
        assert_eq!(all.free("v".into()), Some(d.clone()));
        assert!(all.pass_on(&d).is_empty() && all.lines.is_empty());
    }
}
