//! YAML as Kubernetes reads it, and as people write it.

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::{
    DuplicateKeyPolicy, NonFiniteFloatPolicy, alias_limits, budget, options, ser_options,
};

use super::manifest::MAX_BYTES;

/// The nodes that all the aliases of one input may stand for.
const MAX_ALIASED_NODES: usize = 100_000;
const FIRST_KEYS: [&str; 5] = ["apiVersion", "kind", "metadata", "name", "image"];

/// The documents that are not empty.
pub fn parse(text: &str) -> Result<Vec<Value>, String> {
    let options = options! {
        // Real charts repeat keys, and kubectl lets them.
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        // The lines around a mistake may be a Secret's.
        with_snippet: false,
        emit_comments: false,
        alias_limits: alias_limits! { max_total_replayed_events: MAX_ALIASED_NODES },
        budget: budget! {
            max_documents: MAX_BYTES,
            max_events: MAX_BYTES / 4,
            max_nodes: MAX_BYTES / 8,
            max_depth: 100,
            max_total_scalar_bytes: 2 * MAX_BYTES,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| error.to_string())
}

/// Block YAML with no final newline.
pub fn write(value: &Value) -> Result<String, String> {
    let options = ser_options! { prefer_block_scalars: false };
    let yaml = serde_saphyr::to_string_with_options(&NamesFirst(value), options);
    Ok(yaml.map_err(|error| error.to_string())?.trim_end().to_owned())
}

pub fn write_json(value: &Value) -> Result<String, String> {
    serde_json::to_string_pretty(&NamesFirst(value)).map_err(|error| error.to_string())
}

/// Puts the keys that say what a thing is before the others.
struct NamesFirst<'a>(&'a Value);

impl Serialize for NamesFirst<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(NamesFirst)),
            Value::Object(fields) => {
                let mut fields: Vec<_> = fields.iter().map(|(k, v)| (k, NamesFirst(v))).collect();
                fields.sort_by_key(|(key, _)| FIRST_KEYS.iter().take_while(|k| k != key).count());
                serializer.collect_map(fields)
            }
            scalar => scalar.serialize(serializer),
        }
    }
}
