//! A backlog of snapshots, each of a claim of its own, that are taken and then deleted.

use anyhow::{Result, ensure};
use outrigger_core::views::Kind;
use outrigger_testkit::{
    Controllers, crds,
    driver::{ControllerCapability::CreateDeleteSnapshot, Profile},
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

const BOTH_HALVES: Lineup = Lineup {
    roles: &["snapshotter", "snapshot-controller"],
    programs: &[Program::SNAPSHOTTER, Program::SNAPSHOT_CONTROLLER],
};

const SNAPSHOTS: usize = 300;

const TAKEN: Table = Table {
    title: "Snapshots",
    yardstick: Tuned,
    targets: &[(Rate, Times(2.0)), (Cpu, OneIn(4.0)), (Writes, AtMost(8.0))],
};
const DELETED: Table = Table {
    title: "Deleting snapshots",
    yardstick: Tuned,
    targets: &[(Rate, Times(1.5)), (Writes, AtMost(4.0))],
};

pub async fn run(bench: &mut Bench) -> Result<()> {
    for contender in bench.backlog_turns(&BOTH_HALVES, &[Outrigger, Tuned, Stock]) {
        let profile =
            Profile { controller: Some(vec![CreateDeleteSnapshot]), ..Profile::default() };
        let site = BOTH_HALVES.site(Controllers::Absent, profile).await?;
        let (api, count) = (&site.api, bench.backlog(&contender, SNAPSHOTS));
        crds::install(api, &crds::SNAPSHOTS).await?;
        site.snapshot_class(Kind::SnapshotClass, "daily", json!({})).await?;
        let name = |index| format!("data-{index}");
        for_each(count, async |index| {
            site.bound_claim(&name(index), json!({}), json!({})).await?;
            site.snapshot(&name(index), &name(index), "daily").await.map(drop)
        })
        .await?;

        let start = async || contender.start(&site);
        let path = |name: &str| site.custom_path(Kind::Snapshot, name);
        let is_ready = |_: &str, snapshot: &Value| snapshot["status"]["readyToUse"] == true;
        let goal = Goal { collection: path(""), count, is_done: &is_ready };
        bench.record(&TAKEN, &contender, goal.backlog(api, start).await?);

        for_each(count, async |index| api.delete(&path(&name(index))).await.map(drop)).await?;
        let goal = Goal { is_done: &is_gone, ..goal };
        bench.record(&DELETED, &contender, goal.backlog(api, start).await?);
        ensure!(site.driver.snapshots().is_empty(), "{} leaked snapshots", contender.entrant);
    }
    Ok(())
}
