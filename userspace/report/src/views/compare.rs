//! What `compare` found: the engines side by side.

use serde_json::Value;
use wirepace_core::experiment::compare::{Contender, Outcome, Summary};
use wirepace_core::experiment::{Estimate, LimitedBy};
use wirepace_core::results::result::{EndSetup, TrialResult};
use wirepace_core::show::{self, bps, percent};
use wirepace_core::trial::{Capture, Engine, Mode};

use super::view::{View, rows, with_ends};
use crate::plots::chart::{Axis, Chart, Point, Series, Style, Unit};
use crate::plots::source::{Source, distinct};
use crate::text::progress::Progress;
use crate::text::table::{columns, indented, or_dash};

type Figure = fn(&Contender) -> Option<Estimate>;

const CPU: &str = "CPU time a packet";
const FIGURES: [(&str, &str, Unit, Figure); 6] = [
    ("Rate at the top", "Received wire rate", Unit::Bps, |one| one.wire_bps),
    ("CPU to send", CPU, Unit::Ns, |one| one.sender_cpu_ns_per_packet),
    ("CPU to receive", CPU, Unit::Ns, |one| one.receiver_cpu_ns_per_packet),
    ("Median delay, paced", "One-way delay", Unit::Ns, |one| one.delay_p50_ns),
    ("99% delay, paced", "One-way delay", Unit::Ns, |one| one.delay_p99_ns),
    ("Jitter, paced", "Jitter, by RFC 3550", Unit::Ns, |one| one.jitter_ns),
];

impl View for Summary {
    fn progress() -> Option<Progress> {
        Some(Progress { show_setup: false, show_trials: false })
    }

    fn answer(&self) -> Option<String> {
        let size = self.outcomes.first()?.payload_bytes;
        let clause = |(winner, claim): (Option<Engine>, &str)| {
            let won = self.outcomes.iter().filter(|outcome| outcome.payload_bytes == size && outcome.winner == winner);
            let measures: Vec<_> = won.map(|outcome| outcome.measure.replace("cpu", "CPU")).collect();
            let (last, rest) = measures.split_last()?;
            Some(if rest.is_empty() {
                format!("{claim} on {last}")
            } else {
                format!("{claim} on {} and {last}", rest.join(", "))
            })
        };
        let claims = [
            (Some(Engine::Xdp), "AF_XDP wins"),
            (Some(Engine::Kernel), "the kernel wins"),
            (None, "there is no clear winner"),
        ];
        let is_uncut = self.contenders.iter().any(|contender| contender.uncut_batches);
        let left_out =
            if is_uncut { " Kernel offload wins nothing, since its batches were never cut into frames." } else { "" };
        Some(format!(
            "With {size}-byte payloads, {}.{left_out}",
            claims.into_iter().filter_map(clause).collect::<Vec<_>>().join("; ")
        ))
    }

