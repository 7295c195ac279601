//! The way to the API server: TCP, perhaps through a proxy, and TLS.

use std::{sync::Arc, time::Duration};

use http::Uri;
use hyper_util::{
    client::{
        legacy::connect::{HttpConnector, proxy::Tunnel},
        proxy::matcher::Matcher,
    },
    rt::TokioIo,
};
use kube::{Config, client::ConfigExt};
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

/// Covers TCP and TLS. With the pings, it bounds how long a dead route goes unnoticed.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// rustls would make a system call for every 4 KiB.
const READ_BUFFER: usize = 64 << 10;
const HTTP2: &[u8] = b"h2";

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub struct Link {
    pub io: TokioIo<Box<dyn Stream>>,
    pub is_http2: bool,
}

#[derive(Clone)]
pub struct Route {
    pub server: Uri,
    tcp: BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError>,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Route {
    pub fn new(config: &Config) -> Result<Self, BoxError> {
        let server = config.cluster_url.clone();
        let tls = (server.scheme_str() == Some("https")).then(|| tls(config)).transpose()?;
        Ok(Self { server, tcp: tcp(config)?, tls })
    }

    pub async fn open(&self) -> Result<Link, BoxError> {
        let link = async {
            let tcp = self.tcp.clone().oneshot(self.server.clone()).await?;
            let tcp = BufReader::with_capacity(READ_BUFFER, tcp.into_inner());
            let Some((tls, name)) = &self.tls else {
                return Ok(Link { io: TokioIo::new(Box::new(tcp)), is_http2: false });
            };
            let stream = tls.connect(name.clone(), tcp).await?;
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP2);
            Ok(Link { io: TokioIo::new(Box::new(stream)), is_http2 })
        };
        let link = tokio::time::timeout(CONNECT_TIMEOUT, link).await;
        link.map_err(|_| format!("no connection within {CONNECT_TIMEOUT:?}"))?
    }
}

fn tcp(
    config: &Config,
) -> Result<BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError>, BoxError> {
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
    Ok(match proxy {
        Some(proxy) if proxy.uri().scheme_str() != Some("http") => {
            return Err(format!("the proxy {} is not an http:// one", proxy.uri()).into());
        }
        Some(proxy) => {
            let tunnel = Tunnel::new(proxy.uri().clone(), direct);
            let tunnel = proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
            BoxCloneSyncService::new(tunnel.map_err(BoxError::from))
        }
        None => BoxCloneSyncService::new(direct.map_err(BoxError::from)),
    })
}

fn tls(config: &Config) -> Result<(TlsConnector, ServerName<'static>), BoxError> {
    let mut tls = config.rustls_client_config()?;
    tls.alpn_protocols = vec![HTTP2.into(), b"http/1.1".into()];
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let name = config.tls_server_name.as_deref().unwrap_or(host);
    Ok((Arc::new(tls).into(), name.to_owned().try_into()?))
}
