//! gRPC over the driver's socket, telling the driver's own answers from everything else.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use http::{HeaderMap, Uri, uri::PathAndQuery};
use http_body_util::BodyExt;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use outrigger_core::{
    csi::{CallError, Code, Secrets},
    roles::Role,
};
use tokio::{net::UnixStream, task::JoinHandle};
use tonic::{body::Body, client::Grpc};
use tonic_prost::ProstCodec;

/// The API server refuses longer messages in some fields, and nobody reads them in the others.
const MAX_ERROR_BYTES: usize = 900;

/// Room for a list of several hundred thousand volumes in one page.
const MAX_REPLY_BYTES: usize = 64 << 20;

/// One finished call, for the metrics.
pub struct Measurement<'a> {
    /// `None` until the driver has said its name.
    pub driver: Option<&'a str>,
    pub method: &'static str,
    /// `None` for the calls that the whole process makes.
    pub role: Option<Role>,
    pub migrated: bool,
    /// `None` is success.
    pub code: Option<Code>,
    pub took: Duration,
}

pub type Observer = Arc<dyn Fn(Measurement) + Send + Sync>;

/// Where a driver listens.
#[derive(Clone)]
pub struct Socket {
    pub path: PathBuf,
    pub observer: Observer,
}

#[derive(Clone)]
pub struct Connection {
    sender: SendRequest<Body>,
    observer: Observer,
    pub(crate) driver: Option<Arc<str>>,
}

/// How to make one call.
pub(crate) struct Invocation<'a> {
    pub method: &'static str,
    pub timeout: Duration,
    pub role: Option<Role>,
    pub migrated: bool,
    pub secrets: &'a Secrets,
}

impl Socket {
    /// The task ends when the socket closes. There is no idle timeout.
    pub(crate) async fn connect(&self) -> Result<(Connection, JoinHandle<()>), String> {
        let stream = UnixStream::connect(&self.path).await.map_err(|error| error.to_string())?;
        let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
        let (sender, io) = handshake.await.map_err(|error| error.to_string())?;
        let connection = Connection { sender, observer: self.observer.clone(), driver: None };
        Ok((connection, tokio::spawn(async { _ = io.await })))
    }
}

impl Connection {
    pub(crate) async fn unary<Request, Reply>(
        &self,
        invocation: Invocation<'_>,
        message: Request,
    ) -> Result<Reply, CallError>
    where
        Request: prost::Message + 'static,
        Reply: prost::Message + Default + 'static,
    {
        let Invocation { method, timeout, role, migrated, secrets } = invocation;
        // tonic turns a broken or truncated stream into a status too, often a final-looking one.
        let refused = Arc::new(AtomicBool::new(false));
        let service = tower::service_fn(|request| {
            let (response, refused) = (self.sender.clone().send_request(request), refused.clone());
            async move {
                let note = move |headers: &HeaderMap| {
                    let is_error = headers.get("grpc-status").is_some_and(|status| status != "0");
                    refused.fetch_or(is_error, Relaxed);
                };
                let response = response.await?;
                note(response.headers());
                Ok::<_, hyper::Error>(response.map(|body| {
                    body.map_frame(move |frame| {
                        frame.trailers_ref().map(&note);
                        frame
                    })
                }))
            }
        });
        let mut request = tonic::Request::new(message);
        request.set_timeout(timeout);
        let mut grpc = Grpc::with_origin(service, Uri::from_static("http://localhost"))
            .max_decoding_message_size(MAX_REPLY_BYTES);
        let exchange =
            grpc.unary(request, PathAndQuery::from_static(method), ProstCodec::default());

        let started = Instant::now();
        let result = match tokio::time::timeout(timeout, exchange).await {
            Ok(Ok(reply)) => Ok(reply.into_inner()),
            Ok(Err(status)) => {
                let mut text = secrets.scrub(status.message());
                text.truncate(text.floor_char_boundary(MAX_ERROR_BYTES));
                let code = Code::from_repr(status.code() as usize).unwrap_or(Code::Unknown);
                Err((code, text, refused.load(Relaxed)))
            }
            Err(_) => Err((Code::DeadlineExceeded, "context deadline exceeded".into(), false)),
        };
        let (driver, took) = (self.driver.as_deref(), started.elapsed());
        let result = result.map_err(|(code, text, answered)| match code {
            _ if answered => CallError::Answered(code, text),
            // The driver's own timer for our deadline can reset the stream just before ours fires.
            _ if took >= timeout => {
                CallError::Unanswered(Code::DeadlineExceeded, "context deadline exceeded".into())
            }
            Code::Unknown => CallError::Unanswered(Code::Unavailable, text),
            _ => CallError::Unanswered(code, text),
        });
        let code = result.as_ref().err().and_then(CallError::code);
        (self.observer)(Measurement { driver, method, role, migrated, code, took });
        result
    }
}
