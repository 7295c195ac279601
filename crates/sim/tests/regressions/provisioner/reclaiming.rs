use super::*;

fn release(api: &mut ApiServer) {
    api.force_out(&named(Claim, "it"));
    api.patch_status(&named(Volume, "it"), json!({"status": {"phase": "Released"}})).unwrap();
}

#[test]
fn a_released_volume_is_deleted_only_if_its_claim_has_gone_or_has_got_another() {
    for (bound_to, is_deleted) in
        [(json!("it"), false), (Value::Null, false), (json!("other"), true)]
    {
        let mut api = cluster();
        api.patch(&named(Claim, "it"), json!({"spec": {"volumeName": bound_to}})).unwrap();
        api.patch_status(&named(Volume, "it"), json!({"status": {"phase": "Released"}})).unwrap();
        let mut stage = provisioning(api, None);
        stage.settle();
        assert_eq!(deletes(&stage), is_deleted);
    }
}

#[test]
fn a_volume_that_was_attached_unseen_is_not_deleted() {
    for is_attached in [false, true] {
        let mut stage = provisioning(cluster(), None);
        stage.settle();
        stage.lagging = Some(Attachment);
        if is_attached {
            let spec = json!({"nodeName": "n", "source": {"persistentVolumeName": "it"}});
            stage.api.create(&named(Attachment, "it"), json!({"spec": spec})).unwrap();
        }
        release(&mut stage.api);
        stage.wait(SECOND);
        stage.settle();
        assert!(!deletes(&stage));
        stage.list();
        stage.settle();
        assert_eq!(deletes(&stage), !is_attached);
    }
}

#[test]
fn a_volume_that_has_been_reserved_for_an_unseen_claim_is_not_deleted() {
    let mut stage = provisioning(cluster(), Some(Capability::Publish));
    stage.settle();
    stage.lagging = Some(Claim);
    release(&mut stage.api);
    let heir = stage.api.create(&named(Claim, "heir"), json!({})).unwrap();
    let reference = json!({"name": "heir", "uid": heir["metadata"]["uid"]});
    stage.api.patch(&named(Volume, "it"), json!({"spec": {"claimRef": reference}})).unwrap();
    stage.settle();
    assert!(!deletes(&stage));
}

#[test]
fn a_released_volume_is_kept_if_it_is_anothers_or_was_let_go_or_names_no_claim() {
    let by = |name| json!({"metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": name}}});
    for (edit, finalizer, is_deleted) in [
        (by("d"), FINALIZER, true),
        (by("e"), FINALIZER, false),
        (by("d"), "example.com/other", false),
        (json!({"spec": {"claimRef": {"uid": null}}}), FINALIZER, false),
    ] {
        let (mut api, volume) = (cluster(), named(Volume, "it"));
        api.patch(&volume, edit).unwrap();
        release(&mut api);
        delete_held_by(finalizer, &volume, &mut api);
        let mut stage = provisioning(api, None);
        stage.settle();
        assert_eq!(deletes(&stage), is_deleted);
    }
}

#[test]
fn only_a_secret_that_exists_goes_with_the_call() {
    for exists in [true, false] {
        let (mut api, secret) = (cluster(), Ref::new(Secret, &Key::new("apps", "login")));
        let annotations = json!({
            "volume.kubernetes.io/provisioner-deletion-secret-name": "login",
            "volume.kubernetes.io/provisioner-deletion-secret-namespace": "apps",
        });
        api.patch(&named(Volume, "it"), json!({"metadata": {"annotations": annotations}})).unwrap();
        if exists {
            api.create(&secret, json!({"data": {"key": "eA=="}})).unwrap();
        }
        release(&mut api);
        let mut stage = provisioning(api, None);
        stage.settle();
        assert_eq!(stage.calls[0].1.secret, exists.then_some(secret.key));
    }
}

#[test]
fn an_available_volume_is_explained_only_once_it_is_deleted() {
    let (mut api, volume) = (cluster(), named(Volume, "it"));
    api.patch_status(&volume, json!({"status": {"phase": "Available"}})).unwrap();
    let mut stage = provisioning(api, None);
    stage.settle();
    assert!(stage.warnings().is_empty());
    stage.api.delete(&volume).unwrap();
    assert!(refusal(stage).unwrap().contains("its data is kept"));
}
