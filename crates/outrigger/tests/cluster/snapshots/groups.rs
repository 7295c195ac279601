//! Group snapshots and their members.

use super::*;

const CREATE: Method = Method::CreateGroupSnapshot;

/// A lab with the claims `a` and `b`, which are labelled `app: db`, and the group class `g`.
async fn studio(class: Value) -> Result<Studio> {
    let lab = Studio::new().await?;
    for name in ["a", "b"] {
        labelled_claim(&lab, name).await?;
    }
    lab.snapshot_class(Kind::GroupClass, "g", class).await?;
    Ok(lab)
}

async fn labelled_claim(lab: &Studio, name: &str) -> Result<()> {
    let labels = json!({"app": "db", "disk": name});
    lab.bound_claim(name, json!({"metadata": {"labels": labels}}), json!({})).await
}

/// Asks for the group `name`, and gives it and its future content.
async fn ask_for(lab: &Studio, name: &str, selector: Value) -> Result<(Item, Item)> {
    let spec =
        json!({"source": {"selector": selector}, "volumeGroupSnapshotClassName": lab.own("g")});
    let uid = text(
        &lab.create_custom(Kind::Group, name, json!({"spec": spec})).await?["metadata"]["uid"],
    );
    Ok((
        lab.item(Kind::Group, name),
        lab.item(Kind::GroupContent, &format!("groupsnapcontent-{uid}")),
    ))
}

async fn ask(lab: &Studio) -> Result<(Item, Item)> {
    ask_for(lab, "all", json!({"matchLabels": {"app": "db"}})).await
}

/// Waits for the member that stands for a claim, and gives it and its content.
async fn member(lab: &Studio, claim: &str) -> Result<(Item, Item)> {
    let name = eventually(&format!("the member for {claim}"), async || {
        let all = lab.api.list(&lab.custom_path(Kind::Snapshot, "")).await?;
        let found = all.iter().find(|s| s["spec"]["source"]["persistentVolumeClaimName"] == claim);
        Ok(text(&found.context("none")?["metadata"]["name"]))
    })
    .await?;
    let content = lab.item(Kind::SnapshotContent, &name.replace("snapshot-", "snapcontent-"));
    Ok((lab.item(Kind::Snapshot, &name), content))
}

