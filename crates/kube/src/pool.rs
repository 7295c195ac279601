//! The connections to one server: one that all requests share or, without HTTP/2, one for each.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use http::{Uri, header::HOST};
use http_body_util::Full;
use hyper::{
    body::Incoming,
    client::conn::{TrySendError, http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tower::BoxError;

use crate::{
    config::causes,
    route::{Link, Route},
    transport::lock,
};

const PING_INTERVAL: Duration = Duration::from_secs(4);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// The most of a list that can wait to be decoded.
const STREAM_WINDOW: u32 = 256 << 10;

pub type Request = http::Request<Full<Bytes>>;
pub type Response = http::Response<Incoming>;

pub struct Pool {
    route: Route,
    shared: Mutex<Option<http2::SendRequest<Full<Bytes>>>>,
    serial: Mutex<Vec<http1::SendRequest<Full<Bytes>>>>,
    /// Held while connecting, so that a burst of requests costs one TLS handshake.
    dialling: tokio::sync::Mutex<()>,
    /// Numbered, because those who waited for that attempt fail with it.
    last_failure: Mutex<(u64, String)>,
}

enum Sender {
    Shared(http2::SendRequest<Full<Bytes>>),
    Serial(http1::SendRequest<Full<Bytes>>),
}

impl Pool {
    pub fn new(route: Route) -> Self {
        let (shared, serial, dialling, last_failure) = Default::default();
        Self { route, shared, serial, dialling, last_failure }
    }

    /// A pool for the same server, with no connection yet.
    pub fn afresh(&self) -> Self {
        Self::new(self.route.clone())
    }

    pub async fn send(self: Arc<Self>, mut request: Request) -> Result<Response, BoxError> {
        // A connection that the server is closing hands the request back, unsent.
        while let Some(sender) = self.idle() {
            match self.send_on(sender, request).await {
                Ok(response) => return Ok(response),
                Err(mut error) => {
                    request = error.take_message().ok_or_else(|| error.into_error())?
                }
            }
        }
        let sender = Box::pin(self.await_connection()).await?;
        Ok(self.send_on(sender, request).await.map_err(|error| error.into_error())?)
    }

    async fn send_on(
        &self,
        sender: Sender,
        mut request: Request,
    ) -> Result<Response, Box<TrySendError<Request>>> {
        let mut target = self.route.server.clone().into_parts();
        target.path_and_query = request.uri().path_and_query().cloned();
        match sender {
            Sender::Shared(mut sender) => {
                *request.uri_mut() = Uri::from_parts(target).unwrap_or_default();
                Ok(sender.try_send_request(request).await?)
            }
            Sender::Serial(mut sender) => {
                let host = target.authority.and_then(|host| host.as_str().try_into().ok());
                request.headers_mut().extend(host.map(|host| (HOST, host)));
                *request.uri_mut() = target.path_and_query.map(Uri::from).unwrap_or_default();
                let response = sender.try_send_request(request).await?;
                // It is ready again once the body has been read.
                lock(&self.serial).push(sender);
                Ok(response)
            }
        }
    }

    fn idle(&self) -> Option<Sender> {
        if let Some(sender) = lock(&self.shared).as_ref().filter(|sender| !sender.is_closed()) {
            return Some(Sender::Shared(sender.clone()));
        }
        let mut serial = lock(&self.serial);
        serial.retain(|sender| !sender.is_closed());
        let ready = serial.iter().position(http1::SendRequest::is_ready)?;
        Some(Sender::Serial(serial.swap_remove(ready)))
    }

    async fn await_connection(&self) -> Result<Sender, BoxError> {
        let failures = lock(&self.last_failure).0;
        let _turn = self.dialling.lock().await;
        if let Some(sender) = self.idle() {
            return Ok(sender);
        }
        let (count, cause) = lock(&self.last_failure).clone();
        if count != failures {
            return Err(cause.into());
        }
        let note = |error: &BoxError| *lock(&self.last_failure) = (count + 1, causes(&**error));
        self.connect().await.inspect_err(note)
    }

    async fn connect(&self) -> Result<Sender, BoxError> {
        let Link { io, is_http2 } = self.route.open().await?;
        if !is_http2 {
            let (sender, io) = http1::handshake(io).await?;
            tokio::spawn(io);
            return Ok(Sender::Serial(sender));
        }
        let (sender, io) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .initial_stream_window_size(STREAM_WINDOW)
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .handshake(io)
            .await?;
        tokio::spawn(io);
        *lock(&self.shared) = Some(sender.clone());
        Ok(Sender::Shared(sender))
    }
}
