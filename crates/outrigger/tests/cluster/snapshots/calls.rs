//! The snapshotter's calls: the marker around a create, retries and polls.

use super::*;

const CREATE: Method = Method::CreateSnapshot;

/// Creates a content as upstream's controller does, without a finalizer.
async fn bare_content(lab: &Studio, patch: Value) -> Result<Item> {
    let spec = json!({"spec": {
        "source": {"snapshotHandle": null, "volumeHandle": "c"},
        "volumeSnapshotClassName": lab.own("k"),
        "volumeSnapshotRef": {"uid": "1234"},
    }});
    lab.import("s", merge(spec, patch)).await
}

async fn without_controller() -> Result<Studio> {
    Studio::on(ControlPlane::shared(Controllers::Absent).await?, &["snapshotter"]).await
}

#[tokio::test]
async fn a_poll_has_its_own_schedule_and_writes_nothing() -> Result<()> {
    let lab = Studio::new().await?;
    lab.driver.script(CREATE, [Answer::NotReady]);
    let outrigger = lab.run(&[NEVER, POLL_OFTEN])?;
    let (snapshot, content) = lab.ask("s", "k").await?;
    snapshot.until(json!({"status": {"readyToUse": false, "restoreSize": "1Gi"}})).await?;
    snapshot.waits(&outrigger, "not_ready").await?;
    content.marked(false).await?;

    let writes = lab.proxy.writes();
    lab.driver.receives(CREATE, lab.count(CREATE) + 8).await?;
    assert_eq!(lab.proxy.writes(), writes);
    lab.pins_claim(true).await?;
    lab.driver.script(CREATE, [Answer::Normal]);
    snapshot.ready().await.map(drop)
}

#[tokio::test]
async fn trap_timers_drive_retries_and_polling_outlives_an_error() -> Result<()> {
    let lab = Studio::new().await?;
    let failure = |text: &str| Answer::Fail(Code::Internal, text.into());
    let script =
        [failure("one"), failure("two"), Answer::NotReady, failure("three"), Answer::Normal];
    lab.driver.script(CREATE, script);
    let _outrigger = lab.run(&["--retry-interval-start=300ms", POLL_OFTEN])?;
    let (_, content) = lab.take("s", "k").await?;

    let calls = lab.driver.calls(CREATE);
    assert_eq!(calls.len(), 5);
    for (pair, pause) in calls.windows(2).zip([300, 600, 50, 300]) {
        assert!(pair[1].at - pair[0].at >= Duration::from_millis(pause), "{calls:#?}");
    }
    assert_has(&lab.content_event(&content, "SnapshotCreationFailed").await?, "desc = one");
    lab.content_event(&content, "SnapshotContentCheckandUpdateFailed").await.map(drop)
}

#[tokio::test]
async fn trap_a_create_that_timed_out_is_finished_and_then_deleted() -> Result<()> {
    let lab = Studio::new().await?;
    lab.driver.script(CREATE, [Answer::Lost]);
    let first = lab.run(&[NEVER, "--timeout=1s"])?;
    let (snapshot, content) = lab.ask("s", "k").await?;
    snapshot.fails("DeadlineExceeded").await?;
    drop(first);

    // A full backend says nothing about the earlier call.
    lab.driver.script(CREATE, [Code::ResourceExhausted.into()]);
    snapshot.delete().await?;
    let _second = lab.run(&[QUICK])?;
    content.until(json!({"metadata": {"annotations": {single().release: "yes"}}})).await?;
    lab.driver.receives(CREATE, lab.count(CREATE) + 3).await?;
    content.marked(true).await?;
    lab.pins_claim(true).await?;

    lab.driver.script(CREATE, [Answer::Normal]);
    lab.leaves_nothing(&snapshot, &content).await?;
    assert_eq!(lab.count(Method::DeleteSnapshot), 1);
    lab.pins_claim(false).await
}

