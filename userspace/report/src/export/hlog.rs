//! Delays as an HdrHistogram interval log, which HdrHistogram's own tools read.

use std::io::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use wirepace_core::results::record::Record;
use wirepace_core::{Context, Failure, Result, show};

const SIGNIFICANT_DIGITS: u8 = 3;
const WRITE: &str = "write the log";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entries {
    /// One for each interval of each flow, from its coarse bins.
    Intervals,
    /// One for each flow of each trial, at full resolution.
    Trials,
}

pub struct Log<W: Write> {
    out: W,
    wanted: Entries,
    serializer: V2DeflateSerializer,
    /// Entries' times count from the run's start.
    base: SystemTime,
    trial_start: Duration,
    trial_length: Duration,
    pub entries: u64,
}

fn duration(ns: i64) -> Duration {
    Duration::from_nanos(ns.max(0).unsigned_abs())
}

fn parse_time(text: &str) -> Result<SystemTime> {
    humantime::parse_rfc3339(text).map_err(|_| {
        Failure::input(format!("{text} is not a UTC time")).hint("check that the file is as Wirepace wrote it")
    })
}

fn histogram(flow: &str, bins: &[(i64, u64)]) -> Result<Histogram<u64>> {
    let mut histogram = Histogram::new(SIGNIFICANT_DIGITS).cannot("make a histogram")?;
    for &(delay_ns, count) in bins {
        let Ok(value) = u64::try_from(delay_ns) else {
            let delay = show::ns(delay_ns as f64);
            return Err(Failure::input(format!(
                "{flow} has a delay of {delay}, and HdrHistogram holds no negative values"
            ))
            .hint("use --format csv, which does"));
        };
        histogram.record_n(value, count).cannot("fill a histogram")?;
    }
    Ok(histogram)
}

impl<W: Write> Log<W> {
    pub fn new(wanted: Entries, out: W) -> Self {
        Self {
            out,
            wanted,
            serializer: V2DeflateSerializer::new(),
            base: UNIX_EPOCH,
            trial_start: Duration::ZERO,
            trial_length: Duration::ZERO,
            entries: 0,
        }
    }

    fn since_base(&self, time: SystemTime) -> Duration {
        // A soak's first interval is placed by an estimate, which can fall just before the header's time.
        time.duration_since(self.base).unwrap_or_default()
    }

    fn entry(&mut self, flow: &str, bins: &[(i64, u64)], start: Duration, length: Duration) -> Result<()> {
        let histogram = histogram(flow, bins)?;
        // The format has no quoting.
        let tag: String =
            flow.chars().map(|c| if c == ',' || c.is_whitespace() || c.is_control() { '_' } else { c }).collect();
        self.entries += 1;
        let mut writer =
            IntervalLogWriterBuilder::new().begin_log_with(&mut self.out, &mut self.serializer).cannot(WRITE)?;
        writer.write_histogram(&histogram, start, length, Tag::new(&tag)).cannot(WRITE)
    }

    pub fn add(&mut self, record: &Record) -> Result<()> {
        match record {
            Record::Header(header) => {
                self.base = parse_time(&header.started_utc)?;
                IntervalLogWriterBuilder::new()
                    .add_comment("Delays in nanoseconds, from Wirepace. Each tag is a flow.")
                    .with_start_time(self.base)
                    .with_base_time(self.base)
                    .begin_log_with(&mut self.out, &mut self.serializer)
                    .cannot(WRITE)?;
            }
            Record::Start { utc, .. } => {
                self.trial_start = self.since_base(parse_time(utc)?);
                self.trial_length = Duration::ZERO;
            }
            Record::Interval(interval) => {
                let in_trial = self.trial_start + duration(interval.start_ns);
                let start = interval.utc_ns.map_or(in_trial, |ns| self.since_base(UNIX_EPOCH + duration(ns)));
                let length = duration(interval.end_ns.saturating_sub(interval.start_ns));
                self.trial_length = self.trial_length.max((start + length).saturating_sub(self.trial_start));
                if self.wanted == Entries::Intervals && !interval.delay_bins.is_empty() {
                    self.entry(&interval.flow, &interval.delay_bins, start, length)?;
                }
            }
            Record::Histograms { flow, histograms, .. } if self.wanted == Entries::Trials => {
                if let Some(delay) = &histograms.delay_ns {
                    self.entry(flow, &delay.bins, self.trial_start, self.trial_length)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}
