//! The sink for one of our own flows: it measures every packet, and reports each interval.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rtrb::{Consumer, Producer, RingBuffer};
use wirepace_core::measure::meter::{Marks, Meter, Packet, gaps_for};
use wirepace_core::measure::parts::PortLosses;
use wirepace_core::measure::tally::Block;
use wirepace_core::packet::cycle::Cycle;
use wirepace_core::packet::probe::{Kind, SEQUENCE_BITS, extend};
use wirepace_core::results::record::TraceRow;
use wirepace_core::time::{ClockMap, MILLISECOND, Mono, SECOND, Stamp};
use wirepace_core::trial::{FlowSpec, Limit, Pattern};

use super::intervals::{Intervals, SharedOrigin};
use super::nap::Nap;
use super::nic_stamps;
use super::sink::{Arrival, Sink, Times};
use super::task::Measure;
use super::tracer::Tracer;

/// Above any sender's reach.
const GREATEST_PPS: f64 = 300e6;
/// After the last packet, duplicates and latecomers are awaited until it has been this quiet.
const QUIET_NS: i64 = 20 * MILLISECOND;
const LONGEST_LINGER_NS: i64 = 2 * SECOND;

/// Orders give their own time, since a worker that is behind knows only how far it has read.
pub enum Order {
    /// From this host's clock to the sender's, and to the NIC's.
    Steer {
        sender: ClockMap,
        nic: Option<ClockMap>,
    },
    Spare(Box<Block>),
    /// Intervals run from this until a first packet comes.
    Start(Mono),
    /// The sender has finished, or with `sent` unknown, has vanished.
    Drain {
        at: Mono,
        sent: Option<u64>,
        sending_ns: i64,
    },
}

pub enum Report {
    Checked { kind: Kind, nic_stamped: bool, cpu: usize },
    Interval(Box<Block>, [i64; 2]),
    Finished(Totals),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// Every packet of the counting kind that reached the worker.
    pub delivered: u64,
    /// The packets that lacked the flow's kind of timestamp.
    pub unstamped: u64,
    /// The trace's length, if it had to be cut short.
    pub trace_cut_at: Option<u64>,
    pub last_arrival: Option<Mono>,
    /// The worker's time spent on batches that held the flow's packets.
    pub busy_ns: i64,
}

/// A receiver's part in a round trip.
pub enum Echo {
    None,
    /// Passes requests to the flow that answers them.
    Reflect(Producer<(u64, Stamp)>),
    /// Tells the requester that its answer has come.
    Notify(Arc<AtomicU64>),
}

pub struct Setup {
    pub token: u32,
    pub spec: FlowSpec,
    pub interval_ns: i64,
    pub round_trip_ns: i64,
    /// The fastest that packets can be expected, and how many the engine can hold.
    pub peak_pps: f64,
    pub buffered_packets: usize,
    pub busy_poll: bool,
    pub trace_rows: Option<usize>,
    pub echo: Echo,
}

/// The reporting thread's end of a receiver. Dropping it ends the flow.
pub struct Handle {
    pub orders: Producer<Order>,
    pub reports: Consumer<Report>,
    pub trace: Option<Consumer<TraceRow>>,
}

#[derive(Clone, Copy)]
enum Phase {
    Receiving,
    Draining { since: Mono, sent: Option<u64> },
    Lingering { since: Mono },
    Finished,
}

pub struct Receiver {
    token: u32,
    kind: Kind,
    payload_bytes: usize,
    /// For a mixed flow: each packet's index in the mix, and its payload's size.
    sizes: Option<Cycle<(usize, usize)>>,
    spec: FlowSpec,
    round_trip_ns: i64,
    nap: Nap,
    cpu: usize,
    clock: ClockMap,
    nic_clock: Option<ClockMap>,
    /// Settled by the first path check.
    uses_nic_stamps: Option<bool>,
    meter: Meter,
    tracer: Tracer,
    echo: Echo,
    totals: Totals,
    /// `totals.delivered` at the last tick.
    ticked: u64,
    orders: Consumer<Order>,
    reports: Producer<Report>,
    phase: Phase,
    created: Option<Mono>,
    /// Every arrival up to this has been accepted.
    horizon: Mono,
    latest: Mono,
    intervals: Intervals<Box<Block>>,
    origin: SharedOrigin,
    /// Whether the intervals' origin is the shared one. Until then it is a guess from the order to start.
    has_origin: bool,
    /// How long the sender took, once that is known.
    sending_ns: i64,
}

