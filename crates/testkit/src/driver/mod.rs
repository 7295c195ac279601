//! A CSI driver on a real socket, whose volumes are sparse files. Tests can script its answers.

mod attachments;
mod cloud;
mod script;
mod services;
mod snapshots;
mod volumes;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs::File,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Result, ensure};
pub use cloud::{Cloud, CloudChange};
use hyper::server::conn::http2;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
pub use outrigger_core::csi::Method;
use outrigger_core::csi::Parameters;
pub use outrigger_csi::wire::{self, ControllerCapability};
pub use script::{Answer, Received};
use tokio::{net::UnixListener, sync::watch, task::JoinSet};
pub use tonic::Code;
use tonic::Status;

use crate::{eventually, lock};

/// What kind of driver to be.
#[derive(Clone)]
pub struct Profile {
    pub name: String,
    pub is_ready: bool,
    /// `None` is no Controller service.
    pub controller: Option<Vec<ControllerCapability>>,
    /// Whether the Node service expands. `None` is no such service.
    pub node_expands: Option<bool>,
    pub serves_modify_v1: bool,
    /// Whether a volume that is not a block volume needs the kubelet after an expansion.
    pub needs_node: bool,
    /// Sizes are rounded up to a multiple of this.
    pub granule: i64,
    pub latency: Duration,
    /// Whether every second call does its work before the latency, and so even if it is cancelled.
    pub is_eager: bool,
    /// Whether a second call for a volume is answered `ABORTED`.
    pub is_exclusive: bool,
    pub cloud: Option<Cloud>,
    pub has_topology: bool,
    /// What `NodeGetInfo` gives.
    pub own_segment: Parameters,
    /// What `GetCapacity` gives: the free bytes, and the largest volume.
    pub capacity: (i64, Option<i64>),
    pub serves_groups: bool,
}

impl Default for Profile {
    fn default() -> Self {
        use ControllerCapability::*;
        Self {
            name: String::new(),
            is_ready: true,
            controller: Some(vec![ExpandVolume, ModifyVolume]),
            node_expands: None,
            serves_modify_v1: true,
            needs_node: false,
            granule: 1,
            latency: Duration::ZERO,
            is_eager: false,
            is_exclusive: false,
            cloud: None,
            has_topology: false,
            own_segment: Parameters::new(),
            capacity: (0, None),
            serves_groups: false,
        }
    }
}

#[derive(Default)]
struct Ledger {
    profile: Profile,
    calls: Vec<Received>,
    /// The last answer of each script repeats.
    scripts: BTreeMap<Method, VecDeque<Answer>>,
    attributes: BTreeMap<String, Parameters>,
    busy: BTreeSet<String>,
    cloud: cloud::Account,
    volumes: volumes::Stock,
    snapshots: snapshots::Shelf,
    attachments: attachments::Wiring,
}

#[derive(Clone)]
struct Backend {
    socket: PathBuf,
    folder: PathBuf,
    ledger: Arc<Mutex<Ledger>>,
    held: watch::Sender<BTreeSet<Method>>,
}

pub struct Driver {
    backend: Arc<Backend>,
    server: Mutex<JoinSet<()>>,
}

impl Driver {
    pub fn start(profile: Profile, socket: PathBuf, folder: PathBuf) -> Result<Self> {
        std::fs::create_dir(&folder)?;
        let ledger = Arc::new(Mutex::new(Ledger { profile, ..Ledger::default() }));
        Self::serve(Backend { socket, folder, ledger, held: watch::Sender::default() })
    }

    /// The driver in another pod: the same volumes, record and script behind another socket.
    pub fn replica(&self, socket: PathBuf) -> Result<Self> {
        Self::serve(Backend { socket, ..Backend::clone(&self.backend) })
    }

    fn serve(backend: Backend) -> Result<Self> {
        let driver = Self { backend: Arc::new(backend), server: Mutex::default() };
        driver.restart(|_| {})?;
        Ok(driver)
    }

