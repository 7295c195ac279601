//! One authenticated connection to the API server, which notices when it has gone dead.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{HeaderValue, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{HttpConnector, proxy::Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::{Config, client::ConfigExt};
use outrigger_core::api::ApiError;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

use crate::{ConfigError, Connection, config::causes, status};

/// Covers TCP and TLS. With the pings, it bounds how long a dead route goes unnoticed.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const PING_INTERVAL: Duration = Duration::from_secs(4);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
const TOKEN_LIFETIME: Duration = Duration::from_secs(60);
const USER_AGENT: &str = concat!("outrigger/", env!("CARGO_PKG_VERSION"));

type Request = http::Request<Full<Bytes>>;
type Response = http::Response<Incoming>;
type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;
type Pool = legacy::Client<Connector, Full<Bytes>>;

pub struct Transport {
    service: BoxCloneSyncService<Request, Response, BoxError>,
    connector: Connector,
    pool: Arc<Mutex<Arc<Pool>>>,
    token: Option<Mutex<TokenFile>>,
}

impl Transport {
    pub async fn new(connection: &Connection) -> Result<Self, ConfigError> {
        Self::with(connection.load().await?)
    }

    pub(crate) fn with(config: Config) -> Result<Self, ConfigError> {
        Self::build(config).map_err(|error| ConfigError::Credentials(causes(&*error)))
    }

    fn build(mut config: Config) -> Result<Self, BoxError> {
        let token = config.auth_info.token_file.take().map(TokenFile::open).transpose()?;
        if token.is_some() {
            // As in client-go, a file that can rotate beats a fixed token.
            config.auth_info.token = None;
        }
        let connector = connector(&config)?;
        let pool = Arc::new(Mutex::new(new_pool(&connector)));
        let current = pool.clone();
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service_fn(move |request| lock(&current).request(request));
        let service = BoxCloneSyncService::new(service);
        Ok(Self { service, connector, pool, token: token.map(Mutex::new) })
    }

    /// Sends a request and reads the whole of a successful response.
    pub async fn fetch(&self, request: Request, timeout: Duration) -> Result<Vec<u8>, ApiError> {
        self.bounded(timeout, async { read(self.send(request).await?).await }).await
    }

    /// Sends a request and returns once a successful response has begun.
    pub async fn open(&self, request: Request, timeout: Duration) -> Result<Incoming, ApiError> {
        self.bounded(timeout, self.send(request)).await
    }

    async fn send(&self, mut request: Request) -> Result<Incoming, ApiError> {
        let headers = request.headers_mut();
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        if let Some(token) = &self.token {
            headers.insert(header::AUTHORIZATION, lock(token).current());
        }
        let response = self.service.clone().oneshot(request).await;
        let (head, body) = response.map_err(|e| ApiError::Unreachable(causes(&*e)))?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        if let (StatusCode::UNAUTHORIZED, Some(token)) = (head.status, &self.token) {
            lock(token).reload();
        }
        Err(status::of_response(&head, &read(body).await?))
    }

    async fn bounded<T>(
        &self,
        timeout: Duration,
        exchange: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let used = lock(&self.pool).clone();
        tokio::time::timeout(timeout, exchange).await.unwrap_or_else(|_| {
            // A connection can answer pings and still carry nothing, as through a stuck proxy.
            let mut pool = lock(&self.pool);
            if Arc::ptr_eq(&pool, &used) {
                *pool = new_pool(&self.connector);
            }
            Err(ApiError::Unreachable(format!("no response within {timeout:?}")))
        })
    }
}

async fn read(mut body: Incoming) -> Result<Vec<u8>, ApiError> {
    let mut bytes = Vec::new();
    while let Some(chunk) = next_chunk(&mut body).await? {
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

pub(crate) async fn next_chunk(body: &mut Incoming) -> Result<Option<Bytes>, ApiError> {
    let frame = body.frame().await.transpose().map_err(|e| ApiError::Unreachable(causes(&e)))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

fn connector(config: &Config) -> Result<Connector, BoxError> {
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    direct.set_nodelay(true);
    let proxies = match &config.proxy_url {
        Some(url) => Matcher::builder().all(url.to_string()).build_lossy(),
        None => Matcher::from_env(),
    };
    let is_local = matches!(config.cluster_url.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
    let proxy =
        proxies.intercept(&config.cluster_url).filter(|_| config.proxy_url.is_some() || !is_local);
    let tcp = match proxy {
        Some(proxy) if proxy.uri().scheme_str() != Some("http") => {
            return Err(format!("the proxy {} is not an http:// one", proxy.uri()).into());
        }
        Some(proxy) => {
            let tunnel = Tunnel::new(proxy.uri().clone(), direct);
            let tunnel = proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
            BoxCloneSyncService::new(tunnel.map_err(BoxError::from))
        }
        None => BoxCloneSyncService::new(direct.map_err(BoxError::from)),
    };
    let mut tls = HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config()?)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    let tls = tls.enable_all_versions().wrap_connector(tcp);
    Ok(BoxCloneSyncService::new(ServiceBuilder::new().timeout(CONNECT_TIMEOUT).service(tls)))
}

fn new_pool(connector: &Connector) -> Arc<Pool> {
    let pool = legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_idle_timeout(None)
        .pool_max_idle_per_host(16)
        .http2_keep_alive_interval(PING_INTERVAL)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        .http2_keep_alive_while_idle(true)
        .build(connector.clone());
    Arc::new(pool)
}

/// A bearer token that the kubelet rotates.
struct TokenFile {
    path: PathBuf,
    header: HeaderValue,
    read_at: Instant,
}

impl TokenFile {
    fn open(path: impl Into<PathBuf>) -> Result<Self, BoxError> {
        let path = path.into();
        let token = std::fs::read_to_string(&path).map_err(|error| format!("{path:?}: {error}"))?;
        let mut header = HeaderValue::try_from(format!("Bearer {}", token.trim()))
            .map_err(|_| format!("{path:?} does not hold a token"))?;
        header.set_sensitive(true);
        Ok(Self { path, header, read_at: Instant::now() })
    }

    /// Keeps the old token if the file is unreadable, as it is while it is being replaced.
    fn reload(&mut self) {
        self.read_at = Instant::now();
        if let Ok(fresh) = Self::open(&self.path) {
            *self = fresh;
        }
    }

    fn current(&mut self) -> HeaderValue {
        if self.read_at.elapsed() >= TOKEN_LIFETIME {
            self.reload();
        }
        self.header.clone()
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
