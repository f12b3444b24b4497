//! What each experiment found, as text.

use wirepace_core::experiment::{Estimate, LimitedBy, compare, latency, sweep, tcp};
use wirepace_core::judge::Assessment;
use wirepace_core::results::result::{EndSetup, TrialResult, Usage};
use wirepace_core::show::{self, bps, count, percent};
use wirepace_core::trial::{Capture, Engine, Mode};

use super::flow::ns;
use super::histogram;
use super::outcome::Outcome;
use super::table::{indented, or_dash, table};

/// With more sizes than this, histograms are left to the JSON and the result file.
const MOST_SIZES_DRAWN: usize = 12;

pub trait Describe {
    fn describe(&self, trials: &[TrialResult]) -> Vec<String>;
}

fn load(usage: &Usage) -> String {
    let shares = usage.host_user_percent.zip(usage.host_system_percent).zip(usage.host_softirq_percent);
    or_dash(shares, |((user, system), softirq)| format!("{user:.0}/{system:.0}/{softirq:.0}"))
}

impl Describe for sweep::Summary {
    fn describe(&self, _: &[TrialResult]) -> Vec<String> {
        let row = |point: &sweep::Point| {
            vec![
                point.payload_bytes.to_string(),
                point.spacing_ns.map_or("max".into(), show::ns),
                or_dash(point.sent_wire_bps, bps),
                or_dash(point.received_wire_bps, bps),
                or_dash(point.loss_ratio, percent),
                or_dash(point.reorder_ratio, percent),
                or_dash(point.delay_p50_ns, ns),
                load(&point.sender),
                load(&point.receiver),
                or_dash(point.receiver.packets_per_interrupt, |packets| format!("{packets:.1}")),
                point.verdict.to_string(),
            ]
        };
        let headings = [
            "payload",
            "spacing",
            "sent",
            "received",
            "lost",
            "reordered",
            "delay",
            "tx CPU",
            "rx CPU",
            "pkt/irq",
            "verdict",
        ];
        let mut lines = table(&headings, 0, &self.points.iter().map(row).collect::<Vec<_>>());
        lines.extend([
            String::new(),
            "Delay is the one-way median. CPU is each whole host's user/system/softirq, in percent of one core.".into(),
        ]);
        for size in self.points.chunk_by(|a, b| a.payload_bytes == b.payload_bytes) {
            let bytes = size[0].payload_bytes;
            lines.extend(size.iter().find_map(|point| point.background_loss_ratio).map(|share| {
                format!(
                    "{bytes}-byte payloads lose {} at any rate. That is background loss, and no limit.",
                    percent(share)
                )
            }));
            let sustained = size.iter().filter_map(|point| point.sustained_wire_bps).reduce(f64::max);
            lines.extend(sustained.map(|rate| {
                format!("{bytes}-byte payloads settled at {}. Only a policer's bucket let more through.", bps(rate))
            }));
        }
        lines
    }
}

