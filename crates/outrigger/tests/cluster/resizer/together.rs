//! One edit that asks for two things.

use futures_util::future::try_join_all;

use super::*;

fn ebs() -> Profile {
    Profile { cloud: Some(Cloud::EBS), ..Profile::default() }
}

#[tokio::test]
async fn trap_size_and_class_share_their_writes_and_one_cloud_change() -> Result<()> {
    let lab = Lab::with(ebs()).await?;
    let fast = lab.class("fast").await?;
    let outrigger = lab.run(&[NEVER])?;
    lab.edit("c", merge(sized("2Gi"), in_class(&fast))).await?;
    lab.settles_in("c", &fast).await?;
    lab.reaches("c", "2Gi").await?;
    let changes = lab.driver.cloud_changes();
    assert_eq!((changes.len(), changes[0].bytes, changes[0].parameters.len()), (1, 2 * GI, 1));
    assert_eq!(lab.proxy.writes(), THREE_WRITES);
    assert_eq!(lab.warnings(outrigger, "c").await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn size_and_annotations_share_their_writes_and_one_cloud_change() -> Result<()> {
    let lab = Lab::with(ebs()).await?;
    let _outrigger = lab.run(&[NEVER])?;
    lab.edit("c", merge(sized("2Gi"), lab.annotated("type", "io2"))).await?;
    lab.reaches("c", "2Gi").await?;
    assert_eq!(lab.driver.attributes("c")["type"], "io2");
    assert_eq!(lab.proxy.writes(), THREE_WRITES);
    Ok(())
}

async fn a_batch_all_merges(flags: &[&str]) -> Result<()> {
    let lab = Lab::with(ebs()).await?;
    let edit = merge(sized("2Gi"), in_class(&lab.class("fast").await?));
    let names: Vec<_> = (0..50).map(|index| format!("c{index}")).collect();
    try_join_all(names.iter().map(|name| lab.claim(name))).await?;
    let _outrigger = lab.run(&[&[NEVER], flags].concat())?;
    try_join_all(names.iter().map(|name| lab.edit(name, edit.clone()))).await?;
    for name in &names {
        lab.settles_in(name, &lab.own("fast")).await?;
        lab.reaches(name, "2Gi").await?;
    }
    assert_eq!((lab.driver.cloud_changes().len(), lab.driver.all_calls().len()), (50, 100));
    assert_eq!(lab.proxy.writes().len(), 150);
    Ok(())
}

#[tokio::test]
async fn a_batch_of_fifty_all_merges() -> Result<()> {
    a_batch_all_merges(&[]).await
}

#[tokio::test]
async fn a_batch_of_fifty_all_merges_at_five_requests_a_second() -> Result<()> {
    let started = Instant::now();
    a_batch_all_merges(&["--kube-api-qps=5"]).await?;
    assert!(started.elapsed() >= Duration::from_secs(140 / 5), "the limit was not kept");
    Ok(())
}

#[tokio::test]
async fn a_driver_that_aborts_overlapping_calls_gets_them_one_at_a_time() -> Result<()> {
    let lab = Lab::with(Profile { is_exclusive: true, ..Profile::default() }).await?;
    let fast = lab.class("fast").await?;
    let both = [Method::Expand, Method::Modify];
    both.into_iter().for_each(|method| lab.driver.hold(method));
    let outrigger = lab.run(&[NEVER])?;
    lab.edit("c", merge(sized("2Gi"), in_class(&fast))).await?;
    for method in both {
        lab.driver.receives(method, 1).await?;
    }
    both.into_iter().for_each(|method| lab.driver.release(method));
    lab.settles_in("c", &fast).await?;
    lab.reaches("c", "2Gi").await?;
    assert_eq!(lab.driver.all_calls().len(), 3);
    assert_eq!(lab.proxy.writes(), THREE_WRITES);
    assert_eq!(lab.warnings(outrigger, "c").await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn trap_a_rejected_class_does_not_hold_back_its_partner() -> Result<()> {
    let lab = Lab::with(ebs()).await?;
    let invalid = lab.class("invalid").await?;
    let _outrigger = lab.run(&[QUICK])?;
    lab.edit("c", merge(sized("2Gi"), in_class(&invalid))).await?;
    let claim = lab.reaches("c", "2Gi").await?;
    assert_eq!(claim["status"]["modifyVolumeStatus"]["status"], "Infeasible");
    assert_eq!(lab.types_asked(Method::Modify), ["invalid"]);
    Ok(())
}

#[tokio::test]
async fn trap_a_size_above_the_target_is_trusted() -> Result<()> {
    let lab = Lab::new().await?;
    lab.driver.add_volume("c", 9 * GI)?;
    let _outrigger = lab.run(&[])?;
    lab.request("c", "2Gi").await?;
    lab.reaches("c", "9Gi").await?;
    lab.volume_has("c", "9Gi").await.map(drop)
}

#[tokio::test]
async fn workers_bound_the_calls_of_a_quick_driver_too() -> Result<()> {
    let lab =
        Lab::with(Profile { latency: Duration::from_millis(20), ..Profile::default() }).await?;
    let names = Vec::from_iter((0..30).map(|number| format!("c{number}")));
    for name in &names {
        lab.claim(name).await?;
        lab.request(name, "2Gi").await?;
    }
    let _outrigger = lab.run(&["--workers=2"])?;
    for name in &names {
        lab.reaches(name, "2Gi").await?;
    }
    let calls = lab.driver.calls(Method::Expand);
    let running = |at| calls.iter().filter(|call| call.at <= at && Some(at) < call.ended).count();
    assert!(calls.iter().all(|call| running(call.at) <= 2));
    Ok(())
}

#[tokio::test]
async fn workers_bound_the_claims_that_are_calling() -> Result<()> {
    let lab = Lab::new().await?;
    lab.driver.hold(Method::Expand);
    for name in ["x", "y", "z"] {
        lab.claim(name).await?;
        lab.request(name, "2Gi").await?;
    }
    let outrigger = lab.run(&["--workers=2"])?;
    lab.driver.receives(Method::Expand, 2).await?;
    outrigger.shows(r#"outrigger_waiting_objects{reason="worker",role="resizer"} 1"#).await?;
    assert_eq!(lab.driver.all_calls().len(), 2);
    lab.driver.release(Method::Expand);
    lab.driver.receives(Method::Expand, 3).await.map(drop)
}
