use super::*;

/// The write of the claim's entry is on its way.
fn about_to_store() -> Stage {
    let mut stage = ordering(cluster(), Claim, None);
    while !stage.requests.iter().any(|(_, request)| request.verb == Verb::Create) {
        stage.answer();
        stage.watch();
    }
    stage
}

fn has_entry(stage: &Stage) -> bool {
    stage.api.list(Lease).any(|(_, page)| page.to_string().contains(JOURNAL_ENTRY))
}

fn failure(code: Code) -> CallResult {
    Err(CallError::Answered(code, String::new()))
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
    let mut stage = about_to_store();
    let mut rival = provisioning(std::mem::take(&mut stage.api), None);
    rival.wait(SECOND);
    rival.settle();
    assert_eq!(rival.calls.len(), 1);

    stage.api = rival.api;
    stage.api.force_out(&named(Claim, "copy"));
    stage.settle();
    assert!(has_entry(&stage));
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

#[test]
fn no_first_call_is_made_once_the_claim_or_the_source_has_gone_or_the_volume_has_come() {
    let changes: [fn(&mut Stage); 3] = [
        |stage| stage.api.force_out(&named(Claim, "copy")),
        |stage| delete_held_by("example.com/other", &named(Claim, "it"), &mut stage.api),
        |stage| {
            stage.lagging = Some(Volume);
            stage.api.create(&volume_of("copy", stage), json!({})).unwrap();
        },
    ];
    for change in changes {
        let mut stage = about_to_store();
        change(&mut stage);
        stage.settle();
        assert_eq!((stage.calls.len(), has_entry(&stage)), (0, false));
    }
}

#[test]
fn an_entry_stays_only_while_the_driver_may_have_made_a_volume() {
    for (result, stays, cause) in [
        (failure(Code::DeadlineExceeded), true, "DeadlineExceeded"),
        (filled(""), true, "no volume ID"),
        (failure(Code::ResourceExhausted), false, "ResourceExhausted"),
        (failure(Code::Internal), false, "Internal"),
    ] {
        let mut stage = ordering(cluster(), Claim, None);
        reply(result, &mut stage);
        assert_eq!((has_entry(&stage), stage.api.list(Volume).count()), (stays, 1), "{cause}");
        assert!(stage.warnings().concat().contains(cause));
    }
}

#[test]
fn a_repeat_that_gives_anothers_volume_is_parked_until_its_claim_goes() {
    let mut stage = ordering(cluster(), Claim, None);
    reply(failure(Code::DeadlineExceeded), &mut stage);
    stage.wait(SECOND);
    reply(filled("h"), &mut stage);
    stage.wait(5 * SECOND);
    stage.settle();
    assert_eq!(
        (stage.calls.len(), stage.api.list(Volume).count(), has_entry(&stage)),
        (0, 1, true)
    );
    stage.api.force_out(&named(Claim, "copy"));
    stage.settle();
    assert!(!has_entry(&stage));
}

#[test]
fn a_volume_made_under_an_object_that_counts_as_deleted_waits_for_one_of_its_own() {
    for (finalizer, waits) in [("example.com/other", true), (FINALIZER, false)] {
        let mut stage = ordering(cluster(), Claim, None);
        stage.settle();
        let (volume, mut spec) = (
            volume_of("copy", &stage),
            stage.api.get(&named(Volume, "it")).unwrap()["spec"].clone(),
        );
        spec["csi"]["volumeHandle"] = "new".into();
        stage.api.create(&volume, json!({"spec": spec})).unwrap();
        delete_held_by(finalizer, &volume, &mut stage.api);
        reply(filled("new"), &mut stage);
        assert_eq!(has_entry(&stage), waits);
    }
}
