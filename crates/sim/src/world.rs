//! What a scenario can see and touch.

use std::{fmt, time::Duration};

use crate::{Dice, api::ApiServer};

pub struct World {
    /// True time, which no process can read.
    pub now: Duration,
    pub dice: Dice,
    pub api: ApiServer,
    /// Whether faults are still injected. Afterwards, users only withdraw impossible wishes.
    pub is_stormy: bool,
    /// `None` unless the run is traced, since formatting costs more than simulating.
    pub(crate) trace: Option<Vec<String>>,
}

impl World {
    /// Adds a line to the trace. Changes to objects get theirs without this.
    pub fn note(&mut self, line: fmt::Arguments) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:9.3} {line}", self.now.as_secs_f64()));
        }
    }

    /// Whether a fault of this probability strikes now.
    pub fn strikes(&mut self, probability: f64) -> bool {
        self.is_stormy && self.dice.chance(probability)
    }
}
