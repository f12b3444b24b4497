//! Groups ports into paths, and tells the paths that are significantly worse from the rest.

use std::collections::BTreeMap;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::experiment::Estimate;
use crate::experiment::loss::{LossCount, LossTimes};
use crate::measure::ledger::Lost;
use crate::named::named;
use crate::results::result::{FlowResult, SenderResult, SubflowResult};
use crate::trial::{Hops, PortRoute, Reach};

/// Paths are told apart if chance would set them so far apart less often than this.
const PATHS_SIGNIFICANCE: f64 = 0.01;
/// The same for ports with the same hops, where only the loss says that there are several paths.
const MEMBERS_SIGNIFICANCE: f64 = 1e-3;
/// Fewer bursts than this may all have been small ones.
const FEW_BURSTS: f64 = 10.0;

named! {
    /// From the worst to the best.
    #[derive(PartialOrd, Ord)]
    PathState {
        /// No packet got through, in some twenty tries from each port.
        Dead = "dead",
        Lossy = "lossy",
        /// It could not be shown to be better than the lossy paths, or it has loss that is `unattributed`.
        Undecided = "undecided",
        /// It loses packets, but no more than the best path, and significantly fewer than every lossy one.
        Background = "background",
        Clean = "clean",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Path {
    pub state: PathState,
    /// `null` is a router that never answered.
    pub hops: Hops,
    pub local_ports: Vec<u16>,
    /// The packets that left the sender, and those of them that the path lost or damaged. A dead path gets no load.
    pub sent: u64,
    pub lost: u64,
    /// Lost packets that may be the path's or a host's.
    #[serde(default)]
    pub unattributed: u64,
    pub loss_ratio: Option<f64>,
    /// With 95% confidence. The upper end takes the `unattributed` packets for the path's.
    pub loss_interval: Option<[f64; 2]>,
    /// The median of its ports' median delays. An error of the clocks is the same for all paths.
    pub delay_ns: Option<Estimate>,
}

impl Path {
    pub fn is_bad(&self) -> bool {
        self.state <= PathState::Lossy
    }

    /// Whether it is shown to be better than every bad path, which clears its hops.
    pub fn is_good(&self) -> bool {
        self.state >= PathState::Background
    }
}

/// A port that had load.
#[derive(Clone, Copy)]
pub struct Port<'a> {
    pub route: &'a PortRoute,
    pub flow: &'a FlowResult,
    pub times: &'a LossTimes,
}

/// Ports that are taken for one path.
type Group<'a> = Vec<Port<'a>>;

fn unattributed(ports: &[Port<'_>]) -> u64 {
    ports.iter().map(|port| port.flow.lost.unattributed).fold(0, u64::saturating_add)
}

/// The loss that is proven to be the path's.
fn least_loss(ports: &[Port<'_>]) -> LossCount {
    let mut times = LossTimes::default();
    ports.iter().for_each(|port| times.merge(port.times));
    LossCount::of(ports.iter().map(|port| port.flow), &times)
}

/// The most that the path can have lost.
fn most_loss(ports: &[Port<'_>]) -> LossCount {
    least_loss(ports).with_more_lost(unattributed(ports))
}

/// Sorts the groups, the worst first. Returns how many of them are worse than the rest by more than chance allows,
/// whichever had been picked.
fn count_worse(groups: &mut [Group<'_>], significance: f64) -> Option<usize> {
    groups.sort_by_cached_key(|ports| std::cmp::Reverse(least_loss(ports).ratio().to_bits()));
    let all = groups.len();
    let significant_split = |worse: usize| {
        let (above, below) = (least_loss(&groups[..worse].concat()), most_loss(&groups[worse..].concat()));
        let ln_ways_to_pick: f64 = (0..worse).map(|taken| ((all - taken) as f64 / (taken + 1) as f64).ln()).sum();
        let needed = ln_ways_to_pick + ((all - 1) as f64 / significance).ln();
        // Each split has its own estimate of the dispersion, whose noise must not choose among them.
        (above.evidence_of_exceeding(&below) > needed).then(|| (above.log_likelihood_ratio(&below), worse))
    };
    (1..all).filter_map(significant_split).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, worse)| worse)
}

/// Splits ports with the same hops where their loss differs, as it does among the members of a LAG.
fn members(ports: Group<'_>) -> Vec<Group<'_>> {
    let mut singles: Vec<_> = ports.iter().map(|port| vec![*port]).collect();
    match count_worse(&mut singles, MEMBERS_SIGNIFICANCE) {
        Some(worse) => [members(singles[..worse].concat()), members(singles[worse..].concat())].concat(),
        None => vec![ports],
    }
}

/// Sorts the groups, the worst first, and returns how many are significantly worse than the best ones.
fn count_lossy(groups: &mut [Group<'_>]) -> usize {
    count_worse(groups, PATHS_SIGNIFICANCE).map_or(0, |worse| worse + count_lossy(&mut groups[worse..]))
}

/// A path that met few bursts or none may meet larger ones, so it takes the `greatest_dispersion` of all paths.
fn loaded_path(ports: &[Port<'_>], greatest_dispersion: f64) -> Path {
    let (least, most) = (least_loss(ports), most_loss(ports));
    let dispersion = if least.bursts() < FEW_BURSTS { greatest_dispersion } else { least.dispersion() };
    let mut local_ports: Vec<_> = ports.iter().map(|port| port.route.local_port).collect();
    local_ports.sort_unstable();
    let has_load = least.sent > 0;
    Path {
        state: PathState::Undecided,
        hops: ports[0].route.hops.clone(),
        local_ports,
        sent: least.sent,
        lost: least.lost,
        unattributed: unattributed(ports),
        loss_ratio: has_load.then(|| least.ratio()),
        loss_interval: has_load.then(|| [least.interval_with(dispersion)[0], most.interval_with(dispersion)[1]]),
        delay_ns: Estimate::of(ports.iter().filter_map(|port| Some(port.flow.delay_ns?.stats.p50 as f64))),
    }
}

fn dead_path(routes: Vec<&PortRoute>) -> Path {
    Path {
        state: PathState::Dead,
        hops: routes[0].hops.clone(),
        local_ports: routes.iter().map(|route| route.local_port).collect(),
        sent: 0,
        lost: 0,
        unattributed: 0,
        loss_ratio: Some(1.0),
        loss_interval: None,
        delay_ns: None,
    }
}

fn by_hops<T: Copy>(all: &[T], hops: impl Fn(T) -> Hops) -> impl Iterator<Item = Vec<T>> {
    let mut groups = BTreeMap::<Hops, Vec<T>>::new();
    all.iter().for_each(|one| groups.entry(hops(*one)).or_default().push(*one));
    groups.into_values()
}

fn least_bad_ratio(paths: &[Path]) -> Option<f64> {
    paths.iter().filter(|path| path.is_bad()).filter_map(|path| path.loss_ratio).reduce(f64::min)
}

/// The state of a path that is no worse than the best. `bad_ratio` is the least loss of those that are worse.
fn state_among_best(path: &Path, bad_ratio: Option<f64>, has_any_lost: bool) -> PathState {
    let Some([_, most]) = path.loss_interval else { return PathState::Undecided };
    match bad_ratio {
        Some(bad_ratio) if most >= bad_ratio => PathState::Undecided,
        Some(_) if path.lost > 0 || path.unattributed > 0 => PathState::Background,
        Some(_) => PathState::Clean,
        None if path.lost > 0 => PathState::Lossy,
        None if has_any_lost || path.unattributed > 0 => PathState::Undecided,
        None => PathState::Clean,
    }
}

/// The paths of the ports that had load and of those that are dead, the worst first.
pub fn group(loaded: &[Port<'_>], dead: &[&PortRoute]) -> Vec<Path> {
    let mut groups: Vec<_> = by_hops(loaded, |port| port.route.hops.clone()).flat_map(members).collect();
    let lossy = count_lossy(&mut groups);
    let greatest_dispersion = groups.iter().map(|ports| least_loss(ports).dispersion()).fold(1.0, f64::max);
    let mut measured = groups.iter().map(|ports| loaded_path(ports, greatest_dispersion));

    let mut paths: Vec<_> = by_hops(dead, |route| route.hops.clone()).map(dead_path).collect();
    paths.extend(measured.by_ref().take(lossy).map(|path| Path { state: PathState::Lossy, ..path }));
    let bad_ratio = least_bad_ratio(&paths);
    let has_any_lost = least_loss(loaded).lost > 0;
    paths.extend(measured.map(|path| Path { state: state_among_best(&path, bad_ratio, has_any_lost), ..path }));
    paths.sort_by_key(|path| path.state);
    paths
}

/// The same for the ports of one spread flow, whose routes weren't traced. A sub-flow has no ledger of its own, so up to
/// `in_doubt` of each one's losses may be a host's.
pub fn of_subflows(flow: &FlowResult, in_doubt: u64) -> Vec<Path> {
    let as_port = |subflow: &SubflowResult| {
        let route = PortRoute { local_port: subflow.local_port, reach: Reach::BothWays, hops: Hops::new() };
        let mut lost = Lost { total: subflow.lost, path: subflow.lost, ..Lost::default() };
        lost.doubt(in_doubt);
        let sender = SenderResult { packets: subflow.sent, ..SenderResult::default() };
        (route, FlowResult { sender, lost, ..FlowResult::default() })
    };
    let (ports, times) = (Vec::from_iter(flow.subflows.iter().map(as_port)), LossTimes::default());
    group(&Vec::from_iter(ports.iter().map(|(route, flow)| Port { route, flow, times: &times })), &[])
}

/// Empty unless a good path clears some hops, since there is otherwise nothing to single one out by.
pub fn suspects(paths: &[Path]) -> Vec<IpAddr> {
    let good: Vec<_> = paths.iter().filter(|path| path.is_good()).collect();
    let mut suspects = Vec::new();
    if good.is_empty() {
        return suspects;
    }
    for hop in paths.iter().filter(|path| path.is_bad()).flat_map(|path| path.hops.iter().flatten()) {
        if !good.iter().any(|path| path.hops.contains(&Some(*hop))) && !suspects.contains(hop) {
            suspects.push(*hop);
        }
    }
    suspects
}

/// How much longer the load must be to decide every path, with a margin of two. `None` if more packets won't help.
pub fn times_longer(paths: &[Path]) -> Option<f64> {
    let bad_ratio = least_bad_ratio(paths)?;
    let undecided = paths.iter().filter(|path| path.state == PathState::Undecided && path.unattributed == 0);
    let times = undecided.filter_map(|path| Some(path.loss_interval?[1] / bad_ratio)).reduce(f64::max)?;
    Some((2.0 * times.max(1.0)).ceil())
}
