//! Histograms drawn with characters.

use wirepace_core::measure::bars::Bar;
use wirepace_core::show;

const LONGEST_BAR: usize = 36;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

/// Lengths are in proportion to the counts, except that even one packet leaves a mark.
pub fn draw(bars: &[Bar]) -> Vec<String> {
    draw_within(bars, usize::MAX)
}

/// Draws the bars short enough for lines of `width` characters.
pub fn draw_within(bars: &[Bar], width: usize) -> Vec<String> {
    let most = bars.iter().map(|bar| bar.count).max().unwrap_or(0).max(1);
    let label = labeller(bars);
    let cells: Vec<_> = bars.iter().map(|bar| (label(bar.from), label(bar.to), show::count(bar.count))).collect();
    let edge = cells.iter().map(|(from, to, _)| from.chars().count().max(to.chars().count())).max().unwrap_or(0);
    let digits = show::count(most).len();
    let longest = width.saturating_sub(2 * edge + digits + " to   ".len()).clamp(1, LONGEST_BAR) as f64;
    let line = |(bar, (from, to, count)): (&Bar, &(String, String, String))| {
        let eighths = (bar.count as f64 / most as f64 * longest * 8.0).ceil() as usize;
        let drawn = "█".repeat(eighths / 8) + EIGHTHS[eighths % 8];
        format!("{from:>edge$} to {to:>edge$}  {count:>digits$} {drawn}").trim_end().to_owned()
    };
    bars.iter().zip(&cells).map(line).collect()
}

/// One unit for all edges, with just the decimals that tell them apart.
fn labeller(bars: &[Bar]) -> impl Fn(i64) -> String {
    let step = bars.get(bars.len() / 2).map_or(1, |bar| bar.to.abs_diff(bar.from)).max(1);
    let typical = bars.get(bars.len() / 2).map_or(0, |bar| bar.to.unsigned_abs()).max(step.saturating_mul(5));
    let power = (typical.ilog10() / 3).min(3);
    let decimals = (3 * power).saturating_sub(step.ilog10()) as usize;
    let unit = ["ns", "µs", "ms", "s"][power as usize];
    // A tail's far edge can be of another order.
    move |ns| match ns.unsigned_abs() / 10 > typical {
        true => show::ns(ns as f64),
        false => format!("{:.decimals$} {unit}", ns as f64 / 1000_f64.powi(power as i32)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fine_steps_on_a_long_path_stay_distinct_and_one_packet_shows() {
        let bar = |from, count| Bar { from, to: from + 100, count };
        let lines = draw(&[bar(250_000_000, 1_000_000), bar(250_000_100, 0), bar(250_000_200, 1)]);
        assert_eq!(lines[0], format!("250.0000 ms to 250.0001 ms  1,000,000 {}", "█".repeat(36)));
        assert_eq!(lines[1..], ["250.0001 ms to 250.0002 ms          0", "250.0002 ms to 250.0003 ms          1 ▏"]);
    }
}
