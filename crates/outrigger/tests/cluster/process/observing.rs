//! Health checks, metrics and logs.

use std::{
    fs::File,
    path::Path,
    process::{Command, Output},
};

use outrigger_testkit::free_port;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::*;

async fn answers(address: &str, path: &str, status: u16) -> Result<String> {
    eventually(&format!("{status} from {path}"), async || {
        let (actual, body) = http_get(address, path).await?;
        ensure!(actual == status, "{actual} {body}");
        Ok(body)
    })
    .await
}

#[tokio::test]
async fn trap_healthz_reflects_the_driver_alone() -> Result<()> {
    let lab = Lab::new().await?;
    lab.proxy.cut();
    let probe = ["livenessprobe", "--http-endpoint=127.0.0.1:0", &lab.driver.flag()];
    for outrigger in [lab.run(&[ELECT])?, lab.spawn(Path::new(OUTRIGGER), &probe)?] {
        let address = outrigger.address().await?;
        lab.driver.restart(|profile| profile.is_ready = true)?;
        assert_eq!(answers(&address, "/healthz", 200).await?, "ok");
        lab.driver.configure(|profile| profile.is_ready = false);
        assert_has(&answers(&address, "/healthz", 500).await?, "not ready");
        lab.driver.stop();
        assert_has(&answers(&address, "/healthz", 500).await?, "No such file");
    }
    Ok(())
}

#[tokio::test]
async fn a_taken_port_is_waited_for_while_the_work_goes_on() -> Result<()> {
    let lab = Lab::new().await?;
    let address = format!("127.0.0.1:{}", free_port()?);
    let squatter = TcpListener::bind(&address).await?;
    let outrigger = lab.run(&[&format!("--http-endpoint={address}")])?;
    outrigger.logs(&["Cannot listen", &address, "anti-affinity"]).await?;
    lab.works("work").await?;
    drop(squatter);
    answers(&address, "/metrics", 200).await?;
    assert_eq!(outrigger.lines(&["Cannot listen"]).len(), 1);
    Ok(())
}

#[tokio::test]
async fn each_role_can_keep_its_old_port() -> Result<()> {
    let lab = Lab::new().await?;
    let [resizer, modifier] = [free_port()?, free_port()?].map(|port| format!("127.0.0.1:{port}"));
    let _outrigger = lab.run(&[
        &format!("--resizer-http-endpoint={resizer}"),
        &format!("--modifier-metrics-address={modifier}"),
        "--modifier-http-endpoint=",
        "--modifier-metrics-path=/other",
    ])?;
    lab.works("work").await?;
    assert_has(&answers(&resizer, "/metrics", 200).await?, "ControllerExpandVolume");
    assert!(!answers(&modifier, "/other", 200).await?.contains("ControllerExpandVolume"));
    answers(&modifier, "/healthz", 404).await?;
    answers(&resizer, "/healthz/leader-election", 404).await.map(drop)
}

#[tokio::test]
async fn metrics_have_upstreams_names_and_pass_promtool() -> Result<()> {
    let lab = Lab::new().await?;
    let leader = lab.leader(LONG_LEASE).await?;
    lab.works("work").await?;
    lab.driver.script(Method::Expand, [Code::Internal.into()]);
    lab.request("c", "2Gi").await?;
    leader.shows(r#"outrigger_waiting_objects{reason="retry",role="resizer"} 1"#).await?;
    leader.shows(r#"leader_election_master_status{name=""} 1"#).await?;
    let driver = lab.driver.name();
    leader.shows(&format!(r#"workqueue_depth{{name="{driver}-pvc"}} 0"#)).await?;
    let method = "/csi.v1.Controller/ControllerExpandVolume";
    let labels = format!(r#"driver_name="{driver}",grpc_status_code="OK",method_name="{method}""#);
    let bucket = format!(r#"csi_sidecar_operations_seconds_bucket{{{labels},le="600"}} 1"#);
    leader.shows(&bucket).await?;

    let metrics = answers(&leader.address().await?, "/metrics", 200).await?;
    assert_has(&metrics, "\nprocess_start_time_seconds ");
    let file = File::open(lab.scratch.write("metrics", metrics)?)?;
    let Output { status, stderr, .. } = Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(file)
        .output()
        .context("promtool must be on PATH; Debian has it in the package prometheus")?;
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    Ok(())
}

#[tokio::test]
async fn slow_and_oversized_requests_are_cut_off() -> Result<()> {
    let lab = Lab::new().await?;
    let leader = lab.leader(SHORT_LEASE).await?;
    let address = leader.address().await?;
    let mut slow = Vec::new();
    for _ in 0..200 {
        slow.push(TcpStream::connect(&address).await?);
        _ = slow.last_mut().context("no stream")?.write_all(b"GET /metrics HTTP/1.1\r\n").await;
    }
    assert_eq!(http_get(&address, "/healthz").await?.0, 200);
    let oversized = http_get(&address, &"/x".repeat(1 << 20)).await;
    assert!(oversized.is_err() || matches!(oversized, Ok((414 | 431, _))));
    for mut stream in slow {
        let mut rest = Vec::new();
        let closed = tokio::time::timeout(Duration::from_secs(60), stream.read_to_end(&mut rest));
        assert!(closed.await.is_ok(), "the connection is still open");
    }
    assert_eq!(leader.lines(&["Lost the Lease"]), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn the_default_log_tells_of_each_change_and_is_quiet_when_idle() -> Result<()> {
    let lab = Lab::new().await?;
    let flags = [LONG_LEASE, &["--v=0", "--logging-format=json", "--resync-period=50ms"]].concat();
    let outrigger = lab.run(&flags)?;
    outrigger.logs(&["became leader"]).await?;
    let started = outrigger.lines(&[]).len();
    lab.works("work").await?;
    lab.renewals(2).await?;
    let lines = outrigger.lines(&[]).split_off(started);
    let story = lines.iter().map(|line| Ok(text(&serde_json::from_str::<Value>(line)?["reason"])));
    assert_eq!(story.collect::<Result<Vec<_>>>()?, ["Resizing", "VolumeResizeSuccessful"]);
    Ok(())
}
