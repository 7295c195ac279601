//! Every flag: its type, its default, and the upstream containers that have it.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use clap::{Arg, ArgAction};
use outrigger_core::roles::Role::*;

use super::{
    Part::{self, Liveness, Role},
    value::{Address, LogFormat, Pairs, Positive, SocketPath, Value},
};

pub struct Flag {
    pub name: &'static str,
    pub default: &'static str,
    pub owners: &'static [Part],
    /// Empty for a flag that is accepted and has no effect.
    pub help: &'static str,
    value_name: &'static str,
    check: fn(&str) -> Result<(), String>,
}

const fn flag<T: Value>(
    owners: &'static [Part],
    name: &'static str,
    default: &'static str,
    help: &'static str,
) -> Flag {
    Flag {
        name,
        default,
        owners,
        help,
        value_name: T::NAME,
        check: |text| T::parse(text).map(drop),
    }
}

/// Tuned Go's runtime or logger, or has been retired upstream.
const fn inert<T: Value>(owners: &'static [Part], name: &'static str) -> Flag {
    flag::<T>(owners, name, "", "")
}

/// Would send logs elsewhere, so only the value that does not is accepted.
const fn unsupported<T: Value>(name: &'static str, check: fn(&str) -> Result<(), String>) -> Flag {
    Flag { check, ..inert::<T>(ALL, name) }
}

const STDERR_ONLY: &str = "logs go only to standard error, unbuffered; remove this flag";

fn is_unset(text: &str) -> Result<(), String> {
    let is_unset = text.is_empty() || bool::parse(text) == Ok(false);
    if is_unset { Ok(()) } else { Err(STDERR_ONLY.into()) }
}

fn is_true(text: &str) -> Result<(), String> {
    if bool::parse(text)? { Ok(()) } else { Err(STDERR_ONLY.into()) }
}

const ALL: &[Part] = &[
    Role(Resizer),
    Role(Modifier),
    Role(Snapshotter),
    Role(Provisioner),
    Role(Attacher),
    Role(SnapshotController),
    Liveness,
];
const ROLES: &[Part] = ALL.split_at(6).0;
const SNAPSHOTS: &[Part] = &[Role(Snapshotter), Role(SnapshotController)];
const SNAPSHOTTER: &[Part] = &[Role(Snapshotter)];
const CONTROLLER: &[Part] = &[Role(SnapshotController)];
const PROVISIONER: &[Part] = &[Role(Provisioner)];
const ATTACHER: &[Part] = &[Role(Attacher)];
const RESIZING: &[Part] = &[Role(Resizer), Role(Modifier)];
const RESIZER: &[Part] = &[Role(Resizer)];
const MODIFIER: &[Part] = &[Role(Modifier)];
const LIVENESS: &[Part] = &[Liveness];

