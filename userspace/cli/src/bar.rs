//! A progress bar with the time left, on standard error if that is a terminal.

use std::fmt::Write;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressState, ProgressStyle};

const WIDTH: usize = 40;

pub fn time_left(end: Instant) -> String {
    let seconds = end.saturating_duration_since(Instant::now()).as_secs() + 1;
    format!("about {} left", humantime::format_duration(Duration::from_secs(seconds)))
}

/// Starts the bar if need be.
pub fn expect_end(bar: &mut Option<ProgressBar>, end: Instant) {
    // Drawn from the clock, so that it moves during a long trial too.
    let draw = move |state: &ProgressState, out: &mut dyn Write| {
        let whole = state.elapsed() + end.saturating_duration_since(Instant::now());
        let done = (state.elapsed().div_duration_f64(whole) * WIDTH as f64) as usize;
        let _ = write!(out, "{}{} {}", "█".repeat(done), "░".repeat(WIDTH.saturating_sub(done)), time_left(end));
    };
    let style = ProgressStyle::with_template("{progress}").unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = bar.get_or_insert_with(ProgressBar::new_spinner);
    bar.set_style(style.with_key("progress", draw));
    bar.enable_steady_tick(Duration::from_millis(250));
}
