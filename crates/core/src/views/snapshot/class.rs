//! VolumeSnapshotClasses and VolumeGroupSnapshotClasses.

use serde::Deserialize;

use super::Form;
use crate::{
    csi::Parameters,
    views::{Meta, wire::Metadata},
};

#[derive(Debug)]
pub struct SnapshotClass {
    pub meta: Meta,
    pub driver: String,
    pub parameters: Parameters,
    /// Whether the deletion policy is `Delete`.
    pub is_disposable: bool,
    pub is_default: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Class<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    driver: String,
    #[serde(default)]
    parameters: Parameters,
    deletion_policy: String,
}

impl SnapshotClass {
    pub(super) fn decode_as(form: Form, json: &str) -> serde_json::Result<Self> {
        let Class { metadata, driver, parameters, deletion_policy } = serde_json::from_str(json)?;
        Ok(Self {
            meta: metadata.meta(),
            driver,
            parameters,
            is_disposable: deletion_policy == "Delete",
            is_default: metadata.annotation(form.names().default_class) == Some("true"),
        })
    }
}
