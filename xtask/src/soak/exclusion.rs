//! Checks, from what the proxies and the driver saw, that only a Lease's holder acted under it.

use std::time::{Duration, Instant};

use outrigger_core::roles::Role::{self, *};
use outrigger_testkit::{Site, driver::Method, proxy::Seen};

use super::{findings::Finding, pod::Pod};

/// How late a request may arrive that had passed the leadership check when its sender lost the
/// Lease or was paused.
const IN_TRANSIT: Duration = Duration::from_secs(2);
const ELECTED: [Role; 5] = [Resizer, Snapshotter, SnapshotController, Provisioner, Attacher];

/// A write to an election's Lease that was not refused.
struct Bid<'a> {
    role: Role,
    pod: &'a str,
    at: Instant,
    is_release: bool,
    /// Otherwise the server's answer is unknown.
    is_confirmed: bool,
}

pub fn check(site: &Site, pods: &[Pod]) -> Vec<Finding> {
    let driver = site.driver.name();
    let lease_of = |seen: &Seen| {
        let name = seen.body["metadata"]["name"].as_str()?;
        ELECTED.into_iter().find(|role| role.lease_name(&driver).is_ok_and(|lease| lease == name))
    };
    let mut bids = Vec::new();
    for pod in pods {
        for seen in pod.proxy.seen("").iter().filter(|seen| seen.action.ends_with(" leases")) {
            let Some(role) = lease_of(seen).filter(|_| !matches!(seen.status, Some(400..500)))
            else {
                continue;
            };
            let is_release = seen.body["spec"]["holderIdentity"] == "";
            let is_confirmed = matches!(seen.status, Some(200..300));
            bids.push(Bid { role, pod: pod.name, at: seen.at, is_release, is_confirmed });
        }
    }
    // Each write names the version before it, so those that landed did so in this order.
    bids.sort_by_key(|bid| bid.at);

    let (calls, mut findings) = (site.driver.all_calls(), Vec::new());
    for pod in pods {
        let calls = calls.iter().filter(|call| call.socket == pod.driver.socket());
        let calls = calls.map(|call| {
            (call.at, callers(call.method), format!("{:?} {}", call.method, call.volume))
        });
        let writes = pod.proxy.seen("").into_iter().filter(|seen| lease_of(seen).is_none());
        let writes = writes.filter_map(|seen| {
            Some((seen.at, writers(&seen.action)?, format!("{} {}", seen.action, seen.uri)))
        });
        for (at, roles, what) in calls.chain(writes) {
            let has_just_woken =
                pod.wakings.iter().any(|woke| (*woke..*woke + IN_TRANSIT).contains(&at));
            if !has_just_woken && !roles.iter().any(|role| may_hold(&bids, *role, pod.name, at)) {
                findings
                    .push(Finding::by(pod, format!("{what} came without the Lease of {roles:?}")));
            }
        }
    }
    findings
}

/// Whether the pod has bid for the Lease since it last was certainly another's, or free.
fn may_hold(bids: &[Bid], role: Role, pod: &str, at: Instant) -> bool {
    let earlier = bids[..bids.partition_point(|bid| bid.at <= at)].iter().rev();
    let is_ours = |bid: &Bid| bid.pod == pod && !bid.is_release;
    let is_decisive = |bid: &&Bid| is_ours(bid) || (bid.is_confirmed && bid.at + IN_TRANSIT < at);
    earlier.filter(|bid| bid.role == role).find(is_decisive).is_some_and(is_ours)
}

fn callers(method: Method) -> &'static [Role] {
    use Method::*;
    match method {
        Expand | Modify | ModifyProperties => &[Resizer],
        CreateVolume | DeleteVolume | GetCapacity | NodeInfo => &[Provisioner],
        Publish | Unpublish | ListVolumes => &[Attacher],
        _ => &[Snapshotter],
    }
}

/// The roles that could have sent a request. Reads and events need no Lease.
fn writers(action: &str) -> Option<&'static [Role]> {
    Some(match action.split_once(' ')? {
        ("get" | "list" | "watch", _) | (_, "events") => return None,
        (_, "persistentvolumeclaims/status") => &[Resizer],
        ("patch", "persistentvolumes") => &[Resizer, Provisioner, Attacher],
        (_, "persistentvolumes" | "leases") => &[Provisioner],
        (_, "volumeattachments" | "volumeattachments/status") => &[Attacher],
        (_, "volumesnapshotcontents" | "volumesnapshotcontents/status") => {
            &[Snapshotter, SnapshotController]
        }
        _ => &[SnapshotController, Provisioner],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_is_held_from_a_bid_until_just_after_a_confirmed_loss() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let bids = [
            (10, "a", false, true),
            (20, "b", false, false),
            (30, "b", false, true),
            (40, "b", true, true),
        ]
        .map(|(second, pod, is_release, is_confirmed)| Bid {
            role: Resizer,
            pod,
            at: at(second),
            is_release,
            is_confirmed,
        });
        let holders = |second| -> String {
            ["a", "b"].into_iter().filter(|pod| may_hold(&bids, Resizer, pod, at(second))).collect()
        };
        assert_eq!([5, 15, 25, 31, 35, 45].map(holders), ["", "a", "ab", "ab", "b", ""]);
        assert!(!may_hold(&bids, Attacher, "a", at(15)));
    }
}
