//! The seven in-tree volume plugins whose volumes a CSI driver has taken over.

mod class;
mod store;

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;
use strum::{EnumIter, IntoEnumIterator};

use super::{
    Pairs, Scope, Source,
    source::Modes,
    wire::{Metadata, Wire},
};

const ZONE: &str = "topology.kubernetes.io/zone";
const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
const AZURE_FILE_GROUP: &str = "kubernetes.io/azure-file-resource-group";

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter)]
pub enum Plugin {
    Ebs,
    GcePd,
    AzureDisk,
    AzureFile,
    Cinder,
    Vsphere,
    Portworx,
}

impl Plugin {
    /// Its driver, its own name, and the field of a volume's spec that holds its source.
    fn names(self) -> [&'static str; 3] {
        match self {
            Self::Ebs => ["ebs.csi.aws.com", "kubernetes.io/aws-ebs", "awsElasticBlockStore"],
            Self::GcePd => ["pd.csi.storage.gke.io", "kubernetes.io/gce-pd", "gcePersistentDisk"],
            Self::AzureDisk => ["disk.csi.azure.com", "kubernetes.io/azure-disk", "azureDisk"],
            Self::AzureFile => ["file.csi.azure.com", "kubernetes.io/azure-file", "azureFile"],
            Self::Cinder => ["cinder.csi.openstack.org", "kubernetes.io/cinder", "cinder"],
            Self::Vsphere => {
                ["csi.vsphere.vmware.com", "kubernetes.io/vsphere-volume", "vsphereVolume"]
            }
            Self::Portworx => {
                ["pxd.portworx.com", "kubernetes.io/portworx-volume", "portworxVolume"]
            }
        }
    }

    pub fn replaced_by(driver: &str) -> Option<Self> {
        Self::iter().find(|plugin| plugin.names()[0] == driver)
    }

    pub fn name(self) -> &'static str {
        self.names()[1]
    }

    pub fn field(self) -> &'static str {
        self.names()[2]
    }

    /// The driver's topology key for zones.
    fn zone_key(self) -> Option<&'static str> {
        match self {
            Self::Ebs => Some("topology.ebs.csi.aws.com/zone"),
            Self::GcePd => Some("topology.gke.io/zone"),
            Self::AzureDisk => Some("topology.disk.csi.azure.com/zone"),
            Self::Cinder => Some("topology.cinder.csi.openstack.org/zone"),
            Self::Vsphere => Some("topology.csi.vmware.com/zone"),
            Self::AzureFile | Self::Portworx => None,
        }
    }
}

/// The in-tree source of a volume that our driver serves.
pub(super) struct InTree {
    plugin: Plugin,
    fields: Fields,
}

/// The fields of all seven sources; each has a few of them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Fields {
    #[serde(alias = "volumeID", alias = "pdName", alias = "diskURI")]
    #[serde(alias = "shareName", alias = "volumePath")]
    id: String,
    fs_type: String,
    kind: Option<String>,
    secret_name: String,
    secret_namespace: Option<String>,
    read_only: bool,
    partition: u32,
    caching_mode: String,
    storage_policy_name: String,
}

impl InTree {
    pub fn decode(volume: &str, scope: &Scope) -> serde_json::Result<Option<Self>> {
        let Some(plugin) = scope.plugin() else { return Ok(None) };
        let wire: Wire<BTreeMap<&str, &RawValue>, IgnoredAny> = serde_json::from_str(volume)?;
        let fields = wire.spec.get(plugin.field()).map(|source| serde_json::from_str(source.get()));
        Ok(fields.transpose()?.map(|fields| Self { plugin, fields }))
    }

    fn context(&self) -> Pairs {
        let Fields { id, fs_type, partition, caching_mode, storage_policy_name, .. } = &self.fields;
        let partition = partition.to_string();
        let (always, if_set): (&[_], &[_]) = match self.plugin {
            Plugin::Ebs => (&[("partition", &*partition)], &[]),
            Plugin::GcePd => (&[("partition", partition.trim_start_matches('0'))], &[]),
            Plugin::AzureDisk => {
                (&[("kind", "Managed")], &[("cachingmode", &**caching_mode), ("fstype", fs_type)])
            }
            Plugin::AzureFile => (&[("sharename", id)], &[]),
            Plugin::Vsphere => (&[], &[("storagepolicyname", storage_policy_name)]),
            Plugin::Cinder | Plugin::Portworx => (&[], &[]),
        };
        always.iter().chain(if_set.iter().filter(|(_, value)| !value.is_empty())).copied().collect()
    }

