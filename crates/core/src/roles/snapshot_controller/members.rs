//! The snapshots that stand for the parts of a group.
//!
//! The group's plan creates each member, and the member's own plan gives it a content.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Options, ROLE, event, finalizers, order};
use crate::{
    engine::{Context, Plan, Reason, Step, Tone},
    views::{
        Key, Kind, Ref, Volume,
        snapshot::{
            ContentStatus, Form, Group, GroupContent, Member, Snapshot, SnapshotContent, Target,
            names,
        },
    },
};

const PREFIX: &str = "snapshot-";

/// Upstream's name, so that either controller finds what the other has made.
fn key(group: &Snapshot, member: &Member) -> Key {
    let hash = Sha256::digest([&*group.meta.uid, &member.volume_handle].concat());
    let hex: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
    Key::new(group.meta.key.namespace().unwrap_or_default(), &[PREFIX, &hex].concat())
}

pub fn content_key(member: &Snapshot) -> Key {
    let hash = member.meta.key.name().trim_start_matches(PREFIX);
    Key::cluster_wide(&format!("{}-{hash}", Form::Single.names().content_prefix))
}

/// The snapshots that a group owns. A single snapshot has none.
pub fn of<'a>(
    group: &Snapshot,
    content: Option<&SnapshotContent>,
    cx: &mut Context<'a>,
) -> Plan<Vec<&'a Snapshot>> {
    if group.form == Form::Single {
        return Ok(Vec::new());
    }
    let is_owned =
        |member: &Snapshot| member.owner.as_ref().is_some_and(|(_, uid)| *uid == group.meta.uid);
    let mut members = cx.referrers::<Snapshot>(Ref::new(Kind::Group, &group.meta.key))?;
    members.retain(|member| is_owned(member));
    // The watch may not have shown those that another leader made, and one may be in use.
    if content.is_none_or(|content| members.len() < content.status.members.len()) {
        for live in cx.list::<Snapshot>(group.meta.key.namespace().unwrap_or_default())? {
            if is_owned(&live) && cx.peek::<Snapshot>(&live.meta.key).is_none() {
                cx.confirm(Kind::Snapshot, &live.meta.key)?;
            }
        }
    }
    Ok(members)
}

/// Tells whether all of them are ready.
pub fn create_all(group: &Snapshot, content: &SnapshotContent, cx: &mut Context) -> Plan<bool> {
    let mut is_whole = true;
    let members = content.status.members.iter().filter(|member| !member.volume_handle.is_empty());
    for member in members.filter(|_| !content.is_pre_provisioned()) {
        let key = key(group, member);
        let Some(snapshot) = cx.get::<Snapshot>(&key)? else {
            let claim = volume(content, member, cx)?.and_then(|volume| volume.claim.as_ref());
            let mut finalizers = finalizers(Form::Single, content.is_disposable);
            finalizers.push(names::MEMBER_FINALIZER);
            let snapshot = json!({
                "metadata": {"finalizers": finalizers, "ownerReferences": [order::reference(group)]},
                "spec": {"source": {
                    "persistentVolumeClaimName": claim.map_or("", |(claim, _)| claim.name()),
                }},
            });
            cx.confirm(Kind::Group, &group.meta.key)?;
            cx.act_as(ROLE, "GroupSnapshotStatusUpdateFailed");
            return Err(cx.create(Kind::Snapshot, &key, snapshot));
        };
        is_whole &= snapshot.status.is_ready() || snapshot.meta.is_deleting;
    }
    Ok(is_whole)
}

/// The content to create for a member.
pub fn content(options: &Options, snapshot: &Snapshot, cx: &mut Context) -> Plan<Value> {
    let (whole, member) = entry(options, snapshot, cx)?.ok_or(Reason::Group)?;
    // The Secret's templates were resolved for the group, whose tokens a member does not have.
    let secret = whole.secret.as_ref().ok().and_then(Option::as_ref);
    let mut content = order::content(snapshot, &whole.driver, whole.is_disposable, secret);
    content["metadata"]["annotations"][names::GROUP_HANDLE] = json!(whole.status.handle);
    content["spec"]["source"]["volumeHandle"] = json!(member.volume_handle);
    if let Some(volume) = volume(whole, member, cx)? {
        content["spec"]["sourceVolumeMode"] = volume.volume_mode().into();
    }
    Ok(content)
}

