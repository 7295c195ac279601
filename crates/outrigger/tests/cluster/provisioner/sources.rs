use std::os::unix::fs::FileExt;

use outrigger_core::views::Kind;
use outrigger_testkit::crds;

use super::*;

const RESTORING: &str = "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection";
const DATA: &[u8; 8] = b"precious";

fn from(kind: &str, name: &str) -> Value {
    let group = (kind == "VolumeSnapshot").then_some("snapshot.storage.k8s.io");
    json!({"spec": {"dataSourceRef": {"apiGroup": group, "kind": kind, "name": name}}})
}

fn restore() -> Value {
    from("VolumeSnapshot", "s")
}

fn clone() -> Value {
    from("PersistentVolumeClaim", "source")
}

impl Shop {
    /// With data in the bound claim `source`, and in the ready snapshot `s` of it.
    async fn with_sources() -> Result<Self> {
        let mut profile = maker();
        profile.controller.get_or_insert_default().push(CreateDeleteSnapshot);
        let shop = Self::with(profile).await?;
        crds::install(&shop.api, &crds::SNAPSHOTS).await?;
        shop.claim("source").await?;
        shop.api.until(&shop.volume_path("source"), json!({"status": {"phase": "Bound"}})).await?;
        std::fs::File::options()
            .write(true)
            .open(shop.driver.file("source"))?
            .write_all_at(DATA, 0)?;
        shop.ready_snapshot("s", json!({})).await.map(|()| shop)
    }

    fn snapshot_path(&self, name: &str) -> String {
        self.custom_path(Kind::Snapshot, name)
    }

    async fn ready_snapshot(&self, name: &str, content_patch: Value) -> Result<()> {
        let own = self.own(name);
        self.driver.add_snapshot(&own, "source", "")?;
        let snapshot = json!({
            "spec": {"source": {"volumeSnapshotContentName": own}},
            "status": {"boundVolumeSnapshotContentName": own, "readyToUse": true, "restoreSize": "1Gi"},
        });
        let uid = &self.create_custom(Kind::Snapshot, name, snapshot).await?["metadata"]["uid"];
        let content = json!({"status": {"snapshotHandle": own}, "spec": {
            "driver": self.driver.name(),
            "deletionPolicy": "Retain",
            "source": {"snapshotHandle": own},
            "sourceVolumeMode": "Filesystem",
            "volumeSnapshotRef": {"namespace": self.namespace, "name": name, "uid": uid},
        }});
        self.create_custom(Kind::SnapshotContent, &own, merge(content, content_patch))
            .await
            .map(drop)
    }

    async fn set_snapshot_status(&self, name: &str, status: Value) -> Result<()> {
        let path = format!("{}/status", self.snapshot_path(name));
        self.api.patch(&path, json!({"status": status})).await.map(drop)
    }

    async fn snapshot_is_held(&self, name: &str, is_held: bool) -> Result<Value> {
        let finalizers = is_held.then_some([RESTORING]);
        self.api
            .until(&self.snapshot_path(name), json!({"metadata": {"finalizers": finalizers}}))
            .await
    }

    async fn is_filled(&self, claim: &str) -> Result<()> {
        let (handle, mut data) =
            (text(&self.bound(claim).await?["spec"]["csi"]["volumeHandle"]), [0; 8]);
        std::fs::File::open(self.driver.file(&handle))?.read_exact_at(&mut data, 0)?;
        ensure!(data == *DATA, "the volume of {claim} starts with {data:?}");
        Ok(())
    }
}

#[tokio::test]
async fn a_restore_and_a_clone_have_the_data_and_leave_their_sources_free() -> Result<()> {
    let shop = Shop::with_sources().await?;
    let _outrigger = shop.run(&[])?;
    for (claim, source) in [("restored", restore()), ("cloned", clone())] {
        shop.order(claim, source).await?;
        shop.is_filled(claim).await?;
    }
    shop.snapshot_is_held("s", false).await?;
    assert_has(&shop.api.get(&shop.claim_path("source")).await?.to_string(), "cloning-protection");
    shop.drop_claim("source").await
}

#[tokio::test]
async fn a_restore_wakes_when_its_snapshot_is_ready() -> Result<()> {
    let shop = Shop::with_sources().await?;
    shop.set_snapshot_status("s", json!({"readyToUse": false})).await?;
    let _outrigger = shop.run(&[NEVER])?;
    shop.order("c", restore()).await?;
    shop.warns("c", "is not ready to use").await?;
    shop.set_snapshot_status("s", json!({"readyToUse": true})).await?;
    shop.is_filled("c").await
}

