//! The chore that reads the journal's Leases, and writes all that has changed in one request.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tracing::warn;

use super::{
    super::{Chore, Options, digest},
    Access, Entry, Journal,
    format::{self, ENTRY, Halt, Notes, SEGMENTS, VERSION, VERSION_KEY},
};
use crate::{
    api::{Request, Verb},
    engine::{Context, Plan, RECHECK, Reason, Step, sanitize},
    views::{Key, Kind, Lease, Ref},
};

/// An object's annotations hold 256 KiB.
pub const PAGE_SIZE: usize = 255 << 10;
/// After this long without a write, a page's entries may have been finished by someone else.
const UNATTENDED: SignedDuration = SignedDuration::from_hours(1);
const HEARTBEAT: SignedDuration = SignedDuration::from_mins(10);
/// The longest time until someone else's write is noticed. It outlasts any request.
const REVIEW: Duration = Duration::from_secs(60);

pub struct Page {
    pub key: Key,
    /// As last seen, and without its annotations.
    lease: Option<Lease>,
    notes: Notes,
    /// The annotations that are not ours to change, unreadable entries among them.
    kept: Notes,
    /// Whether a write to this version may still land. Only another write rules that out.
    is_unsure: bool,
    /// The `renewTime` of our writes to this version, which tells them from another's.
    stamp: Option<Timestamp>,
}

impl Page {
    fn new(index: usize, options: &Options, driver: &str) -> Self {
        let owner = options.node.as_ref().map_or(driver.into(), |n| format!("{driver}/{}", n.name));
        let mut stem = sanitize(&owner).to_lowercase();
        stem.truncate(200);
        // Sanitising can give two owners one stem.
        let name = format!("outrigger-journal-{stem}-{:.8}-{index}", digest(&owner));
        let (lease, notes, kept, is_unsure, stamp) = Default::default();
        Self { key: Key::new(&options.namespace, &name), lease, notes, kept, is_unsure, stamp }
    }

    fn is_foreign(&self) -> bool {
        self.notes.get(VERSION_KEY).is_some_and(|version| **version != *VERSION)
    }

    fn has(&self, uid: &str) -> bool {
        !self.is_foreign() && self.notes.contains_key(&[ENTRY, uid].concat())
    }

    fn written(&self) -> Option<Timestamp> {
        self.lease.as_ref()?.record.renewed
    }

    fn is_older_than(&self, age: SignedDuration, now: Timestamp) -> bool {
        self.written().is_none_or(|written| now.duration_since(written) > age)
    }

    fn write(&mut self, mut notes: Notes, now: Timestamp) -> Step {
        self.is_unsure = true;
        // The API keeps microseconds.
        let now = Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now);
        let stamp = *self.stamp.get_or_insert(now);
        notes.insert(VERSION_KEY.into(), VERSION.into());
        let (verb, mut metadata) = match &self.lease {
            Some(lease) => (Verb::Update, lease.metadata.clone()),
            None => (Verb::Create, json!({"name": self.key.name()})),
        };
        metadata["annotations"] = json!(notes);
        let mut lease = json!({"spec": {"renewTime": format!("{stamp:.6}")}});
        lease["metadata"] = metadata;
        Step::Request(Box::new(Request::new(verb, Ref::new(Kind::Lease, &self.key), Some(lease))))
    }
}

impl Journal {
    pub fn keep(&mut self, options: &Options, cx: &mut Context) -> Plan {
        if cx.is_stopping {
            // A successor would have to assume that these had been sent.
            let unsent =
                self.entries.iter().filter(|(_, e)| !e.is_doubtful && e.standing != Reason::Driver);
            for uid in unsent.map(|(uid, _)| uid.clone()).collect::<Vec<_>>() {
                self.close(&uid, cx);
            }
        }
        let synced = self.sync(options, cx);
        let now = cx.now.instant;
        let next = match cx.unless_denied(synced)? {
            Some(()) if self.entries.is_empty() => self.second_look,
            Some(()) => Some(self.next_review),
            None => {
                self.access = Access::Denied;
                self.closed.retain(|uid, _| self.pages.iter().any(|page| page.has(uid)));
                let unstored = self.entries.iter().filter(|(_, e)| e.standing == Reason::Journal);
                unstored.for_each(|(uid, _)| cx.wake(Chore::Attempt.about(uid)));
                Some(now + RECHECK)
            }
        };
        std::mem::take(&mut self.waiting).into_iter().for_each(|subject| cx.wake(subject));
        next.map_or(Ok(()), |at| Err(Step::Wait(Reason::Schedule.until(at))))
    }

