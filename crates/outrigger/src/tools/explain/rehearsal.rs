//! Runs the real engine and its planners against a private copy of the cluster.
//!
//! Writes change only the copy, and no Secret is read. A call goes unanswered, unless the object
//! records how the driver last refused it; then the plan gets that answer once more.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use outrigger_core::{
    api::{ApiError, Feed, FeedEvent, Request, Verb},
    csi::{CallError, Capability, Code, Driver, Method},
    engine::{Assignment, Engine, Id, Input, Output, Reason},
    roles::Role,
    time::{Instant, Now},
    views::{Kind, Object, Ref, Scope, Version},
};
use serde_json::{Value, json};

use super::{
    facts::{Facts, is_csi},
    survey::Survey,
};
use crate::{
    cli::{self, Invocation, Settings},
    tools::{Error, capable_driver, items},
};

const ROLES: &str = "--roles=resizer,snapshotter,snapshot-controller,provisioner,attacher";
/// Above any version that a server gives out.
const FIRST_VERSION: u64 = 1 << 62;

/// How far one role's plan for one object got.
#[derive(Default)]
pub struct Verdict {
    /// The writes that come before any call. A running controller would have made them.
    pub writes: Vec<String>,
    pub calls: Vec<Method>,
    /// `None` if the plan reached its end.
    pub wait: Option<Reason>,
    pub warnings: Vec<String>,
}

pub type Verdicts = BTreeMap<Ref, BTreeMap<Role, Verdict>>;

/// The roles as `run` would set them up, but with nothing to queue for.
pub fn settings(flags: Vec<String>) -> Result<Settings, Error> {
    let args = ["run".into(), ROLES.into()].into_iter().chain(flags).collect();
    // Only the modes that are turned off below read the environment.
    let Invocation::Run(mut settings) = cli::interpret(args, &|_| Some("default".into()))? else {
        return Err("the flags after -- must be ones that `outrigger run` starts with".into());
    };
    settings.elections.clear();
    if let Some(provisioner) = &mut settings.provisioner {
        (provisioner.node, provisioner.capacity) = (None, None);
    }
    if let Some(snapshotter) = &mut settings.snapshotter {
        snapshotter.node = None;
    }
    let tunings = [
        settings.resizer.resizer.as_mut(),
        settings.resizer.modifier.as_mut(),
        settings.snapshotter.as_mut().map(|role| &mut role.tuning),
        settings.snapshot_controller.as_mut().map(|role| &mut role.tuning),
        settings.provisioner.as_mut().map(|role| &mut role.tuning),
        settings.attacher.as_mut().map(|role| &mut role.tuning),
    ];
    tunings
        .into_iter()
        .flatten()
        .for_each(|tuning| (tuning.workers, tuning.rate) = (usize::MAX, None));
    Ok(*settings)
}

/// A member shows that the cluster's controllers have the gate for groups on.
pub fn include_groups(settings: &mut Settings, survey: &Survey) {
    let mut owners =
        survey.listed(Kind::Snapshot).flat_map(|(_, s)| items(&s["metadata"]["ownerReferences"]));
    let has_members = owners.any(|owner| owner["kind"] == Kind::Group.resource().kind);
    settings.snapshot_controller.iter_mut().for_each(|role| role.groups |= has_members);
}

pub async fn run(
    settings: &Settings,
    drivers: BTreeSet<&str>,
    facts: &BTreeMap<Ref, Facts>,
    survey: &mut Survey,
) -> Result<Verdicts, Error> {
    let mut verdicts = Verdicts::new();
    // The snapshot controller has a turn of its own, with no driver.
    for name in drivers.into_iter().filter(|name| is_csi(name)).map(Some).chain([None]) {
        let driver = match name {
            Some(name) => Some(assume_driver(name, survey).await?),
            None => None,
        };
        let mut assignments = settings.assignments();
        assignments.retain(|assignment| assignment.role().needs_driver() == driver.is_some());
        let stage = Stage {
            survey,
            facts,
            verdicts: &mut verdicts,
            written: BTreeMap::new(),
            feeds: Vec::new(),
            version: FIRST_VERSION,
        };
        stage.play(assignments, driver).await?;
    }
    Ok(verdicts)
}

