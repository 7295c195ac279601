//! What holds for every command line.

use std::time::Duration;

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use super::{value::Value, *};

/// Right for some flag, at the edge of a type, or hostile.
const VALUES: &[&str] = &[
    "",
    "0",
    "1",
    "-1",
    "33",
    "true",
    "1ns",
    "5s",
    "2562047h",
    "9999999999h",
    "1e-320",
    "1e308",
    "9223372036854775807",
    "/a",
    ":1",
    "a:b",
    "a=1",
    "AllAlpha=true",
    "json",
    "é",
    "a\nb",
    "\x1b[2J",
];

fn outcome(command: &str, flags: impl IntoIterator<Item = String>) -> Result<Invocation, Usage> {
    let args = ["outrigger".into(), command.into()].into_iter().chain(flags);
    parse(args.map(OsString::from).collect())
}

fn flag_of(part: Part) -> impl Strategy<Value = &'static str> {
    select(flags::of(part).map(|flag| flag.name).collect::<Vec<_>>())
}

/// A sidecar, and some of its flags with any values.
fn command_line() -> impl Strategy<Value = (Part, Vec<(&'static str, &'static str)>)> {
    let flags = |part| (Just(part), vec((flag_of(part), select(VALUES)), 1..3));
    select(Part::all().collect::<Vec<_>>()).prop_flat_map(flags)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_value_is_taken_or_refused_by_its_flags_name((part, flags) in command_line()) {
        let args = flags.iter().map(|(name, value)| format!("--{name}={value}"));
        if let Err(error) = outcome(part.command().0, args) {
            let error = error.to_string();
            prop_assert!(flags.iter().any(|(name, _)| error.contains(name)), "{error}");
        }
    }

    #[test]
    fn the_last_value_counts_however_each_is_spelled(
        given in vec((1..1000usize, select(&["-", "--"][..]), select(&["=", " "][..])), 1..4),
    ) {
        let line = given.iter().map(|(count, dashes, joint)| format!("{dashes}workers{joint}{count}"));
        let args = line.flat_map(|flag| flag.split(' ').map(String::from).collect::<Vec<_>>());
        let Ok(Invocation::Run(settings)) = outcome("csi-resizer", args) else { panic!("refused") };
        let workers = settings.resizer.resizer.map(|tuning| tuning.workers);
        prop_assert_eq!(workers, given.last().map(|(count, ..)| *count));
    }

    #[test]
    fn an_integer_reads_the_same_in_every_base(number: i64) {
        let (sign, n) = (if number < 0 { "-" } else { "" }, number.unsigned_abs());
        for digits in [format!("{n}"), format!("{n:#X}"), format!("{n:#o}"), format!("0{n:o}"), format!("{n:#b}")] {
            prop_assert_eq!(i64::parse(&format!("{sign}{digits}")), Ok(number));
        }
    }

    #[test]
    fn a_duration_is_the_sum_of_its_parts(
        parts in vec((0..10_000u64, select(&[("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)][..])), 1..4),
    ) {
        let text: String = parts.iter().map(|(count, (unit, _))| format!("{count}{unit}")).collect();
        let millis = parts.iter().map(|(count, (_, millis))| count * millis).sum();
        prop_assert_eq!(Duration::parse(&text), Ok(Duration::from_millis(millis)));
    }
}
