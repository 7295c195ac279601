//! What a StorageClass's parameters mean to us, and which of them reach the driver.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, IntoEnumIterator};

use crate::{
    csi::Parameters,
    roles::template::{RESERVED, Tokens, unreserved},
    views::{Key, Pairs},
};

/// What a Secret is for.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, Deserialize, Serialize,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    Provisioner,
    ControllerPublish,
    NodeStage,
    NodePublish,
    ControllerExpand,
    NodeExpand,
    ControllerModify,
}

/// What templates may name.
pub struct Names<'a> {
    pub volume: &'a str,
    pub claim: &'a Key,
    pub annotations: &'a Pairs,
}

impl Names<'_> {
    pub fn secrets(&self, parameters: &Parameters) -> Result<BTreeMap<Purpose, Key>, String> {
        // Most classes name none, and each purpose has six keys to try.
        if !parameters.keys().any(|key| key.starts_with("csi") && key.contains("ecret")) {
            return Ok(BTreeMap::new());
        }
        let named =
            |purpose| Some(self.secret(parameters, purpose).transpose()?.map(|s| (purpose, s)));
        Purpose::iter().filter_map(named).collect()
    }

    pub fn secret(&self, parameters: &Parameters, purpose: Purpose) -> Result<Option<Key>, String> {
        let in_name = &|token: &str| {
            let annotation = || token.strip_circumfix("pvc.annotations['", "']");
            let value = match token {
                "pvc.name" => self.claim.name(),
                _ => self.annotations.get(annotation()?)?,
            };
            Some(value.to_owned())
        };
        let namespace = self.claim.namespace().unwrap_or_default();
        let anywhere = &[("pv.name", self.volume), ("pvc.namespace", namespace)];
        let tokens = Tokens { anywhere, in_name };
        let is_given = |key: &String| parameters.contains_key(key);
        let spelling = |part: &str, legacy_part: &str| {
            let current = format!("{RESERVED}{purpose}-secret-{part}");
            match purpose.legacy_key(legacy_part).filter(is_given) {
                Some(legacy) if is_given(&current) => {
                    Err(format!("the parameters {current} and {legacy} exclude each other"))
                }
                legacy => Ok(legacy.unwrap_or(current)),
            }
        };
        let own = [spelling("name", "Name")?, spelling("namespace", "Namespace")?];
        let fallback = || ["name", "namespace"].map(|part| format!("{RESERVED}secret-{part}"));
        tokens.secret_under(parameters, if own.iter().any(is_given) { own } else { fallback() })
    }
}

impl Purpose {
    fn legacy_key(self, part: &str) -> Option<String> {
        let is_old = self <= Self::NodePublish;
        is_old.then(|| format!("csi{self:?}Secret{part}"))
    }
}

pub fn fs_type(parameters: &Parameters) -> Result<Option<&str>, String> {
    let mut given = parameters.iter().filter(|(name, _)| {
        name.eq_ignore_ascii_case("fstype") || name.strip_prefix(RESERVED) == Some("fstype")
    });
    match (given.next(), given.next()) {
        (Some((first, _)), Some((second, _))) => {
            Err(format!("the parameters {first} and {second} exclude each other"))
        }
        (only, _) => Ok(only.map(|(_, value)| &**value).filter(|value| !value.is_empty())),
    }
}

pub fn for_driver(parameters: &Parameters) -> Result<Parameters, String> {
    let is_known = |name: &str| {
        let prefix = name.strip_suffix("secret-name").or(name.strip_suffix("secret-namespace"));
        let is_purpose = |prefix| Purpose::iter().any(|purpose| format!("{purpose}-") == prefix);
        name == "fstype" || prefix.is_some_and(|prefix| prefix.is_empty() || is_purpose(prefix))
    };
    unreserved(parameters, is_known)
        .map_err(|name| format!("the parameter {name} is unknown, and has a reserved prefix"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parameters(text: &str) -> Parameters {
        let text = text.replace('@', RESERVED);
        let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        pairs.map(|(name, value)| (name.into(), value.into())).collect()
    }

    fn secret(text: &str, purpose: Purpose) -> Result<String, String> {
        let annotations = &[("a/b", "noted")].into_iter().collect();
        let names = Names { volume: "pv", claim: &Key::new("ns", "c"), annotations };
        Ok(names.secret(&parameters(text), purpose)?.map(|key| key.to_string()).unwrap_or_default())
    }

    #[test]
    fn a_purpose_has_its_own_pair_in_either_spelling_or_else_the_common_one() {
        let all = "@secret-name=${pvc.annotations['a/b']} @secret-namespace=${pvc.namespace} \
                   csiNodeStageSecretName=${pvc.name} @node-stage-secret-namespace=${pv.name}";
        assert_eq!(secret(all, Purpose::NodeStage).unwrap(), "pv/c");
        assert_eq!(secret(all, Purpose::ControllerModify).unwrap(), "ns/noted");
        assert_eq!(secret("", Purpose::Provisioner).unwrap(), "");
    }

    #[test]
    fn a_bad_pair_is_named() {
        for (text, fault) in [
            ("csiProvisionerSecretName=s", "csiProvisionerSecretName and"),
            ("csiProvisionerSecretName=s @provisioner-secret-name=s", "exclude each other"),
            ("@secret-name=s @secret-namespace=${pvc.annotations['a/b']}", "has no value"),
            ("@secret-name=${pvc.annotations['none']} @secret-namespace=n", "has no value"),
        ] {
            let error = secret(text, Purpose::Provisioner).unwrap_err();
            assert!(error.contains(fault), "{error}");
        }
    }

    #[test]
    fn reserved_parameters_are_kept_from_the_driver() {
        let given =
            parameters("@fstype=xfs @node-expand-secret-name=s csiNodeStageSecretName=s a=b");
        assert_eq!(for_driver(&given), Ok(parameters("csiNodeStageSecretName=s a=b")));
        assert!(for_driver(&parameters("@other-secret-name=s")).is_err());
        assert_eq!(fs_type(&given), Ok(Some("xfs")));
        assert!(fs_type(&parameters("@fstype=xfs fsType=xfs")).is_err());
    }
}
