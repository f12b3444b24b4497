//! One test's counts at the responder, kept by UDPmon's own definitions so that its clients' sums come out right.

use wirepace_core::time::Mono;

use super::blocks::{Histogram, LOSS_BINS, LOSS_HISTOGRAM, SPACING_HISTOGRAM};
use super::message::{Message, TICK_NS, code};
use crate::bytes::put;

/// Two million packets' worth.
const LARGEST_TRACE_BYTES: usize = 64 << 20;
const PACKET_ROW_BYTES: usize = 32;
const LOSS_ROW_BYTES: usize = 24;

pub struct Test {
    pub origin: Mono,
    /// The reset that began it.
    pub asked: Message,
    pub histograms: [Histogram; 3],
    pub trace: Option<Vec<u8>>,
    received: u64,
    skipped: u64,
    out_of_order: u64,
    highest: i64,
    /// When the highest-numbered frame was received and sent, in ticks.
    highest_times: [i64; 2],
    arrivals: Option<[Mono; 2]>,
    losses_traced: usize,
}

fn write_row(trace: &mut [u8], offset: usize, words: &[i64]) {
    for (index, word) in words.iter().enumerate() {
        put(trace, offset.saturating_add(8 * index), &word.to_le_bytes());
    }
}

impl Test {
    /// A trace is kept only if it is `allowed`, and not too large.
    pub fn new(reset: &Message, origin: Mono, trace_allowed: bool) -> Self {
        let mut spacing = Histogram::new(SPACING_HISTOGRAM, "Arrival spacing, 0.1 us", 150);
        spacing.clear(reset.low_limit, reset.bin_width);
        let loss = Histogram::new(LOSS_HISTOGRAM, "Frames lost in a row", LOSS_BINS);
        let trace_bytes = usize::try_from(reset.reply_bytes).ok().filter(|bytes| *bytes <= LARGEST_TRACE_BYTES);
        Self {
            origin,
            asked: *reset,
            histograms: [spacing, loss, Histogram::new(2, "Frames out of order by", LOSS_BINS)],
            trace: trace_bytes.filter(|_| trace_allowed).map(|bytes| vec![0; bytes]),
            received: 0,
            skipped: 0,
            out_of_order: 0,
            highest: -1,
            highest_times: [0; 2],
            arrivals: None,
            losses_traced: 0,
        }
    }

    #[inline]
    pub fn count(&mut self, data: &Message, arrived: Mono) {
        if data.frame < 0 {
            return;
        }
        self.received += 1;
        if let Some([_, last]) = self.arrivals {
            self.histograms[0].add((arrived - last) / TICK_NS);
        }
        self.arrivals = Some([self.arrivals.map_or(arrived, |[first, _]| first), arrived]);
        let times = [(arrived - self.origin) / TICK_NS, data.send_time];
        self.trace_packet(data.frame, times);

        let step = data.frame.saturating_sub(self.highest);
        if step <= 0 {
            self.out_of_order += 1;
            return self.histograms[2].add(-step);
        }
        if step > 1 {
            self.skipped = self.skipped.saturating_add(step as u64 - 1);
            self.histograms[1].add(step - 1);
            self.trace_losses(data.frame);
        }
        (self.highest, self.highest_times) = (data.frame, times);
    }

    #[inline]
    fn trace_packet(&mut self, frame: i64, times: [i64; 2]) {
        let Some(trace) = self.trace.as_mut().filter(|trace| !trace.is_empty() && self.asked.trace_losses == 0) else {
            return;
        };
        if let Ok(row) = usize::try_from(frame.saturating_sub(self.asked.skip.into())) {
            write_row(trace, row.saturating_mul(PACKET_ROW_BYTES), &times);
        }
    }

    /// Lists the frames between the highest so far and `next`, for as long as there is room.
    fn trace_losses(&mut self, next: i64) {
        let Some(trace) = self.trace.as_mut().filter(|_| self.asked.trace_losses != 0) else { return };
        let room = trace.len() / LOSS_ROW_BYTES - self.losses_traced;
        let [received, sent] = self.highest_times;
        for frame in ((self.highest + 1).max(self.asked.skip.into())..next).take(room) {
            write_row(trace, self.losses_traced * LOSS_ROW_BYTES, &[received, sent, frame]);
            self.losses_traced += 1;
        }
    }

    /// `None` once a count is too large for its field.
    pub fn counters(&self) -> Option<Message> {
        Some(Message {
            received: self.received.try_into().ok()?,
            skipped: self.skipped.try_into().ok()?,
            out_of_order: self.out_of_order.try_into().ok()?,
            span_ticks: self.arrivals.map_or(0, |[first, last]| (last - first) / TICK_NS),
            // Clients ignore this code. It is one that no responder answers.
            ..Message::of(code::ECHO_REPLY)
        })
    }
}