    fn sync(&mut self, options: &Options, cx: &mut Context) -> Plan {
        // Pages are never deleted, so the first that is missing ends the journal.
        while self.access != Access::Open
            && self.pages.last().is_none_or(|page| page.lease.is_some())
        {
            let page = Page::new(self.pages.len(), options, &cx.driver.name);
            cx.confirm(Kind::Lease, &page.key)?;
            self.pages.push(page);
            self.take_in(self.pages.len() - 1, cx)?;
        }
        if self.access == Access::Unread {
            (self.access, self.second_look) = (Access::Open, Some(cx.now.instant + REVIEW));
        }
        let mut has_moved = false;
        for index in 0..self.pages.len() {
            has_moved |= self.take_in(index, cx)?;
        }
        let wanted = self.lay_out(options, cx);
        self.note_progress(cx);
        if has_moved {
            // A turn for each write lets the waiting go on, and lets more entries gather.
            self.access = Access::Open;
            cx.wake(cx.subject.clone());
            return Ok(());
        }

        let (wall, mut turns) = (cx.now.wall, Vec::from_iter(wanted.into_iter().enumerate()));
        // A page after a gap would be lost to a successor, so the gap is filled first.
        let gap = self.pages.iter().position(|page| page.lease.is_none()).unwrap_or(turns.len());
        let hides_entries =
            turns.drain((gap + 1).min(turns.len())..).any(|(_, notes)| !notes.is_empty());
        let first = (self.last_written + 1) % turns.len();
        turns.rotate_left(first);
        for (index, notes) in turns {
            let page = &mut self.pages[index];
            let differs =
                notes.iter().ne(page.notes.iter().filter(|(name, _)| *name != VERSION_KEY));
            let is_due = (notes.len() > page.kept.len() && page.is_older_than(HEARTBEAT, wall))
                || (index == gap && hides_entries);
            if !page.is_foreign() && (differs || is_due || page.is_unsure) {
                self.last_written = index;
                return Err(page.write(notes, wall));
            }
        }
        self.access = Access::Open;
        if self.second_look.is_some_and(|at| at <= cx.now.instant) {
            self.pages.iter().try_for_each(|page| cx.confirm(Kind::Lease, &page.key))?;
            self.second_look = None;
        }
        if self.next_review <= cx.now.instant {
            let parked = self.entries.values().filter(|entry| entry.is_parked);
            for index in parked.filter_map(|entry| entry.page) {
                cx.confirm(Kind::Lease, &self.pages[index].key)?;
            }
            let interval = options.tuning.backoff.max.clamp(Duration::from_secs(1), REVIEW);
            self.next_review = cx.now.instant + interval;
        }
        Ok(())
    }

    /// Takes a page as the server has just shown it. Tells whether that is a new version.
    fn take_in(&mut self, index: usize, cx: &mut Context) -> Plan<bool> {
        let page = &mut self.pages[index];
        if cx.confirm(Kind::Lease, &page.key).is_err() {
            return Ok(false);
        }
        let mut lease = cx.read::<Lease>(&page.key)?;
        if lease.as_ref().map(|new| &new.meta) == page.lease.as_ref().map(|old| &old.meta) {
            return Ok(false);
        }
        let notes = lease.as_mut().map(|lease| lease.metadata["annotations"].take());
        page.notes = serde_json::from_value(notes.unwrap_or_default()).unwrap_or_default();
        let known = [page.written(), page.stamp.take()];
        (page.lease, page.is_unsure) = (lease, false);
        let is_anothers = !known.contains(&page.written());
        if page.is_foreign() {
            let (lease, format) = (&page.key, page.notes.get(VERSION_KEY).map(|text| &**text));
            warn!(%lease, format, "A page of the journal has an unknown format, and is left as it is");
            return Ok(true);
        }
        self.adopt(index, is_anothers, cx);
        let parked = self
            .entries
            .iter()
            .filter(|(_, e)| e.is_parked && e.is_stored && e.page == Some(index));
        let dropped = parked.filter(|(uid, _)| !self.pages[index].has(uid));
        for uid in dropped.map(|(uid, _)| uid.clone()).collect::<Vec<_>>() {
            self.close(&uid, cx);
            cx.wake(Chore::Attempt.about(&uid));
        }
        Ok(true)
    }

