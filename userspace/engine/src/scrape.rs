//! Just enough HTTP for Prometheus to fetch one page.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::source::listen_failure;
use wirepace_core::Result;

use crate::pending::PendingConnections;
use wirepace_datapath::spawn;

const PATIENCE: Duration = Duration::from_secs(5);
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
    let (page, pending) = (Arc::new(page), PendingConnections::new(MOST_CONNECTIONS));
    let accept = move || {
        for stream in listener.incoming() {
            let Ok((connection, stream)) = stream.and_then(|stream| Ok((pending.add(&stream)?, stream))) else {
                thread::sleep(Duration::from_millis(100));
                continue;
            };
            let page = page.clone();
            // A scrape that fails is the scraper's to report.
            let _ = spawn("scrape", move || (answer(stream, content_type, &*page), drop(connection)));
        }
    };
    spawn("metrics", accept).map(drop)
}

fn answer(mut stream: TcpStream, content_type: &str, page: &dyn Fn() -> String) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE)).and(stream.set_write_timeout(Some(PATIENCE)))?;
    let (mut request, mut length, start) = ([0; LONGEST_REQUEST], 0, Instant::now());
    while !request[..length].ends_with(b"\r\n\r\n") {
        match stream.read(&mut request[length..])? {
            more @ 1.. if start.elapsed() < PATIENCE => length += more,
            _ => return Ok(()),
        }
    }
    let is_wanted = [&b"GET /metrics "[..], b"GET /metrics?", b"GET / "].iter().any(|start| request.starts_with(start));
    let (status, content_type, body) = if is_wanted {
        ("200 OK", content_type, page())
    } else {
        ("404 Not Found", "text/plain", "Try /metrics\n".into())
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all((head + &body).as_bytes())
}
