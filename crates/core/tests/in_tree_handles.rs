//! A handle that is derived wrongly names another's disk, so it must be exact or refused.

use outrigger_core::views::{Scope, View, Volume};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

fn handle(driver: &str, labels: Value, spec: Value) -> Option<String> {
    let metadata = json!({"name": "pv", "uid": "u", "resourceVersion": "1", "labels": labels});
    let json = json!({"metadata": metadata, "spec": spec}).to_string();
    let scope = Scope { driver: Some(driver.into()), ..Scope::default() };
    Some(Volume::parse(&json, &scope).unwrap().ours.unwrap().source.ok()?.handle)
}

fn ebs(id: &str) -> Option<String> {
    handle("ebs.csi.aws.com", json!({}), json!({"awsElasticBlockStore": {"volumeID": id}}))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn an_ebs_url_gives_its_volume_id(zone in "[a-z0-9-]{0,12}", id in "vol-[0-9a-f]{1,17}") {
        prop_assert_eq!(ebs(&format!("aws://{zone}/{id}")), Some(id));
    }

    #[test]
    fn any_other_ebs_url_is_refused(path in "(vol-|[/aé]){0,8}") {
        if let Some(handle) = ebs(&format!("aws://{path}")) {
            prop_assert!(handle.starts_with("vol-") && !handle.contains('/'));
            let whole = format!("/{handle}");
            prop_assert!(path.trim_end_matches('/').ends_with(&whole));
        }
    }

    #[test]
    fn gce_zones_give_a_region_only_if_they_share_it(zones in vec(("us-(east|west)1", "[a-c]"), 2..4)) {
        let label: Vec<_> = zones.iter().map(|(region, zone)| format!("{region}-{zone}")).collect();
        let labels = json!({"topology.kubernetes.io/zone": label.join("__")});
        let spec = json!({"gcePersistentDisk": {"pdName": "d"}});
        let region = &zones[0].0;
        let is_shared = zones.iter().all(|(other, _)| other == region);
        let expected = is_shared.then(|| format!("projects/UNSPECIFIED/regions/{region}/disks/d"));
        prop_assert_eq!(handle("pd.csi.storage.gke.io", labels, spec), expected);
    }
}
