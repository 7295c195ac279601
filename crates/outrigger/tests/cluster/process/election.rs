//! Holding and losing a Lease.

use super::*;

#[tokio::test]
async fn the_lease_is_what_client_go_expects() -> Result<()> {
    let lab = Lab::new().await?;
    lab.give_lease_to("", 1).await?;
    lab.api.patch(&lab.lease(), json!({"metadata": {"labels": {"theirs": "kept"}}})).await?;
    let _leader = lab.leader(&[SHORT_LEASE, &["--leader-election-labels=a:b"]].concat()).await?;
    lab.renewals(2).await?;
    let lease = lab.holder_is(&host()).await?;
    assert_eq!(lease["metadata"]["labels"], json!({"theirs": "kept", "a": "b"}));
    assert_eq!(
        [&lease["spec"]["leaseDurationSeconds"], &lease["spec"]["leaseTransitions"]],
        [4, 1]
    );
    let renewals = lab.proxy.seen(RENEWAL);
    let second = |index: usize| text(&renewals[index].body["spec"]["renewTime"])[..19].to_owned();
    assert!(second(0) < second(1) && second(1) < second(2));
    assert_has(&lab.event(&lab.lease_name(), "LeaderElection").await?, "became leader");
    Ok(())
}

#[tokio::test]
async fn trap_two_replicas_with_one_host_name_do_not_both_lead() -> Result<()> {
    let lab = Lab::new().await?;
    let _leader = lab.leader(LONG_LEASE).await?;
    let (twin, proxy) = lab.standby(LONG_LEASE).await?;
    twin.logs(&["another process with this host name"]).await?;
    lab.works("work").await?;
    lab.renewals(2).await?;
    let is_read = |action: &str| ["get", "list", "watch"].iter().any(|v| action.starts_with(v));
    assert!(proxy.seen("").iter().all(|seen| is_read(&seen.action)));
    assert_eq!(proxy.seen("watch persistentvolumeclaims").len(), 1, "its cache is warm");
    Ok(())
}

#[tokio::test]
async fn trap_a_client_go_twin_that_renews_our_lease_takes_it() -> Result<()> {
    let lab = Lab::new().await?;
    let leader = lab.leader(LONG_LEASE).await?;
    lab.give_lease_to(&host(), 600).await?;
    leader.logs(&["Lost the Lease", "another process with this host name"]).await?;
    leader.shows(&paused("standby")).await
}

#[tokio::test]
async fn trap_a_leader_that_reads_another_holder_stops_at_once_and_leads_again() -> Result<()> {
    let lab = Lab::new().await?;
    let leader = lab.leader(LONG_LEASE).await?;
    lab.driver.hold(Method::Expand);
    lab.request("c", "2Gi").await?;
    lab.driver.receives(Method::Expand, 1).await?;
    let taken = Instant::now();
    lab.give_lease_to("rival", 3).await?;
    leader.logs(&["Lost the Lease", "rival holds"]).await?;
    let calls = lab.driver.receives(Method::Expand, 2).await?;
    assert!(calls[0].ended.context("the call was not cancelled")? < calls[1].at);
    assert!(calls[1].at - taken >= Duration::from_secs(3), "the rival's Lease had not run out");
    lab.driver.release(Method::Expand);
    lab.reaches("c", "2Gi").await.map(drop)
}

#[tokio::test]
async fn trap_a_lost_reply_or_a_label_does_not_cost_the_lease() -> Result<()> {
    let lab = Lab::new().await?;
    lab.grant(lab.roles, &["watch leases"]).await?;
    let leader = lab.leader(LONG_LEASE).await?;
    lab.proxy.fail(RENEWAL, 1, Fault::LoseReply);
    lab.renewals(2).await?;
    lab.api.patch(&lab.lease(), json!({"metadata": {"labels": {"a": "b"}}})).await?;
    lab.renewals(3).await?;
    assert_eq!(leader.lines(&["Lost the Lease"]), [""; 0]);
    assert_eq!(lab.holder_is(&host()).await?["metadata"]["labels"]["a"], "b");
    Ok(())
}

