//! Node mode, in which each node has a provisioner for its own volumes.

use std::collections::BTreeSet;

use serde_json::json;
use tracing::warn;

use super::{
    Memory, NodeOptions, Options, Provisioner, ROLE,
    case::Case,
    short_hash,
    topology::{allowed, satisfies},
};
use crate::{
    csi::{CallResult, Operation, Reply, Segment},
    engine::{Context, Plan, Reason, Step},
    time::Instant,
    views::{Kind, Order, Ref},
};

#[derive(Default)]
pub struct Home {
    segment: Option<Segment>,
    waiting: BTreeSet<Ref>,
    /// How many offers in a row another node has been quicker with.
    pub lost_races: u32,
}

/// How far this node is with offering itself for a claim.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Offer {
    #[default]
    None,
    At(Instant),
    Made,
}

impl Home {
    /// Where this node is. `None` outside node mode.
    pub fn segment(&mut self, options: &Options, cx: &Context) -> Plan<Option<Segment>> {
        if options.node.is_some() && self.segment.is_none() {
            self.waiting.insert(cx.subject.clone());
            return Err(Reason::Driver.into());
        }
        Ok(self.segment.clone())
    }

    pub(super) fn find(
        &mut self,
        options: &Options,
        memory: &mut Memory,
        cx: &mut Context,
    ) -> Plan {
        cx.await_calls()?;
        match memory.answer.take() {
            Some(Ok(Reply::NodeInfo(segment))) => self.segment = Some(segment),
            Some(Err(error)) => {
                warn!(err = %error, "NodeGetInfo failed; provisioning waits for this node's topology");
                memory.pace.back_off(options.tuning.backoff, cx.now.instant);
            }
            _ => {}
        }
        if self.segment.is_some() {
            std::mem::take(&mut self.waiting).into_iter().for_each(|subject| cx.wake(subject));
            return Ok(());
        }
        cx.keep_pace(memory.pace, Reason::Retry)?;
        Err(Step::Call(vec![options.tuning.call(Operation::NodeInfo, None, false)], Vec::new()))
    }
}

impl Provisioner {
    /// Selects this node for an `Immediate` claim, after a pause in which another may, and if the
    /// driver has room.
    pub(super) fn volunteer(
        &mut self,
        node: &NodeOptions,
        answer: Option<CallResult>,
        case: &mut Case,
        cx: &mut Context,
    ) -> Plan {
        let delay = node.volunteers.ok_or(Reason::Node)?;
        let home = self.home.segment(&self.options, cx)?.unwrap_or_default();
        let allowed = allowed(case.class).map_err(|cause| case.bad_class(&cause, cx))?;
        let is_allowed = allowed.is_empty() || allowed.iter().any(|term| satisfies(&home, term));
        if self.options.uses_topology(cx.driver) && !is_allowed {
            return Err(Reason::Node.into());
        }
        let (claim, now) = (case.claim, cx.now.instant);
        match answer {
            Some(Ok(Reply::Capacity { available, .. })) if available < claim.request.bytes() => {
                case.memory.offer =
                    Offer::At(now + delay.max.max(self.options.tuning.backoff.start));
            }
            // A driver that cannot tell may have room.
            Some(_) => case.memory.offer = Offer::Made,
            None => {}
        }
        match case.memory.offer {
            Offer::None => {
                let lot = short_hash(&format!("{}{}", claim.meta.uid, node.name));
                let longest = delay.delay(self.home.lost_races.saturating_add(1));
                let at = now + longest.mul_f64(f64::from(lot) / f64::from(u32::MAX));
                case.memory.offer = Offer::At(at);
                Err(Step::Wait(Reason::Node.until(at)))
            }
            Offer::At(at) if now < at => Err(Step::Wait(Reason::Node.until(at))),
            Offer::At(_) => {
                cx.worker(ROLE)?;
                let request = case.blueprint(&self.options, cx)?.request;
                let operation = Operation::GetCapacity {
                    capabilities: request.capabilities,
                    parameters: request.parameters,
                    segment: home,
                };
                Err(Step::Call(vec![self.options.tuning.call(operation, None, false)], Vec::new()))
            }
            Offer::Made => {
                let choice =
                    json!({"metadata": {"annotations": {Order::SELECTED_NODE[0]: node.name}}});
                cx.update(Kind::Claim, &claim.meta, Some(choice))?;
                Err(Reason::Node.into())
            }
        }
    }
}
