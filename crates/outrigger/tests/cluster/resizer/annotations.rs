use super::*;

#[tokio::test]
async fn trap_a_volume_without_annotations_gets_all_parameters_in_one_write() -> Result<()> {
    let lab = Lab::new().await?;
    let wanted = merge(lab.annotated("type", "io2"), lab.annotated("iops", "\"{/~1}\n"));
    let _outrigger = lab.run(&[])?;
    lab.edit("c", merge(wanted.clone(), lab.annotated("type-status", "reserved"))).await?;
    let volume = lab.api.until(&lab.volume_path("c"), wanted.clone()).await?;
    assert_eq!(volume["metadata"]["annotations"], wanted["metadata"]["annotations"]);
    lab.event("c", "VolumeModificationSuccessful").await?;
    assert_eq!(lab.proxy.writes(), [VOLUME]);

    lab.edit("c", lab.annotated("iops", "4000")).await?;
    let calls = lab.driver.receives(Method::ModifyProperties, 2).await?;
    assert_eq!(json!(calls[1].parameters), json!({"type": "io2", "iops": "4000"}));
    Ok(())
}

#[tokio::test]
async fn trap_an_annotation_set_before_binding_is_served_after_it() -> Result<()> {
    let lab = Lab::new().await?;
    let unbound = merge(lab.annotated("type", "io2"), json!({"status": {"phase": "Pending"}}));
    lab.bound_claim("new", unbound, json!({})).await?;
    let _outrigger = lab.run(&[])?;
    lab.works("later").await?;
    assert_eq!(lab.types_asked(Method::ModifyProperties), [""; 0]);
    lab.set_status("new", json!({"phase": "Bound"})).await?;
    lab.api.until(&lab.volume_path("new"), lab.annotated("type", "io2")).await.map(drop)
}

#[tokio::test]
async fn a_volume_with_a_class_is_not_modified_by_annotation() -> Result<()> {
    let lab = Lab::new().await?;
    let fast = lab.class("fast").await?;
    let _outrigger = lab.run(&[])?;
    lab.edit("c", merge(in_class(&fast), lab.annotated("type", "io2"))).await?;
    assert_has(&lab.event("c", "VolumeModificationFailed").await?, &fast);
    lab.settles_in("c", &fast).await?;
    assert_eq!(lab.types_asked(Method::ModifyProperties), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_failed_modification_is_retried() -> Result<()> {
    let lab = Lab::new().await?;
    lab.driver.script(Method::ModifyProperties, [Code::InvalidArgument.into(), Answer::Normal]);
    let _outrigger = lab.run(&[QUICK])?;
    lab.edit("c", lab.annotated("type", "io2")).await?;
    lab.event("c", "VolumeModificationFailed").await?;
    lab.event("c", "VolumeModificationSuccessful").await?;
    let source = &lab.events("c").await?[0]["source"]["component"];
    assert_eq!(text(source), format!("volume-modifier-for-k8s-{}", lab.driver.name()));
    Ok(())
}