/// The driver's socket is out of reach, so it is taken to be able to do whatever is asked of it.
async fn assume_driver(name: &str, survey: &mut Survey) -> Result<Driver, Error> {
    survey.list(Kind::CsiNode).await?;
    let mut registrations =
        survey.listed(Kind::CsiNode).flat_map(|(_, node)| items(&node["spec"]["drivers"]));
    let has_topology =
        registrations.any(|own| own["name"] == name && !items(&own["topologyKeys"]).is_empty());
    let mut driver = capable_driver(name);
    driver.capabilities.retain(|capability| match capability {
        Capability::Topology => has_topology,
        Capability::ListVolumes => false,
        _ => true,
    });
    Ok(driver)
}

struct Stage<'a> {
    survey: &'a mut Survey,
    facts: &'a BTreeMap<Ref, Facts>,
    verdicts: &'a mut Verdicts,
    /// The objects that plans have changed, or (`None`) deleted.
    written: BTreeMap<Ref, Option<Value>>,
    feeds: Vec<Id>,
    version: u64,
}

impl Stage<'_> {
    async fn play(
        mut self,
        assignments: Vec<Assignment>,
        driver: Option<Driver>,
    ) -> Result<(), Error> {
        // Time stands still, so that no plan is tried twice.
        let now = Now { instant: Instant(Duration::from_secs(3600)), wall: Timestamp::now() };
        let mut engine = Engine::new(assignments, Duration::ZERO, 0, Box::new(()));
        engine.handle(Input::Driver(driver), now);
        loop {
            let outputs: Vec<_> = engine.advance(now).collect();
            if outputs.is_empty() && engine.deadline().is_none_or(|at| at > now.instant) {
                break;
            }
            for output in outputs {
                for input in self.answer(output, &engine).await? {
                    engine.handle(input, now);
                }
            }
        }
        for unsettled in engine.unsettled() {
            let verdict = self.verdict(unsettled.role, unsettled.subject);
            verdict.wait = Some(unsettled.reason);
            verdict.warnings = unsettled.warnings.into_iter().map(Into::into).collect();
        }
        Ok(())
    }

    fn verdict(&mut self, role: Role, subject: &Ref) -> &mut Verdict {
        self.verdicts.entry(subject.clone()).or_default().entry(role).or_default()
    }

    async fn answer(&mut self, output: Output, engine: &Engine) -> Result<Vec<Input>, Error> {
        Ok(match output {
            Output::Cancel(_) => Vec::new(),
            Output::Watch(id, feed, scope) => {
                self.feeds.push(id);
                let events = self.list(&feed, &scope).await?;
                events.into_iter().map(|event| Input::Feed(id, event)).collect()
            }
            Output::Request(id, request) => {
                if let Some((role, subject)) =
                    engine.origin(id).filter(|_| !matches!(request.verb, Verb::Get | Verb::List))
                {
                    let verdict = self.verdict(role, subject);
                    let part = if request.status { "the status of " } else { "" };
                    let write = format!("{} {part}{}", request.verb, request.target);
                    verdict.writes.extend(verdict.calls.is_empty().then_some(write));
                }
                let version = self.version;
                let response = self.serve(request).await.map(|object| object.to_string().into());
                // No watch of the copy lags.
                let reached =
                    |id: &Id| Input::Feed(*id, FeedEvent::Reached(Version::Number(self.version)));
                let progress = self.feeds.iter().filter(|_| version < self.version).map(reached);
                [Input::Response(id, response)].into_iter().chain(progress).collect()
            }
            Output::Call(id, call, _) => {
                let Some((role, subject)) = engine.origin(id) else { return Ok(Vec::new()) };
                let (method, calls) = (call.method(), &mut self.verdict(role, subject).calls);
                if calls.contains(&method) {
                    return Ok(Vec::new());
                }
                calls.push(method);
                let refusal = self.facts.get(subject).and_then(|facts| last_refusal(facts, method));
                refusal.map(|error| Input::Reply(id, Err(error))).into_iter().collect()
            }
        })
    }

    async fn list(&mut self, feed: &Feed, scope: &Scope) -> Result<Vec<FeedEvent>, Error> {
        let objects = match self.survey.list(feed.kind).await? {
            Ok(objects) => objects.iter().filter(|(key, _)| feed.covers(feed.kind, key)),
            Err(error) => return Ok(vec![FeedEvent::Failed(Verb::List, error.clone())]),
        };
        let views = objects
            .filter_map(|(_, object)| Object::decode(feed.kind, &object.to_string(), scope).ok());
        let page = FeedEvent::Page(views.collect());
        let listed = FeedEvent::Listed(Version::Number(self.version));
        Ok(vec![FeedEvent::Listing, page, listed, FeedEvent::Watching])
    }

    /// Does to the copy what the API server would do.
    async fn serve(
        &mut self,
        Request { verb, target, body, .. }: Request,
    ) -> Result<Value, ApiError> {
        if matches!(target.kind, Kind::Secret | Kind::Event) {
            return Ok(json!({}));
        }
        if verb == Verb::List {
            let near = self
                .survey
                .listed(target.kind)
                .filter(|(key, _)| key.namespace() == target.key.namespace());
            return Ok(json!({"items": Vec::from_iter(near.map(|(_, object)| object))}));
        }
        let held = match self.written.get(&target) {
            Some(object) => object.clone().ok_or(ApiError::NotFound),
            // The journal's pages are known by name, whichever namespace the controller is in.
            None if target.kind == Kind::Lease => {
                let page = self
                    .survey
                    .listed(Kind::Lease)
                    .find(|(key, _)| key.name() == target.key.name());
                page.map(|(_, page)| page.clone()).ok_or(ApiError::NotFound)
            }
            None => self.survey.get(&target).await,
        };
        let (mut object, change) = match (verb, body.as_deref().cloned().unwrap_or_default()) {
            (Verb::Get | Verb::List | Verb::Watch, _) => return held,
            (Verb::Create, _) if held.is_ok() => return Err(ApiError::Conflict),
            (Verb::Create, new) => (
                new,
                json!({"metadata": {"uid": target.to_string(), "namespace": target.key.namespace()}}),
            ),
            (Verb::Update, whole) => (whole, json!({})),
            (Verb::Patch, patch) => (held?, patch),
            (Verb::Delete, _) => {
                (held?, json!({"metadata": {"deletionTimestamp": Timestamp::now()}}))
            }
        };
        self.version += 1;
        json_patch::merge(&mut object, &change);
        json_patch::merge(
            &mut object,
            &json!({"metadata": {"resourceVersion": self.version.to_string()}}),
        );
        let metadata = &object["metadata"];
        let lives =
            metadata["deletionTimestamp"].is_null() || !items(&metadata["finalizers"]).is_empty();
        self.written.insert(target, lives.then(|| object.clone()));
        Ok(object)
    }
}

/// The driver's last answer to such a call, if it refused what is still being asked for.
fn last_refusal(facts: &Facts, method: Method) -> Option<CallError> {
    // A claim can have failures of several calls at once.
    let topic = match method {
        Method::Expand => "Resize",
        Method::Modify | Method::ModifyProperties => "Modif",
        Method::Publish => "attachError",
        Method::Unpublish => "detachError",
        _ => "",
    };
    let current =
        facts.failures.iter().filter(|f| f.time >= facts.since && f.reason.contains(topic));
    let mut statuses =
        current.filter_map(|failure| failure.message.split_once("rpc error: code = "));
    let (name, text) = statuses.next()?.1.split_once(" desc = ")?;
    let code = (1..).map_while(Code::from_repr).find(|code| code.to_string() == name)?;
    Some(CallError::Answered(code, text.into()))
}
