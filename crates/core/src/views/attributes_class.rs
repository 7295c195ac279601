//! VolumeAttributesClasses.

use serde::Deserialize;

use super::{Meta, Scope, wire::Metadata};
use crate::csi::Parameters;

#[derive(Debug)]
pub struct AttributesClass {
    pub meta: Meta,
    pub driver: String,
    pub parameters: Parameters,
}

impl AttributesClass {
    pub(super) fn decode(json: &str, _: &Scope) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Wire<'a> {
            #[serde(borrow)]
            metadata: Metadata<'a>,
            driver_name: String,
            #[serde(default)]
            parameters: Parameters,
        }
        let Wire { metadata, driver_name, parameters } = serde_json::from_str(json)?;
        Ok(Self { meta: metadata.meta(), driver: driver_name, parameters })
    }
}
