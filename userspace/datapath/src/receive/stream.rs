//! The sink for a stream from other equipment.

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use wirepace_core::listen::{Ignored, ListenSpec, SourceInterval, SourceTotals, Sources, StreamPacket};
use wirepace_core::packet::probe::Probe;
use wirepace_core::time::{ClockMap, MICROSECOND, MILLISECOND, Mono, SECOND};
use wirepace_core::trial::Limit;
use wirepace_sys::ebpf::StreamRule;

use super::intervals::{Intervals, SharedOrigin};
use super::nic_stamps;
use super::sink::{Arrival, Datagram, DatagramSink, Times};
use super::task::Measure;

/// The stream's rate isn't known, so the nap is one that any buffers outlast.
const NAP_NS: i64 = 100 * MICROSECOND;
const IDLE_NAP_NS: i64 = MILLISECOND;
/// A count that hasn't been reached is given up after this much silence.
const LONGEST_SILENCE_NS: i64 = 10 * SECOND;
/// There are fewer blocks and other messages than this, so neither side ever waits.
const CHANNEL_SLOTS: usize = 16;

/// A stream carries no send times, so its arrivals stay on this host's clock.
pub fn stream_clock() -> ClockMap {
    ClockMap::default()
}

/// Orders give their own time, since a worker that is behind knows only how far it has read.
pub enum Order {
    Spare(Vec<SourceInterval>),
    /// From this host's clock to the NIC's.
    Steer(ClockMap),
    /// Stop counting at this time.
    Close(Mono),
    /// No packet is handed over after this time.
    Finish(Mono),
}

pub enum Report {
    /// The first packet has come. A socket tells by which interface.
    Began {
        interface: Option<u32>,
        nic_stamped: bool,
    },
    Interval {
        intervals: Vec<SourceInterval>,
        origin: Mono,
        range: [Mono; 2],
    },
    /// The limit is reached, and nothing that is missing is still awaited.
    Settled,
    Finished(Totals),
}

pub struct Totals {
    pub accounts: Vec<SourceTotals>,
    pub ignored: Ignored,
    /// Every packet that reached the worker.
    pub delivered: u64,
    /// The packets that lacked the stream's kind of timestamp.
    pub unstamped: u64,
    /// When counting stopped.
    pub closed: Mono,
}

/// The reporter's end of a stream's receiver. Dropping it ends the receiver.
pub struct Handle {
    orders: Sender<Order>,
    pub reports: Receiver<Report>,
}

impl Handle {
    pub fn order(&self, order: Order) {
        // A clock is steered again soon, so its orders leave room for those that matter.
        if matches!(order, Order::Steer(_)) && self.orders.len() > CHANNEL_SLOTS / 2 {
            return;
        }
        // A receiver that has gone shows in the reports.
        let _ = self.orders.send(order);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Waiting,
    Open,
    Draining,
    Settled,
    Finished,
}

pub struct StreamReceiver {
    sources: Sources,
    rule: StreamRule,
    limit: Limit,
    wait_ns: i64,
    spins: bool,
    phase: Phase,
    /// The first arrival at any of the stream's receivers.
    origin: SharedOrigin,
    intervals: Intervals<Vec<SourceInterval>>,
    nic_clock: Option<ClockMap>,
    /// Settled by the first packet.
    uses_nic_stamps: Option<bool>,
    latest: Mono,
    /// When the time is up, and afterwards when counting stopped.
    closed: Mono,
    finish_at: Mono,
    delivered: u64,
    /// `delivered` at the last tick.
    ticked: u64,
    unstamped: u64,
    orders: Receiver<Order>,
    reports: Sender<Report>,
}

impl StreamReceiver {
    /// If no packet comes, the spec's time runs from `now`.
    pub(crate) fn new(
        spec: &ListenSpec,
        origin: SharedOrigin,
        nic_clock: Option<ClockMap>,
        spins: bool,
        now: Mono,
    ) -> (Self, Handle) {
        let (order_out, orders) = crossbeam_channel::bounded(CHANNEL_SLOTS);
        let (reports, report_in) = crossbeam_channel::bounded(CHANNEL_SLOTS);
        let mut receiver = Self {
            sources: Sources::new(spec),
            rule: StreamRule { destination: spec.destination },
            limit: spec.limit,
            wait_ns: spec.wait_ns,
            spins,
            phase: Phase::Waiting,
            origin,
            intervals: Intervals::new(spec.interval_ns),
            nic_clock,
            uses_nic_stamps: None,
            latest: Mono::default(),
            closed: Mono::NEVER,
            finish_at: Mono::NEVER,
            delivered: 0,
            ticked: 0,
            unstamped: 0,
            orders,
            reports,
        };
        receiver.set_deadline(now);
        (receiver, Handle { orders: order_out, reports: report_in })
    }

    fn report(&self, report: Report) {
        // A reporter that has gone shows in the orders.
        let _ = self.reports.send(report);
    }

    fn set_deadline(&mut self, from: Mono) {
        if let Limit::TimeNs(ns) = self.limit {
            self.closed = from + ns;
        }
    }

    fn open(&mut self, origin: Mono) {
        self.phase = Phase::Open;
        self.intervals.begin(origin);
        self.set_deadline(origin);
    }

