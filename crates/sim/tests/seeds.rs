//! Runs the simulator, and shows that it repeats itself and that it bites.

use outrigger_core::views::Kind;
use outrigger_sim::{
    Failure, SCENARIOS, Scenario,
    api::ApiServer,
    run_with,
    scenarios::{Attaching, Provisioning, Resizing, Snapshotting},
    trace,
};

#[test]
fn every_scenario_holds() -> Result<(), Failure> {
    SCENARIOS.iter().try_for_each(|(_, run)| (1..=300).try_for_each(run))
}

#[test]
fn a_seed_decides_everything() {
    for seed in 1..=5 {
        assert_eq!(trace::<Resizing>(seed), trace::<Resizing>(seed));
        assert_ne!(trace::<Resizing>(seed), trace::<Resizing>(seed + 1));
    }
}

fn first_failure_without_guards_on<S: Scenario>(kinds: &[Kind]) -> Failure {
    let api = || {
        let mut api = ApiServer::default();
        api.unguarded = kinds.to_vec();
        api
    };
    (1..=5000).find_map(|seed| run_with::<S>(seed, api).err()).expect("some seed fails")
}

#[test]
fn unguarded_claims_are_noticed() {
    let failure = first_failure_without_guards_on::<Resizing>(&[Kind::Claim, Kind::Volume]);
    assert!(failure.violation.contains("PersistentVolume"), "{failure}");
    let report = failure.to_string();
    assert!(report.contains(&format!("seed {} failed", failure.seed)), "{report}");
    assert!(report.contains("changes PersistentVolumeClaim apps/claim-"), "{report}");
}

#[test]
fn an_unguarded_lease_is_noticed() {
    let failure = first_failure_without_guards_on::<Resizing>(&[Kind::Lease]);
    assert!(failure.violation.contains("Lease system/external-resizer-"), "{failure}");
}

#[test]
fn unguarded_attachments_are_noticed() {
    let failure = first_failure_without_guards_on::<Attaching>(&[Kind::Attachment]);
    assert!(failure.violation.contains("VolumeAttachment"), "{failure}");
}

#[test]
fn unguarded_snapshot_contents_are_noticed() {
    let failure = first_failure_without_guards_on::<Snapshotting>(&[Kind::SnapshotContent]);
    assert!(failure.violation.contains("VolumeSnapshotContent"), "{failure}");
}

#[test]
fn a_provisioner_without_guards_is_noticed() {
    for kind in [Kind::Claim, Kind::Volume] {
        let failure = first_failure_without_guards_on::<Provisioning>(&[kind]);
        assert!(failure.violation.contains("PersistentVolume"), "{failure}");
    }
}
