//! One plan for all three ways to change a volume: its size, its class and its annotations.
//!
//! A cloud may allow one change in hours, and its driver merges only calls that arrive together.
//! So whatever is due is decided from one view of the claim, opened by one write and sent at
//! once. The results are then recorded by one write to the volume and one to the claim.

mod annotations;
mod change;
mod class;
mod expansion;

use self::{
    annotations::AnnotationChange,
    change::{Action, Case, Change, Due},
    class::ClassChange,
    expansion::Expansion,
};
use crate::{
    api::Feed,
    csi::{Call, CallError, CallResult, Capability, Code, Driver},
    engine::{
        Assignment, Context, Election, Event, Needs, Plan, Planner, Reason, Step, Tone, Tuning,
        Wait,
    },
    roles::Role,
    time::Instant,
    views::{Claim, Key, Kind, Uid, Volume, VolumeRecord},
};

/// The flags and feature gates that only the resizer has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Options {
    /// `RecoverVolumeExpansionFailure`
    pub recovery: bool,
    /// `VolumeAttributesClass`
    pub classes: bool,
    /// `AnnotateFsResize`
    pub pre_resize_annotation: bool,
    /// `--handle-volume-inuse-error`
    pub waits_for_pods: bool,
    /// `--extra-modify-metadata`
    pub extra_metadata: bool,
}

/// Plays the resizer, the modifier or both.
#[derive(Clone, Debug, PartialEq)]
pub struct Resizer {
    pub options: Options,
    pub resizer: Option<Tuning>,
    pub modifier: Option<Tuning>,
}

#[derive(Default)]
pub struct Memory {
    expansion: Expansion,
    class: ClassChange,
    annotations: AnnotationChange,
    /// The volume that the results are for. They are recorded even if the claim has gone.
    volume: Option<(Key, Uid)>,
    /// Calls that have been opened but not yet taken by the driver.
    postponed: Vec<Call>,
    /// Whether the last calls overlapped.
    overlapped: bool,
    /// Whether the driver has refused overlapping calls for this volume.
    one_at_a_time: bool,
}

impl Memory {
    fn changes(&mut self) -> [&mut dyn Change; 3] {
        [&mut self.expansion, &mut self.class, &mut self.annotations]
    }
}

impl Planner for Resizer {
    type Memory = Memory;

    fn needs(&self, driver: &Driver) -> Result<Needs, &'static str> {
        let classes = self.changes_classes(driver);
        if !(self.expands(driver) || classes || self.annotates(driver)) {
            return Err(match self.resizer {
                Some(_) => "the driver can neither expand nor modify volumes",
                None => "the driver does not serve modify.v1",
            });
        }
        Ok(Needs {
            subjects: vec![Kind::Claim],
            chores: Vec::new(),
            essential: vec![Feed::all(Kind::Claim), Feed::all(Kind::Volume)],
            optional: classes.then_some(Feed::all(Kind::AttributesClass)).into_iter().collect(),
        })
    }

    fn plan(&mut self, memory: &mut Memory, cx: &mut Context) -> Plan {
        self.tend(memory, cx)
    }

    fn learn(&mut self, memory: &mut Memory, call: &Call, result: CallResult, now: Instant) {
        memory.postponed.retain(|other| other.method() != call.method());
        let is_aborted = matches!(result, Err(CallError::Answered(Code::Aborted, _)));
        let was_crowded_out = is_aborted && memory.overlapped;
        if was_crowded_out {
            // CSI lets a driver take one call for a volume at a time. That is not a failure.
            memory.one_at_a_time = true;
            memory.postponed.push(call.clone());
        }
        if let Some(change) = memory.changes().into_iter().find(|change| change.makes(call)) {
            if was_crowded_out {
                change.attempt().lose_track();
            } else {
                change.learn(result, self, now);
            }
        }
    }
}

impl Resizer {
    /// `None` if neither role is played.
    pub fn assignment(self, election: Option<Election>) -> Option<Assignment> {
        let roles = [(Role::Resizer, self.resizer), (Role::Modifier, self.modifier)];
        let mut roles = roles.into_iter().filter_map(|(role, tuning)| Some((role, tuning?)));

        Some(Assignment::new(self, roles.next()?, roles.next(), election))
    }

