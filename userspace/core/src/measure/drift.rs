//! Clock drift from one-way delays alone (Moon, Skelly and Towsley, 1999).
//!
//! Queueing only adds delay, so the drift is the slope of the line that lies under every point and closest to them all.
//! That is the edge of their lower convex hull above the mean send time.

use crate::time::Stamp;

#[derive(Clone, Debug, Default)]
pub struct LowerHull {
    /// Send times from the first, and delays, in order of send time.
    corners: Vec<(i64, i64)>,
    first: Option<Stamp>,
    time_sum: f64,
    points: u64,
}

impl LowerHull {
    pub fn add(&mut self, sent: Stamp, delay_ns: i64) {
        let point = (sent - *self.first.get_or_insert(sent), delay_ns);
        self.time_sum += point.0 as f64;
        self.points += 1;
        // A packet that was overtaken, or the later of a batch, took longer than the one before it here.
        if self.corners.last().is_some_and(|last| point.0 <= last.0) {
            return;
        }
        while matches!(self.corners[..], [.., a, b] if slope(a, b) >= slope(b, point)) {
            self.corners.pop();
        }
        self.corners.push(point);
    }

    /// Nanoseconds of delay gained per nanosecond.
    pub fn slope(&self) -> Option<f64> {
        let mean = self.time_sum / self.points as f64;
        let edge =
            self.corners.windows(2).find(|edge| edge[1].0 as f64 >= mean).or(self.corners.windows(2).next_back())?;
        Some(slope(edge[0], edge[1]))
    }

    /// The least delay once `drift` since `origin` is taken out.
    pub fn least_without(&self, drift: f64, origin: Stamp) -> Option<i64> {
        let shift = self.first? - origin;
        self.corners
            .iter()
            .map(|(time, delay)| delay.wrapping_sub((drift * time.wrapping_add(shift) as f64) as i64))
            .min()
    }
}

fn slope(from: (i64, i64), to: (i64, i64)) -> f64 {
    to.1.wrapping_sub(from.1) as f64 / to.0.wrapping_sub(from.0) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queueing_does_not_pull_the_line() {
        // 1100 µs and 50 ppm, plus queueing of 0, 30, 0, 70 and 0 µs. Least squares would say 54 ppm.
        let mut hull = LowerHull::default();
        for (second, delay_us) in (0..).zip([1100, 1180, 1200, 1320, 1300]) {
            hull.add(Stamp(second * 1_000_000_000), delay_us * 1000);
        }
        assert_eq!(hull.slope(), Some(50e-6));
    }
}
