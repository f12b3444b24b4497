//! TWAMP, against a server that follows RFC 5357's layouts.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

use serde_json::json;
use wirepace_tests::{Host, expect};

fn read<const N: usize>(control: &mut TcpStream) -> [u8; N] {
    let mut message = [0; N];
    control.read_exact(&mut message).unwrap();
    message
}

/// Serves one session. Of every ten requests, it never sees the fifth, and loses its replies to the seventh and eighth.
fn serve(listener: &TcpListener) {
    let (mut control, _) = listener.accept().unwrap();
    let mut greeting = [0; 64];
    greeting[15] = 7;
    control.write_all(&greeting).unwrap();
    assert_eq!(read::<164>(&mut control)[..4], [0, 0, 0, 1]);
    control.write_all(&[0; 48]).unwrap();
    let request = read::<112>(&mut control);
    let size = 14 + u32::from_be_bytes(request[64..68].try_into().unwrap()) as usize;
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(("127.0.0.1", u16::from_be_bytes([request[12], request[13]]))).unwrap();
    let mut accept = [0; 48];
    accept[2..4].copy_from_slice(&socket.local_addr().unwrap().port().to_be_bytes());
    control.write_all(&accept).unwrap();
    assert_eq!(read::<32>(&mut control)[0], 2);
    control.write_all(&[0; 32]).unwrap();

    socket.set_read_timeout(Some(Duration::from_millis(20))).unwrap();
    control.set_nonblocking(true).unwrap();
    let (mut packet, mut seen, mut reflected) = ([0; 2000], 0, 0u32);
    while control.peek(&mut [0]).is_err() {
        let Ok(length) = socket.recv(&mut packet) else { continue };
        assert_eq!(length, size);
        // The first is the client's check that the reflector answers.
        let place = (seen + 9) % 10;
        seen += 1;
        if place == 4 {
            continue;
        }
        let mut reply = vec![0; size];
        reply[..4].copy_from_slice(&reflected.to_be_bytes());
        // It takes no time, on a clock that is the sender's.
        reply[4..14].copy_from_slice(&packet[4..14]);
        reply[16..24].copy_from_slice(&packet[4..12]);
        reply[24..38].copy_from_slice(&packet[..14]);
        reflected += 1;
        if place != 6 && place != 7 {
            socket.send(&reply).unwrap();
        }
    }
    assert_eq!(read::<32>(&mut control)[..8], [3, 0, 0, 0, 0, 0, 0, 1]);
}

#[test]
fn each_direction_gets_its_own_loss() {
    let host = Host::default();
    host.run("run 127.0.0.1 --protocol twamp").assert_refused(3, &["no TWAMP server", "127.0.0.1:862"]);
    let listener = host.inside(|| TcpListener::bind("127.0.0.1:862").unwrap());
    for (command, sent) in [("run 127.0.0.1 --rate 500pps --size 200", 100), ("latency 127.0.0.1 --sizes 41", 10)] {
        let document = thread::scope(|scope| {
            scope.spawn(|| host.inside(|| serve(&listener)));
            host.run(&format!("{command} --protocol twamp --count {sent} --wait 300ms")).document(0)
        });
        let (flow, tenth) = (&document["trials"][0]["flows"][0], sent / 10);
        expect(
            flow,
            json!({"lost.unattributed": 3 * tenth, "directions.forward.lost": tenth, "directions.reverse.lost": 2 * tenth}),
        );
        expect(flow, json!({"delay_ns.count": 7 * tenth}));
    }
}
