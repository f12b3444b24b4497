//! What limits a transfer: a short series over sizes and both directions, one traced trial for its timing, and then
//! a wider spread wherever a host was the limit.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::line::fit;
use super::loss::LossCount;
use super::trend::{self, Intervals, Trend};
use super::{Common, Experiment, Step, measured, stalled, wider_spread};
use crate::experiment::bottleneck::{Bottleneck, Confidence, Diagnosis, Discarded, SLIGHT_LOSS};
use crate::experiment::bottleneck::{ceilings, diagnose, is_mostly_unattributed};
use crate::findings::{Failure, Result};
use crate::host::HostRecord;
use crate::measure::pauses::{Pauses, Timing};
use crate::results::record::{Interval, TraceRow};
use crate::results::result::{FlowResult, TrialResult, per_second};
use crate::show;
use crate::trial::{Direction, FlowSpec, Limit, Pattern};
use crate::units::Rate;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Point {
    pub direction: Direction,
    pub payload_bytes: u32,
    pub frame_bytes: Option<u32>,
    pub wire_bps: Option<f64>,
    /// The rate that the path settled at, where a policer's bucket let more through at first.
    #[serde(default)]
    pub sustained_wire_bps: Option<f64>,
    pub packets_per_second: Option<f64>,
    pub loss_ratio: Option<f64>,
    /// The share that the path loses in this direction at any rate.
    #[serde(default)]
    pub background_loss_ratio: Option<f64>,
    /// The slower of the two ports, and each end's slot.
    pub ethernet_bps: Option<f64>,
    pub sender_pcie_bps: Option<f64>,
    pub receiver_pcie_bps: Option<f64>,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
}

/// The time that the limit takes for each packet, over the sizes that it limited.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cost {
    pub direction: Direction,
    pub bottleneck: Bottleneck,
    /// `None` if the line is below zero there, as it is for a shaper that doesn't count each frame's whole overhead.
    pub ns_per_packet: Option<f64>,
    pub ns_per_byte: Option<f64>,
    /// The ends of their 95% confidence intervals, which need three sizes. One that reaches zero shows no such cost.
    #[serde(default)]
    pub ns_per_packet_interval: Option<[f64; 2]>,
    #[serde(default)]
    pub ns_per_byte_interval: Option<[f64; 2]>,
}

/// The diagnosis is that of the first direction at the main size.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    #[serde(flatten)]
    pub diagnosis: Option<Diagnosis>,
    pub pauses: Option<Pauses>,
    pub costs: Vec<Cost>,
    pub points: Vec<Point>,
}

/// Why a point is run again.
enum Repeat {
    /// To tell a core's limit from the card's. It holds the point's own result.
    WiderSpread(Box<FlowResult>),
    /// To learn where a flat-out flow lost its packets: sockets are counted at the ports only at a set rate. It holds
    /// the point's diagnosis if those packets had arrived.
    Paced(Diagnosis),
}

/// A point that was laid on the path for its loss, which may yet prove to be background loss.
struct LossOnPath {
    point: usize,
    loss: LossCount,
    /// Its diagnosis if the packets that the path lost had arrived.
    otherwise: Diagnosis,
}

/// `flow` as if the packets that the path may have lost had arrived.
fn without_path_loss(flow: &FlowResult) -> FlowResult {
    let mut whole = flow.clone();
    let arrived =
        (flow.receiver.packets + flow.lost.path + flow.lost.unattributed) as f64 / flow.receiver.packets.max(1) as f64;
    whole.receiver.wire_bps = flow.receiver.wire_bps.map(|bps| bps * arrived);
    whole.lost.path = 0;
    whole.lost.unattributed = 0;
    whole
}

/// Makes `found` the `other` diagnosis. Its first line of evidence stays, which says what was measured.
fn take_all_but_ledger(found: &mut Diagnosis, other: &Diagnosis) {
    let ledger = found.evidence.first().cloned();
    *found = other.clone();
    found.evidence.splice(..1, ledger);
}

pub struct Profile {
    common: Common,
    /// The second is the first again, traced, so that tracing can't disturb a rate.
    flows: Vec<FlowSpec>,
    done: usize,
    timing: Timing,
    points: Vec<Point>,
    /// By the number of a flow that repeats a point: that point's number, and why.
    repeats: BTreeMap<usize, (usize, Repeat)>,
    on_path: Vec<LossOnPath>,
    /// The numbers of the slow flows that check a direction for background loss.
    controls: Vec<usize>,
    intervals: Intervals,
}

const TRACED: usize = 1;
/// The share of a flat-out flow's rate that a paced one can keep up.
const PACED_SHARE: f64 = 0.9;
/// A check for background loss lasts this many times as long as a point.
const CONTROL_LENGTHS: u32 = 4;

