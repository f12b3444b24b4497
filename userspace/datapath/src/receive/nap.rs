//! How long a receiving worker may leave a flow's packets waiting.
//!
//! Arrivals are stamped in the kernel, so a nap costs no accuracy. Each wake-up takes time from any sender that shares
//! the core, so the nap is as long as the buffers safely allow.

use wirepace_core::time::{MILLISECOND, Mono};

const LONGEST_NS: i64 = 2 * MILLISECOND;
/// A nap fills at most one part in so many of the buffers. The rest is for the host's stalls.
const BUFFER_PARTS: f64 = 8.0;
/// Several of a sender's batches, so that no single one sets the rate.
const RATE_PERIOD_NS: i64 = 4 * MILLISECOND;

pub(super) struct Nap {
    ns: i64,
    /// `None` unless the flow's rate has to be learnt.
    learning: Option<Learning>,
}

struct Learning {
    buffered_packets: usize,
    shortest_ns: i64,
    greatest_pps: f64,
    /// When the present period began, and the packets until then.
    period: (Mono, u64),
}

fn nap_at(pps: f64, buffered_packets: usize) -> i64 {
    ((buffered_packets as f64 * 1e9 / pps / BUFFER_PARTS) as i64).min(LONGEST_NS)
}

impl Nap {
    pub const NONE: Self = Self { ns: 0, learning: None };

    pub fn at_rate(peak_pps: f64, buffered_packets: usize) -> Self {
        Self { ns: nap_at(peak_pps, buffered_packets), learning: None }
    }

    /// For a sender that runs flat out, often far below the line's rate. The nap starts as that rate needs, and grows
    /// to suit the greatest rate seen.
    pub fn flat_out(line_pps: f64, buffered_packets: usize) -> Self {
        let ns = nap_at(line_pps, buffered_packets);
        let learning = Learning { buffered_packets, shortest_ns: ns, greatest_pps: 0.0, period: Default::default() };
        Self { ns, learning: Some(learning) }
    }

    #[inline]
    pub fn ns(&self) -> i64 {
        self.ns
    }

    /// `packets` have arrived in all by `now`.
    #[inline]
    pub fn observe(&mut self, now: Mono, packets: u64) {
        let Some(learning) = self.learning.as_mut().filter(|it| now - it.period.0 >= RATE_PERIOD_NS) else { return };
        let (began, before) = std::mem::replace(&mut learning.period, (now, packets));
        if packets > before {
            learning.greatest_pps = learning.greatest_pps.max((packets - before) as f64 * 1e9 / (now - began) as f64);
            // Only doubling keeps it short while the sender is still gaining speed.
            let wanted_ns = nap_at(learning.greatest_pps, learning.buffered_packets).min(2 * self.ns);
            self.ns = wanted_ns.max(learning.shortest_ns);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The nap after each of these periods, which have so many packets.
    fn naps(mut nap: Nap, periods: &[u64]) -> Vec<i64> {
        let (mut now, mut packets) = (Mono::default(), 0);
        let after = |more: &u64| {
            (now, packets) = (now + RATE_PERIOD_NS, packets + more);
            nap.observe(now, packets);
            nap.ns() / 1000
        };
        periods.iter().map(after).collect()
    }

    #[test]
    fn a_flat_out_flows_nap_suits_its_greatest_rate_and_no_pause_lengthens_it() {
        // 100 packets may wait, which is 10 µs at the line's 10 Mpps, 100 µs at 1 Mpps, and 20 µs at 5 Mpps.
        let nap = || Nap::flat_out(10e6, 800);
        assert_eq!(naps(nap(), &[0, 0, 4000, 4000, 4000, 4000, 4000]), [10, 10, 20, 40, 80, 100, 100]);
        assert_eq!(naps(nap(), &[1, 1, 1, 20_000, 0, 1, 80_000]), [20, 40, 80, 20, 20, 20, 10]);
        assert_eq!(naps(Nap::at_rate(10e6, 800), &[1, 1]), [10, 10]);
    }
}
