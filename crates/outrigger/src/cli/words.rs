//! Several sidecars' flags, respelled as one `run` command line.

use std::{collections::BTreeMap, fmt};

use super::{Part, Usage, flags, sidecar_command, syntax};

/// Flags whose repeats add up. Of any other, the last counts.
const CUMULATIVE: [&str; 3] = ["feature-gates", "leader-election-labels", "vmodule"];
/// Flags that would make the probe listen too, if they were shared.
const LISTENERS: [&str; 2] = ["http-endpoint", "metrics-address"];

/// One flag as it was given.
#[derive(Clone, Debug, PartialEq)]
pub struct Word {
    pub name: String,
    /// `None` for a bare switch.
    pub value: Option<String>,
}

impl Word {
    pub fn new(name: &str, value: &str) -> Self {
        Self { name: name.into(), value: Some(value.into()) }
    }

    pub fn text(&self) -> &str {
        self.value.as_deref().unwrap_or("true")
    }
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "--{}", self.name)?;
        self.value.iter().try_for_each(|value| write!(f, "={value}"))
    }
}

/// The flags that count among a sidecar's arguments. They are not checked.
pub fn words_of(part: Part, args: Vec<String>) -> Result<Vec<Word>, Usage> {
    let mut words: Vec<Word> = Vec::new();
    for arg in syntax::from_go(&sidecar_command(part), args)? {
        let flag = arg.strip_prefix("--").unwrap_or(&arg);
        let word = match flag.split_once('=') {
            Some((name, value)) => Word::new(name, value),
            None => Word { name: flag.into(), value: None },
        };
        words.retain(|earlier| earlier.name != word.name || CUMULATIVE.contains(&&*word.name));
        words.push(word);
    }
    Ok(words)
}

/// Gives each part exactly its own flags. One that all its owners agree on is written once.
pub fn for_run(parts: &BTreeMap<Part, Vec<Word>>) -> Vec<Word> {
    let roles: Vec<&str> = parts.keys().filter_map(|part| part.role()).map(Into::into).collect();
    let texts = |words: &[Word], name: &str| -> Vec<String> {
        words.iter().filter(|word| word.name == name).map(|word| word.text().into()).collect()
    };
    let (mut shared, mut own) = (vec![Word::new("roles", &roles.join(","))], Vec::new());
    for (part, words) in parts {
        for word in words {
            let name = &*word.name;
            let has_flag = |part: Part| flags::of(part).any(|flag| flag.name == name);
            let mut owners: Vec<_> = parts.iter().filter(|(part, _)| has_flag(**part)).collect();
            // There is one log, so a part that says nothing of it has no objection.
            owners.retain(|(_, other)| name != "v" || !texts(other, name).is_empty());
            let agree = owners.iter().all(|(_, other)| texts(other, name) == texts(words, name));
            if !agree || LISTENERS.contains(&name) {
                own.push(Word { name: format!("{}-{name}", part.prefix()), ..word.clone() });
            } else if owners.first().is_none_or(|(first, _)| *first == part) {
                shared.push(word.clone());
            }
        }
    }
    [shared, own].concat()
}
