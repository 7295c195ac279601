//! What the driver is told.

use outrigger_testkit::driver::wire::{
    PublishRequest,
    volume_capability::{AccessType, Mount},
};

use super::*;

impl Rack {
    async fn request_for(&self, name: &str, volume: Value) -> Result<PublishRequest> {
        self.volume(name, volume).await?;
        self.gets(name).await?;
        self.driver.publish_requests().pop().context("there was no call")
    }
}

/// The CSI access mode, and the mount unless it is a block volume.
fn access(request: &PublishRequest) -> Option<(i32, Option<Mount>)> {
    let capability = request.volume_capability.clone()?;
    let mount = match capability.access_type? {
        AccessType::Mount(mount) => Some(mount),
        AccessType::Block(_) => None,
    };
    Some((capability.access_mode?.mode, mount))
}

fn mount(fs_type: &str, flags: &[&str]) -> Option<Mount> {
    let mount_flags = flags.iter().map(ToString::to_string).collect();
    Some(Mount { fs_type: fs_type.into(), mount_flags })
}

#[tokio::test]
async fn a_publish_describes_the_volume() -> Result<()> {
    let rack = Rack::with(publishing(&[PublishReadonly, SingleNodeMultiWriter])).await?;
    let _outrigger = rack.run(&["--default-fstype=ext4"])?;
    let csi = json!({"fsType": "xfs", "readOnly": true, "volumeAttributes": {"pool": "a\"b"}});
    let spec = json!({"csi": csi, "mountOptions": ["noatime"]});
    let request = rack.request_for("full", json!({"spec": spec})).await?;
    assert_eq!((&*request.volume_id, &*request.node_id, request.readonly), ("full", "i-1", true));
    assert_eq!(json!(request.volume_context), json!({"pool": "a\"b"}));
    assert_eq!(access(&request), Some((7, mount("xfs", &["noatime"]))));

    let request =
        rack.request_for("rox", json!({"spec": {"accessModes": ["ReadOnlyMany"]}})).await?;
    assert_eq!((access(&request), request.readonly), (Some((3, mount("ext4", &[]))), false));
    let spec = json!({"volumeMode": "Block", "accessModes": ["ReadWriteOncePod"]});
    assert_eq!(access(&rack.request_for("raw", json!({"spec": spec})).await?), Some((6, None)));
    Ok(())
}

#[tokio::test]
async fn a_driver_is_asked_only_for_what_it_can_do() -> Result<()> {
    let rack = Rack::new().await?;
    let _outrigger = rack.run(&[])?;
    let request = rack.request_for("w", json!({"spec": {"csi": {"readOnly": true}}})).await?;
    assert_eq!((access(&request), request.readonly), (Some((1, mount("", &[]))), false));
    Ok(())
}

#[tokio::test]
async fn the_secret_is_checked_first_read_for_each_call_and_never_shown() -> Result<()> {
    let rack = Rack::new().await?;
    let secret = json!({"namespace": rack.namespace, "name": "s"});
    rack.volume("w", json!({"spec": {"csi": {"controllerPublishSecretRef": secret}}})).await?;
    rack.driver.script(Method::Publish, [Answer::Fail(Code::Internal, "bad key hunter2".into())]);
    let outrigger = rack.run(&[QUICK, "--retry-interval-max=200ms", "--v=10"])?;
    rack.ask("w").await?;
    let attachment = rack.fails("w", "attachError", "cannot use the Secret").await?;
    assert_eq!(attachment["metadata"]["finalizers"], json!(null));

    rack.secret("s", "hunter2").await?;
    rack.fails("w", "attachError", "bad key ***stripped***").await?;
    rack.driver.script(Method::Publish, [Answer::Normal]);
    rack.attached("w").await?;
    rack.api.patch(&rack.path("secrets", "s"), json!({"stringData": {"key": "hunter3"}})).await?;
    rack.dismiss("w").await?;
    rack.detached("w").await?;
    let keys =
        [Method::Publish, Method::Unpublish].map(|m| rack.driver.calls(m)[0].secrets.clone());
    assert_eq!(json!(keys), json!([{"key": "hunter2"}, {"key": "hunter3"}]));
    assert_eq!(outrigger.lines(&["hunter"]), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn an_inline_volume_needs_no_persistent_volume() -> Result<()> {
    let rack = Rack::new().await?;
    let _outrigger = rack.run(&[])?;
    let csi = json!({"driver": rack.driver.name(), "volumeHandle": "disk", "fsType": "xfs"});
    let inline = json!({"csi": csi, "accessModes": ["ReadWriteOnce"]});
    let source = json!({"persistentVolumeName": null, "inlineVolumeSpec": inline});
    rack.attach("a", "", "n", json!({"spec": {"source": source}})).await?;
    rack.attached("a").await?;
    assert_eq!(access(&rack.driver.publish_requests()[0]), Some((1, mount("xfs", &[]))));
    rack.dismiss("a").await?;
    rack.detached("a").await?;
    assert_eq!(rack.asked(Method::Unpublish, "disk"), ["i-1"]);
    assert_eq!(rack.proxy.writes(), [ATTACHMENT, STATUS, ATTACHMENT]);
    Ok(())
}

#[tokio::test]
async fn an_in_tree_volume_is_translated() -> Result<()> {
    let name = "disk.csi.azure.com".into();
    let rack = Rack::with(Profile { name, ..publishing(&[PublishReadonly]) }).await?;
    let outrigger = rack.run(&[])?;
    let uri = "/subscriptions/s/disks/d";
    let disk = json!({
        "diskName": "d", "diskURI": uri, "kind": "Managed",
        "cachingMode": "None", "fsType": "xfs", "readOnly": true,
    });
    let request = rack.request_for("d", json!({"spec": {"csi": null, "azureDisk": disk}})).await?;
    assert_eq!((&*request.volume_id, request.readonly), (uri, true));
    assert_eq!(access(&request), Some((1, mount("xfs", &[]))));
    let context = json!({"kind": "Managed", "cachingmode": "None", "fstype": "xfs"});
    assert_eq!(json!(request.volume_context), context);

    let (_, metrics) = http_get(&outrigger.address().await?, "/metrics").await?;
    assert_has(&metrics, r#"ControllerPublishVolume",migrated="true"} 1"#);
    assert_has(&metrics, r#"workqueue_depth{name="csi-attacher-va"}"#);
    assert_has(&metrics, r#"workqueue_depth{name="csi-attacher-pv"}"#);
    Ok(())
}

#[tokio::test]
async fn a_volume_whose_size_is_beyond_counting_is_still_attached_and_detached() -> Result<()> {
    let rack = Rack::new().await?;
    let _outrigger = rack.run(&[])?;
    rack.volume("vast", json!({"spec": {"capacity": {"storage": "10E"}}})).await?;
    rack.gets("vast").await?;
    rack.dismiss("vast").await?;
    rack.detached("vast").await
}
