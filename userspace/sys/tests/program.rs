//! The XDP program on packet fixtures, through `BPF_PROG_TEST_RUN`. Needs root.
//!
//! No socket is in the map, so a frame that the program would redirect comes back as dropped, with its note written.

#![allow(clippy::unwrap_used)]

use etherparse::{IpHeaders, IpNumber, Ipv4Header, PacketBuilder, VlanId};
use wirepace_sys::clock;
use wirepace_sys::ebpf::{
    Delivery, HEAD_BYTES, Iperf3Stream, NOTE_BYTES, Note, Reading, Rule, SLOTS, StreamRings, StreamRule,
};
use wirepace_sys::head_ring::HeadRing;
use wirepace_sys::privileges::{self, Capability};
use wirepace_sys::program::Program;

const HANDED_OVER: u32 = 1;
const PASS: u32 = 2;
const TOKEN: u32 = 0x1234_5678;
const PORT: u16 = 7230;

const READINGS: [Reading; 2] = [Reading::InPlace, Reading::ByHelpers];

const RULE: Rule = Rule { token: TOKEN, port: PORT, counted_kind: 0, vdif: false };

fn program() -> Program {
    variant(Reading::InPlace)
}

fn variant(reading: Reading) -> Program {
    let program =
        Program::load_variant(reading, None).expect("loading BPF needs root; `cargo xtask test` arranges that");
    program.add_rule(RULE).unwrap();
    program
}

fn heads(ring: &mut HeadRing) -> Vec<[u8; HEAD_BYTES]> {
    let mut heads = Vec::new();
    assert!(ring.receive(u32::MAX, |head| heads.push(*head)));
    heads
}

fn payload(token: u32, kind: u8, bytes: usize) -> Vec<u8> {
    token
        .to_be_bytes()
        .into_iter()
        .chain([kind])
        .chain((5..).map(|byte: usize| (byte % 251) as u8))
        .take(bytes)
        .collect()
}

fn ipv4(change: impl FnOnce(&mut Ipv4Header)) -> IpHeaders {
    let mut header = Ipv4Header::new(0, 61, IpNumber::UDP, [198, 18, 0, 1], [198, 18, 0, 2]).unwrap();
    header.dscp = 46.try_into().unwrap();
    change(&mut header);
    IpHeaders::Ipv4(header, Default::default())
}

fn ipv6() -> IpHeaders {
    IpHeaders::Ipv6(
        etherparse::Ipv6Header { traffic_class: 46 << 2, hop_limit: 61, ..Default::default() },
        Default::default(),
    )
}

fn frame(vlan: bool, ip: IpHeaders, port: u16, payload: &[u8]) -> Vec<u8> {
    let ethernet = PacketBuilder::ethernet2([2; 6], [4; 6]);
    let ip = if vlan { ethernet.single_vlan(VlanId::try_new(100).unwrap()).ip(ip) } else { ethernet.ip(ip) };
    let mut frame = Vec::new();
    ip.udp(40_000, port).write(&mut frame, payload).unwrap();
    frame
}

fn counted(program: &Program) -> u64 {
    program.packets(TOKEN).unwrap().iter().sum()
}

#[test]
fn registered_flows_are_stamped_counted_and_left_whole() {
    for (reading, takes_heads) in READINGS.into_iter().flat_map(|reading| [(reading, false), (reading, true)]) {
        let program = variant(reading);
        let mut ring = program.add_ring(3, 32).unwrap();
        if takes_heads {
            program.set_rule(RULE, Delivery::Heads { first_ring: 3, queues: 1 }).unwrap();
        }
        let with_options = ipv4(|header| header.options = [1; 40].into());
        let mut frames = 0;
        for (vlan, ip, payload_at) in [
            (false, ipv4(|_| ()), 42),
            (true, ipv4(|_| ()), 46),
            (false, ipv6(), 62),
            (true, ipv6(), 66),
            (true, with_options, 86),
        ] {
            for bytes in [18, 1472, 8952] {
                let sent = frame(vlan, ip.clone(), PORT, &payload(TOKEN, 0, bytes));
                let before = clock::monotonic();
                let (verdict, out) = program.run_on(&sent).unwrap();
                let note = Note::parse(&out).unwrap();
                assert!((before..=clock::monotonic()).contains(&note.arrived));
                let (frame_bytes, payload_bytes) = (sent.len() as u32, bytes as u16);
                let wanted = Note {
                    nic_arrived: 0,
                    frame_bytes,
                    payload_at,
                    traffic_class: 46 << 2,
                    ttl: 61,
                    payload_bytes,
                    ..note
                };
                assert_eq!((verdict, note), (HANDED_OVER, wanted));
                assert_eq!(out[NOTE_BYTES..], sent[NOTE_BYTES..]);
                let kept = sent.len().min(HEAD_BYTES);
                let heads: Vec<_> = heads(&mut ring).iter().map(|head| head[..kept].to_vec()).collect();
                assert_eq!(heads, vec![out[..kept].to_vec(); takes_heads.into()]);
                frames += 1;
            }
        }
        assert_eq!(counted(&program), frames);
    }
}

