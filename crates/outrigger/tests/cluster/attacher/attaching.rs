use super::*;

#[tokio::test]
async fn finalizers_and_the_node_id_are_written_before_the_call_and_the_status_after() -> Result<()>
{
    let rack = Rack::new().await?;
    rack.driver.hold(Method::Publish);
    let mut outrigger = rack.command(&["csi-attacher"])?;
    rack.ask("v").await?;
    rack.driver.receives(Method::Publish, 1).await?;
    let attachment = rack.api.get(&rack.attachment_path("v")).await?;
    assert_eq!(attachment["metadata"]["finalizers"], json!([rack.finalizer()]));
    assert_eq!(attachment["metadata"]["annotations"], json!({NODE_ID: "i-1"}));
    assert_eq!(attachment["status"], json!({"attached": false}));
    assert_eq!(rack.proxy.writes(), [VOLUME, ATTACHMENT]);

    rack.driver.release(Method::Publish);
    let status = json!({"attached": true, "attachmentMetadata": {"i-1": "/dev/v"}});
    assert_eq!(rack.attached("v").await?["status"], status);
    rack.dismiss("v").await?;
    rack.detached("v").await?;
    assert_eq!(rack.driver.nodes_of("v"), [""; 0]);
    rack.gets("v").await?;
    outrigger.stop().await?;
    assert_eq!(rack.proxy.writes(), [VOLUME, ATTACHMENT, STATUS, ATTACHMENT, ATTACHMENT, STATUS]);
    assert_eq!(rack.proxy.seen("create events").len(), 0);
    Ok(())
}

#[tokio::test]
async fn attached_volumes_and_other_attachers_are_left_alone() -> Result<()> {
    let rack = Rack::new().await?;
    let mut first = rack.run(&[])?;
    rack.gets("v").await?;
    first.stop().await?;
    rack.attach("theirs", "v", "n", json!({"spec": {"attacher": "other.test"}})).await?;
    let _second = rack.run(&["--resync=50ms"])?;
    rack.catches_up("w").await?;
    assert_eq!(rack.asked(Method::Publish, "v"), ["i-1"]);
    assert_eq!(rack.proxy.writes().len(), 6);
    Ok(())
}

#[tokio::test]
async fn a_drivers_error_is_shown_with_its_code_and_always_retried() -> Result<()> {
    for (gate, code) in [("true", json!(8)), ("false", json!(null))] {
        let rack = Rack::new().await?;
        let full = Answer::Fail(Code::ResourceExhausted, "the node is full".into());
        rack.driver.script(Method::Publish, [Code::InvalidArgument.into(), full]);
        let gate = format!("--feature-gates=MutableCSINodeAllocatableCount={gate}");
        let _outrigger = rack.run(&[QUICK, "--retry-interval-max=200ms", &gate])?;
        rack.ask("v").await?;
        let message = "rpc error: code = ResourceExhausted desc = the node is full";
        let status = rack.fails("v", "attachError", message).await?["status"].take();
        assert_eq!(
            (&status["attached"], &status["attachError"]["errorCode"]),
            (&json!(false), &code)
        );
        assert!(status["attachError"]["time"].is_string());
        rack.driver.script(Method::Publish, [Answer::Normal]);
        rack.attached("v").await?;
    }
    Ok(())
}

