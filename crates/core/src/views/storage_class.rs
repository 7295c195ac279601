//! StorageClasses, and the ReferenceGrants that open a source to another namespace.

use serde::{Deserialize, de::IgnoredAny};

use super::{
    Kind, Meta, Plugin, Ref, Scope,
    wire::{Metadata, Wire},
};
use crate::csi::Parameters;

#[derive(Debug)]
pub struct StorageClass {
    pub meta: Meta,
    pub is_ours: bool,
    /// The in-tree plugin that it names in place of our driver. The rest is then translated.
    pub plugin: Option<Plugin>,
    /// Why it cannot be translated.
    pub defect: Option<String>,
    pub parameters: Parameters,
    pub reclaim_policy: String,
    pub mount_options: Vec<String>,
    /// `WaitForFirstConsumer`
    pub binds_late: bool,
    /// Each term gives the allowed values of some keys.
    pub allowed_topologies: Vec<Vec<(String, Vec<String>)>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_label_expressions: Vec<Expression>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Expression {
    key: String,
    values: Vec<String>,
}

impl StorageClass {
    pub(super) fn decode(json: &str, scope: &Scope) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Class<'a> {
            #[serde(borrow)]
            metadata: Metadata<'a>,
            provisioner: String,
            #[serde(default)]
            parameters: Parameters,
            reclaim_policy: Option<String>,
            #[serde(default)]
            mount_options: Vec<String>,
            volume_binding_mode: Option<String>,
            #[serde(default)]
            allowed_topologies: Vec<Term>,
        }
        let class: Class = serde_json::from_str(json)?;
        let term = |term: Term| {
            term.match_label_expressions.into_iter().map(|e| (e.key, e.values)).collect()
        };
        let mut view = Self {
            meta: class.metadata.meta(),
            is_ours: scope.answers_to(&class.provisioner),
            plugin: scope.plugin().filter(|plugin| plugin.name() == class.provisioner),
            defect: None,
            parameters: class.parameters,
            reclaim_policy: class.reclaim_policy.unwrap_or("Delete".into()),
            mount_options: class.mount_options,
            binds_late: class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
            allowed_topologies: class.allowed_topologies.into_iter().map(term).collect(),
        };
        view.defect = view.plugin.and_then(|plugin| plugin.translate_class(&mut view).err());
        Ok(view)
    }
}

#[derive(Debug)]
pub struct ReferenceGrant {
    pub meta: Meta,
    grant: Grant,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Grant {
    from: Vec<Party>,
    to: Vec<Party>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Party {
    group: String,
    kind: String,
    namespace: String,
    name: String,
}

impl Party {
    fn is(&self, kind: Kind) -> bool {
        (kind.resource().group, kind.resource().kind) == (&self.group, &self.kind)
    }
}

impl ReferenceGrant {
    pub(super) fn decode(json: &str, _: &Scope) -> serde_json::Result<Self> {
        let Wire::<Grant, IgnoredAny> { metadata, spec, .. } = serde_json::from_str(json)?;
        Ok(Self { meta: metadata.meta(), grant: spec })
    }

    /// Whether claims in `namespace` may be filled from `source`.
    pub fn allows(&self, namespace: &str, source: &Ref) -> bool {
        let names = |to: &Party| to.name.is_empty() || to.name == source.key.name();
        self.meta.key.namespace() == source.key.namespace()
            && self
                .grant
                .from
                .iter()
                .any(|from| from.is(Kind::Claim) && from.namespace == namespace)
            && self.grant.to.iter().any(|to| to.is(source.kind) && names(to))
    }
}