impl Receiver {
    pub fn new(setup: Setup) -> (Self, Handle) {
        let Setup { token, spec, round_trip_ns, peak_pps, .. } = setup;
        let (order_out, orders) = RingBuffer::new(256);
        let (reports, report_in) = RingBuffer::new(16);
        let (rows, trace) = setup.trace_rows.map(RingBuffer::new).unzip();
        let wait_ns = spec.settings.wait_ns.unwrap_or(SECOND + round_trip_ns / 2);
        let nap = match spec.pattern {
            pattern if pattern.is_echo() || setup.busy_poll => Nap::NONE,
            Pattern::Max => Nap::flat_out(peak_pps, setup.buffered_packets),
            _ => Nap::at_rate(peak_pps, setup.buffered_packets),
        };
        let mut meter = Meter::new(wait_ns, gaps_for(peak_pps, wait_ns));
        meter.expect(&spec);
        let sizes = spec.settings.mix.and_then(|mix| {
            let payloads = mix.payloads(spec.payload_bytes);
            Cycle::new(mix.order().into_iter().map(usize::from).map(|size| (size, payloads[size] as usize)))
        });
        let size_count = spec.settings.mix.map_or(0, |mix| mix.sizes().len());
        let receiver = Self {
            token,
            kind: spec.kind(),
            payload_bytes: spec.payload_bytes as usize,
            sizes,
            spec,
            round_trip_ns,
            nap,
            cpu: 0,
            clock: ClockMap::default(),
            nic_clock: None,
            uses_nic_stamps: None,
            meter,
            tracer: Tracer::new(rows),
            echo: setup.echo,
            totals: Totals::default(),
            ticked: 0,
            orders,
            reports,
            phase: Phase::Receiving,
            created: None,
            horizon: Mono::default(),
            latest: Mono::default(),
            intervals: Intervals::of_blocks(setup.interval_ns, || Box::new(Block::for_sizes(size_count))),
            origin: SharedOrigin::default(),
            has_origin: false,
            sending_ns: 0,
        };
        (receiver, Handle { orders: order_out, reports: report_in, trace })
    }

    #[inline]
    pub fn token(&self) -> u32 {
        self.token
    }

    /// `None` unless the flow takes many ports in turn.
    pub fn port_losses(&self) -> Option<PortLosses> {
        self.meter.port_losses()
    }

    pub fn run_on(&mut self, cpu: usize) {
        self.cpu = cpu;
    }

