//! CSIStorageCapacities: one for each pair of a class and a segment, for the scheduler to read.

mod owner;
mod poll;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub use poll::Poll;
use serde_json::Value;

use super::{
    CapacityOptions, Chore, Provisioner, digest, short_hash,
    topology::{satisfies, segment_of},
};
use crate::{
    api::Extent,
    csi::Segment,
    engine::{Bucket, Context, Measure, Plan, Reason, Step},
    time::{Instant, Pace},
    views::{Capacity, CsiNode, Key, Kind, Meta, Node, StorageClass},
};

/// Each of our own writes changes the objects, and a census looks at all of them.
const CENSUS_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two questions about one slot, which bounds the writes of a burst.
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);

/// A class's name and a segment.
type Pair = (String, Segment);

#[derive(Default)]
pub struct Survey {
    slots: BTreeMap<Pair, Slot>,
    /// The slots that no poller has taken, by when they are due.
    queue: BTreeSet<(Instant, Pair)>,
    /// Our objects that no slot has.
    obsolete: Vec<Meta>,
    /// Of classes, nodes, CSINodes and our objects, at the last census.
    generations: Option<[u64; 4]>,
    next_census: Instant,
    /// The reference for our objects, once it is known.
    owner: Option<Option<Value>>,
    pollers: usize,
    budget: Option<Bucket>,
}

struct Slot {
    /// The object that it has, or is to get.
    object: Key,
    is_published: bool,
    /// It is in the queue for this time, unless a poller has it.
    due: Option<Instant>,
    /// Whether its room changed while a poller had it.
    is_outdated: bool,
    next_refresh: Instant,
    pace: Pace,
}

impl Survey {
    /// Asks again about the places that a volume was made in or, without any, about the class.
    pub fn refresh(&mut self, class: &str, places: &[Segment], cx: &mut Context) {
        self.refresh_where(cx, |other, segment| match places {
            [] => other == class,
            _ => places.iter().any(|place| satisfies(segment, place)),
        });
    }

    pub fn refresh_where(&mut self, cx: &mut Context, is_changed: impl Fn(&str, &Segment) -> bool) {
        let changed = self.slots.keys().filter(|(class, segment)| is_changed(class, segment));
        for pair in changed.cloned().collect::<Vec<_>>() {
            self.hasten(pair, cx.now.instant);
        }
        self.wake_pollers(cx);
    }

    fn hasten(&mut self, pair: Pair, now: Instant) {
        let Some(slot) = self.slots.get_mut(&pair) else { return };
        let Some(due) = &mut slot.due else { return slot.is_outdated = true };
        let soonest = slot.next_refresh.max(now);
        if soonest < *due && slot.pace.pause(now).is_none() {
            self.queue.remove(&(std::mem::replace(due, soonest), pair.clone()));
            self.queue.insert((soonest, pair));
        }
    }

    fn wake_pollers(&self, cx: &mut Context) {
        (0..self.pollers.min(self.slots.len()))
            .for_each(|n| cx.wake(Chore::Poll.about(&n.to_string())));
    }

    /// Passes once the flags allow another write.
    fn spend(&mut self, write: Plan, cx: &Context) -> Plan {
        match (&write, &mut self.budget) {
            (Err(Step::Request(_)), Some(budget)) if cx.now.instant < budget.next_token() => {
                return Err(Step::Wait(Reason::RateLimit.until(budget.next_token())));
            }
            (Err(Step::Request(_)), Some(budget)) => _ = budget.try_take(cx.now.instant),
            _ => {}
        }
        write
    }
}

impl CapacityOptions {
    fn extent(&self) -> Extent {
        Extent::Namespace((*self.namespace).into())
    }
}

impl Provisioner {
    /// Keeps the slots in step with classes and nodes, and deletes the objects that have none.
    pub(super) fn survey(&mut self, cx: &mut Context) -> Plan {
        let Some(options) = self.options.capacity.clone() else { return Ok(()) };
        if self.survey.owner.is_none() {
            self.survey.owner = Some(owner::find(&options, cx)?);
            (self.survey.pollers, self.survey.budget) =
                (options.threads, options.rate.map(Bucket::new));
        }
        while let Some(meta) = self.survey.obsolete.last().cloned() {
            let current = cx.get_in::<Capacity>(options.extent(), &meta.key)?;
            if let Some(current) = current.filter(|current| current.meta.uid == meta.uid) {
                self.survey.spend(cx.delete(Kind::Capacity, &current.meta), cx)?;
            }
            self.survey.obsolete.pop();
            // A turn for each, since there can be any number.
            if cx.confirm(Kind::Capacity, &meta.key).is_ok() {
                cx.wake(cx.subject.clone());
                return Ok(());
            }
        }
        self.census(&options, cx)?;
        if !self.survey.obsolete.is_empty() {
            cx.wake(cx.subject.clone());
        }
        Ok(())
    }

