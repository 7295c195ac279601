use super::*;

/// A driver's name is cluster-wide, so each test has a plugin to itself.
async fn shop_of(driver: &str) -> Result<Shop> {
    Shop::with(Profile { name: driver.into(), has_topology: true, ..maker() }).await
}

#[tokio::test]
async fn an_in_tree_class_gives_an_in_tree_volume_which_is_deleted_by_its_handle() -> Result<()> {
    let shop = shop_of("ebs.csi.aws.com").await?;
    let _outrigger = shop.run(&[])?;
    let class = json!({"provisioner": "kubernetes.io/aws-ebs", "parameters": {"zone": "us-east-1a", "fsType": "xfs"}});
    let name = shop.order_with_class("c", class, json!({})).await?;
    let volume = shop.bound("c").await?;
    let source = json!({"volumeID": handle(&name), "fsType": "xfs"});
    assert_eq!(
        (&volume["spec"]["awsElasticBlockStore"], &volume["spec"]["csi"]),
        (&source, &Value::Null)
    );
    let labels = json!({"topology.kubernetes.io/zone": "us-east-1a", "topology.kubernetes.io/region": "us-east-1"});
    assert_eq!(volume["metadata"]["labels"], labels);
    assert_eq!(
        volume["metadata"]["annotations"]["pv.kubernetes.io/provisioned-by"],
        "kubernetes.io/aws-ebs"
    );
    assert_has(&volume["spec"]["nodeAffinity"].to_string(), "topology.kubernetes.io/zone");
    assert_has(
        &format!("{:?}", shop.driver.create_requests()[0].accessibility_requirements),
        "topology.ebs.csi.aws.com/zone",
    );
    shop.drop_claim("c").await?;
    shop.reclaims(&name).await
}

#[tokio::test]
async fn trap_19_a_volume_that_has_no_in_tree_form_is_deleted_by_its_handle() -> Result<()> {
    let shop = shop_of("pd.csi.storage.gke.io").await?;
    let _outrigger = shop.run(&[NEVER])?;
    let class =
        json!({"provisioner": "kubernetes.io/gce-pd", "parameters": {"zone": "us-east1-b"}});
    let name = shop.order_with_class("c", class, json!({})).await?;
    shop.warns("c", "is not projects/PROJECT/zones/ZONE/disks/NAME; the volume was deleted")
        .await?;
    shop.reclaims(&name).await?;
    shop.journal_has(0).await
}
