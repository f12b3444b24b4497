//! Spreading over a modelled card's receive queues: its RSS, and the softirq time of each queue's interrupt.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::results::accumulator::FlowAccumulator;
use wirepace_core::results::outcome::Drained;
use wirepace_core::results::result::{ClockBasis, FlowResult, QueueCount};
use wirepace_core::spread::{Choice, Decision, Options, PortPicker, Reading, Rss, Search, Symmetry};
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Limit, Pattern};

const SOURCE: [u8; 4] = [198, 18, 0, 1];
const DESTINATION: [u8; 4] = [198, 18, 0, 2];
const DATA_PORT: u16 = 7230;
/// Each driver's entries of the RSS table, with as many queues as the test gives it.
const TABLES: [(&str, u32, u32); 3] = [
    ("ixgbe", 128, 8),      // ixgbe_rss_indir_tbl_entries
    ("mlx5_core", 256, 63), // MLX5E_INDIR_MIN_RQT_SIZE
    ("ice", 2048, 64),      // ICE_LUT_PF_SIZE
];

/// With a random key and an even table, as drivers start.
fn card(entries: u32, queues: u32, seed: u64) -> Rss {
    let mut key = vec![0; 40];
    fastrand::Rng::with_seed(seed).fill(&mut key);
    Rss { key, table: (0..entries).map(|entry| entry % queues).collect(), symmetry: Symmetry::None }
}

/// The card's own hash, which shifts the key along one bit at a time.
fn queue_of(card: &Rss, port: u16) -> u32 {
    let bit = |bytes: &[u8], place: usize| u32::from(bytes[place / 8] >> (7 - place % 8) & 1);
    let input = [&SOURCE[..], &DESTINATION, &port.to_be_bytes(), &DATA_PORT.to_be_bytes()].concat();
    let (mut hash, mut window) = (0, u32::from_be_bytes(*card.key.first_chunk().unwrap()));
    for place in 0..input.len() * 8 {
        hash ^= window * bit(&input, place);
        window = window << 1 | bit(&card.key, place + 32);
    }
    card.table[hash as usize % card.table.len()]
}

/// The queue of each sub-flow, from the ports that Wirepace takes among 512 free ones.
fn queues_of_subflows(card: &Rss, subflows: u32) -> Vec<u32> {
    let map = card.queue_map(|port| [(SOURCE, port), (DESTINATION, DATA_PORT)].map(SocketAddr::from));
    let free = fastrand::Rng::with_seed(1).choose_multiple(32_768..61_000, 512);
    let mut picker = PortPicker::new(free, [map.as_ref(), None]);
    (0..subflows).map(|_| queue_of(card, picker.pick(false).unwrap())).collect()
}

#[test]
fn sub_flows_arrive_on_queues_of_their_own_whatever_the_cards_key() {
    for (driver, entries, queues) in TABLES {
        for seed in 0..20 {
            let used = BTreeSet::from_iter(queues_of_subflows(&card(entries, queues, seed), queues / 2));
            assert_eq!(used.len() as u32, queues / 2, "{driver}, seed {seed}");
        }
    }
}

/// A warm-up at 10 Mpps. A packet costs each worker 10 ns, and `softirq_ns` on the CPU of its queue's interrupt.
fn warm_up(card: &Rss, subflows: u32, softirq_ns: f64) -> Reading {
    const GAP_NS: f64 = 100.0;
    const PACKETS: u64 = 2_000_000;
    let settings = FlowSettings { spread: Some(subflows), ..FlowSettings::default() };
    let spec =
        FlowSpec::new(Direction::Forward, 18, Pattern::Paced { gap_ns: GAP_NS }, Limit::Count(PACKETS), settings);
    let mut flow = FlowAccumulator::new(spec, Encapsulation::default());
    let packets = PACKETS / u64::from(subflows);
    let busy_ns = 10 * packets as i64;
    (flow.sent.packets, flow.sent.busy_ns) = (PACKETS, busy_ns);
    flow.drained = Some(Drained { busy_ns, ..Drained::new(0, ClockBasis::UNKNOWN) });

    let mut result = FlowResult::default();
    (result.sender.packets, result.receiver.packets) = (PACKETS, PACKETS);
    let queues = queues_of_subflows(card, subflows).into_iter().map(|queue| QueueCount { queue, packets });
    result.receiver.queues = Some(queues.collect());
    result.receiver.usage.host_softirq_percent = Some(100.0 * softirq_ns / GAP_NS);
    Reading::of_trial(&[flow], &[result], 16)
}

#[test]
fn a_queue_whose_softirqs_near_their_limit_is_spread_before_it_drops() {
    for (driver, entries, queues) in TABLES {
        let chosen = |softirq_ns| {
            let (card, mut search, mut trying) = (card(entries, queues, 0), Search::default(), Choice::PLAIN);
            let options = Options { most_subflows: queues.min(16), may_capture_heads: false };
            loop {
                match search.step(trying, warm_up(&card, trying.subflows, softirq_ns), options) {
                    Decision::Try(next) => trying = next,
                    Decision::Take(choice, _) => return choice.subflows,
                }
            }
        };
        // No CPU may be over 70% busy.
        assert_eq!([60.0, 95.0].map(chosen), [1, 2], "{driver}");
    }
}