impl Describe for latency::Summary {
    fn describe(&self, trials: &[TrialResult]) -> Vec<String> {
        let mut lines = Vec::new();
        for (point, flow) in self
            .points
            .iter()
            .zip(trials.iter().filter_map(|trial| trial.flows.first()))
            .filter(|_| self.points.len() <= MOST_SIZES_DRAWN)
        {
            lines.push(format!("round trip, {} bytes out and {} back", point.request_bytes, point.reply_bytes));
            lines.extend(indented(histogram::draw(&flow.histograms.delay_ns)).chain([String::new()]));
        }
        let row = |point: &latency::Point| {
            let stats = point.round_trip_ns.map(|stats| [stats.min, stats.p50, stats.p99, stats.max]);
            let times = (0..4).map(move |column| or_dash(stats, |stats| ns(stats[column])));
            let counts = [
                point.request_bytes.to_string(),
                point.reply_bytes.to_string(),
                count(point.requests),
                count(point.lost),
                count(point.too_late),
            ];
            counts.into_iter().chain(times).collect()
        };
        let headings = ["request", "reply", "asked", "lost", "too late", "min", "median", "99%", "max"];
        lines.extend(
            table(&headings, 0, &self.points.iter().map(row).collect::<Vec<_>>()).into_iter().chain([String::new()]),
        );

        let Some(intercept) = self.intercept_ns else {
            return [lines, vec!["A slope needs answers at two sizes or more.".into()]].concat();
        };
        let speed = self.equivalent_bps.map(|speed| format!(", as of one link of {}", bps(speed))).unwrap_or_default();
        lines.push(format!("slope      {}{speed}", slope(self.clear_slope(), self.slope_interval())));
        lines.extend(self.hops_slope_ns_per_byte.map(|hops| {
            let remark = match (self.clear_slope(), self.slope_interval()) {
                (_, Some([_, high])) if hops > high => {
                    ", more than was measured: some hop is faster than listed, or cuts through".into()
                }
                (Some(slope), Some([low, _])) if hops < low => {
                    format!(", which leaves {:.4} to buses and copies", slope - hops)
                }
                _ => String::new(),
            };
            format!("hops       {hops:.4} ns a byte{remark}")
        }));
        let ends = self.intercept_error_ns.map(|error| [intercept - error, intercept + error]);
        lines.push(format!("intercept  {}", with_ends(intercept, ends, show::ns)));
        lines.push(match ends {
            Some(_) => {
                "The line goes through each size's least round trip. Brackets hold 95% confidence intervals.".into()
            }
            None => {
                "The line goes through each size's least round trip. With two sizes, its error is not known.".into()
            }
        });
        lines
    }
}

/// A figure, with the two ends of its confidence interval if it has one.
pub(super) fn with_ends(value: f64, ends: Option<[f64; 2]>, show: fn(f64) -> String) -> String {
    match ends.filter(|[low, high]| high > low) {
        Some([low, high]) => format!("{} ({} to {})", show(value), show(low), show(high)),
        None => show(value),
    }
}

/// `found` is `None` if the slope may be zero.
pub(crate) fn slope(found: Option<f64>, ends: Option<[f64; 2]>) -> String {
    match (found, ends) {
        (Some(slope), Some([low, high])) => format!("{slope:.4} ns a byte ({low:.4} to {high:.4})"),
        (Some(slope), None) => format!("{slope:.4} ns a byte"),
        (None, Some([low, high])) => format!("none found ({low:.4} to {high:.4} ns a byte)"),
        (None, None) => "none found".into(),
    }
}

impl Describe for tcp::Summary {
    fn describe(&self, _: &[TrialResult]) -> Vec<String> {
        let row = |point: &tcp::Point| {
            vec![
                point.window_bytes.map_or("auto".into(), |bytes| count(bytes.into())),
                point.requested_wire_bps.map_or("none".into(), bps),
                or_dash(point.goodput_bps, bps),
                or_dash(point.retransmits, count),
                or_dash(point.delay, |delay| show::ns(delay.round_trip.added_ns as f64)),
                point.limited_by.to_string(),
            ]
        };
        table(
            &["window", "pacing", "goodput", "retransmits", "added delay", "limited by"],
            0,
            &self.points.iter().map(row).collect::<Vec<_>>(),
        )
    }
}

/// The median, and the ends of its interval.
fn spread(estimate: Option<Estimate>, show: fn(f64) -> String) -> String {
    or_dash(estimate, |Estimate { median, low, high, .. }| with_ends(median, Some([low, high]), show))
}

/// AF_XDP's heads are named, since they pass through no socket.
pub(crate) fn contender_name(mode: Mode, capture: Option<Capture>) -> String {
    let is_xdp_heads = mode.engine() == Engine::Xdp && capture == Some(Capture::Head);
    format!("{} {mode}{}", mode.engine(), if is_xdp_heads { " heads" } else { "" })
}