#[tokio::test]
async fn an_unfit_source_is_named_and_makes_no_call() -> Result<()> {
    let shop = Shop::with_sources().await?;
    shop.ready_snapshot("foreign", json!({"spec": {"driver": "other.test"}})).await?;
    shop.ready_snapshot("stolen", json!({"spec": {"volumeSnapshotRef": {"uid": "1"}}})).await?;
    let allowed = json!({"snapshot.storage.kubernetes.io/allow-volume-mode-change": "true"});
    shop.ready_snapshot("convertible", json!({"metadata": {"annotations": allowed}})).await?;
    shop.bound_claim("theirs", json!({}), json!({"spec": {"csi": {"driver": "other.test"}}}))
        .await?;
    let _outrigger = shop.run(&[])?;
    let block = || json!({"spec": {"volumeMode": "Block"}});
    let cases = [
        (from("VolumeSnapshot", "none"), "does not exist"),
        (from("VolumeSnapshot", "foreign"), "belongs to the driver other.test"),
        (from("VolumeSnapshot", "stolen"), "no content that points back"),
        (merge(restore(), sized("1Mi")), "needs 1Gi, more than spec.resources.requests.storage"),
        (merge(restore(), block()), "allow-volume-mode-change=true"),
        (
            merge(restore(), json!({"spec": {"dataSourceRef": {"apiGroup": "a.test"}}})),
            "apiGroup \"a.test\"",
        ),
        (from("PersistentVolumeClaim", "none"), "does not exist"),
        (from("PersistentVolumeClaim", "c0"), "is not bound"),
        (from("PersistentVolumeClaim", "theirs"), "another driver"),
        (merge(clone(), sized("1Mi")), "asks for 1Gi"),
        (merge(clone(), block()), "another volumeMode"),
    ];
    for (index, (claim, fault)) in cases.into_iter().enumerate() {
        shop.order(&format!("c{index}"), claim).await?;
        shop.warns(&format!("c{index}"), fault).await?;
    }
    shop.order("converted", merge(from("VolumeSnapshot", "convertible"), block())).await?;
    shop.is_filled("converted").await?;
    assert_eq!(shop.driver.all_calls().len(), 1);
    Ok(())
}

#[tokio::test]
async fn another_namespaces_source_needs_the_gate_and_a_grant() -> Result<()> {
    let shop = Shop::with_sources().await?;
    crds::install_own(&shop.api, &[Kind::ReferenceGrant], "v1beta1").await?;
    let guest = Shop::new().await?;
    let source = json!({"spec": {"storageClassName": shop.namespace, "dataSourceRef": {"namespace": shop.namespace}}});
    guest.order("c", merge(restore(), source)).await?;
    let mut outrigger = shop.run(&[])?;
    guest.warns("c", "needs the gate CrossNamespaceVolumeDataSource").await?;
    outrigger.stop().await?;
    let _outrigger = shop.run(&[NEVER, "--feature-gates=CrossNamespaceVolumeDataSource=true"])?;
    guest.warns("c", "by a ReferenceGrant").await?;
    let grant = json!({"spec": {
        "from": [{"group": "", "kind": "PersistentVolumeClaim", "namespace": guest.namespace}],
        "to": [{"group": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "s"}],
    }});
    assert!(shop.driver.all_calls().is_empty());
    shop.create_custom(Kind::ReferenceGrant, "g", grant).await?;
    guest.bound("c").await?;
    shop.snapshot_is_held("s", false).await.map(drop)
}

#[tokio::test]
async fn a_volume_that_was_not_filled_is_deleted_and_made_again() -> Result<()> {
    let shop = Shop::with_sources().await?;
    shop.driver.script(Method::CreateVolume, [Answer::Malformed, Answer::Normal]);
    let _outrigger = shop.run(&[QUICK])?;
    shop.order("c", restore()).await?;
    shop.is_filled("c").await?;
    shop.warns("c", "not filled from the data source; the volume was deleted").await
}

#[tokio::test]
async fn older_roles_that_cannot_update_snapshots_still_restore() -> Result<()> {
    let shop = Shop::with_sources().await?;
    shop.grant(shop.roles, &["update volumesnapshots", "watch volumesnapshots"]).await?;
    shop.set_snapshot_status("s", json!({"readyToUse": false})).await?;
    let _outrigger = shop.run(&[QUICK])?;
    shop.order("c", restore()).await?;
    shop.warns("c", "is not ready to use").await?;
    shop.set_snapshot_status("s", json!({"readyToUse": true})).await?;
    shop.is_filled("c").await
}

