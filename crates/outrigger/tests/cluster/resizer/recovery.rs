//! Expansions that fail.

use super::*;

#[tokio::test]
async fn a_refused_size_can_be_lowered() -> Result<()> {
    for (code, stuck) in [
        (Code::OutOfRange, "ControllerResizeInfeasible"),
        (Code::Internal, "ControllerResizeInProgress"),
    ] {
        let lab = Lab::new().await?;
        lab.driver.script(Method::Expand, [code.into(), Answer::Normal]);
        let _outrigger = lab.run(&[NEVER])?;
        lab.request("c", "100Gi").await?;
        assert_has(&lab.event("c", "VolumeResizeFailed").await?, &format!("code = {code:?}"));
        let claim = lab.status("c", state(stuck, "100Gi")).await?;
        assert_eq!(conditions(&claim), ["ControllerResizeError", "Resizing"]);
        lab.request("c", "2Gi").await?;
        assert_eq!(conditions(&lab.reaches("c", "2Gi").await?), [""; 0]);
        assert_eq!(lab.sizes_asked("c"), [100., 2.]);
    }
    Ok(())
}

#[tokio::test]
async fn a_size_that_may_be_in_flight_is_finished_first() -> Result<()> {
    let lab = Lab::new().await?;
    lab.driver.script(Method::Expand, [Code::Unavailable.into(), Answer::Normal]);
    let _outrigger = lab.run(&[NEVER])?;
    lab.request("c", "5Gi").await?;
    lab.event("c", "VolumeResizeFailed").await?;
    assert_eq!(conditions(&lab.api.get(&lab.claim_path("c")).await?), ["Resizing"]);
    lab.request("c", "2Gi").await?;
    lab.reaches("c", "5Gi").await?;
    assert_eq!(lab.sizes_asked("c"), [5., 5.]);
    Ok(())
}

#[tokio::test]
async fn after_a_restart_the_allocated_size_counts_as_in_flight() -> Result<()> {
    let lab = Lab::new().await?;
    lab.request("c", "2Gi").await?;
    lab.set_status("c", state("ControllerResizeInProgress", "5Gi")).await?;
    let _outrigger = lab.run(&[])?;
    lab.reaches("c", "5Gi").await.map(drop)
}

#[tokio::test]
async fn an_infeasible_size_gets_one_prompt_retry_and_then_slow_ones() -> Result<()> {
    let lab = Lab::new().await?;
    lab.driver.script(Method::Expand, [Code::InvalidArgument.into()]);
    let _outrigger = lab.run(&[QUICK, "--retry-interval-max=2s"])?;
    lab.request("c", "9Gi").await?;
    let calls = lab.driver.receives(Method::Expand, 3).await?;
    assert!(calls[2].at - calls[1].at >= Duration::from_secs(2));
    Ok(())
}

#[tokio::test]
async fn trap_a_retry_from_infeasible_that_times_out_keeps_a_lower_request_out() -> Result<()> {
    let lab = Lab::new().await?;
    lab.driver.script(Method::Expand, [Code::OutOfRange.into(), Answer::Never, Answer::Normal]);
    let outrigger = lab.run(&[QUICK, "--timeout=1m"])?;
    lab.request("c", "5Gi").await?;
    lab.driver.receives(Method::Expand, 2).await?;
    lab.status("c", state("ControllerResizeInProgress", "5Gi")).await?;
    drop(outrigger);
    lab.request("c", "2Gi").await?;
    let _successor = lab.run(&[])?;
    lab.reaches("c", "5Gi").await.map(drop)
}

#[tokio::test]
async fn trap_a_reply_with_too_small_a_size_changes_no_size() -> Result<()> {
    for bytes in [0, -1, GI / 2, GI + 1] {
        let lab = Lab::new().await?;
        lab.driver.script(Method::Expand, [Answer::Size(bytes)]);
        let _outrigger = lab.run(&[NEVER])?;
        lab.request("c", "2Gi").await?;
        assert_has(&lab.event("c", "VolumeResizeFailed").await?, "the driver's reply is invalid");
        lab.reaches("c", "1Gi").await?;
        assert_eq!(lab.proxy.seen(VOLUME).len(), 0);
    }
    Ok(())
}

