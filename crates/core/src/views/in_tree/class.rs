//! A StorageClass of an in-tree plugin, in its driver's terms.

use super::{BETA_ZONE, Plugin, ZONE};
use crate::{csi::Parameters, roles::template::RESERVED, views::StorageClass};

const VSPHERE_PARAMETERS: [&str; 8] = [
    "datastore",
    "diskformat",
    "hostfailurestotolerate",
    "forceprovisioning",
    "cachereservation",
    "diskstripes",
    "objectspacereservation",
    "iopslimit",
];
const PORTWORX_SECRET_USES: [&str; 6] = [
    "provisioner",
    "controller-publish",
    "node-stage",
    "node-publish",
    "controller-expand",
    "node-expand",
];

impl Plugin {
    pub(in crate::views) fn translate_class(self, class: &mut StorageClass) -> Result<(), String> {
        let (mut parameters, mut zones) = (Parameters::new(), Vec::new());
        for (name, value) in std::mem::take(&mut class.parameters) {
            let lower = name.to_lowercase();
            let takes_zones = matches!(self, Self::Ebs | Self::GcePd | Self::AzureDisk);
            if takes_zones && matches!(&*lower, "zone" | "zones") {
                zones = value.split(',').map(String::from).collect();
                continue;
            }
            if (self, &*lower) == (Self::Ebs, "iopspergb") {
                parameters.insert("allowautoiopspergbincrease".into(), "true".into());
            }
            parameters.extend(self.rename(name, lower).into_iter().map(|n| (n, value.clone())));
        }
        if self == Self::Vsphere {
            parameters.insert("csimigration".into(), "true".into());
        }
        class.parameters = parameters;

        let Some(zone_key) = self.zone_key() else { return Ok(()) };
        if !zones.is_empty() {
            if !class.allowed_topologies.is_empty() {
                return Err("it has both allowedTopologies and the parameter zone or zones".into());
            }
            class.allowed_topologies = vec![vec![(zone_key.into(), zones)]];
        }
        for (key, values) in class.allowed_topologies.iter_mut().flatten() {
            if [ZONE, BETA_ZONE].contains(&&**key) {
                *key = zone_key.into();
            }
            if self == Self::AzureDisk && key == zone_key {
                // A bare number is a fault domain of a region that has no zones.
                let domains = values.iter_mut().filter(|v| v.bytes().all(|b| b.is_ascii_digit()));
                domains.for_each(String::clear);
            }
        }
        Ok(())
    }

    /// The names under which the driver gets one parameter.
    fn rename(self, name: String, lower: String) -> Vec<String> {
        match (self, &*lower) {
            (Self::Ebs | Self::GcePd | Self::Cinder | Self::Vsphere, "fstype") => {
                vec![format!("{RESERVED}fstype")]
            }
            (Self::Vsphere, "storagepolicyname") => vec![lower],
            (Self::Vsphere, known) if VSPHERE_PARAMETERS.contains(&known) => {
                vec![format!("{known}-migrationparam")]
            }
            (Self::Vsphere, _) => Vec::new(),
            (
                Self::Portworx,
                "openstorage.io/auth-secret-name" | "openstorage.io/auth-secret-namespace",
            ) => {
                let secret_part = lower.trim_start_matches("openstorage.io/auth-");
                PORTWORX_SECRET_USES.map(|used| format!("{RESERVED}{used}-{secret_part}")).into()
            }
            _ => vec![name],
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::views::Scope;

    fn translated(plugin: Plugin, parameters: Value, allowed: Value) -> StorageClass {
        let class = json!({
            "metadata": {"name": "c", "uid": "u", "resourceVersion": "1"},
            "provisioner": plugin.name(),
            "parameters": parameters,
            "allowedTopologies": allowed,
        });
        let scope = Scope { driver: Some(plugin.names()[0].into()), ..Scope::default() };
        StorageClass::decode(&class.to_string(), &scope).unwrap()
    }

    fn allowing(zone: &str) -> Value {
        json!([{"matchLabelExpressions": [{"key": BETA_ZONE, "values": [zone]}]}])
    }

    #[test]
    fn parameters_take_the_drivers_names() {
        let fs_type = "csi.storage.k8s.io/fstype";
        for (plugin, given, expected) in [
            (
                Plugin::Ebs,
                json!({"fsType": "xfs", "iopsPerGB": "3"}),
                json!({fs_type: "xfs", "iopsPerGB": "3", "allowautoiopspergbincrease": "true"}),
            ),
            (Plugin::AzureDisk, json!({"fsType": "xfs", "zone": "a"}), json!({"fsType": "xfs"})),
            (
                Plugin::Cinder,
                json!({"fstype": "xfs", "zone": "a"}),
                json!({fs_type: "xfs", "zone": "a"}),
            ),
            (
                Plugin::Vsphere,
                json!({"StoragePolicyName": "p", "diskFormat": "thin", "other": "x"}),
                json!({"storagepolicyname": "p", "diskformat-migrationparam": "thin", "csimigration": "true"}),
            ),
        ] {
            assert_eq!(json!(translated(plugin, given, json!([])).parameters), expected);
        }
        let auth = json!({"openstorage.io/auth-secret-name": "s"});
        let parameters = translated(Plugin::Portworx, auth, json!([])).parameters;
        assert_eq!(parameters.len(), 6);
        assert_eq!(parameters["csi.storage.k8s.io/node-stage-secret-name"], "s");
    }

    #[test]
    fn zones_become_allowed_topologies_under_the_drivers_key() {
        let topologies = |plugin, parameters, allowed| {
            json!(translated(plugin, parameters, allowed).allowed_topologies)
        };
        assert_eq!(
            topologies(Plugin::GcePd, json!({"Zones": "a,b"}), json!([])),
            json!([[["topology.gke.io/zone", ["a", "b"]]]])
        );
        assert_eq!(
            topologies(Plugin::AzureDisk, json!({}), allowing("0")),
            json!([[["topology.disk.csi.azure.com/zone", [""]]]])
        );
        let both = translated(Plugin::Ebs, json!({"zone": "a"}), allowing("b"));
        assert!(both.defect.unwrap().contains("both allowedTopologies and"));
    }
}
