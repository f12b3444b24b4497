//! A straight line through measured points.

use super::median;

#[derive(Clone, Copy)]
pub struct Line {
    pub slope: f64,
    pub intercept: f64,
    /// The half-widths of the slope's and the intercept's 95% confidence intervals.
    pub errors: Option<(f64, f64)>,
}

impl Line {
    /// The ends of the slope's 95% confidence interval.
    pub fn slope_interval(&self) -> Option<[f64; 2]> {
        self.errors.map(|(error, _)| [self.slope - error, self.slope + error])
    }

    pub fn intercept_interval(&self) -> Option<[f64; 2]> {
        self.errors.map(|(_, error)| [self.intercept - error, self.intercept + error])
    }

    /// `None` if the slope may be zero.
    pub fn clear_slope(&self) -> Option<f64> {
        Some(self.slope).filter(|slope| slope.abs() > self.errors.map_or(0.0, |errors| errors.0))
    }
}

/// Theil and Sen's line: the median of the slopes between pairs, which one stray point can't pull.
/// Its errors are those of least squares, from this line's residuals, so such a point does widen them.
pub fn fit(points: &[(f64, f64)]) -> Option<Line> {
    let pairs =
        points.iter().flat_map(|a| points.iter().filter(move |b| b.0 > a.0).map(move |b| (b.1 - a.1) / (b.0 - a.0)));
    let slope = median(pairs)?;
    let intercept = median(points.iter().map(|(x, y)| y - slope * x))?;
    let errors = (points.len() > 2).then(|| {
        let n = points.len() as f64;
        let mean = points.iter().map(|point| point.0).sum::<f64>() / n;
        let spread: f64 = points.iter().map(|point| (point.0 - mean).powi(2)).sum();
        let variance = points.iter().map(|(x, y)| (y - intercept - slope * x).powi(2)).sum::<f64>() / (n - 2.0);
        let t = student_t(points.len() - 2);
        (t * (variance / spread).sqrt(), t * (variance * (1.0 / n + mean * mean / spread)).sqrt())
    });
    Some(Line { slope, intercept, errors })
}

/// The two-sided 95% point of Student's t. Beyond the table, its expansion in 1/freedom is within 1%.
pub fn student_t(freedom: usize) -> f64 {
    [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365]
        .get(freedom - 1)
        .copied()
        .unwrap_or(1.96 + 2.372 / freedom as f64 + 2.82 / (freedom as f64).powi(2))
}