    /// Lines this receiver's intervals up with those of the flow's other sub-flows.
    pub fn share_origin(&mut self, origin: SharedOrigin) {
        self.origin = origin;
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Finished)
    }

    /// Does what is due by `horizon`, up to which every arrival must have been accepted. Returns the packets since the
    /// last tick.
    pub fn tick(&mut self, horizon: Mono) -> u64 {
        self.horizon = self.horizon.max(horizon);
        let now = self.horizon;
        self.obey();
        self.meter.book_overdue(self.clock.stamp(now), &mut self.tracer);
        match self.phase {
            Phase::Receiving => {
                self.raise_ceiling(now);
                self.nap.observe(now, self.totals.delivered);
                if now >= self.intervals.end {
                    self.end_interval(now);
                }
            }
            Phase::Draining { since, sent } => self.drain(now, since, sent),
            Phase::Lingering { since } => {
                let quiet_ns = QUIET_NS + (2 * self.gap_ns()).min(10 * QUIET_NS);
                if now - self.latest.max(since) > quiet_ns || now - since > LONGEST_LINGER_NS {
                    self.finish();
                }
            }
            Phase::Finished => {}
        }
        let packets = self.totals.delivered - self.ticked;
        self.ticked = self.totals.delivered;
        packets
    }

    fn obey(&mut self) {
        while let Ok(order) = self.orders.pop() {
            match order {
                Order::Steer { sender, nic } => (self.clock, self.nic_clock) = (sender, nic),
                Order::Spare(block) => self.intervals.spares.push(block),
                Order::Start(at) if !self.has_origin => self.begin_intervals(self.origin_for(at + self.round_trip_ns)),
                Order::Start(_) => {}
                Order::Drain { at, sent, sending_ns } => {
                    self.meter.set_ceiling(sent.unwrap_or(u64::MAX));
                    self.sending_ns = sending_ns;
                    self.intervals.end = Mono::NEVER;
                    self.phase = Phase::Draining { since: at, sent };
                }
            }
        }
        if self.orders.is_abandoned() {
            self.phase = Phase::Finished;
        }
    }

    fn gap_ns(&self) -> i64 {
        self.spec.pattern.peak_gap_ns().unwrap_or(0.0) as i64
    }

    /// Generous, since `now` may lag and Poisson gaps vary. It is there to stop damage in the high bits.
    fn raise_ceiling(&mut self, now: Mono) {
        let elapsed_ns = now - *self.created.get_or_insert(now) + 60 * SECOND;
        let pps = self.spec.pattern.peak_gap_ns().map_or(GREATEST_PPS, |gap_ns| 2e9 / gap_ns);
        let count = if let Limit::Count(count) = self.spec.limit { count } else { u64::MAX };
        self.meter.set_ceiling(count.min((elapsed_ns as f64 * pps / 1e9 + 1e3) as u64));
    }

    /// Half the gap between the packets of all sub-flows together, and at most half an interval.
    fn half_gap_ns(&self) -> i64 {
        (self.gap_ns() / i64::from(self.spec.subflows().max(1))).min(self.intervals.length_ns) / 2
    }

    /// Intervals start half a gap early, so that no packet of an even flow falls on a boundary.
    fn origin_for(&self, first_packet: Mono) -> Mono {
        first_packet + -self.half_gap_ns()
    }

    fn begin_intervals(&mut self, origin: Mono) {
        self.intervals.begin(origin);
        self.leave_last_interval_open();
    }

    /// Takes `origin` for all sub-flows, unless another has already set one.
    fn settle_origin(&mut self, origin: Mono) {
        self.has_origin = true;
        self.begin_intervals(self.origin.propose(origin));
    }

    /// The interval that ends with the flow stays open for the drain.
    fn leave_last_interval_open(&mut self) {
        let Intervals { length_ns, origin, end, .. } = self.intervals;
        let is_last = self.spec.duration_ns().is_some_and(|ns| (end - origin - ns).abs() < length_ns / 10);
        self.intervals.end = match self.phase {
            Phase::Receiving if is_last => end + length_ns,
            Phase::Receiving => end,
            _ => Mono::NEVER,
        };
    }

    #[inline(never)]
    fn end_interval(&mut self, now: Mono) {
        if !self.has_origin {
            self.settle_origin(self.intervals.origin);
        }
        if now < self.intervals.end {
            return;
        }
        if let Some((spare, range)) = self.intervals.advance(now) {
            self.report_interval(spare, range);
        }
        self.leave_last_interval_open();
    }

    fn report_interval(&mut self, spare: Box<Block>, [start, end]: [Mono; 2]) {
        let origin = self.intervals.origin;
        let mut block = self.meter.swap(spare);
        block.began = self.clock.stamp(start);
        // There are fewer blocks than slots.
        let _ = self.reports.push(Report::Interval(block, [start - origin, end - origin]));
    }

    fn drain(&mut self, now: Mono, since: Mono, sent: Option<u64>) {
        let sent = sent.unwrap_or(self.meter.next_sequence());
        // The path's delay may have grown under the load.
        let delay_ns = self.meter.latest_delay_ns().unwrap_or(0).clamp(self.round_trip_ns / 2, 60 * SECOND);
        let overdue = now - since > self.spec.settings.wait_ns.unwrap_or(SECOND + delay_ns);
        if matches!(self.echo, Echo::Reflect(_)) {
            self.phase = Phase::Lingering { since };
        } else if overdue || self.meter.is_settled(sent) {
            self.meter.finish(sent, &mut self.tracer);
            self.meter.set_ceiling(sent);
            self.phase = Phase::Lingering { since: now };
        }
    }

    fn finish(&mut self) {
        if !self.has_origin {
            self.settle_origin(self.intervals.origin);
        }
        let (Intervals { origin, start, .. }, half_gap_ns) = (&self.intervals, self.half_gap_ns());
        let end = (self.latest + half_gap_ns).max(*origin + self.sending_ns + 2 * half_gap_ns).max(*start);
        let (spare, range) = self.intervals.close(end);
        self.report_interval(spare, range);
        self.totals.last_arrival = (self.totals.delivered > 0).then_some(self.latest);
        self.totals.trace_cut_at = self.tracer.cut_at();
        let _ = self.reports.push(Report::Finished(self.totals));
        self.phase = Phase::Finished;
    }

    fn nic_time(&self, arrival: &Arrival) -> Option<Mono> {
        nic_stamps::host_time(self.nic_clock, arrival.nic_at, arrival.at)
    }

    #[inline(never)]
    fn check(&mut self, arrival: &Arrival) {
        let kind = arrival.probe.kind;
        if ![Kind::CHECK, Kind::SOCKET_CHECK].contains(&kind) || arrival.payload_bytes != self.payload_bytes {
            return;
        }
        self.obey();
        let nic_time = self.nic_time(arrival);
        if kind == Kind::CHECK {
            self.meter.suggest_baseline(self.clock.stamp(nic_time.unwrap_or(arrival.at)) - arrival.probe.sent);
        }
        if self.uses_nic_stamps.is_none() {
            self.uses_nic_stamps = Some(nic_time.is_some());
            let _ = self.reports.push(Report::Checked { kind, nic_stamped: nic_time.is_some(), cpu: self.cpu });
        }
    }
}

