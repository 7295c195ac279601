//! A plan's outcome, in words: who must act next, why, and what a person can do.

use outrigger_core::{csi::Method, engine::Reason, roles::Role};
use serde::Serialize;

use super::{
    facts::{Facts, Hold},
    rehearsal::Verdict,
};
use crate::tools::leadership::Leadership;

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Actor {
    Nobody,
    /// Or the upstream sidecar in its place.
    Outrigger,
    Driver,
    Kubelet,
    Scheduler,
    ControllerManager,
    User,
    Unknown,
}

#[derive(Serialize)]
pub struct Advice {
    pub actor: Actor,
    pub why: String,
    pub todo: String,
}

fn advice(actor: Actor, why: impl Into<String>, todo: impl Into<String>) -> Advice {
    Advice { actor, why: why.into(), todo: todo.into() }
}

pub fn of_verdict(role: Role, verdict: &Verdict, facts: &Facts, leases: &[Leadership]) -> Advice {
    let name = role.lease_name(&facts.driver).unwrap_or_default();
    let lease =
        leases.iter().filter(|lease| lease.key().name() == name).max_by_key(|l| l.is_held());
    let calls: Vec<_> = verdict.calls.iter().map(|method| rpc(*method)).collect();
    let calls = calls.join(" and ");
    let for_controller = |step: &str| {
        let todo = match lease {
            Some(lease) if lease.is_held() => format!(
                "If this lasts, read the leader's log and run `outrigger doctor` there. The Lease {lease}."
            ),
            Some(lease) => {
                format!("Start the controller, or see why it does not lead. The Lease {lease}.")
            }
            None => format!("If this lasts, check that the {role} is running, and read its log."),
        };
        advice(Actor::Outrigger, format!("the {role} has yet to {step}"), todo)
    };
    // A controller marks an object before most calls, so a missing mark shows that none was made.
    let is_unmarked = match verdict.calls.first() {
        Some(Method::CreateVolume) => !facts.is_announced,
        _ => !verdict.writes.is_empty(),
    };
    let is_leaderless = lease.is_some_and(|lease| !lease.is_held());
    let mut found = match verdict.wait {
        // It would wait for the content only after a write that has not been made.
        None | Some(Reason::Content)
            if verdict.warnings.is_empty()
                && let Some(write) = verdict.writes.first() =>
        {
            return for_controller(write);
        }
        None => return for_controller("act"),
        Some(Reason::Driver | Reason::Retry)
            if !calls.is_empty()
                && (is_leaderless || (is_unmarked && facts.failures.is_empty())) =>
        {
            return for_controller(&format!("call {calls}"));
        }
        // These leave no mark, so only a held Lease suggests that the driver has been called.
        Some(Reason::Driver)
            if lease.is_none()
                && matches!(
                    verdict.calls[..],
                    [Method::DeleteVolume | Method::DeleteSnapshot | Method::Unpublish]
                ) =>
        {
            return for_controller(&format!("send {calls}, or to get its answer"));
        }
        Some(reason) => {
            of_reason(reason, &calls).unwrap_or_else(|| for_controller("take its turn"))
        }
    };
    if !verdict.warnings.is_empty() {
        found.why = verdict.warnings.join("; ");
    }
    found
}

