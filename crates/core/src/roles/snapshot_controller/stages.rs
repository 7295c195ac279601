//! Times the stages of a snapshot for upstream's metrics, and tells when one is reached.

use super::{deletion::is_held, event};
use crate::{
    engine::{Context, Measure, Tone},
    time::Instant,
    views::snapshot::{Form, Snapshot},
};

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Taken,
    Ready,
    Deleted,
}

#[derive(Default)]
pub struct Stages {
    /// Those that the snapshot is on its way to, and since when.
    open: Vec<(Stage, Instant)>,
    driver: Option<String>,
    is_pre_provisioned: bool,
}

impl Stage {
    fn is_ahead_of(self, snapshot: &Snapshot) -> bool {
        let (status, is_deleting) = (&snapshot.status, snapshot.meta.is_deleting);
        match self {
            Self::Taken => !is_deleting && !status.is_ready() && status.created.is_none(),
            Self::Ready => !is_deleting && !status.is_ready(),
            Self::Deleted => is_deleting && is_held(snapshot),
        }
    }

    fn operation(self, form: Form) -> &'static str {
        match self {
            Self::Taken => form.pick("CreateSnapshot", "CreateGroupSnapshot"),
            Self::Ready => form.pick("CreateSnapshotAndReady", "CreateGroupSnapshotAndReady"),
            Self::Deleted => form.pick("DeleteSnapshot", "DeleteGroupSnapshot"),
        }
    }

    fn announce(self, snapshot: &Snapshot, cx: &mut Context) {
        let form = snapshot.form;
        let (reason, news) = match self {
            Self::Taken => (form.pick("SnapshotCreated", "GroupSnapshotCreated"), "has been taken"),
            _ => (form.pick("SnapshotReady", "GroupSnapshotReady"), "is ready to use"),
        };
        let message = format!("The {} {} {news}", form.names().noun, snapshot.meta.key);
        cx.emit(event(snapshot, Tone::Outcome, reason, message));
    }
}

impl Stages {
    pub fn set_driver(&mut self, driver: &str) {
        self.driver.get_or_insert_with(|| driver.into());
    }

    /// Ends the stages that the snapshot has reached or given up, and opens those ahead of it.
    pub fn follow(&mut self, snapshot: Option<&Snapshot>, in_flight: &mut usize, cx: &mut Context) {
        let (form, now, before) = (Form::of(cx.subject.kind), cx.now.instant, self.open.len());
        let is_ahead = |stage: Stage| snapshot.is_some_and(|snapshot| stage.is_ahead_of(snapshot));
        let living = snapshot.filter(|snapshot| !snapshot.meta.is_deleting);
        for (stage, since) in self.open.extract_if(.., |(stage, _)| !is_ahead(*stage)) {
            living.into_iter().for_each(|snapshot| stage.announce(snapshot, cx));
            let labels = [
                self.driver.as_deref().unwrap_or("unknown"),
                stage.operation(form),
                if self.is_pre_provisioned { "pre-provisioned" } else { "dynamic" },
                if living.is_some() || stage == Stage::Deleted { "success" } else { "cancel" },
            ];
            cx.measure(Measure::SnapshotOperation, &labels, now.since(since).as_secs_f64());
        }
        for stage in [Stage::Taken, Stage::Ready, Stage::Deleted] {
            if is_ahead(stage) && self.open.iter().all(|(open, _)| *open != stage) {
                self.open.push((stage, now));
            }
        }
        self.is_pre_provisioned |= snapshot.is_some_and(Snapshot::is_pre_provisioned);
        if self.open.len() != before {
            *in_flight = (*in_flight + self.open.len()).saturating_sub(before);
            cx.measure(Measure::SnapshotOperationsInFlight, &[], *in_flight as f64);
        }
    }
}
