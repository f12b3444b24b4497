//! Confidence intervals and comparisons of loss, held to the ratio that a seeded Gilbert-Elliott model was given.

use std::net::IpAddr;

use fastrand::Rng;
use serde_json::json;
use wirepace_core::experiment::locate::{self, Finding, Locate, PathState};
use wirepace_core::experiment::search::{self, Search};
use wirepace_core::experiment::{Common, Experiment, LimitedBy, Step};
use wirepace_core::measure::distribution::Distribution;
use wirepace_core::results::result::FlowResult;
use wirepace_core::time::SECOND;
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Limit, PortRoute, Reach};
use wirepace_core::units::Rate;

use crate::link::{CLEAN, path};

const WIRE_BITS: f64 = 1538.0 * 8.0;

/// A link that loses `loss_in_burst` of the packets in bursts of `burst_packets` on average, and none between them.
#[derive(Clone, Copy, Debug)]
struct Model {
    ratio: f64,
    burst_packets: f64,
    loss_in_burst: f64,
}

const fn independent(ratio: f64) -> Model {
    Model { ratio, burst_packets: 1.0, loss_in_burst: 1.0 }
}

const fn bursty(ratio: f64, burst_packets: f64, loss_in_burst: f64) -> Model {
    Model { ratio, burst_packets, loss_in_burst }
}

impl Model {
    /// The numbers of the lost ones among so many packets.
    fn lose(self, packets: u64, rng: &mut Rng) -> Vec<u64> {
        let between_bursts = self.burst_packets * (self.loss_in_burst / self.ratio - 1.0);
        let geometric = |mean: f64, rng: &mut Rng| ((1.0 - rng.f64()).ln() / (1.0 - 1.0 / mean).ln()) as u64 + 1;
        let (mut lost, mut next) = (Vec::new(), 0);
        while self.ratio > 0.0 && next < packets {
            let start = next + geometric(between_bursts, rng);
            next = start + geometric(self.burst_packets, rng);
            lost.extend((start..next.min(packets)).filter(|_| rng.f64() < self.loss_in_burst));
        }
        lost
    }
}

/// Gives the experiment the intervals of a paced flow that lost these packets on the path, and returns its result.
fn report(spec: &FlowSpec, lost: &[u64], interval_ns: i64, experiment: &mut impl Experiment) -> FlowResult {
    let (sent, gap_ns) = (spec.expected_packets().unwrap(), spec.pattern.mean_gap_ns().unwrap());
    let span_ns = (sent as f64 * gap_ns) as i64;
    let due_by = |ns: i64| ((ns as f64 / gap_ns).ceil() as u64).min(sent);
    for start_ns in (0..span_ns).step_by(interval_ns as usize) {
        let end_ns = start_ns + interval_ns;
        let due = due_by(start_ns)..due_by(end_ns);
        let packets = lost.iter().filter(|number| due.contains(number)).count() as u64;
        let interval = json!({"trial": 0, "flow": spec.name, "start_ns": start_ns, "end_ns": end_ns,
            "received": due.end - due.start - packets, "lost": packets, "duplicates": 0, "reordered": 0, "too_late": 0,
            "losses": [{"start_ns": start_ns, "end_ns": end_ns.min(span_ns), "packets": packets}]});
        experiment.interval(&serde_json::from_value(interval).unwrap());
    }
    let periods: Vec<_> = lost.chunk_by(|a, b| a + 1 == *b).map(|period| period.len() as i64).collect();
    let lengths = |max| Distribution { min: 1, max, mean: 1.0, bins: vec![(1, periods.len() as u64)] }.stats();
    let mut flow = FlowResult {
        name: spec.name.clone(),
        loss_periods: Some(periods.len() as u64),
        loss_period_length: periods.iter().copied().max().map(lengths),
        ..FlowResult::default()
    };
    flow.lost.total = lost.len() as u64;
    flow.lost.path = flow.lost.total;
    flow.sender.packets = sent;
    flow.sender.span_ns = Some(span_ns);
    flow.sender.wire_bps = Some(WIRE_BITS * 1e9 / gap_ns);
    flow.receiver.packets = sent - flow.lost.total;
    flow.receiver.span_ns = Some(span_ns);
    flow.receiver.set_rate(
        Some(flow.receiver.packets as f64 * 1e9 / span_ns as f64),
        wirepace_core::results::result::PacketSize { payload_bytes: Some(1472), wire_bits: Some(WIRE_BITS) },
    );
    flow
}

