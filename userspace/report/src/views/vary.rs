//! What `sweep --vary` found of a setting's values.

use maud::{Markup, html};
use wirepace_core::experiment::values::{Comparison, Figure, Mean, ValueResult};
use wirepace_core::show::{self, bps};

use super::view::{grid, with_ends};
use crate::text::table::{or_dash, table};

pub(super) fn answer(found: &Comparison) -> String {
    let Comparison { setting, interface, values, .. } = found;
    let Some(best) = &found.best else {
        return match values.iter().filter(|value| value.sweeps > 1).count() {
            0 | 1 => format!("Telling values of {setting} from the noise takes two of them, each swept twice."),
            _ => format!("No value of {setting} on {interface} differs from another by more than the noise."),
        };
    };
    let is_tied = |value: &&String| **value != best.value && !best.better_than.contains(value);
    let tied: Vec<_> = values.iter().map(|value| &value.value).filter(is_tied).cloned().collect();
    let tied = (!tied.is_empty()).then(|| format!(" It can't be told from {}.", tied.join(" or ")));
    let next = match best.value == found.original {
        true => "The port has that value already.".into(),
        false => format!("To keep it: {}", best.command),
    };
    format!(
        "{setting}={} gives {} than {}, beyond the noise.{} {next}",
        best.value,
        if best.by == Figure::Rate { "a higher rate" } else { "a lower delay" },
        best.better_than.join(" or "),
        tied.unwrap_or_default(),
    )
}

fn headings(found: &Comparison) -> [&str; 4] {
    [found.setting.name(), "sweeps", "received", "delay"]
}

fn rows(found: &Comparison) -> Vec<Vec<String>> {
    let mean = |mean: Option<Mean>, show| or_dash(mean, |mean| with_ends(mean.mean, mean.interval, show));
    let row = |value: &ValueResult| {
        vec![
            value.value.clone(),
            value.sweeps.to_string(),
            mean(value.received_wire_bps, bps),
            mean(value.delay_p50_ns, show::ns),
        ]
    };
    found.values.iter().map(row).collect()
}

fn footnote(Comparison { interface, setting, original, .. }: &Comparison) -> String {
    format!("These are means over all points, with 95% confidence intervals. {interface} had {setting}={original}.")
}

pub(super) fn details(found: &Comparison) -> Vec<String> {
    [vec![String::new()], table(&headings(found), 1, rows(found)), vec![String::new(), footnote(found)]].concat()
}

pub(super) fn opening(found: &Comparison) -> Markup {
    html! { (grid(&headings(found), &rows(found))) p.note { (footnote(found)) } }
}
