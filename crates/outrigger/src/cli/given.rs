//! Finds a flag's value for one part: its own, else the shared one, else its default.

use clap::ArgMatches;
use outrigger_core::roles::Role;
use strum::IntoEnumIterator;

use super::{
    Part, Usage, flags,
    value::{Pairs, Value},
};

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Given<'a> {
    matches: &'a ArgMatches,
    environment: Environment<'a>,
    pub parts: Vec<Part>,
    /// Whether the command stands in for one upstream container.
    pub is_sidecar: bool,
}

impl<'a> Given<'a> {
    pub fn new(
        matches: &'a ArgMatches,
        sidecar: Option<Part>,
        environment: Environment<'a>,
    ) -> Result<Self, Usage> {
        let parts = sidecar.into_iter().collect();
        let mut given = Self { matches, environment, parts, is_sidecar: true };
        if sidecar.is_none() {
            given.is_sidecar = false;
            given.parts = given.roles_to_run()?.into_iter().map(Part::Role).collect();
            given.parts.push(Part::Liveness);
            given.refuse_flags_of_absent_roles()?;
        }
        Ok(given)
    }

    fn roles_to_run(&self) -> Result<Vec<Role>, Usage> {
        let Some(list) = self.occurrences("roles").last() else {
            let only_by_name = [Role::Modifier, Role::SnapshotController];
            return Ok(Role::iter().filter(|role| !only_by_name.contains(role)).collect());
        };
        let roles = list.split(',').map(|name| {
            name.trim().parse().map_err(|_| {
                let known: Vec<&str> = Role::iter().map(Into::into).collect();
                Usage(format!("--roles: unknown role {name:?}; choose from {}", known.join(", ")))
            })
        });
        let named = roles.collect::<Result<Vec<Role>, _>>()?;
        Ok(Role::iter().filter(|role| named.contains(role)).collect())
    }

    /// A flag that would change behaviour is never ignored.
    fn refuse_flags_of_absent_roles(&self) -> Result<(), Usage> {
        for absent in Part::all().filter(|part| !self.parts.contains(part)) {
            for flag in flags::of(absent) {
                let is_unused = self.owners(flag.name).next().is_none();
                let names = [format!("{}-{}", absent.prefix(), flag.name), flag.name.to_owned()];
                let mut names = names.iter().take(if is_unused { 2 } else { 1 });
                if let Some(name) = names.find(|name| self.occurrences(name).next().is_some()) {
                    let role = absent.prefix();
                    return Err(Usage(format!(
                        "--{name} is for the {role} role, which is not run; add it to --roles, or \
                         remove the flag"
                    )));
                }
            }
        }
        Ok(())
    }

    fn occurrences(&self, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let values = self.matches.try_get_many::<String>(name).ok().flatten();
        values.into_iter().flatten().map(String::as_str)
    }

    /// The shared values, then the part's own.
    fn texts(&self, part: Part, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.occurrences(name).chain(self.occurrences(&format!("{}-{name}", part.prefix())))
    }

    /// The running parts that have a flag.
    pub fn owners(&self, name: &str) -> impl Iterator<Item = Part> {
        self.parts
            .iter()
            .copied()
            .filter(move |part| flags::of(*part).any(|flag| flag.name == name))
    }

    /// Whether the user chose the roles, as opposed to leaving that to the driver's capabilities.
    pub fn names_roles(&self) -> bool {
        self.is_sidecar || self.occurrences("roles").next().is_some()
    }

    pub fn has(&self, part: Part) -> bool {
        self.parts.contains(&part)
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        (self.environment)(name).filter(|value| !value.is_empty())
    }

    /// The value, if one was given.
    pub fn explicit<T: Value>(&self, part: Part, name: &str) -> Result<Option<T>, Usage> {
        self.texts(part, name).last().map(|text| parse(name, text)).transpose()
    }

    pub fn get<T: Value>(&self, part: Part, name: &str) -> Result<T, Usage> {
        let default = flags::of(part).find(|flag| flag.name == name).map(|flag| flag.default);
        parse(name, self.texts(part, name).last().or(default).unwrap_or_default())
    }

    /// All the pairs of a flag whose repeats add up.
    pub fn pairs<T: Value, const SEPARATOR: char>(
        &self,
        part: Part,
        name: &str,
    ) -> Result<Vec<(String, T)>, Usage> {
        let text = self.texts(part, name).collect::<Vec<_>>().join(",");
        parse::<Pairs<T, SEPARATOR>>(name, &text).map(|pairs| pairs.0)
    }

    /// The value of a flag that the process can have only one of.
    pub fn for_process<T: Value + PartialEq>(&self, name: &str) -> Result<T, Usage> {
        let values = self.owners(name).filter_map(|part| self.explicit(part, name).transpose());
        let mut values = values.collect::<Result<Vec<T>, _>>()?;
        values.dedup();
        if values.len() > 1 {
            return Err(Usage(format!(
                "--{name} differs between roles, but they share it; give it once"
            )));
        }
        let default = flags::FLAGS.iter().find(|flag| flag.name == name).map(|flag| flag.default);
        values.pop().map_or_else(|| parse(name, default.unwrap_or_default()), Ok)
    }
}

fn parse<T: Value>(name: &str, text: &str) -> Result<T, Usage> {
    T::parse(text).map_err(|cause| Usage(format!("--{name}={text}: {cause}")))
}
