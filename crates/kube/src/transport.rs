//! One authenticated connection to the API server, which notices when it has gone dead.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use kube::{Config, client::ConfigExt};
use outrigger_core::api::ApiError;
use tower::{BoxError, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

use crate::{
    ConfigError, Connection,
    config::causes,
    pool::{Pool, Request, Response},
    route::Route,
    status,
};

const TOKEN_LIFETIME: Duration = Duration::from_secs(60);
const USER_AGENT: &str = concat!("outrigger/", env!("CARGO_PKG_VERSION"));

pub struct Transport {
    service: BoxCloneSyncService<Request, Response, BoxError>,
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
        let pool = Arc::new(Mutex::new(Arc::new(Pool::new(Route::new(&config)?))));
        let current = pool.clone();
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .service_fn(move |request| lock(&current).clone().send(request));
        Ok(Self { service: BoxCloneSyncService::new(service), pool, token: token.map(Mutex::new) })
    }

    /// Sends a request and reads the whole of a successful response.
    pub async fn fetch(&self, request: Request, timeout: Duration) -> Result<Vec<u8>, ApiError> {
        self.bounded(timeout, async { read(self.send(request).await?).await }).await
    }

    /// Sends a GET and returns once a successful response has begun.
    pub async fn open(&self, path: String, timeout: Duration) -> Result<Incoming, ApiError> {
        let request = http::Request::get(path).body(Default::default());
        let request = request.map_err(|error| ApiError::Refused(error.to_string()))?;
        self.bounded(timeout, self.send(request)).await
    }

    /// The next bytes of such a response, unless it has ended.
    pub(crate) async fn read_on(
        &self,
        body: &mut Incoming,
        timeout: Duration,
    ) -> Result<Option<Bytes>, ApiError> {
        self.bounded(timeout, next_chunk(body)).await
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
                *pool = Arc::new(used.afresh());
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
