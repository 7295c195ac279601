//! What the user asks about.

use std::collections::BTreeMap;

use outrigger_core::views::{Key, Kind, Ref};

use super::{KINDS, facts::Facts};

#[derive(PartialEq)]
pub enum Question {
    About(Ref),
    /// What is stuck, of one kind or of all, in one namespace or in all.
    Stuck {
        kind: Option<Kind>,
        namespace: Option<String>,
    },
}

/// Reads `KIND/NAME`, `KIND` or nothing, with a kind spelled in any of kubectl's ways.
pub fn target(text: &str) -> Result<(Option<Kind>, Option<String>), String> {
    if text.is_empty() {
        return Ok((None, None));
    }
    let (given, name) = text.split_once('/').unwrap_or((text, ""));
    let word = given.split('.').next().unwrap_or_default();
    let found = KINDS.into_iter().find(|(kind, short)| {
        let resource = kind.resource();
        [short, resource.kind, resource.plural].iter().any(|name| name.eq_ignore_ascii_case(word))
    });
    let (kind, _) = found.ok_or(format!(
        "cannot explain {given:?}; write pvc/NAME, pv/NAME, volumesnapshot/NAME or \
         volumeattachment/NAME"
    ))?;
    Ok((Some(kind), (!name.is_empty()).then(|| name.into())))
}

impl Question {
    pub fn new(
        kind: Option<Kind>,
        name: Option<String>,
        namespace: &str,
        everywhere: bool,
    ) -> Result<Self, &'static str> {
        let is_namespaced = matches!(kind, None | Some(Kind::Claim | Kind::Snapshot));
        let namespace = (is_namespaced && !everywhere).then_some(namespace);
        match kind.zip(name) {
            Some(_) if everywhere && is_namespaced => {
                Err("-A lists; to explain one object, give its namespace with -n")
            }
            Some((kind, name)) => {
                Ok(Self::About(Ref::new(kind, &Key::new(namespace.unwrap_or_default(), &name))))
            }
            None => Ok(Self::Stuck { kind, namespace: namespace.map(Into::into) }),
        }
    }

    /// A question about one object also concerns the others of the same volume.
    pub fn concerns(&self, one: &Facts, all: &BTreeMap<Ref, Facts>) -> bool {
        let find = |other: &Option<Ref>| all.get(other.as_ref()?);
        match self {
            Self::About(subject) => all.get(subject).is_some_and(|asked| {
                one.subject == *subject || (one.volume.is_some() && one.volume == asked.volume)
            }),
            Self::Stuck { kind, namespace } => {
                let is_told_with_snapshot = find(&one.owner)
                    .is_some_and(|owner| owner.content.as_ref() == Some(&one.subject));
                // What is cluster-wide counts towards the namespace that it works for.
                let owner = one.owner.as_ref().or(find(&one.volume).and_then(|v| v.owner.as_ref()));
                let home = one.subject.key.namespace().or(owner.and_then(|o| o.key.namespace()));
                kind.map_or(!is_told_with_snapshot, |kind| kind == one.subject.kind)
                    && (namespace.is_none() || home == namespace.as_deref())
            }
        }
    }
}
