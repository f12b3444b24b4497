//! Measures a file's packets with the same meter as a live run. It reads the file twice, in constant memory: first for
//! where each flow starts, and for its least delay and drift.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use wirepace_core::findings::{ErrorCode, Notice, Reason, Warning};
use wirepace_core::measure::meter::{Meter, Packet};
use wirepace_core::measure::tally::Tally;
use wirepace_core::results::result::{ClockBasis, FlowResult, TrialResult};
use wirepace_core::results::verdict::{Judgement, Verdict};
use wirepace_core::time::{SECOND, Stamp};
use wirepace_core::{Failure, Result, show};

use crate::entry::Entry;
use crate::files::Files;
use crate::survey::{Survey, Unwrapper};

const MOST_FLOWS: usize = 1024;
/// Open gaps that a flow may have, if it has that many packets.
const MOST_GAPS: u64 = 1 << 20;
/// A meter takes about a megabyte. A flow of no more rows than this takes less as a list, and is measured at the end.
const MOST_ROWS_HELD: u64 = 16_384;
/// Rows that are out of order wait to be sorted. This many can wait, in all flows together.
const MOST_ROWS_SORTED: usize = 1 << 21;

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
    /// The most by which the file's rounding of its times can have changed a delay.
    pub rounding_ns: i64,
}

/// The second reading of a flow.
struct Measuring {
    survey: Survey,
    numbers: Unwrapper,
    drift: Option<f64>,
    /// The lowest and highest numbers that have times.
    timed: Option<(u64, u64)>,
    wait_ns: i64,
    /// A large flow has a meter, and a small one holds its packets.
    meter: Option<Meter>,
    held: Vec<Packet>,
    /// Packets that wait to be put in order, by their time of arrival and then their row.
    waiting: BTreeMap<(Stamp, u64), Packet>,
    most_waiting: usize,
    rows_read: u64,
    latest_arrival: Option<Stamp>,
    is_unsorted: bool,
}

impl Measuring {
    fn new(survey: Survey, most_waiting: usize, options: &Options) -> Result<Self> {
        let width = survey.width();
        if width.span() >= 1 << 62 {
            return Err(Failure::input(format!("the sequence numbers of {} are more than 2^62 apart", survey.name())));
        }
        if let Some(packets) = survey.missing_file() {
            let gap = show::counted(packets, "packet");
            return Err(Failure::input(format!("{gap} of {} would lie between two of the files", survey.name()))
                .hint("name every file of the capture; if none is missing, join them with `mergecap` or `cat`"));
        }
        let mut flow = Self {
            numbers: Unwrapper { latest: width.first, ..width },
            drift: survey.hull.slope(),
            timed: None,
            wait_ns: options.wait_ns.unwrap_or(SECOND),
            meter: None,
            held: Vec::new(),
            waiting: BTreeMap::new(),
            most_waiting: if survey.out_of_order > 0 { most_waiting } else { 0 },
            rows_read: 0,
            latest_arrival: None,
            is_unsorted: false,
            survey,
        };
        if flow.survey.rows > MOST_ROWS_HELD {
            flow.meter = Some(flow.new_meter());
        } else {
            flow.held.reserve_exact(flow.survey.rows as usize);
        }
        Ok(flow)
    }

    fn new_meter(&self) -> Meter {
        // The least delay may be a clock's offset, so it adds nothing to the wait.
        let mut meter = Meter::new(self.wait_ns, self.survey.rows.min(MOST_GAPS) as usize + 2);
        meter.suggest_baseline(self.survey.least_delay_ns);
        if let Some((drift, (first, _))) = self.drift.zip(self.survey.sent) {
            meter.suggest_baseline(self.survey.hull.least_without(drift, first).unwrap_or(i64::MAX));
        }
        meter
    }

    fn add(&mut self, entry: &Entry<'_>) {
        let sequence = self.numbers.follow(entry.sequence).abs_diff(self.numbers.least);
        let (Some((sent, arrived)), Some((first, _))) = (entry.times, self.survey.sent) else { return };
        self.timed =
            Some(self.timed.map_or((sequence, sequence), |(low, high)| (low.min(sequence), high.max(sequence))));
        self.rows_read += 1;
        let place = (arrived, self.rows_read);
        let arrived = arrived + self.drift.map_or(0, |drift| (-drift * (sent - first) as f64).round() as i64);
        let packet = Packet { sequence, sent, arrived, intact: entry.intact, marks: entry.marks };
        if self.most_waiting == 0 {
            return self.record(packet);
        }
        self.waiting.insert(place, packet);
        self.release(self.most_waiting);
    }

    /// Measures the earliest of the waiting packets, until only `left` wait.
    fn release(&mut self, left: usize) {
        while self.waiting.len() > left
            && let Some(((arrived, _), packet)) = self.waiting.pop_first()
        {
            self.is_unsorted |= self.latest_arrival.replace(arrived) > Some(arrived);
            self.record(packet);
        }
    }

