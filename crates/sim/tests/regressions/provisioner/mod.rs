mod attempts;
mod ordering;
mod reclaiming;

use std::time::Duration;

use outrigger_core::{
    api::{Request, Verb},
    csi::{
        CallError, CallResult, Capability, Code, CreatedVolume, Driver, Method, Operation, Reply,
    },
    engine::{Election, Id, Input},
    roles::provisioner::{JOURNAL_ENTRY, Options},
    views::{
        Key,
        Kind::{self, *},
        Ref,
    },
};
use outrigger_sim::api::{ApiServer, resources};
use serde_json::{Value, json};

use crate::{SECOND, TUNING, named, stage::Stage};

const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";

fn provisioning(api: ApiServer, lacking: Option<Capability>) -> Stage {
    electing(api, lacking, None)
}

fn electing(api: ApiServer, lacking: Option<Capability>, election: Option<Election>) -> Stage {
    use Capability::*;
    let options = Options {
        tuning: TUNING,
        name_prefix: "pvc".into(),
        uuid_length: None,
        default_fs_type: String::new(),
        extra_metadata: false,
        topology: true,
        strict_topology: false,
        immediate_topology: true,
        publishes_read_only: false,
        guards_volume_mode: true,
        attributes_classes: true,
        cross_namespace: true,
        sweep_interval: Duration::ZERO,
        namespace: "system".into(),
        instance: String::new(),
        node: None,
        capacity: None,
    };
    let all = [ControllerService, CreateDelete, Clone, Snapshot, Modify, Publish];
    let capabilities = all.into_iter().filter(|it| Some(*it) != lacking).collect();
    Stage::new(api, options.assignment(election), Driver { name: "d".into(), capabilities })
}

/// A class, an attributes class, a bound claim and a ready snapshot, each called `it`.
fn cluster() -> ApiServer {
    let mut api = ApiServer::default();
    let mut create = |kind, object| {
        let uid = &api.create(&named(kind, "it"), object).unwrap()["metadata"]["uid"];
        json!({"namespace": "apps", "name": "it", "uid": uid})
    };
    create(StorageClass, json!({"provisioner": "d"}));
    create(AttributesClass, json!({"driverName": "d", "parameters": {"tier": "1"}}));
    let spec = json!({"volumeName": "it", "resources": {"requests": resources(1)}});
    let claim = create(Claim, json!({"spec": spec, "status": {"phase": "Bound"}}));
    let spec = json!({
        "capacity": resources(1),
        "accessModes": ["ReadWriteOnce"],
        "persistentVolumeReclaimPolicy": "Delete",
        "claimRef": claim,
        "csi": {"driver": "d", "volumeHandle": "h"},
    });
    let metadata = json!({"finalizers": [FINALIZER]});
    create(Volume, json!({"metadata": metadata, "spec": spec, "status": {"phase": "Bound"}}));
    let status = json!({"boundVolumeSnapshotContentName": "it", "readyToUse": true});
    let snapshot = create(Snapshot, json!({"status": status}));
    let spec =
        json!({"driver": "d", "volumeSnapshotRef": snapshot, "sourceVolumeMode": "Filesystem"});
    create(SnapshotContent, json!({"spec": spec, "status": {"snapshotHandle": "s"}}));
    api
}

/// The provisioner has just listed a claim with a source and an attributes class.
fn ordering(mut api: ApiServer, source: Kind, lacking: Option<Capability>) -> Stage {
    api.create(&named(Claim, "copy"), copy_of(source)).unwrap();
    let mut stage = provisioning(api, lacking);
    stage.list();
    stage
}

fn copy_of(source: Kind) -> Value {
    let resource = source.resource();
    json!({
        "metadata": {"annotations": {"volume.kubernetes.io/storage-provisioner": "d"}},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": resources(1)},
            "storageClassName": "it",
            "volumeAttributesClassName": "it",
            "dataSourceRef": {
                "apiGroup": resource.group,
                "kind": resource.kind,
                "namespace": "apps",
                "name": "it",
            },
        },
        "status": {"phase": "Pending"},
    })
}

fn volume_of(claim: &str, stage: &Stage) -> Ref {
    let claim = stage.api.get(&named(Claim, claim)).unwrap();
    named(Volume, &format!("pvc-{}", claim["metadata"]["uid"].as_str().unwrap()))
}

fn reply(result: CallResult, stage: &mut Stage) {
    stage.settle();
    let (id, _) = stage.calls.remove(0);
    stage.give([Input::Reply(id, result)]);
    stage.settle();
}

fn filled(handle: &str) -> CallResult {
    let volume = CreatedVolume { handle: handle.into(), has_source: true, ..Default::default() };
    Ok(Reply::Created(Box::new(volume)))
}

/// The warnings, or `None` if the driver is called.
fn refusal(mut stage: Stage) -> Option<String> {
    stage.settle();
    stage.calls.is_empty().then(|| stage.warnings().concat())
}

