//! Deletion policies, the release, and restores that keep a snapshot.

use super::*;

const DELETE: Method = Method::DeleteSnapshot;

/// A lab with outrigger running, and the ready snapshot `s` with its content.
async fn taken(flags: &[&str]) -> Result<(Studio, Sidecar, Item, Item)> {
    let lab = Studio::new().await?;
    let outrigger = lab.run(flags)?;
    let (snapshot, content) = lab.take("s", "k").await?;
    lab.pins_claim(false).await?;
    Ok((lab, outrigger, snapshot, content))
}

#[tokio::test]
async fn trap_a_delete_takes_four_writes_and_the_first_is_the_release() -> Result<()> {
    let (lab, mut outrigger, snapshot, content) = taken(&[]).await?;
    let before = lab.proxy.writes().len();
    lab.discard(&snapshot, &content).await?;
    outrigger.stop().await?;
    let expected = [
        "patch volumesnapshotcontents",
        "delete volumesnapshotcontents",
        "patch volumesnapshotcontents",
        "patch volumesnapshots",
    ];
    assert_eq!(lab.proxy.writes()[before..], expected);
    assert_eq!(lab.count(DELETE), 1);
    Ok(())
}

#[tokio::test]
async fn a_retained_content_stays_until_it_is_deleted_and_its_snapshot_for_good() -> Result<()> {
    let lab = Studio::new().await?;
    lab.class("keep", json!({"deletionPolicy": "Retain"})).await?;
    let _outrigger = lab.run(&[])?;
    let (snapshot, content) = lab.take("s", "keep").await?;
    snapshot.holds(&[names::SOURCE_FINALIZER]).await?;
    snapshot.delete().await?;
    snapshot.gone().await?;
    content.until(json!({"metadata": {"deletionTimestamp": null}})).await?;
    content.delete().await?;
    content.gone().await?;
    assert_eq!((lab.driver.snapshots().len(), lab.count(DELETE)), (1, 0));
    Ok(())
}

#[tokio::test]
async fn trap_a_failed_delete_or_finalizer_removal_is_retried() -> Result<()> {
    let (lab, _outrigger, snapshot, content) = taken(&[QUICK]).await?;
    lab.driver.script(DELETE, [Code::NotFound.into(), Code::Internal.into(), Answer::Normal]);
    let mut refusals = 2;
    lab.proxy.rule(move |seen| {
        let is_due = seen.body["metadata"]["finalizers"] == json!([]) && refusals > 0;
        refusals -= i32::from(is_due);
        is_due.then_some(Fault::Refuse(500))
    });
    lab.proxy.fail("patch volumesnapshots", 1, Fault::Refuse(422));
    lab.discard(&snapshot, &content).await?;
    assert_has(&lab.content_event(&content, "SnapshotDeleteError").await?, "scripted failure");
    assert_eq!(lab.count(DELETE), 3);
    Ok(())
}

#[tokio::test]
async fn trap_a_pending_claim_keeps_the_data_is_named_and_wakes_the_deletion() -> Result<()> {
    let (lab, outrigger, snapshot, content) = taken(&[NEVER]).await?;
    lab.restore("copy", &snapshot).await?;
    // The claims' watch has passed `copy` once it has shown this later change.
    lab.item(Kind::Claim, "c")
        .set_finalizers(&["kubernetes.io/pvc-protection", names::CLAIM_FINALIZER])
        .await?;
    lab.pins_claim(false).await?;
    snapshot.delete().await?;
    let message = lab.event("s", "SnapshotDeletePending").await?;
    assert_has(&message, &format!("the pending claim {}/copy", lab.namespace));
    snapshot.waits(&outrigger, "restore").await?;
    content.until(json!({"metadata": {"deletionTimestamp": null, "annotations": null}})).await?;

    lab.set_status("copy", json!({"phase": "Bound"})).await?;
    lab.leaves_nothing(&snapshot, &content).await
}

#[tokio::test]
async fn trap_the_provisioners_finalizer_keeps_the_data_without_any_claim() -> Result<()> {
    let (lab, outrigger, snapshot, content) = taken(&[]).await?;
    let ours = [names::SOURCE_FINALIZER, single().bound_finalizer];
    snapshot.set_finalizers(&[ours[0], ours[1], names::RESTORE_FINALIZER]).await?;
    snapshot.delete().await?;
    snapshot.waits(&outrigger, "restore").await?;
    assert_eq!(lab.count(DELETE), 0);
    snapshot.set_finalizers(&ours).await?;
    content.gone().await?;
    snapshot.gone().await
}

