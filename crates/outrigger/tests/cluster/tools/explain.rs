use outrigger_core::views::Kind;

use super::*;

impl Lab {
    /// Explains as a user who may only read, and shows that nothing else was tried.
    async fn explain_as(&self, user: &Lab, args: &[&str]) -> Result<Outcome> {
        let outcome = user.tool("explain", &[&["-n", &self.namespace], args].concat()).await?;
        let actions = user.proxy.seen("").into_iter().map(|seen| seen.action);
        let is_read = |a: &String| {
            (a.starts_with("get ") || a.starts_with("list ")) && !a.ends_with("secrets")
        };
        assert_eq!(actions.filter(|action| !is_read(action)).collect::<Vec<_>>(), [""; 0]);
        Ok(outcome)
    }
}

/// A lab, and a user who may read everything.
struct Clinic {
    lab: Lab,
    user: Lab,
}

impl std::ops::Deref for Clinic {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Clinic {
    async fn open(roles: &'static [&'static str], profile: Profile) -> Result<Self> {
        let lab = Lab::with_snapshots(roles, profile).await?;
        lab.claim("c").await?;
        let user = Lab::open(&[], Controllers::Absent, Profile::default()).await?;
        user.grant_rules(vec![
            json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}),
        ])
        .await?;
        Ok(Self { lab, user })
    }

    async fn explain(&self, args: &[&str]) -> Result<Outcome> {
        self.lab.explain_as(&self.user, args).await
    }

    /// Waits until this is who must act, for a reason that has these words.
    async fn says(&self, target: &str, actor: &str, why: &str) -> Result<Value> {
        eventually(&format!("{target} to wait for {actor}: {why}"), async || {
            let found: Value =
                serde_json::from_str(&self.explain(&[target, "-o", "json"]).await?.stdout)?;
            ensure!(
                found["next"]["actor"] == actor && text(&found["next"]["why"]).contains(why),
                "{found:#}"
            );
            Ok(found)
        })
        .await
    }
}

#[tokio::test]
async fn a_resize_is_followed_from_the_request_to_the_node() -> Result<()> {
    let clinic = Clinic::open(&["resizer"], Profile { needs_node: true, ..capable() }).await?;
    clinic.says("pvc/c", "nobody", "").await?;
    clinic.request("c", "2Gi").await?;
    let found = clinic.says("pvc/c", "outrigger", "has yet to call ControllerExpandVolume").await?;
    assert_has(&text(&found["asked"]), "2Gi");
    assert_eq!(found["stands"], "Bound, 1Gi");

    clinic.driver.hold(Method::Expand);
    let _outrigger = clinic.run(&["--timeout=5m"])?;
    clinic.says("pvc/c", "driver", "in flight").await?;
    clinic.driver.release(Method::Expand);
    clinic.says("PersistentVolumeClaims/c", "kubelet", "file system").await.map(drop)
}

#[tokio::test]
async fn the_planner_sorts_the_drivers_refusals() -> Result<()> {
    let clinic = Clinic::open(&["resizer"], capable()).await?;
    let volumes = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "offline"}}]);
    let spec = json!({"containers": [{"name": "c", "image": "i"}], "volumes": volumes, "nodeName": "n", "serviceAccountName": clinic.namespace});
    clinic
        .api
        .create(&clinic.path("pods", ""), json!({"metadata": {"name": "db"}, "spec": spec}))
        .await?;
    let mut outrigger = clinic.run(&[NEVER, "--leader-election"])?;
    for (name, code, actor, why) in [
        ("failing", Code::Internal, "driver", "is retried"),
        ("huge", Code::OutOfRange, "user", "can never succeed"),
        ("offline", Code::FailedPrecondition, "user", "in use by the pod db"),
    ] {
        clinic.driver.script(Method::Expand, [code.into()]);
        clinic.claim(name).await?;
        clinic.request(name, "2Gi").await?;
        clinic.says(&format!("pvc/{name}"), actor, why).await?;
    }
    outrigger.stop().await?;
    let found = clinic.says("pvc/failing", "outrigger", "has yet to call").await?;
    assert_has(&text(&found["next"]["todo"]), "is free");
    assert_has(&text(&found["lastError"]["message"]), "scripted failure");
    Ok(())
}

