//! A backlog of attachments, and then of their deletions.

use anyhow::Result;
use outrigger_core::roles::attacher::finalizer;
use outrigger_testkit::{
    Controllers, Site,
    driver::{ControllerCapability::PublishUnpublishVolume, Profile},
};
use serde_json::{Value, json};

use crate::bench::{
    Bench,
    contender::{Entrant::*, Lineup, Program},
    figures::Metric::*,
    for_each,
    measure::{Goal, is_gone},
    table::{Table, Target::*},
};

const ATTACHER: Lineup = Lineup { roles: &["attacher"], programs: &[Program::ATTACHER] };

const VOLUMES: usize = 500;
const NODES: usize = 20;

const ATTACHES: Table = Table {
    title: "Attaches",
    yardstick: Tuned,
    targets: &[(Rate, Times(1.0)), (Cpu, OneIn(3.0))],
};
const DETACHES: Table = Table { title: "Detaches", ..ATTACHES };

pub async fn run(bench: &mut Bench) -> Result<()> {
    for contender in bench.backlog_turns(&ATTACHER, &[Outrigger, Tuned, Stock, Bare]) {
        let profile =
            Profile { controller: Some(vec![PublishUnpublishVolume]), ..Profile::default() };
        let site = ATTACHER.site(Controllers::Absent, profile).await?;
        let count = bench.backlog(&contender, VOLUMES);
        let goal = |is_done| Goal { collection: Site::ATTACHMENTS.into(), count, is_done };

        for_each(NODES, async |index| site.register(&node(index), &node(index)).await).await?;
        for_each(count, async |index| {
            site.bound_claim(&name(index), json!({}), json!({})).await?;
            site.attach(&name(index), &name(index), &node(index), json!({})).await
        })
        .await?;
        let writes = async |index| attach(&site, index).await;
        let start = async || contender.start_or_send(&site, count, writes).await;
        bench.record(&ATTACHES, &contender, goal(&is_attached).backlog(&site.api, start).await?);

        let dismiss = async |index| site.api.delete(&site.attachment_path(&name(index))).await;
        for_each(count, async |index| dismiss(index).await.map(drop)).await?;
        let writes = async |index| detach(&site, index).await;
        let start = async || contender.start_or_send(&site, count, writes).await;
        bench.record(&DETACHES, &contender, goal(&is_gone).backlog(&site.api, start).await?);
    }
    Ok(())
}

/// The writes of an attach.
async fn attach(site: &Site, index: usize) -> Result<()> {
    let (path, finalizer) = (site.attachment_path(&name(index)), finalizer(&site.driver.name()));
    let held = json!({"metadata": {"finalizers": ["kubernetes.io/pv-protection", finalizer]}});
    site.api.patch(&site.volume_path(&name(index)), held).await?;
    let annotations = json!({"csi.alpha.kubernetes.io/node-id": node(index)});
    site.api
        .patch(&path, json!({"metadata": {"finalizers": [finalizer], "annotations": annotations}}))
        .await?;
    site.api.patch(&format!("{path}/status"), json!({"status": {"attached": true}})).await.map(drop)
}

async fn detach(site: &Site, index: usize) -> Result<()> {
    let freed = json!({"metadata": {"finalizers": null}});
    site.api.patch(&site.attachment_path(&name(index)), freed).await.map(drop)
}

fn is_attached(_: &str, attachment: &Value) -> bool {
    attachment["status"]["attached"] == true
}

fn name(index: usize) -> String {
    format!("disk-{index}")
}

fn node(index: usize) -> String {
    format!("node-{}", index % NODES)
}
