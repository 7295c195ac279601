//! `outrigger migrate`, from its input to its output.

mod forms;
mod merging;

use std::process::Command;

use outrigger_testkit::{Outcome, merge};
use serde_json::{Value, json};

const BEFORE: &str = include_str!("before.yaml");
const AFTER: &str = include_str!("after.yaml");

fn run(input: impl AsRef<[u8]>, args: &[&str]) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_outrigger"));
    command.args(["migrate", "--image=registry.example/outrigger:1"]).args(args);
    Outcome::of(&mut command, input.as_ref()).unwrap()
}

/// Also shows that a second run changes nothing more.
#[track_caller]
fn migrate(input: impl AsRef<[u8]>, args: &[&str]) -> Outcome {
    let outcome = run(input, args);
    assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
    assert_eq!(run(&outcome.stdout, args).stdout, outcome.stdout);
    outcome
}

#[track_caller]
fn assert_refuses(input: impl AsRef<[u8]>, args: &[&str], words: &[&str]) {
    let Outcome { code, stdout, stderr } = run(input, args);
    assert_eq!((code, &*stdout, stderr.lines().count()), (Some(1), "", 1), "{words:?}: {stderr}");
    assert!(words.iter().all(|word| stderr.contains(word)), "{words:?} are not in {stderr}");
}

fn objects(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

/// A sidecar of this name and image, changed by `patch`.
fn sidecar(name: &str, patch: Value) -> Value {
    let mounts = json!([{"name": "socket", "mountPath": "/run/csi"}]);
    merge(json!({"name": name, "image": format!("sig/{name}:v1"), "volumeMounts": mounts}), patch)
}

fn pod(containers: impl Into<Value>) -> Value {
    let spec = json!({"serviceAccountName": "disks", "containers": containers.into()});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": "n"}, "spec": spec})
}

/// The containers that these become.
#[track_caller]
fn merged(containers: impl Into<Value>, args: &[&str]) -> Value {
    let output = migrate(format!("---\n{}", pod(containers)), args).stdout;
    objects(&output)[0]["spec"]["containers"].take()
}

#[test]
fn the_sidecars_become_one_container_and_no_other_line_changes() {
    let outcome = migrate(BEFORE, &[]);
    assert_eq!(outcome.stdout, AFTER);
    assert!(outcome.stderr.starts_with("Deployment disks: merged provisioner, resizer, probe\n"));
    assert!(outcome.stderr.contains("port http-endpoint of resizer is now http-endpo-8081"));
}

#[test]
fn a_swap_changes_only_images_and_can_be_merged_later() {
    let swapped = migrate(BEFORE, &["--swap"]).stdout;
    let changed = swapped.lines().zip(BEFORE.lines()).filter(|(new, old)| new != old);
    let expected = ["csi-provisioner # pinned", "csi-resizer", "livenessprobe"]
        .map(|rest| format!("          image: registry.example/outrigger:1-{rest}"));
    assert_eq!(changed.map(|(new, _)| new).collect::<Vec<_>>(), expected);
    assert_eq!(migrate(swapped, &[]).stdout, AFTER);
}

#[test]
fn a_diff_shows_the_change_and_is_empty_without_one() {
    let diff = run(BEFORE, &["--diff"]).stdout;
    assert!(diff.starts_with("--- stdin\n+++ stdin\n@@ "), "{diff}");
    assert!(
        diff.contains("\n-        - name: resizer\n")
            && diff.contains("\n+        - name: outrigger\n")
    );
    let second = run(AFTER, &["--diff"]);
    assert_eq!((&*second.stdout, second.stderr.starts_with("Nothing changed")), ("", true));
}

#[test]
fn every_shell_has_completions_with_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_outrigger"));
        let script = Outcome::of(command.args(["completions", shell]), b"").unwrap().stdout;
        assert!(script.contains("csi-address") && script.contains("swap"), "{shell}");
    }
}
