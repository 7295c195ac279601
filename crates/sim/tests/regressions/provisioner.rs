use std::time::Duration;

use outrigger_core::{
    api::{Request, Verb},
    csi::{Capability, CreatedVolume, Driver, Method, Operation, Reply},
    engine::{Id, Input},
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

fn provisioning(api: ApiServer, lacking: Option<Capability>) -> Stage {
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
    Stage::new(api, options.assignment(None), Driver { name: "d".into(), capabilities })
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
    let metadata = json!({"finalizers": ["external-provisioner.volume.kubernetes.io/finalizer"]});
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

#[test]
fn a_released_volume_is_deleted_only_if_its_claim_has_gone_or_has_got_another() {
    for (bound_to, is_deleted) in
        [(json!("it"), false), (Value::Null, false), (json!("other"), true)]
    {
        let mut api = cluster();
        api.patch(&named(Claim, "it"), json!({"spec": {"volumeName": bound_to}})).unwrap();
        api.patch_status(&named(Volume, "it"), json!({"status": {"phase": "Released"}})).unwrap();
        let mut stage = provisioning(api, None);
        stage.settle();
        assert_eq!(deletes(&stage), is_deleted);
    }
}

fn release(api: &mut ApiServer) {
    api.force_out(&named(Claim, "it"));
    api.patch_status(&named(Volume, "it"), json!({"status": {"phase": "Released"}})).unwrap();
}

#[test]
fn a_volume_that_was_attached_unseen_is_not_deleted() {
    for is_attached in [false, true] {
        let mut stage = provisioning(cluster(), None);
        stage.settle();
        stage.lagging = Some(Attachment);
        if is_attached {
            let spec = json!({"nodeName": "n", "source": {"persistentVolumeName": "it"}});
            stage.api.create(&named(Attachment, "it"), json!({"spec": spec})).unwrap();
        }
        release(&mut stage.api);
        stage.wait(SECOND);
        stage.settle();
        assert!(!deletes(&stage));
        stage.list();
        stage.settle();
        assert_eq!(deletes(&stage), !is_attached);
    }
}

#[test]
fn a_volume_that_has_been_reserved_for_an_unseen_claim_is_not_deleted() {
    let mut stage = provisioning(cluster(), Some(Capability::Publish));
    stage.settle();
    stage.lagging = Some(Claim);
    release(&mut stage.api);
    let heir = stage.api.create(&named(Claim, "heir"), json!({})).unwrap();
    let reference = json!({"name": "heir", "uid": heir["metadata"]["uid"]});
    stage.api.patch(&named(Volume, "it"), json!({"spec": {"claimRef": reference}})).unwrap();
    stage.settle();
    assert!(!deletes(&stage));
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

/// The driver has answered with the volume `new`. Gives the name that its object is to have.
fn created(has_source: bool) -> (Stage, Ref) {
    let mut stage = ordering(cluster(), Claim, None);
    stage.settle();
    let (id, call) = stage.calls.remove(0);
    let Operation::CreateVolume(request) = call.operation else { panic!("{call:?}") };
    let volume = CreatedVolume { handle: "new".into(), has_source, ..CreatedVolume::default() };
    stage.give([Input::Reply(id, Ok(Reply::Created(Box::new(volume))))]);
    (stage, named(Volume, &request.name))
}

#[test]
fn a_misreported_volume_is_deleted_unless_another_leader_has_recorded_it_unseen() {
    for is_recorded in [false, true] {
        let (mut stage, volume) = created(false);
        stage.lagging = Some(Volume);
        if is_recorded {
            let csi = json!({"driver": "d", "volumeHandle": "new"});
            stage.api.create(&volume, json!({"spec": {"csi": csi}})).unwrap();
        }
        stage.settle();
        assert_eq!(deletes(&stage), !is_recorded);
    }
}

/// Goes on while the journal's requests hang, and gives those.
fn without_the_journal(stage: &mut Stage) -> Vec<(Id, Request)> {
    let mut journal = Vec::new();
    for _ in 0..10 {
        stage.watch();
        journal.extend(stage.requests.extract_if(.., |(_, request)| request.target.kind == Lease));
        stage.answer();
    }
    journal
}

#[test]
fn a_volume_does_not_go_while_the_stored_journal_could_bring_it_back() {
    for policy in ["Delete", "Retain"] {
        let (mut stage, volume) = created(true);
        stage.answer();
        stage.api.delete(&named(Claim, "copy")).unwrap();
        stage
            .api
            .patch(&volume, json!({"spec": {"persistentVolumeReclaimPolicy": policy}}))
            .unwrap();
        stage.api.patch_status(&volume, json!({"status": {"phase": "Released"}})).unwrap();
        stage.api.delete(&volume).unwrap();
        let goes = |stage: &Stage| deletes(stage) || stage.api.get(&volume).is_none();
        let journal = without_the_journal(&mut stage);
        assert!(!goes(&stage));
        stage.requests.extend(journal);
        stage.wait(SECOND);
        stage.settle();
        assert!(goes(&stage));
    }
}

#[test]
fn a_volume_that_may_have_been_used_and_retained_is_not_deleted_over_a_wrong_reply() {
    for (policy, is_deleted) in [("Delete", true), ("Retain", false)] {
        let mut api = cluster();
        api.patch(&named(StorageClass, "it"), json!({"reclaimPolicy": policy})).unwrap();
        let mut crashed = ordering(api, Claim, None);
        crashed.settle();
        crashed.api.force_out(&named(Claim, "copy"));

        let mut stage = provisioning(crashed.api, None);
        stage.wait(SECOND);
        stage.settle();
        let (id, _) = stage.calls.remove(0);
        let unfilled = CreatedVolume { handle: "new".into(), ..CreatedVolume::default() };
        stage.give([Input::Reply(id, Ok(Reply::Created(Box::new(unfilled))))]);
        stage.settle();
        // The crashed process may have a PersistentVolume on its way.
        assert!(!deletes(&stage));
        stage.wait(60 * SECOND);
        stage.settle();
        assert_eq!(deletes(&stage), is_deleted);
    }
}

#[test]
fn an_unsent_entry_stays_in_the_journal_if_a_second_leader_has_called_for_it() {
    let mut stage = ordering(cluster(), Claim, None);
    while !stage.requests.iter().any(|(_, request)| request.verb == Verb::Create) {
        stage.answer();
        stage.watch();
    }
    let mut rival = provisioning(std::mem::take(&mut stage.api), None);
    rival.wait(SECOND);
    rival.settle();
    assert_eq!(rival.calls.len(), 1);

    stage.api = rival.api;
    stage.api.force_out(&named(Claim, "copy"));
    stage.settle();
    let (_, page) = stage.api.list(Lease).next().unwrap();
    assert!(page["metadata"]["annotations"].to_string().contains(JOURNAL_ENTRY), "{page}");
}

#[test]
fn an_old_entry_is_repeated_only_for_a_claim_that_the_server_still_has() {
    for (is_gone, calls) in [(false, 1), (true, 0)] {
        let mut crashed = ordering(cluster(), Claim, None);
        crashed.settle();
        let mut stage = provisioning(crashed.api, None);
        stage.wait(7200 * SECOND);
        stage.list();
        stage.lagging = Some(Claim);
        if is_gone {
            stage.api.force_out(&named(Claim, "copy"));
        }
        stage.settle();
        assert_eq!(stage.calls.len(), calls);
    }
}
