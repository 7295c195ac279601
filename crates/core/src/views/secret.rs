//! Secrets, which are decoded for one call and never cached.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;

use super::Key;
use crate::csi::Secrets;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SecretError {
    #[error("it does not exist")]
    Missing,
    #[error("{0}")]
    Unusable(String),
}

impl SecretError {
    pub fn about(&self, secret: &Key) -> String {
        format!("cannot use the Secret {secret}: {self}")
    }
}

/// The error never quotes the body, as a parser's own message might.
pub fn decode(json: &[u8]) -> Result<Secrets, String> {
    #[derive(Deserialize)]
    struct Wire {
        #[serde(default)]
        data: BTreeMap<String, Option<String>>,
    }
    let wire: Wire = serde_json::from_slice(json).map_err(|_| "it is malformed")?;
    let entries = wire.data.into_iter().map(|(key, value)| {
        let bytes = BASE64_STANDARD.decode(value.unwrap_or_default()).ok();
        match bytes.and_then(|bytes| String::from_utf8(bytes).ok()) {
            Some(text) => Ok((key, text)),
            None => Err(format!("the value of {key:?} is not UTF-8 text, which CSI requires")),
        }
    });
    entries.collect::<Result<_, _>>().map(Secrets)
}
