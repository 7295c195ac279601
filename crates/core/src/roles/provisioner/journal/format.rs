//! How entries are stored: as annotations on a Lease.
//!
//! Each entry has one annotation, named by its claim's UID, so that an operator can drop it. Its
//! segments, which can be many and are the same for most, are in another that entries share.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::super::{blueprint::Blueprint, digest};
use crate::csi::Segment;

pub const VERSION_KEY: &str = "outrigger/journal-format";
pub const VERSION: &str = "1";
pub const ENTRY: &str = "claim.outrigger/";
pub const SEGMENTS: &str = "segments.outrigger/";

/// Annotations, by name.
pub type Notes = BTreeMap<String, Arc<str>>;

/// Why an entry's call is not to be repeated.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Halt {
    /// Another provisioner has had the time to finish it. A claim that exists shows that none has.
    Unattended,
    /// Its volume has turned out to be another PersistentVolume's.
    Taken,
}

#[derive(Deserialize, Serialize)]
struct Stored<'a> {
    #[serde(flatten)]
    blueprint: Cow<'a, Blueprint>,
    /// The name of the annotation with `requisite`.
    #[serde(skip_serializing_if = "Option::is_none")]
    segments: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    halt: Option<Halt>,
}

/// Neighbouring segments with the same keys: the keys, and each segment's values.
type Run = (Vec<String>, Vec<Vec<String>>);

/// Keeps one copy of each list of segments, and of its text, for all the entries that have it.
#[derive(Default)]
pub struct Codec(BTreeMap<String, (Arc<[Segment]>, Arc<str>)>);

impl Codec {
    pub fn encode(&mut self, blueprint: &Blueprint, halt: Option<Halt>) -> Notes {
        let requisite = &blueprint.request.requisite;
        let table = (!requisite.is_empty()).then(|| self.table(requisite));
        let segments = table.as_ref().map(|(name, _)| name.clone());
        let text = json(&Stored { blueprint: Cow::Borrowed(blueprint), segments, halt });
        table.into_iter().chain([(format!("{ENTRY}{}", blueprint.uid), text)]).collect()
    }

    fn table(&mut self, segments: &Arc<[Segment]>) -> (String, Arc<str>) {
        let is_same = |other: &Arc<[Segment]>| Arc::ptr_eq(other, segments) || other == segments;
        if let Some((name, (_, text))) = self.0.iter().find(|(_, (other, _))| is_same(other)) {
            return (name.clone(), text.clone());
        }
        let run = |run: &[Segment]| -> Run {
            let rows = run.iter().map(|segment| segment.values().cloned().collect());
            (run.iter().take(1).flat_map(Segment::keys).cloned().collect(), rows.collect())
        };
        let runs = segments.chunk_by(|a, b| a.keys().eq(b.keys()));
        let text = json(&runs.map(run).collect::<Vec<_>>());
        let name = format!("{SEGMENTS}{}", digest(&text));
        self.0.insert(name.clone(), (segments.clone(), text.clone()));
        (name, text)
    }

    /// Reads one entry among `notes`.
    pub fn decode(
        &mut self,
        uid: &str,
        text: &str,
        notes: &Notes,
    ) -> Result<(Blueprint, Option<Halt>), String> {
        let Stored { blueprint, segments, halt } =
            serde_json::from_str(text).map_err(|error| error.to_string())?;
        let mut blueprint = blueprint.into_owned();
        if *blueprint.uid != *uid || blueprint.request.name.is_empty() {
            return Err("it does not name its claim and its volume".into());
        }
        let Some(name) = segments else { return Ok((blueprint, halt)) };
        if !self.0.contains_key(&name) {
            let text =
                notes.get(&name).ok_or_else(|| format!("the annotation {name} is missing"))?;
            let runs: Vec<Run> = serde_json::from_str(text).map_err(|error| error.to_string())?;
            let segments = runs.iter().flat_map(|(keys, rows)| {
                rows.iter().map(|row| keys.iter().cloned().zip(row.iter().cloned()).collect())
            });
            self.0.insert(name.clone(), (segments.collect(), text.as_ref().into()));
        }
        blueprint.request.requisite = self.0[&name].0.clone();
        Ok((blueprint, halt))
    }

    /// Drops the lists that no entry has any more.
    pub fn prune(&mut self) {
        self.0.retain(|_, (_, text)| Arc::strong_count(text) > 1);
    }
}

/// As the API server counts it.
pub fn size<'a>(notes: impl IntoIterator<Item = (&'a String, &'a Arc<str>)>) -> usize {
    notes.into_iter().map(|(name, text)| name.len() + text.len()).sum()
}

fn json(value: &impl Serialize) -> Arc<str> {
    serde_json::to_string(value).unwrap_or_default().into()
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
                r#""first_preferred":1},"segments":"segments.outrigger/@","halt":"taken"}"#,
            ),
        ),
        ("segments.outrigger/@", r#"[[["zone"],[["a"],["b"]]]]"#),
    ];

    fn sample() -> (Notes, Blueprint) {
        let named = |text: &str| text.replace('@', &digest(FORMAT_1[1].1));
        let notes = Notes::from(FORMAT_1.map(|(name, text)| (named(name), named(text).into())));
        let (blueprint, halt) =
            Codec::default().decode("u", &notes["claim.outrigger/u"], &notes).unwrap();
        assert_eq!(halt, Some(Halt::Taken));
        (notes, blueprint)
    }

    #[test]
    fn format_1_is_read_whole_and_written_back_unchanged() {
        let (notes, blueprint) = sample();
        assert_eq!(blueprint.request.requisite[1]["zone"], "b");
        assert_eq!(Codec::default().encode(&blueprint, Some(Halt::Taken)), notes);
    }

    #[test]
    fn entries_share_their_segments_until_the_last_has_gone() {
        let (mut codec, (notes, blueprint)) = (Codec::default(), sample());
        let [first, second] =
            [(); 2].map(|()| codec.decode("u", &notes["claim.outrigger/u"], &notes).unwrap().0);
        assert!(Arc::ptr_eq(&first.request.requisite, &second.request.requisite));
        let entry = codec.encode(&blueprint, None);
        codec.prune();
        assert_eq!(codec.0.len(), 1);
        drop(entry);
        codec.prune();
        assert!(codec.0.is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_request_comes_back_as_it_was(
            parameters in collection::btree_map(".{0,6}", ".{0,6}", 0..3),
            requisite in collection::vec(collection::btree_map("[ab]", ".{0,3}", 0..3), 0..6),
        ) {
            let (_, mut blueprint) = sample();
            (blueprint.request.parameters, blueprint.request.requisite) = (parameters, requisite.into());
            let notes = Codec::default().encode(&blueprint, None);
            prop_assert_eq!(Codec::default().decode("u", &notes["claim.outrigger/u"], &notes), Ok((blueprint, None)));
        }

        #[test]
        fn a_cut_entry_is_refused(length in 0..400usize) {
            let (notes, _) = sample();
            prop_assert!(Codec::default().decode("u", &notes["claim.outrigger/u"][..length], &notes).is_err());
        }
    }
}
