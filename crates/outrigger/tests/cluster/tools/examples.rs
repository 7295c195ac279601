//! The manifests in `deploy`, and those that `migrate` writes.

use std::collections::BTreeSet;

use outrigger_core::views::Kind;

use super::*;

const CONTROLLER: &str = include_str!("../../../../../deploy/controller.yaml");
const SNAPSHOT_CONTROLLER: &str = include_str!("../../../../../deploy/snapshot-controller.yaml");
const MIGRATED: &str = include_str!("../../migrate/after.yaml");

fn objects(manifest: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(manifest).unwrap()
}

fn rules(manifest: &str) -> Vec<Value> {
    objects(manifest).iter().flat_map(|object| list(&object["rules"])).collect()
}

/// outrigger's flags, without the socket and the port, which a test has its own of.
fn flags(manifest: &str) -> Vec<String> {
    let containers = list(&objects(manifest)[1]["spec"]["template"]["spec"]["containers"]);
    let args = list(&containers.iter().find(|c| c["name"] == "outrigger").unwrap()["args"]);
    args.iter().map(text).filter(|f| !f.contains("-address") && !f.contains("-endpoint")).collect()
}

fn permissions(rules: &[Value]) -> BTreeSet<String> {
    let mut permissions = BTreeSet::new();
    for rule in rules {
        for resource in list(&rule["resources"]) {
            let verbs = list(&rule["verbs"]).into_iter();
            permissions
                .extend(verbs.map(|verb| format!("{verb} {resource} {}", rule["apiGroups"])));
        }
    }
    permissions
}

#[tokio::test]
async fn the_examples_grant_exactly_what_the_doctor_asks_for() -> Result<()> {
    let lab = Lab::with_snapshots(&[], Profile { has_topology: true, ..capable() }).await?;
    lab.grant_rules(Vec::new()).await?;
    for manifest in [CONTROLLER, SNAPSHOT_CONTROLLER] {
        let flags = flags(manifest);
        let report = lab.doctor(&flags.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        let mut asked = prescribed(&report.stdout)?;
        asked.retain(|rule| rule["resources"] != json!(["secrets"]));
        assert_eq!(permissions(&rules(manifest)), permissions(&asked));
    }
    Ok(())
}

#[tokio::test]
async fn the_server_accepts_the_examples_and_a_migrated_manifest() -> Result<()> {
    let lab = Lab::new().await?;
    for mut object in [CONTROLLER, SNAPSHOT_CONTROLLER, MIGRATED].into_iter().flat_map(objects) {
        let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]).to_lowercase());
        let root = if version == "v1" { "api" } else { "apis" };
        let place = object["metadata"]["namespace"]
            .take()
            .as_str()
            .map(|_| format!("/namespaces/{}", lab.namespace));
        let path = format!("/{root}/{version}{}/{kind}s", place.unwrap_or_default());
        lab.api.create(&format!("{path}?dryRun=All&fieldValidation=Strict"), object).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_examples_permissions_carry_a_volume_through_its_life() -> Result<()> {
    let open = |roles| Lab::open(roles, Controllers::Running, capable());
    let (lab, other) = (open(&[]).await?, open(&[]).await?);
    crds::install(&lab.api, &crds::SNAPSHOTS).await?;
    other.proxy.confine(&lab.namespace);
    let mut running = Vec::new();
    for (account, manifest) in [(&lab, CONTROLLER), (&other, SNAPSHOT_CONTROLLER)] {
        account.grant_rules(rules(manifest)).await?;
        let mut args = flags(manifest);
        args.push(format!("--leader-election-namespace={}", lab.namespace));
        running.push(account.command(
            &["run"].into_iter().chain(args.iter().map(String::as_str)).collect::<Vec<_>>(),
        )?);
    }

    lab.pending("c", json!({})).await?;
    let volume = lab.status("c", json!({"phase": "Bound"})).await?["spec"]["volumeName"].take();
    lab.request("c", "2Gi").await?;
    lab.reaches("c", "2Gi").await?;

    lab.snapshot_class(Kind::SnapshotClass, "k", json!({})).await?;
    lab.snapshot("s", "c", "k").await?;
    let source =
        json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "s"});
    lab.pending("copy", merge(sized("2Gi"), json!({"spec": {"dataSource": source}}))).await?;
    lab.status("copy", json!({"phase": "Bound"})).await?;

    lab.register("n", "i-1").await?;
    lab.attach("a", "c", "n", json!({"spec": {"source": {"persistentVolumeName": volume}}}))
        .await?;
    lab.api.until(&lab.attachment_path("a"), json!({"status": {"attached": true}})).await?;
    let listed = lab.plane.kubeconfig.display().to_string();
    let mut explain = Command::new(OUTRIGGER);
    explain.args(["explain", "--kubeconfig", &listed, "-n", &lab.namespace]);
    assert_has(&finish(explain).await?.stdout, "Nothing is stuck");

    let paths =
        [lab.attachment_path("a"), lab.custom_path(Kind::Snapshot, "s"), lab.claim_path("c")];
    for path in &paths {
        lab.api.delete(path).await?;
    }
    for path in paths.into_iter().chain([format!("/api/v1/persistentvolumes/{}", text(&volume))]) {
        eventually(&format!("{path} to go"), async || {
            ensure!(!lab.api.exists(&path).await?);
            Ok(())
        })
        .await?;
    }
    for outrigger in running {
        assert_eq!(outrigger.lines(&["permission is missing"]), [""; 0]);
    }
    Ok(())
}
