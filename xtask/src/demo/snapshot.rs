//! A snapshot keeps what the volume held when it was taken.

use std::{fs::File, os::unix::fs::FileExt, time::Instant};

use anyhow::{Context, Result, ensure};
use outrigger_core::views::Kind;
use outrigger_testkit::{Site, driver::Method};
use serde_json::json;

use super::{
    CLAIM,
    timeline::{Field, Subject, Timeline},
};

pub const SNAPSHOT: &str = "backup";
pub const SAVED: &str = "Monday";
const LATER: &str = "Friday";
const FIELDS: &[Field] = &[("size", "/status/restoreSize"), ("ready", "/status/readyToUse")];

/// `volume` is the handle of the claim's volume.
pub async fn take(site: &Site, volume: &str) -> Result<()> {
    let Site { api, driver, .. } = site;
    let file = File::options().write(true).open(driver.file(volume))?;
    file.write_all_at(SAVED.as_bytes(), 0)?;
    site.snapshot_class(Kind::SnapshotClass, "daily", json!({})).await?;
    let path = site.custom_path(Kind::Snapshot, SNAPSHOT);
    let snapshot = Subject::new(api, "snapshot", &path, FIELDS).await?;

    println!("\nThe volume holds {SAVED:?}.\n");
    let timeline = Timeline::default();
    timeline.note(Instant::now(), "user", format!("asks for the snapshot {SNAPSHOT}"));
    tokio::try_join!(
        site.snapshot(SNAPSHOT, CLAIM, "daily"),
        timeline.follow(api, snapshot, |snapshot| snapshot["status"]["readyToUse"] == true),
    )?;
    for call in driver.calls(Method::CreateSnapshot) {
        timeline.note(call.at, "driver", format!("receives {:?}: {}", call.method, call.name));
    }
    file.write_all_at(LATER.as_bytes(), 0)?;
    timeline.note(Instant::now(), "user", format!("writes {LATER:?} to the volume"));
    timeline.print();

    let kept = read(site, &driver.snapshots().pop().context("the driver has no snapshot")?)?;
    ensure!(kept == SAVED, "the snapshot holds {kept:?}");
    println!("\nThe volume holds {:?}, and its snapshot {kept:?}.", read(site, volume)?);
    Ok(())
}

/// The word at the start of a volume or a snapshot.
pub fn read(site: &Site, handle: &str) -> Result<String> {
    let mut word = [0; SAVED.len()];
    File::open(site.driver.file(handle))?.read_exact_at(&mut word, 0)?;
    Ok(String::from_utf8_lossy(&word).into())
}
