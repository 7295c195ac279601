//! The time from a signal to the leader until the standby has resized a claim.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use outrigger_core::roles::Role;
use outrigger_testkit::{Signal, Site, eventually};
use serde_json::json;

use super::resize::{RESIZER, empty_site, growth, resized};
use crate::bench::{
    Bench,
    contender::{Contender, Entrant::*},
    figures::{Figures, Metric::*},
    table::{Table, Target::*},
};

/// The default time between a leader's renewals, and between the polls of upstream's standby.
const RETRY_PERIOD: Duration = Duration::from_secs(5);

const SIGTERM: Table =
    Table { title: "Hand-over on SIGTERM", yardstick: Releasing, targets: &[(Time, OneIn(10.0))] };
const SIGKILL: Table = Table {
    title: "Hand-over on SIGKILL",
    yardstick: Stock,
    targets: &[(PastExpiry, AtMost(0.25))],
};

pub async fn sigterm(bench: &mut Bench) -> Result<()> {
    for contender in bench.turns(&RESIZER, &[Outrigger, Releasing, Stock]) {
        let figures = measure(&empty_site().await?, &contender, Signal::TERM).await?;
        bench.record(&SIGTERM, &contender, figures);
    }
    Ok(())
}

pub async fn sigkill(bench: &mut Bench) -> Result<()> {
    for contender in bench.turns(&RESIZER, &[Outrigger, Stock]) {
        let figures = measure(&empty_site().await?, &contender, Signal::KILL).await?;
        bench.record(&SIGKILL, &contender, figures);
    }
    Ok(())
}

/// Leaves no Lease behind, so that the site can be used again.
pub async fn measure(site: &Site, contender: &Contender, signal: Signal) -> Result<Figures> {
    let Site { api, namespace, driver, .. } = site;
    let lease = Role::Resizer.lease_name(&driver.name()).map_err(anyhow::Error::msg)?;
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{lease}");
    let (warm_up, claim) = (new_claim(site).await?, new_claim(site).await?);

    site.edit(&warm_up, growth()).await?;
    let start = async || contender.start_replica(site, "leader");
    let (_, leader) = resized(site, 1).time(api, start).await?;
    let standby = contender.start_replica(site, "standby")?;
    tokio::try_join!(leader.settle(), standby.settle())?;
    // A standby counts from when it saw the Lease change, so let it see a renewal.
    let seen = expiry(site, &lease).await?;
    eventually("a renewal", async || {
        ensure!(expiry(site, &lease).await? != seen);
        Ok(())
    })
    .await?;
    tokio::time::sleep(RETRY_PERIOD.mul_f64(contender.phase)).await;

    let stop = async || {
        let signalled = Timestamp::now();
        leader.0.iter().try_for_each(|process| process.signal(signal))?;
        site.edit(&claim, growth()).await?;
        Ok(expiry(site, &lease).await?.duration_since(signalled).as_secs_f64())
    };
    let (times, until_expiry) = resized(site, 1).time(api, stop).await?;
    let was_leader = leader.0.iter().any(|process| process.log().contains(&claim));
    ensure!(!was_leader, "the leader took new work after the signal");
    standby.dismiss();
    leader.dismiss();
    api.delete(&lease).await?;

    let figures = Figures::default().with(Time, times[0]);
    Ok(match signal {
        Signal::KILL => figures.with(PastExpiry, times[0] - until_expiry),
        _ => figures,
    })
}

/// Creates a bound claim whose name is the last in any list so far.
pub async fn new_claim(site: &Site) -> Result<String> {
    let name = format!("probe-{}", Timestamp::now().as_microsecond());
    site.bound_claim(&name, json!({}), json!({})).await?;
    Ok(name)
}

async fn expiry(site: &Site, lease: &str) -> Result<Timestamp> {
    let spec = site.api.get(lease).await?["spec"].take();
    let renewed: Timestamp = spec["renewTime"].as_str().context("no renewTime")?.parse()?;
    let seconds = spec["leaseDurationSeconds"].as_u64().context("no duration")?;
    Ok(renewed.checked_add(Duration::from_secs(seconds))?)
}
