//! What a page needs of each run.

use wirepace_core::measure::distribution::Distribution;
use wirepace_core::measure::tally::Histograms;
use wirepace_core::results::record::Record;

use super::timeline::Timeline;

/// More would hide each other, and each can hold 100,000 bins.
const MOST_DISTRIBUTIONS: usize = 64;

/// What the plots need beyond a run's document. Its size doesn't depend on the run's length.
#[derive(Default)]
pub struct Detail {
    pub(crate) timeline: Timeline,
    /// By trial and flow.
    pub(crate) distributions: Vec<(usize, String, Histograms<Option<Distribution>>)>,
}

impl Detail {
    pub fn add(&mut self, record: &Record) {
        match record {
            Record::Plan(plan) => {
                let hosts = plan
                    .flows
                    .iter()
                    .map(|flow| (flow.name.clone(), format!("{} to {}", flow.from.host, flow.to.host)));
                self.timeline.hosts = hosts.collect();
                self.timeline.is_soak = true;
            }
            // An experiment's later trials are plotted as points.
            Record::Interval(interval) if interval.trial == 0 => self.timeline.add_interval(interval),
            Record::TcpInterval(interval) => self.timeline.add_tcp_interval(interval),
            Record::Event(event) => self.timeline.add_event(event),
            Record::Histograms { trial, flow, histograms } if self.distributions.len() < MOST_DISTRIBUTIONS => {
                self.distributions.push((*trial, flow.clone(), (**histograms).clone()));
            }
            _ => {}
        }
    }
}
