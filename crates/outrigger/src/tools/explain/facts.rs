//! What objects and their events say outright. Nothing here decides what happens next.

use std::collections::BTreeMap;

use jiff::Timestamp;
use outrigger_core::{
    quantity::Quantity,
    views::{Key, Kind, Ref},
};
use serde::Serialize;
use serde_json::Value;

use super::{
    KINDS,
    survey::{Survey, key_of},
};
use crate::tools::{Error, items, text};

const ERROR_CONDITIONS: [&str; 3] =
    ["ControllerResizeError", "NodeResizeError", "ModifyVolumeError"];

pub struct Facts {
    pub subject: Ref,
    pub driver: String,
    pub asked: String,
    pub stands: String,
    /// Whether its status shows what its spec asks for.
    pub is_done: bool,
    /// When it was last asked for something.
    pub since: Timestamp,
    /// Newest first.
    pub failures: Vec<Failure>,
    /// Whether an event says that a provisioner has taken it up.
    pub is_announced: bool,
    /// What keeps it from every role, if that shows.
    pub hold: Option<Hold>,
    /// The PersistentVolume that it is, or uses.
    pub volume: Option<Ref>,
    /// A volume's claim, or a content's snapshot.
    pub owner: Option<Ref>,
    pub content: Option<Ref>,
}

#[derive(Clone, Serialize)]
pub struct Failure {
    /// The event's reason, or the condition or field that has the message.
    pub reason: String,
    pub message: String,
    pub time: Timestamp,
}

/// Where Kubernetes' own controllers keep an object before or after our roles have it.
pub enum Hold {
    Finalizers(String),
    NoClass,
    MissingClass(String),
    FirstConsumer,
    Binder,
    Lost,
    Foreign(String),
}

pub async fn gather(survey: &mut Survey) -> Result<BTreeMap<Ref, Facts>, Error> {
    // The journal comes before the claims, or a new claim's entry could seem to have lost it.
    survey.list(Kind::Lease).await?;
    for kind in KINDS.map(|(kind, _)| kind).into_iter().chain([Kind::StorageClass, Kind::Event]) {
        survey.list(kind).await?;
    }
    let mut events = BTreeMap::<&str, Vec<&Value>>::new();
    for (_, event) in survey.listed(Kind::Event) {
        events.entry(text(&event["involvedObject"]["uid"])).or_default().push(event);
    }
    let mut all = BTreeMap::new();
    for (kind, _) in KINDS {
        for (key, object) in survey.listed(kind) {
            let mut facts = Facts::of(Ref::new(kind, key), object, survey);
            let (metadata, status) = (&object["metadata"], &object["status"]);
            // Once a snapshot is taken, its status has any error that still holds.
            let is_taken =
                !status["creationTime"].is_null() && metadata["deletionTimestamp"].is_null();
            let events = events.get(text(&metadata["uid"])).filter(|_| !is_taken);
            facts.hear(events.map_or(&[], Vec::as_slice));
            all.insert(facts.subject.clone(), facts);
        }
    }
    Ok(all)
}

impl Facts {
    fn of(subject: Ref, object: &Value, survey: &Survey) -> Self {
        let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
        let mut facts = Self {
            driver: String::new(),
            asked: String::new(),
            stands: String::new(),
            is_done: false,
            since: time(&metadata["creationTimestamp"]).unwrap_or_default(),
            failures: Vec::new(),
            is_announced: false,
            hold: None,
            volume: None,
            owner: None,
            content: None,
            subject,
        };
        match facts.subject.kind {
            Kind::Claim => facts.read_claim(object, survey),
            Kind::Volume => facts.read_volume(object),
            Kind::Attachment => facts.read_attachment(spec, status),
            _ => facts.read_snapshot(spec, status, survey),
        }
        if let Some(deleted) = time(&metadata["deletionTimestamp"]) {
            let finalizers: Vec<_> = items(&metadata["finalizers"]).iter().map(text).collect();
            let finalizers = finalizers.join(", ");
            facts.asked = "its deletion".into();
            facts.stands = format!("{}, held by {finalizers}", facts.stands);
            (facts.is_done, facts.since, facts.hold) =
                (false, deleted, Some(Hold::Finalizers(finalizers)));
        }
        facts
    }

