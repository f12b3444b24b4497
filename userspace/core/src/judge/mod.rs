//! Holds a trial's result to the user's thresholds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::findings::{Notice, Shortfall};
use crate::named::named;
use crate::results::result::{FlowResult, TrialResult, ratio};
use crate::results::verdict::Verdict;
use crate::show::{self, Unit};
use crate::trial::Thresholds;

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
    pub bound: Bound,
    pub limit: f64,
    pub outcome: ThresholdOutcome,
}

impl Check {
    /// The outcome follows from the figures, and is `inconclusive` without a value. Where more is known, such as that
    /// the tester was the limit, set `outcome` afterwards.
    pub fn new(figure: &str, unit: Unit, value: Option<f64>, bound: Bound, limit: f64) -> Self {
        let outcome = match (value.map(|value| show::compare(value, limit)), bound) {
            (None, _) => ThresholdOutcome::Inconclusive,
            (Some(order), Bound::AtMost) if order.is_le() => ThresholdOutcome::Pass,
            (Some(order), Bound::AtLeast) if order.is_ge() => ThresholdOutcome::Pass,
            _ => ThresholdOutcome::Fail,
        };
        Self { subject: None, figure: figure.into(), unit, value, error_bound: None, bound, limit, outcome }
    }

    /// A delay passes or fails only if it does so whatever the clocks' error. Without a bound it does neither.
    pub fn of_delay(figure: &str, delay_ns: Option<i64>, error_bound_ns: Option<i64>, limit_ns: i64) -> Self {
        let mut check = Self::new(figure, Unit::Ns, delay_ns.map(|ns| ns as f64), Bound::AtMost, limit_ns as f64);
        check.error_bound = error_bound_ns.map(|ns| ns as f64);
        check.outcome = match delay_ns.zip(error_bound_ns) {
            Some((ns, error_ns)) if ns.saturating_add(error_ns) <= limit_ns => ThresholdOutcome::Pass,
            Some((ns, error_ns)) if ns.saturating_sub(error_ns) > limit_ns => ThresholdOutcome::Fail,
            _ => ThresholdOutcome::Inconclusive,
        };
        check
    }

    /// Why it is no pass, in the terms of its own figures.
    pub fn shortfall(&self) -> Option<Notice> {
        let figure = self.subject.as_ref().map_or(self.figure.clone(), |subject| format!("{subject}: {}", self.figure));
        let is_within_error =
            self.value.zip(self.error_bound).is_some_and(|(value, error)| (value - self.limit).abs() <= error);
        let shortfall = match self.outcome {
            ThresholdOutcome::Pass => return None,
            ThresholdOutcome::Fail => Shortfall::BeyondLimit { figure },
            ThresholdOutcome::Inconclusive if self.value.is_none() => Shortfall::NotMeasured { figure },
            ThresholdOutcome::Inconclusive if is_within_error => Shortfall::WithinClockError { figure },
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
    /// Absent in files from release 0.1.0.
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
        let (unmet, shortfalls, checks) = Default::default();
        Self { outcome: Some(ThresholdOutcome::Pass), thresholds_met: true, unmet, shortfalls, checks }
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
        self.unmet.push(shortfall.sentence());
        self.shortfalls.push(shortfall);
    }
}

impl Thresholds {
    /// `None` if there is no threshold.
    pub fn assess(&self, trial: &TrialResult) -> Option<Assessment> {
        if !self.any() {
            return None;
        }
        let mut assessment = Assessment::passed();
        for (outcome, shortfall) in self.shortfalls(trial.verdict, &trial.flows) {
            assessment.add(outcome, shortfall);
        }
        for flow in &trial.flows {
            self.checks(trial.verdict, flow).for_each(|check| assessment.add_check(check));
        }
        Some(assessment)
    }

    /// Each limit beside the flow's figure, with the outcome that it would have as the only limit.
    pub(crate) fn checks(&self, verdict: Verdict, flow: &FlowResult) -> impl Iterator<Item = Check> {
        let loss = self.max_loss.map(|limit| {
            let (figure, value) = match self.excess_loss(flow).or_else(|| self.excess_silence(flow)) {
                Some(Shortfall::SourceDied { .. }) => ("loss and silence", undelivered_share(flow)),
                _ => ("loss", harmed_share(flow)),
            };
            (Check::new(figure, Unit::Ratio, value, Bound::AtMost, limit), Self { max_delay_ns: None, ..*self })
        });
        let delay = self.max_delay_ns.map(|limit| {
            let value = flow.delay_ns.map(|delay| delay.stats.max as f64);
            let mut check = Check::new("greatest delay", Unit::Ns, value, Bound::AtMost, limit as f64);
            check.error_bound = flow.delay_ns.and_then(|delay| delay.basis.error_bound).map(|bound| bound as f64);
            (check, Self { max_loss: None, ..*self })
        });
        loss.into_iter().chain(delay).map(move |(check, alone)| {
            let worst = alone.shortfalls(verdict, [flow]).into_iter().map(|(outcome, _)| outcome).max();
            Check { outcome: worst.unwrap_or(ThresholdOutcome::Pass), ..check.of(&flow.name) }
        })
    }