    fn obey(&mut self) {
        loop {
            match self.orders.try_recv() {
                Ok(Order::Spare(intervals)) => self.intervals.spares.push(intervals),
                Ok(Order::Steer(nic_clock)) => self.nic_clock = Some(nic_clock),
                Ok(Order::Close(at)) => {
                    self.closed = self.closed.min(at);
                    // With no time limit left, a first packet that is still queued sets no new deadline.
                    self.limit = Limit::Count(u64::MAX);
                }
                Ok(Order::Finish(at)) => self.finish_at = at,
                Err(TryRecvError::Empty) => return,
                Err(TryRecvError::Disconnected) => {
                    self.phase = Phase::Finished;
                    return;
                }
            }
        }
    }

    /// The NIC's time of arrival, if the first packet had one, and otherwise the kernel's.
    #[inline]
    fn arrival_time(&mut self, datagram: &Datagram<'_>) -> Mono {
        let nic_time = nic_stamps::host_time(self.nic_clock, datagram.nic_at, datagram.at);
        if self.uses_nic_stamps.is_none() {
            self.uses_nic_stamps = Some(nic_time.is_some());
            self.report(Report::Began { interface: datagram.origin.interface(), nic_stamped: nic_time.is_some() });
        }
        let stamp = if self.uses_nic_stamps == Some(true) { nic_time } else { datagram.stamped.then_some(datagram.at) };
        self.unstamped += u64::from(stamp.is_none());
        stamp.unwrap_or(datagram.at)
    }

    /// Ends the interval, or the counting, if `time` is past it. The last interval stays open for the latecomers.
    fn keep_time(&mut self, time: Mono) {
        if !matches!(self.phase, Phase::Waiting | Phase::Open) {
            return;
        }
        let reached = time.min(self.closed + -1);
        if reached >= self.intervals.end
            && let Some((spare, range)) = self.intervals.advance(reached)
        {
            self.report_interval(spare, range);
        }
        if time >= self.closed {
            self.sources.close();
            self.phase = Phase::Draining;
        }
    }

    fn report_interval(&mut self, mut intervals: Vec<SourceInterval>, range: [Mono; 2]) {
        self.sources.end_interval(&mut intervals);
        self.report(Report::Interval { intervals, origin: self.intervals.origin, range });
    }

    /// Every packet that arrived before `time` must have been taken.
    fn tick(&mut self, time: Mono) {
        if let Some(origin) = self.origin.get().filter(|_| self.phase == Phase::Waiting) {
            self.open(origin);
        }
        let is_counted = matches!(self.limit, Limit::Count(_));
        if is_counted && self.phase == Phase::Open && time - self.latest > LONGEST_SILENCE_NS {
            self.closed = self.closed.min(time);
        }
        self.sources.book_overdue(stream_clock().stamp(time));
        self.keep_time(time);
        if self.phase == Phase::Draining && (self.sources.is_settled() || time - self.closed > self.wait_ns) {
            self.phase = Phase::Settled;
            self.report(Report::Settled);
        }
        if self.phase != Phase::Finished && time >= self.finish_at {
            self.finish();
        }
    }

    fn finish(&mut self) {
        let accounts = self.sources.finish();
        let (spare, range) = self.intervals.close(self.closed);
        self.report_interval(spare, range);
        let Self { delivered, unstamped, closed, .. } = *self;
        self.report(Report::Finished(Totals { accounts, ignored: self.sources.ignored, delivered, unstamped, closed }));
        self.phase = Phase::Finished;
    }
}

impl DatagramSink for StreamReceiver {
    /// An interval ends at the first packet beyond it, which must not come before other queues' earlier ones.
    const NEEDS_ORDER: bool = true;

    #[inline]
    fn take(&mut self, datagram: &Datagram<'_>, _: impl FnOnce(&Probe) -> bool) -> Option<Arrival> {
        let source = datagram.origin.source(&self.rule)?;
        self.delivered += 1;
        if !self.sources.wants(source) {
            return None;
        }
        let at = self.arrival_time(datagram);
        if self.phase == Phase::Waiting && at < self.closed {
            self.open(self.origin.propose(at));
        }
        if at >= self.intervals.end.min(self.closed) {
            self.keep_time(at);
        }
        self.latest = at;
        let Datagram { head, payload_bytes, marks, .. } = *datagram;
        self.sources.accept(&StreamPacket { source, head, payload_bytes, arrived: stream_clock().stamp(at), marks });
        if self.phase == Phase::Open && matches!(self.limit, Limit::Count(count) if self.sources.numbered() >= count) {
            self.closed = at;
            self.keep_time(at);
        }
        None
    }

    /// Never called, since `take` allows no run.
    fn take_run(&mut self, _: &Arrival, _: &[Times]) {}
}

impl Measure for StreamReceiver {
    fn advance(&mut self, horizon: Mono, _: i64) -> (u64, i64) {
        self.obey();
        self.tick(horizon);
        let packets = self.delivered - self.ticked;
        self.ticked = self.delivered;
        let nap_ns = if horizon - self.latest < SECOND { NAP_NS } else { IDLE_NAP_NS };
        (packets, if self.spins { 0 } else { nap_ns })
    }

    fn has_finished(&self) -> bool {
        self.phase == Phase::Finished
    }
}
