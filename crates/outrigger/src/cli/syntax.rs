//! Go's flag syntax, rewritten into clap's.

use clap::Command;

use super::Usage;

/// Spells every flag `--name` or `--name=value`.
pub fn from_go(command: &Command, args: Vec<String>) -> Result<Vec<String>, Usage> {
    let mut rewritten: Vec<String> = Vec::new();
    let mut args = args.into_iter();
    while let Some(arg) = args.next() {
        let flag = arg.strip_prefix("--").or(arg.strip_prefix('-')).filter(|flag| !flag.is_empty());
        let Some(flag) = flag else {
            let Some(stray) = (if arg == "--" { args.next() } else { Some(arg) }) else { break };
            // Go stops at such an argument and silently drops every flag after it.
            return Err(Usage(match rewritten.last().filter(|last| !last.contains('=')) {
                Some(switch) => format!("unexpected argument {stray:?}; write {switch}={stray}"),
                None => format!("unexpected argument {stray:?}; flags are written --name=value"),
            }));
        };
        let needs_value = command
            .get_arguments()
            .any(|known| known.get_long() == Some(flag) && !known.is_require_equals_set());
        rewritten.push(match flag {
            "h" => "--help".to_owned(),
            _ if needs_value => {
                let missing = || Usage(format!("--{flag} needs a value; write --{flag}=VALUE"));
                format!("--{flag}={}", args.next().ok_or_else(missing)?)
            }
            _ => format!("--{flag}"),
        });
    }
    Ok(rewritten)
}
