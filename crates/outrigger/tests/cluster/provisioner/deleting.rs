use super::*;

fn policy(policy: &str) -> Value {
    json!({"spec": {"persistentVolumeReclaimPolicy": policy}})
}

impl Shop {
    /// Creates the released volume `own(name)`, whose claim is gone, and gives its name.
    async fn released(&self, name: &str, patch: Value) -> Result<String> {
        let name = self.own(name);
        let volume = json!({"metadata": {"name": name}, "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {"namespace": self.namespace, "name": "gone", "uid": "1"},
            "csi": {"driver": self.driver.name(), "volumeHandle": handle(&name)},
        }});
        self.api.create(Site::VOLUMES, merge(volume, patch)).await?;
        self.in_phase(&name, "Released").await.map(|_| name)
    }

    async fn in_phase(&self, volume: &str, phase: &str) -> Result<Value> {
        self.api.until(&volume_path(volume), json!({"status": {"phase": phase}})).await
    }

    async fn holds(&self, volume: &str, is_held: bool) -> Result<()> {
        eventually("the finalizer to follow the policy", async || {
            let finalizers = &self.api.get(&volume_path(volume)).await?["metadata"]["finalizers"];
            ensure!(finalizers.to_string().contains(FINALIZER) == is_held, "{finalizers}");
            Ok(())
        })
        .await
    }

    fn deletions(&self) -> Vec<String> {
        self.driver.calls(Method::DeleteVolume).into_iter().map(|call| call.volume).collect()
    }
}

async fn volume_waits(outrigger: &Sidecar, name: &str, reason: &str) -> Result<String> {
    outrigger.logs(&["\"Waiting\"", name, &format!("\"{reason}\"")]).await
}

#[tokio::test]
async fn the_finalizer_follows_the_policy_and_a_retained_volume_stays() -> Result<()> {
    let shop = Shop::new().await?;
    let _outrigger = shop.run(&[])?;
    let name = shop.gets("c").await?;
    for (wanted, is_held) in [("Retain", false), ("Delete", true), ("Retain", false)] {
        shop.api.patch(&volume_path(&name), policy(wanted)).await?;
        shop.holds(&name, is_held).await?;
    }
    shop.drop_claim("c").await?;
    shop.in_phase(&name, "Released").await?;
    let later = shop.released("static", json!({})).await;
    shop.reclaims(&later.unwrap_or(shop.own("static"))).await?;
    assert!(shop.has(&name));
    Ok(())
}

#[tokio::test]
async fn every_error_is_reported_and_retried() -> Result<()> {
    let shop = Shop::new().await?;
    shop.driver
        .script(Method::DeleteVolume, [Code::NotFound.into(), Answer::Never, Answer::Normal]);
    let name = shop.released("v", json!({})).await?;
    let outrigger = shop.run(&[QUICK, "--timeout=2s"])?;
    shop.reclaims(&name).await?;
    outrigger.logs(&["VolumeFailedDelete", "code = NotFound"]).await?;
    assert!(shop.deletions().len() >= 3);
    Ok(())
}

#[tokio::test]
async fn without_annotations_the_class_names_the_secret() -> Result<()> {
    let shop = Shop::new().await?;
    shop.secret("gone-key", "from-the-class").await?;
    let class = |name: &str| {
        json!({"parameters": {
            "csi.storage.k8s.io/provisioner-secret-name": name,
            "csi.storage.k8s.io/provisioner-secret-namespace": "${pvc.namespace}",
        }})
    };
    shop.storage_class("plain", class("${pvc.name}-key")).await?;
    shop.storage_class("noted", class("${pvc.annotations['a']}")).await?;
    let stuck = shop.released("stuck", shop.of_class("noted")).await?;
    let known = shop.released("known", shop.of_class("plain")).await?;
    let classless = shop.released("classless", shop.of_class("none")).await?;
    let outrigger = shop.run(&[])?;
    outrigger.logs(&["VolumeFailedDelete", &stuck, "provisioner-secret-name has no value"]).await?;
    for (name, secrets) in [(known, json!({"key": "from-the-class"})), (classless, json!({}))] {
        shop.reclaims(&name).await?;
        let calls = shop.driver.calls(Method::DeleteVolume);
        assert_eq!(
            json!(calls.iter().find(|call| call.volume == handle(&name)).unwrap().secrets),
            secrets
        );
    }
    assert_eq!(shop.deletions().len(), 2);
    Ok(())
}

#[tokio::test]
async fn trap_4_a_volume_is_not_deleted_from_a_stale_view() -> Result<()> {
    let rebound = json!({"spec": {"claimRef": {"name": "next", "uid": null}}});
    for rescue in [policy("Retain"), rebound] {
        let shop = Shop::new().await?;
        let name = shop.released("v", json!({})).await?;
        shop.attach("a", "v", "n", json!({})).await?;
        let mut outrigger = shop.run(&[])?;
        volume_waits(&outrigger, &name, "attached").await?;
        shop.proxy.go_stale("persistentvolumes");
        shop.api.patch(&volume_path(&name), rescue).await?;
        shop.api.delete(&shop.attachment_path("a")).await?;
        shop.sends("get persistentvolumes", 1).await?;
        shop.gets("later").await?;
        outrigger.stop().await?;
        assert!(shop.deletions().is_empty() && shop.api.exists(&volume_path(&name)).await?);
    }
    Ok(())
}

#[tokio::test]
async fn trap_7_another_drivers_handle_is_never_deleted() -> Result<()> {
    let shop = Shop::new().await?;
    let by = |name: &str| json!({"metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": name}}});
    let foreign = json!({"spec": {"csi": {"driver": "other.test"}}});
    shop.released("their-handle", merge(by(&shop.driver.name()), foreign)).await?;
    shop.released("their-volume", by("other.test")).await?;
    let ours = shop.released("ours", json!({})).await?;
    let mut outrigger = shop.run(&[])?;
    shop.reclaims(&ours).await?;
    outrigger.stop().await?;
    assert_eq!(shop.deletions(), [handle(&ours)]);
    Ok(())
}

