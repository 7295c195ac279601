//! What a role is to the engine.
//!
//! A plan reads as a straight list of what must be true. The first line that is not yet true
//! returns, through `?`, the [`Step`] that would make it so. The engine takes that step and runs
//! the plan again from the top, until it reaches the end.

use foldhash::HashMap;
use strum::{EnumIter, IntoStaticStr};

use super::{Context, Event};
use crate::{
    api::{Feed, Request},
    csi::{Call, CallResult, Driver},
    roles::Role,
    time::Instant,
    views::{Kind, Ref, Scope, Uid},
};

/// A role's decisions.
pub trait Planner: Send + 'static {
    /// What objects cannot tell. It belongs to one UID, is dropped when a plan reaches its end,
    /// and is back at its default whenever another process may have acted.
    type Memory: Default + Send;

    /// What to watch for this driver, or why there is nothing to do for it.
    fn needs(&self, driver: &Driver) -> Result<Needs, &'static str>;

    fn plan(&mut self, memory: &mut Self::Memory, cx: &mut Context) -> Plan;

    /// Takes the result of a call. A plan follows.
    fn learn(&mut self, memory: &mut Self::Memory, call: &Call, result: CallResult, now: Instant);

    /// Drops what the planner itself holds, because another process may have acted.
    fn forget(&mut self) {}

    /// Asks for details that views otherwise leave out.
    fn widen(&self, _: &mut Scope) {}
}

#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// The kinds whose every object gets a plan.
    pub subjects: Vec<Kind>,
    /// The names of the chores that are planned along with them.
    pub chores: Vec<&'static str>,
    /// Without these the role is paused.
    pub essential: Vec<Feed>,
    /// Without these only the plans that read them wait.
    pub optional: Vec<Feed>,
}

pub type Plan<T = ()> = Result<T, Step>;

#[derive(Debug)]
pub enum Step {
    Wait(Wait),
    /// Get one of this role's workers.
    Worker(Role),
    /// Get the sole right, within the role, to call the driver about the volume with this handle.
    Volume(String),
    /// Go to the back of the queue.
    Yield,
    Request(Box<Request>),
    /// A request that the plan can do without if RBAC refuses it.
    Try(Box<Request>),
    /// Start these calls together, and emit the events as they leave.
    Call(Vec<Call>, Vec<Event>),
}

/// A wait ends early when anything that the plan read changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    pub reason: Reason,
    pub until: Option<Instant>,
}

impl Wait {
    /// Waiting for both: for the first reason, until the earlier time.
    pub fn and(self, other: Wait) -> Wait {
        Wait { until: self.until.into_iter().chain(other.until).min(), ..self }
    }
}

/// Why nothing can be done for a subject now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    /// A list that the plan needs has not arrived.
    Syncing,
    /// A permission or an API that the plan needs is missing.
    Unavailable,
    /// A request failed and will be sent again.
    ApiServer,
    /// All workers are busy.
    Worker,
    /// The role's request budget is used up.
    RateLimit,
    /// The role is stopping and starts nothing new.
    Stopping,
    /// A call is in flight.
    Driver,
    /// A call failed and will be made again.
    Retry,
    /// The driver says that the request can never succeed.
    Infeasible,
    /// An object has a value that only its owner can put right.
    Invalid,
    /// The volume is missing, or is not bound to this claim.
    Volume,
    /// The class is missing, or is another driver's.
    Class,
    /// A pod uses a volume that can only grow offline, or a copy is being taken of it.
    InUse,
    Kubelet,
    ControllerManager,
    /// The scheduler has yet to choose a node.
    Scheduler,
    /// The node is missing, or the driver has not registered on it.
    Node,
    /// The claim or snapshot to copy from is missing or not ready.
    Source,
    /// The driver has taken the snapshot, and is still processing it.
    NotReady,
    /// The snapshot's content is missing, or is the snapshotter's to act on.
    Content,
    /// The content is the snapshot controller's to act on.
    SnapshotController,
    /// A claim is being filled from it.
    Restore,
    /// It goes with its group snapshot.
    Group,
    /// The volume is still attached to a node.
    Attached,
    /// The request has yet to be written to the journal, or to leave it for the driver. The
    /// subject keeps its worker, which bounds the journal.
    Journal,
    /// A volume may exist that no claim will have, and only an operator can tell.
    Parked,
    /// A chore's next round is not due.
    Schedule,
}

impl Reason {
    pub fn wait(self) -> Wait {
        Wait { reason: self, until: None }
    }

    pub fn until(self, instant: Instant) -> Wait {
        Wait { reason: self, until: Some(instant) }
    }
}

impl From<Reason> for Step {
    fn from(reason: Reason) -> Self {
        Self::Wait(reason.wait())
    }
}

/// A [`Planner`] together with its memories, whatever their type.
pub(super) trait Mind: Send {
    fn needs(&self, driver: &Driver) -> Result<Needs, &'static str>;
    fn plan(&mut self, cx: &mut Context) -> Plan;
    fn learn(&mut self, subject: &Ref, call: &Call, result: CallResult, now: Instant);
    fn remembered(&self) -> Vec<Ref>;
    fn forget(&mut self);
    fn widen(&self, scope: &mut Scope);
}

pub(super) struct Remembering<P: Planner> {
    pub planner: P,
    pub memories: HashMap<Ref, (Option<Uid>, Box<P::Memory>)>,
}

impl<P: Planner> Mind for Remembering<P> {
    fn needs(&self, driver: &Driver) -> Result<Needs, &'static str> {
        self.planner.needs(driver)
    }

    fn plan(&mut self, cx: &mut Context) -> Plan {
        let current = cx.cache.meta(cx.subject).map(|meta| meta.uid.clone());
        let remembered = self.memories.remove(cx.subject);
        let (uid, mut memory) = remembered.unwrap_or_else(|| (current.clone(), Box::default()));
        cx.replaced = uid != current;
        let plan = self.planner.plan(&mut memory, cx).and_then(|()| cx.await_calls());
        if plan.is_err() {
            self.memories.insert(cx.subject.clone(), (uid, memory));
        } else if cx.replaced && current.is_some() {
            return self.plan(cx);
        }
        plan
    }

    fn learn(&mut self, subject: &Ref, call: &Call, result: CallResult, now: Instant) {
        if let Some((_, memory)) = self.memories.get_mut(subject) {
            self.planner.learn(memory, call, result, now);
        }
    }

    fn remembered(&self) -> Vec<Ref> {
        let mut subjects = Vec::from_iter(self.memories.keys().cloned());
        subjects.sort();
        subjects
    }

    fn forget(&mut self) {
        self.memories.clear();
        self.planner.forget();
    }

    fn widen(&self, scope: &mut Scope) {
        self.planner.widen(scope);
    }
}
