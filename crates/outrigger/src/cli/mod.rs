//! The command line: upstream's flags in Go's syntax, for one sidecar or for several at once.

mod flags;
mod gates;
mod given;
mod roles;
mod settings;
mod syntax;
mod value;
mod words;

use std::{ffi::OsString, path::Path};

use clap::{
    Command,
    error::{ContextKind, ErrorKind},
};
use outrigger_core::roles::Role;
pub use settings::{Endpoint, Settings};
use strum::IntoEnumIterator;

pub use words::{Word, for_run, words_of};

use self::given::{Environment, Given};
use crate::tools;

pub enum Invocation {
    Run(Box<Settings>),
    /// A command for people, with its name and its flags.
    Tool(clap::ArgMatches),
    /// Help or the version.
    Print(String),
}

/// What is wrong with the command line, and how to put it right.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(String);

/// What one upstream container did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Role(Role),
    Liveness,
}

impl Part {
    pub fn all() -> impl Iterator<Item = Part> {
        Role::iter().map(Self::Role).chain([Self::Liveness])
    }

    pub fn role(self) -> Option<Role> {
        match self {
            Self::Role(role) => Some(role),
            Self::Liveness => None,
        }
    }

    /// The command that stands in for the container, and what it does.
    pub fn command(self) -> (&'static str, &'static str) {
        match self {
            Self::Role(Role::Resizer) => ("csi-resizer", "Resize volumes and change their class"),
            Self::Role(Role::Modifier) => ("volumemodifier", "Modify volumes by annotation"),
            Self::Role(Role::Snapshotter) => ("csi-snapshotter", "Take and delete snapshots"),
            Self::Role(Role::SnapshotController) => {
                ("snapshot-controller", "Bind the cluster's snapshots to contents")
            }
            Self::Role(Role::Provisioner) => ("csi-provisioner", "Create and delete volumes"),
            Self::Role(Role::Attacher) => ("csi-attacher", "Attach and detach volumes"),
            Self::Liveness => ("livenessprobe", "Serve the driver's health over HTTP"),
        }
    }

    /// The part that a program of this name stands in for.
    pub fn of_program(path: &str) -> Option<Part> {
        let name = Path::new(path).file_name()?.to_str()?;
        let name = name.replace("volume-modifier-for-k8s", "volumemodifier");
        Self::all().find(|part| part.command().0 == name)
    }

    /// What comes before a flag's name to set it for this part alone.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Role(role) => role.into(),
            Self::Liveness => "livenessprobe",
        }
    }
}

const EXAMPLES: &str = "\
Examples:
  outrigger run --csi-address=/csi/csi.sock --leader-election
  outrigger csi-resizer -csi-address=/csi/csi.sock -v=2
  helm template my-driver ./chart | outrigger migrate --diff";

pub fn command() -> Command {
    let sidecars = Part::all().map(sidecar_command);
    root().subcommand(run_command()).subcommands(tools::commands()).subcommands(sidecars)
}

fn run_command() -> Command {
    Command::new("run")
        .about("Run several roles in one process")
        .after_help("A flag applies to every role that has it. --ROLE-FLAG sets it for one role.")
        .args(flags::for_run())
}

fn sidecar_command(part: Part) -> Command {
    let (name, about) = part.command();
    Command::new(name).about(about).args(flags::for_sidecar(part))
}

fn root() -> Command {
    Command::new("outrigger")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help(EXAMPLES)
        .subcommand_required(true)
}

pub fn parse(args: Vec<OsString>) -> Result<Invocation, Usage> {
    let args = args.into_iter().map(OsString::into_string).collect::<Result<Vec<_>, _>>();
    let mut args = args.map_err(|arg| Usage(format!("the argument {arg:?} is not UTF-8")))?;
    // An image can stand in for a sidecar's by a link with the sidecar's name.
    let sidecar = args.first().and_then(|path| Part::of_program(path));
    args.splice(..args.len().min(1), sidecar.map(|part| part.command().0.to_owned()));
    interpret(args, &|name| std::env::var(name).ok())
}

/// Reads a command and its flags as a process with that environment would.
pub fn interpret(mut args: Vec<String>, environment: Environment) -> Result<Invocation, Usage> {
    let name = args.first().cloned().unwrap_or_default();
    let sidecar = Part::all().find(|part| part.command().0 == name).map(sidecar_command);
    let (root, is_tool) = match sidecar.or_else(|| (name == "run").then(run_command)) {
        // Building the other commands too would be most of the time that `migrate` takes.
        Some(controller) => {
            let flags = syntax::from_go(&controller, args.split_off(1))?;
            args.extend(flags);
            (root().subcommand(controller), false)
        }
        None => (command(), true),
    };
    let matches = match root.try_get_matches_from(["outrigger".to_owned()].into_iter().chain(args))
    {
        Ok(matches) => matches,
        Err(error) if error.use_stderr() => return Err(explain(&error, &name)),
        Err(help) => return Ok(Invocation::Print(help.to_string())),
    };
    if is_tool {
        return Ok(Invocation::Tool(matches));
    }
    let matches = matches.subcommand().map_or(&matches, |(_, matches)| matches);
    let given = Given::new(matches, Part::of_program(&name), environment)?;
    if given.for_process("version")? {
        return Ok(Invocation::Print(format!("outrigger {}\n", env!("CARGO_PKG_VERSION"))));
    }
    Ok(Invocation::Run(Box::new(Settings::from(&given)?)))
}

/// Says in one line what clap would in several.
fn explain(error: &clap::Error, command: &str) -> Usage {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let flag = context(ContextKind::InvalidArg);
    let flag = flag.split([' ', '=', '[']).next().unwrap_or_default();
    let suggestion =
        context(ContextKind::SuggestedArg) + &context(ContextKind::SuggestedSubcommand);
    // The likeliest comes last.
    let suggestion = suggestion.rsplit(", ").next().unwrap_or_default();
    let advice = |help: &str| match suggestion {
        "" => format!("see `{help}`"),
        _ => format!("did you mean {suggestion}?"),
    };
    Usage(match (error.kind(), std::error::Error::source(error)) {
        (_, Some(cause)) => format!("{flag}={}: {cause}", context(ContextKind::InvalidValue)),
        (ErrorKind::UnknownArgument, _) if command.starts_with('-') => {
            format!("a command must come before {flag}, as in `outrigger run {flag}`")
        }
        (ErrorKind::UnknownArgument, _) => {
            format!("unknown flag {flag}; {}", advice(&format!("outrigger {command} --help")))
        }
        (ErrorKind::InvalidSubcommand, _) => {
            format!("unknown command {command:?}; {}", advice("outrigger --help"))
        }
        (ErrorKind::MissingSubcommand, _) => "no command was given; see `outrigger --help`".into(),
        (ErrorKind::InvalidValue, _) if !context(ContextKind::ValidValue).is_empty() => {
            format!("{flag}: choose from {}", context(ContextKind::ValidValue))
        }
        (kind, _) => format!("{flag}: {kind}; see `outrigger {command} --help`"),
    })
}

#[cfg(test)]
mod launch_tests;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
