//! Sends each record to all that want it: the terminal, the JSON document, the result file, the page and the trace.

mod live;
mod page;
mod std_stream;

use std::io;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use live::Live;
use page::PageFile;
use serde::Serialize;
use serde_json::{Map, Value, json};
use wirepace_core::findings::Note;
use wirepace_core::results::document::Document;
use wirepace_core::results::record::{FlowStart, Header, Record, SCHEMA, TraceRow};
use wirepace_core::results::result::TrialResult;
use wirepace_core::time::utc;
use wirepace_core::trial::Thresholds;
use wirepace_core::{Context, Failure, Result};
use wirepace_engine::coordinator::Observer;
use wirepace_report::store::file::{Reserved, ResultFile};
use wirepace_report::text::TrialText;
use wirepace_report::text::outcome::Outcome;
use wirepace_report::text::progress::{self, Progress};
use wirepace_trace::{TraceWriter, TracedFlow};

use crate::bar::Bar;
pub use crate::console::std_stream::write_output;
use crate::console::std_stream::{StdStream, output_failure};
use crate::options::OutputOptions;
use crate::signals;

const THRESHOLD_NOT_MET: u8 = 1;
const BAD_INPUT: u8 = 2;
const COULD_NOT_RUN: u8 = 3;

pub struct Console {
    syntax: clap::Command,
    json: bool,
    document: Document,
    /// What `--json` prints in place of this run's own document, if all goes well.
    answer: Option<Value>,
    text: TrialText,
    /// An experiment's brief lines about its trials, in place of `text`.
    progress: Option<Progress>,
    bar: Option<Bar>,
    live: Option<Live>,
    file: Option<ResultFile>,
    page: Option<PageFile>,
    trace_file: Option<Reserved>,
    trace: Option<(TraceWriter<Reserved>, String)>,
    summary: Map<String, Value>,
    outcome: Option<Outcome>,
    /// The latest trial's results, which wait in case the outcome is to come before them.
    results: Vec<String>,
    /// The first file that couldn't be written. The measurement goes on without it.
    write_failure: Option<Failure>,
}

impl Console {
    pub fn new(syntax: clap::Command, command: String, arguments: Vec<String>) -> Self {
        let json = arguments.iter().any(|word| word == "--json");
        let version = env!("CARGO_PKG_VERSION").into();
        let header = Header { schema: SCHEMA, command, version, arguments, started_utc: utc(SystemTime::now()) };
        Self {
            syntax,
            json,
            document: Document { header, ..Document::default() },
            answer: None,
            text: TrialText::brief(),
            progress: None,
            bar: None,
            live: None,
            file: None,
            page: None,
            trace_file: None,
            trace: None,
            summary: Map::new(),
            outcome: None,
            results: Vec::new(),
            write_failure: None,
        }
    }

    /// Every command and option of the program.
    pub fn syntax(&self) -> &clap::Command {
        &self.syntax
    }

    pub fn is_json(&self) -> bool {
        self.json
    }

    /// For output that is JSON without `--json`.
    pub fn print_json(&mut self) {
        self.json = true;
    }

    pub fn header(&self) -> &Header {
        &self.document.header
    }

    pub fn trials(&self) -> &[TrialResult] {
        &self.document.trials
    }

    pub fn open_files(&mut self, options: &OutputOptions, trace: Option<&Path>, input: Option<&Path>) -> Result<()> {
        self.open_files_except(options, trace, input.as_slice())
    }

    /// No output may overwrite one of `inputs`.
    pub fn open_files_except(&mut self, options: &OutputOptions, trace: Option<&Path>, inputs: &[&Path]) -> Result<()> {
        self.trace_file = trace.map(|path| Reserved::new(path, options.force, &[])).transpose()?;
        if let Some(path) = &options.output {
            let in_use: Vec<_> = trace.into_iter().chain(inputs.iter().copied()).collect();
            let file = self.file.insert(ResultFile::new(Reserved::new(path, options.force, &in_use)?));
            file.append(&Record::Header(self.document.header.clone()))?;
        }
        if let Some(path) = &options.html {
            let in_use: Vec<_> =
                trace.into_iter().chain(inputs.iter().copied()).chain(options.output.as_deref()).collect();
            let page = self.page.insert(PageFile::new(Reserved::new(path, options.force, &in_use)?));
            page.add(&Record::Header(self.document.header.clone()));
        }
        if options.live && self.document.header.command == "analyze" {
            return Err(Failure::input("a file has nothing to show live").hint("leave out --live, or use --html"));
        }
        self.live = options.live.then(|| Live::start(&self.document.header)).transpose()?;
        Ok(())
    }

