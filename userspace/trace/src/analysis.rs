//! Measures a file's packets with the same meter as a live run. It reads the file twice, in constant memory: first for
//! where each flow starts, and for its least delay and drift.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::path::Path;

use wirepace_core::findings::{ErrorCode, Notice, Reason, Warning};
use wirepace_core::measure::drift::LowerHull;
use wirepace_core::measure::meter::{Meter, Packet};
use wirepace_core::measure::tally::Tally;
use wirepace_core::packet::probe::{SEQUENCE_BITS, extend};
use wirepace_core::results::result::{ClockBasis, FlowResult, PacketSize, TrialResult};
use wirepace_core::results::verdict::{Judgement, Verdict};
use wirepace_core::time::{SECOND, Stamp};
use wirepace_core::{Context, Failure, Result};

use crate::entry::{Entry, Visit};
use crate::{capture, table};

const MOST_FLOWS: usize = 1024;
/// Open gaps that a flow may have, if it has that many packets.
const MOST_GAPS: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub wait_ns: Option<i64>,
    pub remove_drift: bool,
    /// Marks the probes in a capture.
    pub port: u16,
}

pub struct Analysis {
    pub result: TrialResult,
    /// One for each of the result's flows.
    pub tallies: Vec<Tally>,
}

/// Follows a counter of some width across its wrap.
#[derive(Clone, Copy)]
struct Unwrapper {
    bits: u32,
    first: u64,
    latest: u64,
    /// As distances from `first`.
    least: i64,
    most: i64,
}

impl Unwrapper {
    fn new(bits: u32, first: u64) -> Self {
        Self { bits, first, latest: first, least: 0, most: 0 }
    }

    fn follow(&mut self, sequence: u64) -> i64 {
        self.latest = extend(sequence, self.bits, self.latest);
        let distance = self.latest.wrapping_sub(self.first) as i64;
        (self.least, self.most) = (self.least.min(distance), self.most.max(distance));
        distance
    }

    fn span(&self) -> u64 {
        self.most.abs_diff(self.least)
    }
}

/// What the first reading learns of a flow.
struct Survey {
    name: String,
    rows: u64,
    /// The counter's width isn't stated, so each that it might have is followed.
    widths: [Unwrapper; 3],
    highest: u64,
    /// `None` once two packets have differed.
    size: Option<PacketSize>,
    least_delay_ns: i64,
    sent: Option<(Stamp, Stamp)>,
    latest_arrival: Option<Stamp>,
    out_of_order: u64,
    hull: LowerHull,
}

impl Survey {
    fn new(entry: &Entry<'_>) -> Self {
        Self {
            name: if entry.flow.is_empty() { "trace" } else { entry.flow }.into(),
            rows: 0,
            widths: [64, SEQUENCE_BITS, 32].map(|bits| Unwrapper::new(bits, entry.sequence)),
            highest: 0,
            size: Some(entry.size),
            least_delay_ns: i64::MAX,
            sent: None,
            latest_arrival: None,
            out_of_order: 0,
            hull: LowerHull::default(),
        }
    }

    fn add(&mut self, entry: &Entry<'_>, remove_drift: bool) {
        self.rows += 1;
        self.highest = self.highest.max(entry.sequence);
        for width in &mut self.widths {
            width.follow(entry.sequence);
        }
        let Some((sent, arrived)) = entry.times else { return };
        if self.sent.is_none() {
            self.size = Some(entry.size);
        }
        self.size.take_if(|size| *size != entry.size);
        self.least_delay_ns = self.least_delay_ns.min(arrived - sent);
        self.sent = Some(self.sent.map_or((sent, sent), |(first, last)| (first.min(sent), last.max(sent))));
        self.out_of_order += u64::from(self.latest_arrival.replace(arrived).is_some_and(|latest| arrived < latest));
        if remove_drift {
            self.hull.add(sent, arrived - sent);
        }
    }

    /// The width that makes the flow shortest, among those that hold its numbers.
    fn width(&self) -> Unwrapper {
        let holds = |width: &&Unwrapper| self.highest.checked_shr(width.bits).unwrap_or(0) == 0;
        *self.widths.iter().filter(holds).min_by_key(|width| width.span()).unwrap_or(&self.widths[0])
    }
}

