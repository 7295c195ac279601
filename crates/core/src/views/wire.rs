//! The parts of the JSON form that all kinds share.

use std::{borrow::Cow, collections::BTreeMap};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Key, Meta, Scope};
use crate::{csi::Parameters, quantity::Quantity};

/// A string that borrows from the JSON unless it has escapes.
#[derive(Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl std::ops::Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl std::borrow::Borrow<str> for Text<'_> {
    fn borrow(&self) -> &str {
        self
    }
}

impl Text<'_> {
    /// The API treats an absent name and an empty one alike.
    pub fn non_empty(&self) -> Option<&str> {
        Some(&**self).filter(|text| !text.is_empty())
    }
}

#[derive(Deserialize)]
pub struct Wire<'a, Spec, Status> {
    #[serde(borrow)]
    pub metadata: Metadata<'a>,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata<'a> {
    #[serde(borrow, default)]
    namespace: Text<'a>,
    pub name: Text<'a>,
    uid: Text<'a>,
    resource_version: Text<'a>,
    #[serde(default)]
    annotations: BTreeMap<Text<'a>, Text<'a>>,
    #[serde(default)]
    labels: BTreeMap<Text<'a>, Text<'a>>,
    #[serde(default)]
    finalizers: Vec<Text<'a>>,
    deletion_timestamp: Option<Text<'a>>,
    #[serde(default)]
    pub owner_references: Vec<Owner<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner<'a> {
    #[serde(borrow)]
    pub api_version: Text<'a>,
    pub kind: Text<'a>,
    pub name: Text<'a>,
    pub uid: Text<'a>,
    pub controller: bool,
}

/// The fields of an object reference that name it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reference<'a> {
    #[serde(borrow)]
    pub namespace: Text<'a>,
    pub name: Text<'a>,
    pub uid: Text<'a>,
}

impl Reference<'_> {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

/// A small map of strings, which takes far less room than a tree.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Pairs(Box<[(Box<str>, Box<str>)]>);

impl Pairs {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(other, _)| **other == *name).map(|(_, value)| &**value)
    }

    pub fn to_map(&self) -> Parameters {
        self.0.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Pairs {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl From<&BTreeMap<Text<'_>, Text<'_>>> for Pairs {
    fn from(map: &BTreeMap<Text, Text>) -> Self {
        map.iter().map(|(name, value)| (&**name, &**value)).collect()
    }
}

impl Metadata<'_> {
    pub fn meta(&self) -> Meta {
        Meta {
            key: self.sibling(&self.name),
            uid: (*self.uid).into(),
            version: (*self.resource_version).into(),
            is_deleting: self.deletion_timestamp.is_some(),
            finalizers: self.finalizers.join(" ").into(),
        }
    }

    /// The key of another object in the same namespace.
    pub fn sibling(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.get(name).map(|value| &**value)
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name).and_then(Text::non_empty)
    }

    pub fn labels(&self) -> Pairs {
        (&self.labels).into()
    }

    pub fn annotations(&self) -> Pairs {
        (&self.annotations).into()
    }

    /// Whether the controller manager has handed an in-tree object to our driver.
    pub fn is_migrated_to(&self, scope: &Scope) -> bool {
        self.annotation("pv.kubernetes.io/migrated-to").is_some_and(|driver| scope.is_ours(driver))
    }

    /// The Secret named by the annotations `<prefix>-namespace` and `<prefix>-name`.
    pub fn secret(&self, prefix: &str) -> Option<Key> {
        let part = |part| self.annotations.get(&*[prefix, "-", part].concat())?.non_empty();
        Some(Key::new(part("namespace")?, part("name")?))
    }

    /// The annotations `<driver>/<parameter>`, by their full names.
    pub fn parameters(&self, scope: &Scope) -> Parameters {
        let is_parameter = |name: &str| {
            name.split_once('/').is_some_and(|(driver, _)| scope.is_ours(driver))
                && !name.ends_with("-status")
        };
        let parameters = self.annotations.iter().filter(|(name, _)| is_parameter(name));
        parameters.map(|(name, value)| (name.to_string(), value.to_string())).collect()
    }
}

/// A map of resources, of which only one matters.
#[derive(Default, Deserialize)]
pub struct Storage<'a> {
    #[serde(borrow)]
    pub storage: Option<Text<'a>>,
}

impl Storage<'_> {
    pub fn quantity(&self, field: &str) -> Result<Option<Quantity>, String> {
        let parse = |text: &str| {
            text.parse().map_err(|error| format!("{field}.storage is {text:?}, which is {error}"))
        };
        self.storage.as_deref().map(parse).transpose()
    }
}

/// A JSON merge patch, built from the fields that differ between two views.
#[derive(Default)]
pub struct Diff(Map<String, Value>);

impl Diff {
    /// Sets the field at `path` if it changed. `None` removes it.
    pub fn field<T: PartialEq + Serialize>(&mut self, path: &[&str], old: &T, new: &T) {
        if let Some((first, rest)) = path.split_first().filter(|_| old != new) {
            let root = self.0.entry(*first).or_insert(Value::Null);
            *rest.iter().fold(root, |parent, name| &mut parent[name]) = serde_json::json!(new);
        }
    }

    pub fn patch(self) -> Option<Value> {
        (!self.0.is_empty()).then_some(Value::Object(self.0))
    }
}
