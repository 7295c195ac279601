//! CRDs and permissions that are missing, and CRDs that check nothing.

use super::*;

#[tokio::test]
async fn crds_that_come_and_go_pause_only_what_needs_them() -> Result<()> {
    let roles = &["resizer", "snapshotter", "snapshot-controller"];
    let lab = Studio::bare(ControlPlane::start(Controllers::Absent).await?, roles).await?;
    let outrigger = lab.run(&[GROUPS])?;
    lab.works("without-crds").await?;
    for role in BOTH {
        outrigger
            .shows(&format!("outrigger_role_paused{{reason=\"api\",role=\"{role}\"}} 1"))
            .await?;
    }

    crds::install_own(&lab.api, &crds::SNAPSHOTS, "v1").await?;
    lab.class("k", json!({})).await?;
    let (snapshot, content) = lab.take("without-groups", "k").await?;
    assert_eq!(outrigger.lines(&["does not serve", "\"volumesnapshots\""]).len(), 1);
    invalid_objects_are_reported_and_can_be_deleted(&lab).await?;
    lab.discard(&snapshot, &content).await?;

    a_bound_content_of_any_driver_gets_its_finalizer(&lab).await?;
    groups_work_in_the_older_version(&lab).await?;
    crds::remove(&lab.api, &[crds::GROUPS, crds::SNAPSHOTS].concat()).await?;
    outrigger.shows("outrigger_role_paused{reason=\"api\",role=\"snapshotter\"} 1").await?;
    lab.works("after-removal").await
}

async fn invalid_objects_are_reported_and_can_be_deleted(lab: &Studio) -> Result<()> {
    let both = json!({"persistentVolumeClaimName": "c", "volumeSnapshotContentName": "x"});
    let snapshot = lab.add(Kind::Snapshot, "both", json!({"spec": {"source": both}})).await?;
    let patch = json!({
        "metadata": {"finalizers": [single().content_finalizer]},
        "spec": {"source": {"volumeHandle": "c"}},
    });
    let content = lab.import("both", patch).await?;
    lab.content_event(&content, "ContentValidationError").await?;
    for item in [snapshot, content] {
        item.fails("spec.source must have exactly one field set").await?;
        item.delete().await?;
        item.gone().await?;
    }
    Ok(())
}

/// On a shared control plane, other tests' controllers would write this too, and miscount.
async fn a_bound_content_of_any_driver_gets_its_finalizer(lab: &Studio) -> Result<()> {
    let spec = json!({"driver": "other.csi.test", "volumeSnapshotRef": {"uid": "absent"}});
    let content = lab.import("copied-in", json!({"spec": spec})).await?;
    content.holds(&[single().content_finalizer]).await?;
    content.delete().await?;
    content.set_finalizers(&[]).await
}

async fn groups_work_in_the_older_version(lab: &Studio) -> Result<()> {
    const VERSION: &str = "groupsnapshot.storage.k8s.io/v1beta2";
    crds::install_own(&lab.api, &crds::GROUPS, "v1beta2").await?;
    let add = async |kind: Kind, mut object: Value| {
        let collection = lab.custom_path(kind, "").replace("/v1/", "/v1beta2/");
        (object["apiVersion"], object["kind"]) = (VERSION.into(), kind.resource().kind.into());
        object["metadata"]["name"] = "g".into();
        lab.api.create(&collection, object).await?;
        anyhow::Ok(Item { path: format!("{collection}/g"), ..lab.item(kind, "g") })
    };
    let default = json!({"annotations": {Form::Group.names().default_class: "true"}});
    let class =
        json!({"metadata": default, "driver": lab.driver.name(), "deletionPolicy": "Delete"});
    add(Kind::GroupClass, class).await?;
    let group = add(Kind::Group, json!({"spec": {"source": {"selector": {}}}})).await?;
    assert_eq!(group.ready().await?["spec"]["volumeGroupSnapshotClassName"], "g");

    let members = lab.api.list(&lab.custom_path(Kind::Snapshot, "")).await?;
    assert_eq!(members.len(), 2);
    group.delete().await?;
    for member in members {
        assert_eq!(member["metadata"]["ownerReferences"][0]["apiVersion"], VERSION);
        lab.item(Kind::Snapshot, &text(&member["metadata"]["name"])).gone().await?;
    }
    assert_eq!(lab.driver.snapshots(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn missing_group_permissions_pause_only_groups() -> Result<()> {
    let lab = Studio::new().await?;
    let withheld = crds::GROUPS.map(|kind| format!("list {}", kind.resource().plural));
    lab.grant(BOTH, &withheld.each_ref().map(String::as_str)).await?;
    let outrigger = lab.run(&[GROUPS])?;
    outrigger.logs(&["A permission is missing", "volumegroupsnapshotcontents"]).await?;
    let (snapshot, content) = lab.take("s", "k").await?;
    lab.discard(&snapshot, &content).await
}
