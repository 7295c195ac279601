//! What a plan can read, and the steps that it can ask for.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    Event, Measure, Plan, Reason, Sample, Step, Tone, Wait,
    cache::{Cache, Health},
    subscriptions::Topic,
    work::Hold,
};
use crate::{
    api::{Extent, Feed, Permission, Request, Verb},
    csi::{Call, Driver, Secrets},
    roles::Role,
    time::{Instant, Now, Pace},
    views::{Key, Kind, Meta, Object, Ref, Scope, View, secret::SecretError},
};

/// What was read for a call holds for this long a wait, which a response too could have taken.
pub(super) const SHELF_LIFE: Duration = Duration::from_secs(1);

/// What the engine has done for a subject since it last waited or called the driver.
#[derive(Default)]
pub(super) struct Progress {
    pub hold: Hold,
    /// While it waits for a seat: the instant from which what it has read is too old to call on.
    pub stale_at: Option<Instant>,
    pub has_yielded: bool,
    /// The handle of the volume that it has to itself.
    pub volume: Option<String>,
    /// The JSON of the objects that the server has shown us, or `None` if it has no such object.
    pub shown: BTreeMap<Ref, Option<String>>,
    pub secrets: BTreeMap<Key, Result<Secrets, SecretError>>,
    /// What RBAC has refused, of the requests that the plan can do without.
    pub denied: Vec<Permission>,
    /// The target of the last request, if that was a write and succeeded.
    pub written: Option<Ref>,
    /// A write that the server accepted without changing anything.
    pub ignored: Option<Box<Request>>,
}

impl Progress {
    /// What was read for a call is read again after a wait.
    pub fn forget_reads(&mut self) {
        self.shown.clear();
        self.secrets.clear();
    }
}

/// On whose account a plan's requests are made.
#[derive(Clone)]
pub(super) struct Account {
    pub role: Role,
    /// The reason of the event that reports a failed request.
    pub failure: &'static str,
    /// What that event is put on, if not the subject.
    pub audience: Option<Ref>,
}

/// What a plan leaves behind beside its step.
pub(super) struct Trail {
    pub topics: Vec<Topic>,
    pub events: Vec<Event>,
    pub warnings: Vec<Event>,
    pub samples: Vec<Sample>,
    pub woken: Vec<Ref>,
    pub to_relist: Option<Feed>,
    pub account: Account,
}

impl Trail {
    pub fn new(role: Role) -> Self {
        let (topics, events, warnings, samples, woken) = Default::default();
        let account = Account { role, failure: role.failure_reason(), audience: None };
        Self { topics, events, warnings, samples, woken, to_relist: None, account }
    }
}

