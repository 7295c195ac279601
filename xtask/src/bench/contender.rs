//! Who is measured, and how each is started.

use std::{
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail};
use outrigger_testkit::{ControlPlane, Controllers, Sidecar, Site, driver::Profile};

use super::for_each;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entrant {
    Outrigger,
    /// With as many workers as tuned upstream.
    Widened,
    Tuned,
    Releasing,
    Stock,
    /// No process: the workload sends the requests itself, to show the API server's limit.
    Bare,
}

impl Entrant {
    pub fn is_upstream(self) -> bool {
        !matches!(self, Self::Outrigger | Self::Widened | Self::Bare)
    }
}

impl fmt::Display for Entrant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Outrigger => "outrigger",
            Self::Widened => "outrigger, 100 workers",
            Self::Tuned => "tuned upstream",
            Self::Releasing => "releasing upstream",
            Self::Stock => "stock upstream",
            Self::Bare => "bare client",
        })
    }
}

/// One of upstream's binaries.
pub struct Program {
    pub name: &'static str,
    pub workers_flag: &'static str,
    pub has_driver: bool,
}

impl Program {
    pub const RESIZER: Self = Self { workers_flag: "--workers", ..Self::sidecar("csi-resizer") };
    pub const SNAPSHOTTER: Self = Self::sidecar("csi-snapshotter");
    pub const SNAPSHOT_CONTROLLER: Self =
        Self { has_driver: false, ..Self::sidecar("snapshot-controller") };
    pub const PROVISIONER: Self = Self::sidecar("csi-provisioner");
    pub const ATTACHER: Self = Self::sidecar("csi-attacher");

    fn tuned_workers(&self) -> String {
        format!("{}=100", self.workers_flag)
    }

    const fn sidecar(name: &'static str) -> Self {
        Self { name, workers_flag: "--worker-threads", has_driver: true }
    }
}

/// The roles that a workload needs, and the programs that play them upstream.
pub struct Lineup {
    pub roles: &'static [&'static str],
    pub programs: &'static [Program],
}

impl Lineup {
    /// A site with a control plane of its own, so that nothing is left of an earlier turn.
    pub async fn site(&self, controllers: Controllers, profile: Profile) -> Result<Site> {
        Site::new(ControlPlane::start(controllers).await?, profile, self.roles).await
    }

    pub fn missing_from(&self, folder: &Path) -> Option<PathBuf> {
        self.programs.iter().map(|program| folder.join(program.name)).find(|path| !path.is_file())
    }
}

pub struct Contender {
    pub entrant: Entrant,
    pub lineup: &'static Lineup,
    /// outrigger's binary, or the folder of upstream's.
    pub path: PathBuf,
    /// Spread evenly between 0 and 1 over the runs, for results that depend on a timer's phase.
    pub phase: f64,
}

impl Contender {
    pub fn start(&self, site: &Site) -> Result<Team> {
        self.start_through(site, site.plane.port, None)
    }

    /// The same, but a bare client sends `writes` for each of `count` objects.
    pub async fn start_or_send(
        &self,
        site: &Site,
        count: usize,
        writes: impl AsyncFn(usize) -> Result<()>,
    ) -> Result<Team> {
        if self.entrant == Entrant::Bare {
            for_each(count, writes).await?;
        }
        self.start(site)
    }

    pub fn start_tracking_capacity(&self, site: &Site) -> Result<Team> {
        let (namespace, kubeconfig) =
            (format!("NAMESPACE={}", site.namespace), site.kubeconfig_flag(site.plane.port)?);
        let flags = [&*kubeconfig, "--enable-capacity", "--capacity-ownerref-level=-1"];
        let spawn = |(program, args): (PathBuf, Vec<String>)| {
            let (program, args) = (program.to_string_lossy(), args.iter().map(String::as_str));
            site.spawn(
                Path::new("env"),
                &Vec::from_iter([&*namespace, &program].into_iter().chain(args).chain(flags)),
            )
        };
        Ok(Team(self.commands(site).into_iter().map(spawn).collect::<Result<_>>()?))
    }

    /// Starts one of several replicas, with leader election.
    pub fn start_replica(&self, site: &Site, host: &str) -> Result<Team> {
        self.start_through(site, site.plane.port, Some(host))
    }

    /// Either of the above, with the API server reached by way of `port`.
    pub fn start_through(&self, site: &Site, port: u16, host: Option<&str>) -> Result<Team> {
        let mut common = vec![site.kubeconfig_flag(port)?];
        if host.is_some() {
            common.push("--leader-election".into());
            common.push(format!("--leader-election-namespace={}", site.namespace));
        }
        let spawn = |(program, args): (PathBuf, Vec<String>)| {
            let args: Vec<_> = args.iter().chain(&common).map(String::as_str).collect();
            match host.filter(|_| self.entrant.is_upstream()) {
                Some(host) => site.spawn_on(host, &program, &args),
                None => site.spawn(&program, &args),
            }
        };
        Ok(Team(self.commands(site).into_iter().map(spawn).collect::<Result<_>>()?))
    }

    fn commands(&self, site: &Site) -> Vec<(PathBuf, Vec<String>)> {
        let upstream = |program: &Program| {
            let mut args = match self.entrant {
                Entrant::Tuned => vec![
                    "--kube-api-qps=5000".into(),
                    "--kube-api-burst=5000".into(),
                    program.tuned_workers(),
                ],
                Entrant::Releasing => {
                    vec!["--feature-gates=ReleaseLeaderElectionOnExit=true".into()]
                }
                _ => Vec::new(),
            };
            args.extend(program.has_driver.then(|| site.driver.flag()));
            (self.path.join(program.name), args)
        };
        match self.entrant {
            Entrant::Bare => Vec::new(),
            Entrant::Outrigger | Entrant::Widened => {
                let roles = format!("--roles={}", self.lineup.roles.join(","));
                let mut args = vec!["run".into(), roles, site.driver.flag()];
                let widened =
                    self.lineup.programs.iter().filter(|_| self.entrant == Entrant::Widened);
                args.extend(widened.map(Program::tuned_workers));
                vec![(self.path.clone(), args)]
            }
            _ => self.lineup.programs.iter().map(upstream).collect(),
        }
    }
}

/// A contender's processes. Dropping it kills them and, before `dismiss`, prints their logs.
pub struct Team(pub Vec<Sidecar>);

impl Team {
    pub fn cpu(&self) -> Result<Duration> {
        self.0.iter().map(|process| process.cpu()).sum()
    }

    pub fn peak_memory(&self) -> Result<u64> {
        self.0.iter().map(|process| process.peak_memory()).sum()
    }

    /// Waits until the processes use next to no CPU.
    pub async fn settle(&self) -> Result<()> {
        const WINDOW: Duration = Duration::from_secs(1);
        for _ in 0..120 {
            let before = self.cpu()?;
            tokio::time::sleep(WINDOW).await;
            if self.cpu()?.saturating_sub(before) < WINDOW / 100 {
                return Ok(());
            }
        }
        bail!("the processes never came to rest")
    }

    pub fn dismiss(mut self) {
        self.0.iter_mut().for_each(|process| process.is_quiet = true);
    }
}