impl Profile {
    /// The first of `sizes` is the main one. Sizes that a way can't carry are left out of it.
    pub fn new(ways: [Common; 2], sizes: &[u32], rate: Rate, limit: Limit) -> Result<Self> {
        let mut flows = Vec::new();
        for way in &ways {
            for &size in sizes.iter().filter(|size| **size <= way.path.largest_payload) {
                let flow = way.flow(size, way.path.paced(rate, size)?, limit);
                flow.validate()?;
                flows.extend(std::iter::repeat_n(flow, if flows.is_empty() { 2 } else { 1 }));
            }
        }
        // Pauses show in the order of one sub-flow's packets.
        flows.iter_mut().skip(TRACED).take(1).for_each(|flow| flow.settings.spread = None);
        let [common, _] = ways;
        Ok(Self {
            common,
            flows,
            done: 0,
            timing: Timing::default(),
            points: Vec::new(),
            repeats: BTreeMap::new(),
            on_path: Vec::new(),
            controls: Vec::new(),
            intervals: Intervals::default(),
        })
    }

    /// Plans the latest point again at half of the rate that got through, unless its direction has such a check.
    fn plan_control(&mut self, spec: &FlowSpec, carried_pps: Option<f64>) {
        let is_planned = self.controls.iter().any(|number| self.flows[*number].direction == spec.direction);
        let Some(pps) = carried_pps.filter(|_| !is_planned) else { return };
        let limit = match spec.limit {
            Limit::TimeNs(ns) => Limit::TimeNs(ns.saturating_mul(CONTROL_LENGTHS.into())),
            Limit::Count(count) => Limit::Count(count),
        };
        let control = FlowSpec { pattern: Pattern::Paced { gap_ns: 2e9 / pps }, limit, ..spec.clone() };
        if control.validate().is_ok() {
            self.controls.push(self.flows.len());
            self.flows.push(control);
        }
    }

    /// Diagnoses each point that lost no more than `background` as if those packets had arrived.
    fn allow_for_background(&mut self, direction: Direction, background: &LossCount) {
        let share = show::percent(background.ratio());
        for LossOnPath { point, loss, otherwise } in &self.on_path {
            let point = &mut self.points[*point];
            if point.direction != direction {
                continue;
            }
            point.background_loss_ratio = Some(background.ratio());
            if !loss.exceeds(background) {
                take_all_but_ledger(&mut point.diagnosis, otherwise);
            }
            point.diagnosis.evidence.push(format!(
                "The path loses {share} at half the rate too. That is background loss, which limits no rate."
            ));
        }
    }

    /// Plans a repeat of the latest point, if the card was blamed for it, or a CPU for the main one.
    fn plan_wider_spread(&mut self, mut spec: FlowSpec, flow: &FlowResult) {
        let point = self.points.len() - 1;
        let is_in_doubt = match self.points[point].diagnosis.bottleneck {
            Bottleneck::Pcie | Bottleneck::Nic => true,
            Bottleneck::SenderCpu | Bottleneck::ReceiverCpu => point == 0,
            Bottleneck::Link | Bottleneck::Path | Bottleneck::Shaper | Bottleneck::Firewall | Bottleneck::Unknown => {
                false
            }
        };
        spec.settings.spread = wider_spread::next_spread(flow);
        if is_in_doubt && spec.settings.spread.is_some() && spec.validate().is_ok() {
            self.repeats.insert(self.flows.len(), (point, Repeat::WiderSpread(Box::new(flow.clone()))));
            self.flows.push(spec);
        }
    }

    /// Plans the latest point again at a set rate, a little under the one that it was sent at.
    fn plan_paced(&mut self, spec: &FlowSpec, flow: &FlowResult, otherwise: Diagnosis) {
        let Some(pps) = flow.sender.span_ns.and_then(|ns| per_second(flow.sender.packets, ns)) else { return };
        let paced = FlowSpec { pattern: Pattern::Paced { gap_ns: 1e9 / (PACED_SHARE * pps) }, ..spec.clone() };
        if paced.validate().is_ok() {
            self.repeats.insert(self.flows.len(), (self.points.len() - 1, Repeat::Paced(otherwise)));
            self.flows.push(paced);
        }
    }

    /// Takes the place of the loss from a paced repeat, if that lost packets too.
    fn absorb_paced(&mut self, point: usize, mut paced: Diagnosis, flow: &FlowResult) -> bool {
        let is_located = flow.loss_ratio > Some(SLIGHT_LOSS.start) && paced.bottleneck != Bottleneck::Unknown;
        if is_located {
            let found = &mut self.points[point].diagnosis;
            found.evidence.truncate(1);
            found.evidence.push("At a set rate, where the flow is counted at both ports:".into());
            paced.evidence.splice(..0, found.evidence.drain(..));
            *found = paced;
        }
        is_located
    }

