//! How entries are stored: as annotations on a Lease.
//!
//! Each entry has one annotation, named by its claim's UID, so that an operator can drop it. Its
//! segments, which can be many and are the same for most, are in another that entries share.

use serde::{Deserialize, Serialize};

use super::super::{blueprint::Blueprint, digest};
use crate::csi::{Parameters, Segment};

pub const VERSION_KEY: &str = "outrigger/journal-format";
pub const VERSION: &str = "1";
pub const ENTRY: &str = "claim.outrigger/";
pub const SEGMENTS: &str = "segments.outrigger/";

/// Annotations, by name.
pub type Notes = Parameters;

#[derive(Deserialize, Serialize)]
struct Stored {
    #[serde(flatten)]
    blueprint: Blueprint,
    /// The name of the annotation with `requisite`.
    #[serde(skip_serializing_if = "Option::is_none")]
    segments: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    unattended: bool,
}

/// Neighbouring segments with the same keys: the keys, and each segment's values.
type Table = (Vec<String>, Vec<Vec<String>>);

pub fn encode(blueprint: &Blueprint, unattended: bool) -> Notes {
    let (mut blueprint, mut notes) = (blueprint.clone(), Notes::new());
    let requisite = std::mem::take(&mut blueprint.request.requisite);
    let segments = (!requisite.is_empty()).then(|| {
        let table = |run: &[Segment]| -> Table {
            let rows = run.iter().map(|segment| segment.values().cloned().collect());
            (run.iter().take(1).flat_map(Segment::keys).cloned().collect(), rows.collect())
        };
        let runs = requisite.chunk_by(|a, b| a.keys().eq(b.keys()));
        let text = json(&runs.map(table).collect::<Vec<_>>());
        let name = format!("{SEGMENTS}{}", digest(&text));
        notes.insert(name.clone(), text);
        name
    });
    notes.insert(
        format!("{ENTRY}{}", blueprint.uid),
        json(&Stored { blueprint, segments, unattended }),
    );
    notes
}

/// The blueprint of an entry among `notes`, and whether it has gone unattended.
pub fn decode(uid: &str, text: &str, notes: &Notes) -> Result<(Blueprint, bool), String> {
    let Stored { mut blueprint, segments, unattended } =
        serde_json::from_str(text).map_err(|error| error.to_string())?;
    if *blueprint.uid != *uid || blueprint.request.name.is_empty() {
        return Err("it does not name its claim and its volume".into());
    }
    if let Some(name) = segments {
        let text = notes.get(&name).ok_or_else(|| format!("the annotation {name} is missing"))?;
        let tables: Vec<Table> = serde_json::from_str(text).map_err(|error| error.to_string())?;
        for (keys, rows) in tables {
            let segments = rows.into_iter().map(|row| keys.iter().cloned().zip(row).collect());
            blueprint.request.requisite.extend(segments);
        }
    }
    Ok((blueprint, unattended))
}

/// As the API server counts it.
pub fn size<'a>(notes: impl IntoIterator<Item = (&'a String, &'a String)>) -> usize {
    notes.into_iter().map(|(name, text)| name.len() + text.len()).sum()
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::{collection, prelude::*, test_runner::RngSeed};

    use super::*;

    /// Every field of format 1. Later releases must go on reading it.
    const FORMAT_1: [(&str, &str); 2] = [
        (
            "claim.outrigger/u",
            concat!(
                r#"{"claim":"ns/c","uid":"u","version":"7","#,
                r#""wish":{"class_uid":"k","node":"n","attributes_class":"gold"},"#,
                r#""class":"fast","policy":"Delete","modes":["ReadWriteOnce"],"mount_options":["ro"],"#,
                r#""secrets":{"provisioner":"ns/s"},"source":"ns/snap","in_tree":true,"#,
                r#""request":{"name":"pvc-u","bytes":1024,"#,
                r#""capabilities":[{"mode":"SingleNodeWriter","mount":{"fs_type":"xfs","flags":["ro"]}}],"#,
                r#""parameters":{"a":"b"},"mutable_parameters":{"c":"d"},"source":{"snapshot":"h"},"#,
                r#""first_preferred":1},"segments":"segments.outrigger/@","unattended":true}"#,
            ),
        ),
        ("segments.outrigger/@", r#"[[["zone"],[["a"],["b"]]]]"#),
    ];

    fn sample() -> (Notes, Blueprint) {
        let named = |text: &str| text.replace('@', &digest(FORMAT_1[1].1));
        let notes = Notes::from(FORMAT_1.map(|(name, text)| (named(name), named(text))));
        let (blueprint, unattended) = decode("u", &notes["claim.outrigger/u"], &notes).unwrap();
        assert!(unattended);
        (notes, blueprint)
    }

    #[test]
    fn format_1_is_read_whole_and_written_back_unchanged() {
        let (notes, blueprint) = sample();
        assert_eq!(blueprint.request.requisite[1]["zone"], "b");
        assert_eq!(encode(&blueprint, true), notes);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_request_comes_back_as_it_was(
            parameters in collection::btree_map(".{0,6}", ".{0,6}", 0..3),
            requisite in collection::vec(collection::btree_map("[ab]", ".{0,3}", 0..3), 0..6),
        ) {
            let (_, mut blueprint) = sample();
            (blueprint.request.parameters, blueprint.request.requisite) = (parameters, requisite);
            let notes = encode(&blueprint, false);
            prop_assert_eq!(decode("u", &notes["claim.outrigger/u"], &notes), Ok((blueprint, false)));
        }

        #[test]
        fn a_cut_entry_is_refused(length in 0..400usize) {
            let (notes, _) = sample();
            prop_assert!(decode("u", &notes["claim.outrigger/u"][..length], &notes).is_err());
        }
    }
}