    /// A record of the soak that is being resumed.
    pub fn recall(&mut self, record: &Record) {
        if let Record::Header(header) = record {
            self.document.header = header.clone();
        }
        if matches!(record, Record::Notice(_)) {
            self.document.add(record);
        }
        self.page.iter_mut().for_each(|page| page.add(record));
        self.live.iter().for_each(|live| live.add(record));
    }

    pub fn append_to(&mut self, file: ResultFile) {
        self.file = Some(file);
    }

    /// Results, for people.
    pub fn print(&mut self, lines: &[String]) {
        let lines = [&std::mem::take(&mut self.results), lines].concat();
        if !self.json && !lines.is_empty() {
            self.put(StdStream::Out, &lines);
        }
    }

    /// Prints the full text of a record.
    pub fn print_record(&mut self, record: &Record, lines: Vec<String>) {
        match record {
            Record::Result { .. } => self.results.extend(lines),
            _ if lines.is_empty() => {}
            _ => self.print(&lines),
        }
    }

    fn put(&self, stream: StdStream, lines: &[String]) {
        match (&self.live, &self.bar) {
            (Some(live), _) => live.hold(stream, lines),
            (None, Some(bar)) => bar.aside(|| stream.put(lines)),
            (None, None) => stream.put(lines),
        }
    }

    pub fn follow(&mut self, progress: Progress) {
        self.progress = Some(progress);
    }

    /// Prints an experiment's findings, if it got as far as a trial or an outcome.
    pub fn conclude(&mut self, describe: impl FnOnce(&[TrialResult]) -> Vec<String>) {
        self.bar = None;
        let trials = &self.document.trials;
        if !trials.is_empty() || self.outcome.is_some() {
            let gap = self.progress.is_none_or(|progress| progress.show_trials).then(String::new);
            let warnings = self.progress.map(|_| progress::warnings(trials)).unwrap_or_default();
            let lines: Vec<_> = gap.into_iter().chain(describe(trials)).chain(warnings).collect();
            self.print(&lines);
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

    /// Takes the command's summary. If that has an outcome, it is printed before the results and sets the exit status.
    pub fn sum_up(&mut self, summary: &impl Serialize) -> Result<()> {
        if let Value::Object(figures) = serde_json::to_value(summary).cannot("encode the summary")? {
            self.summary = figures;
        }
        self.outcome = Outcome::of(&self.summary);
        self.results.splice(..0, self.outcome.iter().flat_map(Outcome::lines));
        Ok(())
    }

    /// For `report` and `schema`, whose JSON is not about themselves.
    pub fn answer_with(&mut self, document: Value) {
        self.answer = Some(document);
    }

    pub fn judge(&mut self, thresholds: Thresholds, trial: &TrialResult) -> Result<()> {
        thresholds.assess(trial).map_or(Ok(()), |assessment| self.sum_up(&assessment))
    }

    pub fn finish(mut self, outcome: Result<()>) -> ExitCode {
        // Long results push the outcome off the screen, so the last line repeats it.
        self.print(&Vec::from_iter(self.outcome.as_ref().map(Outcome::headline)));
        self.write_trace(TraceWriter::flush);
        let error = outcome.err().or(self.write_failure.take());
        let summary = std::mem::take(&mut self.summary);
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
            let lines: Vec<_> = [format!("error: {message}")]
                .into_iter()
                .chain(hint.iter().map(|hint| format!("hint: {hint}")))
                .collect();
            StdStream::Err.put(&lines);
        }
        ExitCode::from(match (signals::caught(), &self.document.error) {
            (Some(signal), _) => 128 + signal,
            (None, Some(failure)) if failure.bad_input => BAD_INPUT,
            (None, Some(_)) => COULD_NOT_RUN,
            (None, None) if self.outcome.is_some_and(|outcome| !outcome.is_pass()) => THRESHOLD_NOT_MET,
            (None, None) => 0,
        })
    }
}

impl Observer for Console {
    fn expect_time_left(&mut self, left: Duration) {
        match &self.live {
            Some(live) => live.expect_more(left),
            None => self.bar.get_or_insert_with(Bar::new).expect_more(left),
        }
    }

    fn record(&mut self, record: Record) {
        if let Record::Start { flows, .. } = &record {
            self.begin_trace(flows);
        }
        self.show(&record);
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
        match self.progress {
            Some(progress) => self.print(&progress.lines(&record)),
            None => {
                let lines = self.text.lines(&record);
                self.print_record(&record, lines);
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
