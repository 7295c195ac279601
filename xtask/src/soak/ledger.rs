//! What users have stored and given up, held against what the driver really has.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    os::unix::fs::FileExt,
};

use anyhow::{Context, Result, ensure};
use outrigger_core::{
    roles::provisioner::JOURNAL_ENTRY,
    views::{Kind, Order},
};
use outrigger_testkit::driver::{Driver, Method};

use super::{
    cluster::{Object, Objects, RETAINING},
    findings::Finding,
};

/// What each volume starts with: its claim's name, padded to this length.
const STAMP: usize = 32;

pub type Check = fn(&Ledger, &Objects, &Driver) -> Vec<Finding>;

#[derive(Default)]
pub struct Ledger {
    /// The first thing that went wrong with the data behind each handle.
    pub damage: BTreeMap<String, Finding>,
    /// The stamp of each claim and snapshot that has been seen usable, by name.
    stamps: BTreeMap<String, String>,
    /// The stamps that the driver must still have, by handle.
    entrusted: BTreeMap<String, String>,
    /// The handles of claims and snapshots, and the UIDs of attachments.
    given_up: BTreeSet<String>,
}

impl Ledger {
    /// Comes before the request to delete, which may take effect even if it fails.
    pub fn give_up(&mut self, object: &Object) {
        if object.kind == Kind::Attachment {
            self.given_up.insert(object.text("/metadata/uid").into());
            return;
        }
        self.given_up.insert(object.handle());
        if object.text("/spec/storageClassName") != RETAINING {
            // The members of a group have handles that start with its own.
            self.entrusted.retain(|handle, _| !handle.starts_with(&object.handle()));
        }
    }

    /// How many claims, snapshots and groups have become usable.
    pub fn served(&self) -> usize {
        self.stamps.len()
    }

    /// An attachment goes with its claim.
    pub fn is_given_up(&self, object: &Object) -> bool {
        self.given_up.contains(&object.handle())
            || self.given_up.contains(object.text("/metadata/uid"))
    }

    /// Takes in what has become usable, and reads back all the data.
    pub fn audit(&mut self, objects: &Objects, driver: &Driver) {
        for object in objects.requests().filter(|object| object.kind != Kind::Attachment) {
            let is_new = object.is_usable() && !self.stamps.contains_key(object.name());
            if is_new
                && !self.is_given_up(object)
                && let Err(error) = self.take_in(object, objects, driver)
            {
                let finding = Finding::about(&object.handle(), format!("{object}: {error:#}"));
                self.damage.entry(object.handle()).or_insert(finding);
            }
        }
        for (handle, stamp) in &self.entrusted {
            if let Err(error) = expect(stamp, handle, driver) {
                let finding = Finding::about(handle, format!("the data of {stamp}: {error:#}"));
                self.damage.entry(handle.clone()).or_insert(finding);
            }
        }
    }

    /// Checks that a copy has its source's data, and writes a claim's own over it.
    fn take_in(&mut self, object: &Object, objects: &Objects, driver: &Driver) -> Result<()> {
        let (name, handle) = (object.name(), object.handle());
        if object.kind == Kind::Group {
            let copies = objects
                .members(object)
                .map(|c| (format!("{handle}-{}", c.handle()), c.name().into()));
            self.entrusted.extend(copies);
            self.stamps.insert(name.into(), String::new());
            return Ok(());
        }
        let inherited = object.source().and_then(|source| self.stamps.get(source));
        let mut stamp = inherited.cloned().unwrap_or_default();
        expect(&stamp, &handle, driver)?;
        if object.kind == Kind::Claim {
            stamp = name.into();
            let file = File::options().write(true).open(driver.file(&handle))?;
            file.write_all_at(format!("{stamp:\0<STAMP$}").as_bytes(), 0)?;
        }
        self.stamps.insert(name.into(), stamp.clone());
        self.entrusted.insert(handle, stamp);
        Ok(())
    }
}

fn expect(stamp: &str, handle: &str, driver: &Driver) -> Result<()> {
    let mut start = [0; STAMP];
    let file = File::open(driver.file(handle)).with_context(|| format!("{handle} is gone"))?;
    file.read_exact_at(&mut start, 0)?;
    let found = String::from_utf8_lossy(&start).replace('\0', "");
    ensure!(found == stamp, "{handle} holds {found:?}, not {stamp:?}");
    Ok(())
}

pub fn iops_annotation(driver: &Driver) -> String {
    format!("{}/iops", driver.name())
}

