//! What went wrong, and whose fault it is.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    fs,
};

use anyhow::{Result, bail};
use outrigger_testkit::{Site, driver::Method};

use super::{cluster::EXERCISED, pod::Pod};

pub struct Finding {
    text: String,
    blame: Blame,
}

enum Blame {
    Outrigger,
    Upstream,
    /// Upstream, if it called the driver about this handle.
    Handle(String),
}

impl Finding {
    pub fn general(text: String) -> Self {
        Self { text, blame: Blame::Outrigger }
    }

    pub fn about(handle: &str, text: String) -> Self {
        Self { text, blame: Blame::Handle(handle.into()) }
    }

    pub fn by(pod: &Pod, text: impl Display) -> Self {
        let blame = if pod.is_upstream() { Blame::Upstream } else { Blame::Outrigger };
        Self { text: format!("{}: {text}", pod.name), blame }
    }
}

/// Prints what was done and found. Fails, and keeps the logs, if anything is outrigger's fault.
pub fn conclude(site: &Site, pods: &[Pod], findings: Vec<Finding>, seed: u64) -> Result<()> {
    let mut counts = BTreeMap::<Method, usize>::new();
    site.driver.all_calls().iter().for_each(|call| *counts.entry(call.method).or_default() += 1);
    println!("\nDriver calls: {counts:?}");
    for pod in pods {
        println!("{}: {} calls, {} writes", pod.name, pod.calls().len(), pod.proxy.writes().len());
    }

    let upstream = pods.iter().filter(|pod| pod.is_upstream()).flat_map(Pod::calls);
    // A create has only the name that the handle is made from.
    let touched = upstream.flat_map(|call| {
        [format!("vol-{}", call.volume), format!("snap-{}", call.name), call.volume]
    });
    let touched: BTreeSet<_> = touched.collect();
    let is_upstreams = |finding: &Finding| match &finding.blame {
        Blame::Outrigger => false,
        Blame::Upstream => true,
        Blame::Handle(handle) => touched.contains(handle),
    };
    let (theirs, mut ours): (Vec<_>, Vec<_>) = findings.into_iter().partition(is_upstreams);
    let untried = EXERCISED.iter().filter(|method| !counts.contains_key(method));
    ours.extend(untried.map(|method| Finding::general(format!("no {method:?} call was made"))));
    print("Set apart, because upstream did it or had a hand in it", &theirs);
    print("Faults", &ours);
    if ours.is_empty() {
        println!("\nSeed {seed} passed.");
        return Ok(());
    }
    let folder = tempfile::Builder::new().prefix("outrigger-soak-").tempdir()?.keep();
    for pod in pods {
        fs::write(folder.join(format!("{}.log", pod.name)), pod.log())?;
    }
    bail!("seed {seed} failed; the replicas' logs are in {}", folder.display())
}

fn print(heading: &str, findings: &[Finding]) {
    let mut counts = BTreeMap::<&str, usize>::new();
    findings.iter().for_each(|finding| *counts.entry(&finding.text).or_default() += 1);
    if !counts.is_empty() {
        println!("\n{heading}:");
    }
    counts.iter().for_each(|(text, count)| println!("  {count} × {text}"));
}
