//! The few rules of Kubernetes that the roles rely on or could break.

use outrigger_core::{api::Request, views::Kind};
use serde_json::Value;

use super::{is_deleting, items, storage};
use crate::{Check, ensure};

const CLASS: &str = "volumeAttributesClassName";
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

pub fn validate(request: &Request, old: &Value, new: &Value) -> Check {
    let [had, has] = [old, new].map(|object| items(&object["metadata"]["finalizers"]));
    ensure!(
        !is_deleting(old) || has.iter().all(|finalizer| had.contains(finalizer)),
        "no finalizer can be added to an object that is being deleted"
    );
    validate_size(new)?;
    match request.target.kind {
        Kind::Claim if !request.status => validate_claim(old, new),
        Kind::Volume => validate_volume(old, new),
        Kind::Attachment => {
            ensure!(old["spec"] == new["spec"], "the spec is immutable");
            Ok(())
        }
        _ => Ok(()),
    }
}

pub fn validate_size(object: &Value) -> Check {
    let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
    let sizes = annotations.map(|(name, value)| name.len() + value.as_str().map_or(0, str::len));
    ensure!(sizes.sum::<usize>() <= MAX_ANNOTATION_BYTES, "the annotations are too long");
    Ok(())
}

fn validate_claim(old: &Value, new: &Value) -> Check {
    let status = &old["status"];
    let [before, after] = [old, new].map(|claim| storage(&claim["spec"]["resources"]["requests"]));
    let changes_class = old["spec"][CLASS] != new["spec"][CLASS];
    ensure!(
        status["phase"] == "Bound" || (before == after && !changes_class),
        "only a bound claim can change its size or class"
    );
    ensure!(
        after >= before || after > storage(&status["capacity"]),
        "a request can be lowered only to above the capacity"
    );
    let unsets_class = changes_class && new["spec"][CLASS].is_null();
    ensure!(
        !unsets_class || status["currentVolumeAttributesClassName"].is_null(),
        "a class that has been applied cannot be unset"
    );
    Ok(())
}

fn validate_volume(old: &Value, new: &Value) -> Check {
    let (old, new) = (&old["spec"], &new["spec"]);
    ensure!(storage(&new["capacity"]) > 0, "the capacity must be above zero");
    ensure!(old[CLASS].is_null() || !new[CLASS].is_null(), "the class cannot be unset");
    ensure!(old["csi"] == new["csi"], "the source is immutable");
    Ok(())
}
