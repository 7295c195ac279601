//! A real etcd and kube-apiserver, with RBAC on.

use std::{
    collections::BTreeMap,
    net::TcpListener,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{CertifiedKey, KeyPair};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{Api, Process, Scratch, assets, eventually, lock, sidecar::http};

/// Whether kube-controller-manager binds, protects and hands over claims and volumes.
#[derive(Clone, Copy, PartialEq)]
pub enum Controllers {
    /// The test writes what they would.
    Absent,
    Running,
}

pub struct ControlPlane {
    /// By program, with its arguments.
    processes: Mutex<BTreeMap<&'static str, (Process, Vec<String>)>>,
    etcd_port: u16,
    pub port: u16,
    /// Self-signed, and also used by the proxy.
    pub certificate: CertifiedKey<KeyPair>,
    /// An administrator's.
    pub kubeconfig: PathBuf,
    scratch: Scratch,
}

impl ControlPlane {
    /// The one of its sort that all tests of a process share.
    pub async fn shared(controllers: Controllers) -> Result<Arc<Self>> {
        type Started = OnceCell<Result<Arc<ControlPlane>, String>>;
        static SHARED: [Started; 2] = [const { OnceCell::const_new() }; 2];
        let start = async || Self::start(controllers).await.map_err(|error| format!("{error:#}"));
        SHARED[controllers as usize].get_or_init(start).await.clone().map_err(|e| anyhow!(e))
    }

    pub async fn start(controllers: Controllers) -> Result<Arc<Self>> {
        let scratch = Scratch::new()?;
        let certificate = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let (kubeconfig, port) = (scratch.join("admin.kubeconfig"), free_port()?);
        let (processes, etcd_port) = (Mutex::default(), free_port()?);
        let plane = Self { processes, etcd_port, port, certificate, kubeconfig, scratch };
        // Other users of this machine can reach the port, so the token must not be guessable.
        let token = BASE64_STANDARD.encode(KeyPair::generate()?.public_key_raw());
        std::fs::write(&plane.kubeconfig, plane.kubeconfig_for(port, json!({"token": token})))?;

        let [clients, peers] =
            [etcd_port, free_port()?].map(|port| format!("http://127.0.0.1:{port}"));
        let path = |name| plane.scratch.join(name).display().to_string();
        plane.spawn(
            "etcd",
            &[
                format!("--data-dir={}", path("etcd")),
                format!("--listen-client-urls={clients}"),
                format!("--advertise-client-urls={clients}"),
                format!("--listen-peer-urls={peers}"),
                format!("--initial-advertise-peer-urls={peers}"),
                format!("--initial-cluster=default={peers}"),
                "--heartbeat-interval=20".into(),
                "--election-timeout=100".into(),
            ],
        )?;
        let (signer, write) =
            (KeyPair::generate()?, |name, text: String| plane.scratch.write(name, text));
        plane.spawn(
            "kube-apiserver",
            &[
                format!("--etcd-servers={clients}"),
                format!("--secure-port={port}"),
                "--bind-address=127.0.0.1".into(),
                "--advertise-address=127.0.0.1".into(),
                "--endpoint-reconciler-type=none".into(),
                "--service-cluster-ip-range=10.0.0.0/24".into(),
                format!("--tls-cert-file={}", write("tls.crt", plane.certificate.cert.pem())?),
                format!(
                    "--tls-private-key-file={}",
                    write("tls.key", plane.certificate.signing_key.serialize_pem())?
                ),
                format!(
                    "--token-auth-file={}",
                    write("tokens.csv", format!("{token},admin,admin,system:masters"))?
                ),
                "--authorization-mode=RBAC".into(),
                // Drivers' manifests ask for it.
                "--allow-privileged".into(),
                "--service-account-issuer=outrigger-testkit".into(),
                format!(
                    "--service-account-key-file={}",
                    write("signer.pub", signer.public_key_pem())?
                ),
                format!(
                    "--service-account-signing-key-file={}",
                    write("signer.key", signer.serialize_pem())?
                ),
                // No controller makes the default service accounts that pods would need.
                "--disable-admission-plugins=ServiceAccount".into(),
                "--runtime-config=storage.k8s.io/v1beta1=true".into(),
                // It would renew a Lease of its own, which the benchmark would count as writes.
                "--feature-gates=APIServerIdentity=false".into(),
                // Without it, the server drops an attachment's `errorCode`.
                "--feature-gates=MutableCSINodeAllocatableCount=true".into(),
                "--feature-gates=CrossNamespaceVolumeDataSource=true".into(),
            ],
        )?;

        plane.ready().await?;
        if controllers == Controllers::Running {
            plane.start_controller_manager()?;
        }
        Ok(Arc::new(plane))
    }

    async fn ready(&self) -> Result<()> {
        let api = self.api().await?;
        let ready = async || match self.failure()? {
            Some(failure) => Ok(Err(failure)),
            None => api.text("/readyz").await.map(Ok),
        };
        eventually("kube-apiserver to be ready", ready).await?.map(drop)
    }

    /// Kills one of the servers, starts it again, and waits until requests are served.
    pub async fn restart(&self, program: &'static str) -> Result<()> {
        let (process, args) = lock(&self.processes).remove(program).context("no such server")?;
        drop(process);
        self.spawn(program, &args)?;
        self.ready().await
    }

    /// Makes etcd forget all but the current version of every object.
    pub async fn compact(&self) -> Result<()> {
        let revision = self.api().await?.version("/api/v1/namespaces").await?;
        let (address, body) =
            (format!("127.0.0.1:{}", self.etcd_port), json!({"revision": revision}));
        let (code, text) = http(&address, "POST /v3/kv/compaction", &body.to_string()).await?;
        ensure!(code == 200 || text.contains("has been compacted"), "etcd answers {code}: {text}");
        Ok(())
    }

    fn start_controller_manager(&self) -> Result<()> {
        self.spawn("kube-controller-manager", &[
            format!("--kubeconfig={}", self.kubeconfig.display()),
            format!("--flex-volume-plugin-dir={}", self.scratch.join("flex").display()),
            "--controllers=persistentvolume-binder,persistentvolume-expander,pvc-protection,pv-protection".into(),
            "--leader-elect=false".into(),
            "--secure-port=0".into(),
            "--kube-api-qps=5000".into(),
            "--kube-api-burst=5000".into(),
        ])
    }

    /// An administrator's client, for the current runtime.
    pub async fn api(&self) -> Result<Api> {
        Api::new(self.kubeconfig.clone()).await
    }

    /// The text of a kubeconfig that reaches this control plane through a port on loopback.
    pub fn kubeconfig_for(&self, port: u16, user: Value) -> String {
        let authority = BASE64_STANDARD.encode(self.certificate.cert.pem());
        let server = format!("https://127.0.0.1:{port}");
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority-data": authority}}],
            "users": [{"name": "test", "user": user}],
        });
        format!("{config:#}")
    }

    fn spawn(&self, program: &'static str, args: &[String]) -> Result<()> {
        let log = self.scratch.join(&format!("{program}.log"));
        let process = Process::spawn(&assets::locate(program)?, args, log)?;
        lock(&self.processes).insert(program, (process, args.to_vec()));
        Ok(())
    }

    fn failure(&self) -> Result<Option<anyhow::Error>> {
        for (process, _) in lock(&self.processes).values_mut() {
            if let Some(status) = process.exit_status()? {
                return Ok(Some(anyhow!("a server ended with {status}:\n{}", process.log())));
            }
        }
        Ok(None)
    }
}

/// A port below the ephemeral range, where no outgoing connection can take it first.
pub fn free_port() -> Result<u16> {
    let mut candidates = std::iter::repeat_with(|| fastrand::u16(10_000..32_000)).take(100);
    candidates.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).context("no free port")
}
