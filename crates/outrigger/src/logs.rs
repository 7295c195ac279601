//! Log lines on standard error, as klog writes them or as JSON with its keys.

use std::{borrow::Cow, fmt::Write as _, io::Write as _, sync::LazyLock};

use jiff::Timestamp;
use serde_json::{Map, Value};
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, prelude::*};

#[derive(Clone, Copy, Debug)]
pub struct Logging {
    pub verbosity: i64,
    pub json: bool,
}

pub fn install(logging: Logging) {
    let level = match logging.verbosity {
        ..4 => Level::INFO,
        4 => Level::DEBUG,
        5.. => Level::TRACE,
    };
    // Libraries stay silent at every level, because they would print headers and bodies.
    let ours = Targets::new().with_target("outrigger", level);
    tracing_subscriber::registry().with(logging).with(ours).init();
}

impl<S: Subscriber> Layer<S> for Logging {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let metadata = event.metadata();
        let file = metadata.file().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        let caller = format!("{file}:{}", metadata.line().unwrap_or_default());
        let format = if self.json { Fields::json } else { Fields::text };
        let line = format(fields, *metadata.level(), Timestamp::now(), &caller) + "\n";
        // A log that cannot be written must not stop the work.
        _ = std::io::stderr().write_all(line.as_bytes());
    }
}

#[derive(Default)]
struct Fields {
    message: String,
    pairs: Vec<(&'static str, String)>,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => value.clone_into(&mut self.message),
            name => self.pairs.push((name, value.to_owned())),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

impl Fields {
    fn text(self, level: Level, now: Timestamp, caller: &str) -> String {
        let severity = match level {
            Level::ERROR => 'E',
            Level::WARN => 'W',
            _ => 'I',
        };
        static PID: LazyLock<u32> = LazyLock::new(std::process::id);
        let (time, pid) = (now.strftime("%m%d %H:%M:%S.%6f"), *PID);
        let mut line = format!("{severity}{time} {pid:7} {caller}] {:?}", self.message);
        self.pairs.iter().for_each(|(name, value)| _ = write!(line, " {name}={value:?}"));
        line
    }

    fn json(self, level: Level, now: Timestamp, caller: &str) -> String {
        let mut line: Map<_, _> =
            self.pairs.into_iter().map(|(k, v)| (k.into(), v.into())).collect();
        line.insert("ts".into(), (now.as_microsecond() as f64 / 1000.0).into());
        line.insert("caller".into(), caller.into());
        line.insert("msg".into(), self.message.into());
        // klog's JSON has no warnings: it marks an error by leaving out `v`.
        let verbosity = match level {
            Level::ERROR => None,
            Level::WARN | Level::INFO => Some(0),
            Level::DEBUG => Some(4),
            Level::TRACE => Some(5),
        };
        line.extend(verbosity.map(|verbosity| ("v".into(), verbosity.into())));
        one_line(&Value::Object(line).to_string()).into_owned()
    }
}

/// Shows control characters as JSON's escapes, so that no terminal obeys them.
pub fn one_line(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let shown =
        |c: char| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    text.chars().map(shown).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(format: fn(Fields, Level, Timestamp, &str) -> String) -> String {
        let fields =
            Fields { message: "a\nb".into(), pairs: vec![("err", "\"\x1b[2J\u{9b}".into())] };
        format(fields, Level::WARN, "2027-01-02T03:04:05.000006Z".parse().unwrap(), "x.rs:7")
    }

    #[test]
    fn a_text_line_has_klogs_header_and_no_control_characters() {
        let pid = std::process::id();
        let rest = r#"x.rs:7] "a\nb" err="\"\u{1b}[2J\u{9b}""#;
        assert_eq!(line(Fields::text), format!("W0102 03:04:05.000006 {pid:7} {rest}"));
    }

    #[test]
    fn a_json_line_has_klogs_keys_and_no_control_characters() {
        let expected = r#"{"caller":"x.rs:7","err":"\"\u001b[2J\u009b","msg":"a\nb","ts":1798859045000.006,"v":0}"#;
        assert_eq!(line(Fields::json), expected);
    }
}
