//! Rate, loss and delay against time.

use super::chart::{Axis, Chart, Scale, Unit};
use super::columns::Band;
use super::source::Source;
use super::time_axis::{COLUMNS_A_PAGE, Clock, left_out, merged, unknown_clock};
use super::timeline::{FlowLane, Traffic};
use super::{events, heat, stalls};

pub fn charts(sources: &[&Source]) -> Vec<Chart> {
    let all = sources.iter().map(|source| source.detail.timeline.flows.len()).sum::<usize>();
    [Clock::Utc, Clock::Elapsed]
        .into_iter()
        .flat_map(|clock| on_clock(sources, clock, COLUMNS_A_PAGE / all.max(1)))
        .collect()
}

fn on_clock(sources: &[&Source], clock: Clock, most_columns: usize) -> Vec<Chart> {
    let is_on_it = |lane: &FlowLane| lane.is_utc == (clock == Clock::Utc);
    let has_part = |source: &&Source| {
        let timeline = &source.detail.timeline;
        timeline.flows.iter().any(is_on_it) || (clock == Clock::Utc && !timeline.events.is_empty())
    };
    let sources = &sources.iter().copied().filter(has_part).collect::<Vec<_>>();
    let lanes: Vec<(String, &FlowLane)> = sources
        .iter()
        .flat_map(|source| source.lanes().into_iter().map(|lane| (source.label(&lane.name), lane)))
        .filter(|(_, lane)| is_on_it(lane))
        .collect();
    let reduced: Vec<_> = lanes.iter().map(|(name, lane)| (name, lane.traffic.at_most(most_columns))).collect();
    let merged = merged(reduced.iter().flat_map(|(_, columns)| columns));
    let levels =
        |of: fn(&Traffic) -> Option<Band>| reduced.iter().map(move |(name, columns)| clock.levels(name, columns, of));
    let stems = reduced.iter().map(|(name, columns)| clock.stems(name, columns, |traffic| traffic.lost));

    let rate_axis = Axis::from_zero("Received wire rate", Unit::Bps);
    let rate = Chart::new("Rate over time", clock.axis(), rate_axis, levels(|traffic| traffic.wire_bps))
        .saying_any(
            merged.as_ref().map(|merged| format!("{merged} The band spans their slowest and fastest interval.")),
        )
        .saying_any(left_out(sources));
    let loss = Chart::new("Loss over time", clock.axis(), Axis::new("Packets lost", Unit::Count, Scale::Log), stems)
        .saying(&when_lost(sources))
        .saying_any(merged.clone());
    let delay_axis = Axis::new("One-way delay", Unit::Ns, Scale::Linear);
    let delay = Chart::new("Delay over time", clock.axis(), delay_axis, levels(|traffic| traffic.delay_ns))
        .fitted()
        .saying("The line is the mean, and the band reaches the least and the greatest.")
        .saying_any(merged)
        .saying_any(unknown_clock(sources));

    let mut charts = vec![rate, loss, delay];
    if clock == Clock::Utc {
        charts[2].caption.extend(events::cycles(sources));
        charts[2].caption.extend(events::aliasing(sources, reduced.iter().flat_map(|(_, columns)| columns)));
        charts.insert(0, events::chart(sources));
        events::mark_coincidences(sources, &mut charts);
    } else {
        stalls::mark(sources, &mut charts);
    }
    charts.extend(heat::charts(sources, &lanes, clock));
    charts
}

fn when_lost(sources: &[&Source]) -> String {
    let undated = sources.iter().filter(|source| source.detail.timeline.has_undated_losses);
    let names: Vec<_> = undated.map(|source| source.name.unwrap_or("the file")).collect();
    if names.is_empty() {
        return "Each lost packet is plotted in the interval in which it should have arrived.".into();
    }
    format!(
        "The times of some losses are missing from {}. They are plotted when they were declared lost, which is later.",
        names.join(", ")
    )
}
