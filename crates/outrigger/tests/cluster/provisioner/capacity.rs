use super::{topology::zoned, *};

const UNOWNED: &str = "--capacity-ownerref-level=-1";
const MANAGER: &str = "csi.storage.k8s.io/managed-by";

impl Shop {
    async fn with_room() -> Result<Self> {
        Self::with_zones(Profile { capacity: (5 * GI, None), ..zoned() }).await
    }

    fn run_tracking(&self, flags: &[&str]) -> Result<Sidecar> {
        let namespace = format!("NAMESPACE={}", self.namespace);
        self.run_with(&[&namespace, "POD_NAME=p"], &[&["--enable-capacity"], flags].concat())
    }

    fn capacities(&self) -> String {
        format!("/apis/storage.k8s.io/v1/namespaces/{}/csistoragecapacities", self.namespace)
    }

    /// Waits until the objects are these, each as `ZONE CAPACITY LARGEST`.
    async fn publishes(&self, expected: &[&str]) -> Result<Vec<Value>> {
        eventually(&format!("the capacities {expected:?}"), async || {
            let objects = self.api.list(&self.capacities()).await?;
            let summary = |object: &Value| {
                let zone = &object["nodeTopology"]["matchLabels"][self.zone_key()];
                let parts = [zone, &object["capacity"], &object["maximumVolumeSize"]];
                parts.map(text).join(" ").trim().to_owned()
            };
            let mut seen: Vec<_> = objects.iter().map(summary).collect();
            seen.sort();
            ensure!(seen == expected, "they are {seen:?}");
            Ok(objects)
        })
        .await
    }
}

#[tokio::test]
async fn objects_follow_the_zones_and_the_classes_and_come_back_when_deleted() -> Result<()> {
    let shop = Shop::with_room().await?;
    let outrigger =
        shop.run_tracking(&[UNOWNED, "--capacity-poll-interval=1h", "--capacity-threads=2"])?;
    let objects = shop.publishes(&["a 5Gi", "b 5Gi", "c 5Gi"]).await?;
    let labels = json!({"csi.storage.k8s.io/drivername": shop.driver.name(), MANAGER: "external-provisioner"});
    assert_eq!(
        (&objects[0]["metadata"]["labels"], text(&objects[0]["storageClassName"])),
        (&labels, shop.own("late"))
    );
    outrigger.shows("csistoragecapacities_desired_current 3").await?;

    shop.api
        .delete(&format!("{}/{}", shop.capacities(), text(&objects[0]["metadata"]["name"])))
        .await?;
    shop.node("second", "a").await?;
    shop.node("d", "d").await?;
    shop.api.delete(&format!("/api/v1/nodes/{}", shop.own("b"))).await?;
    shop.publishes(&["a 5Gi", "c 5Gi", "d 5Gi"]).await?;
    shop.drop_class("late").await?;
    shop.publishes(&[]).await.map(drop)
}

#[tokio::test]
async fn a_new_or_deleted_volume_refreshes_only_its_own_zone() -> Result<()> {
    let shop = Shop::with_room().await?;
    let _outrigger = shop.run_tracking(&[UNOWNED, "--capacity-poll-interval=1h"])?;
    shop.publishes(&["a 5Gi", "b 5Gi", "c 5Gi"]).await?;
    shop.driver.configure(|profile| profile.capacity.0 = 4 * GI);
    shop.order("c", merge(shop.of_class("late"), shop.on_node("b"))).await?;
    shop.publishes(&["a 5Gi", "b 4Gi", "c 5Gi"]).await?;
    shop.bound("c").await?;
    shop.driver.configure(|profile| profile.capacity.0 = 6 * GI);
    shop.drop_claim("c").await?;
    shop.publishes(&["a 5Gi", "b 6Gi", "c 5Gi"]).await.map(drop)
}

