//! Stands between a sidecar and the API server, records its requests, and injects faults.

use std::{
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    service::service_fn,
};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use rustls::{ClientConfig, RootCertStore, ServerConfig, pki_types::PrivatePkcs8KeyDer};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;

use crate::{ControlPlane, confinement::Confinement, crypto, lock};

type Body = UnsyncBoxBody<Bytes, anyhow::Error>;
type Rule = Box<dyn FnMut(&Seen) -> Option<Fault> + Send>;

/// One request.
#[derive(Clone, Debug)]
pub struct Seen {
    /// RBAC's verb and resource, such as `patch persistentvolumeclaims/status`.
    pub action: String,
    pub uri: String,
    /// A body that is not JSON, such as client-go's protobuf, is given as text.
    pub body: Value,
    pub is_http2: bool,
    pub at: Instant,
    /// The server's answer or the proxy's refusal, even if the sender never got it.
    pub status: Option<u16>,
    /// Whether the proxy answered it, so that it never reached the server.
    pub is_intercepted: bool,
}

#[derive(Clone, Debug)]
pub enum Fault {
    Refuse(u16),
    /// 429 with `Retry-After`.
    Throttle(u64),
    /// The request takes effect, and its stream is then reset.
    LoseReply,
    /// The request is never forwarded or answered.
    Hang,
    Delay(Duration),
}

#[derive(Clone, Default)]
struct Weather {
    /// Connections made before the last cut stay dead.
    cuts: u32,
    is_cut: bool,
    /// The watches whose events are held back, by action.
    stale: Vec<String>,
    expiries: u32,
    rewrites: Vec<(String, String)>,
}

struct State {
    upstream: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    upstream_port: u16,
    seen: Mutex<Vec<Seen>>,
    connections: AtomicUsize,
    rules: Mutex<Vec<Rule>>,
    confinement: OnceLock<Confinement>,
    weather: watch::Sender<Weather>,
}

pub struct Proxy {
    pub port: u16,
    state: Arc<State>,
    _server: JoinSet<()>,
}

impl Proxy {
    pub async fn start(plane: &ControlPlane) -> Result<Self> {
        let certificate = plane.certificate.cert.der().clone();
        let key = PrivatePkcs8KeyDer::from(plane.certificate.signing_key.serialize_der());
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone())?;
        let client = ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(client).https_only().enable_http2();
        let state = Arc::new(State {
            upstream: Client::builder(TokioExecutor::new())
                .http2_only(true)
                .build(connector.wrap_connector(tcp)),
            upstream_port: plane.port,
            seen: Mutex::default(),
            connections: AtomicUsize::default(),
            rules: Mutex::default(),
            confinement: OnceLock::new(),
            weather: watch::Sender::default(),
        });
        let mut server = ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key.into())?;
        server.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let (acceptor, shared) = (TlsAcceptor::from(Arc::new(server)), state.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let port = listener.local_addr()?.port();
        let mut server = JoinSet::new();
        server.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(shared.clone().serve(stream, acceptor.clone()));
            }
        });
        Ok(Self { port, state, _server: server })
    }

    /// The requests so far whose action starts with this.
    pub fn seen(&self, action: &str) -> Vec<Seen> {
        lock(&self.state.seen)
            .iter()
            .filter(|seen| seen.action.starts_with(action))
            .cloned()
            .collect()
    }

    /// How many have been opened.
    pub fn connections(&self) -> usize {
        self.state.connections.load(Relaxed)
    }

    /// The actions of the writes so far, without those to events and Leases.
    pub fn writes(&self) -> Vec<String> {
        let is_write = |action: &String| {
            !["get ", "list ", "watch "].iter().any(|verb| action.starts_with(verb))
                && ![" events", " leases"].iter().any(|resource| action.ends_with(resource))
        };
        self.seen("").into_iter().map(|seen| seen.action).filter(is_write).collect()
    }

    pub fn rule(&self, rule: impl FnMut(&Seen) -> Option<Fault> + Send + 'static) {
        lock(&self.state.rules).push(Box::new(rule));
    }

    /// Gives this fault to the next `times` requests with this action.
    pub fn fail(&self, action: &'static str, mut times: usize, fault: Fault) {
        self.rule(move |seen| {
            times = times.checked_sub(1).filter(|_| seen.action == action)?;
            Some(fault.clone())
        });
    }

    /// Hides other namespaces' claims, snapshots and contents.
    pub fn confine(&self, namespace: &str) {
        self.state.confinement.get_or_init(|| Confinement(namespace.into()));
    }

    /// Holds back the watch events of a resource.
    pub fn go_stale(&self, resource: &str) {
        self.state.weather.send_modify(|weather| weather.stale.push(format!("watch {resource}")));
    }

    /// Ends every watch with 410, dropping what was held back.
    pub fn expire_watches(&self) {
        self.state.weather.send_modify(|weather| {
            weather.expiries += 1;
            weather.stale.clear();
        });
    }

    /// Replaces text in responses.
    pub fn rewrite(&self, from: &str, to: &str) {
        self.state.weather.send_modify(|weather| weather.rewrites.push((from.into(), to.into())));
    }

    /// Drops every packet. The connections of that time never recover, and never close.
    pub fn cut(&self) {
        self.state
            .weather
            .send_modify(|weather| (weather.cuts, weather.is_cut) = (weather.cuts + 1, true));
    }

    /// Ends all faults.
    pub fn heal(&self) {
        lock(&self.state.rules).clear();
        self.state.weather.send_modify(|weather| {
            *weather =
                Weather { cuts: weather.cuts, expiries: weather.expiries, ..Weather::default() };
        });
    }
}

