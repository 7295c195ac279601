//! From a user's snapshot to its content, and back.

use std::{fs::File, os::unix::fs::FileExt};

use super::*;

#[tokio::test]
async fn a_snapshot_is_a_copy_that_takes_eight_writes() -> Result<()> {
    let lab = Studio::new().await?;
    File::options().write(true).open(lab.driver.file("c"))?.write_all_at(b"payload", 7)?;
    let (snapshot, content) = lab.ask("s", "k").await?;
    let mut outrigger = lab.run(&[])?;
    let taken = snapshot.ready().await?;
    lab.pins_claim(false).await?;
    content.marked(false).await?;

    let name = format!("snapshot-{}", text(&taken["metadata"]["uid"]));
    let handle = format!("snap-{name}");
    assert_eq!(lab.driver.calls(Method::CreateSnapshot)[0].name, name);
    assert_eq!(lab.driver.snapshots(), [&*handle]);
    let mut data = [0; 7];
    File::open(lab.driver.file(&handle))?.read_exact_at(&mut data, 7)?;
    assert_eq!(&data, b"payload");

    assert_eq!(taken["status"]["boundVolumeSnapshotContentName"], content.name);
    assert_eq!(taken["status"]["restoreSize"], "1Gi");
    snapshot.holds(&[names::SOURCE_FINALIZER, single().bound_finalizer]).await?;
    let reference = json!({"kind": "VolumeSnapshot", "name": "s", "uid": taken["metadata"]["uid"]});
    let expected = json!({
        "metadata": {"finalizers": [single().content_finalizer], "labels": null},
        "spec": {
            "volumeSnapshotRef": reference,
            "volumeSnapshotClassName": lab.own("k"),
            "source": {"volumeHandle": "c"},
            "sourceVolumeMode": "Filesystem",
            "deletionPolicy": "Delete",
        },
        "status": {"snapshotHandle": handle, "restoreSize": GI, "readyToUse": true},
    });
    let nanoseconds = content.until(expected).await?["status"]["creationTime"].as_i64();
    let time: jiff::Timestamp = text(&taken["status"]["creationTime"]).parse()?;
    assert_eq!(nanoseconds.map(|count| count / 1_000_000_000), Some(time.as_second()));

    let metric = format!(
        "snapshot_controller_operation_total_seconds_count{{driver_name=\"{}\",\
         operation_name=\"CreateSnapshotAndReady\",operation_status=\"success\",\
         snapshot_type=\"dynamic\"}} 1",
        lab.driver.name()
    );
    outrigger.shows(&metric).await?;
    outrigger.shows("snapshot_controller_operations_in_flight 0").await?;
    outrigger.stop().await?;
    lab.event("s", "SnapshotCreated").await?;
    lab.event("s", "SnapshotReady").await?;
    // A machine that is slow enough also gets the status that only names the content.
    let statuses = lab.proxy.seen("patch volumesnapshots/status");
    let early = statuses.iter().filter(|seen| seen.body["status"]["readyToUse"] == false).count();
    assert_eq!(lab.proxy.writes().len() - early, 8, "{:#?}", lab.proxy.writes());
    assert_eq!(lab.count(Method::CreateSnapshot), 1);
    Ok(())
}

#[tokio::test]
async fn the_halves_work_as_two_commands_and_a_slow_snapshot_shows_its_content() -> Result<()> {
    let lab = Studio::new().await?;
    let kubeconfig = lab.kubeconfig_flag(lab.proxy.port)?;
    let _controller = lab.spawn(OUTRIGGER.as_ref(), &["snapshot-controller", &kubeconfig])?;
    let _sidecar = lab.command(&["csi-snapshotter"])?;
    lab.driver.hold(Method::CreateSnapshot);
    let (snapshot, content) = lab.ask("s", "k").await?;
    let status = json!({"boundVolumeSnapshotContentName": content.name, "readyToUse": false});
    snapshot.until(json!({"status": status})).await?;
    lab.event("s", "CreatingSnapshot").await?;
    content.marked(true).await?;
    lab.pins_claim(true).await?;

    lab.driver.release(Method::CreateSnapshot);
    snapshot.ready().await?;
    lab.pins_claim(false).await?;
    lab.discard(&snapshot, &content).await
}

#[tokio::test]
async fn exactly_one_default_class_of_the_driver_is_written_into_the_spec() -> Result<()> {
    let lab = Studio::new().await?;
    let default = json!({"metadata": {"annotations": {single().default_class: "true"}}});
    lab.class("other", merge(default.clone(), json!({"driver": "other.csi.test"}))).await?;
    let spare = lab.class("spare", default.clone()).await?;
    let chosen = lab.class("chosen", default).await?;
    let _outrigger = lab.run(&[NEVER])?;
    let spec = json!({"spec": {"source": {"persistentVolumeClaimName": "c"}}});
    let snapshot = lab.add(Kind::Snapshot, "s", spec).await?;
    snapshot.fails("has 2 default VolumeSnapshotClasses").await?;
    lab.event("s", "SetDefaultSnapshotClassFailed").await?;

    spare.delete().await?;
    assert_eq!(snapshot.ready().await?["spec"]["volumeSnapshotClassName"], chosen.name);
    Ok(())
}

