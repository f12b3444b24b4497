//! What all experiments' commands share: their options, and how their summaries are printed.

use clap::Args;
use wirepace_core::Result;
use wirepace_core::experiment::requirements::Judged;
use wirepace_core::experiment::{Common, Experiment};
use wirepace_core::findings::Note;
use wirepace_core::judge::Assessment;
use wirepace_core::results::result::TrialResult;
use wirepace_core::trial::{ClockChoice, Direction, FlowSettings};
use wirepace_engine::coordinator::Coordinator;
use wirepace_engine::coordinator::Observer;
use wirepace_report::text::experiment::Describe;

use crate::console::Console;
use crate::options::{EngineOptions, HostOptions, OutputOptions, TargetOptions};

#[derive(Args)]
pub struct ExperimentOptions {
    /// Send from the far end to this one
    #[arg(long, help_heading = "Traffic")]
    reverse: bool,
    #[command(flatten)]
    pub target: TargetOptions,
    #[command(flatten)]
    pub engines: EngineOptions,
    #[command(flatten)]
    pub host: HostOptions,
    #[command(flatten)]
    pub output: OutputOptions,
}

impl ExperimentOptions {
    /// Reaches the target and checks the path.
    pub fn open(&self, console: &mut Console) -> Result<(Coordinator, Common)> {
        let direction = if self.reverse { Direction::Reverse } else { Direction::Forward };
        connect(
            &self.target,
            &self.host,
            &self.output,
            (direction, self.engines.settings()?),
            self.engines.clock(),
            console,
        )
    }
}

pub fn connect(
    target: &TargetOptions,
    host: &HostOptions,
    output: &OutputOptions,
    (direction, settings): (Direction, FlowSettings),
    clock: Option<ClockChoice>,
    console: &mut Console,
) -> Result<(Coordinator, Common)> {
    let (target, way) = (target.target()?, target.path(host)?);
    console.open_files(output, None, None)?;
    let mut coordinator = Coordinator::open_by(way, target, host.for_agent(), clock, console)?;
    let path = coordinator.path(direction, console)?;
    Ok((coordinator, Common { direction, settings, path }))
}

pub fn conduct<E: Experiment<Summary: Describe>>(
    mut coordinator: Coordinator,
    experiment: E,
    console: &mut Console,
) -> Result<()> {
    conduct_by(experiment, console, |experiment, console| coordinator.run_experiment(experiment, console))
}

/// Whatever ends it, the points that were finished are summed up.
pub fn conduct_by<E: Experiment<Summary: Describe>>(
    experiment: E,
    console: &mut Console,
    run_trials: impl FnOnce(&mut E, &mut Console) -> Result<()>,
) -> Result<()> {
    conduct_and_judge(experiment, console, run_trials, |_, _, _| None)
}

/// `judge` is given the summary, the trials, and whether the experiment ran to its end.
pub fn conduct_and_judge<E: Experiment<Summary: Describe>>(
    mut experiment: E,
    console: &mut Console,
    run_trials: impl FnOnce(&mut E, &mut Console) -> Result<()>,
    judge: impl FnOnce(&E::Summary, &[TrialResult], bool) -> Option<Assessment>,
) -> Result<()> {
    console.note(Note::ExpectedDuration { duration_ns: experiment.time_left_ns() });
    let outcome = run_trials(&mut experiment, console);
    let summary = experiment.summary();
    let assessment = judge(&summary, console.trials(), outcome.is_ok() && !console.is_interrupted());
    console.sum_up(&Judged { summary: &summary, assessment })?;
    console.conclude(|trials| summary.describe(trials));
    outcome
}
