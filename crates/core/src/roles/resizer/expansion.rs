//! Growing a volume, and handing the rest of the work to the kubelet.

use super::{
    Resizer,
    change::{Action, Attempt, Case, Change, Due, Verdict},
};
use crate::{
    csi::{CallError, CallResult, Capability, Code, Driver, Method, Operation, Reply},
    engine::{Context, Plan, Reason, Step, Tone, Wait},
    quantity::Quantity,
    roles::Role,
    time::{Instant, Now, Pace},
    views::{
        ClaimStatus, ClaimTerms,
        Condition::{self, *},
        Kind, Pod, Ref,
        ResizeState::{self, *},
        VolumeRecord,
    },
};

const AFTER_RESIZING: [Condition; 3] =
    [FileSystemResizePending, ControllerResizeError, NodeResizeError];
const NODE_WORK: &str =
    "Waiting for the kubelet to finish the resize on the node, where a pod must use the volume.";

#[derive(Default)]
pub struct Expansion {
    attempt: Attempt,
    request: Quantity,
    target: Quantity,
    /// The claim when the call left.
    opened: Round,
    /// Whether the driver's last answer was that the volume is in use.
    is_in_use: bool,
    was_held_by_pod: bool,
    /// Whether the kubelet has had its turn since the last call.
    handed_over: bool,
}

#[derive(Default)]
struct Round {
    state: Option<ResizeState>,
    allocated: Option<Quantity>,
    capacity: Quantity,
}

/// Whether the last expansion reached the claim's capacity. Any state is then left over, as it is
/// by a kubelet that has the recovery gate off.
fn is_complete(status: &ClaimStatus) -> bool {
    status.allocated.is_some_and(|allocated| status.capacity >= allocated)
}

impl Expansion {
    /// The size to ask for. A changed request is honoured only once the earlier size is known not
    /// to be in flight, and the node has finished with it.
    fn target(&self, case: &Case, cx: &Context) -> Plan<Quantity> {
        let ClaimTerms { request, status, .. } = &**case.claim;
        let (request, size) = (*request, case.volume.record.size);
        let allocated = status.allocated.unwrap_or(request);
        let has_grown = size >= request;
        if !case.settings.options.recovery || (status.allocated, status.resize) == (None, None) {
            let is_on_node = has_grown && status.has(FileSystemResizePending);
            return if is_on_node { Err(Reason::Kubelet.into()) } else { Ok(request) };
        }
        let has_failed = self.attempt.verdict != Verdict::Uncertain;
        Ok(match status.resize {
            _ if is_complete(status) => request,
            None | Some(ControllerResizeInfeasible) if !has_grown => request,
            // Unlike upstream, also where rounding has already taken the volume past the request.
            Some(ControllerResizeInProgress | ControllerResizeInfeasible)
                if has_failed && size < request.max(allocated) =>
            {
                request
            }
            Some(NodeResizePending | NodeResizeInProgress) if has_grown || size >= allocated => {
                return Err(Reason::Kubelet.into());
            }
            Some(NodeResizePending | NodeResizeInProgress) => {
                // Most likely the volume has grown, and our view of it is behind.
                cx.confirm(Kind::Volume, &case.volume_meta.key)?;
                allocated
            }
            Some(NodeResizeInfeasible) if has_grown && !cx.driver.can(Capability::Expand) => {
                request
            }
            _ => allocated,
        })
    }

