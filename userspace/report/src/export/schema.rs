//! The JSON Schemas of the document and of a result file's records, derived from the types that write them.

use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Value, json};
use wirepace_core::experiment::selftest;
use wirepace_core::host::inspection::Inspection;
use wirepace_core::judge::Assessment;
use wirepace_core::results::document::Document;
use wirepace_core::results::multicast::GroupSummary;
use wirepace_core::results::record::{Record, SCHEMA};
use wirepace_core::soak::{check, timeline};

use crate::compare::comparison::Comparison;
use crate::views;

fn generator() -> SchemaGenerator {
    SchemaSettings::draft2020_12().for_serialize().into_generator()
}

/// That the summary of `command` is of one of `kinds`.
fn summary_of(command: &str, kinds: &[Schema]) -> Value {
    // A run that ended early, or whose file was cut, has no summary.
    let empty = json!({"propertyNames": {"const": "file_cut"}});
    json!({
        "if": {"properties": {"command": {"const": command}}},
        "then": {"properties": {"summary": {"anyOf": [{"anyOf": kinds}, empty]}}},
    })
}

pub fn document() -> Value {
    let mut generator = generator();
    let assessment = generator.subschema_for::<Assessment>();
    let mut summaries = vec![
        summary_of("run", &[assessment.clone(), generator.subschema_for::<GroupSummary>()]),
        summary_of("analyze", std::slice::from_ref(&assessment)),
        summary_of("listen", &[assessment]),
        summary_of(
            "soak",
            &[generator.subschema_for::<timeline::Summary>(), generator.subschema_for::<check::CheckResult>()],
        ),
        summary_of("inspect", &[generator.subschema_for::<Inspection>()]),
        summary_of("selftest", &[generator.subschema_for::<selftest::Report>()]),
        summary_of("report", &[generator.subschema_for::<Comparison>()]),
    ];
    let experiments = views::experiment_schemas(&mut generator).into_iter();
    summaries.extend(experiments.map(|(command, schema)| summary_of(command, &[schema])));
    let mut schema = generator.into_root_schema_for::<Document>().to_value();
    schema["title"] = json!(format!("Wirepace's JSON document, format {SCHEMA}"));
    schema["properties"]["schema"] = json!({"const": SCHEMA});
    schema["allOf"] = json!(summaries);
    schema
}

pub fn record() -> Value {
    let mut schema = generator().into_root_schema_for::<Record>().to_value();
    schema["title"] = json!(format!("A line of Wirepace's result file, format {SCHEMA}"));
    schema
}