#[tokio::test]
async fn what_is_missing_is_named_holds_nothing_and_is_noticed_when_it_comes() -> Result<()> {
    let rack = Rack::new().await?;
    let _outrigger = rack.run(&[NEVER])?;
    rack.attach("a", "late", "m", json!({})).await?;
    rack.fails("a", "attachError", &format!("PersistentVolume {} not found", rack.own("late")))
        .await?;
    rack.volume("late", json!({})).await?;
    let cause = format!("CSINode {} not found", rack.own("m"));
    let attachment = rack.fails("a", "attachError", &cause).await?;
    assert_eq!(attachment["metadata"]["finalizers"], json!(null));
    assert_eq!(attachment["status"]["attachError"]["errorCode"], json!(null));

    let nodes = "/apis/storage.k8s.io/v1/csinodes";
    let node = json!({"metadata": {"name": rack.own("m")}, "spec": {"drivers": []}});
    rack.api.create(nodes, node).await?;
    rack.fails("a", "attachError", "does not contain driver").await?;
    let drivers = json!({"spec": {"drivers": [{"name": rack.driver.name(), "nodeID": "i-2"}]}});
    rack.api.patch(&format!("{nodes}/{}", rack.own("m")), drivers).await?;
    rack.attached("a").await?;
    assert_eq!(rack.asked(Method::Publish, "late"), ["i-2"]);
    Ok(())
}

