//! Sends each record to all that want it: the terminal, the JSON document, the result file, the page and the trace.

mod live;
mod page;
mod std_stream;

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use live::Live;
use page::PageFile;
use serde_json::{Value, json};
use wirepace_core::experiment::baseline::Noise;
use wirepace_core::findings::Note;
use wirepace_core::judge::Assessment;
use wirepace_core::results::document::Document;
use wirepace_core::results::record::{FlowStart, Header, Record, SCHEMA, TraceRow};
use wirepace_core::time::utc;
use wirepace_core::{Context, Failure, Result};
use wirepace_engine::coordinator::Observer;
use wirepace_report::quiet;
use wirepace_report::store::file::ResultFile;
use wirepace_report::store::reserved::Reserved;
use wirepace_report::text::{TrialText, outcome};
use wirepace_report::views::{self, Summary, from_keys, to_keys};
use wirepace_trace::{TraceWriter, TracedFlow};

pub use crate::console::std_stream::write_output;
use crate::console::std_stream::{StdStream, output_failure};
use crate::options::{LiveOptions, MetricsOptions, OutputOptions, SharedMetrics};
use crate::{bar, signals};

const THRESHOLD_NOT_MET: u8 = 1;
const BAD_INPUT: u8 = 2;
const COULD_NOT_RUN: u8 = 3;

#[derive(Default)]
pub struct Console {
    /// Every command and option of the program.
    pub syntax: clap::Command,
    /// Standard output gets one JSON document, and no text.
    pub json: bool,
    pub document: Document,
    /// What the command found, and how that fared against its thresholds. They are given out when it ends.
    pub summary: Option<Summary>,
    pub assessment: Option<Assessment>,
    /// What `report` and `schema` print in place of their own documents, if all goes well.
    pub answer: Option<Value>,
    pub file: Option<ResultFile>,
    /// For a comparison with a baseline.
    pub noise: Noise,
    is_brief: bool,
    /// Nothing is printed but a few lines at the end, unless all is well.
    is_quiet: bool,
    text: TrialText,
    bar: Option<indicatif::ProgressBar>,
    live: Option<Live>,
    metrics: Option<SharedMetrics>,
    page: Option<PageFile>,
    trace_file: Option<Reserved>,
    trace: Option<(TraceWriter<Reserved>, String)>,
    /// The files that the command reads or writes, which no other output may overwrite.
    pub files_in_use: Vec<PathBuf>,
    /// The latest trial's results, which wait in case the outcome is to come before them.
    results: Vec<String>,
    /// The first file that couldn't be written. The measurement goes on without it.
    write_failure: Option<Failure>,
}

impl Console {
    /// It needs no parsed arguments, so that a usage error has its JSON too.
    pub fn new(syntax: clap::Command, arguments: Vec<String>) -> Self {
        let json = arguments.iter().any(|word| word == "--json");
        let command =
            arguments.first().filter(|word| syntax.find_subcommand(word).is_some()).cloned().unwrap_or_default();
        let version = env!("CARGO_PKG_VERSION").into();
        let header = Header { schema: SCHEMA, command, version, arguments, started_utc: utc(SystemTime::now()) };
        Self { syntax, json, document: Document { header, ..Document::default() }, ..Self::default() }
    }

    pub fn reserve(&mut self, path: Option<&Path>, force: bool) -> Result<Option<Reserved>> {
        let file = path.map(|path| Reserved::new(path, force, &self.files_in_use)).transpose()?;
        self.files_in_use.extend(path.map(PathBuf::from));
        Ok(file)
    }

    pub fn open_trace(&mut self, path: Option<&Path>, force: bool) -> Result<()> {
        self.trace_file = self.reserve(path, force)?;
        Ok(())
    }

    pub fn open_files(&mut self, options: &OutputOptions) -> Result<()> {
        self.is_brief = !options.verbose;
        self.is_quiet = options.quiet;
        self.text = TrialText::new(&self.document.header.command, self.is_brief);
        self.file = self.reserve(options.output.as_deref(), options.force)?.map(ResultFile::new);
        self.page = self.reserve(options.html.as_deref(), options.force)?.map(PageFile::new);
        self.record(Record::Header(self.document.header.clone()));
        Ok(())
    }

