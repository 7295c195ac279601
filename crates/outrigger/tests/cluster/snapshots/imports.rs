//! Pre-provisioned snapshots, which is also how Velero restores and removes its backups.

use super::*;

async fn with_backend_snapshot(group: &str) -> Result<Studio> {
    let lab = Studio::new().await?;
    lab.driver.add_snapshot("s", "c", group)?;
    Ok(lab)
}

/// What Velero keeps of a content that it has backed up.
fn saved_metadata() -> Value {
    let annotations = json!({single().release: "yes"});
    json!({"metadata": {"finalizers": [single().content_finalizer], "annotations": annotations}})
}

#[tokio::test]
async fn an_import_is_bound_and_listed_with_the_list_secret_until_it_is_ready() -> Result<()> {
    let lab = with_backend_snapshot("").await?;
    lab.secret(&lab.own("s"), "for-lists").await?;
    let secret =
        secret_parameters("snapshotter-list", &lab.namespace, "${volumesnapshotcontent.name}");
    let class = lab.class("listing", json!({"parameters": secret})).await?;
    lab.driver.script(Method::ListSnapshots, [Answer::NotReady]);
    let _outrigger = lab.run(&[POLL_OFTEN])?;

    let source = json!({"volumeSnapshotContentName": lab.own("s")});
    let spec = json!({"source": source, "volumeSnapshotClassName": class.name});
    let snapshot = lab.add(Kind::Snapshot, "s", json!({"spec": spec})).await?;
    snapshot.fails("does not exist").await?;
    let content = lab.import("s", json!({})).await?;
    let reference = json!({"uid": snapshot.get().await?["metadata"]["uid"]});
    let spec = json!({"volumeSnapshotRef": reference, "volumeSnapshotClassName": class.name});
    content.until(json!({"spec": spec, "status": {"readyToUse": false}})).await?;
    let lists = lab.count(Method::ListSnapshots) + 3;
    let calls = lab.driver.receives(Method::ListSnapshots, lists).await?;
    assert_eq!(calls[lists - 1].secrets["key"], "for-lists");

    lab.driver.script(Method::ListSnapshots, [Answer::Normal]);
    assert_eq!(snapshot.ready().await?["status"]["restoreSize"], "1Gi");
    assert_eq!(lab.count(Method::CreateSnapshot), 0);
    lab.discard(&snapshot, &content).await
}

#[tokio::test]
async fn velero_restores_from_a_driver_that_cannot_list_and_a_stray_delete_is_harmless()
-> Result<()> {
    let lab = with_backend_snapshot("").await?;
    lab.driver.restart(|profile| profile.controller = Some(vec![CreateDeleteSnapshot]))?;
    let outrigger = lab.run(&[])?;
    let content = lab.import("s", saved_metadata()).await?;
    let status = lab.ask_for_content("s", &content).await?.ready().await?["status"].take();
    assert!(status["creationTime"].is_string() && status["restoreSize"].is_null(), "{status}");
    content.until(json!({"status": {"snapshotHandle": "s"}})).await?;

    content.delete().await?;
    content.waits(&outrigger, "snapshot_controller").await?;
    assert!(lab.driver.all_calls().is_empty());
    Ok(())
}

