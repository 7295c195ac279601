//! Lists a set of objects, watches it from there, and lists again when the watch cannot resume.

use std::time::Duration;

use outrigger_core::{
    api::{ApiError, Extent, Feed, FeedEvent, Verb},
    engine::{Id, Input, RECHECK},
    time::Backoff,
    views::{Kind, Object, Scope},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::mpsc::Sender,
    time::{Instant, sleep_until, timeout},
};

use crate::{
    Client,
    client::{collection, escape},
    list::{Batch, List, Position},
    status,
    transport::next_chunk,
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const WATCH_SECONDS: std::ops::Range<u64> = 300..600;
const RETRY: Backoff = Backoff { start: Duration::from_millis(200), max: Duration::from_secs(3) };

#[derive(Deserialize)]
struct Bookmark {
    metadata: Position,
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

struct Follower<'a> {
    client: &'a Client,
    id: Id,
    feed: Feed,
    scope: Scope,
    inputs: Sender<Input>,
    /// The version to watch from. Without one, a list comes first.
    position: Option<String>,
}

impl Client {
    /// Sends the feed's events to `inputs`, until the future is dropped.
    pub async fn follow(&self, id: Id, feed: Feed, scope: Scope, inputs: Sender<Input>) {
        let kind = feed.kind;
        let mut follower = Follower { client: self, id, feed, scope, inputs, position: None };
        let mut failures = 0;
        loop {
            let (started, version) = (Instant::now(), self.version(kind));
            let (verb, result) = match follower.position.clone() {
                None => (Verb::List, follower.list().await),
                Some(position) => (Verb::Watch, follower.watch(&position).await),
            };
            if matches!(result, Err(ApiError::Expired | ApiError::NotServed)) {
                follower.position = None;
            }
            let ran_long = verb == Verb::Watch && started.elapsed() > RETRY.max;
            failures = if ran_long { 0 } else { failures };
            let resume_at = match &result {
                Ok(()) if verb == Verb::List => continue,
                Err(ApiError::NotServed) if self.give_up_version(kind, version) => continue,
                Err(ApiError::Denied(_) | ApiError::NotServed) => Instant::now() + RECHECK,
                Err(ApiError::Throttled(delay)) => Instant::now() + *delay,
                // Counted from the start, so that only attempts that end at once are spaced out.
                _ => {
                    failures += 1;
                    started + RETRY.delay(failures).mul_f64(0.5 + fastrand::f64() / 2.0)
                }
            };
            if let Err(error) = result {
                follower.report(FeedEvent::Failed(verb, error)).await;
            }
            sleep_until(resume_at).await;
        }
    }
}

impl Follower<'_> {
    async fn list(&mut self) -> Result<(), ApiError> {
        self.report(FeedEvent::Listing).await;
        let path = self.path();
        let mut list = List::new(self.client.transport(self.feed.kind == Kind::Lease), &path);
        loop {
            let Batch { items, version } = list.next(|item| self.decode(item).ok()).await?;
            self.report(FeedEvent::Page(items)).await;
            if let Some(version) = version {
                self.report(FeedEvent::Listed((*version).into())).await;
                self.position = Some(version);
                return Ok(());
            }
        }
    }

    async fn watch(&mut self, position: &str) -> Result<(), ApiError> {
        let (position, seconds) = (escape(position), fastrand::u64(WATCH_SECONDS));
        let path = format!(
            "{}&watch=true&allowWatchBookmarks=true&resourceVersion={position}&timeoutSeconds={seconds}",
            self.path()
        );
        let transport = self.client.transport(self.feed.kind == Kind::Lease);
        let mut body = transport.open(path, REQUEST_TIMEOUT).await?;
        self.report(FeedEvent::Watching).await;
        let events = async {
            let mut line = Vec::new();
            while let Some(chunk) = next_chunk(&mut body).await? {
                for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                    line.extend_from_slice(piece);
                    if line.ends_with(b"\n") {
                        self.take_event(&line).await?;
                        line.clear();
                    }
                }
            }
            Ok(())
        };
        // The server ends the watch first, unless the stream has silently died.
        timeout(Duration::from_secs(seconds) + REQUEST_TIMEOUT, events).await.unwrap_or(Ok(()))
    }

    async fn take_event(&mut self, line: &[u8]) -> Result<(), ApiError> {
        // After an event that cannot be understood, only a list tells what it was about.
        let position = self.position.take();
        let WatchEvent { r#type, object } =
            serde_json::from_slice(line).map_err(ApiError::malformed)?;
        self.position = Some(match r#type {
            "ERROR" => {
                self.position = position;
                return Err(status::of_event(object.get()));
            }
            "BOOKMARK" => {
                let bookmark: Bookmark =
                    serde_json::from_str(object.get()).map_err(ApiError::malformed)?;
                let version = bookmark.metadata.resource_version;
                self.report(FeedEvent::Reached((*version).into())).await;
                version
            }
            _ => {
                let object = self.decode(object)?;
                let version = object.meta().version.to_string();
                let event =
                    if r#type == "DELETED" { FeedEvent::Deleted } else { FeedEvent::Changed };
                self.report(event(object)).await;
                version
            }
        });
        Ok(())
    }

    fn path(&self) -> String {
        let kind = self.feed.kind;
        let collection = collection(kind, self.client.version(kind), self.feed.namespace());
        match &self.feed.extent {
            Extent::Object(key) => {
                format!("{collection}?fieldSelector=metadata.name%3D{}", escape(key.name()))
            }
            Extent::All | Extent::Namespace(_) => collection + "?",
        }
    }

    fn decode(&self, json: &RawValue) -> Result<Object, ApiError> {
        Object::decode(self.feed.kind, json.get(), &self.scope).map_err(ApiError::malformed)
    }

    async fn report(&self, event: FeedEvent) {
        // The receiver goes away only when the process is ending.
        _ = self.inputs.send(Input::Feed(self.id, event)).await;
    }
}