#[tokio::test]
async fn trap_a_success_that_comes_after_the_deletion_is_acted_on() -> Result<()> {
    let lab = Studio::new().await?;
    lab.driver.hold(CREATE);
    lab.driver.script(CREATE, [Answer::NotReady]);
    let outrigger = lab.run(&[NEVER])?;
    let (snapshot, content) = lab.ask("s", "k").await?;
    lab.driver.receives(CREATE, 1).await?;
    snapshot.delete().await?;
    content.going().await?;
    content.waits(&outrigger, "driver").await?;

    lab.driver.release(CREATE);
    lab.leaves_nothing(&snapshot, &content).await?;
    assert_eq!((lab.count(CREATE), lab.count(Method::DeleteSnapshot)), (1, 1));
    Ok(())
}

#[tokio::test]
async fn trap_a_bare_content_gets_its_finalizer_before_the_call() -> Result<()> {
    let lab = without_controller().await?;
    lab.driver.hold(CREATE);
    let content = bare_content(&lab, json!({})).await?;
    let _outrigger = lab.run(&[])?;
    lab.driver.receives(CREATE, 1).await?;
    assert_eq!(content.get().await?["metadata"]["finalizers"], json!([single().content_finalizer]));
    Ok(())
}

#[tokio::test]
async fn trap_stale_metadata_erases_neither_the_marker_nor_anothers_entries() -> Result<()> {
    let lab = without_controller().await?;
    lab.driver.hold(CREATE);
    let content = bare_content(&lab, json!({})).await?;
    let _outrigger = lab.run(&[])?;
    lab.driver.receives(CREATE, 1).await?;
    let annotations = json!({single().marker: null, single().release: "yes"});
    content.patch(json!({"metadata": {"annotations": annotations}})).await?;
    content.marked(true).await?;

    lab.proxy.go_stale("volumesnapshotcontents");
    content.set_finalizers(&[single().content_finalizer, FOREIGN]).await?;
    content.delete().await?;
    lab.driver.release(CREATE);
    content.holds(&[FOREIGN]).await?;
    assert_eq!(lab.driver.snapshots(), [""; 0]);
    let status = json!({"snapshotHandle": null, "readyToUse": null, "restoreSize": null});
    let metadata = json!({"annotations": {single().release: "yes"}});
    content.until(json!({"metadata": metadata, "status": status})).await.map(drop)
}

