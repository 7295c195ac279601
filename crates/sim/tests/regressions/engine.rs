use outrigger_core::{
    api::{ApiError, Verb},
    engine::Input,
    views::Kind,
};
use outrigger_sim::api::ApiServer;
use serde_json::json;

use crate::{
    SECOND,
    resizer::{bound_claim, grant_every_call, resizing, sized},
    stage::Stage,
};

fn about_to_open_a_resize() -> Stage {
    let mut api = ApiServer::default();
    let claim = bound_claim(&mut api, "c");
    api.patch(&claim, sized(2)).unwrap();
    let mut stage = resizing(api, None);
    stage.watch();
    stage
}

#[test]
fn a_write_that_the_server_ignores_is_not_sent_again() {
    let mut stage = about_to_open_a_resize();
    let (id, write) = stage.requests.remove(0);
    let unchanged = stage.api.get(&write.target).unwrap();
    stage.give([Input::Response(id, Ok(unchanged.to_string().into()))]);
    assert!(stage.requests.iter().all(|(_, request)| request.target.kind == Kind::Event));
    assert_eq!(stage.calls.len(), 1);
}

#[test]
fn a_write_that_a_webhook_keeps_undoing_comes_to_back_off() {
    let mut stage = about_to_open_a_resize();
    let mut writes = 0;
    while let Some((id, write)) = stage.requests.pop() {
        writes += 1;
        assert!(writes < 100);
        let touch = json!({"metadata": {"labels": {"touched": writes.to_string()}}});
        let undone = stage.api.patch(&write.target, touch).unwrap();
        stage.give([Input::Response(id, Ok(undone.to_string().into()))]);
    }
    stage.api.patch(&crate::named(Kind::Claim, "c"), sized(3)).unwrap();
    stage.watch();
    assert!(stage.requests.is_empty());
    stage.wait(SECOND);
    assert_eq!(stage.requests.len(), 1);
}

#[test]
fn failures_before_a_call_do_not_count_against_the_write_after_it() {
    let fail = |stage: &mut Stage| {
        let (id, _) = stage.requests.extract_if(.., |(_, r)| r.verb == Verb::Patch).next().unwrap();
        stage.give([Input::Response(id, Err(ApiError::Failing(String::new())))]);
        stage.wait(SECOND);
    };
    let mut stage = about_to_open_a_resize();
    (0..2).for_each(|_| fail(&mut stage));
    stage.settle();
    stage.grant_a_call();
    fail(&mut stage);
    stage.settle();
    assert_eq!(stage.warnings(), [""; 0]);
}

#[test]
fn a_backlog_larger_than_the_queue_of_events_loses_no_outcome() {
    const CLAIMS: usize = 2200;
    let mut api = ApiServer::default();
    for number in 0..CLAIMS {
        let claim = bound_claim(&mut api, &number.to_string());
        api.patch(&claim, sized(2)).unwrap();
    }
    let mut stage = resizing(api, None);
    stage.watch();
    // Without a lull, in which the events would catch up.
    while !(stage.requests.is_empty() && stage.calls.is_empty()) {
        while !stage.calls.is_empty() {
            stage.grant_a_call();
        }
        stage.answer();
    }
    grant_every_call(&mut stage);
    let events = stage.api.list(Kind::Event);
    assert_eq!(events.filter(|(_, e)| e["reason"] == "VolumeResizeSuccessful").count(), CLAIMS);
}
