//! Attaches volumes to nodes, and detaches them.
//!
//! An attachment's finalizer means "the node may have the volume". It is written before the first
//! publish, and only the driver's OK to an unpublish takes it away.

mod attach;
mod case;
mod detach;
mod listing;

use std::time::Duration;

use self::{
    case::{Case, Memory},
    listing::Listing,
};
use crate::{
    api::Feed,
    csi::{Call, CallResult, Capability, Driver, Method},
    engine::{Assignment, Context, Election, Needs, Plan, Planner, Reason, Tuning, sanitize},
    roles::Role,
    time::Instant,
    views::{Attachment, Kind, Volume},
};

/// The flags and feature gates of the role.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub tuning: Tuning,
    pub default_fs_type: String,
    /// `--reconcile-sync`
    pub reconcile_interval: Duration,
    pub max_entries: i32,
    /// `MutableCSINodeAllocatableCount`
    pub error_codes: bool,
    /// Whether the role was asked for by name, and so also serves a driver that cannot publish.
    pub is_named: bool,
}

struct Attacher {
    options: Options,
    listing: Listing,
}

impl Options {
    pub fn assignment(self, election: Option<Election>) -> Assignment {
        let role = (Role::Attacher, self.tuning);
        let attacher = Attacher { options: self, listing: Listing::default() };
        Assignment::new(attacher, role, None, election)
    }
}

/// Upstream's, on both the attachment and its volume.
pub fn finalizer(driver: &str) -> String {
    format!("external-attacher/{}", sanitize(driver))
}

impl Planner for Attacher {
    type Memory = Memory;

    fn needs(&self, driver: &Driver) -> Result<Needs, &'static str> {
        let publishes = driver.can(Capability::Publish);
        if !publishes && !self.options.is_named {
            return Err(
                "the driver cannot publish volumes (if its CSIDriver has attachRequired, or \
                        its volumes were attached before, name the role in --roles)",
            );
        }
        let subjects = vec![Kind::Attachment, Kind::Volume];
        let watched = subjects.iter().copied().chain(publishes.then_some(Kind::CsiNode));
        Ok(Needs {
            essential: watched.map(Feed::all).collect(),
            subjects,
            chores: listing::is_offered(driver).then_some(listing::CHORE).into_iter().collect(),
            optional: Vec::new(),
        })
    }

    fn plan(&mut self, memory: &mut Memory, cx: &mut Context) -> Plan {
        match cx.subject.kind {
            Kind::Attachment => self.tend(memory, cx),
            Kind::Volume => release_volume(cx),
            _ => self.listing.plan(&self.options, cx),
        }
    }

    fn learn(&mut self, memory: &mut Memory, call: &Call, result: CallResult, now: Instant) {
        match call.method() {
            Method::ListVolumes => self.listing.learn(result, &self.options, now),
            _ => memory.learn(call, result, &self.options, now),
        }
    }

    fn forget(&mut self) {
        self.listing = Listing::default();
    }
}

impl Attacher {
    fn tend(&mut self, memory: &mut Memory, cx: &mut Context) -> Plan {
        let Some(attachment) = cx.subject::<Attachment>()? else { return Ok(()) };
        let Some(ours) = &attachment.ours else { return Ok(()) };
        let is_disputed = self.listing.take_dispute(&attachment.meta);
        cx.await_calls()?;
        memory.follow(&attachment.meta, is_disputed);

        let finalizer = finalizer(&cx.driver.name);
        let case = Case { options: &self.options, attachment, ours, finalizer };
        if attachment.meta.is_deleting {
            detach::plan(&case, memory, cx)
        } else {
            attach::plan(&case, memory, cx)
        }
    }
}

/// A volume keeps the finalizer between attachments, until it is deleted or its migration is
/// rolled back. The name alone says that the finalizer is ours, whatever the volume's source.
fn release_volume(cx: &mut Context) -> Plan {
    let Some(Volume { meta, ours, .. }) = cx.subject()? else { return Ok(()) };
    let is_in_tree = ours.as_ref().is_some_and(|ours| ours.migrated && !ours.is_handed_over);
    if !meta.is_deleting && !is_in_tree {
        return Ok(());
    }
    let Some(patch) = meta.finalizer_patch(&[], &[&finalizer(&cx.driver.name)]) else {
        return Ok(());
    };
    match cx.referrers::<Attachment>(cx.subject.clone())?[..] {
        [] => {
            cx.catch_up(Kind::Attachment)?;
            cx.patch(Kind::Volume, meta, Some(patch))
        }
        _ if meta.is_deleting => Err(Reason::Attached.into()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_finalizer_is_upstreams() {
        assert_eq!(super::finalizer("ebs.csi.aws.com"), "external-attacher/ebs-csi-aws-com");
        assert_eq!(super::finalizer("odd_name."), "external-attacher/odd-name-X");
    }
}
