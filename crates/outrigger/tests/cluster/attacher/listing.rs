//! Reconciliation with `ListVolumes`.

use super::*;

const OFTEN: &str = "--reconcile-sync=100ms";
const ONCE: &str = "--reconcile-sync=1h";
const COMPARED: &str = "Compared attachments";

impl Rack {
    async fn listing() -> Result<Self> {
        Self::with(publishing(&[ListVolumes, ListVolumesPublishedNodes])).await
    }

    /// `v` says that it is attached, and the driver has lost it.
    async fn adrift() -> Result<Self> {
        let rack = Self::listing().await?;
        let mut outrigger = rack.run(&[ONCE])?;
        outrigger.logs(&[COMPARED]).await?;
        rack.gets("v").await?;
        outrigger.stop().await?;
        rack.driver.set_nodes("v", &[]);
        Ok(rack)
    }

    /// Waits until a round that began after now has ended.
    async fn compares(&self) -> Result<()> {
        let rounds = self.driver.calls(Method::ListVolumes).len();
        self.driver.receives(Method::ListVolumes, rounds + 3).await.map(drop)
    }

    async fn repaired(&self) -> Result<()> {
        eventually("the volume to be published again", async || {
            ensure!(!self.driver.nodes_of("v").is_empty());
            Ok(())
        })
        .await
    }
}

#[tokio::test]
async fn a_lost_volume_is_published_again_and_one_without_an_attachment_is_left() -> Result<()> {
    let rack = Rack::adrift().await?;
    rack.driver.set_nodes("stray", &["i-1"]);
    let _outrigger = rack.run(&[OFTEN])?;
    rack.repaired().await?;
    rack.compares().await?;
    assert_eq!(rack.asked(Method::Publish, "v"), ["i-1", "i-1"]);
    assert_eq!(rack.driver.calls(Method::Unpublish).len(), 0);
    assert_eq!(rack.proxy.writes().len(), 3);
    Ok(())
}

#[tokio::test]
async fn the_first_round_waits_for_the_volumes_to_be_listed() -> Result<()> {
    let rack = Rack::adrift().await?;
    rack.proxy.fail("list persistentvolumes", 2, Fault::Refuse(500));
    let _outrigger = rack.run(&[ONCE])?;
    rack.repaired().await
}

#[tokio::test]
async fn there_is_no_listing_without_both_capabilities() -> Result<()> {
    let rack = Rack::with(publishing(&[ListVolumes])).await?;
    let _outrigger = rack.run(&[OFTEN])?;
    rack.gets("v").await?;
    assert_eq!(rack.driver.calls(Method::ListVolumes).len(), 0);
    Ok(())
}

#[tokio::test]
async fn a_list_from_before_the_attach_is_not_held_against_it() -> Result<()> {
    let rack = Rack::listing().await?;
    rack.ask("v").await?;
    rack.driver.script(Method::ListVolumes, [Answer::Malformed, Answer::Normal]);
    rack.driver.hold(Method::ListVolumes);
    let _outrigger = rack.run(&[OFTEN, "--timeout=1m"])?;
    rack.driver.hold(Method::Publish);
    rack.driver.receives(Method::ListVolumes, 1).await?;
    rack.driver.release(Method::Publish);
    rack.attached("v").await?;
    rack.driver.release(Method::ListVolumes);
    rack.compares().await?;
    assert_eq!(rack.asked(Method::Publish, "v"), ["i-1"]);
    Ok(())
}

