//! Which subjects to plan again when something changes: those whose last plan read it.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use foldhash::HashMap;

use crate::{
    api::Feed,
    views::{Kind, Ref},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Object(Ref),
    /// The objects of a kind that refer to this one.
    Linked(Kind, Ref),
    /// Any object of a kind.
    Kind(Kind),
    /// A kind's feed has moved on, by a list or a bookmark.
    Progress(Kind),
    /// A feed's health. While anyone subscribes, the feed runs.
    Feed(Feed),
}

#[derive(Default)]
pub struct Subscriptions {
    by_topic: BTreeSet<(Topic, Ref)>,
    by_subject: HashMap<Ref, Box<[Topic]>>,
    demand: BTreeMap<Feed, usize>,
}

impl Subscriptions {
    pub fn replace(&mut self, subject: &Ref, topics: Vec<Topic>) {
        if self.by_subject.get(subject).is_some_and(|held| **held == *topics) {
            return;
        }
        for topic in self.by_subject.remove(subject).unwrap_or_default() {
            if let Topic::Feed(feed) = &topic
                && let Entry::Occupied(mut count) = self.demand.entry(feed.clone())
            {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
            self.by_topic.remove(&(topic, subject.clone()));
        }
        for topic in &topics {
            if let Topic::Feed(feed) = topic {
                *self.demand.entry(feed.clone()).or_default() += 1;
            }
            self.by_topic.insert((topic.clone(), subject.clone()));
        }
        if !topics.is_empty() {
            self.by_subject.insert(subject.clone(), topics.into());
        }
    }

    pub fn subscribers(&self, topic: &Topic) -> impl Iterator<Item = &Ref> {
        let entries = self.by_topic.range((topic.clone(), Ref::first())..);
        entries.take_while(move |(other, _)| other == topic).map(|(_, subject)| subject)
    }

    pub fn subjects(&self) -> impl Iterator<Item = &Ref> {
        self.by_subject.keys()
    }

    pub fn feeds(&self) -> impl Iterator<Item = &Feed> {
        self.demand.keys()
    }
}
