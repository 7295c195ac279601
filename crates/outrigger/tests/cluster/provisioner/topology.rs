use outrigger_testkit::driver::wire::Topology;

use super::*;

pub fn zoned() -> Profile {
    Profile { has_topology: true, ..maker() }
}

impl Shop {
    /// With a node in each of the zones `a`, `b` and `c`, and the late-binding class `late`.
    pub async fn with_zones(profile: Profile) -> Result<Self> {
        let shop = Self::with(profile).await?;
        for zone in ["a", "b", "c"] {
            shop.node(zone, zone).await?;
        }
        shop.storage_class("late", late_binding()).await.map(|()| shop)
    }

    pub fn allowing(&self, zones: &[&str]) -> Value {
        let expression = json!({"key": self.zone_key(), "values": zones});
        json!({"allowedTopologies": [{"matchLabelExpressions": [expression]}]})
    }

    async fn order_on(&self, claim: &str, node: &str) -> Result<String> {
        self.order(claim, merge(self.of_class("late"), self.on_node(node))).await
    }

    /// The zones of each request for a volume, as `requisite/preferred`.
    pub fn zones_asked(&self, name: &str) -> Vec<String> {
        let zones = |list: Vec<Topology>| {
            list.into_iter().flat_map(|t| t.segments.into_values()).collect::<String>()
        };
        let requests =
            self.driver.create_requests().into_iter().filter(|request| request.name == name);
        let asked = requests.map(|request| request.accessibility_requirements.unwrap_or_default());
        asked
            .map(|asked| format!("{}/{}", zones(asked.requisite), zones(asked.preferred)))
            .collect()
    }

    async fn is_rescheduled(&self, claim: &str) -> Result<Value> {
        let unselected = json!({"metadata": {"annotations": {SELECTED_NODE: null}}});
        self.api.until(&self.claim_path(claim), unselected).await
    }

    async fn remove_node(&self, name: &str) -> Result<()> {
        for collection in ["/api/v1/nodes", "/apis/storage.k8s.io/v1/csinodes"] {
            self.api.delete(&format!("{collection}/{}", self.own(name))).await?;
        }
        Ok(())
    }
}

