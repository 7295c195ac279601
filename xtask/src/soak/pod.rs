//! One replica: its containers, its own driver, and its own link to the API server.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use fastrand::Rng;
use outrigger_testkit::{
    Sidecar, Signal, Site,
    driver::{Driver, Method, Received},
    proxy::Proxy,
};

use super::{
    cluster::{EXERCISED, FOR_GROUPS, PASSWORD, ROLES},
    findings::Finding,
    note,
};

pub const NAMES: [&str; 3] = ["a", "b", "c"];
const UPSTREAM: [&str; 5] =
    ["csi-resizer", "csi-snapshotter", "csi-provisioner", "csi-attacher", "snapshot-controller"];
/// Short, so that a minute has many terms and retries.
pub const LEASE: Duration = Duration::from_secs(6);
const TIMINGS: [&str; 4] = [
    "--leader-election-renew-deadline=4s",
    "--leader-election-retry-period=1s",
    "--retry-interval-start=200ms",
    "--retry-interval-max=5s",
];

#[derive(Clone)]
pub enum Image {
    /// The binary. Its replicas share this machine's host name, as host-network pods would.
    Outrigger(PathBuf),
    /// The folder.
    Upstream(PathBuf),
}

impl Image {
    pub fn upstream(folder: PathBuf) -> Result<Self> {
        for path in UPSTREAM.map(|program| folder.join(program)) {
            ensure!(path.is_file(), "--peers lacks {}", path.display());
        }
        Ok(Self::Upstream(folder))
    }
}

pub struct Pod<'a> {
    pub name: &'static str,
    pub driver: Driver,
    pub proxy: Proxy,
    pub rng: Rng,
    /// When it was let go on after each pause.
    pub wakings: Vec<Instant>,
    site: &'a Site,
    image: Image,
    /// Each with its command line. Empty while the pod is stopped.
    containers: Vec<(Sidecar, Vec<String>)>,
    /// Of the containers that have ended.
    log: String,
    exits: Vec<String>,
}

impl<'a> Pod<'a> {
    pub async fn new(name: &'static str, image: Image, site: &'a Site, rng: Rng) -> Result<Self> {
        let driver = site.driver.replica(site.scratch.join(&format!("{name}.sock")))?;
        let proxy = Proxy::start(&site.plane).await?;
        let (wakings, containers, log, exits) = Default::default();
        Ok(Self { name, driver, proxy, rng, wakings, site, image, containers, log, exits })
    }

    pub fn is_upstream(&self) -> bool {
        matches!(self.image, Image::Upstream(_))
    }

    /// Whether no fault ends it, so that its memory can be followed.
    pub fn is_steady(&self) -> bool {
        self.name == NAMES[0]
    }

    pub fn heap(&self) -> Result<u64> {
        self.containers.iter().map(|(sidecar, _)| sidecar.heap()).sum()
    }

    pub fn is_running(&self) -> bool {
        !self.containers.is_empty()
    }

    pub fn start(&mut self) -> Result<()> {
        note(format_args!("{} starts", self.name));
        let election = format!("--leader-election-namespace={}", self.site.namespace);
        let lease = format!("--leader-election-lease-duration={LEASE:?}");
        let mut common = vec![self.site.kubeconfig_flag(self.proxy.port)?, election, lease];
        common.extend(TIMINGS.into_iter().chain(["--leader-election", "--v=4"]).map(Into::into));
        let driver = [self.driver.flag(), "--timeout=3s".into()];
        let commands = match &self.image {
            Image::Outrigger(binary) => {
                let roles = format!("--roles={}", ROLES.join(","));
                let start = [binary.display().to_string(), "run".into(), roles];
                let own = ["--shutdown-grace=5s", "--feature-gates=CSIVolumeGroupSnapshot=true"];
                vec![[&start[..], &driver, &own.map(Into::into)].concat()]
            }
            Image::Upstream(folder) => Vec::from(UPSTREAM.map(|program| {
                let flags = if program.starts_with("csi-") { &driver[..] } else { &[] };
                let rate = ["--kube-api-qps=100".into(), "--kube-api-burst=100".into()];
                [&[folder.join(program).display().to_string()], flags, &rate].concat()
            })),
        };
        commands.into_iter().try_for_each(|command| self.spawn([command, common.clone()].concat()))
    }

    fn spawn(&mut self, command: Vec<String>) -> Result<()> {
        let args: Vec<_> = command[1..].iter().map(String::as_str).collect();
        let mut sidecar = match self.image {
            Image::Outrigger(_) => self.site.spawn(Path::new(&command[0]), &args)?,
            Image::Upstream(_) => self.site.spawn_on(self.name, Path::new(&command[0]), &args)?,
        };
        sidecar.is_quiet = true;
        self.containers.push((sidecar, command));
        Ok(())
    }

    /// Notes the containers that have exited unasked, and starts them again as a kubelet would.
    pub fn supervise(&mut self) -> Result<()> {
        for (mut sidecar, command) in std::mem::take(&mut self.containers) {
            match sidecar.exit_status()? {
                None => self.containers.push((sidecar, command)),
                Some(status) => {
                    self.exits.push(format!("{} exited unasked, with {status}", command[0]));
                    self.log += &sidecar.log();
                    self.spawn(command)?;
                }
            }
        }
        Ok(())
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.supervise()?;
        self.containers.iter().try_for_each(|(sidecar, _)| sidecar.signal(signal))
    }

    pub fn kill(&mut self) -> Result<()> {
        self.signal(Signal::KILL)?;
        self.containers.drain(..).for_each(|(sidecar, _)| self.log += &sidecar.log());
        Ok(())
    }

    pub async fn stop(&mut self) -> Result<()> {
        self.signal(Signal::TERM)?;
        for (mut sidecar, command) in std::mem::take(&mut self.containers) {
            match sidecar.exit().await {
                Ok(status) if status.success() => {}
                Ok(status) => self.exits.push(format!("{} stopped with {status}", command[0])),
                Err(_) => self.exits.push(format!("{} did not stop", command[0])),
            }
            self.log += &sidecar.log();
        }
        Ok(())
    }

    /// The calls that came to this pod's driver.
    pub fn calls(&self) -> Vec<Received> {
        let calls = self.driver.all_calls().into_iter();
        calls.filter(|call| call.socket == self.driver.socket()).collect()
    }

    pub fn log(&self) -> String {
        self.containers.iter().fold(self.log.clone(), |log, (sidecar, _)| log + &sidecar.log())
    }

    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        let lacks_secret = |call: &Received| {
            (EXERCISED.contains(&call.method) || FOR_GROUPS.contains(&call.method))
                && call.method != Method::ModifyProperties
                && !call.secrets.values().eq([PASSWORD])
        };
        let calls = self.calls().into_iter().filter(lacks_secret);
        let calls = calls.map(|call| format!("a {:?} call lacked its Secret", call.method));
        let bodies = self.proxy.seen("").into_iter().map(|seen| seen.body.to_string());
        let is_shown = bodies.chain([self.log()]).any(|text| text.contains(PASSWORD));
        let shown = is_shown.then(|| "the Secret is in a request or in the log".into());
        self.exits.iter().cloned().chain(calls).chain(shown).map(|text| Finding::by(self, text))
    }
}
