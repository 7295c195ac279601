use outrigger_core::{
    csi::{CallError, Code, Method},
    engine::Input,
    roles::snapshotter,
    views::snapshot::names::GROUP_HANDLE,
};
use outrigger_sim::api::Author;

use super::*;
use crate::SECOND;

fn snapshotting(api: ApiServer) -> Stage {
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
    listed(api, options.assignment(None))
}

#[test]
fn another_drivers_class_is_not_used() {
    for (driver, calls) in [("d", 1), ("e", 0)] {
        let mut api = controlling(asked_for(Form::Single, Value::Null)).api;
        api.patch(&named(SnapshotClass, "it"), json!({"driver": driver})).unwrap();
        let mut stage = snapshotting(api);
        stage.settle();
        assert_eq!(stage.calls.len(), calls);
    }
}

#[test]
fn a_class_that_the_watch_has_not_shown_is_used() {
    let (mut stage, class) = (snapshotting(ApiServer::default()), named(SnapshotClass, "it"));
    let staged = controlling(asked_for(Form::Single, Value::Null)).api;
    stage.lagging = Some(SnapshotClass);
    for target in [class, only(SnapshotContent, &staged)] {
        let mut object = Value::clone(&staged.get(&target).unwrap());
        object["metadata"]["resourceVersion"].take();
        stage.api.create(&target, object).unwrap();
    }
    stage.settle();
    assert_eq!((stage.calls.len(), stage.warnings()), (1, vec![]));
}

#[test]
fn a_snapshot_that_another_leader_has_given_up_unseen_is_not_taken_again() {
    let mut crashed = snapshotting(controlling(asked_for(Form::Single, Value::Null)).api);
    crashed.settle();
    let (content, names) = (only(SnapshotContent, &crashed.api), Form::Single.names());
    crashed
        .api
        .patch(&content, json!({"metadata": {"annotations": {names.release: "yes"}}}))
        .unwrap();
    crashed.api.delete(&content).unwrap();

    let mut stage = snapshotting(crashed.api);
    stage.lagging = Some(SnapshotContent);
    stage.api.patch(&content, json!({"metadata": {"annotations": {names.marker: null}}})).unwrap();
    stage.settle();
    assert_eq!(stage.calls.len(), 0);
    assert!(stage.api.get(&content).is_none());
}

fn methods(stage: &mut Stage) -> Vec<Method> {
    stage.settle();
    stage.calls.iter().map(|(_, call)| call.method()).collect()
}

#[test]
fn no_snapshot_is_taken_for_another_driver_or_for_a_groups_member_or_without_the_finalizer() {
    for (edit, is_deleted, is_taken) in [
        (json!({}), false, true),
        (json!({}), true, true),
        (json!({"spec": {"driver": "e"}}), false, false),
        (json!({"metadata": {"annotations": {GROUP_HANDLE: "g"}}}), false, false),
        (json!({"metadata": {"finalizers": ["example.com/other"]}}), true, false),
    ] {
        let mut api = controlling(asked_for(Form::Single, Value::Null)).api;
        let (content, class) = (only(SnapshotContent, &api), named(SnapshotClass, "it"));
        let driver = &api.patch(&content, edit.clone()).unwrap()["spec"]["driver"];
        api.patch(&class, json!({"driver": driver})).unwrap();
        if is_deleted {
            api.delete(&content).unwrap();
        }
        assert_eq!(methods(&mut snapshotting(api)) == [Method::CreateSnapshot], is_taken, "{edit}");
    }
}

#[test]
fn an_import_is_deleted_only_after_the_driver_was_asked_whether_it_is_in_a_group() {
    let (mut api, content) = imported();
    api.patch(&content, json!({"spec": {"deletionPolicy": "Delete"}})).unwrap();
    api.delete(&content).unwrap();
    let mut stage = snapshotting(api);
    assert_eq!(methods(&mut stage), [Method::ListSnapshots]);
    let (id, _) = stage.calls.remove(0);
    stage.give([Input::Reply(id, Err(CallError::Answered(Code::Internal, String::new())))]);
    assert_eq!(methods(&mut stage), [Method::DeleteSnapshot]);
}

#[test]
fn a_marker_that_is_erased_during_the_call_is_put_back() {
    let mut stage = snapshotting(controlling(asked_for(Form::Single, Value::Null)).api);
    stage.settle();
    let (content, marker) = (only(SnapshotContent, &stage.api), Form::Single.names().marker);
    stage.api.patch(&content, json!({"metadata": {"annotations": {marker: null}}})).unwrap();
    stage.settle();
    assert!(stage.api.get(&content).unwrap()["metadata"]["annotations"][marker].is_string());
}

/// A late removal of the finalizer would otherwise meet the create that the marker calls for.
#[test]
fn a_content_that_is_deleted_just_as_it_is_marked_is_not_let_go_with_its_marker() {
    let mut stage = snapshotting(controlling(asked_for(Form::Single, Value::Null)).api);
    let (content, names) = (only(SnapshotContent, &stage.api), Form::Single.names());
    let (id, marking) = stage.requests.remove(0);
    let marked = stage.api.handle(&marking, Author::Cluster).unwrap();
    assert!(marked["metadata"]["annotations"][names.marker].is_string());

    let release = json!({"metadata": {"annotations": {names.release: "yes"}}});
    stage.api.patch(&content, release).unwrap();
    stage.api.delete(&content).unwrap();
    stage.watch();
    stage.give([Input::Response(id, Ok(marked.to_string().into_bytes()))]);
    assert_eq!(methods(&mut stage), [Method::CreateSnapshot]);
    assert!(stage.api.get(&content).is_some());
}
