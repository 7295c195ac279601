//! The requests that may have made a volume which has no PersistentVolume yet.
//!
//! Plans open and close entries here, in memory. The journal's own chore makes the Leases agree.

mod format;
mod pages;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use self::format::{ENTRY, Halt};
use self::{
    format::{Codec, Notes},
    pages::{PAGE_SIZE, Page},
};
use super::{Chore, blueprint::Blueprint, order::Retry, protection::releaser};
use crate::{
    engine::{Context, Plan, Reason, Step},
    time::Instant,
    views::{Kind, Ref, Uid},
};

#[derive(Default)]
pub struct Journal {
    entries: BTreeMap<Uid, Entry>,
    /// The volume names of closed entries that a page may still have.
    closed: BTreeMap<Uid, String>,
    pages: Vec<Page>,
    codec: Codec,
    access: Access,
    /// The subjects that wait for the next read or write.
    waiting: BTreeSet<Ref>,
    last_written: usize,
    next_review: Instant,
    /// When to read every page once more, for a write that the last leader had on its way.
    second_look: Option<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Access {
    #[default]
    Unread,
    Open,
    /// RBAC withholds the Leases, so volumes are made without.
    Denied,
}

pub struct Entry {
    pub blueprint: Arc<Blueprint>,
    /// Whether a call may have made the volume.
    pub is_doubtful: bool,
    /// Whether it is doubtful, and calling again has not helped or is not safe.
    pub is_parked: bool,
    pub halt: Option<Halt>,
    pub retry: Retry,
    /// What its attempt waits for.
    standing: Reason,
    notes: Notes,
    page: Option<usize>,
    is_stored: bool,
    /// Whether the log has told of its being parked.
    is_reported: bool,
}

impl Entry {
    fn new(blueprint: Blueprint, halt: Option<Halt>, codec: &mut Codec) -> Self {
        Self {
            notes: codec.encode(&blueprint, halt),
            blueprint: Arc::new(blueprint),
            is_doubtful: false,
            is_parked: false,
            halt,
            retry: Retry::default(),
            standing: Reason::Journal,
            page: None,
            is_stored: false,
            is_reported: false,
        }
    }
}

impl Journal {
    pub fn entry(&self, uid: &str) -> Option<&Entry> {
        self.entries.get(uid)
    }

    pub fn entry_mut(&mut self, uid: &str) -> Option<&mut Entry> {
        self.entries.get_mut(uid)
    }

    pub fn standing(&self, uid: &str) -> Option<Reason> {
        Some(self.entry(uid)?.standing)
    }

    pub fn maker_of(&self, volume: &str) -> Option<&Blueprint> {
        self.entries.values().map(|entry| &*entry.blueprint).find(|b| b.request.name == volume)
    }

    /// Whether a call that copies from `source` may be running, or may yet be made.
    pub fn uses(&self, source: &Ref) -> bool {
        let mut live =
            self.entries.values().filter(|entry| !(entry.halt.is_some() && entry.is_parked));
        live.any(|entry| entry.blueprint.source().as_ref() == Some(source))
    }

    /// Passes once all that an earlier process left is known.
    pub fn require(&mut self, cx: &Context) -> Plan {
        self.wait_while(self.access == Access::Unread, Reason::Syncing, cx)
    }

    /// Passes once no page has an entry for this volume.
    pub fn require_clear(&mut self, volume: &str, cx: &Context) -> Plan {
        self.require(cx)?;
        let lingers =
            self.access == Access::Open && self.closed.values().any(|name| name == volume);
        self.wait_while(lingers || self.maker_of(volume).is_some(), Reason::Journal, cx)
    }

    /// Passes once no write that the last leader had on its way can still land.
    pub fn outwait_predecessor(&self, cx: &Context) -> Plan {
        let until = self.second_look.filter(|at| cx.now.instant < *at);
        until.map_or(Ok(()), |until| Err(Step::Wait(Reason::Retry.until(until))))
    }

    /// The attempt is woken once this passes.
    pub fn require_stored(&self, uid: &str) -> Plan {
        let is_stored = self.entry(uid).is_some_and(|entry| entry.is_stored);
        if is_stored || self.access == Access::Denied {
            Ok(())
        } else {
            Err(Reason::Journal.into())
        }
    }

    fn wait_while(&mut self, must_wait: bool, reason: Reason, cx: &Context) -> Plan {
        if must_wait {
            self.waiting.insert(cx.subject.clone());
            return Err(reason.into());
        }
        Ok(())
    }

    /// An entry that it replaces passes on its doubt, since both have one name.
    pub fn open(&mut self, blueprint: Blueprint, cx: &mut Context) -> Result<(), String> {
        let (uid, mut entry) =
            (blueprint.uid.clone(), Entry::new(blueprint, None, &mut self.codec));
        if format::size(&entry.notes) > PAGE_SIZE {
            return Err(format!(
                "The request is over the {PAGE_SIZE} bytes that the journal holds for one. Shorten \
                 the class's parameters, or send fewer segments with --strict-topology"
            ));
        }
        entry.is_doubtful = self.entries.contains_key(&uid);
        self.closed.remove(&uid);
        cx.wake(Chore::Journal.subject());
        cx.wake(Chore::Attempt.about(&uid));
        self.entries.insert(uid, entry);
        Ok(())
    }

    pub fn close(&mut self, uid: &str, cx: &mut Context) {
        let Some((uid, Entry { blueprint, .. })) = self.entries.remove_entry(uid) else { return };
        cx.wake(Chore::Journal.subject());
        cx.wake(Ref::new(Kind::Claim, &blueprint.claim));
        blueprint.source().into_iter().for_each(|source| cx.wake(releaser(source)));
        self.closed.insert(uid, blueprint.request.name.clone());
    }

    /// Tells the claim what its attempt waits for.
    pub fn set_standing(&mut self, uid: &str, standing: Reason, cx: &mut Context) {
        if let Some(entry) = self.entries.get_mut(uid).filter(|entry| entry.standing != standing) {
            entry.standing = standing;
            cx.wake(Ref::new(Kind::Claim, &entry.blueprint.claim));
        }
    }

    /// Notes that a call is about to leave. Until its answer, the entry cannot be replaced.
    pub fn take_up(&mut self, uid: &str, cx: &mut Context) {
        self.set_standing(uid, Reason::Driver, cx);
        self.set_halt(uid, None, cx);
        self.entries.get_mut(uid).into_iter().for_each(|entry| entry.is_parked = false);
    }

    pub fn set_halt(&mut self, uid: &str, halt: Option<Halt>, cx: &mut Context) {
        if let Some(entry) = self.entries.get_mut(uid).filter(|entry| entry.halt != halt) {
            (entry.halt, entry.notes) = (halt, self.codec.encode(&entry.blueprint, halt));
            cx.wake(Chore::Journal.subject());
        }
    }

    /// Gives the command that drops the entry, the first time that it is parked.
    pub fn park(&mut self, uid: &str, cx: &mut Context) -> Option<String> {
        let entry = self.entries.get_mut(uid).filter(|entry| !entry.is_parked)?;
        entry.is_parked = true;
        entry.blueprint.source().into_iter().for_each(|source| cx.wake(releaser(source)));
        if std::mem::replace(&mut entry.is_reported, true) {
            return None;
        }
        Some(match entry.page.and_then(|index| self.pages.get(index)) {
            Some(Page { key, .. }) => {
                let (namespace, name) = (key.namespace().unwrap_or_default(), key.name());
                format!("kubectl -n {namespace} annotate lease {name} {ENTRY}{uid}-")
            }
            None => "restart this process".into(),
        })
    }
}
