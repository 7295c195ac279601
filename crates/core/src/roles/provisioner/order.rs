//! A claim's plan: from a claim and its class to an entry in the journal.

use std::time::Duration;

use super::{
    Options, Provisioner, ROLE, blueprint::Wish, case::Case, journal::Halt, node::Offer, on_claim,
};
use crate::{
    csi::{CallError, CallResult, Code},
    engine::{Context, Plan, Reason, Step, Tone, Wait},
    roles::template::unique_name,
    time::{Backoff, Instant, Pace},
    views::{Claim, Key, Kind, Order, Origin, StorageClass, Uid, Volume},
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
    pub look: Pace,
    /// The selected node, if the driver has no room there.
    full_node: Option<String>,
    /// The refusal that was last counted as a failure.
    pub refusal: String,
    pub offer: Offer,
    /// Whether it has had an entry or a PersistentVolume, and so may be bound by now.
    may_be_bound: bool,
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
        let standing = self.journal.standing(&claim.meta.uid);
        memory.may_be_bound |= standing.is_some()
            || matches!(planned, Err(Step::Wait(Wait { reason: Reason::ControllerManager, .. })));
        // While an entry stands, what the claim lacks for a new one is beside the point.
        match (planned, standing) {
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
        // From a stale view, this could revive a volume that was retained and has moved on, or
        // fill one again.
        if case.memory.may_be_bound || blueprint.source.is_some() || !cx.is_fresh(Kind::Claim) {
            cx.confirm(Kind::Claim, &claim.meta.key)?;
        }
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
