//! What a turn yields.

use std::{collections::BTreeMap, fmt};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    Objects,
    Input,
    Rate,
    P50,
    P99,
    Time,
    PastExpiry,
    Cpu,
    Writes,
    Reads,
    Requests,
    Memory,
    MemoryAfterRelist,
}

impl Metric {
    pub fn heading(self) -> &'static str {
        match self {
            Self::Objects => "Objects",
            Self::Rate => "Rate (/s)",
            Self::P50 => "p50 (s)",
            Self::P99 => "p99 (s)",
            Self::Time => "Time (s)",
            Self::PastExpiry => "Past expiry (s)",
            Self::Cpu => "CPU (ms)",
            Self::Writes => "Writes",
            Self::Reads => "Reads",
            Self::Memory => "Peak memory (MiB)",
            Self::MemoryAfterRelist => "After a relist (MiB)",
            Self::Input => "Input (MiB)",
            Self::Requests => "Requests",
        }
    }

    pub fn show(self, value: f64) -> String {
        if self == Self::Objects { value.to_string() } else { three_digits(value) }
    }
}

#[derive(Default)]
pub struct Figures(pub BTreeMap<Metric, f64>);

impl Figures {
    pub fn with(mut self, metric: Metric, value: f64) -> Self {
        self.0.insert(metric, value);
        self
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts = self.0.iter().map(|(m, value)| format!("{} {}", m.heading(), m.show(*value)));
        f.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}

pub fn three_digits(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 3.0) as usize)
}

/// Interpolates between the two nearest values.
pub fn quantile(mut values: Vec<f64>, fraction: f64) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let rank = values.len().checked_sub(1)? as f64 * fraction;
    let (below, above) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
    Some(below + (above - below) * rank.fract())
}
