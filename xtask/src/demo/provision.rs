//! A claim gets a new volume, or one that is filled from a snapshot.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use outrigger_testkit::{Site, driver::Method};
use serde_json::{Value, json};

use super::{
    CLAIM,
    snapshot::{self, SAVED, SNAPSHOT},
    timeline::{Field, Subject, Timeline},
};

const FIELDS: &[Field] = &[("phase", "/status/phase"), ("capacity", "/status/capacity/storage")];

pub struct Volume {
    pub path: String,
    pub handle: String,
}

pub async fn first(site: &Site) -> Result<Volume> {
    provide(site, CLAIM, "", json!({})).await
}

pub async fn restore(site: &Site) -> Result<()> {
    let source =
        json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": SNAPSHOT});
    let spec = json!({"dataSource": source, "resources": {"requests": {"storage": "2Gi"}}});
    let volume =
        provide(site, "restored", &format!(" from {SNAPSHOT}"), json!({"spec": spec})).await?;
    let word = snapshot::read(site, &volume.handle)?;
    ensure!(word == SAVED, "the restored volume holds {word:?}");
    println!("\nThe restored volume holds {word:?}.");
    Ok(())
}

async fn provide(site: &Site, name: &str, origin: &str, patch: Value) -> Result<Volume> {
    let Site { api, driver, .. } = site;
    let claim = Subject::new(api, "claim", &site.claim_path(name), FIELDS).await?;
    let timeline = Timeline::default();
    timeline.note(Instant::now(), "user", format!("creates the claim {name}{origin}"));
    let (volume, ()) = tokio::try_join!(
        site.order(name, patch),
        timeline.follow(api, claim, |claim| claim["status"]["phase"] == "Bound"),
    )?;
    for call in driver.calls(Method::CreateVolume).iter().filter(|call| call.volume == volume) {
        timeline.note(call.at, "driver", format!("receives {:?}", call.method));
    }
    println!();
    timeline.print();
    let path = format!("{}/{volume}", Site::VOLUMES);
    let handle =
        api.get(&path).await?["spec"]["csi"]["volumeHandle"].as_str().context("no handle")?.into();
    Ok(Volume { path, handle })
}
