//! The core against the RFCs' examples, a naive reference, and a simulated link in virtual time.

#![allow(clippy::unwrap_used)]

mod baselines;
mod bottlenecks;
mod bursty_loss;
mod circuits;
mod clocks;
mod conclusions;
mod diagnoses;
mod experiments;
mod findings;
mod link;
mod plans;
mod reference;
mod rfc_examples;
mod tcp;
mod trials;

use wirepace_core::measure::meter::{Meter, Packet};
use wirepace_core::measure::tally::Tally;
use wirepace_core::results::result::{ClockBasis, FlowResult, PacketSize};
use wirepace_core::time::Stamp;

/// Measures `(sequence, sent, arrived)` in order of arrival, out of `sent` packets.
fn tally(arrivals: &[(u64, i64, i64)], sent: u64, wait_ns: i64) -> Tally {
    let mut meter = Meter::new(wait_ns, 4096);
    for &(sequence, sent, arrived) in arrivals {
        meter.record(
            &Packet { sequence, sent: Stamp(sent), arrived: Stamp(arrived), intact: true, marks: None },
            &mut (),
        );
    }
    meter.finish(sent, &mut ());
    meter.into_block().take()
}

fn result(tally: &Tally) -> FlowResult {
    FlowResult::measured("test", tally, PacketSize::default(), None, ClockBasis::UNKNOWN)
}

/// Every value, ascending. They are exact within 2048 of the baseline.
fn values(distribution: &Option<wirepace_core::measure::distribution::Distribution>) -> Vec<i64> {
    distribution
        .iter()
        .flat_map(|all| &all.bins)
        .flat_map(|(value, count)| std::iter::repeat_n(*value, *count as usize))
        .collect()
}

fn sorted(mut values: Vec<i64>) -> Vec<i64> {
    values.sort_unstable();
    values
}
