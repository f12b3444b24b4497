//! The JSON Schemas of the document and of a result file's records, derived from the types that write them.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};
use wirepace_core::experiment::{accept, locate};
use wirepace_core::experiment::{burst, compare, latency, profile, search, sweep, tcp};
use wirepace_core::host::inspection::Inspection;
use wirepace_core::judge::Assessment;
use wirepace_core::results::document::Document;
use wirepace_core::results::multicast::GroupSummary;
use wirepace_core::results::record::{Record, SCHEMA};
use wirepace_core::soak::{check, timeline};

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum Soak {
    Run(Box<timeline::Summary>),
    Check(check::CheckResult),
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum Run {
    Thresholds(Assessment),
    Group(Box<GroupSummary>),
}

fn generator() -> SchemaGenerator {
    SchemaSettings::draft2020_12().for_serialize().into_generator()
}

fn summary_of<T: JsonSchema>(command: &str, generator: &mut SchemaGenerator) -> Value {
    // A run that ended early, or whose file was cut, has no summary.
    let empty = json!({"propertyNames": {"const": "file_cut"}});
    json!({
        "if": {"properties": {"command": {"const": command}}},
        "then": {"properties": {"summary": {"anyOf": [generator.subschema_for::<T>(), empty]}}},
    })
}

pub fn document() -> Value {
    let mut generator = generator();
    let summaries = [
        summary_of::<Run>("run", &mut generator),
        summary_of::<Assessment>("analyze", &mut generator),
        summary_of::<Assessment>("listen", &mut generator),
        summary_of::<sweep::Summary>("sweep", &mut generator),
        summary_of::<latency::Summary>("latency", &mut generator),
        summary_of::<search::Summary>("search", &mut generator),
        summary_of::<burst::Summary>("burst", &mut generator),
        summary_of::<tcp::Summary>("tcp", &mut generator),
        summary_of::<compare::Summary>("compare", &mut generator),
        summary_of::<profile::Summary>("profile", &mut generator),
        summary_of::<locate::Summary>("locate", &mut generator),
        summary_of::<accept::Summary>("accept", &mut generator),
        summary_of::<Soak>("soak", &mut generator),
        summary_of::<Inspection>("inspect", &mut generator),
    ];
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
