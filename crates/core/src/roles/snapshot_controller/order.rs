//! Decides what content a dynamic snapshot gets: its volumes, its class and its Secret.

use serde_json::{Value, json};

use super::{
    Options, dynamic_key,
    fault::{Attempt, Cause, Stop},
};
use crate::{
    engine::{Context, Plan, RECHECK, Reason, Step},
    roles::template::Tokens,
    views::{
        Claim, Key, Kind, Node, Selector, Volume,
        snapshot::{Form, Snapshot, SnapshotClass, Target, names},
    },
};

pub struct Order<'a> {
    pub class: &'a SnapshotClass,
    targets: Vec<&'a Target>,
    secret: Option<Key>,
}

impl<'a> Order<'a> {
    pub fn for_claim(snapshot: &Snapshot, key: &Key, cx: &mut Context<'a>) -> Attempt<Self> {
        let fault = match cx.get::<Claim>(key)? {
            None => "does not exist",
            // It can no longer be given the finalizer.
            Some(claim)
                if claim.meta.is_deleting && !claim.meta.has_finalizer(names::CLAIM_FINALIZER) =>
            {
                "is being deleted"
            }
            Some(claim) => return Self::new(snapshot, [claim], cx),
        };
        Err(Cause::Claim.blame(Kind::Claim, key, fault))
    }

    /// The cache only tells when to look. It could lack a claim, and the choice is final.
    pub fn for_selector(
        group: &Snapshot,
        selector: &Selector,
        cx: &mut Context<'a>,
    ) -> Attempt<Self> {
        if let Some(defect) = selector.defect() {
            return Err(Cause::Invalid.because(format!("spec.source is invalid: {defect}")));
        }
        let namespace = group.meta.key.namespace().unwrap_or_default();
        let is_chosen = |claim: &&Claim| selector.matches(&claim.labels);
        let foreseen = match Self::new(
            group,
            cx.all_of_namespace::<Claim>(namespace)?.filter(is_chosen),
            cx,
        ) {
            Ok(_) => None,
            Err(Stop::Fault(fault)) if !fault.is_shown_on(group) => Some(fault),
            Err(stop) => return Err(stop),
        };
        let live = cx.list::<Claim>(namespace)?;
        match Self::new(group, live.iter().filter(is_chosen), cx) {
            // Either may be the older, and if it is the list, no change will wake the group.
            Err(Stop::Fault(fault)) if foreseen.as_ref() != Some(&fault) => {
                Err(Step::Wait(Reason::Syncing.until(cx.now.instant + RECHECK)).into())
            }
            order => order,
        }
    }

    fn new<'c>(
        snapshot: &Snapshot,
        claims: impl IntoIterator<Item = &'c Claim>,
        cx: &mut Context<'a>,
    ) -> Attempt<Self> {
        let targets: Vec<_> =
            claims.into_iter().map(|claim| target(claim, cx)).collect::<Attempt<_>>()?;
        let first =
            targets.first().ok_or_else(|| Cause::Claim.because("No claim matches the selector"))?;
        let class = class(snapshot, &first.driver, cx)?;
        let (names, key) = (snapshot.form.names(), &class.meta.key);
        if let Some(Target { driver, handle, .. }) =
            targets.iter().find(|t| *t.driver != class.driver)
        {
            let fault = format!("is for {}, but the volume {handle} is {driver}'s", class.driver);
            return Err(Cause::ForeignClass.blame(names.class, key, &fault));
        }

        let [content, namespace, name] =
            ["content.name", ".namespace", ".name"].map(|token| [names.stem, token].concat());
        let content_key = dynamic_key(snapshot);
        let tokens = Tokens {
            anywhere: &[
                (&content, content_key.name()),
                (&namespace, snapshot.meta.key.namespace().unwrap_or_default()),
            ],
            in_name: &|token| (token == name).then(|| snapshot.meta.key.name().into()),
        };
        let secret = tokens.secret(&class.parameters, names.secret_stem).map_err(|cause| {
            Cause::SecretTemplate.blame(names.class, key, &format!("names no Secret: {cause}"))
        })?;
        Ok(Self { class, targets, secret })
    }

    pub fn content(&self, options: &Options, snapshot: &Snapshot, cx: &mut Context) -> Plan<Value> {
        let Self { class, targets, secret } = self;
        let mut content = content(snapshot, &class.driver, class.is_disposable, secret.as_ref());
        content["spec"][snapshot.form.names().class_field] = class.meta.key.name().into();
        let (Form::Single, [target]) = (snapshot.form, &targets[..]) else {
            let handles: Vec<_> = targets.iter().map(|target| &target.handle).collect();
            content["spec"]["source"]["volumeHandles"] = json!(handles);
            return Ok(content);
        };
        content["spec"]["source"]["volumeHandle"] = json!(target.handle);
        if options.records_volume_mode {
            content["spec"]["sourceVolumeMode"] = target.volume_mode().into();
        }
        if options.distributed
            && let Some(node) = cx.all::<Node>()?.find(|node| target.is_on(node))
        {
            content["metadata"]["labels"][names::NODE_LABEL] = node.meta.key.name().into();
        }
        Ok(content)
    }
}

