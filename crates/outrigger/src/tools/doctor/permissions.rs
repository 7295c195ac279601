//! The least that RBAC must grant each role. What a role watches comes from its own planner.

use std::collections::{BTreeMap, BTreeSet};

use outrigger_core::{
    api::{Permission, Verb, Verb::*},
    csi::{Capability, Driver},
    engine::Needs,
    roles::{Role, provisioner},
    views::{Kind, Kind::*},
};

use crate::cli::Settings;

/// Each permission, and what alone would suffer without it if the role can otherwise work.
pub type Rules = BTreeMap<Permission, Option<&'static str>>;

const WATCH: &[Verb] = &[List, Watch];
const CLASSES: &str = "claims with an attributes class";

/// Adds rules that share a namespace and a purpose.
struct Grant<'a> {
    rules: &'a mut Rules,
    namespace: Option<&'a str>,
    only_for: Option<&'static str>,
}

impl Grant<'_> {
    fn add(&mut self, kind: Kind, status: bool, verbs: &[Verb]) -> &mut Self {
        for &verb in verbs {
            let permission =
                Permission { verb, kind, status, namespace: self.namespace.map(Into::into) };
            let held = self.rules.entry(permission).or_insert(self.only_for);
            *held = held.filter(|_| self.only_for.is_some());
        }
        self
    }

    fn on(&mut self, kind: Kind, verbs: &[Verb]) -> &mut Self {
        self.add(kind, false, verbs)
    }

    /// A write that conflicts is followed by a read.
    fn on_status(&mut self, kind: Kind) -> &mut Self {
        self.add(kind, true, &[Patch]).on(kind, &[Get])
    }

    fn only_for(&mut self, purpose: &'static str) -> Grant<'_> {
        Grant { rules: self.rules, namespace: self.namespace, only_for: Some(purpose) }
    }

    fn within<'b>(&'b mut self, namespace: Option<&'b str>) -> Grant<'b> {
        Grant { rules: self.rules, namespace, only_for: self.only_for }
    }
}

pub fn of(role: Role, needs: &Needs, settings: &Settings, driver: &Driver) -> Rules {
    let mut rules = Rules::new();
    let mut grant = Grant { rules: &mut rules, namespace: None, only_for: None };
    for feed in needs.essential.iter().chain(&needs.optional) {
        match feed.kind {
            AttributesClass => _ = grant.only_for(CLASSES).on(AttributesClass, &[Get, List, Watch]),
            kind => _ = grant.within(feed.namespace()).on(kind, WATCH),
        }
    }
    if role.needs_driver() {
        grant.only_for("classes and volumes that name a Secret").on(Secret, &[Get]);
    }
    if role.sends_events() {
        grant.only_for("events").on(Event, &[Create, Patch]);
    }
    if let Some(election) = settings.elections.get(&role) {
        let mut grant = grant.within(Some(&election.namespace));
        grant.on(Lease, if election.follow { &[Get] } else { &[Get, Create, Update] });
        grant.only_for("a quick hand-over").on(Lease, WATCH);
    }
    match role {
        Role::Resizer | Role::Modifier => {
            grant.on_status(Claim).on(Volume, &[Get, Patch]);
            if role == Role::Resizer && settings.resizer.options.waits_for_pods {
                grant.only_for("volumes that can only grow offline").on(Pod, WATCH);
            }
        }
        Role::Attacher => {
            grant.on_status(Attachment).on(Attachment, &[Patch]).on(Volume, &[Get, Patch]);
            if driver.can(Capability::Publish) {
                grant.on(CsiNode, &[Get]);
            }
        }
        Role::Snapshotter => {
            for (content, class) in [(SnapshotContent, SnapshotClass), (GroupContent, GroupClass)] {
                if needs.subjects.contains(&content) {
                    grant.on_status(content).on(content, &[Patch]).on(class, &[Get]);
                }
            }
        }
        Role::SnapshotController => snapshot_controller(&mut grant, needs),
        Role::Provisioner => {
            settings.provisioner.iter().for_each(|options| provisioner(&mut grant, options, driver))
        }
    }
    rules
}

fn snapshot_controller(grant: &mut Grant, needs: &Needs) {
    grant.on(Claim, &[Get, Update]).on(Volume, &[Get]);
    for (snapshot, content, class) in
        [(Snapshot, SnapshotContent, SnapshotClass), (Group, GroupContent, GroupClass)]
    {
        if needs.subjects.contains(&snapshot) {
            grant.on_status(snapshot).on(snapshot, &[Patch]).on(class, &[Get]);
            grant.on(content, &[Get, Create, Patch, Delete]);
        }
    }
    if needs.subjects.contains(&Group) {
        grant.on(Snapshot, &[Create, Delete]).on_status(SnapshotContent);
    }
}

fn provisioner(grant: &mut Grant, options: &provisioner::Options, driver: &Driver) {
    grant.on(Claim, &[Get, Update]).on(Volume, &[Get, Create, Patch, Delete]);
    grant.within(Some(&options.namespace)).on(Lease, &[Get, Create, Update]);
    if options.topology && driver.can(Capability::Topology) && options.node.is_none() {
        grant.on(CsiNode, &[Get]);
    }
    if options.attributes_classes && driver.can(Capability::Modify) {
        grant.only_for(CLASSES).on(AttributesClass, &[Get]);
    }
    if driver.can(Capability::Snapshot) {
        grant.only_for("restoring snapshots").on(Snapshot, &[Get]).on(SnapshotContent, &[Get]);
        grant
            .only_for("protecting a snapshot during a restore")
            .on(Snapshot, &[List, Watch, Update]);
    }
    if options.cross_namespace {
        grant.on(ReferenceGrant, &[Get, List, Watch]);
    }
    if let Some(capacity) = &options.capacity {
        let mut grant = grant.within(Some(&capacity.namespace));
        grant.on(Capacity, &[Get, Create, Patch, Delete]);
        // The owner itself is not read, only what lies below it.
        let reads = capacity.owner.as_ref().map_or(0, |(_, levels)| *levels.max(&1) as usize);
        for kind in [Pod, ReplicaSet, Deployment].into_iter().take(reads) {
            grant.on(kind, &[Get]);
        }
    }
}

/// The rules as YAML, under the kind of role that they belong in.
pub fn to_yaml<'a>(permissions: impl Iterator<Item = &'a Permission>) -> String {
    let mut roles = BTreeMap::<_, BTreeMap<_, BTreeSet<&str>>>::new();
    for permission in permissions {
        let rules = roles.entry((permission.kind == Secret, &permission.namespace)).or_default();
        let resource = (permission.kind.resource().group, resource(permission));
        rules.entry(resource).or_default().insert(permission.verb.into());
    }
    let mut yaml = String::new();
    for ((is_secret, namespace), rules) in roles {
        yaml += &match namespace {
            _ if is_secret => {
                "# Only if a Secret is named, and best in a Role in its namespace:\n".into()
            }
            Some(namespace) => format!("# In a Role in the namespace {namespace}:\n"),
            None => "# In a ClusterRole:\n".into(),
        };
        for ((group, resource), verbs) in rules {
            let verbs = Vec::from_iter(verbs).join(", ");
            yaml += &format!(
                "- {{apiGroups: ['{group}'], resources: [{resource}], verbs: [{verbs}]}}\n"
            );
        }
    }
    yaml
}

pub fn resource(permission: &Permission) -> String {
    let status = if permission.status { "/status" } else { "" };
    format!("{}{status}", permission.kind.resource().plural)
}
