//! What a role sees of the engine.
//!
//! A plan reads as a straight list of what must be true. The first line that is not yet true
//! returns, through `?`, the [`Step`] that would make it so. The engine takes that step and runs
//! the plan again from the top, until it reaches the end.

use std::collections::BTreeMap;

use serde_json::Value;
use strum::{EnumIter, IntoStaticStr};

use super::{Event, Tone, cache::Cache, subscriptions::Topic};
use crate::{
    api::{Extent, Feed, Request, Verb},
    csi::{Call, CallResult, Driver},
    roles::Role,
    time::{Instant, Now},
    views::{Key, Kind, Meta, Object, Ref, Uid, View},
};

/// A role's decisions.
pub trait Planner: Send + 'static {
    /// What objects cannot tell. It belongs to one UID, is dropped when a plan reaches its end,
    /// and is back at its default whenever another process may have acted.
    type Memory: Default + Send;

    /// What to watch for this driver, or why there is nothing to do for it.
    fn needs(&self, driver: &Driver) -> Result<Needs, &'static str>;

    fn plan(&self, memory: &mut Self::Memory, cx: &mut Context) -> Plan;

    /// Takes the result of a call. A plan follows.
    fn learn(&self, memory: &mut Self::Memory, call: &Call, result: CallResult, now: Instant);
}

#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// The kinds whose every object gets a plan.
    pub subjects: Vec<Kind>,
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
    Request(Box<Request>),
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
    /// A pod uses a volume that can only grow offline.
    InUse,
    Kubelet,
    ControllerManager,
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

/// What the engine has done for a subject since it last waited or called the driver.
#[derive(Default)]
pub(super) struct Progress {
    pub workers: Vec<Role>,
    /// The objects that the server has shown us.
    pub confirmed: Vec<Ref>,
    /// A write that the server accepted without changing anything.
    pub ignored: Option<Box<Request>>,
}

/// On whose account a plan's requests are made.
#[derive(Clone, Copy)]
pub(super) struct Account {
    pub role: Role,
    /// The reason of the event that reports a failed request.
    pub failure: &'static str,
}

/// What a plan leaves behind beside its step.
pub(super) struct Trail {
    pub topics: Vec<Topic>,
    pub events: Vec<Event>,
    pub warnings: Vec<Event>,
    pub account: Account,
}

/// One plan's view of the cluster. It notes what is read, to wake the subject when that changes.
pub struct Context<'a> {
    pub now: Now,
    pub driver: &'a Driver,
    /// The subject's calls in flight.
    pub calls: &'a [Call],
    /// Whether the role may only record results, and start no call.
    pub is_stopping: bool,
    pub(super) subject: &'a Ref,
    /// Whether the memory belongs to an earlier object of the subject's name.
    pub(super) replaced: bool,
    pub(super) cache: &'a Cache,
    pub(super) progress: &'a Progress,
    pub(super) trail: Trail,
}