fn absorb(spec: &FlowSpec, flows: Vec<FlowResult>, experiment: &mut impl Experiment) {
    let mut trial = CLEAN.run(&FlowSpec { limit: Limit::Count(2), ..spec.clone() });
    trial.flows = flows;
    experiment.absorb(&trial);
}

fn common() -> Common {
    Common { direction: Direction::Forward, settings: FlowSettings::default(), path: path() }
}

const PORTS: usize = 12;

fn hop(last: u8) -> IpAddr {
    [198, 18, 0, last].into()
}

/// Port n crosses link n mod 3, which `routers` names by the last byte of its address. A link's ports take its packets
/// in turn, so a burst is spread over them. `change` then alters each port's result.
fn locate_with(
    seed: u64,
    packets: u64,
    routers: [Option<u8>; 3],
    links: [Model; 3],
    change: impl Fn(usize, &mut FlowResult),
) -> locate::Summary {
    let (rate, limit) = (Rate::WireBps(100e6), Limit::Count(packets));
    let plan = locate::Plan { ports: PORTS as u32, payload_bytes: 1472, rate, limit, run_command: String::new() };
    let mut locate = Locate::new(common(), plan).unwrap();
    let route = |port: usize| PortRoute {
        local_port: 40_000 + port as u16,
        reach: Reach::BothWays,
        hops: vec![Some(hop(1)), routers[port % 3].map(hop), Some(hop(9))],
    };
    locate.routes((0..PORTS).map(route).collect());
    let Some(Step::Flows(trial)) = locate.next() else { panic!("no load") };
    let (mut rng, on_link) = (Rng::with_seed(seed), PORTS as u64 / 3);
    let lost = links.map(|link| link.lose(packets / 3, &mut rng));
    let mut flows = Vec::new();
    for (port, spec) in trial.flows.iter().enumerate() {
        let own = lost[port % 3].iter().filter(|number| *number % on_link == port as u64 / 3);
        let own: Vec<_> = own.map(|number| number / on_link).collect();
        flows.push(report(spec, &own, trial.interval_ns, &mut locate));
        change(port, &mut flows[port]);
    }
    absorb(&trial.flows[0], flows, &mut locate);
    locate.summary()
}

const ECMP: [Option<u8>; 3] = [Some(2), Some(3), Some(4)];

fn locate(seed: u64, links: [Model; 3]) -> locate::Summary {
    locate_with(seed, 84_000, ECMP, links, |_, _| ())
}

fn share(outcomes: impl IntoIterator<Item = bool>) -> f64 {
    let outcomes: Vec<_> = outcomes.into_iter().collect();
    outcomes.iter().filter(|outcome| **outcome).count() as f64 / outcomes.len() as f64
}

const MODELS: [Model; 6] = [
    independent(2e-4),
    independent(0.01),
    bursty(0.01, 10.0, 1.0),
    bursty(0.01, 100.0, 0.3),
    bursty(0.002, 40.0, 0.5),
    bursty(0.03, 200.0, 1.0),
];

#[test]
fn locates_intervals_cover_the_truth_and_paths_that_are_alike_give_no_suspect() {
    for model in MODELS {
        let found: Vec<_> = (0..200).map(|seed| locate(seed, [model; 3])).collect();
        let intervals = || found.iter().flat_map(|summary| &summary.paths).map(|path| path.loss_interval.unwrap());
        let covered = share(intervals().map(|[low, high]| (low..=high).contains(&model.ratio)));
        let accused = share(found.iter().map(|summary| !summary.suspects.is_empty() || summary.paths.len() > 3));
        println!("{model:?}: {covered} covered, {accused} accused");
        assert!(covered >= 0.935 && accused <= 0.015, "{model:?}: {covered} covered, {accused} accused");
    }
}

#[test]
fn independent_loss_gets_little_more_than_the_binomial_interval() {
    let paths = (0..50).flat_map(|seed| locate(seed, [independent(0.01); 3]).paths);
    let widths: Vec<_> = paths.map(|path| path.loss_interval.map(|[low, high]| high - low).unwrap()).collect();
    let binomial = 2.0 * 1.96 * (0.01 * 0.99 / 28_000.0_f64).sqrt();
    assert!(widths.iter().sum::<f64>() / (widths.len() as f64) < 1.3 * binomial);
}

