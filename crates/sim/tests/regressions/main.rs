//! Races that a seed has found or that seeds seldom reach, cut down to the steps that cause them.
//! A seed would stop meaning the same with the next change to the simulator.

mod stage;

use std::time::Duration;

use outrigger_core::{
    api::{ApiError, Verb},
    csi::{Capability, Driver, Operation, Reply},
    engine::{Election, Input, Tuning},
    roles::{
        Role,
        resizer::{Options, Resizer},
    },
    time::Backoff,
    views::{Key, Kind, Ref},
};
use outrigger_sim::{
    api::{ApiServer, resources, storage},
    election,
};
use serde_json::{Value, json};
use stage::Stage;

const SECOND: Duration = Duration::from_secs(1);

/// The resizer and the modifier, with one worker each.
fn resizing(api: ApiServer, election: Option<Election>) -> Stage {
    let backoff = Backoff { start: SECOND, max: SECOND };
    let tuning =
        Some(Tuning { timeout: SECOND, workers: 1, backoff, rate: None, resync: Duration::ZERO });
    let options = Options {
        recovery: true,
        classes: true,
        pre_resize_annotation: false,
        waits_for_pods: true,
        extra_metadata: false,
    };
    let assignment = Resizer { options, resizer: tuning, modifier: tuning }.assignment(election);
    Stage::new(api, assignment.unwrap(), driver())
}

fn driver() -> Driver {
    use Capability::*;
    Driver { name: "d".into(), capabilities: [ControllerService, Expand, ModifyProperties].into() }
}

fn sized(bytes: i64) -> Value {
    json!({"spec": {"resources": {"requests": resources(bytes)}}})
}

fn bound_claim(api: &mut ApiServer, name: &str) -> Ref {
    let claim = Ref::new(Kind::Claim, &Key::new("apps", name));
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
    api.create(&Ref::new(Kind::Volume, &Key::cluster_wide(name)), volume).unwrap();
    claim
}

fn grant_every_call(stage: &mut Stage) {
    stage.settle();
    while let Some((id, call)) = stage.calls.pop() {
        let reply = match call.operation {
            Operation::Expand { bytes, .. } => {
                Reply::Expanded { bytes, node_expansion_required: false }
            }
            _ => Reply::Done,
        };
        stage.give([Input::Reply(id, Ok(reply))]);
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
        let (id, _) = stage.calls.remove(0);
        stage.give([Input::Reply(
            id,
            Ok(Reply::Expanded { bytes: 2, node_expansion_required: false }),
        )]);
        let sent = stage.requests.iter().filter(|(_, request)| request.verb == Verb::Get).count();
        assert_eq!((stage.calls.len(), sent), (calls, reads));
        stage.settle();
        assert_eq!(stage.calls.len(), 1);
    }
}

fn lease() -> Ref {
    let name = Role::Resizer.lease_name("d").unwrap();
    Ref::new(Kind::Lease, &Key::new(&election("", SECOND).namespace, &name))
}

fn held_by(holder: &str, seconds: u32) -> Value {
    json!({"spec": {"holderIdentity": holder, "leaseDurationSeconds": seconds}})
}

fn assert_lease_is_waited_out(mut stage: Stage) {
    for (span, is_created) in [(0, false), (14, false), (1, true)] {
        stage.wait(span * SECOND);
        stage.settle();
        assert_eq!(stage.api.get(&lease()).is_some(), is_created);
    }
}

#[test]
fn a_deleted_lease_is_waited_out_even_if_it_was_last_seen_free() {
    let mut api = ApiServer::default();
    api.create(&lease(), held_by("", 1)).unwrap();
    let mut stage = resizing(api, Some(election("ours", 5 * SECOND)));
    stage.answer();

    // While our write is on its way, another takes the Lease, and then it is deleted.
    stage.api.patch(&lease(), held_by("theirs", 15)).unwrap();
    stage.api.delete(&lease()).unwrap();
    // The write conflicts, and the read that follows finds nothing.
    stage.answer();
    stage.answer();
    assert_lease_is_waited_out(stage);
}

#[test]
fn no_work_starts_while_a_release_may_still_land() {
    let mut api = ApiServer::default();
    let claim = bound_claim(&mut api, "c");
    let mut stage = resizing(api, Some(election("ours", 5 * SECOND)));
    stage.settle();
    stage.give([Input::Driver(None)]);
    let (release, _) = stage.requests.remove(0);
    stage.give([Input::Response(release, Err(ApiError::Unreachable("timed out".into())))]);

    // The driver is back, and a read shows the Lease still ours.
    stage.api.patch(&claim, sized(2)).unwrap();
    stage.give([Input::Driver(Some(driver()))]);
    stage.wait(SECOND);
    stage.settle();
    assert_eq!(stage.calls.len(), 0);

    // A renewal moves the version, after which the release cannot land.
    stage.wait(5 * SECOND);
    stage.settle();
    assert_eq!(stage.calls.len(), 1);
}

#[test]
fn a_holder_is_waited_out_even_if_one_batch_shows_its_lease_come_and_go() {
    let mut stage = resizing(ApiServer::default(), Some(election("ours", 5 * SECOND)));
    stage.api.create(&lease(), held_by("theirs", 15)).unwrap();
    stage.api.delete(&lease()).unwrap();
    assert_lease_is_waited_out(stage);
}

#[test]
fn a_holder_is_waited_out_even_if_only_a_late_response_tells_of_it() {
    let mut api = ApiServer::default();
    let held = api.create(&lease(), held_by("theirs", 15)).unwrap();
    api.delete(&lease()).unwrap();
    let mut stage = resizing(api, Some(election("ours", 5 * SECOND)));
    stage.list();
    let (read, _) = stage.requests.remove(0);
    stage.give([Input::Response(read, Ok(held.to_string().into()))]);
    assert_lease_is_waited_out(stage);
}
