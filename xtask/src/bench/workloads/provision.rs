//! A backlog of claims and then of released volumes, and claims in zones of few or many nodes.

use anyhow::Result;
use outrigger_testkit::{
    Controllers, Site,
    driver::{ControllerCapability::CreateDeleteVolume, Profile},
    merge,
};
use serde_json::{Value, json};

use crate::bench::{
    Bench,
    contender::{Entrant::*, Lineup, Program},
    figures::{Figures, Metric::*},
    for_each,
    measure::{Goal, is_gone, mebibytes},
    table::{Table, Target::*},
};

pub const PROVISIONER: Lineup =
    Lineup { roles: &["provisioner"], programs: &[Program::PROVISIONER] };

const CLAIMS: usize = 500;
const ZONES: usize = 3;
const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";

const CREATES: Table = Table {
    title: "Volumes provisioned",
    yardstick: Tuned,
    targets: &[(Rate, Times(1.0)), (Cpu, OneIn(4.0))],
};
const DELETES: Table = Table { title: "Volumes deleted", ..CREATES };
const AMONG_NODES: [(usize, Table); 2] = [
    (20, Table { title: "Volumes provisioned with topology and capacity, 20 nodes", ..CREATES }),
    (
        2000,
        Table { title: "Volumes provisioned with topology and capacity, 2,000 nodes", ..CREATES },
    ),
];

pub async fn backlog(bench: &mut Bench) -> Result<()> {
    for contender in bench.backlog_turns(&PROVISIONER, &[Outrigger, Tuned, Stock, Bare]) {
        let (site, count) = (empty_site(false).await?, bench.backlog(&contender, CLAIMS));

        for_each(count, async |index| order(&site, index, json!({})).await).await?;
        let claims = site.api.list(&site.claim_path("")).await?;
        let writes = async |index: usize| create_volume(&site, &claims[index]["metadata"]).await;
        let start = async || contender.start_or_send(&site, count, writes).await;
        bench.record(&CREATES, &contender, provisioned(count).backlog(&site.api, start).await?);

        let volumes = site.api.list(Site::VOLUMES).await?;
        for_each(count, async |index| release(&site, &volumes[index]).await).await?;
        let deleted = Goal { is_done: &is_gone, ..provisioned(count) };
        let writes = async |index: usize| delete_volume(&site, &volumes[index]).await;
        let start = async || contender.start_or_send(&site, count, writes).await;
        bench.record(&DELETES, &contender, deleted.backlog(&site.api, start).await?);
    }
    Ok(())
}

/// The claims come after the start, so that listing the nodes is not counted as their cost.
pub async fn among_nodes(bench: &mut Bench) -> Result<()> {
    for (nodes, table) in &AMONG_NODES {
        for contender in bench.turns(&PROVISIONER, &[Outrigger, Tuned]) {
            let (site, nodes, count) =
                (empty_site(true).await?, bench.scaled(*nodes), bench.scaled(CLAIMS));
            let node = |index: usize| format!("node-{}", index % nodes);
            for_each(nodes, async |n| site.node(&node(n), &format!("zone-{}", n % ZONES)).await)
                .await?;
            site.storage_class("late", json!({"volumeBindingMode": "WaitForFirstConsumer"}))
                .await?;
            let team = contender.start_tracking_capacity(&site)?;
            team.settle().await?;

            let scheduled = |index| {
                let annotations =
                    json!({"volume.kubernetes.io/selected-node": site.own(&node(index))});
                json!({"metadata": {"annotations": annotations}, "spec": {"storageClassName": site.own("late")}})
            };
            let orders =
                async || for_each(count, async |i| order(&site, i, scheduled(i)).await).await;

            let cpu_before = team.cpu()?;
            let (times, ()) = provisioned(count).time(&site.api, orders).await?;
            team.settle().await?;
            let figures = Figures::default()
                .with(Objects, count as f64)
                .with(Rate, count as f64 / times.into_iter().fold(0.0, f64::max))
                .with(Cpu, (team.cpu()? - cpu_before).as_secs_f64() * 1e3 / count as f64)
                .with(Memory, mebibytes(team.peak_memory()?));
            team.dismiss();
            bench.record(table, &contender, figures);
        }
    }
    Ok(())
}

pub async fn empty_site(has_topology: bool) -> Result<Site> {
    let (controller, capacity) = (Some(vec![CreateDeleteVolume]), (1 << 50, None));
    let profile = Profile { controller, has_topology, capacity, ..Profile::default() };
    PROVISIONER.site(Controllers::Absent, profile).await
}

/// A claim as the controller manager hands it over.
pub async fn order(site: &Site, index: usize, patch: Value) -> Result<()> {
    let annotations = json!({"volume.kubernetes.io/storage-provisioner": site.driver.name()});
    let claim = json!({"metadata": {"annotations": annotations}});
    site.order(&format!("claim-{index}"), merge(claim, patch)).await.map(drop)
}

/// Does the controller manager's part of a claim's deletion ahead of time.
async fn release(site: &Site, volume: &Value) -> Result<()> {
    let claim = site.claim_path(text(&volume["spec"]["claimRef"]["name"]));
    site.api.patch(&claim, json!({"metadata": {"finalizers": null}})).await?;
    site.api.delete(&claim).await?;
    let path = path_of(volume);
    site.api.patch(&path, json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
    site.api
        .patch(&format!("{path}/status"), json!({"status": {"phase": "Released"}}))
        .await
        .map(drop)
}

/// The one write of provisioning.
async fn create_volume(site: &Site, claim: &Value) -> Result<()> {
    let (name, driver) = (format!("pvc-{}", text(&claim["uid"])), site.driver.name());
    let annotations = json!({"pv.kubernetes.io/provisioned-by": driver});
    let volume = json!({
        "metadata": {"name": name, "annotations": annotations, "finalizers": [FINALIZER]},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "claimRef": {"namespace": claim["namespace"], "name": claim["name"], "uid": claim["uid"]},
            "csi": {"driver": driver, "volumeHandle": name},
            "persistentVolumeReclaimPolicy": "Delete",
            "storageClassName": site.namespace,
        },
    });
    site.api.create(Site::VOLUMES, volume).await.map(drop)
}

async fn delete_volume(site: &Site, volume: &Value) -> Result<()> {
    site.api.patch(&path_of(volume), json!({"metadata": {"finalizers": null}})).await?;
    site.api.delete(&path_of(volume)).await.map(drop)
}

fn path_of(volume: &Value) -> String {
    format!("{}/{}", Site::VOLUMES, text(&volume["metadata"]["name"]))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn provisioned(count: usize) -> Goal<'static> {
    Goal { collection: Site::VOLUMES.into(), count, is_done: &|_, _| true }
}
