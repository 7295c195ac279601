//! No snapshot is leaked, taken twice, or deleted against its policy or under its users.

use std::collections::BTreeSet;

use outrigger_core::{
    csi::{Call, Method, Secrets},
    views::{
        Kind,
        snapshot::{Form, names},
    },
};
use serde_json::Value;

use super::{cloud::Cloud, objects::*};
use crate::{
    Check, World,
    api::{Author, Change, has_finalizer, is_deleting, items},
    ensure,
};

/// What the history says about each handle.
#[derive(Default)]
pub struct Witness {
    /// Its content was being deleted while its policy was `Delete`.
    condemned: BTreeSet<String>,
    /// A delete call has been made for it.
    pub deleted: BTreeSet<String>,
    /// It has had a pre-provisioned content, whose list call may outlive it.
    pub imported: BTreeSet<String>,
    /// It is in the backend without a content, and that is not outrigger's doing.
    excused: BTreeSet<String>,
    /// The UIDs of contents that were created or bound by a request that landed only after their
    /// snapshot was deleted. Nothing can guard against that, so an operator releases them.
    pub late: BTreeSet<String>,
}

impl Witness {
    pub fn check_call(
        &mut self,
        handle: &str,
        call: &Call,
        secrets: &Secrets,
        world: &World,
    ) -> Check {
        use Method::*;
        let (form, is_create) = match call.method() {
            CreateSnapshot => (Form::Single, true),
            CreateGroupSnapshot => (Form::Group, true),
            DeleteSnapshot => (Form::Single, false),
            DeleteGroupSnapshot => (Form::Group, false),
            _ => return Ok(()),
        };
        let names = form.names();
        let mut all = all(&[names.content], world).into_iter();
        let content = all.find(|(_, content)| destined(form, content) == handle);
        let (target, content) = content.ok_or(format!("{handle} has no content"))?;
        ensure!(has_finalizer(&content, names.content_finalizer), "{target} has no finalizer");
        ensure!(
            is_annotated(&content, &format!("{}-name", names.secret))
                == secrets.0.values().any(|v| v == PASSWORD),
            "the call for {target} has the wrong secrets"
        );
        if is_create {
            let is_recorded =
                is_annotated(&content, names.marker) || recorded(form, &content) == handle;
            ensure!(is_recorded, "nothing on {target} records the call");
            ensure!(!is_ready(&content), "{target} is taken again although it is ready");
            let is_again = self.deleted.contains(handle) && !self.late.contains(uid(&content));
            ensure!(!is_again, "{target} is taken again after its deletion");
            return Ok(());
        }
        ensure!(self.condemned.contains(handle), "{target} is deleted against its policy");
        let owner = owner(form, &content, world);
        let is_part = |snapshot: &Value, owner: &Value| {
            let owners = items(&snapshot["metadata"]["ownerReferences"]);
            uid(snapshot) == uid(owner) || owners.iter().any(|other| other["uid"] == uid(owner))
        };
        if let Some(owner) = owner {
            ensure!(is_deleting(&owner), "{target} is deleted under its snapshot");
            for (part, snapshot) in snapshots(world).iter().filter(|(_, s)| is_part(s, &owner)) {
                let is_restoring = has_finalizer(snapshot, names::RESTORE_FINALIZER);
                ensure!(!is_restoring, "{target} is deleted while {part} is being restored");
            }
        }
        self.deleted.insert(handle.into());
        Ok(())
    }