#[tokio::test]
async fn a_drivers_control_characters_are_shown_and_not_obeyed() -> Result<()> {
    let clinic = Clinic::open(&["attacher"], capable()).await?;
    clinic.attach("a", "c", "n", json!({})).await?;
    let attachment = format!("volumeattachment/{}", clinic.own("a"));
    clinic.says(&attachment, "kubelet", "").await?;

    clinic.register("n", "i-1").await?;
    clinic
        .driver
        .script(Method::Publish, [Answer::Fail(Code::Internal, "a\x1b[2J\u{9b}\nb".into())]);
    let _outrigger = clinic.run(&[NEVER])?;
    clinic.says(&attachment, "driver", "ControllerPublishVolume failed").await?;
    // The claim is settled, and its attachment is what its owner wants to hear of.
    for format in ["text", "json"] {
        let shown = clinic.explain(&["pvc", "c", "-o", format]).await?.stdout;
        assert_has(&shown, r"a\u001b[2J\u009b\");
        assert!(!shown.contains(|c: char| c.is_control() && c != '\n'));
    }
    Ok(())
}

#[tokio::test]
async fn a_snapshot_is_explained_with_its_content() -> Result<()> {
    // The test plays the snapshot controller, to look at each stage.
    let clinic = Clinic::open(&["snapshotter"], capable()).await?;
    let class = clinic.snapshot_class(Kind::SnapshotClass, "k", json!({})).await?;
    let snapshot = clinic.snapshot("s", "c", "k").await?;
    clinic.snapshot("classless", "c", "none").await?;
    clinic.says("volumesnapshot/classless", "user", &clinic.own("none")).await?;

    let name = format!("snapcontent-{}", text(&snapshot["metadata"]["uid"]));
    let owner =
        json!({"namespace": clinic.namespace, "name": "s", "uid": snapshot["metadata"]["uid"]});
    let spec = json!({
        "driver": clinic.driver.name(), "deletionPolicy": "Delete", "volumeSnapshotClassName": class,
        "source": {"volumeHandle": "c"}, "volumeSnapshotRef": owner,
    });
    clinic.says("vs/s", "outrigger", "snapshot-controller has yet to").await?;
    clinic.create_custom(Kind::SnapshotContent, &name, json!({"spec": spec})).await?;
    let status = format!("{}/status", clinic.custom_path(Kind::Snapshot, "s"));
    clinic.api.patch(&status, json!({"status": {"boundVolumeSnapshotContentName": name}})).await?;
    clinic.says("vs/s", "outrigger", "snapshotter has yet to call CreateSnapshot").await?;

    clinic.driver.script(Method::CreateSnapshot, [Code::Internal.into()]);
    let outrigger = clinic.run(&[NEVER])?;
    let found = clinic.says("vs/s", "driver", "CreateSnapshot failed").await?;
    assert_has(&text(&found["lastError"]["message"]), "scripted failure");

    drop(outrigger);
    clinic.driver.script(Method::CreateSnapshot, [Answer::NotReady]);
    let _outrigger = clinic.run(&[NEVER])?;
    clinic.says("vs/s", "driver", "still being processed").await.map(drop)
}

#[tokio::test]
async fn a_pending_claim_names_what_keeps_it_from_a_provisioner() -> Result<()> {
    let clinic = Clinic::open(&[], capable()).await?;
    let late = json!({"metadata": {"name": clinic.own("late")}, "provisioner": clinic.driver.name(), "volumeBindingMode": "WaitForFirstConsumer"});
    clinic.api.create("/apis/storage.k8s.io/v1/storageclasses", late).await?;
    for (name, class, actor, why) in [
        ("late", clinic.own("late"), "scheduler", "no node"),
        ("typo", clinic.own("typo"), "user", "does not exist"),
        ("bare", String::new(), "user", "no StorageClass"),
        ("fresh", clinic.namespace.clone(), "controller-manager", "hand it over"),
    ] {
        clinic.pending(name, json!({"spec": {"storageClassName": class}})).await?;
        clinic.says(&format!("pvc/{name}"), actor, why).await?;
    }
    let annotations = json!({"volume.beta.kubernetes.io/storage-class": clinic.own("late")});
    let old = json!({"metadata": {"annotations": annotations}, "spec": {"storageClassName": null}});
    clinic.pending("old", old).await?;
    clinic.says("pvc/old", "scheduler", "no node").await.map(drop)
}

#[tokio::test]
async fn with_no_name_all_that_is_stuck_is_listed_oldest_first() -> Result<()> {
    let clinic = Clinic::open(&[], capable()).await?;
    assert_has(&clinic.explain(&[]).await?.stdout, "Nothing is stuck");
    clinic.attach("a", "c", "n", json!({})).await?;
    // The server's times are in whole seconds.
    tokio::time::sleep(Duration::from_millis(1100)).await;
    clinic.pending("young", json!({})).await?;

    let listed = clinic.explain(&[]).await?.stdout;
    let names: Vec<_> = listed.split_whitespace().filter(|word| word.contains('/')).collect();
    assert_eq!(
        names,
        [&format!("volumeattachment/{}", clinic.own("a")), "persistentvolumeclaim/young"]
    );
    assert!(!clinic.explain(&["pvc"]).await?.stdout.contains("volumeattachment"));
    let everywhere = clinic.user.tool("explain", &["-A", "-ojson"]).await?.stdout;
    assert_has(&everywhere, &clinic.own("a"));
    Ok(())
}

#[tokio::test]
async fn kubectls_habits_hold_and_what_cannot_be_read_is_said() -> Result<()> {
    let clinic = Clinic::open(&[], capable()).await?;
    let user = json!({"token": clinic.user.token});
    let context = json!({"name": "shop", "context": {"cluster": "test", "user": "test", "namespace": clinic.namespace}});
    let files = [
        clinic.scratch.write("one", clinic.plane.kubeconfig_for(clinic.plane.port, user))?,
        clinic.scratch.write("two", json!({"contexts": [context]}).to_string())?,
    ];
    let plugin = clinic.scratch.join("kubectl-outrigger");
    std::os::unix::fs::symlink(OUTRIGGER, &plugin)?;
    for (args, code, words) in [
        (&["pvc/c", "--context=shop"][..], 0, "is settled"),
        (&["pvc/c"], 1, "PersistentVolumeClaim default/c does not exist"),
        (&["pvc/c", "--context=none"], 1, "choose a context"),
        (&["pod/c"], 1, "cannot explain \"pod\""),
        (&["-o", "yaml"], 2, "choose from text, json"),
    ] {
        let mut command = Command::new(&plugin);
        command.arg("explain").args(args).env("KUBECONFIG", files.join(":"));
        let outcome = finish(command).await?;
        assert_eq!(outcome.code, Some(code));
        assert_has(&(outcome.stdout + &outcome.stderr), words);
    }

    let claims =
        json!({"apiGroups": [""], "resources": ["persistentvolumeclaims"], "verbs": ["list"]});
    clinic.user.grant_rules(vec![claims]).await?;
    clinic.request("c", "2Gi").await?;
    clinic.says("pvc/c", "unknown", "may not read").await?;
    assert_has(&clinic.explain(&["pvc/c"]).await?.stderr, "may not list persistentvolumes");
    Ok(())
}

#[tokio::test]
async fn a_create_and_a_delete_are_explained_by_the_provisioners_plan() -> Result<()> {
    let clinic = Clinic::open(&["provisioner"], capable()).await?;
    let driver = clinic.driver.name();
    let handed =
        json!({"metadata": {"annotations": {"volume.kubernetes.io/storage-provisioner": driver}}});
    clinic.pending("new", handed.clone()).await?;
    clinic.says("pvc/new", "outrigger", "provisioner has yet to call CreateVolume").await?;
    let source =
        json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "gone"});
    clinic.pending("copy", merge(handed, json!({"spec": {"dataSource": source}}))).await?;
    clinic.says("pvc/copy", "user", "gone").await?;

    let released = json!({
        "metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": driver}},
        "spec": {"persistentVolumeReclaimPolicy": "Delete"},
    });
    clinic.api.delete(&clinic.claim_path("c")).await?;
    clinic.says("pvc/c", "user", "pvc-protection").await?;
    clinic.edit("c", json!({"metadata": {"finalizers": null}})).await?;
    clinic.api.patch(&clinic.volume_path("c"), released).await?;
    let status = format!("{}/status", clinic.volume_path("c"));
    clinic.api.patch(&status, json!({"status": {"phase": "Released"}})).await?;
    let volume = format!("pv/{}", clinic.own("c"));
    clinic.says(&volume, "outrigger", "has yet to send DeleteVolume").await?;

    clinic.driver.script(Method::CreateVolume, [Code::Internal.into()]);
    clinic.driver.script(Method::DeleteVolume, [Code::Internal.into()]);
    let _outrigger = clinic.run(&[NEVER])?;
    clinic.says("pvc/new", "driver", "CreateVolume failed").await?;
    clinic.says(&volume, "driver", "DeleteVolume failed").await.map(drop)
}

