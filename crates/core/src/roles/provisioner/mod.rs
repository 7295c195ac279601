//! Creates volumes for claims, and deletes them once they are released.
//!
//! A claim's plan only drafts a blueprint and enters it in the journal. From there an attempt,
//! which outlives the claim and the process, calls the driver and creates the PersistentVolume.

mod attempt;
mod blueprint;
mod capacity;
mod case;
mod journal;
mod node;
mod options;
mod order;
mod parameters;
mod protection;
mod reclaim;
mod source;
mod topology;

use std::collections::BTreeMap;

pub use journal::ENTRY as JOURNAL_ENTRY;
pub use options::{CapacityOptions, NodeOptions, Options};
use strum::{EnumString, IntoStaticStr};

use self::{capacity::Survey, journal::Journal, node::Home, order::Failure, topology::Atlas};
use crate::{
    api::{Extent, Feed},
    csi::{Call, CallResult, Capability, Driver},
    engine::{Assignment, Context, Election, Event, Needs, Plan, Planner, Tone},
    roles::Role,
    time::{Instant, Pace},
    views::{Key, Kind, Meta, Ref},
};

const ROLE: Role = Role::Provisioner;
/// Keeps a PersistentVolume until its volume is deleted.
const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";

/// The subjects that are no API object.
#[derive(Clone, Copy, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
enum Chore {
    Journal,
    /// One for each entry of the journal, by its claim's UID.
    Attempt,
    /// One for each snapshot that may hold our finalizer.
    Release,
    Sweep,
    /// Asks the driver where this node is.
    Home,
    Survey,
    /// As many as may ask for capacity at once.
    Poll,
}

impl Chore {
    fn subject(self) -> Ref {
        Ref::chore(self.into())
    }

    fn about(self, what: &str) -> Ref {
        Ref::chore(&[self.into(), "/", what].concat())
    }
}

struct Provisioner {
    options: Options,
    journal: Journal,
    /// What attempts have to tell their claims.
    failures: BTreeMap<Key, Failure>,
    atlas: Atlas,
    home: Home,
    survey: Survey,
}

/// Each kind of subject uses its own part.
#[derive(Default)]
struct Memory {
    /// The result of the last call, until a plan takes it.
    answer: Option<CallResult>,
    pace: Pace,
    /// When the work began that the next measurement is of.
    began: Option<Instant>,
    order: Option<Box<order::Memory>>,
    outcome: Option<Box<attempt::Outcome>>,
    /// Whether the driver has said that it deleted the volume.
    is_deleted: bool,
    poll: Option<Box<capacity::Poll>>,
}

impl Options {
    pub fn assignment(self, election: Option<Election>) -> Assignment {
        let tuning = self.tuning;
        Assignment::new(Provisioner::new(self), (ROLE, tuning), None, election)
    }

    fn uses_topology(&self, driver: &Driver) -> bool {
        self.topology && driver.can(Capability::Topology)
    }
}

impl Provisioner {
    fn new(options: Options) -> Self {
        let (journal, failures, atlas, home, survey) = Default::default();
        Self { options, journal, failures, atlas, home, survey }
    }
}

impl Planner for Provisioner {
    type Memory = Memory;

    fn needs(&self, driver: &Driver) -> Result<Needs, &'static str> {
        if !driver.can(Capability::CreateDelete) {
            return Err("the driver cannot create and delete volumes");
        }
        let Options { node, capacity, sweep_interval, .. } = &self.options;
        let sweeps = driver.can(Capability::Snapshot) && !sweep_interval.is_zero();
        let reads_nodes =
            node.is_none() && (self.options.uses_topology(driver) || capacity.is_some());
        let chores = [
            (Chore::Journal, true),
            (Chore::Sweep, sweeps),
            (Chore::Home, node.is_some()),
            (Chore::Survey, capacity.is_some()),
        ];
        let kinds = [
            (Kind::Node, reads_nodes),
            (Kind::CsiNode, reads_nodes),
            (Kind::Attachment, driver.can(Capability::Publish)),
        ];
        let capacities = capacity.as_ref().map(|capacity| Feed {
            kind: Kind::Capacity,
            extent: Extent::Namespace((*capacity.namespace).into()),
        });
        let kinds = kinds.into_iter().filter_map(|(kind, is_read)| is_read.then_some(kind));
        Ok(Needs {
            subjects: vec![Kind::Claim, Kind::Volume],
            chores: chores.iter().filter(|(_, runs)| *runs).map(|(c, _)| c.into()).collect(),
            essential: [Kind::Claim, Kind::Volume, Kind::StorageClass].map(Feed::all).into(),
            optional: kinds.map(Feed::all).chain(capacities).collect(),
        })
    }

    fn plan(&mut self, memory: &mut Memory, cx: &mut Context) -> Plan {
        let name = cx.subject.key.name();
        let (chore, what) = name.split_once('/').unwrap_or((name, ""));
        match (cx.subject.kind, chore.parse()) {
            (Kind::Claim, _) => self.tend_claim(memory, cx),
            (Kind::Volume, _) => self.reclaim(memory, cx),
            (_, Ok(Chore::Journal)) => self.journal.keep(&self.options, cx),
            (_, Ok(Chore::Attempt)) => self.attempt(what, memory, cx),
            (_, Ok(Chore::Release)) => self.release_snapshot(what, cx),
            (_, Ok(Chore::Sweep)) => self.sweep(memory, cx),
            (_, Ok(Chore::Home)) => self.home.find(&self.options, memory, cx),
            (_, Ok(Chore::Survey)) => self.survey(cx),
            (_, Ok(Chore::Poll)) => self.poll(memory, cx),
            (_, Err(_)) => Ok(()),
        }
    }

    fn learn(&mut self, memory: &mut Memory, _: &Call, result: CallResult, _: Instant) {
        memory.answer = Some(result);
    }

    fn forget(&mut self) {
        *self = Self::new(self.options.clone());
    }
}

fn on_claim(claim: &Meta, tone: Tone, message: String) -> Event {
    let reason = match tone {
        Tone::Progress => "Provisioning",
        Tone::Outcome => "ProvisioningSucceeded",
        Tone::Warning => ROLE.failure_reason(),
    };
    Event::new(ROLE, Kind::Claim, claim, tone, reason, message)
}

/// 32-bit FNV-1a, which names that upstream also makes depend on.
fn short_hash(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// A name for a text that no other text gets.
fn digest(text: &str) -> String {
    use sha2::{Digest, Sha256};
    Sha256::digest(text).iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}