impl State {
    async fn serve(self: Arc<Self>, mut stream: TcpStream, acceptor: TlsAcceptor) -> Result<()> {
        stream.set_nodelay(true)?;
        self.connections.fetch_add(1, Relaxed);
        let (mut outer, inner) = tokio::io::duplex(1 << 16);
        let mut weather = self.weather.subscribe();
        let born = weather.borrow().cuts;
        let http = async {
            let io = TokioIo::new(acceptor.accept(inner).await?);
            let service = service_fn(|request| self.clone().answer(request));
            _ = auto::Builder::new(TokioExecutor::new()).serve_connection(io, service).await;
            anyhow::Ok(())
        };
        tokio::select! {
            biased;
            _ = weather.wait_for(|weather| weather.is_cut || weather.cuts != born) => {}
            _ = tokio::io::copy_bidirectional(&mut stream, &mut outer) => return Ok(()),
            result = http => return result,
        }
        std::future::pending().await
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let seen = Seen {
            action: action(&head),
            uri: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
            body: serde_json::from_slice(&body).unwrap_or_else(|_| {
                Some(String::from_utf8_lossy(&body)).filter(|text| !text.is_empty()).into()
            }),
            is_http2: head.version == http::Version::HTTP_2,
            at: Instant::now(),
            status: None,
            is_intercepted: false,
        };
        let index = {
            let mut all = lock(&self.seen);
            all.push(seen.clone());
            all.len() - 1
        };
        let note_status = |code| lock(&self.seen)[index].status = Some(code);
        let fault = lock(&self.rules).iter_mut().find_map(|rule| rule(&seen));
        let refusal = |code: u16| {
            note_status(code);
            lock(&self.seen)[index].is_intercepted = true;
            let body = json!({"kind": "Status", "code": code, "message": "refused by the proxy"});
            (Response::builder().status(code), whole(body.to_string().into()))
        };
        match fault {
            Some(Fault::Hang) => std::future::pending().await,
            Some(Fault::Refuse(code)) => return Ok(refusal(code).0.body(refusal(code).1)?),
            Some(Fault::Throttle(seconds)) => {
                let (response, body) = refusal(429);
                return Ok(response.header("retry-after", seconds).body(body)?);
            }
            Some(Fault::Delay(delay)) => tokio::time::sleep(delay).await,
            Some(Fault::LoseReply) | None => {}
        }
        let narrowed = self.confinement.get().and_then(|confinement| confinement.narrow(&seen.uri));
        let path = narrowed.unwrap_or(seen.uri);
        head.uri = format!("https://127.0.0.1:{}{path}", self.upstream_port).parse()?;
        let (mut head, body) =
            self.upstream.request(Request::from_parts(head, body.into())).await?.into_parts();
        note_status(head.status.as_u16());
        if matches!(fault, Some(Fault::LoseReply)) {
            bail!("the reply is lost");
        }
        head.headers.remove("content-length");
        let body = match seen.action.starts_with("watch ") {
            true => self.relay(seen.action, body),
            false => whole(self.edited(&seen.action, body.collect().await?.to_bytes())),
        };
        Ok(Response::from_parts(head, body))
    }

