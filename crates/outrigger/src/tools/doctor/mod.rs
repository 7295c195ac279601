//! `outrigger doctor`: checks all that a command line would need, and changes nothing.

mod cluster;
mod host;
mod permissions;

use std::process::ExitCode;

use clap::{Arg, ArgMatches, Command};
use outrigger_core::{csi::Driver, engine::Needs, roles::Role};

use super::{
    Error, capable_driver, print,
    terminal::{BAD, DOUBTFUL, GOOD, PLAIN, paint, table},
};
use crate::cli::{self, Invocation, Part, Settings};

const EXAMPLES: &str = "\
Examples:
  kubectl exec deploy/my-controller -c outrigger -- /outrigger doctor
  outrigger doctor --csi-address=/csi/csi.sock --leader-election --kubeconfig=FILE";

#[derive(Clone, Copy, PartialEq)]
enum Grade {
    Ok,
    /// Only a part of the work would suffer.
    Warn,
    Fail,
}

#[derive(Default)]
struct Findings {
    rows: Vec<(Grade, String, String)>,
    fixes: Vec<String>,
}

impl Findings {
    fn ok(&mut self, check: impl ToString, detail: impl ToString) {
        self.note(Grade::Ok, check, detail);
    }

    fn note(&mut self, grade: Grade, check: impl ToString, detail: impl ToString) {
        self.rows.push((grade, check.to_string(), detail.to_string()));
    }

    fn fix(&mut self, fix: impl ToString) {
        let fix = fix.to_string();
        if !self.fixes.contains(&fix) {
            self.fixes.push(fix);
        }
    }

    fn fail(&mut self, check: impl ToString, detail: impl ToString, fix: impl ToString) {
        self.note(Grade::Fail, check, detail);
        self.fix(fix);
    }

    fn render(&self) -> String {
        let rows = self.rows.iter().map(|(grade, check, detail)| {
            let (style, word) = match grade {
                Grade::Ok => (GOOD, "ok"),
                Grade::Warn => (DOUBTFUL, "warn"),
                Grade::Fail => (BAD, "FAIL"),
            };
            [(style, word.into()), (PLAIN, check.clone()), (PLAIN, detail.clone())]
        });
        let fixes = self.fixes.iter().flat_map(|fix| [""].into_iter().chain(fix.lines()));
        fixes.fold(table(&rows.collect::<Vec<_>>()), |text, line| text + &paint(PLAIN, line) + "\n")
    }
}

pub fn command() -> Command {
    let flags = Arg::new("FLAGS").num_args(0..).allow_hyphen_values(true).trailing_var_arg(true);
    Command::new("doctor")
        .about("Check the driver, permissions, APIs, ports and Leases that `run` would need")
        .after_help(EXAMPLES)
        .arg(
            flags.help(
                "Those of `run`, or a sidecar's command and flags [default: this container's]",
            ),
        )
}

pub async fn run(matches: &ArgMatches) -> Result<ExitCode, Error> {
    let mut findings = Findings::default();
    let args = matches.get_many("FLAGS").into_iter().flatten().cloned().collect();
    match settings(args) {
        Err(cause) => findings.note(Grade::Fail, "flags", cause),
        Ok((settings, grade, source)) => {
            findings.note(grade, "flags", source);
            let driver = host::check_driver(&settings, &mut findings).await;
            let roles = check_roles(&settings, driver.as_ref(), &mut findings);
            host::check_ports(&settings, &mut findings).await;
            if !settings.roles.is_empty() {
                cluster::check(&settings, driver.as_ref(), &roles, &mut findings).await;
            }
        }
    }
    print(&findings.render())?;
    let has_failed = findings.rows.iter().any(|(grade, ..)| *grade == Grade::Fail);
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// What the flags come to, and whose they are.
fn settings(mut args: Vec<String>) -> Result<(Settings, Grade, &'static str), String> {
    if let Some(running) = args.is_empty().then(running_settings).flatten() {
        return Ok((running, Grade::Ok, "those of the outrigger in this container"));
    }
    let (grade, source) = match args.is_empty() {
        true => (Grade::Warn, "the defaults, since none are given and process 1 is not outrigger"),
        false => (Grade::Ok, "accepted"),
    };
    if args.first().is_none_or(|first| first != "run" && Part::of_program(first).is_none()) {
        args.insert(0, "run".into());
    }
    match cli::interpret(args, &|name| std::env::var(name).ok()).map_err(|e| e.to_string())? {
        Invocation::Run(settings) => Ok((*settings, grade, source)),
        _ => Err("with these flags, outrigger prints something and ends".into()),
    }
}

/// A container's own program is its first process.
fn running_settings() -> Option<Settings> {
    let args = procfs::process::Process::new(1).ok()?.cmdline().ok()?;
    args.first().filter(|path| path.ends_with("outrigger") || Part::of_program(path).is_some())?;
    match cli::parse(args.into_iter().map(Into::into).collect()) {
        Ok(Invocation::Run(settings)) => Some(*settings),
        _ => None,
    }
}

/// The roles that would run. Without a driver to ask, that is all of them.
fn check_roles(
    settings: &Settings,
    driver: Option<&Driver>,
    findings: &mut Findings,
) -> Vec<(Role, Needs)> {
    let (assumed, mut running) = (capable_driver(""), Vec::new());
    for assignment in settings.assignments() {
        let role = assignment.role();
        match assignment.needs(driver.unwrap_or(&assumed)) {
            Ok(needs) => running.push((role, needs)),
            Err(cause) if settings.names_roles => findings.fail(
                role,
                format!("would not run: {cause}"),
                format!("Enable what the {role} needs in the driver, or take it out of --roles."),
            ),
            Err(cause) => findings.ok(role, format!("not run: {cause}")),
        }
    }
    if running.is_empty() && !settings.names_roles {
        let fix = "Point --csi-address at the driver's controller service, and not at a node's.";
        findings.fail("roles", "the driver has work for none", fix);
    }
    running
}
