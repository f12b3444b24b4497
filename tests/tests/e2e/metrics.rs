//! The metrics page, beside slow clients and junk.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use wirepace_tests::Host;

/// All that comes back before the server closes the connection.
fn answer(request: &[u8]) -> String {
    let mut stream = TcpStream::connect("127.0.0.1:9230").unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(8))).unwrap();
    let mut answer = Vec::new();
    let outcome = stream.write_all(request).and_then(|()| stream.read_to_end(&mut answer));
    assert!(!outcome.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock), "the connection stayed open");
    String::from_utf8_lossy(&answer).into_owned()
}

#[test]
fn slow_clients_and_junk_keep_no_scraper_out() {
    let host = Host::default();
    let _server = host.serve("--metrics 9230");
    host.inside(|| {
        let stall = |_| {
            let mut stream = TcpStream::connect("127.0.0.1:9230").unwrap();
            stream.write_all(b"GET /met").unwrap();
            stream
        };
        let _slow: Vec<_> = (0..100).map(stall).collect();
        assert!(answer(b"\0\xff junk\r\n\r\n").starts_with("HTTP/1.1 400"));
        let endless_header = [&b"GET /metrics HTTP/1.1\r\nLong: "[..], &[b'x'; 100_000]].concat();
        assert!(!answer(&endless_header).contains("wirepace_"));
        assert!(answer(b"GET /other HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 404"));
        let page = answer(b"GET /metrics?x=1 HTTP/1.1\r\nHost: example.org\r\n\r\n");
        assert!(page.starts_with("HTTP/1.1 200") && page.contains("wirepace_server_clients 0"), "{page}");
    });
}