#[test]
fn path_checks_are_handed_over_but_not_counted() {
    let program = program();
    assert_eq!(program.checked_queue(TOKEN).unwrap(), None);
    assert_eq!(program.run_on(&frame(false, ipv4(|_| ()), PORT, &payload(TOKEN, 1, 100))).unwrap().0, HANDED_OVER);
    assert_eq!((counted(&program), program.checked_queue(TOKEN).unwrap()), (0, Some(0)));
}

#[test]
fn a_frame_on_another_queue_than_its_sockets_goes_to_the_ring() {
    let program = program();
    let mut ring = program.add_ring(0, 32).unwrap();
    // A test run's frames arrive on queue 0.
    for (queue, wanted_heads) in [(0, 0), (1, 1)] {
        program.set_rule(RULE, Delivery::Socket { queue, ring: 0 }).unwrap();
        program.run_on(&frame(false, ipv4(|_| ()), PORT, &payload(TOKEN, 0, 1000))).unwrap();
        assert_eq!((heads(&mut ring).len(), counted(&program)), (wanted_heads, 1));
    }
}

#[test]
fn an_iperf3_clients_headers_become_probes_and_other_sources_pass() {
    for (reading, has_64_bit_count) in READINGS.into_iter().zip([false, true]) {
        for (ip, source, payload_at) in [(ipv4(|_| ()), "198.18.0.1:40000", 42), (ipv6(), "[::]:40000", 62)] {
            let program = variant(reading);
            let stream = Iperf3Stream { source: source.parse().unwrap(), has_64_bit_count };
            // 3 s and 7 µs, and the 258th datagram.
            let count: &[u8] = if has_64_bit_count { &[0, 0, 0, 0, 0, 0, 1, 2] } else { &[0, 0, 1, 2, 9, 9, 9, 9] };
            let sent = frame(false, ip, PORT, &[&[0, 0, 0, 3, 0, 0, 0, 7], count, &[9; 84]].concat());
            assert_eq!(program.run_on(&sent).unwrap().1, sent);
            program.add_iperf3_stream(stream, RULE).unwrap();
            let (verdict, out) = program.run_on(&sent).unwrap();
            let probe = [&TOKEN.to_be_bytes()[..], &[0, 0, 0, 0, 1, 1], &3_000_007_000_u64.to_be_bytes(), &[9; 82]];
            assert_eq!((verdict, &out[payload_at..], counted(&program)), (HANDED_OVER, &probe.concat()[..], 1));
            program.remove_iperf3_stream(stream, RULE).unwrap();
            assert_eq!(program.run_on(&sent).unwrap().1, sent);
        }
    }
}

#[test]
fn a_head_that_finds_no_room_is_still_counted_and_the_ring_goes_on() {
    let program = program();
    let mut ring = program.add_ring(0, 32).unwrap();
    program.set_rule(RULE, Delivery::Heads { first_ring: 0, queues: 1 }).unwrap();
    let (room, sent) = (ring.capacity(), frame(false, ipv4(|_| ()), PORT, &payload(TOKEN, 0, 1000)));
    assert!(room >= 32);
    for round in 1..=3 {
        (0..room + 10).for_each(|_| drop(program.run_on(&sent).unwrap()));
        assert_eq!(ring.waiting(), room);
        let heads = heads(&mut ring);
        assert!(heads.iter().all(|head| head[NOTE_BYTES..] == sent[NOTE_BYTES..HEAD_BYTES]));
        assert_eq!((heads.len() as u32, counted(&program)), (room, round * u64::from(room + 10)));
    }
}