#[test]
fn no_volume_is_ordered_from_a_driver_that_would_ignore_a_part_of_the_order() {
    for (source, lacking, cause) in [
        (Claim, Capability::Clone, "the driver cannot copy"),
        (Snapshot, Capability::Snapshot, "the driver cannot copy"),
        (Claim, Capability::Modify, "needs a driver that can modify volumes"),
    ] {
        assert_eq!(refusal(ordering(cluster(), source, None)), None);
        let warning = refusal(ordering(cluster(), source, Some(lacking))).unwrap();
        assert!(warning.contains(cause), "{warning}");
    }
}

#[test]
fn no_volume_is_ordered_with_a_source_or_a_class_that_is_not_fit() {
    for (source, kind, edit, cause) in [
        (Claim, Volume, json!({"spec": {"claimRef": {"uid": "another"}}}), "is not bound"),
        (Claim, AttributesClass, json!({"driverName": "e"}), "is for the driver e"),
        (Snapshot, SnapshotContent, json!({"spec": {"sourceVolumeMode": "Block"}}), "volumeMode"),
    ] {
        let mut api = cluster();
        api.patch(&named(kind, "it"), edit).unwrap();
        let warning = refusal(ordering(api, source, None)).unwrap();
        assert!(warning.contains(cause), "{warning}");
    }
}

#[test]
fn a_snapshot_that_is_being_deleted_is_not_restored() {
    let (mut api, snapshot) = (cluster(), named(Snapshot, "it"));
    api.patch(&snapshot, json!({"metadata": {"finalizers": ["example.com/other"]}})).unwrap();
    api.delete(&snapshot).unwrap();
    assert!(refusal(ordering(api, Snapshot, None)).unwrap().contains("is being deleted"));
}

fn deletes(stage: &Stage) -> bool {
    stage.calls.iter().any(|(_, call)| call.method() == Method::DeleteVolume)
}

#[test]
fn a_volume_that_has_passed_to_another_claim_unseen_is_not_cloned() {
    let mut stage = ordering(cluster(), Claim, None);
    stage.lagging = Some(Volume);
    stage
        .api
        .patch(&named(Volume, "it"), json!({"spec": {"claimRef": {"uid": "another"}}}))
        .unwrap();
    assert!(refusal(stage).unwrap().contains("is not bound"));
}

#[test]
fn a_grant_that_has_been_withdrawn_unseen_opens_nothing() {
    for is_withdrawn in [false, true] {
        let (mut api, grant) = (cluster(), Ref::new(ReferenceGrant, &Key::new("apps", "it")));
        let from = json!({"group": "", "kind": "PersistentVolumeClaim", "namespace": "guests"});
        let to = json!({"group": "", "kind": "PersistentVolumeClaim"});
        api.create(&grant, json!({"spec": {"from": [from], "to": [to]}})).unwrap();
        let claim = |namespace| Ref::new(Claim, &Key::new(namespace, "copy"));
        // The grants are watched only while some claim waits for one.
        api.create(&claim("strangers"), copy_of(Claim)).unwrap();
        let mut stage = provisioning(api, None);
        stage.settle();
        stage.lagging = Some(ReferenceGrant);
        if is_withdrawn {
            stage.api.force_out(&grant);
        }
        stage.api.create(&claim("guests"), copy_of(Claim)).unwrap();
        assert_eq!(refusal(stage).is_some(), is_withdrawn);
    }
}

const CLONE_FINALIZER: &str = "provisioner.storage.kubernetes.io/cloning-protection";

fn delete_held_by(finalizer: &str, target: &Ref, api: &mut ApiServer) {
    api.patch(target, json!({"metadata": {"finalizers": [finalizer]}})).unwrap();
    api.delete(target).unwrap();
}

#[test]
fn a_claim_that_is_being_deleted_is_cloned_only_if_it_is_held_for_that() {
    for (finalizer, is_cloned) in [(CLONE_FINALIZER, true), ("example.com/other", false)] {
        let mut api = cluster();
        delete_held_by(finalizer, &named(Claim, "it"), &mut api);
        assert_eq!(refusal(ordering(api, Claim, None)).is_none(), is_cloned);
    }
}

#[test]
fn a_source_is_held_by_a_pending_claim_and_by_a_call_whose_claim_has_gone() {
    for lacking in [Some(Capability::Modify), None] {
        let (mut api, source) = (cluster(), named(Claim, "it"));
        delete_held_by(CLONE_FINALIZER, &source, &mut api);
        let mut stage = ordering(api, Claim, lacking);
        stage.settle();
        assert!(stage.api.get(&source).is_some());
        stage.api.force_out(&named(Claim, "copy"));
        stage.settle();
        assert_eq!(
            (stage.api.get(&source).is_some(), stage.calls.len()),
            (lacking.is_none(), lacking.is_none().into())
        );
    }
}
