//! The commands that people run: they do one thing, print it, and end.

mod doctor;
mod explain;
mod leadership;
mod migrate;
mod terminal;

use std::{io::Write, process::ExitCode};

use clap::{Arg, ArgMatches, Command, value_parser};
use clap_complete::Shell;

use outrigger_core::csi::{Capability, Driver};
use strum::IntoEnumIterator;

use crate::cli;

type Error = Box<dyn std::error::Error + Send + Sync>;

pub fn commands() -> impl Iterator<Item = Command> {
    let completions = Command::new("completions")
        .about("Print a shell's completion script")
        .after_help("Example:\n  source <(outrigger completions bash)")
        .arg(Arg::new("SHELL").required(true).value_parser(value_parser!(Shell)));
    [migrate::command(), doctor::command(), explain::command(), completions].into_iter()
}

pub fn run(matches: &ArgMatches) -> Result<ExitCode, Error> {
    match matches.subcommand() {
        Some(("migrate", flags)) => migrate::run(flags),
        Some(("doctor", flags)) => block_on(doctor::run(flags)),
        Some(("explain", flags)) => block_on(explain::run(flags)),
        Some(("completions", flags)) => complete(flags),
        _ => Err("no such command".into()),
    }
}

fn block_on(command: impl Future<Output = Result<ExitCode, Error>>) -> Result<ExitCode, Error> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

/// Stands in for a driver that cannot be asked what it can do.
fn capable_driver(name: &str) -> Driver {
    Driver { name: name.into(), capabilities: Capability::iter().collect() }
}

fn complete(flags: &ArgMatches) -> Result<ExitCode, Error> {
    let mut script = Vec::new();
    if let Some(&shell) = flags.get_one::<Shell>("SHELL") {
        clap_complete::generate(shell, &mut cli::command(), "outrigger", &mut script);
    }
    print(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}

/// A reader that has gone, such as `head`, is no error. A full disk is.
fn print(text: &str) -> Result<(), Error> {
    let mut out = std::io::stdout();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write the output: {error}").into())
        }
        _ => Ok(()),
    }
}

/// The items of what should be a list. An absent list has none.
fn items(list: &serde_json::Value) -> &[serde_json::Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// What should be a string. An absent one is empty.
fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}
