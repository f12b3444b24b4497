//! Divides a flow into sub-flows, and adds their totals up again.

use crate::results::outcome::{Drained, Sent};
use crate::results::result::QueueCount;
use crate::trial::pacer::Lateness;
use crate::trial::{FlowSpec, Limit, Pattern};

/// The flow's sub-flows, which take its packets in turn. Sub-flow n must start n of the flow's gaps after the first.
pub fn split(flow: &FlowSpec) -> Vec<FlowSpec> {
    let count = u64::from(flow.subflows());
    let pattern = match flow.pattern {
        Pattern::Paced { gap_ns } => Pattern::Paced { gap_ns: gap_ns * count as f64 },
        // Independent Poisson processes add up to one.
        Pattern::Poisson { gap_ns } => Pattern::Poisson { gap_ns: gap_ns * count as f64 },
        unpaced => unpaced,
    };
    let subflow = |number: u64| {
        let limit = match flow.limit {
            Limit::Count(packets) => Limit::Count(packets.saturating_sub(number).div_ceil(count)),
            Limit::TimeNs(ns) => Limit::TimeNs(ns - start_delay_ns(flow, number as usize)),
        };
        FlowSpec { pattern, limit, ..flow.clone() }
    };
    (0..count).map(subflow).collect()
}

fn start_delay_ns(flow: &FlowSpec, subflow: usize) -> i64 {
    (flow.pattern.mean_gap_ns().unwrap_or(0.0) * subflow as f64) as i64
}

/// What the sub-flows' senders did together. Stalls and waits are those of the sub-flow that had the most.
pub fn merge_sent(flow: &FlowSpec, parts: &[Sent]) -> Sent {
    if let [only] = parts {
        return *only;
    }
    let sum = |of: fn(&Sent) -> u64| parts.iter().map(of).fold(0, u64::saturating_add);
    let most = |of: fn(&Sent) -> i64| parts.iter().map(of).max().unwrap_or(0);
    let from_first_packet = |of: fn(&Sent) -> i64| {
        let started = parts.iter().enumerate().filter(|(_, part)| part.packets > 0);
        started.map(|(number, part)| of(part).saturating_add(start_delay_ns(flow, number))).max().unwrap_or(0)
    };
    let mut merged = Sent {
        packets: sum(|part| part.packets),
        dropped: sum(|part| part.dropped),
        large_batch_packets: sum(|part| part.large_batch_packets),
        span_ns: from_first_packet(|part| part.span_ns),
        elapsed_ns: from_first_packet(|part| part.elapsed_ns),
        blocked_ns: most(|part| part.blocked_ns),
        held_ns: most(|part| part.held_ns),
        busy_ns: most(|part| part.busy_ns),
        paused_ns: most(|part| part.paused_ns),
        longest_send_ns: most(|part| part.longest_send_ns),
        backlog_ns: most(|part| part.backlog_ns),
        lateness: Lateness {
            stalls: parts.iter().map(|part| part.lateness.stalls).max().unwrap_or(0),
            stalled_ns: most(|part| part.lateness.stalled_ns),
            max_late_ns: most(|part| part.lateness.max_late_ns),
        },
        ..Sent::default()
    };
    merged.scheduled_ns = match flow.pattern {
        Pattern::Paced { gap_ns } => (merged.packets.saturating_sub(1) as f64 * gap_ns) as i64,
        // Random schedules differ in length, so each sub-flow is held to its own.
        _ => {
            let scheduled_ns: f64 = parts.iter().map(|part| part.scheduled_ns as f64).sum();
            let taken_ns: f64 = parts.iter().map(|part| part.sending_ns() as f64).sum();
            (merged.sending_ns() as f64 * scheduled_ns / taken_ns.max(1.0)) as i64
        }
    };
    merged
}

/// The sub-flows' receivers' totals as one. `None` if there are none.
pub fn merge_drained(parts: impl IntoIterator<Item = Drained>) -> Option<Drained> {
    parts.into_iter().reduce(|mut sum, part| {
        sum.port = sum.port.merge(part.port);
        sum.dropped = sum.dropped.saturating_add(part.dropped);
        sum.unverified = sum.unverified.saturating_add(part.unverified);
        sum.busy_ns = sum.busy_ns.max(part.busy_ns);
        sum.subflows.extend(part.subflows);
        sum.gave_up = sum.gave_up.or(part.gave_up);
        sum.basis = sum.basis.looser(part.basis);
        if let Some((queues, more)) = sum.queues.as_mut().zip(part.queues) {
            add_queue_counts(queues, &more);
        }
        sum
    })
}

fn add_queue_counts(sums: &mut Vec<QueueCount>, more: &[QueueCount]) {
    for count in more {
        match sums.iter_mut().find(|sum| sum.queue == count.queue) {
            Some(sum) => sum.packets = sum.packets.saturating_add(count.packets),
            None => sums.push(*count),
        }
    }
    sums.sort_by_key(|sum| sum.queue);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{MILLISECOND, Mono};
    use crate::trial::pacer::Pacer;
    use crate::trial::{Direction, FlowSettings};

    fn flow(subflows: u32, limit: Limit) -> FlowSpec {
        let settings = FlowSettings { spread: Some(subflows), ..FlowSettings::default() };
        FlowSpec::new(Direction::Forward, 100, Pattern::Paced { gap_ns: 1000.0 }, limit, settings)
    }

    fn deadlines(flow: &FlowSpec) -> Vec<i64> {
        let mut all = Vec::new();
        for (number, subflow) in split(flow).into_iter().enumerate() {
            let mut pacer = Pacer::new(subflow.pattern, subflow.limit, MILLISECOND, Mono(1000 * number as i64), 0);
            while let Some(due) = pacer.next_due() {
                pacer.claim(due, 1);
                all.push(due.0);
            }
        }
        all.sort_unstable();
        all
    }

    #[test]
    fn sub_flows_together_keep_the_schedule_of_the_flow() {
        let every_microsecond: Vec<i64> = (0..101).map(|packet| packet * 1000).collect();
        for subflows in [1, 2, 3, 7, 64] {
            assert_eq!(deadlines(&flow(subflows, Limit::Count(101))), every_microsecond);
            assert_eq!(deadlines(&flow(subflows, Limit::TimeNs(100_500))), every_microsecond);
        }
    }

    #[test]
    fn one_slow_sub_flow_lowers_the_rate_of_the_flow() {
        let whole =
            Sent { packets: 500, span_ns: 998_000, elapsed_ns: 998_000, scheduled_ns: 998_000, ..Sent::default() };
        let lateness = Lateness { stalls: 1, stalled_ns: 500_000, max_late_ns: 500_000 };
        let half = Sent { packets: 250, scheduled_ns: 498_000, lateness, ..whole };
        let merged = merge_sent(&flow(2, Limit::TimeNs(MILLISECOND)), &[whole, half]);
        assert_eq!((merged.packets, merged.scheduled_ns, merged.sending_ns()), (750, 749_000, 999_000));
    }
}
