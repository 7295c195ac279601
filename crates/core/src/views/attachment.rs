//! VolumeAttachments.

use serde::de::IgnoredAny;

use super::{Meta, Ref, Scope, wire::Wire};

#[derive(Debug)]
pub struct Attachment {
    pub meta: Meta,
}
impl Attachment {
    pub(in crate::views) fn decode(json: &str, _: &Scope) -> serde_json::Result<Self> {
        let wire: Wire<IgnoredAny, IgnoredAny> = serde_json::from_str(json)?;
        Ok(Self { meta: wire.metadata.meta() })
    }
    pub fn links(&self) -> &[Ref] {
        &[]
    }
}
