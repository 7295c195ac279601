//! Compares attachments with the driver's list of volumes.
//!
//! A paged list may miss volumes and name extra nodes, so it is only a hint. All that it can cause
//! is one more publish of a live attachment, or unpublish of a terminating one.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tracing::{debug, warn};

use super::{Options, case};
use crate::{
    csi::{CallResult, Capability, Code, Driver, Operation, Reply},
    engine::{Context, Event, Plan, Reason, Step, Tone},
    roles::Role,
    time::Instant,
    views::{Attachment, CsiNode, Key, Kind, Meta, Ref, Version, Volume},
};

pub const CHORE: &str = "list-volumes";
/// How often one round starts again because the driver has dropped its token.
const MAX_RESTARTS: u32 = 3;
/// Keeps `--reconcile-sync=0` from being a busy loop.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Listing {
    round: Option<Round>,
    next_round: Instant,
    /// The attachments that the last round contradicts, as they were then.
    disputed: BTreeMap<Key, Version>,
}

#[derive(Default)]
struct Round {
    /// Our attachments before the first page. The list says nothing of one that has changed since.
    attachments: Vec<(Key, Version)>,
    /// The node IDs of each volume that has any.
    published: BTreeMap<String, Vec<String>>,
    /// That of the next page, which for the first is empty. `None` after the last.
    token: Option<String>,
    used_tokens: BTreeSet<String>,
    restarts: u32,
    has_new_page: bool,
}

pub fn is_offered(driver: &Driver) -> bool {
    use Capability::*;
    [Publish, ListVolumes, ListPublishedNodes].into_iter().all(|needed| driver.can(needed))
}

impl Listing {
    pub fn plan(&mut self, options: &Options, cx: &mut Context) -> Plan {
        cx.await_calls()?;
        if !is_offered(cx.driver) {
            *self = Self::default();
            return Ok(());
        }
        let round = match &mut self.round {
            Some(round) => round,
            None if cx.now.instant < self.next_round => return Err(due_at(self.next_round)),
            None => self.round.insert(Round::begin(cx)?),
        };
        let Some(token) = round.token.clone() else {
            self.disputed = round.compare(cx);
            self.end_round(options, cx.now.instant);
            return Err(due_at(self.next_round));
        };
        if std::mem::take(&mut round.has_new_page) {
            // The engine takes a long run of steps without a wait for a fight between writers.
            return Err(due_at(cx.now.instant));
        }
        cx.worker(Role::Attacher)?;
        let operation = Operation::ListVolumes { max_entries: options.max_entries, token };
        Err(Step::Call(vec![options.tuning.call(operation, None, false)], Vec::new()))
    }

    pub fn learn(&mut self, result: CallResult, options: &Options, now: Instant) {
        if let Some(Err(cause)) = self.round.as_mut().map(|round| round.take_page(result)) {
            warn!(cause, "Cannot list the driver's volumes; trying again after --reconcile-sync");
            self.end_round(options, now);
        }
    }

    /// Whether the last round contradicts this very version. It is said once.
    pub fn take_dispute(&mut self, attachment: &Meta) -> bool {
        self.disputed.remove(&attachment.key).is_some_and(|seen| seen == attachment.version)
    }

    fn end_round(&mut self, options: &Options, now: Instant) {
        self.round = None;
        self.next_round = now + options.reconcile_interval.max(SHORTEST_PAUSE);
    }
}

impl Round {
    fn begin(cx: &mut Context) -> Plan<Self> {
        // An attachment whose volume or node is not yet listed would be passed over.
        _ = (cx.all::<Volume>()?, cx.all::<CsiNode>()?);
        let ours = cx.all::<Attachment>()?.filter(|attachment| attachment.ours.is_some());
        let attachments = ours.map(|a| (a.meta.key.clone(), a.meta.version.clone())).collect();
        Ok(Self { attachments, token: Some(String::new()), ..Self::default() })
    }

    fn take_page(&mut self, result: CallResult) -> Result<(), String> {
        self.has_new_page = true;
        match result {
            Ok(Reply::Volumes { published, next }) => {
                for (handle, nodes) in published {
                    self.published.remove(&handle);
                    self.published.extend((!nodes.is_empty()).then_some((handle, nodes)));
                }
                if !next.is_empty() && !self.used_tokens.insert(next.clone()) {
                    return Err("the driver gave the same token twice".into());
                }
                self.token = Some(next).filter(|next| !next.is_empty());
            }
            Ok(_) => return Err("the reply is not a list".into()),
            Err(error) if error.answer() == Some(Code::Aborted) && self.restarts < MAX_RESTARTS => {
                (self.published, self.used_tokens) = Default::default();
                (self.token, self.restarts) = (Some(String::new()), self.restarts + 1);
            }
            Err(error) => return Err(error.to_string()),
        }
        Ok(())
    }

