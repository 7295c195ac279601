//! How far a feed can lag at most, as shown by the writes of ours that it has passed.

use crate::{time::Instant, views::Version};

#[derive(Default)]
pub struct Freshness {
    /// Once the feed is listed, it has delivered all that happened before this.
    as_of: Instant,
    /// A write's version, and when it was sent. It is kept until passed, since a busy feed would
    /// never have reached the very latest.
    awaited: Option<(Version, Instant)>,
}

impl Freshness {
    pub fn new(asked_at: Instant) -> Self {
        Self { as_of: asked_at, awaited: None }
    }

    pub fn as_of(&self, position: Option<&Version>) -> Instant {
        self.passed(position).map_or(self.as_of, |sent_at| sent_at.max(self.as_of))
    }

    pub fn note_write(&mut self, version: &Version, sent_at: Instant, position: Option<&Version>) {
        if self.awaited.is_none() || self.passed(position).is_some() {
            (self.as_of, self.awaited) = (self.as_of(position), Some((version.clone(), sent_at)));
        }
    }

    /// A list may come from a restored backup, whose versions are behind the awaited one.
    pub fn start_over(&mut self) {
        self.awaited = None;
    }

    fn passed(&self, position: Option<&Version>) -> Option<Instant> {
        let (version, sent_at) = self.awaited.as_ref()?;
        (position? >= version).then_some(*sent_at)
    }
}