impl Measure for Receiver {
    #[inline]
    fn advance(&mut self, horizon: Mono, busy_ns: i64) -> (u64, i64) {
        if self.totals.delivered > self.ticked {
            self.totals.busy_ns += busy_ns;
        }
        (self.tick(horizon), self.nap.ns())
    }

    fn has_finished(&self) -> bool {
        self.is_finished()
    }
}

impl Sink for Receiver {
    #[inline]
    fn accept(&mut self, arrival: &Arrival, is_intact: impl FnOnce() -> bool) -> bool {
        let (is_ours, counts) = (arrival.probe.token == self.token, arrival.probe.kind == self.kind);
        match (is_ours, counts) {
            (true, true) => self.measure(arrival, is_intact),
            (true, false) => self.check(arrival),
            (false, _) => {}
        }
        let has_usual_size = arrival.payload_bytes == self.payload_bytes || self.sizes.is_some();
        is_ours && counts && has_usual_size && self.is_plain()
    }

    fn is_mixed(&self, _: &Arrival) -> bool {
        self.sizes.is_some()
    }

    #[inline(never)]
    fn accept_run(&mut self, first: &Arrival, mut run: &[Times]) {
        let mut arrival = *first;
        loop {
            let usual = self.measure_usual(&arrival, run);
            let Some((times, rest)) = run[usual..].split_first() else { return };
            arrival = arrival.later(usual as u64 + 1, times);
            self.measure(&arrival, || true);
            run = rest;
        }
    }
}

