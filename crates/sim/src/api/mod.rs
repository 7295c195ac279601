//! A model of the API server, for objects of any kind.

mod change;
mod validation;

use std::{collections::BTreeMap, rc::Rc, time::Duration};

pub use change::{Author, Change, ProcessId};
use jiff::Timestamp;
use outrigger_core::{
    api::{ApiError, Request, Verb},
    quantity::Quantity,
    views::{Key, Kind, Ref},
};
use serde_json::{Value, json};

/// One version of an object.
pub type Stored = Rc<Value>;
pub type Outcome = Result<Stored, ApiError>;

/// The start of 2027, which is when every run starts.
pub(crate) const EPOCH: Timestamp = Timestamp::constant(1_798_761_600, 0);

#[derive(Default)]
pub struct ApiServer {
    objects: BTreeMap<Ref, Stored>,
    /// The change at index `n` has the version `n + 1`.
    history: Vec<Change>,
    pub(crate) now: Duration,
    /// Kinds whose resourceVersion preconditions are ignored, to show that a run notices.
    pub unguarded: Vec<Kind>,
}

/// What users and controllers do. They see no stale views and lose no requests.
impl ApiServer {
    pub fn get(&self, target: &Ref) -> Option<Stored> {
        self.objects.get(target).cloned()
    }

    pub fn list(&self, kind: Kind) -> impl Iterator<Item = (&Ref, &Stored)> {
        let rest = self.objects.range(Ref::new(kind, &Key::first())..);
        rest.take_while(move |(target, _)| target.kind == kind)
    }

    /// Unlike a request, this keeps the status.
    pub fn create(&mut self, target: &Ref, object: Value) -> Outcome {
        self.insert(target, object, Author::Cluster)
    }

    pub fn patch(&mut self, target: &Ref, patch: Value) -> Outcome {
        self.handle(&Request::new(Verb::Patch, target.clone(), Some(patch)), Author::Cluster)
    }

    pub fn patch_status(&mut self, target: &Ref, patch: Value) -> Outcome {
        let mut request = Request::new(Verb::Patch, target.clone(), Some(patch));
        request.status = true;
        self.handle(&request, Author::Cluster)
    }

    pub fn delete(&mut self, target: &Ref) -> Outcome {
        self.handle(&Request::new(Verb::Delete, target.clone(), None), Author::Cluster)
    }

    /// Deletes an object, and strips its finalizers.
    pub fn force_out(&mut self, target: &Ref) {
        _ = self.delete(target);
        _ = self.patch(target, json!({"metadata": {"finalizers": null}}));
    }
}

impl ApiServer {
    pub fn version(&self) -> u64 {
        self.history.len() as u64
    }

    pub fn changes_after(&self, version: u64) -> &[Change] {
        &self.history[version as usize..]
    }

    pub fn handle(&mut self, request: &Request, author: Author) -> Outcome {
        let (target, mut body) =
            (&request.target, request.body.as_deref().cloned().unwrap_or_default());
        let old = match (request.verb, self.get(target)) {
            (Verb::Create, _) => {
                body["status"] = Value::Null;
                return self.insert(target, body, author);
            }
            (Verb::List, _) => {
                let all = self.list(target.kind);
                let near = all.filter(|(other, _)| other.key.namespace() == target.key.namespace());
                return Ok(Rc::new(json!({"items": Vec::from_iter(near.map(|(_, item)| item))})));
            }
            (_, Some(old)) => old,
            // A PUT creates a missing Lease, unless it names a UID.
            (Verb::Update, None) if target.kind == Kind::Lease => {
                self.require(target.kind, &json!({"uid": body["metadata"]["uid"]}), &Value::Null)?;
                return self.insert(target, body, author);
            }
            (_, None) => return Err(ApiError::NotFound),
        };
        let mut new = Value::clone(&old);
        match request.verb {
            Verb::Get => return Ok(old),
            Verb::Delete => {
                self.require(target.kind, &body["preconditions"], &old)?;
                if !is_deleting(&old) {
                    new["metadata"]["deletionTimestamp"] = self.timestamp().into();
                }
            }
            Verb::Update | Verb::Patch => {
                self.require(target.kind, &body["metadata"], &old)?;
                match request.verb {
                    Verb::Patch => json_patch::merge(&mut new, &body),
                    _ => new = body,
                }
                new = writable_part(request, &old, new);
                validation::validate(request, &old, &new).map_err(ApiError::Refused)?;
            }
            verb => return Err(ApiError::Refused(format!("cannot {verb} one object"))),
        }
        Ok(self.commit(target, Some(old), new, author))
    }

