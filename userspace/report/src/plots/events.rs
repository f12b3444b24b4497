//! A soak's events, with a row for each flow, and what its summary found in them.

use wirepace_core::measure::event::{Event, EventKind};
use wirepace_core::show::{self, counted};
use wirepace_core::soak::patterns::LossGroup;
use wirepace_core::soak::timeline::{Cycle, Summary};

use super::chart::{Axis, Chart, Mark, Point, Series, Style};
use super::columns::Column;
use super::source::{Source, distinct};
use super::time_axis::{Clock, widest_ns};
use super::timeline::{EventLane, Events};
use crate::text::flow::ns;

const MARKERS_A_PAGE: usize = 4500;
const MOST_COINCIDENCES: usize = 100;
const LONGEST_NOTE: usize = 120;

fn note(Column { value: Events { count, packets, first }, parts, .. }: &Column<Events>) -> String {
    let Event { delay_before_ns, step_ns, detail, .. } = first;
    let mut facts: Vec<_> = (*count > 1).then(|| counted(*count, "event")).into_iter().collect();
    facts.extend(packets.map(|packets| counted(packets, "packet")));
    if *parts == 1 {
        facts.extend(step_ns.map(|step| format!("a step of {}", ns(step))));
        facts.extend(delay_before_ns.map(|delay| format!("delay before {}", ns(delay))));
        facts.extend(detail.clone());
    }
    shortened(facts.join(", "))
}

fn shortened(text: String) -> String {
    if text.chars().count() > LONGEST_NOTE { text.chars().take(LONGEST_NOTE).chain(['…']).collect() } else { text }
}

fn row_name(source: &Source, flow: &str) -> String {
    let hosts = source.detail.timeline.hosts.get(flow).filter(|hosts| *hosts != flow);
    source.label(hosts.map_or(flow.into(), |hosts| format!("{flow} ({hosts})")))
}

pub fn chart(sources: &[&Source]) -> Chart {
    let lanes: Vec<(String, &EventLane)> = sources
        .iter()
        .flat_map(|source| source.detail.timeline.events.iter().map(|lane| (row_name(source, &lane.flow), lane)))
        .collect();
    // A flow without events keeps its row, since that is a finding too.
    let flows = sources.iter().flat_map(|source| {
        source.lanes().into_iter().filter(|lane| lane.is_utc).map(|lane| row_name(source, &lane.name))
    });
    let rows = distinct(flows.chain(lanes.iter().map(|(name, _)| name.clone())));
    let mut is_merged = false;
    let mut of_kind = |&(name, kind): &(&str, EventKind)| {
        let mut points = Vec::new();
        for (flow, lane) in lanes.iter().filter(|(_, lane)| lane.kind == kind) {
            let row = rows.iter().position(|row| row == flow).unwrap_or(0) as f64;
            for column in lane.columns.at_most(MARKERS_A_PAGE / lanes.len()) {
                is_merged |= column.value.count > 1;
                points.push(Point { note: Some(note(&column)), ..Clock::Utc.point(&column, row) });
            }
        }
        Series::new(name.replace('-', " "), Style::Markers, points)
    };
    let series: Vec<_> = EventKind::NAMED.iter().map(&mut of_kind).collect();
    let merged = "Where events are dense, one marker stands for several; `--table events` lists them.";
    Chart::new("Events", Clock::Utc.axis(), Axis::of_names("", rows), series)
        .saying_any(is_merged.then(|| merged.into()))
}

/// The items of one list in each soak's summary.
fn listed<'a, T: 'a>(
    sources: &'a [&Source],
    list: fn(&Summary) -> &[T],
) -> impl Iterator<Item = (&'a Source<'a>, &'a T)> {
    sources.iter().flat_map(move |source| source.summary.into_iter().flat_map(list).map(move |item| (*source, item)))
}

pub fn mark_coincidences(sources: &[&Source], charts: &mut [Chart]) {
    let mark = |(source, found): (&Source, &LossGroup)| {
        let x = Clock::Utc.place(found.utc_ns);
        let to = Clock::Utc.place(found.utc_ns.saturating_add(found.duration_ns));
        Mark { x, to, name: "flows lost together", note: shortened(source.label(found.flows.join(", "))) }
    };
    let mut marks: Vec<_> = listed(sources, |soak| &soak.coincidences).map(mark).collect();
    let unmarked = (marks.len() > MOST_COINCIDENCES).then(|| {
        format!(
            "The first {MOST_COINCIDENCES} of the {} that flows lost together are marked.",
            counted(marks.len() as u64, "time")
        )
    });
    marks.truncate(MOST_COINCIDENCES);
    for chart in charts {
        chart.marks = marks.clone();
        chart.caption.extend(unmarked.clone());
    }
}

pub fn cycles(sources: &[&Source]) -> Vec<String> {
    let sentence = |(source, cycle): (&Source, &Cycle)| {
        let period = show::ns(cycle.period_ns as f64);
        format!("The {} of {} has a cycle of {period}.", cycle.quantity, source.label(&cycle.flow))
    };
    listed(sources, |soak| &soak.cycles).map(sentence).collect()
}

/// A cycle of only a few columns beats against them, and looks like a slower one.
pub fn aliasing<'a, T: 'a>(sources: &[&Source], columns: impl IntoIterator<Item = &'a Column<T>>) -> Option<String> {
    let shortest = listed(sources, |soak| &soak.cycles).map(|(_, cycle)| cycle.period_ns as f64).reduce(f64::min)?;
    (shortest < 4.0 * widest_ns(columns)?).then(|| {
        format!(
            "The cycle of {} is too short for these columns, so a slower pattern may be its alias.",
            show::ns(shortest)
        )
    })
}