    /// Takes over the entries that another process wrote. `is_anothers` if that has just happened.
    fn adopt(&mut self, index: usize, is_anothers: bool, cx: &mut Context) {
        let page = &mut self.pages[index];
        let is_old = page.is_older_than(UNATTENDED, cx.now.wall);
        let mut kept = Notes::new();
        for (name, text) in &page.notes {
            let Some(uid) = name.strip_prefix(ENTRY) else {
                if name != VERSION_KEY && !name.starts_with(SEGMENTS) {
                    kept.insert(name.clone(), text.clone());
                }
                continue;
            };
            if is_anothers {
                // It may have called the driver, whatever became of our own entry for that claim.
                self.closed.remove(uid);
                self.entries.get_mut(uid).into_iter().for_each(|entry| entry.is_doubtful = true);
                page.is_unsure = true;
            }
            if self.entries.contains_key(uid) || self.closed.contains_key(uid) {
                continue;
            }
            match self.codec.decode(uid, text, &page.notes) {
                Ok((blueprint, halt)) => {
                    let entry = Entry::new(
                        blueprint,
                        halt.or(is_old.then_some(Halt::Unattended)),
                        &mut self.codec,
                    );
                    let entry = Entry { is_doubtful: true, page: Some(index), ..entry };
                    self.entries.insert(uid.into(), entry);
                    // Its author may have a write on the way that removes it.
                    page.is_unsure = true;
                }
                Err(cause) => {
                    if !page.kept.contains_key(name) {
                        warn!(lease = %page.key, name, cause, "An entry of the journal cannot be read, and is left as it is");
                    }
                    let parts = page
                        .notes
                        .iter()
                        .filter(|(other, _)| *other == name || text.contains(*other));
                    kept.extend(parts.map(|(name, text)| (name.clone(), text.clone())));
                }
            }
        }
        page.kept = kept;
    }

    /// Gives each entry a page, and says what each page should hold.
    fn lay_out(&mut self, options: &Options, cx: &Context) -> Vec<Notes> {
        let start = |page: &Page| (page.kept.clone(), format::size(&page.kept));
        let mut wanted: Vec<_> = self.pages.iter().map(start).collect();
        let (placed, new): (Vec<_>, Vec<_>) =
            self.entries.values_mut().partition(|e| e.page.is_some());
        for entry in placed.into_iter().chain(new) {
            let mut index = entry.page.unwrap_or_default();
            loop {
                if index == self.pages.len() {
                    self.pages.push(Page::new(index, options, &cx.driver.name));
                    wanted.push(Default::default());
                }
                let (notes, size) = &mut wanted[index];
                let added: Vec<_> =
                    entry.notes.iter().filter(|(n, _)| !notes.contains_key(*n)).collect();
                let grown = *size + format::size(added.iter().copied());
                if !self.pages[index].is_foreign() && (grown <= PAGE_SIZE || *size == 0) {
                    notes
                        .extend(added.into_iter().map(|(name, text)| (name.clone(), text.clone())));
                    (*size, entry.page) = (grown, Some(index));
                    break;
                }
                index += 1;
            }
        }
        wanted.into_iter().map(|(notes, _)| notes).collect()
    }

    /// Notes which entries the pages are known to have, and to be rid of.
    fn note_progress(&mut self, cx: &mut Context) {
        for (uid, entry) in &mut self.entries {
            let page = entry.page.and_then(|index| self.pages.get(index));
            if let Some(page) = page.filter(|page| !page.is_unsure) {
                entry.is_stored = entry.notes.iter().all(|(name, text)| {
                    // The name of a list of segments says what it has.
                    page.notes
                        .get(name)
                        .is_some_and(|held| name.starts_with(SEGMENTS) || held == text)
                });
            }
            if entry.is_stored && entry.standing == Reason::Journal {
                cx.wake(Chore::Attempt.about(uid));
            }
        }
        self.closed.retain(|uid, _| self.pages.iter().any(|page| page.is_unsure || page.has(uid)));
        self.codec.prune();
    }
}
