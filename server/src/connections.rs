//! Serves HTTP/1.1, with a limit on how long a client may take over a request's head.

use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1::Builder;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

/// How long a client may take to send a request's head. This also ends an idle connection, so it is
/// longer than the minute for which proxies keep one.
const HEAD_TIMEOUT: Duration = Duration::from_secs(100);
const MAX_HEAD_BYTES: usize = 64 << 10;

/// Serves `router` until `stop` completes, and then until the requests in progress have been
/// answered.
pub async fn serve(mut listener: TcpListener, router: Router, stop: impl Future<Output = ()>) {
    let graceful = GracefulShutdown::new();
    let mut stop = std::pin::pin!(stop);
    let mut builder = Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_header_size(MAX_HEAD_BYTES);
    let service = TowerToHyperService::new(router.with_state(()));
    loop {
        let (stream, _) = tokio::select! {
            accepted = Listener::accept(&mut listener) => accepted,
            () = &mut stop => break,
        };
        drop(stream.set_nodelay(true));
        tokio::spawn(
            graceful.watch(builder.serve_connection(TokioIo::new(stream), service.clone())),
        );
    }
    drop(listener);
    graceful.shutdown().await;
}
