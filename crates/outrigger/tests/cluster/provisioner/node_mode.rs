use super::{topology::zoned, *};

impl Shop {
    /// The driver of the node `own("a")`, which is in the zone `a`.
    pub async fn on_a_node(free: i64) -> Result<Self> {
        let shop =
            Self::with(Profile { capacity: (free, None), node_expands: Some(false), ..zoned() })
                .await?;
        let segment = [(shop.zone_key(), "a".into())].into();
        shop.driver.configure(|profile| profile.own_segment = segment);
        Ok(shop)
    }

    pub fn run_on_node(&self, environment: &[&str], flags: &[&str]) -> Result<Sidecar> {
        let node = format!("NODE_NAME={}", self.own("a"));
        let usual = [
            "--node-deployment",
            "--node-deployment-base-delay=20ms",
            "--node-deployment-max-delay=100ms",
        ];
        self.run_with(&[environment, &[&node]].concat(), &[&usual, flags].concat())
    }
}

#[tokio::test]
async fn a_node_makes_and_deletes_only_its_own_volumes_and_watches_no_node() -> Result<()> {
    let shop = Shop::on_a_node(0).await?;
    shop.storage_class("late", late_binding()).await?;
    let mut outrigger = shop.run_on_node(&[], &[])?;
    shop.order("theirs", merge(shop.of_class("late"), shop.on_node("b"))).await?;
    shop.waits(&outrigger, "theirs", "node").await?;
    let name = shop.order("ours", merge(shop.of_class("late"), shop.on_node("a"))).await?;
    let volume = shop.bound("ours").await?;
    assert_eq!(shop.zones_asked(&name), ["a/a"]);
    assert_has(
        &volume["spec"]["csi"].to_string(),
        &format!("{}-{}", shop.driver.name(), shop.own("a")),
    );
    assert_has(&text(&shop.pages().await?[0]["metadata"]["name"]), &shop.own("a"));

    let elsewhere =
        volume["spec"].to_string().replace("[\"a\"]", "[\"b\"]").replace("ours", "gone");
    let spec: Value = serde_json::from_str(&elsewhere)?;
    shop.api
        .create(Site::VOLUMES, json!({"metadata": {"name": shop.own("far")}, "spec": spec}))
        .await?;
    shop.api.until(&shop.volume_path("far"), json!({"status": {"phase": "Released"}})).await?;
    shop.drop_claim("ours").await?;
    shop.reclaims(&name).await?;
    outrigger.stop().await?;
    assert_eq!((shop.creates(&name), shop.driver.calls(Method::DeleteVolume).len()), (1, 1));
    assert!(shop.proxy.seen("list nodes").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_node_offers_itself_for_an_immediate_claim_once_it_has_room() -> Result<()> {
    let shop = Shop::on_a_node(GI - 1).await?;
    let _outrigger = shop.run_on_node(&[], &[QUICK])?;
    shop.order_with_class("elsewhere", shop.allowing(&["b"]), json!({})).await?;
    shop.order("c", json!({})).await?;
    shop.driver.receives(Method::GetCapacity, 2).await?;
    assert!(shop.proxy.writes().is_empty());
    shop.driver.configure(|profile| profile.capacity.0 = GI);
    shop.bound("c").await?;
    shop.api.until(&shop.claim_path("c"), shop.on_node("a")).await?;
    assert_eq!(shop.proxy.writes(), ["update persistentvolumeclaims", "create persistentvolumes"]);
    assert_eq!(shop.driver.capacity_requests()[0].volume_capabilities.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_volume_in_doubt_is_found_after_its_claim_has_moved_to_another_node() -> Result<()> {
    let shop = Shop::on_a_node(0).await?;
    shop.driver.script(Method::CreateVolume, [Answer::Lost, Code::ResourceExhausted.into()]);
    let outrigger =
        shop.run_on_node(&[], &[QUICK, "--retry-interval-max=200ms", "--timeout=2s"])?;
    let name = shop.order_with_class("c", late_binding(), shop.on_node("a")).await?;
    shop.warns("c", "the scheduler is asked for another").await?;
    let identity = format!("1-1-{}-{}", shop.driver.name(), shop.own("b"));
    let theirs = json!({"metadata": {"name": name}, "spec": {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "storageClassName": shop.own("c"),
        "claimRef": {"namespace": shop.namespace, "name": "c", "uid": name.replace("pvc-", "")},
        "csi": {"driver": shop.driver.name(), "volumeHandle": "on-b", "volumeAttributes": {
            "storage.kubernetes.io/csiProvisionerIdentity": identity,
        }},
    }});
    shop.api.create(Site::VOLUMES, theirs).await?;
    shop.bound("c").await?;
    outrigger.shows(r#"outrigger_waiting_objects{reason="parked",role="provisioner"} 1"#).await?;
    shop.drop_claim("c").await?;
    shop.api.delete(&volume_path(&name)).await?;
    shop.driver.script(Method::CreateVolume, [Answer::Normal]);
    shop.reclaims(&name).await
}
