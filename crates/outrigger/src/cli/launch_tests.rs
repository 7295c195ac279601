//! Each flag in a driver's manifest arrives in the setting that it is for.

use std::{collections::BTreeMap, fmt::Debug, time::Duration};

use outrigger_core::engine::Tuning;
use outrigger_testkit::Launch;

use super::{value::Value, *};

const NAMESPACE: &str = "storage";
const WITHOUT_EFFECT: &[&str] =
    &["max-grpc-log-length", "logtostderr", "HonorPVReclaimPolicy", "ContextualLogging"];

fn shown(value: impl Debug) -> Option<String> {
    Some(format!("{value:?}").replace('"', ""))
}

fn tuning(settings: &Settings) -> Option<Tuning> {
    let Settings { resizer, snapshotter, provisioner, attacher, .. } = settings;
    (resizer.resizer.or(resizer.modifier))
        .or(snapshotter.as_ref().map(|role| role.tuning))
        .or(provisioner.as_ref().map(|role| role.tuning))
        .or(attacher.as_ref().map(|role| role.tuning))
}

/// What the process will do about a flag or a gate, spelled as its value would be.
fn effect(name: &str, settings: &Settings) -> Option<String> {
    let (tuning, election) = (tuning(settings), settings.elections.values().next());
    let resizer = settings.resizer.options;
    let (snapshotter, attacher) = (settings.snapshotter.as_ref(), settings.attacher.as_ref());
    let provisioner = settings.provisioner.as_ref();
    let listener = |health: bool, metrics: bool| {
        let serves =
            |e: &&Endpoint| (e.serves_health, !e.metrics_paths.is_empty()) == (health, metrics);
        settings.endpoints.iter().find(serves).map(|endpoint| &endpoint.address)
    };
    match name {
        "csi-address" => shown(&settings.socket),
        "v" => shown(settings.logging.verbosity),
        "http-endpoint" => Some(listener(true, true)?.to_string()),
        "metrics-address" => Some(listener(false, true)?.to_string()),
        "health-port" => shown(listener(true, false)?.port),
        "probe-timeout" => shown(settings.probe_timeout),

        "timeout" => shown(tuning?.timeout),
        "workers" | "worker-threads" => shown(tuning?.workers),
        "retry-interval-start" => shown(tuning?.backoff.start),
        "retry-interval-max" => shown(tuning?.backoff.max),
        "resync" | "resync-period" => shown(tuning?.resync),
        "kube-api-qps" => shown(tuning?.rate?.interval.as_secs_f64().recip().round() as u32),
        "kube-api-burst" => shown(tuning?.rate?.burst),

        "leader-election" => shown(election.is_some()),
        "leader-election-namespace" => shown(&election?.namespace),
        "leader-election-lease-duration" => shown(election?.duration),
        "leader-election-renew-deadline" => shown(election?.renew_deadline),
        "leader-election-retry-period" => shown(election?.retry_period),

        "handle-volume-inuse-error" => shown(resizer.waits_for_pods),
        "extra-modify-metadata" => shown(resizer.extra_metadata),
        "RecoverVolumeExpansionFailure" => shown(resizer.recovery),
        "AnnotateFsResize" => shown(resizer.pre_resize_annotation),
        "VolumeAttributesClass" => {
            shown(provisioner.map_or(resizer.classes, |p| p.attributes_classes))
        }

        "snapshot-name-prefix" => shown(&snapshotter?.name_prefix),
        "snapshot-name-uuid-length" => shown(snapshotter?.uuid_length?),
        "enable-volume-group-snapshots" | "CSIVolumeGroupSnapshot" => shown(snapshotter?.groups),
        "extra-create-metadata" if snapshotter.is_some() => shown(snapshotter?.extra_metadata),

        "reconcile-sync" => shown(attacher?.reconcile_interval),
        "max-entries" => shown(attacher?.max_entries),
        "MutableCSINodeAllocatableCount" => shown(attacher?.error_codes),
        "default-fstype" if attacher.is_some() => shown(&attacher?.default_fs_type),

        "default-fstype" => shown(&provisioner?.default_fs_type),
        "extra-create-metadata" => shown(provisioner?.extra_metadata),
        "volume-name-prefix" => shown(&provisioner?.name_prefix),
        "volume-name-uuid-length" => shown(provisioner?.uuid_length?),
        "Topology" => shown(provisioner?.topology),
        "strict-topology" => shown(provisioner?.strict_topology),
        "immediate-topology" => shown(provisioner?.immediate_topology),
        "controller-publish-readonly" => shown(provisioner?.publishes_read_only),
        "prevent-volume-mode-conversion" => shown(provisioner?.guards_volume_mode),
        "node-deployment" => {
            shown(provisioner?.node.as_ref().is_some_and(|n| n.name == Launch::NODE))
        }
        "enable-capacity" => shown(provisioner?.capacity.is_some()),
        "capacity-ownerref-level" => shown(provisioner?.capacity.as_ref()?.owner.as_ref()?.1),
        _ => None,
    }
}

/// The last value of each flag and gate.
fn wishes(launch: &Launch) -> BTreeMap<String, String> {
    let mut wishes = BTreeMap::new();
    for (name, value) in launch.flags(NAMESPACE) {
        if name == "feature-gates" {
            let gates = value.split(',').filter_map(|gate| gate.split_once('='));
            wishes.extend(gates.map(|(gate, on)| (gate.to_owned(), on.to_owned())));
        } else {
            let duration = Duration::parse(&value).ok().filter(|_| value != "0");
            wishes.insert(name, duration.and_then(shown).unwrap_or(value.replace("unix://", "")));
        }
    }
    wishes
}

#[test]
fn every_flag_of_every_launch_has_its_effect() -> anyhow::Result<()> {
    for launch in Launch::all()? {
        let (args, env) = (launch.args(NAMESPACE), launch.env(NAMESPACE));
        let line = [vec![launch.sidecar.clone()], args].concat();
        let Invocation::Run(settings) = interpret(line, &|name| env.get(name).cloned())? else {
            panic!("{launch:?} starts nothing");
        };
        let role = Part::of_program(&launch.sidecar).and_then(Part::role);
        assert_eq!(settings.roles, role.as_slice());
        for (name, wish) in wishes(&launch) {
            let expected = (!WITHOUT_EFFECT.contains(&&*name)).then_some(wish);
            assert_eq!(effect(&name, &settings), expected, "{name} in {launch:?}");
        }
    }
    Ok(())
}

#[test]
fn what_recent_releases_have_retired_is_still_accepted() {
    for line in [
        "csi-provisioner --feature-gates=HonorPVReclaimPolicy=true,ServerSideApply=true,KMSv2=true",
        "csi-provisioner --cloning-protection-threads=2 --log_dir= --add_dir_header -v=2",
        "csi-resizer -feature-gates=LoggingBetaOptions=true -alsologtostderr -stderrthreshold=INFO",
        "snapshot-controller --enable-volume-group-snapshots --retry-crd-interval-max=30s",
    ] {
        let outcome = interpret(line.split(' ').map(String::from).collect(), &|_| None);
        assert!(matches!(outcome, Ok(Invocation::Run(_))), "{line}: {:?}", outcome.err());
    }
}
