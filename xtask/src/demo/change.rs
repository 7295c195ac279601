//! One edit of a claim's size and class becomes one change in the cloud.

use std::time::Instant;

use anyhow::{Result, ensure};
use outrigger_core::{csi::Parameters, quantity::Quantity};
use outrigger_testkit::{Site, driver::Cloud};
use serde_json::{Value, json};

use super::{
    CLAIM,
    provision::Volume,
    timeline::{Field, Subject, Timeline},
};

const SIZE: &str = "2Gi";
const CLAIM_FIELDS: &[Field] = &[
    ("resize", "/status/allocatedResourceStatuses/storage"),
    ("modify", "/status/modifyVolumeStatus/status"),
    ("capacity", "/status/capacity/storage"),
    ("class", "/status/currentVolumeAttributesClassName"),
];
const VOLUME_FIELDS: &[Field] =
    &[("capacity", "/spec/capacity/storage"), ("class", "/spec/volumeAttributesClassName")];

pub async fn size_and_class(site: &Site, Volume { path, handle }: &Volume) -> Result<()> {
    let Site { api, driver, .. } = site;
    let class = site.attributes_class("fast", json!({"iops": "16000"})).await?;
    let earlier_calls = driver.all_calls().len();
    let claim = Subject::new(api, "claim", &site.claim_path(CLAIM), CLAIM_FIELDS).await?;
    let volume = Subject::new(api, "volume", path, VOLUME_FIELDS).await?;

    println!(
        "\nLike EBS, this cloud limits changes to a volume, and its driver merges calls within {:?}.\n",
        Cloud::EBS.window
    );
    let timeline = Timeline::default();
    timeline.note(Instant::now(), "user", format!("edits the claim: size {SIZE}, class {class}"));
    let spec =
        json!({"resources": {"requests": {"storage": SIZE}}, "volumeAttributesClassName": class});
    let has_both = |part: &Value, class_field: &str| {
        part["capacity"]["storage"] == SIZE && part[class_field] == class
    };
    tokio::try_join!(
        site.edit(CLAIM, json!({"spec": spec})),
        timeline.follow(api, volume, |v| has_both(&v["spec"], "volumeAttributesClassName")),
        timeline.follow(api, claim, |c| has_both(&c["status"], "currentVolumeAttributesClassName")),
    )?;

    let (calls, changes) = (driver.all_calls().split_off(earlier_calls), driver.cloud_changes());
    for call in &calls {
        let what = format!("receives {:?}: {}", call.method, asked(call.bytes, &call.parameters));
        timeline.note(call.at, "driver", what);
    }
    for change in &changes {
        let what = format!("changes the volume: {}", asked(change.bytes, &change.parameters));
        timeline.note(change.at, "cloud", what);
    }
    timeline.print();
    ensure!(changes.len() == 1, "the cloud was called {} times", changes.len());
    let size = Quantity::from_bytes(driver.size(handle)?);
    println!("\nThe volume is {size}: {} driver calls, {} cloud call.", calls.len(), changes.len());
    Ok(())
}

fn asked(bytes: i64, parameters: &Parameters) -> String {
    let size = (bytes > 0).then(|| Quantity::from_bytes(bytes).to_string());
    let parameters = parameters.iter().map(|(name, value)| format!("{name}={value}"));
    size.into_iter().chain(parameters).collect::<Vec<_>>().join(", ")
}