/// A name has several rows where its default differs between containers.
#[rustfmt::skip]
pub const FLAGS: &[Flag] = &[
    flag::<SocketPath>(ALL, "csi-address", "/run/csi/socket", "The driver's Unix socket"),
    flag::<Option<PathBuf>>(ROLES, "kubeconfig", "", "Needed only outside a cluster"),
    flag::<Option<http::Uri>>(&[Role(Resizer), Role(Provisioner)], "master", "", "The API server, in place of the kubeconfig's"),
    flag::<Option<http::Uri>>(MODIFIER, "client-config-url", "", "The modifier's name for --master"),
    flag::<f64>(ROLES, "kube-api-qps", "", "Requests per second for each role; unlimited unless given"),
    flag::<Positive<i64>>(ROLES, "kube-api-burst", "", "Requests that may exceed that rate"),

    flag::<Positive<Duration>>(&[Role(Resizer), Role(Modifier), Role(Provisioner)], "timeout", "10s", "The deadline of each call to the driver"),
    flag::<Positive<i64>>(RESIZING, "workers", "10", "Claims with calls in flight"),
    flag::<Positive<Duration>>(ROLES, "retry-interval-start", "1s", "The first pause after a failure; it doubles"),
    flag::<Positive<Duration>>(ROLES, "retry-interval-max", "5m", "The longest pause after a failure"),
    flag::<Duration>(RESIZING, "resync-period", "10m", "How often every object is looked at again"),
    flag::<Pairs<bool, '='>>(ROLES, "feature-gates", "", "NAME=true,NAME=false"),
    flag::<Duration>(ROLES, "shutdown-grace", "20s", "How long calls in flight may take to finish on SIGTERM"),

    flag::<bool>(RESIZER, "handle-volume-inuse-error", "true", "Wait for pods to end when the driver refuses a volume in use"),
    flag::<bool>(RESIZER, "extra-modify-metadata", "false", "Add the claim's and volume's names to modify calls"),

    flag::<Positive<Duration>>(SNAPSHOTTER, "timeout", "1m", "The deadline of each call to the driver"),
    flag::<Positive<i64>>(&[Role(Snapshotter), Role(SnapshotController), Role(Attacher)], "worker-threads", "10", "Objects with calls in flight"),
    flag::<Duration>(SNAPSHOTS, "resync-period", "15m", "How often every object is looked at again"),
    flag::<String>(SNAPSHOTTER, "snapshot-name-prefix", "snapshot", "What a snapshot's name in the driver starts with"),
    flag::<i64>(SNAPSHOTTER, "snapshot-name-uuid-length", "-1", "Cut the UID in that name to this length"),
    flag::<String>(SNAPSHOTTER, "groupsnapshot-name-prefix", "groupsnapshot", "The same for a group snapshot"),
    flag::<i64>(SNAPSHOTTER, "groupsnapshot-name-uuid-length", "-1", "The same for a group snapshot"),
    flag::<Positive<Duration>>(SNAPSHOTTER, "snapshot-poll-interval", "25s", "The longest pause between looks at a snapshot that is not ready"),
    flag::<bool>(SNAPSHOTS, "enable-volume-group-snapshots", "false", "The older name of the gate CSIVolumeGroupSnapshot"),
    flag::<bool>(CONTROLLER, "enable-distributed-snapshotting", "false", "Label each content with a node that has its volume"),
    flag::<bool>(&[Role(SnapshotController), Role(Provisioner)], "prevent-volume-mode-conversion", "true", "Keep a snapshot from being restored in another volume mode"),
    flag::<bool>(&[Role(Snapshotter), Role(Provisioner)], "extra-create-metadata", "false", "Add the objects' names to create calls"),
    flag::<bool>(&[Role(Snapshotter), Role(Provisioner)], "node-deployment", "false", "Serve only the node $NODE_NAME"),

    flag::<Positive<i64>>(PROVISIONER, "worker-threads", "100", "Creates in flight, and as many deletes"),
    flag::<String>(PROVISIONER, "volume-name-prefix", "pvc", "What a volume's name starts with"),
    flag::<i64>(PROVISIONER, "volume-name-uuid-length", "-1", "Cut the UID in that name to this length"),
    flag::<String>(&[Role(Provisioner), Role(Attacher)], "default-fstype", "", "The file system where none is named"),
    flag::<bool>(PROVISIONER, "strict-topology", "false", "Offer the driver only the selected node's topology"),
    flag::<bool>(PROVISIONER, "immediate-topology", "true", "Send the cluster's topology when no node is selected"),
    flag::<bool>(PROVISIONER, "controller-publish-readonly", "false", "Mark ReadOnlyMany volumes read-only"),
    flag::<Duration>(PROVISIONER, "snapshot-orphan-sweep-interval", "5m", "0 leaves alone the snapshot finalizers of other processes"),
    flag::<bool>(PROVISIONER, "enable-capacity", "false", "Publish CSIStorageCapacity objects in $NAMESPACE"),
    flag::<bool>(PROVISIONER, "capacity-for-immediate-binding", "false", "Publish them for Immediate classes too"),
    flag::<Positive<Duration>>(PROVISIONER, "capacity-poll-interval", "1m", "How often capacity is asked for"),
    flag::<i64>(PROVISIONER, "capacity-ownerref-level", "1", "Their owner is this many controllers above $POD_NAME; -1 is none"),
    flag::<Positive<i64>>(PROVISIONER, "capacity-threads", "1", "Capacity calls in flight"),
    flag::<f64>(PROVISIONER, "kube-api-capacity-qps", "", "Capacity writes per second; unlimited unless given"),
    flag::<Positive<i64>>(PROVISIONER, "kube-api-capacity-burst", "", "Capacity writes that may exceed that rate"),
    flag::<bool>(PROVISIONER, "node-deployment-immediate-binding", "true", "Offer this node for Immediate claims"),
    flag::<Duration>(PROVISIONER, "node-deployment-base-delay", "20s", "The longest random pause before that"),
    flag::<Duration>(PROVISIONER, "node-deployment-max-delay", "60s", "What that pause can grow to when others are quicker"),

    flag::<Positive<Duration>>(ATTACHER, "timeout", "15s", "The deadline of each call to the driver"),
    flag::<Duration>(ATTACHER, "resync", "10m", "How often every attachment is looked at again"),
    flag::<Duration>(ATTACHER, "reconcile-sync", "1m", "The pause between comparisons with the driver's list of volumes"),
    flag::<i64>(ATTACHER, "max-entries", "0", "Volumes in each page of that list; 0 is no limit"),

    flag::<bool>(ROLES, "leader-election", "false", "Work only while holding the role's Lease"),
    flag::<Option<String>>(ROLES, "leader-election-namespace", "", "Where the Lease is; by default the pod's namespace"),
    flag::<Positive<Duration>>(ROLES, "leader-election-lease-duration", "15s", "How long others wait for a silent leader"),
    flag::<Positive<Duration>>(ROLES, "leader-election-renew-deadline", "10s", "How long a leader retries a renewal before it stops"),
    flag::<Positive<Duration>>(ROLES, "leader-election-retry-period", "5s", "The time between renewals"),
    flag::<Pairs<String, ':'>>(ROLES, "leader-election-labels", "", "KEY:VALUE,... to put on the Lease"),

    flag::<Option<Address>>(ALL, "http-endpoint", "", "Serve metrics and health checks here"),
    flag::<Option<Address>>(ALL, "metrics-address", "", "Serve only metrics here"),
    flag::<String>(ALL, "metrics-path", "/metrics", "The path of the metrics"),
    flag::<Positive<Duration>>(LIVENESS, "probe-timeout", "3s", "The deadline of the probe behind /healthz"),
    flag::<u16>(LIVENESS, "health-port", "9808", "Serve /healthz on this port; under `run`, only if given"),

    flag::<i64>(ALL, "v", "0", "4 logs each decision, 5 each call"),
    flag::<Pairs<i64, '='>>(ALL, "vmodule", "", "FILE=N,...; the highest N applies to the whole log"),
    flag::<LogFormat>(ALL, "logging-format", "text", "text or json"),
    flag::<bool>(ALL, "version", "false", "Print the version"),

    inert::<bool>(ALL, "automaxprocs"),
    inert::<bool>(PROVISIONER, "enable-pprof"),
    inert::<i64>(PROVISIONER, "cloning-protection-threads"),
    inert::<i64>(ATTACHER, "max-grpc-log-length"),
    // Missing CRDs are waited for without limit.
    inert::<Duration>(CONTROLLER, "retry-crd-interval-max"),
    inert::<Positive<Duration>>(ALL, "log-flush-frequency"),
    inert::<bool>(ALL, "add_dir_header"),
    inert::<bool>(ALL, "alsologtostderr"),
    inert::<String>(ALL, "alsologtostderrthreshold"),
    inert::<bool>(ALL, "legacy_stderr_threshold_behavior"),
    inert::<String>(ALL, "log_backtrace_at"),
    // klog itself ignores these three while it logs to standard error.
    inert::<String>(ALL, "log_dir"),
    inert::<String>(ALL, "log_file"),
    inert::<i64>(ALL, "log_file_max_size"),
    inert::<bool>(ALL, "one_output"),
    inert::<bool>(ALL, "skip_headers"),
    inert::<bool>(ALL, "skip_log_headers"),
    inert::<String>(ALL, "stderrthreshold"),
    unsupported::<bool>("logtostderr", is_true),
    unsupported::<bool>("log-text-split-stream", is_unset),
    unsupported::<bool>("log-json-split-stream", is_unset),
    unsupported::<String>("log-text-info-buffer-size", is_unset),
    unsupported::<String>("log-json-info-buffer-size", is_unset),
];

