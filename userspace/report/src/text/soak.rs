//! A soak as text, as its records come.

use std::collections::BTreeMap;

use wirepace_core::measure::event::{Event, EventKind};
use wirepace_core::plan::Plan;
use wirepace_core::results::record::{FlowStart, Interval, Record};
use wirepace_core::show::{self, count, counted};
use wirepace_core::time::utc_of_ns;

use super::flow::{self, WIDEST_NAME, ends, ns};
use super::table::{indented, or_dash};

/// An interval with more losses and reorderings than this has only their number in its line.
const MOST_BRIEF_EVENTS: usize = 2;

/// `2030-01-31 18:00:00.000`
pub(crate) fn time(utc_ns: i64) -> String {
    utc_of_ns(utc_ns).replace('T', " ").replace('Z', "")
}

fn second(utc_ns: i64) -> String {
    time(utc_ns).split('.').next().unwrap_or_default().into()
}

fn schedule(plan: &Plan) -> String {
    let repeat = plan.repeat.map(|repeat| format!(", {} in every {}", ns(repeat.for_ns), ns(repeat.every_ns)));
    format!(
        "{} from {} to {} UTC{}, with a line every {}",
        counted(plan.ends().count() as u64, "flow"),
        or_dash(plan.start_utc_ns, second),
        or_dash(plan.end_utc_ns(), second),
        repeat.unwrap_or_default(),
        ns(plan.interval_ns)
    )
}

pub fn setup(start: &FlowStart) -> Vec<String> {
    std::iter::once(format!("{}: {}", start.spec.name, flow::plan(start))).chain(indented(ends(start))).collect()
}

pub(crate) fn what_happened(event: &Event) -> String {
    let packets = counted(event.packets.unwrap_or(0), "packet");
    let time = ns(event.duration_ns);
    let step = event.step_ns.map(|step| format!("{}{}", if step > 0 { "+" } else { "" }, ns(step))).unwrap_or_default();
    let before = |words: &str| event.delay_before_ns.map(|delay| format!("{words} {}", ns(delay))).unwrap_or_default();
    let place = event.place.map(|place| format!(" {}", place.phrase())).unwrap_or_default();
    let text = match (event.kind, &event.detail) {
        (EventKind::Loss, _) => format!("lost {packets}{place} in {time}{}", before(", after a delay of")),
        (EventKind::Reordering, _) => format!("{packets} reordered in {time}"),
        (EventKind::Outage, None) => format!("outage{place}: nothing arrived for {time}"),
        (EventKind::Outage, Some(why)) if event.is_unmeasured_time() => format!("not measured for {time}: {why}"),
        (EventKind::Outage, Some(why)) => format!("outage of {time}{place}: {why}"),
        (EventKind::DelayStep, _) => format!("delay stepped by {step}{}, within {time}", before(" from")),
        (EventKind::ClockStep, whose) => format!("{} stepped by {step}", whose.as_deref().unwrap_or("a clock")),
    };
    event
        .summarises
        .filter(|events| *events > 1)
        .map_or(text.clone(), |events| format!("{text} ({} events in one)", count(events)))
}

/// Follows a soak that is running.
#[derive(Default)]
pub struct SoakText {
    name_width: usize,
    described: Vec<String>,
    is_brief: bool,
    /// The intervals are those of a trial, and not of a soak.
    has_trial: bool,
    /// By flow: the first losses and reorderings of the interval whose record is still to come, and how many it had.
    waiting: BTreeMap<String, (Vec<Event>, u64)>,
}

impl SoakText {
    pub(super) fn brief() -> Self {
        Self { is_brief: true, ..Self::default() }
    }

    /// `None` for a record that is no soak's own.
    pub fn lines(&mut self, record: &Record) -> Option<Vec<String>> {
        Some(match record {
            Record::Start { .. } | Record::TcpStart { .. } => {
                self.has_trial = true;
                return None;
            }
            Record::Interval(_) | Record::TcpInterval(_) if self.has_trial => return None,
            Record::TcpInterval(interval) => {
                let (rate, again) = (or_dash(interval.goodput_bps, show::bps), or_dash(interval.retransmits, count));
                let text = format!("{rate:>12}  retransmits {again:<5}  RTT {:>9}", or_dash(interval.rtt_ns, ns));
                vec![self.line(interval.utc_ns?, &interval.stream, &text)]
            }
            Record::Plan(plan) => {
                self.name_width = plan.ends().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
                vec![schedule(plan)]
            }
            Record::SoakTrial(trial) if self.described.contains(&trial.flow) => {
                vec![self.line(trial.utc_ns, &trial.flow, "started")]
            }
            Record::SoakTrial(trial) => {
                self.described.push(trial.flow.clone());
                setup(&trial.start)
            }
            Record::Interval(interval) => {
                let line = self.interval(interval.utc_ns?, interval);
                match self.waiting.remove(&interval.flow).unwrap_or_default() {
                    (_, all) if all > MOST_BRIEF_EVENTS as u64 => vec![format!("{line}  ({})", counted(all, "event"))],
                    (events, _) => events.iter().map(|event| self.event(event)).chain([line]).collect(),
                }
            }
            Record::Event(event) if self.is_brief && matches!(event.kind, EventKind::Loss | EventKind::Reordering) => {
                let (first, all) = self.waiting.entry(event.flow.clone()).or_default();
                *all = all.saturating_add(event.summarises.unwrap_or(1));
                first.extend((first.len() < MOST_BRIEF_EVENTS).then(|| event.clone()));
                Vec::new()
            }
            Record::Event(event) => vec![self.event(event)],
            _ => return None,
        })
    }

    fn event(&mut self, event: &Event) -> String {
        self.line(event.utc_ns, &event.flow, &what_happened(event))
    }

    fn line(&mut self, utc_ns: i64, flow: &str, text: &str) -> String {
        self.name_width = self.name_width.max(flow.chars().count()).min(WIDEST_NAME);
        format!("{}  {flow:<1$}  {text}", time(utc_ns), self.name_width)
    }

    fn interval(&mut self, utc_ns: i64, interval: &Interval) -> String {
        let delay = interval.delay_ns.map(|delay| format!("  delay {:>9}  99% {:>9}", ns(delay.p50), ns(delay.p99)));
        let text = format!(
            "{:>12}  lost {:<5}{}{}",
            or_dash(interval.wire_bps, show::bps),
            count(interval.lost),
            delay.unwrap_or_default(),
            flow::anomalies(interval)
        );
        self.line(utc_ns, &interval.flow, &text)
    }
}
