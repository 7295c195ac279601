//! What was seen to happen, in the order that it did.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use anyhow::Result;
use outrigger_testkit::Api;
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(60);

/// A label, and the JSON pointer of the field that it stands for.
pub type Field = (&'static str, &'static str);

/// One object as it was before a step, and the fields whose changes tell the story.
pub struct Subject {
    who: &'static str,
    fields: &'static [Field],
    selection: String,
    version: String,
    before: Value,
}

impl Subject {
    /// The object need not exist yet.
    pub async fn new(
        api: &Api,
        who: &'static str,
        path: &str,
        fields: &'static [Field],
    ) -> Result<Self> {
        let (collection, name) = path.rsplit_once('/').unwrap_or_default();
        let selection = format!("{collection}?fieldSelector=metadata.name%3D{name}");
        let version = api.version(collection).await?;
        let before = api.list(&selection).await?.pop().unwrap_or_default();
        Ok(Self { who, fields, selection, version, before })
    }

    fn changes_in(&self, after: &Value) -> Vec<String> {
        let change = |(label, pointer): &Field| {
            let value =
                after.pointer(pointer).filter(|v| Some(*v) != self.before.pointer(pointer))?;
            Some(format!(
                "{label} {}",
                value.as_str().map_or_else(|| value.to_string(), Into::into)
            ))
        };
        self.fields.iter().filter_map(change).collect()
    }
}

#[derive(Default)]
pub struct Timeline(RefCell<Vec<(Instant, &'static str, String)>>);

impl Timeline {
    pub fn note(&self, at: Instant, who: &'static str, what: impl Into<String>) {
        self.0.borrow_mut().push((at, who, what.into()));
    }

    /// Notes each change to the subject's fields, until `is_done`.
    pub async fn follow(
        &self,
        api: &Api,
        mut subject: Subject,
        is_done: impl Fn(&Value) -> bool,
    ) -> Result<()> {
        let (selection, version) = (subject.selection.clone(), subject.version.clone());
        let see = |_: &str, object: &Value| {
            let changes = subject.changes_in(object);
            if !changes.is_empty() {
                self.note(Instant::now(), subject.who, changes.join(", "));
            }
            subject.before = object.clone();
            is_done(object)
        };
        api.watch(&selection, &version, PATIENCE, see).await
    }

    pub fn print(self) {
        let mut entries = self.0.into_inner();
        entries.sort_by_key(|(at, ..)| *at);
        for (at, who, what) in &entries {
            println!("{:7.3}s  {who:<8} {what}", (*at - entries[0].0).as_secs_f64());
        }
    }
}
