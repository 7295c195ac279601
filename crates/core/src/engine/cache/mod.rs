//! The views of all watched objects, never older than our own last write.
//!
//! Feeds and responses race each other. A response is kept only if its feed has not yet passed
//! that version, and a feed's event only if no response has overtaken it.

mod freshness;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use self::freshness::Freshness;
use super::{Id, agenda::Priority, subscriptions::Topic};
use crate::{
    api::{ApiError, Feed, FeedEvent},
    time::Instant,
    views::{Commons, Key, Kind, Meta, Object, Ref, Uid, Version, share_names},
};

/// The pause before a list that plans ask for grows with the list, which bounds what they cost.
const LIST_PAUSE: Duration = Duration::from_millis(200);
const LIST_PAUSE_PER_OBJECT: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Cache {
    objects: BTreeMap<Kind, BTreeMap<Key, Entry>>,
    /// The kind of a referrer, what it refers to, and its key.
    links: BTreeSet<(Kind, Ref, Key)>,
    feeds: BTreeMap<Feed, FeedState>,
    /// Numbers every list of every feed.
    lists: u32,
    changes: Vec<(Topic, Priority)>,
    /// Counts each kind's changes, leaving out those that no plan could notice.
    generations: BTreeMap<Kind, u64>,
    changed_kinds: BTreeSet<Kind>,
    commons: Commons,
}

struct Entry {
    object: Object,
    /// The last list that had this object.
    list: u32,
    /// The lists, of any feed, that had begun when this version came.
    lists_before: u32,
}

#[derive(Default)]
struct FeedState {
    id: Id,
    /// The follower before it, which goes on until its list is complete.
    forerunner: Option<Id>,
    health: Health,
    /// The last list that completed.
    listed: Option<u32>,
    next_list: Instant,
    /// The version up to which all changes have arrived. There is none during a list.
    position: Option<Version>,
    freshness: Freshness,
    list: u32,
    /// What responses have stored since this list was asked for, and so may be newer than it.
    fetched: BTreeSet<Key>,
    /// What responses have shown to be deleted, until the feed has caught up.
    gone: BTreeSet<Uid>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    /// Starting, or interrupted by a fault that should pass.
    #[default]
    Connecting,
    Live,
    Denied,
    NotServed,
}

impl Health {
    /// Whether the feed stays down until someone changes the cluster.
    pub fn is_blocked(self) -> bool {
        matches!(self, Self::Denied | Self::NotServed)
    }
}

impl Cache {
    pub fn get(&self, kind: Kind, key: &Key) -> Option<&Object> {
        Some(&self.objects.get(&kind)?.get(key)?.object)
    }

    pub fn meta(&self, target: &Ref) -> Option<&Meta> {
        self.get(target.kind, &target.key).map(Object::meta)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.objects.get(&kind).into_iter().flat_map(BTreeMap::values).map(|entry| &entry.object)
    }

