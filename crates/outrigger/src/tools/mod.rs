//! The commands that people run: they do one thing, print it, and end.

mod migrate;

use std::{io::Write, process::ExitCode};

use clap::{Arg, ArgMatches, Command, value_parser};
use clap_complete::Shell;

use crate::cli;

type Error = Box<dyn std::error::Error + Send + Sync>;

pub fn commands() -> impl Iterator<Item = Command> {
    let completions = Command::new("completions")
        .about("Print a shell's completion script")
        .after_help("Example:\n  source <(outrigger completions bash)")
        .arg(Arg::new("SHELL").required(true).value_parser(value_parser!(Shell)));
    [migrate::command(), completions].into_iter()
}

pub fn run(matches: &ArgMatches) -> Result<ExitCode, Error> {
    match matches.subcommand() {
        Some(("migrate", flags)) => migrate::run(flags),
        Some(("completions", flags)) => complete(flags),
        _ => Err("no such command".into()),
    }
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
