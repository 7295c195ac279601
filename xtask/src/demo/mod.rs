//! A real control plane, a driver that behaves like EBS, and outrigger between them.

mod change;
mod provision;
mod snapshot;
mod timeline;

use std::path::PathBuf;

use anyhow::Result;
use outrigger_testkit::{
    ControlPlane, Controllers, Site, crds,
    driver::{Cloud, ControllerCapability::*, Profile},
};

use crate::cargo;

const ROLES: &[&str] = &["provisioner", "resizer", "snapshotter", "snapshot-controller"];
const CLAIM: &str = "data";

#[derive(clap::Args)]
pub struct Options {
    /// Leave everything up until Ctrl-C, and print a kubeconfig
    #[arg(long)]
    keep: bool,
    /// Use this binary instead of building one
    #[arg(long, value_name = "FILE")]
    outrigger: Option<PathBuf>,
}

pub async fn run(options: Options) -> Result<()> {
    let binary = cargo::given_or_debug_outrigger(options.outrigger)?;
    println!("Starting etcd, kube-apiserver, kube-controller-manager, a driver and outrigger");
    let plane = ControlPlane::start(Controllers::Running).await?;
    crds::install(&plane.api().await?, &crds::SNAPSHOTS).await?;
    let profile = Profile {
        name: "demo.csi.test".into(),
        controller: Some(vec![
            CreateDeleteVolume,
            ExpandVolume,
            ModifyVolume,
            CreateDeleteSnapshot,
        ]),
        cloud: Some(Cloud::EBS),
        ..Profile::default()
    };
    let site = Site::new(plane, profile, ROLES).await?;
    let roles = format!("--roles={}", ROLES.join(","));
    let namespace = format!("--leader-election-namespace={}", site.namespace);
    let mut outrigger = site.launch(&binary, &["run", &roles, &namespace], site.plane.port)?;

    let volume = provision::first(&site).await?;
    change::size_and_class(&site, &volume).await?;
    snapshot::take(&site, &volume.handle).await?;
    provision::restore(&site).await?;

    outrigger.is_quiet = true;
    if options.keep {
        println!("\nEverything stays up until Ctrl-C. In another terminal:\n");
        println!("  export KUBECONFIG={}", site.plane.kubeconfig.display());
        println!("  kubectl -n {} describe pvc {CLAIM}", site.namespace);
        tokio::signal::ctrl_c().await?;
    }
    Ok(())
}