#[tokio::test]
async fn a_replaced_node_gets_the_volume_and_the_old_one_is_not_forgotten() -> Result<()> {
    let rack = Rack::listing().await?;
    let _outrigger = rack.run(&[OFTEN])?;
    rack.gets("v").await?;
    rack.replace_node("i-2").await?;
    let context = json!({"i-1": null, "i-2": "/dev/v"});
    let attachment = rack.shows("v", json!({"attachmentMetadata": context})).await?;
    assert_eq!(attachment["metadata"]["annotations"][NODE_ID], "i-1");
    assert_eq!(rack.driver.nodes_of("v"), ["i-1", "i-2"]);
    rack.dismiss("v").await?;
    rack.detached("v").await?;
    assert_eq!(rack.driver.nodes_of("v"), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_terminating_attachment_that_the_list_contradicts_is_unpublished() -> Result<()> {
    let rack = Rack::listing().await?;
    rack.attach("v", "v", "n", held_by(&[OTHER])).await?;
    rack.dismiss("v").await?;
    rack.driver.set_nodes("v", &["i-1", "i-9"]);
    let _outrigger = rack.run(&[OFTEN])?;
    rack.driver.receives(Method::Unpublish, 1).await?;
    rack.compares().await?;
    assert_eq!(rack.driver.nodes_of("v"), ["i-9"]);
    Ok(())
}

#[tokio::test]
async fn trap_a_repair_that_fails_stays_pending_even_after_a_restart() -> Result<()> {
    let rack = Rack::adrift().await?;
    rack.driver.script(Method::Publish, [Code::Internal.into()]);
    let mut first = rack.run(&[ONCE, QUICK, "--retry-interval-max=200ms"])?;
    assert_eq!(rack.fails("v", "attachError", "Internal").await?["status"]["attached"], true);
    rack.driver.receives(Method::Publish, 3).await?;
    first.stop().await?;

    rack.driver.script(Method::ListVolumes, [Code::Internal.into()]);
    rack.driver.script(Method::Publish, [Answer::Normal]);
    let _second = rack.run(&[ONCE])?;
    rack.attached("v").await?;
    assert_eq!(rack.driver.nodes_of("v"), ["i-1"]);
    Ok(())
}

#[tokio::test]
async fn trap_each_page_has_its_own_deadline_and_aborted_starts_again() -> Result<()> {
    let rack = Rack::adrift().await?;
    (0..99).for_each(|number| rack.driver.set_nodes(&format!("other-{number}"), &["i-9"]));
    rack.driver.configure(|profile| profile.latency = Duration::from_millis(40));
    rack.driver.script(Method::ListVolumes, [Answer::Normal, Code::Aborted.into(), Answer::Normal]);
    let outrigger = rack.run(&[ONCE, NEVER, "--max-entries=1", "--timeout=3s"])?;
    outrigger.logs(&[COMPARED]).await?;
    rack.repaired().await?;
    let tokens: Vec<_> = rack.asked(Method::ListVolumes, "").split_off(1);
    assert_eq!(tokens.len(), 102);
    assert_eq!(tokens[..4], ["", "1", "", "1"]);
    Ok(())
}

#[tokio::test]
async fn trap_a_page_may_be_larger_than_4_mib() -> Result<()> {
    let rack = Rack::adrift().await?;
    let long = "x".repeat(1 << 10);
    (0..5000).for_each(|number| rack.driver.set_nodes(&format!("other-{number}"), &[&long]));
    let _outrigger = rack.run(&[ONCE])?;
    rack.repaired().await
}

#[tokio::test]
async fn trap_a_wrong_or_failed_list_at_most_repeats_a_publish() -> Result<()> {
    let rack = Rack::adrift().await?;
    rack.driver.set_nodes("v", &["i-1", "i-9"]);
    let answers = [Code::Internal.into(), Answer::Malformed, Answer::Normal];
    rack.driver.script(Method::ListVolumes, answers);
    let outrigger = rack.run(&[OFTEN])?;
    outrigger.logs(&["Cannot list the driver's volumes"]).await?;
    rack.driver.receives(Method::Publish, 2).await?;
    rack.compares().await?;
    assert_eq!(rack.driver.calls(Method::Publish).len(), 2);
    assert_eq!(rack.driver.nodes_of("v"), ["i-1", "i-9"]);
    assert_eq!(rack.proxy.writes().len(), 3);
    Ok(())
}

#[tokio::test]
async fn a_list_that_timed_out_does_not_keep_the_lease() -> Result<()> {
    let rack = Rack::listing().await?;
    rack.driver.script(Method::ListVolumes, [Answer::Never]);
    let mut outrigger = rack.run(&[ONCE, "--timeout=2s", "--leader-election"])?;
    outrigger.logs(&["Cannot list the driver's volumes"]).await?;
    outrigger.stop().await?;
    let (namespace, driver) = (&rack.namespace, rack.driver.name().replace('.', "-"));
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
    let lease = rack.api.get(&format!("{leases}/external-attacher-leader-{driver}")).await?;
    assert_eq!(lease["spec"]["holderIdentity"], "");
    Ok(())
}