    /// Wakes the attachments that the list contradicts, and gives them.
    fn compare(&self, cx: &mut Context) -> BTreeMap<Key, Version> {
        let mut disputed = BTreeMap::new();
        for (key, version) in &self.attachments {
            let unchanged = cx.peek::<Attachment>(key).filter(|a| a.meta.version == *version);
            let Some(attachment) = unchanged else { continue };
            if let Some(message) = self.objection(attachment, cx) {
                let (role, kind, meta) = (Role::Attacher, Kind::Attachment, &attachment.meta);
                cx.emit(Event::new(role, kind, meta, Tone::Warning, "Mismatch", message));
                cx.wake(Ref::new(kind, key));
                disputed.insert(key.clone(), version.clone());
            }
        }
        debug!(disputed = disputed.len(), "Compared attachments with the driver's list");
        disputed
    }

    /// `None` also if the attachment's volume or node ID cannot be found.
    fn objection(&self, attachment: &Attachment, cx: &Context) -> Option<String> {
        let ours = attachment.ours.as_ref()?;
        let recorded = ours.node_ids.last().map(String::as_str);
        let node_id = case::node_id(cx.peek(&attachment.node)).or(recorded)?;
        let volume = attachment.volume.as_ref().and_then(|volume| cx.peek(&volume.key));
        let handle = listed_handle(&case::source(attachment, volume).ok()?.handle, node_id);
        let nodes = self.published.get(&*handle);
        let is_listed = nodes.is_some_and(|nodes| nodes.iter().any(|id| id == node_id));
        let (attached, verb) =
            (ours.status.attached, if is_listed { "lists" } else { "does not list" });
        (attached != is_listed)
            .then(|| format!("attached is {attached}, but the driver {verb} {handle} on {node_id}"))
    }
}

fn due_at(instant: Instant) -> Step {
    Step::Wait(Reason::Schedule.until(instant))
}

/// A migrated GCE disk does not know its project, and may not know its place. The driver lists it
/// under those of the node.
fn listed_handle<'a>(handle: &'a str, node_id: &str) -> Cow<'a, str> {
    const UNKNOWN: &str = "UNSPECIFIED";
    let parts = |path| -> Vec<&str> { str::split(path, '/').collect() };
    match (&parts(handle)[..], &parts(node_id)[..]) {
        (
            &["projects", UNKNOWN, extent, place, "disks", disk],
            &["projects", project, _, zone, ..],
        ) => {
            let place = match (place, extent) {
                (UNKNOWN, "regions") => zone.rsplit_once('-').map_or(zone, |(region, _)| region),
                (UNKNOWN, _) => zone,
                _ => place,
            };
            format!("projects/{project}/{extent}/{place}/disks/{disk}").into()
        }
        _ => handle.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_migrated_gce_handle_is_completed_from_the_node() {
        let node = "projects/p/zones/us-east1-b/instances/i";
        for (given, listed) in [
            ("UNSPECIFIED/zones/UNSPECIFIED", "p/zones/us-east1-b"),
            ("UNSPECIFIED/zones/us-east1-c", "p/zones/us-east1-c"),
            ("UNSPECIFIED/regions/UNSPECIFIED", "p/regions/us-east1"),
            ("q/zones/us-east1-c", "q/zones/us-east1-c"),
        ] {
            let [given, listed] = [given, listed].map(|at| format!("projects/{at}/disks/d"));
            assert_eq!(listed_handle(&given, node), listed);
        }
        assert_eq!(listed_handle("vol-1", "i-1"), "vol-1");
    }

    fn page(entries: &[(&str, &[&str])], next: &str) -> CallResult {
        let entry = |(handle, nodes): &(&str, &[&str])| {
            (handle.to_string(), nodes.iter().map(ToString::to_string).collect())
        };
        Ok(Reply::Volumes { published: entries.iter().map(entry).collect(), next: next.into() })
    }

    #[test]
    fn the_last_entry_for_a_volume_wins() {
        let mut round = Round::default();
        round.take_page(page(&[("a", &["n"]), ("b", &["n"])], "2")).unwrap();
        round.take_page(page(&[("a", &[]), ("b", &["m"])], "")).unwrap();
        assert_eq!(round.published, [("b".into(), vec!["m".into()])].into());
        assert_eq!(round.token, None);
    }

    #[test]
    fn a_list_that_goes_in_circles_is_given_up() {
        let mut round = Round::default();
        let results = ["2", "3", "2"].map(|next| round.take_page(page(&[], next)).is_ok());
        assert_eq!(results, [true, true, false]);
    }
}
