//! The sending loop of one flow, for either engine.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rtrb::{Consumer, Producer, RingBuffer};
use wirepace_core::Failure;
use wirepace_core::findings::Error;
use wirepace_core::packet::frame::FrameTemplate;
use wirepace_core::packet::probe::Kind;
use wirepace_core::packet::vdif::Framer;
use wirepace_core::results::outcome::{LEAST_HOLD_NS, Sent};
use wirepace_core::time::{ClockMap, MICROSECOND, MILLISECOND, Mono, SECOND, Stamp};
use wirepace_core::trial::pacer::Gaps;
use wirepace_core::trial::pacer::Pacer;
use wirepace_core::trial::{CatchUpPeriod, FlowSpec, Pattern};

use super::backlog::Backlog;
use super::backlog_gauge::BacklogGauge;
use super::batch::BatchSize;
use super::transmit::Transmit;
use crate::worker::Wake;

const CHECKS: u32 = 3;
/// Nearer to a deadline than this, the worker does nothing else.
const FINAL_APPROACH_NS: i64 = 600;
const REPORT_PERIOD_NS: i64 = 100 * MILLISECOND;
/// A longer period of catching up is reported in parts, so that each comes about when its losses do.
const LONGEST_CATCH_UP_NS: i64 = SECOND;
/// How long a flow with no end time waits for a queue that takes nothing. A link can take 30 s to come back.
pub const LONGEST_BLOCKAGE_NS: i64 = 35 * SECOND;
/// How long the last packets get to leave.
const LAST_FLUSH_NS: i64 = 500 * MILLISECOND;
/// After this host drops a packet, its queue gets this long to empty, at most once in four such times. On veth, a
/// control packet can move the far end's polling onto the receiver's CPU, and it stays there until the queue is empty.
const REST_NS: i64 = 500 * MICROSECOND;

pub enum Order {
    /// Send a few full-size probes.
    Check,
    Start(Mono),
    /// The peer or the next hop has a new address.
    Readdress(Vec<FrameTemplate>),
    /// Send nothing until `Resume`. The time between is given up, and is no stall.
    Pause,
    Resume,
    Stop,
}

pub enum Report {
    Progress(Sent),
    Finished(Sent, Option<io::Error>),
}

/// What the error in a [`Report::Finished`] means to a user.
pub fn sending_failure(error: &io::Error) -> Failure {
    let own = error.get_ref().and_then(|inner| inner.downcast_ref::<Failure>()).cloned();
    own.unwrap_or_else(|| Failure::of(Error::System { action: "go on sending".into(), error: error.to_string() }))
}

/// What, beside the schedule, decides that a packet goes.
pub enum Trigger {
    Schedule,
    /// One more than the highest sequence number answered, and how long to wait for an answer.
    Answered(Arc<AtomicU64>, i64),
    /// The sequence numbers and send times of requests to answer.
    Requests(Consumer<(u64, Stamp)>),
}

/// The controlling thread's end of a sender. Dropping it ends the flow.
pub struct Handle {
    pub orders: Producer<Order>,
    pub reports: Consumer<Report>,
}

#[allow(clippy::large_enum_variant, reason = "a worker must not allocate when its flow starts")]
enum Phase {
    Ready { checks: u32, next_check: Mono },
    Sending(Pacer),
    Paused { pacer: Pacer, since: Mono },
    Flushing { until: Mono },
    Finished,
}

pub struct Sender {
    spec: FlowSpec,
    clock: ClockMap,
    trigger: Trigger,
    /// Of the packets that the receiver measures.
    kind: Kind,
    /// For a VDIF flow.
    framer: Option<Framer>,
    /// For a paced mix, until its pacer takes them.
    gaps: Option<Gaps>,
    batch: BatchSize,
    orders: Consumer<Order>,
    reports: Producer<Report>,
    phase: Phase,
    sent: Sent,
    /// Packets that are due, but that the engine has yet to take.
    owed: usize,
    /// The engine holds packets that have not left.
    pending: bool,
    /// The engine's progress while packets are pending, and since when that has not changed.
    standstill: Option<(u32, Mono)>,
    /// Pending packets have waited for longer than the catch-up limit. More queued behind them would leave as a burst,
    /// with stale send times.
    is_stuck: bool,
    /// When the engine last refused every packet, unless it has taken one since.
    refused: Option<Mono>,
    rests_until: Mono,
    /// `None` unless the wire's speed is known.
    backlog: Option<Box<Backlog>>,
    catch_ups: Option<Producer<CatchUpPeriod>>,
    first: Mono,
    latest: Mono,
    next_report: Mono,
}

