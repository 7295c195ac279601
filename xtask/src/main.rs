//! `cargo xtask`: the tests, the demo, the benchmark and the soak.

mod bench;
mod cargo;
mod demo;
mod soak;

use std::{ffi::OsString, os::unix::process::CommandExt};

use anyhow::Result;
use clap::Parser;

/// More than the cores, because the cluster tests mostly wait.
const TEST_THREADS: &str = "12";

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every test of the workspace
    Test {
        /// Passed on to `cargo test`
        #[arg(allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Show outrigger at work on a real control plane
    Demo(demo::Options),
    /// Measure outrigger, and upstream's sidecars beside it
    Bench(bench::Options),
    /// Run three replicas under faults, and check that nothing is lost or leaked
    Soak(soak::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Task::parse() {
        Task::Test { .. } => test(),
        Task::Demo(options) => demo::run(options).await,
        Task::Bench(options) => bench::run(options).await,
        Task::Soak(options) => soak::run(options).await,
    }
}

fn test() -> Result<()> {
    let threads = std::env::var_os("RUST_TEST_THREADS").unwrap_or(TEST_THREADS.into());
    // Taken raw, because clap drops a leading `--`.
    let args = std::env::args_os().skip(2);
    let mut command = cargo::command();
    Err(command.args(["test", "--workspace"]).args(args).env("RUST_TEST_THREADS", threads).exec())?
}