    /// Closes the socket and every connection, as a crash would.
    pub fn stop(&self) {
        lock(&self.server).abort_all();
        _ = std::fs::remove_file(self.socket());
    }

    /// Comes back with the same volumes, and perhaps another profile.
    pub fn restart(&self, change: impl FnOnce(&mut Profile)) -> Result<()> {
        self.stop();
        self.configure(change);
        let listener = UnixListener::bind(self.socket())?;
        let routes = TowerToHyperService::new(services::routes(&self.backend));
        lock(&self.server).spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let mut server = http2::Builder::new(TokioExecutor::new());
                server.max_concurrent_streams(None);
                connections.spawn(server.serve_connection(TokioIo::new(stream), routes.clone()));
            }
        });
        Ok(())
    }

    pub fn configure(&self, change: impl FnOnce(&mut Profile)) {
        change(&mut self.backend.ledger().profile);
    }

    pub fn name(&self) -> String {
        self.backend.ledger().profile.name.clone()
    }

    pub fn flag(&self) -> String {
        format!("--csi-address={}", self.socket().display())
    }

    pub fn socket(&self) -> &Path {
        &self.backend.socket
    }

    pub fn file(&self, volume: &str) -> PathBuf {
        self.backend.file(volume)
    }

    pub fn add_volume(&self, volume: &str, bytes: i64) -> Result<()> {
        Ok(File::create(self.file(volume))?.set_len(bytes.try_into()?)?)
    }

    /// The length of the volume's file.
    pub fn size(&self, volume: &str) -> Result<i64> {
        Ok(self.backend.size(volume)?)
    }

    pub fn attributes(&self, volume: &str) -> Parameters {
        self.backend.ledger().attributes.get(volume).cloned().unwrap_or_default()
    }

    /// The next calls get these answers, and all later ones the last of them.
    pub fn script(&self, method: Method, answers: impl IntoIterator<Item = Answer>) {
        self.backend.ledger().scripts.insert(method, answers.into_iter().collect());
    }

    /// Calls wait from now until `release`.
    pub fn hold(&self, method: Method) {
        self.backend.held.send_modify(|held| _ = held.insert(method));
    }

    pub fn release(&self, method: Method) {
        self.backend.held.send_modify(|held| _ = held.remove(&method));
    }

    pub fn all_calls(&self) -> Vec<Received> {
        self.backend.ledger().calls.clone()
    }

    pub fn calls(&self, method: Method) -> Vec<Received> {
        self.all_calls().into_iter().filter(|call| call.method == method).collect()
    }

    /// Waits until at least `count` calls have arrived.
    pub async fn receives(&self, method: Method, count: usize) -> Result<Vec<Received>> {
        eventually(&format!("{count} {method:?} calls"), async || {
            let calls = self.calls(method);
            ensure!(calls.len() >= count, "there were {}", calls.len());
            Ok(calls)
        })
        .await
    }

    /// What the cloud behind the driver has really been asked to do.
    pub fn cloud_changes(&self) -> Vec<CloudChange> {
        self.backend.ledger().cloud.changes.clone()
    }
}

impl Backend {
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    fn profile(&self) -> Profile {
        self.ledger().profile.clone()
    }

    fn file(&self, volume: &str) -> PathBuf {
        self.folder.join(volume.replace('/', "_"))
    }

    fn size(&self, volume: &str) -> Result<i64, Status> {
        let file = self.file(volume).metadata().map_err(|_| Status::not_found("no such volume"))?;
        Ok(file.len().try_into().unwrap_or(i64::MAX))
    }

    fn apply(&self, volume: &str, bytes: i64, parameters: Parameters) -> Result<(), Status> {
        if bytes > self.size(volume)? {
            File::options().write(true).open(self.file(volume))?.set_len(bytes.unsigned_abs())?;
        }
        self.ledger().attributes.entry(volume.into()).or_default().extend(parameters);
        Ok(())
    }
}
