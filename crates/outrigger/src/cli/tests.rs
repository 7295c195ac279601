use std::time::Duration;

use outrigger_core::engine::Rate;

use super::{value::Value, *};

fn parse_line(line: &str) -> Result<Invocation, Usage> {
    parse(line.split(' ').map(OsString::from).collect())
}

fn settings(line: &str) -> Settings {
    match parse_line(line) {
        Ok(Invocation::Run(settings)) => *settings,
        Ok(_) => panic!("{line} runs nothing"),
        Err(error) => panic!("{line}: {error}"),
    }
}

#[test]
fn go_spellings_all_mean_the_same() {
    for flags in
        ["-timeout=90s", "--timeout 1m30s", "-timeout 1.5m", "--timeout=1s -timeout=90s --"]
    {
        let resizer = settings(&format!("outrigger csi-resizer {flags}")).resizer.resizer.unwrap();
        assert_eq!(resizer.timeout, Duration::from_secs(90), "{flags}");
    }
    for (flag, on) in
        [("-leader-election", true), ("--leader-election=T", true), ("-leader-election=0", false)]
    {
        assert_eq!(
            settings(&format!("outrigger run {flag} -v 2")).elections.is_empty(),
            !on,
            "{flag}"
        );
    }
}

#[test]
fn integers_are_read_as_go_reads_them() {
    for (text, expected) in
        [("10", 10), ("-1", -1), ("0", 0), ("0664", 436), ("0x10", 16), ("1_000", 1000)]
    {
        assert_eq!(i64::parse(text), Ok(expected));
    }
    for text in ["", "1.0", "09", "0x", "0x-1", "--1", "ten"] {
        assert!(i64::parse(text).is_err(), "{text}");
    }
}

#[test]
fn the_program_name_picks_the_sidecar() {
    assert_eq!(settings("/csi-resizer -v=2").roles, [Role::Resizer]);
    assert_eq!(settings("/bin/volume-modifier-for-k8s").roles, [Role::Modifier]);
    assert_eq!(settings("livenessprobe").endpoints[0].address.to_string(), "0.0.0.0:9808");
}

#[test]
fn a_role_prefix_beats_the_shared_flag_in_either_order() {
    let line = "outrigger run --roles=modifier,resizer --modifier-timeout=1m --timeout=20s";
    let resizer = settings(line).resizer;
    assert_eq!(
        [resizer.resizer, resizer.modifier].map(|role| role.unwrap().timeout.as_secs()),
        [20, 60]
    );
}

#[test]
fn annotations_are_served_only_when_the_modifier_is_named() {
    assert_eq!(settings("outrigger run").resizer.modifier, None);
}

#[test]
fn there_is_no_rate_limit_unless_one_is_asked_for() {
    let rate =
        |flags| settings(&format!("outrigger csi-resizer {flags}")).resizer.resizer.unwrap().rate;
    let limit = |millis, burst| Some(Rate { interval: Duration::from_millis(millis), burst });
    assert_eq!(rate("-v=0"), None);
    assert_eq!(rate("--kube-api-qps -1"), None);
    assert_eq!(rate("--kube-api-qps=20"), limit(50, 10));
    assert_eq!(rate("--kube-api-burst=3"), limit(200, 3));
}

#[test]
fn repeated_feature_gates_add_up() {
    let gates =
        "--feature-gates=AllAlpha=true,WatchList=true --feature-gates=VolumeAttributesClass=false";
    let options = settings(&format!("outrigger csi-resizer {gates}")).resizer.options;
    assert_eq!(
        (options.recovery, options.classes, options.pre_resize_annotation),
        (true, false, true)
    );
}

#[test]
fn each_mistake_is_named_with_its_fix() {
    for (line, expected) in [
        ("run --timeot=1s", "unknown flag --timeot; did you mean --timeout?"),
        ("run --time=1s", "unknown flag --time"),
        ("run --timeout=10", "--timeout=10: expected a duration such as"),
        ("run --timeout=1d", "expected a duration"),
        ("run --timeout=-1s", "expected a duration"),
        ("run --timeout=", "expected a duration"),
        ("run --timeout", "--timeout needs a value"),
        ("run --workers=0", "--workers=0: expected more than zero"),
        ("run --leader-election=yes", "--leader-election=yes: expected true or false"),
        ("run --csi-address=tcp://localhost:1", "expected a Unix socket, as /absolute/path"),
        ("run --csi-address=csi.sock", "expected a Unix socket"),
        ("run --roles=resize", "unknown role \"resize\"; choose from resizer, modifier,"),
        (
            "run --modifier-timeout=1s",
            "is for the modifier role, which is not run; add it to --roles",
        ),
        ("run --roles=modifier --extra-modify-metadata", "is for the resizer role"),
        ("run --csi-address=/a --resizer-csi-address=/b", "--csi-address differs between roles"),
        ("run --feature-gates=Topolog=true", "unknown gate Topolog; choose from"),
        ("run --feature-gates=AnnotateFsResize", "expected NAME=BOOL"),
        ("run --http-endpoint=8080", "expected HOST:PORT or :PORT"),
        ("run --http-endpoint=:1 --metrics-address=:2", "exclude each other"),
        ("run --leader-election --leader-election-renew-deadline=20s", "the Lease's timings must"),
        ("run --logtostderr=false", "logs go only to standard error"),
        ("run -- -v=2", "unexpected argument \"-v=2\""),
        ("livenessprobe --http-endpoint=:1 --health-port=2", "exclude each other"),
        ("livenessprobe --kubeconfig=x", "unknown flag --kubeconfig"),
        ("csi-resiser", "unknown command \"csi-resiser\"; did you mean csi-resizer?"),
        ("--csi-address=/a", "a command must come before --csi-address"),
    ] {
        let error = parse_line(&format!("outrigger {line}")).err().expect(line).to_string();
        assert!(error.contains(expected), "{line}: {error}");
    }
}

#[test]
fn trap_a_value_after_a_switch_is_not_dropped_with_the_flags_behind_it() {
    let error = parse_line("outrigger csi-resizer --leader-election false -v=2").err().unwrap();
    assert_eq!(error.to_string(), "unexpected argument \"false\"; write --leader-election=false");
}

#[test]
fn every_flag_with_an_effect_is_documented() {
    command().debug_assert();
    let page = include_str!("../../../../docs/flags.md");
    for flag in flags::FLAGS.iter().filter(|flag| !flag.help.is_empty()) {
        assert!(page.contains(&format!("`--{}`", flag.name)), "--{}", flag.name);
    }
}