impl Sender {
    pub fn new(spec: FlowSpec, clock: ClockMap, trigger: Trigger) -> (Self, Handle) {
        let (order_out, orders) = RingBuffer::new(64);
        let (reports, report_in) = RingBuffer::new(8);
        let sender = Self {
            batch: BatchSize::new(&spec),
            kind: spec.kind(),
            framer: Framer::new(&spec),
            gaps: Gaps::of_mix(&spec),
            spec,
            clock,
            trigger,
            orders,
            reports,
            phase: Phase::Ready { checks: 0, next_check: Mono::default() },
            sent: Sent::default(),
            owed: 0,
            pending: false,
            standstill: None,
            is_stuck: false,
            refused: None,
            rests_until: Mono::default(),
            backlog: None,
            catch_ups: None,
            first: Mono::default(),
            latest: Mono::default(),
            next_report: Mono::default(),
        };
        (sender, Handle { orders: order_out, reports: report_in })
    }

    /// Keeps the flow from making up lateness faster than its wire drains. Call it before the flow starts.
    pub fn watch_backlog(&mut self, backlog: Backlog) -> BacklogGauge {
        self.backlog.insert(Box::new(backlog)).gauge.clone()
    }

    /// Gives the periods in which the flow runs over its rate to make up a pause. Call it before the flow starts.
    pub fn watch_catch_ups(&mut self) -> Consumer<CatchUpPeriod> {
        let (periods, reader) = RingBuffer::new(64);
        self.catch_ups = Some(periods);
        reader
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Finished)
    }

    /// Sends what is due. Returns how many packets.
    #[inline]
    pub fn poll(&mut self, link: &mut impl Transmit, clock: impl Fn() -> Mono, wake: &mut Wake) -> u64 {
        let before = self.sent.packets;
        if let Err(error) = self.step(link, clock, wake) {
            self.finish(link, Some(error));
        }
        self.sent.packets - before
    }

    #[inline]
    fn step(&mut self, link: &mut impl Transmit, clock: impl Fn() -> Mono, wake: &mut Wake) -> io::Result<()> {
        if !self.orders.is_empty() || self.orders.is_abandoned() {
            self.obey(link, clock());
        }
        if self.pending {
            self.flush_again(link, &clock)?;
        }
        let mut now = clock();
        match &mut self.phase {
            Phase::Sending(pacer) => {
                let due = pacer.next_due().filter(|due| self.owed == 0 && *due - now < FINAL_APPROACH_NS);
                while due.is_some_and(|due| now < due) {
                    now = clock();
                }
                let before = self.sent.packets;
                self.send_due(link, now, wake)?;
                if self.sent.packets > before && (self.spec.settings.warm_up || self.spec.pattern != Pattern::Max) {
                    self.note_send(self.sent.packets - before, clock() - now);
                }
            }
            Phase::Paused { pacer, .. } if now < pacer.end() => wake.around(pacer.end().min(now + SECOND)),
            Phase::Paused { .. } => {
                self.resume(now);
                self.stop_sending(now);
                wake.exactly(now);
            }
            Phase::Ready { checks: 0, .. } | Phase::Finished => {}
            Phase::Ready { checks, next_check } => {
                let is_sent = now >= *next_check
                    && match self.framer {
                        None => link.send(Kind::CHECK, 0, 1, self.clock.stamp(now))?,
                        Some(framer) => link.send_vdif(framer, Kind::CHECK, 0, 1, self.clock.stamp(now))?,
                    } > 0;
                if is_sent {
                    let gap_ns = self.spec.pattern.mean_gap_ns().unwrap_or(0.0) as i64;
                    *checks -= 1;
                    *next_check = now + gap_ns.clamp(200 * MICROSECOND, 2 * MILLISECOND);
                }
                wake.around((*next_check).max(now + 100 * MICROSECOND));
                self.flush(link)?;
            }
            Phase::Flushing { until } if self.pending && now < *until => {}
            Phase::Flushing { .. } => self.finish(link, None),
        }
        if self.pending {
            wake.around(now);
        }
        Ok(())
    }

    #[inline(never)]
    fn obey(&mut self, link: &mut impl Transmit, now: Mono) {
        while let Ok(order) = self.orders.pop() {
            match (order, &mut self.phase) {
                (Order::Check, Phase::Ready { checks, .. }) => *checks = CHECKS,
                (Order::Start(at), Phase::Ready { .. }) => {
                    // Each VDIF frame is due at the time that its header gives.
                    let at = at + self.framer.as_mut().map_or(0, |framer| framer.start(self.clock.stamp(at)));
                    let (spec, seed) = (&self.spec, self.clock.stamp(at).0 as u64);
                    let pacer = Pacer::new(spec.pattern, spec.limit, spec.settings.catch_up_ns, at, seed);
                    self.phase = Phase::Sending(
                        pacer.catching_up_gradually(self.batch.usual, spec.subflows()).in_cycle(self.gaps.take()),
                    );
                    // Only path checks have been dropped or held so far.
                    self.sent = Sent::default();
                    self.latest = at;
                }
                (Order::Stop, Phase::Ready { .. } | Phase::Sending(_)) => self.stop_sending(now),
                (Order::Stop, Phase::Paused { .. }) => {
                    self.resume(now);
                    self.stop_sending(now);
                }
                (Order::Readdress(templates), _) => link.readdress(templates),
                (Order::Pause, _) => self.pause(now),
                (Order::Resume, _) => self.resume(now),
                _ => {}
            }
        }
        if self.orders.is_abandoned() {
            self.phase = Phase::Flushing { until: now };
        }
    }

    fn pause(&mut self, now: Mono) {
        self.phase = match std::mem::replace(&mut self.phase, Phase::Finished) {
            Phase::Sending(pacer) => Phase::Paused { pacer, since: now },
            other => other,
        };
    }

    /// Moves every time on by the pause, so that the flow's rate is that of the time in which it sent.
    #[cold]
    fn resume(&mut self, now: Mono) {
        self.phase = match std::mem::replace(&mut self.phase, Phase::Finished) {
            Phase::Paused { mut pacer, since } => {
                let paused_ns = now - since;
                pacer.skip(paused_ns);
                self.sent.paused_ns += paused_ns;
                self.first = self.first + paused_ns;
                self.latest = self.latest + paused_ns;
                self.refused = None;
                Phase::Sending(pacer)
            }
            other => other,
        };
    }

    #[inline]
    fn send_due(&mut self, link: &mut impl Transmit, now: Mono, wake: &mut Wake) -> io::Result<()> {
        let Phase::Sending(pacer) = &mut self.phase else { return Ok(()) };
        let (mut first, mut stamp) = (self.sent.packets, self.clock.stamp(now));
        match &mut self.trigger {
            Trigger::Schedule if self.owed == 0 => self.owed = pacer.claim(now, self.batch.most()),
            Trigger::Schedule => pacer.wait_for_room(now),
            Trigger::Answered(answered, patience_ns) if self.owed == 0 => {
                let is_time = answered.load(Ordering::Relaxed) >= first || now - self.latest > *patience_ns;
                self.owed = if is_time { pacer.claim(now, 1) } else { 0 };
            }
            Trigger::Requests(requests) => {
                let request = requests.peek().ok().copied();
                self.owed = request.is_some().into();
                // A reply carries its request's sequence number and send time.
                (first, stamp) = request.unwrap_or((first, stamp));
            }
            Trigger::Answered(..) => {}
        }
        let (due, end) = (pacer.next_due(), pacer.end());
        // While the queue is full the period grows. Its last slot is kept for the flow's end.
        if let Some(periods) = self.catch_ups.as_mut().filter(|periods| periods.slots() > 1)
            && let Some(period) = pacer.take_catch_up(now, now + -LONGEST_CATCH_UP_NS)
        {
            let _ = periods.push(period.map(|time| self.clock.stamp(time)));
        }

        if self.owed > 0 {
            let taken = match &mut self.framer {
                _ if self.is_stuck && self.pending || now < self.rests_until => 0,
                _ if self.backlog.as_mut().is_some_and(|backlog| !backlog.has_room(now, || link.in_flight())) => 0,
                None => link.send(self.kind, first, self.owed, stamp)?,
                Some(framer) => {
                    framer.skip_stalls(pacer.lateness().stalled_ns + self.sent.paused_ns);
                    let taken = link.send_vdif(*framer, self.kind, first, self.owed, stamp)?;
                    framer.advance(taken as u64);
                    taken
                }
            };
            self.count(taken, now);
            if let Some(backlog) = &mut self.backlog {
                backlog.add(taken, link.in_flight(), now);
                if let Some(sampler) = &mut backlog.sampler {
                    sampler.sample(link, now);
                }
            }
            self.flush(link)?;
        }
        if matches!(self.trigger, Trigger::Requests(_)) {
            // The requester decides when this flow ends.
            wake.exactly(now);
        } else if self.owed > 0 {
            self.endure_blockage(now, end)?;
            wake.exactly(now);
        } else if let Some(due) = due {
            wake.exactly(due);
        } else {
            self.stop_sending(now);
            wake.exactly(now);
        }
        if now >= self.next_report {
            self.report_progress(now);
        }
        Ok(())
    }

    #[inline]
    fn note_send(&mut self, packets: u64, took_ns: i64) {
        self.sent.longest_send_ns = self.sent.longest_send_ns.max(took_ns);
        self.sent.busy_ns += if self.spec.settings.warm_up { took_ns } else { 0 };
        self.sent.large_batch_packets += if packets as usize > self.batch.usual { packets } else { 0 };
        self.batch.note_send(packets as usize, took_ns);
    }

    #[inline]
    fn count(&mut self, taken: usize, now: Mono) {
        self.sent.blocked_ns += self.refused.take().map_or(0, |since| now - since);
        if taken == 0 {
            self.refused = Some(now);
            return;
        }
        if self.sent.packets == 0 {
            self.first = now;
        }
        if let Trigger::Requests(requests) = &mut self.trigger {
            let _answered = requests.pop();
        }
        self.latest = now;
        self.owed -= taken;
        self.sent.packets += taken as u64;
    }

    #[inline]
    fn flush(&mut self, link: &mut impl Transmit) -> io::Result<()> {
        let flushed = link.flush()?;
        if flushed.dropped > 0 {
            self.book_drops(flushed.dropped);
        }
        self.pending = !flushed.drained;
        Ok(())
    }

    #[cold]
    fn book_drops(&mut self, packets: u64) {
        self.sent.dropped += packets;
        if matches!(self.trigger, Trigger::Schedule) && self.latest - self.rests_until >= 3 * REST_NS {
            self.rests_until = self.latest + REST_NS;
        }
    }

    /// The clock is read so that a pause of this thread is never taken for the driver's.
    #[inline]
    fn flush_again(&mut self, link: &mut impl Transmit, clock: impl Fn() -> Mono) -> io::Result<()> {
        let asked = clock();
        self.flush(link)?;
        let progress = link.progress();
        match self.standstill.filter(|(before, _)| self.pending && *before == progress) {
            Some((_, since)) => {
                self.sent.held_ns = self.sent.held_ns.max(asked - since);
                self.is_stuck = asked - since > self.spec.settings.catch_up_ns.max(LEAST_HOLD_NS);
            }
            None => {
                self.standstill = self.pending.then(|| (progress, clock()));
                self.is_stuck = false;
            }
        }
        Ok(())
    }

    fn endure_blockage(&mut self, now: Mono, end: Mono) -> io::Result<()> {
        if now > end && now - end > self.spec.settings.catch_up_ns {
            if let Phase::Sending(pacer) = &mut self.phase {
                // Books the lateness.
                pacer.claim(now, 0);
            }
            self.stop_sending(now);
        } else if end == Mono::NEVER && now - self.latest > LONGEST_BLOCKAGE_NS {
            return Err(io::Error::other(Failure::of(Error::InterfaceStuck {
                waited_s: (LONGEST_BLOCKAGE_NS / SECOND) as u64,
            })));
        }
        Ok(())
    }

    fn update_totals(&mut self, now: Mono) {
        if let Phase::Sending(pacer) = &self.phase {
            self.sent.account_for(pacer);
        }
        if self.sent.packets > 0 {
            (self.sent.span_ns, self.sent.elapsed_ns) = (self.latest - self.first, now - self.first);
        }
    }

    #[inline(never)]
    fn report_progress(&mut self, now: Mono) {
        self.next_report = now + REPORT_PERIOD_NS;
        // The last slot is kept for the final report.
        if matches!(self.phase, Phase::Sending(_)) && self.reports.slots() > 1 {
            self.update_totals(now);
            let _ = self.reports.push(Report::Progress(self.sent));
        }
    }

    fn stop_sending(&mut self, now: Mono) {
        self.update_totals(now);
        if let (Phase::Sending(pacer), Some(periods)) = (&mut self.phase, &mut self.catch_ups)
            && let Some(period) = pacer.take_catch_up(now, Mono::NEVER)
        {
            let _ = periods.push(period.map(|time| self.clock.stamp(time)));
        }
        self.phase = Phase::Flushing { until: now + LAST_FLUSH_NS };
    }

    fn finish(&mut self, link: &mut impl Transmit, error: Option<io::Error>) {
        if matches!(self.phase, Phase::Sending(_)) {
            self.update_totals(self.latest);
        }
        self.sent.dropped += link.abandon();
        self.phase = Phase::Finished;
        let _ = self.reports.push(Report::Finished(self.sent, error));
    }
}