#[tokio::test]
async fn trap_velero_deletes_an_unbound_content_before_its_status_is_written() -> Result<()> {
    let lab = with_backend_snapshot("").await?;
    let classless = json!({"spec": {"volumeSnapshotClassName": "long-gone"}});
    let content = lab.import("s", merge(saved_metadata(), classless)).await?;
    content.delete().await?;
    let _outrigger = lab.run(&[])?;
    content.gone().await?;
    assert_eq!(lab.driver.snapshots(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn trap_deleting_a_mistaken_unbound_import_destroys_nothing() -> Result<()> {
    let lab = with_backend_snapshot("").await?;
    let mut outrigger = lab.run(&[])?;
    let content = lab.import("s", json!({})).await?;
    assert_eq!(content.ready().await?["metadata"]["finalizers"], Value::Null);
    content.delete().await?;
    content.gone().await?;
    outrigger.stop().await?;
    assert_eq!(lab.driver.snapshots(), ["s"]);
    Ok(())
}

#[tokio::test]
async fn an_import_of_a_handle_that_does_not_exist_says_so_and_can_be_deleted() -> Result<()> {
    let lab = Studio::new().await?;
    let _outrigger = lab.run(&[NEVER])?;
    let content = lab.import("s", json!({})).await?;
    let snapshot = lab.ask_for_content("s", &content).await?;
    snapshot.fails("the driver lists no snapshot s").await?;
    lab.driver.script(Method::DeleteSnapshot, [Code::InvalidArgument.into()]);
    lab.discard(&snapshot, &content).await
}

#[tokio::test]
async fn an_import_that_the_driver_refuses_to_list_is_deleted_all_the_same() -> Result<()> {
    let lab = with_backend_snapshot("").await?;
    let refusals = [Code::Unavailable.into(), Code::InvalidArgument.into()];
    lab.driver.script(Method::ListSnapshots, refusals);
    let content = lab.import("s", saved_metadata()).await?;
    content.delete().await?;
    let _outrigger = lab.run(&[QUICK])?;
    content.gone().await?;
    assert_eq!((lab.count(Method::ListSnapshots), lab.driver.snapshots().len()), (2, 0));
    Ok(())
}

#[tokio::test]
async fn trap_a_list_that_returns_another_snapshot_is_an_error() -> Result<()> {
    let lab = with_backend_snapshot("").await?;
    lab.driver.script(Method::ListSnapshots, [Answer::Malformed]);
    let _outrigger = lab.run(&[NEVER])?;
    let content = lab.import("s", json!({})).await?;
    content.fails("it is about another, and not s").await?;
    assert_eq!(content.get().await?["status"]["snapshotHandle"], Value::Null);
    Ok(())
}

#[tokio::test]
async fn trap_deleting_a_snapshot_that_names_anothers_content_leaves_that_alone() -> Result<()> {
    let lab = with_backend_snapshot("").await?;
    let _outrigger = lab.run(&[])?;
    let (_, dynamic) = lab.take("owner", "k").await?;
    let of_earlier_namesake = json!({
        "metadata": {"finalizers": [single().content_finalizer]},
        "spec": {"volumeSnapshotRef": {"uid": "earlier"}},
    });
    let imported = lab.import("s", of_earlier_namesake).await?;

    for (name, content, fault) in [
        ("thief", &dynamic, "is not pre-provisioned"),
        ("other", &imported, "is for another snapshot"),
        ("s", &imported, "is for another snapshot"),
    ] {
        let snapshot = lab.ask_for_content(name, content).await?;
        snapshot.fails(fault).await?;
        snapshot.delete().await?;
        snapshot.gone().await?;
        let metadata = content.get().await?["metadata"].take();
        assert!(metadata["deletionTimestamp"].is_null() && metadata["annotations"].is_null());
    }
    assert_eq!(lab.driver.snapshots().len(), 2);
    Ok(())
}

#[tokio::test]
async fn trap_a_group_handle_while_groups_are_off_is_reported_on_that_snapshot_alone() -> Result<()>
{
    let lab = with_backend_snapshot("whole").await?;
    let _outrigger = lab.run(&[])?;
    let content = lab.import("s", json!({})).await?;
    let snapshot = lab.ask_for_content("s", &content).await?;
    snapshot.ready().await?;
    assert_has(&lab.event("s", "SnapshotStatusUpdateFailed").await?, "groups are turned off");
    lab.take("plain", "k").await?;

    snapshot.delete().await?;
    snapshot.gone().await?;
    assert_eq!(lab.count(Method::DeleteSnapshot), 0);
    Ok(())
}
