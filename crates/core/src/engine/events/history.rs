//! What has been said about each object, so that repeats are counted and floods are cut off.

use std::{collections::VecDeque, time::Duration};

use foldhash::HashMap;

use super::{CAPACITY, Event};
use crate::{
    engine::{
        budget::{Bucket, Rate},
        cache::Cache,
    },
    time::{Instant, Now},
    views::{Key, Ref, Uid},
};

/// What one object may be told, for each event type.
const SPAM_LIMIT: Rate = Rate { interval: Duration::from_secs(300), burst: 25 };
/// This many events that differ only in their message, this close together, become one.
const FOLD_AFTER: usize = 10;
const FOLD_WINDOW: Duration = Duration::from_secs(600);
const MAX_SERIES_PER_OBJECT: usize = 32;

#[derive(Default)]
pub struct Histories(HashMap<Ref, History>);

/// What has been said about one object.
pub struct History {
    uid: Uid,
    /// The place of its last event.
    place: u64,
    /// For normal events and for warnings.
    pub allowance: [Bucket; 2],
    pub series: VecDeque<Series>,
}

/// One Event object, which counts the repeats.
pub struct Series {
    reason: &'static str,
    /// `None` for the one that similar events are folded into.
    message: Option<String>,
    pub key: Key,
    pub count: u32,
    pub first: Now,
    pub last: Instant,
    /// Its place in the queue when it was last put there.
    pub place: u64,
}

impl Histories {
    /// The history for the event that is to have this place in the queue.
    pub fn of(&mut self, event: &Event, place: u64) -> &mut History {
        if self.0.len() > CAPACITY {
            self.0.retain(|_, history| history.place + CAPACITY as u64 / 2 > place);
        }
        let history = self.0.entry(event.object.clone()).or_insert_with(|| History::new(event));
        if history.uid != event.uid {
            *history = History::new(event);
        }
        history.place = place;
        history
    }

    pub fn forget_if_gone(&mut self, object: &Ref, cache: &Cache) {
        if self.0.contains_key(object) && cache.meta(object).is_none() {
            self.0.remove(object);
        }
    }

    pub fn objects(&self) -> impl Iterator<Item = &Ref> {
        self.0.keys()
    }
}

impl History {
    fn new(event: &Event) -> Self {
        let (allowance, series) = ([Bucket::new(SPAM_LIMIT); 2], VecDeque::with_capacity(2));
        Self { uid: event.uid.clone(), place: 0, allowance, series }
    }

    /// Removes the series that an event belongs to, or starts one.
    pub fn take_series(&mut self, event: &mut Event, now: Now, salt: u32) -> Series {
        let find = |message: &Option<String>| {
            self.series.iter().position(|s| s.reason == event.reason && s.message == *message)
        };
        let similar = self.series.iter().filter(|series| {
            series.reason == event.reason && now.instant.since(series.last) < FOLD_WINDOW
        });
        let mut message = Some(event.message.clone());
        let is_folding = similar.clone().any(|series| series.message.is_none());
        if find(&message).is_none() && (is_folding || similar.count() + 1 >= FOLD_AFTER) {
            message = None;
            event.message.insert_str(0, "(combined from similar events): ");
        }
        if let Some(series) = find(&message).and_then(|index| self.series.remove(index)) {
            return series;
        }
        if self.series.len() >= MAX_SERIES_PER_OBJECT {
            self.series.pop_front();
        }
        let object = &event.object.key;
        let stem = &object.name()[..object.name().floor_char_boundary(220)];
        let name = format!(
            "{}.{:x}{salt:08x}",
            stem.trim_end_matches(['.', '-']),
            now.wall.as_microsecond()
        );
        let key = Key::new(object.namespace().unwrap_or("default"), &name);
        Series {
            reason: event.reason,
            message,
            key,
            count: 0,
            first: now,
            last: now.instant,
            place: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{engine::Tone, roles::Role};

    #[test]
    fn the_histories_that_were_used_longest_ago_make_room() {
        let event = |number: u64| Event {
            role: Role::Resizer,
            object: Ref::chore(&number.to_string()),
            uid: Uid::default(),
            tone: Tone::Warning,
            reason: "",
            message: String::new(),
        };
        let (mut histories, regular) = (Histories::default(), event(0));
        histories.of(&regular, 0);
        for place in 1..3 * CAPACITY as u64 {
            histories.of(&event(if place % 100 == 0 { 0 } else { place }), place);
            assert!(histories.0.len() <= CAPACITY + 1);
            assert!(histories.0.contains_key(&regular.object));
        }
    }
}