#[tokio::test]
async fn secrets_parameters_and_names_reach_the_driver_as_upstream_sends_them() -> Result<()> {
    let lab = Studio::new().await?;
    lab.secret("for-s", "open-sesame").await?;
    let secret = secret_parameters(
        "snapshotter",
        "${volumesnapshot.namespace}",
        "for-${volumesnapshot.name}",
    );
    lab.class("full", json!({"parameters": merge(secret, json!({"tier": "cold"}))})).await?;
    let outrigger = lab.run(&[
        "--extra-create-metadata",
        "--snapshot-name-prefix=backup",
        "--snapshot-name-uuid-length=12",
        "--prevent-volume-mode-conversion=false",
    ])?;
    let (snapshot, content) = lab.take("s", "full").await?;
    content.until(json!({"spec": {"sourceVolumeMode": null}})).await?;
    let uid = text(&snapshot.get().await?["metadata"]["uid"]).replace('-', "");
    lab.discard(&snapshot, &content).await?;

    let [create, delete] = &lab.driver.all_calls()[..] else { panic!("expected two calls") };
    assert_eq!(create.name, format!("backup-{}", &uid[..12]));
    let parameters = json!({
        "tier": "cold",
        "csi.storage.k8s.io/volumesnapshot/name": "s",
        "csi.storage.k8s.io/volumesnapshot/namespace": lab.namespace,
        "csi.storage.k8s.io/volumesnapshotcontent/name": content.name,
    });
    assert_eq!(json!(create.parameters), parameters);
    assert_eq!([&create.secrets["key"], &delete.secrets["key"]], ["open-sesame"; 2]);
    assert!(!outrigger.log().contains("open-sesame"));
    Ok(())
}

