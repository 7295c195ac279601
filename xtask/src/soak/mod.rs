//! Three replicas with every role, on a real control plane, under faults.
//!
//! In each round users work through a storm, after which every request has to be met. Last, they
//! delete everything, and nothing may be left in the cluster or in the driver.

mod cluster;
mod exclusion;
mod faults;
mod findings;
mod ledger;
mod memory;
mod pod;
mod users;

use std::{
    fmt::Display,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures_util::future::try_join_all;
use outrigger_testkit::Site;
use tokio::{time::sleep, try_join};

use self::{
    findings::Finding,
    pod::{Image, Pod},
    users::Users,
};
use crate::cargo;

/// The longest storm. Any longer, and users would delete what is stuck before it was noticed.
const ROUND: Duration = Duration::from_mins(3);
/// How long the cluster may take to meet every request, and again to clean up.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Options {
    /// Decides the faults and the users' choices, though not how they interleave
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// How long the faults last
    #[arg(long, value_name = "M", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    minutes: u32,
    /// A folder with upstream's five sidecars, which are rolled in and out
    #[arg(long, value_name = "DIR")]
    peers: Option<PathBuf>,
    /// Use this binary instead of building one
    #[arg(long, value_name = "FILE")]
    outrigger: Option<PathBuf>,
}

pub async fn run(Options { seed, minutes, peers, outrigger }: Options) -> Result<()> {
    let peers = peers.map(Image::upstream).transpose()?;
    let outrigger = Image::Outrigger(cargo::given_or_debug_outrigger(outrigger)?);
    println!("Seed {seed}: {minutes} min of faults");
    let (site, mut rng) = (cluster::open().await?, Rng::with_seed(seed));
    let mut pods = Vec::new();
    // Upstream runs with its default gates, which leave out groups.
    let users = Users::new(&site, rng.fork(), peers.is_none());
    for name in pod::NAMES {
        pods.push(Pod::new(name, outrigger.clone(), &site, rng.fork()).await?);
    }
    if let Some(image) = peers {
        pods.push(Pod::new("upstream", image, &site, rng.fork()).await?);
    }

    let mut soak = Soak { site: &site, pods, users, rng, served: 0 };
    let outcome = soak.run(Duration::from_mins(minutes.into())).await;
    let mut findings: Vec<_> = soak.users.ledger.damage.into_values().collect();
    findings.extend(soak.pods.iter().flat_map(Pod::findings));
    findings.extend(exclusion::check(&site, &soak.pods));
    findings.extend(outcome.unwrap_or_else(|error| vec![Finding::general(format!("{error:#}"))]));
    findings::conclude(&site, &soak.pods, findings, seed)
}

struct Soak<'a> {
    site: &'a Site,
    /// Upstream's comes after ours.
    pods: Vec<Pod<'a>>,
    users: Users<'a>,
    rng: Rng,
    /// What the ledger counted after the last round.
    served: usize,
}

impl Soak<'_> {
    /// Gives what was left undone or left behind.
    async fn run(&mut self, span: Duration) -> Result<Vec<Finding>> {
        // Whether our pods run, and whether upstream's does.
        let acts: &[(bool, bool)] = match self.pods.iter().any(Pod::is_upstream) {
            true => &[(true, false), (false, true), (true, true), (true, false)],
            false => &[(true, false)],
        };
        let span = span / acts.len() as u32;
        let rounds = span.div_duration_f64(ROUND).ceil() as u32;
        let (mut findings, mut heaps) = (Vec::new(), Vec::new());
        for &(ours, theirs) in acts {
            self.roll(|pod| if pod.is_upstream() { theirs } else { ours }).await?;
            heaps.clear();
            for _ in 0..rounds {
                self.storm(Instant::now() + span / rounds).await?;
                // What upstream leaves undone is for our pods to finish, once it has gone.
                if !theirs && findings.is_empty() {
                    findings = self.review(&mut heaps).await?;
                }
            }
        }
        findings.extend(memory::check(&heaps));

        note("the users delete everything");
        self.users.leave();
        findings.extend(self.settle(ledger::left_over).await?);
        self.roll(|_| false).await?;
        Ok(findings)
    }

    /// Ends a round, and gives the requests that are not met.
    async fn review(&mut self, heaps: &mut Vec<u64>) -> Result<Vec<Finding>> {
        note("the faults stop");
        let findings = self.settle(ledger::unmet).await?;
        let steady = self.pods.iter().find(|pod| pod.is_steady()).context("no steady pod")?;
        let (heap, served) = (steady.heap()?, self.users.ledger.served());
        ensure!(served > std::mem::replace(&mut self.served, served), "the round served nobody");
        note(format_args!("{served} served; {} has a heap of {} KiB", steady.name, heap >> 10));
        heaps.push(heap);
        Ok(findings)
    }

    /// Starts the wanted pods and then stops the others, as a rollout does.
    async fn roll(&mut self, is_wanted: impl Fn(&Pod) -> bool) -> Result<()> {
        let (wanted, others): (Vec<_>, Vec<_>) =
            self.pods.iter_mut().partition(|pod| is_wanted(pod));
        wanted.into_iter().filter(|pod| !pod.is_running()).try_for_each(Pod::start)?;
        try_join_all(others.into_iter().map(Pod::stop)).await.map(drop)
    }

    /// No fault starts after `end`, and all are over when this returns.
    async fn storm(&mut self, end: Instant) -> Result<()> {
        let running = self.pods.iter_mut().filter(|pod| pod.is_running());
        let pods = try_join_all(running.map(|pod| faults::harass(pod, end)));
        let users = async {
            self.users.work_until(end).await;
            Ok(())
        };
        try_join!(pods, faults::shake(self.site, &mut self.rng, end), users).map(drop)
    }

    /// Waits until `check` finds nothing, or gives what it still finds.
    async fn settle(&mut self, check: ledger::Check) -> Result<Vec<Finding>> {
        let started = Instant::now();
        loop {
            self.pods.iter_mut().try_for_each(Pod::supervise)?;
            let findings = self
                .users
                .look()
                .await
                .map(|objects| check(&self.users.ledger, &objects, &self.site.driver));
            if findings.as_ref().is_ok_and(Vec::is_empty) || started.elapsed() > PATIENCE {
                return findings.context("cannot read the cluster");
            }
            sleep(Duration::from_millis(500)).await;
        }
    }
}

fn note(text: impl Display) {
    println!("{} {text}", time_of_day(Instant::now()));
}

/// As the replicas' logs give it.
fn time_of_day(at: Instant) -> impl Display {
    (jiff::Timestamp::now() - at.elapsed()).strftime("%T%.3f")
}
