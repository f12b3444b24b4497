//! The options of `wirepace report`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use wirepace_core::{Failure, Result};
use wirepace_report::export::csv::CsvTable;
use wirepace_report::export::hlog::Entries;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[value(alias = "txt")]
    Text,
    Json,
    Csv,
    Hlog,
    #[value(alias = "htm")]
    Html,
    Drivers,
    #[value(alias = "prom")]
    Prometheus,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum TableName {
    Trials,
    Intervals,
    Histograms,
    Events,
    Summary,
}

impl TableName {
    /// `None` for the summary, which is not made from records.
    pub fn of_records(self) -> Option<CsvTable> {
        match self {
            Self::Trials => Some(CsvTable::Trials),
            Self::Intervals => Some(CsvTable::Intervals),
            Self::Histograms => Some(CsvTable::Histograms),
            Self::Events => Some(CsvTable::Events),
            Self::Summary => None,
        }
    }
}

/// Stored results as text, HTML, CSV or JSON; several files side by side
#[derive(Args)]
#[command(after_help = "Examples:
  wirepace report run.jsonl
  wirepace report before.jsonl after.jsonl --output tuning.html
  wirepace report night.jsonl --table events --output events.csv")]
pub struct Arguments {
    /// Result files, or what --json printed; - is standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// hlog is an HdrHistogram log of the delays; drivers is Markdown rows from `compare --verify`; prometheus is for node_exporter [default: by the extension of --output, or text]
    #[arg(long)]
    pub format: Option<Format>,
    /// What a CSV lists [default: trials], or an hlog [default: intervals]
    #[arg(long)]
    pub table: Option<TableName>,
    /// Write the report here, in place of standard output
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Overwrite a file that exists
    #[arg(long)]
    pub force: bool,
    /// Print one JSON document, whatever happens
    #[arg(long)]
    pub json: bool,
}

pub fn choose_format(Arguments { format, table, output, json, .. }: &Arguments) -> Result<Format> {
    let format = match (format, output) {
        (Some(format), _) => *format,
        (None, Some(path)) => {
            let extension = path.extension().unwrap_or_default().to_string_lossy();
            Format::from_str(&extension, true).map_err(|_| {
                Failure::input(format!("the name {} doesn't say which format to write", path.display()))
                    .hint("end it in .txt, .json, .csv, .hlog, .html or .prom, or give --format")
            })?
        }
        (None, None) if table.is_some() => Format::Csv,
        (None, None) if *json => Format::Json,
        (None, None) => Format::Text,
    };
    if *json && format != Format::Json && output.is_none() {
        return Err(Failure::input("--json and the report would both go to standard output")
            .hint("leave out --json, or write the report with --output"));
    }
    if table.is_some() && !matches!(format, Format::Csv | Format::Hlog) {
        return Err(Failure::input("--table is for a CSV or an hlog").hint("leave it out, or give --format csv"));
    }
    Ok(format)
}

pub fn log_entries(arguments: &Arguments) -> Result<Entries> {
    match arguments.table {
        None | Some(TableName::Intervals) => Ok(Entries::Intervals),
        Some(TableName::Trials) => Ok(Entries::Trials),
        Some(_) => Err(Failure::input("an hlog lists intervals or trials").hint("give --table one of those")),
    }
}
