//! Turns the engine's requests into HTTP.

use std::{collections::BTreeMap, path::Path, sync::Mutex};

use http::{HeaderValue, Method, header::CONTENT_TYPE};
use outrigger_core::{
    api::{ApiError, Request, Response, Verb},
    views::Kind,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

use serde::Serialize;
use serde_json::Value;

use crate::{ConfigError, Connection, Transport, config, transport::lock};

/// Room for most paths with their name and query.
const PATH_CAPACITY: usize = 192;

pub struct Client {
    pub(crate) main: Transport,
    /// Renewals have a connection to themselves, so that they never queue behind work.
    leases: Transport,
    /// For each kind, which of its API versions was found to be served.
    versions: Mutex<BTreeMap<Kind, &'static str>>,
}

/// An object to create. The engine does not know which API version is served.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Typed<'a> {
    api_version: String,
    kind: &'static str,
    #[serde(flatten)]
    object: &'a Value,
}

impl Client {
    pub async fn new(connection: &Connection) -> Result<Self, ConfigError> {
        Self::with(connection.load().await?)
    }

    /// Finds the cluster as kubectl does. Also gives the context's namespace.
    pub async fn like_kubectl(
        kubeconfig: Option<&Path>,
        context: Option<String>,
    ) -> Result<(Self, String), ConfigError> {
        let config = config::like_kubectl(kubeconfig, context).await?;
        let namespace = config.default_namespace.clone();
        Ok((Self::with(config)?, namespace))
    }

    fn with(config: kube::Config) -> Result<Self, ConfigError> {
        let (main, leases) = (Transport::with(config.clone())?, Transport::with(config)?);
        Ok(Self { main, leases, versions: Mutex::default() })
    }

    pub async fn send(&self, request: Request) -> Response {
        let Request { verb, target, status, body, timeout, is_urgent } = request;
        let (kind, version) = (target.kind, self.version(target.kind));
        let (namespace, name) = (target.key.namespace(), target.key.name());
        // A name comes from a user, and must not be able to address anything else.
        let is_segment =
            |text: &str| !matches!(text, "" | "." | "..") && !text.contains(['/', '%']);
        if !(is_segment(name) || verb == Verb::List) || !namespace.is_none_or(is_segment) {
            return Err(ApiError::NotFound);
        }
        let mut path = collection(kind, version, namespace);
        if !matches!(verb, Verb::Create | Verb::List) {
            path.extend(["/"].into_iter().chain(escape(name)).chain(status.then_some("/status")));
        }
        if matches!(verb, Verb::Create | Verb::Update | Verb::Patch) {
            // The server would otherwise decode it strictly, for warnings that nobody reads.
            path += "?fieldValidation=Ignore";
        }
        let body = match (verb, body.as_deref()) {
            (_, None) => Ok(Vec::new()),
            (Verb::Create, Some(object)) => {
                let resource = kind.resource();
                let api_version = resource.api_version_of(version);
                serde_json::to_vec(&Typed { api_version, kind: resource.kind, object })
            }
            (_, Some(body)) => serde_json::to_vec(body),
        };
        let body = body.map_err(|error| ApiError::Refused(error.to_string()))?;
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
            .header(CONTENT_TYPE, HeaderValue::from_static(content_type))
            .body(body.into())
            .map_err(|error| ApiError::Refused(error.to_string()))?;
        let response = self.transport(is_urgent).fetch(request, timeout).await;
        if response == Err(ApiError::NotServed) {
            self.give_up_version(kind, version);
        }
        response
    }

    pub(crate) fn transport(&self, is_election: bool) -> &Transport {
        if is_election { &self.leases } else { &self.main }
    }

    pub(crate) fn version(&self, kind: Kind) -> &'static str {
        lock(&self.versions).get(&kind).copied().unwrap_or(kind.resource().versions[0])
    }

    /// Moves on to a kind's next API version. Tells whether there is one before starting over.
    pub(crate) fn give_up_version(&self, kind: Kind, version: &str) -> bool {
        let versions = kind.resource().versions;
        let next = versions.iter().skip_while(|other| **other != version).nth(1);
        lock(&self.versions).insert(kind, next.unwrap_or(&versions[0]));
        next.is_some()
    }
}

pub(crate) fn collection(kind: Kind, version: &str, namespace: Option<&str>) -> String {
    let resource = kind.resource();
    let mut path = String::with_capacity(PATH_CAPACITY);
    match resource.group {
        "" => path.extend(["/api/", version]),
        group => path.extend(["/apis/", group, "/", version]),
    }
    if let Some(namespace) = namespace {
        path.extend(["/namespaces/"].into_iter().chain(escape(namespace)));
    }
    path.extend(["/", resource.plural]);
    path
}

pub(crate) fn escape(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(text, RESERVED)
}
