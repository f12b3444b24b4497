//! A flow that an iperf3 server sends, measured packet by packet.

use std::thread;

use wirepace_core::Result;
use wirepace_core::measure::meter::{Meter, Packet, gaps_for};
use wirepace_core::measure::tally::Tally;
use wirepace_core::results::accumulator::FlowAccumulator;
use wirepace_core::results::outcome::{Drained, Sent};
use wirepace_core::results::record::{Interval, Record};
use wirepace_core::results::result::ClockBasis;
use wirepace_core::time::{ClockMap, MILLISECOND, Mono, Stamp};
use wirepace_core::trial::{FlowSpec, Limit};
use wirepace_datapath::{Heads, duration, now};
use wirepace_engine::coordinator::Observer;
use wirepace_sys::clock;

use crate::iperf3::datagram::Counter;
use crate::iperf3::message::StreamTotals;

/// No link carries more, so a higher count is a damaged one.
const MOST_PACKETS_PER_NS: f64 = 0.2;
/// iperf3 sends in bursts, up to this far ahead of an even schedule or behind it.
const PACING_SLACK_NS: i64 = 100 * MILLISECOND;

pub struct Timing {
    pub trial: usize,
    pub interval_ns: i64,
    pub wait_ns: i64,
    pub wire_bits: f64,
}

pub struct Receiving {
    pub heads: Heads,
    spec: FlowSpec,
    counter: Counter,
    timing: Timing,
    meter: Meter,
    tally: Tally,
    start: Mono,
    reported_ns: i64,
    is_stopped: bool,
    latest: Mono,
    /// The numbers and send times of the first packet and of the highest.
    ends: Option<[(u64, Stamp); 2]>,
    /// The first packet's arrival less its send time, which is taken out of every delay.
    offset_ns: i64,
}

impl Receiving {
    pub fn new(heads: Heads, spec: FlowSpec, counter: Counter, timing: Timing) -> Self {
        let packets_per_second = spec.pattern.mean_gap_ns().map_or(1e6, |gap_ns| 1e9 / gap_ns);
        let meter = Meter::new(timing.wait_ns, gaps_for(packets_per_second, timing.wait_ns));
        let (tally, start) = (Tally::default(), now());
        Self {
            heads,
            spec,
            counter,
            timing,
            meter,
            tally,
            start,
            reported_ns: 0,
            is_stopped: false,
            latest: start,
            ends: None,
            offset_ns: 0,
        }
    }

    pub fn start(&mut self, at: Mono) {
        (self.start, self.latest) = (at, at);
    }

    pub fn stop(&mut self) {
        self.is_stopped = true;
    }

    /// Later packets are no part of the trial.
    fn count(&self) -> u64 {
        self.spec.expected_packets().unwrap_or(u64::MAX)
    }

    /// The server sends until it is told to stop.
    pub fn has_reached_limit(&self) -> bool {
        let gap_ns = self.spec.pattern.mean_gap_ns().unwrap_or(0.0) as i64;
        self.is_stopped
            || match self.spec.limit {
                Limit::TimeNs(ns) => now() - self.start >= ns,
                Limit::Count(packets) => {
                    let is_due = now() - self.start >= gap_ns.saturating_mul(packets as i64);
                    self.meter.next_sequence() >= packets
                        || is_due && now() - self.latest > gap_ns + self.timing.wait_ns
                }
            }
    }

    fn read(&mut self, most_sent: u64) -> Result<()> {
        let (count, possible) =
            (self.count(), ((now() - self.start).max(MILLISECOND) as f64 * MOST_PACKETS_PER_NS) as u64);
        self.meter.set_ceiling(possible.min(most_sent));
        for head in self.heads.take()?.filter(|head| head.payload_bytes == self.spec.payload_bytes as usize) {
            let Some((sequence, sent)) = self.counter.parse(&head.bytes, self.meter.next_sequence()) else { continue };
            if sequence >= count {
                // The server has sent all that were asked for, and more.
                self.is_stopped = true;
                continue;
            }
            let arrived = ClockMap::IDENTITY.stamp(head.at);
            if self.ends.is_none() {
                self.offset_ns = arrived - sent;
            }
            let packet = Packet { sequence, sent: sent + self.offset_ns, arrived, intact: true, marks: head.marks };
            if self.meter.record(&packet, &mut ()) {
                let [_, highest] = self.ends.get_or_insert([(sequence, sent); 2]);
                *highest = (*highest).max((sequence, sent));
                self.latest = head.at;
            }
        }
        Ok(())
    }

