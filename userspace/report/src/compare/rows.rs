//! Named rows of text, lined up across several runs.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
pub struct Row {
    pub name: String,
    /// One for each run, as text. `None` where a run has no such figure.
    pub values: Vec<Option<String>>,
}

/// Rows of one name, in order of first appearance.
pub fn align(columns: &[Rows]) -> Vec<Row> {
    let mut rows: Vec<Row> = Vec::new();
    for (index, column) in columns.iter().enumerate() {
        for (name, value) in column {
            match rows.iter_mut().find(|row| row.name == *name && row.values[index].is_none()) {
                Some(row) => row.values[index] = Some(value.clone()),
                None => {
                    let values = (0..columns.len()).map(|other| (other == index).then(|| value.clone())).collect();
                    rows.push(Row { name: name.clone(), values });
                }
            }
        }
    }
    rows
}

pub type Rows = Vec<(String, String)>;
