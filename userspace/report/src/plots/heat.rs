//! Delay over time as a heat map, one for each flow.

use super::chart::{Axis, Chart, HeatMap, Scale};
use super::columns::{Band, Column};
use super::events::aliasing;
use super::source::Source;
use super::time_axis::{Clock, merged};
use super::timeline::{Delays, FlowLane, MOST_HEAT_MAPS};

const COLUMNS_A_PAGE: usize = 4500;
const MOST_ROWS: usize = 36;
/// Rows finer than an interval's bins would show stripes that aren't there.
const ROWS_A_DOUBLING: f64 = 6.0;

pub fn charts(sources: &[&Source], lanes: &[(String, &FlowLane)], clock: Clock) -> Vec<Chart> {
    let shown = lanes.len().min(MOST_HEAT_MAPS);
    let chart = |(name, lane): &(String, &FlowLane)| {
        let columns = lane.delays.as_ref().map(|delays| delays.at_most(COLUMNS_A_PAGE / shown));
        let columns = columns.filter(|columns| !columns.is_empty())?;
        let delay = lane.traffic.iter().filter_map(|column| column.value.delay_ns).reduce(Band::with)?;
        let (scale, origin_ns, rows) = layout(delay);
        let mut edges: Vec<_> =
            scale.steps(delay.least - origin_ns, delay.most + 1.0 - origin_ns, rows).map(f64::round).collect();
        edges.dedup();
        let heat =
            HeatMap { columns: columns.iter().map(|column| counts(column, &edges, origin_ns, clock)).collect(), edges };
        let axis = Axis::above("One-way delay", origin_ns, scale);
        let chart =
            Chart { heat: Some(heat), ..Chart::new(format!("Heat map of delay ({name})"), clock.axis(), axis, []) };
        let is_cut_short = shown < lanes.len();
        Some(
            chart
                .saying_any(merged(&columns))
                .saying_any(aliasing(sources, &columns))
                .saying_any(is_cut_short.then(|| format!("Only the first {shown} flows have a heat map."))),
        )
    };
    lanes.iter().filter_map(chart).take(shown).collect()
}

/// The scale, the delay from which it is measured, and the number of rows.
fn layout(Band { mean, least, most, .. }: Band) -> (Scale, f64, usize) {
    let rows = |ratio: f64| ((ratio.log2() * ROWS_A_DOUBLING) as usize).clamp(1, MOST_ROWS);
    if least > 0.0 && most >= 4.0 * least {
        (Scale::Log, 0.0, rows(most / least))
    } else if most - least > 8.0 * (mean - least).max(1.0) {
        // On a long path, one outlier would squeeze all the rest into a row.
        let knee = 10_f64.powf((mean - least).max(1.0).log10().floor());
        (Scale::Symlog { knee }, least, rows((most - least) / knee))
    } else {
        (Scale::Linear, 0.0, MOST_ROWS)
    }
}

fn counts(column: &Column<Delays>, edges: &[f64], origin_ns: f64, clock: Clock) -> (f64, f64, usize, Vec<u64>) {
    let mut rows = vec![0_u64; edges.len().max(2) - 1];
    // A cell's middle can lie just outside the extremes, and belongs to the outermost row.
    let inner = edges.get(1..rows.len()).unwrap_or_default();
    for (delay_ns, packets) in &column.value.0 {
        let row = &mut rows[inner.partition_point(|edge| *edge <= *delay_ns as f64 - origin_ns)];
        *row = row.saturating_add(*packets);
    }
    rows.truncate(rows.iter().rposition(|count| *count > 0).map_or(0, |last| last + 1));
    let first = rows.iter().position(|count| *count > 0).unwrap_or(0);
    (clock.place(column.start_ns), clock.place(column.end_ns), first, rows.split_off(first))
}
