//! `outrigger migrate`: rewrites a driver's manifests to use outrigger.

mod container;
mod environment;
mod flags;
mod journal;
mod manifest;
mod outline;
mod pod;
mod sidecar;
mod yaml;

use std::{
    io::{IsTerminal, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use serde_json::Value;

use self::{manifest::Manifest, pod::Workload};
use super::{Error, print, text};
use crate::logs::one_line;

const EXAMPLES: &str = "\
Examples:
  helm template my-driver ./chart | outrigger migrate --image=registry.example/outrigger:1 --diff
  outrigger migrate --swap controller.yaml rbac.yaml > migrated.yaml";

struct Options {
    image: String,
    swap: bool,
    /// The names of containers to leave as they are.
    keep: Vec<String>,
}

/// Why a container cannot be merged safely.
struct Refusal {
    container: String,
    reason: String,
}

pub fn command() -> Command {
    let switch = |name, help| Arg::new(name).long(name).action(ArgAction::SetTrue).help(help);
    Command::new("migrate")
        .about("Rewrite a driver's manifests to use outrigger")
        .after_help(EXAMPLES)
        .args([
            Arg::new("FILE")
                .action(ArgAction::Append)
                .value_parser(value_parser!(PathBuf))
                .default_value("-")
                .help("YAML or JSON; - is standard input"),
            Arg::new("image")
                .long("image")
                .value_name("IMAGE")
                .value_parser(sidecar::check_image)
                .default_value(concat!("outrigger:", env!("CARGO_PKG_VERSION")))
                .help("outrigger's image"),
            Arg::new("keep")
                .long("keep")
                .value_name("CONTAINER")
                .action(ArgAction::Append)
                .value_delimiter(',')
                .help("Leave the containers of this name as they are"),
            switch("swap", "Keep the containers, and change only their images"),
            switch("diff", "Print the change in place of the result"),
        ])
}

pub fn run(flags: &ArgMatches) -> Result<ExitCode, Error> {
    let options = Options {
        image: flags.get_one("image").cloned().unwrap_or_default(),
        swap: flags.get_flag("swap"),
        keep: flags.get_many("keep").into_iter().flatten().cloned().collect(),
    };
    if options.swap && options.image.contains('@') {
        return Err("--swap uses a tag for each sidecar; give --image without a digest".into());
    }
    let paths = flags.get_many::<PathBuf>("FILE").into_iter().flatten();
    let manifests = paths.map(|path| Manifest::read(path)).collect::<Result<Vec<_>, _>>()?;

    let mut notes = Vec::new();
    let results = migrate(&manifests, &options, &mut notes)?;
    let output = match flags.get_flag("diff") {
        true => manifests.iter().zip(&results).map(|(old, new)| diff(old, new)).collect(),
        false => manifest::join(results)?,
    };
    for line in notes.iter().flat_map(|note| note.lines()) {
        _ = writeln!(std::io::stderr(), "{}", one_line(line));
    }
    print(&output)?;
    Ok(ExitCode::SUCCESS)
}

/// The new text of each manifest.
fn migrate(
    manifests: &[Manifest],
    options: &Options,
    notes: &mut Vec<String>,
) -> Result<Vec<String>, Error> {
    let objects = || manifests.iter().flat_map(Manifest::objects).map(|(_, object)| object);
    let workloads: Vec<_> = objects().filter_map(Workload::of).collect();
    let is_found = |name: &&String| workloads.iter().any(|workload| workload.has_container(name));
    if let Some(name) = options.keep.iter().find(|name| !is_found(name)) {
        return Err(format!("--keep={name}: no container in the input has that name").into());
    }
    let is_rbac = |object: &&Value| text(&object["kind"]).contains("Role");
    let mut known: Vec<Value> = objects().filter(is_rbac).cloned().collect();
    let mut results = Vec::new();
    for manifest in manifests {
        let (mut edits, mut additions) = (Vec::new(), Vec::new());
        for (place, object) in manifest.objects() {
            let Some(workload) = Workload::of(object) else { continue };
            let change = workload.migrate(options).map_err(|Refusal { container, reason }| {
                format!(
                    "{}: {workload}, container {container}: {reason}. Nothing was written; \
                     --keep={container} leaves that container as it is",
                    manifest.name
                )
            })?;
            let mut remarks = change.notes;
            let grant = change.journal.and_then(|journal| journal.grant(&workload, &known));
            if let Some((objects, note)) = grant {
                remarks.push(note);
                known.extend(objects.clone());
                additions.extend(objects);
            }
            notes.extend(remarks.iter().map(|note| format!("{workload}: {note}")));
            edits.extend(change.edits.into_iter().map(|edit| place.of(edit)));
        }
        results.push(manifest.rewrite(&edits, &additions, notes)?);
    }
    if manifests.iter().zip(&results).all(|(manifest, result)| manifest.text == *result) {
        notes.push(
            "Nothing changed: no pod in the input has a controller sidecar to replace".into(),
        );
    }
    Ok(results)
}

fn diff(old: &Manifest, new: &str) -> String {
    let diff = similar::TextDiff::from_lines(old.text.as_str(), new);
    let diff = diff.unified_diff().header(&old.name, &old.name).to_string();
    match std::io::stdout().is_terminal() {
        true => diff.lines().map(|line| one_line(line).into_owned() + "\n").collect(),
        false => diff,
    }
}
