//! A volume that a driver has made, in its in-tree plugin's terms.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{AZURE_FILE_GROUP, Plugin, ZONE, gce_region};
use crate::csi::{Parameters, Segment};

const REGION: &str = "topology.kubernetes.io/region";

impl Plugin {
    /// Replaces a new PersistentVolume's `spec.csi` with the plugin's source.
    pub fn translate_source(self, volume: &mut Value) -> Result<(), String> {
        let spec = volume["spec"].as_object_mut();
        let csi = spec.and_then(|spec| spec.remove("csi")).unwrap_or_default();
        let handle = csi["volumeHandle"].as_str().unwrap_or_default();
        let attribute = |name: &str| {
            let mut attributes = csi["volumeAttributes"].as_object().into_iter().flatten();
            let (_, value) = attributes.find(|(key, _)| key.eq_ignore_ascii_case(name))?;
            value.as_str().filter(|value| !value.is_empty())
        };
        let partition = || {
            let text = attribute("partition").unwrap_or("0");
            text.parse::<i32>().map_err(|_| format!("the partition {text:?} is not a number"))
        };
        let malformed = |form| format!("the handle {handle:?} is not {form}");
        let (fs_type, read_only) = (&csi["fsType"], &csi["readOnly"]);
        volume["spec"][self.field()] = match self {
            Self::Ebs => json!({
                "volumeID": handle, "partition": partition()?,
                "fsType": fs_type, "readOnly": read_only,
            }),
            Self::GcePd => json!({
                "pdName": handle.split('/').nth(5)
                    .ok_or_else(|| malformed("projects/PROJECT/zones/ZONE/disks/NAME"))?,
                "partition": partition()?, "fsType": fs_type, "readOnly": read_only,
            }),
            Self::AzureDisk => json!({
                "diskName": handle.rsplit_once("/disks/").or(handle.rsplit_once("/vhds/"))
                    .ok_or_else(|| malformed("a disk's URI"))?.1,
                "diskURI": handle, "kind": "Managed", "cachingMode": attribute("cachingmode"),
                "fsType": attribute("fstype").or(fs_type.as_str()), "readOnly": read_only,
            }),
            Self::AzureFile => {
                let staging = |part: &str| csi["nodeStageSecretRef"][part].as_str();
                let share = attribute("sharename");
                let secret = staging("name").or(attribute("secretname"));
                let namespace = staging("namespace").or(attribute("secretnamespace"));
                let (share, secret) = match (share, secret, &*handle.split('#').collect::<Vec<_>>())
                {
                    (Some(share), Some(secret), _) => (share, secret.into()),
                    (.., [group, account, named, ..]) => {
                        if !group.is_empty() {
                            volume["metadata"]["annotations"][AZURE_FILE_GROUP] = json!(group);
                        }
                        let usual = format!("azure-storage-account-{account}-secret");
                        (share.unwrap_or(named), secret.map_or(usual, String::from))
                    }
                    _ => return Err(malformed("GROUP#ACCOUNT#SHARE")),
                };
                json!({
                    "shareName": share, "secretName": secret,
                    "secretNamespace": namespace.unwrap_or("default"), "readOnly": read_only,
                })
            }
            Self::Vsphere => json!({
                "volumePath": attribute("initialvolumefilepath")
                    .ok_or("the volume's context has no initialvolumefilepath")?,
                "fsType": fs_type,
            }),
            Self::Cinder | Self::Portworx => {
                json!({"volumeID": handle, "fsType": fs_type, "readOnly": read_only})
            }
        };
        Ok(())
    }

    /// Puts a new volume's segments under Kubernetes' own keys, and gives its labels.
    pub fn translate_topology(self, segments: &mut [Segment]) -> Result<Parameters, String> {
        let mut labels = Parameters::new();
        let Some(zone_key) = self.zone_key().filter(|_| self != Self::AzureDisk) else {
            return Ok(labels);
        };
        for segment in &mut *segments {
            for (ours, standard) in [(zone_key, ZONE), ("topology.csi.vmware.com/region", REGION)] {
                segment.remove(ours).and_then(|value| segment.insert(standard.into(), value));
            }
            if matches!(self, Self::Ebs | Self::GcePd) && !segment.contains_key(REGION) {
                let zone = segment.get(ZONE).map_or("", String::as_str);
                let region = if self == Self::Ebs { ebs_region(zone) } else { gce_region(zone) };
                let region = region.ok_or_else(|| format!("the zone {zone:?} names no region"))?;
                segment.insert(REGION.into(), region.into());
            }
        }
        for key in [ZONE, REGION] {
            let values: BTreeSet<_> = segments.iter().filter_map(|s| s.get(key).cloned()).collect();
            let label = match (self, key) {
                (Self::Vsphere, _) => values.first().cloned(),
                (_, ZONE) => values.into_iter().reduce(|joined, zone| joined + "__" + &zone),
                (Self::Cinder, _) => None,
                _ => values.first().cloned().filter(|_| values.len() == 1),
            };
            labels.extend(label.map(|label| (key.into(), label)));
        }
        Ok(labels)
    }
}

