//! What a pod costs while it has nothing to do: as a standby, and in an idle cluster.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use outrigger_testkit::{ControlPlane, Controllers, Site, driver::Profile, proxy::Proxy};

use super::{
    crowd::{WHOLE_POD, equip_whole_pod},
    resize::{self, RESIZER, growth, resized},
};
use crate::bench::{
    Bench,
    contender::{Contender, Entrant::*},
    figures::{Figures, Metric::*},
    measure::mebibytes,
    table::Table,
};

const CLAIMS: usize = 500;
/// `--scale=30` makes it an hour.
const IDLE: Duration = Duration::from_secs(120);

const STANDBY: Table =
    Table { title: "A standby, for each of its leader's resizes", yardstick: Tuned, targets: &[] };
const IDLING: Table = Table { title: "An idle leader of four roles, for each minute", ..STANDBY };

pub async fn standby(bench: &mut Bench) -> Result<()> {
    for contender in bench.turns(&RESIZER, &[Outrigger, Tuned]) {
        let (site, count) = (resize::empty_site().await?, bench.scaled(CLAIMS));
        let leader = contender.start_replica(&site, "leader")?;
        leader.settle().await?;
        let standby = contender.start_replica(&site, "standby")?;
        standby.settle().await?;
        let before = standby.cpu()?;
        resized(&site, count)
            .time(&site.api, async || resize::stage(&site, count, growth()).await)
            .await?;
        let figures = Figures::default()
            .with(Cpu, (standby.cpu()? - before).as_secs_f64() * 1e3 / count as f64)
            .with(Memory, mebibytes(standby.peak_memory()?));
        standby.dismiss();
        leader.dismiss();
        bench.record(&STANDBY, &contender, figures);
    }
    Ok(())
}

/// All turns run at once, since they only wait.
pub async fn idle(bench: &mut Bench) -> Result<()> {
    let (plane, span) =
        (ControlPlane::start(Controllers::Absent).await?, IDLE.mul_f64(bench.scale));
    let contenders = bench.turns(&WHOLE_POD, &[Outrigger, Tuned]);
    let turn = async |contender: &Contender| -> Result<Figures> {
        let site = Site::new(plane.clone(), Profile::default(), WHOLE_POD.roles).await?;
        equip_whole_pod(&site).await?;
        let proxy = Proxy::start(&plane).await?;
        let team = contender.start_through(&site, proxy.port, Some("leader"))?;
        team.settle().await?;
        let (cpu, requests) = (team.cpu()?, proxy.seen("").len());
        tokio::time::sleep(span).await;
        let minutes = span.as_secs_f64() / 60.0;
        let figures = Figures::default()
            .with(Time, span.as_secs_f64())
            .with(Cpu, (team.cpu()? - cpu).as_secs_f64() * 1e3 / minutes)
            .with(Requests, (proxy.seen("").len() - requests) as f64 / minutes)
            .with(Memory, mebibytes(team.peak_memory()?));
        team.dismiss();
        Ok(figures)
    };
    let results =
        try_join_all(contenders.iter().map(async |contender| turn(contender).await)).await?;
    for (contender, figures) in contenders.iter().zip(results) {
        bench.record(&IDLING, contender, figures);
    }
    Ok(())
}
