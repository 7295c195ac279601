//! PersistentVolumeClaims.

use std::{ops::Deref, sync::Arc};

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::Value;
use strum::EnumString;

use super::{
    Key, Meta, Mode, Order, Origin, Pairs, Ref, Scope,
    order::DataSource,
    wire::{Diff, Storage, Text, Wire},
};
use crate::{csi::Parameters, quantity::Quantity, time::Now};

const STORAGE_RESIZER: &str = "volume.kubernetes.io/storage-resizer";
const NO_NODE_EXPANSION: &str = "volume.kubernetes.io/node-expansion-not-required";

#[derive(Debug)]
pub struct Claim {
    pub meta: Meta,
    /// The volume, once the claim is `Bound`.
    pub bound_to: Option<Key>,
    pub(super) terms: Arc<ClaimTerms>,
}

/// All that a claim says apart from names, and so is the same for many.
#[derive(Debug, PartialEq)]
pub struct ClaimTerms {
    pub request: Quantity,
    pub class: Option<Box<str>>,
    /// The annotations that ask our driver for a modification.
    pub parameters: Parameters,
    /// Whether the controller manager has handed an in-tree volume's expansion to our driver.
    pub expansion_delegated: bool,
    pub status: ClaimStatus,
    /// What our driver is asked to provision, while the claim has no volume.
    pub order: Option<Box<Order>>,
    /// The snapshot or claim that it is to be filled from, while it is `Pending`.
    pub fills_from: Option<Box<Ref>>,
    /// Empty unless the scope asks for them.
    pub labels: Pairs,
    /// A value that makes no sense to us. The sizes and states are then defaults.
    pub defect: Option<Box<str>>,
}

/// What the resizer may write through the `status` subresource.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClaimStatus {
    pub capacity: Quantity,
    pub allocated: Option<Quantity>,
    pub resize: Option<ResizeState>,
    pub current_class: Option<Box<str>>,
    pub modification: Option<Box<Modification>>,
    conditions: Vec<ConditionEntry>,
    pub no_node_expansion: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, Serialize)]
pub enum ResizeState {
    ControllerResizeInProgress,
    ControllerResizeInfeasible,
    NodeResizePending,
    NodeResizeInProgress,
    NodeResizeInfeasible,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Modification {
    #[serde(rename = "status")]
    pub state: ModifyState,
    #[serde(rename = "targetVolumeAttributesClassName")]
    pub target: Option<Box<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, Serialize)]
pub enum ModifyState {
    Pending,
    InProgress,
    Infeasible,
}

/// The condition types that are ours to set or clear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Condition {
    Resizing,
    FileSystemResizePending,
    ControllerResizeError,
    NodeResizeError,
    ModifyingVolume,
    ModifyVolumeError,
}

/// Kept whole, because a patch replaces the list and other writers' entries must survive.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(transparent)]
struct ConditionEntry(serde_json::Map<String, Value>);

impl ConditionEntry {
    fn text(&self, field: &str) -> &str {
        self.0.get(field).and_then(Value::as_str).unwrap_or_default()
    }

    fn is(&self, condition: Condition) -> bool {
        self.text("type") == <&str>::from(condition)
    }
}

impl ClaimStatus {
    pub fn has(&self, condition: Condition) -> bool {
        self.conditions.iter().any(|entry| entry.is(condition))
    }

    pub fn clear(&mut self, conditions: &[Condition]) {
        self.conditions.retain(|entry| !conditions.iter().any(|condition| entry.is(*condition)));
    }

    /// Makes a condition true. Its times move only if something else about it does.
    pub fn raise(&mut self, condition: Condition, reason: &str, message: &str, now: Now) {
        if !self.has(condition) {
            let identity = ("type".to_owned(), <&str>::from(condition).into());
            self.conditions.push(ConditionEntry([identity].into_iter().collect()));
        }
        for entry in self.conditions.iter_mut().filter(|entry| entry.is(condition)) {
            let transition = entry.text("status") != "True" || entry.text("reason") != reason;
            if !transition && entry.text("message") == message {
                continue;
            }
            let probed =
                matches!(condition, Condition::ModifyingVolume | Condition::ModifyVolumeError);
            let mut set = |field: &str, text: &str| match text {
                "" => entry.0.remove(field),
                _ => entry.0.insert(field.to_owned(), text.into()),
            };
            set("status", "True");
            set("reason", reason);
            set("message", message);
            if transition || !probed {
                set("lastTransitionTime", &now.api_time());
            }
            if probed {
                set("lastProbeTime", &now.api_time());
            }
        }
    }