/// Local and Wavelength zones have more parts after their region than the one letter.
fn ebs_region(zone: &str) -> Option<&str> {
    let dashes: Vec<_> = zone.match_indices('-').map(|(at, _)| at).collect();
    match dashes[..] {
        [_, last] | [_, _, last] if zone.len() == last + 3 => zone.get(..zone.len() - 1),
        [_, _, third, _] | [_, _, third, _, _, _] => zone.get(..third),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(plugin: Plugin, handle: &str, attributes: Value) -> Result<Value, String> {
        let csi = json!({"volumeHandle": handle, "volumeAttributes": attributes});
        let mut volume = json!({"spec": {"csi": csi}});
        plugin.translate_source(&mut volume)?;
        assert_eq!(volume["spec"].as_object().unwrap().len(), 1);
        Ok(volume["spec"][plugin.field()].take())
    }

    #[test]
    fn each_plugin_finds_its_volume_in_the_reply() {
        let file = json!({"initialvolumefilepath": "[ds] a.vmdk"});
        for (plugin, handle, attributes, field, expected) in [
            (Plugin::Ebs, "vol-1", json!({"partition": "2"}), "partition", json!(2)),
            (Plugin::GcePd, "projects/p/zones/z/disks/d", json!({}), "pdName", json!("d")),
            (Plugin::AzureDisk, "/subscriptions/s/disks/d", json!({}), "diskName", json!("d")),
            (
                Plugin::AzureFile,
                "g#a#s",
                json!({}),
                "secretName",
                json!("azure-storage-account-a-secret"),
            ),
            (Plugin::AzureFile, "g#a#s", json!({"shareName": "t"}), "shareName", json!("t")),
            (Plugin::Cinder, "c", json!({}), "volumeID", json!("c")),
            (Plugin::Vsphere, "id", file, "volumePath", json!("[ds] a.vmdk")),
            (Plugin::Portworx, "p", json!({}), "volumeID", json!("p")),
        ] {
            assert_eq!(source(plugin, handle, attributes).unwrap()[field], expected, "{plugin:?}");
        }
        for plugin in [Plugin::GcePd, Plugin::AzureDisk, Plugin::AzureFile, Plugin::Vsphere] {
            assert!(source(plugin, "odd", json!({})).is_err(), "{plugin:?}");
        }
    }

    #[test]
    fn zones_and_their_region_become_labels() {
        let labels = |plugin: Plugin, zones: &[&str]| {
            let segment =
                |zone: &&str| [(plugin.zone_key().unwrap().into(), zone.to_string())].into();
            let mut segments: Vec<Segment> = zones.iter().map(segment).collect();
            let labels = plugin.translate_topology(&mut segments).ok()?;
            Some(labels.into_values().collect::<Vec<_>>().join(" "))
        };
        for (plugin, zones, expected) in [
            (Plugin::Ebs, &["us-east-1a"][..], Some("us-east-1 us-east-1a")),
            (Plugin::Ebs, &["us-gov-east-1b"], Some("us-gov-east-1 us-gov-east-1b")),
            (Plugin::Ebs, &["us-west-2-lax-1a"], Some("us-west-2 us-west-2-lax-1a")),
            (Plugin::Ebs, &["moon"], None),
            (Plugin::GcePd, &["us-east1-c", "us-east1-b"], Some("us-east1 us-east1-b__us-east1-c")),
            (Plugin::Vsphere, &["b", "a"], Some("a")),
            (Plugin::AzureDisk, &["eastus-1"], Some("")),
        ] {
            assert_eq!(labels(plugin, zones).as_deref(), expected, "{zones:?}");
        }
    }
}
