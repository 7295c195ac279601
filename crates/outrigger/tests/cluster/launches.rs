//! Each container of a driver's manifest starts as it is written, and does its job.
//!
//! Only the socket and the listen addresses are replaced. The tests of `cli` check those, and
//! follow every other flag to its setting.

use std::{assert_matches, collections::BTreeMap, path::Path};

use outrigger_core::{roles::Role, views::Kind};
use outrigger_testkit::{Launch, Site, crds, driver::wire::volume_capability::AccessType};

use crate::lab::*;

const LISTENERS: [&str; 3] = ["http-endpoint", "metrics-address", "health-port"];

struct Container {
    process: Sidecar,
    lab: Lab,
    flags: BTreeMap<String, String>,
}

impl Container {
    async fn start(launch: &Launch) -> Result<Self> {
        let capabilities =
            [ExpandVolume, CreateDeleteVolume, CreateDeleteSnapshot, PublishUnpublishVolume];
        let controller = Some(capabilities.into());
        let profile = Profile { controller, node_expands: Some(false), ..Profile::default() };
        let roles: &[&str] = match &*launch.sidecar {
            "csi-attacher" => &["attacher"],
            "csi-provisioner" => &["provisioner"],
            "csi-snapshotter" => &["snapshotter"],
            _ => &["resizer"],
        };
        let lab = Lab::open(roles, Controllers::Absent, profile).await?;
        lab.claim("c").await?;
        let flags: BTreeMap<_, _> = launch.flags(&lab.namespace).into_iter().collect();

        let env = launch.env(&lab.namespace).into_iter();
        let mut line: Vec<_> = env.map(|(name, value)| format!("{name}={value}")).collect();
        line.extend([OUTRIGGER.into(), launch.sidecar.clone()]);
        let listens = |arg: &String| LISTENERS.iter().any(|flag| arg.contains(flag));
        line.extend(launch.args(&lab.namespace).into_iter().filter(|arg| !listens(arg)));
        line.push("--http-endpoint=127.0.0.1:0".into());
        let (program, line) =
            (Path::new("env"), line.iter().map(String::as_str).collect::<Vec<_>>());
        let process = match &*launch.sidecar {
            "livenessprobe" => lab.spawn(program, &[&line, &[&*lab.driver.flag()][..]].concat())?,
            _ => lab.launch(program, &line, lab.proxy.port)?,
        };
        Ok(Self { process, lab, flags })
    }

    fn flag(&self, name: &str) -> &str {
        self.flags.get(name).map_or("", String::as_str)
    }

    fn is_on(&self, name: &str) -> bool {
        self.flag(name) == "true"
    }

    /// After the job, the role holds its Lease exactly if it was told to elect.
    async fn check_lease(&self, role: Role) -> Result<()> {
        let namespace = self.flags.get("leader-election-namespace").unwrap_or(&self.lab.namespace);
        let name = role.lease_name(&self.lab.driver.name()).map_err(anyhow::Error::msg)?;
        let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}");
        assert_eq!(self.lab.api.exists(&lease).await?, self.is_on("leader-election"));
        Ok(())
    }
}

async fn each(sidecar: &str, job: impl AsyncFn(&Container, &Lab) -> Result<()>) -> Result<()> {
    let launches = Launch::all()?.into_iter().filter(|launch| launch.sidecar == sidecar);
    let launches: Vec<_> = launches.collect();
    assert!(!launches.is_empty());
    for launch in launches {
        let mut container = Container::start(&launch).await?;
        job(&container, &container.lab).await.with_context(|| format!("{launch:?}"))?;
        container.process.stop().await?;
        container.process.is_quiet = true;
    }
    Ok(())
}

#[tokio::test]
async fn attachers() -> Result<()> {
    each("csi-attacher", async |container, lab| {
        lab.register("n", "i-1").await?;
        lab.attach("a", "c", "n", json!({})).await?;
        lab.api.until(&lab.attachment_path("a"), json!({"status": {"attached": true}})).await?;
        let capability = lab.driver.calls(Method::Publish).remove(0).capability;
        let access = capability.and_then(|capability| capability.access_type);
        let fs_type = container.flag("default-fstype");
        assert_matches!(access, Some(AccessType::Mount(mount)) if mount.fs_type == fs_type);
        container.check_lease(Role::Attacher).await
    })
    .await
}

#[tokio::test]
async fn provisioners() -> Result<()> {
    each("csi-provisioner", async |container, lab| {
        let node = container.is_on("node-deployment").then_some(Launch::NODE);
        let selected =
            json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": node}}});
        lab.order("new", merge(lab.handed_over(), selected)).await?;
        let call = lab.driver.receives(Method::CreateVolume, 1).await?.remove(0);
        assert_eq!(call.parameters.is_empty(), !container.is_on("extra-create-metadata"));
        assert!(call.volume.starts_with(container.flag("volume-name-prefix")));
        let volume =
            lab.api.until(&format!("{}/{}", Site::VOLUMES, call.volume), json!({})).await?;
        assert_eq!(text(&volume["spec"]["csi"]["fsType"]), container.flag("default-fstype"));
        container.check_lease(Role::Provisioner).await
    })
    .await
}

#[tokio::test]
async fn resizers() -> Result<()> {
    each("csi-resizer", async |container, lab| {
        lab.works("work").await?;
        container.check_lease(Role::Resizer).await
    })
    .await
}

#[tokio::test]
async fn modifiers() -> Result<()> {
    each("volumemodifier", async |_, lab| {
        let _leader = lab.run(&["--leader-election"])?;
        let annotations = json!({format!("{}/iops", lab.driver.name()): "4000"});
        let annotated = json!({"metadata": {"annotations": annotations}});
        lab.edit("c", annotated.clone()).await?;
        lab.api.until(&lab.volume_path("c"), annotated).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn snapshotters() -> Result<()> {
    each("csi-snapshotter", async |container, lab| {
        crds::install(&lab.api, &crds::SNAPSHOTS).await?;
        lab.snapshot_class(Kind::SnapshotClass, "class", json!({})).await?;
        let content = lab.content_of("c", "class").await?;
        lab.api.until(&content, json!({"status": {"readyToUse": true}})).await?;
        let call = lab.driver.calls(Method::CreateSnapshot).remove(0);
        assert_eq!(call.parameters.is_empty(), !container.is_on("extra-create-metadata"));
        assert!(call.name.starts_with(container.flag("snapshot-name-prefix")));
        container.check_lease(Role::Snapshotter).await
    })
    .await
}

#[tokio::test]
async fn liveness_probes() -> Result<()> {
    each("livenessprobe", async |container, lab| {
        let address = container.process.address().await?;
        assert_eq!(http_get(&address, "/healthz").await?.0, 200);
        lab.driver.configure(|profile| profile.is_ready = false);
        assert_eq!(http_get(&address, "/healthz").await?.0, 500);
        Ok(())
    })
    .await
}
