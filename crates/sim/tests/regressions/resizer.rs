use outrigger_core::{
    api::Verb,
    csi::{Capability, Driver},
    engine::{Election, Input},
    roles::resizer::{Options, Resizer},
    views::{Kind, Ref},
};
use outrigger_sim::api::{ApiServer, resources, storage};
use serde_json::{Value, json};

use crate::{SECOND, TUNING, named, stage::Stage};

const PRE_RESIZE: &str = "volume.alpha.kubernetes.io/pre-resize-capacity";

/// The resizer and the modifier, with one worker each.
pub fn resizing(api: ApiServer, election: Option<Election>) -> Stage {
    let tuning = Some(TUNING);
    let options = Options {
        recovery: true,
        classes: true,
        pre_resize_annotation: true,
        waits_for_pods: true,
        extra_metadata: false,
    };
    let assignment = Resizer { options, resizer: tuning, modifier: tuning }.assignment(election);
    Stage::new(api, assignment.unwrap(), driver())
}

pub fn driver() -> Driver {
    use Capability::*;
    Driver {
        name: "d".into(),
        capabilities: [ControllerService, Expand, Modify, ModifyProperties].into(),
    }
}

pub fn sized(bytes: i64) -> Value {
    json!({"spec": {"resources": {"requests": resources(bytes)}}})
}

pub fn bound_claim(api: &mut ApiServer, name: &str) -> Ref {
    let claim = named(Kind::Claim, name);
    let object = json!({
        "spec": {"volumeName": name, "resources": {"requests": resources(1)}},
        "status": {"phase": "Bound", "capacity": resources(1)},
    });
    let uid = &api.create(&claim, object).unwrap()["metadata"]["uid"];
    let volume = json!({"spec": {
        "capacity": resources(1),
        "accessModes": ["ReadWriteOnce"],
        "claimRef": {"namespace": "apps", "name": name, "uid": uid},
        "csi": {"driver": "d", "volumeHandle": name},
    }});
    api.create(&named(Kind::Volume, name), volume).unwrap();
    claim
}

pub fn grant_every_call(stage: &mut Stage) {
    stage.settle();
    while !stage.calls.is_empty() {
        stage.grant_a_call();
        stage.settle();
    }
}

#[test]
fn two_claims_that_each_hold_the_worker_that_the_other_needs_both_finish() {
    let mut api = ApiServer::default();
    let [first, second] = ["first", "second"].map(|name| bound_claim(&mut api, name));
    let mut stage = resizing(api, None);
    let iops = json!({"metadata": {"annotations": {"d/iops": "1"}}});
    stage.settle();

    // The first takes the modifier's worker, and reads itself before its call.
    stage.api.patch(&first, iops.clone()).unwrap();
    stage.watch();
    // The second takes the resizer's and waits for the modifier's. The read then shows a new size.
    stage.api.patch(&second, iops).unwrap();
    stage.api.patch(&second, sized(2)).unwrap();
    stage.watch();
    stage.api.patch(&first, sized(2)).unwrap();

    grant_every_call(&mut stage);
    for claim in [first, second] {
        assert_eq!(storage(&stage.api.get(&claim).unwrap()["status"]["capacity"]), 2, "{claim}");
    }
}

/// A claim is calling, and a second, whose size has been opened, waits for the one seat.
fn one_calling_and_one_ready() -> Stage {
    let mut api = ApiServer::default();
    let [warm_up, first, second] =
        ["warm-up", "first", "second"].map(|name| bound_claim(&mut api, name));
    let mut stage = resizing(api, None);
    stage.api.patch(&warm_up, sized(2)).unwrap();
    grant_every_call(&mut stage);
    for claim in [&first, &second] {
        stage.api.patch(claim, sized(2)).unwrap();
    }
    stage.settle();
    assert_eq!(storage(&stage.api.get(&second).unwrap()["status"]["allocatedResources"]), 2);
    assert_eq!(stage.calls.len(), 1);
    stage
}

#[test]
fn a_claim_that_is_ready_calls_as_soon_as_a_seat_is_free_or_reads_again_after_a_long_wait() {
    for (wait, calls, reads) in [(SECOND / 2, 1, 0), (SECOND, 0, 1)] {
        let mut stage = one_calling_and_one_ready();
        stage.wait(wait);
        stage.grant_a_call();
        let sent = stage.requests.iter().filter(|(_, request)| request.verb == Verb::Get).count();
        assert_eq!((stage.calls.len(), sent), (calls, reads));
        stage.settle();
        assert_eq!(stage.calls.len(), 1);
    }
}

