//! How drivers' manifests start their sidecars.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

/// A file of more lines, each a JSON object with `sidecar`, `args` and `env`.
const MORE: &str = "OUTRIGGER_SIDECAR_ARGS";

/// In the spellings that manifests use.
const OUR_OWN: &[&str] = &[
    "csi-attacher",
    "csi-attacher -csi-address $(ADDRESS) -v 3 -timeout=2m -worker-threads=7 -resync=1h \
     -reconcile-sync=90s -max-entries=50 -default-fstype=xfs -max-grpc-log-length=100 \
     -retry-interval-start=250ms -retry-interval-max=1m -kube-api-qps=40 -kube-api-burst=80 \
     -leader-election -leader-election-namespace=$(POD_NAMESPACE) -http-endpoint=:8080 \
     -leader-election-lease-duration=137s -leader-election-renew-deadline=107s \
     -leader-election-retry-period=26s -feature-gates=MutableCSINodeAllocatableCount=false",
    "csi-provisioner --csi-address=$(ADDRESS) -v=2 --leader-election --volume-name-prefix=disk \
     --volume-name-uuid-length=20 --default-fstype=btrfs --extra-create-metadata --strict-topology \
     --immediate-topology=false --controller-publish-readonly --prevent-volume-mode-conversion=false \
     --feature-gates=Topology=false,HonorPVReclaimPolicy=true",
    "csi-resizer --csi-address=unix://$(ADDRESS) --workers=3 --resync-period=1h \
     --extra-modify-metadata --handle-volume-inuse-error=false --metrics-address=:8081 \
     --feature-gates=RecoverVolumeExpansionFailure=false,AnnotateFsResize=true \
     --feature-gates=VolumeAttributesClass=false,ContextualLogging=true --logtostderr",
    "volumemodifier --csi-address=$(ADDRESS) --timeout=45s --leader-election=true",
    "csi-snapshotter --csi-address=$(ADDRESS) --extra-create-metadata --leader-election \
     --snapshot-name-prefix=copy --snapshot-name-uuid-length=8 \
     --enable-volume-group-snapshots=false",
    "livenessprobe --csi-address=$(ADDRESS) --probe-timeout=9s --health-port=9909",
];

/// One container.
#[derive(Debug, Deserialize)]
pub struct Launch {
    pub sidecar: String,
    args: Vec<String>,
    /// Each is a string, or `{"fieldRef": PATH}`.
    env: BTreeMap<String, Value>,
}

impl Launch {
    pub const NODE: &str = "node-of-the-pod";
    pub const POD: &str = "the-pod";

    /// Our own, and those of the file that the environment names.
    pub fn all() -> Result<Vec<Self>> {
        let own = OUR_OWN.iter().map(|line| {
            let mut words = line.split_whitespace().map(String::from);
            let env = [("ADDRESS".into(), "/csi/csi.sock".into())].into();
            Ok(Self { sidecar: words.next().unwrap_or_default(), args: words.collect(), env })
        });
        let more = std::env::var_os(MORE).map(std::fs::read_to_string).transpose().context(MORE)?;
        let more = more.iter().flat_map(|text| text.lines()).filter(|line| !line.trim().is_empty());
        own.chain(more.map(|line| serde_json::from_str(line).context(MORE))).collect()
    }

    /// The environment in a pod of this namespace.
    pub fn env(&self, namespace: &str) -> BTreeMap<String, String> {
        let resolve = |value: &Value| match value["fieldRef"].as_str() {
            Some("metadata.namespace") => namespace.to_owned(),
            Some("spec.nodeName") => Self::NODE.to_owned(),
            Some(_) => Self::POD.to_owned(),
            None => value.as_str().unwrap_or_default().to_owned(),
        };
        let given = self.env.iter().map(|(name, value)| (name.clone(), resolve(value)));
        // This stands in for the file that tells a real pod its namespace.
        given.chain([("POD_NAMESPACE".into(), namespace.into())]).collect()
    }

    /// The arguments as the kubelet expands them.
    pub fn args(&self, namespace: &str) -> Vec<String> {
        let env = self.env(namespace);
        let expand = |arg: &String| {
            env.iter()
                .fold(arg.clone(), |arg, (name, value)| arg.replace(&format!("$({name})"), value))
        };
        self.args.iter().map(expand).collect()
    }

    /// Each flag's name and value, in order. This is a reading of its own, not outrigger's.
    pub fn flags(&self, namespace: &str) -> Vec<(String, String)> {
        let mut args = self.args(namespace).into_iter().peekable();
        let next = || {
            let arg = args.next()?;
            let flag = arg.trim_start_matches('-');
            Some(match flag.split_once('=') {
                Some((name, value)) => (name.into(), value.into()),
                None => {
                    (flag.into(), args.next_if(|a| !a.starts_with('-')).unwrap_or("true".into()))
                }
            })
        };
        std::iter::from_fn(next).collect()
    }
}
