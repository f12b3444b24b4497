//! The workers' stalls, beside the plots of loss and delay against time.

use wirepace_core::results::interruptions::Interruption;
use wirepace_core::show::counted;

use super::chart::{Axis, Chart, Mark, Point, Scale, Series, Style, Unit};
use super::source::{Source, distinct};
use super::time_axis::Clock;
use crate::text::flow::ns;
use crate::text::inside;

fn note(stall: &Interruption) -> String {
    let packets = [(stall.lost_packets, "lost packet"), (stall.late_packets, "late packet")];
    let packets =
        packets.iter().filter(|(count, _)| *count > 0).map(|(count, noun)| format!("; {}", counted(*count, noun)));
    format!("{} while {}{}", ns(stall.duration_ns), stall.origin.phrase(), packets.collect::<String>())
}

/// Marks the stalls on `charts`, and gives a plot of their lengths by cause.
pub fn chart(sources: &[&Source], charts: &mut [Chart]) -> Chart {
    let mut stalls = Vec::new();
    for source in sources {
        let listed = source.document.trials.first().and_then(|trial| trial.interruptions.as_ref());
        stalls.extend(listed.into_iter().flatten().map(|stall| (source, stall)));
    }
    let mark = |(source, stall): &(&&Source, &Interruption)| Mark {
        x: stall.start_ns as f64,
        to: stall.start_ns.saturating_add(stall.duration_ns) as f64,
        name: "a worker stalled",
        note: source.label(note(stall)),
    };
    charts.iter_mut().for_each(|chart| chart.marks.extend(stalls.iter().map(mark)));

    let name = |(source, stall): &(&&Source, &Interruption)| source.label(stall.origin.cause);
    let series = distinct(stalls.iter().map(name)).into_iter().map(|wanted| {
        let points = stalls.iter().filter(|stall| name(stall) == wanted).map(|(_, stall)| Point {
            note: Some(note(stall)),
            ..Point::at(stall.start_ns as f64, stall.duration_ns as f64)
        });
        Series::new(&wanted, Style::Markers, points)
    });
    let length = Axis::new("Length of the stall", Unit::Ns, Scale::FromZero);
    let mut chart = Chart::new("Interruptions over time", Clock::Elapsed.axis(), length, series)
        .fitted()
        .saying("These are the longest stalls of both hosts' workers. The plots above have them as grey bands.");
    for source in sources {
        let lines = source.document.trials.iter().take(1).flat_map(inside::lines);
        chart.caption.extend(lines.map(|line| source.label(line)));
    }
    chart
}
