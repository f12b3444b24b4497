//! A limit with its figure and its outcome, and the outcome of several.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::findings::{Notice, Shortfall};
use crate::named::named;
use crate::show::{self, Unit};

named! {
    /// From the best to the worst. `inconclusive` means that the tester, and not the path, kept the trial from passing.
    #[derive(PartialOrd, Ord)]
    ThresholdOutcome { Pass = "pass", Inconclusive = "inconclusive", Fail = "fail" }
}

named! {
    /// The side of its limit on which a figure passes.
    Bound { AtMost = "at-most", AtLeast = "at-least" }
}

/// One limit, and the figure that was held to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    /// What the figure is of: a flow, a frame size or a service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// The figure's name, such as `loss` or `greatest delay`.
    pub figure: String,
    /// Of `value`, `error_bound` and `limit`.
    pub unit: Unit,
    /// `None` if it was not measured.
    pub value: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error_bound: Option<f64>,
    /// The least and the most of the figure that the path can have caused. One that isn't known is absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub least: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub most: Option<f64>,
    pub bound: Bound,
    pub limit: f64,
    pub outcome: ThresholdOutcome,
}

impl Check {
    /// For a figure that is wholly the path's. Where it may not be, go on with [`Self::between`].
    pub fn new(figure: &str, unit: Unit, value: Option<f64>, bound: Bound, limit: f64) -> Self {
        let (figure, outcome) = (figure.into(), ThresholdOutcome::Inconclusive);
        Self { subject: None, figure, unit, value, error_bound: None, least: None, most: None, bound, limit, outcome }
            .between(value, value)
    }

    /// Decides the outcome. It passes or fails only if it does so wherever the path's part lies between the two.
    #[must_use]
    pub fn between(self, least: Option<f64>, most: Option<f64>) -> Self {
        let check = Self { least, most, ..self };
        let (best, worst) = check.best_and_worst();
        let outcome = if best.is_some_and(|best| check.is_beyond(best, check.limit)) {
            ThresholdOutcome::Fail
        } else if worst.is_some_and(|worst| !check.is_beyond(worst, check.limit)) {
            ThresholdOutcome::Pass
        } else {
            ThresholdOutcome::Inconclusive
        };
        Self { outcome, ..check }
    }

    fn best_and_worst(&self) -> (Option<f64>, Option<f64>) {
        match self.bound {
            Bound::AtMost => (self.least, self.most),
            Bound::AtLeast => (self.most, self.least),
        }
    }

    fn is_beyond(&self, value: f64, limit: f64) -> bool {
        match self.bound {
            Bound::AtMost => show::compare(value, limit).is_gt(),
            Bound::AtLeast => show::compare(value, limit).is_lt(),
        }
    }

    /// A delay passes or fails only if it does so whatever the clocks' error. Without a bound it does neither.
    pub fn of_delay(figure: &str, delay_ns: Option<i64>, error_bound_ns: Option<i64>, limit_ns: i64) -> Self {
        let check = Self::new(figure, Unit::Ns, delay_ns.map(|ns| ns as f64), Bound::AtMost, limit_ns as f64);
        Self { error_bound: error_bound_ns.map(|ns| ns as f64), ..check }.between_delays(delay_ns, delay_ns)
    }

    /// As [`Self::between`], with the clocks' error added on either side.
    #[must_use]
    pub fn between_delays(self, least_ns: Option<i64>, most_ns: Option<i64>) -> Self {
        let least = least_ns.zip(self.error_bound).map(|(ns, error)| ns as f64 - error);
        let most = most_ns.zip(self.error_bound).map(|(ns, error)| ns as f64 + error);
        self.between(least, most)
    }

    /// Whether the clocks alone leave a limit on time undecided.
    pub fn is_within_clock_error(&self) -> bool {
        let is_near = |value: f64| self.error_bound.is_none_or(|error| (value - self.limit).abs() <= error);
        self.unit == Unit::Ns && self.outcome == ThresholdOutcome::Inconclusive && self.value.is_some_and(is_near)
    }

    /// Takes in an earlier attempt at the same limit, since a repeat never erases what the path did.
    #[must_use]
    pub fn after(self, earlier: &Self) -> Self {
        if earlier.outcome == ThresholdOutcome::Fail {
            return earlier.clone();
        }
        let (proven, _) = earlier.best_and_worst();
        match proven.zip(self.value).filter(|(proven, value)| self.is_beyond(*proven, *value)) {
            Some((proven, _)) => Self { value: Some(proven), ..self },
            None => self,
        }
    }

    /// Why it is no pass, in the terms of its own figures.
    pub fn shortfall(&self) -> Option<Notice> {
        let figure = self.subject.as_ref().map_or(self.figure.clone(), |subject| format!("{subject}: {}", self.figure));
        let shortfall = match self.outcome {
            ThresholdOutcome::Pass => return None,
            ThresholdOutcome::Fail => Shortfall::BeyondLimit { figure },
            ThresholdOutcome::Inconclusive if self.value.is_none() => Shortfall::NotMeasured { figure },
            ThresholdOutcome::Inconclusive if self.is_within_clock_error() => Shortfall::WithinClockError { figure },
            ThresholdOutcome::Inconclusive => Shortfall::SetByTester { figure },
        };
        Some(shortfall.into())
    }

    #[must_use]
    pub fn of(self, subject: impl Into<String>) -> Self {
        Self { subject: Some(subject.into()), ..self }
    }
}

/// How a run fared against its thresholds, as its summary gives it.
///
/// Any command's summary can carry these keys, by `#[serde(flatten)]`. They then open its text and its page, and set
/// its exit status.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Assessment {
    /// The earliest files have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<ThresholdOutcome>,
    pub thresholds_met: bool,
    /// `shortfalls`, as sentences.
    #[serde(default)]
    pub unmet: Vec<String>,
    #[serde(default)]
    pub shortfalls: Vec<Notice>,
    /// Each limit beside its figure, whether it was met or not.
    #[serde(default)]
    pub checks: Vec<Check>,
}

impl Assessment {
    pub fn passed() -> Self {
        let outcome = Some(ThresholdOutcome::Pass);
        Self { outcome, thresholds_met: true, unmet: Vec::new(), shortfalls: Vec::new(), checks: Vec::new() }
    }

    /// Lists a limit. One that was not met should also be explained, with `add`.
    pub fn add_check(&mut self, check: Check) {
        self.outcome = self.outcome.max(Some(check.outcome));
        self.thresholds_met &= check.outcome == ThresholdOutcome::Pass;
        self.checks.push(check);
    }

    /// Lists a limit, with its own explanation if it was not met.
    pub fn add_explained(&mut self, check: Check) {
        if let Some(shortfall) = check.shortfall() {
            self.add(check.outcome, shortfall);
        }
        self.add_check(check);
    }

    pub fn add(&mut self, outcome: ThresholdOutcome, shortfall: Notice) {
        self.outcome = self.outcome.max(Some(outcome));
        self.thresholds_met = false;
        if !self.shortfalls.contains(&shortfall) {
            self.unmet.push(shortfall.sentence());
            self.shortfalls.push(shortfall);
        }
    }
}
