//! The demo, run as a newcomer runs it.

use std::{net::TcpStream, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use outrigger_testkit::{Process, Scratch, Signal, eventually};
use serde_json::Value;

const XTASK: &str = env!("CARGO_BIN_EXE_xtask");

#[tokio::test]
async fn the_demo_ends_in_one_cloud_call_and_ctrl_c_leaves_nothing() -> Result<()> {
    // This run also does the build, which may take longer than `eventually` waits.
    let output = Command::new(XTASK).arg("demo").output()?;
    let text = String::from_utf8(output.stdout)?;
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    assert!(text.contains("changes the volume: 2Gi, iops=16000"), "{text}");
    assert!(text.contains("2 driver calls, 1 cloud call."), "{text}");
    assert!(text.contains(r#"The restored volume holds "Monday"."#), "{text}");
    assert!(text.contains(r#"holds "Friday", and its snapshot "Monday""#), "{text}");

    let scratch = Scratch::new()?;
    let demo = Process::spawn(Path::new(XTASK), &["demo", "--keep"], scratch.join("log"))?;
    let kubeconfig = eventually("a kubeconfig", async || {
        let log = demo.log();
        let path = log.lines().find_map(|line| Some(line.split_once("KUBECONFIG=")?.1.to_owned()));
        path.context(log)
    })
    .await?;
    let config: Value = serde_json::from_slice(&std::fs::read(&kubeconfig)?)?;
    let server = config["clusters"][0]["cluster"]["server"].as_str().context("no server")?;
    let address = server.trim_start_matches("https://");
    TcpStream::connect(address)?;

    demo.signal(Signal::INT)?;
    eventually("everything to be gone", async || {
        ensure!(TcpStream::connect(address).is_err() && !Path::new(&kubeconfig).exists());
        Ok(())
    })
    .await
}
