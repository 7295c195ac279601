//! Time as a value, and the pacing of retries.

use std::{ops::Add, time::Duration};

use jiff::Timestamp;

/// A reading of the monotonic clock, counted from any fixed origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub Duration);

impl Instant {
    pub fn since(self, earlier: Instant) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Instant {
    type Output = Instant;

    fn add(self, span: Duration) -> Instant {
        Instant(self.0.saturating_add(span))
    }
}

/// Both clocks. Decisions use `instant`; `wall` is only ever written into objects.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
}

impl Now {
    /// The wall clock as the API's `Time`, which has whole seconds.
    pub fn api_time(self) -> String {
        format!("{:.0}", self.wall)
    }
}

/// A delay that doubles with each failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    pub start: Duration,
    pub max: Duration,
}

impl Backoff {
    /// The delay after `failures` failures in a row.
    pub fn delay(self, failures: u32) -> Duration {
        let factor = 2u32.saturating_pow(failures.saturating_sub(1));
        self.start.saturating_mul(factor).min(self.max)
    }
}

/// When one operation may next be tried.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    failures: u32,
    not_before: Instant,
}

impl Pace {
    pub fn back_off(&mut self, backoff: Backoff, now: Instant) {
        self.failures = self.failures.saturating_add(1);
        self.not_before = now + backoff.delay(self.failures);
    }

    pub fn hold_until(&mut self, instant: Instant) {
        self.not_before = instant;
    }

    /// The end of the current pause, if there is one.
    pub fn pause(self, now: Instant) -> Option<Instant> {
        (now < self.not_before).then_some(self.not_before)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_its_maximum() {
        let backoff = Backoff { start: Duration::from_secs(1), max: Duration::from_secs(300) };
        let delays = [1, 2, 3, 9, 10, u32::MAX].map(|failures| backoff.delay(failures).as_secs());
        assert_eq!(delays, [1, 2, 4, 256, 300, 300]);
    }

    #[test]
    fn api_time_has_whole_seconds() {
        let wall = "2027-01-02T03:04:05.999999Z".parse().unwrap();
        assert_eq!(Now { wall, ..Now::default() }.api_time(), "2027-01-02T03:04:05Z");
    }
}
