use super::*;

const NO_NODE_EXPANSION: &str = "volume.kubernetes.io/node-expansion-not-required";
const PRE_RESIZE: &str = "volume.alpha.kubernetes.io/pre-resize-capacity";

fn rounding() -> Profile {
    Profile { granule: GI, ..needs_node() }
}

#[tokio::test]
async fn a_resize_is_three_writes_and_one_call() -> Result<()> {
    let lab = Lab::new().await?;
    let _outrigger = lab.command(&["csi-resizer"])?;
    lab.driver.hold(Method::Expand);
    lab.request("c", "2Gi").await?;
    lab.driver.receives(Method::Expand, 1).await?;
    let opened = lab.status("c", state("ControllerResizeInProgress", "2Gi")).await?;
    assert_eq!(conditions(&opened), ["Resizing"]);
    lab.event("c", "Resizing").await?;

    lab.driver.release(Method::Expand);
    let claim = lab.reaches("c", "2Gi").await?;
    let expected = json!({
        "phase": "Bound",
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "2Gi"},
        "allocatedResources": {"storage": "2Gi"},
    });
    assert_eq!(claim["status"], expected);
    assert_eq!(claim["metadata"]["annotations"][NO_NODE_EXPANSION], "true");
    lab.volume_has("c", "2Gi").await?;
    lab.event("c", "VolumeResizeSuccessful").await?;
    let source = &lab.events("c").await?[0]["source"]["component"];
    assert_eq!(text(source), format!("external-resizer {}", lab.driver.name()));
    assert_eq!((lab.driver.size("c")?, lab.sizes_asked("c")), (2 * GI, vec![2.]));
    assert_eq!(lab.proxy.writes(), THREE_WRITES);
    assert!(lab.proxy.seen("").iter().all(|request| request.is_http2));
    assert_eq!(lab.proxy.seen("list pods").len(), 0);
    Ok(())
}

#[tokio::test]
async fn trap_the_kubelet_is_held_back_until_the_volume_is_recorded() -> Result<()> {
    let lab = Lab::with(needs_node()).await?;
    let stale = json!({"metadata": {"annotations": {NO_NODE_EXPANSION: "true"}}});
    lab.edit("c", merge(sized("2Gi"), stale)).await?;
    let _outrigger = lab.run(&[])?;
    let claim = lab.status("c", state("NodeResizePending", "2Gi")).await?;
    assert_eq!(conditions(&claim), ["FileSystemResizePending", "Resizing"]);
    assert_eq!(claim["status"]["capacity"]["storage"], "1Gi");
    assert_eq!(claim["metadata"]["annotations"][NO_NODE_EXPANSION], Value::Null);
    assert_eq!(lab.proxy.writes(), THREE_WRITES);
    lab.event("c", "FileSystemResizeRequired").await.map(drop)
}

#[tokio::test]
async fn a_node_only_driver_gets_no_call() -> Result<()> {
    let profile = Profile { controller: Some(vec![]), node_expands: Some(true), ..needs_node() };
    let lab = Lab::with(profile).await?;
    let _outrigger = lab.run(&[])?;
    lab.request("c", "2Gi").await?;
    lab.finish_on_node("c", "2Gi").await?;
    lab.volume_has("c", "2Gi").await?;
    assert_eq!(lab.driver.all_calls().len(), 0);
    assert_eq!(lab.proxy.writes(), THREE_WRITES);
    Ok(())
}

#[tokio::test]
async fn trap_a_second_request_waits_for_the_node_to_finish_the_first() -> Result<()> {
    let lab = Lab::with(needs_node()).await?;
    lab.driver.hold(Method::Expand);
    let outrigger = lab.run(&[])?;
    lab.request("c", "2Gi").await?;
    lab.driver.receives(Method::Expand, 1).await?;
    lab.request("c", "3Gi").await?;
    lab.driver.release(Method::Expand);
    lab.waits(&outrigger, "c", "kubelet").await?;
    assert_eq!(lab.sizes_asked("c"), [2.]);
    lab.finish_on_node("c", "2Gi").await?;
    lab.finish_on_node("c", "3Gi").await?;
    assert_eq!(lab.sizes_asked("c"), [2., 3.]);
    Ok(())
}