#[tokio::test]
async fn a_lagging_watch_causes_no_error() -> Result<()> {
    let rack = Rack::new().await?;
    let _outrigger = rack.run(&[NEVER])?;
    rack.gets("v").await?;
    rack.proxy.go_stale("persistentvolumes");
    rack.proxy.go_stale("csinodes");
    rack.volume("w", json!({})).await?;
    rack.register("m", "i-2").await?;
    rack.attach("w", "w", "m", json!({})).await?;
    rack.attached("w").await?;
    assert_eq!(rack.proxy.seen(STATUS).len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_volume_that_cannot_be_published_is_refused_with_the_cause() -> Result<()> {
    let rack = Rack::new().await?;
    rack.api.delete(&rack.volume_path("v")).await?;
    rack.volume("theirs", json!({"spec": {"csi": {"driver": "other.test"}}})).await?;
    rack.volume("mixed", json!({"spec": {"accessModes": ["ReadWriteOnce", "ReadOnlyMany"]}}))
        .await?;
    let _outrigger = rack.run(&[])?;
    for (name, cause) in [
        ("v", "is marked for deletion"),
        ("theirs", "is another driver's"),
        ("mixed", "ReadOnlyMany with ReadWriteOnce"),
    ] {
        rack.ask(name).await?;
        rack.fails(name, "attachError", cause).await?;
    }
    assert_eq!(rack.proxy.writes(), [STATUS; 3]);
    assert_eq!(rack.driver.all_calls().len(), 0);
    Ok(())
}

#[tokio::test]
async fn a_result_is_written_again_and_the_call_is_not_made_again() -> Result<()> {
    let rack = Rack::new().await?;
    rack.proxy.fail(STATUS, 2, Fault::Refuse(500));
    let _outrigger = rack.run(&[])?;
    rack.gets("v").await?;
    rack.proxy.fail(ATTACHMENT, 2, Fault::Refuse(500));
    rack.dismiss("v").await?;
    rack.detached("v").await?;
    assert_eq!(rack.driver.all_calls().len(), 2);
    Ok(())
}

#[tokio::test]
async fn trap_a_result_does_not_land_on_a_new_attachment_of_the_same_name() -> Result<()> {
    let rack = Rack::new().await?;
    rack.driver.hold(Method::Publish);
    let _outrigger = rack.run(&[])?;
    rack.ask("v").await?;
    rack.driver.receives(Method::Publish, 1).await?;
    rack.proxy.go_stale("volumeattachments");
    rack.force_out(&rack.attachment_path("v")).await?;
    rack.ask("v").await?;
    rack.driver.release(Method::Publish);
    assert_eq!(rack.attached("v").await?["metadata"]["finalizers"], json!([rack.finalizer()]));
    assert_eq!(rack.asked(Method::Publish, "v"), ["i-1", "i-1"]);
    Ok(())
}

#[tokio::test]
async fn a_finalizer_that_is_removed_during_the_call_is_put_back() -> Result<()> {
    let rack = Rack::new().await?;
    rack.driver.hold(Method::Publish);
    let _outrigger = rack.run(&[])?;
    rack.ask("v").await?;
    rack.driver.receives(Method::Publish, 1).await?;
    rack.change("v", held_by(&[])).await?;
    rack.driver.release(Method::Publish);
    assert_eq!(rack.attached("v").await?["metadata"]["finalizers"], json!([rack.finalizer()]));
    Ok(())
}

#[tokio::test]
async fn trap_a_stale_cache_does_not_repeat_a_publish() -> Result<()> {
    let rack = Rack::new().await?;
    rack.ask("v").await?;
    rack.proxy.go_stale("volumeattachments");
    let _outrigger = rack.run(&["--resync=50ms"])?;
    rack.attached("v").await?;
    rack.proxy.heal();
    rack.catches_up("w").await?;
    assert_eq!(rack.asked(Method::Publish, "v"), ["i-1"]);
    Ok(())
}

#[tokio::test]
async fn trap_an_error_write_does_not_defeat_the_pause_but_an_edit_ends_it() -> Result<()> {
    let rack = Rack::new().await?;
    rack.driver.script(Method::Publish, [Code::Internal.into(), Answer::Normal]);
    let _outrigger = rack.run(&[NEVER])?;
    rack.ask("v").await?;
    rack.fails("v", "attachError", "Internal").await?;
    rack.change("v", json!({"metadata": {"managedFields": [{}]}})).await?;
    rack.catches_up("w").await?;
    assert_eq!(rack.asked(Method::Publish, "v").len(), 1);

    rack.change("v", json!({"metadata": {"annotations": {"try": "again"}}})).await?;
    rack.attached("v").await.map(drop)
}

#[tokio::test]
async fn trap_a_long_message_is_cut_to_what_the_api_server_takes() -> Result<()> {
    let rack = Rack::new().await?;
    rack.driver.script(Method::Publish, [Answer::Fail(Code::ResourceExhausted, "é".repeat(1000))]);
    let _outrigger = rack.run(&[NEVER])?;
    rack.ask("v").await?;
    let attachment = rack.fails("v", "attachError", "ééé").await?;
    assert_eq!(attachment["status"]["attachError"]["errorCode"], 8);
    Ok(())
}

#[tokio::test]
async fn trap_calls_for_one_volume_never_overlap_and_others_go_ahead() -> Result<()> {
    let rack = Rack::new().await?;
    let outrigger = rack.run(&["--worker-threads=2"])?;
    rack.gets("v").await?;
    rack.driver.hold(Method::Unpublish);
    rack.dismiss("v").await?;
    rack.driver.receives(Method::Unpublish, 1).await?;
    let nodes = ["a", "b", "c", "d"];
    for node in nodes {
        rack.register(node, node).await?;
        rack.attach(node, "v", node, json!({})).await?;
        rack.waiting(&outrigger, node, "driver").await?;
    }
    rack.catches_up("w").await?;
    assert_eq!(rack.asked(Method::Publish, "v"), ["i-1"]);

    rack.driver.configure(|profile| profile.latency = Duration::from_millis(20));
    rack.driver.release(Method::Unpublish);
    for node in nodes {
        rack.attached(node).await?;
    }
    let calls: Vec<_> = rack.driver.all_calls().into_iter().filter(|c| c.volume == "v").collect();
    assert_eq!(calls.len(), 6);
    assert!(calls.windows(2).all(|pair| pair[0].ended.is_some_and(|end| end <= pair[1].at)));
    assert_eq!(rack.proxy.seen("get volumeattachments").len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_driver_that_cannot_publish_has_its_volumes_marked_attached() -> Result<()> {
    for controller in [None, Some(vec![ExpandVolume])] {
        let rack = Rack::with(Profile { controller, ..Profile::default() }).await?;
        let _outrigger = rack.command(&["csi-attacher"])?;
        rack.attach("a", "missing", "nowhere", json!({})).await?;
        rack.attached("a").await?;
        assert_eq!(rack.proxy.writes(), [STATUS]);
        assert_eq!(rack.proxy.seen("list csinodes").len() + rack.driver.all_calls().len(), 0);
    }
    Ok(())
}
