use wirepace_core::time::Stamp;
use wirepace_peers::iperf3::arrivals;
use wirepace_peers::iperf3::datagram::Counter;
use wirepace_peers::iperf3::message::StreamTotals;

#[test]
fn a_header_has_seconds_microseconds_and_a_count_from_1() {
    for (counter, bytes) in [
        (Counter::Bits32, "0000000200000003000000050000000000"),
        (Counter::Bits64, "0000000200000003000000000000000500"),
    ] {
        let header = counter.header(4, Stamp(2_000_003_999));
        assert_eq!(hex::encode(&header[..17]), bytes);
        assert_eq!(counter.parse(&header, 0), Some((4, Stamp(2_000_003_000))));
    }
    let wrapped = Counter::Bits32.header((1 << 32) + 6, Stamp(0));
    assert_eq!(Counter::Bits32.parse(&wrapped, 1 << 32), Some(((1 << 32) + 6, Stamp(0))));
}

#[test]
fn the_servers_totals_give_the_loss_at_the_end_too() {
    let counts = |datagrams: f64, packets, errors| {
        let totals = StreamTotals { bytes: datagrams * 1000.0, packets, errors, ..StreamTotals::default() };
        arrivals(&totals, 100, 1000).map(|counts| [counts.received, counts.lost, counts.duplicates])
    };
    assert_eq!(counts(93.0, 95.0, 2.0), Some([93, 7, 0]));
    assert_eq!(counts(103.0, 100.0, 0.0), Some([100, 0, 3]));
    assert_eq!(counts(120.0, 120.0, 0.0), None);
}
