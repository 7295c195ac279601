//! A claim's plan: from a claim and its class to an entry in the journal.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    Options, Provisioner, ROLE,
    blueprint::{Blueprint, Wish},
    journal::Halt,
    node::Offer,
    on_claim,
    parameters::{self, Names},
};
use crate::{
    csi::{
        CallError, CallResult, Capability, Code, Mount, Parameters, VolumeCapability, VolumeRequest,
    },
    engine::{Context, Measure, Plan, Reason, Step, Tone},
    roles::template::{RESERVED, unique_name},
    time::{Backoff, Instant, Pace},
    views::{AttributesClass, Claim, Key, Kind, Mode, Order, Origin, StorageClass, Uid, Volume},
};

/// How long a request that the driver has called invalid is not sent again.
const INFEASIBLE_PAUSE: Duration = Duration::from_secs(300);

/// What an attempt tells its claim.
pub struct Failure {
    pub uid: Uid,
    pub wish: Wish,
    pub error: CallError,
}

/// When a failed request may be sent again.
#[derive(Default)]
pub struct Retry {
    pace: Pace,
    is_infeasible: bool,
}

impl Retry {
    pub fn fail(&mut self, error: &CallError, backoff: Backoff, now: Instant) {
        self.is_infeasible = error.answer() == Some(Code::InvalidArgument);
        self.pace.back_off(backoff, now);
        if self.is_infeasible {
            self.pace.hold_until(now + INFEASIBLE_PAUSE);
        }
    }

    pub fn wait(&self, cx: &Context) -> Plan {
        cx.keep_pace(self.pace, if self.is_infeasible { Reason::Infeasible } else { Reason::Retry })
    }
}

#[derive(Default)]
pub struct Memory {
    /// What `retry` is for.
    wish: Wish,
    retry: Retry,
    /// When to look again at something that may not be watched.
    look: Pace,
    /// The selected node, if the driver has no room there.
    full_node: Option<String>,
    /// The refusal that was last counted as a failure.
    refusal: String,
    pub offer: Offer,
}

/// An unbound claim and its class, both ours.
pub struct Case<'a> {
    pub claim: &'a Claim,
    pub order: &'a Order,
    pub class: &'a StorageClass,
    pub memory: &'a mut Memory,
    name: String,
    backoff: Backoff,
}

impl Provisioner {
    pub(super) fn tend_claim(&mut self, memory: &mut super::Memory, cx: &mut Context) -> Plan {
        let Some(claim) = cx.subject::<Claim>()? else { return Ok(()) };
        let Some(order) = &claim.order else {
            self.failures.remove(&claim.meta.key);
            return self.release_claim(claim, cx);
        };
        cx.await_calls()?;
        let answer = memory.answer.take();
        let memory = &mut **memory.order.get_or_insert_default();
        let failure = self.failures.remove(&claim.meta.key);
        if let Some(Failure { wish, error, .. }) = failure.filter(|f| f.uid == claim.meta.uid) {
            memory.retry.fail(&error, self.options.tuning.backoff, cx.now.instant);
            let is_full = error.answer() == Some(Code::ResourceExhausted);
            let may_move = is_full && self.options.uses_topology(cx.driver);
            memory.full_node = wish.node.clone().filter(|_| may_move);
            memory.wish = wish;
        }
        let planned = self.order(claim, order, answer, memory, cx);
        // While an entry stands, what the claim lacks for a new one is beside the point.
        match (planned, self.journal.standing(&claim.meta.uid)) {
            (Ok(()) | Err(Step::Wait(_)), Some(standing)) => Err(standing.into()),
            (planned, _) => planned,
        }
    }

