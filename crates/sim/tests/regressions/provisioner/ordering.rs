//! When a claim's view is trusted for a new volume, and when the claim is read live.

use outrigger_core::roles::Role;
use outrigger_sim::election;

use super::*;

fn order(name: &str, api: &mut ApiServer) {
    let mut claim = copy_of(Claim);
    claim["spec"]["dataSourceRef"].take();
    api.create(&named(Claim, name), claim).unwrap();
}

fn one_order() -> ApiServer {
    let mut api = cluster();
    order("new", &mut api);
    api
}

/// Tells whether the driver is called although the claim has gone unseen.
fn trusts_its_view_of(claim: &str, stage: &mut Stage) -> bool {
    stage.lagging = Some(Claim);
    stage.api.force_out(&named(Claim, claim));
    stage.settle();
    !stage.calls.is_empty()
}

#[test]
fn a_list_of_claims_is_trusted_for_a_second_after_it_was_asked_for() {
    for (delay, is_trusted) in [(SECOND / 2, true), (SECOND, false)] {
        let mut stage = provisioning(one_order(), None);
        stage.wait(delay);
        stage.list();
        assert_eq!(trusts_its_view_of("new", &mut stage), is_trusted);
    }
}

#[test]
fn a_watch_is_trusted_for_a_second_after_a_new_volume_that_it_has_passed() {
    for (is_passed, delay, is_trusted) in
        [(true, SECOND / 2, true), (true, SECOND, false), (false, SECOND / 2, false)]
    {
        let mut stage = provisioning(one_order(), None);
        stage.wait(5 * SECOND);
        stage.settle();
        if !is_passed {
            order("next", &mut stage.api);
        }
        let (id, _) = stage.calls.remove(0);
        stage.give([Input::Reply(id, filled("new"))]);
        stage.answer();
        stage.wait(delay);
        if is_passed {
            order("next", &mut stage.api);
        }
        stage.watch();
        assert_eq!(trusts_its_view_of("next", &mut stage), is_trusted);
    }
}

#[test]
fn a_list_from_before_the_term_is_not_trusted() {
    let (mut api, election) = (one_order(), election("ours", 5 * SECOND));
    let name = Role::Provisioner.lease_name("d").unwrap();
    let lease = Ref::new(Lease, &Key::new(&election.namespace, &name));
    let held = json!({"spec": {"holderIdentity": "theirs", "leaseDurationSeconds": 15}});
    api.create(&lease, held).unwrap();
    let mut stage = electing(api, None, Some(election));
    stage.settle();
    stage.wait(SECOND / 2);
    stage.api.patch(&lease, json!({"spec": {"holderIdentity": ""}})).unwrap();
    assert!(!trusts_its_view_of("new", &mut stage));
    assert_ne!(stage.api.get(&lease).unwrap()["spec"]["holderIdentity"], "");
}

#[test]
fn a_claim_whose_volume_has_come_and_gone_is_not_trusted() {
    for is_made_here in [true, false] {
        let mut stage = provisioning(one_order(), None);
        let volume = volume_of("new", &stage);
        if is_made_here {
            reply(filled("new"), &mut stage);
        } else {
            let mut made = provisioning(std::mem::take(&mut stage.api), None);
            reply(filled("new"), &mut made);
            stage.api = made.api;
            stage.settle();
        }
        stage.api.force_out(&volume);
        assert!(!trusts_its_view_of("new", &mut stage));
    }
}

#[test]
fn a_claim_whose_call_has_failed_or_that_has_a_source_is_not_trusted() {
    let mut stage = provisioning(one_order(), None);
    reply(Err(CallError::Answered(Code::Internal, String::new())), &mut stage);
    // Another class cuts the back-off short.
    stage.api.force_out(&named(StorageClass, "it"));
    stage.api.create(&named(StorageClass, "it"), json!({"provisioner": "d"})).unwrap();
    assert!(!trusts_its_view_of("new", &mut stage));

    assert!(!trusts_its_view_of("copy", &mut ordering(cluster(), Claim, None)));
}
