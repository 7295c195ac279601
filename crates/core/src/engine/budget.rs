//! The request rate that a role was asked to keep to.

use std::{collections::BTreeMap, time::Duration};

use crate::{roles::Role, time::Instant};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    /// The time in which one request is earned.
    pub interval: Duration,
    pub burst: u32,
}

/// A token bucket, kept as the instant at which it will be full again.
#[derive(Clone, Copy)]
pub struct Bucket {
    rate: Rate,
    full_at: Instant,
}

impl Bucket {
    pub fn new(rate: Rate) -> Self {
        Self { rate, full_at: Instant::default() }
    }

    pub fn next_token(&self) -> Instant {
        let reserve = self.rate.interval.saturating_mul(self.rate.burst.saturating_sub(1));
        Instant(self.full_at.0.saturating_sub(reserve))
    }

    pub fn try_take(&mut self, now: Instant) -> bool {
        let available = self.next_token() <= now;
        if available {
            self.full_at = self.full_at.max(now) + self.rate.interval;
        }
        available
    }
}

/// A role without a bucket has no limit.
pub struct Budgets(BTreeMap<Role, Bucket>);

impl Budgets {
    pub fn new(rates: impl Iterator<Item = (Role, Option<Rate>)>) -> Self {
        Self(rates.filter_map(|(role, rate)| Some((role, Bucket::new(rate?)))).collect())
    }

    pub fn next_token(&self, role: Role) -> Instant {
        self.0.get(&role).map(Bucket::next_token).unwrap_or_default()
    }

    pub fn try_take(&mut self, role: Role, now: Instant) -> bool {
        self.0.get_mut(&role).is_none_or(|bucket| bucket.try_take(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_gives_its_burst_and_then_its_rate() {
        let mut bucket = Bucket::new(Rate { interval: Duration::from_millis(200), burst: 10 });
        let mut drain = |millis| {
            let now = Instant(Duration::from_millis(millis));
            std::iter::repeat_with(|| bucket.try_take(now)).take_while(|taken| *taken).count()
        };
        assert_eq!([0, 199, 200, 1200, 60_000].map(&mut drain), [10, 0, 1, 5, 10]);
    }
}