    /// The confinement, if the response to this action has to be sifted.
    fn sieve(&self, action: &str) -> Option<&Confinement> {
        let is_feed = action.starts_with("list ") || action.starts_with("watch ");
        self.confinement.get().filter(|_| is_feed && action.ends_with("snapshotcontents"))
    }

    fn relay(self: Arc<Self>, action: String, body: Incoming) -> Body {
        let expiries = self.weather.borrow().expiries;
        let frames = stream::unfold(Some(body), move |body| {
            let (state, action) = (self.clone(), action.clone());
            async move {
                let mut body = body?;
                let (mut expiry, mut freshness) =
                    (state.weather.subscribe(), state.weather.subscribe());
                let next = async {
                    let mut read = async || body.frame().await?.ok()?.into_data().ok();
                    let mut chunk = read().await?;
                    while state.sieve(&action).is_some() && !chunk.ends_with(b"\n") {
                        chunk = [chunk, read().await?].concat().into();
                    }
                    freshness.wait_for(|weather| !weather.stale.contains(&action)).await.ok()?;
                    Some(state.edited(&action, chunk))
                };
                let chunk = tokio::select! {
                    biased;
                    _ = expiry.wait_for(|weather| weather.expiries != expiries) => None,
                    chunk = next => Some(chunk?),
                };
                let gone =
                    || format!("{}\n", json!({"type": "ERROR", "object": {"code": 410}})).into();
                let rest = chunk.is_some().then_some(body);
                Some((Ok(Frame::data(chunk.unwrap_or_else(gone))), rest))
            }
        });
        StreamBody::new(frames).boxed_unsync()
    }

    fn edited(&self, action: &str, bytes: Bytes) -> Bytes {
        let bytes = self.sieve(action).into_iter().fold(bytes, |bytes, sieve| sieve.sift(bytes));
        let replace = |bytes: Bytes, (from, to): &(String, String)| match str::from_utf8(&bytes) {
            Ok(text) => text.replace(from, to).into(),
            Err(_) => bytes,
        };
        self.weather.borrow().rewrites.iter().fold(bytes, replace)
    }
}

fn whole(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}

fn action(request: &http::request::Parts) -> String {
    let path = request.uri.path();
    let segments: Vec<_> =
        path.split('/').skip(if path.starts_with("/apis/") { 4 } else { 3 }).collect();
    let segments =
        if segments.first() == Some(&"namespaces") { segments.get(2..) } else { Some(&*segments) };
    let (resource, is_named) = match segments.unwrap_or_default() {
        [resource, _, part] => (format!("{resource}/{part}"), true),
        [resource, rest @ ..] => (resource.to_string(), !rest.is_empty()),
        [] => (path.to_owned(), true),
    };
    let verb = match request.method.as_str() {
        "GET" if request.uri.query().is_some_and(|query| query.contains("watch=true")) => "watch",
        "GET" if !is_named => "list",
        "POST" => "create",
        "PUT" => "update",
        other => &other.to_lowercase(),
    };
    format!("{verb} {resource}")
}