    /// The patch that turns this status into `new`, if they differ.
    pub fn patch_to(&self, new: &Self) -> Option<Value> {
        let mut diff = Diff::default();
        diff.field(&["status", "capacity", "storage"], &self.capacity, &new.capacity);
        diff.field(&["status", "allocatedResources", "storage"], &self.allocated, &new.allocated);
        diff.field(&["status", "allocatedResourceStatuses", "storage"], &self.resize, &new.resize);
        let class = ["status", "currentVolumeAttributesClassName"];
        diff.field(&class, &self.current_class, &new.current_class);
        diff.field(&["status", "modifyVolumeStatus"], &self.modification, &new.modification);
        diff.field(&["status", "conditions"], &self.conditions, &new.conditions);
        let [old, new] = [self, new].map(|status| status.no_node_expansion.then_some("true"));
        diff.field(&["metadata", "annotations", NO_NODE_EXPANSION], &old, &new);
        diff.patch()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec<'a> {
    #[serde(borrow)]
    volume_name: Text<'a>,
    resources: Resources<'a>,
    volume_attributes_class_name: Text<'a>,
    pub storage_class_name: Option<Text<'a>>,
    pub access_modes: Vec<Mode>,
    pub volume_mode: Text<'a>,
    pub selector: Option<IgnoredAny>,
    data_source: Option<DataSource>,
    data_source_ref: Option<DataSource>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources<'a> {
    #[serde(borrow)]
    requests: Storage<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status<'a> {
    #[serde(borrow)]
    phase: Text<'a>,
    capacity: Storage<'a>,
    allocated_resources: Storage<'a>,
    allocated_resource_statuses: Storage<'a>,
    current_volume_attributes_class_name: Text<'a>,
    modify_volume_status: Option<ModifyStatus<'a>>,
    conditions: Vec<ConditionEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ModifyStatus<'a> {
    #[serde(borrow)]
    status: Text<'a>,
    target_volume_attributes_class_name: Text<'a>,
}

impl Status<'_> {
    fn parse(self, no_node_expansion: bool) -> Result<ClaimStatus, String> {
        fn state<T: std::str::FromStr>(field: &str, text: &str) -> Result<T, String> {
            text.parse().map_err(|_| format!("status.{field} has the unknown state {text:?}"))
        }
        let resize = self.allocated_resource_statuses.storage.as_deref();
        let modification = self.modify_volume_status.map(|modify| {
            let target = modify.target_volume_attributes_class_name.non_empty().map(Box::from);
            let state = state("modifyVolumeStatus", &modify.status);
            state.map(|state| Box::new(Modification { state, target }))
        });
        Ok(ClaimStatus {
            capacity: self.capacity.quantity("status.capacity")?.unwrap_or_default(),
            allocated: self.allocated_resources.quantity("status.allocatedResources")?,
            resize: resize.map(|text| state("allocatedResourceStatuses", text)).transpose()?,
            current_class: self.current_volume_attributes_class_name.non_empty().map(Box::from),
            modification: modification.transpose()?,
            conditions: self.conditions,
            no_node_expansion,
        })
    }
}

impl Deref for Claim {
    type Target = ClaimTerms;

    fn deref(&self) -> &ClaimTerms {
        &self.terms
    }
}

impl Claim {
    pub(super) fn decode(json: &str, scope: &Scope) -> serde_json::Result<Self> {
        let Wire::<Spec, Status> { metadata, mut spec, status } = serde_json::from_str(json)?;
        let bound_to = spec.volume_name.non_empty().filter(|_| &*status.phase == "Bound");
        let source = spec.data_source.take().or(spec.data_source_ref.take());
        let origin = source.map(|source| source.origin(&metadata));
        let fills_from = origin
            .as_ref()
            .and_then(Origin::object)
            .filter(|_| matches!(&*status.phase, "" | "Pending"));
        let fills_from = fills_from.map(Box::new);
        let order = match spec.volume_name.non_empty() {
            None => Order::of(&metadata, &spec, origin, scope).map(Box::new),
            Some(_) => None,
        };
        let parsed = spec.resources.requests.quantity("spec.resources.requests").and_then(|size| {
            let status = status.parse(metadata.annotation(NO_NODE_EXPANSION).is_some())?;
            Ok((size.unwrap_or_default(), status))
        });
        let defect = parsed.as_ref().err().map(|defect| defect.as_str().into());
        let (request, status) = parsed.unwrap_or_default();
        let resizer = metadata.annotation(STORAGE_RESIZER);
        let terms = Arc::new(ClaimTerms {
            request,
            class: spec.volume_attributes_class_name.non_empty().map(Box::from),
            parameters: metadata.parameters(scope),
            expansion_delegated: resizer.is_some_and(|driver| scope.is_ours(driver)),
            status,
            order,
            fills_from,
            labels: if scope.claim_labels { metadata.labels() } else { Pairs::default() },
            defect,
        });
        Ok(Self { meta: metadata.meta(), bound_to: bound_to.map(Key::cluster_wide), terms })
    }
}
