//! Runs the trials that an experiment asks for.

use std::thread;
use std::time::Duration;

use serde_json::Value;
use wirepace_core::Result;
use wirepace_core::experiment::{Experiment, Step};
use wirepace_core::findings::Notice;
use wirepace_core::results::record::{Record, TraceRow};
use wirepace_core::results::result::TrialResult;
use wirepace_core::results::verdict::Verdict;
use wirepace_core::trial::{Direction, PathFacts, TcpSpec, TrialSpec};
use wirepace_core::trial::{PortRoute, RouteQuery};
use wirepace_datapath::duration;
use wirepace_datapath::now;

use super::observer::Observer;
use super::trials::Coordinator;

/// Passes a trial's trace to the experiment, its intervals to both, and all else to the observer.
struct SharedWithExperiment<'a, E> {
    observer: &'a mut dyn Observer,
    experiment: &'a mut E,
}

impl<E: Experiment> Observer for SharedWithExperiment<'_, E> {
    fn record(&mut self, record: Record) {
        if let Record::Interval(interval) = &record {
            self.experiment.interval(interval);
        }
        self.observer.record(record);
    }

    fn trace(&mut self, _flow: usize, rows: &[TraceRow]) {
        self.experiment.trace(rows);
    }

    fn note(&mut self, note: Notice) {
        self.observer.note(note);
    }

    fn is_interrupted(&self) -> bool {
        self.observer.is_interrupted()
    }
}

/// Ends early if the observer is interrupted.
pub fn rest(ns: i64, observer: &dyn Observer) {
    let until = now() + ns;
    while now() < until && !observer.is_interrupted() {
        thread::sleep(Duration::from_millis(20));
    }
}

/// A far end that runs an experiment's trials: our own server, or another tool's.
pub trait FarHost {
    fn path(&mut self, direction: Direction, observer: &mut dyn Observer) -> Result<PathFacts>;
    fn run(&mut self, spec: &TrialSpec, observer: &mut dyn Observer) -> Result<TrialResult>;
    fn run_tcp(&mut self, spec: &TcpSpec, observer: &mut dyn Observer) -> Result<TrialResult>;
    fn trace_routes(&mut self, query: &RouteQuery, observer: &mut dyn Observer) -> Result<Vec<PortRoute>>;
    /// Fails if no trial can follow this one.
    fn check(&self, trial: &TrialResult) -> Result<()>;
    /// Returns whether a trial can follow one that could not be run.
    fn recover(&mut self, observer: &mut dyn Observer) -> bool;
}

impl FarHost for Coordinator {
    fn path(&mut self, direction: Direction, observer: &mut dyn Observer) -> Result<PathFacts> {
        self.path(direction, observer)
    }

    fn run(&mut self, spec: &TrialSpec, observer: &mut dyn Observer) -> Result<TrialResult> {
        self.run(spec, observer)
    }

    fn run_tcp(&mut self, spec: &TcpSpec, observer: &mut dyn Observer) -> Result<TrialResult> {
        self.run_tcp(spec, observer)
    }

    fn trace_routes(&mut self, query: &RouteQuery, observer: &mut dyn Observer) -> Result<Vec<PortRoute>> {
        self.trace_routes(query, observer)
    }

    fn check(&self, trial: &TrialResult) -> Result<()> {
        self.check(trial)
    }

    fn recover(&mut self, observer: &mut dyn Observer) -> bool {
        self.recover(observer)
    }
}

impl Coordinator {
    /// As [`FarHost`]'s.
    pub fn run_experiment(&mut self, experiment: &mut impl Experiment, observer: &mut dyn Observer) -> Result<()> {
        <dyn FarHost>::run_experiment(self, experiment, observer)
    }
}

impl dyn FarHost {
    /// Runs an experiment to its end, or until the observer is interrupted. Even after an error, the experiment's
    /// summary covers the trials that were finished.
    pub fn run_experiment<E: Experiment>(&mut self, experiment: &mut E, observer: &mut dyn Observer) -> Result<()> {
        while let Some(step) = experiment.next().filter(|_| !observer.is_interrupted()) {
            observer.expect_time_left(duration(experiment.time_left_ns()));
            if E::STORES_PROGRESS
                && !matches!(step, Step::Rest { .. })
                && let Ok(Value::Object(summary)) = serde_json::to_value(experiment.summary())
            {
                observer.record(Record::Progress { summary });
            }
            let trace = matches!(step, Step::Traced(_));
            let outcome = match step {
                Step::Udp(flow) | Step::Traced(flow) => {
                    let spec = TrialSpec { interval_ns: experiment.interval_ns(&flow), trace, ..TrialSpec::of(flow) };
                    self.run(&spec, &mut SharedWithExperiment { observer, experiment })
                }
                Step::Flows(spec) => self.run(&spec, &mut SharedWithExperiment { observer, experiment }),
                Step::Routes(query) => {
                    experiment.routes(self.trace_routes(&query, observer)?);
                    continue;
                }
                Step::Tcp(spec) => self.run_tcp(&spec, observer),
                Step::Rest { ns } => {
                    rest(ns, observer);
                    continue;
                }
            };
            match outcome {
                Ok(trial) if matches!(trial.verdict, Verdict::Interrupted | Verdict::Failed) => {
                    experiment.absorb_partial(&trial);
                    return self.check(&trial);
                }
                Ok(trial) => {
                    experiment.absorb(&trial);
                    self.check(&trial)?;
                }
                Err(why) => {
                    let can_go_on = !observer.is_interrupted() && self.recover(observer);
                    if !(can_go_on && experiment.do_without(&why)) {
                        return Err(why);
                    }
                }
            }
        }
        Ok(())
    }
}
