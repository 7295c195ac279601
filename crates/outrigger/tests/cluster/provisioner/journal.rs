use super::*;

impl Shop {
    /// Kills a process inside the call for a new claim, after the driver has made the volume.
    async fn crashes_on(&self, claim: &str, class: Value, flags: &[&str]) -> Result<String> {
        self.driver.script(Method::CreateVolume, [Answer::Lost, Answer::Normal]);
        let mut outrigger = self.run(&[flags, &["--timeout=5m"]].concat())?;
        let name = self.order_with_class(claim, class, json!({})).await?;
        eventually("the volume", async || self.has(&name).then_some(()).context("none")).await?;
        outrigger.signal(Signal::KILL)?;
        outrigger.exit().await.map(|_| name)
    }

    async fn first_page(&self) -> Result<String> {
        let names = self.pages().await?.into_iter().map(|page| text(&page["metadata"]["name"]));
        let name = names.into_iter().find(|name| name.starts_with("outrigger-journal-"));
        Ok(format!("{}/{}", self.leases(), name.context("there is no journal")?))
    }

    async fn annotate_page(&self, annotations: Value) -> Result<Value> {
        self.api
            .patch(&self.first_page().await?, json!({"metadata": {"annotations": annotations}}))
            .await
    }

    async fn age_journal(&self) -> Result<Value> {
        let old = json!({"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}});
        self.api.patch(&self.first_page().await?, old).await
    }
}

fn entry(volume: &str) -> String {
    volume.replace("pvc-", "claim.outrigger/")
}

#[tokio::test]
async fn trap_1_a_crash_inside_the_call_leaks_nothing_though_claim_and_class_are_gone() -> Result<()>
{
    let short = ["lease-duration=3s", "renew-deadline=2s", "retry-period=500ms"];
    let short = short.map(|flag| format!("--leader-election-{flag}"));
    for flags in [&[][..], &["--leader-election", &short[0], &short[1], &short[2]]] {
        let shop = Shop::new().await?;
        let name = shop.crashes_on("c", json!({}), flags).await?;
        shop.drop_claim("c").await?;
        shop.drop_class("c").await?;
        let _successor = shop.run(flags)?;
        shop.reclaims(&name).await?;
        shop.journal_has(0).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_found_volume_of_a_retaining_class_is_recorded_and_kept() -> Result<()> {
    let shop = Shop::new().await?;
    let name = shop.crashes_on("c", json!({"reclaimPolicy": "Retain"}), &[]).await?;
    shop.drop_claim("c").await?;
    let _successor = shop.run(&[])?;
    shop.api.until(&volume_path(&name), json!({"status": {"phase": "Released"}})).await?;
    shop.journal_has(0).await?;
    assert!(shop.has(&name));
    Ok(())
}

#[tokio::test]
async fn no_call_leaves_before_its_entry_is_stored() -> Result<()> {
    let shop = Shop::new().await?;
    shop.proxy.rule(|seen| (seen.action == "create leases").then_some(Fault::Refuse(500)));
    let _outrigger = shop.run(&[])?;
    shop.order("c", json!({})).await?;
    shop.sends("create leases", 3).await?;
    assert!(shop.driver.all_calls().is_empty());
    shop.proxy.heal();
    shop.bound("c").await.map(drop)
}

#[tokio::test]
async fn an_entry_is_cleared_before_its_volume_is_deleted_and_is_not_replayed_over_it() -> Result<()>
{
    let shop = Shop::new().await?;
    shop.proxy.rule(|seen| (seen.action == "update leases").then_some(Fault::Refuse(500)));
    let mut outrigger = shop.run(&[])?;
    let name = shop.gets("c").await?;
    shop.drop_claim("c").await?;
    outrigger.logs(&["\"Waiting\"", &name, "\"journal\""]).await?;
    outrigger.signal(Signal::KILL)?;
    outrigger.exit().await?;
    shop.journal_has(1).await?;
    assert!(shop.has(&name));

    shop.proxy.heal();
    let _successor = shop.run(&[])?;
    shop.reclaims(&name).await?;
    shop.journal_has(0).await?;
    assert_eq!(shop.creates(&name), 1);
    Ok(())
}

#[tokio::test]
async fn trap_5_a_replay_leaves_alone_a_handle_that_another_volume_holds() -> Result<()> {
    for answer in [Answer::Size(5), Answer::Normal] {
        let shop = Shop::new().await?;
        let name = shop.crashes_on("c", json!({}), &[]).await?;
        shop.drop_claim("c").await?;
        let imported = json!({"spec": {"csi": {"volumeHandle": handle(&name)}}});
        shop.bound_claim("imported", json!({}), imported).await?;
        shop.driver.script(Method::CreateVolume, [answer]);
        let mut successor = shop.run(&[])?;
        shop.journal_has(0).await?;
        successor.stop().await?;
        assert!(shop.has(&name) && !shop.api.exists(&volume_path(&name)).await?);
    }
    Ok(())
}

#[tokio::test]
async fn trap_8_a_claim_deleted_after_a_timeout_still_has_its_volume_reclaimed() -> Result<()> {
    let shop = Shop::new().await?;
    shop.driver.script(Method::CreateVolume, [Answer::Lost, Code::Aborted.into()]);
    let _outrigger = shop.run(&[QUICK, "--retry-interval-max=200ms", "--timeout=1s"])?;
    let name = shop.order("c", json!({})).await?;
    shop.warns("c", "DeadlineExceeded").await?;
    shop.drop_claim("c").await?;
    shop.driver.script(Method::CreateVolume, [Answer::Normal]);
    shop.reclaims(&name).await
}

#[tokio::test]
async fn trap_3_an_error_from_a_replay_parks_the_entry_until_the_driver_recovers() -> Result<()> {
    let shop = Shop::new().await?;
    let name = shop.crashes_on("c", json!({"parameters": {"a": "b"}}), &[]).await?;
    shop.drop_claim("c").await?;
    shop.drop_class("c").await?;
    shop.driver.script(Method::CreateVolume, [Code::Internal.into()]);
    let successor = shop.run(&[QUICK, "--retry-interval-max=200ms"])?;
    successor.logs(&["is parked", &name, "code = Internal"]).await?;
    successor.shows(r#"outrigger_waiting_objects{reason="parked",role="provisioner"} 1"#).await?;
    shop.journal_has(1).await?;
    shop.driver.script(Method::CreateVolume, [Answer::Normal]);
    shop.reclaims(&name).await?;
    let requests = shop.driver.create_requests();
    assert!(requests.iter().all(|request| *request == requests[0]));
    assert_eq!(successor.lines(&["is parked"]).len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_parked_claim_follows_its_class_when_that_is_replaced() -> Result<()> {
    let shop = Shop::new().await?;
    let answers = [Code::Unavailable.into(), Code::InvalidArgument.into(), Answer::Normal];
    shop.driver.script(Method::CreateVolume, answers);
    let outrigger = shop.run(&[QUICK])?;
    shop.order_with_class("c", json!({"parameters": {"type": "wrong"}}), json!({})).await?;
    outrigger.logs(&["is parked"]).await?;
    shop.drop_class("c").await?;
    shop.storage_class("c", json!({"parameters": {"type": "right"}})).await?;
    assert_eq!(shop.bound("c").await?["spec"]["csi"]["volumeAttributes"]["type"], "right");
    shop.journal_has(0).await
}

#[tokio::test]
async fn an_unattended_entry_is_replayed_only_for_a_claim_that_exists() -> Result<()> {
    let shop = Shop::new().await?;
    shop.crashes_on("alive", json!({}), &[]).await?;
    shop.age_journal().await?;
    let mut successor = shop.run(&[])?;
    shop.bound("alive").await?;
    successor.stop().await?;

    let name = shop.crashes_on("gone", json!({}), &[]).await?;
    shop.drop_claim("gone").await?;
    shop.age_journal().await?;
    // The second process finds a journal that the first has written to since.
    for claim in ["first", "second"] {
        let mut successor = shop.run(&["--retry-interval-max=1s"])?;
        let command = successor.logs(&["is parked", &name]).await?;
        assert_has(&command, &format!("annotate lease outrigger-journal-{}", shop.namespace));
        assert_has(&command, &format!("{}-", entry(&name)));
        shop.gets(claim).await?;
        if claim == "second" {
            shop.annotate_page(json!({entry(&name): null})).await?;
            successor.logs(&["\"Settled\"", &name.replace("pvc-", "attempt/")]).await?;
        }
        successor.stop().await?;
    }
    shop.journal_has(0).await?;
    assert_eq!(shop.creates(&name), 1);
    Ok(())
}

#[tokio::test]
async fn a_page_of_a_later_format_is_left_whole() -> Result<()> {
    let shop = Shop::new().await?;
    let name = shop.crashes_on("c", json!({}), &[]).await?;
    shop.drop_claim("c").await?;
    let later = shop.annotate_page(json!({"outrigger/journal-format": "2"})).await?;
    let mut successor = shop.run(&[])?;
    shop.gets("other").await?;
    successor.stop().await?;
    assert_eq!(successor.lines(&["unknown format"]).len(), 1);
    assert_eq!(shop.api.get(&shop.first_page().await?).await?, later);
    assert_eq!((shop.creates(&name), shop.pages().await?.len()), (1, 2));
    Ok(())
}

#[tokio::test]
async fn an_unreadable_entry_and_other_annotations_are_kept() -> Result<()> {
    let shop = Shop::new().await?;
    let name = shop.crashes_on("c", json!({}), &[]).await?;
    let strange = json!({"claim.outrigger/torn": "{\"claim\":", "example.com/note": "mine"});
    shop.annotate_page(strange.clone()).await?;
    let successor = shop.run(&[])?;
    shop.bound("c").await?;
    let left = json!({"metadata": {"annotations": merge(strange, json!({}))}});
    shop.journal_has(1).await?;
    shop.api.until(&shop.first_page().await?, left).await?;
    assert_eq!((successor.lines(&["cannot be read"]).len(), shop.creates(&name)), (1, 2));
    Ok(())
}

#[tokio::test]
async fn without_leases_provisioning_runs_and_the_log_names_the_rule() -> Result<()> {
    for withheld in [&["get leases", "create leases", "update leases"][..], &["create leases"]] {
        let shop = Shop::new().await?;
        shop.grant(shop.roles, withheld).await?;
        let outrigger = shop.run(&[])?;
        let name = shop.gets("c").await?;
        shop.drop_claim("c").await?;
        shop.reclaims(&name).await?;
        assert_eq!(outrigger.lines(&["permission is missing", "resources: [leases]"]).len(), 1);
        assert!(shop.pages().await?.is_empty());

        shop.grant(shop.roles, &[]).await?;
        shop.driver.hold(Method::CreateVolume);
        shop.order("later", json!({})).await?;
        shop.journal_has(1).await?;
    }
    Ok(())
}

#[tokio::test]
async fn large_requests_spread_over_pages_and_one_that_cannot_fit_is_refused() -> Result<()> {
    let shop = Shop::new().await?;
    let padded = |bytes: usize| json!({"parameters": {"pad": "x".repeat(bytes)}});
    shop.storage_class("large", padded(100_000)).await?;
    shop.driver.hold(Method::CreateVolume);
    let mut outrigger = shop.run(&["--timeout=5m"])?;
    for claim in ["a", "b", "c"] {
        shop.order(claim, shop.of_class("large")).await?;
    }
    shop.order_with_class("huge", padded(262_000), json!({})).await?;
    shop.warns("huge", "the journal holds").await?;
    shop.driver.receives(Method::CreateVolume, 3).await?;
    outrigger.signal(Signal::KILL)?;
    outrigger.exit().await?;
    assert_eq!(shop.pages().await?.len(), 2);
    for claim in ["a", "b", "c"] {
        shop.drop_claim(claim).await?;
    }
    shop.driver.release(Method::CreateVolume);
    let _successor = shop.run(&[])?;
    shop.driver.receives(Method::DeleteVolume, 3).await?;
    shop.journal_has(0).await
}

#[tokio::test]
async fn a_backlog_shares_writes_and_keeps_the_journal_to_twice_the_workers() -> Result<()> {
    let shop = Shop::new().await?;
    let handed_over = json!({"volume.kubernetes.io/storage-provisioner": shop.driver.name()});
    for index in 0..40 {
        shop.order(&format!("c{index}"), json!({"metadata": {"annotations": handed_over}})).await?;
    }
    shop.driver.hold(Method::CreateVolume);
    let outrigger = shop.run(&["--worker-threads=10", "--timeout=5m"])?;
    outrigger.shows(r#"outrigger_waiting_objects{reason="worker",role="provisioner"} 20"#).await?;
    shop.journal_has(20).await?;
    assert_eq!(shop.driver.receives(Method::CreateVolume, 10).await?.len(), 10);
    assert!(shop.proxy.seen("update leases").len() < 19);
    shop.driver.release(Method::CreateVolume);
    shop.sends("create persistentvolumes", 40).await?;
    shop.journal_has(0).await
}

#[tokio::test]
async fn a_clean_stop_leaves_the_journal_empty() -> Result<()> {
    let shop = Shop::new().await?;
    shop.driver.hold(Method::CreateVolume);
    let mut outrigger = shop.run(&["--worker-threads=1", "--timeout=5m"])?;
    for claim in ["called", "queued"] {
        shop.order(claim, json!({})).await?;
    }
    shop.journal_has(2).await?;
    shop.driver.receives(Method::CreateVolume, 1).await?;
    outrigger.signal(Signal::TERM)?;
    outrigger.shows(r#"outrigger_role_paused{reason="stopping",role="provisioner"} 1"#).await?;
    shop.driver.release(Method::CreateVolume);
    outrigger.exit().await?;
    assert_eq!((shop.driver.volumes().len(), shop.proxy.writes().len()), (1, 1));
    assert!(shop.proxy.seen("get persistentvolumeclaims").len() < 10);
    shop.journal_has(0).await
}

#[tokio::test]
async fn a_volume_that_was_imported_meanwhile_is_never_asked_for_again() -> Result<()> {
    let shop = Shop::new().await?;
    let name = shop.crashes_on("c", json!({}), &[]).await?;
    let imported = json!({"spec": {"csi": {"volumeHandle": handle(&name)}}});
    shop.bound_claim("imported", json!({}), imported).await?;
    for claim in ["first", "second"] {
        let mut successor = shop.run(&[QUICK])?;
        successor.logs(&["is parked", "another PersistentVolume holds"]).await?;
        shop.gets(claim).await?;
        successor.stop().await?;
    }
    shop.warns("c", "its volume is held by the PersistentVolume").await?;
    shop.drop_claim("c").await?;
    let _successor = shop.run(&[])?;
    shop.journal_has(0).await?;
    assert!(shop.creates(&name) == 2 && shop.has(&name));
    Ok(())
}

#[tokio::test]
async fn no_page_is_created_before_the_one_ahead_of_it() -> Result<()> {
    let shop = Shop::new().await?;
    shop.storage_class("large", json!({"parameters": {"pad": "x".repeat(200_000)}})).await?;
    let is_first = |name: &Value| text(name).ends_with("-0");
    shop.proxy
        .rule(move |seen| is_first(&seen.body["metadata"]["name"]).then_some(Fault::Refuse(500)));
    let outrigger = shop.run(&[])?;
    for claim in ["a", "b"] {
        shop.order(claim, shop.of_class("large")).await?;
        shop.waits(&outrigger, claim, "journal").await?;
    }
    shop.sends("create leases", shop.proxy.seen("create leases").len() + 2).await?;
    assert!(shop.pages().await?.is_empty());
    shop.proxy.heal();
    shop.bound("a").await?;
    shop.bound("b").await.map(drop)
}
