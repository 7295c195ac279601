//! The merged command line, checked by the parser that will read it in the pod.

use std::path::{Path, PathBuf};

use outrigger_core::roles::Role;
use serde_json::Value;

use super::{Refusal, environment::Variables, sidecar::Sidecar};
use crate::{
    cli::{self, Invocation, Part, Settings, Word},
    tools::{items, text},
};

const SOCKET: &str = "csi-address";
/// The flags that say which cluster to work on, and as whom.
const CLUSTER: [&str; 3] = ["kubeconfig", "master", "client-config-url"];

/// What a container would make of these flags. Values that only the cluster knows are left out.
pub fn settings(command: &str, words: &[Word], container: &Value) -> Result<Settings, String> {
    let variables = Variables::of(container);
    let known = words.iter().filter_map(|word| variables.expand(&word.to_string()));
    let args = [command.to_owned()].into_iter().chain(known).collect();
    match cli::interpret(args, &|name| variables.get(name)).map_err(|usage| usage.to_string())? {
        Invocation::Run(settings) => Ok(*settings),
        _ => Err("its flags make it print something and end".into()),
    }
}

/// The flags of `outrigger run`. `own` is what each sidecar's command line came to by itself.
pub fn merge(sidecars: &[Sidecar], own: &[Settings]) -> Result<Vec<Word>, Refusal> {
    refuse_other_clusters(sidecars, own)?;
    let socket = common_socket(sidecars, own)?;
    let has_resizer = sidecars.iter().any(|sidecar| sidecar.part == Part::Role(Role::Resizer));
    let parts = sidecars.iter().map(|sidecar| {
        let mut words = sidecar.words.clone();
        words.retain(|word| word.name != SOCKET);
        words.splice(..0, socket.clone());
        // What a sidecar's command implies has to be said under `run`.
        let mut set = |name, value: Option<&str>| {
            words.retain(|word| word.name != name);
            words.extend(value.map(|value| Word::new(name, value)));
        };
        match sidecar.part {
            Part::Liveness => {
                let port = sidecar.flag("health-port").unwrap_or("9808");
                let has_endpoint = sidecar.flag("http-endpoint").is_some_and(|at| !at.is_empty());
                set("health-port", (!has_endpoint).then_some(port));
            }
            Part::Role(Role::Modifier) if !has_resizer => set("leader-election", Some("true")),
            Part::Role(Role::Provisioner) if reads_kubeconfig(sidecar) => {
                set("kubeconfig", Some("$(KUBECONFIG)"));
            }
            Part::Role(_) => {}
        }
        (sidecar.part, words)
    });
    Ok(cli::for_run(&parts.collect()))
}

fn reads_kubeconfig(sidecar: &Sidecar) -> bool {
    items(&sidecar.spec["env"]).iter().any(|variable| variable["name"] == "KUBECONFIG")
}

fn refuse_other_clusters(sidecars: &[Sidecar], own: &[Settings]) -> Result<(), Refusal> {
    let mut roles = sidecars.iter().zip(own).filter(|(sidecar, _)| sidecar.part.role().is_some());
    let Some((first, settings)) = roles.next() else { return Ok(()) };
    let cluster = |sidecar: &Sidecar, settings: &Settings| {
        let variables = Variables::of(sidecar.spec);
        let flags = CLUSTER.iter().filter_map(|name| sidecar.flag(name));
        let unknown: Vec<_> = flags.filter(|v| variables.expand(v).is_none()).collect();
        (settings.connection.clone(), unknown.concat())
    };
    match roles.find(|(other, theirs)| cluster(other, theirs) != cluster(first, settings)) {
        Some((other, _)) => Err(other.clash("its kubeconfig or API server", first)),
        None => Ok(()),
    }
}

/// The flag that names the driver's socket, once every sidecar is known to mean the same one.
fn common_socket(sidecars: &[Sidecar], own: &[Settings]) -> Result<Option<Word>, Refusal> {
    let callers = sidecars.iter().zip(own);
    let mut callers =
        callers.filter(|(sidecar, _)| sidecar.part.role().is_none_or(Role::needs_driver));
    let Some((first, settings)) = callers.next() else { return Ok(None) };
    let socket = locate(first, &settings.socket)?;
    for (other, settings) in callers {
        if locate(other, &settings.socket)? != socket {
            return Err(other.clash("the driver's socket", first));
        }
    }
    Ok(first.flag(SOCKET).map(|address| Word::new(SOCKET, address)))
}

/// The socket as a volume's name and a path inside it, since containers mount it where they like.
fn locate(sidecar: &Sidecar, socket: &Path) -> Result<PathBuf, Refusal> {
    let address = sidecar.flag(SOCKET).unwrap_or_default();
    if Variables::of(sidecar.spec).expand(address).is_none() {
        return Ok(address.into());
    }
    let mounts = items(&sidecar.spec["volumeMounts"]).iter();
    let inside = mounts.filter_map(|mount| {
        let rest = socket.strip_prefix(text(&mount["mountPath"])).ok()?;
        let volume = ["name", "subPath", "subPathExpr"].map(|field| text(&mount[field]));
        Some((rest.components().count(), PathBuf::from_iter(volume).join(rest)))
    });
    let missing = || sidecar.refuse(format!("no volume is mounted at its socket {socket:?}"));
    inside.min().map(|(_, place)| place).ok_or_else(missing)
}
