//! The axis and the captions that all plots against time share.

use wirepace_core::measure::clock::ClockSource;
use wirepace_core::show;
use wirepace_core::trial::MOST_FLOWS;

use super::chart::{Axis, Point, Scale, Series, Style, Unit};
use super::columns::{Band, Column};
use super::source::Source;

/// Shared among all flows. With the heat maps' and the events' shares, it keeps a page under 5 MB.
pub const COLUMNS_A_PAGE: usize = 9000;

#[derive(Clone, Copy, PartialEq)]
pub enum Clock {
    Elapsed,
    Utc,
}

impl Clock {
    pub fn axis(self) -> Axis {
        match self {
            Self::Elapsed => Axis::new("Time since the first arrival", Unit::Elapsed, Scale::Linear),
            Self::Utc => Axis::new("UTC", Unit::Utc, Scale::Linear),
        }
    }

    pub fn place(self, ns: i64) -> f64 {
        match self {
            Self::Elapsed => ns as f64,
            Self::Utc => (ns / 1000) as f64 / 1000.0,
        }
    }

    pub fn point<T>(self, column: &Column<T>, y: f64) -> Point {
        Point { to: Some(self.place(column.end_ns)), ..Point::at(self.place(column.start_ns), y) }
    }

    pub fn levels<T>(self, name: &str, columns: &[Column<T>], of: impl Fn(&T) -> Option<Band>) -> Series {
        let level = |column: &Column<T>| {
            let Band { mean, least, most, .. } = of(&column.value)?;
            let range = (least < most).then_some((least.round(), most.round()));
            Some(Point { range, ..self.point(column, mean.round()) })
        };
        Series::new(name, Style::Levels, columns.iter().filter_map(level))
    }

    pub fn stems<T>(self, name: &str, columns: &[Column<T>], of: impl Fn(&T) -> u64) -> Series {
        let counted = columns.iter().filter(|column| of(&column.value) > 0);
        Series::new(name, Style::Stems, counted.map(|column| self.point(column, of(&column.value) as f64)))
    }
}

/// Of the columns that hold more than one interval.
pub fn widest_ns<'a, T: 'a>(columns: impl IntoIterator<Item = &'a Column<T>>) -> Option<f64> {
    let merged = columns.into_iter().filter(|column| column.parts > 1);
    merged.map(|column| column.end_ns.saturating_sub(column.start_ns)).max().map(|ns| ns as f64)
}

pub fn merged<'a, T: 'a>(columns: impl IntoIterator<Item = &'a Column<T>>) -> Option<String> {
    widest_ns(columns).map(|widest| format!("Intervals are merged into columns of up to {}.", show::ns(widest)))
}

pub fn left_out<S>(sources: &[&Source<S>]) -> Option<String> {
    let is_partial = sources.iter().any(|source| source.detail.timeline.is_partial);
    is_partial.then(|| format!("Only the first {MOST_FLOWS} flows of a file are plotted."))
}

pub fn unknown_clock(sources: &[&Source]) -> Option<String> {
    let mut flows = sources.iter().flat_map(|source| &source.document.trials).flat_map(|trial| &trial.flows);
    flows
        .any(|flow| flow.delay_ns.is_some_and(|delay| delay.basis.clock == ClockSource::Unknown))
        .then(|| "How the two clocks relate is unknown, so delay may include an offset.".into())
}
