//! Runs workloads on outrigger and on upstream's sidecars, and prints Markdown tables.
//!
//! A workload is one file in `workloads`. For each of [`Bench::turns`] it stages its objects,
//! measures the contender, and gives the figures to [`Bench::record`].

mod contender;
mod figures;
mod measure;
mod table;
mod workloads;

use std::{env, os::unix::process::CommandExt, path::PathBuf, process::Command, time::Instant};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use futures_util::{StreamExt, TryStreamExt, stream};

use self::{
    contender::{Contender, Entrant, Lineup},
    figures::Figures,
    table::{Results, Table},
};
use crate::cargo;

/// As many requests as outrigger keeps in flight.
const CONCURRENCY: usize = 64;

#[derive(clap::Args)]
pub struct Options {
    /// A folder with upstream's binaries, such as csi-resizer
    #[arg(long, value_name = "DIR")]
    peers: Option<PathBuf>,
    /// Run only these workloads
    #[arg(long, value_name = "NAME,..", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(workloads::ALL.iter().map(|(name, _)| name)))]
    only: Vec<String>,
    /// Report the median of this many runs
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Multiply the number of objects
    #[arg(long, value_name = "F", default_value_t = 1.0)]
    scale: f64,
    /// Use this binary, and build nothing
    #[arg(long, value_name = "FILE")]
    outrigger: Option<PathBuf>,
}

pub async fn run(options: Options) -> Result<()> {
    let Options { peers, only, runs, scale, outrigger } = options;
    ensure!(scale.is_finite() && scale > 0.0, "--scale must be above zero");
    let absolute = |path: PathBuf| path.canonicalize().with_context(|| path.display().to_string());
    let peers = peers.map(absolute).transpose()?;
    let Some(outrigger) = outrigger.map(absolute).transpose()? else { return restart_optimised() };

    let mut bench = Bench { outrigger, peers, runs, scale, results: Results::default() };
    for (name, workload) in workloads::ALL {
        if only.is_empty() || only.iter().any(|chosen| chosen == name) {
            eprintln!("Running {name}");
            let started = Instant::now();
            workload(&mut bench).await.with_context(|| format!("the workload {name} failed"))?;
            eprintln!("Finished {name} in {:.0?}\n", started.elapsed());
            print!("{}", std::mem::take(&mut bench.results));
        }
    }
    Ok(())
}

/// The driver and the observer run in this process, and must not be what limits a contender.
fn restart_optimised() -> Result<()> {
    // Built apart, so that the test kit's features stay out of the product.
    let outrigger = cargo::build(&["--release", "--package=outrigger"])?;
    let xtask = cargo::build(&["--release", "--package=xtask"])?;
    Err(Command::new(xtask).args(env::args_os().skip(1)).arg("--outrigger").arg(outrigger).exec())?
}

pub struct Bench {
    outrigger: PathBuf,
    peers: Option<PathBuf>,
    runs: u32,
    scale: f64,
    results: Results,
}

impl Bench {
    /// Each entrant that can be run, once for each run. They alternate, so that a slow spell of
    /// the machine falls on all of them.
    fn turns(&self, lineup: &'static Lineup, entrants: &[Entrant]) -> Vec<Contender> {
        let missing = self.peers.as_ref().and_then(|folder| lineup.missing_from(folder));
        if let Some(path) = &missing {
            eprintln!("  Leaving upstream out, because there is no {}", path.display());
        }
        let peers = self.peers.as_ref().filter(|_| missing.is_none());
        let contender = |run, entrant: Entrant| {
            let path = if entrant.is_upstream() { peers? } else { &self.outrigger }.clone();
            let phase = (f64::from(run) + 0.5) / f64::from(self.runs);
            Some(Contender { entrant, lineup, path, phase })
        };
        let pairs = (0..self.runs).flat_map(|run| entrants.iter().map(move |e| (run, *e)));
        pairs.filter_map(|(run, entrant)| contender(run, entrant)).collect()
    }

    /// The same, but stock sidecars run once, because their rate limit decides a backlog's time.
    fn backlog_turns(&self, lineup: &'static Lineup, entrants: &[Entrant]) -> Vec<Contender> {
        let (mut turns, mut has_run) = (self.turns(lineup, entrants), false);
        turns.retain(|turn| {
            turn.entrant != Entrant::Stock || !std::mem::replace(&mut has_run, true)
        });
        turns
    }

    fn scaled(&self, count: usize) -> usize {
        (count as f64 * self.scale).ceil() as usize
    }

    /// Stock sidecars get fewer objects, because at 5 requests a second they would take too long.
    fn backlog(&self, contender: &Contender, count: usize) -> usize {
        self.scaled(if contender.entrant == Entrant::Stock { count.min(40) } else { count })
    }

    fn record(&mut self, table: &'static Table, contender: &Contender, figures: Figures) {
        eprintln!("  {}, {}: {figures}", table.title, contender.entrant);
        self.results.add(table, contender.entrant, figures);
    }
}

/// Does `work` for each index below `count`, many at a time.
async fn for_each(count: usize, work: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    stream::iter(0..count)
        .map(|index| work(index))
        .buffer_unordered(CONCURRENCY)
        .try_collect()
        .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_workload_runs_at_a_small_scale() -> Result<()> {
        let outrigger = Some(cargo::given_or_debug_outrigger(None)?);
        run(Options { peers: None, only: Vec::new(), runs: 1, scale: 0.01, outrigger }).await
    }
}