#[tokio::test]
async fn trap_a_slow_api_server_stops_the_work_and_not_the_process() -> Result<()> {
    let lab = Lab::new().await?;
    let leader = lab.leader(SHORT_LEASE).await?;
    lab.driver.hold(Method::Expand);
    lab.request("c", "2Gi").await?;
    lab.driver.receives(Method::Expand, 1).await?;
    lab.proxy.fail(RENEWAL, usize::MAX, Fault::Hang);
    leader.logs(&["Lost the Lease", "could not be renewed"]).await?;
    eventually("the call to be cancelled", async || lab.driver.all_calls()[0].ended.context("no"))
        .await?;
    lab.proxy.heal();
    lab.driver.release(Method::Expand);
    lab.reaches("c", "2Gi").await.map(drop)
}

#[tokio::test]
async fn a_process_paused_past_its_lease_starts_nothing_on_waking() -> Result<()> {
    let lab = Lab::new().await?;
    let leader = lab.leader(SHORT_LEASE).await?;
    lab.sends("watch persistentvolumeclaims", 1).await?;
    let (_standby, _proxy) = lab.standby(LONG_LEASE).await?;
    // The sleeper gets the edit, and no news of the Lease.
    lab.proxy.go_stale("leases");
    leader.signal(Signal::STOP)?;
    lab.driver.hold(Method::Expand);
    lab.request("c", "2Gi").await?;
    lab.driver.receives(Method::Expand, 1).await?;
    leader.signal(Signal::CONT)?;
    leader.logs(&["another process with this host name"]).await?;
    assert_eq!((lab.proxy.writes().len(), lab.driver.all_calls().len()), (0, 1));
    Ok(())
}

#[tokio::test]
async fn trap_a_deleted_lease_is_waited_out() -> Result<()> {
    let lab = Lab::new().await?;
    lab.give_lease_to("rival", 600).await?;
    let (standby, proxy) = lab.standby(SHORT_LEASE).await?;
    lab.give_lease_to("rival", 3).await?;
    let deleted = Instant::now();
    lab.api.delete(&lab.lease()).await?;
    standby.shows(LEADS).await?;
    assert!(proxy.seen("create leases")[0].at - deleted >= Duration::from_secs(3));
    Ok(())
}

#[tokio::test]
async fn a_leader_restores_its_deleted_lease() -> Result<()> {
    let lab = Lab::new().await?;
    let leader = lab.leader(LONG_LEASE).await?;
    lab.api.delete(&lab.lease()).await?;
    lab.holder_is(&host()).await?;
    lab.works("work").await?;
    assert_eq!(leader.lines(&["Lost the Lease"]), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn trap_renewals_do_not_queue_behind_work() -> Result<()> {
    let lab = Lab::new().await?;
    lab.proxy.fail("patch persistentvolumeclaims/status", usize::MAX, Fault::Hang);
    lab.request("c", "2Gi").await?;
    let flags = [LONG_LEASE, &["--kube-api-qps=0.001", "--kube-api-burst=1"]].concat();
    let _leader = lab.leader(&flags).await?;
    lab.renewals(3).await
}

#[tokio::test]
async fn trap_the_modifier_follows_the_resizers_lease_and_never_writes_it() -> Result<()> {
    let lab = Lab::new().await?;
    let namespace = format!("--leader-election-namespace={}", lab.namespace);
    let annotation = format!("{}/type", lab.driver.name());
    let wanted = json!({"metadata": {"annotations": {annotation: "io2"}}});
    lab.give_lease_to("another-pod", 600).await?;
    lab.edit("c", merge(wanted.clone(), sized("2Gi"))).await?;
    let mut modifier = lab.command(&["volumemodifier", ELECT, &namespace])?;
    modifier.logs(&["Standing by", "another-pod"]).await?;
    assert_eq!(lab.driver.all_calls().len(), 0);
    lab.give_lease_to(&host(), 600).await?;
    lab.api.until(&lab.volume_path("c"), wanted).await?;
    modifier.stop().await?;
    assert_eq!(lab.proxy.seen(RENEWAL).len() + lab.sizes_asked("c").len(), 0);
    Ok(())
}

#[tokio::test]
async fn trap_all_three_kinds_of_change_run_under_one_elector() -> Result<()> {
    let lab = Lab::new().await?;
    let leader = lab.leader(LONG_LEASE).await?;
    leader.shows(r#"outrigger_leader{role="modifier"} 1"#).await?;
    lab.renewals(2).await?;
    assert_eq!(lab.api.list(&lab.leases()).await?.len(), 1);
    leader.shows(r#"leader_election_slowpath_total{name=""} 0"#).await
}