    pub fn poll(&mut self, observer: &mut dyn Observer) -> Result<()> {
        self.read(u64::MAX)?;
        let end_ns = self.reported_ns + self.timing.interval_ns;
        // The last interval stays open for the latecomers.
        if now() - self.start >= end_ns && !self.has_reached_limit() {
            self.meter.book_overdue(ClockMap::IDENTITY.stamp(self.latest), &mut ());
            self.report(now() - self.start, observer);
        }
        Ok(())
    }

    /// The server's clock counts from its boot, so only differences between delays mean anything.
    fn report(&mut self, end_ns: i64, observer: &mut dyn Observer) {
        let mut tally = self.meter.swap(Box::default()).take();
        (tally.histograms.delay_ns, tally.counts.last_delay_ns) = (None, None);
        let span = [std::mem::replace(&mut self.reported_ns, end_ns), end_ns];
        let interval = Interval::new(self.timing.trial, &self.spec, self.timing.wire_bits, span, &tally);
        let utc_ns = Some(clock::wall() - (now() - self.start) + span[0]);
        self.tally.add(&tally);
        observer.record(Record::Interval(Box::new(Interval { utc_ns, ..interval })));
    }

    /// For the server's log, of the intervals so far.
    pub fn totals(&self) -> StreamTotals {
        let counts = &self.tally.counts;
        StreamTotals {
            bytes: counts.received as f64 * f64::from(self.spec.payload_bytes),
            packets: counts.accounted() as f64,
            errors: counts.lost as f64,
            jitter: counts.jitter_ns.unwrap_or(0.0) / 1e9,
            end_time: self.reported_ns as f64 / 1e9,
            ..StreamTotals::default()
        }
    }

    /// Waits for the last of the packets that the server says it sent, and fills `flow` in.
    pub fn finish(
        mut self,
        flow: &mut FlowAccumulator,
        theirs: &StreamTotals,
        until: Mono,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let packets = (theirs.packets as u64).min(self.count()).max(self.meter.next_sequence());
        loop {
            self.read(packets)?;
            if self.meter.is_settled(packets) || now() >= until {
                break;
            }
            thread::sleep(duration(MILLISECOND));
        }
        self.meter.finish(packets, &mut ());
        self.report((self.latest - self.start).max(self.reported_ns), observer);
        flow.sent = self.sent(packets, theirs);
        flow.drained = Some(Drained::new(self.heads.dropped()?.min(self.tally.counts.lost), ClockBasis::UNKNOWN));
        let histograms = Box::new(self.tally.histograms.clone());
        observer.record(Record::Histograms { trial: self.timing.trial, flow: self.spec.name, histograms });
        flow.tally = self.tally;
        Ok(())
    }

    /// The server's own stamps show whether it kept to the rate.
    fn sent(&self, packets: u64, theirs: &StreamTotals) -> Sent {
        let gaps = packets.saturating_sub(1) as f64;
        let by_stamps = self.ends.filter(|[first, last]| last.0 > first.0);
        let gap_ns = by_stamps.map(|[first, last]| (last.1 - first.1) as f64 / (last.0 - first.0) as f64);
        let span_ns = (gaps * gap_ns.unwrap_or((theirs.end_time - theirs.start_time) * 1e9 / theirs.packets)) as i64;
        let asked_ns = (gaps * self.spec.pattern.mean_gap_ns().unwrap_or(0.0)) as i64;
        let scheduled_ns = if span_ns.saturating_sub(asked_ns) > PACING_SLACK_NS { asked_ns } else { span_ns };
        Sent { packets, span_ns, elapsed_ns: span_ns, scheduled_ns, ..Sent::default() }
    }
}
