//! A running outrigger, or an upstream sidecar, seen from outside.

use std::{
    ops::{Deref, DerefMut},
    process::ExitStatus,
};

use anyhow::{Context, Result, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{Process, Signal, eventually};

/// Prints the end of its log when dropped, which the test harness shows if the test failed.
pub struct Sidecar {
    pub process: Process,
    pub is_quiet: bool,
}

impl Sidecar {
    /// The log lines that have all these texts.
    pub fn lines(&self, texts: &[&str]) -> Vec<String> {
        let log = self.log();
        log.lines()
            .filter(|line| texts.iter().all(|text| line.contains(text)))
            .map(Into::into)
            .collect()
    }

    /// Waits for a log line that has all these texts.
    pub async fn logs(&self, texts: &[&str]) -> Result<String> {
        eventually(&format!("a log line with {texts:?}"), async || {
            self.lines(texts).pop().context("none")
        })
        .await
    }

    pub async fn exit(&mut self) -> Result<ExitStatus> {
        eventually("the process to end", async || self.exit_status()?.context("it is running"))
            .await
    }

    /// Sends SIGTERM, and expects a clean exit. All events have then been sent.
    pub async fn stop(&mut self) -> Result<()> {
        self.signal(Signal::TERM)?;
        let status = self.exit().await?;
        ensure!(status.success(), "it ended with {status}");
        Ok(())
    }

    /// The address of its last HTTP listener.
    pub async fn address(&self) -> Result<String> {
        let line = self.logs(&["Serving HTTP"]).await?;
        Ok(line.split('"').nth(3).context("no address")?.to_owned())
    }

    /// Waits until `/metrics` has this line.
    pub async fn shows(&self, line: &str) -> Result<()> {
        let address = self.address().await?;
        eventually(&format!("the metric {line}"), async || {
            let (_, metrics) = http_get(&address, "/metrics").await?;
            let ours =
                metrics.lines().filter(|l| l.starts_with("outrigger_") && !l.ends_with(" 0"));
            ensure!(metrics.lines().any(|other| other == line), "{:#?}", ours.collect::<Vec<_>>());
            Ok(())
        })
        .await
    }
}

/// The status code and the body.
pub async fn http_get(address: &str, path: &str) -> Result<(u16, String)> {
    http(address, &format!("GET {path}"), "").await
}

pub(crate) async fn http(address: &str, line: &str, body: &str) -> Result<(u16, String)> {
    let request = format!("{line} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(request.as_bytes()).await?;
    let mut response = String::new();
    stream.read_to_string(&mut response).await?;
    let (head, body) = response.split_once("\r\n\r\n").context("no response")?;
    Ok((head.split(' ').nth(1).unwrap_or_default().parse()?, body.to_owned()))
}

impl Deref for Sidecar {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Sidecar {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        if !self.is_quiet {
            let lines = self.lines(&[]);
            println!("--- log ---\n{}", lines[lines.len().saturating_sub(60)..].join("\n"));
        }
    }
}
