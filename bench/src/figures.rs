//! One figure from each round.

use anyhow::Result;

/// A contender that has failed once is not tried again.
#[derive(Clone, Default)]
pub struct Rounds {
    values: Vec<f64>,
    has_failed: bool,
}

impl Rounds {
    pub fn add(&mut self, value: f64) {
        self.values.push(value);
    }

    pub fn measure(&mut self, name: &str, run: impl FnOnce() -> Result<f64>) {
        match (!self.has_failed).then(run) {
            Some(Ok(value)) => self.add(value),
            Some(Err(why)) => {
                eprintln!("{name} is left out: {why:#}");
                *self = Self { values: Vec::new(), has_failed: true };
            }
            None => {}
        }
    }

    pub fn is_left_out(&self) -> bool {
        self.has_failed
    }

    /// Round by round, since the machine's speed wanders.
    pub fn with(&self, other: &Self, combine: fn(f64, f64) -> f64) -> Self {
        Self {
            values: self.values.iter().zip(&other.values).map(|(a, b)| combine(*a, *b)).collect(),
            has_failed: false,
        }
    }

    pub fn over(&self, other: &Self) -> Self {
        self.with(other, |a, b| a / b)
    }

    fn quartile(&self, quarters: usize) -> Option<f64> {
        let mut sorted = self.values.clone();
        sorted.sort_by(f64::total_cmp);
        sorted.get((sorted.len().saturating_sub(1) * quarters + 2) / 4).copied()
    }

    pub fn middle(&self) -> Option<f64> {
        self.quartile(2)
    }

    /// The median, times `scale`.
    pub fn median(&self, scale: f64, decimals: usize) -> String {
        self.middle().map_or("-".into(), |median| format!("{:.decimals$}", median * scale))
    }

    /// The median, and the quartiles on either side.
    pub fn spread(&self, scale: f64, decimals: usize) -> String {
        let Some((low, high)) = self.quartile(1).zip(self.quartile(3)) else { return "-".into() };
        format!("{} ({:.decimals$}–{:.decimals$})", self.median(scale, decimals), low * scale, high * scale)
    }
}

/// As Markdown.
pub fn print_table(title: &str, headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    let rows: Vec<_> =
        std::iter::once(headings.iter().map(|heading| heading.to_string()).collect()).chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    println!("\n{title}\n");
    for (number, row) in rows.iter().enumerate() {
        let cells: Vec<_> = row.iter().enumerate().map(|(column, cell)| format!("{cell:<0$}", width(column))).collect();
        println!("| {} |", cells.join(" | "));
        if number == 0 {
            println!("|{}|", (0..row.len()).map(|column| "-".repeat(width(column) + 2)).collect::<Vec<_>>().join("|"));
        }
    }
}
