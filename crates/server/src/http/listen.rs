//! Accepts connections, with or without TLS, and drains them when the server stops.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::Router;
use hyper::{
    Request,
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::{GracefulShutdown, Watcher},
    service::TowerToHyperService,
};
use rustix::{
    net::sockopt::set_tcp_user_timeout,
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{prompt::promptly, tidy::tidy};
use crate::tls::Identity;

const HANDSHAKE_TIME: Duration = Duration::from_secs(15);
/// How long a connection may stay idle, or take over a request's headers. Stock agents poll once a minute.
const IDLE_TIME: Duration = Duration::from_secs(130);
/// How long a client may leave what it is sent unread.
const STALL_TIME: Duration = Duration::from_secs(120);
/// Of a request's headers.
const BUFFER: usize = 128 * 1024;

/// Takes all the file descriptors that the system allows, and returns how many connections that leaves room for.
fn most_connections() -> usize {
    const MOST: u64 = 32_768;
    const FOR_FILES: u64 = 256;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(MOST + FOR_FILES).max(current.unwrap_or(0));
    let raised = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    raised.map_or(current.unwrap_or(MOST), |()| wanted).saturating_sub(FOR_FILES).clamp(FOR_FILES, MOST) as usize
}

pub async fn listen(listener: TcpListener, identity: Option<Identity>, router: Router, stopping: CancellationToken) {
    let identity = Arc::new(identity);
    let connections = GracefulShutdown::new();
    let places = Arc::new(Semaphore::new(most_connections()));
    let accept = async || (places.clone().acquire_owned().await, listener.accept().await);
    while let Some((place, accepted)) = stopping.run_until_cancelled(accept()).await {
        let Ok((stream, _)) = accepted.inspect_err(|error| tracing::warn!("cannot accept a connection: {error}"))
        else {
            // Most likely there are no file descriptors left, until some connection ends.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let identity = identity.clone();
        let router = router.clone();
        let watcher = connections.watcher();
        tokio::spawn(async move {
            if let Err(error) = attend(stream, Option::as_ref(&identity), router, watcher).await {
                tracing::debug!("a connection ended: {error:#}");
            }
            drop(place);
        });
    }
    drop(listener);
    connections.shutdown().await;
}

async fn attend(
    stream: TcpStream,
    identity: Option<&Identity>,
    router: Router,
    watcher: Watcher,
) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    set_tcp_user_timeout(&stream, STALL_TIME.as_millis() as u32)?;
    let Some(identity) = identity else { return speak_http(stream, router, watcher).await };
    if matches!(identity, Identity::OnRequest(_)) && !starts_with_tls(&stream).await {
        return speak_http(stream, router, watcher).await;
    }
    let acceptor = TlsAcceptor::from(identity.config(stream.local_addr()?.ip(), stream.peer_addr()?.ip())?);
    let stream = Box::new(tokio::time::timeout(HANDSHAKE_TIME, acceptor.accept(stream)).await??);
    speak_http(stream, router, watcher).await
}

/// A TLS client sends its handshake record at once, and no HTTP method begins with that byte.
async fn starts_with_tls(stream: &TcpStream) -> bool {
    const HANDSHAKE: u8 = 22;
    let mut first = [0];
    tokio::time::timeout(Duration::from_secs(3), stream.peek(&mut first)).await.is_ok() && first == [HANDSHAKE]
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    router: Router,
    watcher: Watcher,
) -> anyhow::Result<()> {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).max_buf_size(BUFFER);
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |request: Request<Incoming>| router.call(tidy(request)));
    Ok(promptly(pin!(watcher.watch(http.serve_connection(TokioIo::new(stream), service)))).await?)
}