    fn read_claim(&mut self, claim: &Value, survey: &Survey) {
        let (metadata, spec, status) = (&claim["metadata"], &claim["spec"], &claim["status"]);
        let (request, capacity) =
            (&spec["resources"]["requests"]["storage"], &status["capacity"]["storage"]);
        let (class, current) =
            (&spec["volumeAttributesClassName"], &status["currentVolumeAttributesClassName"]);
        let (modification, source) =
            (&status["modifyVolumeStatus"]["status"], &spec["dataSourceRef"]["name"]);
        let is_bound = status["phase"] == "Bound";
        self.asked = phrase(&[
            ("", request),
            ("StorageClass ", &spec["storageClassName"]),
            ("attributes class ", class),
            ("a copy of ", if is_bound { &Value::Null } else { source }),
        ]);
        self.stands = phrase(&[
            ("", &status["phase"]),
            ("", capacity),
            ("attributes class ", current),
            ("resize ", &status["allocatedResourceStatuses"]["storage"]),
            ("modify ", modification),
        ]);
        let size = |size| text(size).parse::<Quantity>().ok();
        self.is_done = is_bound && size(capacity) >= size(request) && text(class) == text(current);
        self.volume = cluster_wide(Kind::Volume, &spec["volumeName"]);
        for condition in items(&status["conditions"]) {
            let reason = text(&condition["type"]);
            if ERROR_CONDITIONS.contains(&reason) {
                let at =
                    time(&condition["lastProbeTime"]).max(time(&condition["lastTransitionTime"]));
                self.fail(reason, &condition["message"], at);
            }
        }
        if is_bound {
            // The survey has kept when each writer last changed the spec.
            let edits = items(&metadata["managedFields"]).iter().filter_map(time);
            self.since = edits.fold(self.since, Ord::max);
        }

        let annotation = |name| text(&metadata["annotations"][name]);
        let old_style = metadata["annotations"]["volume.beta.kubernetes.io/storage-class"].as_str();
        let class_name = old_style.unwrap_or(text(&spec["storageClassName"]));
        let class = survey.find(Kind::StorageClass, &Key::cluster_wide(class_name));
        let volume = self.volume.as_ref().and_then(|volume| survey.find(Kind::Volume, &volume.key));
        let provisioner = class.map_or("", |class| text(&class["provisioner"]));
        let drivers = [
            volume.map_or("", driver_of),
            annotation("volume.kubernetes.io/storage-provisioner"),
            provisioner,
        ];
        self.driver = drivers.into_iter().find(|name| !name.is_empty()).unwrap_or_default().into();
        let waits = class.is_some_and(|class| class["volumeBindingMode"] == "WaitForFirstConsumer");
        self.hold = Some(match () {
            _ if status["phase"] == "Lost" => Hold::Lost,
            _ if !is_bound && self.volume.is_some() => Hold::Binder,
            _ if !is_bound && class_name.is_empty() => Hold::NoClass,
            _ if !is_bound && class.is_none() => Hold::MissingClass(class_name.into()),
            _ if !is_bound
                && waits
                && annotation("volume.kubernetes.io/selected-node").is_empty() =>
            {
                Hold::FirstConsumer
            }
            _ if !is_csi(&self.driver) => Hold::Foreign(self.driver.clone()),
            _ => Hold::Binder,
        });
    }

    fn read_volume(&mut self, volume: &Value) {
        let (spec, status) = (&volume["spec"], &volume["status"]);
        let (claim, policy) = (&spec["claimRef"], &spec["persistentVolumeReclaimPolicy"]);
        self.driver = driver_of(volume).into();
        self.volume = Some(self.subject.clone());
        self.owner = claim.is_object().then(|| Ref::new(Kind::Claim, &key_of(claim)));
        self.stands =
            phrase(&[("", &status["phase"]), ("claim ", &claim["name"]), ("", &status["message"])]);
        self.is_done =
            status["phase"] != "Failed" && (status["phase"] != "Released" || policy == "Retain");
        self.asked = match self.is_done {
            true => phrase(&[("", &spec["capacity"]["storage"]), ("reclaim policy ", policy)]),
            false => format!("its reclaim policy, {}, now that its claim is gone", text(policy)),
        };
        self.since = time(&status["lastPhaseTransitionTime"]).unwrap_or(self.since);
        self.hold = (!is_csi(&self.driver)).then(|| Hold::Foreign(self.driver.clone()));
    }