impl Flag {
    fn arg(&self, name: String) -> Arg {
        let check = self.check;
        let help = match self.default {
            "" | "false" => self.help.to_owned(),
            default => format!("{} [default: {default}]", self.help),
        };
        let arg = Arg::new(&name)
            .long(name)
            .value_name(self.value_name)
            .action(ArgAction::Append)
            .value_parser(move |text: &str| check(text).map(|()| text.to_owned()))
            .hide(self.help.is_empty())
            .help(help);
        match self.value_name {
            bool::NAME => arg.num_args(0..=1).require_equals(true).default_missing_value("true"),
            _ => arg,
        }
    }
}

pub fn of(part: Part) -> impl Iterator<Item = &'static Flag> {
    FLAGS.iter().filter(move |flag| flag.owners.contains(&part))
}

pub fn for_sidecar(part: Part) -> impl Iterator<Item = Arg> {
    of(part).map(|flag| flag.arg(flag.name.into()))
}

pub fn for_run() -> impl Iterator<Item = Arg> {
    let help = "Of resizer, modifier, snapshotter, snapshot-controller, provisioner, attacher \
                [default: what the driver can do, but not modifier or snapshot-controller]";
    let roles = flag::<String>(&[], "roles", "", help).arg("roles".into()).value_name("LIST");
    let mut names = BTreeSet::new();
    let shared = FLAGS.iter().filter(move |flag| names.insert(flag.name));
    let prefixed = Part::all().flat_map(|part| {
        of(part).map(move |flag| flag.arg(format!("{}-{}", part.prefix(), flag.name)).hide(true))
    });
    [roles].into_iter().chain(shared.map(|flag| flag.arg(flag.name.into()))).chain(prefixed)
}