    fn order(
        &mut self,
        claim: &Claim,
        order: &Order,
        answer: Option<CallResult>,
        memory: &mut Memory,
        cx: &mut Context,
    ) -> Plan {
        let Options { name_prefix, uuid_length, tuning, .. } = &self.options;
        let name = unique_name(name_prefix, &claim.meta.uid, *uuid_length);
        self.journal.require(cx)?;
        let entry = self.journal.entry(&claim.meta.uid);
        if entry.is_some_and(|entry| !entry.is_parked || entry.halt == Some(Halt::Taken)) {
            return Ok(());
        }
        let parked = entry.map(|entry| entry.blueprint.wish.clone());
        let holder = self.holder(&name, claim, cx)?;
        let class = cx.get::<StorageClass>(&Key::cluster_wide(&order.class))?;
        let class = class.filter(|class| class.is_ours).ok_or(Reason::Class)?;
        let case = &mut Case { claim, order, class, memory, name, backoff: tuning.backoff };
        if let Some(holder) = holder {
            let message = format!(
                "The volume name {} is taken by {holder}. Create the claim anew, or raise \
                 --volume-name-uuid-length",
                case.name
            );
            return Err(case.refuse(Reason::Invalid, &message, cx));
        }
        if let Some(Origin::Other { kind, .. }) = order.origin.as_ref().filter(|o| o.is_populated())
        {
            let message = format!("Waiting for the populator of {kind} to provide the volume");
            cx.warn(on_claim(&claim.meta, Tone::Progress, message));
            return Err(Reason::Source.into());
        }
        self.await_node(answer, case, cx)?;

        let wish = case.wish(&self.options);
        if parked.as_ref() == Some(&wish) {
            return Ok(());
        }
        if case.memory.wish != wish {
            (case.memory.wish, case.memory.retry) = (wish, Retry::default());
        }
        case.memory.retry.wait(cx)?;
        // A claim that waited for the journal still has its worker.
        if cx.is_stopping {
            return Err(Reason::Stopping.into());
        }
        cx.worker(ROLE)?;
        let mut blueprint = case.blueprint(&self.options, cx)?;
        (blueprint.source, blueprint.request.source) = self.source(case, cx)?.unzip();
        self.place(&mut blueprint.request, case, cx)?;
        // From a stale view, this could revive a volume that was retained and has moved on.
        cx.confirm(Kind::Claim, &claim.meta.key)?;
        self.journal.open(blueprint, cx).or_else(|cause| {
            // Paced, because each change to a node would have it tried again.
            case.refuse(Reason::Invalid, &cause, cx);
            case.memory.retry.fail(&CallError::NotSent(cause), case.backoff, cx.now.instant);
            case.memory.retry.wait(cx)
        })
    }

    /// Who else has the name. Waits if the claim itself has.
    fn holder(&self, name: &str, claim: &Claim, cx: &mut Context) -> Plan<Option<String>> {
        let mut holder = None;
        // Another prefix may have been in force when the volume was made.
        for name in [&*format!("pvc-{}", claim.meta.uid), name] {
            let volume = cx.get::<Volume>(&Key::cluster_wide(name))?;
            let ours = volume.and_then(|volume| volume.ours.as_ref());
            if ours.is_some_and(|ours| ours.is_bound_to(claim)) {
                return Err(Reason::ControllerManager.into());
            }
            holder = volume.map(|_| "another claim's PersistentVolume".into());
        }
        let rival = self.options.uuid_length.and_then(|_| self.journal.maker_of(name));
        let rival = rival.filter(|rival| !rival.is_for(&claim.meta));
        Ok(holder.or(rival.map(|rival| format!("a volume for the claim {}", rival.claim))))
    }

    /// Passes once the claim has the node that it needs, and that node is ours to serve.
    fn await_node(
        &mut self,
        answer: Option<CallResult>,
        case: &mut Case,
        cx: &mut Context,
    ) -> Plan {
        let (selected, own) = (case.order.selected_node.as_ref(), self.options.node.clone());
        if selected.is_some() && selected == case.memory.full_node.as_ref() {
            return Err(case.reschedule("The driver has no room for the selected node", cx));
        }
        if case.memory.full_node.take().is_some() {
            case.memory.retry = Retry::default();
        }
        match (selected, own) {
            (None, _) if case.class.binds_late => Err(Reason::Scheduler.into()),
            (None, Some(own)) => self.volunteer(&own, answer, case, cx),
            (Some(selected), Some(own)) => {
                let is_ours = *selected == own.name;
                if std::mem::take(&mut case.memory.offer) == Offer::Made {
                    let lost = &mut self.home.lost_races;
                    *lost = if is_ours { lost.saturating_sub(1) } else { lost.saturating_add(1) };
                }
                if is_ours { Ok(()) } else { Err(Reason::Node.into()) }
            }
            (_, None) => Ok(()),
        }
    }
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

    fn wish(&self, options: &Options) -> Wish {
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