    /// After the driver has refused a volume in use, waits until no pod has it.
    fn await_pods(&mut self, case: &Case, cx: &mut Context) -> Plan {
        if !(self.is_in_use && case.settings.options.waits_for_pods) {
            return Ok(());
        }
        let pods = match cx.neighbours::<Pod>(Ref::new(Kind::Claim, &case.claim.meta.key)) {
            // Without leave to see pods, the driver is asked at the back-off.
            Err(Step::Wait(Wait { reason: Reason::Unavailable, .. })) => return Ok(()),
            pods => pods?,
        };
        if let Some(pod) = pods.first() {
            self.was_held_by_pod = true;
            let (driver, pod) = (&cx.driver.name, pod.meta.key.name());
            let message = format!(
                "The driver {driver} supports only offline expansion, and the volume is in use by \
                 the pod {pod}"
            );
            return Err(self.refuse(case, cx, Reason::InUse, message));
        }
        if std::mem::take(&mut self.was_held_by_pod) {
            self.attempt.pace = Pace::default();
        }
        Ok(())
    }
}

impl Change for Expansion {
    fn method(&self) -> Method {
        Method::Expand
    }

    fn role(&self) -> Role {
        Role::Resizer
    }

    fn failure_reason(&self) -> &'static str {
        "VolumeResizeFailed"
    }

    fn attempt(&mut self) -> &mut Attempt {
        &mut self.attempt
    }

    fn decide(&mut self, case: &Case, _: &mut ClaimStatus, cx: &mut Context) -> Plan<Option<Due>> {
        let ClaimTerms { request, status, .. } = &**case.claim;
        let tuning = case.settings.resizer.filter(|_| case.settings.expands(cx.driver));
        let Some(tuning) = tuning.filter(|_| *request > status.capacity) else {
            *self = Self::default();
            return Ok(None);
        };
        if case.volume.migrated && !case.claim.expansion_delegated {
            return Err(Reason::ControllerManager.into());
        }
        if status.resize == Some(NodeResizeInfeasible) && std::mem::take(&mut self.handed_over) {
            self.attempt.pace.back_off(tuning.backoff, cx.now.instant);
        }
        self.attempt.follow(&mut self.request, request);
        let source = self.source(case, cx)?;
        self.target = self.target(case, cx)?;
        self.opened =
            Round { state: status.resize, allocated: status.allocated, capacity: status.capacity };
        self.await_pods(case, cx)?;

        let bytes = self.target.bytes();
        let action = if cx.driver.can(Capability::Expand) {
            let capability =
                source.capability(cx.driver).map_err(|cause| self.unusable(case, cx, cause))?;
            let operation = Operation::Expand { volume: source.handle.clone(), bytes, capability };
            Action::Call(tuning.call(operation, source.expand_secret.clone(), case.volume.migrated))
        } else {
            Action::Assume(Reply::Expanded { bytes, node_expansion_required: true })
        };
        let message = format!("Resizing volume {} to {}", case.volume_meta.key, self.target);
        Ok(Some(Due { action, event: Some(self.event(case, Tone::Progress, "Resizing", message)) }))
    }

    fn open(&self, status: &mut ClaimStatus, settings: &Resizer, now: Now) {
        let is_new = status.allocated != Some(self.target);
        if is_new || !settings.options.recovery {
            status.clear(&AFTER_RESIZING);
        }
        status.raise(Resizing, "", "", now);
        if settings.options.recovery {
            // Leaving `Infeasible` keeps a lowered request out while this call may land.
            if is_new || matches!(status.resize, None | Some(ControllerResizeInfeasible)) {
                status.resize = Some(ControllerResizeInProgress);
                status.allocated = Some(self.target);
            }
            status.no_node_expansion = false;
        }
    }

    fn learn(&mut self, result: CallResult, settings: &Resizer, now: Instant) {
        let Some(tuning) = settings.resizer else { return };
        let result = result.and_then(|reply| match reply {
            Reply::Expanded { bytes, .. } if bytes >= self.target.bytes() => Ok(reply),
            _ => Err(CallError::Nonsense(format!(
                "it gives a size of {}, below the {} that was asked for",
                size_of(&reply),
                self.target
            ))),
        });
        let code = result.as_ref().err().and_then(CallError::answer);
        let is_infeasible = settings.options.recovery
            && matches!(code, Some(Code::InvalidArgument | Code::OutOfRange | Code::NotFound));
        let is_second_refusal = is_infeasible && self.attempt.is_infeasible();
        self.is_in_use = code == Some(Code::FailedPrecondition);
        self.handed_over = result.is_ok();
        self.attempt.take(result, is_infeasible, tuning.backoff, now);
        if is_second_refusal {
            self.attempt.pace.hold_until(now + tuning.backoff.max);
        }
    }

    fn record_on_volume(&self, reply: &Reply, record: &mut VolumeRecord, settings: &Resizer) {
        if size_of(reply) > record.size {
            record.size = size_of(reply);
        }
        if settings.options.pre_resize_annotation && needs_node(reply) {
            record.pre_resize_capacity.get_or_insert(self.opened.capacity.to_string().into());
        }
    }

    fn record_on_claim(
        &self,
        result: &CallResult,
        status: &mut ClaimStatus,
        settings: &Resizer,
        now: Now,
    ) {
        let is_same_round =
            (status.resize, status.allocated) == (self.opened.state, self.opened.allocated);
        if !is_same_round || status.capacity >= self.target {
            return;
        }
        let recovery = settings.options.recovery;
        match result {
            Ok(reply) if needs_node(reply) => {
                status.raise(FileSystemResizePending, "", NODE_WORK, now);
                if recovery {
                    status.resize = Some(NodeResizePending);
                } else {
                    status.clear(&[Resizing]);
                }
            }
            Ok(reply) => {
                status.capacity = size_of(reply);
                status.clear(&[Resizing]);
                status.clear(&AFTER_RESIZING);
                if recovery {
                    (status.resize, status.no_node_expansion) = (None, true);
                }
            }
            Err(error) if recovery && error.is_final() => {
                let message = format!("Cannot expand the volume: {error}");
                status.raise(ControllerResizeError, "", &message, now);
                if self.attempt.is_infeasible() {
                    status.resize = Some(ControllerResizeInfeasible);
                }
            }
            Err(_) => {}
        }
    }

    fn describe(
        &self,
        result: &CallResult,
        volume: &str,
        driver: &Driver,
    ) -> (&'static str, String) {
        match result {
            Ok(reply) if needs_node(reply) => (
                "FileSystemResizeRequired",
                format!("Volume {volume} is {}; the node has yet to resize it", size_of(reply)),
            ),
            Ok(reply) => {
                ("VolumeResizeSuccessful", format!("Resized volume {volume} to {}", size_of(reply)))
            }
            Err(error) => (
                self.failure_reason(),
                format!(
                    "{} cannot resize volume {volume} to {}: {error}",
                    driver.name, self.target
                ),
            ),
        }
    }
}

fn size_of(reply: &Reply) -> Quantity {
    match reply {
        Reply::Expanded { bytes, .. } => Quantity::from_bytes(*bytes),
        _ => Quantity::default(),
    }
}

fn needs_node(reply: &Reply) -> bool {
    matches!(reply, Reply::Expanded { node_expansion_required: true, .. })
}

/// Once the node is done, the annotation would give a later claim a false capacity.
pub fn remove_pre_resize_annotation(case: &Case, cx: &Context) -> Plan {
    let (status, record) = (&case.claim.status, &case.volume.record);
    let is_ours = case.settings.resizer.is_some() && case.settings.options.pre_resize_annotation;
    // A driver that rounds up leaves the capacity below the volume's size for good.
    let is_done = status.capacity >= record.size || is_complete(status);
    if !(is_ours && is_done && record.pre_resize_capacity.is_some()) {
        return Ok(());
    }
    // The annotation could belong to an expansion that our view of the claim does not show yet.
    cx.confirm(Kind::Claim, &case.claim.meta.key)?;
    let cleared = VolumeRecord { pre_resize_capacity: None, ..VolumeRecord::clone(record) };
    cx.patch(Kind::Volume, case.volume_meta, record.patch_to(&cleared))
}
