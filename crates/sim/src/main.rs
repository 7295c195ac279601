//! Runs seeds of the simulator, and prints the trace of the first that fails.

use std::{
    ops::RangeInclusive,
    panic,
    process::ExitCode,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use outrigger_sim::{Runner, SCENARIOS};

const USAGE: &str =
    "usage: outrigger-sim [--scenario NAME] [--seed N | --seeds COUNT | --seeds FIRST-LAST]";

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// For the panic hook, because a release build aborts without unwinding.
static SEED: AtomicU64 = AtomicU64::new(0);

struct Options {
    scenarios: Vec<(&'static str, Runner)>,
    seeds: RangeInclusive<u64>,
}

fn parse(mut arguments: impl Iterator<Item = String>) -> Result<Options, String> {
    let mut options = Options { scenarios: SCENARIOS.to_vec(), seeds: 1..=1000 };
    while let Some(flag) = arguments.next() {
        let value = arguments.next().unwrap_or_default();
        let number =
            |text: &str| text.parse().map_err(|_| format!("{flag} needs a number, not {text:?}"));
        match &*flag {
            "--seed" => options.seeds = number(&value)?..=number(&value)?,
            "--seeds" => {
                let (first, last) = value.split_once('-').unwrap_or(("1", &value));
                options.seeds = number(first)?..=number(last)?;
            }
            "--scenario" => options.scenarios.retain(|(name, _)| *name == value),
            _ => return Err(format!("unknown flag {flag}")),
        }
    }
    if options.scenarios.is_empty() {
        let names: Vec<_> = SCENARIOS.iter().map(|(name, _)| *name).collect();
        return Err(format!("--scenario takes one of: {}", names.join(", ")));
    }
    Ok(options)
}

fn main() -> ExitCode {
    let Options { scenarios, seeds } = match parse(std::env::args().skip(1)) {
        Ok(options) => options,
        Err(cause) => {
            eprintln!("{cause}\n{USAGE}");
            return ExitCode::from(2);
        }
    };
    panic::set_hook(Box::new(|panic| eprintln!("seed {} {panic}", SEED.load(Relaxed))));

    let mut has_failed = false;
    for (name, run) in scenarios {
        let mut passed = 0;
        for seed in seeds.clone() {
            SEED.store(seed, Relaxed);
            match run(seed) {
                Ok(()) => passed += 1,
                Err(failure) if std::mem::replace(&mut has_failed, true) => {
                    println!("seed {seed} failed: {}", failure.violation);
                }
                Err(failure) => println!("{failure}"),
            }
        }
        println!("{name}: {passed} of {} seeds passed", seeds.clone().count());
    }
    if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
