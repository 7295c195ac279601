//! Volumes that move between nodes, while nodes are replaced and attachments are forced out.

mod cloud;
mod invariants;
mod objects;
mod users;

use std::time::Duration;

use outrigger_core::{
    csi::{Call, CallResult, Capability, Driver, Operation, Secrets},
    engine::{Assignment, Election, Tuning},
    roles::{Role, attacher::Options},
    views::Kind,
};

use self::{
    cloud::Cloud,
    invariants::Witness,
    objects::{DRIVER, Fleet},
};
use super::draw_tuning;
use crate::{Admission, Check, Scenario, World, api::Change};

pub struct Attaching {
    options: Options,
    fleet: Fleet,
    cloud: Cloud,
    witness: Witness,
    /// The probability that a user does something in a turn.
    activity: f64,
}

impl Scenario for Attaching {
    const REVOCABLE: &[Kind] = &[Kind::Attachment, Kind::Volume, Kind::CsiNode, Kind::Secret];
    const OVERLAPS_CALLS: bool = false;

    fn new(world: &mut World) -> Self {
        let dice = &mut world.dice;
        let tuning = Tuning { timeout: Duration::from_secs(15), ..draw_tuning(dice) };
        let options = Options {
            tuning,
            default_fs_type: "ext4".into(),
            reconcile_interval: Duration::from_secs(dice.pick([5, 20])),
            max_entries: dice.pick([0, 1]),
            error_codes: true,
            is_named: false,
        };
        let (cloud, activity) = (Cloud::draw(dice), dice.pick([0.2, 0.5, 0.9]));
        world.note(format_args!("{options:?} {cloud:?}"));
        Self { options, fleet: Fleet::create(world), cloud, witness: Witness::default(), activity }
    }

    fn driver(&self) -> Driver {
        use Capability::*;
        let listing = [ListVolumes, ListPublishedNodes].into_iter().filter(|_| self.cloud.lists);
        let capabilities = listing.chain([ControllerService, Publish]).collect();
        Driver { name: DRIVER.into(), capabilities }
    }

    fn roles(&self) -> Vec<Role> {
        vec![Role::Attacher]
    }

    fn assignments(&self, election: Option<Election>) -> Vec<Assignment> {
        vec![self.options.clone().assignment(election)]
    }

    fn tick(&mut self, world: &mut World) {
        if !world.is_stormy {
            users::relent(&self.fleet, world);
        } else if world.strikes(self.activity) {
            users::meddle(&self.fleet, &mut self.cloud, world);
        }
    }

    fn admit(&mut self, call: &Call, secrets: &Secrets, world: &World) -> Check<Admission> {
        let subject = match &call.operation {
            Operation::Publish { volume, node, .. } | Operation::Unpublish { volume, node } => {
                let seat = self.fleet.seat(volume, node).ok_or("the call is for no known node")?;
                self.witness.check_call(seat, node, call, secrets, world)?;
                volume.clone()
            }
            Operation::ListVolumes { .. } if self.cloud.lists => "the list".into(),
            _ => return Err("the driver cannot take this call".into()),
        };
        Ok(Admission { subject, aborts_overlap: self.cloud.aborts_overlap })
    }

    fn serve(&mut self, call: &Call, world: &mut World) -> CallResult {
        self.cloud.serve(call, world)
    }

    fn check(&mut self, change: &Change, world: &World) -> Check {
        self.witness.check_change(&self.fleet, &self.cloud, change, world)
    }

    fn converged(&self, world: &World) -> Check {
        self.witness.check_settled(&self.fleet, &self.cloud, world)
    }
}