    fn record(&mut self, packet: Packet) {
        match &mut self.meter {
            Some(meter) => _ = meter.record(&packet, &mut ()),
            None => self.held.push(packet),
        }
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
        let mut meter = self.meter.take().unwrap_or_else(|| self.new_meter());
        for packet in &self.held {
            meter.record(packet, &mut ());
        }
        meter.finish(self.numbers.span() + 1, &mut ());
        let mut tally = meter.into_block().take();
        if self.survey.lacks_send_times {
            tally.histograms.delay_ns = None;
        }
        if self.survey.has_batches {
            tally.histograms.spacing_ns = None;
            tally.histograms.ipdv_ns = None;
            tally.counts.jitter_ns = None;
        }
        tally
    }
}

/// The result of one flow, from its sub-flows, of which there is at least one.
fn finish(subflows: Vec<Measuring>, notices: &mut Vec<Notice>) -> (FlowResult, Tally) {
    let name = subflows[0].survey.name();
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
    if surveys().any(|survey| survey.lacks_send_times) {
        own_warnings.push(Warning::BatchesCutShort {});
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
        match flows.iter_mut().find(|flow| flow[0].survey.flow == subflow.survey.flow) {
            Some(flow) => flow.push(subflow),
            None => flows.push(vec![subflow]),
        }
    }
    flows
}

/// `interrupted` is asked as it goes.
pub fn analyze(path: &Path, options: &Options, interrupted: impl Fn() -> bool) -> Result<Analysis> {
    analyze_files(&[path], options, interrupted)
}

/// Measures the files of a rotated capture as one. They may be named in any order.
pub fn analyze_files(paths: &[&Path], options: &Options, interrupted: impl Fn() -> bool) -> Result<Analysis> {
    let go_on =
        || if interrupted() { Err(Failure::new("interrupted").with_code(ErrorCode::Interrupted)) } else { Ok(()) };
    let mut files = Files::open(paths, options.port, &go_on)?;
    let mut surveyed = survey(&mut files, options)?;
    if files.probes.batches.learn_sizes() {
        surveyed = survey(&mut files, options)?;
    }
    let (surveys, places) = surveyed;
    let named = |why: Failure| match paths {
        [only] => why.at(only.display()),
        _ => why,
    };
    if surveys.is_empty() {
        let subject = if paths.len() == 1 { "it holds" } else { "the files hold" };
        return Err(named(Failure::input(format!("{subject} no test packets")).hint(format!(
            "a trace needs rows under its header; a capture needs UDP to or from port {} (see --port), and sees none that AF_XDP sent or received",
            options.port
        ))));
    }
    files.probes.batches.check().map_err(named)?;
    let most_waiting = MOST_ROWS_SORTED / surveys.iter().filter(|survey| survey.out_of_order > 0).count().max(1);
    let flows =
        surveys.into_iter().map(|survey| Measuring::new(survey, most_waiting, options)).collect::<Result<Vec<_>>>();
    measure(&mut files, flows.map_err(named)?, &places)
}

fn survey(files: &mut Files<'_>, options: &Options) -> Result<(Vec<Survey>, Places)> {
    let (mut surveys, mut places) = (Vec::new(), Places::default());
    files.read(|file, entry| {
        let place = places.of(&entry).unwrap_or(surveys.len());
        if place == MOST_FLOWS {
            return Err(Failure::input(format!("it has more than {MOST_FLOWS} flows and sub-flows")).hint("split it"));
        }
        if place == surveys.len() {
            places.insert(&entry, place);
            surveys.push(Survey::new(&entry));
        }
        surveys[place].add(file, &entry, options.remove_drift);
        Ok(())
    })?;
    Ok((surveys, places))
}

fn measure(files: &mut Files<'_>, mut flows: Vec<Measuring>, places: &Places) -> Result<Analysis> {
    let mut rows_left: u64 = flows.iter().map(|flow| flow.survey.rows).sum();
    let warnings = files.read(|_, entry| {
        // A file that is still being written has grown since the first reading.
        if let Some(place) = places.of(&entry).filter(|_| rows_left > 0) {
            rows_left -= 1;
            flows[place].add(&entry);
        }
        Ok(())
    })?;
    flows.iter_mut().for_each(|flow| flow.release(0));
    if let Some(flow) = flows.iter().find(|flow| flow.is_unsorted) {
        return Err(Failure::input(format!("the packets of {} are too far out of order to sort", flow.survey.name()))
            .hint("sort a trace by receive_ns, or a capture with `reordercap`"));
    }
    let step_ns = |warning: &Warning| match warning {
        Warning::TimesRounded { step_ns } | Warning::CoarseCaptureTimes { step_ns } => *step_ns,
        _ => 0,
    };
    let rounding_ns = warnings.iter().map(step_ns).max().unwrap_or(0);
    let mut notices = warnings.into_iter().map(Notice::from).collect();
    let (flows, tallies) = group_by_flow(flows).into_iter().map(|flow| finish(flow, &mut notices)).unzip();
    let mut result = TrialResult::new(Judgement::new(Verdict::Valid, Reason::FileRead {}), flows);
    for notice in notices {
        result.add_labelled_notice(notice);
    }
    Ok(Analysis { result, tallies, rounding_ns })
}
