//! The loop that joins an engine's input to a sink.

use wirepace_core::time::Mono;

use super::sink::DatagramSink;
use crate::clock::now;
use crate::worker::{Task, Wake};

/// An engine's way in, for datagrams of any kind.
pub(crate) trait Input {
    /// As [`Receive::receive`](super::Receive::receive).
    fn read(&mut self, now: Mono, sink: &mut impl DatagramSink) -> Mono;
}

/// A sink that keeps time.
pub(crate) trait Measure: DatagramSink {
    /// Does what is due by `horizon`, up to which every arrival must have been taken. Reading the batch took `busy_ns`.
    /// Returns the packets since the last call, and how long further ones may be left waiting.
    fn advance(&mut self, horizon: Mono, busy_ns: i64) -> (u64, i64);

    fn has_finished(&self) -> bool;
}

pub(crate) struct ReceiveTask<I, S> {
    pub input: I,
    pub sink: S,
    next_poll: Mono,
}

impl<I, S> ReceiveTask<I, S> {
    pub fn new(input: I, sink: S) -> Self {
        Self { input, sink, next_poll: Mono::default() }
    }

    /// Ends the nap, for when the input or the sink has changed.
    pub fn poll_soon(&mut self) {
        self.next_poll = Mono::default();
    }
}

impl<I: Input + Send, S: Measure + Send> Task for ReceiveTask<I, S> {
    #[inline]
    fn poll(&mut self, wake: &mut Wake) -> u64 {
        let start = now();
        if start < self.next_poll {
            wake.around(self.next_poll);
            return 0;
        }
        let horizon = self.input.read(start, &mut self.sink);
        let (packets, nap_ns) = self.sink.advance(horizon, now() - start);
        let more_wait = horizon < start;
        self.next_poll = if more_wait { start } else { start + nap_ns };
        wake.around(self.next_poll);
        packets
    }

    fn is_finished(&self) -> bool {
        self.sink.has_finished()
    }

    fn receives(&self) -> bool {
        true
    }
}
