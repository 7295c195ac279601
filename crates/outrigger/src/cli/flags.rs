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

const ALL: &[Part] = &[Role(Resizer), Role(Modifier), Liveness];
const ROLES: &[Part] = &[Role(Resizer), Role(Modifier)];
const RESIZING: &[Part] = &[Role(Resizer), Role(Modifier)];
const RESIZER: &[Part] = &[Role(Resizer)];
const MODIFIER: &[Part] = &[Role(Modifier)];
const LIVENESS: &[Part] = &[Liveness];

/// A name has several rows where its default differs between containers.
#[rustfmt::skip]
pub const FLAGS: &[Flag] = &[
    flag::<SocketPath>(ALL, "csi-address", "/run/csi/socket", "The driver's Unix socket"),
    flag::<Option<PathBuf>>(ROLES, "kubeconfig", "", "Needed only outside a cluster"),
    flag::<Option<http::Uri>>(RESIZER, "master", "", "The API server, in place of the kubeconfig's"),
    flag::<Option<http::Uri>>(MODIFIER, "client-config-url", "", "The modifier's name for --master"),
    flag::<f64>(ROLES, "kube-api-qps", "", "Requests per second for each role; unlimited unless given"),
    flag::<Positive<i64>>(ROLES, "kube-api-burst", "", "Requests that may exceed that rate"),

    flag::<Positive<Duration>>(RESIZING, "timeout", "10s", "The deadline of each call to the driver"),
    flag::<Positive<i64>>(RESIZING, "workers", "10", "Claims with calls in flight"),
    flag::<Positive<Duration>>(ROLES, "retry-interval-start", "1s", "The first pause after a failure; it doubles"),
    flag::<Positive<Duration>>(ROLES, "retry-interval-max", "5m", "The longest pause after a failure"),
    flag::<Duration>(RESIZING, "resync-period", "10m", "How often every object is looked at again"),
    flag::<Pairs<bool, '='>>(ROLES, "feature-gates", "", "NAME=true,NAME=false"),
    flag::<Duration>(ROLES, "shutdown-grace", "20s", "How long calls in flight may take to finish on SIGTERM"),

    flag::<bool>(RESIZER, "handle-volume-inuse-error", "true", "Wait for pods to end when the driver refuses a volume in use"),
    flag::<bool>(RESIZER, "extra-modify-metadata", "false", "Add the claim's and volume's names to modify calls"),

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
    let help = "The roles to run, of: resizer, modifier [default: resizer, if the driver can]";
    let roles = flag::<String>(&[], "roles", "", help).arg("roles".into()).value_name("LIST");
    let mut names = BTreeSet::new();
    let shared = FLAGS.iter().filter(move |flag| names.insert(flag.name));
    let prefixed = Part::all().flat_map(|part| {
        of(part).map(move |flag| flag.arg(format!("{}-{}", part.prefix(), flag.name)).hide(true))
    });
    [roles].into_iter().chain(shared.map(|flag| flag.arg(flag.name.into()))).chain(prefixed)
}