    pub fn open(&mut self, options: &LiveOptions) -> Result<()> {
        self.open_files(&options.files)?;
        self.live = options.live.then(|| Live::start(&self.document.header)).transpose()?;
        Ok(())
    }

    pub fn serve_metrics(&mut self, options: &MetricsOptions) -> Result<()> {
        self.metrics = options.wanted();
        options.serve(self.metrics.clone(), Vec::new)
    }

    /// A record of the soak that is being resumed.
    pub fn recall(&mut self, record: &Record) {
        if let Record::Header(header) = record {
            self.document.header = header.clone();
        }
        if matches!(record, Record::Notice(_)) {
            self.document.add(record);
        }
        if let (Record::Plan(_), Some(metrics)) = (record, &self.metrics) {
            metrics.lock().add(record);
        }
        self.page.iter_mut().for_each(|page| page.add(record));
        self.live.iter().for_each(|live| live.add(record));
    }

    /// Results, for people.
    pub fn print(&mut self, lines: &[String]) {
        let lines = [&std::mem::take(&mut self.results), lines].concat();
        if !self.json && !lines.is_empty() {
            self.put(StdStream::Out, &lines);
        }
    }

    fn put(&self, stream: StdStream, lines: &[String]) {
        match (&self.live, &self.bar) {
            _ if self.is_quiet => {}
            (Some(live), _) => live.hold(stream, lines),
            (None, Some(bar)) => bar.suspend(|| stream.put(lines)),
            (None, None) => stream.put(lines),
        }
    }

    /// Sends a note to every output.
    pub fn note(&mut self, note: Note) {
        self.record(Record::of_note(note));
    }

    /// Passes a record to the document, the page and the live display, and a note to standard error too.
    fn show(&mut self, record: &Record) {
        if let Record::Notice(note) = record {
            self.put(StdStream::Err, &[format!("note: {}", note.sentence())]);
        }
        self.document.add(record);
        self.page.iter_mut().for_each(|page| page.add(record));
        self.live.iter().for_each(|live| live.add(record));
    }

    fn lose_file(&mut self, failure: Failure) {
        self.note(Note::FileAbandoned { cause: failure.message.clone() });
        self.write_failure.get_or_insert(failure.hint("free some space, or write to another disk"));
    }

    fn begin_trace(&mut self, flows: &[FlowStart]) {
        let Some(file) = self.trace_file.take() else { return };
        let traced = |FlowStart { spec, wire_bits, .. }: &FlowStart| TracedFlow {
            name: spec.name.clone(),
            payload_bytes: spec.payload_bytes,
            wire_bytes: (wire_bits / 8.0) as u32,
            verified: spec.settings.verify,
        };
        let action = format!("write {}", file.path().display());
        let is_spread = flows.iter().any(|flow| flow.spec.subflows() > 1);
        let begin = if is_spread { TraceWriter::with_subflows } else { TraceWriter::new };
        match begin(file, flows.iter().map(traced).collect()).cannot(&action) {
            Ok(writer) => self.trace = Some((writer, action)),
            Err(failure) => self.lose_file(failure),
        }
    }

    fn write_trace(&mut self, write: impl FnOnce(&mut TraceWriter<Reserved>) -> io::Result<()>) {
        if let Some(Err(failure)) = self.trace.as_mut().map(|(writer, action)| write(writer).cannot(action)) {
            self.trace = None;
            self.lose_file(failure);
        }
    }

    fn print_conclusion(&mut self, assessment: Option<&Assessment>) {
        if self.is_quiet {
            return StdStream::Out.put(&quiet::lines(&self.document, self.summary.as_ref(), assessment));
        }
        self.bar.take().inspect(|bar| bar.finish_and_clear());
        self.results.splice(..0, assessment.into_iter().flat_map(outcome::lines));
        let is_empty = views::is_experiment(&self.document) && self.document.trials.is_empty() && assessment.is_none();
        // `locate` has its routes before any trial.
        let has_routes = matches!(&self.summary, Some(Summary::Locate(found)) if !found.paths.is_empty());
        if !is_empty || has_routes {
            self.print(&views::conclusion(&self.document, self.summary.as_ref(), self.is_brief));
        }
        // Long results push the outcome off the screen, so the last line repeats it.
        self.print(&Vec::from_iter(assessment.map(outcome::headline)));
    }

