//! What all experiments' commands share: their options, and the loop that runs their trials.

use std::thread;
use std::time::{Duration, Instant};

use clap::Args;
use wirepace_core::Result;
use wirepace_core::experiment::{Common, Experiment, Step};
use wirepace_core::findings::Note;
use wirepace_core::results::record::{Record, TraceRow};
use wirepace_core::results::verdict::Verdict;
use wirepace_core::trial::{ClockChoice, Direction, FlowSettings, TrialSpec};
use wirepace_engine::coordinator::{Coordinator, Observer};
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
    let target = target.target()?;
    console.open_files(output, None, None)?;
    let mut coordinator = Coordinator::open(target, host.for_agent(), clock, console)?;
    let path = coordinator.path(direction, console)?;
    Ok((coordinator, Common { direction, settings, path }))
}

pub fn conduct<E: Experiment<Summary: Describe>>(
    mut coordinator: Coordinator,
    experiment: E,
    console: &mut Console,
) -> Result<()> {
    conduct_by(experiment, console, |experiment, console| run_trials(&mut coordinator, experiment, console))
}

/// Whatever ends it, the points that were finished are summed up.
pub fn conduct_by<E: Experiment<Summary: Describe>>(
    mut experiment: E,
    console: &mut Console,
    run_trials: impl FnOnce(&mut E, &mut Console) -> Result<()>,
) -> Result<()> {
    console.note(Note::ExpectedDuration { duration_ns: experiment.time_left_ns() });
    let outcome = run_trials(&mut experiment, console);
    let summary = experiment.summary();
    console.sum_up(&summary)?;
    console.conclude(|trials| summary.describe(trials));
    outcome
}

/// Passes a trial's trace to the experiment, and all else to the console.
struct Tap<'a, E> {
    console: &'a mut Console,
    experiment: &'a mut E,
}

impl<E: Experiment> Observer for Tap<'_, E> {
    fn record(&mut self, record: Record) {
        self.console.record(record);
    }

    fn trace(&mut self, _flow: usize, rows: &[TraceRow]) {
        self.experiment.trace(rows);
    }

    fn is_interrupted(&self) -> bool {
        self.console.is_interrupted()
    }
}

fn run_trials(coordinator: &mut Coordinator, experiment: &mut impl Experiment, console: &mut Console) -> Result<()> {
    while let Some(step) = experiment.next().filter(|_| !console.is_interrupted()) {
        console.expect_more(Duration::from_nanos(experiment.time_left_ns().max(0) as u64));
        let outcome = match step {
            Step::Udp(flow) => coordinator.run(&TrialSpec::of(flow), console),
            Step::Traced(flow) => {
                coordinator.run(&TrialSpec { trace: true, ..TrialSpec::of(flow) }, &mut Tap { console, experiment })
            }
            Step::Tcp(spec) => coordinator.run_tcp(&spec, console),
            Step::Rest { ns } => {
                let start = Instant::now();
                while (start.elapsed().as_nanos() as i64) < ns && !console.is_interrupted() {
                    thread::sleep(Duration::from_millis(20));
                }
                continue;
            }
        };
        match outcome {
            Ok(trial) if matches!(trial.verdict, Verdict::Interrupted | Verdict::Failed) => {
                return coordinator.check(&trial);
            }
            Ok(trial) => {
                experiment.absorb(&trial);
                coordinator.check(&trial)?;
            }
            Err(why) if !console.is_interrupted() && coordinator.recover(console) && experiment.do_without(&why) => {}
            Err(why) => return Err(why),
        }
    }
    Ok(())
}