    pub fn check_change(&mut self, change: &Change, cloud: &Cloud, world: &World) -> Check {
        let Change { target, new, .. } = change;
        let message = [&new["message"], &new["status"]["error"]["message"]].map(text).concat();
        ensure!(!message.contains(PASSWORD), "{target} gives away a secret");
        let (form, old) = (Form::of(target.kind), change.old.as_deref().unwrap_or(&Value::Null));
        match target.kind {
            Kind::SnapshotContent | Kind::GroupContent => {
                self.check_content(form, change, old, cloud, world)
            }
            Kind::Snapshot | Kind::Group if change.author != Author::Cluster => {
                let created = &old["status"]["creationTime"];
                ensure!(
                    created.is_null() || *created == new["status"]["creationTime"],
                    "{target} changes its time"
                );
                if change.is_removal {
                    check_members_go_with(new, world)?;
                }
                let is_own = new["spec"]["source"]["volumeSnapshotContentName"].is_null()
                    && new["metadata"]["ownerReferences"].is_null();
                if is_own && is_ready(new) && !is_ready(old) {
                    let cut = cloud.cuts.get(&format!("snapshot-{}", uid(new)));
                    ensure!(
                        cut.is_some_and(|cut| cut.ready_at <= world.now),
                        "{target} is ready too soon"
                    );
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn check_content(
        &mut self,
        form: Form,
        change: &Change,
        old: &Value,
        cloud: &Cloud,
        world: &World,
    ) -> Check {
        let (Change { target, new, .. }, names) = (change, form.names());
        let (handle, is_disposable) =
            (destined(form, new), new["spec"]["deletionPolicy"] == "Delete");
        let [was_bound, is_bound] =
            [old, new].map(|c| !c["spec"][names.ref_field]["uid"].is_null());
        if is_bound && !was_bound && owner(form, new, world).is_none_or(|owner| is_deleting(&owner))
        {
            self.late.insert(uid(new).into());
        }
        let is_ours = change.author != Author::Cluster && is_deleting(new) && !is_deleting(old);
        ensure!(!is_ours || is_disposable, "{target} is deleted although it is to be retained");
        if !new["spec"]["source"]["snapshotHandle"].is_null() {
            self.imported.insert(handle.clone());
        }
        if is_deleting(new) && is_disposable {
            self.condemned.insert(handle.clone());
        }
        if !cloud.cuts.contains_key(&handle) {
            return Ok(());
        }
        let is_unmarked = is_annotated(old, names.marker) && !is_annotated(new, names.marker);
        if is_unmarked && recorded(form, new).is_empty() && !self.excused.contains(&handle) {
            // The driver has disowned a snapshot that it took. Nobody could know better.
            let error = text(&new["status"]["error"]["message"]);
            let is_final =
                ["Internal", "Unknown", "PermissionDenied"].iter().any(|code| error.contains(code));
            let is_hidden = error.contains("ResourceExhausted") && cloud.served.contains(&handle);
            ensure!(is_final || is_hidden, "{target} loses its marker with the outcome open");
            self.excused.insert(handle.clone());
        }
        if change.is_removal {
            let was_protected = has_finalizer(old, names.content_finalizer);
            let is_known = !recorded(form, new).is_empty() || !self.excused.contains(&handle);
            ensure!(!(is_disposable && was_protected && is_known), "{target} leaks {handle}");
            self.excused.insert(handle);
        }
        Ok(())
    }

    /// Every snapshot is ready, unless its user has made that impossible.
    pub fn check_fulfilled(&self, world: &World) -> Check {
        for (target, snapshot) in snapshots(world) {
            let names = Form::of(target.kind).names();
            let class = text(&snapshot["spec"][names.class_field]);
            let error = text(&snapshot["status"]["error"]["message"]);
            let is_hopeless = match snapshot["spec"]["source"]["volumeSnapshotContentName"].as_str()
            {
                Some(name) => world.api.get(&global(names.content, name)).is_none(),
                None => class == BAD_CLASS,
            };
            let is_member = !snapshot["metadata"]["ownerReferences"].is_null();
            let is_done = match () {
                _ if is_deleting(&snapshot) => is_member,
                _ if is_hopeless => !error.is_empty(),
                _ => is_ready(&snapshot) && error.is_empty(),
            };
            ensure!(is_done, "{target} is left as {snapshot}");
            let claim = text(&snapshot["spec"]["source"]["persistentVolumeClaimName"]);
            let is_being_taken = class == BAD_CLASS
                && contents(world)
                    .iter()
                    .any(|(_, content)| content["spec"][names.ref_field]["uid"] == uid(&snapshot));
            let claim = world.api.get(&local(Kind::Claim, claim)).filter(|_| is_being_taken);
            let is_held = claim.is_none_or(|claim| has_finalizer(&claim, names::CLAIM_FINALIZER));
            ensure!(is_held, "{target} does not hold its claim");
        }
        Ok(())
    }

    pub fn check_nothing_is_left(&self, cloud: &Cloud, world: &World) -> Check {
        if let Some((target, object)) = snapshots(world).iter().chain(&contents(world)).next() {
            return Err(format!("{target} is left as {object}"));
        }
        for (target, claim) in all(&[Kind::Claim], world) {
            ensure!(claim["metadata"]["finalizers"].is_null(), "{target} keeps a finalizer");
        }
        for handle in cloud.cuts.keys() {
            ensure!(self.excused.contains(handle), "{handle} is leaked");
        }
        Ok(())
    }
}

/// A member whose create lands after its group's deletion is left to the garbage collector.
fn check_members_go_with(group: &Value, world: &World) -> Check {
    for (member, object) in world.api.list(Kind::Snapshot) {
        let metadata = &object["metadata"];
        let is_owned = items(&metadata["ownerReferences"]).iter().any(|o| o["uid"] == uid(group));
        let is_late =
            text(&metadata["creationTimestamp"]) >= text(&group["metadata"]["deletionTimestamp"]);
        ensure!(!is_owned || is_late || is_deleting(object), "{member} outlives its group");
    }
    Ok(())
}
