//! Medians, ratios and targets, as Markdown.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::{
    contender::Entrant,
    figures::{Figures, Metric, quantile, three_digits},
};

pub struct Table {
    pub title: &'static str,
    /// Whom outrigger's ratios are to.
    pub yardstick: Entrant,
    pub targets: &'static [(Metric, Target)],
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    /// At least this many times the yardstick's.
    Times(f64),
    /// At most the yardstick's divided by this.
    OneIn(f64),
}

#[derive(Default)]
pub struct Results(Vec<Sheet>);

struct Sheet {
    table: &'static Table,
    runs: BTreeMap<Entrant, Vec<Figures>>,
}

impl Results {
    pub fn add(&mut self, table: &'static Table, entrant: Entrant, figures: Figures) {
        let known = self.0.iter().position(|sheet| sheet.table.title == table.title);
        let index = known.unwrap_or_else(|| {
            self.0.push(Sheet { table, runs: BTreeMap::new() });
            self.0.len() - 1
        });
        self.0[index].runs.entry(entrant).or_default().push(figures);
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|sheet| writeln!(f, "{sheet}"))
    }
}

impl Sheet {
    fn median(&self, entrant: Entrant, metric: Metric) -> Option<f64> {
        let values = self.runs.get(&entrant)?.iter().filter_map(|run| run.0.get(&metric).copied());
        quantile(values.collect(), 0.5)
    }

    fn ratio(&self, metric: Metric) -> Option<f64> {
        let theirs = self.median(self.table.yardstick, metric).filter(|theirs| *theirs > 0.0)?;
        Some(self.median(Entrant::Outrigger, metric)? / theirs)
    }

    fn verdict(&self, metric: Metric) -> Option<String> {
        let (_, target) = self.table.targets.iter().find(|(targeted, _)| *targeted == metric)?;
        let (ours, ratio) = (self.median(Entrant::Outrigger, metric), self.ratio(metric));
        let (bound, is_met) = match *target {
            Target::AtMost(limit) => (format!("≤ {limit}"), ours.map(|ours| ours <= limit)),
            Target::Times(factor) => (format!("≥ {factor}×"), ratio.map(|r| r >= factor)),
            Target::OneIn(parts) => (format!("≤ 1/{parts}"), ratio.map(|r| r * parts <= 1.0)),
        };
        let verdict = is_met.map_or("no peer", |is_met| if is_met { "met" } else { "**missed**" });
        Some(format!("{bound}: {verdict}"))
    }
}

impl fmt::Display for Sheet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let metrics: BTreeSet<_> =
            self.runs.values().flatten().flat_map(|run| run.0.keys().copied()).collect();
        writeln!(f, "### {}\n", self.table.title)?;
        let mut row = |label: &str, cell: &dyn Fn(Metric) -> Option<String>| {
            let cells: Vec<_> = metrics.iter().map(|m| cell(*m).unwrap_or_default()).collect();
            writeln!(f, "| {label} | {} |", cells.join(" | "))
        };
        let runs = self.runs.values().map(Vec::len).max().unwrap_or_default();
        row(&format!("Median of {runs}"), &|metric| Some(metric.heading().into()))?;
        row("---", &|_| Some("---:".into()))?;
        for &entrant in self.runs.keys() {
            row(&entrant.to_string(), &|metric| Some(metric.show(self.median(entrant, metric)?)))?;
        }
        if self.runs.contains_key(&self.table.yardstick) {
            row(&format!("Ratio to {}", self.table.yardstick), &|metric| {
                self.ratio(metric).filter(|_| metric != Metric::Objects).map(show_ratio)
            })?;
        }
        if !self.table.targets.is_empty() {
            row("Target", &|metric| self.verdict(metric))?;
        }
        Ok(())
    }
}

fn show_ratio(ratio: f64) -> String {
    if 0.0 < ratio && ratio < 1.0 {
        format!("1/{}", three_digits(ratio.recip()))
    } else {
        format!("{}×", three_digits(ratio))
    }
}

#[cfg(test)]
mod tests {
    use super::{Entrant::*, Metric::*, Target::*, *};

    #[test]
    fn targets_are_judged_on_medians() {
        const TABLE: Table = Table {
            title: "Work",
            yardstick: Tuned,
            targets: &[(Rate, Times(3.0)), (Cpu, OneIn(8.0)), (Writes, AtMost(3.0))],
        };
        let mut results = Results::default();
        for (entrant, rate, cpu) in [(Outrigger, 100., 1.), (Outrigger, 200., 3.), (Tuned, 40., 8.)]
        {
            let figures = Figures::default().with(Rate, rate).with(Cpu, cpu).with(Writes, 3.0);
            results.add(&TABLE, entrant, figures);
        }
        let text = results.to_string();
        assert!(text.contains("| outrigger | 150 | 2.00 | 3.00 |"), "{text}");
        assert!(text.contains("| Ratio to tuned upstream | 3.75× | 1/4.00 | 1.00× |"), "{text}");
        assert!(text.contains("| Target | ≥ 3×: met | ≤ 1/8: **missed** | ≤ 3: met |"), "{text}");
    }
}