#[tokio::test]
async fn trap_only_a_changed_request_skips_the_back_off() -> Result<()> {
    let lab = Lab::new().await?;
    lab.driver.script(Method::Expand, [Code::Internal.into(), Answer::Normal]);
    let _outrigger = lab.run(&[NEVER, "--resync-period=20ms"])?;
    lab.request("c", "2Gi").await?;
    lab.event("c", "VolumeResizeFailed").await?;
    lab.edit("c", json!({"metadata": {"labels": {"a": "b"}}})).await?;
    lab.works("later").await?;
    assert_eq!(lab.sizes_asked("c"), [2.]);
    lab.request("c", "3Gi").await?;
    lab.reaches("c", "3Gi").await.map(drop)
}

#[tokio::test]
async fn trap_an_infeasible_node_resize_is_handed_back_only_after_a_pause() -> Result<()> {
    let lab = Lab::with(needs_node()).await?;
    let _outrigger = lab.run(&["--retry-interval-start=1s"])?;
    lab.request("c", "2Gi").await?;
    lab.event("c", "FileSystemResizeRequired").await?;
    let refused = Instant::now();
    lab.set_status("c", state("NodeResizeInfeasible", "2Gi")).await?;
    lab.status("c", state("NodeResizePending", "2Gi")).await?;
    assert!(refused.elapsed() >= Duration::from_secs(1));
    Ok(())
}

#[tokio::test]
async fn trap_a_new_claim_does_not_inherit_the_back_off_of_its_namesake() -> Result<()> {
    let lab = Lab::new().await?;
    lab.driver.script(Method::Expand, [Code::Internal.into(), Answer::Normal]);
    let _outrigger = lab.run(&[NEVER])?;
    lab.request("c", "2Gi").await?;
    lab.event("c", "VolumeResizeFailed").await?;
    // A relist shows the new claim in the old one's place, with no deletion in between.
    lab.proxy.go_stale("persistentvolumeclaims");
    for path in [lab.claim_path("c"), lab.volume_path("c")] {
        lab.api.patch(&path, json!({"metadata": {"finalizers": null}})).await?;
        lab.api.delete(&path).await?;
    }
    lab.claim("c").await?;
    lab.request("c", "2Gi").await?;
    lab.proxy.expire_watches();
    lab.reaches("c", "2Gi").await.map(drop)
}

#[tokio::test]
async fn after_a_successful_call_the_write_is_retried_and_not_the_call() -> Result<()> {
    let lab = Lab::new().await?;
    lab.proxy.fail(VOLUME, 1, Fault::Refuse(500));
    lab.proxy.fail(VOLUME, 1, Fault::LoseReply);
    lab.proxy.fail(CLAIM_STATUS, 2, Fault::LoseReply);
    let outrigger = lab.run(&[])?;
    lab.request("c", "2Gi").await?;
    lab.event("c", "VolumeResizeSuccessful").await?;
    assert_eq!(lab.warnings(outrigger, "c").await?, [""; 0]);
    assert_eq!(lab.sizes_asked("c"), [2.]);
    Ok(())
}

#[tokio::test]
async fn an_undecodable_object_is_reported_and_stops_no_other() -> Result<()> {
    let lab = Lab::new().await?;
    lab.claim("shapeless").await?;
    lab.request("c", "7777Gi").await?;
    lab.request("shapeless", "8888Gi").await?;
    lab.proxy.rewrite("7777Gi", "lots");
    lab.proxy.rewrite("\"8888Gi\"", "[]");
    let _outrigger = lab.run(&[])?;
    assert_has(&lab.event("c", "VolumeResizeFailed").await?, "requests.storage is \"lots\"");
    assert_has(&lab.event("shapeless", "VolumeResizeFailed").await?, "cannot be read");
    lab.works("later").await?;
    assert_eq!(lab.proxy.writes(), THREE_WRITES);
    Ok(())
}
