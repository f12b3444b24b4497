//! Runs' summaries as one CSV table, whose columns are the keys that they have.

use std::collections::BTreeSet;
use std::io::Write;

use serde_json::{Map, Value};
use wirepace_core::{Context, Failure, Result};

use super::csv::inert;
use crate::store::stored::Stored;
use crate::views::view;

type Row = Map<String, Value>;

/// Nested keys are joined by underscores. A list of plain values is one cell, and any other list is left to the JSON.
fn flatten(name: &str, value: &Value, keys: &BTreeSet<&str>, row: &mut Row) {
    match value {
        Value::Object(fields) => {
            for (key, value) in fields.iter().filter(|(key, _)| keys.contains(key.as_str())) {
                flatten(&if name.is_empty() { key.clone() } else { format!("{name}_{key}") }, value, keys, row);
            }
        }
        Value::Null => {}
        Value::Array(items) if items.iter().any(|item| item.is_object() || item.is_array()) => {}
        // A hop that never answered keeps its place.
        Value::Array(items) if items.contains(&Value::Null) => {
            let items = items.iter().map(|item| if item.is_null() { "*".into() } else { item.clone() });
            flatten(name, &items.collect(), keys, row);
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

fn keys_within<'a>(value: &'a Value, keys: &mut BTreeSet<&'a str>) {
    for (key, inner) in value.as_object().into_iter().flatten() {
        keys.insert(key);
        keys_within(inner, keys);
    }
    value.as_array().into_iter().flatten().for_each(|item| keys_within(item, keys));
}

fn rows(run: &Stored) -> Vec<Row> {
    // A type has defaults for the keys that an early file of format 1 lacks, and those were never measured.
    let stored = Value::from(run.document.summary.clone());
    let mut keys = BTreeSet::from(["service"]);
    keys_within(&stored, &mut keys);
    let lists = [
        run.summary.iter().flat_map(|summary| summary.view().rows()).collect(),
        view::rows(run.assessment.iter().flat_map(|assessment| &assessment.checks)),
        view::rows(&run.summary),
        view::rows(&run.assessment),
    ];
    let row = |item: &Value| {
        let mut row = Row::from_iter([("file".into(), run.name.clone().into())]);
        flatten("", item, &keys, &mut row);
        row
    };
    lists.iter().find(|list| !list.is_empty()).into_iter().flatten().map(row).collect()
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
