//! How bad a run's storm is, and the faults that strike whole processes.

use std::time::Duration;

use outrigger_core::engine::Input;

use super::{Happening, Simulation};
use crate::{Check, Dice, Scenario, api::ProcessId};

/// The probability of each kind of fault. Each run leaves some kinds out, because one fault can
/// hide another.
#[derive(Debug)]
pub struct Weather {
    pub slow_message: f64,
    pub failed_request: f64,
    pub stale_watch: f64,
    pub broken_watch: f64,
    pub slow_call: f64,
    pub failed_call: f64,
    /// The most milliseconds that a call takes otherwise. A brisk driver gets more workers.
    pub call_time: u64,
    /// In each second.
    pub process_fault: f64,
    /// Otherwise standbys have to poll, during the storm and after it.
    pub may_watch_leases: bool,
}

impl Weather {
    pub fn draw(dice: &mut Dice) -> Self {
        let mut up_to = |worst: f64| dice.pick([0.0, worst / 4.0, worst]);
        Self {
            slow_message: up_to(0.3),
            failed_request: up_to(0.25),
            stale_watch: up_to(0.5),
            broken_watch: up_to(0.3),
            slow_call: up_to(0.4),
            failed_call: up_to(0.5),
            process_fault: 0.02 + up_to(0.25),
            call_time: dice.pick([50, 1500]),
            may_watch_leases: dice.chance(0.8),
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Crash,
    Sigterm,
    Pause,
    Partition,
    DriverRestart,
    LeaseDeletion,
    Rival,
    Revocation,
}

impl<S: Scenario> Simulation<S> {
    pub(super) fn inject_fault(&mut self) -> Check {
        use Fault::*;
        if !self.world.is_stormy {
            return Ok(());
        }
        self.schedule_within(0..2000, Happening::Fault);
        let Some(process) = self.choose_victim() else { return Ok(()) };
        let Some(replica) = self.replicas.get_mut(&process) else { return Ok(()) };
        let dice = &mut self.world.dice;
        let fault = dice.pick([
            Crash,
            Sigterm,
            Pause,
            Partition,
            DriverRestart,
            LeaseDeletion,
            Rival,
            Revocation,
        ]);
        let span = dice.millis(100..30_000);
        let until = self.world.now + span;
        self.world
            .note(format_args!("fault: {fault:?} at {process}, lasting {span:.1?} if at all"));
        match fault {
            Crash => self.exit(process),
            // A stop is checked to end in time, so nothing may prolong it.
            Sigterm | Pause if replica.is_stopping => {}
            Sigterm => {
                replica.is_stopping = true;
                self.schedule(Duration::from_secs(60), Happening::Overdue(process));
                self.deliver(process, [Input::Stop])?;
            }
            Pause => {
                replica.paused_until = until;
                self.set_alarm(process, until);
            }
            Partition => replica.cut_off_until = until,
            DriverRestart => self.restart_driver(process, span / 4)?,
            LeaseDeletion => self.delete_lease(),
            Rival => self.start_rival(),
            Revocation => {
                if let Some(&kind) = self.world.dice.choose(S::REVOCABLE) {
                    self.world.note(format_args!("nobody may use any {kind:?}"));
                    self.revoked_until.insert(kind, until);
                }
            }
        }
        Ok(())
    }

    /// Most often a leader, since little depends on a standby.
    fn choose_victim(&mut self) -> Option<ProcessId> {
        if !self.world.strikes(self.weather.process_fault) {
            return None;
        }
        let leaders = self.leases.values().filter_map(|lease| lease.holder());
        self.world.dice.choose(self.replicas.keys().copied().chain(leaders))
    }

    fn delete_lease(&mut self) {
        let intact = self.leases.iter_mut().filter(|(_, lease)| !lease.was_deleted);
        if let Some((target, lease)) = self.world.dice.choose(intact) {
            lease.was_deleted = self.world.api.delete(target).is_ok();
        }
    }

    /// Ends the storm. Faults that have begun run their course.
    pub(super) fn calm(&mut self) {
        self.world.note(format_args!("the storm is over"));
        self.world.is_stormy = false;
        // It does no work, so nothing would converge while it leads.
        self.rival = None;
    }
}