    /// Each way in which the flows fall short, and what that makes of the outcome.
    pub(crate) fn shortfalls<'a>(
        &self,
        verdict: Verdict,
        flows: impl IntoIterator<Item = &'a FlowResult>,
    ) -> Vec<(ThresholdOutcome, Notice)> {
        let not_valid = |outcome| vec![(outcome, Shortfall::NotValid { verdict: verdict.to_string() }.into())];
        match verdict {
            Verdict::Valid => {}
            Verdict::Failed => return not_valid(ThresholdOutcome::Fail),
            Verdict::SenderLimited | Verdict::ReceiverLimited | Verdict::Interrupted => {
                return not_valid(ThresholdOutcome::Inconclusive);
            }
        }
        let mut all = Vec::new();
        for flow in flows {
            for shortfall in [self.excess_loss(flow).or_else(|| self.excess_silence(flow)), self.excess_delay(flow)]
                .into_iter()
                .flatten()
            {
                let outcome = match shortfall {
                    Shortfall::DelayUnbounded {} | Shortfall::DelayWithinError { .. } => ThresholdOutcome::Inconclusive,
                    Shortfall::ExcessLoss { .. } if self.is_met_without_catch_up(flow) => {
                        ThresholdOutcome::Inconclusive
                    }
                    _ => ThresholdOutcome::Fail,
                };
                all.push((outcome, Notice::from(shortfall).of_flow(&flow.name)));
            }
        }
        all
    }

    fn excess_loss(&self, flow: &FlowResult) -> Option<Shortfall> {
        let max_loss_ratio = self.max_loss?;
        let loss_ratio = harmed_share(flow)?;
        let is_over = show::compare(loss_ratio, max_loss_ratio).is_gt();
        is_over.then_some(Shortfall::ExcessLoss { loss_ratio, max_loss_ratio })
    }

    /// Whether the loss is within its limit, apart from what the sender may have caused by catching up.
    fn is_met_without_catch_up(&self, flow: &FlowResult) -> bool {
        let mut spared = flow.clone();
        spared.receiver.packets = flow.receiver.packets.saturating_add(flow.sender.catch_up_loss.unwrap_or(0));
        self.excess_loss(&spared).is_none()
    }

    fn excess_silence(&self, flow: &FlowResult) -> Option<Shortfall> {
        let (silent_ns, silent_share) = silence(flow)?;
        (undelivered_share(flow)? > self.max_loss?).then_some(Shortfall::SourceDied { silent_ns, silent_share })
    }

    /// A pass must be certain, so the clocks' error counts against it.
    fn excess_delay(&self, flow: &FlowResult) -> Option<Shortfall> {
        let max_delay_ns = self.max_delay_ns?;
        let Some(delay) = flow.delay_ns else { return Some(Shortfall::NoDelay {}) };
        let Some(error_bound_ns) = delay.basis.error_bound else { return Some(Shortfall::DelayUnbounded {}) };
        let delay_ns = delay.stats.max;
        if delay_ns.saturating_sub(error_bound_ns) > max_delay_ns {
            return Some(Shortfall::ExcessDelay { delay_ns, max_delay_ns });
        }
        let may_be_over = delay_ns.saturating_add(error_bound_ns) > max_delay_ns;
        may_be_over.then_some(Shortfall::DelayWithinError { delay_ns, error_bound_ns, max_delay_ns })
    }
}

/// A corrupt packet is as useless as a lost one (RFC 7680, section 2.5).
fn harmed_share(flow: &FlowResult) -> Option<f64> {
    let harmed = ratio(flow.sender.packets.saturating_sub(flow.receiver.packets), flow.sender.packets)?;
    let Some(paused_ns) = flow.sender.paused_ns else { return Some(harmed) };
    // All that would have been sent in a pause would have been lost.
    let paused = paused_ns as f64 / flow.sender.span_ns.unwrap_or(0).max(paused_ns).max(1) as f64;
    Some(paused + (1.0 - paused) * harmed)
}

/// How long a source was silent at the end, and that as a share of the whole time.
fn silence(flow: &FlowResult) -> Option<(i64, f64)> {
    let silent_ns = flow.source.as_ref()?.silent_ns?;
    Some((silent_ns, silent_ns as f64 / (silent_ns as f64 + flow.receiver.span_ns.unwrap_or(0) as f64)))
}

/// A source that fell silent lost all that it would have sent, which its numbers can't show.
fn undelivered_share(flow: &FlowResult) -> Option<f64> {
    let (_, silent_share) = silence(flow)?;
    Some(1.0 - (1.0 - silent_share) * (1.0 - flow.loss_ratio.unwrap_or(0.0)))
}
