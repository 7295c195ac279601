//! The finalizer on a PersistentVolume.

use super::*;

const PROTECTION: &str = "kubernetes.io/pv-protection";

impl Rack {
    async fn volume_is_held_by(&self, name: &str, finalizers: &[&str]) -> Result<()> {
        self.api.until(&self.volume_path(name), held_by(finalizers)).await.map(drop)
    }
}

#[tokio::test]
async fn a_volume_is_held_until_it_is_deleted_and_no_attacher_names_it() -> Result<()> {
    let rack = Rack::new().await?;
    let outrigger = rack.run(&[])?;
    rack.attach("theirs", "v", "n", json!({"spec": {"attacher": "other.test"}})).await?;
    rack.gets("v").await?;
    rack.dismiss("v").await?;
    rack.detached("v").await?;
    rack.api.delete(&rack.volume_path("v")).await?;
    rack.waiting(&outrigger, "v", "attached").await?;
    rack.volume_is_held_by("v", &[PROTECTION, &rack.finalizer()]).await?;
    rack.dismiss("theirs").await?;
    rack.volume_is_held_by("v", &[PROTECTION]).await
}

#[tokio::test]
async fn trap_a_stale_volume_neither_doubles_our_finalizer_nor_revives_another() -> Result<()> {
    let rack = Rack::new().await?;
    rack.api.patch(&rack.volume_path("v"), held_by(&[OTHER, PROTECTION])).await?;
    rack.register("m", "i-2").await?;
    let _outrigger = rack.run(&[])?;
    rack.catches_up("w").await?;
    rack.proxy.go_stale("persistentvolumes");
    rack.api.patch(&rack.volume_path("v"), held_by(&[PROTECTION])).await?;
    tokio::try_join!(rack.ask("v"), rack.attach("second", "v", "m", json!({})))?;
    tokio::try_join!(rack.attached("v"), rack.attached("second"))?;
    rack.volume_is_held_by("v", &[PROTECTION, &rack.finalizer()]).await
}

#[tokio::test]
async fn trap_an_in_tree_volume_is_released_when_deleted_or_rolled_back() -> Result<()> {
    let name = "cinder.csi.openstack.org";
    let rack = Rack::with(Profile { name: name.into(), ..publishing(&[]) }).await?;
    let (ours, migrated_to) = (rack.finalizer(), "pv.kubernetes.io/migrated-to");
    for volume in ["deleted", "rolled-back", "kept"] {
        let metadata = json!({"finalizers": [ours], "annotations": {migrated_to: name}});
        let spec = json!({"csi": null, "cinder": {"volumeID": volume}});
        rack.volume(volume, json!({"metadata": metadata, "spec": spec})).await?;
    }
    let _outrigger = rack.run(&[])?;
    rack.api.delete(&rack.volume_path("deleted")).await?;
    let rollback = json!({"metadata": {"annotations": {migrated_to: null}}});
    rack.api.patch(&rack.volume_path("rolled-back"), rollback).await?;
    rack.volume_is_held_by("deleted", &[PROTECTION]).await?;
    rack.volume_is_held_by("rolled-back", &[PROTECTION]).await?;
    rack.volume_is_held_by("kept", &[&ours, PROTECTION]).await
}

#[tokio::test]
async fn trap_finalizers_from_when_the_driver_could_publish_are_reported_or_released() -> Result<()>
{
    let rack = Rack::new().await?;
    let outrigger = rack.run(&[])?;
    rack.gets("v").await?;
    rack.catches_up("w").await?;
    rack.dismiss("w").await?;
    rack.detached("w").await?;
    rack.driver.restart(|profile| profile.controller = Some(Vec::new()))?;
    eventually("the new capabilities", async || {
        ensure!(outrigger.lines(&["Roles, by the driver's capabilities"]).len() == 2);
        Ok(())
    })
    .await?;

    rack.dismiss("v").await?;
    rack.fails("v", "detachError", "no longer has PUBLISH_UNPUBLISH_VOLUME").await?;
    rack.api.delete(&rack.volume_path("w")).await?;
    rack.volume_is_held_by("w", &[PROTECTION]).await?;
    rack.driver.restart(|profile| profile.controller = publishing(&[]).controller)?;
    rack.detached("v").await
}

#[tokio::test]
async fn trap_a_deletion_seen_only_in_a_relist_releases_the_volume() -> Result<()> {
    let rack = Rack::new().await?;
    let outrigger = rack.run(&[])?;
    rack.gets("v").await?;
    rack.api.delete(&rack.volume_path("v")).await?;
    rack.waiting(&outrigger, "v", "attached").await?;
    rack.proxy.go_stale("volumeattachments");
    rack.force_out(&rack.attachment_path("v")).await?;
    rack.proxy.expire_watches();
    rack.volume_is_held_by("v", &[PROTECTION]).await
}
