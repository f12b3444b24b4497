//! Finds why a worker stood still. A cause needs evidence from that moment which accounts for most of the time.

use serde::{Deserialize, Serialize};

use crate::named::named;
use crate::time::{MILLISECOND, Mono};

pub const LEAST_STALL_NS: i64 = MILLISECOND;
/// `/proc/stat` moves in these steps, so a rise may be one step more than the truth.
const STEAL_STEP_NS: i64 = 10 * MILLISECOND;

named! {
    /// Why a worker stood still.
    Cause {
        /// Another task had its CPU.
        Preempted = "preempted",
        /// Its cgroup had used up its CPU quota.
        Throttled = "throttled",
        /// By a signal, a debugger or the freezer.
        Stopped = "stopped",
        /// An interrupt or a softirq had its CPU.
        Interrupt = "interrupt",
        /// A system management interrupt.
        Firmware = "firmware",
        Hypervisor = "hypervisor",
        Unknown = "unknown",
    }
}

/// A long round of a worker's tasks, or the time by which it woke late.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stall {
    pub from: Mono,
    pub until: Mono,
    /// The most of it that can have been work.
    pub most_work_ns: i64,
}

/// A time in which something kept a worker from running.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub from: Mono,
    pub until: Mono,
    pub cause: Cause,
    /// Of the task or the interrupt.
    pub name: Option<String>,
}

impl Hold {
    pub fn length_ns(&self) -> i64 {
        self.until - self.from
    }
}

/// How far a worker's counters rose over a short time around its stalls. One that can't be read is zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rises {
    pub throttled_ns: i64,
    pub run_queue_ns: i64,
    pub steal_ns: i64,
    /// Only those that can't have been harmless: this host has had none without a stall.
    pub firmware_interrupts: u64,
}

/// The parts of a stall that the tracepoints saw. `None` unless they are most of it.
fn traced_parts(stall: Stall, traced: &[Hold]) -> Option<Vec<Hold>> {
    let within =
        |hold: &Hold| Hold { from: hold.from.max(stall.from), until: hold.until.min(stall.until), ..hold.clone() };
    let mut parts: Vec<_> = traced.iter().map(within).filter(|part| part.length_ns() > 0).collect();
    parts.sort_by_key(|part| part.from);
    let mut joined: Vec<Hold> = Vec::new();
    for part in parts {
        match joined.last_mut() {
            // An interrupt within another hold adds nothing to it.
            Some(last) if part.until <= last.until => {}
            Some(last) if (last.cause, &last.name) == (part.cause, &part.name) && is_next(last, &part) => {
                last.until = part.until;
            }
            Some(last) => {
                let from = part.from.max(last.until);
                joined.push(Hold { from, ..part });
            }
            None => joined.push(part),
        }
    }
    let seen_ns: i64 = joined.iter().map(Hold::length_ns).sum();
    (2 * seen_ns > stall.until - stall.from - stall.most_work_ns).then_some(joined).filter(|parts| !parts.is_empty())
}

fn is_next(earlier: &Hold, later: &Hold) -> bool {
    4 * (later.from - earlier.until) < later.length_ns()
}

impl Rises {
    /// A counter covers the whole time between two readings, so it must account for nearly all stalls in that time.
    fn cause(self, stalls: usize, stalled_ns: i64) -> Cause {
        let covers = |ns: i64| 4 * ns >= 3 * stalled_ns;
        if covers(self.throttled_ns) {
            Cause::Throttled
        } else if covers(self.run_queue_ns) {
            Cause::Preempted
        } else if 2 * (self.steal_ns - STEAL_STEP_NS) >= stalled_ns {
            Cause::Hypervisor
        } else if self.firmware_interrupts >= stalls as u64 {
            Cause::Firmware
        } else {
            Cause::Unknown
        }
    }
}

/// What held one worker up in the stalls between two readings of its counters.
pub fn explain(stalls: &[Stall], traced: &[Hold], mut rises: Rises) -> Vec<Hold> {
    let (mut holds, mut untraced) = (Vec::new(), Vec::new());
    for &stall in stalls {
        match traced_parts(stall, traced) {
            Some(parts) => holds.extend(parts),
            None if stall.until - stall.from - stall.most_work_ns >= LEAST_STALL_NS => untraced.push(stall),
            None => {}
        }
    }
    // What the tracepoints have accounted for is no evidence for the rest.
    let traced_ns: i64 = holds.iter().map(Hold::length_ns).sum();
    rises.throttled_ns -= traced_ns;
    rises.run_queue_ns -= traced_ns;
    let cause = rises.cause(untraced.len(), untraced.iter().map(|stall| stall.until - stall.from).sum());
    holds.extend(untraced.into_iter().map(|Stall { from, until, .. }| Hold { from, until, cause, name: None }));
    holds.retain(|hold| hold.length_ns() >= LEAST_STALL_NS);
    holds
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hold(from_ms: i64, until_ms: i64, cause: Cause) -> Hold {
        Hold { from: Mono(from_ms * MILLISECOND), until: Mono(until_ms * MILLISECOND), cause, name: None }
    }

    const STALL: Stall = Stall { from: Mono(100 * MILLISECOND), until: Mono(150 * MILLISECOND), most_work_ns: 0 };

    #[test]
    fn only_what_happened_during_a_stall_explains_it() {
        let unknown = [hold(100, 150, Cause::Unknown)];
        assert_eq!(explain(&[STALL], &[hold(40, 99, Cause::Preempted)], Rises::default()), unknown);
        assert_eq!(explain(&[STALL], &[hold(100, 110, Cause::Preempted)], Rises::default()), unknown);
        let traced =
            [hold(90, 120, Cause::Throttled), hold(105, 107, Cause::Interrupt), hold(120, 149, Cause::Preempted)];
        let parts = [hold(100, 120, Cause::Throttled), hold(120, 149, Cause::Preempted)];
        assert_eq!(explain(&[STALL], &traced, Rises::default()), parts);
    }

    #[test]
    fn a_counter_must_account_for_the_stall() {
        let cause = |rises| explain(&[STALL], &[], rises)[0].cause;
        let (none, ms) = (Rises::default(), |ms: i64| ms * MILLISECOND);
        assert_eq!(cause(Rises { throttled_ns: ms(50), run_queue_ns: ms(50), ..none }), Cause::Throttled);
        assert_eq!(cause(Rises { run_queue_ns: ms(49), ..none }), Cause::Preempted);
        assert_eq!(cause(Rises { steal_ns: ms(50), ..none }), Cause::Hypervisor);
        assert_eq!(cause(Rises { firmware_interrupts: 1, ..none }), Cause::Firmware);
        assert_eq!(
            cause(Rises { throttled_ns: ms(9), run_queue_ns: ms(20), steal_ns: ms(20), ..none }),
            Cause::Unknown
        );
    }

    #[test]
    fn a_round_that_may_all_have_been_work_is_no_stall() {
        assert_eq!(explain(&[Stall { most_work_ns: 50 * MILLISECOND, ..STALL }], &[], Rises::default()), []);
    }
}