#[tokio::test]
async fn trap_a_write_to_the_claim_during_the_call_costs_no_warning_and_no_call() -> Result<()> {
    let lab = Lab::new().await?;
    lab.driver.hold(Method::Expand);
    let outrigger = lab.run(&[])?;
    lab.request("c", "2Gi").await?;
    lab.driver.receives(Method::Expand, 1).await?;
    lab.proxy.go_stale("persistentvolumeclaims");
    lab.edit("c", json!({"metadata": {"labels": {"a": "b"}}})).await?;
    lab.driver.release(Method::Expand);
    lab.reaches("c", "2Gi").await?;
    assert_eq!(lab.proxy.seen(CLAIM_STATUS).len(), 3, "one of them is the conflict");
    assert_eq!(lab.warnings(outrigger, "c").await?, [""; 0]);
    assert_eq!(lab.sizes_asked("c"), [2.]);
    Ok(())
}

#[tokio::test]
async fn trap_a_stale_view_does_not_expand_twice() -> Result<()> {
    let lab = Lab::new().await?;
    lab.driver.hold(Method::Expand);
    let outrigger = lab.run(&["--resync-period=20ms"])?;
    lab.request("c", "2Gi").await?;
    lab.driver.receives(Method::Expand, 1).await?;
    lab.proxy.go_stale("persistentvolumeclaims");
    lab.proxy.go_stale("persistentvolumes");
    lab.driver.release(Method::Expand);
    outrigger.logs(&["Settled", &lab.namespace]).await?;
    lab.proxy.heal();
    lab.works("later").await?;
    assert_eq!(lab.sizes_asked("c"), [2.]);
    Ok(())
}

#[tokio::test]
async fn trap_a_request_within_what_rounding_gave_is_reached() -> Result<()> {
    let lab = Lab::with(rounding()).await?;
    let _outrigger = lab.run(&[])?;
    lab.request("c", "1536Mi").await?;
    lab.finish_on_node("c", "1536Mi").await?;
    lab.volume_has("c", "2Gi").await?;
    lab.request("c", "1792Mi").await?;
    lab.finish_on_node("c", "1792Mi").await?;
    assert_eq!(lab.sizes_asked("c"), [1.5, 1.75]);
    Ok(())
}

#[tokio::test]
async fn trap_the_pre_resize_annotation_goes_even_after_rounding() -> Result<()> {
    let lab = Lab::with(rounding()).await?;
    let _outrigger = lab.run(&["--feature-gates=AnnotateFsResize=true"])?;
    lab.request("c", "1536Mi").await?;
    let annotated = |value| json!({"metadata": {"annotations": {PRE_RESIZE: value}}});
    lab.api.until(&lab.volume_path("c"), annotated(json!("1Gi"))).await?;
    lab.finish_on_node("c", "1536Mi").await?;
    lab.api.until(&lab.volume_path("c"), annotated(Value::Null)).await.map(drop)
}

#[tokio::test]
async fn trap_a_node_state_left_by_an_older_kubelet_is_stale() -> Result<()> {
    let lab = Lab::with(needs_node()).await?;
    let _outrigger = lab.run(&[])?;
    lab.request("c", "2Gi").await?;
    lab.status("c", state("NodeResizePending", "2Gi")).await?;
    lab.set_status("c", json!({"capacity": {"storage": "2Gi"}, "conditions": null})).await?;
    lab.request("c", "3Gi").await?;
    lab.finish_on_node("c", "3Gi").await
}

#[tokio::test]
async fn without_recovery_no_state_is_written() -> Result<()> {
    let lab = Lab::with(needs_node()).await?;
    let outrigger = lab.run(&["--feature-gates=RecoverVolumeExpansionFailure=false"])?;
    lab.request("c", "2Gi").await?;
    lab.waits(&outrigger, "c", "kubelet").await?;
    let stateless = json!({"allocatedResources": null, "allocatedResourceStatuses": null});
    assert_eq!(conditions(&lab.status("c", stateless).await?), ["FileSystemResizePending"]);
    assert_eq!(lab.sizes_asked("c"), [2.]);
    Ok(())
}

#[tokio::test]
async fn trap_a_volume_bound_to_another_claim_or_driver_is_not_touched() -> Result<()> {
    let lab = Lab::new().await?;
    let edit = merge(sized("2Gi"), in_class(&lab.class("fast").await?));
    let stolen = json!({"spec": {"claimRef": {"uid": "another"}}});
    let foreign = json!({"spec": {"csi": {"driver": "another.csi.test"}}});
    for (name, volume) in [("stolen", stolen), ("foreign", foreign)] {
        lab.bound_claim(name, json!({}), volume.clone()).await?;
        lab.edit(name, edit.clone()).await?;
        lab.bound_claim(&format!("{name}-2"), lab.annotated("type", "x"), volume).await?;
    }
    let outrigger = lab.run(&[])?;
    lab.waits(&outrigger, "stolen", "volume").await?;
    lab.waits(&outrigger, "stolen-2", "volume").await?;
    lab.works("later").await?;
    assert_eq!(lab.driver.all_calls().len(), 1);
    assert_eq!(lab.proxy.writes(), THREE_WRITES);
    Ok(())
}