#[tokio::test]
async fn the_flags_the_class_and_the_node_decide_which_zones_are_asked_for() -> Result<()> {
    let shop = Shop::with_zones(zoned()).await?;
    let (late, only) = (late_binding(), shop.allowing(&["c", "b"]));
    let both = merge(late.clone(), only.clone());
    let groups: [(&[&str], &[_]); 3] = [
        (
            &[],
            &[
                (&late, true, "abc/cab"),
                (&both, true, "bc/cb"),
                (&json!({}), false, "abc/"),
                (&only, false, "bc/"),
            ],
        ),
        (
            &["--strict-topology", "--immediate-topology=false"],
            &[(&both, true, "c/c"), (&late, true, "c/c"), (&json!({}), false, "/")],
        ),
        (&["--feature-gates=Topology=false"], &[(&both, true, "/")]),
    ];
    for (group, (flags, cases)) in groups.into_iter().enumerate() {
        let mut outrigger = shop.run(flags)?;
        for (index, (class, has_node, expected)) in cases.iter().enumerate() {
            let claim = format!("c{group}x{index}");
            let node = if *has_node { shop.on_node("c") } else { json!({}) };
            let name = shop.order_with_class(&claim, (*class).clone(), node).await?;
            let volume = shop.bound(&claim).await?;
            let asked = shop.zones_asked(&name).remove(0);
            assert!(asked.starts_with(expected), "{claim}: {asked}");
            let zone = asked.split('/').nth(1).and_then(|preferred| preferred.get(..1));
            let term = zone.map(|zone| json!([{"matchExpressions": [{"key": shop.zone_key(), "operator": "In", "values": [zone]}]}]));
            assert_eq!(
                volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"],
                json!(term)
            );
        }
        outrigger.stop().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_stateful_sets_members_spread_over_the_zones_and_keep_their_claims_together() -> Result<()>
{
    let shop = Shop::with_zones(zoned()).await?;
    let _outrigger = shop.run(&[])?;
    let mut asked = Vec::new();
    for claim in ["data-web-0", "logs-web-0", "data-web-1", "data-web-2"] {
        asked.extend(shop.zones_asked(&shop.gets(claim).await?));
    }
    assert_eq!(asked[0], asked[1]);
    asked.sort();
    asked.dedup();
    assert_eq!(asked, ["abc/abc", "abc/bca", "abc/cab"]);
    Ok(())
}

#[tokio::test]
async fn a_claim_wakes_when_its_node_is_fit_and_says_what_is_missing_until_then() -> Result<()> {
    let shop = Shop::with_zones(zoned()).await?;
    let _outrigger = shop.run(&[NEVER])?;
    let (node, label) = (
        format!("/api/v1/nodes/{}", shop.own("a")),
        |zone| json!({"metadata": {"labels": {shop.zone_key(): zone}}}),
    );
    shop.api.patch(&node, label(json!(null))).await?;
    shop.order_with_class(
        "elsewhere",
        merge(late_binding(), shop.allowing(&["c"])),
        shop.on_node("b"),
    )
    .await?;
    shop.warns("elsewhere", "allowedTopologies exclude").await?;
    let name = shop.order_on("c", "a").await?;
    shop.warns("c", &format!("lacks the label {}", shop.zone_key())).await?;
    shop.api.patch(&node, label(json!("d"))).await?;
    shop.bound("c").await?;
    assert_eq!(shop.zones_asked(&name), ["bcd/dbc"]);
    assert_eq!(shop.driver.all_calls().len(), 1);
    Ok(())
}

#[tokio::test]
async fn trap_18_a_full_zone_has_the_claim_rescheduled_and_the_new_node_is_followed() -> Result<()>
{
    let full = || Answer::from(Code::ResourceExhausted);
    for answers in [vec![full()], vec![Code::Unavailable.into(), full()]] {
        let shop = Shop::with_zones(zoned()).await?;
        shop.driver.script(Method::CreateVolume, answers);
        let _outrigger = shop.run(&[QUICK])?;
        let name = shop.order_on("c", "a").await?;
        shop.is_rescheduled("c").await?;
        shop.edit("c", shop.on_node("b")).await?;
        shop.is_rescheduled("c").await?;
        assert!(shop.zones_asked(&name).contains(&"abc/bca".into()));
        shop.warns("c", "so the scheduler is asked for another").await?;
    }
    Ok(())
}

#[tokio::test]
async fn trap_17_a_claim_whose_node_is_gone_is_rescheduled() -> Result<()> {
    let shop = Shop::with_zones(zoned()).await?;
    let _outrigger = shop.run(&[NEVER])?;
    shop.order_on("c", "gone").await?;
    shop.is_rescheduled("c").await?;
    shop.edit("c", shop.on_node("b")).await?;
    shop.bound("c").await.map(drop)
}

#[tokio::test]
async fn trap_17_and_18_an_uncertain_call_is_repeated_unchanged_though_its_node_is_gone()
-> Result<()> {
    let shop = Shop::with_zones(zoned()).await?;
    shop.driver.script(Method::CreateVolume, [Code::Unavailable.into()]);
    let mut outrigger = shop.run(&[NEVER])?;
    let name = shop.order_on("c", "b").await?;
    shop.warns("c", "Unavailable").await?;
    outrigger.stop().await?;
    shop.remove_node("b").await?;
    shop.driver.script(Method::CreateVolume, [Answer::Normal]);
    let _successor = shop.run(&[])?;
    shop.bound("c").await?;
    assert_eq!(shop.zones_asked(&name), ["abc/bca", "abc/bca"]);
    assert!(shop.proxy.seen("update persistentvolumeclaims").is_empty());
    Ok(())
}
