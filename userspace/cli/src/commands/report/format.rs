//! Which kind of report the options ask for.

use clap::ValueEnum;
use wirepace_core::{Failure, Result};
use wirepace_report::export::csv::CsvTable;
use wirepace_report::export::hlog::Entries;

use super::Arguments;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[value(alias = "txt")]
    Text,
    Json,
    Csv,
    Hlog,
    #[value(alias = "htm")]
    Html,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum TableName {
    Trials,
    Intervals,
    Histograms,
    Events,
}

impl From<TableName> for CsvTable {
    fn from(name: TableName) -> Self {
        match name {
            TableName::Trials => Self::Trials,
            TableName::Intervals => Self::Intervals,
            TableName::Histograms => Self::Histograms,
            TableName::Events => Self::Events,
        }
    }
}

pub fn choose(Arguments { format, table, output, json, .. }: &Arguments) -> Result<Format> {
    let format = match (format, output) {
        (Some(format), _) => *format,
        (None, Some(path)) => {
            let extension = path.extension().unwrap_or_default().to_string_lossy();
            Format::from_str(&extension, true).map_err(|_| {
                Failure::input(format!("the name {} doesn't say which format to write", path.display()))
                    .hint("end it in .txt, .json, .csv, .hlog or .html, or give --format")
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