#[tokio::test]
async fn a_group_is_one_call_each_way_and_its_members_go_only_with_it() -> Result<()> {
    let lab = studio(json!({"parameters": {"tier": "cold"}})).await?;
    let outrigger = lab.run(&[GROUPS, "--extra-create-metadata"])?;
    let (group, whole) = ask(&lab).await?;
    let taken = group.ready().await?;
    assert_eq!(taken["status"]["boundVolumeGroupSnapshotContentName"], whole.name);
    let call = &lab.driver.calls(CREATE)[0];
    assert_eq!(call.name, format!("groupsnapshot-{}", text(&taken["metadata"]["uid"])));
    assert_eq!((&*call.volume, &*call.parameters["tier"]), ("a,b", "cold"));
    assert_eq!(call.parameters["csi.storage.k8s.io/volumegroupsnapshot/name"], "all");

    let ((a, content), (b, _)) = (member(&lab, "a").await?, member(&lab, "b").await?);
    let status = a.get().await?["status"].take();
    assert!(status["readyToUse"] == true && status["volumeGroupSnapshotName"] == "all", "{status}");
    let handle = format!("snap-{}", call.name);
    let expected = json!({
        "metadata": {"annotations": {names::GROUP_HANDLE: handle}},
        "spec": {"sourceVolumeMode": "Filesystem", "volumeSnapshotClassName": null},
        "status": {"snapshotHandle": format!("{handle}-a"), "volumeGroupSnapshotHandle": handle},
    });
    content.until(expected).await?;
    lab.event("all", "GroupSnapshotReady").await?;

    a.delete().await?;
    a.waits(&outrigger, "group").await?;
    assert_has(&lab.event(&a.name, "SnapshotDeletePending").await?, "only with its group");
    lab.discard(&group, &whole).await?;
    tokio::try_join!(a.gone(), b.gone(), content.gone())?;
    let methods: Vec<_> = lab.driver.all_calls().iter().map(|call| call.method).collect();
    assert_eq!(methods, [CREATE, Method::DeleteGroupSnapshot]);
    assert!(lab.proxy.seen("update persistentvolumeclaims").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_retained_group_leaves_its_contents_and_its_snapshots() -> Result<()> {
    let lab = studio(json!({"deletionPolicy": "Retain"})).await?;
    let _outrigger = lab.run(&[GROUPS])?;
    let (group, whole) = ask(&lab).await?;
    group.ready().await?;
    let (a, content) = member(&lab, "a").await?;
    group.delete().await?;
    a.gone().await?;
    assert!(whole.exists().await? && content.exists().await?);
    whole.delete().await?;
    whole.gone().await?;
    assert_eq!(lab.driver.snapshots().len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_pre_provisioned_group_adopts_its_members() -> Result<()> {
    let lab = Studio::new().await?;
    lab.driver.add_snapshot("s", "c", "whole")?;
    let _outrigger = lab.run(&[GROUPS])?;
    let content = lab.import("s", json!({})).await?;
    let snapshot = lab.ask_for_content("s", &content).await?;
    snapshot.ready().await?;

    let handles = json!({"volumeGroupSnapshotHandle": "whole", "volumeSnapshotHandles": ["s"]});
    let spec = json!({
        "driver": lab.driver.name(),
        "deletionPolicy": "Delete",
        "source": {"groupSnapshotHandles": handles},
        "volumeGroupSnapshotRef": {"namespace": lab.namespace, "name": "all"},
    });
    let whole = lab.add(Kind::GroupContent, &lab.own("whole"), json!({"spec": spec})).await?;
    let source = json!({"volumeGroupSnapshotContentName": whole.name});
    let group = lab.add(Kind::Group, "all", json!({"spec": {"source": source}})).await?;
    let owner =
        json!({"kind": "VolumeGroupSnapshot", "uid": group.ready().await?["metadata"]["uid"]});
    let status = json!({"volumeGroupSnapshotName": "all"});
    snapshot.until(json!({"metadata": {"ownerReferences": [owner]}, "status": status})).await?;

    lab.discard(&group, &whole).await?;
    snapshot.gone().await?;
    assert_eq!(lab.count(Method::DeleteSnapshot), 0);
    Ok(())
}

#[tokio::test]
async fn trap_the_whole_selector_is_honoured_on_claims_as_they_are_now() -> Result<()> {
    let lab = studio(json!({})).await?;
    let _outrigger = lab.run(&[GROUPS])?;
    let rule = |key, operator, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
    let selector = json!({"matchExpressions": [rule("app", "Near", &[])]});
    ask_for(&lab, "odd", selector).await?.0.fails("\"Near\" for \"app\" is unknown").await?;
    let selector = json!({"matchLabels": {"app": "web"}});
    ask_for(&lab, "empty", selector).await?.0.fails("No claim matches").await?;

    lab.proxy.go_stale("persistentvolumeclaims");
    labelled_claim(&lab, "late").await?;
    let rules = [rule("app", "In", &["db"]), rule("disk", "NotIn", &["a"])];
    ask_for(&lab, "some", json!({"matchExpressions": rules})).await?.0.ready().await?;
    let calls = lab.driver.calls(CREATE);
    assert_eq!(Vec::from_iter(calls.iter().map(|call| &*call.volume)), ["b,late"]);
    Ok(())
}

#[tokio::test]
async fn trap_a_group_that_is_deleted_before_it_is_bound_leaves_nothing() -> Result<()> {
    let lab = studio(json!({})).await?;
    lab.driver.hold(CREATE);
    lab.proxy.fail("patch volumegroupsnapshots/status", usize::MAX, Fault::Refuse(500));
    let _outrigger = lab.run(&[GROUPS])?;
    let (group, whole) = ask(&lab).await?;
    lab.driver.receives(CREATE, 1).await?;
    group.delete().await?;
    whole.going().await?;
    lab.driver.release(CREATE);
    lab.leaves_nothing(&group, &whole).await?;
    assert_eq!(lab.count(Method::DeleteGroupSnapshot), 1);
    Ok(())
}

#[tokio::test]
async fn trap_a_member_with_an_older_owner_version_still_holds_up_its_group() -> Result<()> {
    let lab = studio(json!({})).await?;
    let mut first = lab.run(&[GROUPS])?;
    let (group, whole) = ask(&lab).await?;
    group.ready().await?;
    first.stop().await?;
    let (a, _) = member(&lab, "a").await?;
    let mut owners = a.get().await?["metadata"]["ownerReferences"].take();
    owners[0]["apiVersion"] = "groupsnapshot.storage.k8s.io/v1beta2".into();
    a.patch(json!({"metadata": {"ownerReferences": owners}})).await?;
    lab.restore("copy", &a).await?;
    group.delete().await?;

    let second = lab.run(&[GROUPS])?;
    group.waits(&second, "restore").await?;
    assert_has(&lab.event("all", "SnapshotDeletePending").await?, &a.name);
    a.until(json!({"metadata": {"deletionTimestamp": null}})).await?;
    assert_eq!(lab.driver.snapshots().len(), 2);
    lab.set_status("copy", json!({"phase": "Bound"})).await?;
    tokio::try_join!(whole.gone(), group.gone(), a.gone()).map(drop)
}

#[tokio::test]
async fn trap_members_get_the_secret_that_was_resolved_for_the_group() -> Result<()> {
    let (namespace, name) = ("${volumegroupsnapshot.namespace}", "${volumegroupsnapshot.name}");
    let secret = secret_parameters("group-snapshotter", namespace, name);
    let lab = studio(json!({"parameters": secret})).await?;
    lab.secret("all", "open-sesame").await?;
    let _outrigger = lab.run(&[GROUPS])?;
    let (group, whole) = ask(&lab).await?;
    group.ready().await?;
    let annotations = json!({format!("{}-name", single().secret): "all"});
    member(&lab, "a").await?.1.until(json!({"metadata": {"annotations": annotations}})).await?;
    lab.discard(&group, &whole).await?;
    assert!(lab.driver.all_calls().iter().all(|call| call.secrets["key"] == "open-sesame"));
    Ok(())
}

#[tokio::test]
async fn trap_a_group_that_is_not_ready_is_polled_at_a_pace_and_no_member_goes_back() -> Result<()>
{
    let lab = studio(json!({})).await?;
    lab.driver.script(CREATE, [Answer::NotReady]);
    let _outrigger = lab.run(&[GROUPS, "--snapshot-poll-interval=200ms"])?;
    let (group, _) = ask(&lab).await?;
    let (a, content) = member(&lab, "a").await?;
    a.ready().await?;
    let version = content.ready().await?["metadata"]["resourceVersion"].take();

    let calls = lab.driver.receives(CREATE, lab.count(CREATE) + 3).await?;
    assert!(calls.windows(2).all(|pair| pair[1].at - pair[0].at >= Duration::from_millis(200)));
    assert_eq!(group.get().await?["status"]["readyToUse"], false);
    lab.driver.script(CREATE, [Answer::Normal]);
    group.ready().await?;
    assert_eq!(content.get().await?["metadata"]["resourceVersion"], version);
    Ok(())
}
