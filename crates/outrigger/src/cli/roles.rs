//! Each role's options, from its flags and its environment.

use std::{collections::BTreeMap, time::Duration};

use outrigger_core::{
    engine::{Rate, Tuning},
    roles::{
        Role, attacher,
        provisioner::{self, CapacityOptions, NodeOptions},
        resizer::{self, Resizer},
        snapshot_controller, snapshotter,
    },
    time::Backoff,
};

use super::{Part, Usage, given::Given, settings::lease_namespace, value::Positive};

const PROVISIONER: Part = Part::Role(Role::Provisioner);
/// Upstream's provisioner has no flag for it.
const PROVISIONER_RESYNC: Duration = Duration::from_secs(900);

pub fn tuning(given: &Given, role: Role) -> Result<Tuning, Usage> {
    let part = Part::Role(role);
    let duration = |name| given.get::<Positive<Duration>>(part, name).map(|value| value.0);
    let is_resizing = matches!(role, Role::Resizer | Role::Modifier);
    Ok(Tuning {
        timeout: if role.needs_driver() { duration("timeout")? } else { Duration::MAX },
        workers: count(given, part, if is_resizing { "workers" } else { "worker-threads" })?,
        backoff: Backoff {
            start: duration("retry-interval-start")?,
            max: duration("retry-interval-max")?,
        },
        rate: rate(given, part, "kube-api", (5.0, 10))?,
        resync: match role {
            Role::Provisioner => PROVISIONER_RESYNC,
            Role::Attacher => given.get(part, "resync")?,
            _ => given.get(part, "resync-period")?,
        },
    })
}

/// There is a limit only if one of its two flags is given. The other then has upstream's default.
fn rate(given: &Given, part: Part, stem: &str, default: (f64, u32)) -> Result<Option<Rate>, Usage> {
    let qps = given.explicit::<f64>(part, &format!("{stem}-qps"))?;
    let burst = given.explicit::<Positive<i64>>(part, &format!("{stem}-burst"))?;
    if qps.map_or(burst.is_none(), |qps| qps < 0.0) {
        return Ok(None);
    }
    let qps = qps.filter(|qps| *qps > 0.0).unwrap_or(default.0);
    Ok(Some(Rate {
        interval: Duration::try_from_secs_f64(qps.recip()).unwrap_or(Duration::MAX),
        burst: burst.map_or(default.1, |burst| burst.0.try_into().unwrap_or(u32::MAX)),
    }))
}

pub fn resizer(given: &Given, tunings: &BTreeMap<Role, Tuning>) -> Result<Resizer, Usage> {
    let part = Part::Role(Role::Resizer);
    Ok(Resizer {
        options: resizer::Options {
            recovery: given.gate(Role::Resizer, "RecoverVolumeExpansionFailure")?,
            classes: given.gate(Role::Resizer, "VolumeAttributesClass")?,
            pre_resize_annotation: given.gate(Role::Resizer, "AnnotateFsResize")?,
            waits_for_pods: given.get(part, "handle-volume-inuse-error")?,
            extra_metadata: given.get(part, "extra-modify-metadata")?,
        },
        resizer: tunings.get(&Role::Resizer).copied(),
        modifier: tunings.get(&Role::Modifier).copied(),
    })
}

pub fn snapshotter(given: &Given, tuning: Tuning) -> Result<snapshotter::Options, Usage> {
    let part = Part::Role(Role::Snapshotter);
    let (name_prefix, uuid_length) = naming(given, part, "snapshot")?;
    let (group_name_prefix, group_uuid_length) = naming(given, part, "groupsnapshot")?;
    Ok(snapshotter::Options {
        tuning,
        groups: groups(given, Role::Snapshotter)?,
        name_prefix,
        uuid_length,
        group_name_prefix,
        group_uuid_length,
        extra_metadata: given.get(part, "extra-create-metadata")?,
        node: own_node(given, part)?,
        poll_interval: given.get::<Positive<_>>(part, "snapshot-poll-interval")?.0,
    })
}

pub fn snapshot_controller(
    given: &Given,
    tuning: Tuning,
) -> Result<snapshot_controller::Options, Usage> {
    let part = Part::Role(Role::SnapshotController);
    Ok(snapshot_controller::Options {
        tuning,
        groups: groups(given, Role::SnapshotController)?,
        records_volume_mode: given.get(part, "prevent-volume-mode-conversion")?,
        distributed: given.get(part, "enable-distributed-snapshotting")?,
    })
}