#[test]
fn a_streams_sources_are_shared_among_the_workers_and_each_keeps_to_one() {
    let program = Program::load(None).unwrap();
    // A test run's packets come on queue 0, which has the first of each worker's three rings.
    let mut rings = [0, 3].map(|index| program.add_ring(index, 64).unwrap());
    let rule = StreamRule { destination: "198.18.0.2:2630".parse().unwrap() };
    program.set_stream(Some(rule), Some(StreamRings::new(2, 3))).unwrap();
    for host in (10..18).cycle().take(24) {
        program.run_on(&frame(false, ipv4(|header| header.source[3] = host), 2630, &[0; 200])).unwrap();
    }
    let [one, other] = rings
        .each_mut()
        .map(|ring| heads(ring).iter().map(|head| rule.source(&head[..42]).unwrap()).collect::<Vec<_>>());
    assert_eq!(one.len() + other.len(), 24);
    assert!(one.len() >= 9 && other.len() >= 9, "{one:?} {other:?}");
    assert!(one.iter().all(|source| !other.contains(source)));
}

#[test]
fn all_else_passes_untouched() {
    let program = program();
    let ours = payload(TOKEN, 0, 1000);
    let good = frame(false, ipv4(|_| ()), PORT, &ours);
    let changed = |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    let mut others = vec![
        ("ARP", changed(12, &[0x08, 0x06])),
        ("TCP", changed(23, &[6])),
        ("an impossible header length", changed(14, &[0x41])),
        ("a first fragment", changed(20, &[0x20, 0])),
        ("a later fragment", changed(20, &[0, 9])),
        ("a UDP length too short for a probe", changed(38, &[0, 25])),
        ("another port", frame(false, ipv4(|_| ()), 22, &ours)),
        ("another token in the same slot", frame(false, ipv4(|_| ()), PORT, &payload(TOKEN + SLOTS as u32, 0, 1000))),
        ("zeroes, as in a free slot", frame(false, ipv4(|_| ()), 0, &[0; 100])),
    ];
    others.extend((14..60).map(|bytes| ("a truncated frame", good[..bytes].to_vec())));
    for (what, other) in others {
        assert_eq!(program.run_on(&other).unwrap(), (PASS, other), "{what}");
    }
    assert_eq!(counted(&program), 0);

    program.remove_rule(TOKEN).unwrap();
    assert_eq!(program.run_on(&good).unwrap(), (PASS, good));
}

#[test]
fn reading_in_place_and_by_helpers_agree_whichever_bit_of_the_headers_changes() {
    let programs = READINGS.map(variant);
    for ip in [ipv4(|_| ()), ipv6()] {
        let good = frame(false, ip, PORT, &payload(TOKEN, 0, 200));
        for bit in 0..80 * 8 {
            let mut changed = good.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            let [one, other] = programs.each_ref().map(|program| {
                let (verdict, out) = program.run_on(&changed).unwrap();
                let arrival_bytes = if verdict == HANDED_OVER { 8 } else { 0 };
                (verdict, out[arrival_bytes..].to_vec(), counted(program))
            });
            assert_eq!(one, other, "bit {bit}");
        }
    }
}

#[test]
fn a_servers_capabilities_are_enough_to_read_in_place() {
    let load = || {
        privileges::keep_only(&[Capability::Bpf, Capability::NetAdmin]).unwrap();
        Program::load_variant(Reading::InPlace, None).map(drop)
    };
    std::thread::spawn(load).join().unwrap().expect("refused: Wirepace still works on this kernel, but more slowly");
}

