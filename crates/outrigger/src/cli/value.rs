//! Flag values, read as Go reads them.

use std::{path::PathBuf, time::Duration};

/// A value that a flag can have. The error says what was expected.
pub trait Value: Sized {
    /// What `--help` calls it.
    const NAME: &str;

    fn parse(text: &str) -> Result<Self, String>;
}

impl Value for bool {
    const NAME: &str = "BOOL";

    fn parse(text: &str) -> Result<Self, String> {
        match text {
            "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
            "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
            _ => Err("expected true or false".into()),
        }
    }
}

impl Value for String {
    const NAME: &str = "TEXT";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

impl Value for i64 {
    const NAME: &str = "N";

    fn parse(text: &str) -> Result<Self, String> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (sign, digits) = text.split_at(text.len() - unsigned.len());
        let digits = digits.to_ascii_lowercase().replace('_', "");
        let (radix, digits) = [("0x", 16), ("0o", 8), ("0b", 2)]
            .into_iter()
            .find_map(|(prefix, radix)| Some((radix, digits.strip_prefix(prefix)?)))
            .unwrap_or((if digits.starts_with('0') { 8 } else { 10 }, &digits));
        let number = i64::from_str_radix(&format!("{sign}{digits}"), radix);
        number
            .ok()
            .filter(|_| !digits.starts_with(['+', '-']))
            .ok_or("expected a whole number".into())
    }
}

impl Value for f64 {
    const NAME: &str = "NUMBER";

    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
            .ok()
            .filter(|number: &f64| number.is_finite())
            .ok_or("expected a number".into())
    }
}

impl Value for Duration {
    const NAME: &str = "DURATION";

    fn parse(text: &str) -> Result<Self, String> {
        let duration = text.parse::<kube::core::Duration>().ok();
        let duration = duration.filter(|duration| !text.is_empty() && !duration.is_negative());
        duration.map(Duration::from).ok_or("expected a duration such as 500ms, 30s or 1h30m".into())
    }
}

/// A count or a duration that cannot be zero.
#[derive(PartialEq)]
pub struct Positive<T>(pub T);

impl<T: Value + PartialOrd + Default> Value for Positive<T> {
    const NAME: &str = T::NAME;

    fn parse(text: &str) -> Result<Self, String> {
        let value = T::parse(text)?;
        if value > T::default() { Ok(Self(value)) } else { Err("expected more than zero".into()) }
    }
}

/// Go's flags have no "unset", and use the empty string for it.
impl<T: Value> Value for Option<T> {
    const NAME: &str = T::NAME;

    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::parse(text)).transpose()
    }
}

impl Value for PathBuf {
    const NAME: &str = "FILE";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl Value for http::Uri {
    const NAME: &str = "URL";

    fn parse(text: &str) -> Result<Self, String> {
        let url = text
            .parse()
            .ok()
            .filter(|url: &Self| matches!(url.scheme_str(), Some("http" | "https")));
        url.ok_or("expected a URL such as https://HOST:PORT".into())
    }
}

#[derive(PartialEq)]
pub struct SocketPath(pub PathBuf);

impl Value for SocketPath {
    const NAME: &str = "SOCKET";

    fn parse(text: &str) -> Result<Self, String> {
        let path = text.strip_prefix("unix://").or(text.starts_with('/').then_some(text));
        let path = path.filter(|path| !path.is_empty());
        let path =
            path.ok_or("expected a Unix socket, as /absolute/path or unix:///absolute/path")?;
        std::os::unix::net::SocketAddr::from_pathname(path)
            .map_err(|_| "the path is too long for a socket; mount it at a shorter one")?;
        Ok(Self(path.into()))
    }
}

/// Where to listen. An empty host is every address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Value for Address {
    const NAME: &str = "HOST:PORT";

    fn parse(text: &str) -> Result<Self, String> {
        let (host, port) = text.rsplit_once(':').unwrap_or_default();
        let port = port.parse().map_err(|_| "expected HOST:PORT or :PORT")?;
        Ok(Self { host: host.trim_matches(['[', ']']).to_owned(), port })
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl Value for u16 {
    const NAME: &str = "PORT";

    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "expected a port number".into())
    }
}

/// A list such as `a=1,b=2`, with `SEPARATOR` between each name and its value.
pub struct Pairs<T, const SEPARATOR: char>(pub Vec<(String, T)>);

impl<T: Value, const SEPARATOR: char> Value for Pairs<T, SEPARATOR> {
    const NAME: &str = "LIST";

    fn parse(text: &str) -> Result<Self, String> {
        let pairs = text.split(',').filter(|pair| !pair.trim().is_empty()).map(|pair| {
            let malformed =
                || format!("expected NAME{SEPARATOR}{},... but found {pair:?}", T::NAME);
            let (name, value) = pair.split_once(SEPARATOR).ok_or_else(malformed)?;
            Ok((name.trim().to_owned(), T::parse(value.trim()).map_err(|_| malformed())?))
        });
        pairs.collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LogFormat {
    Text,
    Json,
}

impl Value for LogFormat {
    const NAME: &str = "FORMAT";

    fn parse(text: &str) -> Result<Self, String> {
        match text {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err("expected text or json".into()),
        }
    }
}