#[tokio::test]
async fn the_journal_tells_of_a_volume_that_is_taken_or_has_lost_its_claim() -> Result<()> {
    let clinic = Clinic::open(&["provisioner"], capable()).await?;
    clinic.driver.script(Method::CreateVolume, [Answer::Never]);
    let volume = clinic.order("taken", clinic.handed_over()).await?;
    let orphan = clinic.order("orphan", clinic.handed_over()).await?;
    let outrigger = clinic.run(&[])?;
    clinic.driver.receives(Method::CreateVolume, 2).await?;
    drop(outrigger);
    clinic.edit("orphan", json!({"metadata": {"finalizers": null}})).await?;
    clinic.api.delete(&clinic.claim_path("orphan")).await?;
    let warnings = clinic.explain(&[]).await?.stderr;
    assert_has(&warnings, &format!("/orphan is gone, but the driver may have its volume {orphan}"));
    assert!(!warnings.contains(&volume));

    let holder = json!({"spec": {"csi": {"volumeHandle": format!("vol-{volume}")}}});
    clinic.bound_claim("holder", json!({}), holder).await?;
    clinic.driver.script(Method::CreateVolume, [Answer::Normal]);
    let _outrigger = clinic.run(&[])?;
    clinic.says("pvc/taken", "user", "its claim cannot be given").await.map(drop)
}