impl<'a> Context<'a> {
    /// The object that this plan is for, unless it is gone.
    pub fn subject<V: View>(&mut self) -> Plan<Option<&'a V>> {
        let object = self.cache.get(self.subject.kind, &self.subject.key);
        object.filter(|_| !self.replaced).map(|object| self.readable(object)).transpose()
    }

    pub fn get<V: View>(&mut self, key: &Key) -> Plan<Option<&'a V>> {
        let feed = Feed::all(V::KIND);
        self.subscribe(Topic::Object(Ref::new(V::KIND, key)));
        let object = self.cache.get(V::KIND, key);
        // One object can be used before its list has ended.
        if object.is_none() || self.cache.health(&feed).is_blocked() {
            self.require(feed)?;
        }
        object.map(|object| self.readable(object)).transpose()
    }

    /// The objects in `target`'s namespace that refer to it. They are watched only while some
    /// plan asks.
    pub fn neighbours<V: View>(&mut self, target: Ref) -> Plan<Vec<&'a V>> {
        let namespace = target.key.namespace().unwrap_or_default().into();
        self.require(Feed { kind: V::KIND, extent: Extent::Namespace(namespace) })?;
        self.subscribe(Topic::Linked(V::KIND, target.clone()));
        Ok(self.cache.linked(V::KIND, target).filter_map(V::pick).collect())
    }

    /// Passes once the server has shown this object, by a read or a write, since the subject last
    /// waited or called the driver.
    pub fn confirm(&self, kind: Kind, key: &Key) -> Plan {
        let target = Ref::new(kind, key);
        if self.progress.confirmed.contains(&target) {
            return Ok(());
        }
        Err(Step::Request(Box::new(Request::get(target))))
    }

    /// Applies a merge patch, if there is one, to exactly the version that was read.
    pub fn patch(&self, kind: Kind, read: &Meta, patch: Option<Value>) -> Plan {
        self.guarded(Verb::Patch, kind, false, read, patch)
    }

    pub fn patch_status(&self, kind: Kind, read: &Meta, patch: Option<Value>) -> Plan {
        self.guarded(Verb::Patch, kind, true, read, patch)
    }

    /// Passes once the subject holds one of the role's workers, as it must before a call.
    pub fn worker(&self, role: Role) -> Plan {
        if self.progress.workers.contains(&role) { Ok(()) } else { Err(Step::Worker(role)) }
    }

    /// Passes once none of the subject's calls is in flight.
    pub fn await_calls(&self) -> Plan {
        if self.calls.is_empty() { Ok(()) } else { Err(Reason::Driver.into()) }
    }

    /// Counts the requests from here on against `role`, and reports one that fails as `failure`.
    pub fn act_as(&mut self, role: Role, failure: &'static str) {
        self.trail.account = Account { role, failure };
    }

    /// Emits an event. The plan must remember not to do so again.
    pub fn emit(&mut self, event: Event) {
        self.trail.events.push(event);
    }

    /// Emits a warning when the subject comes to wait, unless it already waited with that one.
    pub fn warn(&mut self, event: Event) {
        self.trail.warnings.push(event);
    }

    fn guarded(
        &self,
        verb: Verb,
        kind: Kind,
        status: bool,
        read: &Meta,
        patch: Option<Value>,
    ) -> Plan {
        let Some(mut patch) = patch else { return Ok(()) };
        patch["metadata"]["resourceVersion"] = read.version.to_string().into();
        let request = Request::new(verb, Ref::new(kind, &read.key), Some(patch));
        let request = Box::new(Request { status, ..request });
        // A server drops the fields whose feature gate is off. Asking again would not help.
        if self.progress.ignored.as_ref() == Some(&request) {
            return Ok(());
        }
        Err(Step::Request(request))
    }

    fn require(&mut self, feed: Feed) -> Plan {
        let blocked = self.cache.health(&feed).is_blocked();
        let complete = self.cache.is_complete(&feed);
        if blocked || !complete || feed.extent != Extent::All {
            self.subscribe(Topic::Feed(feed));
        }
        match (blocked, complete) {
            (true, _) => Err(Reason::Unavailable.into()),
            (false, false) => Err(Reason::Syncing.into()),
            (false, true) => Ok(()),
        }
    }

    fn readable<V: View>(&mut self, object: &'a Object) -> Plan<&'a V> {
        if let Object::Unreadable(object) = object {
            let Account { role, failure } = self.trail.account;
            let message = format!("This object cannot be read: {}", object.cause);
            self.warn(Event::new(role, V::KIND, &object.meta, Tone::Warning, failure, message));
        }
        V::pick(object).ok_or(Reason::Invalid.into())
    }

    fn subscribe(&mut self, topic: Topic) {
        if !self.trail.topics.contains(&topic) {
            self.trail.topics.push(topic);
        }
    }
}

/// A [`Planner`] together with its memories, whatever their type.
pub(super) trait Mind: Send {
    fn needs(&self, driver: &Driver) -> Result<Needs, &'static str>;
    fn plan(&mut self, cx: &mut Context) -> Plan;
    fn learn(&mut self, subject: &Ref, call: &Call, result: CallResult, now: Instant);
    fn remembered(&self) -> Vec<Ref>;
    fn forget(&mut self);
}

pub(super) struct Remembering<P: Planner> {
    pub planner: P,
    pub memories: BTreeMap<Ref, (Option<Uid>, Box<P::Memory>)>,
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
        self.memories.keys().cloned().collect()
    }

    fn forget(&mut self) {
        self.memories.clear();
    }
}