#[tokio::test]
async fn trap_21_existing_objects_are_adopted_once_and_both_sizes_are_followed() -> Result<()> {
    let shop = Shop::with_room().await?;
    for (zone, manager) in [
        ("a", "external-provisioner"),
        ("a", "external-provisioner"),
        ("gone", "external-provisioner"),
        ("z", "someone"),
    ] {
        let labels = json!({"csi.storage.k8s.io/drivername": shop.driver.name(), MANAGER: manager});
        let object = json!({
            "metadata": {"generateName": "csisc-", "labels": labels},
            "storageClassName": shop.own("late"),
            "nodeTopology": {"matchLabels": {shop.zone_key(): zone}},
            "capacity": "5Gi",
        });
        shop.api.create(&shop.capacities(), object).await?;
    }
    let _outrigger = shop.run_tracking(&[UNOWNED, QUICK, "--capacity-poll-interval=100ms"])?;
    shop.publishes(&["a 5Gi", "b 5Gi", "c 5Gi", "z 5Gi"]).await?;
    shop.driver.script(Method::GetCapacity, [Code::Internal.into(), Answer::Normal]);
    shop.driver.receives(Method::GetCapacity, shop.driver.all_calls().len() + 9).await?;
    let count = |verb| shop.proxy.seen(&format!("{verb} csistoragecapacities")).len();
    assert_eq!(["create", "patch", "delete"].map(count), [2, 0, 2]);
    shop.driver.configure(|profile| profile.capacity.1 = Some(GI));
    shop.publishes(&["a 5Gi 1Gi", "b 5Gi 1Gi", "c 5Gi 1Gi", "z 5Gi"]).await.map(drop)
}

#[tokio::test]
async fn the_owner_is_the_controller_at_the_given_level() -> Result<()> {
    let shop = Shop::with_room().await?;
    let owned_by = |kind: &str, name: &str| json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true}]);
    let (labels, containers) =
        (json!({"a": "b"}), json!({"containers": [{"name": "c", "image": "i"}]}));
    let set = json!({"metadata": {"name": "r", "ownerReferences": owned_by("Deployment", "d")}, "spec": {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": containers},
    }});
    shop.api
        .create(&format!("/apis/apps/v1/namespaces/{}/replicasets", shop.namespace), set)
        .await?;
    let spec = merge(containers, json!({"serviceAccountName": shop.namespace}));
    let pod = json!({"metadata": {"name": "p", "ownerReferences": owned_by("ReplicaSet", "r")}, "spec": spec});
    shop.api.create(&shop.path("pods", ""), pod).await?;
    for (level, owner) in [(2, owned_by("Deployment", "d")), (1, owned_by("ReplicaSet", "r"))] {
        let mut outrigger = shop.run_tracking(&[&format!("--capacity-ownerref-level={level}")])?;
        for object in shop.publishes(&["a 5Gi", "b 5Gi", "c 5Gi"]).await? {
            let path = format!("{}/{}", shop.capacities(), text(&object["metadata"]["name"]));
            shop.api.until(&path, json!({"metadata": {"ownerReferences": owner}})).await?;
        }
        outrigger.stop().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_missing_owner_stops_only_capacity() -> Result<()> {
    let shop = Shop::with_room().await?;
    let outrigger = shop.run_tracking(&[])?;
    outrigger.logs(&["--capacity-ownerref-level", "does not exist"]).await?;
    shop.gets("c").await?;
    shop.publishes(&[]).await.map(drop)
}

#[tokio::test]
async fn a_node_publishes_its_own_segment_under_its_own_name() -> Result<()> {
    let shop = Shop::on_a_node(GI).await?;
    let namespace = format!("NAMESPACE={}", shop.namespace);
    let flags = [
        "--enable-capacity",
        UNOWNED,
        "--capacity-for-immediate-binding",
        "--kube-api-capacity-qps=1",
    ];
    let _outrigger = shop.run_on_node(&[&namespace], &flags)?;
    let objects = shop.publishes(&["a 1Gi"]).await?;
    assert_eq!(
        objects[0]["metadata"]["labels"][MANAGER],
        format!("external-provisioner-{}", shop.own("a"))
    );
    Ok(())
}
