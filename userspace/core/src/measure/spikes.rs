//! The intervals in which some packets were far later than the rest.

use super::stalls::LEAST_STALL_NS;

const MOST_LISTED: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spike {
    pub interval_ns: [i64; 2],
    /// The greatest delay, less the interval's median.
    pub excess_ns: i64,
    pub packets: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Spikes {
    /// The first ones.
    pub listed: Vec<Spike>,
    /// Of all.
    pub packets: u64,
}

impl Spikes {
    /// Takes an interval's delays, with their median and greatest. A packet is late by the length of a stall, or more.
    pub fn add(&mut self, interval_ns: [i64; 2], bins: &[(i64, u64)], median_ns: i64, greatest_ns: i64) {
        let late = bins.iter().filter(|(delay_ns, _)| delay_ns.saturating_sub(median_ns) >= LEAST_STALL_NS);
        let packets = late.map(|(_, packets)| *packets).fold(0, u64::saturating_add);
        self.packets = self.packets.saturating_add(packets);
        if packets > 0 && self.listed.len() < MOST_LISTED {
            self.listed.push(Spike { interval_ns, excess_ns: greatest_ns.saturating_sub(median_ns), packets });
        }
    }
}