#[tokio::test]
async fn trap_an_unknown_reserved_parameter_is_found_before_the_marker() -> Result<()> {
    let lab = Studio::new().await?;
    lab.class("typo", json!({"parameters": {"csi.storage.k8s.io/secret": "a"}})).await?;
    let outrigger = lab.run(&[])?;
    let (snapshot, content) = lab.ask("s", "typo").await?;
    snapshot.fails("unknown parameter csi.storage.k8s.io/secret").await?;
    content.waits(&outrigger, "invalid").await?;
    content.marked(false).await?;
    lab.discard(&snapshot, &content).await?;
    assert!(lab.driver.all_calls().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_content_that_upstream_marked_with_such_a_parameter_can_still_go() -> Result<()> {
    let lab = without_controller().await?;
    let class = lab.class("typo", json!({"parameters": {"csi.storage.k8s.io/x": "a"}})).await?;
    let metadata = json!({
        "annotations": {single().marker: "yes", single().release: "yes"},
        "finalizers": [single().content_finalizer],
    });
    let patch = json!({"metadata": metadata, "spec": {"volumeSnapshotClassName": class.name}});
    let content = bare_content(&lab, patch).await?;
    content.delete().await?;
    let _outrigger = lab.run(&[])?;
    content.gone().await?;
    assert!(lab.driver.snapshots().is_empty() && lab.driver.calls(CREATE)[0].parameters.is_empty());
    Ok(())
}

#[tokio::test]
async fn trap_a_full_backend_does_not_block_deletion() -> Result<()> {
    let lab = Studio::new().await?;
    lab.driver.script(CREATE, [Code::ResourceExhausted.into()]);
    let _outrigger = lab.run(&[QUICK])?;
    let (snapshot, content) = lab.ask("s", "k").await?;
    snapshot.fails("ResourceExhausted").await?;
    lab.driver.receives(CREATE, 3).await?;
    lab.discard(&snapshot, &content).await
}

#[tokio::test]
async fn trap_a_failed_write_after_a_success_repeats_the_write_and_not_the_call() -> Result<()> {
    let lab = Studio::new().await?;
    lab.driver.hold(CREATE);
    let _outrigger = lab.run(&[QUICK])?;
    let (snapshot, content) = lab.ask("s", "k").await?;
    lab.driver.receives(CREATE, 1).await?;
    lab.proxy.fail("patch volumesnapshotcontents/status", 1, Fault::Refuse(500));
    lab.proxy.fail("patch volumesnapshotcontents", 2, Fault::Refuse(500));
    lab.driver.release(CREATE);

    content.marked(false).await?;
    snapshot.ready().await?;
    let statuses = lab.proxy.seen("patch volumesnapshotcontents/status");
    assert!(statuses.iter().all(|seen| seen.body["status"]["readyToUse"] == true));
    assert_eq!(lab.count(CREATE), 1);
    Ok(())
}

#[tokio::test]
async fn trap_a_reply_without_a_snapshot_keeps_the_marker_until_a_good_one() -> Result<()> {
    let lab = Studio::new().await?;
    lab.driver.script(CREATE, [Answer::Malformed]);
    let _outrigger = lab.run(&[NEVER])?;
    let (snapshot, content) = lab.ask("s", "k").await?;
    snapshot.fails("the driver's reply is invalid: it has no snapshot ID").await?;
    content.marked(true).await?;
    lab.driver.script(CREATE, [Answer::Normal]);
    lab.discard(&snapshot, &content).await
}

#[tokio::test]
async fn a_driver_that_never_gives_a_handle_is_reported_and_does_not_block_deletion() -> Result<()>
{
    let lab = Studio::new().await?;
    lab.driver.script(CREATE, [Answer::Malformed]);
    let outrigger = lab.run(&[QUICK])?;
    let (snapshot, content) = lab.ask("s", "k").await?;
    lab.driver.receives(CREATE, 5).await?;
    content.marked(true).await?;
    snapshot.delete().await?;
    snapshot.gone().await?;
    outrigger.logs(&[&content.name, "the driver may keep a snapshot"]).await.map(drop)
}

#[tokio::test]
async fn trap_a_missing_secret_or_class_is_named_and_keeps_the_finalizer() -> Result<()> {
    let lab = Studio::new().await?;
    let class = json!({"parameters": secret_parameters("snapshotter", &lab.namespace, "login")});
    let locked = lab.class("locked", class.clone()).await?;
    lab.driver.script(CREATE, [Code::Unavailable.into()]);
    let _outrigger = lab.run(&[QUICK, "--retry-interval-max=200ms"])?;
    let (snapshot, content) = lab.ask("s", "locked").await?;
    snapshot.fails("login: it does not exist").await?;
    assert!(
        lab.proxy.seen("patch volumesnapshotcontents").iter().all(|s| s.uri.contains("/status"))
    );

    lab.secret("login", "open-sesame").await?;
    snapshot.fails("Unavailable").await?;
    locked.delete().await?;
    snapshot.delete().await?;
    content.fails("locked does not exist").await?;
    content.marked(true).await?;

    lab.driver.script(CREATE, [Answer::Normal]);
    lab.driver.hold(CREATE);
    let calls = lab.count(CREATE);
    lab.class("locked", class).await?;
    lab.driver.receives(CREATE, calls + 1).await?;
    lab.api.delete(&lab.path("secrets", "login")).await?;
    lab.driver.release(CREATE);
    assert_has(
        &lab.content_event(&content, "SnapshotDeleteError").await?,
        "login: it does not exist",
    );
    assert_eq!(lab.driver.snapshots().len(), 1);

    lab.secret("login", "open-sesame").await?;
    lab.leaves_nothing(&snapshot, &content).await
}