    fn tend(&self, memory: &mut Memory, cx: &mut Context) -> Plan {
        let claim = cx.subject::<Claim>()?;
        if cx.calls.is_empty() {
            if claim.is_none() || cx.is_stopping {
                memory.postponed.clear();
            }
            // Recording can wait for this call, which saves two writes.
            if let Some(call) = memory.postponed.first().cloned() {
                memory
                    .changes()
                    .iter()
                    .filter(|c| c.makes(&call))
                    .try_for_each(|c| cx.worker(c.role()))?;
                memory.overlapped = false;
                return Err(Step::Call(vec![call], Vec::new()));
            }
            self.record(memory, claim, cx)?;
        }

        let Some(claim) = claim.filter(|claim| self.may_concern(claim, memory)) else {
            return Ok(());
        };
        let Some(key) = &claim.bound_to else { return Ok(()) };
        let volume = cx.get::<Volume>(key)?.ok_or(Reason::Volume)?;
        let Some(ours) = &volume.ours else { return Ok(()) };
        if !ours.is_bound_to(claim) {
            return Err(Reason::Volume.into());
        }
        if let Some(defect) = &claim.defect {
            let (role, message) =
                (self.first_role(), format!("Cannot act on this claim: {defect}"));
            let reason = role.failure_reason();
            cx.warn(Event::new(role, Kind::Claim, &claim.meta, Tone::Warning, reason, message));
            return Err(Reason::Invalid.into());
        }
        let case = Case { settings: self, claim, volume_meta: &volume.meta, volume: ours };
        if cx.calls.is_empty() {
            memory.volume = Some((key.clone(), volume.meta.uid.clone()));
            expansion::remove_pre_resize_annotation(&case, cx)?;
        }
        self.start(memory, &case, cx)
    }

    fn first_role(&self) -> Role {
        if self.resizer.is_some() { Role::Resizer } else { Role::Modifier }
    }

    fn expands(&self, driver: &Driver) -> bool {
        self.resizer.is_some()
            && (driver.can(Capability::Expand) || driver.can(Capability::NodeExpand))
    }

    fn changes_classes(&self, driver: &Driver) -> bool {
        self.resizer.is_some() && self.options.classes && driver.can(Capability::Modify)
    }

    fn annotates(&self, driver: &Driver) -> bool {
        self.modifier.is_some() && driver.can(Capability::ModifyProperties)
    }

    /// Most claims can be seen to be settled without reading, and so following, their volume.
    fn may_concern(&self, claim: &Claim, memory: &Memory) -> bool {
        let status = &claim.status;
        claim.request > status.capacity
            || claim.class != status.current_class
            || status.modification.is_some()
            || (self.modifier.is_some() && !claim.parameters.is_empty())
            || claim.defect.is_some()
            || self.options.pre_resize_annotation
            || memory.volume.is_some()
    }

    /// Writes the results of calls to the volume and then to the claim, and tells of them.
    fn record(&self, memory: &mut Memory, claim: Option<&Claim>, cx: &mut Context) -> Plan {
        let Some((key, uid)) = memory.volume.clone() else { return Ok(()) };
        let answered = memory
            .changes()
            .into_iter()
            .filter_map(|change| change.attempt().result.clone().map(|result| (change, result)));
        let answered: Vec<_> = answered.collect();
        let Some((first, _)) = answered.first() else { return Ok(()) };
        cx.act_as(first.role(), first.failure_reason());

        // The volume comes first: once the claim is finished, nothing would repair it.
        if let Some(Volume { meta, ours: Some(ours), .. }) = cx.get::<Volume>(&key)?
            && meta.uid == uid
        {
            let mut record = VolumeRecord::clone(&ours.record);
            for (change, result) in &answered {
                result.iter().for_each(|reply| change.record_on_volume(reply, &mut record, self));
            }
            cx.patch(Kind::Volume, meta, ours.record.patch_to(&record))?;
            // A view from before another leader's write can seem to need none.
            if answered.iter().any(|(_, result)| result.is_ok()) {
                cx.confirm(Kind::Volume, &key)?;
            }
        }
        if let Some(claim) = claim {
            let mut status = claim.status.clone();
            for (change, result) in &answered {
                change.record_on_claim(result, &mut status, self, cx.now);
            }
            cx.patch_status(Kind::Claim, &claim.meta, claim.status.patch_to(&status))?;
        }
        for (change, result) in answered {
            change.attempt().result = None;
            if let Some(claim) = claim {
                let (reason, message) = change.describe(&result, key.name(), cx.driver);
                let tone = if result.is_ok() { Tone::Outcome } else { Tone::Warning };
                cx.emit(Event::new(change.role(), Kind::Claim, &claim.meta, tone, reason, message));
            }
        }
        Ok(())
    }

