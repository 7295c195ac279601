//! People who create, change, copy, attach and delete volumes without waiting for results.

use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use outrigger_core::{
    quantity::Quantity,
    views::{Kind, Order},
};
use outrigger_testkit::{Site, merge};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    cluster::{LATE, NODES, Object, Objects, PLAIN, RETAINING, SNAPSHOT_CLASS, TIERS, collection},
    ledger::{Ledger, iops_annotation},
};

const MI: i64 = 1 << 20;
/// Of each kind, not counting those that are being deleted.
const MAX_OBJECTS: usize = 20;
const MAX_GROUPS: usize = 3;
const ACTIONS_PER_LOOK: usize = 3;
const PAUSE: Duration = Duration::from_millis(300);

pub struct Users<'a> {
    pub ledger: Ledger,
    site: &'a Site,
    rng: Rng,
    /// No name is used twice.
    serial: u32,
    takes_groups: bool,
    have_left: bool,
}

impl<'a> Users<'a> {
    pub fn new(site: &'a Site, rng: Rng, takes_groups: bool) -> Self {
        Self { ledger: Ledger::default(), site, rng, serial: 0, takes_groups, have_left: false }
    }

    /// A request that fails is not repeated: what was asked for is what the objects show.
    pub async fn work_until(&mut self, end: Instant) {
        while Instant::now() < end {
            if let Ok(objects) = self.look().await {
                let mut busy = Vec::new();
                for _ in 0..ACTIONS_PER_LOOK {
                    _ = self.act(&objects, &mut busy).await;
                }
            }
            sleep(PAUSE).await;
        }
    }

    pub fn leave(&mut self) {
        self.have_left = true;
    }

    /// Reads the cluster, checks the data, and deletes what has been given up.
    pub async fn look(&mut self) -> Result<Objects> {
        let objects = Objects::read(self.site).await?;
        self.ledger.audit(&objects, &self.site.driver);
        for object in objects.requests().filter(|object| !object.is_deleting()) {
            if self.have_left || self.ledger.is_given_up(object) {
                self.ledger.give_up(object);
                _ = self.site.api.delete(&self.path(object)).await;
            }
        }
        Ok(objects)
    }