#[tokio::test]
async fn trap_14_a_started_copy_goes_on_while_its_source_is_being_deleted() -> Result<()> {
    for first in [Code::Unavailable, Code::Internal] {
        let shop = Shop::with_sources().await?;
        shop.driver.script(Method::CreateVolume, [first.into()]);
        let _outrigger = shop.run(&[QUICK, "--retry-interval-max=200ms"])?;
        let copies = [
            ("restored", restore(), shop.snapshot_path("s")),
            ("cloned", clone(), shop.claim_path("source")),
        ];
        for (claim, source, path) in &copies {
            shop.order(claim, source.clone()).await?;
            shop.warns(claim, "scripted failure").await?;
            shop.api.delete(path).await?;
        }
        shop.driver.script(Method::CreateVolume, [Answer::Normal]);
        for (claim, _, path) in &copies {
            shop.is_filled(claim).await?;
            shop.api.until_gone(path).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn trap_15_a_source_is_held_until_the_last_attempt_ends_though_its_claim_is_gone()
-> Result<()> {
    let shop = Shop::with_sources().await?;
    shop.driver.script(Method::CreateVolume, [Code::Unavailable.into(), Answer::Normal]);
    let mut outrigger = shop.run(&[NEVER])?;
    let doubtful = shop.order("doubtful", restore()).await?;
    shop.warns("doubtful", "Unavailable").await?;
    shop.drop_claim("doubtful").await?;
    shop.order("quick", restore()).await?;
    shop.is_filled("quick").await?;
    shop.gets("later").await?;
    outrigger.stop().await?;
    shop.snapshot_is_held("s", true).await?;
    let _successor = shop.run(&[])?;
    shop.reclaims(&doubtful).await?;
    shop.snapshot_is_held("s", false).await.map(drop)
}

#[tokio::test]
async fn trap_16_a_finalizer_goes_after_a_lasting_failure_and_after_a_crash() -> Result<()> {
    let shop = Shop::with_sources().await?;
    shop.ready_snapshot("left", json!({})).await?;
    shop.ready_snapshot("foreign", json!({"spec": {"driver": "other.test"}})).await?;
    for name in ["foreign", "left"] {
        shop.api
            .patch(&shop.snapshot_path(name), json!({"metadata": {"finalizers": [RESTORING]}}))
            .await?;
    }
    shop.driver.script(Method::CreateVolume, [Code::InvalidArgument.into()]);
    let mut outrigger = shop.run(&[])?;
    shop.snapshot_is_held("left", false).await?;
    shop.order("c", restore()).await?;
    shop.warns("c", "InvalidArgument").await?;
    shop.snapshot_is_held("s", true).await?;
    shop.drop_claim("c").await?;
    shop.snapshot_is_held("s", false).await?;
    outrigger.stop().await?;
    shop.snapshot_is_held("foreign", true).await.map(drop)
}

#[tokio::test]
async fn trap_5_a_restore_is_never_repeated_over_a_volume_that_the_cache_has_missed() -> Result<()>
{
    let shop = Shop::with_sources().await?;
    let prefix = format!("--volume-name-prefix={}", shop.namespace);
    shop.set_snapshot_status("s", json!({"readyToUse": false})).await?;
    let outrigger = shop.run(&[NEVER, &prefix])?;
    let uid = shop.order("c", restore()).await?.replace("pvc-", "");
    shop.waits(&outrigger, "c", "source").await?;
    shop.proxy.go_stale("persistentvolumes");
    // As a rival would have left it, but too small for the binder to take.
    let volume = json!({"metadata": {"name": shop.own(&uid)}, "spec": {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Mi"},
        "claimRef": {"namespace": shop.namespace, "name": "c", "uid": uid},
        "csi": {"driver": shop.driver.name(), "volumeHandle": "in-use"},
    }});
    shop.api.create(Site::VOLUMES, volume).await?;
    shop.set_snapshot_status("s", json!({"readyToUse": true})).await?;
    shop.waits(&outrigger, "c", "controller_manager").await?;
    assert!(shop.driver.all_calls().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_snapshot_that_changes_just_after_it_was_read_still_wakes_its_claim() -> Result<()> {
    let shop = Shop::with_sources().await?;
    shop.ready_snapshot("stolen", json!({"spec": {"volumeSnapshotRef": {"uid": "1"}}})).await?;
    let outrigger = shop.run(&[NEVER])?;
    shop.order("watcher", from("VolumeSnapshot", "none")).await?;
    shop.waits(&outrigger, "watcher", "source").await?;
    // The plan has read the snapshot, and waits for its content.
    shop.proxy.fail("get volumesnapshotcontents", 1, Fault::Delay(Duration::from_secs(2)));
    shop.order("c", from("VolumeSnapshot", "stolen")).await?;
    shop.sends("get volumesnapshotcontents", 1).await?;
    shop.set_snapshot_status("stolen", json!({"readyToUse": false})).await?;
    shop.warns("c", "is not ready to use").await
}
