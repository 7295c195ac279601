//! Four roles in one process: which of them run, what they share, and what they do not.

use std::{collections::BTreeSet, ops::Deref};

use outrigger_core::{
    roles::Role::{self, Attacher, Provisioner, Resizer, Snapshotter},
    views::Kind,
};
use outrigger_testkit::{Site, crds};

use crate::lab::*;

const ROLES: [Role; 4] = [Resizer, Snapshotter, Provisioner, Attacher];
const NAMES: &[&str] = &["resizer", "snapshotter", "provisioner", "attacher"];
const CHOICE: &str = "Roles, by the driver's capabilities";

struct Pod(Lab);

/// An object, and what it has once a role has done its job.
struct Job(String, Value);

impl Deref for Pod {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.0
    }
}

fn capable() -> Profile {
    let can = [ExpandVolume, CreateDeleteSnapshot, CreateDeleteVolume, PublishUnpublishVolume];
    Profile { controller: Some(can.into()), ..Profile::default() }
}

fn call_of(role: Role) -> Method {
    match role {
        Snapshotter => Method::CreateSnapshot,
        Provisioner => Method::CreateVolume,
        Attacher => Method::Publish,
        _ => Method::Expand,
    }
}

impl Pod {
    async fn with(profile: Profile) -> Result<Self> {
        let lab = Lab::open(NAMES, Controllers::Absent, profile).await?;
        crds::install(&lab.api, &crds::SNAPSHOTS).await?;
        lab.snapshot_class(Kind::SnapshotClass, "class", json!({})).await?;
        lab.register("n", "i-1").await?;
        Ok(Self(lab))
    }

    async fn new() -> Result<Self> {
        Self::with(capable()).await
    }

    /// Starts `outrigger run`, without `--roles`.
    fn start(&self, flags: &[&str]) -> Result<Sidecar> {
        let namespace = format!("--leader-election-namespace={}", self.namespace);
        self.command(&[&["run", &namespace, "--http-endpoint=127.0.0.1:0"], flags].concat())
    }

    async fn give(&self, role: Role, name: &str) -> Result<Job> {
        let name = &format!("{role}-{name}");
        if role == Provisioner {
            let volume = self.order(name, self.handed_over()).await?;
            return Ok(Job(format!("{}/{volume}", Site::VOLUMES), json!({})));
        }
        self.claim(name).await?;
        let (path, status) = match role {
            Attacher => {
                self.attach(name, name, "n", json!({})).await?;
                (self.attachment_path(name), json!({"attached": true}))
            }
            Snapshotter => (self.content_of(name, "class").await?, json!({"readyToUse": true})),
            _ => {
                self.request(name, "2Gi").await?;
                (self.claim_path(name), json!({"capacity": {"storage": "2Gi"}}))
            }
        };
        Ok(Job(path, json!({"status": status})))
    }

    async fn finishes(&self, Job(path, pattern): &Job) -> Result<()> {
        self.api.until(path, pattern.clone()).await.map(drop)
    }

    async fn serves(&self, roles: impl IntoIterator<Item = Role>, name: &str) -> Result<()> {
        for role in roles {
            self.finishes(&self.give(role, name).await?).await?;
        }
        Ok(())
    }

    async fn others_work(&self, hindered: Role) -> Result<()> {
        let others = ROLES.into_iter().filter(|role| *role != hindered);
        self.serves(others, &format!("beside-{hindered}")).await
    }

    async fn pile_up(&self, role: Role, count: usize) -> Result<()> {
        for number in 0..count {
            self.give(role, &number.to_string()).await?;
        }
        Ok(())
    }
}

