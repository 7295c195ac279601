//! Checks, from what the proxies and the driver saw, that only a Lease's holder acted under it.

use std::time::{Duration, Instant};

use outrigger_core::roles::Role::{self, *};
use outrigger_testkit::{
    Site,
    driver::{Method, Received},
    proxy::Seen,
};

use super::{
    findings::Finding,
    pod::{LEASE, Pod},
    time_of_day,
};

/// How late a request may arrive that had passed the leadership check when its sender lost the
/// Lease or was paused.
const IN_TRANSIT: Duration = Duration::from_secs(2);
/// The provisioner comes last, because its Lease's name is a part of the others'.
const ELECTED: [Role; 5] = [Resizer, Snapshotter, SnapshotController, Attacher, Provisioner];

/// A write to an election's Lease that was not refused.
struct Bid {
    role: Role,
    pod: &'static str,
    at: Instant,
    is_release: bool,
    /// Otherwise the server's answer is unknown.
    is_confirmed: bool,
}

/// A call or a write, which needs the Lease of one of these roles.
struct Act {
    at: Instant,
    roles: &'static [Role],
    what: String,
}

pub fn check(site: &Site, pods: &[Pod]) -> Vec<Finding> {
    let driver = site.driver.name();
    let mut bids: Vec<_> = pods.iter().flat_map(|pod| bids(pod, &driver)).collect();
    // Each write names the version before it, so those that landed did so in this order.
    bids.sort_by_key(|bid| bid.at);
    let check = |pod: &Pod| {
        let mut acts = acts(pod, &driver);
        acts.retain(|Act { at, roles, .. }| {
            let has_woken = pod.wakings.iter().any(|woke| (*woke..*woke + IN_TRANSIT).contains(at));
            !has_woken && !roles.iter().any(|role| may_hold(&bids, *role, pod.name, *at))
        });
        let (count, Act { at, what, .. }) = (acts.len(), acts.iter().min_by_key(|act| act.at)?);
        let at = time_of_day(*at);
        Some(Finding::by(pod, format!("{count} acts without the Lease, the first at {at}: {what}")))
    };
    let stolen = thefts(&bids).filter_map(|Bid { role, pod, at, .. }| {
        let text = format!("took the {role}'s Lease from a live holder at {}", time_of_day(*at));
        Some(Finding::by(pods.iter().find(|other| other.name == *pod)?, text))
    });
    pods.iter().filter_map(check).chain(stolen).collect()
}

/// The bids that took a Lease which had neither been released nor expired.
fn thefts(bids: &[Bid]) -> impl Iterator<Item = &Bid> {
    let is_theft = |index: usize, bid: &Bid| {
        let mut earlier = bids[..index].iter().rev().filter(|other| other.role == bid.role);
        let last = earlier.find(|other| other.is_confirmed || other.is_release);
        last.is_some_and(|last| !last.is_release && last.pod != bid.pod && bid.at < last.at + LEASE)
    };
    let confirmed = bids.iter().enumerate().filter(|(_, bid)| bid.is_confirmed);
    confirmed.filter(move |(index, bid)| is_theft(*index, bid)).map(|(_, bid)| bid)
}

fn bids(pod: &Pod, driver: &str) -> impl Iterator<Item = Bid> {
    let requests = pod.proxy.seen("").into_iter();
    let may_have_landed =
        |seen: &Seen| !seen.is_intercepted && !matches!(seen.status, Some(400..500));
    requests.filter(may_have_landed).filter_map(|seen| {
        Some(Bid {
            role: election_of(&seen, driver)?,
            pod: pod.name,
            at: seen.at,
            is_release: seen.body["spec"]["holderIdentity"] == "",
            is_confirmed: matches!(seen.status, Some(200..300)),
        })
    })
}

fn acts(pod: &Pod, driver: &str) -> Vec<Act> {
    let calls = pod.calls().into_iter().map(|Received { method, volume, at, .. }| Act {
        at,
        roles: callers(method),
        what: format!("{method:?} {volume}"),
    });
    let writes = pod.proxy.seen("").into_iter().filter(|seen| election_of(seen, driver).is_none());
    let writes = writes.filter_map(|Seen { action, uri, at, .. }| {
        Some(Act { at, roles: writers(&action)?, what: format!("{action} {uri}") })
    });
    calls.chain(writes).collect()
}

/// The role whose Lease this request writes.
fn election_of(seen: &Seen, driver: &str) -> Option<Role> {
    let is_named = |name: String| match seen.body.as_str() {
        Some(protobuf) => protobuf.contains(&name),
        None => seen.body["metadata"]["name"] == name,
    };
    let is_lease = seen.action.ends_with(" leases");
    ELECTED.into_iter().find(|role| is_lease && role.lease_name(driver).is_ok_and(is_named))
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
        (_, resource) if resource.contains("snapshotcontents") => {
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

    #[test]
    fn a_lease_is_stolen_unless_it_was_released_or_had_expired() {
        let start = Instant::now();
        let bids =
            [(0, "a", false), (6, "b", false), (7, "b", true), (8, "c", false), (13, "a", false)]
                .map(|(second, pod, is_release)| {
                    let at = start + Duration::from_secs(second);
                    Bid { role: Resizer, pod, at, is_release, is_confirmed: true }
                });
        assert_eq!(Vec::from_iter(thefts(&bids).map(|bid| (bid.at - start).as_secs())), [13]);
    }
}