#[test]
fn a_vdif_frame_whose_sequence_number_is_another_flows_token_stays_in_its_own_flow() {
    let program = program();
    program.add_rule(Rule { token: 77, port: PORT, counted_kind: 0, vdif: true }).unwrap();
    let mut lead = [0; 40];
    lead[..4].copy_from_slice(&TOKEN.to_be_bytes());
    lead[16..18].copy_from_slice(&1004_u16.to_le_bytes());
    let (verdict, out) =
        program.run_on(&frame(true, ipv6(), PORT, &[&lead[..], &payload(77, 0, 8000)].concat())).unwrap();
    let note = Note::parse(&out).unwrap();
    assert_eq!((verdict, note.payload_at, note.probe_at, note.payload_bytes), (HANDED_OVER, 66, 40, 8040));
    assert_eq!(out[106..124], payload(77, 0, 18));
    assert_eq!((counted(&program), program.packets(77).unwrap().iter().sum::<u64>()), (0, 1));

    // An ordinary probe whose send time looks like that length, and a VDIF flow's token in the ordinary place.
    let mut lookalike = payload(TOKEN, 0, 8040);
    lookalike[16..18].copy_from_slice(&1004_u16.to_le_bytes());
    assert_eq!(program.run_on(&frame(false, ipv6(), PORT, &lookalike)).unwrap().0, HANDED_OVER);
    assert_eq!(program.run_on(&frame(false, ipv6(), PORT, &payload(77, 0, 8040))).unwrap().0, PASS);
    assert_eq!(counted(&program), 1);
}

#[test]
fn a_stream_is_told_by_its_port_and_address_and_keeps_its_source() {
    let program = Program::load(None).unwrap();
    let [source, destination] =
        ["2001:2::1", "ff15::7"].map(|text| text.parse::<std::net::Ipv6Addr>().unwrap().octets());
    let v6 = IpHeaders::Ipv6(etherparse::Ipv6Header { source, destination, ..Default::default() }, Default::default());
    let mut handed_over = 0;
    for (rule, ip, source) in [
        ("198.18.0.2:2630", ipv4(|_| ()), Some("198.18.0.1:40000")),
        ("0.0.0.0:2630", ipv4(|header| header.options = [1; 40].into()), Some("198.18.0.1:40000")),
        ("[ff15::7]:2630", v6.clone(), Some("[2001:2::1]:40000")),
        ("198.18.0.3:2630", ipv4(|_| ()), None),
        ("198.18.0.2:2631", ipv4(|_| ()), None),
        ("[ff15::8]:2630", v6.clone(), None),
        ("0.0.0.0:2630", v6, None),
    ] {
        let rule = StreamRule { destination: rule.parse().unwrap() };
        program.set_stream(Some(rule), None).unwrap();
        for (vlan, bytes) in [(false, 1), (true, 8040)] {
            let sent = frame(vlan, ip.clone(), 2630, &payload(1, 2, bytes));
            let (verdict, out) = program.run_on(&sent).unwrap();
            let Some(source) = source else {
                assert_eq!((verdict, out), (PASS, sent));
                continue;
            };
            let (headers, kept) = out.split_at(Note::parse(&out).unwrap().payload_at.into());
            assert_eq!(
                (verdict, rule.source(headers), kept),
                (HANDED_OVER, source.parse().ok(), &payload(1, 2, bytes)[..])
            );
            handed_over += 1;
        }
    }
    program.set_stream(None, None).unwrap();
    assert_eq!(program.run_on(&frame(false, ipv4(|_| ()), 2630, &[0; 100])).unwrap().0, PASS);
    assert_eq!(program.stream_packets().unwrap().iter().sum::<u64>(), handed_over);
}

#[test]
fn the_variant_for_nic_timestamps_loads_bound_to_a_device() {
    let namespace = wirepace_sys::namespace::Namespace::create().unwrap();
    let attach = || {
        wirepace_sys::link::add_veth_pair([("one", &namespace), ("two", &namespace)], 9000).unwrap();
        let index = wirepace_sys::link::Link::by_name("one").unwrap().index;
        READINGS.map(|reading| {
            let program = Program::load_variant(reading, Some(index)).unwrap();
            (program.attach(index, false).is_ok(), program.attach(index, true).is_ok())
        })
    };
    assert_eq!(namespace.run(attach).unwrap(), [(false, true); 2], "only natively");
}
