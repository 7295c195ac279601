//! Turns users' snapshots into contents, and copies the results back.
//!
//! It never calls a driver. It meets the snapshotter only in the contents, so either can be
//! upstream's.

mod binding;
mod claims;
mod deletion;
mod fault;
mod members;
mod order;
mod stages;

use self::{fault::Stop, stages::Stages};
use crate::{
    api::Feed,
    csi::{Call, CallResult, Driver},
    engine::{Assignment, Context, Election, Event, Needs, Plan, Planner, Reason, Tone, Tuning},
    roles::Role,
    time::Instant,
    views::{
        Claim, Key, Kind, Scope,
        snapshot::{Form, ONE_SOURCE, Snapshot, SnapshotContent, SnapshotSource, names},
    },
};

const ROLE: Role = Role::SnapshotController;

/// The flags and feature gates of the role.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub tuning: Tuning,
    /// `CSIVolumeGroupSnapshot`
    pub groups: bool,
    /// `--prevent-volume-mode-conversion`
    pub records_volume_mode: bool,
    /// `--enable-distributed-snapshotting`
    pub distributed: bool,
}

struct SnapshotController {
    options: Options,
    /// How many stages are open, of all snapshots.
    in_flight: usize,
}

#[derive(Default)]
struct Memory {
    stages: Stages,
    /// Whether the content has been asked for, and nobody has been told.
    is_creating: bool,
    /// When the snapshot was first seen with its content.
    bound_at: Option<Instant>,
}

impl Options {
    pub fn assignment(self, election: Option<Election>) -> Assignment {
        let role = (ROLE, self.tuning);
        Assignment::new(SnapshotController { options: self, in_flight: 0 }, role, None, election)
    }
}

impl Planner for SnapshotController {
    type Memory = Memory;

    fn needs(&self, _: &Driver) -> Result<Needs, &'static str> {
        use Kind::*;
        let mut needs = Needs {
            subjects: vec![Snapshot, SnapshotContent, Claim],
            essential: [Snapshot, SnapshotContent, SnapshotClass, Claim, Volume]
                .map(Feed::all)
                .into(),
            ..Needs::default()
        };
        if self.options.groups {
            needs.subjects.extend([Group, GroupContent]);
            needs.optional.extend([Group, GroupContent, GroupClass].map(Feed::all));
        }
        needs.optional.extend(self.options.distributed.then_some(Feed::all(Node)));
        Ok(needs)
    }

    fn plan(&mut self, memory: &mut Memory, cx: &mut Context) -> Plan {
        let form = Form::of(cx.subject.kind);
        match cx.subject.kind {
            Kind::Claim => {
                cx.subject::<Claim>()?.map_or(Ok(()), |claim| claims::release(claim, cx))
            }
            Kind::SnapshotContent | Kind::GroupContent => {
                form.subject(cx)?.map_or(Ok(()), |content| protect_content(content, cx))
            }
            _ => {
                let snapshot = form.subject::<Snapshot>(cx)?;
                memory.stages.follow(snapshot, &mut self.in_flight, cx);
                snapshot.map_or(Ok(()), |snapshot| self.tend(snapshot, memory, cx))?;
                memory.stages.follow(None, &mut self.in_flight, cx);
                Ok(())
            }
        }
    }

    fn learn(&mut self, _: &mut Memory, _: &Call, _: CallResult, _: Instant) {}

    fn forget(&mut self) {
        self.in_flight = 0;
    }

    fn widen(&self, scope: &mut Scope) {
        scope.all_snapshots = true;
        scope.claim_labels |= self.options.groups;
    }
}

impl SnapshotController {
    fn tend(&self, snapshot: &Snapshot, memory: &mut Memory, cx: &mut Context) -> Plan {
        if snapshot.meta.is_deleting {
            return deletion::finalize(&self.options, snapshot, memory, cx);
        }
        binding::fulfil(&self.options, snapshot, memory, cx).map_err(|stop| match stop {
            Stop::Step(step) => step,
            Stop::Fault(fault) => fault.report(snapshot, cx),
        })
    }
}

impl Memory {
    fn meet(&mut self, content: &SnapshotContent, now: Instant) -> Instant {
        self.stages.set_driver(&content.driver);
        *self.bound_at.get_or_insert(now)
    }
}

/// The content that the snapshot has, asks for or will get.
fn content_key(snapshot: &Snapshot) -> Key {
    match (&snapshot.status.content, &snapshot.source) {
        (Some(key), _) | (_, Some(SnapshotSource::Content(key))) => key.clone(),
        _ if snapshot.is_member() => members::content_key(snapshot),
        _ => dynamic_key(snapshot),
    }
}

fn dynamic_key(snapshot: &Snapshot) -> Key {
    Key::cluster_wide(&format!("{}-{}", snapshot.form.names().content_prefix, snapshot.meta.uid))
}

/// The finalizers that a snapshot needs before anything is done on its behalf.
fn finalizers(form: Form, is_disposable: bool) -> Vec<&'static str> {
    match form {
        Form::Single if is_disposable => {
            vec![names::SOURCE_FINALIZER, form.names().bound_finalizer]
        }
        Form::Single => vec![names::SOURCE_FINALIZER],
        Form::Group => vec![form.names().bound_finalizer],
    }
}

/// Adds them, and with the same write the name of a default class.
fn protect(
    snapshot: &Snapshot,
    is_disposable: bool,
    class: Option<&Key>,
    cx: &mut Context,
) -> Plan {
    let (form, names) = (snapshot.form, snapshot.form.names());
    let mut patch = snapshot.meta.finalizer_patch(&finalizers(form, is_disposable), &[]);
    if let Some(class) = class.filter(|_| snapshot.class.is_none()) {
        patch.get_or_insert_default()["spec"][names.class_field] = class.name().into();
    }
    cx.act_as(ROLE, form.pick("SnapshotFinalizerError", "GroupSnapshotFinalizerError"));
    cx.patch(names.snapshot, &snapshot.meta, patch)
}

/// An unbound content gets no finalizer, or deleting a mistaken import would destroy its snapshot.
fn protect_content(content: &SnapshotContent, cx: &mut Context) -> Plan {
    let (form, names) = (content.form, content.form.names());
    if content.meta.is_deleting {
        return Ok(());
    }
    if content.source.is_none() {
        let reason = form.pick("ContentValidationError", "GroupContentValidationError");
        let message = ONE_SOURCE.into();
        cx.warn(Event::new(ROLE, names.content, &content.meta, Tone::Warning, reason, message));
        return Err(Reason::Invalid.into());
    }
    let needed = content.snapshot_uid.as_ref().map(|_| names.content_finalizer);
    cx.patch(names.content, &content.meta, content.meta.finalizer_patch(needed.as_slice(), &[]))
}

fn event(snapshot: &Snapshot, tone: Tone, reason: &'static str, message: String) -> Event {
    Event::new(ROLE, snapshot.form.names().snapshot, &snapshot.meta, tone, reason, message)
}
