use super::*;

#[tokio::test]
async fn a_claim_gets_a_volume_with_one_write_and_loses_it_with_two() -> Result<()> {
    let shop = Shop::new().await?;
    let mut outrigger = shop.run(&["--default-fstype=ext4"])?;
    let name = shop.gets("c").await?;
    let driver = shop.driver.name();
    let expected = json!({
        "metadata": {"labels": null, "annotations": {
            "pv.kubernetes.io/provisioned-by": driver,
            "volume.kubernetes.io/provisioner-deletion-secret-name": "",
            "volume.kubernetes.io/provisioner-deletion-secret-namespace": "",
        }},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "name": "c"},
            "csi": {"driver": driver, "volumeHandle": handle(&name), "fsType": "ext4", "readOnly": null},
            "nodeAffinity": null,
            "persistentVolumeReclaimPolicy": "Delete",
            "storageClassName": shop.namespace,
            "volumeMode": "Filesystem",
        },
    });
    let volume = shop.api.until(&volume_path(&name), expected).await?;
    assert_eq!(volume["metadata"]["finalizers"][0], FINALIZER);
    let identity =
        &volume["spec"]["csi"]["volumeAttributes"]["storage.kubernetes.io/csiProvisionerIdentity"];
    assert!(text(identity).ends_with(&driver), "{identity}");
    assert_eq!(shop.driver.size(&handle(&name))?, GI);
    assert_has(&shop.event("c", "ProvisioningSucceeded").await?, &name);
    shop.journal_has(0).await?;

    shop.drop_claim("c").await?;
    shop.reclaims(&name).await?;
    let class = &shop.namespace;
    for (metric, labels) in
        [("persistentvolumeclaim_provision", r#",source="""#), ("persistentvolume_delete", "")]
    {
        let labels = format!(r#"class="{class}"{labels}"#);
        outrigger.shows(&format!("controller_{metric}_total{{{labels}}} 1")).await?;
    }
    outrigger.stop().await?;
    let writes = ["create", "patch", "delete"].map(|verb| format!("{verb} persistentvolumes"));
    assert_eq!(shop.proxy.writes(), writes);
    assert_eq!(shop.driver.all_calls().len(), 2);
    Ok(())
}

#[tokio::test]
async fn the_request_and_the_volume_have_all_that_the_class_and_the_claim_say() -> Result<()> {
    let shop = Shop::new().await?;
    shop.secret("c-key", "hunter2-secret").await?;
    let gold = shop.attributes_class("gold", json!({"iops": "9"})).await?;
    let parameters = json!({
        "tier": "cold",
        "csi.storage.k8s.io/fstype": "xfs",
        "csi.storage.k8s.io/secret-name": "${pvc.name}-key",
        "csi.storage.k8s.io/secret-namespace": "${pvc.namespace}",
        "csi.storage.k8s.io/node-stage-secret-name": "${pvc.annotations['team/key']}",
        "csi.storage.k8s.io/node-stage-secret-namespace": "${pv.name}",
    });
    let class =
        json!({"parameters": parameters, "mountOptions": ["noatime"], "reclaimPolicy": "Retain"});
    let claim = json!({
        "metadata": {"annotations": {"team/key": "staging"}},
        "spec": {"accessModes": ["ReadOnlyMany"], "volumeAttributesClassName": gold},
    });
    let name = shop.order_with_class("c", class, claim).await?;
    let _outrigger = shop.run(&["--extra-create-metadata", "--controller-publish-readonly"])?;
    shop.bound("c").await?;

    let request = shop.driver.create_requests().remove(0);
    let sent = json!({
        "tier": "cold",
        "csi.storage.k8s.io/pvc/name": "c",
        "csi.storage.k8s.io/pvc/namespace": shop.namespace,
        "csi.storage.k8s.io/pv/name": name,
    });
    assert_eq!(json!(request.parameters), sent);
    assert_eq!(
        json!([request.mutable_parameters, request.secrets]),
        json!([{"iops": "9"}, {"key": "hunter2-secret"}])
    );
    let capability = format!("{:?}", request.volume_capabilities);
    assert!(
        ["xfs", "noatime", "mode: 3"].iter().all(|part| capability.contains(part)),
        "{capability}"
    );
    let common = json!({"name": "c-key", "namespace": shop.namespace});
    let expected = json!({
        "metadata": {"finalizers": ["kubernetes.io/pv-protection"], "annotations": {
            "volume.kubernetes.io/provisioner-deletion-secret-name": "c-key",
            "volume.kubernetes.io/controller-modify-secret-namespace": shop.namespace,
        }},
        "spec": {"mountOptions": ["noatime"], "volumeAttributesClassName": gold, "csi": {
            "readOnly": true,
            "volumeAttributes": {"tier": "cold"},
            "nodeStageSecretRef": {"name": "staging", "namespace": name},
            "controllerPublishSecretRef": common,
            "nodePublishSecretRef": common,
            "controllerExpandSecretRef": common,
            "nodeExpandSecretRef": common,
        }},
    });
    shop.api.until(&volume_path(&name), expected).await.map(drop)
}

#[tokio::test]
async fn a_block_volume_has_no_file_system_and_the_size_that_the_driver_gave() -> Result<()> {
    let shop = Shop::new().await?;
    shop.driver.script(Method::CreateVolume, [Answer::Size(3 * GI), Answer::Size(0)]);
    let _outrigger = shop.run(&["--default-fstype=ext4"])?;
    for (claim, size) in [("large", "3Gi"), ("unknown", "1Gi")] {
        let name = shop.order(claim, json!({"spec": {"volumeMode": "Block"}})).await?;
        let spec =
            json!({"volumeMode": "Block", "capacity": {"storage": size}, "csi": {"fsType": null}});
        shop.api.until(&volume_path(&name), json!({"spec": spec})).await?;
    }
    assert_has(&format!("{:?}", shop.driver.create_requests()[0].volume_capabilities), "Block");
    Ok(())
}

#[tokio::test]
async fn bad_input_is_named_and_never_reaches_the_driver_or_stops_another_claim() -> Result<()> {
    let shop = Shop::new().await?;
    let _outrigger = shop.run(&[])?;
    let with =
        |name: &str, value: &str| json!({"parameters": {format!("{RESERVED}{name}"): value}});
    let secret =
        |name, namespace| merge(with("secret-name", name), with("secret-namespace", namespace));
    let spec = |spec| json!({"spec": spec});
    let cases = [
        (with("typo", "x"), json!({}), "csi.storage.k8s.io/typo is unknown"),
        (
            with("node-publish-secret-name", "s"),
            json!({}),
            "node-publish-secret-namespace go together",
        ),
        (secret("s", "${pvc.name}"), json!({}), "secret-namespace has no value for ${pvc.name}"),
        (secret("absent", "default"), json!({}), "Secret default/absent: it does not exist"),
        (
            merge(with("fstype", "a"), json!({"parameters": {"fsType": "b"}})),
            json!({}),
            "and fsType exclude",
        ),
        (json!({}), spec(json!({"selector": {"matchLabels": {"a": "b"}}})), "spec.selector"),
        (
            json!({}),
            spec(json!({"volumeAttributesClassName": "none"})),
            "the class none does not exist",
        ),
    ];
    for (index, (class, claim, fault)) in cases.into_iter().enumerate() {
        shop.order_with_class(&format!("c{index}"), class, claim).await?;
        shop.warns(&format!("c{index}"), fault).await?;
    }
    shop.gets("good").await?;
    assert_eq!(shop.driver.all_calls().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_claim_wakes_when_its_class_appears() -> Result<()> {
    let shop = Shop::new().await?;
    let outrigger = shop.run(&[NEVER])?;
    let handed_over = json!({"volume.kubernetes.io/storage-provisioner": shop.driver.name()});
    shop.order(
        "c",
        merge(shop.of_class("late"), json!({"metadata": {"annotations": handed_over}})),
    )
    .await?;
    shop.waits(&outrigger, "c", "class").await?;
    shop.storage_class("late", json!({})).await?;
    shop.event("c", "ProvisioningSucceeded").await.map(drop)
}

#[tokio::test]
async fn other_drivers_and_populators_claims_are_left_alone() -> Result<()> {
    let shop = Shop::new().await?;
    let outrigger = shop.run(&[])?;
    shop.order_with_class("foreign", json!({"provisioner": "other.test"}), json!({})).await?;
    let source = json!({"apiGroup": "example.com", "kind": "Image", "name": "i"});
    shop.order("filled", json!({"spec": {"dataSourceRef": source}})).await?;
    assert_has(&shop.event("filled", "Provisioning").await?, "populator of Image");
    shop.gets("good").await?;
    assert_eq!(shop.driver.all_calls().len(), 1);
    assert!(shop.warnings(outrigger, "filled").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_final_error_is_retried_only_while_the_claim_exists() -> Result<()> {
    let shop = Shop::new().await?;
    shop.driver.script(
        Method::CreateVolume,
        [Code::Internal.into(), Answer::Normal, Code::Internal.into()],
    );
    let mut outrigger = shop.run(&[QUICK])?;
    shop.gets("c").await?;
    shop.warns("c", "rpc error: code = Internal desc = scripted failure").await?;
    shop.order("doomed", json!({})).await?;
    shop.warns("doomed", "Internal").await?;
    shop.drop_claim("doomed").await?;
    shop.journal_has(0).await?;
    outrigger.stop().await?;
    assert!(outrigger.lines(&["parked"]).is_empty());
    Ok(())
}

#[tokio::test]
async fn an_invalid_request_is_not_repeated_until_the_class_is_replaced() -> Result<()> {
    let shop = Shop::new().await?;
    shop.driver.script(Method::CreateVolume, [Code::InvalidArgument.into(), Answer::Normal]);
    let outrigger = shop.run(&[QUICK])?;
    let name =
        shop.order_with_class("c", json!({"parameters": {"type": "wrong"}}), json!({})).await?;
    shop.waits(&outrigger, "c", "infeasible").await?;
    shop.edit("c", json!({"metadata": {"labels": {"a": "b"}}})).await?;
    shop.gets("other").await?;
    assert_eq!(shop.creates(&name), 1);
    shop.drop_class("c").await?;
    shop.storage_class("c", json!({"parameters": {"type": "right"}})).await?;
    assert_eq!(shop.bound("c").await?["spec"]["csi"]["volumeAttributes"]["type"], "right");
    Ok(())
}

#[tokio::test]
async fn a_volume_that_is_too_small_is_deleted_and_made_again() -> Result<()> {
    let shop = Shop::new().await?;
    shop.driver.script(Method::CreateVolume, [Answer::Size(5), Answer::Malformed, Answer::Normal]);
    shop.driver.script(Method::DeleteVolume, [Code::Internal.into(), Answer::Normal]);
    let _outrigger = shop.run(&[QUICK])?;
    let name = shop.gets("c").await?;
    shop.warns("c", "it has 5 bytes, and 1073741824 were asked for; the volume was deleted")
        .await?;
    shop.warns("c", "it has no volume ID").await?;
    assert_eq!((shop.creates(&name), shop.driver.calls(Method::DeleteVolume).len()), (3, 2));
    assert!(shop.has(&name));
    Ok(())
}

#[tokio::test]
async fn a_refused_persistent_volume_is_sent_again_without_a_second_call() -> Result<()> {
    let shop = Shop::new().await?;
    shop.proxy.fail("create persistentvolumes", 2, Fault::Refuse(422));
    shop.proxy.fail("create persistentvolumes", 1, Fault::LoseReply);
    let _outrigger = shop.run(&[QUICK])?;
    let name = shop.gets("c").await?;
    shop.warns("c", "Cannot create PersistentVolume").await?;
    shop.journal_has(0).await?;
    assert_eq!((shop.creates(&name), shop.driver.all_calls().len()), (1, 1));
    Ok(())
}

#[tokio::test]
async fn trap_2_a_stale_claim_does_not_bring_its_deleted_volume_back() -> Result<()> {
    let shop = Shop::new().await?;
    shop.driver.hold(Method::CreateVolume);
    let mut outrigger = shop.run(&[])?;
    let name = shop.order("c", json!({})).await?;
    shop.driver.receives(Method::CreateVolume, 1).await?;
    shop.proxy.go_stale("persistentvolumeclaims");
    shop.driver.release(Method::CreateVolume);
    shop.bound("c").await?;
    // Its owner keeps the data, and is done with both objects.
    let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    shop.api.patch(&volume_path(&name), retain).await?;
    shop.drop_claim("c").await?;
    shop.api.delete(&volume_path(&name)).await?;
    shop.api.until_gone(&volume_path(&name)).await?;
    outrigger.logs(&["\"Settled\"", &format!("{}/c\"", shop.namespace)]).await?;
    outrigger.stop().await?;
    assert_eq!(shop.driver.all_calls().len(), 1);
    assert!(shop.has(&name) && !shop.api.exists(&volume_path(&name)).await?);
    Ok(())
}

#[tokio::test]
async fn trap_2_a_volume_made_under_a_terminating_object_gets_one_of_its_own() -> Result<()> {
    let shop = Shop::new().await?;
    shop.driver.hold(Method::CreateVolume);
    let outrigger = shop.run(&[])?;
    let name = shop.order("c", json!({})).await?;
    shop.driver.receives(Method::CreateVolume, 1).await?;
    shop.drop_claim("c").await?;
    shop.proxy.go_stale("persistentvolumes");
    let held = json!({"metadata": {"name": name, "finalizers": ["example.com/slow"]}, "spec": {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "persistentVolumeReclaimPolicy": "Delete",
        "storageClassName": "none",
        "csi": {"driver": shop.driver.name(), "volumeHandle": handle(&name)},
    }});
    shop.api.create(Site::VOLUMES, held).await?;
    shop.api.delete(&volume_path(&name)).await?;
    shop.driver.release(Method::CreateVolume);
    outrigger.logs(&["\"Waiting\"", "attempt/", "\"volume\""]).await?;
    shop.proxy.heal();
    shop.api.patch(&volume_path(&name), json!({"metadata": {"finalizers": null}})).await?;
    shop.reclaims(&name).await
}

#[tokio::test]
async fn trap_6_a_shortened_name_that_is_taken_is_reported_and_neither_is_touched() -> Result<()> {
    let shop = Shop::new().await?;
    let prefix = format!("--volume-name-prefix={}", shop.namespace);
    let _outrigger = shop.run(&[&prefix, "--volume-name-uuid-length=1"])?;
    // There are sixteen names, so one of seventeen claims is too late.
    let mut names = std::collections::BTreeSet::new();
    for index in 0.. {
        let (claim, count) = (format!("c{index}"), names.len());
        names.insert(shop.order(&claim, json!({})).await?[..5].to_owned());
        if names.len() == count {
            shop.warns(&claim, "--volume-name-uuid-length").await?;
            break;
        }
        shop.bound(&claim).await?;
    }
    assert_eq!(shop.driver.all_calls().len(), names.len());
    Ok(())
}

#[tokio::test]
async fn trap_22_no_secret_reaches_a_log_an_event_or_the_journal() -> Result<()> {
    const SECRET: &str = "hunter2-secret";
    let shop = Shop::new().await?;
    shop.secret("s", SECRET).await?;
    let echo = Answer::Fail(Code::Unavailable, format!("bad login {SECRET}"));
    shop.driver.script(Method::CreateVolume, [echo, Answer::Normal]);
    let parameters =
        json!({"csiProvisionerSecretName": "s", "csiProvisionerSecretNamespace": shop.namespace});
    let mut outrigger = shop.run(&[QUICK, "--v=10"])?;
    let name = shop.order_with_class("c", json!({"parameters": parameters}), json!({})).await?;
    shop.bound("c").await?;
    shop.drop_claim("c").await?;
    shop.reclaims(&name).await?;
    outrigger.stop().await?;
    assert!(shop.driver.all_calls().iter().all(|call| call.secrets["key"] == SECRET));
    let sent: String = shop.proxy.seen("").iter().map(|seen| seen.body.to_string()).collect();
    assert_has(&sent, "bad login");
    assert!(!sent.contains(SECRET) && !outrigger.log().contains(SECRET));
    Ok(())
}

#[tokio::test]
async fn a_duplicate_that_is_being_deleted_never_gets_the_name_that_comes_free() -> Result<()> {
    let shop = Shop::new().await?;
    shop.driver.hold(Method::CreateVolume);
    shop.driver.hold(Method::DeleteVolume);
    let _outrigger = shop.run(&[NEVER, "--timeout=5m"])?;
    let name = shop.order("c", json!({})).await?;
    shop.driver.receives(Method::CreateVolume, 1).await?;
    let other = json!({"metadata": {"name": name}, "spec": {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Mi"},
        "csi": {"driver": shop.driver.name(), "volumeHandle": "other"},
    }});
    shop.api.create(Site::VOLUMES, other).await?;
    shop.driver.release(Method::CreateVolume);
    shop.driver.receives(Method::DeleteVolume, 1).await?;
    shop.api.delete(&volume_path(&name)).await?;
    shop.api.until_gone(&volume_path(&name)).await?;
    shop.driver.release(Method::DeleteVolume);
    shop.warns("c", "is another volume's; the volume was deleted").await?;
    assert!(!shop.api.exists(&volume_path(&name)).await? || shop.has(&name));
    Ok(())
}