/// One plan's view of the cluster. It notes what is read, to wake the subject when that changes.
pub struct Context<'a> {
    pub now: Now,
    pub driver: &'a Driver,
    /// The subject's calls in flight.
    pub calls: &'a [Call],
    /// Whether the role may only record results, and start no call.
    pub is_stopping: bool,
    /// What this plan is for.
    pub subject: &'a Ref,
    /// Whether the memory belongs to an earlier object of the subject's name.
    pub(super) replaced: bool,
    /// Since when no other process has held the role.
    pub(super) leads_since: Instant,
    pub(super) cache: &'a Cache,
    pub(super) scope: &'a Scope,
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
        self.get_in(Extent::All, key)
    }

    /// The same, but `None` only on the server's word, for where an absence has consequences.
    pub fn find<V: View>(&mut self, key: &Key) -> Plan<Option<&'a V>> {
        let found = self.get(key)?;
        if found.is_none() {
            self.confirm(V::KIND, key)?;
        }
        Ok(found)
    }

    /// Like [`Self::get`], where only part of the kind is watched.
    pub fn get_in<V: View>(&mut self, extent: Extent, key: &Key) -> Plan<Option<&'a V>> {
        let feed = Feed { kind: V::KIND, extent };
        self.subscribe(Topic::Object(Ref::new(V::KIND, key)));
        let object = self.cache.get(V::KIND, key);
        // One object can be used before its list has ended.
        if object.is_none() || self.cache.health(&feed).is_blocked() {
            self.require(feed)?;
        }
        object.map(|object| self.readable(object)).transpose()
    }

    /// What the cache holds of an object, for a chore that looks at many and follows none.
    pub fn peek<V: View>(&self, key: &Key) -> Option<&'a V> {
        self.cache.get(V::KIND, key).and_then(V::pick)
    }

    /// The objects in `target`'s namespace that refer to it. They are watched only while some
    /// plan asks.
    pub fn neighbours<V: View>(&mut self, target: Ref) -> Plan<Vec<&'a V>> {
        let namespace = target.key.namespace().unwrap_or_default().into();
        self.require(Feed { kind: V::KIND, extent: Extent::Namespace(namespace) })?;
        self.subscribe(Topic::Linked(V::KIND, target.clone()));
        Ok(self.cache.linked(V::KIND, target).filter_map(V::pick).collect())
    }

    /// The objects of a watched kind that refer to `target`.
    pub fn referrers<V: View>(&mut self, target: Ref) -> Plan<Vec<&'a V>> {
        Ok(self.each_referrer(target)?.collect())
    }

    /// The same one by one, for where there can be thousands.
    pub fn each_referrer<V: View + 'a>(
        &mut self,
        target: Ref,
    ) -> Plan<impl Iterator<Item = &'a V> + use<'a, V>> {
        self.require(Feed::all(V::KIND))?;
        self.subscribe(Topic::Linked(V::KIND, target.clone()));
        Ok(self.cache.linked(V::KIND, target).filter_map(V::pick))
    }

    /// Every object of a watched kind. A change to any of them wakes the subject.
    pub fn all<V: View + 'a>(&mut self) -> Plan<impl Iterator<Item = &'a V> + use<'a, V>> {
        self.all_in(Extent::All)
    }

    /// The same for part of a kind, which is watched only while some plan or role asks.
    pub fn all_in<V: View + 'a>(
        &mut self,
        extent: Extent,
    ) -> Plan<impl Iterator<Item = &'a V> + use<'a, V>> {
        let feed = Feed { kind: V::KIND, extent };
        self.require(feed.clone())?;
        self.subscribe(Topic::Kind(V::KIND));
        let covered =
            self.cache.all(V::KIND).filter(move |object| feed.covers(V::KIND, &object.meta().key));
        Ok(covered.filter_map(V::pick))
    }

    /// One namespace's objects of a kind that is watched everywhere.
    pub fn all_of_namespace<V: View + 'a>(
        &mut self,
        namespace: &str,
    ) -> Plan<impl Iterator<Item = &'a V> + use<'a, V>> {
        self.require(Feed::all(V::KIND))?;
        self.subscribe(Topic::Kind(V::KIND));
        Ok(self.cache.within(V::KIND, namespace).filter_map(V::pick))
    }

    /// False once the server has said that it has no such kind, and so no such object.
    pub fn may_be_served(&self, kind: Kind) -> bool {
        self.cache.health(&Feed::all(kind)) != Health::NotServed
    }

    /// Differs whenever any object of the kind does, so that what is derived from all of them can
    /// be kept until then.
    pub fn generation(&self, kind: Kind) -> u64 {
        self.cache.generation(kind)
    }

    /// Wakes the subject when an object changes whose kind is not otherwise watched. The watch may
    /// not be granted, so the wait needs a timer too.
    pub fn follow(&mut self, kind: Kind, key: &Key) {
        let target = Ref::new(kind, key);
        // A change that came between the plan's read and now has woken nobody.
        if let (Some(held), Ok(json)) = (self.cache.meta(&target), self.shown(kind, key)) {
            let read = json.and_then(|json| Object::decode(kind, json, self.scope).ok());
            if read.is_none_or(|read| read.meta().version < held.version) {
                self.wake(self.subject.clone());
            }
        }
        self.subscribe(Topic::Feed(Feed::all(kind)));
        self.subscribe(Topic::Object(target));
    }

    /// Passes once the server has shown this object, by a read or a write, since the subject last
    /// waited or called the driver. The cache is then no older than that.
    pub fn confirm(&self, kind: Kind, key: &Key) -> Plan {
        self.shown(kind, key).map(drop)
    }

    /// Whether the watch of a kind has shown all that earlier leaders did, and lags no more than a
    /// read may. It has yet to show our own last moments.
    pub fn is_fresh(&self, kind: Kind) -> bool {
        let as_of = self.cache.complete_as_of(&Feed::all(kind));
        as_of.is_some_and(|at| self.leads_since <= at && self.now.instant < at + SHELF_LIFE)
    }

    /// Whether the watch of a kind has shown all that happened before the subject's last change.
    pub fn has_caught_up(&self, kind: Kind) -> bool {
        self.cache.has_caught_up(&Feed::all(kind), self.subject)
    }

    /// Passes once it has, for objects that cannot be confirmed because their names are not known.
    /// A quiet watch looks like a stalled one, so it may take a list, which all that wait share.
    pub fn catch_up(&mut self, kind: Kind) -> Plan {
        if self.has_caught_up(kind) {
            return Ok(());
        }
        let feed = Feed::all(kind);
        let mut until = self.cache.next_list(&feed);
        self.trail.to_relist = until.take_if(|at| *at <= self.now.instant).map(|_| feed);
        self.subscribe(Topic::Kind(kind));
        self.subscribe(Topic::Progress(kind));
        Err(Step::Wait(Wait { reason: Reason::Syncing, until }))
    }

    /// The object as [`Self::confirm`] got it, whether or not its kind is watched.
    pub fn read<V: View>(&self, key: &Key) -> Plan<Option<V>> {
        let view = self.shown(V::KIND, key)?.map(|json| V::parse(json, self.scope));
        view.transpose().map_err(|_| Reason::Invalid.into())
    }

    /// The same with all its fields.
    pub fn read_whole(&self, kind: Kind, key: &Key) -> Plan<Option<Value>> {
        let whole = self.shown(kind, key)?.map(serde_json::from_str);
        whole.transpose().map_err(|_| Reason::Invalid.into())
    }

    /// A namespace's objects as the server has them now, for a choice that is made only once.
    pub fn list<V: View>(&self, namespace: &str) -> Plan<Vec<V>> {
        #[derive(Deserialize)]
        struct List<'a> {
            #[serde(borrow)]
            items: Vec<&'a RawValue>,
        }
        let target = Ref::new(V::KIND, &Key::new(namespace, ""));
        let Some(Some(json)) = self.progress.shown.get(&target) else {
            return Err(Step::Request(Box::new(Request::new(Verb::List, target, None))));
        };
        let views = serde_json::from_str(json).and_then(|List { items }| {
            items.iter().map(|item| V::parse(item.get(), self.scope)).collect()
        });
        views.map_err(|_| Reason::Invalid.into())
    }

    /// Whether this plan follows a write of ours to the subject, as opposed to a conflict with
    /// another writer's that looks the same.
    pub fn has_just_written(&self) -> bool {
        self.progress.written.as_ref() == Some(self.subject)
    }

    /// Reads a call's Secret ahead of the call, to know whether it can be made.
    pub fn check_secret(&self, key: &Key) -> Plan<Result<(), SecretError>> {
        let secrets = self.progress.secrets.get(key).ok_or_else(|| get(Kind::Secret, key))?;
        Ok(secrets.as_ref().map(drop).map_err(Clone::clone))
    }

    /// Creates an object that the plan has found missing. If the name turns out to be taken, that
    /// object is read before the next plan.
    pub fn create(&self, kind: Kind, key: &Key, mut object: Value) -> Step {
        object["metadata"]["name"] = key.name().into();
        Step::Request(Box::new(Request::new(Verb::Create, Ref::new(kind, key), Some(object))))
    }

    /// Deletes exactly the version that was read, unless it is being deleted already.
    pub fn delete(&self, kind: Kind, read: &Meta) -> Plan {
        if read.is_deleting {
            return Ok(());
        }
        let guard = json!({"uid": *read.uid, "resourceVersion": read.version.to_string()});
        let options = Some(json!({"preconditions": guard}));
        Err(Step::Request(Box::new(Request::new(Verb::Delete, Ref::new(kind, &read.key), options))))
    }

    /// Like [`Self::patch`], for where RBAC grants only `update`. It costs a read, because a view
    /// is not the whole object.
    pub fn update(&self, kind: Kind, read: &Meta, patch: Option<Value>) -> Plan {
        let Some(patch) = patch else { return Ok(()) };
        let Some(mut whole) = self.read_whole(kind, &read.key)? else { return Ok(()) };
        if whole["metadata"]["resourceVersion"] != read.version.to_string() {
            return Err(get(kind, &read.key));
        }
        json_patch::merge(&mut whole, &patch);
        // The server keeps these when a PUT leaves them out.
        json_patch::merge(&mut whole, &json!({"metadata": {"managedFields": null}}));
        self.guarded(Verb::Update, kind, false, read, Some(whole))
    }

    /// Gives `None` in place of a request that RBAC refuses, where the plan can do without it.
    pub fn unless_denied<T>(&self, plan: Plan<T>) -> Plan<Option<T>> {
        match plan {
            Err(Step::Request(request)) if self.progress.denied.contains(&request.permission()) => {
                Ok(None)
            }
            Err(Step::Request(request)) => Err(Step::Try(request)),
            plan => plan.map(Some),
        }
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
        if self.progress.hold.workers.contains(&role) { Ok(()) } else { Err(Step::Worker(role)) }
    }

    /// Passes once no other subject of the role can call the driver about this volume. Like a
    /// worker, it is held until the subject's calls end or it comes to wait.
    pub fn reserve(&self, handle: &str) -> Plan {
        let is_held = self.progress.volume.as_deref() == Some(handle);
        if is_held { Ok(()) } else { Err(Step::Volume(handle.into())) }
    }

    /// Passes once all that was queued has had its turn, for tidying that nobody waits for.
    pub fn after_others(&self) -> Plan {
        if self.progress.has_yielded { Ok(()) } else { Err(Step::Yield) }
    }

    /// Passes once a pause is over.
    pub fn keep_pace(&self, pace: Pace, reason: Reason) -> Plan {
        pace.pause(self.now.instant).map_or(Ok(()), |until| Err(Step::Wait(reason.until(until))))
    }

    /// Passes once none of the subject's calls is in flight.
    pub fn await_calls(&self) -> Plan {
        if self.calls.is_empty() { Ok(()) } else { Err(Reason::Driver.into()) }
    }

    /// Counts the requests from here on against `role`, and reports one that fails as `failure`.
    pub fn act_as(&mut self, role: Role, failure: &'static str) {
        (self.trail.account.role, self.trail.account.failure) = (role, failure);
    }

    /// Reports a request that fails on this object, for a chore that works on its behalf.
    pub fn report_to(&mut self, audience: Ref) {
        self.trail.account.audience = Some(audience);
    }

    /// Emits an event. The plan must remember not to do so again.
    pub fn emit(&mut self, event: Event) {
        self.trail.events.push(event);
    }

    /// Emits a warning when the subject comes to wait, unless it already waited with that one.
    pub fn warn(&mut self, event: Event) {
        self.trail.warnings.push(event);
    }

    /// Records a value of one of upstream's metrics. The plan must remember not to do so again.
    pub fn measure(&mut self, measure: Measure, labels: &[&str], value: f64) {
        let labels = labels.iter().map(ToString::to_string).collect();
        self.trail.samples.push(Sample::Measured(measure, labels, value));
    }

    /// Has another of the role's subjects planned, after a change in what the planner itself holds.
    pub fn wake(&mut self, subject: Ref) {
        self.trail.woken.push(subject);
    }

    fn shown(&self, kind: Kind, key: &Key) -> Plan<Option<&'a str>> {
        let shown = self.progress.shown.get(&Ref::new(kind, key));
        // A 404 says nothing about an object that the cache has been given since.
        let shown = shown.filter(|json| json.is_some() || self.cache.get(kind, key).is_none());
        Ok(shown.ok_or_else(|| get(kind, key))?.as_deref())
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
            let Account { role, failure, .. } = self.trail.account;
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

fn get(kind: Kind, key: &Key) -> Step {
    Step::Request(Box::new(Request::get(Ref::new(kind, key))))
}