    fn details(&self, trials: &[TrialResult], _: bool) -> Vec<String> {
        let median = |estimate: Option<Estimate>| or_dash(estimate, |estimate| percent(estimate.median));
        let mut lines = Vec::new();
        for field in self.contenders.chunk_by(|a, b| a.payload_bytes == b.payload_bytes) {
            let size = field[0].payload_bytes;
            let pace = or_dash(field[0].paced_wire_bps, bps);
            let tables = [
                columns(
                    field,
                    1,
                    &[
                        ("at the top rate", &|one| contender_name(one.mode, one.capture)),
                        ("received", &|one| with_interval(one.wire_bps, bps)),
                        ("lost", &|one| median(one.loss_ratio)),
                        ("limited by", &|one| or_dash(one.limited_by, |limit| limit.to_string())),
                        ("CPU to send", &|one| with_interval(one.sender_cpu_ns_per_packet, show::ns)),
                        ("CPU to receive", &|one| with_interval(one.receiver_cpu_ns_per_packet, show::ns)),
                    ],
                ),
                columns(
                    field,
                    1,
                    &[
                        (&format!("paced at {pace}"), &|one| contender_name(one.mode, one.capture)),
                        ("lost", &|one| median(one.paced_loss_ratio)),
                        ("median delay", &|one| with_interval(one.delay_p50_ns, show::ns)),
                        ("99% delay", &|one| with_interval(one.delay_p99_ns, show::ns)),
                        ("jitter", &|one| with_interval(one.jitter_ns, show::ns)),
                    ],
                ),
                self.outcomes.iter().filter(|outcome| outcome.payload_bytes == size).map(outcome_sentence).collect(),
            ];
            lines.push(format!("{size}-byte payloads"));
            for table in tables.into_iter().filter(|table| !table.is_empty()) {
                lines.extend(indented(table).chain([String::new()]));
            }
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

    fn figures(&self, add: &mut dyn FnMut(&str, Option<String>)) {
        for one in &self.contenders {
            let at = format!("{} B, {}", one.payload_bytes, contender_name(one.mode, one.capture));
            add(&format!("{at}: received rate"), one.wire_bps.map(|rate| bps(rate.median)));
            add(&format!("{at}: median delay"), one.delay_p50_ns.map(|delay| show::ns(delay.median)));
        }
    }

    fn rows(&self) -> Vec<Value> {
        rows(&self.contenders)
    }

    fn charts(sources: &[&Source<Self>]) -> Vec<Chart> {
        let mut fields: Vec<(String, &[Contender])> = Vec::new();
        for source in sources {
            let Some(summary) = source.summary else { continue };
            let sizes = summary.contenders.chunk_by(|a, b| a.payload_bytes == b.payload_bytes);
            fields.extend(sizes.map(|field| (source.label(format!("{} B payload", field[0].payload_bytes)), field)));
        }
        let all = || fields.iter().flat_map(|(_, field)| *field);
        let name = |one: &Contender| contender_name(one.mode, one.capture);
        let names = distinct(all().map(name));
        let chart = |(title, label, unit, figure): (&str, &str, Unit, Figure)| {
            let point = |one: &Contender| {
                let (Estimate { median, low, high, .. }, place) =
                    (figure(one)?, names.iter().position(|known| *known == name(one))?);
                let note = one.limited_by.filter(|_| unit == Unit::Bps).map(|limit| format!("limit: {limit}"));
                Some(Point { range: Some((low, high)), note, ..Point::at(place as f64, median) })
            };
            let series =
                fields.iter().map(|(name, field)| Series::new(name, Style::Bars, field.iter().filter_map(point)));
            let x = Axis::of_names("Engine and mode", names.clone());
            let confidence = all().filter_map(figure).map(|estimate| estimate.confidence).min_by(f64::total_cmp);
            let whiskers = |share: f64| {
                format!("Bars are medians, and whiskers their {:.0}% confidence intervals.", share * 100.0)
            };
            let is_set = label == CPU && all().any(|one| one.limited_by == Some(LimitedBy::Request));
            Chart::new(title, x, Axis::from_zero(label, unit), series)
                .saying_any(confidence.map(whiskers))
                .saying_any(is_set.then(|| "The top rate was set, so CPU includes waiting for it.".into()))
        };
        FIGURES.into_iter().map(chart).collect()
    }
}

/// The median, and the ends of its interval.
fn with_interval(estimate: Option<Estimate>, show: fn(f64) -> String) -> String {
    or_dash(estimate, |Estimate { median, low, high, .. }| with_ends(median, Some([low, high]), show))
}

/// AF_XDP's heads are named, since they pass through no socket.
fn contender_name(mode: Mode, capture: Option<Capture>) -> String {
    let is_xdp_heads = mode.engine() == Engine::Xdp && capture == Some(Capture::Head);
    format!("{} {mode}{}", mode.engine(), if is_xdp_heads { " heads" } else { "" })
}

fn outcome_sentence(outcome: &Outcome) -> String {
    let xdp = contender_name(outcome.xdp_mode, outcome.xdp_capture);
    let kernel = contender_name(outcome.kernel_mode, None);
    let verdict = match outcome.winner {
        Some(Engine::Xdp) => "AF_XDP wins",
        Some(Engine::Kernel) => "the kernel wins",
        None => return format!("{:<8}no clear winner between {xdp} and {kernel}", outcome.measure),
    };
    format!("{:<8}{verdict}: {xdp} is {:.2} times {kernel}", outcome.measure, outcome.xdp_over_kernel)
}
