//! Reads a list as it arrives, so that its pages can be large and its memory small.

use std::time::{Duration, Instant};

use hyper::body::Incoming;
use outrigger_core::api::ApiError;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Transport, client::escape};

/// A page costs the server a pass over the rest of the list, and may be held whole in its memory.
const LARGEST_PAGE: u32 = 5000;
const FIRST_PAGE: u32 = 200;
/// What a page may take, since the server cuts it off after a minute.
const PAGE_TIME: Duration = Duration::from_secs(5);
/// The bytes that gather before they are decoded.
const BATCH: usize = 64 << 10;
const SILENCE: Duration = Duration::from_secs(60);
const ITEMS: &[u8] = b"\"items\":[";

pub struct List<'a> {
    transport: &'a Transport,
    /// With a query, though it may be empty.
    path: &'a str,
    /// The server's token for the next page.
    next_page: String,
    limit: u32,
    asked_at: Instant,
    body: Option<Incoming>,
    page: PartialPage,
}

pub struct Batch<T> {
    pub items: Vec<T>,
    /// The list's version, in its last batch.
    pub version: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Position {
    pub resource_version: String,
    #[serde(default)]
    r#continue: String,
}

impl<'a> List<'a> {
    pub fn new(transport: &'a Transport, path: &'a str) -> Self {
        let (next_page, body, page) = Default::default();
        Self { transport, path, next_page, limit: FIRST_PAGE, asked_at: Instant::now(), body, page }
    }

    /// The next items that `decode` keeps. Only after a refusal can it be called again.
    pub async fn next<T>(
        &mut self,
        decode: impl Fn(&RawValue) -> Option<T>,
    ) -> Result<Batch<T>, ApiError> {
        let mut body = match self.body.take() {
            Some(body) => body,
            None => {
                let (path, limit, token) = (self.path, self.limit, escape(&self.next_page));
                let page = format!("{path}&limit={limit}&continue={token}");
                self.asked_at = Instant::now();
                self.transport.open(page, SILENCE).await?
            }
        };
        while let Some(chunk) = self.transport.read_on(&mut body, SILENCE).await? {
            let items = self.page.extend(&chunk, &decode);
            if !items.is_empty() {
                self.body = Some(body);
                return Ok(Batch { items, version: None });
            }
        }
        let (items, position) = std::mem::take(&mut self.page).finish(decode)?;
        self.next_page = position.r#continue;
        self.limit = next_limit(self.limit, self.asked_at.elapsed());
        Ok(Batch { items, version: self.next_page.is_empty().then_some(position.resource_version) })
    }
}

fn next_limit(limit: u32, took: Duration) -> u32 {
    ((f64::from(limit) * PAGE_TIME.div_duration_f64(took)) as u32).clamp(FIRST_PAGE, LARGEST_PAGE)
}

/// What has arrived of a page, less the items that were taken. Each goes with its comma, so that
/// what is left in the end is a page too.
#[derive(Default)]
struct PartialPage {
    json: Vec<u8>,
    /// The length after the last look. Waiting for twice that keeps a large item's cost linear.
    left: usize,
}

impl PartialPage {
    fn extend<T>(&mut self, chunk: &[u8], decode: impl Fn(&RawValue) -> Option<T>) -> Vec<T> {
        self.json.extend_from_slice(chunk);
        let mut items = Vec::new();
        if self.json.len() < BATCH.max(2 * self.left) {
            return items;
        }
        if let Some(key) = self.json.windows(ITEMS.len()).position(|bytes| bytes == ITEMS) {
            let start = key + ITEMS.len();
            let mut rest = &self.json[start..];
            while let Some((item, after)) = split_item(rest) {
                items.extend(decode(item));
                rest = after;
            }
            self.json.drain(start..self.json.len() - rest.len());
        }
        self.left = self.json.len();
        items
    }

    fn finish<T>(
        self,
        decode: impl Fn(&RawValue) -> Option<T>,
    ) -> Result<(Vec<T>, Position), ApiError> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: Position,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let Page { metadata, items } =
            serde_json::from_slice(&self.json).map_err(ApiError::malformed)?;
        Ok((items.into_iter().flatten().filter_map(decode).collect(), metadata))
    }
}

/// The first value, and what follows its comma.
fn split_item(json: &[u8]) -> Option<(&RawValue, &[u8])> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter();
    let item = values.next()?.ok()?;
    Some((item, json[values.byte_offset()..].trim_ascii_start().strip_prefix(b",")?))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The items, and the most that was held at once.
    fn read(page: &str, chunk: usize) -> Result<(Vec<Value>, usize), ApiError> {
        let decode = |item: &RawValue| serde_json::from_str(item.get()).ok();
        let (mut partial, mut items, mut held) = (PartialPage::default(), Vec::new(), 0);
        for chunk in page.as_bytes().chunks(chunk) {
            items.extend(partial.extend(chunk, decode));
            held = held.max(partial.json.len());
        }
        let (last, position) = partial.finish(decode)?;
        assert_eq!(position.resource_version, "7");
        Ok(([items, last].concat(), held))
    }

    #[test]
    fn a_page_gives_the_same_items_however_it_is_cut_and_is_never_held_whole() {
        let item = |n: usize| json!({"items": [n], "text": "é\"items\":[{},]".repeat(n % 300)});
        let items = Vec::from_iter((0..600).map(item));
        let (metadata, texts) =
            (r#""metadata":{"resourceVersion":"7"}"#, items.iter().map(Value::to_string));
        let texts = Vec::from_iter(texts);
        for page in [
            format!(r#"{{{metadata},"items":[{}]}}"#, texts.join(",")),
            format!(r#"{{"items":[{}],{metadata}}}"#, texts.join("\n, ")),
        ] {
            for chunk in [1, 4099, BATCH] {
                let (read, held) = read(&page, chunk).unwrap();
                assert!(read == items && held < BATCH, "{chunk}: {held}");
            }
            assert!(read(&page[..page.len() - 1], 4099).is_err());
        }
    }

    #[test]
    fn pages_are_as_large_as_the_link_allows() {
        let after = |millis| next_limit(1000, Duration::from_millis(millis));
        assert_eq!([0, 100, 2500, 10_000, 59_000].map(after), [5000, 5000, 2000, 500, 200]);
    }

    #[test]
    fn a_page_with_no_item_or_a_huge_one_is_read() {
        for items in [json!(null), json!([]), json!([{"text": "x".repeat(20 * BATCH)}, {}])] {
            let page = json!({"metadata": {"resourceVersion": "7"}, "items": items});
            let expected = items.as_array().cloned().unwrap_or_default();
            assert!(read(&page.to_string(), 4099).unwrap().0 == expected);
        }
    }
}
