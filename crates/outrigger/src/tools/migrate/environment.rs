//! Containers' environments, and the `$(NAME)` references that the kubelet fills in from them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Refusal, container::NAME, sidecar::Sidecar};
use crate::tools::{items, text};

/// Stands for the pod's namespace, which a manifest need not state.
pub const OWN_NAMESPACE: &str = "(own namespace)";

/// Variables can refer to each other and double at each step. No flag needs more than this.
const MAX_EXPANSION: usize = 4096;

/// The variables that only the roles which need them look at.
const READ: [&str; 3] = ["NAMESPACE", "NODE_NAME", "POD_NAME"];

/// What a container's variables come to, as far as its manifest tells.
pub struct Variables {
    /// `None` for a value that only the cluster knows.
    values: BTreeMap<String, Option<String>>,
    has_others: bool,
}

impl Variables {
    pub fn of(container: &Value) -> Self {
        let has_others = !items(&container["envFrom"]).is_empty();
        let mut variables = Self { values: BTreeMap::new(), has_others };
        for variable in items(&container["env"]) {
            let value = match &variable["valueFrom"] {
                Value::Null => variables.expand(text(&variable["value"])),
                from => (from["fieldRef"]["fieldPath"] == "metadata.namespace")
                    .then(|| OWN_NAMESPACE.into()),
            };
            variables.values.insert(text(&variable["name"]).into(), value);
        }
        variables
    }

    /// `None` if a reference has a value that only the cluster knows.
    pub fn expand(&self, text: &str) -> Option<String> {
        let (mut is_known, mut length) = (true, 0);
        let expanded = substitute(text, |name| {
            let value = self.values.get(name);
            is_known &= value.map_or(!self.has_others, Option::is_some);
            let value = value?.as_ref()?;
            length += value.len();
            is_known &= length <= MAX_EXPANSION;
            is_known.then(|| value.clone())
        });
        is_known.then_some(expanded)
    }

    /// What the process would find, with a stand-in for what only the cluster knows.
    pub fn get(&self, name: &str) -> Option<String> {
        let unknown = || format!("$({name})");
        match self.values.get(name) {
            Some(value) => Some(value.clone().unwrap_or_else(unknown)),
            // The process falls back on its service account's namespace.
            None if name == "POD_NAMESPACE" => Some(OWN_NAMESPACE.into()),
            None => (self.has_others && READ.contains(&name)).then(unknown),
        }
    }
}

/// Replaces the references that `lookup` has a text for. `$$` starts none.
fn substitute(text: &str, mut lookup: impl FnMut(&str) -> Option<String>) -> String {
    let mut in_piece = |piece: &str| {
        let mut parts = piece.split("$(");
        let start = parts.next().unwrap_or_default().to_owned();
        parts.fold(start, |done, part| {
            let found = part.split_once(')').and_then(|(name, rest)| Some(lookup(name)? + rest));
            done + &found.unwrap_or_else(|| format!("$({part}"))
        })
    };
    text.split("$$").map(&mut in_piece).collect::<Vec<_>>().join("$$")
}

/// Whether the variable steers every role's requests, so that all must have had the same.
fn steers_all(name: &str) -> bool {
    let name = name.to_uppercase();
    name.ends_with("_PROXY") || name.starts_with("KUBERNETES_") || name == "POD_NAMESPACE"
}

/// One list of variables. Where two sidecars give a name different values, the later one's is
/// renamed, in its flags too.
pub fn merge(sidecars: &mut [Sidecar]) -> Result<Vec<Value>, Refusal> {
    refuse_other_routes(sidecars)?;
    let mut merged: Vec<(usize, Value)> = Vec::new();
    for index in 0..sidecars.len() {
        let sidecar = &sidecars[index];
        let mut renamed = BTreeMap::<String, String>::new();
        let respell = |text: &str, renamed: &BTreeMap<String, String>| {
            substitute(text, |name| renamed.get(name).map(|new| format!("$({new})")))
        };
        for mut variable in items(&sidecar.spec["env"]).iter().filter(|v| v.is_object()).cloned() {
            let name = text(&variable["name"]).to_owned();
            if let Some(Value::String(value)) = variable.get_mut("value") {
                *value = respell(value, &renamed);
            }
            if let Some(owner) = variable.pointer_mut("/valueFrom/resourceFieldRef/containerName")
                && sidecars.iter().any(|sidecar| owner == sidecar.name())
            {
                *owner = NAME.into();
            }
            let is_read = READ.contains(&&*name) || steers_all(&name);
            match merged.iter().rfind(|(_, other)| other["name"] == name) {
                Some((_, other)) if source(other) == source(&variable) => continue,
                // The probe reads none of them.
                _ if is_read && sidecar.part.role().is_none() => continue,
                Some((owner, _)) if *owner == index => {}
                Some((owner, _)) if is_read => {
                    return Err(sidecar.clash(&format!("the variable {name}"), &sidecars[*owner]));
                }
                Some(_) => {
                    let prefix = sidecar.part.prefix().to_uppercase().replace('-', "_");
                    variable["name"] = format!("{prefix}_{name}").into();
                    renamed.insert(name, text(&variable["name"]).into());
                }
                None => {}
            }
            merged.push((index, variable));
        }
        for value in sidecars[index].words.iter_mut().filter_map(|word| word.value.as_mut()) {
            *value = respell(value, &renamed);
        }
    }
    Ok(merged.into_iter().map(|(_, variable)| variable).collect())
}

/// Where a value comes from, without the fields that the API server fills in.
fn source(variable: &Value) -> Value {
    let from = &variable["valueFrom"];
    json!([text(&variable["value"]), from.pointer("/fieldRef/fieldPath").unwrap_or(from)])
}

fn refuse_other_routes(sidecars: &[Sidecar]) -> Result<(), Refusal> {
    let roles = || sidecars.iter().filter(|sidecar| sidecar.part.role().is_some());
    for sidecar in roles() {
        let own = Variables::of(sidecar.spec);
        for name in own.values.keys().filter(|name| steers_all(name)) {
            let differs = |other: &&Sidecar| Variables::of(other.spec).get(name) != own.get(name);
            if let Some(other) = roles().find(differs) {
                return Err(sidecar.clash(&format!("the variable {name}"), other));
            }
        }
    }
    Ok(())
}