#[tokio::test]
async fn trap_a_content_that_was_deleted_first_is_released_only_after_the_restore() -> Result<()> {
    let (lab, mut first, snapshot, content) = taken(&[]).await?;
    content.delete().await?;
    content.waits(&first, "snapshot_controller").await?;
    first.stop().await?;
    lab.restore("copy", &snapshot).await?;
    snapshot.delete().await?;

    let second = lab.run(&[])?;
    snapshot.waits(&second, "restore").await?;
    content.until(json!({"metadata": {"annotations": null}})).await?;
    assert_eq!(lab.count(DELETE), 0);
    lab.set_status("copy", json!({"phase": "Bound"})).await?;
    snapshot.gone().await?;
    assert_eq!(lab.count(DELETE), 1);
    Ok(())
}

#[tokio::test]
async fn trap_velero_flips_the_policy_to_retain_unseen_and_deletes_the_snapshot() -> Result<()> {
    let (lab, _outrigger, snapshot, content) = taken(&[]).await?;
    lab.proxy.go_stale("volumesnapshotcontents");
    content.set_policy("Retain").await?;
    snapshot.delete().await?;
    snapshot.gone().await?;
    content.until(json!({"metadata": {"deletionTimestamp": null}})).await?;
    assert_eq!(lab.driver.snapshots().len(), 1);
    Ok(())
}

#[tokio::test]
async fn velero_flips_the_policy_to_delete_unseen_and_deletes_the_snapshot() -> Result<()> {
    let lab = Studio::new().await?;
    lab.class("keep", json!({"deletionPolicy": "Retain"})).await?;
    let _outrigger = lab.run(&[])?;
    let (snapshot, content) = lab.take("s", "keep").await?;
    lab.proxy.go_stale("volumesnapshotcontents");
    content.set_policy("Delete").await?;
    lab.discard(&snapshot, &content).await
}

#[tokio::test]
async fn a_policy_that_turns_to_retain_unseen_stops_the_next_delete_call() -> Result<()> {
    let (lab, _outrigger, snapshot, content) = taken(&[QUICK]).await?;
    lab.driver.hold(DELETE);
    lab.driver.script(DELETE, [Code::Unavailable.into(), Answer::Normal]);
    snapshot.delete().await?;
    lab.driver.receives(DELETE, 1).await?;
    lab.proxy.go_stale("volumesnapshotcontents");
    content.set_policy("Retain").await?;
    lab.driver.release(DELETE);
    snapshot.gone().await?;
    content.gone().await?;
    assert_eq!((lab.driver.snapshots().len(), lab.count(DELETE)), (1, 1));
    Ok(())
}

#[tokio::test]
async fn a_content_that_never_got_its_finalizer_still_has_its_data_deleted() -> Result<()> {
    let (lab, mut first, snapshot, content) = taken(&[]).await?;
    first.stop().await?;
    content.set_finalizers(&[]).await?;
    snapshot.delete().await?;
    // The content's own plan would add the finalizer too, so that write is made the slower one.
    lab.proxy.rule(|seen| {
        let metadata = &seen.body["metadata"];
        let only_protects = metadata["annotations"].is_null()
            && metadata["finalizers"][0] == single().content_finalizer;
        only_protects.then_some(Fault::Delay(Duration::from_secs(1)))
    });
    let _second = lab.run(&[])?;
    lab.leaves_nothing(&snapshot, &content).await
}

#[tokio::test]
async fn a_content_that_is_bound_anew_by_hand_loses_its_old_release() -> Result<()> {
    let lab = Studio::new().await?;
    lab.driver.add_snapshot("s", "c", "")?;
    let snapshot =
        lab.ask_for_content("s", &lab.item(Kind::SnapshotContent, &lab.own("s"))).await?;
    let rebound = json!({
        "metadata": {"annotations": {single().release: "yes"}},
        "spec": {"volumeSnapshotRef": {"uid": snapshot.get().await?["metadata"]["uid"]}},
    });
    let content = lab.import("s", rebound).await?;
    let outrigger = lab.run(&[])?;
    snapshot.ready().await?;
    content.delete().await?;
    content.waits(&outrigger, "snapshot_controller").await?;
    assert_eq!(lab.count(DELETE), 0);
    Ok(())
}

#[tokio::test]
async fn the_claim_is_held_through_the_call_for_a_retained_snapshot_that_is_deleted() -> Result<()>
{
    let lab = Studio::new().await?;
    lab.class("keep", json!({"deletionPolicy": "Retain"})).await?;
    lab.driver.hold(Method::CreateSnapshot);
    let _outrigger = lab.run(&["--timeout=5m"])?;
    let (snapshot, content) = lab.ask("s", "keep").await?;
    lab.driver.receives(Method::CreateSnapshot, 1).await?;
    snapshot.delete().await?;
    content.until(json!({"metadata": {"annotations": {single().release: "yes"}}})).await?;
    lab.add(
        Kind::Snapshot,
        "later",
        json!({"spec": {"source": {"volumeSnapshotContentName": "none"}}}),
    )
    .await?
    .fails("none")
    .await?;
    assert!(snapshot.exists().await?);
    lab.pins_claim(true).await?;
    lab.driver.release(Method::CreateSnapshot);
    snapshot.gone().await?;
    content.ready().await?;
    lab.pins_claim(false).await
}
