//! Snapshots, their contents and classes, and the group form of each.

use serde::de::IgnoredAny;

use super::{Meta, Ref, Scope, wire::Wire};

#[derive(Debug)]
pub struct Snapshot {
    pub meta: Meta,
}
impl Snapshot {
    pub(in crate::views) fn decode(json: &str, _: &Scope) -> serde_json::Result<Self> {
        let wire: Wire<IgnoredAny, IgnoredAny> = serde_json::from_str(json)?;
        Ok(Self { meta: wire.metadata.meta() })
    }
    pub fn links(&self) -> &[Ref] {
        &[]
    }
}

#[derive(Debug)]
pub struct SnapshotContent {
    pub meta: Meta,
}
impl SnapshotContent {
    pub(in crate::views) fn decode(json: &str, _: &Scope) -> serde_json::Result<Self> {
        let wire: Wire<IgnoredAny, IgnoredAny> = serde_json::from_str(json)?;
        Ok(Self { meta: wire.metadata.meta() })
    }
    pub fn links(&self) -> &[Ref] {
        &[]
    }
}

#[derive(Debug)]
pub struct SnapshotClass {
    pub meta: Meta,
}
impl SnapshotClass {
    pub(in crate::views) fn decode(json: &str, _: &Scope) -> serde_json::Result<Self> {
        let wire: Wire<IgnoredAny, IgnoredAny> = serde_json::from_str(json)?;
        Ok(Self { meta: wire.metadata.meta() })
    }
    pub fn links(&self) -> &[Ref] {
        &[]
    }
}

#[derive(Debug)]
pub struct Group {
    pub meta: Meta,
}
impl Group {
    pub(in crate::views) fn decode(json: &str, _: &Scope) -> serde_json::Result<Self> {
        let wire: Wire<IgnoredAny, IgnoredAny> = serde_json::from_str(json)?;
        Ok(Self { meta: wire.metadata.meta() })
    }
    pub fn links(&self) -> &[Ref] {
        &[]
    }
}

#[derive(Debug)]
pub struct GroupContent {
    pub meta: Meta,
}
impl GroupContent {
    pub(in crate::views) fn decode(json: &str, _: &Scope) -> serde_json::Result<Self> {
        let wire: Wire<IgnoredAny, IgnoredAny> = serde_json::from_str(json)?;
        Ok(Self { meta: wire.metadata.meta() })
    }
    pub fn links(&self) -> &[Ref] {
        &[]
    }
}

#[derive(Debug)]
pub struct GroupClass {
    pub meta: Meta,
}
impl GroupClass {
    pub(in crate::views) fn decode(json: &str, _: &Scope) -> serde_json::Result<Self> {
        let wire: Wire<IgnoredAny, IgnoredAny> = serde_json::from_str(json)?;
        Ok(Self { meta: wire.metadata.meta() })
    }
    pub fn links(&self) -> &[Ref] {
        &[]
    }
}
