//! Checks that a claim may be filled from the snapshot or the claim that it names.

use super::{
    Provisioner,
    case::Case,
    protection::{CLONE_FINALIZER, is_going},
};
use crate::{
    api::Extent,
    csi::{Capability, ContentSource},
    engine::{Context, Plan, Reason},
    views::{
        Claim, Key, Kind, Origin, Phase, Plugin, Ref, ReferenceGrant, Volume,
        snapshot::{Snapshot, SnapshotContent, names},
    },
};

/// A handle, or what is wrong with the source.
type Verdict = Result<String, String>;

impl Provisioner {
    pub(super) fn source(
        &self,
        case: &mut Case,
        cx: &mut Context,
    ) -> Plan<Option<(Key, ContentSource)>> {
        let (source, capability) = match &case.order.origin {
            None => return Ok(None),
            Some(Origin::Snapshot(key)) => (Ref::new(Kind::Snapshot, key), Capability::Snapshot),
            Some(Origin::Claim(key)) => (Ref::new(Kind::Claim, key), Capability::Clone),
            Some(Origin::Other { group, kind }) => {
                let message = format!("spec.dataSource: a {kind} is not in the apiGroup {group:?}");
                return Err(case.refuse(Reason::Invalid, &message, cx));
            }
        };
        let obstacle = match case.class.plugin {
            Some(plugin) if plugin != Plugin::Portworx => {
                Some("cannot fill a volume of an in-tree class")
            }
            _ if !cx.driver.can(capability) => Some("is of a kind that the driver cannot copy"),
            _ => self.obstacle_between_namespaces(&source, case.claim, cx)?,
        };
        let about = |fault: &str| format!("spec.dataSource: the {source} {fault}");
        if let Some(fault) = obstacle {
            return Err(case.refuse(Reason::Source, &about(fault), cx));
        }
        let content = if source.kind == Kind::Snapshot {
            let handle = self.snapshot_handle(&source.key, case, cx)?;
            ContentSource::Snapshot(handle.map_err(|fault| {
                cx.follow(Kind::Snapshot, &source.key);
                case.look_again(Reason::Source, &about(&fault), cx)
            })?)
        } else {
            let handle = volume_handle(&source.key, case, cx)?;
            ContentSource::Volume(
                handle.map_err(|fault| case.refuse(Reason::Source, &about(&fault), cx))?,
            )
        };
        Ok(Some((source.key, content)))
    }

    fn obstacle_between_namespaces(
        &self,
        source: &Ref,
        claim: &Claim,
        cx: &mut Context,
    ) -> Plan<Option<&'static str>> {
        let [theirs, ours] =
            [&source.key, &claim.meta.key].map(|key| key.namespace().unwrap_or_default());
        if theirs == ours {
            return Ok(None);
        }
        if !self.options.cross_namespace {
            return Ok(Some(
                "is in another namespace, which needs the gate CrossNamespaceVolumeDataSource",
            ));
        }
        let mut grants = cx.all_in::<ReferenceGrant>(Extent::Namespace(theirs.into()))?;
        let Some(grant) = grants.find(|grant| grant.allows(ours, source)) else {
            return Ok(Some("is not opened to this namespace by a ReferenceGrant"));
        };
        cx.confirm(Kind::ReferenceGrant, &grant.meta.key)?;
        Ok(None)
    }

    /// Read live, because upstream's roles cannot watch contents.
    fn snapshot_handle(&self, key: &Key, case: &Case, cx: &Context) -> Plan<Verdict> {
        let fault = |fault: &str| Ok(Err(fault.into()));
        let Some(snapshot) = cx.read::<Snapshot>(key)? else { return fault("does not exist") };
        if is_going(&snapshot.meta, names::RESTORE_FINALIZER) {
            return fault("is being deleted");
        }
        let Some(content) = snapshot.status.content.as_ref().filter(|_| snapshot.status.is_ready())
        else {
            return fault("is not ready to use");
        };
        if let Some(size) = snapshot.status.size.filter(|size| *size > case.claim.request) {
            return fault(&format!("needs {size}, more than spec.resources.requests.storage"));
        }
        let content = cx.read::<SnapshotContent>(content)?;
        let Some(content) = content.filter(|content| content.is_bound_to(&snapshot)) else {
            return fault("has no content that points back at it");
        };
        if *content.driver != *cx.driver.name {
            return fault(&format!("belongs to the driver {}", content.driver));
        }
        let converts =
            content.volume_mode.is_some_and(|mode| (mode == "Block") != case.order.is_block);
        let may_convert = matches!(
            content.allow_mode_change.as_deref(),
            Some("1" | "t" | "T" | "true" | "TRUE" | "True")
        );
        if converts && self.options.guards_volume_mode && !may_convert {
            let needed = names::ALLOW_MODE_CHANGE;
            return fault(&format!(
                "has another volumeMode, and its content lacks the annotation {needed}=true"
            ));
        }
        Ok(content.status.handle.ok_or("has a content without a handle".into()))
    }
}

fn volume_handle(key: &Key, case: &Case, cx: &mut Context) -> Plan<Verdict> {
    let fault = |fault: &str| Ok(Err(fault.into()));
    let Some(claim) = cx.get::<Claim>(key)? else { return fault("does not exist") };
    if is_going(&claim.meta, CLONE_FINALIZER) {
        return fault("is being deleted");
    }
    if claim.request > case.claim.request {
        return fault(&format!(
            "asks for {}, more than spec.resources.requests.storage",
            claim.request
        ));
    }
    let Some(key) = &claim.bound_to else { return fault("is not bound") };
    let Some(volume) = cx.get::<Volume>(key)? else { return fault("has no volume") };
    let Some(ours) = volume.ours.as_ref().filter(|ours| !ours.migrated) else {
        return fault("has a volume of another driver, or an in-tree one");
    };
    if !ours.is_bound_to(claim) || ours.phase != Phase::Bound {
        return fault("is not bound");
    }
    // The volume may have passed to a claim whose data this one must not get.
    cx.confirm(Kind::Volume, key)?;
    Ok(match &ours.source {
        Ok(source) if source.is_block() == case.order.is_block => Ok(source.handle.clone()),
        Ok(_) => Err("has another volumeMode".into()),
        Err(cause) => Err(format!("has an unusable volume: {cause}")),
    })
}
