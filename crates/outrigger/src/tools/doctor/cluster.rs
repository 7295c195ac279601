//! The checks that ask the API server: kinds, permissions and Leases.

use std::collections::{BTreeMap, BTreeSet};

use outrigger_core::{
    api::{ApiError, Permission, Request},
    csi::Driver,
    engine::Needs,
    roles::Role,
    views::{Key, Kind, Ref, Resource},
};
use outrigger_kube::Client;

use super::{
    Findings, Grade,
    permissions::{self, Rules},
};
use crate::{
    cli::Settings,
    tools::{Error, capable_driver, leadership::Leadership},
};

pub async fn check(
    settings: &Settings,
    driver: Option<&Driver>,
    roles: &[(Role, Needs)],
    findings: &mut Findings,
) {
    let checks = async {
        let client = Client::new(&settings.connection).await?;
        findings.ok("API server", client.server_version().await?);
        let (assumed, mut missing) = (capable_driver(""), BTreeSet::new());
        for (role, needs) in roles {
            let rules = permissions::of(*role, needs, settings, driver.unwrap_or(&assumed));
            check_kinds(&client, *role, &rules, findings).await?;
            missing.extend(check_permissions(&client, *role, rules, findings).await?);
            if let Some(driver) = driver {
                check_lease(&client, *role, settings, driver, findings).await?;
            }
        }
        if !missing.is_empty() {
            let rules = permissions::to_yaml(missing.iter());
            findings.fix(format!("Grant the service account these rules.\n{rules}"));
        }
        Ok::<_, Error>(())
    };
    if let Err(error) = checks.await {
        let fix = "Check the pod's service account token and network policy, or --kubeconfig.";
        findings.fail("API server", error, fix);
    }
}

async fn check_kinds(
    client: &Client,
    role: Role,
    rules: &Rules,
    findings: &mut Findings,
) -> Result<(), ApiError> {
    let kinds: BTreeSet<_> = rules.keys().map(|permission| permission.kind).collect();
    let mut are_served = true;
    for kind in kinds {
        if !client.serves(kind).await? {
            let is_needed =
                rules.iter().any(|(rule, only_for)| rule.kind == kind && only_for.is_none());
            let Resource { plural, group, .. } = kind.resource();
            let grade = if is_needed { Grade::Fail } else { Grade::Warn };
            findings.note(grade, format!("{role} APIs"), format!("{plural}.{group} is not served"));
            findings.fix(format!("Install the CRDs of {group}, or enable that API in the server."));
            are_served = false;
        }
    }
    if are_served && matches!(role, Role::Snapshotter | Role::SnapshotController) {
        findings.ok(format!("{role} APIs"), "the CRDs are installed");
    }
    Ok(())
}

/// Gives those that are missing.
async fn check_permissions(
    client: &Client,
    role: Role,
    rules: Rules,
    findings: &mut Findings,
) -> Result<Vec<Permission>, ApiError> {
    let (check, count) = (format!("{role} permissions"), rules.len());
    let mut missing = BTreeMap::<_, Vec<Permission>>::new();
    for (permission, only_for) in rules {
        if !client.may(&permission).await? {
            missing.entry(only_for).or_default().push(permission);
        }
    }
    if missing.is_empty() {
        findings.ok(&check, format!("all {count} granted"));
    }
    for (only_for, permissions) in &missing {
        let resources: BTreeSet<_> = permissions.iter().map(permissions::resource).collect();
        let detail =
            format!("{} missing on {}", permissions.len(), Vec::from_iter(resources).join(", "));
        match only_for {
            None => findings.note(Grade::Fail, &check, detail),
            Some(purpose) => {
                findings.note(Grade::Warn, &check, format!("{detail}; needed for {purpose}"))
            }
        }
    }
    Ok(missing.into_values().flatten().collect())
}

async fn check_lease(
    client: &Client,
    role: Role,
    settings: &Settings,
    driver: &Driver,
    findings: &mut Findings,
) -> Result<(), ApiError> {
    let (check, election) = (format!("{role} Lease"), settings.elections.get(&role));
    let name = match (role.lease_name(&driver.name), election) {
        (Ok(name), _) => name,
        (Err(_), None) => return Ok(()),
        (Err(cause), Some(_)) => {
            findings.fail(check, cause, "Rename the driver, or run one replica without election.");
            return Ok(());
        }
    };
    let own = election.map(|election| Key::new(&election.namespace, &name));
    match &own {
        None => findings.ok(&check, "none: without --leader-election, run only one replica"),
        Some(key) => match client.send(Request::get(Ref::new(Kind::Lease, key))).await {
            Ok(json) => {
                Leadership::read(&String::from_utf8_lossy(&json)).iter().for_each(|lease| {
                    findings.note(
                        if lease.is_held() { Grade::Ok } else { Grade::Warn },
                        &check,
                        lease,
                    )
                })
            }
            Err(ApiError::NotFound) => findings.ok(&check, format!("{key} does not exist yet")),
            // The row of permissions has said so.
            Err(ApiError::Denied(_)) => {}
            Err(error) => return Err(error),
        },
    }
    // Few service accounts may look into other namespaces, and no role needs to.
    let namesakes = client.list(Kind::Lease, None, &format!("metadata.name={name}"), |_| {}).await;
    let namesakes =
        namesakes.iter().flatten().filter_map(|lease| Leadership::read(&lease.to_string()));
    for rival in namesakes.filter(|lease| lease.is_held() && Some(lease.key()) != own.as_ref()) {
        let namespace = rival.key().namespace().unwrap_or_default();
        findings.fail(
            &check,
            format!("another {role} would work beside this one: {rival}"),
            format!("Remove the other {role}, or share its Lease with --leader-election and --leader-election-namespace={namespace}."),
        );
    }
    Ok(())
}