    /// `busy` has the objects that have been acted on since the look, and so may have changed.
    async fn act<'o>(&mut self, objects: &'o Objects, busy: &mut Vec<&'o str>) -> Result<()> {
        let kept = |kind| objects.of(kind).filter(|object| !self.ledger.is_given_up(object));
        let has_room = |kind| kept(kind).count() < MAX_OBJECTS;
        let (may_claim, may_snapshot) = (has_room(Kind::Claim), has_room(Kind::Snapshot));
        let may_group = self.takes_groups && kept(Kind::Group).count() < MAX_GROUPS;
        let choices = [Kind::Claim, Kind::Claim, Kind::Snapshot, Kind::Group, Kind::Attachment]
            .map(|kind| {
                kept(kind).filter(|object| !busy.contains(&object.name())).collect::<Vec<_>>()
            });
        let [claim, partner, snapshot, group, attachment] =
            choices.map(|objects| self.rng.choice(objects));
        busy.extend(claim.map(Object::name));
        let [bound, ready] = [claim, snapshot].map(|chosen| chosen.filter(|o| o.is_usable()));
        // A copy must be as large as its source's request, for as long as it waits.
        let is_being_cloned = |source: &Object| {
            objects.of(Kind::Claim).any(|o| o.source() == Some(source.name()) && !o.is_usable())
        };
        // Nothing protects a claim while its group is being taken.
        let is_being_grouped = |claim: &Object| {
            let unready = objects.of(Kind::Group).filter(|group| !group.is_usable());
            unready.flat_map(|group| objects.members(group)).any(|o| o.name() == claim.name())
        };
        match (self.rng.u32(0..106), bound, ready) {
            (0..14, ..) if may_claim => self.create_claim(MI, None).await,
            (14..20, Some(source), _) if may_claim => {
                self.create_claim(source.request(), Some(source)).await
            }
            (20..28, _, Some(source)) if may_claim => {
                self.create_claim(source.bytes("/status/restoreSize"), Some(source)).await
            }
            (28..52, Some(claim), _) if !is_being_cloned(claim) => self.edit(claim).await,
            (52..62, Some(claim), _) if may_snapshot => {
                let name = self.new_name("snapshot");
                self.site.snapshot(&name, claim.name(), SNAPSHOT_CLASS).await.map(drop)
            }
            (62..74, Some(claim), _) => self.attach(claim).await,
            (100..103, Some(claim), _) if may_group => {
                let claims =
                    Vec::from_iter(partner.filter(|o| o.is_usable()).into_iter().chain([claim]));
                busy.extend(claims.iter().map(|claim| claim.name()));
                self.group(&claims).await
            }
            (roll, ..) => {
                let unwanted = match roll {
                    74..88 => claim.filter(|claim| !is_being_grouped(claim)),
                    88..95 => snapshot,
                    95..100 => attachment,
                    103.. => group,
                    _ => None,
                };
                unwanted.into_iter().for_each(|object| self.ledger.give_up(object));
                Ok(())
            }
        }
    }

    async fn create_claim(&mut self, bytes: i64, source: Option<&Object>) -> Result<()> {
        let (class, node) = match self.rng.u32(0..20) {
            0 => (RETAINING, None),
            1..8 => (LATE, Some(self.node())),
            _ => (PLAIN, None),
        };
        let annotations = node.map(|node| json!({Order::SELECTED_NODE[0]: node}));
        let source = source.map(|source| {
            let resource = source.kind.resource();
            let group = Some(resource.group).filter(|group| !group.is_empty());
            json!({"apiGroup": group, "kind": resource.kind, "name": source.name()})
        });
        let tier = self.rng.bool().then(|| self.tier());
        let claim = json!({
            "metadata": {"name": self.new_name("claim"), "annotations": annotations},
            "spec": {
                "accessModes": ["ReadWriteMany"],
                "storageClassName": class,
                "volumeAttributesClassName": tier,
                "dataSource": source,
            },
        });
        self.create(Kind::Claim, merge(claim, sized(bytes))).await
    }

    /// A claim that was created with a class is modified by class, and any other by annotation.
    async fn edit(&mut self, claim: &Object) -> Result<()> {
        let size = sized(claim.request() + MI);
        let attributes = match claim.text("/spec/volumeAttributesClassName") {
            "" => {
                let iops = self.new_name("iops");
                json!({"metadata": {"annotations": {iops_annotation(&self.site.driver): iops}}})
            }
            _ => json!({"spec": {"volumeAttributesClassName": self.tier()}}),
        };
        let patch = match self.rng.u32(0..3) {
            0 => size,
            1 => attributes,
            _ => merge(size, attributes),
        };
        self.site.edit(claim.name(), patch).await.map(drop)
    }

    /// As with kube-controller-manager, the name returns when a volume returns to a node.
    async fn attach(&mut self, claim: &Object) -> Result<()> {
        let (volume, node) = (claim.text("/spec/volumeName"), self.node());
        let attachment = json!({
            "metadata": {"name": format!("{volume}-{node}")},
            "spec": {
                "attacher": self.site.driver.name(),
                "nodeName": node,
                "source": {"persistentVolumeName": volume},
            },
        });
        self.create(Kind::Attachment, attachment).await
    }

    async fn group(&mut self, claims: &[&Object]) -> Result<()> {
        let name = self.new_name("group");
        let label = json!({&name: "member"});
        for claim in claims {
            self.site.edit(claim.name(), json!({"metadata": {"labels": label}})).await?;
        }
        let spec = json!({
            "source": {"selector": {"matchLabels": label}},
            "volumeGroupSnapshotClassName": self.site.own(SNAPSHOT_CLASS),
        });
        self.site.create_custom(Kind::Group, &name, json!({"spec": spec})).await.map(drop)
    }

    async fn create(&self, kind: Kind, object: Value) -> Result<()> {
        self.site.api.create(&collection(self.site, kind), object).await.map(drop)
    }

    fn path(&self, object: &Object) -> String {
        format!("{}/{}", collection(self.site, object.kind), object.name())
    }

    fn node(&mut self) -> String {
        self.site.own(NODES[self.rng.usize(..NODES.len())])
    }

    fn tier(&mut self) -> String {
        self.site.own(TIERS[self.rng.usize(..TIERS.len())])
    }

    fn new_name(&mut self, stem: &str) -> String {
        self.serial += 1;
        format!("{stem}-{}", self.serial)
    }
}

fn sized(bytes: i64) -> Value {
    json!({"spec": {"resources": {"requests": {"storage": Quantity::from_bytes(bytes)}}}})
}
