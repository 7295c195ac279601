//! The metrics that only one of upstream's sidecars has.

use std::collections::BTreeMap;

use outrigger_core::{engine::Measure, roles::Role};
use prometheus::{
    DEFAULT_BUCKETS, GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, Result,
};

use super::registered;

const SNAPSHOT_BUCKETS: [f64; 13] =
    [0.1, 0.25, 0.5, 1., 2.5, 5., 10., 15., 30., 60., 120., 300., 600.];

enum Series {
    Counter(IntCounterVec),
    Gauge(GaugeVec),
    Histogram(HistogramVec),
}

pub struct Measures(BTreeMap<Measure, Vec<Series>>);

impl Measures {
    pub fn new(registry: &Registry) -> Result<Self> {
        let counter = |name: &str, help: &str, labels: &[&str]| {
            registered(registry, IntCounterVec::new(Opts::new(name, help), labels))
                .map(Series::Counter)
        };
        let gauge = |name: &str, help: &str| {
            registered(registry, GaugeVec::new(Opts::new(name, help), &["role"])).map(Series::Gauge)
        };
        let histogram = |name: &str, help: &str, labels: &[&str], buckets: &[f64]| {
            let options = HistogramOpts::new(name, help).buckets(buckets.into());
            registered(registry, HistogramVec::new(options, labels)).map(Series::Histogram)
        };
        let mut all = BTreeMap::new();
        for (stem, labels, done, failed) in [
            (
                "controller_persistentvolumeclaim_provision",
                &["role", "class", "source"][..],
                Measure::Provisioned,
                Measure::ProvisionFailed,
            ),
            (
                "controller_persistentvolume_delete",
                &["role", "class"],
                Measure::Deleted,
                Measure::DeleteFailed,
            ),
        ] {
            let total = counter(&format!("{stem}_total"), "Successes", labels)?;
            let name = format!("{stem}_duration_seconds");
            all.insert(done, vec![total, histogram(&name, "Their time", labels, DEFAULT_BUCKETS)?]);
            all.insert(failed, vec![counter(&format!("{stem}_failed_total"), "Failures", labels)?]);
        }
        for (measure, name, help) in [
            (
                Measure::CapacityGoal,
                "csistoragecapacities_desired_goal",
                "Objects that should exist",
            ),
            (Measure::CapacityCurrent, "csistoragecapacities_desired_current", "Those that do"),
            (Measure::CapacityObsolete, "csistoragecapacities_obsolete", "Objects to be deleted"),
            (
                Measure::SnapshotOperationsInFlight,
                "snapshot_controller_operations_in_flight",
                "Unfinished operations",
            ),
        ] {
            all.insert(measure, vec![gauge(name, help)?]);
        }
        let labels = ["role", "driver_name", "operation_name", "snapshot_type", "operation_status"];
        let name = "snapshot_controller_operation_total_seconds";
        let operations = histogram(name, "Time from start to finish", &labels, &SNAPSHOT_BUCKETS)?;
        all.insert(Measure::SnapshotOperation, vec![operations]);
        Ok(Self(all))
    }

    pub fn record(&self, role: Role, measure: Measure, labels: &[String], value: f64) {
        let labels: Vec<&str> =
            [role.into()].into_iter().chain(labels.iter().map(String::as_str)).collect();
        for series in self.0.get(&measure).into_iter().flatten() {
            _ = match series {
                Series::Counter(all) => all.get_metric_with_label_values(&labels).map(|c| c.inc()),
                Series::Gauge(all) => {
                    all.get_metric_with_label_values(&labels).map(|g| g.set(value))
                }
                Series::Histogram(all) => {
                    all.get_metric_with_label_values(&labels).map(|h| h.observe(value))
                }
            };
        }
    }
}
