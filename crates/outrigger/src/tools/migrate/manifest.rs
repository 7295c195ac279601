//! One input: its objects, and its text with some of them changed.

use std::{
    fs::File,
    io::{IsTerminal, Read},
    ops::Range,
    path::Path,
};

use serde_json::Value;

use super::{
    outline::{self, Edit},
    yaml,
};
use crate::tools::{items, text};

pub const MAX_BYTES: usize = 16 << 20;

pub struct Manifest {
    pub name: String,
    pub text: String,
    documents: Vec<Document>,
    is_json: bool,
}

struct Document {
    range: Range<usize>,
    value: Value,
}

/// Where an object is: a document, or an item of a list in one.
pub struct Place {
    document: usize,
    path: String,
}

impl Place {
    /// Turns an edit of the object into one of its document.
    pub fn of(&self, edit: Edit) -> (usize, Edit) {
        (self.document, Edit { path: format!("{}{}", self.path, edit.path), ..edit })
    }
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self, String> {
        let is_stdin = path == Path::new("-");
        if is_stdin && std::io::stdin().is_terminal() {
            return Err("name a file, or pipe manifests in; see `outrigger migrate --help`".into());
        }
        let name = if is_stdin { "stdin".into() } else { path.display().to_string() };
        let mut bytes = Vec::new();
        let mut fill =
            |from: &mut dyn Read| from.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
        match is_stdin {
            true => fill(&mut std::io::stdin()),
            false => File::open(path).and_then(|mut file| fill(&mut file)),
        }
        .map_err(|error| format!("cannot read {name}: {error}"))?;
        if bytes.len() > MAX_BYTES {
            let limit = MAX_BYTES >> 20;
            return Err(format!("{name} is over {limit} MiB; pass only the driver's manifests"));
        }
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            return Err(format!("{name} is not UTF-8; save it in that encoding"));
        }
        let json = json_documents(&text);
        let is_json = json.is_some();
        let documents = json.map_or_else(|| yaml_documents(&text), Ok);
        let documents = documents.map_err(|cause| format!("{name}: {cause}"))?;
        Ok(Self { name, text: text.into(), documents, is_json })
    }

    pub fn objects(&self) -> Vec<(Place, &Value)> {
        let documents = self.documents.iter().enumerate();
        documents
            .flat_map(|(document, found)| unlist(Place { document, path: "".into() }, &found.value))
            .collect()
    }

    /// The text with these edits, which are in its order, made and these objects added.
    pub fn rewrite(
        &self,
        edits: &[(usize, Edit)],
        additions: &[Value],
        notes: &mut Vec<String>,
    ) -> Result<String, String> {
        let newline = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
        let write = |value: &Value| {
            let written = if self.is_json { yaml::write_json(value) } else { yaml::write(value) };
            written.map(|text| text.replace('\n', newline))
        };
        let (mut result, mut position) = (String::new(), 0);
        for edits in edits.chunk_by(|a, b| a.0 == b.0) {
            let Document { range, value } = &self.documents[edits[0].0];
            let edits: Vec<_> = edits.iter().map(|(_, edit)| edit).collect();
            let Some((before, old)) =
                self.text.get(position..range.start).zip(self.text.get(range.clone()))
            else {
                continue;
            };
            let wanted = [edited(value.clone(), &edits)];
            let means_wanted =
                |new: &String| yaml::parse(&format!("{new}\n")).is_ok_and(|v| v == wanted);
            let new = match outline::splice(old, &edits, newline).filter(means_wanted) {
                Some(new) => new,
                None => {
                    let line = self.text.bytes().take(range.start).filter(|b| *b == b'\n').count();
                    notes.push(format!(
                        "{}: the document at line {} shares what changed through anchors, so it \
                         is written out in full, without its comments",
                        self.name,
                        line + 1
                    ));
                    write(&wanted[0])?
                }
            };
            result.extend([before, &new]);
            position = range.end;
        }
        result += self.text.get(position..).unwrap_or_default();
        for object in additions {
            let separator = if self.is_json { String::new() } else { format!("---{newline}") };
            result = ended(result) + &separator + &write(object)? + newline;
        }
        Ok(result)
    }
}

/// Several manifests as one stream.
pub fn join(texts: Vec<String>) -> Result<String, String> {
    if texts.len() == 1 {
        return Ok(texts.concat());
    }
    let mut stream = String::new();
    for text in texts {
        let pieces = match json_documents(&text) {
            Some(documents) => documents.iter().map(|found| yaml::write(&found.value)).collect(),
            None => vec![Ok(text)],
        };
        for piece in pieces {
            stream = stream + "---\n" + &ended(piece?);
        }
    }
    Ok(stream)
}

fn ended(text: String) -> String {
    if text.ends_with('\n') { text } else { text + "\n" }
}

/// JSON objects one after another, as `jq` writes them. Such a stream is not YAML.
fn json_documents(text: &str) -> Option<Vec<Document>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut documents, mut start) = (Vec::new(), 0);
    while let Some(value) = stream.next() {
        let range = start + text.get(start..)?.find('{')?..stream.byte_offset();
        start = range.end;
        documents.push(Document { range, value: value.ok().filter(Value::is_object)? });
    }
    Some(documents)
}

fn yaml_documents(text: &str) -> Result<Vec<Document>, String> {
    let (values, outlines) = (yaml::parse(text)?, outline::documents(text)?);
    if values.len() != outlines.len() || !values.iter().all(Value::is_object) {
        return Err("a document is text or a bare list, and not a Kubernetes object".into());
    }
    let documents = outlines.into_iter().zip(values).map(|(root, value)| {
        let Range { start, end } = root.range;
        let line = outline::start_of_line(text, start);
        let is_indented = text.get(line..start).is_some_and(|before| before.trim().is_empty());
        Document { range: if is_indented { line..end } else { start..end }, value }
    });
    Ok(documents.collect())
}

fn unlist(place: Place, object: &Value) -> Vec<(Place, &Value)> {
    if !text(&object["kind"]).ends_with("List") {
        return vec![(place, object)];
    }
    let place_of = |index| Place { path: format!("{}/items/{index}", place.path), ..place };
    let listed = items(&object["items"]).iter().enumerate();
    listed.flat_map(|(index, item)| unlist(place_of(index), item)).collect()
}

/// The edits are in the document's order, so going backwards keeps the indexes true.
fn edited(mut document: Value, edits: &[&Edit]) -> Value {
    for Edit { path, value } in edits.iter().rev() {
        let (parent, last) = path.rsplit_once('/').unwrap_or_default();
        match (value, document.pointer_mut(if value.is_some() { path } else { parent })) {
            (Some(value), Some(node)) => *node = value.clone(),
            (None, Some(Value::Array(list))) => {
                let index = last.parse().ok().filter(|index| *index < list.len());
                index.into_iter().for_each(|index| drop(list.remove(index)));
            }
            _ => {}
        }
    }
    document
}
