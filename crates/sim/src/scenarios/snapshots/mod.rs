//! Snapshots and groups that are taken, imported, restored and deleted at any moment.
//!
//! After the storm, every snapshot that can be has to become ready. Then the users delete them
//! all, and nothing may be left but what was retained.

mod cloud;
mod invariants;
mod objects;
mod users;

use std::time::Duration;

use outrigger_core::{
    api::Verb,
    csi::{Call, CallResult, Capability, Driver, Secrets},
    engine::{Assignment, Election, Tuning},
    roles::{Role, snapshot_controller, snapshotter},
    views::Kind,
};

use self::{cloud::Cloud, invariants::Witness, objects::DRIVER};
use super::draw_tuning;
use crate::{Act, Admission, Check, Scenario, World, api::Change};

pub struct Snapshotting {
    tuning: Tuning,
    cloud: Cloud,
    witness: Witness,
    /// The probability that a user does something in a turn.
    activity: f64,
    is_clearing_out: bool,
}

impl Scenario for Snapshotting {
    const REVOCABLE: &[Kind] =
        &[Kind::SnapshotContent, Kind::GroupContent, Kind::Group, Kind::Secret];
    const OVERLAPS_CALLS: bool = false;

    fn new(world: &mut World) -> Self {
        let dice = &mut world.dice;
        let tuning = draw_tuning(dice);
        let (cloud, activity) = (Cloud::draw(dice), dice.pick([0.2, 0.5, 0.9]));
        world.note(format_args!("{tuning:?} {cloud:?}"));
        objects::provide(world);
        Self { tuning, cloud, witness: Witness::default(), activity, is_clearing_out: false }
    }

    fn driver(&self) -> Driver {
        use Capability::*;
        let listing = self.cloud.lists.then_some(ListSnapshots).into_iter();
        let capabilities = listing.chain([ControllerService, Snapshot, GroupSnapshot]).collect();
        Driver { name: DRIVER.into(), capabilities }
    }

    fn roles(&self) -> Vec<Role> {
        vec![Role::Snapshotter, Role::SnapshotController]
    }

    fn role_of(&self, act: Act) -> Role {
        match act {
            Act::Request(request) if request.target.kind != Kind::Secret => {
                Role::SnapshotController
            }
            _ => Role::Snapshotter,
        }
    }

    fn is_any_roles(&self, act: Act) -> bool {
        use Kind::*;
        let Act::Request(request) = act else { return false };
        matches!(request.verb, Verb::Get | Verb::Patch)
            && matches!(
                request.target.kind,
                SnapshotContent | SnapshotClass | GroupContent | GroupClass
            )
    }

    fn assignments(&self, election: Option<Election>) -> Vec<Assignment> {
        let (tuning, groups) = (self.tuning, true);
        let snapshotter = snapshotter::Options {
            tuning,
            groups,
            name_prefix: "snapshot".into(),
            uuid_length: None,
            group_name_prefix: "snapshot".into(),
            group_uuid_length: None,
            extra_metadata: false,
            node: None,
            poll_interval: Duration::from_secs(25),
        };
        let controller = snapshot_controller::Options {
            tuning,
            groups,
            records_volume_mode: true,
            distributed: false,
        };
        vec![snapshotter.assignment(election.clone()), controller.assignment(election)]
    }

    fn tick(&mut self, world: &mut World) {
        if world.strikes(self.activity) {
            users::meddle(&self.cloud, &self.witness, world);
        }
        users::run_controllers(world);
        if !world.is_stormy {
            objects::provide(world);
            self.is_clearing_out |= self.witness.check_fulfilled(world).is_ok();
        }
        if self.is_clearing_out {
            users::clear_out(&self.witness, world);
        }
    }

    fn admit(&mut self, call: &Call, secrets: &Secrets, world: &World) -> Check<Admission> {
        let handle = cloud::handle_of(call).ok_or("the call is none of the snapshotter's")?;
        self.witness.check_call(&handle, call, secrets, world)?;
        self.cloud.expect(&handle);
        Ok(Admission { subject: handle, aborts_overlap: self.cloud.aborts_overlap })
    }

    fn serve(&mut self, call: &Call, world: &mut World) -> CallResult {
        self.cloud.serve(call, world)
    }

    fn check(&mut self, change: &Change, world: &World) -> Check {
        self.witness.check_change(change, &self.cloud, world)
    }

    fn converged(&self, world: &World) -> Check {
        match self.is_clearing_out {
            true => self.witness.check_nothing_is_left(&self.cloud, world),
            false => self.witness.check_fulfilled(world).and(Err("nothing is cleared out".into())),
        }
    }
}
