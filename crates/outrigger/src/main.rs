//! One small process in place of a CSI driver's controller sidecars.

mod cli;
mod http;
mod logs;
mod metrics;
mod nap;
mod runtime;
mod tools;

use std::{io::Write, process::ExitCode};

use cli::Invocation;

/// The work is many small allocations, which cost glibc's allocator a sixth of all CPU time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let (message, code) = match cli::parse(std::env::args_os().collect()) {
        Ok(Invocation::Print(text)) => {
            // A reader that has gone, such as `head`, is no reason to panic.
            _ = write!(std::io::stdout(), "{text}");
            return ExitCode::SUCCESS;
        }
        Ok(Invocation::Run(settings)) => {
            logs::install(settings.logging);
            match runtime::run(*settings) {
                Ok(()) => return ExitCode::SUCCESS,
                Err(error) => (error.to_string(), 1),
            }
        }
        Ok(Invocation::Tool(matches)) => match tools::run(&matches) {
            Ok(code) => return code,
            Err(error) => (error.to_string(), 1),
        },
        Err(usage) => (usage.to_string(), 2),
    };
    _ = writeln!(std::io::stderr(), "outrigger: {}", logs::one_line(&message));
    ExitCode::from(code)
}
