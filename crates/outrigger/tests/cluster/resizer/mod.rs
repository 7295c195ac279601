mod annotations;
mod class;
mod expansion;
mod recovery;
mod requests;
mod together;

use crate::lab::*;

const CLAIM_STATUS: &str = "patch persistentvolumeclaims/status";
const VOLUME: &str = "patch persistentvolumes";
const THREE_WRITES: [&str; 3] = [CLAIM_STATUS, VOLUME, CLAIM_STATUS];

fn needs_node() -> Profile {
    Profile { needs_node: true, ..Profile::default() }
}

fn state(state: &str, allocated: &str) -> Value {
    json!({
        "allocatedResourceStatuses": {"storage": state},
        "allocatedResources": {"storage": allocated},
    })
}

fn in_class(class: &str) -> Value {
    json!({"spec": {"volumeAttributesClassName": class}})
}

fn conditions(claim: &Value) -> Vec<String> {
    let conditions = claim["status"]["conditions"].as_array().into_iter().flatten();
    let mut types: Vec<_> = conditions.map(|condition| text(&condition["type"])).collect();
    types.sort();
    types
}

impl Lab {
    /// Does the kubelet's part, once it is asked to.
    async fn finish_on_node(&self, claim: &str, size: &str) -> Result<()> {
        self.status(claim, state("NodeResizePending", size)).await?;
        let done = json!({
            "capacity": {"storage": size},
            "allocatedResourceStatuses": null,
            "conditions": null,
        });
        self.set_status(claim, done).await.map(drop)
    }

    async fn volume_has(&self, name: &str, size: &str) -> Result<Value> {
        let pattern = json!({"spec": {"capacity": {"storage": size}}});
        self.api.until(&self.volume_path(name), pattern).await
    }

    /// A class whose only parameter is `type`, with its own short name as the value.
    async fn class(&self, name: &str) -> Result<String> {
        self.attributes_class(name, json!({"type": name})).await
    }

    async fn settles_in(&self, claim: &str, class: &str) -> Result<Value> {
        let status = json!({"currentVolumeAttributesClassName": class, "modifyVolumeStatus": null});
        self.status(claim, status).await
    }

    fn types_asked(&self, method: Method) -> Vec<String> {
        self.driver.calls(method).iter().map(|call| call.parameters["type"].clone()).collect()
    }

    fn annotated(&self, name: &str, value: &str) -> Value {
        json!({"metadata": {"annotations": {format!("{}/{name}", self.driver.name()): value}}})
    }
}