    fn timestamp(&self) -> String {
        format!("{:.0}", EPOCH + self.now)
    }

    fn require(&self, kind: Kind, preconditions: &Value, object: &Value) -> Result<(), ApiError> {
        let holds = |field| {
            preconditions[field].is_null() || preconditions[field] == object["metadata"][field]
        };
        let is_current = holds("resourceVersion") || self.unguarded.contains(&kind);
        if is_current && holds("uid") { Ok(()) } else { Err(ApiError::Conflict) }
    }

    fn insert(&mut self, target: &Ref, mut object: Value, author: Author) -> Outcome {
        if self.objects.contains_key(target) {
            return Err(ApiError::Conflict);
        }
        let identity = json!({"metadata": {
            "name": target.key.name(),
            "namespace": target.key.namespace(),
            "uid": format!("uid-{}", self.version() + 1),
            "creationTimestamp": self.timestamp(),
            "deletionTimestamp": null,
        }});
        json_patch::merge(&mut object, &identity);
        validation::validate_size(&object).map_err(ApiError::Refused)?;
        Ok(self.commit(target, None, object, author))
    }

    fn commit(&mut self, target: &Ref, old: Option<Stored>, mut new: Value, by: Author) -> Stored {
        drop_empty_fields(&mut new);
        if let Some(old) = old.as_ref().filter(|old| ***old == new) {
            return old.clone();
        }
        let version = self.version() + 1;
        new["metadata"]["resourceVersion"] = version.to_string().into();
        let is_removal = is_deleting(&new) && items(&new["metadata"]["finalizers"]).is_empty();
        let object = Rc::new(new);
        match is_removal {
            true => self.objects.remove(target),
            false => self.objects.insert(target.clone(), object.clone()),
        };
        let (target, new) = (target.clone(), object.clone());
        self.history.push(Change { version, target, author: by, old, new, is_removal });
        object
    }
}

/// `wanted`, except for what this request has no say in.
fn writable_part(request: &Request, old: &Value, mut wanted: Value) -> Value {
    let fixed: &[&str] = match request.target.kind {
        _ if !request.status => &["status"],
        Kind::Claim | Kind::Volume => &["spec"],
        _ => &["spec", "metadata"],
    };
    for section in fixed {
        wanted[section] = old[section].clone();
    }
    for field in
        ["name", "namespace", "uid", "resourceVersion", "creationTimestamp", "deletionTimestamp"]
    {
        wanted["metadata"][field] = old["metadata"][field].clone();
    }
    wanted
}

/// The server stores no nulls, and no empty lists or maps in the metadata or the status.
fn drop_empty_fields(object: &mut Value) {
    drop_nulls(object);
    for section in ["metadata", "status"] {
        let Some(Value::Object(fields)) = object.get_mut(section) else { continue };
        fields.retain(|_, field| match field {
            Value::Array(items) => !items.is_empty(),
            Value::Object(entries) => !entries.is_empty(),
            _ => true,
        });
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => fields.retain(|_, field| {
            drop_nulls(field);
            !field.is_null()
        }),
        _ => {}
    }
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn has_finalizer(object: &Value, name: &str) -> bool {
    items(&object["metadata"]["finalizers"]).iter().any(|held| held == name)
}

/// The items of a list that may be absent.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The bytes of `storage` in a resource list, or zero.
pub fn storage(resources: &Value) -> i64 {
    let quantity = resources["storage"].as_str().and_then(|text| text.parse().ok());
    quantity.map_or(0, Quantity::bytes)
}

/// A resource list with this much `storage`.
pub fn resources(bytes: i64) -> Value {
    json!({"storage": Quantity::from_bytes(bytes).to_string()})
}