    /// Plans a check of whether a point's loss on the path is background loss.
    fn doubt_path(&mut self, on_path: LossOnPath, spec: &FlowSpec, flow: &FlowResult, trend: Trend) {
        if self.points[on_path.point].diagnosis.bottleneck == Bottleneck::Path && flow.lost.path > 0 {
            self.on_path.push(on_path);
            self.plan_control(spec, trend.sustained_pps.or(flow.receiver.packets_per_second));
        }
    }

    /// A diagnosis that a planned trial may yet overturn has at most medium confidence.
    fn points_so_far(&self) -> Vec<Point> {
        let awaits_control = |point: &usize| {
            let mut waiting = self.controls.iter().filter(|number| **number >= self.done);
            waiting.any(|number| self.flows[*number].direction == self.points[*point].direction)
        };
        let repeated = self.repeats.range(self.done..).map(|(_, (point, _))| *point);
        let mut points = self.points.clone();
        for point in repeated.chain(self.on_path.iter().map(|on_path| on_path.point).filter(awaits_control)) {
            let found = &mut points[point].diagnosis;
            found.evidence.push("The trial that would have checked this was not run.".into());
            if found.confidence == Confidence::High {
                found.confidence = Confidence::Medium;
            }
        }
        points
    }

    fn cost(&self, direction: Direction) -> Option<Cost> {
        let points = || {
            self.points
                .iter()
                .filter(|point| point.direction == direction && point.diagnosis.bottleneck != Bottleneck::Unknown)
                // A firewall may drop a share of any rate, and what is left is then no limit.
                .filter(|point| point.diagnosis.bottleneck != Bottleneck::Firewall)
                .filter(|point| !point.loss_ratio.is_some_and(|share| SLIGHT_LOSS.contains(&share)))
        };
        let limited_by = |bottleneck| points().filter(move |point| point.diagnosis.bottleneck == bottleneck);
        let bottleneck = points()
            .map(|point| point.diagnosis.bottleneck)
            .max_by_key(|bottleneck| limited_by(*bottleneck).count())?;
        let times: Vec<_> = limited_by(bottleneck)
            .filter_map(|point| {
                let sustained_share =
                    point.sustained_wire_bps.zip(point.wire_bps).map_or(1.0, |(late, mean)| late / mean);
                Some((f64::from(point.frame_bytes?), 1e9 / (point.packets_per_second? * sustained_share)))
            })
            .collect();
        // Larger packets that take less time fit no cost at all.
        let line =
            fit(&times).filter(|line| line.slope >= 0.0 || line.slope_interval().is_some_and(|ends| ends[1] >= 0.0))?;
        let ns_per_packet = Some(line.intercept).filter(|ns| *ns >= 0.0);
        let without_negative = |[low, high]: [f64; 2]| [low.max(0.0), high];
        Some(Cost {
            direction,
            bottleneck,
            ns_per_packet,
            ns_per_byte: Some(line.slope).filter(|ns| *ns >= 0.0),
            ns_per_packet_interval: ns_per_packet.and(line.intercept_interval()).map(without_negative),
            ns_per_byte_interval: line.slope_interval().map(without_negative),
        })
    }
}

fn describe(pauses: Pauses) -> String {
    let (pause, share) = (show::ns(pauses.pause_ns as f64), show::percent(pauses.share));
    let place = if pauses.at_sender { "The sender" } else { "The arrivals, but not the sender," };
    match pauses.period_ns.zip(pauses.burst_ns).map(|(period, burst)| (show::ns(period as f64), show::ns(burst as f64)))
    {
        Some((period, burst)) => format!("{place} ran in bursts of {burst} with pauses of {pause}, every {period}."),
        None => format!(
            "{place} paused {} for about {pause}, at no regular period: {share} of the time.",
            show::counted(pauses.count as u64, "time")
        ),
    }
}

impl Experiment for Profile {
    type Summary = Summary;

    fn next(&mut self) -> Option<Step> {
        self.flows.get(self.done).cloned().map(if self.done == TRACED { Step::Traced } else { Step::Udp })
    }

    fn trace(&mut self, rows: &[TraceRow]) {
        for row in rows {
            if let TraceRow::Received(_, sent, delay) = *row {
                self.timing.add(sent, sent.wrapping_add(delay));
            }
        }
    }

    fn interval_ns(&self, flow: &FlowSpec) -> i64 {
        trend::interval_ns(flow)
    }