    /// Opens and sends what is due. An edit that comes during a call joins it, if it can, since
    /// the driver's window may still be open.
    fn start(&self, memory: &mut Memory, case: &Case, cx: &mut Context) -> Plan {
        let (claim, now) = (case.claim, cx.now);
        let mut status = claim.status.clone();
        let mut is_exclusive = memory.one_at_a_time;
        let busy: Vec<Call> = cx.calls.iter().chain(&memory.postponed).cloned().collect();
        let (mut due, mut waits) = (Vec::new(), Vec::new());
        for change in memory.changes() {
            if busy.iter().any(|call| change.makes(call)) || change.attempt().result.is_some() {
                is_exclusive |= change.attempt().is_infeasible();
                continue;
            }
            match change.decide(case, &mut status, cx) {
                Ok(decision) => due.extend(decision.map(|decision| (change, decision))),
                // What is still being listed may turn out to belong with the other changes.
                Err(Step::Wait(wait)) if wait.reason != Reason::Syncing => waits.push(wait),
                Err(step) => return Err(step),
            }
        }

        let (going, paused) = choose(due, is_exclusive, !busy.is_empty(), now.instant);
        if let Some((first, _)) = going.first() {
            cx.act_as(first.role(), first.failure_reason());
        }
        going.iter().try_for_each(|(change, _)| cx.worker(change.role()))?;
        going.iter().for_each(|(change, _)| change.open(&mut status, self, now));
        cx.patch_status(Kind::Claim, &claim.meta, claim.status.patch_to(&status))?;
        if going.is_empty() {
            cx.await_calls()?;
            let wait = paused.into_iter().chain(waits).reduce(Wait::and);
            return wait.map_or(Ok(()), |wait| Err(Step::Wait(wait)));
        }
        // Without an opening write, nothing has shown yet that this view is current.
        cx.confirm(Kind::Claim, &claim.meta.key)?;

        let (mut calls, mut events, mut assumed) = (Vec::new(), Vec::new(), false);
        for (change, Due { action, event }) in going {
            events.extend(event);
            match action {
                Action::Call(call) => calls.push(call),
                Action::Assume(reply) => {
                    change.learn(Ok(reply), self, now.instant);
                    assumed = true;
                }
            }
        }
        if assumed {
            events.into_iter().for_each(|event| cx.emit(event));
            memory.postponed.extend(calls);
            return self.tend(memory, cx);
        }
        memory.overlapped = calls.len() + cx.calls.len() > 1;
        Err(Step::Call(calls, events))
    }
}

type Decided<'a> = (&'a mut dyn Change, Due);

/// Picks the changes that leave now, and tells how long the others have to wait.
///
/// They share one timer: when one is ready, those that are backing off go with it. But a request
/// that the driver has called infeasible goes alone, because it would fail its partner.
fn choose(
    mut due: Vec<Decided>,
    is_exclusive: bool,
    is_calling: bool,
    now: Instant,
) -> (Vec<Decided>, Vec<Wait>) {
    let pauses: Vec<_> = due.iter_mut().map(|(change, _)| change.attempt().pause(now)).collect();
    let Some(ready) = pauses.iter().position(Option::is_none) else {
        return (Vec::new(), pauses.into_iter().flatten().collect());
    };
    if is_exclusive || due[ready].0.attempt().is_infeasible() {
        let alone = due.into_iter().nth(ready).filter(|_| !is_calling);
        return (alone.into_iter().collect(), Vec::new());
    }
    due.retain_mut(|(change, _)| !change.attempt().is_infeasible());
    (due, Vec::new())
}
