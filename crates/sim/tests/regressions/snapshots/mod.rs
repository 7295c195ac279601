mod snapshotter;

use outrigger_core::{
    csi::{Capability, Driver},
    engine::Assignment,
    roles::snapshot_controller,
    views::{
        Key,
        Kind::{self, *},
        Ref,
        snapshot::{
            Form,
            names::{MEMBER_FINALIZER, RESTORE_FINALIZER},
        },
    },
};
use outrigger_sim::api::{ApiServer, is_deleting};
use serde_json::{Value, json};

use crate::{TUNING, named, resizer::bound_claim, stage::Stage};

fn listed(api: ApiServer, assignment: Assignment) -> Stage {
    let capabilities =
        [Capability::ControllerService, Capability::Snapshot, Capability::ListSnapshots].into();
    let mut stage = Stage::new(api, assignment, Driver { name: "d".into(), capabilities });
    stage.list();
    stage
}

fn controller(api: ApiServer) -> Stage {
    let options = snapshot_controller::Options {
        tuning: TUNING,
        groups: true,
        records_volume_mode: true,
        distributed: false,
    };
    listed(api, options.assignment(None))
}

fn controlling(api: ApiServer) -> Stage {
    let mut stage = controller(api);
    stage.settle();
    stage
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

/// A pre-provisioned snapshot, and its content.
fn imported() -> (ApiServer, Ref) {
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
    (api, content)
}

#[test]
fn a_content_that_is_being_deleted_is_not_bound() {
    let (mut api, content) = imported();
    api.delete(&content).unwrap();
    let stage = controlling(api);
    assert!(stage.warnings().concat().contains("is being deleted"));
    assert!(!is_bound(&content, &stage));
}

fn is_bound(content: &Ref, stage: &Stage) -> bool {
    stage.api.get(content).unwrap()["spec"]["volumeSnapshotRef"]["uid"].is_string()
}

/// Runs the controller while the object `it` of this kind, if any, is forced out unseen.
fn controlling_without(gone: Option<Kind>, api: ApiServer) -> Stage {
    let mut stage = controller(api);
    stage.lagging = gone;
    gone.into_iter().for_each(|kind| stage.api.force_out(&named(kind, "it")));
    stage.settle();
    stage
}

#[test]
fn no_content_is_made_for_a_snapshot_or_a_claim_that_needs_no_write_but_has_gone() {
    for gone in [None, Some(Snapshot), Some(Claim)] {
        let mut api = controlling(asked_for(Form::Single, Value::Null)).api;
        api.force_out(&only(SnapshotContent, &api));
        let stage = controlling_without(gone, api);
        assert_eq!(stage.api.list(SnapshotContent).count(), usize::from(gone.is_none()));
    }
}

#[test]
fn no_content_is_bound_to_a_snapshot_that_needs_no_write_but_has_gone() {
    for gone in [None, Some(Snapshot)] {
        let (api, content) = imported();
        let mut api = controlling(api).api;
        api.patch(&content, json!({"spec": {"volumeSnapshotRef": {"uid": null}}})).unwrap();
        assert_eq!(is_bound(&content, &controlling_without(gone, api)), gone.is_none());
    }
}

#[test]
fn a_group_is_kept_for_the_restore_of_a_member_that_the_watch_has_not_shown() {
    for is_restored in [true, false] {
        let (mut stage, member) =
            (controlling(asked_for(Form::Group, Value::Null)), named(Snapshot, "it"));
        let (group, content) = (named(Group, "it"), only(GroupContent, &stage.api));
        stage.lagging = Some(Snapshot);
        stage.api.patch_status(&content, taken()).unwrap();
        let uid = &stage.api.delete(&group).unwrap()["metadata"]["uid"];
        let finalizers = Vec::from_iter(is_restored.then_some(RESTORE_FINALIZER));
        stage.api.create(&member, member_of(uid, &finalizers)).unwrap();
        stage.settle();
        assert_eq!(stage.api.get(&member).is_some(), is_restored);
        assert_eq!(is_deleting(&stage.api.get(&content).unwrap()), !is_restored);
    }
}

/// What the snapshotter writes on a group's content.
fn taken() -> Value {
    json!({"status": {
        "volumeGroupSnapshotHandle": "g",
        "volumeSnapshotInfoList": [{"volumeHandle": "it", "snapshotHandle": "s"}],
    }})
}

fn member_of(uid: &Value, finalizers: &[&str]) -> Value {
    let resource = Group.resource();
    let owner = json!({"apiVersion": resource.api_version(), "kind": resource.kind, "name": "it", "uid": uid});
    json!({"metadata": {"finalizers": finalizers, "ownerReferences": [owner]}})
}

#[test]
fn a_member_is_held_by_a_group_that_the_watch_has_not_shown() {
    for is_its_group in [true, false] {
        let (mut stage, member) = (controlling(ApiServer::default()), named(Snapshot, "it"));
        stage.lagging = Some(Group);
        let group = stage.api.create(&named(Group, "it"), json!({})).unwrap();
        let uid = if is_its_group { group["metadata"]["uid"].clone() } else { json!("earlier") };
        stage.api.create(&member, member_of(&uid, &[MEMBER_FINALIZER])).unwrap();
        stage.api.delete(&member).unwrap();
        stage.settle();
        assert_eq!(stage.api.get(&member).is_some(), is_its_group);
    }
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
        assert_eq!(is_deleting(&content), !is_held);
    }
}

#[test]
fn no_member_is_made_for_a_group_that_has_gone() {
    for gone in [None, Some(Group)] {
        let mut api = controlling(asked_for(Form::Group, Value::Null)).api;
        api.patch_status(&only(GroupContent, &api), taken()).unwrap();
        let stage = controlling_without(gone, api);
        assert_eq!(stage.api.list(Snapshot).count(), usize::from(gone.is_none()));
    }
}