fn outcome_sentence(outcome: &compare::Outcome) -> String {
    let xdp = contender_name(outcome.xdp_mode, outcome.xdp_capture);
    let kernel = contender_name(outcome.kernel_mode, None);
    let verdict = match outcome.winner {
        Some(Engine::Xdp) => "AF_XDP wins",
        Some(Engine::Kernel) => "the kernel wins",
        None => return format!("{:<8}no clear winner between {xdp} and {kernel}", outcome.measure),
    };
    format!("{:<8}{verdict}: {xdp} is {:.2} times {kernel}", outcome.measure, outcome.xdp_over_kernel)
}

impl Describe for compare::Summary {
    fn describe(&self, trials: &[TrialResult]) -> Vec<String> {
        let median = |estimate: Option<Estimate>| or_dash(estimate, |estimate| percent(estimate.median));
        let at_top = |one: &compare::Contender| {
            let limit = or_dash(one.limited_by, |limit| limit.to_string());
            let costs = [one.sender_cpu_ns_per_packet, one.receiver_cpu_ns_per_packet];
            [contender_name(one.mode, one.capture), spread(one.wire_bps, bps), median(one.loss_ratio), limit]
                .into_iter()
                .chain(costs.map(|cost| spread(cost, show::ns)))
                .collect()
        };
        let paced = |one: &compare::Contender| {
            let times = [one.delay_p50_ns, one.delay_p99_ns, one.jitter_ns].map(|time| spread(time, show::ns));
            [contender_name(one.mode, one.capture), median(one.paced_loss_ratio)].into_iter().chain(times).collect()
        };
        let mut lines = Vec::new();
        for field in self.contenders.chunk_by(|a, b| a.payload_bytes == b.payload_bytes) {
            let size = field[0].payload_bytes;
            let pace = or_dash(field[0].paced_wire_bps, bps);
            let tables = [
                table(
                    &["at the top rate", "received", "lost", "limited by", "CPU to send", "CPU to receive"],
                    1,
                    &field.iter().map(at_top).collect::<Vec<_>>(),
                ),
                table(
                    &[&format!("paced at {pace}"), "lost", "median delay", "99% delay", "jitter"],
                    1,
                    &field.iter().map(paced).collect::<Vec<_>>(),
                ),
                self.outcomes.iter().filter(|outcome| outcome.payload_bytes == size).map(outcome_sentence).collect(),
            ];
            lines.push(format!("{size}-byte payloads"));
            lines.extend(
                tables
                    .into_iter()
                    .filter(|table| !table.is_empty())
                    .flat_map(|table| indented(table).chain([String::new()])),
            );
        }
        let mut missing: Vec<_> = self
            .unavailable
            .iter()
            .map(|one| format!("Not run: {}: {}.", contender_name(one.mode, one.capture), one.reason))
            .collect();
        missing.dedup();
        let confidence = self.contenders.iter().find_map(|one| one.wire_bps).map(|rate| {
            format!("Figures are medians, and brackets hold their {:.0}% confidence intervals. CPU is for each packet, with softirq time.", rate.confidence * 100.0)
        });
        let spinning = self.contenders.iter().any(|one| one.limited_by == Some(LimitedBy::Request));
        let spinning = spinning.then(|| {
            "The top rate was set, so CPU includes waiting for it; --rate max finds the real limits and costs.".into()
        });
        let mut senders = trials.iter().flat_map(|trial| &trial.flows).filter_map(|flow| flow.sender.setup.as_ref());
        let uncut = senders.any(EndSetup::sends_uncut_batches).then(|| {
            "Kernel offload is out of the contest: its GSO batches left without being cut into frames, which no wire \
             allows. `ethtool -K PORT tx-udp-segmentation off` has the sender cut them."
                .into()
        });
        lines.into_iter().chain(missing).chain(confidence).chain(spinning).chain(uncut).collect()
    }
}

impl Describe for Assessment {
    fn describe(&self, _: &[TrialResult]) -> Vec<String> {
        Outcome::from(self).lines()
    }
}
