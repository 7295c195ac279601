//! The command line: upstream's flags in Go's syntax, for one sidecar or for several at once.

mod flags;
mod gates;
mod given;
mod roles;
mod settings;
mod syntax;
mod value;

use std::{ffi::OsString, path::Path};

use clap::{
    Command,
    error::{ContextKind, ErrorKind},
};
use outrigger_core::roles::Role;
pub use settings::{Endpoint, Settings};
use strum::IntoEnumIterator;

use self::given::Given;

pub enum Invocation {
    Run(Box<Settings>),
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
    fn all() -> impl Iterator<Item = Part> {
        Role::iter().map(Self::Role).chain([Self::Liveness])
    }

    fn role(self) -> Option<Role> {
        match self {
            Self::Role(role) => Some(role),
            Self::Liveness => None,
        }
    }

    /// The command that stands in for the container, and what it does.
    fn command(self) -> (&'static str, &'static str) {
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

    /// What comes before a flag's name to set it for this part alone.
    fn prefix(self) -> &'static str {
        match self {
            Self::Role(role) => role.into(),
            Self::Liveness => "livenessprobe",
        }
    }
}

const EXAMPLES: &str = "\
Examples:
  outrigger run --csi-address=/csi/csi.sock --leader-election
  outrigger run --csi-address=/csi/csi.sock --roles=resizer,modifier --modifier-timeout=1m
  outrigger csi-resizer -csi-address=/csi/csi.sock -v=2";

fn command() -> Command {
    let run = Command::new("run")
        .about("Run several roles in one process")
        .after_help("A flag applies to every role that has it. --ROLE-FLAG sets it for one role.")
        .args(flags::for_run());
    let sidecars = Part::all().map(|part| {
        let (name, about) = part.command();
        Command::new(name).about(about).args(flags::for_sidecar(part))
    });
    Command::new("outrigger")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help(EXAMPLES)
        .subcommand_required(true)
        .subcommand(run)
        .subcommands(sidecars)
}

pub fn parse(args: Vec<OsString>) -> Result<Invocation, Usage> {
    let args = args.into_iter().map(OsString::into_string).collect::<Result<Vec<_>, _>>();
    let mut args = args.map_err(|arg| Usage(format!("the argument {arg:?} is not UTF-8")))?;
    let root = command();

    // An image can stand in for a sidecar's by a link with the sidecar's name.
    let program = args.first().and_then(|path| Path::new(path).file_name()?.to_str());
    let program = program.unwrap_or_default().replace("volume-modifier-for-k8s", "volumemodifier");
    let is_sidecar = Part::all().any(|part| part.command().0 == program);
    args.splice(..args.len().min(1), is_sidecar.then_some(program));

    let name = args.first().cloned().unwrap_or_default();
    if let Some(subcommand) = root.find_subcommand(&name) {
        let flags = syntax::from_go(subcommand, args.split_off(1))?;
        args.extend(flags);
    }
    let matches = match root.try_get_matches_from(["outrigger".to_owned()].into_iter().chain(args))
    {
        Ok(matches) => matches,
        Err(error) if error.use_stderr() => return Err(explain(&error, &name)),
        Err(help) => return Ok(Invocation::Print(help.to_string())),
    };
    let matches = matches.subcommand().map_or(&matches, |(_, matches)| matches);
    let given = Given::new(matches, Part::all().find(|part| part.command().0 == name))?;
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
        (kind, _) => format!("{flag}: {kind}; see `outrigger --help`"),
    })
}

#[cfg(test)]
mod tests;
