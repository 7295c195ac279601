//! Turns the engine's requests into HTTP.

use std::{collections::BTreeMap, fmt::Write, sync::Mutex};

use http::{Method, header::CONTENT_TYPE};
use outrigger_core::{
    api::{ApiError, Request, Response, Verb},
    views::Kind,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

use crate::{ConfigError, Connection, Transport, transport::lock};

pub struct Client {
    main: Transport,
    /// Renewals have a connection to themselves, so that they never queue behind work.
    leases: Transport,
    /// For each kind, which of its API versions was found to be served.
    versions: Mutex<BTreeMap<Kind, usize>>,
}

impl Client {
    pub async fn new(connection: &Connection) -> Result<Self, ConfigError> {
        let (main, leases) = (Transport::new(connection).await?, Transport::new(connection).await?);
        Ok(Self { main, leases, versions: Mutex::default() })
    }

    pub async fn send(&self, request: Request) -> Response {
        let Request { verb, target, status, body, timeout } = request;
        let (namespace, name) = (target.key.namespace(), target.key.name());
        // A name comes from a user, and must not be able to address anything else.
        let is_segment =
            |text: &str| !matches!(text, "" | "." | "..") && !text.contains(['/', '%']);
        if !is_segment(name) || !namespace.is_none_or(is_segment) {
            return Err(ApiError::NotFound);
        }
        let mut path = self.collection(target.kind, namespace);
        if verb != Verb::Create {
            _ = write!(path, "/{}{}", escape(name), if status { "/status" } else { "" });
        }
        let (method, content_type) = match verb {
            Verb::Get | Verb::List | Verb::Watch => (Method::GET, "application/json"),
            Verb::Create => (Method::POST, "application/json"),
            Verb::Update => (Method::PUT, "application/json"),
            Verb::Patch => (Method::PATCH, "application/merge-patch+json"),
            Verb::Delete => (Method::DELETE, "application/json"),
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header(CONTENT_TYPE, content_type)
            .body(body.map(|body| body.to_string()).unwrap_or_default().into())
            .map_err(|error| ApiError::Refused(error.to_string()))?;
        self.transport(target.kind).fetch(request, timeout).await
    }

    pub(crate) fn transport(&self, kind: Kind) -> &Transport {
        if kind == Kind::Lease { &self.leases } else { &self.main }
    }

    pub(crate) fn collection(&self, kind: Kind, namespace: Option<&str>) -> String {
        let resource = kind.resource();
        let version = resource.versions[lock(&self.versions).get(&kind).copied().unwrap_or(0)];
        let root = match resource.group {
            "" => format!("/api/{version}"),
            group => format!("/apis/{group}/{version}"),
        };
        match namespace {
            Some(namespace) => {
                format!("{root}/namespaces/{}/{}", escape(namespace), resource.plural)
            }
            None => format!("{root}/{}", resource.plural),
        }
    }

    /// Moves on to a kind's next API version. Tells whether there is one before starting over.
    pub(crate) fn try_next_version(&self, kind: Kind) -> bool {
        let mut versions = lock(&self.versions);
        let index = versions.entry(kind).or_default();
        *index = (*index + 1) % kind.resource().versions.len();
        *index != 0
    }
}

pub(crate) fn escape(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(text, RESERVED)
}
