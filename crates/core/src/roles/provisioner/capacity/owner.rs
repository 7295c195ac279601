//! The object whose deletion takes our CSIStorageCapacities with it.

use serde_json::{Value, json};
use tracing::warn;

use super::CapacityOptions;
use crate::{
    engine::{Context, Plan, Reason},
    views::{Key, Kind},
};

const CONTROLLERS: [Kind; 5] =
    [Kind::Pod, Kind::ReplicaSet, Kind::Deployment, Kind::StatefulSet, Kind::DaemonSet];

/// An owner reference to this pod, or to one of the controllers above it.
pub fn find(options: &CapacityOptions, cx: &Context) -> Plan<Option<Value>> {
    let Some((pod, levels)) = &options.owner else { return Ok(None) };
    let give_up = |cause: String| {
        warn!(
            cause,
            "Capacity is not published without its owner; check --capacity-ownerref-level"
        );
        Reason::Invalid
    };
    let read = |reference: &Value| -> Plan<Value> {
        let (name, kind) = (reference["name"].as_str().unwrap_or_default(), &reference["kind"]);
        let known = CONTROLLERS.into_iter().find(|known| kind == known.resource().kind);
        let known =
            known.ok_or_else(|| give_up(format!("objects of the kind {kind} cannot be read")))?;
        let object = cx.read_whole(known, &Key::new(&options.namespace, name))?;
        Ok(object.ok_or_else(|| give_up(format!("the {kind} {name} does not exist")))?["metadata"]
            .take())
    };
    let mut owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod, "controller": true});
    owner["uid"] = read(&owner)?["uid"].take();
    for _ in 0..*levels {
        let metadata = read(&owner)?;
        let mut references = metadata["ownerReferences"].as_array().into_iter().flatten();
        let next = references.find(|reference| reference["controller"] == true);
        let next = next.ok_or_else(|| give_up(format!("{} has no controller", owner["name"])))?;
        for field in ["apiVersion", "kind", "name", "uid"] {
            owner[field] = next[field].clone();
        }
    }
    Ok(Some(owner))
}