    pub fn finish(mut self, outcome: Result<()>) -> ExitCode {
        let mut summary = to_keys(&self.summary);
        summary.extend(to_keys(&self.assessment));
        // Some commands' summaries hold their own.
        let assessment: Option<Assessment> = from_keys(&summary).ok();
        self.print_conclusion(assessment.as_ref());
        if let Some(Err(failure)) = self
            .trace
            .take()
            .map(|(writer, action)| writer.finish().and_then(|mut file| file.replace_old()).cannot(action))
        {
            self.lose_file(failure);
        }
        let error = outcome.err().or(self.write_failure.take());
        self.record(Record::End { summary, error });
        self.live = None;
        let page_failure = self.page.take().and_then(|page| page.finish().err());
        self.document.error = self.document.error.take().or(self.write_failure.take()).or(page_failure);

        if self.json {
            let answer = self.answer.take().filter(|_| self.document.error.is_none());
            let answer = answer.unwrap_or_else(|| json!(self.document));
            write_output(|out| writeln!(out, "{answer:#}"));
        }
        self.document.error = self.document.error.take().or_else(output_failure);
        if let Some(Failure { message, hint, .. }) = &self.document.error {
            StdStream::Err.put(&[format!("error: {message}")]);
            StdStream::Err.put(hint.as_ref().map(|hint| format!("hint: {hint}")).as_slice());
        }
        ExitCode::from(match (signals::caught(), &self.document.error) {
            (Some(signal), _) => 128 + signal,
            (None, Some(failure)) if failure.bad_input => BAD_INPUT,
            (None, Some(_)) => COULD_NOT_RUN,
            (None, None) if assessment.is_some_and(|assessment| !assessment.thresholds_met) => THRESHOLD_NOT_MET,
            (None, None) => 0,
        })
    }
}

impl Observer for Console {
    fn expect_time_left(&mut self, left: Duration) {
        match &self.live {
            Some(live) => live.expect_more(left),
            None if self.is_quiet => {}
            None => bar::expect_end(&mut self.bar, Instant::now() + left),
        }
    }

    fn record(&mut self, record: Record) {
        if let Record::Start { flows, .. } = &record {
            self.begin_trace(flows);
        }
        self.show(&record);
        self.noise.add(&record);
        self.metrics.iter().for_each(|metrics| metrics.lock().add(&record));
        match self.file.as_mut().map_or(Ok(None), |file| file.append(&record)) {
            Ok(None) => {}
            // Nothing may follow the last record.
            Ok(Some(news)) if matches!(record, Record::End { .. }) => {
                self.put(StdStream::Err, &[format!("note: {news}")])
            }
            Ok(Some(news)) => self.note(news),
            Err(failure) => {
                self.file = None;
                self.lose_file(failure);
            }
        }
        match (views::progress(&self.document.header.command), &record) {
            (Some(progress), _) => self.print(&progress.lines(&record)),
            (None, Record::Result { .. }) => self.results.extend(self.text.lines(&record)),
            (None, _) => {
                let lines = self.text.lines(&record);
                if !lines.is_empty() {
                    self.print(&lines);
                }
            }
        }
    }

    fn trace(&mut self, flow: usize, rows: &[TraceRow]) {
        self.write_trace(|writer| writer.add(flow, rows));
    }

    fn trace_subflow(&mut self, flow: usize, subflow: usize, rows: &[TraceRow]) {
        self.write_trace(|writer| writer.add_subflow(flow, subflow, rows));
    }

    fn has_stored_all(&self) -> bool {
        self.file.as_ref().map_or(self.write_failure.is_none(), ResultFile::has_every_record)
    }

    fn is_interrupted(&self) -> bool {
        signals::caught().is_some()
    }
}
