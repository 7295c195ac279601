//! What the flags add up to.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use outrigger_core::{
    engine::{Assignment, Election, sanitize},
    roles::{Role, attacher, provisioner, resizer::Resizer, snapshot_controller, snapshotter},
};
use outrigger_kube::Connection;

use super::{
    Part, Usage,
    given::Given,
    roles::{self, tuning},
    value::{Address, LogFormat, Positive, SocketPath},
};
use crate::logs::Logging;

const SERVICE_ACCOUNT_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

#[derive(Debug)]
pub struct Settings {
    pub socket: PathBuf,
    pub connection: Connection,
    pub resizer: Resizer,
    pub snapshotter: Option<snapshotter::Options>,
    pub snapshot_controller: Option<snapshot_controller::Options>,
    pub provisioner: Option<provisioner::Options>,
    pub attacher: Option<attacher::Options>,
    /// For the roles that run under a Lease.
    pub elections: BTreeMap<Role, Election>,
    pub roles: Vec<Role>,
    /// Whether the user chose them.
    pub names_roles: bool,
    pub endpoints: Vec<Endpoint>,
    pub probe_timeout: Duration,
    /// The deadline of each call that asks the driver what it is.
    pub handshake_timeout: Duration,
    pub grace: Duration,
    pub logging: Logging,
}

/// One HTTP listener.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub address: Address,
    /// Whose metrics it shows, so that scraping every port counts nothing twice.
    pub roles: Vec<Role>,
    pub metrics_paths: Vec<String>,
    pub serves_health: bool,
}

impl Settings {
    pub(super) fn from(given: &Given) -> Result<Self, Usage> {
        given.refuse_unknown_gates()?;
        let roles: Vec<Role> = given.parts.iter().filter_map(|part| part.role()).collect();
        let tunings = roles.iter().map(|&role| Ok((role, tuning(given, role)?)));
        let tunings = tunings.collect::<Result<BTreeMap<_, _>, Usage>>()?;
        let mut elections = BTreeMap::new();
        for &role in &roles {
            elections.extend(election(given, role)?.map(|election| (role, election)));
        }
        let probe_timeout = given.get::<Positive<_>>(Part::Liveness, "probe-timeout")?.0;
        let master: Option<_> = given.for_process("master")?;
        let tuned = |role| tunings.get(&role).copied();
        // Only upstream's provisioner reads the variable, and lets it beat the flag.
        let is_provisioner = given.is_sidecar && roles == [Role::Provisioner];
        let from_env = given.variable("KUBECONFIG").filter(|_| is_provisioner).map(PathBuf::from);
        Ok(Self {
            socket: given.for_process::<SocketPath>("csi-address")?.0,
            connection: Connection {
                kubeconfig: from_env.or(given.for_process("kubeconfig")?),
                master: master.or(given.for_process("client-config-url")?),
            },
            resizer: roles::resizer(given, &tunings)?,
            snapshotter: tuned(Role::Snapshotter)
                .map(|tuning| roles::snapshotter(given, tuning))
                .transpose()?,
            snapshot_controller: tuned(Role::SnapshotController)
                .map(|tuning| roles::snapshot_controller(given, tuning))
                .transpose()?,
            provisioner: tuned(Role::Provisioner)
                .map(|tuning| roles::provisioner(given, tuning))
                .transpose()?,
            attacher: tuned(Role::Attacher)
                .map(|tuning| roles::attacher(given, tuning))
                .transpose()?,
            elections,
            roles,
            names_roles: given.names_roles(),
            endpoints: endpoints(given)?,
            probe_timeout,
            handshake_timeout: tunings.values().map(|t| t.timeout).min().unwrap_or(probe_timeout),
            grace: given.for_process("shutdown-grace")?,
            logging: logging(given)?,
        })
    }

    pub fn assignments(&self) -> Vec<Assignment> {
        let election = |role| self.elections.get(&role).cloned();
        let assignments = [
            self.resizer.clone().assignment(election(Role::Resizer).or(election(Role::Modifier))),
            self.snapshotter.clone().map(|role| role.assignment(election(Role::Snapshotter))),
            self.snapshot_controller
                .clone()
                .map(|role| role.assignment(election(Role::SnapshotController))),
            self.provisioner.clone().map(|role| role.assignment(election(Role::Provisioner))),
            self.attacher.clone().map(|role| role.assignment(election(Role::Attacher))),
        ];
        assignments.into_iter().flatten().collect()
    }
}

