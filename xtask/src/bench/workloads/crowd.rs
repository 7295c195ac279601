//! A large cluster with next to nothing to do: memory, the start, and the hand-over.

use anyhow::Result;
use outrigger_testkit::{Signal, Site, crds, driver::ControllerCapability::*};
use serde_json::{Value, json};

use super::{
    hand_over::{self, new_claim},
    resize::{RESIZER, empty_site, growth, resized},
};
use crate::bench::{
    Bench,
    contender::{Contender, Entrant::*, Lineup, Program},
    figures::{Figures, Metric::*},
    for_each,
    measure::mebibytes,
    table::{Table, Target::*},
};

const CLAIMS: usize = 10_000;
const OTHER_DRIVER: &str = "other.csi.test";

pub const WHOLE_POD: Lineup = Lineup {
    roles: &["resizer", "snapshotter", "provisioner", "attacher"],
    programs: &[Program::RESIZER, Program::SNAPSHOTTER, Program::PROVISIONER, Program::ATTACHER],
};

const START: Table = Table {
    title: "Start to first resize in a large cluster",
    yardstick: Stock,
    targets: &[(Time, OneIn(2.0)), (Memory, OneIn(12.0))],
};
const WHOLE_POD_START: Table = Table {
    title: "Start to first resize in a large cluster, with four roles",
    yardstick: Stock,
    targets: &[(Time, OneIn(2.0)), (Memory, OneIn(20.0))],
};
const HAND_OVER: Table = Table {
    title: "Hand-over on SIGTERM in a large cluster",
    yardstick: Releasing,
    targets: &[(Time, OneIn(10.0))],
};

pub async fn run(bench: &mut Bench) -> Result<()> {
    let (site, count) = (empty_site().await?, bench.scaled(CLAIMS));
    eprintln!("  Staging {count} claims, volumes and pods");
    for_each(count, async |index| stage(&site, index).await).await?;
    let counted = |figures: Figures| figures.with(Objects, count as f64);
    for contender in bench.turns(&RESIZER, &[Outrigger, Tuned, Stock]) {
        bench.record(&START, &contender, counted(start(&site, &contender).await?));
    }
    for contender in bench.turns(&RESIZER, &[Outrigger, Releasing, Stock]) {
        let figures = hand_over::measure(&site, &contender, Signal::TERM).await?;
        bench.record(&HAND_OVER, &contender, counted(figures));
    }

    equip_whole_pod(&site).await?;
    for contender in bench.turns(&WHOLE_POD, &[Outrigger, Tuned, Stock]) {
        bench.record(&WHOLE_POD_START, &contender, counted(start(&site, &contender).await?));
    }
    Ok(())
}

pub async fn equip_whole_pod(site: &Site) -> Result<()> {
    let more = [CreateDeleteSnapshot, CreateDeleteVolume, PublishUnpublishVolume];
    site.driver.configure(|profile| profile.controller.get_or_insert_default().extend(more));
    crds::install(&site.api, &crds::SNAPSHOTS).await?;
    site.grant(WHOLE_POD.roles, &[]).await
}

async fn start(site: &Site, contender: &Contender) -> Result<Figures> {
    site.edit(&new_claim(site).await?, growth()).await?;
    let (times, team) = resized(site, 1).time(&site.api, async || contender.start(site)).await?;
    team.settle().await?;
    let memory = mebibytes(team.peak_memory()?);
    team.dismiss();
    Ok(Figures::default().with(Time, times[0]).with(Memory, memory))
}

async fn stage(site: &Site, index: usize) -> Result<()> {
    let claim = bound_claim(site, index).await?;
    site.api.create(&site.path("pods", ""), pod(&claim)).await.map(drop)
}

/// Every second one is another driver's.
pub async fn bound_claim(site: &Site, index: usize) -> Result<String> {
    let name = format!("claim-{index}");
    let driver = if index.is_multiple_of(2) { site.driver.name() } else { OTHER_DRIVER.into() };
    let annotations = json!({"volume.kubernetes.io/storage-provisioner": driver});
    let claim = json!({"metadata": {"annotations": annotations}});
    site.bound_claim(&name, claim, json!({"spec": {"csi": {"driver": driver}}})).await?;
    Ok(name)
}

fn pod(claim: &str) -> Value {
    json!({
        "metadata": {"name": claim, "labels": {"app": "database"}},
        "spec": {
            "nodeName": "node",
            "containers": [{
                "name": "database",
                "image": "database:1",
                "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
                "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            }],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}],
        },
    })
}
