use super::*;

#[tokio::test]
async fn trap_a_publish_that_timed_out_is_undone() -> Result<()> {
    let rack = Rack::new().await?;
    rack.driver.script(Method::Publish, [Answer::Lost]);
    let _outrigger = rack.run(&[NEVER, "--timeout=2s"])?;
    rack.ask("v").await?;
    rack.fails("v", "attachError", "DeadlineExceeded").await?;
    assert_eq!(rack.driver.nodes_of("v"), ["i-1"]);
    rack.dismiss("v").await?;
    rack.detached("v").await?;
    assert_eq!(rack.driver.nodes_of("v"), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn trap_only_ok_releases_the_finalizer() -> Result<()> {
    let rack = Rack::new().await?;
    let _outrigger = rack.run(&[QUICK, "--retry-interval-max=100ms"])?;
    rack.gets("v").await?;
    rack.driver.script(Method::Unpublish, [Code::InvalidArgument.into(), Code::NotFound.into()]);
    rack.dismiss("v").await?;
    rack.driver.receives(Method::Unpublish, 3).await?;
    let status = rack.fails("v", "detachError", "code = NotFound").await?["status"].take();
    assert_eq!(status["attached"], true);
    assert_eq!(status["detachError"]["errorCode"], json!(null));
    rack.driver.script(Method::Unpublish, [Answer::Normal]);
    rack.detached("v").await
}

#[tokio::test]
async fn trap_without_the_csinode_the_recorded_id_is_used_and_never_an_empty_one() -> Result<()> {
    let rack = Rack::new().await?;
    let mut first = rack.run(&[])?;
    rack.gets("v").await?;
    rack.catches_up("w").await?;
    first.stop().await?;
    rack.unregister().await?;
    rack.change("w", json!({"metadata": {"annotations": {NODE_ID: ""}}})).await?;
    rack.dismiss("v").await?;
    rack.dismiss("w").await?;
    let _second = rack.run(&[])?;
    rack.detached("v").await?;
    rack.fails("w", "detachError", "not found").await?;
    assert_eq!(rack.asked(Method::Unpublish, "v"), ["i-1"]);
    assert_eq!(rack.asked(Method::Unpublish, "w"), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn trap_a_replaced_node_is_reported_and_later_detached_under_both_ids() -> Result<()> {
    let rack = Rack::new().await?;
    let outrigger = rack.run(&[])?;
    rack.gets("v").await?;
    rack.replace_node("i-2").await?;
    outrigger.logs(&["NodeReplaced", "i-1", "i-2"]).await?;
    outrigger.shows(r#"outrigger_waiting_objects{reason="node",role="attacher"} 1"#).await?;
    assert_eq!(rack.attached("v").await?["metadata"]["annotations"], json!({NODE_ID: "i-1"}));
    assert_eq!(rack.driver.all_calls().len(), 1);

    rack.dismiss("v").await?;
    rack.detached("v").await?;
    assert_eq!(rack.asked(Method::Unpublish, "v"), ["i-1", "i-2"]);
    Ok(())
}

#[tokio::test]
async fn an_old_id_that_the_driver_refuses_can_be_struck_off() -> Result<()> {
    let rack = Rack::new().await?;
    rack.driver.script(Method::Unpublish, [Code::NotFound.into(), Answer::Normal]);
    let outrigger = rack.run(&[NEVER])?;
    rack.gets("v").await?;
    rack.replace_node("i-2").await?;
    outrigger.logs(&["NodeReplaced"]).await?;
    rack.dismiss("v").await?;
    rack.fails("v", "detachError", r#""i-1" is an earlier ID of the node"#).await?;
    rack.change("v", json!({"metadata": {"annotations": {NODE_ID: null}}})).await?;
    rack.detached("v").await?;
    assert_eq!(rack.asked(Method::Unpublish, "v"), ["i-1", "i-2"]);
    Ok(())
}

#[tokio::test]
async fn trap_every_id_that_was_published_to_is_remembered() -> Result<()> {
    let rack = Rack::new().await?;
    let failure = || Answer::from(Code::Internal);
    rack.driver.script(Method::Publish, [failure(), failure(), Answer::Normal]);
    let mut first = rack.run(&[NEVER])?;
    rack.ask("v").await?;
    for (calls, id) in [(1, "i-2"), (2, "i-3")] {
        rack.driver.receives(Method::Publish, calls).await?;
        rack.replace_node(id).await?;
    }
    assert_eq!(rack.attached("v").await?["metadata"]["annotations"][NODE_ID], "i-1");
    first.stop().await?;

    rack.unregister().await?;
    rack.dismiss("v").await?;
    let _second = rack.run(&[])?;
    rack.detached("v").await?;
    assert_eq!(rack.asked(Method::Unpublish, "v"), ["i-1", "i-2", "i-3"]);
    Ok(())
}

#[tokio::test]
async fn trap_the_finalizer_goes_before_the_status_and_others_are_kept() -> Result<()> {
    let rack = Rack::new().await?;
    rack.driver.hold(Method::Unpublish);
    let _outrigger = rack.run(&[])?;
    rack.attach("v", "v", "n", held_by(&[OTHER, "example.com/brief"])).await?;
    rack.attached("v").await?;
    rack.dismiss("v").await?;
    rack.driver.receives(Method::Unpublish, 1).await?;
    rack.proxy.go_stale("volumeattachments");
    rack.change("v", held_by(&[OTHER, &rack.finalizer()])).await?;
    rack.driver.release(Method::Unpublish);

    let attachment = rack.shows("v", json!({"attached": false})).await?;
    assert_eq!(attachment["status"], json!({"attached": false}));
    assert_eq!(attachment["metadata"]["finalizers"], json!([OTHER]));
    assert_eq!(rack.proxy.writes()[3..], [ATTACHMENT, ATTACHMENT, STATUS]);
    rack.proxy.heal();
    rack.catches_up("w").await?;
    assert_eq!(rack.asked(Method::Unpublish, "v"), ["i-1"]);
    Ok(())
}

#[tokio::test]
async fn a_stale_view_of_the_old_attachment_does_not_detach_the_new_one() -> Result<()> {
    let rack = Rack::new().await?;
    let outrigger = rack.run(&["--worker-threads=1"])?;
    rack.gets("v").await?;
    rack.driver.hold(Method::Publish);
    rack.volume("w", json!({})).await?;
    rack.ask("w").await?;
    rack.driver.receives(Method::Publish, 2).await?;
    rack.dismiss("v").await?;
    outrigger.shows(r#"outrigger_waiting_objects{reason="worker",role="attacher"} 1"#).await?;

    rack.proxy.go_stale("volumeattachments");
    rack.change("v", held_by(&[])).await?;
    rack.ask("v").await?;
    rack.driver.release(Method::Publish);
    rack.attached("v").await?;
    assert_eq!(rack.asked(Method::Unpublish, "v"), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn trap_a_missing_volume_or_secret_is_reported_and_never_taken_as_detached() -> Result<()> {
    let rack = Rack::new().await?;
    let secret = rack.secret("s", "hunter2").await?;
    rack.volume("w", json!({"spec": {"csi": {"controllerPublishSecretRef": secret}}})).await?;
    let mut first = rack.run(&[])?;
    rack.gets("v").await?;
    rack.gets("w").await?;
    first.stop().await?;
    rack.force_out(&rack.volume_path("v")).await?;
    rack.api.delete(&rack.path("secrets", "s")).await?;

    let _second = rack.run(&[QUICK, "--retry-interval-max=200ms"])?;
    for (name, cause) in [("v", "not found"), ("w", "cannot use the Secret")] {
        rack.dismiss(name).await?;
        assert_eq!(rack.fails(name, "detachError", cause).await?["status"]["attached"], true);
    }
    assert_eq!(rack.driver.calls(Method::Unpublish).len(), 0);
    rack.secret("s", "hunter2").await?;
    rack.detached("w").await
}

#[tokio::test]
async fn a_terminating_attachment_without_our_finalizer_gets_no_call() -> Result<()> {
    let rack = Rack::new().await?;
    rack.attach("v", "v", "n", held_by(&[OTHER])).await?;
    rack.dismiss("v").await?;
    let _outrigger = rack.run(&[])?;
    rack.catches_up("w").await?;
    assert_eq!((rack.driver.all_calls().len(), rack.proxy.writes().len()), (1, 3));
    Ok(())
}
