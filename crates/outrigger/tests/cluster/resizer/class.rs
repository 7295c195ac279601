use super::*;

fn modification(status: &str, target: Value) -> Value {
    json!({"modifyVolumeStatus": {"status": status, "targetVolumeAttributesClassName": target}})
}

#[tokio::test]
async fn a_change_of_class_is_three_writes_and_one_call() -> Result<()> {
    let lab = Lab::new().await?;
    let fast = lab.class("fast").await?;
    lab.driver.hold(Method::Modify);
    let _outrigger = lab.run(&[])?;
    lab.edit("c", in_class(&fast)).await?;
    let opened = lab.status("c", modification("InProgress", json!(fast))).await?;
    assert_eq!(conditions(&opened), ["ModifyingVolume"]);
    lab.event("c", "VolumeModify").await?;
    lab.driver.release(Method::Modify);
    assert_eq!(conditions(&lab.settles_in("c", &fast).await?), [""; 0]);
    lab.api.until(&lab.volume_path("c"), in_class(&fast)).await?;
    lab.event("c", "VolumeModifySuccessful").await?;
    assert_eq!(lab.driver.attributes("c"), [("type".into(), "fast".into())].into());
    assert_eq!(lab.proxy.writes(), THREE_WRITES);
    Ok(())
}

#[tokio::test]
async fn classes_are_read_from_v1beta1_where_only_that_is_served() -> Result<()> {
    let lab = Lab::new().await?;
    let fast = lab.class("fast").await?;
    lab.proxy.rule(|seen| seen.uri.contains("/v1/volumeattr").then_some(Fault::Refuse(404)));
    let _outrigger = lab.run(&[])?;
    lab.edit("c", in_class(&fast)).await?;
    lab.settles_in("c", &fast).await.map(drop)
}

#[tokio::test]
async fn resizing_goes_on_where_classes_may_not_be_read() -> Result<()> {
    let lab = Lab::new().await?;
    lab.grant(lab.roles, &["list volumeattributesclasses"]).await?;
    let _outrigger = lab.run(&[])?;
    lab.edit("c", merge(sized("2Gi"), in_class(&lab.class("fast").await?))).await?;
    lab.reaches("c", "2Gi").await.map(drop)
}

#[tokio::test]
async fn trap_a_class_that_appears_later_wakes_its_claims() -> Result<()> {
    let lab = Lab::new().await?;
    let _outrigger = lab.run(&[NEVER])?;
    lab.edit("c", in_class(&lab.own("late"))).await?;
    lab.status("c", modification("Pending", Value::Null)).await?;
    assert_has(&lab.event("c", "VolumeModifyFailed").await?, "does not exist");
    lab.settles_in("c", &lab.class("late").await?).await.map(drop)
}

#[tokio::test]
async fn trap_another_drivers_class_is_never_sent() -> Result<()> {
    let (lab, other) = (Lab::new().await?, Lab::new().await?);
    let _outrigger = lab.run(&[])?;
    lab.edit("c", in_class(&other.class("theirs").await?)).await?;
    assert_has(&lab.event("c", "VolumeModifyFailed").await?, &other.driver.name());
    assert_eq!(lab.driver.all_calls().len(), 0);
    Ok(())
}

#[tokio::test]
async fn an_infeasible_class_can_be_rolled_back_to_none_without_a_call() -> Result<()> {
    let lab = Lab::new().await?;
    let bad = lab.class("bad").await?;
    lab.driver.script(Method::Modify, [Code::InvalidArgument.into()]);
    let outrigger = lab.run(&[QUICK])?;
    lab.edit("c", in_class(&bad)).await?;
    let claim = lab.status("c", modification("Infeasible", json!(bad))).await?;
    let error = &claim["status"]["conditions"][1];
    assert_eq!([&error["reason"], &error["message"]], ["InvalidArgument", "scripted failure"]);
    lab.waits(&outrigger, "c", "infeasible").await?;

    lab.edit("c", json!({"spec": {"volumeAttributesClassName": null}})).await?;
    lab.event("c", "VolumeModifyCanceled").await?;
    let claim = lab.status("c", modification("Infeasible", json!(bad))).await?;
    assert_eq!(conditions(&claim), ["ModifyVolumeError"]);
    assert_eq!(lab.types_asked(Method::Modify), ["bad"]);
    Ok(())
}

#[tokio::test]
async fn a_rollback_to_the_current_class_is_a_real_call() -> Result<()> {
    let lab = Lab::new().await?;
    let (good, bad) = (lab.class("good").await?, lab.class("bad").await?);
    lab.driver.script(Method::Modify, [Answer::Normal, Code::Internal.into(), Answer::Normal]);
    let _outrigger = lab.run(&[NEVER])?;
    lab.edit("c", in_class(&good)).await?;
    lab.settles_in("c", &good).await?;
    lab.edit("c", in_class(&bad)).await?;
    lab.event("c", "VolumeModifyFailed").await?;
    lab.edit("c", in_class(&good)).await?;
    lab.settles_in("c", &good).await?;
    assert_eq!(lab.types_asked(Method::Modify), ["good", "bad", "good"]);
    Ok(())
}