    pub fn within(&self, kind: Kind, namespace: &str) -> impl Iterator<Item = &Object> + use<'_> {
        let first = Key::new(namespace, "");
        let rest = self.objects.get(&kind).map(|objects| objects.range(first.clone()..));
        let within = rest
            .into_iter()
            .flatten()
            .take_while(move |(key, _)| key.namespace() == first.namespace());
        within.map(|(_, entry)| &entry.object)
    }

    /// The objects of one kind that refer to `target`.
    pub fn linked(&self, kind: Kind, target: Ref) -> impl Iterator<Item = &Object> {
        self.links
            .range((kind, target.clone(), Key::first())..)
            .take_while(move |link| link.0 == kind && link.1 == target)
            .filter_map(move |(.., key)| self.get(kind, key))
    }

    pub fn health(&self, feed: &Feed) -> Health {
        self.feeds.get(feed).map(|state| state.health).unwrap_or_default()
    }

    /// Whether an object that the cache lacks can be taken not to exist.
    pub fn is_complete(&self, feed: &Feed) -> bool {
        self.feeds.get(feed).is_some_and(|state| state.listed.is_some())
    }

    /// Whether the feed has delivered all that happened before this object became what it is.
    pub fn has_caught_up(&self, feed: &Feed, with: &Ref) -> bool {
        let entry = self.objects.get(&with.kind).and_then(|objects| objects.get(&with.key));
        entry.zip(self.feeds.get(feed)).is_some_and(|(entry, state)| {
            // Kinds that share an etcd draw their versions from one counter.
            state.position.as_ref().is_some_and(|at| *at >= entry.object.meta().version)
                || state.listed > Some(entry.lists_before)
        })
    }

    /// The instant before which the feed is known to have delivered everything.
    pub fn complete_as_of(&self, feed: &Feed) -> Option<Instant> {
        let state = self.feeds.get(feed).filter(|state| state.listed.is_some())?;
        Some(state.freshness.as_of(state.position.as_ref()))
    }

    /// Takes the version that a new volume was given, which dates those of the claims.
    pub fn note_new_volume(&mut self, version: &Version, sent_at: Instant) {
        if let Some(state) = self.feeds.get_mut(&Feed::all(Kind::Claim)) {
            state.freshness.note_write(version, sent_at, state.position.as_ref());
        }
    }

    /// When the feed may be listed again, unless it is being listed.
    pub fn next_list(&self, feed: &Feed) -> Option<Instant> {
        self.feeds.get(feed).filter(|state| state.position.is_some()).map(|state| state.next_list)
    }

    /// Hands a feed and its objects over to a new follower.
    pub fn restart_feed(&mut self, feed: &Feed, id: Id) {
        if let Some(state) = self.feeds.get_mut(feed) {
            (state.forerunner, state.id, state.position) = (Some(state.id), id, None);
        }
    }

    /// Gives the follower that is no longer needed.
    pub fn retire_forerunner(&mut self, feed: &Feed) -> Option<Id> {
        self.feeds.get_mut(feed).filter(|state| state.position.is_some())?.forerunner.take()
    }

    /// Takes a forerunner's event, which races the list as a response does.
    pub fn overhear(&mut self, id: Id, event: FeedEvent) {
        let feed = self.feeds.iter().find(|(_, state)| state.forerunner == Some(id));
        match (feed.map(|(feed, _)| feed.kind), event) {
            (Some(kind), FeedEvent::Changed(object)) => self.learn(kind, object, None),
            (Some(kind), FeedEvent::Deleted(object)) => {
                self.learn_absent(&Ref::new(kind, &object.meta().key), Some(object.meta()));
            }
            _ => {}
        }
    }

    pub fn has_feed(&self, feed: &Feed) -> bool {
        self.feeds.contains_key(feed)
    }

    pub fn follows(&self, target: &Ref) -> bool {
        self.feeds.keys().any(|feed| feed.covers(target.kind, &target.key))
    }

    pub fn feed_of(&self, id: Id) -> Option<Feed> {
        self.feeds.iter().find(|(_, state)| state.id == id).map(|(feed, _)| feed.clone())
    }

    pub fn add_feed(&mut self, feed: Feed, id: Id, now: Instant) {
        let freshness = Freshness::new(now);
        self.feeds.insert(feed, FeedState { id, freshness, ..FeedState::default() });
    }

    /// Forgets every other feed and its objects, and returns the feeds' ids.
    pub fn retain_feeds(&mut self, wanted: &[Feed]) -> Vec<Id> {
        let stopped: Vec<_> = self.feeds.extract_if(.., |feed, _| !wanted.contains(feed)).collect();
        for (feed, _) in &stopped {
            self.remove_where(feed, |_, _| true);
        }
        stopped
            .into_iter()
            .flat_map(|(_, state)| state.forerunner.into_iter().chain([state.id]))
            .collect()
    }

    pub fn take_changes(&mut self) -> Vec<(Topic, Priority)> {
        let kinds = std::mem::take(&mut self.changed_kinds).into_iter();
        self.changes.extend(kinds.map(|kind| (Topic::Kind(kind), Priority::Fresh)));
        std::mem::take(&mut self.changes)
    }

    pub fn generation(&self, kind: Kind) -> u64 {
        self.generations.get(&kind).copied().unwrap_or_default()
    }

    pub fn apply(&mut self, feed: &Feed, event: FeedEvent, now: Instant) {
        let Some(mut state) = self.feeds.remove(feed) else { return };
        let before = (state.health, state.listed.is_some());
        if matches!(event, FeedEvent::Listed(_) | FeedEvent::Reached(_)) {
            self.changes.push((Topic::Progress(feed.kind), Priority::Backlog));
        }
        match event {
            FeedEvent::Listing => {
                self.lists = self.lists.wrapping_add(1);
                state.list = self.lists;
                state.position = None;
                state.freshness.start_over();
                state.fetched.clear();
                state.gone.clear();
            }
            FeedEvent::Page(objects) => {
                for object in objects.into_iter().filter(|o| !state.gone.contains(&o.meta().uid)) {
                    // Only a response can be newer than the list. Any other version that looks
                    // newer comes from before the server was restored from a backup.
                    let may_be_ahead = state.fetched.contains(&object.meta().key);
                    self.store(feed.kind, object, may_be_ahead, state.list, Priority::Backlog);
                }
            }
            FeedEvent::Listed(version) => {
                let fetched = std::mem::take(&mut state.fetched);
                self.remove_where(feed, |key, entry| {
                    let is_ahead = fetched.contains(key) && entry.object.meta().version > version;
                    entry.list != state.list && !is_ahead
                });
                state.position = Some(version);
                state.listed = Some(state.list);
                let count = self.objects.get(&feed.kind).map_or(0, BTreeMap::len);
                state.next_list = now + LIST_PAUSE + LIST_PAUSE_PER_OBJECT.mul_f64(count as f64);
            }
            FeedEvent::Reached(version) => state.position = Some(version),
            FeedEvent::Watching => state.health = Health::Live,
            FeedEvent::Changed(object) => {
                state.position = Some(object.meta().version.clone());
                if !state.gone.contains(&object.meta().uid) {
                    self.store(feed.kind, object, true, state.list, Priority::Fresh);
                }
            }
            FeedEvent::Deleted(object) => {
                let Meta { key, version, uid, .. } = object.meta();
                state.position = Some(version.clone());
                state.gone.remove(uid);
                if !self.get(feed.kind, key).is_some_and(|held| held.meta().version > *version) {
                    self.remove(feed.kind, key);
                }
            }
            FeedEvent::Failed(_, ApiError::Denied(_)) => state.health = Health::Denied,
            FeedEvent::Failed(_, ApiError::NotServed) => state.health = Health::NotServed,
            FeedEvent::Failed(..) if state.health.is_blocked() => {}
            FeedEvent::Failed(..) => state.health = Health::Connecting,
        }
        if before != (state.health, state.listed.is_some()) {
            self.changes.push((Topic::Feed(feed.clone()), Priority::Backlog));
        }
        self.feeds.insert(feed.clone(), state);
    }

    /// Takes an object from a response. `known` is what the cache held when the request left.
    pub fn learn(&mut self, kind: Kind, object: Object, known: Option<&Meta>) {
        let Meta { key, version, uid, .. } = object.meta();
        let unchanged = self.get(kind, key).map(Object::meta) == known;
        let Some((_, state)) = self.feeds.iter_mut().find(|(feed, _)| feed.covers(kind, key))
        else {
            return;
        };
        let is_news = match version {
            Version::Number(_) => !state.position.as_ref().is_some_and(|at| at >= version),
            // Without an order, all that is certain is that it is no older than `known`.
            Version::Opaque(_) => unchanged,
        };
        if is_news && !state.gone.contains(uid) {
            if state.position.is_none() {
                state.fetched.insert(key.clone());
            }
            self.store(kind, object, true, 0, Priority::Fresh);
        }
    }

    /// Takes a 404, unless the name has been used again since the request left.
    pub fn learn_absent(&mut self, target: &Ref, known: Option<&Meta>) {
        let Some(Meta { uid, .. }) = known else { return };
        if self.meta(target).is_some_and(|held| held.uid == *uid) {
            self.remove(target.kind, &target.key);
            let feeds =
                self.feeds.iter_mut().filter(|(feed, _)| feed.covers(target.kind, &target.key));
            feeds.for_each(|(_, state)| _ = state.gone.insert(uid.clone()));
        }
    }

    fn store(
        &mut self,
        kind: Kind,
        mut object: Object,
        keep_newer: bool,
        list: u32,
        why: Priority,
    ) {
        self.commons.share(&mut object);
        if why == Priority::Backlog {
            share_names(&mut object, |kind, key| self.get(kind, key));
        }
        let Meta { key, version, .. } = object.meta();
        let (mut list, lists_before) = (list, self.lists);
        if let Some(held) = self.objects.entry(kind).or_default().get_mut(key) {
            list = list.max(held.list);
            held.list = list;
            let old = &held.object.meta().version;
            if old == version || (keep_newer && old > version) {
                return;
            }
            held.lists_before = lists_before;
            if object.reads_like(&held.object) {
                held.object = object;
                return;
            }
            // Most changes leave the links as they are, and need no search beyond this one.
            if object.links() == held.object.links() {
                let (key, links) = (key.clone(), object.links().iter().cloned());
                self.changes.extend(links.map(|target| (Topic::Linked(kind, target), why)));
                held.object = object;
                return self.announce(kind, &key, why);
            }
        }
        let key = key.clone();
        self.unlink(kind, &key, why);
        for target in object.links() {
            self.links.insert((kind, target.clone(), key.clone()));
            self.changes.push((Topic::Linked(kind, target.clone()), why));
        }
        self.announce(kind, &key, why);
        self.objects.entry(kind).or_default().insert(key, Entry { object, list, lists_before });
    }

    fn remove(&mut self, kind: Kind, key: &Key) {
        if self.unlink(kind, key, Priority::Fresh) {
            self.announce(kind, key, Priority::Fresh);
        }
    }

    fn announce(&mut self, kind: Kind, key: &Key, why: Priority) {
        self.changes.push((Topic::Object(Ref::new(kind, key)), why));
        self.changed_kinds.insert(kind);
        *self.generations.entry(kind).or_default() += 1;
    }

    /// Drops an object and its links. Tells whether there was one.
    fn unlink(&mut self, kind: Kind, key: &Key, why: Priority) -> bool {
        let entry = self.objects.get_mut(&kind).and_then(|objects| objects.remove(key));
        for target in entry.iter().flat_map(|entry| entry.object.links()) {
            self.links.remove(&(kind, target.clone(), key.clone()));
            self.changes.push((Topic::Linked(kind, target.clone()), why));
        }
        entry.is_some()
    }

    fn remove_where(&mut self, feed: &Feed, is_gone: impl Fn(&Key, &Entry) -> bool) {
        let entries = self.objects.get(&feed.kind).into_iter().flatten();
        let gone =
            entries.filter(|(key, entry)| feed.covers(feed.kind, key) && is_gone(key, entry));
        for key in gone.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.remove(feed.kind, &key);
        }
    }
}

#[cfg(test)]
mod tests;
