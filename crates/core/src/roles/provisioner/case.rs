//! One claim with its class: the blueprint that they make, and what to say if they make none.

use serde_json::{Value, json};

use super::{
    Options,
    blueprint::{Blueprint, Wish},
    on_claim,
    order::Memory,
    parameters::{self, Names},
};
use crate::{
    csi::{Capability, Mount, Parameters, VolumeCapability, VolumeRequest},
    engine::{Context, Measure, Plan, Reason, Step, Tone},
    roles::template::RESERVED,
    time::Backoff,
    views::{AttributesClass, Claim, Key, Kind, Mode, Order, Origin, StorageClass},
};

/// An unbound claim and its class, both ours.
pub struct Case<'a> {
    pub claim: &'a Claim,
    pub order: &'a Order,
    pub class: &'a StorageClass,
    pub memory: &'a mut Memory,
    pub name: String,
    pub backoff: Backoff,
}

impl Case<'_> {
    /// Waits for someone else to act, and tells the user why.
    pub fn refuse(&mut self, reason: Reason, message: &str, cx: &mut Context) -> Step {
        if self.memory.refusal != message {
            self.memory.refusal = message.into();
            let source = self.order.origin.as_ref().map_or("", Origin::kind);
            cx.measure(Measure::ProvisionFailed, &[&self.order.class, source], 1.0);
        }
        cx.warn(on_claim(&self.claim.meta, Tone::Warning, message.into()));
        reason.into()
    }

    /// The same for what may change without a watch telling of it.
    pub fn look_again(&mut self, reason: Reason, message: &str, cx: &mut Context) -> Step {
        let (look, now) = (&mut self.memory.look, cx.now.instant);
        if look.pause(now).is_none() {
            look.back_off(self.backoff, now);
        }
        let until = look.pause(now).unwrap_or(now);
        self.refuse(reason, message, cx);
        Step::Wait(reason.until(until))
    }

    pub fn bad_class(&mut self, cause: &str, cx: &mut Context) -> Step {
        let message = format!("Cannot use the StorageClass {}: {cause}", self.order.class);
        self.refuse(Reason::Class, &message, cx)
    }

    /// Has the scheduler choose another node.
    pub fn reschedule(&mut self, cause: &str, cx: &mut Context) -> Step {
        let removal = Order::SELECTED_NODE.map(|name| (name.to_owned(), Value::Null));
        let patch = json!({"metadata": {"annotations": Value::from_iter(removal)}});
        let step = cx.update(Kind::Claim, &self.claim.meta, Some(patch)).err();
        let message = format!("{cause}, so the scheduler is asked for another");
        if self.memory.refusal != message {
            cx.emit(on_claim(&self.claim.meta, Tone::Warning, message.clone()));
            self.memory.refusal = message;
        }
        step.unwrap_or(Reason::Scheduler.into())
    }

    pub fn wish(&self, options: &Options) -> Wish {
        Wish {
            class_uid: self.class.meta.uid.clone(),
            node: self.order.selected_node.clone(),
            attributes_class: self.claim.class.clone().filter(|_| options.attributes_classes),
        }
    }

    /// All but the source and the topology.
    pub fn blueprint(&mut self, options: &Options, cx: &mut Context) -> Plan<Blueprint> {
        let Self { claim, order, class, .. } = *self;
        let modes = order.modes.iter().map(|mode| Mode::for_driver(*mode, cx.driver));
        let modes = match &claim.defect {
            Some(defect) => Err(&**defect),
            None if order.has_selector => Err("spec.selector cannot be met by a new volume"),
            None => modes.collect::<Result<Vec<_>, _>>(),
        };
        let modes = modes.map_err(|cause| {
            self.refuse(Reason::Invalid, &format!("Cannot provision this claim: {cause}"), cx)
        })?;

        let names =
            Names { volume: &self.name, claim: &claim.meta.key, annotations: &order.annotations };
        let given = &class.parameters;
        let read = || {
            Ok((parameters::for_driver(given)?, parameters::fs_type(given)?, names.secrets(given)?))
        };
        let (mut parameters, fs_type, secrets) = class
            .defect
            .clone()
            .map_or_else(read, Err)
            .map_err(|cause| self.bad_class(&cause, cx))?;
        if options.extra_metadata {
            let key = &claim.meta.key;
            let namespace = key.namespace().unwrap_or_default();
            let extra =
                [("pvc/name", key.name()), ("pvc/namespace", namespace), ("pv/name", &self.name)];
            parameters
                .extend(extra.map(|(name, value)| (format!("{RESERVED}{name}"), value.into())));
        }
        let mount = (!order.is_block).then(|| Mount {
            fs_type: fs_type.unwrap_or(&options.default_fs_type).into(),
            flags: class.mount_options.clone(),
        });
        let capability = |mode| VolumeCapability { mode, mount: mount.clone() };
        let wish = self.wish(options);
        let attributes = wish.attributes_class.as_deref().map(|name| self.attributes(name, cx));
        Ok(Blueprint {
            claim: claim.meta.key.clone(),
            uid: claim.meta.uid.clone(),
            version: claim.meta.version.to_string(),
            class: order.class.clone(),
            policy: class.reclaim_policy.clone(),
            modes: order.modes.clone(),
            mount_options: class.mount_options.clone(),
            secrets,
            source: None,
            in_tree: class.plugin.is_some(),
            request: VolumeRequest {
                name: self.name.clone(),
                bytes: claim.request.bytes(),
                capabilities: modes.into_iter().map(capability).collect(),
                parameters,
                mutable_parameters: attributes.transpose()?.unwrap_or_default(),
                ..VolumeRequest::default()
            },
            wish,
        })
    }

    /// The class is read live, because upstream's roles grant no more.
    fn attributes(&mut self, name: &str, cx: &mut Context) -> Plan<Parameters> {
        let key = Key::cluster_wide(name);
        let lack = match cx.read::<AttributesClass>(&key)? {
            _ if !cx.driver.can(Capability::Modify) => {
                "needs a driver that can modify volumes".into()
            }
            Some(class) if *class.driver == *cx.driver.name => return Ok(class.parameters),
            Some(class) => format!("is for the driver {}", class.driver),
            None => "does not exist".into(),
        };
        cx.follow(Kind::AttributesClass, &key);
        let message = format!("spec.volumeAttributesClassName: the class {name} {lack}");
        Err(self.look_again(Reason::Class, &message, cx))
    }
}
