//! What `sweep --vary` found of a setting's values.

use wirepace_core::experiment::values::{Comparison, Figure, Mean};
use wirepace_core::show::{self, bps};

use super::view::with_ends;
use crate::text::table::{columns, or_dash};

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

pub(super) fn details(found: &Comparison) -> Vec<String> {
    let mean = |mean: Option<Mean>, show| or_dash(mean, |mean| with_ends(mean.mean, mean.interval, show));
    let mut lines = vec![String::new()];
    lines.extend(columns(
        &found.values,
        1,
        &[
            (found.setting.name(), &|value| value.value.clone()),
            ("sweeps", &|value| value.sweeps.to_string()),
            ("received", &|value| mean(value.received_wire_bps, bps)),
            ("delay", &|value| mean(value.delay_p50_ns, show::ns)),
        ],
    ));
    let original = format!("{} had {}={}.", found.interface, found.setting, found.original);
    lines
        .extend([String::new(), format!("These are means over all points, with 95% confidence intervals. {original}")]);
    lines
}
