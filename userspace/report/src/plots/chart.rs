//! A plot as data. `draw.js` turns it into SVG.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    Ns,
    Bps,
    Bytes,
    /// A share of one, shown as a percentage.
    Share,
    Count,
    /// Nanoseconds since a flow began.
    Elapsed,
    /// Milliseconds since 1970, since a script's numbers can't hold the nanoseconds.
    Utc,
    /// An index into the axis's `names`.
    Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "scale", rename_all = "kebab-case")]
pub enum Scale {
    Linear,
    /// Linear, and including zero.
    FromZero,
    Log,
    /// Linear within about `knee` of zero, and logarithmic beyond on both sides.
    Symlog {
        knee: f64,
    },
    /// Of percentiles: each further nine takes the same room.
    Nines,
}

impl Scale {
    /// Logarithmic if the values are positive and span so much that the small ones would be flattened.
    pub fn to_suit(values: impl IntoIterator<Item = f64>, otherwise: Self) -> Self {
        let (least, most) = extremes(values);
        if least > 0.0 && most >= 12.0 * least { Self::Log } else { otherwise }
    }

    /// `parts` steps from `from` to `to` that look even on this scale.
    pub fn steps(self, from: f64, to: f64, parts: usize) -> impl Iterator<Item = f64> {
        let place = move |value: f64| match self {
            Self::Log => value.ln(),
            Self::Symlog { knee } => (value / knee).asinh(),
            _ => value,
        };
        (0..=parts).map(move |step| {
            let at = place(from) + (place(to) - place(from)) * step as f64 / parts as f64;
            match self {
                _ if step == 0 => from,
                _ if step == parts => to,
                Self::Log => at.exp(),
                Self::Symlog { knee } => at.sinh() * knee,
                _ => at,
            }
        })
    }
}

pub fn extremes(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    values
        .into_iter()
        .fold((f64::INFINITY, f64::NEG_INFINITY), |(least, most), value| (least.min(value), most.max(value)))
}

#[derive(Clone, Debug, Serialize)]
pub struct Axis {
    pub label: String,
    pub unit: Unit,
    #[serde(flatten)]
    pub scale: Scale,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
}

impl Axis {
    pub fn new(label: impl Into<String>, unit: Unit, scale: Scale) -> Self {
        Self { label: label.into(), unit, scale, names: Vec::new() }
    }

    pub fn from_zero(label: &str, unit: Unit) -> Self {
        Self::new(label, unit, Scale::FromZero)
    }

    /// Of nanoseconds, measured from `origin_ns`.
    pub fn above(quantity: &str, origin_ns: f64, scale: Scale) -> Self {
        let above = (origin_ns != 0.0).then(|| format!(", above the least of {} ms", origin_ns / 1e6));
        Self::new(format!("{quantity}{}", above.unwrap_or_default()), Unit::Ns, scale)
    }

    pub fn of_names(label: &str, names: Vec<String>) -> Self {
        Self { names, ..Self::new(label, Unit::Name, Scale::Linear) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Style {
    /// Markers joined by lines.
    Curve,
    Markers,
    /// A level from each `x` to its `to`, over a band from `low` to `high`.
    Levels,
    Histogram,
    /// A marker on a stalk, so that one count is seen among thousands of empty columns.
    Stems,
    Bars,
    /// A dashed line behind the data: a fit or a ceiling.
    Guide,
    /// A guide that may run off the plot.
    Theory,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Point {
    pub x: f64,
    pub y: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<f64>,
    /// The least and the most, or a confidence interval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<(f64, f64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Drawn hollow: the tester, and not the path, set this figure.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hollow: bool,
}

impl Point {
    pub fn at(x: f64, y: f64) -> Self {
        Self { x, y, ..Self::default() }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Series {
    pub name: String,
    pub style: Style,
    pub points: Vec<Point>,
    /// Series of one group have one colour and marker in all of a page's plots. A guide of no group is grey.
    pub group: Option<String>,
}

impl Series {
    pub fn new(name: impl Into<String>, style: Style, points: impl IntoIterator<Item = Point>) -> Self {
        let name = name.into();
        let group = (!matches!(style, Style::Guide | Style::Theory)).then(|| name.clone());
        let mut points = Vec::from_iter(points);
        if matches!(style, Style::Curve | Style::Guide) {
            points.sort_by(|a, b| a.x.total_cmp(&b.x));
        }
        Self { name, style, points, group }
    }

    pub fn in_group(self, group: impl Into<String>) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// Every value that it puts on the vertical axis.
    pub fn heights(&self) -> impl Iterator<Item = f64> {
        self.points.iter().flat_map(|point| point.range.map_or([point.y; 2], <[f64; 2]>::from))
    }
}

/// Counts by time and row.
#[derive(Clone, Debug, Serialize)]
pub struct HeatMap {
    /// One more than there are rows.
    pub edges: Vec<f64>,
    /// Each column's start and end, its first row with a count, and the counts from there up.
    pub columns: Vec<(f64, f64, usize, Vec<u64>)>,
}

/// A span of the horizontal axis that is pointed out across the whole plot.
#[derive(Clone, Debug, Serialize)]
pub struct Mark {
    pub x: f64,
    pub to: f64,
    pub name: &'static str,
    pub note: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Chart {
    pub title: String,
    #[serde(skip)]
    pub caption: Vec<String>,
    pub x: Axis,
    pub y: Axis,
    pub series: Vec<Series>,
    pub heat: Option<HeatMap>,
    pub marks: Vec<Mark>,
}

impl Chart {
    pub fn new(title: impl Into<String>, x: Axis, y: Axis, series: impl IntoIterator<Item = Series>) -> Self {
        let series = series.into_iter().filter(|series| !series.points.is_empty()).collect();
        Self { title: title.into(), caption: Vec::new(), x, y, series, heat: None, marks: Vec::new() }
    }

    pub fn saying(self, sentence: &str) -> Self {
        self.saying_any(Some(sentence.into()))
    }

    pub fn saying_any(mut self, sentence: Option<String>) -> Self {
        self.caption.extend(sentence);
        self
    }

    /// Explains hollow markers, if there are any.
    pub fn hollow_means(self, meaning: &str) -> Self {
        let is_needed = self.series.iter().flat_map(|series| &series.points).any(|point| point.hollow);
        self.saying_any(is_needed.then(|| format!("A hollow marker is {meaning}.")))
    }

    /// Makes the vertical axis logarithmic if the values call for it.
    pub fn fitted(mut self) -> Self {
        self.y.scale = Scale::to_suit(self.series.iter().flat_map(Series::heights), self.y.scale);
        self
    }

    pub fn has_data(&self) -> bool {
        self.heat.is_some() || self.series.iter().any(|series| !matches!(series.style, Style::Guide | Style::Theory))
    }
}

/// From the axis, so that a single size has a line too.
pub fn ceiling(name: String, mut points: Vec<Point>) -> Series {
    if let Some(first) = points.first().filter(|first| points.iter().all(|point| point.y == first.y)) {
        points.insert(0, Point::at(0.0, first.y));
    }
    Series::new(name, Style::Guide, points)
}
