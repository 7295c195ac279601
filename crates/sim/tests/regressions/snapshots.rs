use outrigger_core::{
    csi::{Capability, Driver},
    engine::Assignment,
    roles::{snapshot_controller, snapshotter},
    views::{
        Key,
        Kind::{self, *},
        Ref,
        snapshot::Form,
    },
};
use outrigger_sim::api::ApiServer;
use serde_json::{Value, json};

use crate::{SECOND, TUNING, named, resizer::bound_claim, stage::Stage};

fn settled(api: ApiServer, assignment: Assignment) -> Stage {
    let capabilities = [Capability::ControllerService, Capability::Snapshot].into();
    let mut stage = Stage::new(api, assignment, Driver { name: "d".into(), capabilities });
    stage.settle();
    stage
}

fn controlling(api: ApiServer) -> Stage {
    let options = snapshot_controller::Options {
        tuning: TUNING,
        groups: true,
        records_volume_mode: true,
        distributed: false,
    };
    settled(api, options.assignment(None))
}

/// A claim, both kinds of class, and a snapshot or a group with this status, each called `it`.
fn asked_for(form: Form, status: Value) -> ApiServer {
    let (mut api, names) = (ApiServer::default(), form.names());
    let claim = bound_claim(&mut api, "it");
    api.patch(&claim, json!({"metadata": {"labels": {"app": "db"}}})).unwrap();
    api.create(&named(names.class, "it"), json!({"driver": "d", "deletionPolicy": "Delete"}))
        .unwrap();
    let source = form.pick(
        json!({"persistentVolumeClaimName": "it"}),
        json!({"selector": {"matchLabels": {"app": "db"}}}),
    );
    let spec = json!({"source": source, names.class_field: "it"});
    api.create(&named(names.snapshot, "it"), json!({"spec": spec, "status": status})).unwrap();
    api
}

fn only(kind: Kind, api: &ApiServer) -> Ref {
    api.list(kind).next().unwrap().0.clone()
}

#[test]
fn what_has_lost_its_content_is_never_taken_again() {
    for (form, bound) in [
        (Form::Single, "boundVolumeSnapshotContentName"),
        (Form::Group, "boundVolumeGroupSnapshotContentName"),
    ] {
        for (status, contents) in [
            (Value::Null, 1),
            (json!({"readyToUse": true, "creationTime": "2026-01-01T00:00:00Z"}), 0),
            (json!({"creationTime": "2026-01-01T00:00:00Z"}), 0),
            (json!({bound: "elsewhere"}), 0),
        ] {
            let stage = controlling(asked_for(form, status.clone()));
            assert_eq!(stage.api.list(form.names().content).count(), contents, "{status}");
        }
    }
}

#[test]
fn a_content_that_is_being_deleted_is_not_bound() {
    let (mut api, content) = (ApiServer::default(), named(SnapshotContent, "it"));
    let source = json!({"volumeSnapshotContentName": "it"});
    api.create(&named(Snapshot, "it"), json!({"spec": {"source": source}})).unwrap();
    let spec = json!({
        "driver": "d",
        "source": {"snapshotHandle": "s"},
        "volumeSnapshotRef": {"namespace": "apps", "name": "it"},
    });
    let metadata = json!({"finalizers": [Form::Single.names().content_finalizer]});
    api.create(&content, json!({"metadata": metadata, "spec": spec})).unwrap();
    api.delete(&content).unwrap();
    let stage = controlling(api);
    assert!(stage.warnings().concat().contains("is being deleted"));
    assert_eq!(stage.api.get(&content).unwrap()["spec"], spec);
}

#[test]
fn a_pending_claim_holds_only_a_snapshot_of_its_own_namespace() {
    for (namespace, is_held) in [("apps", true), ("strangers", false)] {
        let mut stage = controlling(asked_for(Form::Single, Value::Null));
        let source = json!({
            "apiGroup": "snapshot.storage.k8s.io",
            "kind": "VolumeSnapshot",
            "namespace": "apps",
            "name": "it",
        });
        let claim = json!({"spec": {"dataSourceRef": source}, "status": {"phase": "Pending"}});
        stage.api.create(&Ref::new(Claim, &Key::new(namespace, "copy")), claim).unwrap();
        stage.api.delete(&named(Snapshot, "it")).unwrap();
        stage.settle();
        let content = stage.api.get(&only(SnapshotContent, &stage.api)).unwrap();
        assert_eq!(content["metadata"]["deletionTimestamp"].is_null(), is_held);
    }
}

#[test]
fn another_drivers_class_is_not_used() {
    for (driver, calls) in [("d", 1), ("e", 0)] {
        let mut api = controlling(asked_for(Form::Single, Value::Null)).api;
        api.patch(&named(SnapshotClass, "it"), json!({"driver": driver})).unwrap();
        let options = snapshotter::Options {
            tuning: TUNING,
            groups: false,
            name_prefix: "snapshot".into(),
            uuid_length: None,
            group_name_prefix: String::new(),
            group_uuid_length: None,
            extra_metadata: false,
            node: None,
            poll_interval: SECOND,
        };
        assert_eq!(settled(api, options.assignment(None)).calls.len(), calls);
    }
}
