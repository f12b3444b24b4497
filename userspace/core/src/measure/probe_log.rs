//! One end's record of its two-way probes, and of the times when it was not running and so held probes up.

use serde::{Deserialize, Serialize};

use super::clock::Exchange;
use crate::time::{MILLISECOND, Mono};

const MOST_KEPT: usize = 1 << 15;
/// The probes that queued up during a pause have been read by this long after it.
const BACKLOG_NS: i64 = 10 * MILLISECOND;

/// RFC 5905's four timestamps. The peer's are on its own monotonic clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timestamps {
    pub sent: Mono,
    pub peer_received: Mono,
    pub peer_sent: Mono,
    pub received: Mono,
}

impl Timestamps {
    pub fn exchange(&self) -> Option<Exchange> {
        Exchange::new(self.sent, self.peer_received.0, self.peer_sent.0, self.received)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProbeLog {
    began: Mono,
    pub period_ns: i64,
    pub sent: u64,
    pub answered: Vec<Timestamps>,
    /// The start and the end of each, in order. Those that are close together are one.
    pauses: Vec<[Mono; 2]>,
    pub paused_ns: i64,
}

fn length_ns([start, end]: &[Mono; 2]) -> i64 {
    end.0.saturating_sub(start.0).max(0)
}

impl ProbeLog {
    pub fn new(began: Mono, period_ns: i64) -> Self {
        Self { began, period_ns, ..Self::default() }
    }

    pub fn add_answer(&mut self, probe: Timestamps) {
        if probe.sent >= self.began && self.answered.len() < MOST_KEPT {
            self.answered.push(probe);
        }
    }

    pub fn add_pause(&mut self, start: Mono, end: Mono) {
        self.paused_ns += end - start;
        match self.pauses.last_mut() {
            Some([_, last_end]) if start - *last_end <= BACKLOG_NS => *last_end = end,
            _ => self.pauses.push([start, end]),
        }
        if self.pauses.len() == MOST_KEPT {
            self.pauses.sort_by_key(|pause| -length_ns(pause));
            self.pauses.truncate(MOST_KEPT / 2);
            self.pauses.sort();
        }
    }

    pub fn exchanges(&self) -> Vec<Exchange> {
        self.answered.iter().filter_map(Timestamps::exchange).collect()
    }

    pub fn longest_pause_ns(&self) -> i64 {
        self.pauses.iter().map(length_ns).max().unwrap_or(0)
    }

    /// The most that a pause can have held up a probe that this end stamped at `time`.
    pub fn held_ns(&self, time: Mono) -> i64 {
        let begun = &self.pauses[..self.pauses.partition_point(|[start, _]| *start <= time)];
        let pause = begun.last().filter(|[_, end]| time.0 <= end.0.saturating_add(BACKLOG_NS));
        pause.map_or(0, |pause| length_ns(pause).saturating_add(BACKLOG_NS))
    }
}