/// A new content without its source. It has its finalizer from the start, since the driver may
/// be called at once.
pub fn content(
    snapshot: &Snapshot,
    driver: &str,
    is_disposable: bool,
    secret: Option<&Key>,
) -> Value {
    let names = snapshot.form.names();
    let mut reference = reference(snapshot);
    reference["namespace"] = snapshot.meta.key.namespace().into();
    let mut content = json!({
        "metadata": {"finalizers": [names.content_finalizer]},
        "spec": {
            "driver": driver,
            "deletionPolicy": if is_disposable { "Delete" } else { "Retain" },
            names.ref_field: reference,
        },
    });
    if let Some(secret) = secret {
        content["metadata"]["annotations"] = json!({
            format!("{}-name", names.secret): secret.name(),
            format!("{}-namespace", names.secret): secret.namespace(),
        });
    }
    content
}

/// As an owner is named.
pub fn reference(snapshot: &Snapshot) -> Value {
    json!({
        "apiVersion": snapshot.api_version,
        "kind": snapshot.form.names().snapshot.resource().kind,
        "name": snapshot.meta.key.name(),
        "uid": snapshot.meta.uid,
    })
}

fn target<'a>(claim: &Claim, cx: &mut Context<'a>) -> Attempt<&'a Target> {
    let unbound = || Cause::Claim.blame(Kind::Claim, &claim.meta.key, "is not bound");
    let key = claim.bound_to.as_ref().ok_or_else(unbound)?;
    let owner = Some((claim.meta.key.clone(), claim.meta.uid.clone()));
    let fault = match cx.get::<Volume>(key)?.map(|volume| volume.target.as_deref()) {
        Some(Some(target)) if target.claim == owner => return Ok(target),
        Some(Some(_)) => format!("is not bound to the claim {}", claim.meta.key),
        Some(None) => "is not a CSI volume".into(),
        None => "does not exist".into(),
    };
    Err(Cause::Volume.blame(Kind::Volume, key, &fault))
}

fn class<'a>(
    snapshot: &Snapshot,
    driver: &str,
    cx: &mut Context<'a>,
) -> Attempt<&'a SnapshotClass> {
    let (form, kind) = (snapshot.form, snapshot.form.names().class);
    if let Some(key) = &snapshot.class {
        return form
            .get(cx, key)?
            .ok_or_else(|| Cause::MissingClass.blame(kind, key, "does not exist"));
    }
    let mut defaults = form.all::<SnapshotClass>(cx)?;
    defaults.retain(|class| class.is_default && class.driver == driver);
    match defaults[..] {
        [class] => Ok(class),
        _ => Err(Cause::NoDefaultClass.because(format!(
            "No class is named, and the driver {driver} has {} default {}es instead of one",
            defaults.len(),
            kind.resource().kind,
        ))),
    }
}