#[tokio::test]
async fn trap_a_claim_whose_volume_is_not_cached_yet_is_not_dropped() -> Result<()> {
    let lab = Lab::new().await?;
    let outrigger = lab.run(&[])?;
    lab.works("first").await?;
    lab.proxy.go_stale("persistentvolumes");
    lab.bound_claim("new", lab.annotated("type", "io2"), json!({})).await?;
    lab.request("new", "2Gi").await?;
    lab.waits(&outrigger, "new", "volume").await?;
    lab.proxy.heal();
    lab.reaches("new", "2Gi").await?;
    lab.api.until(&lab.volume_path("new"), lab.annotated("type", "io2")).await.map(drop)
}

impl Lab {
    async fn pod(&self, name: &str, phase: &str) -> Result<()> {
        let spec = json!({
            "containers": [{"name": "main", "image": "image"}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "c"}}],
        });
        let pod = json!({"metadata": {"name": name}, "spec": spec});
        self.api.create(&self.path("pods", ""), pod).await?;
        self.pod_is(name, phase).await
    }

    async fn pod_is(&self, name: &str, phase: &str) -> Result<()> {
        let path = self.path("pods", &format!("{name}/status"));
        self.api.patch(&path, json!({"status": {"phase": phase}})).await.map(drop)
    }
}

#[tokio::test]
async fn trap_the_end_of_the_last_pod_wakes_an_offline_expansion() -> Result<()> {
    let lab = Lab::new().await?;
    lab.pod("user", "Running").await?;
    lab.driver.script(Method::Expand, [Code::FailedPrecondition.into(), Answer::Normal]);
    let outrigger = lab.run(&[NEVER])?;
    lab.request("c", "2Gi").await?;
    outrigger.logs(&["VolumeResizeFailed", "in use by the pod user"]).await?;
    assert_eq!(lab.sizes_asked("c"), [2.]);
    lab.pod_is("user", "Succeeded").await?;
    lab.reaches("c", "2Gi").await.map(drop)
}

#[tokio::test]
async fn trap_a_finished_pod_does_not_keep_a_volume_in_use() -> Result<()> {
    let lab = Lab::new().await?;
    lab.pod("done", "Succeeded").await?;
    lab.pod("broken", "Failed").await?;
    lab.driver.script(Method::Expand, [Code::FailedPrecondition.into(), Answer::Normal]);
    let _outrigger = lab.run(&[QUICK])?;
    lab.request("c", "2Gi").await?;
    lab.reaches("c", "2Gi").await.map(drop)
}

#[tokio::test]
async fn without_a_view_of_pods_a_volume_in_use_is_retried_at_the_back_off() -> Result<()> {
    for (flag, withheld) in [("--handle-volume-inuse-error=false", ""), ("--v=4", "list pods")] {
        let lab = Lab::new().await?;
        lab.grant(lab.roles, &[withheld]).await?;
        lab.pod("user", "Running").await?;
        lab.driver.script(Method::Expand, [Code::FailedPrecondition.into(), Answer::Normal]);
        let _outrigger = lab.run(&[QUICK, flag])?;
        lab.request("c", "2Gi").await?;
        lab.reaches("c", "2Gi").await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_controller_manager_hands_over_an_in_tree_volume() -> Result<()> {
    let profile = Profile { name: "ebs.csi.aws.com".into(), ..Profile::default() };
    let lab = Lab::open(&["resizer"], Controllers::Running, profile).await?;
    let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": lab.namespace});
    let volume = json!({"metadata": {"name": lab.own("c")}, "spec": {
        "capacity": {"storage": "1Gi"},
        "awsElasticBlockStore": {"volumeID": "aws://zone/vol-1"},
    }});
    lab.driver.add_volume("vol-1", GI)?;
    lab.api.create("/api/v1/persistentvolumes", merge(volume, json!({"spec": spec}))).await?;
    let claim = json!({"metadata": {"name": "c"}, "spec": {"volumeName": lab.own("c")}});
    let claim = merge(merge(claim, sized("1Gi")), json!({"spec": spec}));
    lab.api.create(&lab.claim_path(""), claim).await?;
    lab.status("c", json!({"phase": "Bound"})).await?;

    let _outrigger = lab.run(&[])?;
    lab.request("c", "2Gi").await?;
    lab.reaches("c", "2Gi").await?;
    assert_eq!(lab.driver.size("vol-1")?, 2 * GI);
    Ok(())
}
