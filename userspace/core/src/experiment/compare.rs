//! The same packets through each way of sending and receiving them.
//!
//! Each contender runs flat out, for its rate and cost, and then paced at a rate that all can keep, for its delay.
//! Rounds are interleaved and each starts with another contender, so a machine's drift favours none.

use std::collections::VecDeque;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::background::Floor;
use super::loss::LossCount;
use super::trend::{self, Intervals, dropped_by_hosts};
use super::{Common, Estimate, Experiment, LimitedBy, Step, harmed_on_path, median, tester_limit};
use crate::findings::{Failure, Result};
use crate::results::record::Interval;
use crate::results::result::{EndSetup, FlowResult, TrialResult};
use crate::time::MILLISECOND;
use crate::trial::{Capture, EndChoice, Engine, FlowSpec, Limit, Mode, Pattern, SocketMode, XdpMode};
use crate::units::Rate;

/// The paced trials' share of the slowest contender's highest rate.
const PACED_SHARE: f64 = 0.5;
const ENTRANTS: [Candidate; 8] = [
    Candidate { mode: Mode::Plain, capture: None },
    Candidate { mode: Mode::Batched, capture: None },
    Candidate { mode: Mode::Offload, capture: None },
    Candidate { mode: Mode::Generic, capture: Some(Capture::Full) },
    Candidate { mode: Mode::Generic, capture: Some(Capture::Head) },
    Candidate { mode: Mode::Native, capture: Some(Capture::Full) },
    Candidate { mode: Mode::Native, capture: Some(Capture::Head) },
    Candidate { mode: Mode::ZeroCopy, capture: Some(Capture::Full) },
];

/// A contender before it has run. Only whole frames pass through an AF_XDP socket, so heads contend apart.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Candidate {
    mode: Mode,
    /// `None` leaves it to the user's settings.
    capture: Option<Capture>,
}