    /// Fills in what the driver knows the volume by, and returns the file system type.
    pub fn translate(
        self,
        volume: &Metadata,
        claim_namespace: &str,
        source: &mut Source,
    ) -> Result<String, String> {
        source.context = self.context();
        source.is_read_only = self.fields.read_only;
        let Fields { id, fs_type, kind, secret_name, secret_namespace, .. } = self.fields;
        source.handle = match self.plugin {
            Plugin::Ebs => ebs_handle(&id)?.to_owned(),
            Plugin::GcePd => {
                // The in-tree plugin never shared a writable disk, whatever the modes said.
                let Modes { once, read_many, write_many, .. } = source.modes;
                let read_many = read_many && !once && !write_many;
                source.modes = Modes { once: !read_many, read_many, ..Modes::default() };
                format!("projects/UNSPECIFIED/{}/disks/{id}", gce_location(volume)?)
            }
            Plugin::AzureDisk => match kind {
                Some(kind) if !kind.eq_ignore_ascii_case("managed") => {
                    return Err(format!("azureDisk.kind is {kind:?}; CSI serves only Managed"));
                }
                _ => id,
            },
            Plugin::AzureFile => {
                let group = volume.annotation(AZURE_FILE_GROUP);
                let account = secret_name
                    .split_once("azure-storage-account-")
                    .and_then(|(_, rest)| rest.rsplit_once("-secret"))
                    .map_or(&*secret_name, |(account, _)| account);
                let namespace = secret_namespace.as_deref().unwrap_or(claim_namespace);
                [group.unwrap_or_default(), account, &id, &volume.name, namespace].join("#")
            }
            Plugin::Cinder | Plugin::Vsphere => id,
            Plugin::Portworx => {
                source.expand_secret = volume.secret("openstorage.io/auth-secret");
                source.publish_secret = source.expand_secret.clone();
                id
            }
        };
        Ok(fs_type)
    }
}

fn ebs_handle(id: &str) -> Result<&str, String> {
    let Some(url) = id.strip_prefix("aws://") else { return Ok(id) };
    url.split_once('/')
        .map(|(_zone, path)| path.trim_matches('/'))
        .filter(|handle| handle.starts_with("vol-") && !handle.contains('/'))
        .ok_or_else(|| format!("awsElasticBlockStore.volumeID {id:?} is not aws://ZONE/vol-ID"))
}

fn gce_location(volume: &Metadata) -> Result<String, String> {
    let zones = volume.label(BETA_ZONE).or(volume.label(ZONE)).unwrap_or("UNSPECIFIED");
    if !zones.contains("__") {
        return Ok(format!("zones/{zones}"));
    }
    let mut regions = zones.split("__").map(gce_region);
    match regions.next() {
        Some(Some(region)) if regions.all(|other| other == Some(region)) => {
            Ok(format!("regions/{region}"))
        }
        _ => Err(format!("the zone label {zones:?} does not name zones of one region")),
    }
}

fn gce_region(zone: &str) -> Option<&str> {
    zone.rsplit_once('-').map(|(region, _)| region).filter(|r| r.matches('-').count() == 1)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::views::{Scope, Volume};

    fn handle(driver: &str, labels: Value, spec: Value) -> Option<Result<String, String>> {
        let metadata = json!({"name": "pv", "uid": "u", "resourceVersion": "1", "labels": labels});
        let json = json!({"metadata": metadata, "spec": spec}).to_string();
        let volume =
            Volume::decode(&json, &Scope { driver: Some(driver.into()), ..Scope::default() })
                .unwrap();
        Some(volume.ours?.source.map(|source| source.handle))
    }

    #[test]
    fn ebs_urls_are_reduced_to_the_volume_id() {
        let ebs = |id| {
            let spec = json!({"awsElasticBlockStore": {"volumeID": id}});
            handle("ebs.csi.aws.com", json!({}), spec).unwrap().ok()
        };
        for id in ["vol-1", "aws://us-east-1a/vol-1", "aws:///vol-1", "aws://z//vol-1/"] {
            assert_eq!(ebs(id).as_deref(), Some("vol-1"), "{id}");
        }
        for id in ["", "aws://vol-1", "aws://z/disk-1", "aws://z/vol-1/2"] {
            assert_eq!(ebs(id), None, "{id}");
        }
    }

    #[test]
    fn gce_handles_name_the_zone_or_the_region() {
        let (beta, ga) = ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone");
        for (labels, location) in [
            (json!({}), Some("zones/UNSPECIFIED")),
            (json!({ga: "us-east1-b"}), Some("zones/us-east1-b")),
            (json!({ga: "us-east1-b", beta: "us-east1-c"}), Some("zones/us-east1-c")),
            (json!({ga: "us-east1-b__us-east1-c"}), Some("regions/us-east1")),
            (json!({ga: "us-east1-b__us-west1-c"}), None),
            (json!({ga: "a__b"}), None),
        ] {
            let spec = json!({"gcePersistentDisk": {"pdName": "d"}});
            let handle = handle("pd.csi.storage.gke.io", labels, spec).unwrap().ok();
            assert_eq!(handle, location.map(|at| format!("projects/UNSPECIFIED/{at}/disks/d")));
        }
    }

    #[test]
    fn an_unmanaged_azure_disk_is_refused() {
        let spec = json!({"azureDisk": {"diskURI": "u", "kind": "Shared"}});
        let error = handle("disk.csi.azure.com", json!({}), spec).unwrap().unwrap_err();
        assert!(error.contains("azureDisk.kind"), "{error}");
    }

    #[test]
    fn another_plugins_volume_is_not_ours() {
        let spec = json!({"cinder": {"volumeID": "c"}});
        assert_eq!(handle("ebs.csi.aws.com", json!({}), spec), None);
    }
}
