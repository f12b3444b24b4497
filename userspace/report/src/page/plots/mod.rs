//! Chooses the plots that suit each experiment. Several runs share a plot wherever its axes mean the same.

mod distributions;
mod engines;
mod events;
mod heat;
mod limits;
mod round_trip;
mod source;
mod sweep;
mod tcp;
mod time;
mod time_axis;

use crate::page::chart::Chart;
use crate::page::detail::Run;
use crate::page::plots::source::Source;
use crate::store::summary::Summary;

pub fn all(runs: &[Run]) -> Vec<Chart> {
    let sources: Vec<_> = runs
        .iter()
        .map(|Run { stored, detail }| Source {
            name: (runs.len() > 1).then_some(&stored.name),
            document: &stored.document,
            detail,
            findings: Summary::of(&stored.document),
        })
        .collect();
    let of = |command: &str| sources.iter().filter(|source| source.is(command)).collect::<Vec<_>>();
    let single: Vec<_> = sources.iter().filter(|source| !Summary::is_experiment(source.document)).collect();
    let charts = [
        sweep::charts(&of("sweep")),
        round_trip::charts(&of("latency")),
        limits::search(&of("search")),
        limits::burst(&of("burst")),
        limits::profile(&of("profile")),
        engines::charts(&of("compare")),
        tcp::charts(&of("tcp")),
        time::charts(&single),
        distributions::of_flows(&single),
    ];
    charts.into_iter().flatten().filter(Chart::has_data).collect()
}