pub fn provisioner(given: &Given, tuning: Tuning) -> Result<provisioner::Options, Usage> {
    let (part, gate) = (PROVISIONER, |name| given.gate(Role::Provisioner, name));
    let (name_prefix, uuid_length) = naming(given, part, "volume")?;
    let delay = Backoff {
        start: given.get(part, "node-deployment-base-delay")?,
        max: given.get(part, "node-deployment-max-delay")?,
    };
    let volunteers = given.get::<bool>(part, "node-deployment-immediate-binding")?.then_some(delay);
    Ok(provisioner::Options {
        tuning,
        name_prefix,
        uuid_length,
        default_fs_type: given.get(part, "default-fstype")?,
        extra_metadata: given.get(part, "extra-create-metadata")?,
        topology: gate("Topology")?,
        strict_topology: given.get(part, "strict-topology")?,
        immediate_topology: given.get(part, "immediate-topology")?,
        publishes_read_only: given.get(part, "controller-publish-readonly")?,
        guards_volume_mode: given.get(part, "prevent-volume-mode-conversion")?,
        attributes_classes: gate("VolumeAttributesClass")?,
        cross_namespace: gate("CrossNamespaceVolumeDataSource")?,
        sweep_interval: given.get(part, "snapshot-orphan-sweep-interval")?,
        namespace: lease_namespace(given, part)?,
        instance: format!(
            "{}-{}",
            jiff::Timestamp::now().as_millisecond(),
            fastrand::u32(..10_000)
        ),
        node: own_node(given, part)?.map(|name| NodeOptions { name, volunteers }),
        capacity: given
            .get::<bool>(part, "enable-capacity")?
            .then(|| capacity(given))
            .transpose()?,
    })
}

fn capacity(given: &Given) -> Result<CapacityOptions, Usage> {
    let level = u32::try_from(given.get::<i64>(PROVISIONER, "capacity-ownerref-level")?).ok();
    let owner =
        level.map(|level| Ok((required(given, "POD_NAME", "capacity-ownerref-level")?, level)));
    Ok(CapacityOptions {
        namespace: required(given, "NAMESPACE", "enable-capacity")?,
        owner: owner.transpose()?,
        for_immediate_binding: given.get(PROVISIONER, "capacity-for-immediate-binding")?,
        poll_interval: given.get::<Positive<_>>(PROVISIONER, "capacity-poll-interval")?.0,
        threads: count(given, PROVISIONER, "capacity-threads")?,
        rate: rate(given, PROVISIONER, "kube-api-capacity", (1.0, 5))?,
    })
}

pub fn attacher(given: &Given, tuning: Tuning) -> Result<attacher::Options, Usage> {
    let part = Part::Role(Role::Attacher);
    let max_entries = given.get::<i64>(part, "max-entries")?;
    Ok(attacher::Options {
        tuning,
        default_fs_type: given.get(part, "default-fstype")?,
        reconcile_interval: given.get(part, "reconcile-sync")?,
        max_entries: max_entries.max(0).try_into().unwrap_or(i32::MAX),
        error_codes: given.gate(Role::Attacher, "MutableCSINodeAllocatableCount")?,
        is_named: given.names_roles(),
    })
}

fn count(given: &Given, part: Part, name: &str) -> Result<usize, Usage> {
    Ok(given.get::<Positive<i64>>(part, name)?.0.try_into().unwrap_or(usize::MAX))
}

fn groups(given: &Given, role: Role) -> Result<bool, Usage> {
    let by_flag: bool = given.get(Part::Role(role), "enable-volume-group-snapshots")?;
    Ok(by_flag || given.gate(role, "CSIVolumeGroupSnapshot")?)
}

fn naming(given: &Given, part: Part, stem: &str) -> Result<(String, Option<usize>), Usage> {
    let prefix: Option<String> = given.get(part, &format!("{stem}-name-prefix"))?;
    let prefix = prefix.ok_or(Usage(format!("--{stem}-name-prefix cannot be empty")))?;
    match given.get::<i64>(part, &format!("{stem}-name-uuid-length"))? {
        length @ (-1 | 1..=32) => Ok((prefix, length.try_into().ok())),
        length => {
            Err(Usage(format!("--{stem}-name-uuid-length={length}: expected -1, or 1 to 32")))
        }
    }
}

fn own_node(given: &Given, part: Part) -> Result<Option<String>, Usage> {
    if !given.get::<bool>(part, "node-deployment")? {
        return Ok(None);
    }
    // Upstream's provisioner takes both, and then serves one node of the cluster.
    if given.get(part, "leader-election")? {
        let advice = "every node's instance must run; remove --leader-election";
        return Err(Usage(format!("with --node-deployment {advice}")));
    }
    required(given, "NODE_NAME", "node-deployment").map(Some)
}

fn required(given: &Given, name: &str, flag: &str) -> Result<String, Usage> {
    given
        .variable(name)
        .ok_or(Usage(format!("--{flag} needs the environment variable {name}; set it")))
}
