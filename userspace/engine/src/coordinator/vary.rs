//! Runs a sweep for each value of a port's setting.

use std::time::Duration;

use wirepace_core::Result;
use wirepace_core::experiment::vary::Varied;
use wirepace_core::findings::Notice;
use wirepace_core::host::Named;
use wirepace_core::results::record::{Record, TraceRow};

use super::observer::Observer;
use super::trials::Coordinator;
use crate::port_setting::PortSetting;

/// Gives each trial's result the settings that it ran with.
struct WithSettings<'a, O> {
    observer: &'a mut O,
    settings: Named<String>,
}

impl<O: Observer> Observer for WithSettings<'_, O> {
    fn record(&mut self, mut record: Record) {
        if let Record::Result { result, .. } = &mut record {
            result.settings = self.settings.clone();
        }
        self.observer.record(record);
    }

    fn trace(&mut self, flow: usize, rows: &[TraceRow]) {
        self.observer.trace(flow, rows);
    }

    fn note(&mut self, note: Notice) {
        self.observer.note(note);
    }

    fn expect_time_left(&mut self, left: Duration) {
        self.observer.expect_time_left(left);
    }

    fn is_interrupted(&self) -> bool {
        self.observer.is_interrupted()
    }
}

/// Each sweep has a session of its own from `connect`, since a change can reset the link, and no AF_XDP socket may hold
/// a queue during one.
pub fn run_varied<O: Observer>(
    experiment: &mut Varied,
    setting: PortSetting,
    observer: &mut O,
    connect: impl Fn(&mut O) -> Result<Coordinator>,
) -> Result<()> {
    let mut run_all = || {
        let mut trials = 0;
        while let Some(value) = experiment.next_value() {
            setting.set(&value, || observer.is_interrupted())?;
            let mut coordinator = connect(observer)?;
            coordinator.trials = trials;
            let settings = [(setting.setting.to_string(), value.text.clone())].into();
            coordinator.run_experiment(experiment, &mut WithSettings { observer: &mut *observer, settings })?;
            trials = coordinator.trials;
            setting.check(&value).inspect_err(|_| experiment.forget_sweep())?;
            if observer.is_interrupted() {
                break;
            }
        }
        Ok(())
    };
    let outcome: Result<()> = run_all();
    setting.put_back().and(outcome)
}