/// The requests that stand and have not been met.
pub fn unmet(ledger: &Ledger, objects: &Objects, driver: &Driver) -> Vec<Finding> {
    let kept = || objects.requests().filter(|object| !ledger.is_given_up(object));
    // A copy that has not begun when its source is deleted never can.
    let is_possible = |object: &&Object| {
        let is_kept = |source| kept().any(|other| other.name() == source);
        object.is_usable() || object.source().is_none_or(is_kept)
    };
    let check = |object: &Object| {
        ensure!(object.is_usable(), "it stands at {}", object.json["status"]);
        if object.kind == Kind::Claim {
            check_claim(object, driver)?;
            check_nodes(object, objects, driver)?;
            check_zone(object, objects)?;
        }
        Ok(())
    };
    let findings = kept().filter(is_possible).filter_map(|object| {
        let error = check(object).err()?;
        Some(Finding::general(format!("{object} is not as asked: {error:#}")))
    });
    let groups = objects.of(Kind::Group).filter(|group| ledger.is_given_up(group));
    findings.chain(groups.map(stuck)).collect()
}

fn stuck(object: &Object) -> Finding {
    let finalizers = &object.json["metadata"]["finalizers"];
    Finding::general(format!("{object} remains, with the finalizers {finalizers}"))
}

fn check_zone(claim: &Object, objects: &Objects) -> Result<()> {
    let Some(node) = claim.json["metadata"]["annotations"][Order::SELECTED_NODE[0]].as_str() else {
        return Ok(());
    };
    let volume = objects.all().find(|o| o.kind == Kind::Volume && o.handle() == claim.handle());
    let pointer = "/spec/nodeAffinity/required/nodeSelectorTerms/0/matchExpressions/0/values/0";
    let zone = volume.map_or("", |volume| volume.text(pointer));
    ensure!(zone == node, "its volume is in the zone {zone:?}, away from {node}");
    Ok(())
}

fn check_claim(claim: &Object, driver: &Driver) -> Result<()> {
    let (handle, status) = (claim.handle(), &claim.json["status"]);
    let (capacity, size) = (claim.bytes("/status/capacity/storage"), driver.size(&handle)?);
    let class = claim.text("/spec/volumeAttributesClassName");
    let is_done = capacity >= claim.request()
        && claim.text("/status/currentVolumeAttributesClassName") == class
        && ["conditions", "modifyVolumeStatus"].iter().all(|field| status[field].is_null());
    ensure!(is_done, "it stands at {status}");
    ensure!(size >= capacity, "the driver has {size} of its {capacity} bytes");
    let iops = claim.json["metadata"]["annotations"][iops_annotation(driver)].as_str();
    for (name, wanted) in [("tier", class), ("iops", iops.unwrap_or_default())] {
        let actual = driver.attributes(&handle).remove(name).unwrap_or_default();
        ensure!(actual == wanted, "the driver has the {name} {actual:?}, not {wanted:?}");
    }
    Ok(())
}

fn check_nodes(claim: &Object, objects: &Objects, driver: &Driver) -> Result<()> {
    let attachments = objects.of(Kind::Attachment).filter(|other| other.handle() == claim.handle());
    let wanted: Vec<_> = attachments.map(|attachment| attachment.text("/spec/nodeName")).collect();
    let actual = driver.nodes_of(&claim.handle());
    ensure!(actual == wanted, "the driver has it on {actual:?}, not on {wanted:?}");
    Ok(())
}

/// What remains, apart from retained volumes, after everything has been deleted.
pub fn left_over(_: &Ledger, objects: &Objects, driver: &Driver) -> Vec<Finding> {
    let is_retained = |object: &&Object| {
        object.kind == Kind::Volume && object.text("/spec/storageClassName") == RETAINING
    };
    let (leases, others): (Vec<_>, Vec<_>) = objects.all().partition(|o| o.kind == Kind::Lease);
    let notes = leases.iter().filter_map(|lease| lease.json["metadata"]["annotations"].as_object());
    let entries = notes.flatten().filter_map(|(name, _)| name.strip_prefix(JOURNAL_ENTRY));
    let entries = entries.map(|uid| {
        Finding::about(&format!("vol-pvc-{uid}"), format!("the journal still has the claim {uid}"))
    });
    let (retained, others): (Vec<_>, Vec<_>) = others.into_iter().partition(is_retained);
    let lost = retained.into_iter().map(Object::handle).filter(|h| !driver.file(h).exists());
    let lost = lost.map(|handle| Finding::about(&handle, format!("the retained {handle} is gone")));
    let known: BTreeSet<_> = objects.all().map(Object::handle).collect();
    let leaked = driver.volumes().into_iter().chain(driver.snapshots());
    let leaked = leaked.filter(|handle| !known.contains(handle));
    let leaked = leaked.map(|handle| Finding::about(&handle, format!("{handle} is leaked")));
    let published: BTreeSet<_> =
        driver.calls(Method::Publish).into_iter().map(|call| call.volume).collect();
    let attached = published.iter().filter(|handle| !driver.nodes_of(handle).is_empty());
    let attached =
        attached.map(|handle| Finding::about(handle, format!("{handle} is still attached")));
    others.into_iter().map(stuck).chain(entries).chain(lost).chain(leaked).chain(attached).collect()
}
