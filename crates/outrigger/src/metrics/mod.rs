//! Upstream's metrics, under its names, labels and buckets, and a few of our own.

mod measures;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use outrigger_core::{
    engine::{Meter, Pause, Reason, Report, Sample, Trouble},
    roles::Role,
    views::{Kind, Plugin},
};
use outrigger_csi::Measurement;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry,
    Result, TextEncoder, core::Collector, proto::Metric,
};
use strum::IntoEnumIterator;

use self::measures::Measures;

const CALL_BUCKETS: [f64; 13] = [0.1, 0.25, 0.5, 1., 2.5, 5., 10., 15., 25., 50., 120., 300., 600.];
const QUEUE_BUCKETS: [f64; 10] = [1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1., 10.];

/// Every series has a `role` label, which picks the ports that show it and is then removed from
/// upstream's metrics.
pub struct Metrics {
    registry: Registry,
    driver: Mutex<Option<Arc<str>>>,
    calls: HistogramVec,
    adds: IntCounterVec,
    retries: IntCounterVec,
    queue_time: HistogramVec,
    work_time: HistogramVec,
    lease_rereads: IntCounterVec,
    dropped_events: IntCounterVec,
    measures: Measures,
}

fn registered<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: Result<C>,
) -> Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let counter = |name: &str, help: &str, labels: &[&str]| {
            registered(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let histogram = |name: &str, help: &str, labels: &[&str], buckets: &[f64]| {
            let options = HistogramOpts::new(name, help).buckets(buckets.into());
            registered(&registry, HistogramVec::new(options, labels))
        };
        let call = ["role", "driver_name", "method_name", "grpc_status_code", "migrated"];
        let queue = ["role", "name"];
        Ok(Self {
            calls: histogram(
                "csi_sidecar_operations_seconds",
                "Duration of calls to the driver",
                &call,
                &CALL_BUCKETS,
            )?,
            adds: counter("workqueue_adds_total", "Objects put in the queue", &queue)?,
            retries: counter("workqueue_retries_total", "Retries that came due", &queue)?,
            queue_time: histogram(
                "workqueue_queue_duration_seconds",
                "Time in the queue",
                &queue,
                &QUEUE_BUCKETS,
            )?,
            work_time: histogram(
                "workqueue_work_duration_seconds",
                "Time under way",
                &queue,
                &QUEUE_BUCKETS,
            )?,
            lease_rereads: IntCounterVec::new(
                Opts::new("rereads", "Summed for each port"),
                &["role"],
            )?,
            dropped_events: counter(
                "outrigger_events_dropped_total",
                "Events never sent",
                &["role"],
            )?,
            measures: Measures::new(&registry)?,
            driver: Mutex::default(),
            registry,
        })
    }

    pub fn driver(&self) -> Option<Arc<str>> {
        self.driver.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn set_driver(&self, name: Arc<str>) {
        *self.driver.lock().unwrap_or_else(PoisonError::into_inner) = Some(name);
    }

    pub fn observe_call(&self, call: Measurement) {
        let migrated = match call.driver {
            Some(driver) if Plugin::replaced_by(driver).is_some() => call.migrated.to_string(),
            _ => String::new(),
        };
        let (role, code) = (call.role.map_or("", Into::into), call.code.map_or("OK", Into::into));
        let labels = [role, call.driver.unwrap_or("unknown-driver"), call.method, code, &migrated];
        self.calls.with_label_values(&labels).observe(call.took.as_secs_f64());
    }

    /// The text that a port shows for these roles.
    pub fn render(&self, report: &Report, roles: &[Role]) -> Result<String> {
        let mut families = self.registry.gather();
        families.extend(self.state(report, roles)?.gather());
        let is_shown = |metric: &Metric| {
            let role = metric.get_label().iter().find(|label| label.name() == "role");
            role.and_then(|role| role.value().parse().ok()).is_none_or(|role| roles.contains(&role))
        };
        for family in &mut families {
            let is_ours = family.name().starts_with("outrigger_");
            family.mut_metric().retain(is_shown);
            for metric in family.mut_metric() {
                let mut labels = metric.take_label();
                labels.retain(|label| match label.name() {
                    "role" => is_ours,
                    "migrated" => !label.value().is_empty(),
                    _ => true,
                });
                metric.set_label(labels);
            }
        }
        families.retain(|family| !family.get_metric().is_empty());
        TextEncoder::new().encode_to_string(&families)
    }

    /// The gauges, made afresh for each scrape so that no stale series lingers.
    fn state(&self, report: &Report, roles: &[Role]) -> Result<Registry> {
        let registry = Registry::new();
        let gauge = |name: &str, help: &str, labels: &[&str]| {
            registered(&registry, GaugeVec::new(Opts::new(name, help), labels))
        };
        let (queue, reason) = (["role", "name"], ["role", "reason"]);
        let depth = gauge("workqueue_depth", "Objects in the queue", &queue)?;
        let unfinished =
            gauge("workqueue_unfinished_work_seconds", "Total age of work under way", &queue)?;
        let longest = gauge(
            "workqueue_longest_running_processor_seconds",
            "Age of the oldest work under way",
            &queue,
        )?;
        let leader =
            gauge("outrigger_leader", "Whether this process holds the role's Lease", &["role"])?;
        let paused = gauge("outrigger_role_paused", "Why the role takes no work", &reason)?;
        let waiting = gauge("outrigger_waiting_objects", "Objects that wait, by reason", &reason)?;
        let oldest = gauge(
            "outrigger_oldest_waiting_seconds",
            "How long the oldest of them has been unsettled",
            &reason,
        )?;
        let troubles = gauge(
            "outrigger_api_trouble",
            "A current fault of the API server or of our access to it",
            &["cause", "resource", "verb"],
        )?;
        let any_leader =
            gauge("leader_election_master_status", "Whether a role of this port leads", &["name"])?;
        let rereads =
            Opts::new("leader_election_slowpath_total", "Renewals that had to read the Lease");
        let rereads = registered(&registry, IntCounterVec::new(rereads, &["name"]))?;

        let driver = self.driver().unwrap_or_default();
        for state in report.roles.iter().filter(|state| roles.contains(&state.role)) {
            let role: &str = state.role.into();
            if let Some(leads) = state.leads {
                leader.with_label_values(&[role]).set(leads.into());
                let any = any_leader.with_label_values(&[""]);
                any.set(any.get().max(leads.into()));
                rereads
                    .with_label_values(&[""])
                    .inc_by(self.lease_rereads.with_label_values(&[role]).get());
            }
            for pause in Pause::iter() {
                paused
                    .with_label_values(&[role, pause.into()])
                    .set((state.pause == Some(pause)).into());
            }
            for reason in Reason::iter() {
                let (count, age) = state.waits.get(&reason).copied().unwrap_or_default();
                waiting.with_label_values(&[role, reason.into()]).set(count as f64);
                oldest.with_label_values(&[role, reason.into()]).set(age.as_secs_f64());
            }
            for (&kind, queue) in &state.queues {
                let labels = [role, &state.role.queue_name(kind, &driver)];
                depth.with_label_values(&labels).set(queue.depth as f64);
                unfinished.with_label_values(&labels).set(queue.unfinished.as_secs_f64());
                longest.with_label_values(&labels).set(queue.longest.as_secs_f64());
            }
        }
        for trouble in &report.troubles {
            let labels = match trouble {
                Trouble::Unreachable => ["unreachable", "", ""],
                Trouble::Unauthenticated => ["credentials", "", ""],
                Trouble::Failing(kind) => ["failing", kind.resource().plural, ""],
                Trouble::NotServed(kind) => ["not_served", kind.resource().plural, ""],
                Trouble::Denied(rule) => {
                    ["permission", rule.kind.resource().plural, rule.verb.into()]
                }
            };
            troubles.with_label_values(&labels).set(1.0);
        }
        Ok(registry)
    }
}

/// Takes the engine's samples.
pub struct EngineMeter {
    metrics: Arc<Metrics>,
    /// Looked up once, because a list yields three samples for each object.
    queues: BTreeMap<(Role, Kind), Queue>,
}

struct Queue {
    adds: IntCounter,
    retries: IntCounter,
    queue_time: Histogram,
    work_time: Histogram,
}

impl EngineMeter {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, queues: BTreeMap::new() }
    }

    fn queue(&mut self, role: Role, kind: Kind) -> &Queue {
        self.queues.entry((role, kind)).or_insert_with(|| {
            let metrics = &self.metrics;
            let labels =
                [role.into(), &*role.queue_name(kind, &metrics.driver().unwrap_or_default())];
            Queue {
                adds: metrics.adds.with_label_values(&labels),
                retries: metrics.retries.with_label_values(&labels),
                queue_time: metrics.queue_time.with_label_values(&labels),
                work_time: metrics.work_time.with_label_values(&labels),
            }
        })
    }
}

impl Meter for EngineMeter {
    fn record(&mut self, role: Role, sample: Sample) {
        let label: [&str; 1] = [role.into()];
        match sample {
            Sample::Queued(kind) => self.queue(role, kind).adds.inc(),
            Sample::Retried(kind) => self.queue(role, kind).retries.inc(),
            Sample::Started(kind, waited) => {
                self.queue(role, kind).queue_time.observe(waited.as_secs_f64())
            }
            Sample::Worked(kind, took) => {
                self.queue(role, kind).work_time.observe(took.as_secs_f64())
            }
            Sample::Measured(measure, labels, value) => {
                self.metrics.measures.record(role, measure, &labels, value)
            }
            Sample::LeaseReread => self.metrics.lease_rereads.with_label_values(&label).inc(),
            Sample::EventDropped => self.metrics.dropped_events.with_label_values(&label).inc(),
        }
    }
}
