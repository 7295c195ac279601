//! The permissions that upstream's manifests give each sidecar, which must be enough for us.

use serde_json::{Value, json};

/// An API group, a resource, and verbs.
type Rule = (&'static str, &'static str, &'static str);

const READ: &str = "get list watch";
const STORAGE: &str = "storage.k8s.io";
const SNAPSHOTS: &str = "snapshot.storage.k8s.io";
const GROUPS: &str = "groupsnapshot.storage.k8s.io";
const EVENTS: Rule = ("", "events", "list watch create update patch");

const EVERY_ROLE: &[Rule] =
    &[("", "secrets", "get"), ("coordination.k8s.io", "leases", "get list watch create update")];

fn of(role: &str) -> &'static [Rule] {
    match role {
        "resizer" | "modifier" => &[
            ("", "persistentvolumes", "get list watch patch"),
            ("", "persistentvolumeclaims", READ),
            ("", "persistentvolumeclaims/status", "patch"),
            ("", "pods", READ),
            (STORAGE, "volumeattributesclasses", READ),
            EVENTS,
        ],
        "snapshotter" => &[
            (SNAPSHOTS, "volumesnapshotclasses", READ),
            (SNAPSHOTS, "volumesnapshotcontents", "get list watch update patch"),
            (SNAPSHOTS, "volumesnapshotcontents/status", "update patch"),
            (GROUPS, "volumegroupsnapshotclasses", READ),
            (GROUPS, "volumegroupsnapshotcontents", "get list watch update patch"),
            (GROUPS, "volumegroupsnapshotcontents/status", "update patch"),
            EVENTS,
        ],
        "snapshot-controller" => &[
            ("", "persistentvolumes", READ),
            ("", "persistentvolumeclaims", "get list watch update"),
            ("", "nodes", READ),
            (SNAPSHOTS, "volumesnapshotclasses", READ),
            (SNAPSHOTS, "volumesnapshotcontents", "get list watch create update patch delete"),
            (SNAPSHOTS, "volumesnapshotcontents/status", "patch"),
            (SNAPSHOTS, "volumesnapshots", "get list watch create update patch delete"),
            (SNAPSHOTS, "volumesnapshots/status", "update patch"),
            (GROUPS, "volumegroupsnapshotclasses", READ),
            (GROUPS, "volumegroupsnapshotcontents", "get list watch create update patch delete"),
            (GROUPS, "volumegroupsnapshotcontents/status", "patch"),
            (GROUPS, "volumegroupsnapshots", "get list watch update patch"),
            (GROUPS, "volumegroupsnapshots/status", "update patch"),
            EVENTS,
        ],
        "provisioner" => &[
            ("", "persistentvolumes", "get list watch create patch delete"),
            ("", "persistentvolumeclaims", "get list watch update"),
            ("", "nodes", READ),
            ("", "pods", "get"),
            ("apps", "replicasets", "get"),
            (STORAGE, "storageclasses", READ),
            (STORAGE, "csinodes", READ),
            (STORAGE, "volumeattachments", READ),
            (STORAGE, "volumeattributesclasses", "get"),
            (STORAGE, "csistoragecapacities", "get list watch create update patch delete"),
            (SNAPSHOTS, "volumesnapshots", "get list watch update"),
            (SNAPSHOTS, "volumesnapshotcontents", "get list"),
            ("gateway.networking.k8s.io", "referencegrants", READ),
            EVENTS,
        ],
        "attacher" => &[
            ("", "persistentvolumes", "get list watch patch"),
            (STORAGE, "csinodes", READ),
            (STORAGE, "volumeattachments", "get list watch patch"),
            (STORAGE, "volumeattachments/status", "patch"),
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
