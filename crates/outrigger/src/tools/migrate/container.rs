//! One container out of several: each field is joined in its own way, or refused.

use std::path::Path;

use outrigger_core::quantity::Quantity;
use serde_json::{Map, Value, json};

use super::{Refusal, sidecar::Sidecar};
use crate::tools::{items, text};

pub const NAME: &str = "outrigger";
const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];
/// The longest name that a port can have.
const PORT_NAME_LENGTH: usize = 15;

/// Every field but the name, the image, the command line and the variables.
pub fn merge(sidecars: &[Sidecar], notes: &mut Vec<String>) -> Result<Value, Refusal> {
    let fields = sidecars.iter().filter_map(|sidecar| sidecar.spec.as_object()).flat_map(Map::keys);
    let mut container = Map::new();
    for field in fields {
        let given = sidecars.iter().map(|sidecar| (sidecar, &sidecar.spec[field]));
        let given: Vec<_> = given.filter(|(_, value)| !is_empty(value)).collect();
        let Some(&(first, value)) = given.first().filter(|_| !container.contains_key(field)) else {
            continue;
        };
        let mut roles = sidecars.iter().filter(|sidecar| sidecar.part.role().is_some());
        let without = roles.find(|role| is_empty(&role.spec[field]));
        let merged = match field.as_str() {
            // It could hold a proxy or a namespace, which would change that role unseen.
            "envFrom" if let Some(role) = without => return Err(role.clash(field, first)),
            "name" | "image" | "command" | "args" | "env" => continue,
            "volumeMounts" => mounts(sidecars)?,
            "ports" => ports(sidecars, notes),
            "resources" => resources(sidecars, value),
            "securityContext" => {
                let context = security_context(&given)?;
                notes.extend(without.map(|role| {
                    format!("{} had no {field}, and now shares the others'", role.name())
                }));
                context
            }
            "imagePullPolicy" | "terminationMessagePath" | "terminationMessagePolicy" => {
                value.clone()
            }
            _ if PROBES.contains(&field.as_str()) => {
                if given.len() > 1 {
                    notes.push(format!("the {field} of {} now stands for all", first.name()));
                }
                probe(first, value)
            }
            _ => match given.iter().find(|(_, other)| *other != value) {
                Some((other, _)) => return Err(other.clash(field, first)),
                None => value.clone(),
            },
        };
        container.insert(field.clone(), merged);
    }
    Ok(container.into())
}

/// outrigger's image has no program for a probe or a hook to run.
pub fn refuse_programs(sidecar: &Sidecar) -> Result<(), Refusal> {
    let mut hooks = PROBES.iter().chain(&["lifecycle/postStart", "lifecycle/preStop"]);
    let runs =
        |hook: &&&str| sidecar.spec.pointer(&format!("/{hook}/exec")).is_some_and(Value::is_object);
    match hooks.find(runs) {
        Some(hook) => {
            Err(sidecar.refuse(format!("its {hook} runs a program that outrigger's image lacks")))
        }
        None => Ok(()),
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || *value == json!([]) || *value == json!({})
}

fn listed<'a>(
    sidecars: &'a [Sidecar],
    field: &'a str,
) -> impl Iterator<Item = (&'a Sidecar<'a>, &'a Value)> {
    sidecars.iter().flat_map(move |sidecar| {
        items(&sidecar.spec[field]).iter().map(move |item| (sidecar, item))
    })
}

fn mounts(sidecars: &[Sidecar]) -> Result<Value, Refusal> {
    let mut merged: Vec<(&Sidecar, &Value)> = Vec::new();
    for (sidecar, mount) in listed(sidecars, "volumeMounts") {
        let path = text(&mount["mountPath"]);
        let differs = |other: &Value| {
            ["name", "subPath", "subPathExpr"].iter().any(|f| text(&mount[f]) != text(&other[f]))
        };
        match merged
            .iter()
            .find(|(_, other)| Path::new(text(&other["mountPath"])) == Path::new(path))
        {
            Some((owner, other)) if differs(other) => {
                return Err(sidecar.clash(&format!("what is mounted at {path}"), owner));
            }
            Some(_) => {}
            None => merged.push((sidecar, mount)),
        }
    }
    Ok(merged.into_iter().map(|(_, mount)| mount.clone()).collect())
}

