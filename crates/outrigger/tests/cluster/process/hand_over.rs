//! Stopping, and what the standby does then.

use super::*;

#[tokio::test]
async fn sigterm_finishes_the_call_records_it_and_releases_the_lease() -> Result<()> {
    let lab = Lab::new().await?;
    lab.claim("later").await?;
    let mut leader = lab.leader(&[LONG_LEASE, &["--timeout=1m"]].concat()).await?;
    let (standby, proxy) = lab.standby(LONG_LEASE).await?;
    lab.driver.hold(Method::Expand);
    lab.request("c", "2Gi").await?;
    lab.driver.receives(Method::Expand, 1).await?;
    leader.signal(Signal::TERM)?;
    leader.shows(&paused("stopping")).await?;
    lab.request("later", "2Gi").await?;
    lab.renewals(1).await?;
    lab.driver.release(Method::Expand);
    assert!(leader.exit().await?.success());
    lab.event("c", "VolumeResizeSuccessful").await?;
    standby.shows(LEADS).await?;
    lab.reaches("later", "2Gi").await?;
    assert_eq!([lab.proxy.writes().len(), proxy.writes().len()], [3, 3]);
    assert_eq!(lab.driver.all_calls().len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_call_that_outlasts_the_grace_leaves_the_lease_to_expire() -> Result<()> {
    let lab = Lab::new().await?;
    let mut leader = lab.leader(&[LONG_LEASE, &["--shutdown-grace=500ms"]].concat()).await?;
    lab.driver.hold(Method::Expand);
    lab.request("c", "2Gi").await?;
    lab.driver.receives(Method::Expand, 1).await?;
    leader.stop().await?;
    leader.logs(&["left to expire"]).await?;
    lab.holder_is(&host()).await.map(drop)
}

#[tokio::test]
async fn after_sigkill_the_standby_waits_for_the_expiry_with_or_without_a_watch() -> Result<()> {
    for withheld in ["", "watch leases"] {
        let lab = Lab::new().await?;
        lab.grant(lab.roles, &[withheld]).await?;
        let leader = lab.leader(SHORT_LEASE).await?;
        let (_standby, proxy) = lab.standby(SHORT_LEASE).await?;
        lab.renewals(2).await?;
        lab.proxy.fail(RENEWAL, usize::MAX, Fault::Hang);
        let renewed = lab.proxy.seen(RENEWAL).iter().rev().nth(1).context("no renewal")?.at;
        drop(leader);
        lab.works("work").await?;
        assert!(proxy.seen(RENEWAL)[0].at - renewed >= Duration::from_secs(4));
    }
    Ok(())
}

#[tokio::test]
async fn trap_a_release_never_blanks_another_holders_lease() -> Result<()> {
    let lab = Lab::new().await?;
    let flags = [LONG_LEASE, &["--leader-election-retry-period=2m"]].concat();
    let mut leader = lab.leader(&flags).await?;
    lab.proxy.go_stale("leases");
    lab.give_lease_to("rival", 600).await?;
    leader.stop().await?;
    assert_eq!(lab.proxy.seen(RENEWAL).len(), 1, "it did try");
    assert_eq!(lab.api.get(&lab.lease()).await?["spec"]["holderIdentity"], "rival");
    Ok(())
}

#[tokio::test]
async fn trap_a_standby_stops_on_the_first_signal() -> Result<()> {
    let lab = Lab::new().await?;
    lab.give_lease_to("rival", 600).await?;
    let (mut standby, proxy) = lab.standby(SHORT_LEASE).await?;
    standby.stop().await?;
    assert_eq!(proxy.seen(RENEWAL).len(), 0);
    Ok(())
}

#[tokio::test]
async fn a_second_signal_ends_the_process_at_once() -> Result<()> {
    let lab = Lab::new().await?;
    let mut outrigger = lab.run(&["--shutdown-grace=10m", "--timeout=10m"])?;
    lab.driver.hold(Method::Expand);
    lab.request("c", "2Gi").await?;
    lab.driver.receives(Method::Expand, 1).await?;
    outrigger.signal(Signal::INT)?;
    outrigger.logs(&["Stopping"]).await?;
    outrigger.signal(Signal::TERM)?;
    assert_eq!(outrigger.exit().await?.code(), Some(1));
    Ok(())
}