/// The second reading of a flow.
struct Measuring {
    survey: Survey,
    numbers: Unwrapper,
    drift: Option<f64>,
    /// The lowest and highest numbers that have times.
    timed: Option<(u64, u64)>,
    meter: Meter,
}

impl Measuring {
    fn new(survey: Survey, options: &Options) -> Result<Self> {
        let width = survey.width();
        if width.span() >= 1 << 62 {
            return Err(Failure::input(format!("the sequence numbers of {} are more than 2^62 apart", survey.name)));
        }
        // The least delay may be a clock's offset, so it adds nothing to the wait.
        let mut meter = Meter::new(options.wait_ns.unwrap_or(SECOND), survey.rows.min(MOST_GAPS) as usize + 2);
        meter.suggest_baseline(survey.least_delay_ns);
        let drift = survey.hull.slope();
        if let Some((drift, (first, _))) = drift.zip(survey.sent) {
            meter.suggest_baseline(survey.hull.least_without(drift, first).unwrap_or(i64::MAX));
        }
        Ok(Self { numbers: Unwrapper { latest: width.first, ..width }, drift, timed: None, survey, meter })
    }

    fn add(&mut self, entry: &Entry<'_>) {
        let sequence = self.numbers.follow(entry.sequence).abs_diff(self.numbers.least);
        let (Some((sent, arrived)), Some((first, _))) = (entry.times, self.survey.sent) else { return };
        self.timed =
            Some(self.timed.map_or((sequence, sequence), |(low, high)| (low.min(sequence), high.max(sequence))));
        let arrived = arrived + self.drift.map_or(0, |drift| (-drift * (sent - first) as f64).round() as i64);
        self.meter.record(&Packet { sequence, sent, arrived, intact: entry.intact, marks: entry.marks }, &mut ());
    }

    /// From the first packet sent to the last, and how many packets at either end have no times.
    fn sending(&self) -> Option<([Stamp; 2], u64)> {
        let ((first, last), (low, high)) = self.survey.sent.zip(self.timed)?;
        if high == low {
            return Some(([first, last], 0));
        }
        // Packets lost at either end took their share of the flow's time.
        let gap_ns = (last - first) as f64 / (high - low) as f64;
        let (before, after) = (low, self.numbers.span().saturating_sub(high));
        Some(([first + -(before as f64 * gap_ns) as i64, last + (after as f64 * gap_ns) as i64], before + after))
    }

    fn into_tally(mut self) -> Tally {
        self.meter.finish(self.numbers.span() + 1, &mut ());
        self.meter.into_block().take()
    }
}

/// The result of one flow, from its sub-flows, of which there is at least one.
fn finish(subflows: Vec<Measuring>, notices: &mut Vec<Notice>) -> (FlowResult, Tally) {
    let name = subflows[0].survey.name.clone();
    let surveys = || subflows.iter().map(|subflow| &subflow.survey).filter(|survey| survey.sent.is_some());
    let size = surveys().next().unwrap_or(&subflows[0].survey).size;
    let size = size.filter(|size| surveys().all(|survey| survey.size == Some(*size)));
    let sending: Vec<_> = subflows.iter().filter_map(Measuring::sending).collect();
    let first_sent = sending.iter().map(|([first, _], _)| *first).min();
    let last_sent = sending.iter().map(|([_, last], _)| *last).max();
    let untimed: u64 = sending.iter().map(|(_, untimed)| untimed).sum();

    let mut own_warnings = Vec::new();
    for drift in subflows.iter().filter_map(|subflow| subflow.drift) {
        own_warnings.push(Warning::DriftRemoved { drift_ppm: drift * 1e6 });
    }
    if surveys().any(|survey| survey.out_of_order > 0) {
        own_warnings.push(Warning::RowsOutOfOrder {});
    }
    if size.is_none() {
        own_warnings.push(Warning::NoBitRate {});
    }
    if untimed > 0 {
        own_warnings.push(Warning::SendTimesAssumed { packets: untimed });
    }

    let tallies: Vec<_> = subflows.into_iter().map(Measuring::into_tally).collect();
    let tally = Tally::of_concurrent(tallies.iter());
    let all_warnings = tally.counts.warnings().into_iter().chain(own_warnings);
    notices.extend(all_warnings.map(|warning| Notice::from(warning).of_flow(&name)));
    let sending_ns = last_sent.zip(first_sent).map(|(last, first)| last - first);
    (FlowResult::measured(&name, &tally, size.unwrap_or_default(), sending_ns, ClockBasis::UNKNOWN), tally)
}