    fn interval(&mut self, interval: &Interval) {
        self.intervals.add(interval);
    }

    fn absorb(&mut self, trial: &TrialResult) {
        let number = self.done;
        self.done += 1;
        let (Some(spec), Some(flow)) = (self.flows.get(number).cloned(), trial.flows.first()) else { return };
        let (trend, loss) = self.intervals.take(flow);
        let loss = loss.without_outage();
        if self.controls.contains(&number) {
            if loss.is_measurable() {
                self.allow_for_background(spec.direction, &loss);
            }
            return;
        }
        if number == TRACED {
            return;
        }
        let unknown = HostRecord::default();
        let mut hosts = [&trial.hosts.near, &trial.hosts.far].map(|host| host.as_ref().unwrap_or(&unknown));
        if spec.direction == Direction::Reverse {
            hosts.reverse();
        }
        let discarded = Discarded::of(trial);
        let mut diagnosis = diagnose(flow, hosts, discarded);
        match self.repeats.remove(&number) {
            Some((point, Repeat::WiderSpread(narrow))) => {
                return wider_spread::revise(&mut self.points[point].diagnosis, &narrow, flow);
            }
            Some((point, Repeat::Paced(otherwise))) => {
                if self.absorb_paced(point, diagnosis, flow) {
                    self.doubt_path(LossOnPath { point, loss, otherwise }, &spec, flow, trend);
                }
                return;
            }
            None => {}
        }
        let [sender_pcie_bps, receiver_pcie_bps] =
            flow.frame_bytes.map_or([None; 2], |frame_bytes| ceilings(frame_bytes, hosts));
        let otherwise = diagnose(&without_path_loss(flow), hosts, discarded);
        if diagnosis.bottleneck == Bottleneck::Path && loss.lost < flow.lost.path && loss.ratio() < SLIGHT_LOSS.start {
            take_all_but_ledger(&mut diagnosis, &otherwise);
            let packets = show::counted(flow.lost.path - loss.lost, "packet");
            diagnosis.evidence.push(format!("The path lost {packets} in one outage, which limits no rate."));
        }
        measured::add_evidence(&mut diagnosis, flow, hosts);
        let was_held_up = stalled::revise(&mut diagnosis, trial, flow, spec.direction);
        let sustained_wire_bps = trend.sustained_below_mean_bps(flow);
        diagnosis.evidence.extend(sustained_wire_bps.map(|bps| {
            format!("The rate fell to {} and stayed there, as when a policer's bucket is empty.", show::bps(bps))
        }));
        self.points.push(Point {
            direction: spec.direction,
            payload_bytes: spec.payload_bytes,
            frame_bytes: flow.frame_bytes,
            wire_bps: flow.receiver.wire_bps,
            packets_per_second: flow.receiver.packets_per_second,
            sustained_wire_bps,
            loss_ratio: flow.loss_ratio,
            background_loss_ratio: None,
            ethernet_bps: hosts.iter().filter_map(|host| host.facts.nic.line_bps()).min_by(f64::total_cmp),
            sender_pcie_bps,
            receiver_pcie_bps,
            diagnosis,
        });
        let point = self.points.len() - 1;
        let is_unplaced =
            self.points[point].diagnosis.bottleneck == Bottleneck::Unknown && is_mostly_unattributed(flow);
        if is_unplaced && spec.pattern == Pattern::Max {
            return self.plan_paced(&spec, flow, otherwise);
        }
        self.doubt_path(LossOnPath { point, loss, otherwise }, &spec, flow, trend);
        if !was_held_up {
            self.plan_wider_spread(spec, flow);
        }
    }

    fn do_without(&mut self, why: &Failure) -> bool {
        let Some((point, repeat)) = self.repeats.get(&self.done) else { return false };
        let untried = if matches!(repeat, Repeat::Paced(_)) { "A set rate" } else { "More queues" };
        self.points[*point].diagnosis.evidence.push(format!("{untried} could not be tried: {}.", why.message));
        self.done += 1;
        true
    }

    fn time_left_ns(&self) -> i64 {
        self.flows.iter().skip(self.done).map(|flow| self.common.expected_ns(flow)).fold(0, i64::saturating_add)
    }

    fn summary(&self) -> Summary {
        let points = self.points_so_far();
        let (mut diagnosis, pauses) = (points.first().map(|point| point.diagnosis.clone()), self.timing.pauses());
        diagnosis.iter_mut().for_each(|diagnosis| diagnosis.evidence.extend(pauses.map(describe)));
        let costs = [self.common.direction, self.common.direction.opposite()]
            .into_iter()
            .filter_map(|direction| self.cost(direction))
            .collect();
        Summary { diagnosis, pauses, costs, points }
    }
}