#[tokio::test]
async fn trap_a_class_that_timed_out_is_finished_before_the_next() -> Result<()> {
    let lab = Lab::new().await?;
    let (first, second) = (lab.class("first").await?, lab.class("second").await?);
    lab.driver.script(Method::Modify, [Answer::Never, Answer::Normal]);
    let _outrigger = lab.run(&[NEVER, "--timeout=2s"])?;
    lab.edit("c", in_class(&first)).await?;
    assert_has(&lab.event("c", "VolumeModifyFailed").await?, "DeadlineExceeded");
    lab.edit("c", in_class(&second)).await?;
    lab.settles_in("c", &second).await?;
    assert_eq!(lab.types_asked(Method::Modify), ["first", "first", "second"]);
    Ok(())
}

#[tokio::test]
async fn trap_a_missing_class_keeps_the_earlier_target() -> Result<()> {
    let lab = Lab::new().await?;
    let first = lab.class("first").await?;
    lab.driver.script(Method::Modify, [Code::Internal.into()]);
    let _outrigger = lab.run(&[NEVER])?;
    lab.edit("c", in_class(&first)).await?;
    lab.event("c", "VolumeModifyFailed").await?;
    lab.edit("c", in_class("missing")).await?;
    lab.status("c", modification("Pending", json!(first))).await.map(drop)
}

#[tokio::test]
async fn trap_finishing_a_modification_keeps_conditions_added_meanwhile() -> Result<()> {
    let lab = Lab::new().await?;
    let fast = lab.class("fast").await?;
    lab.driver.hold(Method::Modify);
    let _outrigger = lab.run(&[])?;
    lab.edit("c", in_class(&fast)).await?;
    lab.driver.receives(Method::Modify, 1).await?;
    lab.proxy.go_stale("persistentvolumeclaims");
    let all = ["ModifyingVolume", "FileSystemResizePending", "Unused"];
    let all = all.map(|kind| json!({"type": kind, "status": "True"}));
    lab.set_status("c", json!({"conditions": all})).await?;
    lab.driver.release(Method::Modify);
    let claim = lab.settles_in("c", &fast).await?;
    assert_eq!(conditions(&claim), ["FileSystemResizePending", "Unused"]);
    Ok(())
}

#[tokio::test]
async fn trap_a_missing_modify_secret_gets_a_warning() -> Result<()> {
    let lab = Lab::new().await?;
    let volume = json!({
        "metadata": {"annotations": {
            "volume.kubernetes.io/controller-modify-secret-name": "modify",
            "volume.kubernetes.io/controller-modify-secret-namespace": lab.namespace,
        }},
        "spec": {"csi": {"controllerExpandSecretRef": lab.secret("expand", "for-expand").await?}},
    });
    lab.bound_claim("s", json!({}), volume).await?;
    let fast = lab.class("fast").await?;
    let _outrigger = lab.run(&[QUICK])?;
    lab.edit("s", in_class(&fast)).await?;
    assert_has(&lab.event("s", "VolumeModifyFailed").await?, "/modify: it does not exist");
    lab.secret("modify", "for-modify").await?;
    lab.settles_in("s", &fast).await?;
    assert_eq!(lab.driver.all_calls()[0].secrets["key"], "for-modify");
    Ok(())
}

#[tokio::test]
async fn trap_an_applied_class_is_recorded_before_the_target_moves() -> Result<()> {
    let lab = Lab::new().await?;
    let (first, second) = (lab.class("first").await?, lab.class("second").await?);
    lab.proxy.fail(VOLUME, usize::MAX, Fault::Refuse(422));
    let _outrigger = lab.run(&[QUICK])?;
    lab.edit("c", in_class(&first)).await?;
    assert_has(&lab.event("c", "VolumeModifyFailed").await?, "Cannot patch PersistentVolume");
    lab.edit("c", in_class(&second)).await?;
    lab.proxy.heal();
    lab.settles_in("c", &second).await?;
    let current = |seen: outrigger_testkit::proxy::Seen| {
        seen.body["status"]["currentVolumeAttributesClassName"].as_str().map(String::from)
    };
    let recorded: Vec<_> = lab.proxy.seen(CLAIM_STATUS).into_iter().filter_map(current).collect();
    assert_eq!(recorded.first(), Some(&first));
    assert_eq!(lab.types_asked(Method::Modify), ["first", "second"]);
    Ok(())
}

#[tokio::test]
async fn trap_extra_metadata_is_built_for_each_call() -> Result<()> {
    let lab = Lab::new().await?;
    lab.claim("d").await?;
    let overridden = json!({"csi.storage.k8s.io/pvc/name": "from-the-class"});
    let shared = lab.attributes_class("shared", overridden).await?;
    let _outrigger = lab.run(&["--extra-modify-metadata"])?;
    for name in ["c", "d"] {
        lab.edit(name, in_class(&shared)).await?;
        lab.settles_in(name, &shared).await?;
        let expected = json!({
            "csi.storage.k8s.io/pvc/name": name,
            "csi.storage.k8s.io/pvc/namespace": lab.namespace,
            "csi.storage.k8s.io/pv/name": lab.own(name),
        });
        assert_eq!(json!(lab.driver.attributes(name)), expected);
    }
    Ok(())
}

#[tokio::test]
async fn trap_a_driver_that_only_modifies_needs_no_node_service() -> Result<()> {
    let lab =
        Lab::with(Profile { controller: Some(vec![ModifyVolume]), ..Profile::default() }).await?;
    let fast = lab.class("fast").await?;
    let _outrigger = lab.command(&["csi-resizer"])?;
    lab.edit("c", merge(sized("2Gi"), in_class(&fast))).await?;
    let claim = lab.settles_in("c", &fast).await?;
    assert_eq!(claim["status"]["allocatedResources"], Value::Null);
    Ok(())
}
