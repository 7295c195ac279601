//! Where each node is in a document's text, so that an edit can leave the rest of it untouched.

use std::ops::Range;

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, StructureStyle};

use super::yaml;

/// A change to one node of a document.
#[derive(Clone)]
pub struct Edit {
    /// A JSON pointer.
    pub path: String,
    /// `None` removes an item of a list, which must not be the first.
    pub value: Option<Value>,
}

#[derive(Default)]
pub struct Node {
    pub range: Range<usize>,
    is_mapping: bool,
    is_flow: bool,
    scalar: String,
    /// A mapping's keys and values alternate.
    children: Vec<Node>,
}

/// The documents that are mappings. Aliases are not followed.
pub fn documents(text: &str) -> Result<Vec<Node>, String> {
    let mut open = vec![Node::default()];
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| error.to_string())?;
        let range = span.byte_range().unwrap_or_default();
        let node = match event {
            Event::MappingStart { style, .. } | Event::SequenceStart { style, .. } => {
                let is_mapping = matches!(event, Event::MappingStart { .. });
                let is_flow = style == StructureStyle::Flow;
                open.push(Node { range, is_mapping, is_flow, ..Node::default() });
                continue;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                let mut node = open.pop().unwrap_or_default();
                // A block has no mark at its end, and an omitted value no text.
                let last = node.children.iter().rfind(|child| !child.range.is_empty());
                node.range.end = match last.filter(|_| !node.is_flow) {
                    Some(last) => end_of_line(text, last.range.end),
                    None if node.is_flow => range.start + 1,
                    None => range.start,
                };
                node
            }
            Event::Scalar { value, .. } => {
                let length = text.get(range.clone()).unwrap_or_default().trim_end().len();
                let range = range.start..range.start + length;
                Node { range, scalar: value.into(), ..Node::default() }
            }
            Event::Alias { .. } => Node { range, ..Node::default() },
            _ => continue,
        };
        if let Some(parent) = open.last_mut() {
            parent.children.push(node);
        }
    }
    let roots = open.pop().unwrap_or_default().children;
    Ok(roots.into_iter().filter(|root| root.is_mapping).collect())
}

/// Makes the edits in one document's text. `None` if one of them lies behind an alias.
pub fn splice(text: &str, edits: &[&Edit], newline: &str) -> Option<String> {
    let root = documents(text).ok()?.pop()?;
    let cuts = edits.iter().map(|edit| root.cut(text, edit, newline));
    let mut cuts = cuts.collect::<Option<Vec<_>>>()?;
    cuts.sort_by_key(|(range, _)| range.start);
    let (mut result, mut position) = (String::new(), 0);
    for (range, replacement) in cuts {
        result += text.get(position..range.start)?;
        result += &replacement;
        position = range.end;
    }
    Some(result + text.get(position..)?)
}

impl Node {
    fn child(&self, step: &str) -> Option<&Node> {
        match self.is_mapping {
            true => self.children.chunks(2).rfind(|pair| pair[0].scalar == step)?.get(1),
            false => self.children.get(step.parse::<usize>().ok()?),
        }
    }

    /// What an edit takes out of the text, and what it puts there.
    fn cut(&self, text: &str, edit: &Edit, newline: &str) -> Option<(Range<usize>, String)> {
        let (parents, last) = edit.path.rsplit_once('/')?;
        let parent = parents.split('/').skip(1).try_fold(self, Node::child)?;
        let Range { start, end } = parent.child(last)?.range;
        let Some(value) = &edit.value else {
            let previous = parent.children.get(last.parse::<usize>().ok()?.checked_sub(1)?)?;
            return Some((end_of_comments(text, previous.range.end, start)..end, String::new()));
        };
        let before = text.get(start_of_line(text, start)..start)?;
        let (written, indent) = match parent.is_flow {
            true => (yaml::write_json(value), before.len() - before.trim_start().len()),
            false => (yaml::write(value), before.len()),
        };
        let line_break = format!("{newline}{:indent$}", "");
        Some((start..end, written.ok()?.replace('\n', &line_break)))
    }
}

/// Passes over the comments after an item that are indented like its fields, and so are its own.
fn end_of_comments(text: &str, mut end: usize, next_item: usize) -> usize {
    let between = text.get(end..next_item).unwrap_or_default();
    let Some(depth) = between.rfind(['\r', '\n']).map(|at| between.len() - at - 1) else {
        return end;
    };
    let mut at = end;
    for line in between.split_inclusive(['\r', '\n']) {
        let (content, length) =
            (line.trim_start_matches(' '), line.trim_end_matches(['\r', '\n']).len());
        match content.trim_end().chars().next() {
            Some('#') if line.len() - content.len() >= depth => end = at + length,
            Some(_) => break,
            None => {}
        }
        at += line.len();
    }
    end
}

pub fn start_of_line(text: &str, at: usize) -> usize {
    text.get(..at).and_then(|before| before.rfind(['\r', '\n'])).map_or(0, |found| found + 1)
}

fn end_of_line(text: &str, at: usize) -> usize {
    text.get(at..).and_then(|rest| rest.find(['\r', '\n'])).map_or(text.len(), |found| at + found)
}
