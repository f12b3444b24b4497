//! Runs' summaries as one CSV table, whose columns are the keys that they have.

use std::io::Write;

use serde_json::{Map, Value, json};
use wirepace_core::{Context, Failure, Result};

use super::csv::inert;
use crate::store::stored::Stored;

/// The first of these lists that a summary has gives its rows. A summary with none is one row.
const LISTS: [&str; 6] = ["contenders", "results", "points", "paths", "services", "checks"];

type Row = Map<String, Value>;

/// Nested keys are joined by underscores. A list of plain values is one cell, and any other list is left to the JSON.
fn flatten(name: &str, value: &Value, row: &mut Row) {
    match value {
        Value::Object(fields) => {
            for (key, value) in fields {
                flatten(
                    &if name.is_empty() || key.is_empty() { format!("{name}{key}") } else { format!("{name}_{key}") },
                    value,
                    row,
                );
            }
        }
        Value::Null => {}
        Value::Array(items) if items.iter().any(|item| item.is_object() || item.is_array()) => {}
        // A hop that never answered keeps its place.
        Value::Array(items) if items.contains(&Value::Null) => {
            let items = items.iter().map(|item| if item.is_null() { "*".into() } else { item.clone() });
            flatten(name, &items.collect(), row);
        }
        Value::Array(items) => {
            drop(row.insert(name.into(), items.iter().map(cell).collect::<Vec<_>>().join(" ").into()))
        }
        plain => drop(row.insert(name.into(), plain.clone())),
    }
}

fn cell(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), inert)
}

/// A circuit's service gives a row for each of its limits.
fn by_limit(item: &Value) -> Vec<Value> {
    let Some(limits) = item.get("limits").and_then(Value::as_array) else { return vec![item.clone()] };
    limits.iter().map(|limit| json!({"service": item["name"], "": limit})).collect()
}

fn rows(run: &Stored) -> Vec<Row> {
    let mut summary = run.document.summary.clone();
    summary.remove("file_cut");
    let list = LISTS.iter().find_map(|key| summary.get(*key)?.as_array().filter(|list| !list.is_empty())).cloned();
    let items = list.unwrap_or_else(|| Vec::from_iter((!summary.is_empty()).then(|| summary.into())));
    let row = |item: &Value| {
        let mut row = Row::from_iter([("file".into(), run.name.clone().into())]);
        flatten("", item, &mut row);
        row
    };
    items.iter().flat_map(by_limit).map(|item| row(&item)).collect()
}

pub fn write(runs: &[Stored], out: impl Write) -> Result<()> {
    let mut all = Vec::new();
    for run in runs {
        let rows = rows(run);
        if rows.is_empty() {
            return Err(Failure::input("it has no summary").hint("try --table trials").at(&run.name));
        }
        all.extend(rows);
    }
    let columns: Row = all.iter().flat_map(Row::keys).map(|name| (name.clone(), Value::Null)).collect();
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(columns.keys().map(|name| inert(name))).cannot("write the table")?;
    for row in &all {
        let cells = columns.keys().map(|name| row.get(name).map(cell).unwrap_or_default());
        writer.write_record(cells).cannot("write the table")?;
    }
    writer.flush().cannot("write the table")
}
