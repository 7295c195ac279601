//! The only source of chance.

use std::{ops::Range, time::Duration};

pub struct Dice(fastrand::Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.0.f64() < probability
    }

    pub fn number(&mut self, range: Range<u64>) -> u64 {
        self.0.u64(range)
    }

    pub fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_micros(self.number(range.start * 1000..range.end * 1000))
    }

    pub fn pick<T, const N: usize>(&mut self, options: [T; N]) -> T {
        self.choose(options).expect("there is an option")
    }

    pub fn choose<T>(&mut self, options: impl IntoIterator<Item = T>) -> Option<T> {
        let mut options: Vec<T> = options.into_iter().collect();
        let count = options.len() as u64;
        (count > 0).then(|| options.swap_remove(self.number(0..count) as usize))
    }
}
