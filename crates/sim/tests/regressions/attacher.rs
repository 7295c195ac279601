use outrigger_core::{
    csi::{Capability::*, Driver, Reply},
    engine::Input,
    roles::attacher::{Options, finalizer},
    views::{Kind, Ref},
};
use outrigger_sim::api::{ApiServer, resources};
use serde_json::{Value, json};

use crate::{SECOND, TUNING, named, stage::Stage};

fn driver() -> Driver {
    Driver { name: "d".into(), capabilities: [ControllerService, Publish].into() }
}

/// The attacher has seen an attachment, and will hear no more of any through its watch.
fn lagging_behind(metadata: Value, secret: Value) -> (Stage, Ref) {
    let (mut api, attachment) = (ApiServer::default(), named(Kind::Attachment, "it"));
    let csi = json!({"driver": "d", "volumeHandle": "h", "controllerPublishSecretRef": secret});
    let source = json!({"persistentVolumeName": "it"});
    for (kind, spec) in [
        (
            Kind::Volume,
            json!({"capacity": resources(1), "accessModes": ["ReadWriteOnce"], "csi": csi}),
        ),
        (Kind::CsiNode, json!({"drivers": [{"name": "d", "nodeID": "n"}]})),
        (Kind::Attachment, json!({"attacher": "d", "nodeName": "it", "source": source})),
    ] {
        api.create(&named(kind, "it"), json!({"spec": spec})).unwrap();
    }
    api.patch(&attachment, json!({"metadata": metadata})).unwrap();
    let options = Options {
        tuning: TUNING,
        default_fs_type: String::new(),
        reconcile_interval: SECOND,
        max_entries: 0,
        error_codes: false,
        is_named: false,
    };
    let mut stage = Stage::new(api, options.assignment(None), driver());
    stage.list();
    stage.lagging = Some(Kind::Attachment);
    (stage, attachment)
}

#[test]
fn an_attachment_that_another_leader_has_finished_gets_no_error() {
    let (mut stage, attachment) =
        lagging_behind(json!({}), json!({"namespace": "system", "name": "missing"}));
    let attached = json!({"attached": true});
    stage.api.patch_status(&attachment, json!({"status": attached})).unwrap();
    stage.settle();
    assert_eq!(stage.api.get(&attachment).unwrap()["status"], attached);
}

#[test]
fn nothing_is_published_for_an_attachment_that_needs_no_write_but_has_gone() {
    for (is_gone, calls) in [(false, 1), (true, 0)] {
        let annotations = json!({"csi.alpha.kubernetes.io/node-id": "n"});
        let begun = json!({"finalizers": [finalizer("d")], "annotations": annotations});
        let (mut stage, attachment) = lagging_behind(begun, Value::Null);
        if is_gone {
            stage.api.force_out(&attachment);
        }
        stage.settle();
        assert_eq!(stage.calls.len(), calls);
    }
}

#[test]
fn an_attachment_that_goes_while_the_role_drains_is_forgotten() {
    let (mut stage, attachment) = lagging_behind(json!({}), Value::Null);
    stage.lagging = None;
    stage.settle();
    let (call, _) = stage.calls.remove(0);
    stage.give([Input::Reply(call, Ok(Reply::Published(Default::default())))]);
    stage.settle();
    // A call for another attachment keeps the role from halting.
    let spec = &stage.api.get(&attachment).unwrap()["spec"];
    stage.api.create(&named(Kind::Attachment, "other"), json!({"spec": spec})).unwrap();
    stage.settle();
    stage.give([Input::Driver(None)]);
    stage.api.force_out(&attachment);
    stage.settle();
    stage.give([Input::Driver(Some(driver()))]);
    assert!(stage.engine.kept_in_mind().all(|object| object != attachment));
}

#[test]
fn a_deleted_volume_keeps_its_finalizer_until_the_attachments_are_known() {
    let (mut stage, attachment) = lagging_behind(json!({}), Value::Null);
    let (volume, unseen) = (named(Kind::Volume, "it"), named(Kind::Attachment, "other"));
    stage.api.patch(&volume, json!({"metadata": {"finalizers": [finalizer("d")]}})).unwrap();
    let spec = &stage.api.get(&attachment).unwrap()["spec"];
    stage.api.force_out(&attachment);
    stage.list();
    stage.api.create(&unseen, json!({"spec": spec})).unwrap();
    stage.api.delete(&volume).unwrap();
    stage.settle();
    assert!(stage.api.get(&volume).is_some());

    stage.api.force_out(&unseen);
    stage.list();
    stage.settle();
    assert!(stage.api.get(&volume).is_none());
}