/// Where each sub-flow is in a list that is in the order of their first rows.
#[derive(Default)]
struct Places {
    by_flow: HashMap<String, HashMap<u32, usize>>,
}

impl Places {
    fn of(&self, entry: &Entry<'_>) -> Option<usize> {
        self.by_flow.get(entry.flow)?.get(&entry.subflow).copied()
    }

    fn insert(&mut self, entry: &Entry<'_>, place: usize) {
        self.by_flow.entry(entry.flow.to_owned()).or_default().insert(entry.subflow, place);
    }
}

fn group_by_flow(subflows: Vec<Measuring>) -> Vec<Vec<Measuring>> {
    let mut flows: Vec<Vec<Measuring>> = Vec::new();
    for subflow in subflows {
        match flows.iter_mut().find(|flow| flow[0].survey.name == subflow.survey.name) {
            Some(flow) => flow.push(subflow),
            None => flows.push(vec![subflow]),
        }
    }
    flows
}

/// A pipe can't be read twice, so it is copied first.
fn open(path: &Path) -> Result<File> {
    let unreadable = |error: io::Error| {
        Failure::input(format!("cannot read it: {error}")).hint("name a trace or a capture that you may read")
    };
    let mut file =
        File::open(if path == Path::new("-") { Path::new("/dev/stdin") } else { path }).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.is_file() {
        return Ok(file);
    }
    let mut copy = tempfile::tempfile().cannot("make a temporary file")?;
    io::copy(&mut file, &mut copy).map_err(unreadable).map(|_| copy)
}

fn read(mut file: &File, port: u16, visit: Visit<'_>) -> Result<Vec<Warning>> {
    file.rewind().cannot("read it")?;
    let mut input = BufReader::with_capacity(1 << 16, file);
    if capture::is_capture(input.fill_buf().cannot("read it")?) {
        capture::read(input, port, visit)
    } else {
        table::read(input, visit)
    }
}

/// `interrupted` is asked as it goes.
pub fn analyze(path: &Path, options: &Options, interrupted: impl Fn() -> bool) -> Result<Analysis> {
    let go_on =
        || if interrupted() { Err(Failure::new("interrupted").with_code(ErrorCode::Interrupted)) } else { Ok(()) };
    measure(path, options, go_on).map_err(|failure| failure.at(path.display()))
}

fn measure(path: &Path, options: &Options, go_on: impl Fn() -> Result<()>) -> Result<Analysis> {
    let file = open(path)?;
    let (mut surveys, mut places) = (Vec::new(), Places::default());
    let warnings = read(&file, options.port, &mut |entry| {
        let place = places.of(&entry).unwrap_or(surveys.len());
        if place == MOST_FLOWS {
            return Err(Failure::input(format!("it has more than {MOST_FLOWS} flows and sub-flows")).hint("split it"));
        }
        if place == surveys.len() {
            places.insert(&entry, place);
            surveys.push(Survey::new(&entry));
        }
        surveys[place].add(&entry, options.remove_drift);
        go_on()
    })?;
    if surveys.is_empty() {
        return Err(Failure::input("it holds no test packets").hint(format!(
            "a trace needs rows under its header; a capture needs UDP to or from port {} (see --port), and sees none that AF_XDP sent or received",
            options.port
        )));
    }

    let mut rows_left: u64 = surveys.iter().map(|survey| survey.rows).sum();
    let mut flows = surveys.into_iter().map(|survey| Measuring::new(survey, options)).collect::<Result<Vec<_>>>()?;
    read(&file, options.port, &mut |entry| {
        // A file that is still being written has grown since the first reading.
        if let Some(place) = places.of(&entry).filter(|_| rows_left > 0) {
            rows_left -= 1;
            flows[place].add(&entry);
        }
        go_on()
    })?;
    let mut notices = warnings.into_iter().map(Notice::from).collect();
    let (flows, tallies) = group_by_flow(flows).into_iter().map(|flow| finish(flow, &mut notices)).unzip();
    let mut result = TrialResult::new(Judgement::new(Verdict::Valid, Reason::FileRead {}), flows);
    for notice in notices {
        result.add_labelled_notice(notice);
    }
    Ok(Analysis { result, tallies })
}