#[tokio::test]
async fn a_snapshot_that_cannot_start_says_why_and_can_be_deleted() -> Result<()> {
    let lab = Studio::new().await?;
    let stranger = json!({"spec": {"claimRef": {"uid": "another"}}});
    lab.bound_claim("misbound", json!({}), stranger).await?;
    let in_tree = json!({"spec": {"csi": null, "hostPath": {"path": "/data"}}});
    lab.bound_claim("in-tree", json!({}), in_tree).await?;
    lab.bound_claim("pending", json!({"status": {"phase": "Pending"}}), json!({})).await?;
    lab.claim("leaving").await?;
    lab.item(Kind::Claim, "leaving").delete().await?;
    let secret = secret_parameters("snapshotter", "${volumesnapshot.name}", "a");
    lab.class("template", json!({"parameters": secret})).await?;
    let outrigger = lab.run(&[])?;

    for (claim, class, fault, reason) in [
        ("absent", "k", "absent does not exist", "source"),
        ("pending", "k", "pending is not bound", "source"),
        ("leaving", "k", "leaving is being deleted", "source"),
        ("misbound", "k", "is not bound to the claim", "volume"),
        ("in-tree", "k", "is not a CSI volume", "volume"),
        ("c", "none", "none does not exist", "class"),
        ("c", "template", "has no value for ${volumesnapshot.name}", "invalid"),
    ] {
        let snapshot = lab.item(Kind::Snapshot, &format!("{claim}-{class}"));
        lab.snapshot(&snapshot.name, claim, class).await?;
        snapshot.fails(fault).await?;
        snapshot.waits(&outrigger, reason).await?;
        snapshot.delete().await?;
        snapshot.gone().await?;
    }
    assert!(lab.proxy.seen("create volumesnapshotcontents").is_empty());
    assert!(lab.proxy.seen("update persistentvolumeclaims").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_claim_that_the_cache_lacks_is_no_error() -> Result<()> {
    let lab = Studio::new().await?;
    let outrigger = lab.run(&[])?;
    lab.take("first", "k").await?;
    lab.proxy.go_stale("persistentvolumeclaims");
    lab.proxy.go_stale("persistentvolumes");
    lab.claim("new").await?;
    lab.snapshot("s", "new", "k").await?;
    lab.item(Kind::Snapshot, "s").ready().await?;
    assert_eq!(lab.warnings(outrigger, "s").await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn in_node_mode_only_the_volumes_own_node_takes_the_snapshot() -> Result<()> {
    let lab = Studio::new().await?;
    for node in ["a", "b"] {
        let metadata = json!({"name": lab.own(node), "labels": {"rack": lab.own(node)}});
        lab.api.create("/api/v1/nodes", json!({"metadata": metadata})).await?;
    }
    let rule = json!({"key": "rack", "operator": "In", "values": [lab.own("b")]});
    let affinity = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}});
    lab.bound_claim("local", json!({}), json!({"spec": {"nodeAffinity": affinity}})).await?;
    let (_, unlabelled) = lab.ask("anywhere", "k").await?;
    lab.snapshot("s", "local", "k").await?;
    let _outrigger = lab.launch(
        "env".as_ref(),
        &[
            &format!("NODE_NAME={}", lab.own("b")),
            OUTRIGGER,
            "run",
            "--roles=snapshotter,snapshot-controller",
            "--enable-distributed-snapshotting",
            "--node-deployment",
        ],
        lab.proxy.port,
    )?;
    let status = lab.item(Kind::Snapshot, "s").ready().await?["status"].take();
    let content = lab.item(Kind::SnapshotContent, &text(&status["boundVolumeSnapshotContentName"]));
    content.until(json!({"metadata": {"labels": {names::NODE_LABEL: lab.own("b")}}})).await?;
    unlabelled.until(json!({"metadata": {"labels": null}, "status": null})).await?;
    assert_eq!(lab.count(Method::CreateSnapshot), 1);
    Ok(())
}

#[tokio::test]
async fn trap_a_class_of_another_driver_is_refused_before_there_is_a_content() -> Result<()> {
    let lab = Studio::new().await?;
    lab.class("foreign", json!({"driver": "other.csi.test"})).await?;
    let _outrigger = lab.run(&[])?;
    let (snapshot, content) = lab.ask("s", "foreign").await?;
    snapshot.fails("is for other.csi.test, but the volume c").await?;
    assert!(!content.exists().await?);
    Ok(())
}

#[tokio::test]
async fn trap_an_api_conflict_never_shows_in_a_status_or_an_event() -> Result<()> {
    let lab = Studio::new().await?;
    for action in [
        "patch volumesnapshots",
        "patch volumesnapshots/status",
        "patch volumesnapshotcontents",
        "patch volumesnapshotcontents/status",
        "update persistentvolumeclaims",
    ] {
        lab.proxy.fail(action, 4, Fault::Refuse(409));
    }
    let outrigger = lab.run(&[])?;
    lab.take("s", "k").await?;
    assert!(lab.proxy.seen("patch").iter().all(|seen| seen.body["status"]["error"].is_null()));
    assert_eq!(lab.warnings(outrigger, "s").await?, [""; 0]);
    assert_eq!(lab.count(Method::CreateSnapshot), 1);
    Ok(())
}

#[tokio::test]
async fn trap_a_snapshot_that_loses_its_content_is_never_taken_again() -> Result<()> {
    let lab = Studio::new().await?;
    let mut outrigger = lab.run(&[])?;
    let (snapshot, content) = lab.take("s", "k").await?;
    content.delete().await?;
    content.set_finalizers(&[]).await?;
    snapshot.fails("does not exist").await?;
    lab.event("s", "SnapshotContentMissing").await?;

    outrigger.stop().await?;
    snapshot.waits(&lab.run(&[])?, "content").await?;
    assert!(!content.exists().await?);
    assert_eq!(lab.count(Method::CreateSnapshot), 1);
    lab.pins_claim(false).await
}

#[tokio::test]
async fn trap_a_ready_snapshot_needs_no_class() -> Result<()> {
    let lab = Studio::new().await?;
    let mut first = lab.run(&[])?;
    let (snapshot, content) = lab.take("s", "k").await?;
    first.stop().await?;
    lab.item(Kind::SnapshotClass, &lab.own("k")).delete().await?;
    let error = json!({"status": {"error": {"message": "left by upstream"}}});
    lab.api.patch(&format!("{}/status", snapshot.path), error).await?;

    let outrigger = lab.run(&[])?;
    snapshot.ready().await?;
    lab.discard(&snapshot, &content).await?;
    assert_eq!(lab.warnings(outrigger, "s").await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn trap_failed_snapshots_do_not_pin_their_claim() -> Result<()> {
    let lab = Studio::new().await?;
    lab.driver.script(Method::CreateSnapshot, [Code::Internal.into()]);
    let _outrigger = lab.run(&[NEVER])?;
    lab.ask("classless", "none").await?.0.fails("does not exist").await?;
    let ((a, _), (b, _)) = (lab.ask("a", "k").await?, lab.ask("b", "k").await?);
    tokio::try_join!(a.fails("code = Internal"), b.fails("code = Internal"))?;
    lab.pins_claim(true).await?;

    tokio::try_join!(a.delete(), b.delete())?;
    tokio::try_join!(a.gone(), b.gone())?;
    lab.pins_claim(false).await
}
