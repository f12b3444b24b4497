//! Columns of text.

/// Aligns `rows` under `headings`: the first `left` columns to the left, and the rest to the right.
pub fn table(headings: &[&str], left: usize, rows: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let all: Vec<Vec<_>> =
        [headings.iter().map(|heading| heading.to_string()).collect()].into_iter().chain(rows).collect();
    let width = |column: usize| {
        all.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..headings.len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cell = |(column, (cell, width)): (usize, (&String, &usize))| {
            // A width in `format!` panics beyond 65,535, and a file can hold a name that long.
            let padding = " ".repeat(width - cell.chars().count());
            if column < left { format!("{cell}{padding}") } else { padding + cell }
        };
        row.iter().zip(&widths).enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    all.iter().map(line).collect()
}

/// A figure, or a dash for one that wasn't measured.
pub fn or_dash<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| "-".into(), show)
}

pub fn indented(lines: Vec<String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| if line.is_empty() { line } else { format!("  {line}") })
}

/// A column's heading, and how its cell is made from a row.
pub type Column<'a, T> = (&'a str, &'a dyn Fn(&T) -> String);

pub fn columns<T>(rows: &[T], left: usize, columns: &[Column<T>]) -> Vec<String> {
    let headings: Vec<_> = columns.iter().map(|(heading, _)| *heading).collect();
    table(&headings, left, rows.iter().map(|row| columns.iter().map(|(_, cell)| cell(row)).collect()))
}
