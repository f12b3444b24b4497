//! `wirepace report`: stored results as text, a page, tables or JSON.

mod arguments;
mod sources;

pub use arguments::Arguments;

use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use arguments::{Format, TableName};
use serde_json::{Value, json};
use sources::Source;
use wirepace_core::findings::Note;
use wirepace_core::results::document::Document;
use wirepace_core::{Context, Failure, Result};
use wirepace_report::compare::comparison::{self, Comparison};
use wirepace_report::export::csv::{CsvTable, CsvWriter};
use wirepace_report::export::hlog::{Entries, Log};
use wirepace_report::export::{driver_rows, summary_csv, textfile};
use wirepace_report::page::{self, Detail, Run};
use wirepace_report::store::stored::Stored;
use wirepace_report::transcript;
use wirepace_report::views::to_keys;

use crate::console::{Console, write_output};

/// A larger report waits in a temporary file.
const MOST_BYTES_IN_MEMORY: usize = 16 << 20;
const WRITE: &str = "put the report together";

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let format = arguments::choose_format(arguments)?;
    if format == Format::Json && arguments.output.is_none() {
        console.json = true;
    }
    let inputs: Vec<&Path> = arguments.files.iter().map(PathBuf::as_path).collect();
    console.files_in_use.clone_from(&arguments.files);
    let file = console.reserve(arguments.output.as_deref(), arguments.force)?;

    // Held back until all the input has been read, so that a damaged file leaves no report that looks whole.
    let mut draft = BufWriter::new(tempfile::spooled_tempfile(MOST_BYTES_IN_MEMORY));
    let sources = sources::named(&inputs)?;
    let runs = match format {
        Format::Text | Format::Json | Format::Drivers | Format::Prometheus => read_all(&sources, console),
        Format::Html => write_page(&sources, console, &mut draft),
        Format::Csv => match arguments.table.unwrap_or(TableName::Trials).of_records() {
            Some(table) => write_csv(&sources, table, console, &mut draft),
            None => read_all(&sources, console).and_then(|runs| summary_csv::write(&runs, &mut draft).map(|()| runs)),
        },
        Format::Hlog => write_log(&sources, arguments::log_entries(arguments)?, console, &mut draft),
    }?;
    let runs: Vec<_> = runs.iter().collect();
    match (format, runs.as_slice()) {
        (Format::Text, [one]) => writeln!(draft, "{}", transcript::lines(one).join("\n")),
        (Format::Text, several) => writeln!(draft, "{}", comparison::lines(several).join("\n")),
        (Format::Drivers, runs) => writeln!(draft, "{}", drivers_table(&sources, runs)?.join("\n")),
        (Format::Prometheus, runs) => write!(draft, "{}", textfile::page(runs)),
        (Format::Json, _) if file.is_some() => writeln!(draft, "{:#}", document(&runs, console)),
        _ => Ok(()),
    }
    .cannot(WRITE)?;

    let mut draft = draft.into_inner().cannot(WRITE)?;
    draft.rewind().cannot(WRITE)?;
    match file {
        Some(file) => file.fill(draft)?,
        None => write_output(|out| io::copy(&mut draft, out).map(drop)),
    }
    if console.json {
        console.answer = Some(document(&runs, console));
    }
    Ok(())
}

fn read_all(sources: &[Source], console: &mut Console) -> Result<Vec<Stored>> {
    sources.iter().map(|source| source.read(console, |_| Ok(()))).collect()
}

fn document(runs: &[&Stored], console: &Console) -> Value {
    if let [one] = runs {
        return json!(one.document);
    }
    let summary = to_keys(&Comparison::of(runs));
    json!(Document { header: console.document.header.clone(), summary, ..Document::default() })
}

fn drivers_table(sources: &[Source], runs: &[&Stored]) -> Result<Vec<String>> {
    let mut lines = Vec::from(driver_rows::heading());
    for (source, run) in sources.iter().zip(runs) {
        lines.extend(driver_rows::rows(run).map_err(|why| why.at(source.path.display()))?);
    }
    Ok(lines)
}

fn write_page(sources: &[Source], console: &mut Console, out: &mut impl Write) -> Result<Vec<Stored>> {
    let mut runs = Vec::new();
    for source in sources {
        let mut detail = Detail::default();
        let stored = source.read(console, |record| {
            detail.add(record);
            Ok(())
        })?;
        runs.push(Run { stored, detail });
    }
    out.write_all(page::render(&runs)?.as_bytes()).cannot(WRITE)?;
    Ok(runs.into_iter().map(|run| run.stored).collect())
}

fn write_csv(sources: &[Source], table: CsvTable, console: &mut Console, out: &mut impl Write) -> Result<Vec<Stored>> {
    let (mut csv, mut runs) = (CsvWriter::new(table, out)?, Vec::new());
    for source in sources {
        let rows_before = csv.rows;
        let stored = source.read(console, |record| csv.add(&source.name, record))?;
        csv.add_document(&source.name, &stored.document)?;
        if csv.rows == rows_before {
            console.note(Note::NoRows { file: source.path.display().to_string() });
        }
        runs.push(stored);
    }
    csv.finish().map(|()| runs)
}

fn write_log(sources: &[Source], entries: Entries, console: &mut Console, out: &mut impl Write) -> Result<Vec<Stored>> {
    let [source] = sources else {
        return Err(Failure::input("an HdrHistogram log holds one run").hint("make a log of each file"));
    };
    let mut log = Log::new(entries, out);
    let stored = source.read(console, |record| log.add(record))?;
    if log.entries == 0 {
        let hint = match entries {
            Entries::Intervals => "try --table trials, or use the result file of a run that measured delay",
            Entries::Trials => "try --table intervals, or use the result file of a run that measured delay",
        };
        return Err(Failure::input("it has no such histograms of delay").hint(hint).at(source.path.display()));
    }
    Ok(vec![stored])
}