    fn census(&mut self, options: &CapacityOptions, cx: &mut Context) -> Plan {
        let (classes, objects) =
            (cx.all::<StorageClass>()?, cx.all_in::<Capacity>(options.extent())?);
        let home = self.home.segment(&self.options, cx)?;
        let nodes = match home {
            None => Some((cx.all::<Node>()?, cx.all::<CsiNode>()?)),
            Some(_) => None,
        };
        let kinds = [Kind::StorageClass, Kind::Node, Kind::CsiNode, Kind::Capacity];
        let (generations, now) = (Some(kinds.map(|kind| cx.generation(kind))), cx.now.instant);
        let manager = manager(self.options.node.as_ref().map(|node| &*node.name));
        let survey = &mut self.survey;
        if survey.generations == generations {
            survey.wake_pollers(cx);
            return Ok(());
        }
        if now < survey.next_census {
            return Err(Step::Wait(Reason::Schedule.until(survey.next_census)));
        }
        (survey.generations, survey.next_census) = (generations, now + CENSUS_INTERVAL);

        let segments = nodes.map_or(home.into_iter().collect(), |(all, ours)| segments(all, ours));
        let classes = classes.filter(|class| {
            class.is_ours
                && class.plugin.is_none()
                && (class.binds_late || options.for_immediate_binding)
        });
        let pairs =
            classes.flat_map(|c| segments.iter().map(|s| (c.meta.key.name().into(), s.clone())));
        let mut found: BTreeMap<Pair, Option<Key>> = pairs.map(|pair| (pair, None)).collect();
        for object in objects.filter(|object| object.manager.as_ref() == Some(&manager)) {
            let pair = object.segment.clone().map(|segment| (object.class.clone(), segment));
            match pair.and_then(|pair| found.get_mut(&pair)) {
                Some(vacancy @ None) => *vacancy = Some(object.meta.key.clone()),
                _ => survey.obsolete.push(object.meta.clone()),
            }
        }
        cx.measure(Measure::CapacityGoal, &[], found.len() as f64);
        cx.measure(Measure::CapacityCurrent, &[], found.values().flatten().count() as f64);
        cx.measure(Measure::CapacityObsolete, &[], survey.obsolete.len() as f64);

        survey.slots.retain(|pair, _| found.contains_key(pair));
        survey.queue.retain(|(_, pair)| found.contains_key(pair));
        for (pair, object) in found {
            let slot = survey.slots.entry(pair.clone()).or_insert_with(|| {
                survey.queue.insert((now, pair.clone()));
                // A fixed name makes a create safe to repeat.
                let name = format!(
                    "csisc-{}",
                    digest(&serde_json::json!([cx.driver.name, manager, pair]).to_string())
                );
                let object = Key::new(&options.namespace, &name);
                Slot {
                    object,
                    is_published: false,
                    due: Some(now),
                    is_outdated: false,
                    next_refresh: now,
                    pace: Pace::default(),
                }
            });
            let was_published = std::mem::replace(&mut slot.is_published, object.is_some());
            match object {
                Some(object) => slot.object = object,
                None if was_published => survey.hasten(pair, now),
                None => {}
            }
        }
        survey.wake_pollers(cx);
        Ok(())
    }
}

/// The distinct segments of the nodes that the driver runs on.
fn segments<'a>(
    nodes: impl Iterator<Item = &'a Node>,
    registered: impl Iterator<Item = &'a CsiNode>,
) -> BTreeSet<Segment> {
    let nodes: BTreeMap<_, _> = nodes.map(|node| (&node.meta.key, node)).collect();
    let segment = |entry: &CsiNode| {
        segment_of(nodes.get(&entry.meta.key)?, &entry.registration.as_ref()?.topology_keys).ok()
    };
    registered.filter_map(segment).collect()
}

/// Upstream's label value, so that each adopts the other's objects. It has 63 characters at most.
fn manager(node: Option<&str>) -> String {
    const NAME: &str = "external-provisioner";
    let Some(node) = node else { return NAME.into() };
    let whole = format!("{NAME}-{node}");
    match 53usize.saturating_sub(node.len()) {
        _ if whole.len() <= 63 => whole,
        0 => format!("{NAME}-{:08x}", short_hash(&whole)),
        room => format!("{NAME:.room$}-{:08x}-{node}", short_hash(NAME)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_node_name_still_gives_a_valid_label() {
        let of = |length: usize| manager(Some(&"n".repeat(length)));
        assert_eq!(of(1), "external-provisioner-n");
        assert_eq!([42, 43, 52, 53, 253].map(|length| of(length).len()), [63, 63, 63, 29, 29]);
        assert!(of(52).starts_with("e-") && of(52).ends_with(&"n".repeat(52)));
        assert_ne!(of(53), of(54));
    }
}
