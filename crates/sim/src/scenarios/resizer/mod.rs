//! Volumes whose size, class and annotations are edited at any moment.

mod cloud;
mod invariants;
mod kubelet;
mod objects;
mod users;

use outrigger_core::{
    csi::{Call, CallResult, Capability, Driver, Method, Secrets},
    engine::{Assignment, Election},
    roles::{
        Role,
        resizer::{Options, Resizer},
    },
    views::Kind,
};

use self::{
    cloud::Cloud,
    objects::{Disk, Ownership},
};
use super::draw_tuning;
use crate::{Admission, Check, Scenario, World, api::Change};

const DRIVER: &str = "sim.csi.example.com";
const GIB: i64 = 1 << 30;
/// Neither the cloud nor a node can go beyond this.
const MAX_SIZE: i64 = 1000 * GIB;

pub struct Resizing {
    settings: Resizer,
    cloud: Cloud,
    disks: Vec<Disk>,
    /// The probability that a user does something in a turn.
    activity: f64,
}

impl Scenario for Resizing {
    const REVOCABLE: &[Kind] = {
        use Kind::*;
        &[Claim, Volume, AttributesClass, Pod, Secret, Event, Lease]
    };

    fn new(world: &mut World) -> Self {
        let dice = &mut world.dice;
        let tuning = draw_tuning(dice);
        let options = Options {
            recovery: dice.chance(0.8),
            classes: true,
            pre_resize_annotation: dice.chance(0.3),
            waits_for_pods: dice.chance(0.7),
            extra_metadata: dice.chance(0.3),
        };
        let (resizer, modifier) = match dice.number(0..10) {
            0 => (Some(tuning), None),
            1 => (None, Some(tuning)),
            _ => (Some(tuning), Some(tuning)),
        };
        let settings = Resizer { options, resizer, modifier };
        let (cloud, activity) = (Cloud::draw(dice), dice.pick([0.15, 0.4, 0.8]));
        let mut owners = vec![Ownership::Ours; dice.pick([1, 1, 2, 3])];
        owners.extend(dice.pick([None, Some(Ownership::Foreign), Some(Ownership::Misbound)]));
        world.note(format_args!("{settings:?} {cloud:?}"));

        objects::create_shared(world);
        let disks = owners.into_iter().enumerate();
        let disks = disks.map(|(number, ownership)| Disk::create(number, ownership, world));
        Self { settings, cloud, disks: disks.collect(), activity }
    }

    fn driver(&self) -> Driver {
        use Capability::*;
        let expansion = if self.cloud.expands { Expand } else { NodeExpand };
        let capabilities = [ControllerService, expansion, Modify, ModifyProperties].into();
        Driver { name: DRIVER.into(), capabilities }
    }

    fn roles(&self) -> Vec<Role> {
        vec![Role::Resizer]
    }

    fn assignments(&self, election: Option<Election>) -> Vec<Assignment> {
        self.settings.clone().assignment(election).into_iter().collect()
    }

    fn tick(&mut self, world: &mut World) {
        // Without recovery, a size that the node has been handed can never be taken back.
        let may_overreach = self.cloud.expands || self.settings.options.recovery;
        if world.strikes(self.activity)
            && let Some(disk) = world.dice.choose(&mut self.disks)
        {
            users::meddle(disk, may_overreach, world);
        }
        for disk in &self.disks {
            if !world.is_stormy {
                users::relent(disk, world);
            }
            if disk.ownership == Ownership::Ours && self.cloud.needs_node && world.dice.chance(0.5)
            {
                kubelet::step(disk, world);
            }
        }
    }

    fn admit(&mut self, call: &Call, secrets: &Secrets, _: &World) -> Check<Admission> {
        let handle = cloud::handle_of(call).ok_or("the call is none of the resizer's")?;
        let Resizer { resizer, modifier, .. } = self.settings;
        let role = if call.method() == Method::ModifyProperties { modifier } else { resizer };
        role.ok_or("the call is for a role that is not played")?;
        let disk = self.disks.iter().find(|disk| disk.handle == handle);
        invariants::check_call(disk.ok_or("the call is for no known volume")?, call, secrets)?;
        Ok(Admission { subject: handle.into(), aborts_overlap: self.cloud.aborts_overlap })
    }

    fn serve(&mut self, call: &Call, world: &mut World) -> CallResult {
        let disk = self.disks.iter_mut().find(|disk| Some(&*disk.handle) == cloud::handle_of(call));
        self.cloud.serve(disk.expect("the call was admitted"), call, world)
    }

    fn check(&mut self, change: &Change, _: &World) -> Check {
        invariants::check_secrecy(change)?;
        self.disks.iter().try_for_each(|disk| invariants::check_change(disk, &self.cloud, change))
    }

    fn converged(&self, world: &World) -> Check {
        let mut ours = self.disks.iter().filter(|disk| disk.ownership == Ownership::Ours);
        ours.try_for_each(|disk| {
            invariants::check_fulfilled(disk, &self.settings, world)
                .map_err(|lack| format!("{}: {lack}", disk.claim))
        })
    }
}