/// `None` where a role only waits for its own turn.
fn of_reason(reason: Reason, calls: &str) -> Option<Advice> {
    use Actor::*;
    const FOLLOW: &str = "Explain that object in turn.";
    Some(match reason {
        Reason::Syncing
        | Reason::ApiServer
        | Reason::Worker
        | Reason::RateLimit
        | Reason::Stopping
        | Reason::Journal
        | Reason::Schedule => return None,
        Reason::Driver if calls.is_empty() => advice(
            Driver,
            "another call for the same volume comes first",
            "Wait, or list what else is stuck.",
        ),
        Reason::Driver => advice(
            Driver,
            format!("{calls} is in flight, or is due"),
            "Wait. If this lasts, read the logs of the driver and its controller.",
        ),
        Reason::Retry => advice(
            Driver,
            format!(
                "{} failed, and is retried with growing pauses",
                if calls.is_empty() { "a call" } else { calls }
            ),
            "Put right what the error names; the driver's log has more. The retry needs no help.",
        ),
        Reason::Infeasible => advice(
            User,
            "the driver says that this request can never succeed",
            "Ask for something that the driver accepts, such as a smaller size or another class.",
        ),
        Reason::Unavailable => advice(
            Unknown,
            "the plan needs a kind that is not served, or that you may not read",
            "Install the missing CRD or API, or ask again with leave to read it.",
        ),
        Reason::Invalid => advice(
            User,
            "an object has a value that cannot be used",
            "Correct that value, or create the object again.",
        ),
        Reason::Volume => advice(
            User,
            "its volume is missing, or is bound to another claim",
            "Check the PersistentVolume and its claimRef; restore it, or delete this object.",
        ),
        Reason::Class => advice(
            User,
            "its class is missing, or is another driver's",
            "Create the class, or name one of this driver's.",
        ),
        Reason::InUse => advice(
            User,
            "the volume is in use",
            "Stop the pods that use it, or wait for the copy that is being taken. The work then goes on.",
        ),
        Reason::Kubelet => advice(
            Kubelet,
            "the volume has grown, and the node has yet to grow its file system",
            "Start a pod that uses the claim. If one runs, read the log of the driver on its node.",
        ),
        Reason::ControllerManager => advice(
            ControllerManager,
            "Kubernetes has yet to hand it over, bind it or release it",
            "If this lasts, read the log of kube-controller-manager.",
        ),
        Reason::Scheduler => advice(
            Scheduler,
            "no node has been chosen for the volume",
            "Create a pod that uses the claim. If there is one, see why it is not scheduled.",
        ),
        Reason::Node => advice(
            Kubelet,
            "the node is missing, or the driver has not registered on it",
            "Check the driver's pod on that node, and `kubectl get csinode NODE -o yaml`.",
        ),
        Reason::Source => advice(User, "what it is copied from is missing or not ready", FOLLOW),
        Reason::NotReady => advice(
            Driver,
            "the snapshot is taken, and is still being processed",
            "Wait; a large volume can take hours.",
        ),
        Reason::Content => {
            advice(User, "its VolumeSnapshotContent is missing or not ready", FOLLOW)
        }
        Reason::SnapshotController => advice(
            Outrigger,
            "the snapshot-controller has yet to act on the content",
            "Check that the cluster has a snapshot-controller, and read its log.",
        ),
        Reason::Restore => advice(
            User,
            "a claim is still being filled from it",
            "Wait for that claim, or delete it.",
        ),
        Reason::Group => {
            advice(User, "it belongs to a group snapshot", "Act on the VolumeGroupSnapshot.")
        }
        Reason::Attached => advice(
            ControllerManager,
            "the volume is still attached to a node",
            "Stop the pods that use it. If none does, explain its VolumeAttachment.",
        ),
        Reason::Parked => advice(
            User,
            "a volume may exist in the driver that its claim cannot be given",
            "Look for it in the storage system, then drop its entry from the provisioner's journal.",
        ),
    })
}

/// For an object that is not done, although no role has anything to do for it.
pub fn of_hold(hold: Option<&Hold>) -> Advice {
    use Actor::*;
    let by_reason = |reason| of_reason(reason, "");
    let found = hold.and_then(|hold| match hold {
        Hold::FirstConsumer => by_reason(Reason::Scheduler),
        Hold::Binder => by_reason(Reason::ControllerManager),
        Hold::Lost => by_reason(Reason::Volume),
        Hold::NoClass => Some(advice(
            User,
            "it has no StorageClass, and no volume matches it",
            "Mark a StorageClass as the default, or create a PersistentVolume for it.",
        )),
        Hold::MissingClass(name) => Some(advice(
            User,
            format!("the StorageClass {name} does not exist"),
            "Create it, or create the claim again with another class.",
        )),
        Hold::Foreign(name) => Some(advice(
            User,
            format!("no CSI driver serves it{}", if name.is_empty() { name.clone() } else { format!(", but {name}") }),
            "Look to that provisioner, or create or remove the PersistentVolume yourself.",
        )),
        Hold::Finalizers(names) => Some(advice(
            User,
            format!("it stays for as long as something uses it, because of {names}"),
            "Delete the pods, claim or snapshot that use it. Removing a finalizer can leak the volume.",
        )),
    });
    found.unwrap_or_else(|| {
        advice(
            Unknown,
            "no role has anything to do for it",
            "Read its events, and the controller's log.",
        )
    })
}

pub fn blind() -> Advice {
    advice(
        Actor::Unknown,
        "you may not read all that its plan needs",
        "Ask again with leave to list the kinds in the warning.",
    )
}

pub fn settled() -> Advice {
    advice(Actor::Nobody, "it is as it was asked to be", "Nothing.")
}

/// The name that the driver's log has for a call.
fn rpc(method: Method) -> String {
    match method {
        Method::Expand | Method::Modify | Method::Publish | Method::Unpublish => {
            format!("Controller{method:?}Volume")
        }
        Method::ModifyProperties => "ModifyVolumeProperties".into(),
        _ => format!("{method:?}").replace("Group", "VolumeGroup"),
    }
}