fn ports(sidecars: &[Sidecar], notes: &mut Vec<String>) -> Value {
    let mut merged: Vec<Value> = Vec::new();
    for (sidecar, port) in listed(sidecars, "ports") {
        let (name, number) = (text(&port["name"]), &port["containerPort"]);
        if let Some(same) = merged.iter().find(|other| other["containerPort"] == *number) {
            if !name.is_empty() && same["name"] != name {
                let owner = sidecar.name();
                notes.push(format!("the port {number} of {owner} is no longer named {name}"));
            }
            continue;
        }
        let mut port = port.clone();
        if !name.is_empty() && merged.iter().any(|other| other["name"] == name) {
            let suffix = format!("-{number}");
            let stem: String =
                name.chars().take(PORT_NAME_LENGTH.saturating_sub(suffix.len())).collect();
            let new = format!("{}{suffix}", stem.trim_end_matches('-'));
            notes.push(format!(
                "the port {name} of {} is now {new}, as one container cannot repeat a name; \
                 update what selects it by name",
                sidecar.name()
            ));
            port["name"] = new.into();
        }
        merged.push(port);
    }
    merged.into()
}

/// A port's name may have gone to another sidecar's port, so the probe gets the number.
fn probe(owner: &Sidecar, probe: &Value) -> Value {
    let mut probe = probe.clone();
    for handler in ["/httpGet/port", "/tcpSocket/port"] {
        if let Some(port) = probe.pointer_mut(handler)
            && let Some(named) = items(&owner.spec["ports"]).iter().find(|p| p["name"] == *port)
        {
            *port = named["containerPort"].clone();
        }
    }
    probe
}

/// The greatest of each request and limit. Where a role had no limit, there is none.
fn resources(sidecars: &[Sidecar], first: &Value) -> Value {
    let mut merged = first.as_object().cloned().unwrap_or_default();
    for section in ["requests", "limits"] {
        let given =
            sidecars.iter().filter_map(|sidecar| sidecar.spec["resources"][section].as_object());
        let mut greatest = Map::new();
        for (name, value) in given.flatten() {
            let is_open = |sidecar: &Sidecar| {
                sidecar.part.role().is_some() && sidecar.spec["resources"][section][name].is_null()
            };
            let is_greater = greatest.get(name).is_none_or(|held| amount(value) > amount(held));
            if is_greater && !(section == "limits" && sidecars.iter().any(is_open)) {
                greatest.insert(name.clone(), value.clone());
            }
        }
        merged.insert(section.into(), greatest.into());
    }
    // The probe may have asked for more than any role was limited to.
    let requests = merged.get("requests").cloned().unwrap_or_default();
    for (name, limit) in
        merged.get_mut("limits").and_then(Value::as_object_mut).into_iter().flatten()
    {
        if amount(&requests[name]) > amount(limit) {
            *limit = requests[name].clone();
        }
    }
    merged.retain(|_, value| !is_empty(value));
    merged.into()
}

/// [`Quantity`] counts whole bytes, which is too coarse for processors.
fn amount(value: &Value) -> f64 {
    let written = text(value);
    let millis = written.strip_suffix('m').and_then(|number| number.parse::<f64>().ok());
    let number = value.as_f64().or(written.parse().ok()).or(millis.map(|millis| millis / 1e3));
    number.or(written.parse().ok().map(|size: Quantity| size.bytes() as f64)).unwrap_or_default()
}

/// A mixture might not reach the socket, so this is the one context that has all the settings.
fn security_context(given: &[(&Sidecar, &Value)]) -> Result<Value, Refusal> {
    let mut widest = given[0];
    for &(sidecar, context) in given {
        if includes(context, widest.1) {
            widest = (sidecar, context);
        }
    }
    match given.iter().find(|(_, context)| !includes(widest.1, context)) {
        Some((other, _)) => Err(other.clash("its securityContext", widest.0)),
        None => Ok(widest.1.clone()),
    }
}

fn includes(whole: &Value, part: &Value) -> bool {
    match part.as_object() {
        Some(fields) => fields.iter().all(|(name, field)| includes(&whole[name], field)),
        None => whole == part,
    }
}