fn election(given: &Given, role: Role) -> Result<Option<Election>, Usage> {
    // The modifier has no Lease of its own. It shares the resizer's, or follows it from outside.
    let shares = role == Role::Modifier && given.has(Part::Role(Role::Resizer));
    let follow = role == Role::Modifier && !shares;
    let part = Part::Role(if shares { Role::Resizer } else { role });
    if !(given.get(part, "leader-election")? || (follow && given.is_sidecar)) {
        return match given.get(Part::Role(role), "leader-election")? {
            true => Err(Usage(
                "the modifier runs under the resizer's Lease; pass --leader-election".into(),
            )),
            false => Ok(None),
        };
    }
    let time = |name| given.get::<Positive<Duration>>(part, name).map(|value| value.0);
    let duration = time("leader-election-lease-duration")?;
    let renew_deadline = time("leader-election-renew-deadline")?;
    let retry_period = time("leader-election-retry-period")?;
    let is_ordered = duration > renew_deadline && renew_deadline > retry_period.mul_f64(1.2);
    if !follow && (!is_ordered || duration.as_secs() == 0) {
        return Err(Usage(format!(
            "the Lease's timings must have --leader-election-lease-duration ({duration:?}, at least \
             1s) > -renew-deadline ({renew_deadline:?}) > 1.2 × -retry-period ({retry_period:?})"
        )));
    }
    Ok(Some(Election {
        namespace: lease_namespace(given, part)?,
        identity: sanitize(&gethostname::gethostname().to_string_lossy()),
        duration,
        renew_deadline,
        retry_period,
        labels: given.pairs::<String, ':'>(part, "leader-election-labels")?.into_iter().collect(),
        follow,
    }))
}

pub(super) fn lease_namespace(given: &Given, part: Part) -> Result<String, Usage> {
    let sources = [
        given.get(part, "leader-election-namespace")?,
        given.variable("POD_NAMESPACE"),
        std::fs::read_to_string(SERVICE_ACCOUNT_NAMESPACE).ok(),
    ];
    let mut names = sources.iter().flatten().map(|name| name.trim());
    Ok(names.find(|name| !name.is_empty()).unwrap_or("default").to_owned())
}

fn endpoints(given: &Given) -> Result<Vec<Endpoint>, Usage> {
    let mut endpoints = BTreeMap::<Address, Endpoint>::new();
    for &part in &given.parts {
        let full: Option<Address> = given.get(part, "http-endpoint")?;
        let metrics: Option<Address> = given.get(part, "metrics-address")?;
        let path: String = given.get(part, "metrics-path")?;
        let path = format!("/{}", path.trim_start_matches('/'));
        if full.is_some() && metrics.is_some() {
            return Err(Usage(
                "--metrics-address and --http-endpoint exclude each other; keep the second".into(),
            ));
        }
        let mut health = None;
        if part == Part::Liveness {
            let port: u16 = given.get(part, "health-port")?;
            if given.is_sidecar && full.is_some() && port != 9808 {
                return Err(Usage(
                    "--health-port and --http-endpoint exclude each other; keep the second".into(),
                ));
            }
            let is_given = given.explicit::<u16>(part, "health-port")?.is_some();
            let listens = if given.is_sidecar { full.is_none() } else { is_given };
            health = listens.then(|| Address { host: "0.0.0.0".into(), port });
        }
        for (address, serves_metrics, serves_health) in
            [(full, true, true), (metrics, true, false), (health, false, true)]
        {
            let Some(address) = address else { continue };
            let endpoint = endpoints.entry(address.clone()).or_insert(Endpoint {
                address,
                roles: Vec::new(),
                metrics_paths: Vec::new(),
                serves_health: false,
            });
            endpoint.roles.extend(part.role());
            endpoint.metrics_paths.extend(serves_metrics.then(|| path.clone()));
            endpoint.serves_health |= serves_health;
        }
    }
    Ok(endpoints.into_values().collect())
}

fn logging(given: &Given) -> Result<Logging, Usage> {
    let mut verbosity = 0;
    for &part in &given.parts {
        let by_file = given.pairs::<i64, '='>(part, "vmodule")?.into_iter().map(|(_, level)| level);
        verbosity = by_file.fold(verbosity, i64::max).max(given.get(part, "v")?);
    }
    Ok(Logging {
        verbosity,
        json: given.for_process::<LogFormat>("logging-format")? == LogFormat::Json,
    })
}
