//! A series of any length, kept as a bounded number of columns in time.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

const MOST_COLUMNS: usize = 3000;

/// What several spans of time come to when they share a column. Nothing that counts may be lost in it.
pub trait Merge {
    fn merge(&mut self, other: Self);
}

#[derive(Clone, Debug)]
pub struct Column<T> {
    pub start_ns: i64,
    pub end_ns: i64,
    /// How many of the original spans it holds.
    pub parts: u64,
    pub value: T,
}

/// Each span is a column of its own until there are too many. Then the columns' width doubles as often as needed.
/// Only occupied columns are kept, so a gap stays a gap.
#[derive(Clone, Debug)]
pub struct Columns<T> {
    width_ns: i64,
    columns: BTreeMap<i64, Column<T>>,
}

impl<T> Default for Columns<T> {
    fn default() -> Self {
        Self { width_ns: 1, columns: BTreeMap::new() }
    }
}

impl<T: Merge> Columns<T> {
    pub fn add(&mut self, start_ns: i64, end_ns: i64, value: T) {
        self.put(Column { start_ns, end_ns, parts: 1, value });
        self.reduce_to(MOST_COLUMNS);
    }

    /// Shares `count` among the columns that a span of time overlaps, in proportion, so that it still adds up. What
    /// lies before or after them all gets a column of its own. `value` makes a share into what is merged in.
    pub fn share_out(&mut self, start_ns: i64, end_ns: i64, count: u64, value: impl Fn(u64) -> T) {
        let end_ns = end_ns.max(start_ns.saturating_add(1));
        let recent = self.columns.iter().rev().take_while(|(_, column)| column.end_ns >= start_ns);
        let mut pieces: Vec<_> = recent
            .map(|(key, column)| (Some(*key), column.start_ns.max(start_ns), column.end_ns.min(end_ns)))
            .filter(|(_, from, to)| from < to)
            .collect();
        let first_ns = pieces.iter().map(|(_, from, _)| *from).min().unwrap_or(end_ns);
        let last_ns = pieces.iter().map(|(_, _, to)| *to).max().unwrap_or(end_ns);
        pieces.extend([(None, start_ns, first_ns), (None, last_ns, end_ns)]);

        let whole: u128 = pieces.iter().map(|(_, from, to)| u128::from(to.abs_diff(*from))).sum();
        let (mut passed, mut given) = (0, 0);
        for (key, start_ns, end_ns) in pieces {
            passed += u128::from(end_ns.abs_diff(start_ns));
            let due = (count as f64 * (passed as f64 / whole.max(1) as f64)).round() as u64;
            let due = if passed == whole { count } else { due.min(count) };
            let share = due - std::mem::replace(&mut given, due);
            match key.and_then(|key| self.columns.get_mut(&key)) {
                _ if share == 0 => {}
                Some(column) => column.value.merge(value(share)),
                None => self.put(Column { start_ns, end_ns, parts: 1, value: value(share) }),
            }
        }
        self.reduce_to(MOST_COLUMNS);
    }

    fn put(&mut self, column: Column<T>) {
        match self.columns.entry(column.start_ns.midpoint(column.end_ns).div_euclid(self.width_ns)) {
            Entry::Vacant(place) => drop(place.insert(column)),
            Entry::Occupied(mut place) => {
                let sum = place.get_mut();
                (sum.start_ns, sum.end_ns) = (sum.start_ns.min(column.start_ns), sum.end_ns.max(column.end_ns));
                sum.parts += column.parts;
                sum.value.merge(column.value);
            }
        }
    }

    fn reduce_to(&mut self, most: usize) {
        while self.columns.len() > most && self.width_ns < i64::MAX {
            // A whole number of intervals in each column keeps the columns alike.
            self.width_ns =
                if self.width_ns == 1 { self.usual_length_ns().max(2) } else { self.width_ns.saturating_mul(2) };
            std::mem::take(&mut self.columns).into_values().for_each(|column| self.put(column));
        }
    }

    fn usual_length_ns(&self) -> i64 {
        let mut lengths: Vec<_> = self.iter().map(|column| column.end_ns.saturating_sub(column.start_ns)).collect();
        lengths.sort_unstable();
        lengths.get(lengths.len() / 2).copied().unwrap_or(0)
    }

    pub fn at_most(&self, most: usize) -> Vec<Column<T>>
    where
        T: Clone,
    {
        let mut copy = self.clone();
        copy.reduce_to(most);
        copy.columns.into_values().collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Column<T>> {
        self.columns.values()
    }
}

pub fn either<T>(ours: Option<T>, theirs: Option<T>, both: impl FnOnce(T, T) -> T) -> Option<T> {
    match (ours, theirs) {
        (Some(ours), Some(theirs)) => Some(both(ours, theirs)),
        (ours, theirs) => ours.or(theirs),
    }
}

/// A weighted mean, and the extremes that it would hide.
#[derive(Clone, Copy, Debug)]
pub struct Band {
    pub mean: f64,
    pub least: f64,
    pub most: f64,
    pub weight: f64,
}

impl Band {
    pub fn of(value: f64, weight: f64) -> Self {
        Self { mean: value, least: value, most: value, weight }
    }

    pub fn with(self, other: Self) -> Self {
        let weight = self.weight + other.weight;
        Self {
            mean: self.mean + (other.mean - self.mean) * other.weight / weight.max(1.0),
            least: self.least.min(other.least),
            most: self.most.max(other.most),
            weight,
        }
    }
}
