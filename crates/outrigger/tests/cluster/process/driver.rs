//! A driver that is late, dies or changes.

use super::*;

#[tokio::test]
async fn trap_a_late_or_unready_driver_is_waited_for_without_a_lease() -> Result<()> {
    let lab = Lab::new().await?;
    lab.driver.stop();
    let outrigger = lab.run(LONG_LEASE)?;
    outrigger.logs(&["Waiting for the driver", "No such file"]).await?;
    lab.driver.restart(|profile| profile.is_ready = false)?;
    outrigger.logs(&["Waiting for the driver", "not ready"]).await?;
    outrigger.shows(&paused("driver")).await?;
    assert!(!lab.api.exists(&lab.lease()).await?);
    lab.driver.configure(|profile| profile.is_ready = true);
    lab.works("work").await?;
    assert_eq!(outrigger.lines(&["Waiting for the driver"]).len(), 2);
    Ok(())
}

#[tokio::test]
async fn trap_an_idle_leader_releases_its_lease_when_the_driver_dies() -> Result<()> {
    let lab = Lab::new().await?;
    let _leader = lab.leader(LONG_LEASE).await?;
    lab.driver.stop();
    lab.holder_is("").await?;
    lab.driver.restart(|_| {})?;
    lab.works("work").await
}

#[tokio::test]
async fn a_driver_that_dies_in_a_call_is_asked_again_and_the_lease_is_kept() -> Result<()> {
    let lab = Lab::new().await?;
    let leader = lab.leader(&[LONG_LEASE, &[QUICK]].concat()).await?;
    lab.driver.script(Method::Expand, [Answer::Never, Answer::Normal]);
    lab.request("c", "2Gi").await?;
    lab.driver.receives(Method::Expand, 1).await?;
    lab.driver.stop();
    leader.shows(&paused("driver")).await?;
    lab.renewals(2).await?;
    lab.driver.restart(|_| {})?;
    lab.reaches("c", "2Gi").await?;
    assert!(lab.proxy.seen(RENEWAL).iter().all(|seen| seen.body["spec"]["holderIdentity"] != ""));
    Ok(())
}

#[tokio::test]
async fn trap_a_missing_capability_pauses_the_role_until_the_driver_has_it() -> Result<()> {
    let profile = Profile { controller: None, serves_modify_v1: false, ..Profile::default() };
    let lab = Lab::with(profile).await?;
    let outrigger = lab.run(LONG_LEASE)?;
    outrigger.logs(&["Roles", "neither expand nor modify"]).await?;
    outrigger.shows(&paused("unsupported")).await?;
    lab.driver.restart(|profile| profile.controller = Some(vec![ExpandVolume]))?;
    lab.works("work").await
}

#[tokio::test]
async fn a_driver_that_comes_back_under_another_name_gets_its_own_lease_and_volumes() -> Result<()>
{
    let lab = Lab::new().await?;
    let _leader = lab.leader(LONG_LEASE).await?;
    lab.driver.restart(|profile| profile.name.insert_str(0, "new-"))?;
    lab.works("first").await?;
    lab.request("c", "2Gi").await?;
    lab.works("second").await?;
    assert_eq!((lab.sizes_asked("c").len(), lab.api.list(&lab.leases()).await?.len()), (0, 2));
    Ok(())
}

#[tokio::test]
async fn trap_an_idle_connection_to_the_driver_is_kept() -> Result<()> {
    let lab = Lab::new().await?;
    let leader = lab.leader(LONG_LEASE).await?;
    lab.renewals(12).await?;
    lab.works("work").await?;
    assert_eq!(leader.lines(&["Connected to the driver"]).len(), 1);
    Ok(())
}
