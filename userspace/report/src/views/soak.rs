//! A soak's timeline, and what `soak --check` found.

use wirepace_core::measure::event::EventKind;
use wirepace_core::results::result::TrialResult;
use wirepace_core::show::{bps, count};
use wirepace_core::soak::check::CheckResult;
use wirepace_core::soak::patterns::LossGroup;
use wirepace_core::soak::timeline::Summary;

use super::view::View;
use crate::text::flow::ns;
use crate::text::soak::{setup, time, what_happened};
use crate::text::table::{columns, indented, or_dash};

const MOST_ROWS: usize = 100;
const MOST_BRIEF_ROWS: usize = 10;

impl View for CheckResult {
    fn answer(&self) -> Option<String> {
        self.all_ready().is_ok().then(|| "Every flow is ready, and no load was sent.".into())
    }

    fn details(&self, _: &[TrialResult], _: bool) -> Vec<String> {
        let mut lines = Vec::new();
        for flow in &self.flows {
            lines.extend(flow.start.iter().flat_map(setup));
            if flow.start.is_none() && flow.error.is_none() {
                let pace = flow.wire_bps.map_or("unpaced".into(), |rate| format!("paced at {}", bps(rate)));
                lines.push(format!("{}: one TCP stream, {pace}", flow.name));
            }
            lines.extend(flow.error.iter().map(|why| format!("{}: {why}", flow.name)));
        }
        lines.extend(self.warnings.iter().map(|text| format!("warning: {text}")));
        lines
    }
}

impl View for Summary {
    fn answer(&self) -> Option<String> {
        Some(self.answer.clone())
    }

    fn details(&self, _: &[TrialResult], is_brief: bool) -> Vec<String> {
        let most = if is_brief { MOST_BRIEF_ROWS } else { MOST_ROWS };
        // Random loss must not crowd out an outage or a step.
        let mut listed: Vec<_> = self.events.iter().collect();
        listed.sort_by_key(|event| matches!(event.kind, EventKind::Loss | EventKind::Reordering));
        listed.truncate(most);
        listed.sort_by_key(|event| event.utc_ns);
        let events = self.events.len() as u64 + self.events_not_listed;
        let mut lines = section(
            "Events",
            events,
            columns(
                &listed,
                3,
                &[
                    ("UTC", &|event| time(event.utc_ns)),
                    ("flow", &|event| event.flow.clone()),
                    ("what", &|event| what_happened(event)),
                ],
            ),
        );
        let groups = |groups: &[LossGroup]| {
            columns(
                first(groups, most),
                2,
                &[
                    ("UTC", &|group| time(group.utc_ns)),
                    ("flow", &|group| group.flows.join(", ")),
                    ("length", &|group| ns(group.duration_ns)),
                    ("packets", &|group| count(group.packets)),
                    ("events", &|group| count(group.events)),
                ],
            )
        };
        lines.extend(section("Groups of losses", self.loss_group_count, groups(&self.loss_groups)));
        lines.extend(section(
            "Losses of several flows within 250 ms",
            self.coincidence_count,
            groups(&self.coincidences),
        ));
        let shared = columns(
            first(&self.shared_losses, most),
            3,
            &[
                ("UTC", &|loss| time(loss.utc_ns)),
                ("flows", &|loss| loss.flows.join(", ")),
                ("packets", &|loss| loss.packets.iter().copied().map(count).collect::<Vec<_>>().join(", ")),
                ("within", &|loss| ns(loss.within_ns)),
                ("expected by chance", &|loss| format!("{:.0e}", loss.by_chance)),
            ],
        );
        lines.extend(section("Shared losses that chance does not explain", self.shared_loss_count, shared));
        let missed = columns(
            first(&self.time_missed, MOST_ROWS),
            2,
            &[
                ("flow", &|missed| missed.flow.clone()),
                ("fault", &|missed| missed.place.phrase().into()),
                ("time", &|missed| ns(missed.duration_ns)),
            ],
        );
        lines.extend(section("Time in which a flow did not run", 0, missed));
        let cycles = columns(
            first(&self.cycles, MOST_ROWS),
            2,
            &[
                ("flow", &|cycle| cycle.flow.clone()),
                ("of", &|cycle| cycle.quantity.to_string()),
                ("period", &|cycle| ns(cycle.period_ns)),
                ("correlation", &|cycle| format!("{:.2}", cycle.correlation)),
            ],
        );
        lines.extend(section("Cycles", 0, cycles));
        let tcp_flows = columns(
            first(&self.tcp_flows, MOST_ROWS),
            1,
            &[
                ("flow", &|flow| flow.name.clone()),
                ("ran for", &|flow| ns(flow.measured_ns)),
                ("goodput", &|flow| or_dash(flow.goodput_bps, bps)),
                ("worst interval", &|flow| or_dash(flow.least_goodput_bps, bps)),
                ("retransmits", &|flow| or_dash(flow.retransmits, count)),
                ("greatest RTT", &|flow| or_dash(flow.greatest_rtt_ns, ns)),
            ],
        );
        lines.extend(section("TCP flows", 0, tcp_flows));
        lines
    }
}

fn first<T>(all: &[T], most: usize) -> &[T] {
    all.get(..most).unwrap_or(all)
}

/// `table` has a heading, and then some of `total` rows.
fn section(title: &str, total: u64, mut table: Vec<String>) -> Vec<String> {
    let rows @ 1.. = table.len().saturating_sub(1) else { return Vec::new() };
    let more = total.saturating_sub(rows as u64);
    table.extend(
        (more > 0).then(|| format!("and {} more; `wirepace report --table events` lists every event", count(more))),
    );
    [String::new(), title.into()].into_iter().chain(indented(table)).collect()
}