/// As [`Meter::record_run`]. With `sizes`, the run ends at a packet that lacks the size of its place in the mix.
#[inline(always)]
fn record_run(
    meter: &mut Meter,
    sizes: Option<&Cycle<(usize, usize)>>,
    (first, marks): (u64, Option<Marks>),
    run: &[Times],
    stamps: impl Fn(&Times) -> Option<[Stamp; 2]>,
) -> usize {
    let Some(sizes) = sizes else { return meter.record_run(first, marks, run, stamps) };
    let mut in_turn = sizes.starting_at(first);
    meter.record_mixed_run(first, marks, run, |times| {
        let (size, payload_bytes) = in_turn();
        Some((stamps(times).filter(|_| payload_bytes == usize::from(times.payload_bytes))?, Some(size)))
    })
}

impl Receiver {
    /// Takes the packets at the start of `run` that need nothing but timing, and returns how many.
    #[inline(always)]
    fn measure_usual(&mut self, before: &Arrival, run: &[Times]) -> usize {
        let first = extend(before.probe.sequence + 1, SEQUENCE_BITS, self.meter.next_sequence());
        let (clock, end) = (self.clock, self.intervals.end);
        let stamps = |times: &Times, at: Mono| (times.at < end).then(|| [times.sent, clock.stamp(at)]);
        let (meter, sizes) = (&mut self.meter, self.sizes.as_ref());
        let usual = match (self.uses_nic_stamps, self.nic_clock) {
            (Some(true), None) => 0,
            (Some(true), Some(nic_clock)) => {
                let by_nic =
                    |times: &Times| stamps(times, nic_stamps::host_time(Some(nic_clock), times.nic_at(), times.at)?);
                record_run(meter, sizes, (first, before.marks), run, by_nic)
            }
            _ => record_run(meter, sizes, (first, before.marks), run, |times| stamps(times, times.at)),
        };
        self.totals.delivered += usual as u64;
        self.latest = run[..usual].last().map_or(self.latest, |times| times.at);
        usual
    }

    fn is_plain(&self) -> bool {
        matches!(self.echo, Echo::None) && !self.tracer.is_on() && !self.spec.settings.verify
    }

    fn measure(&mut self, arrival: &Arrival, is_intact: impl FnOnce() -> bool) {
        let probe = arrival.probe;
        if !self.has_origin {
            self.settle_origin(self.origin_for(arrival.at));
        }
        self.latest = arrival.at;
        if let Echo::Reflect(requests) = &mut self.echo {
            // A request that can't be answered is left out, and so counts among this host's drops.
            if requests.push((probe.sequence, probe.sent)).is_ok() {
                self.totals.delivered += 1;
            }
            return;
        }
        self.totals.delivered += 1;
        if arrival.at >= self.intervals.end {
            self.end_interval(arrival.at);
        }
        let sequence = extend(probe.sequence, SEQUENCE_BITS, self.meter.next_sequence());
        let (size, payload_bytes) = self.sizes.as_mut().map_or((0, self.payload_bytes), |sizes| sizes.at(sequence));
        let (whole, verify) = (arrival.payload_bytes == payload_bytes, self.spec.settings.verify);
        if !whole && !verify {
            self.meter.ignore();
            return;
        }

        let at = if self.uses_nic_stamps == Some(true) {
            self.nic_time(arrival)
        } else {
            arrival.stamped.then_some(arrival.at)
        };
        self.totals.unstamped += u64::from(at.is_none());
        let packet = Packet {
            sequence,
            sent: probe.sent,
            arrived: self.clock.stamp(at.unwrap_or(arrival.at)),
            intact: !verify || whole && is_intact(),
            marks: arrival.marks,
        };
        if self.meter.record_of_size(Some(size), &packet, &mut self.tracer) {
            let row = if packet.intact { TraceRow::Received } else { TraceRow::Corrupt };
            self.tracer.add(|| row(packet.sequence, packet.sent.0, packet.arrived - packet.sent));
        }
        if let Echo::Notify(answered) = &self.echo {
            answered.store(self.meter.next_sequence(), Ordering::Relaxed);
        }
    }
}
