//! Serves one page, for Prometheus to fetch.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use wirepace_core::{Context, Result};
use wirepace_datapath::spawn;

use crate::pending::{PendingConnection, PendingConnections};
use crate::source::listen_failure;

/// For a whole request and its answer.
const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_REQUEST: usize = 8192;
const MOST_CONNECTIONS: usize = 32;

/// For as long as the process lives.
pub fn serve(
    address: SocketAddr,
    content_type: &'static str,
    page: impl Fn() -> String + Send + Sync + 'static,
) -> Result<()> {
    let listener = TcpListener::bind(address).map_err(|error| {
        listen_failure("serve metrics on", address, &error, "--metrics").hint("give --metrics a free port of this host")
    })?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("serve metrics")?;
    let page = Arc::new(page);
    let service = service_fn(move |request: Request<_>| {
        let response = if request.method() == Method::GET && ["/metrics", "/"].contains(&request.uri().path()) {
            Response::builder().header(header::CONTENT_TYPE, content_type).body(page())
        } else {
            Response::builder().status(StatusCode::NOT_FOUND).body("Try /metrics\n".into())
        };
        std::future::ready(response)
    });
    let listener = runtime
        .block_on(async { listener.set_nonblocking(true).and_then(|()| tokio::net::TcpListener::from_std(listener)) });
    let listener = listener.cannot("serve metrics")?;
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(LONGEST_REQUEST);
    let accept_all = async move {
        let pending = PendingConnections::new(MOST_CONNECTIONS);
        loop {
            let Ok((connection, stream)) = accept(&listener, &pending).await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let answer = tokio::time::timeout(TIMEOUT, http.serve_connection(TokioIo::new(stream), service.clone()));
            // A scrape that fails is the scraper's to report.
            tokio::spawn(async move { (answer.await, drop(connection)) });
        }
    };
    spawn("metrics", move || runtime.block_on(accept_all)).map(drop)
}

async fn accept(
    listener: &tokio::net::TcpListener,
    pending: &PendingConnections,
) -> io::Result<(PendingConnection, TcpStream)> {
    let stream = listener.accept().await?.0.into_std()?;
    Ok((pending.add(&stream)?, TcpStream::from_std(stream)?))
}
