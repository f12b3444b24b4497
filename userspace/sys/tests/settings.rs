//! A veth's settings and a TCP connection's state, with `ethtool` and `ss` as the oracles. Needs root.

#![allow(clippy::unwrap_used)]

mod rig;

use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};

use wirepace_sys::undo::{Change, Undo};
use wirepace_sys::xsk::{Flushed, Layout, Options, Queue};
use wirepace_sys::{clock, ethtool, netdev, tcp};

use crate::rig::{sh, with_veth};

#[test]
fn a_feature_is_switched_and_nothing_else_is() {
    with_veth(|| {
        let before = sh("ethtool -k va");
        ethtool::set_feature("va", "tx-udp-segmentation", false).unwrap();
        assert!(before.contains("tx-udp-segmentation: on\n"), "{before}");
        assert_eq!(sh("ethtool -k va"), before.replace("tx-udp-segmentation: on\n", "tx-udp-segmentation: off\n"));
        ethtool::set_feature("va", "tx-udp-segmentation", true).unwrap();
        assert_eq!(sh("ethtool -k va"), before);
    });
}

#[test]
fn a_change_that_has_no_effect_is_an_error_and_is_not_left_pending() {
    with_veth(|| {
        // TCP segmentation needs scatter-gather.
        sh("ethtool -K va sg off tso off");
        let before = sh("ethtool -k va");
        let failure = |interface, feature| ethtool::set_feature(interface, feature, true).unwrap_err();
        assert_eq!(failure("va", "rx-lro").to_string(), "va keeps rx-lro off");
        assert_eq!(failure("va", "tx-tcp-segmentation").kind(), ErrorKind::Unsupported);
        assert_eq!(failure("va", "lro").kind(), ErrorKind::InvalidInput);
        assert_eq!(failure("vc", "rx-gro").raw_os_error(), Some(libc::ENODEV));
        assert_eq!(sh("ethtool -k va"), before);
    });
}

#[test]
fn a_veth_reads_as_it_was_made() {
    with_veth(|| {
        assert_eq!(ethtool::driver("va").unwrap().name, "veth");
        assert_eq!(ethtool::queues("va"), Some((3, 2)));
        assert!(sh("ethtool va").contains(&format!("Speed: {}Mb/s", ethtool::speed_bps("va").unwrap() / 1e6)));
        assert_eq!((ethtool::rings("va"), ethtool::stamping_clock("va")), (None, None));
        let (ours, theirs) = (ethtool::statistics("va").unwrap(), sh("ethtool -S va"));
        assert_eq!(ours.len(), theirs.lines().count() - 1);
        ours.iter().for_each(|(name, value)| assert!(theirs.contains(&format!(" {name}: {value}\n")), "{name}"));
        // As `veth_set_xdp_features` sets them.
        let xdp = netdev::xdp_features(77).unwrap();
        assert_eq!((xdp.redirect, xdp.multi_buffer, xdp.zero_copy), (true, true, false));
        assert!(netdev::xdp_features(78).is_none());
    });
}

#[test]
fn a_connection_reads_as_ss_reads_it() {
    with_veth(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        // The two ends then have different window scales.
        socket2::SockRef::from(&listener).set_recv_buffer_size(4096).unwrap();
        let address = listener.local_addr().unwrap();
        let client = socket2::Socket::from(TcpStream::connect(address).unwrap());
        let (ours, theirs) = (tcp::info(&client).unwrap(), sh(&format!("ss -tinH dst {address}")));
        let scale = (ours.largest_window / 0xffff).ilog2();
        for phrase in [
            format!(" wscale:0,{scale} "),
            format!(" mss:{} ", ours.segment_bytes),
            format!(" cwnd:{} ", ours.cwnd_segments),
            format!(" rtt:{}/", f64::from(ours.rtt_us) / 1e3),
            format!(" minrtt:{}", f64::from(ours.min_rtt_us) / 1e3),
        ] {
            assert!(theirs.contains(&phrase), "{phrase:?} is not in {theirs}");
        }
    });
}

#[test]
fn an_offload_comes_back_on_when_its_change_is_undone() {
    with_veth(|| {
        let before = sh("ethtool -k va");
        let undo = Undo::prepare(&[Change::OffloadSwitchedOff { interface: "va", feature: "tx-udp-segmentation" }]);
        sh("ethtool -K va tx-udp-segmentation off");
        undo.unwrap().run().unwrap();
        assert_eq!(sh("ethtool -k va"), before);
    });
}

/// In copy mode the kernel answers in a driver's place, by the TAI clock.
#[test]
fn the_kernel_tells_when_a_frame_left() {
    with_veth(|| {
        sh("ip link set va up; ip link set vb up");
        let options = Options {
            interface: 77,
            queue: 0,
            zero_copy: false,
            multi_buffer: false,
            receive_chunks: 64,
            send_chunks: 64,
            busy_poll: false,
        };
        let Queue { mut outbox, kernel, .. } =
            Queue::open_stamping(&options, &[0; 4096]).expect("this needs Linux 6.11");
        // The longest headers, those of VDIF over IPv6 on a VLAN, leave the least room for the request.
        for header_bytes in [42, 106] {
            let layout = Layout::new(header_bytes, 1000).unwrap();
            assert_eq!(outbox.next_stamp(), None);
            let (queued_from, left_from) = (clock::monotonic(), clock::wall());
            assert_eq!(outbox.push(&layout, 3, |prefix: &mut [u8; 124]| prefix.fill(0xee)), 3);
            assert_eq!(outbox.flush(&kernel).unwrap(), Flushed { dropped: 0, drained: true });
            let stamp = outbox.next_stamp().unwrap();
            assert!((queued_from..=clock::monotonic()).contains(&stamp.queued_ns));
            // TAI is 37 s ahead of UTC, if the host has been told so.
            assert!((left_from..=clock::wall() + 38_000_000_000).contains(&stamp.left_ns), "{stamp:?}");
        }
        assert_eq!(kernel.invalid_descriptors().unwrap(), 0);
    });
}
