//! What the commands that run trials share: reaching the target, and conducting an experiment there.

use clap::Args;
use wirepace_core::Result;
use wirepace_core::experiment::{Common, Experiment};
use wirepace_core::findings::Note;
use wirepace_core::judge::Assessment;
use wirepace_core::results::result::TrialResult;
use wirepace_core::trial::Direction;
use wirepace_engine::coordinator::{Coordinator, Observer, PathOptions, Target};
use wirepace_report::views::Summary;

use crate::console::Console;
use crate::options::{
    DscpOptions, EndOptions, FlowGroup, FlowOptions, LiveOptions, PacingOptions, TargetOptions, chosen,
};

#[derive(Args)]
pub struct ClientOptions<E: FlowGroup = EndOptions, P: FlowGroup = PacingOptions, D: FlowGroup = DscpOptions> {
    #[command(flatten)]
    pub target: TargetOptions,
    #[command(flatten)]
    pub flow: FlowOptions<E, P, D>,
    #[command(flatten)]
    pub output: LiveOptions,
}

impl<E: FlowGroup, P: FlowGroup, D: FlowGroup> ClientOptions<E, P, D> {
    pub fn connect(&self, console: &mut Console) -> Result<Coordinator> {
        let (target, path) = (self.target.target()?, self.target.path()?);
        console.open(&self.output)?;
        self.reach(target, path, console)
    }

    /// Begins another session, for a command whose outputs are open.
    pub fn reconnect(&self, console: &mut Console) -> Result<Coordinator> {
        self.reach(self.target.target()?, self.target.path()?, console)
    }

    fn reach(&self, target: Target, path: PathOptions, console: &mut Console) -> Result<Coordinator> {
        Coordinator::open_by(path, target, self.target.near.for_agent(&self.flow.xdp), chosen(self.flow.clock), console)
    }
}

#[derive(Args)]
pub struct ExperimentOptions<E: FlowGroup = EndOptions, P: FlowGroup = PacingOptions> {
    /// Send from the far end to this one
    #[arg(long, help_heading = "Traffic")]
    reverse: bool,
    #[command(flatten)]
    pub client: ClientOptions<E, P>,
}

impl<E: FlowGroup, P: FlowGroup> ExperimentOptions<E, P> {
    /// Reaches the target and checks the path.
    pub fn open(&self, console: &mut Console) -> Result<(Coordinator, Common)> {
        let direction = if self.reverse { Direction::Reverse } else { Direction::Forward };
        let settings = self.client.flow.settings()?;
        let mut coordinator = self.client.connect(console)?;
        let path = coordinator.path(direction, console)?;
        Ok((coordinator, Common { direction, settings, path }))
    }
}

pub fn conduct<E: Experiment<Summary: Into<Summary>>>(
    mut coordinator: Coordinator,
    experiment: E,
    console: &mut Console,
) -> Result<()> {
    conduct_and_judge(experiment, console, |it, console| coordinator.run_experiment(it, console), |_, _, _| None)
}

/// Whatever ends the experiment, the points that were finished are summed up. `judge` is given the summary, the trials,
/// and whether the experiment ran to its end.
pub fn conduct_and_judge<E: Experiment<Summary: Into<Summary>>>(
    mut experiment: E,
    console: &mut Console,
    run_trials: impl FnOnce(&mut E, &mut Console) -> Result<()>,
    judge: impl FnOnce(&E::Summary, &[TrialResult], bool) -> Option<Assessment>,
) -> Result<()> {
    console.note(Note::ExpectedDuration { duration_ns: experiment.time_left_ns() });
    let outcome = run_trials(&mut experiment, console);
    let summary = experiment.summary();
    console.assessment = judge(&summary, &console.document.trials, outcome.is_ok() && !console.is_interrupted());
    console.summary = Some(summary.into());
    outcome
}
