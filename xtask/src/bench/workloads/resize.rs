//! A backlog of claims that ask for a new size, or for a new size and class.

use anyhow::Result;
use outrigger_testkit::{Controllers, Site, driver::Profile, merge};
use serde_json::{Value, json};

use crate::bench::{
    Bench,
    contender::{Entrant::*, Lineup, Program},
    figures::Metric::*,
    for_each,
    measure::Goal,
    table::{Table, Target::*},
};

pub const RESIZER: Lineup = Lineup { roles: &["resizer"], programs: &[Program::RESIZER] };

const CLAIMS: usize = 1000;
const NEW_SIZE: &str = "2Gi";

const SIZE: Table = Table {
    title: "Resizes",
    yardstick: Tuned,
    targets: &[(Rate, Times(1.2)), (Cpu, OneIn(4.0)), (Writes, AtMost(3.0))],
};
const SIZE_AND_CLASS: Table = Table {
    title: "Size and class in one edit",
    yardstick: Tuned,
    targets: &[(Rate, Times(3.0)), (Cpu, OneIn(8.0)), (Writes, AtMost(3.0))],
};

pub async fn size(bench: &mut Bench) -> Result<()> {
    for contender in bench.backlog_turns(&RESIZER, &[Outrigger, Tuned, Stock, Bare]) {
        let (site, count) = (empty_site().await?, bench.backlog(&contender, CLAIMS));
        stage(&site, count, growth()).await?;
        let writes = async |index| three_patches(&site, &name(index), None).await;
        let start = async || contender.start_or_send(&site, count, writes).await;
        bench.record(&SIZE, &contender, resized(&site, count).backlog(&site.api, start).await?);
    }
    Ok(())
}

pub async fn size_and_class(bench: &mut Bench) -> Result<()> {
    for contender in bench.backlog_turns(&RESIZER, &[Outrigger, Tuned, Stock, Bare]) {
        let (site, count) = (empty_site().await?, bench.backlog(&contender, CLAIMS));
        let class = site.attributes_class("fast", json!({"iops": "16000"})).await?;
        let edit = merge(growth(), json!({"spec": {"volumeAttributesClassName": class}}));
        stage(&site, count, edit).await?;
        let is_done = |change: &str, claim: &Value| {
            has_grown(change, claim) && claim["status"]["currentVolumeAttributesClassName"] == class
        };
        let goal = Goal { is_done: &is_done, ..resized(&site, count) };
        let writes = async |index| three_patches(&site, &name(index), Some(&class)).await;
        let start = async || contender.start_or_send(&site, count, writes).await;
        bench.record(&SIZE_AND_CLASS, &contender, goal.backlog(&site.api, start).await?);
    }
    Ok(())
}

pub async fn empty_site() -> Result<Site> {
    RESIZER.site(Controllers::Absent, Profile::default()).await
}

/// The edit that [`resized`] waits for the result of.
pub fn growth() -> Value {
    json!({"spec": {"resources": {"requests": {"storage": NEW_SIZE}}}})
}

pub fn resized(site: &Site, count: usize) -> Goal<'static> {
    Goal { collection: site.claim_path(""), count, is_done: &has_grown }
}

fn has_grown(_: &str, claim: &Value) -> bool {
    claim["status"]["capacity"]["storage"] == NEW_SIZE
}

fn name(index: usize) -> String {
    format!("claim-{index}")
}

pub async fn stage(site: &Site, count: usize, edit: Value) -> Result<()> {
    for_each(count, async |index| {
        site.bound_claim(&name(index), json!({}), json!({})).await?;
        site.edit(&name(index), edit.clone()).await.map(drop)
    })
    .await
}

/// The writes of a resize, with no watch, driver call or event.
async fn three_patches(site: &Site, claim: &str, class: Option<&str>) -> Result<()> {
    let size = json!({"storage": NEW_SIZE});
    let conditions = ["Resizing"].into_iter().chain(class.map(|_| "ModifyingVolume"));
    let modification = class
        .map(|class| json!({"status": "InProgress", "targetVolumeAttributesClassName": class}));
    let opened = json!({
        "allocatedResources": size,
        "allocatedResourceStatuses": {"storage": "ControllerResizeInProgress"},
        "conditions": Value::from_iter(conditions.map(|name| json!({"type": name, "status": "True"}))),
        "modifyVolumeStatus": modification,
    });
    site.set_status(claim, opened).await?;
    let record = json!({"spec": {"capacity": size, "volumeAttributesClassName": class}});
    site.api.patch(&site.volume_path(claim), record).await?;
    let closed = json!({
        "capacity": size,
        "currentVolumeAttributesClassName": class,
        "allocatedResourceStatuses": null,
        "conditions": null,
        "modifyVolumeStatus": null,
    });
    site.set_status(claim, closed).await.map(drop)
}
