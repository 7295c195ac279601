//! All that it takes to create a volume and its PersistentVolume, with the claim and the class gone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{FINALIZER, Options, parameters::Purpose};
use crate::{
    csi::{ContentSource, CreatedVolume, Driver, Parameters, Segment, VolumeRequest},
    quantity::Quantity,
    views::{
        Claim, DELETION_SECRET, Key, Kind, MODIFY_SECRET, Meta, Mode, PROVISIONED_BY, Plugin, Ref,
        Uid, Volume,
    },
};

const IDENTITY: &str = "storage.kubernetes.io/csiProvisionerIdentity";

/// The journal stores this, so its JSON form must stay readable.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Blueprint {
    pub claim: Key,
    pub uid: Uid,
    pub version: String,
    pub wish: Wish,
    pub class: String,
    pub policy: String,
    pub modes: Vec<Mode>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mount_options: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<Purpose, Key>,
    /// The snapshot or claim behind the request's source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Key>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_tree: bool,
    pub request: VolumeRequest,
}

/// What people can change to get a claim out of a failure.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Wish {
    pub class_uid: Uid,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attributes_class: Option<Box<str>>,
}

impl Blueprint {
    pub fn volume(&self) -> Key {
        Key::cluster_wide(&self.request.name)
    }

    pub fn source(&self) -> Option<Ref> {
        let kind = match self.request.source.as_ref()? {
            ContentSource::Snapshot(_) => Kind::Snapshot,
            ContentSource::Volume(_) => Kind::Claim,
        };
        Some(Ref::new(kind, self.source.as_ref()?))
    }

    pub fn secret(&self) -> Option<Key> {
        self.secrets.get(&Purpose::Provisioner).cloned()
    }

    pub fn is_for(&self, claim: &Meta) -> bool {
        claim.uid == self.uid
    }

    pub fn is_awaited_by(&self, claim: &Claim) -> bool {
        self.is_for(&claim.meta) && claim.order.is_some()
    }

    /// The PersistentVolume for a reply, or why the reply cannot be accepted.
    pub fn persistent_volume(
        &self,
        created: &CreatedVolume,
        options: &Options,
        driver: &Driver,
    ) -> Result<Value, String> {
        let asked = self.request.bytes;
        let bytes = if created.bytes == 0 { asked } else { created.bytes };
        if bytes < asked {
            return Err(format!("it has {bytes} bytes, and {asked} were asked for"));
        }
        if self.request.source.is_some() && !created.has_source {
            return Err("it was not filled from the data source".into());
        }
        let plugin = Plugin::replaced_by(&driver.name).filter(|_| self.in_tree);
        let mut segments = created.topology.clone();
        segments.retain(|segment| !segment.is_empty() && options.uses_topology(driver));
        let labels = plugin.map(|plugin| plugin.translate_topology(&mut segments)).transpose()?;
        let is_block = self.request.capabilities.iter().all(|c| c.mount.is_none());
        let mut volume = json!({
            "metadata": {
                "annotations": self.annotations(plugin.map_or(&driver.name, |p| p.name())),
                "labels": labels,
                "finalizers": (self.policy == "Delete").then_some([FINALIZER]),
            },
            "spec": {
                "accessModes": self.modes,
                "capacity": {"storage": Quantity::from_bytes(bytes)},
                "claimRef": {
                    "apiVersion": "v1",
                    "kind": "PersistentVolumeClaim",
                    "namespace": self.claim.namespace(),
                    "name": self.claim.name(),
                    "uid": self.uid,
                    "resourceVersion": self.version,
                },
                "mountOptions": self.mount_options,
                "nodeAffinity": affinity(&segments),
                "persistentVolumeReclaimPolicy": self.policy,
                "storageClassName": self.class,
                "volumeAttributesClassName": self.wish.attributes_class,
                "volumeMode": if is_block { "Block" } else { "Filesystem" },
            },
        });
        volume["spec"]["csi"] = self.csi_source(created, options, driver);
        plugin.map(|plugin| plugin.translate_source(&mut volume)).transpose()?;
        Ok(volume)
    }

    fn annotations(&self, provisioner: &str) -> Parameters {
        let mut annotations = Parameters::from([(PROVISIONED_BY.into(), provisioner.into())]);
        // Empty annotations say that deletion needs no Secret.
        let deletion = self.secret().unwrap_or_else(Key::first);
        let modify = self.secrets.get(&Purpose::ControllerModify).map(|key| (MODIFY_SECRET, key));
        for (prefix, secret) in modify.into_iter().chain([(DELETION_SECRET, &deletion)]) {
            let namespace = secret.namespace().unwrap_or_default();
            annotations.insert(format!("{prefix}-name"), secret.name().into());
            annotations.insert(format!("{prefix}-namespace"), namespace.into());
        }
        annotations
    }

    fn csi_source(&self, created: &CreatedVolume, options: &Options, driver: &Driver) -> Value {
        let mut attributes = created.context.clone();
        attributes.entry(IDENTITY.into()).or_insert_with(|| {
            let node = options.node.as_ref().map(|node| format!("-{}", node.name));
            format!("{}-{}{}", options.instance, driver.name, node.unwrap_or_default())
        });
        let mount = self.request.capabilities.iter().find_map(|c| c.mount.as_ref());
        let mut csi = json!({
            "driver": driver.name,
            "volumeHandle": created.handle,
            "volumeAttributes": attributes,
            "fsType": mount.map_or("", |mount| &mount.fs_type),
            "readOnly": options.publishes_read_only && self.modes == [Mode::ReadOnlyMany],
        });
        for (purpose, secret) in &self.secrets {
            let field = match purpose {
                Purpose::ControllerPublish => "controllerPublishSecretRef",
                Purpose::NodeStage => "nodeStageSecretRef",
                Purpose::NodePublish => "nodePublishSecretRef",
                Purpose::ControllerExpand => "controllerExpandSecretRef",
                Purpose::NodeExpand => "nodeExpandSecretRef",
                Purpose::Provisioner | Purpose::ControllerModify => continue,
            };
            csi[field] = json!({"name": secret.name(), "namespace": secret.namespace()});
        }
        csi
    }
}

fn affinity(segments: &[Segment]) -> Option<Value> {
    let term = |segment: &Segment| {
        let requirement = |(key, value)| json!({"key": key, "operator": "In", "values": [value]});
        json!({"matchExpressions": segment.iter().map(requirement).collect::<Vec<_>>()})
    };
    let terms: Vec<_> = segments.iter().map(term).collect();
    (!terms.is_empty()).then(|| json!({"required": {"nodeSelectorTerms": terms}}))
}

/// The node whose provisioner made a volume, as the end of its identity tells in node mode.
pub fn node_of<'a>(volume: &'a Volume, driver: &Driver) -> Option<&'a str> {
    let identity = volume.ours.as_ref()?.source.as_ref().ok()?.context.get(IDENTITY)?;
    Some(identity.split_once(&format!("-{}-", driver.name))?.1)
}
