//! Claims that come and go at any moment, with their classes, sources and nodes.

mod binder;
mod cloud;
mod invariants;
mod objects;
mod users;

use std::time::Duration;

use outrigger_core::{
    csi::{Call, CallResult, Capability, Driver, Operation, Secrets},
    engine::{Assignment, Election},
    roles::{
        Role,
        provisioner::{CapacityOptions, Options},
    },
    views::Kind,
};

use self::{cloud::Cloud, invariants::Witness, objects::DRIVER};
use super::draw_tuning;
use crate::{Admission, Check, Scenario, World, api::Change};

/// By then, all that can finish has finished.
const OPERATORS_PATIENCE: Duration = Duration::from_secs(240);

pub struct Provisioning {
    options: Options,
    cloud: Cloud,
    witness: Witness,
    /// The probability that a user does something in a turn.
    activity: f64,
    calm_since: Option<Duration>,
}

impl Scenario for Provisioning {
    const REVOCABLE: &[Kind] = &[Kind::Volume, Kind::Claim, Kind::Attachment, Kind::Secret];

    fn new(world: &mut World) -> Self {
        let dice = &mut world.dice;
        let tuning = draw_tuning(dice);
        let capacity = dice.chance(0.3).then(|| CapacityOptions {
            namespace: "system".into(),
            owner: None,
            for_immediate_binding: false,
            poll_interval: Duration::from_secs(20),
            threads: dice.pick([1, 2]),
            rate: None,
        });
        let options = Options {
            tuning,
            name_prefix: "pvc".into(),
            uuid_length: None,
            default_fs_type: "ext4".into(),
            extra_metadata: dice.chance(0.3),
            topology: true,
            strict_topology: dice.chance(0.3),
            immediate_topology: true,
            publishes_read_only: false,
            guards_volume_mode: true,
            attributes_classes: true,
            cross_namespace: false,
            sweep_interval: Duration::from_secs(30),
            namespace: "system".into(),
            instance: "1-1".into(),
            node: None,
            capacity,
        };
        let (mut cloud, activity) = (Cloud::draw(dice), dice.pick([0.2, 0.5, 0.9]));
        world.note(format_args!("{options:?} {cloud:?}"));
        objects::create_first(&mut cloud, world);
        Self { options, cloud, witness: Witness::default(), activity, calm_since: None }
    }

    fn driver(&self) -> Driver {
        use Capability::*;
        let capabilities = [ControllerService, CreateDelete, Clone, Snapshot, Publish, Topology];
        Driver { name: DRIVER.into(), capabilities: capabilities.into() }
    }

    fn roles(&self) -> Vec<Role> {
        vec![Role::Provisioner]
    }

    fn assignments(&self, election: Option<Election>) -> Vec<Assignment> {
        vec![self.options.clone().assignment(election)]
    }

    fn tick(&mut self, world: &mut World) {
        if !world.is_stormy {
            users::relent(world);
            if world.now > *self.calm_since.get_or_insert(world.now) + OPERATORS_PATIENCE {
                users::tidy_journal(&mut self.cloud, world);
            }
        } else if world.strikes(self.activity) {
            users::meddle(world);
        }
        if world.dice.chance(0.7) {
            binder::step(world);
        }
    }

    fn admit(&mut self, call: &Call, secrets: &Secrets, world: &World) -> Check<Admission> {
        let subject = match &call.operation {
            Operation::CreateVolume(request) => {
                self.witness.check_create(request, secrets, world)?;
                request.name.clone()
            }
            Operation::DeleteVolume { volume } => {
                self.witness.check_delete(volume, &self.cloud, world)?;
                volume.clone()
            }
            Operation::GetCapacity { segment, .. } => format!("{segment:?}"),
            _ => return Err("the call is none of the provisioner's".into()),
        };
        Ok(Admission { subject, aborts_overlap: self.cloud.aborts_overlap })
    }

    fn serve(&mut self, call: &Call, world: &mut World) -> CallResult {
        self.cloud.serve(call, world)
    }

    fn check(&mut self, change: &Change, world: &World) -> Check {
        self.witness.check_change(change, &self.cloud, world)
    }

    fn converged(&self, world: &World) -> Check {
        self.witness.check_settled(&self.cloud, self.options.capacity.is_some(), world)
    }
}
