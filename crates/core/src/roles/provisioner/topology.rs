//! Where a volume may be made, and where it is best made.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Provisioner, case::Case};
use crate::{
    csi::{Segment, VolumeRequest},
    engine::{Context, Plan, Reason},
    views::{CsiNode, Key, Kind, Node, StorageClass},
};

/// How many segments a class's `allowedTopologies` may expand to.
const MAX_ALLOWED: usize = 10_000;

/// What is derived from all nodes, kept so that a claim need not look at each.
#[derive(Default)]
pub struct Atlas {
    generations: [u64; 2],
    /// The topology keys of some node that the driver runs on.
    usual_keys: Option<Vec<String>>,
    segments: BTreeMap<Vec<String>, Arc<[Segment]>>,
}

impl Atlas {
    /// The segments of the nodes that have all these keys, or the usual ones.
    fn segments(&mut self, keys: Option<Vec<String>>, cx: &mut Context) -> Plan<Arc<[Segment]>> {
        let (nodes, registered) = (cx.all::<Node>()?, cx.all::<CsiNode>()?);
        let generations = [Kind::Node, Kind::CsiNode].map(|kind| cx.generation(kind));
        if self.generations != generations {
            let keys =
                registered.filter_map(|node| Some(&node.registration.as_ref()?.topology_keys));
            let usual_keys = keys.into_iter().find(|keys| !keys.is_empty()).cloned();
            *self = Self { generations, usual_keys, segments: BTreeMap::new() };
        }
        let Some(keys) = keys.or_else(|| self.usual_keys.clone()) else {
            return Ok(Arc::default());
        };
        let segments = self.segments.entry(keys).or_insert_with_key(|keys| {
            sorted(nodes.filter_map(|node| segment_of(node, keys).ok()).collect())
        });
        Ok(segments.clone())
    }
}

impl Provisioner {
    /// Fills in the request's topology.
    pub(super) fn place(
        &mut self,
        request: &mut VolumeRequest,
        case: &mut Case,
        cx: &mut Context,
    ) -> Plan {
        if !self.options.uses_topology(cx.driver) {
            return Ok(());
        }
        let allowed = allowed(case.class).map_err(|cause| case.bad_class(&cause, cx))?;
        let home = self.home.segment(&self.options, cx)?;
        let selected = match (&case.order.selected_node, &home) {
            (None, _) => None,
            (Some(_), Some(home)) => Some(home.clone()),
            (Some(node), None) => Some(selected_segment(node, case, cx)?),
        };
        let is_strict = self.options.strict_topology && selected.is_some();
        request.requisite = match (allowed.is_empty(), home) {
            (false, _) => allowed,
            _ if is_strict => selected.iter().cloned().collect(),
            _ if selected.is_none() && !self.options.immediate_topology => return Ok(()),
            (true, Some(home)) => [home].into(),
            (true, None) => {
                let keys = selected.as_ref().map(|segment| segment.keys().cloned().collect());
                self.atlas.segments(keys, cx)?
            }
        };
        let Some(selected) = selected else {
            let first = spread(case.claim.meta.key.name()).checked_rem(request.requisite.len());
            let message = "No node has the driver's topology keys as labels yet";
            request.first_preferred =
                first.ok_or_else(|| case.refuse(Reason::Node, message, cx))?;
            return Ok(());
        };
        let first = request.requisite.iter().position(|term| satisfies(&selected, term));
        request.first_preferred = first.ok_or_else(|| {
            let message = format!(
                "The selected node is in {selected:?}, which the class's allowedTopologies exclude"
            );
            case.refuse(Reason::Node, &message, cx)
        })?;
        if is_strict {
            (request.requisite, request.first_preferred) = ([selected].into(), 0);
        }
        Ok(())
    }
}

fn selected_segment(name: &str, case: &mut Case, cx: &mut Context) -> Plan<Segment> {
    let key = Key::cluster_wide(name);
    let Some(registered) = cx.find::<CsiNode>(&key)? else {
        return Err(case.reschedule(&format!("The selected node {name} has no CSINode"), cx));
    };
    let keys = registered.registration.as_ref().map_or(&[][..], |entry| &entry.topology_keys);
    let segment = match cx.get::<Node>(&key)? {
        _ if keys.is_empty() => Err("has no topology keys of this driver in its CSINode".into()),
        None => Err("does not exist".into()),
        Some(node) => segment_of(node, keys).map_err(|key| format!("lacks the label {key}")),
    };
    segment
        .map_err(|lack| case.refuse(Reason::Node, &format!("The selected node {name} {lack}"), cx))
}

/// The error is a key that the node has no label for.
pub fn segment_of<'k>(node: &Node, keys: &'k [String]) -> Result<Segment, &'k String> {
    keys.iter().map(|key| Ok((key.clone(), node.labels.get(key).ok_or(key)?.into()))).collect()
}

pub fn satisfies(segment: &Segment, term: &Segment) -> bool {
    term.iter().all(|(key, value)| segment.get(key) == Some(value))
}

/// Every combination of values that the class allows. None means that it allows all.
pub fn allowed(class: &StorageClass) -> Result<Arc<[Segment]>, String> {
    let terms = &class.allowed_topologies;
    let sizes = terms.iter().map(|term| term.iter().map(|(_, values)| values.len()));
    let count =
        sizes.map(|sizes| sizes.fold(1, usize::saturating_mul)).fold(0, usize::saturating_add);
    if count > MAX_ALLOWED {
        return Err(format!("its allowedTopologies have more than {MAX_ALLOWED} combinations"));
    }
    let combinations = terms.iter().filter(|term| !term.is_empty()).flat_map(|term| {
        term.iter().fold(vec![Segment::new()], |partial, (key, values)| {
            let with = |segment: &Segment, value: &String| {
                segment.clone().into_iter().chain([(key.clone(), value.clone())]).collect()
            };
            partial.iter().flat_map(|segment| values.iter().map(|v| with(segment, v))).collect()
        })
    });
    Ok(sorted(combinations.collect()))
}

fn sorted(segments: BTreeSet<Segment>) -> Arc<[Segment]> {
    let mut segments = Vec::from_iter(segments);
    segments.sort_by_key(Segment::len);
    segments.into()
}

/// Spreads claims over segments, and keeps those of one StatefulSet member together. It is FNV-1,
/// because upstream must prefer the same segment for the same claim.
fn spread(claim: &str) -> usize {
    let member = claim
        .rsplit_once('-')
        .and_then(|(rest, index)| Some((rest.rsplit('-').next()?, index.parse::<u32>().ok()?)));
    let (word, index) = member.unwrap_or((claim, 0));
    let step = |hash: u32, byte| hash.wrapping_mul(0x0100_0193) ^ u32::from(byte);
    word.bytes().fold(0x811c_9dc5, step).wrapping_add(index) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_members_claims_share_a_segment_and_the_next_member_gets_the_next() {
        assert_eq!(spread("a"), 0x050c_5d7e);
        assert_eq!(spread("data-web-2"), spread("logs-web-2"));
        assert_eq!(spread("data-web-2"), spread("web") + 2);
        assert_ne!(spread("data-web-4294967296"), spread("logs-web-4294967296"));
    }
}
