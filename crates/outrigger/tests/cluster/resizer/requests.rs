//! What the driver is sent.

use outrigger_testkit::driver::wire::volume_capability::{AccessType, Mount};

use super::*;

#[tokio::test]
async fn the_capability_comes_from_the_volume() -> Result<()> {
    let controller = Some(vec![ExpandVolume, SingleNodeMultiWriter]);
    let lab = Lab::with(Profile { controller, ..Profile::default() }).await?;
    let mounted = json!({"spec": {"mountOptions": ["noatime"], "csi": {"fsType": "xfs"}}});
    let block = json!({"spec": {"volumeMode": "Block", "accessModes": ["ReadWriteMany"]}});
    let mount = Mount { fs_type: "xfs".into(), mount_flags: vec!["noatime".into()] };
    let _outrigger = lab.run(&[])?;
    for (name, volume, access, mode) in [
        ("mounted", mounted, AccessType::Mount(mount), 7),
        ("block", block, AccessType::Block(Default::default()), 5),
    ] {
        lab.bound_claim(name, json!({}), volume).await?;
        lab.request(name, "2G").await?;
        lab.reaches(name, "1953125Ki").await?;
        let call = lab.driver.all_calls().pop().context("no call")?;
        let capability = call.capability.context("no capability")?;
        assert_eq!((&*call.volume, call.bytes), (name, 2_000_000_000));
        assert_eq!(capability.access_type, Some(access));
        assert_eq!(capability.access_mode.map(|access| access.mode), Some(mode));
    }
    Ok(())
}

#[tokio::test]
async fn access_modes_that_csi_cannot_express_get_a_warning_and_no_call() -> Result<()> {
    let lab = Lab::new().await?;
    let modes = json!({"spec": {"accessModes": ["ReadWriteOnce", "ReadOnlyMany"]}});
    lab.api.patch(&lab.volume_path("c"), modes).await?;
    let _outrigger = lab.run(&[])?;
    lab.request("c", "2Gi").await?;
    assert_has(&lab.event("c", "VolumeResizeFailed").await?, "spec.accessModes");
    assert_eq!(lab.driver.all_calls().len(), 0);
    Ok(())
}

#[tokio::test]
async fn trap_secrets_and_mount_flags_are_sent_but_never_shown() -> Result<()> {
    let lab = Lab::new().await?;
    let secret = lab.secret("expand", "first-password").await?;
    let spec = json!({"mountOptions": ["pass=mount-password"], "csi": {"controllerExpandSecretRef": secret}});
    lab.bound_claim("s", json!({}), json!({"spec": spec})).await?;
    let echo = Answer::Fail(Code::Internal, "cannot log in with first-password".into());
    lab.driver.script(Method::Expand, [echo, Answer::Normal]);
    let outrigger = lab.run(&[NEVER, "--v=10"])?;
    lab.request("s", "2Gi").await?;
    assert_has(&lab.event("s", "VolumeResizeFailed").await?, "with ***stripped***");
    assert!(!lab.api.text(&lab.claim_path("s")).await?.contains("password"));

    let rotated = json!({"stringData": {"key": "second-password"}});
    lab.api.patch(&lab.path("secrets", "expand"), rotated).await?;
    lab.request("s", "3Gi").await?;
    lab.reaches("s", "3Gi").await?;
    let sent: Vec<_> = lab.driver.all_calls().iter().map(|c| c.secrets["key"].clone()).collect();
    assert_eq!(sent, ["first-password", "second-password"]);
    assert_eq!(outrigger.lines(&["GRPC call", "Expand"]).len(), 2);
    for secret in ["password", &lab.token] {
        assert_eq!(outrigger.lines(&[secret]), [""; 0]);
    }
    Ok(())
}

#[tokio::test]
async fn each_in_tree_volume_is_translated_once_it_is_handed_over() -> Result<()> {
    for (driver, source, handle) in [
        (
            "ebs.csi.aws.com",
            json!({"awsElasticBlockStore": {"volumeID": "aws://z/vol-1"}}),
            "vol-1",
        ),
        (
            "pd.csi.storage.gke.io",
            json!({"gcePersistentDisk": {"pdName": "d"}}),
            "projects/UNSPECIFIED/zones/UNSPECIFIED/disks/d",
        ),
        (
            "disk.csi.azure.com",
            json!({"azureDisk": {"diskName": "d", "diskURI": "/subscriptions/s/d", "kind": "Managed"}}),
            "/subscriptions/s/d",
        ),
        (
            "file.csi.azure.com",
            json!({"azureFile": {"secretName": "azure-storage-account-a-secret", "shareName": "s"}}),
            "#a#s#SITE-old#SITE",
        ),
        ("cinder.csi.openstack.org", json!({"cinder": {"volumeID": "v"}}), "v"),
        ("csi.vsphere.vmware.com", json!({"vsphereVolume": {"volumePath": "[d] v"}}), "[d] v"),
        ("pxd.portworx.com", json!({"portworxVolume": {"volumeID": "v"}}), "v"),
    ] {
        let profile = Profile { name: driver.into(), ..Profile::default() };
        let lab = Lab::open(&["resizer"], Controllers::Absent, profile).await?;
        let handle = handle.replace("SITE", &lab.namespace);
        lab.driver.add_volume(&handle, GI)?;
        let volume = json!({"spec": source});
        let mut patch = volume.clone();
        patch["spec"]["csi"] = Value::Null;
        lab.bound_claim("old", json!({}), patch).await?;
        let outrigger = lab.run(&[])?;
        lab.request("old", "2Gi").await?;
        lab.waits(&outrigger, "old", "controller_manager").await?;
        let delegated = json!({"volume.kubernetes.io/storage-resizer": driver});
        lab.edit("old", json!({"metadata": {"annotations": delegated}})).await?;
        lab.reaches("old", "2Gi").await?;
        lab.api.until(&lab.volume_path("old"), volume).await?;
        assert_eq!(lab.sizes_asked(&handle), [2.], "{driver}");
    }
    Ok(())
}