#[test]
fn the_path_that_is_worse_than_the_others_is_suspected() {
    let clean = independent(0.0);
    for (links, suspects, best) in [
        ([independent(0.001), independent(0.01), independent(0.001)], vec![hop(3)], PathState::Background),
        ([independent(0.02), clean, independent(0.002)], vec![hop(2), hop(4)], PathState::Clean),
        ([independent(0.05), independent(0.001), independent(0.01)], vec![hop(2), hop(4)], PathState::Background),
        ([clean, clean, bursty(0.02, 10.0, 1.0)], vec![hop(4)], PathState::Clean),
        (
            [bursty(0.005, 8.0, 0.5), bursty(0.005, 8.0, 0.5), bursty(0.05, 8.0, 0.5)],
            vec![hop(4)],
            PathState::Background,
        ),
    ] {
        for seed in 0..20 {
            let found = locate(seed, links);
            let got = (found.finding, &found.suspects, found.paths[2].state);
            assert_eq!(got, (Some(Finding::Hops), &suspects, best), "seed {seed}: {found:?}");
        }
    }
    assert_eq!(locate(0, [independent(0.01); 3]).finding, Some(Finding::AllPaths));
    assert_eq!(locate(0, [clean; 3]).finding, Some(Finding::Clean));
}

#[test]
fn a_member_of_a_lag_is_a_group_of_ports_and_a_silent_router_is_no_other() {
    let links = [independent(0.001), independent(0.02), independent(0.001)];
    for seed in 0..20 {
        let found = locate_with(seed, 84_000, [Some(2); 3], links, |_, _| ());
        assert_eq!((found.finding, found.paths.len()), (Some(Finding::Member), 2), "seed {seed}");
        assert_eq!(found.paths[0].local_ports, [40_001, 40_004, 40_007, 40_010]);
    }
    let found = locate_with(0, 84_000, [Some(2), None, Some(2)], links, |_, _| ());
    assert_eq!((found.finding, found.paths[0].hops[1], found.suspects), (Some(Finding::BetweenHops), None, vec![]));
}

#[test]
fn one_lost_packet_clears_no_other_path() {
    let lose_one = |port, flow: &mut FlowResult| flow.lost.path = u64::from(port == 0);
    let found = locate_with(0, 1200, ECMP, [independent(0.0); 3], lose_one);
    assert_eq!((found.finding, found.suspects), (Some(Finding::TooFewPackets), vec![]));
    assert!(found.needs_times_longer > Some(3.0));
}

#[test]
fn unattributed_loss_clears_no_path() {
    let doubt = |port: usize, flow: &mut FlowResult| {
        if port % 3 != 1 {
            flow.lost.unattributed = std::mem::take(&mut flow.lost.path);
        }
    };
    let found = locate_with(0, 84_000, ECMP, [independent(0.01); 3], doubt);
    assert_eq!((found.finding, found.suspects), (Some(Finding::Hosts), vec![]));
    assert!(found.paths.iter().all(|path| path.loss_interval.unwrap()[1] > 0.009), "{:?}", found.paths);
}

#[test]
fn a_load_that_was_interrupted_at_once_shows_nothing() {
    let found = locate_with(0, 1200, ECMP, [independent(0.0); 3], |_, flow| *flow = FlowResult::default());
    assert_eq!((found.finding, found.paths[0].loss_ratio), (Some(Finding::TooFewPackets), None));
}

fn search(seed: u64, model: Model) -> search::Found {
    let (top, limit) = (Rate::WireBps(100e6), Limit::TimeNs(2 * SECOND));
    let plan = search::Plan { sizes: vec![1472], top, loss_ratio: None, limit, rest_ns: 0 };
    let (mut search, mut rng) = (Search::new(common(), plan).unwrap().holding_the_top(), Rng::with_seed(seed));
    while let Some(Step::Udp(spec)) = search.next() {
        let lost = model.lose(spec.expected_packets().unwrap(), &mut rng);
        let flow = report(&spec, &lost, search.interval_ns(&spec), &mut search);
        absorb(&spec, vec![flow], &mut search);
    }
    search.summary().results.remove(0)
}

#[test]
fn searchs_interval_covers_the_background_and_bursts_set_no_capacity() {
    for model in MODELS {
        let found: Vec<_> = (0..200).map(|seed| search(seed, model)).collect();
        let intervals = || found.iter().filter_map(|found| found.background_loss_interval);
        let covered = share(intervals().map(|[low, high]| (low..=high).contains(&model.ratio)));
        let given = intervals().count();
        let limited = share(found.iter().map(|found| found.capacity_limited_by == Some(LimitedBy::Path)));
        let outcome = format!("{model:?}: {given} given, {covered} covered, {limited} with a capacity");
        println!("{outcome}");
        assert!(given >= 100 && covered >= 0.92 && limited <= 0.02, "{outcome}");
    }
}
