//! `outrigger explain`: why a claim, volume, snapshot or attachment is where it is.

mod advice;
mod facts;
mod journal;
mod output;
mod question;
mod rehearsal;
mod survey;

use std::{io::Write, path::PathBuf, process::ExitCode};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use outrigger_core::views::Kind;
use outrigger_kube::Client;

use self::{output::Explanation, question::Question, survey::Survey};
use super::{Error, print};
use crate::logs::one_line;

const EXAMPLES: &str = "\
Examples:
  outrigger explain pvc/data -n shop
  outrigger explain -A
  kubectl outrigger explain volumeattachment/csi-0f3a -o json";

/// What can be explained, with kubectl's short name for it.
const KINDS: [(Kind, &str); 5] = [
    (Kind::Claim, "pvc"),
    (Kind::Volume, "pv"),
    (Kind::Snapshot, "vs"),
    (Kind::SnapshotContent, "vsc"),
    (Kind::Attachment, "va"),
];

pub fn command() -> Command {
    let option = |name, value, help| Arg::new(name).long(name).value_name(value).help(help);
    Command::new("explain")
        .about("Say why a claim, volume, snapshot or attachment is stuck, and what to do")
        .after_help(EXAMPLES)
        .args([
            Arg::new("KIND/NAME").num_args(0..=2).help(
                "pvc, pv, volumesnapshot or volumeattachment; with no name, all that is stuck",
            ),
            option("namespace", "NAME", "[default: the context's]").short('n'),
            Arg::new("all-namespaces")
                .long("all-namespaces")
                .short('A')
                .action(ArgAction::SetTrue)
                .help("List what is stuck in every namespace"),
            option("context", "NAME", "The kubeconfig's context to use"),
            option("kubeconfig", "FILE", "[default: $KUBECONFIG, or ~/.kube/config]")
                .value_parser(value_parser!(PathBuf)),
            option("output", "FORMAT", "How to print").short('o').value_parser(["text", "json"]),
            Arg::new("FLAGS").last(true).num_args(0..).help(
                "Flags of `run` to plan with, where the controller's gates or roles are not the defaults",
            ),
        ])
}

pub async fn run(flags: &ArgMatches) -> Result<ExitCode, Error> {
    let words =
        |name| flags.get_many::<String>(name).into_iter().flatten().cloned().collect::<Vec<_>>();
    let (kind, name) = question::target(&words("KIND/NAME").join("/"))?;
    let mut settings = rehearsal::settings(words("FLAGS"))?;
    let kubeconfig = flags.get_one::<PathBuf>("kubeconfig").map(PathBuf::as_path);
    let (client, usual) =
        Client::like_kubectl(kubeconfig, flags.get_one("context").cloned()).await?;
    let namespace: String = flags.get_one("namespace").cloned().unwrap_or(usual);
    let question = Question::new(kind, name, &namespace, flags.get_flag("all-namespaces"))?;

    let mut survey = Survey::new(client, &namespace);
    let facts = facts::gather(&mut survey).await?;
    rehearsal::include_groups(&mut settings, &survey);
    let concerned: Vec<_> = facts.values().filter(|one| question.concerns(one, &facts)).collect();
    let drivers = concerned.iter().map(|facts| facts.driver.as_str()).collect();
    let verdicts = rehearsal::run(&settings, drivers, &facts, &mut survey).await?;
    let (leases, is_partial) = (survey.leases().await?, survey.is_partial());
    let orphans = match &question {
        Question::Stuck { namespace, .. } => journal::orphans(&survey, namespace.as_deref()),
        Question::About(_) => Vec::new(),
    };
    for warning in survey.gaps().chain(orphans) {
        _ = writeln!(std::io::stderr(), "warning: {}", one_line(&warning));
    }
    // Taking a large cluster apart again would be much of the time.
    std::mem::forget(survey);

    let explain = |one| Explanation::of(one, &facts, &verdicts, &leases, is_partial);
    let others =
        concerned.into_iter().filter(|one| question != Question::About(one.subject.clone()));
    let mut stuck: Vec<_> = others.map(explain).filter(Explanation::is_stuck).collect();
    stuck.sort_by_key(|explanation| explanation.since);

    let is_json = flags.get_one::<String>("output").is_some_and(|format| format == "json");
    print(&match question {
        Question::About(subject) => {
            let doubt = if is_partial { ", or may not be read" } else { "" };
            let found = facts.get(&subject).ok_or(format!("{subject} does not exist{doubt}"))?;
            let mut explanation = explain(found);
            explanation.related = stuck;
            if is_json { output::json(&explanation)? } else { explanation.render() }
        }
        Question::Stuck { .. } if is_json => output::json(&serde_json::json!({"items": stuck}))?,
        Question::Stuck { namespace, .. } => output::list(&stuck, namespace.as_deref()),
    })?;
    Ok(ExitCode::SUCCESS)
}