#[test]
fn a_class_is_recorded_although_a_lagging_view_of_the_volume_shows_it_already() {
    let mut api = ApiServer::default();
    let (claim, volume) = (bound_claim(&mut api, "c"), named(Kind::Volume, "c"));
    let class = json!({"driverName": "d", "parameters": {"tier": "1"}});
    api.create(&named(Kind::AttributesClass, "silver"), class).unwrap();
    let of_class = |name| json!({"spec": {"volumeAttributesClassName": name}});
    api.patch(&volume, of_class("silver")).unwrap();
    let mut stage = resizing(api, None);
    stage.settle();

    // Another leader has made it gold, and the user goes back.
    stage.lagging = Some(Kind::Volume);
    stage.api.patch(&volume, of_class("gold")).unwrap();
    stage.api.patch(&claim, of_class("silver")).unwrap();
    grant_every_call(&mut stage);
    assert_eq!(
        stage.api.get(&claim).unwrap()["status"]["currentVolumeAttributesClassName"],
        "silver"
    );
    assert_eq!(stage.api.get(&volume).unwrap()["spec"]["volumeAttributesClassName"], "silver");
}

#[test]
fn a_result_is_not_recorded_on_a_new_volume_of_the_same_name() {
    let mut api = ApiServer::default();
    let (claim, volume) = (bound_claim(&mut api, "c"), named(Kind::Volume, "c"));
    api.patch(&claim, sized(2)).unwrap();
    let mut stage = resizing(api, None);
    stage.settle();
    for object in [&claim, &volume] {
        stage.api.delete(object).unwrap();
    }
    bound_claim(&mut stage.api, "c");
    grant_every_call(&mut stage);
    assert_eq!(storage(&stage.api.get(&volume).unwrap()["spec"]["capacity"]), 1);
}

#[test]
fn a_class_that_the_watch_has_not_shown_is_used_without_a_warning() {
    let mut api = ApiServer::default();
    let claim = bound_claim(&mut api, "c");
    let mut stage = resizing(api, None);
    stage.settle();
    stage.lagging = Some(Kind::AttributesClass);
    let class = json!({"driverName": "d", "parameters": {"tier": "1"}});
    stage.api.create(&named(Kind::AttributesClass, "gold"), class).unwrap();
    stage.api.patch(&claim, json!({"spec": {"volumeAttributesClassName": "gold"}})).unwrap();
    stage.settle();
    assert_eq!((stage.calls.len(), stage.warnings()), (1, vec![]));
}

/// Another leader has grown the volume and left the rest to the node, while one watch lagged.
fn grown_unseen(lagging: Kind) -> Stage {
    let mut api = ApiServer::default();
    let claim = bound_claim(&mut api, "c");
    let mut stage = resizing(api, None);
    stage.settle();
    stage.lagging = Some(lagging);
    stage.api.patch(&claim, sized(2)).unwrap();
    let status = json!({
        "allocatedResources": resources(2),
        "allocatedResourceStatuses": {"storage": "NodeResizePending"},
    });
    stage.api.patch_status(&claim, json!({"status": status})).unwrap();
    let grown =
        json!({"metadata": {"annotations": {PRE_RESIZE: "1"}}, "spec": {"capacity": resources(2)}});
    stage.api.patch(&named(Kind::Volume, "c"), grown).unwrap();
    stage.settle();
    stage
}

#[test]
fn a_volume_that_has_grown_unseen_is_not_expanded_again() {
    let stage = grown_unseen(Kind::Volume);
    let claim = stage.api.get(&named(Kind::Claim, "c")).unwrap();
    assert_eq!(claim["status"]["allocatedResourceStatuses"]["storage"], "NodeResizePending");
    assert_eq!(stage.calls.len(), 0);
}

#[test]
fn the_size_before_an_unseen_expansion_is_kept() {
    let mut stage = grown_unseen(Kind::Claim);
    stage.give([Input::Driver(None)]);
    stage.give([Input::Driver(Some(driver()))]);
    stage.settle();
    let volume = stage.api.get(&named(Kind::Volume, "c")).unwrap();
    assert_eq!(volume["metadata"]["annotations"][PRE_RESIZE], "1");
}
