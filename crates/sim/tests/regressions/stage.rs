//! One engine on the API model, with no chance in it: a test says what happens and in what order.

use std::{collections::BTreeMap, time::Duration};

use outrigger_core::{
    api::{Feed, FeedEvent, Request},
    csi::{Call, Driver, Operation, Reply},
    engine::{Assignment, Engine, Id, Input, Output},
    time::{Instant, Now},
    views::{Kind, Object, Scope, Version},
};
use outrigger_sim::{
    Unmetered,
    api::{ApiServer, Author},
};

pub struct Stage {
    pub api: ApiServer,
    /// Requests wait here until `answer` or `settle`.
    pub requests: Vec<(Id, Request)>,
    pub calls: Vec<(Id, Call)>,
    /// The kind whose watch delivers nothing.
    pub lagging: Option<Kind>,
    pub engine: Engine,
    now: Now,
    /// Each with the version up to which it has delivered, once it has listed.
    feeds: BTreeMap<Id, (Feed, Scope, Option<u64>)>,
}

impl Stage {
    pub fn new(api: ApiServer, assignment: Assignment, driver: Driver) -> Self {
        let engine = Engine::new(vec![assignment], Duration::ZERO, 1, Box::new(Unmetered));
        let (requests, calls, now, feeds) = Default::default();
        let mut stage = Self { api, requests, calls, lagging: None, engine, now, feeds };
        stage.give([Input::Driver(Some(driver))]);
        stage
    }

    pub fn give(&mut self, inputs: impl IntoIterator<Item = Input>) {
        inputs.into_iter().for_each(|input| self.engine.handle(input, self.now));
        for output in self.engine.advance(self.now) {
            match output {
                Output::Watch(id, feed, scope) => _ = self.feeds.insert(id, (feed, scope, None)),
                Output::Request(id, request) => self.requests.push((id, request)),
                Output::Call(id, call, _) => self.calls.push((id, call)),
                Output::Cancel(id) => _ = self.feeds.remove(&id),
            }
        }
    }

    pub fn wait(&mut self, span: Duration) {
        self.now = Now { instant: Instant(self.now.instant.0 + span), wall: self.now.wall + span };
        self.give([]);
    }

    /// Brings the feeds up to date, in one batch.
    pub fn watch(&mut self) {
        let mut inputs = Vec::new();
        for (id, (feed, scope, position)) in &mut self.feeds {
            if self.lagging == Some(feed.kind) {
                continue;
            }
            let seen = position.replace(self.api.version());
            let changes = self.api.changes_after(seen.unwrap_or(0)).iter();
            let changes =
                changes.filter(|change| feed.covers(change.target.kind, &change.target.key));
            let changes = changes.map(|change| {
                let event = if change.is_removal { FeedEvent::Deleted } else { FeedEvent::Changed };
                event(view(feed, &change.new, scope))
            });
            // An empty list at the start of history, and then a watch.
            let list =
                [FeedEvent::Listing, FeedEvent::Listed(Version::Number(0)), FeedEvent::Watching];
            let events = list.into_iter().filter(|_| seen.is_none()).chain(changes);
            inputs.extend(events.map(|event| Input::Feed(*id, event)));
        }
        self.give(inputs);
    }

    /// Has every feed list what exists now, which shows nothing of how that came about.
    pub fn list(&mut self) {
        let (mut inputs, version) = (Vec::new(), self.api.version());
        for (id, (feed, scope, position)) in &mut self.feeds {
            *position = Some(version);
            let objects = self.api.list(feed.kind).filter(|(it, _)| feed.covers(it.kind, &it.key));
            let page = objects.map(|(_, json)| view(feed, json, scope)).collect();
            let (listed, page) =
                (FeedEvent::Listed(Version::Number(version)), FeedEvent::Page(page));
            let events = [FeedEvent::Listing, page, listed, FeedEvent::Watching];
            inputs.extend(events.map(|event| Input::Feed(*id, event)));
        }
        self.give(inputs);
    }

    /// Answers the requests that have been sent so far, in one batch.
    pub fn answer(&mut self) {
        let responses = self.requests.drain(..).map(|(id, request)| {
            let outcome = self.api.handle(&request, Author::Cluster);
            Input::Response(id, outcome.map(|object| object.to_string().into_bytes()))
        });
        let responses: Vec<_> = responses.collect();
        self.give(responses);
    }

    pub fn grant_a_call(&mut self) {
        let (id, call) = self.calls.remove(0);
        let reply = match call.operation {
            Operation::Expand { bytes, .. } => {
                Reply::Expanded { bytes, node_expansion_required: false }
            }
            _ => Reply::Done,
        };
        self.give([Input::Reply(id, Ok(reply))]);
    }

    pub fn warnings(&self) -> Vec<String> {
        let events = self.api.list(Kind::Event).filter(|(_, event)| event["type"] == "Warning");
        events.map(|(_, event)| event["message"].to_string()).collect()
    }

    fn has_unlisted_feeds(&self) -> bool {
        let mut unlisted = self.feeds.values().filter(|(.., position)| position.is_none());
        unlisted.any(|(feed, ..)| Some(feed.kind) != self.lagging)
    }

    /// Goes on until the engine waits for the driver or for time to pass.
    pub fn settle(&mut self) {
        self.watch();
        while !self.requests.is_empty() || self.has_unlisted_feeds() {
            self.answer();
            self.watch();
        }
    }
}

fn view(feed: &Feed, object: &serde_json::Value, scope: &Scope) -> Object {
    Object::decode(feed.kind, &object.to_string(), scope).unwrap()
}
