//! The kinds of report and table.

use clap::ValueEnum;
use wirepace_report::export::csv::CsvTable;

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
