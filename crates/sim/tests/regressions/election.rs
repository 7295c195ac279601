use outrigger_core::{
    api::ApiError,
    csi::{CallError, Code},
    engine::{Election, Input},
    roles::Role,
    views::{Key, Kind, Ref},
};
use outrigger_sim::{api::ApiServer, election};
use serde_json::{Value, json};

use crate::{
    SECOND,
    resizer::{bound_claim, driver, resizing, sized},
    stage::Stage,
};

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

#[test]
fn each_renewal_shows_a_new_second_because_client_go_sees_no_less() {
    let brief = Election { duration: SECOND, ..election("ours", SECOND) };
    let mut stage = resizing(ApiServer::default(), Some(brief));
    let seconds = [(); 5].map(|()| {
        stage.settle();
        stage.wait(SECOND / 2);
        let record = &stage.api.get(&lease()).unwrap()["spec"];
        record["renewTime"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
    });
    assert!(seconds.is_sorted_by(|earlier, later| earlier < later), "{seconds:?}");
}

#[test]
fn a_lost_call_stops_holding_the_lease_even_if_its_claim_went_while_the_role_stood_still() {
    let mut api = ApiServer::default();
    let claim = bound_claim(&mut api, "c");
    api.patch(&claim, sized(2)).unwrap();
    let mut stage = resizing(api, Some(election("ours", 5 * SECOND)));
    stage.settle();
    let (call, _) = stage.calls.remove(0);
    let broken = CallError::Unanswered(Code::Unavailable, String::new());
    stage.give([Input::Reply(call, Err(broken)), Input::Driver(None)]);
    stage.settle();

    stage.api.delete(&claim).unwrap();
    stage.watch();
    stage.give([Input::Driver(Some(driver()))]);
    for _ in 0..4 {
        stage.wait(5 * SECOND);
        stage.settle();
    }
    stage.give([Input::Stop]);
    stage.settle();
    assert_eq!(stage.api.get(&lease()).unwrap()["spec"]["holderIdentity"], "");
}

#[test]
fn an_edit_that_is_no_renewal_does_not_prolong_anothers_lease() {
    let mut api = ApiServer::default();
    api.create(&lease(), held_by("theirs", 15)).unwrap();
    let mut stage = resizing(api, Some(election("ours", 5 * SECOND)));
    stage.settle();
    stage.wait(10 * SECOND);
    stage.api.patch(&lease(), json!({"metadata": {"labels": {"backup": "yes"}}})).unwrap();
    stage.settle();
    stage.wait(5 * SECOND);
    stage.settle();
    assert_eq!(stage.api.get(&lease()).unwrap()["spec"]["holderIdentity"], "ours");
}

#[test]
fn a_lost_call_holds_the_lease_in_the_next_term_too() {
    let mut api = ApiServer::default();
    let claim = bound_claim(&mut api, "c");
    api.patch(&claim, sized(2)).unwrap();
    let mut stage = resizing(api, Some(election("ours", 5 * SECOND)));
    stage.settle();
    stage.api.force_out(&claim);
    stage.api.patch(&lease(), held_by("theirs", 1)).unwrap();
    stage.settle();
    stage.wait(SECOND);
    stage.settle();
    stage.give([Input::Stop]);
    stage.settle();
    assert_eq!(stage.api.get(&lease()).unwrap()["spec"]["holderIdentity"], "ours");
}
