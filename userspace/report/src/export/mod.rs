//! Results in other programs' formats: CSV, HdrHistogram logs, Prometheus metrics and JSON Schema.

pub mod csv;
pub mod hlog;
pub mod metrics;
pub mod schema;
