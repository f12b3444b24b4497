//! The workers' stalls, on the plots of loss and delay against time.

use wirepace_core::results::interruptions::Interruption;
use wirepace_core::show::counted;

use super::chart::{Chart, Mark};
use super::source::Source;
use crate::text::flow::ns;
use crate::text::inside;

fn note(stall: &Interruption) -> String {
    let packets = [(stall.lost_packets, "lost packet"), (stall.late_packets, "late packet")];
    let packets =
        packets.iter().filter(|(count, _)| *count > 0).map(|(count, noun)| format!("; {}", counted(*count, noun)));
    format!("{} while {}{}", ns(stall.duration_ns), stall.origin.phrase(), packets.collect::<String>())
}

/// Marks the stalls on `charts`, and says under the last what they are.
pub fn mark(sources: &[&Source], charts: &mut [Chart]) {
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

    let Some(last) = charts.last_mut() else { return };
    last.caption
        .extend((!stalls.is_empty()).then(|| "Grey bands are the longest stalls of the hosts' workers.".into()));
    // One run's page has these at its top.
    for source in sources.iter().filter(|_| sources.len() > 1) {
        let lines = source.document.trials.iter().take(1).flat_map(inside::lines);
        last.caption.extend(lines.map(|line| source.label(line)));
    }
}
