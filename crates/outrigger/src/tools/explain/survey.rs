//! The cluster, read once. Nothing here can write.

use std::collections::BTreeMap;

use outrigger_core::{
    api::{ApiError, Request},
    views::{Key, Kind, Ref},
};
use outrigger_kube::Client;
use serde_json::Value;

use super::KINDS;
use crate::tools::{Error, leadership::Leadership, text};

pub type Objects = BTreeMap<Key, Value>;

pub struct Survey {
    client: Client,
    /// Where to look when the user may not look everywhere.
    namespace: String,
    /// A kind's objects, or why they cannot be had.
    lists: BTreeMap<Kind, Result<Objects, ApiError>>,
    narrowed: Vec<Kind>,
}

impl Survey {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { client, namespace: namespace.into(), lists: BTreeMap::new(), narrowed: Vec::new() }
    }

    /// Fails only over what would fail every other request too.
    pub async fn list(&mut self, kind: Kind) -> Result<&Result<Objects, ApiError>, Error> {
        if !self.lists.contains_key(&kind) {
            let mut listed = self.fetch(kind, None).await;
            if matches!(listed, Err(ApiError::Denied(_)))
                && let Ok(here) = self.fetch(kind, Some(&self.namespace)).await
            {
                self.narrowed.push(kind);
                listed = Ok(here);
            }
            if let Err(error) = &listed
                && !matches!(error, ApiError::Denied(_) | ApiError::NotServed)
            {
                return Err(format!("cannot list {}: {error}", kind.resource().plural).into());
            }
            let keyed = |objects: Vec<Value>| {
                objects.into_iter().map(|o| (key_of(&o["metadata"]), o)).collect()
            };
            self.lists.insert(kind, listed.map(keyed));
        }
        Ok(&self.lists[&kind])
    }

    async fn fetch(&self, kind: Kind, namespace: Option<&str>) -> Result<Vec<Value>, ApiError> {
        // Most of a cluster's events are about other things.
        let about = |(kind, _): (Kind, _)| format!("involvedObject.kind={}", kind.resource().kind);
        let selectors =
            if kind == Kind::Event { KINDS.map(about).into() } else { vec![String::new()] };
        let mut objects = Vec::new();
        for selector in selectors {
            objects.extend(self.client.list(kind, namespace, &selector, trim).await?);
        }
        Ok(objects)
    }

    /// What [`Self::list`] has found.
    pub fn listed(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Value)> {
        self.lists.get(&kind).into_iter().flatten().flatten()
    }

    pub fn find(&self, kind: Kind, key: &Key) -> Option<&Value> {
        self.lists.get(&kind)?.as_ref().ok()?.get(key)
    }

    /// From the kind's list if there is one, so that all answers agree.
    pub async fn get(&self, target: &Ref) -> Result<Value, ApiError> {
        if let Some(Ok(objects)) = self.lists.get(&target.kind) {
            return objects.get(&target.key).cloned().ok_or(ApiError::NotFound);
        }
        let json = self.client.send(Request::get(target.clone())).await?;
        serde_json::from_slice(&json).map_err(|error| ApiError::Failing(error.to_string()))
    }

    pub async fn leases(&mut self) -> Result<Vec<Leadership>, Error> {
        self.list(Kind::Lease).await?;
        let leases = self.listed(Kind::Lease);
        Ok(leases.filter_map(|(_, lease)| Leadership::read(&lease.to_string())).collect())
    }

    /// Whether every object of the kind has been listed.
    pub fn has_all(&self, kind: Kind) -> bool {
        self.lists.get(&kind).is_some_and(Result::is_ok) && !self.narrowed.contains(&kind)
    }

    /// Whether a plan has lacked something that it reads.
    pub fn is_partial(&self) -> bool {
        self.denied().any(|kind| kind != Kind::Event)
    }

    /// What the user should know was not seen.
    pub fn gaps(&self) -> impl Iterator<Item = String> {
        let names = |kinds: Vec<Kind>| {
            let names: Vec<_> = kinds.iter().map(|kind| kind.resource().plural).collect();
            (!names.is_empty()).then(|| names.join(", "))
        };
        let denied = names(self.denied().collect());
        let narrowed =
            names(self.narrowed.iter().copied().filter(|kind| *kind != Kind::Lease).collect());
        let denied =
            denied.map(|names| format!("you may not list {names}, so this may be incomplete"));
        let narrowed =
            narrowed.map(|names| format!("you may list {names} only in {}", self.namespace));
        denied.into_iter().chain(narrowed)
    }

    /// Leases only add to an explanation, and few users may read them.
    fn denied(&self) -> impl Iterator<Item = Kind> {
        let denied = self.lists.iter().filter(|(_, list)| matches!(list, Err(ApiError::Denied(_))));
        denied.map(|(kind, _)| *kind).filter(|kind| *kind != Kind::Lease)
    }
}

/// `managedFields` is most of an object. All that matters of it is when the spec was written.
fn trim(object: &mut Value) {
    if let Some(Value::Array(writers)) = object.pointer_mut("/metadata/managedFields") {
        writers.retain(|writer| writer["fieldsV1"]["f:spec"].is_object());
        writers.iter_mut().for_each(|writer| *writer = writer["time"].take());
    }
}

/// From an object's metadata, or a reference to it.
pub fn key_of(names: &Value) -> Key {
    Key::new(text(&names["namespace"]), text(&names["name"]))
}