pub(super) fn choice(mode: Mode) -> EndChoice {
    let (xdp_mode, socket_mode) = match mode {
        Mode::Plain => (None, Some(SocketMode::Plain)),
        Mode::Batched => (None, Some(SocketMode::Batched)),
        Mode::Offload => (None, Some(SocketMode::Offload)),
        Mode::Generic | Mode::Copy => (Some(XdpMode::Generic), None),
        Mode::Native => (Some(XdpMode::Native), None),
        Mode::ZeroCopy => (Some(XdpMode::ZeroCopy), None),
    };
    EndChoice { engine: Some(mode.engine()), xdp_mode, socket_mode }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct TestCase {
    candidate: Candidate,
    payload_bytes: u32,
    paced: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Contender {
    pub payload_bytes: u32,
    pub engine: Engine,
    pub mode: Mode,
    pub capture: Option<Capture>,
    /// At the top rate.
    pub wire_bps: Option<Estimate>,
    pub limited_by: Option<LimitedBy>,
    pub loss_ratio: Option<Estimate>,
    pub sender_cpu_ns_per_packet: Option<Estimate>,
    pub receiver_cpu_ns_per_packet: Option<Estimate>,
    /// At `paced_wire_bps`, which is the same for all contenders.
    pub paced_wire_bps: Option<f64>,
    pub paced_loss_ratio: Option<Estimate>,
    /// The path's loss, if it was the same at the top rate and the paced one.
    #[serde(default)]
    pub background_loss_ratio: Option<f64>,
    pub delay_p50_ns: Option<Estimate>,
    pub delay_p99_ns: Option<Estimate>,
    pub jitter_ns: Option<Estimate>,
    /// Its GSO batches crossed the path whole, which no wire allows, so it wins nothing.
    #[serde(default)]
    pub uncut_batches: bool,
}

/// The best of each engine on one measure.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    pub payload_bytes: u32,
    pub measure: String,
    /// `None` where the confidence intervals overlap.
    pub winner: Option<Engine>,
    pub xdp_mode: Mode,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xdp_capture: Option<Capture>,
    pub kernel_mode: Mode,
    pub xdp_over_kernel: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Unavailable {
    pub payload_bytes: u32,
    pub mode: Mode,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capture: Option<Capture>,
    pub reason: String,
    pub remedy: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub contenders: Vec<Contender>,
    pub outcomes: Vec<Outcome>,
    pub unavailable: Vec<Unavailable>,
}

/// A finished trial.
struct Done {
    case: TestCase,
    flow: FlowResult,
    loss: LossCount,
    limited_by: LimitedBy,
}

pub struct Compare {
    common: Common,
    sizes: Vec<u32>,
    top: Rate,
    limit: Limit,
    cases: VecDeque<TestCase>,
    done: Vec<Done>,
    intervals: Intervals,
    unavailable: Vec<Unavailable>,
}

impl Compare {
    /// An engine, mode or capture named in the settings narrows the field.
    pub fn new(mut common: Common, sizes: Vec<u32>, top: Rate, limit: Limit, repeats: usize) -> Result<Self> {
        // Every contender gets the same cores.
        common.settings.spread = common.settings.spread.or(Some(1));
        common.settings.skips_port_counts = true;
        for &size in &sizes {
            common.path.check_size(size)?;
            common.flow(size, common.path.paced(top, size)?, limit).validate()?;
        }
        let wish = common.settings.receiver;
        let wished_capture = common.settings.capture.or(common.settings.verify.then_some(Capture::Full));
        let is_wanted = |candidate: &Candidate| {
            let own = choice(candidate.mode);
            // Zero-copy has no contender for heads, and takes them only when asked to.
            let capture = candidate.capture.filter(|_| candidate.mode != Mode::ZeroCopy);
            wish.engine.is_none_or(|engine| engine == candidate.mode.engine())
                && wish.xdp_mode.zip(own.xdp_mode).is_none_or(|(a, b)| a == b)
                && wish.socket_mode.zip(own.socket_mode).is_none_or(|(a, b)| a == b)
                && wished_capture.zip(capture).is_none_or(|(a, b)| a == b)
        };
        let mut candidates: Vec<_> = ENTRANTS.into_iter().filter(is_wanted).collect();
        let mut cases = VecDeque::new();
        // The paced rate is known only after the first round, so paced cases run one round behind.
        for round in 0..=repeats {
            for &candidate in &candidates {
                let kinds = [(round < repeats).then_some(false), (round > 0).then_some(true)];
                cases.extend(sizes.iter().flat_map(|&payload_bytes| {
                    kinds.into_iter().flatten().map(move |paced| TestCase { candidate, payload_bytes, paced })
                }));
            }
            candidates.rotate_left(1);
        }
        Ok(Self {
            common,
            sizes,
            top,
            limit,
            cases,
            done: Vec::new(),
            intervals: Intervals::default(),
            unavailable: Vec::new(),
        })
    }

    fn results(&self, case: TestCase) -> impl Iterator<Item = &Done> {
        self.done.iter().filter(move |done| done.case == case)
    }

    fn paced_bps(&self, payload_bytes: u32) -> Option<f64> {
        let first_rate = |candidate| {
            self.results(TestCase { candidate, payload_bytes, paced: false }).next()?.flow.receiver.wire_bps
        };
        ENTRANTS.into_iter().filter_map(first_rate).min_by(f64::total_cmp).map(|bps| bps * PACED_SHARE)
    }

    fn flow(&self, case: TestCase) -> FlowSpec {
        let rate = self.paced_bps(case.payload_bytes).filter(|_| case.paced).map_or(self.top, Rate::WireBps);
        let mut flow = self.common.flow(
            case.payload_bytes,
            self.common.path.paced(rate, case.payload_bytes).unwrap_or(Pattern::Max),
            self.limit,
        );
        flow.settings.sender = choice(case.candidate.mode);
        flow.settings.receiver = choice(case.candidate.mode);
        flow.settings.capture = flow.settings.capture.or(case.candidate.capture);
        // Flat out, loss is usual, and most of the time would go on waiting for it.
        let delays = self
            .done
            .iter()
            .filter_map(|done| done.flow.delay_ns)
            .map(|delay| delay.stats.max.clamp(0, 10_000 * MILLISECOND));
        flow.settings.wait_ns = flow
            .settings
            .wait_ns
            .or(delays.max().map(|ns| 2 * ns.max(self.common.path.round_trip_ns) + 200 * MILLISECOND));
        flow
    }

    fn contender(&self, candidate: Candidate, payload_bytes: u32) -> Option<Contender> {
        let results = |paced| self.results(TestCase { candidate, payload_bytes, paced });
        let estimate =
            |paced, of: fn(&FlowResult) -> Option<f64>| Estimate::of(results(paced).filter_map(|done| of(&done.flow)));
        let loss = |paced| results(paced).map(|done| &done.loss).sum::<LossCount>();
        let rate_and_loss = |paced| Some((estimate(paced, |flow| flow.sender.wire_bps)?.median, loss(paced)));
        let losses: Vec<_> = [true, false].into_iter().filter_map(rate_and_loss).collect();
        let background = Floor::of(losses.iter().map(|(bps, loss)| (*bps, loss))).background();
        let limits = || {
            results(false).map(|done| match done.limited_by {
                LimitedBy::Path if background.is_some() && !has_queued(&done.flow) => LimitedBy::RandomLoss,
                limit => limit,
            })
        };
        Some(Contender {
            payload_bytes,
            engine: candidate.mode.engine(),
            mode: candidate.mode,
            capture: results(false).next()?.flow.receiver.setup.as_ref().and_then(|setup| setup.capture),
            wire_bps: estimate(false, |flow| flow.receiver.wire_bps),
            limited_by: limits().max_by_key(|limit| limits().filter(|other| other == limit).count()),
            loss_ratio: estimate(false, |flow| flow.loss_ratio),
            sender_cpu_ns_per_packet: estimate(false, |flow| flow.sender.usage.cpu_ns_per_packet),
            receiver_cpu_ns_per_packet: estimate(false, |flow| flow.receiver.usage.cpu_ns_per_packet),
            paced_wire_bps: median(results(true).filter_map(|done| done.flow.sender.requested_wire_bps)),
            paced_loss_ratio: estimate(true, |flow| flow.loss_ratio),
            background_loss_ratio: background.map(|loss| loss.ratio()),
            delay_p50_ns: estimate(true, |flow| flow.delay_ns.map(|delay| delay.stats.p50 as f64)),
            delay_p99_ns: estimate(true, |flow| flow.delay_ns.map(|delay| delay.stats.p99 as f64)),
            jitter_ns: estimate(true, |flow| flow.jitter_rfc3550_ns),
            uncut_batches: results(false)
                .filter_map(|done| done.flow.sender.setup.as_ref())
                .any(EndSetup::sends_uncut_batches),
        })
    }
}

/// Whether the packets that arrived did so a tenth more slowly than they left.
fn has_queued(flow: &FlowResult) -> bool {
    flow.sender.span_ns.zip(flow.receiver.span_ns).is_some_and(|(sending, receiving)| sending < receiving / 10 * 9)
}

fn total_cpu(contender: &Contender) -> Option<Estimate> {
    // Spinning is in the cost too, unless the sender was the limit or the receiver couldn't keep up.
    contender.limited_by.filter(|limit| matches!(limit, LimitedBy::Sender | LimitedBy::Receiver))?;
    let (a, b) = contender.sender_cpu_ns_per_packet.zip(contender.receiver_cpu_ns_per_packet)?;
    Some(Estimate { median: a.median + b.median, low: a.low + b.low, high: a.high + b.high, ..a })
}

type Measure = (&'static str, fn(&Contender) -> Option<Estimate>, bool);

/// Each with whether more is better.
const MEASURES: [Measure; 4] = [
    ("rate", |contender| contender.wire_bps, true),
    ("cpu", total_cpu, false),
    ("delay", |contender| contender.delay_p50_ns, false),
    ("jitter", |contender| contender.jitter_ns, false),
];

fn outcome(contenders: &[Contender], payload_bytes: u32, (measure, of, more_is_better): Measure) -> Option<Outcome> {
    let field = |engine| {
        contenders
            .iter()
            .filter(move |contender| (contender.payload_bytes, contender.engine) == (payload_bytes, engine))
            .filter(|contender| !contender.uncut_batches)
            .filter_map(move |contender| Some((contender, of(contender)?)))
    };
    let merit = |entry: &(&Contender, Estimate)| if more_is_better { entry.1.median } else { -entry.1.median };
    let best = |engine| field(engine).max_by(|a, b| merit(a).total_cmp(&merit(b)));
    let ((best_xdp, xdp), (best_kernel, kernel)) = best(Engine::Xdp).zip(best(Engine::Kernel))?;
    let ratio = Some(xdp.median / kernel.median).filter(|ratio| ratio.is_finite() && *ratio > 0.0)?;
    let (leader, lead, other) = match (ratio > 1.0) == more_is_better {
        true => (Engine::Xdp, xdp, Engine::Kernel),
        false => (Engine::Kernel, kernel, Engine::Xdp),
    };
    // Any of the other engine's modes may be its true best. Three repeats is the least that makes an interval worth
    // the name, and under 1% is no win.
    let is_beaten = |rival: Estimate| if more_is_better { lead.low > rival.high } else { lead.high < rival.low };
    let is_clear = field(other).all(|(_, rival)| is_beaten(rival))
        && xdp.confidence.min(kernel.confidence) > 0.7
        && (ratio - 1.0).abs() > 0.01;
    // A rate that the path or the user set is no engine's doing.
    let is_own_rate = |one: &Contender| {
        matches!(one.limited_by, Some(LimitedBy::Sender | LimitedBy::Receiver | LimitedBy::RandomLoss))
    };
    let is_contest = !more_is_better || is_own_rate(best_xdp) || is_own_rate(best_kernel);
    let winner = (is_clear && is_contest).then_some(leader);
    Some(Outcome {
        payload_bytes,
        measure: measure.into(),
        winner,
        xdp_mode: best_xdp.mode,
        xdp_capture: best_xdp.capture,
        kernel_mode: best_kernel.mode,
        xdp_over_kernel: ratio,
    })
}

impl Experiment for Compare {
    type Summary = Summary;

    fn next(&mut self) -> Option<Step> {
        self.cases.front().map(|case| Step::Udp(self.flow(*case)))
    }

    fn interval_ns(&self, flow: &FlowSpec) -> i64 {
        trend::interval_ns(flow)
    }

    fn interval(&mut self, interval: &Interval) {
        self.intervals.add(interval);
    }

    fn absorb(&mut self, trial: &TrialResult) {
        let (Some(case), Some(flow)) = (self.cases.pop_front(), trial.flows.first()) else { return };
        let unhindered = if self.top == Rate::Max { LimitedBy::Sender } else { LimitedBy::Request };
        // Loss limits a rate only if it is over 1%, and then its greatest part does.
        let least_limiting = dropped_by_hosts(flow).max(flow.sender.packets / 100);
        let parts = [(harmed_on_path(flow), LimitedBy::Path), (flow.lost.unattributed, LimitedBy::Unknown)];
        let greatest = parts.into_iter().filter(|part| part.0 > least_limiting).max_by_key(|part| part.0);
        let by_loss = greatest.map(|(_, limit)| limit);
        let by_host = tester_limit(trial, flow).filter(|limit| *limit != LimitedBy::Unknown);
        let by_queue = has_queued(flow).then_some(LimitedBy::Path);
        let limited_by = by_loss.or(by_host).or(by_queue).unwrap_or(unhindered);
        let (_, loss) = self.intervals.take(flow);
        self.done.push(Done { case, flow: flow.clone(), loss, limited_by });
    }

    fn do_without(&mut self, why: &Failure) -> bool {
        let Some(&TestCase { candidate, payload_bytes, .. }) = self.cases.front() else { return false };
        self.cases.retain(|case| (case.candidate, case.payload_bytes) != (candidate, payload_bytes));
        self.unavailable.push(Unavailable {
            payload_bytes,
            mode: candidate.mode,
            capture: candidate.capture,
            reason: why.message.clone(),
            remedy: why.hint.clone(),
        });
        !(self.cases.is_empty() && self.done.is_empty())
    }

    fn time_left_ns(&self) -> i64 {
        self.cases.front().map_or(0, |case| {
            (self.common.expected_ns(&self.flow(*case)) + 100 * MILLISECOND).saturating_mul(self.cases.len() as i64)
        })
    }

    fn summary(&self) -> Summary {
        let contenders: Vec<_> = self
            .sizes
            .iter()
            .flat_map(|size| ENTRANTS.into_iter().filter_map(|candidate| self.contender(candidate, *size)))
            .collect();
        let outcomes = self
            .sizes
            .iter()
            .flat_map(|size| MEASURES.into_iter().filter_map(|measure| outcome(&contenders, *size, measure)))
            .collect();
        Summary { contenders, outcomes, unavailable: self.unavailable.clone() }
    }
}
