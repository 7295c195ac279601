//! Times work through a watch, and counts its requests in the API server's own metrics.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use outrigger_testkit::Api;
use serde_json::Value;

use super::{
    contender::Team,
    figures::{Figures, Metric, quantile},
};

/// The longest wait for any one change.
const PATIENCE: Duration = Duration::from_secs(120);
/// With no request for this long, a contender is taken to have sent its last event.
const SILENCE: Duration = Duration::from_secs(1);

/// Reached when `count` objects of a collection have each shown their result.
pub struct Goal<'a> {
    pub collection: String,
    pub count: usize,
    /// Is given the type of a watch event, such as `DELETED`, and its object.
    pub is_done: &'a dyn Fn(&str, &Value) -> bool,
}

impl Goal<'_> {
    /// The seconds from the start of `action` to each result, and what `action` gave.
    pub async fn time<T>(
        &self,
        api: &Api,
        action: impl AsyncFnOnce() -> Result<T>,
    ) -> Result<(Vec<f64>, T)> {
        let version = api.version(&self.collection).await?;
        let (started, mut done) = (Instant::now(), BTreeMap::new());
        let see = |change: &str, object: &Value| {
            if (self.is_done)(change, object) {
                let name = object["metadata"]["name"].to_string();
                done.entry(name).or_insert(started.elapsed().as_secs_f64());
            }
            done.len() == self.count
        };
        let watch = api.watch(&self.collection, &version, PATIENCE, see);
        let (outcome, watched) = tokio::try_join!(action(), async { Ok(watch.await) })?;
        watched.with_context(|| format!("{} of {} objects were done", done.len(), self.count))?;
        Ok((done.into_values().collect(), outcome))
    }

    /// Measures a team as it starts and works off a backlog that is already staged.
    pub async fn backlog(
        &self,
        api: &Api,
        start: impl AsyncFnOnce() -> Result<Team>,
    ) -> Result<Figures> {
        let before = Requests::settled(api).await?;
        let (times, team) = self.time(api, start).await?;
        let after = Requests::settled(api).await?;
        let count = self.count as f64;
        let time = |fraction| quantile(times.clone(), fraction).context("no objects");
        let mut figures = Figures::default()
            .with(Metric::Objects, count)
            .with(Metric::Rate, count / time(1.0)?)
            .with(Metric::P50, time(0.5)?)
            .with(Metric::P99, time(0.99)?)
            .with(Metric::Writes, (after.writes - before.writes) / count)
            .with(Metric::Reads, (after.reads - before.reads) / count);
        if !team.0.is_empty() {
            figures = figures
                .with(Metric::Cpu, team.cpu()?.as_secs_f64() * 1e3 / count)
                .with(Metric::Memory, mebibytes(team.peak_memory()?));
        }
        team.dismiss();
        Ok(figures)
    }
}

pub fn is_gone(change: &str, _: &Value) -> bool {
    change == "DELETED"
}

pub fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// What the API server has served, whatever it answered.
#[derive(Debug, Default, PartialEq)]
struct Requests {
    writes: f64,
    reads: f64,
    events: f64,
}

impl Requests {
    async fn settled(api: &Api) -> Result<Self> {
        let (started, mut last) = (Instant::now(), None);
        while started.elapsed() < PATIENCE {
            let current = Self::parse(&api.text("/metrics").await?);
            if last.as_ref() == Some(&current) {
                return Ok(current);
            }
            last = Some(current);
            tokio::time::sleep(SILENCE).await;
        }
        bail!("the requests never stopped")
    }

    fn parse(metrics: &str) -> Self {
        let mut requests = Self::default();
        let series = metrics.lines().filter_map(|line| {
            let (labels, count) =
                line.strip_prefix("apiserver_request_total{")?.split_once("} ")?;
            let label = |name: &str| {
                labels.split(',').find_map(|l| l.strip_prefix(name)).map(|v| v.trim_matches('"'))
            };
            Some((label("resource=")?, label("verb=")?, count.parse::<f64>().ok()?))
        });
        for (resource, verb, count) in series {
            // The server makes requests of its own for other resources.
            let is_storage = resource.contains("volume") || resource == "leases";
            match verb {
                "LIST" | "WATCH" => {}
                _ if resource == "events" => requests.events += count,
                _ if !is_storage => {}
                "GET" => requests.reads += count,
                _ => requests.writes += count,
            }
        }
        requests
    }
}
