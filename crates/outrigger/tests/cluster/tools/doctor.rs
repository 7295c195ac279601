use outrigger_testkit::{ControlPlane, Site, free_port};

use super::*;

const ELECT: &str = "--leader-election";

#[track_caller]
fn assert_row(report: &Outcome, words: &[&str]) {
    let has_all = |line: &str| words.iter().all(|word| line.contains(word));
    assert!(report.stdout.lines().any(has_all), "no line has {words:?}");
}

#[tokio::test]
async fn upstreams_permissions_pass_in_every_mode_and_nothing_is_written() -> Result<()> {
    let profile = Profile { has_topology: true, serves_groups: true, ..capable() };
    let lab = Lab::with_snapshots(&["resizer"], profile).await?;
    crds::install(&lab.api, &crds::GROUPS).await?;
    for (role, flag) in [
        ("resizer", "--v=2"),
        ("modifier", "--v=2"),
        ("attacher", "--v=2"),
        ("provisioner", "--enable-capacity"),
        ("snapshotter", "--feature-gates=CSIVolumeGroupSnapshot=true"),
        ("snapshot-controller", "--feature-gates=CSIVolumeGroupSnapshot=true"),
    ] {
        lab.grant(&[role], &[]).await?;
        let mut command = Command::new(OUTRIGGER);
        command.args(["doctor", "run", "-roles", role, ELECT, flag, &lab.driver.flag()]);
        command
            .arg(lab.kubeconfig_flag(lab.proxy.port)?)
            .envs([("NAMESPACE", "n"), ("POD_NAME", "p")]);
        let report = finish(command).await?;
        assert_row(&report, &["ok", &format!("{role} permissions"), "granted"]);
    }
    let actions = lab.proxy.seen("").into_iter().map(|seen| seen.action);
    let is_harmless = |action: &String| {
        action.starts_with("get") || action.starts_with("list") || action.ends_with("accessreviews")
    };
    assert_eq!(actions.filter(|action| !is_harmless(action)).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(lab.driver.all_calls().len(), 0);
    Ok(())
}

#[tokio::test]
async fn a_missing_permission_fails_with_the_rule_that_mends_it() -> Result<()> {
    let lab = Lab::new().await?;
    lab.grant(lab.roles, &["list pods"]).await?;
    let report = lab.doctor(&["--roles=resizer"]).await?;
    assert_eq!(report.code, Some(0));
    assert_row(&report, &["warn", "pods", "grow offline"]);

    lab.grant_rules(Vec::new()).await?;
    let report = lab.doctor(&["--roles=resizer", ELECT]).await?;
    assert_eq!(report.code, Some(1));
    assert_row(&report, &["FAIL", "resizer permissions", "persistentvolumeclaims/status"]);
    assert_row(&report, &["# In a Role in the namespace", &lab.namespace]);

    lab.grant_rules(prescribed(&report.stdout)?).await?;
    let mut outrigger = lab.run(&[ELECT])?;
    lab.works("work").await?;
    let report = lab.doctor(&["--roles=resizer", ELECT]).await?;
    assert_eq!(report.code, Some(0));
    assert_row(&report, &["ok", "resizer Lease", "is held by"]);
    outrigger.stop().await?;
    assert_row(
        &lab.doctor(&["--roles=resizer", ELECT]).await?,
        &["warn", "resizer Lease", "is free"],
    );
    Ok(())
}

#[tokio::test]
async fn the_flags_the_driver_and_the_ports_are_checked() -> Result<()> {
    let lab = Lab::with(Profile { serves_modify_v1: false, ..Profile::default() }).await?;
    let taken = std::net::TcpListener::bind("127.0.0.1:0")?;
    let endpoint = format!("--http-endpoint={}", taken.local_addr()?);
    for (flag, words) in [
        ("--timeot=1s", ["flags", "did you mean --timeout?"]),
        ("--roles=snapshotter", ["snapshotter", "would not run"]),
        ("--roles=resizer,modifier", ["modifier", "modify.v1"]),
        (&endpoint, ["port", "in use"]),
    ] {
        let report = lab.doctor(&[flag]).await?;
        assert_eq!(report.code, Some(1));
        assert_row(&report, &["FAIL", words[0], words[1]]);
    }
    let report = lab.doctor(&["--http-endpoint=127.0.0.1:0"]).await?;
    assert_eq!(report.code, Some(0));
    assert_row(&report, &["ok", "attacher", "not run"]);

    lab.driver.stop();
    let report = lab.doctor(&["--roles=resizer"]).await?;
    assert_row(&report, &["FAIL", "driver", "csi.sock"]);
    assert_row(&report, &["ok", "resizer permissions"]);
    lab.proxy.cut();
    assert_row(&lab.doctor(&[]).await?, &["FAIL", "API server"]);
    Ok(())
}

#[tokio::test]
async fn missing_crds_and_a_controller_in_another_namespace_fail() -> Result<()> {
    let plane = ControlPlane::start(Controllers::Absent).await?;
    let site = Site::new(plane, capable(), &["snapshot-controller"]).await?;
    let now = format!("{:.6}", jiff::Timestamp::now());
    let spec = json!({"holderIdentity": "other", "renewTime": now, "leaseDurationSeconds": 3600});
    let lease = json!({"metadata": {"name": "snapshot-controller-leader"}, "spec": spec});
    site.api.create("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases", lease).await?;

    let mut command = Command::new(OUTRIGGER);
    command.args(["doctor", "snapshot-controller", ELECT, "--leader-election-namespace=ours"]);
    command.arg(site.kubeconfig_flag(site.plane.port)?);
    let report = finish(command).await?;
    assert_eq!(report.code, Some(1));
    assert_row(&report, &["FAIL", "volumesnapshots.snapshot.storage.k8s.io is not served"]);
    assert_row(&report, &["FAIL", "kube-system/snapshot-controller-leader is held by other"]);
    Ok(())
}

#[tokio::test]
async fn in_a_container_it_checks_the_outrigger_that_runs_there() -> Result<()> {
    let lab = Lab::new().await?;
    let container = r#"(until [ -e "$0" ]; do sleep 0.1; done; "$1" doctor) & exec "$@""#;
    let signal = lab.scratch.join("go").display().to_string();
    let run = [OUTRIGGER, "run", &format!("--http-endpoint=127.0.0.1:{}", free_port()?)];
    let args =
        [&["-rpf", "--mount-proc", "--kill-child", "sh", "-c", container, &signal], &run[..]];
    let outrigger = lab.launch("unshare".as_ref(), &args.concat(), lab.proxy.port)?;
    let address = outrigger.address().await?;
    lab.scratch.write("go", "")?;
    outrigger.logs(&["ok", "flags", "those of the outrigger in this container"]).await?;
    outrigger.logs(&["ok", "port", &address, "is served by"]).await.map(drop)
}
