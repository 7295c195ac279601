//! Metrics and health checks over HTTP.

use std::{
    collections::VecDeque,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http::{Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use outrigger_core::engine::Report;
use outrigger_csi::Socket;
use tokio::{
    net::{TcpListener, TcpStream, lookup_host},
    sync::{mpsc, oneshot},
    task::AbortHandle,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use crate::{cli::Endpoint, metrics::Metrics};

const REBIND: Duration = Duration::from_secs(1);
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_HEADER_BYTES: usize = 16 << 10;
/// Beyond this the oldest connection is closed, so that idle ones cannot lock the kubelet out.
const MAX_CONNECTIONS: usize = 128;

/// Where the answers come from.
pub struct Sources {
    pub socket: Socket,
    pub probe_timeout: Duration,
    pub metrics: Arc<Metrics>,
    pub reports: mpsc::Sender<oneshot::Sender<Report>>,
    pub elects: bool,
}

/// Serves until the process ends. A port that is taken is waited for.
pub async fn serve(endpoint: Endpoint, sources: Arc<Sources>) {
    let mut is_reported = false;
    let listener = loop {
        match bind(&endpoint).await {
            Ok(listener) => break listener,
            Err(err) if !std::mem::replace(&mut is_reported, true) => warn!(
                address = %endpoint.address,
                %err,
                "Cannot listen; waiting for the port while all else runs. If another replica on \
                 this node has it, keep them apart with pod anti-affinity"
            ),
            Err(_) => sleep(REBIND).await,
        }
    };
    listener.local_addr().iter().for_each(|address| info!(%address, "Serving HTTP"));

    let endpoint = Arc::new(endpoint);
    let mut open = VecDeque::<AbortHandle>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(REBIND).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        open.drain(..open.len().saturating_sub(MAX_CONNECTIONS - 1))
            .for_each(|oldest| oldest.abort());
        open.push_back(
            tokio::spawn(converse(stream, endpoint.clone(), sources.clone())).abort_handle(),
        );
    }
}

pub async fn bind(Endpoint { address, .. }: &Endpoint) -> io::Result<TcpListener> {
    if address.host.is_empty() {
        return match TcpListener::bind((Ipv6Addr::UNSPECIFIED, address.port)).await {
            // The node has no IPv6.
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port)).await
            }
            result => result,
        };
    }
    // Only one address of a name is tried, or two replicas would each get one of `localhost`'s.
    let chosen = lookup_host((&*address.host, address.port)).await?.min_by_key(SocketAddr::is_ipv6);
    TcpListener::bind(chosen.as_slice()).await
}

async fn converse(stream: TcpStream, endpoint: Arc<Endpoint>, sources: Arc<Sources>) {
    let service = service_fn(|request| {
        let path = request.uri().path().to_owned();
        let (endpoint, sources) = (&endpoint, &sources);
        async move { Ok::<_, !>(respond(&path, endpoint, sources).await) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service);
    _ = timeout(sources.probe_timeout.saturating_add(2 * HEADER_TIMEOUT), connection).await;
}

async fn respond(path: &str, endpoint: &Endpoint, sources: &Sources) -> Response<Full<Bytes>> {
    let ok = |()| "ok".to_owned();
    let answer = match path {
        _ if endpoint.metrics_paths.iter().any(|known| known == path) => {
            let report = sources.report().await;
            report.and_then(|report| {
                sources.metrics.render(&report, &endpoint.roles).map_err(|e| e.to_string())
            })
        }
        // This restarts the driver's container, so nothing but the driver may fail it.
        "/healthz" if endpoint.serves_health => {
            sources.socket.probe(sources.metrics.driver(), sources.probe_timeout).await.map(ok)
        }
        // An engine that still answers has also checked its Leases, and never leads past one.
        "/healthz/leader-election" if endpoint.serves_health && sources.elects => {
            sources.report().await.map(drop).map(ok)
        }
        _ => return text(StatusCode::NOT_FOUND, "404 page not found\n".into()),
    };
    match answer {
        Ok(body) => text(StatusCode::OK, body),
        Err(cause) => text(StatusCode::INTERNAL_SERVER_ERROR, crate::logs::one_line(&cause).into()),
    }
}

impl Sources {
    async fn report(&self) -> Result<Report, String> {
        let (sender, receiver) = oneshot::channel();
        _ = self.reports.send(sender).await;
        receiver.await.map_err(|_| "the process is stopping".into())
    }
}

fn text(status: StatusCode, body: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let plain = http::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, plain);
    response
}
