//! A process's own idea of the time.

use std::time::Duration;

use outrigger_core::time::{Instant, Now};

use crate::{World, api::EPOCH};

#[derive(Debug)]
pub struct Clock {
    started: Duration,
    /// Within 5% of true time, so that two differ by no more than the elector's margin.
    rate: f64,
    wall_offset: Duration,
}

impl Clock {
    pub fn draw(world: &mut World) -> Self {
        let skew = world.dice.pick([0, 0, 7, 3600]);
        Self {
            started: world.now,
            rate: world.dice.pick([0.95, 1.0, 1.05]),
            wall_offset: world.now + Duration::from_secs(skew),
        }
    }

    pub fn read(&self, now: Duration) -> Now {
        let elapsed = (now - self.started).mul_f64(self.rate);
        Now { instant: Instant(elapsed), wall: EPOCH + self.wall_offset + elapsed }
    }

    /// A true time at which this clock has just passed `instant`.
    pub fn when(&self, instant: Instant) -> Duration {
        self.started + instant.0.div_f64(self.rate) + Duration::from_micros(1)
    }
}
