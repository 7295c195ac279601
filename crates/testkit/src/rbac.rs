//! The permissions that upstream's manifests give each sidecar, which must be enough for us.

use serde_json::{Value, json};

/// An API group, a resource, and verbs.
type Rule = (&'static str, &'static str, &'static str);

const READ: &str = "get list watch";

const EVERY_ROLE: &[Rule] = &[
    ("", "events", "list watch create update patch"),
    ("", "secrets", "get"),
    ("coordination.k8s.io", "leases", "get list watch create update"),
];

fn of(role: &str) -> &'static [Rule] {
    match role {
        "resizer" | "modifier" => &[
            ("", "persistentvolumes", "get list watch patch"),
            ("", "persistentvolumeclaims", READ),
            ("", "persistentvolumeclaims/status", "patch"),
            ("", "pods", READ),
            ("storage.k8s.io", "volumeattributesclasses", READ),
        ],
        _ => &[],
    }
}

/// The rules for these roles, without the `withheld` ones, each given as `VERB RESOURCE`.
pub fn rules(roles: &[&str], withheld: &[&str]) -> Vec<Value> {
    let rules = roles.iter().flat_map(|role| of(role)).chain(EVERY_ROLE);
    let rules = rules.flat_map(|(group, resource, verbs)| {
        let verbs = verbs
            .split(' ')
            .filter(move |verb| !withheld.contains(&&*format!("{verb} {resource}")));
        verbs.map(
            move |verb| json!({"apiGroups": [group], "resources": [resource], "verbs": [verb]}),
        )
    });
    rules.collect()
}
