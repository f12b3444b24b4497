//! VDIF headers against two that PyPI's `baseband` wrote and read.

#![allow(clippy::unwrap_used)]

use wirepace_core::Result;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::packet::vdif::{self, Framer, Header, Vdif, parse_sample_rate, parse_station};
use wirepace_core::time::{MILLISECOND, SECOND, Stamp};
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Limit, PathFacts, Pattern};

/// 2025-03-01 12:00:00.5 at 64,000 frames a second, station Jb.
const GENERATED: [u32; 8] = [0x4071_4e00, 0x007d_0032, 0xec03_0024, 0x624a_0004, 0, 0, 0, 0];
/// The start of its `sample.vdif`, at 2014-06-16 05:56:07.
const SAMPLE: [u32; 4] = [0x772c_db00, 0x0000_001c, 0x7502_0020, 0xfcff_0104];

fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

fn time(text: &str) -> Stamp {
    Stamp(humantime::parse_rfc3339(text).unwrap().duration_since(std::time::UNIX_EPOCH).unwrap().as_nanos() as i64)
}

fn flow(rate: &str, largest_payload: u32, asked: Option<u32>) -> Result<FlowSpec> {
    let (encapsulation, limited_by) = (Encapsulation::default(), String::new());
    let path = PathFacts { encapsulation, largest_payload, limited_by, line_bps: None, round_trip_ns: 0 };
    let plain = FlowSpec::new(Direction::Forward, 18, Pattern::Max, Limit::Count(1), FlowSettings::default());
    Vdif { sample_bps: parse_sample_rate(rate).unwrap(), station: parse_station("Jb").unwrap() }
        .flow(plain, &path, asked)
}

fn framer() -> Framer {
    Framer::new(&flow("4096M", 8972, None).unwrap()).unwrap()
}

fn next(framer: &mut Framer) -> (u8, u32, u32) {
    let header = Header::parse(&framer.lead(0)[8..]).unwrap();
    (header.epoch, header.seconds, header.frame)
}

#[test]
fn our_header_is_the_one_that_baseband_writes() {
    let mut framer = framer();
    assert!(Header::parse(&framer.lead(0)[8..]).unwrap().invalid, "a path check");
    assert_eq!(framer.start(time("2025-03-01T12:00:00.499999Z")), 1000);
    let lead = framer.lead(0x0102);
    assert_eq!(lead[..], [&[2, 1, 0, 0, 0, 0, 0, 0], &bytes(&GENERATED)[..]].concat());
    assert!(vdif::is_ours(&lead, 8040) && !vdif::is_ours(&lead, 8048));
}

#[test]
fn a_telescopes_header_is_read() {
    let header = Header::parse(&bytes(&SAMPLE)).unwrap();
    let wanted = Header {
        invalid: false,
        epoch: 28,
        seconds: 14_363_767,
        frame: 0,
        frame_bytes: 5032,
        thread: 1,
        station: 65_532,
    };
    assert_eq!((header, header.second() * SECOND), (wanted, time("2014-06-16T05:56:07Z").0));
}

#[test]
fn each_half_year_is_an_epoch() {
    for epoch in 0..64 {
        let mut framer = framer();
        framer.start(time(&format!("{}-0{}-01T00:00:00Z", 2000 + u32::from(epoch / 2), 1 + epoch % 2 * 6)));
        assert_eq!(next(&mut framer), (epoch, 0, 0));
    }
    assert!(vdif::check_clock(time("1999-12-31T23:59:59Z")).is_err());
}

#[test]
fn frames_cross_a_second_and_keep_to_the_clock_after_a_stall() {
    let mut framer = framer();
    framer.start(time("2025-01-01T00:00:07.999984Z"));
    assert_eq!([next(&mut framer), next(&mut framer)], [(50, 7, 63_999), (50, 8, 0)]);
    framer.skip_stalls(2500 * MILLISECOND);
    framer.skip_stalls(2500 * MILLISECOND);
    assert_eq!(next(&mut framer), (50, 10, 32_001));
}

#[test]
fn frames_fit_the_path_and_fill_the_second() {
    for (rate, largest, payload_bytes, gap_ns) in
        [("512M", 8972, 8040, 125_000.0), ("8192M", 8972, 8040, 7812.5), ("1024M", 1472, 1320, 10_000.0)]
    {
        let flow = flow(rate, largest, None).unwrap();
        assert_eq!((flow.payload_bytes, flow.pattern), (payload_bytes, Pattern::Paced { gap_ns }));
        assert_eq!(flow.validate(), Ok(()));
        assert!(FlowSpec { pattern: Pattern::Max, ..flow }.validate().is_err());
    }
    assert_eq!(flow("512M", 8972, Some(5040)).unwrap().payload_bytes, 5040);
    assert!(flow("512M", 8972, Some(8972)).unwrap_err().hint.unwrap().contains("8040"));
    assert!(flow("512M", 1472, Some(8040)).is_err() && flow("128000001", 8972, None).is_err());
    assert!(parse_sample_rate("127M").is_err() && parse_sample_rate("10G").is_err() && parse_station("Jod").is_err());
}
