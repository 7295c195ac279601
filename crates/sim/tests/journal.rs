//! The provisioner's scenario bites: without the journal, it notices a volume that nothing records.

use outrigger_core::{
    csi::{Call, CallResult, Driver, Secrets},
    engine::{Assignment, Election},
    roles::Role,
    views::Kind,
};
use outrigger_sim::{Admission, Check, Scenario, World, api::Change, run, scenarios::Provisioning};
use serde_json::json;

/// Erases the journal just as the driver carries out a call.
struct Forgetful(Provisioning);

impl Scenario for Forgetful {
    fn serve(&mut self, call: &Call, world: &mut World) -> CallResult {
        let leases: Vec<_> = world.api.list(Kind::Lease).map(|(lease, _)| lease.clone()).collect();
        for lease in leases {
            world.api.patch(&lease, json!({"metadata": {"annotations": null}})).unwrap();
        }
        self.0.serve(call, world)
    }

    fn new(world: &mut World) -> Self {
        Self(Provisioning::new(world))
    }

    fn driver(&self) -> Driver {
        self.0.driver()
    }

    fn roles(&self) -> Vec<Role> {
        self.0.roles()
    }

    fn assignments(&self, election: Option<Election>) -> Vec<Assignment> {
        self.0.assignments(election)
    }

    fn tick(&mut self, world: &mut World) {
        self.0.tick(world);
    }

    fn admit(&mut self, call: &Call, secrets: &Secrets, world: &World) -> Check<Admission> {
        self.0.admit(call, secrets, world)
    }

    fn check(&mut self, change: &Change, world: &World) -> Check {
        self.0.check(change, world)
    }

    fn converged(&self, world: &World) -> Check {
        self.0.converged(world)
    }
}

#[test]
fn a_lost_journal_is_noticed() {
    let failures = (1..=20).filter_map(|seed| run::<Forgetful>(seed).err());
    let leaks = failures.filter(|failure| failure.violation.contains("has neither a Persistent"));
    assert!(leaks.count() >= 10);
}