#[tokio::test]
async fn trap_9_a_volume_deleted_before_its_claim_is_still_reclaimed() -> Result<()> {
    let shop = Shop::new().await?;
    let _outrigger = shop.run(&[])?;
    let name = shop.gets("c").await?;
    shop.api.delete(&volume_path(&name)).await?;
    shop.gets("later").await?;
    assert!(shop.has(&name));
    shop.drop_claim("c").await?;
    shop.reclaims(&name).await
}

#[tokio::test]
async fn trap_10_and_11_only_our_finalizer_goes_and_the_driver_is_called_once() -> Result<()> {
    let shop = Shop::new().await?;
    let name = shop.released("v", json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
    shop.driver.hold(Method::DeleteVolume);
    let mut outrigger = shop.run(&[NEVER])?;
    shop.driver.receives(Method::DeleteVolume, 1).await?;
    shop.proxy.go_stale("persistentvolumes");
    let both = json!({"metadata": {"finalizers": ["example.com/attacher", FINALIZER]}});
    shop.api.patch(&volume_path(&name), both).await?;
    shop.driver.release(Method::DeleteVolume);
    shop.sends("delete persistentvolumes", 1).await?;
    shop.proxy.heal();
    let left = json!({"finalizers": ["example.com/attacher"], "deletionGracePeriodSeconds": 0});
    shop.api.until(&volume_path(&name), json!({"metadata": left})).await?;
    shop.gets("later").await?;
    outrigger.stop().await?;
    assert_eq!(shop.deletions().len(), 1);
    Ok(())
}

#[tokio::test]
async fn trap_12_deletion_waits_for_the_detach_and_wakes_with_it() -> Result<()> {
    let shop = Shop::new().await?;
    let name = shop.released("v", json!({})).await?;
    shop.attach("a", "v", "n", json!({"spec": {"attacher": "other.test"}})).await?;
    let outrigger = shop.run(&[NEVER])?;
    outrigger.logs(&["VolumeFailedDelete", "still attached to the node"]).await?;
    assert!(shop.deletions().is_empty());
    shop.api.delete(&shop.attachment_path("a")).await?;
    shop.reclaims(&name).await
}

#[tokio::test]
async fn an_attachment_that_the_watch_has_missed_is_found_by_a_list() -> Result<()> {
    let shop = Shop::new().await?;
    let outrigger = shop.run(&[NEVER])?;
    shop.sends("watch volumeattachments", 1).await?;
    shop.proxy.go_stale("volumeattachments");
    shop.attach("a", "v", "n", json!({})).await?;
    let name = shop.released("v", json!({})).await?;
    volume_waits(&outrigger, &name, "attached").await?;
    assert!(shop.deletions().is_empty());
    Ok(())
}

#[tokio::test]
async fn trap_13_only_a_missing_secret_is_done_without() -> Result<()> {
    let shop = Shop::new().await?;
    shop.secret("s", "needed").await?;
    let naming = |secret: &str| {
        json!({"metadata": {"annotations": {
            "volume.kubernetes.io/provisioner-deletion-secret-name": secret,
            "volume.kubernetes.io/provisioner-deletion-secret-namespace": shop.namespace,
        }}})
    };
    shop.proxy.fail("get secrets", 1, Fault::Refuse(500));
    shop.proxy.fail("get secrets", 1, Fault::Refuse(403));
    let name = shop.released("v", naming("s")).await?;
    let mut outrigger = shop.run(&[QUICK])?;
    shop.reclaims(&name).await?;
    outrigger.stop().await?;
    let name = shop.released("w", naming("gone")).await?;
    let _outrigger = shop.run(&[])?;
    shop.reclaims(&name).await?;
    let secrets: Vec<_> = shop.driver.all_calls().into_iter().map(|call| call.secrets).collect();
    assert_eq!(json!(secrets), json!([{"key": "needed"}, {}]));
    Ok(())
}

#[tokio::test]
async fn trap_20_an_available_volume_keeps_its_data_and_says_how_to_let_it_go() -> Result<()> {
    let shop = Shop::new().await?;
    let name = shop.released("v", json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
    shop.api.patch(&volume_path(&name), json!({"spec": {"claimRef": null}})).await?;
    shop.in_phase(&name, "Available").await?;
    shop.api.delete(&volume_path(&name)).await?;
    let outrigger = shop.run(&[])?;
    outrigger.logs(&["VolumeFailedDelete", "Available and not Released", "to Retain"]).await?;
    shop.api.patch(&volume_path(&name), policy("Retain")).await?;
    shop.api.until_gone(&volume_path(&name)).await?;
    assert!(shop.deletions().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_volume_whose_claim_the_cache_has_missed_is_not_deleted() -> Result<()> {
    // Without a binder, the phase stays behind for as long as the test needs.
    let shop = Shop(Lab::open(&["provisioner"], Controllers::Absent, maker()).await?);
    let outrigger = shop.run(&[])?;
    shop.sends("watch persistentvolumeclaims", 1).await?;
    shop.proxy.go_stale("persistentvolumeclaims");
    shop.bound_claim("c", json!({}), policy("Delete")).await?;
    let status = format!("{}/status", shop.volume_path("c"));
    shop.api.patch(&status, json!({"status": {"phase": "Released"}})).await?;
    volume_waits(&outrigger, &shop.own("c"), "controller_manager").await?;
    assert!(shop.deletions().is_empty());
    Ok(())
}
