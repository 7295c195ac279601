//! Recognises an upstream container, and reads its command line.

use serde_json::Value;

use super::{Refusal, container::NAME};
use crate::{
    cli::{self, Part, Word},
    tools::{items, text},
};

/// What distributions put after an image's name.
const FLAVOURS: [&str; 7] = ["amd64", "arm64", "fips", "linux", "rhel8", "rhel9", "rhel10"];

#[derive(Clone)]
pub struct Sidecar<'a> {
    pub part: Part,
    /// Its place among the pod's containers.
    pub index: usize,
    pub spec: &'a Value,
    pub words: Vec<Word>,
}

impl<'a> Sidecar<'a> {
    pub fn read(part: Part, index: usize, spec: &'a Value) -> Result<Self, Refusal> {
        let mut sidecar = Self { part, index, spec, words: Vec::new() };
        if let Some(program) = sidecar.program().filter(|p| Part::of_program(p) != Some(part)) {
            let expected = part.command().0;
            return Err(sidecar.refuse(format!(
                "its command is {program}, and not {expected}; outrigger's image has no other \
                 program, and no shell"
            )));
        }
        let args = items(&spec["command"]).iter().skip(1).chain(items(&spec["args"]));
        let args = args.map(|arg| arg.as_str().map_or_else(|| arg.to_string(), Into::into));
        sidecar.words = cli::words_of(part, args.collect()).map_err(|e| sidecar.refuse(e))?;
        Ok(sidecar)
    }

    pub fn name(&self) -> &'a str {
        text(&self.spec["name"])
    }

    pub fn program(&self) -> Option<&'a str> {
        self.spec["command"][0].as_str()
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        self.words.iter().find(|word| word.name == name).map(Word::text)
    }

    pub fn refuse(&self, reason: impl ToString) -> Refusal {
        Refusal { container: self.name().into(), reason: reason.to_string() }
    }

    /// Refuses over something that one container cannot have two of.
    pub fn clash(&self, what: &str, other: &Sidecar) -> Refusal {
        self.refuse(format!(
            "it differs from {} in {what}; make them agree, or use --swap",
            other.name()
        ))
    }
}

/// Goes by the image's name, wherever it is mirrored, or else by its tag or the program.
pub fn recognise(container: &Value) -> Option<Part> {
    let (name, tag) = name_and_tag(text(&container["image"]));
    let mut name = words(name);
    while name.last().is_some_and(|last| FLAVOURS.contains(last)) {
        name.pop();
    }
    let tag = words(tag);
    // A driver's own tag can mention a sidecar, as a branch's name might.
    let is_tagged = |part: Part, known: &[&str]| {
        let is_version = |word: &&str| word.contains(char::is_numeric) || FLAVOURS.contains(word);
        let is_plain =
            tag.iter().all(|word| known.contains(word) || is_version(word) || *word == "latest");
        tag.windows(known.len()).any(|run| run == known)
            && (is_plain
                || name.contains(&NAME)
                || text(&container["name"]).contains(part.prefix()))
    };
    let by_image = Part::all().find(|&part| {
        names_of(part).iter().map(|known| words(known)).any(|known| name.ends_with(&known) || is_tagged(part, &known))
            // With a prefix, this is the name of provisioners that have nothing to do with CSI.
            || name == ["external", part.prefix()]
    });
    by_image.or_else(|| Part::of_program(text(&container["command"][0])))
}

fn names_of(part: Part) -> Vec<String> {
    let other = match part.prefix() {
        "modifier" => "volume-modifier-for-k8s".into(),
        "livenessprobe" => "liveness-probe".into(),
        role => format!("csi-external-{role}"),
    };
    vec![part.command().0.into(), other]
}

fn words(name: &str) -> Vec<&str> {
    name.split(['-', '_', '.']).collect()
}

/// The last part of an image's path, and its tag.
fn name_and_tag(image: &str) -> (&str, &str) {
    let last = image.split('@').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    last.split_once(':').unwrap_or((last, ""))
}

/// The image that has a sidecar's command as its entry point.
pub fn image_for(part: Part, image: &str) -> String {
    let tag = if name_and_tag(image).1.is_empty() { ":latest" } else { "" };
    format!("{image}{tag}-{}", part.command().0)
}

pub fn check_image(image: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-:/@[]".contains(c);
    if name_and_tag(image).0.is_empty() || !image.chars().all(is_allowed) {
        return Err("expected an image, such as registry.example/outrigger:1");
    }
    match recognise(&serde_json::json!({"image": image})) {
        Some(_) => Err("that is one sidecar's image; give the one for `outrigger run`"),
        None => Ok(image.into()),
    }
}
