//! The provisioner's journal, as far as it concerns no object that could be explained.

use std::collections::BTreeSet;

use outrigger_core::{
    roles::provisioner::JOURNAL_ENTRY,
    views::{Key, Kind},
};
use serde_json::Value;

use super::survey::Survey;
use crate::tools::text;

/// A warning for each entry whose claim is gone, in one namespace or in all.
pub fn orphans(survey: &Survey, namespace: Option<&str>) -> Vec<String> {
    let claims = survey.listed(Kind::Claim).map(|(_, claim)| text(&claim["metadata"]["uid"]));
    let claims: BTreeSet<_> = claims.collect();
    let pages = survey.listed(Kind::Lease).filter(|_| survey.has_all(Kind::Claim));
    let notes = pages.flat_map(|(lease, page)| {
        page["metadata"]["annotations"]
            .as_object()
            .into_iter()
            .flatten()
            .map(move |note| (lease, note))
    });
    let warnings = notes.filter_map(|(lease, (name, entry))| {
        name.strip_prefix(JOURNAL_ENTRY).filter(|uid| !claims.contains(uid))?;
        let entry: Value = serde_json::from_str(text(entry)).ok()?;
        let claim: Key = serde_json::from_value(entry["claim"].clone()).ok()?;
        let volume = text(&entry["request"]["name"]);
        (namespace.is_none() || namespace == claim.namespace()).then(|| {
            format!(
                "the claim {claim} is gone, but the driver may have its volume {volume}. If this \
                 lasts, look for it there, then drop {name} from the Lease {lease}"
            )
        })
    });
    warnings.collect()
}
