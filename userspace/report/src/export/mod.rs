//! Results in other programs' formats: CSV, HdrHistogram logs, Prometheus metrics and JSON Schema.

pub mod csv;
pub mod driver_rows;
pub mod hlog;
pub mod metrics;
pub mod schema;
pub mod summary_csv;
pub mod textfile;
