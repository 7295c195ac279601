//! Leave for the provisioner to keep its journal, the one permission that upstream may not have.

use outrigger_core::{roles::Role, views::Kind};
use serde_json::{Value, json};

use super::{environment::OWN_NAMESPACE, pod::Workload};
use crate::{
    cli::Settings,
    tools::{items, text},
};

const VERBS: [&str; 3] = ["get", "create", "update"];
const RBAC: &str = "rbac.authorization.k8s.io";

pub struct Journal {
    namespace: String,
    /// Election needs the same verbs in the same namespace.
    elects: bool,
}

impl Journal {
    pub fn of(settings: &Settings) -> Option<Self> {
        let namespace = settings.provisioner.as_ref()?.namespace.clone();
        Some(Self { namespace, elects: settings.elections.contains_key(&Role::Provisioner) })
    }

    /// A Role, its binding and a word about them, unless `known` already grants as much.
    pub fn grant(&self, workload: &Workload, known: &[Value]) -> Option<(Vec<Value>, String)> {
        let spec = &workload.pod["spec"];
        let account = [&spec["serviceAccountName"], &spec["serviceAccount"]].map(text);
        let account = account.into_iter().find(|name| !name.is_empty()).unwrap_or("default");
        let home = text(&workload.object["metadata"]["namespace"]);
        let is_home = self.namespace == OWN_NAMESPACE || self.namespace.contains("$(");
        let namespace = if is_home { home } else { &self.namespace };

        let is_bound = |binding: &&Value| {
            let is_ours = |subject: &Value| {
                subject["kind"] == "ServiceAccount"
                    && subject["name"] == account
                    && is_in(subject, home)
            };
            is_in(&binding["metadata"], namespace)
                && items(&binding["subjects"]).iter().any(is_ours)
        };
        let roles = known.iter().filter(is_bound).map(|binding| {
            let wanted = &binding["roleRef"];
            known.iter().find(|role| {
                let metadata = &role["metadata"];
                role["kind"] == wanted["kind"]
                    && metadata["name"] == wanted["name"]
                    && is_in(metadata, namespace)
            })
        });
        let rules: Vec<_> = roles.flatten().flat_map(|role| items(&role["rules"])).collect();
        // A working election shows that the rule is somewhere, unless it is granted by name.
        let is_elsewhere = self.elects && !rules.iter().any(|rule| is_about_leases(rule));
        let is_granted = |verb| {
            let grants = |rule: &&Value| {
                has(&rule["verbs"], verb) && items(&rule["resourceNames"]).is_empty()
            };
            rules.iter().filter(|rule| is_about_leases(rule)).any(grants)
        };
        if is_elsewhere || VERBS.into_iter().all(is_granted) {
            return None;
        }

        let lack = format!(
            "the provisioner keeps its journal on Leases, and nothing in the input lets {account} \
             get, create and update them"
        );
        // The binding would be taken to mean the account of that name in the journal's namespace.
        if home.is_empty() && !namespace.is_empty() {
            let advice = format!("grant that in {namespace}, or state this object's namespace");
            return Some((Vec::new(), format!("{lack}; {advice}")));
        }

        let name = format!("{}-outrigger-journal", workload.name());
        let placed = |mut object: Value, namespace: &str| {
            if !namespace.is_empty() {
                object["namespace"] = namespace.into();
            }
            object
        };
        let (version, metadata) = (format!("{RBAC}/v1"), placed(json!({"name": name}), namespace));
        let leases = Kind::Lease.resource();
        let rule =
            json!({"apiGroups": [leases.group], "resources": [leases.plural], "verbs": VERBS});
        let role =
            json!({"apiVersion": version, "kind": "Role", "metadata": metadata, "rules": [rule]});
        let binding = json!({
            "apiVersion": version,
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": name},
            "subjects": [placed(json!({"kind": "ServiceAccount", "name": account}), home)],
        });
        let mut note = format!("added the Role and RoleBinding {name}, because {lack}");
        if workload.is_from_cluster() {
            note += "; `kubectl replace` makes no objects, so `kubectl create` these two";
        }
        Some((vec![role, binding], note))
    }
}

/// What names no namespace is cluster-wide, or goes wherever the rest goes.
fn is_in(object: &Value, namespace: &str) -> bool {
    let stated = text(&object["namespace"]);
    stated.is_empty() || namespace.is_empty() || stated == namespace
}

fn is_about_leases(rule: &Value) -> bool {
    let leases = Kind::Lease.resource();
    has(&rule["apiGroups"], leases.group) && has(&rule["resources"], leases.plural)
}

fn has(list: &Value, wanted: &str) -> bool {
    items(list).iter().any(|item| item == wanted || item == "*")
}
