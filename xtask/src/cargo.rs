//! Runs Cargo on this workspace.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub fn command() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    // `cargo run` sets these for us. ring's build script watches them, and would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

pub fn given_or_debug_outrigger(given: Option<PathBuf>) -> Result<PathBuf> {
    match given {
        Some(path) => path.canonicalize().with_context(|| path.display().to_string()),
        // With the whole workspace's features, so that it shares the dependencies that tests build.
        None => build(&["--workspace", "--bin=outrigger"]),
    }
}

/// Builds the one binary that `args` select, and gives its path.
pub fn build(args: &[&str]) -> Result<PathBuf> {
    let output = command()
        .args(["build", "--message-format=json-render-diagnostics"])
        .args(args)
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "the build failed");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let mut binaries =
        messages.map_while(Result::ok).filter_map(|m| m["executable"].as_str().map(Into::into));
    binaries.next().context("cargo built no binary")
}