#[tokio::test]
async fn plain_run_does_every_job_with_one_watch_for_each_kind() -> Result<()> {
    let pod = Pod::new().await?;
    let outrigger = pod.start(&[])?;
    pod.serves(ROLES, "job").await?;
    let choices = outrigger.lines(&[CHOICE]);
    assert_eq!(choices.len(), 1);
    assert_has(&choices[0], r#"running="resizer,snapshotter,provisioner,attacher" not_run="""#);

    // Several roles read the first three.
    let kinds = "persistentvolumes persistentvolumeclaims volumeattachments csinodes \
                 storageclasses volumesnapshotclasses volumesnapshotcontents";
    for kind in kinds.split(' ') {
        pod.sends(&format!("watch {kind}"), 1).await?;
    }
    let watches: Vec<_> = pod.proxy.seen("watch ").into_iter().map(|seen| seen.action).collect();
    assert_eq!(BTreeSet::from_iter(&watches).len(), watches.len(), "{watches:?}");
    Ok(())
}

#[tokio::test]
async fn the_roles_follow_the_drivers_capabilities_and_need_only_their_own_rules() -> Result<()> {
    let pod = Pod::with(Profile { controller: Some(vec![ExpandVolume]), ..capable() }).await?;
    pod.grant(&["resizer"], &[]).await?;
    let outrigger = pod.start(&["--leader-election"])?;
    pod.serves([Resizer], "alone").await?;
    let choice = outrigger.logs(&[CHOICE, r#"running="resizer""#]).await?;
    for cause in ["snapshotter: the driver", "provisioner: the driver", "attacher: the driver"] {
        assert_has(&choice, cause);
    }
    assert_eq!(pod.proxy.seen("list volume").len(), 0);
    assert_eq!(pod.proxy.seen("create leases").len(), 1);
    assert_eq!(outrigger.lines(&["permission"]), [""; 0]);

    pod.grant(NAMES, &[]).await?;
    pod.driver.restart(|profile| profile.controller = capable().controller)?;
    pod.serves(ROLES, "upgraded").await?;
    assert_eq!(outrigger.lines(&[CHOICE]).len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_role_whose_calls_hang_or_fail_delays_no_other() -> Result<()> {
    for role in ROLES {
        let pod = Pod::new().await?;
        let limits = ["--timeout=10m", "--workers=1", "--worker-threads=1", QUICK];
        let _outrigger = pod.start(&limits)?;
        pod.driver.hold(call_of(role));
        pod.pile_up(role, 2).await?;
        pod.driver.receives(call_of(role), 1).await?;
        pod.others_work(role).await?;

        pod.driver.script(call_of(role), [Code::Internal.into()]);
        pod.driver.release(call_of(role));
        pod.driver.receives(call_of(role), 3).await?;
        pod.serves(ROLES.into_iter().filter(|other| *other != role), "later").await?;
    }
    Ok(())
}

#[tokio::test]
async fn trap_a_backlog_uses_up_only_its_own_roles_budget() -> Result<()> {
    let pod = Pod::new().await?;
    pod.pile_up(Attacher, 40).await?;
    let _outrigger = pod.start(&["--kube-api-qps=0.01", "--kube-api-burst=20"])?;
    pod.driver.receives(Method::Publish, 1).await?;
    pod.others_work(Attacher).await?;
    assert!(pod.driver.calls(Method::Publish).len() < 40);
    Ok(())
}

#[tokio::test]
async fn a_role_whose_writes_hang_leaves_room_for_the_others() -> Result<()> {
    const STUCK: &str = "patch volumeattachments/status";
    let pod = Pod::new().await?;
    pod.proxy.fail(STUCK, usize::MAX, Fault::Hang);
    pod.pile_up(Attacher, 70).await?;
    let _outrigger = pod.start(&[])?;
    pod.sends(STUCK, 50).await?;
    pod.others_work(Attacher).await?;
    // Until the first of them timed out, they never had all 64 slots.
    let stuck = pod.proxy.seen(STUCK);
    assert!(
        stuck.iter().filter(|seen| seen.at < stuck[0].at + Duration::from_secs(15)).count() < 64
    );
    Ok(())
}

#[tokio::test]
async fn trap_a_missing_permission_pauses_only_the_role_that_needs_it() -> Result<()> {
    let pod = Pod::new().await?;
    pod.grant(NAMES, &["list volumesnapshotcontents"]).await?;
    let outrigger = pod.start(&[])?;
    outrigger.shows(r#"outrigger_role_paused{reason="permission",role="snapshotter"} 1"#).await?;
    let job = pod.give(Snapshotter, "waiting").await?;
    pod.others_work(Snapshotter).await?;
    pod.grant(NAMES, &[]).await?;
    pod.finishes(&job).await
}

#[tokio::test]
async fn trap_a_lease_that_an_old_pod_holds_keeps_back_only_its_role() -> Result<()> {
    let pod = Pod::new().await?;
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", pod.namespace);
    let name = format!("external-attacher-leader-{}-csi-test", pod.namespace);
    let spec = json!({"holderIdentity": "old-pod", "leaseDurationSeconds": 600});
    pod.api.create(&leases, json!({"metadata": {"name": name}, "spec": spec})).await?;
    let _outrigger = pod.start(&["--leader-election"])?;
    let job = pod.give(Attacher, "waiting").await?;
    pod.others_work(Attacher).await?;
    assert_eq!(pod.driver.calls(Method::Publish).len(), 0);
    pod.api.patch(&format!("{leases}/{name}"), json!({"spec": {"holderIdentity": ""}})).await?;
    pod.finishes(&job).await
}