    fn read_attachment(&mut self, spec: &Value, status: &Value) {
        let volume = &spec["source"]["persistentVolumeName"];
        self.driver = text(&spec["attacher"]).into();
        self.volume = cluster_wide(Kind::Volume, volume);
        self.asked = phrase(&[("volume ", volume), ("on the node ", &spec["nodeName"])]);
        self.is_done = status["attached"] == true;
        let state = if self.is_done { "attached" } else { "not attached" };
        self.stands = format!("{state} to {}", text(&spec["nodeName"]));
        for field in ["attachError", "detachError"] {
            self.fail(field, &status[field]["message"], time(&status[field]["time"]));
        }
    }

    /// A snapshot or its content.
    fn read_snapshot(&mut self, spec: &Value, status: &Value, survey: &Survey) {
        let (source, owner) = (&spec["source"], &spec["volumeSnapshotRef"]);
        let content = &status["boundVolumeSnapshotContentName"];
        self.content = cluster_wide(Kind::SnapshotContent, content);
        self.owner = owner.is_object().then(|| Ref::new(Kind::Snapshot, &key_of(owner)));
        let bound =
            self.content.as_ref().and_then(|content| survey.find(content.kind, &content.key));
        self.driver = text(&bound.map_or(spec, |content| &content["spec"])["driver"]).into();
        self.asked = phrase(&[
            ("a snapshot of the claim ", &source["persistentVolumeClaimName"]),
            ("a snapshot of the volume ", &source["volumeHandle"]),
            ("the existing content ", &source["volumeSnapshotContentName"]),
            ("the existing snapshot ", &source["snapshotHandle"]),
            ("class ", &spec["volumeSnapshotClassName"]),
        ]);
        self.is_done = status["readyToUse"] == true;
        let state = Value::from(if self.is_done { "ready" } else { "not ready" });
        self.stands =
            phrase(&[("", &state), ("content ", content), ("handle ", &status["snapshotHandle"])]);
        self.fail("error", &status["error"]["message"], time(&status["error"]["time"]));
    }

    fn hear(&mut self, events: &[&Value]) {
        for event in events {
            let times = [
                &event["lastTimestamp"],
                &event["series"]["lastObservedTime"],
                &event["eventTime"],
            ];
            let at = times.into_iter().filter_map(time).max();
            self.is_announced |= event["reason"] == "Provisioning";
            // An older warning is about something that was asked for earlier.
            if event["type"] == "Warning" && at >= Some(self.since) {
                self.fail(text(&event["reason"]), &event["message"], at);
            }
        }
        self.failures.sort_by_key(|failure| std::cmp::Reverse(failure.time));
    }

    fn fail(&mut self, reason: &str, message: &Value, time: Option<Timestamp>) {
        let time = time.unwrap_or(self.since);
        self.failures.extend(message.as_str().map(|message| Failure {
            reason: reason.into(),
            message: message.into(),
            time,
        }));
    }
}

/// A CSI driver's name has no slash. Built-in plugins and most other provisioners have one.
pub fn is_csi(driver: &str) -> bool {
    !driver.is_empty() && !driver.contains('/')
}

fn driver_of(volume: &Value) -> &str {
    let migrated = &volume["metadata"]["annotations"]["pv.kubernetes.io/migrated-to"];
    volume["spec"]["csi"]["driver"].as_str().unwrap_or(text(migrated))
}

fn cluster_wide(kind: Kind, name: &Value) -> Option<Ref> {
    name.as_str()
        .filter(|name| !name.is_empty())
        .map(|name| Ref::new(kind, &Key::cluster_wide(name)))
}

fn time(value: &Value) -> Option<Timestamp> {
    text(value).parse().ok()
}

/// The values that are set, each after its label.
fn phrase(parts: &[(&str, &Value)]) -> String {
    let set = parts.iter().filter(|(_, value)| !text(value).is_empty());
    set.map(|(label, value)| format!("{label}{}", text(value))).collect::<Vec<_>>().join(", ")
}
