//! The API model keeps the rules that the roles depend on.

use std::assert_matches;

use outrigger_core::{
    api::{ApiError, Request, Verb},
    views::{Key, Kind, Ref},
};
use outrigger_sim::api::{ApiServer, Author, is_deleting};
use serde_json::{Value, json};

fn with_claim() -> (ApiServer, Ref) {
    let (mut api, claim) = (ApiServer::default(), Ref::new(Kind::Claim, &Key::new("apps", "data")));
    let object = json!({
        "metadata": {"finalizers": ["a"]},
        "spec": request("5Gi")["spec"],
        "status": {"phase": "Bound", "capacity": {"storage": "2Gi"}},
    });
    api.create(&claim, object).unwrap();
    (api, claim)
}

fn request(size: &str) -> Value {
    json!({"spec": {"resources": {"requests": {"storage": size}}}})
}

#[test]
fn only_a_real_change_moves_the_version_and_breaks_a_guard() {
    let (mut api, claim) = with_claim();
    let guard = json!({"metadata": {"resourceVersion": "1"}});
    api.patch(&claim, request("5Gi")).unwrap();
    assert!(api.patch(&claim, guard.clone()).is_ok());
    api.patch(&claim, request("6Gi")).unwrap();
    assert_eq!(api.patch(&claim, guard), Err(ApiError::Conflict));
}

#[test]
fn spec_and_status_are_written_apart() {
    let (mut api, claim) = with_claim();
    let mut patch = request("6Gi");
    patch["status"]["phase"] = "Lost".into();
    patch["metadata"]["annotations"]["note"] = "kept".into();
    let object = api.patch_status(&claim, patch).unwrap();
    assert_eq!(object["spec"], request("5Gi")["spec"]);
    assert_eq!(object["metadata"]["annotations"]["note"], "kept");
    let object = api.patch(&claim, json!({"status": {"phase": "Bound"}})).unwrap();
    assert_eq!(object["status"]["phase"], "Lost");
}

#[test]
fn a_request_can_be_lowered_only_to_above_the_capacity() {
    let (mut api, claim) = with_claim();
    assert!(api.patch(&claim, request("3Gi")).is_ok());
    assert_matches!(api.patch(&claim, request("2Gi")), Err(ApiError::Refused(_)));
}

#[test]
fn deletion_obeys_preconditions_and_waits_for_finalizers() {
    let (mut api, claim) = with_claim();
    let body = json!({"preconditions": {"uid": "another"}});
    let mistaken = Request::new(Verb::Delete, claim.clone(), Some(body));
    assert_eq!(api.handle(&mistaken, Author::Cluster), Err(ApiError::Conflict));

    assert!(is_deleting(&api.delete(&claim).unwrap()));
    let added = api.patch(&claim, json!({"metadata": {"finalizers": ["a", "b"]}}));
    assert_matches!(added, Err(ApiError::Refused(_)));
    api.patch(&claim, json!({"metadata": {"finalizers": []}})).unwrap();
    assert_eq!(api.get(&claim), None);
    assert!(api.changes_after(api.version() - 1)[0].is_removal);
}

#[test]
fn a_put_creates_a_missing_lease_unless_it_names_a_uid() {
    let (mut api, lease) = (ApiServer::default(), Ref::new(Kind::Lease, &Key::new("apps", "l")));
    let mut put = |metadata: Value| {
        let body = json!({"metadata": metadata});
        api.handle(&Request::new(Verb::Update, lease.clone(), Some(body)), Author::Cluster)
    };
    assert_eq!(put(json!({"uid": "old"})), Err(ApiError::Conflict));
    assert!(put(json!({})).is_ok());
    let oversized = put(json!({"annotations": {"entry": "x".repeat(256 << 10)}}));
    assert_matches!(oversized, Err(ApiError::Refused(_)));
}
