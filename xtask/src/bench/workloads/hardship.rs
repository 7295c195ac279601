//! Backlogs under conditions that the plain ones lack: a slow driver, a distant API server, large
//! objects, and another role's backlog.

use std::time::Duration;

use anyhow::Result;
use outrigger_testkit::{
    Controllers,
    driver::{ControllerCapability::*, Profile},
    merge,
    proxy::{Fault, Proxy},
};
use serde_json::json;

use super::{
    hand_over::new_claim,
    provision,
    resize::{self, RESIZER, growth, resized},
};
use crate::bench::{
    Bench,
    contender::{Entrant::*, Lineup, Program},
    figures::{Figures, Metric::*},
    for_each,
    table::{Table, Target::*},
};

const CLAIMS: usize = 500;
const BACKLOG: usize = 5000;
const CALL: Duration = Duration::from_millis(200);
const ROUND_TRIP: Duration = Duration::from_millis(20);
const ANNOTATION_BYTES: usize = 32 << 10;

const TWO_ROLES: Lineup = Lineup {
    roles: &["provisioner", "resizer"],
    programs: &[Program::PROVISIONER, Program::RESIZER],
};

const SLOW_RESIZES: Table = Table {
    title: "Resizes with a driver that takes 200 ms",
    yardstick: Tuned,
    targets: &[(Rate, Times(1.0)), (Cpu, OneIn(4.0))],
};
const SLOW_CREATES: Table =
    Table { title: "Volumes provisioned by a driver that takes 200 ms", ..SLOW_RESIZES };
const DISTANT: Table = Table { title: "Resizes with 20 ms to the API server", ..SLOW_RESIZES };
const LARGE: Table =
    Table { title: "Resizes of claims with 32 KiB of annotations", ..SLOW_RESIZES };
const BEHIND: Table = Table {
    title: "One resize while 5,000 claims wait for volumes",
    yardstick: Tuned,
    targets: &[(Time, OneIn(1.0))],
};

pub async fn slow_driver(bench: &mut Bench) -> Result<()> {
    for contender in bench.turns(&RESIZER, &[Outrigger, Widened, Tuned]) {
        let (site, count) = (resize::empty_site().await?, bench.scaled(CLAIMS));
        site.driver.configure(|profile| profile.latency = CALL);
        resize::stage(&site, count, growth()).await?;
        let figures =
            resized(&site, count).backlog(&site.api, async || contender.start(&site)).await?;
        bench.record(&SLOW_RESIZES, &contender, figures);
    }
    for contender in bench.turns(&provision::PROVISIONER, &[Outrigger, Tuned]) {
        let (site, count) = (provision::empty_site(false).await?, bench.scaled(CLAIMS));
        site.driver.configure(|profile| profile.latency = CALL);
        for_each(count, async |index| provision::order(&site, index, json!({})).await).await?;
        let goal = provision::provisioned(count);
        let figures = goal.backlog(&site.api, async || contender.start(&site)).await?;
        bench.record(&SLOW_CREATES, &contender, figures);
    }
    Ok(())
}

pub async fn distant_server(bench: &mut Bench) -> Result<()> {
    for contender in bench.turns(&RESIZER, &[Outrigger, Tuned]) {
        let (site, count) = (resize::empty_site().await?, bench.scaled(CLAIMS));
        resize::stage(&site, count, growth()).await?;
        let proxy = Proxy::start(&site.plane).await?;
        proxy.rule(|_| Some(Fault::Delay(ROUND_TRIP)));
        let start = async || contender.start_through(&site, proxy.port, None);
        bench.record(&DISTANT, &contender, resized(&site, count).backlog(&site.api, start).await?);
    }
    Ok(())
}

pub async fn large_claims(bench: &mut Bench) -> Result<()> {
    for contender in bench.turns(&RESIZER, &[Outrigger, Tuned]) {
        let (site, count) = (resize::empty_site().await?, bench.scaled(CLAIMS));
        let annotations = json!({"example.com/history": "x".repeat(ANNOTATION_BYTES)});
        resize::stage(
            &site,
            count,
            merge(growth(), json!({"metadata": {"annotations": annotations}})),
        )
        .await?;
        let figures =
            resized(&site, count).backlog(&site.api, async || contender.start(&site)).await?;
        bench.record(&LARGE, &contender, figures);
    }
    Ok(())
}

pub async fn behind_a_backlog(bench: &mut Bench) -> Result<()> {
    for contender in bench.turns(&TWO_ROLES, &[Outrigger, Tuned]) {
        let controller = Some(vec![CreateDeleteVolume, ExpandVolume]);
        let site = TWO_ROLES
            .site(Controllers::Absent, Profile { controller, ..Profile::default() })
            .await?;
        let (count, claim) = (bench.scaled(BACKLOG), new_claim(&site).await?);
        for_each(count, async |index| provision::order(&site, index, json!({})).await).await?;
        let under_way = provision::provisioned(count.div_ceil(10));
        let (_, team) = under_way.time(&site.api, async || contender.start(&site)).await?;
        let (times, _) =
            resized(&site, 1).time(&site.api, async || site.edit(&claim, growth()).await).await?;
        team.dismiss();
        bench.record(&BEHIND, &contender, Figures::default().with(Time, times[0]));
    }
    Ok(())
}