/// Gives a member's content the status that the group's content lists for it.
pub fn fill(
    options: &Options,
    snapshot: &Snapshot,
    content: &SnapshotContent,
    cx: &mut Context,
) -> Plan {
    let Some((whole, member)) = entry(options, snapshot, cx)? else {
        return content.status.handle.as_ref().map(drop).ok_or(Reason::Group.into());
    };
    if content.status.handle.is_some() && !member.ready_to_use {
        return Ok(());
    }
    let mut status = content.status.clone();
    status.advance(&ContentStatus {
        handle: Some(member.snapshot_handle.clone()),
        created: Some(member.creation_time),
        bytes: member.restore_size,
        ready: Some(member.ready_to_use),
        group: whole.status.handle.clone(),
        ..ContentStatus::default()
    });
    cx.patch_status(Kind::SnapshotContent, &content.meta, content.status_patch(&status))
}

/// The group that the driver says a snapshot is part of.
pub fn group_of(
    options: &Options,
    snapshot: &Snapshot,
    content: &SnapshotContent,
    cx: &mut Context,
) -> Plan<Option<Key>> {
    let Some(handle) = &content.status.group else { return Ok(None) };
    if let Some((owner, _)) = &snapshot.owner {
        return Ok(Some(owner.clone()));
    }
    if !options.groups {
        let message =
            format!("It is part of the group snapshot {handle}, but groups are turned off");
        cx.warn(event(snapshot, Tone::Warning, ROLE.failure_reason(), message));
        return Ok(None);
    }
    let link = SnapshotContent::group_link(&content.driver, handle);
    let groups = unless_unavailable(cx.referrers::<GroupContent>(link))?.into_iter();
    let mut keys = groups.map(|whole| whole.snapshot.clone());
    Ok(keys.find(|key| key.namespace() == snapshot.meta.key.namespace()))
}

/// Makes a pre-provisioned member's group its owner.
pub fn adopt(options: &Options, snapshot: &Snapshot, cx: &mut Context) -> Plan {
    let is_orphan = options.groups && snapshot.is_pre_provisioned() && snapshot.owner.is_none();
    let Some(key) = snapshot.status.group.as_ref().filter(|_| is_orphan) else { return Ok(()) };
    let group = unless_unavailable(cx.get::<Group>(key))?;
    let Some(group) = group.filter(|group| !group.meta.is_deleting) else { return Ok(()) };
    let whole = cx.read_whole(Kind::Snapshot, &snapshot.meta.key)?.unwrap_or_default();
    let mut owners = whole["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default();
    owners.push(order::reference(group));
    cx.patch(Kind::Snapshot, &snapshot.meta, Some(json!({"metadata": {"ownerReferences": owners}})))
}

/// The group that a snapshot is part of, unless that is gone.
pub fn living_group<'a>(
    options: &Options,
    snapshot: &Snapshot,
    cx: &mut Context<'a>,
) -> Plan<Option<&'a Group>> {
    let owner = snapshot.owner.as_ref();
    let key = owner.map(|(key, _)| key).or(snapshot.status.group.as_ref());
    let Some(key) = key.filter(|_| options.groups && cx.may_be_served(Kind::Group)) else {
        return Ok(None);
    };
    let group = cx.get::<Group>(key)?;
    let group = group.filter(|group| owner.is_none_or(|(_, uid)| *uid == group.meta.uid));
    if group.is_none() {
        cx.confirm(Kind::Group, key)?;
    }
    Ok(group)
}

/// The content of a member's group, and what it lists for the member.
fn entry<'a>(
    options: &Options,
    snapshot: &Snapshot,
    cx: &mut Context<'a>,
) -> Plan<Option<(&'a SnapshotContent, &'a Member)>> {
    let Some(group) = living_group(options, snapshot, cx)? else { return Ok(None) };
    let whole = Form::Group.get::<SnapshotContent>(cx, &super::content_key(group))?;
    Ok(whole.filter(|whole| whole.is_bound_to(group) && whole.status.handle.is_some()).and_then(
        |whole| {
            let mut members = whole.status.members.iter();
            Some((whole, members.find(|member| key(group, member) == snapshot.meta.key)?))
        },
    ))
}

/// The volume that a member was taken of, if it is still bound in the group's namespace.
fn volume<'a>(
    whole: &SnapshotContent,
    member: &Member,
    cx: &mut Context<'a>,
) -> Plan<Option<&'a Target>> {
    Ok(cx.all::<Volume>()?.filter_map(|volume| volume.target.as_deref()).find(|target| {
        let namespace = target.claim.as_ref().and_then(|(claim, _)| claim.namespace());
        (&*target.handle, &*target.driver) == (&member.volume_handle, &whole.driver)
            && namespace == whole.snapshot.namespace()
    }))
}

/// Missing group CRDs or permissions must not hold up a single snapshot.
fn unless_unavailable<T: Default>(plan: Plan<T>) -> Plan<T> {
    match plan {
        Err(Step::Wait(wait)) if wait.reason == Reason::Unavailable => Ok(T::default()),
        plan => plan,
    }
}
