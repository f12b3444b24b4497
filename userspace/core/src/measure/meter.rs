//! The measurement of one flow. Both engines and `analyze` feed every packet through here.

use super::incident::least_outage_ns;
use super::parts::{PortLosses, SizeRecorder};
use super::recorder::Recorder;
use super::sequence::{Loss, Seen, Sequence};
use super::tally::Block;
use crate::packet::cycle::Cycle;
use crate::time::Stamp;
use crate::trial::FlowSpec;

/// Fields of the IP header that routers change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marks {
    pub traffic_class: u8,
    pub ttl: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    pub sequence: u64,
    pub sent: Stamp,
    pub arrived: Stamp,
    pub intact: bool,
    pub marks: Option<Marks>,
}

/// Hears of each loss as it becomes final.
pub trait LossObserver {
    fn lost(&mut self, loss: Loss);
}

impl LossObserver for () {
    fn lost(&mut self, _: Loss) {}
}

const NONE_IS_USUAL: u32 = u32::MAX;

#[inline]
fn key(marks: Option<Marks>) -> u32 {
    marks.map_or(1 << 16, |marks| u16::from_le_bytes([marks.traffic_class, marks.ttl]).into())
}

pub struct Meter {
    sequence: Sequence,
    block: Box<Block>,
    wait_ns: i64,
    ceiling: u64,
    baseline_ns: Option<i64>,
    latest: Latest,
    has_begun: bool,
    /// The marks of the latest packet, if the next in order with the same marks would need no more than timing.
    usual: u32,
    /// The block's count of received packets when `usual` was set. Those since then have its marks.
    usual_since: u64,
    losses: Losses,
    deadline_ns: i64,
    /// A longer time between arrivals is an outage.
    silence_ns: i64,
}

#[derive(Default)]
struct Losses {
    last: Option<u64>,
    /// Between packets, to place a loss at either end of the flow.
    gap_ns: f64,
    /// Each packet's size, as its index in the flow's mix.
    sizes: Option<Cycle<u8>>,
    by_port: Option<PortLosses>,
}

/// The latest arrival, and all that the next is compared with.
#[derive(Clone, Copy, Default)]
struct Latest {
    arrived: Stamp,
    delay_ns: i64,
    jitter_ns: f64,
}

impl Latest {
    #[inline(always)]
    fn follow(&mut self, arrived: Stamp, delay_ns: i64, spacing: &mut Recorder) {
        spacing.record(arrived - self.arrived);
        let jitter_ns =
            self.jitter_ns + ((delay_ns.wrapping_sub(self.delay_ns) as f64).abs() - self.jitter_ns) * 0.0625;
        *self = Self { arrived, delay_ns, jitter_ns };
    }
}

/// The recorder of this size's delays, or that of the whole flow if it has only one size.
#[inline(always)]
fn delays_of<'a>(size: Option<usize>, sizes: &'a mut [SizeRecorder], whole: &'a mut Recorder) -> &'a mut Recorder {
    size.and_then(|size| sizes.get_mut(size)).map_or(whole, |size| &mut size.delay_ns)
}

/// Memory for open gaps: enough for every other packet to be missing throughout `wait_ns`, within a cap.
pub fn gaps_for(packets_per_second: f64, wait_ns: i64) -> usize {
    ((packets_per_second * wait_ns as f64 / 2e9) as usize).clamp(1 << 12, 1 << 18)
}

fn booker<'a>(
    block: &'a mut Block,
    losses: &'a mut Losses,
    observer: &'a mut impl LossObserver,
) -> impl FnMut(Loss) + 'a {
    |loss| {
        block.counts.lost += loss.packets;
        if loss.early {
            block.counts.booked_early += loss.packets;
        }
        block.recorders.loss_period_length.record(loss.packets as i64);
        if let Some(last) = losses.last.replace(loss.first + loss.packets - 1) {
            block.recorders.loss_distance.record((loss.first - last) as i64);
        }
        if loss.packets > 1 {
            block.recorders.loss_distance.record_many(1, loss.packets - 1);
        }
        let length_ns = (loss.packets as f64 * losses.gap_ns) as i64;
        let span = match (loss.since, loss.until) {
            (Some(since), until) => [since, until.unwrap_or(since + length_ns)],
            (None, Some(until)) => [until + -length_ns, until],
            (None, None) => Default::default(),
        };
        block.incidents.loss(span, loss.packets, loss.delay_before_ns);
        if let Some(sizes) = &losses.sizes {
            sizes.for_range(loss.first, loss.packets, |size, packets| {
                if let Some(size) = block.sizes.get_mut(usize::from(size)) {
                    size.lost += packets;
                }
            });
        }
        losses.by_port.iter().for_each(|by_port| by_port.add(loss.first, loss.packets));
        observer.lost(loss);
    }
}

impl Meter {
    pub fn new(wait_ns: i64, most_gaps: usize) -> Self {
        Self {
            sequence: Sequence::new(most_gaps),
            block: Box::default(),
            wait_ns,
            ceiling: i64::MAX as u64,
            baseline_ns: None,
            latest: Default::default(),
            has_begun: false,
            usual: NONE_IS_USUAL,
            usual_since: 0,
            losses: Losses::default(),
            deadline_ns: i64::MAX,
            silence_ns: i64::MAX,
        }
    }

    /// Tells it what the flow should look like, so that it can time what goes wrong.
    pub fn expect(&mut self, spec: &FlowSpec) {
        self.deadline_ns = spec.settings.deadline_ns.unwrap_or(i64::MAX);
        self.losses.gap_ns = spec.pattern.mean_gap_ns().unwrap_or(0.0);
        self.silence_ns = least_outage_ns(spec.pattern, spec.subflows()).unwrap_or(i64::MAX);
        if let Some(mix) = spec.settings.mix {
            self.losses.sizes = Cycle::new(mix.order());
            *self.block = Block::for_sizes(mix.sizes().len());
        }
        self.losses.by_port = spec.ports_in_turn().map(PortLosses::new);
    }

    /// `None` unless the flow takes many ports in turn.
    pub fn port_losses(&self) -> Option<PortLosses> {
        self.losses.by_port.clone()
    }

    /// Offers a delay seen before the flow began. The least becomes the baseline that delays are binned from.
    pub fn suggest_baseline(&mut self, delay_ns: i64) {
        if !self.has_begun {
            let least = self.baseline_ns.map_or(delay_ns, |least| least.min(delay_ns));
            self.baseline_ns = Some(least);
            self.block.set_baseline(least);
        }
    }

    /// Sequence numbers from `ceiling` up can't have been sent, so one damaged header can't invent a huge loss.
    pub fn set_ceiling(&mut self, ceiling: u64) {
        self.ceiling = ceiling.min(i64::MAX as u64);
    }

    #[inline]
    pub fn next_sequence(&self) -> u64 {
        self.sequence.next()
    }

    pub fn is_settled(&self, sent: u64) -> bool {
        self.sequence.is_settled(sent)
    }

    pub fn latest_delay_ns(&self) -> Option<i64> {
        self.has_begun.then_some(self.latest.delay_ns)
    }

    fn latest_arrival(&self) -> Option<Stamp> {
        self.has_begun.then_some(self.latest.arrived)
    }

    /// Returns whether the packet is one of the flow's own, rather than an implausible one.
    #[inline]
    pub fn record(&mut self, packet: &Packet, observer: &mut impl LossObserver) -> bool {
        self.record_of_size(None, packet, observer)
    }

    /// As [`Self::record`], given the index of the packet's size in the flow's mix.
    #[inline]
    pub fn record_of_size(&mut self, size: Option<usize>, packet: &Packet, observer: &mut impl LossObserver) -> bool {
        if packet.sequence >= self.ceiling {
            self.ignore();
            return false;
        }
        let describe = |packet: &Packet| packet.intact.then_some(([packet.sent, packet.arrived], size));
        if self.record_mixed_run(packet.sequence, packet.marks, std::slice::from_ref(packet), describe) == 0 {
            self.record_unusual(size, packet, observer);
        }
        true
    }

    /// Takes intact packets with consecutive numbers from `first`, for as long as they need nothing but timing, and
    /// returns how many. `times` says when each was sent and when it arrived, or ends the run.
    #[inline(always)]
    pub fn record_run<T>(
        &mut self,
        first: u64,
        marks: Option<Marks>,
        run: &[T],
        times: impl Fn(&T) -> Option<[Stamp; 2]>,
    ) -> usize {
        self.record_mixed_run(first, marks, run, |packet| Some((times(packet)?, None)))
    }

    /// As [`Self::record_run`], where `describe` also gives each packet's index in the flow's mix.
    #[inline(always)]
    pub fn record_mixed_run<T>(
        &mut self,
        first: u64,
        marks: Option<Marks>,
        run: &[T],
        mut describe: impl FnMut(&T) -> Option<([Stamp; 2], Option<usize>)>,
    ) -> usize {
        if first != self.sequence.next() || key(marks) != self.usual {
            return 0;
        }
        let run = &run[..self.ceiling.saturating_sub(first).min(run.len() as u64) as usize];
        let (Block { counts, recorders, sizes, .. }, mut latest, mut taken) = (&mut *self.block, self.latest, 0);
        let silence_ns = self.silence_ns;
        let deadline_ns = self.deadline_ns;
        for packet in run {
            let Some(([sent, arrived], size)) = describe(packet) else { break };
            let delay_ns = arrived - sent;
            if arrived - latest.arrived > silence_ns || delay_ns > deadline_ns {
                break;
            }
            recorders.ipdv_ns.record(delay_ns.wrapping_sub(latest.delay_ns));
            delays_of(size, sizes, &mut recorders.delay_ns).record(delay_ns);
            latest.follow(arrived, delay_ns, &mut recorders.spacing_ns);
            taken += 1;
        }
        counts.received += taken as u64;
        self.sequence.advance(taken as u64, Some(latest.delay_ns));
        self.latest = latest;
        taken
    }

    #[inline(never)]
    fn record_unusual(&mut self, size: Option<usize>, packet: &Packet, observer: &mut impl LossObserver) {
        self.end_usual();
        if packet.sequence != self.sequence.next() || !packet.intact {
            self.book_overdue(packet.arrived, observer);
        }
        let delay = packet.intact.then(|| packet.arrived - packet.sent);
        let times = (self.latest_arrival(), packet.arrived);
        let seen = self.sequence.arrive(
            packet.sequence,
            times,
            delay,
            &mut booker(&mut self.block, &mut self.losses, observer),
        );
        let counts = &mut self.block.counts;
        match seen {
            Seen::TooLate => {
                counts.too_late += 1;
                return;
            }
            Seen::Duplicate { first_repeat } => {
                counts.duplicates += 1;
                counts.replicated += u64::from(first_repeat);
                return;
            }
            Seen::InOrder { before } => self.pair(before, delay),
            Seen::Reordered { extent, neighbours } if packet.intact => {
                // Packets of different ports take different queues and paths, and owe each other no order.
                let stride = self.losses.by_port.as_ref().map(PortLosses::ports);
                if stride.is_none_or(|stride| self.sequence.has_later_one(packet.sequence, stride)) {
                    counts.reordered += 1;
                    self.block.incidents.reordering(packet.arrived);
                    self.block.recorders.reorder_extent.record(extent as i64);
                }
                self.pair(neighbours.before, delay);
                self.pair(delay, neighbours.after);
            }
            Seen::Reordered { .. } => {}
        }
        match delay {
            Some(delay) => self.receive(size, packet, delay, matches!(seen, Seen::InOrder { .. })),
            None => {
                self.block.counts.corrupt += 1;
                size.and_then(|size| self.block.sizes.get_mut(size)).into_iter().for_each(|size| size.corrupt += 1);
            }
        }
    }

    /// IPDV pairs packets in sending order, and only if both arrived (RFC 5481).
    #[inline]
    fn pair(&mut self, earlier: Option<i64>, later: Option<i64>) {
        if let Some((earlier, later)) = earlier.zip(later) {
            self.block.recorders.ipdv_ns.record(later.wrapping_sub(earlier));
        }
    }

    fn receive(&mut self, size: Option<usize>, packet: &Packet, delay: i64, is_in_order: bool) {
        if self.baseline_ns.is_none() {
            self.suggest_baseline(delay);
        }
        let Block { counts, recorders, incidents, sizes, .. } = &mut *self.block;
        if std::mem::replace(&mut self.has_begun, true) {
            if packet.arrived - self.latest.arrived > self.silence_ns {
                incidents.silence([self.latest.arrived, packet.arrived], self.latest.delay_ns);
            }
            self.latest.follow(packet.arrived, delay, &mut recorders.spacing_ns);
            counts.jitter_ns = Some(self.latest.jitter_ns);
            self.usual = if is_in_order { key(packet.marks) } else { NONE_IS_USUAL };
        } else {
            self.latest = Latest { arrived: packet.arrived, delay_ns: delay, jitter_ns: 0.0 };
        }
        delays_of(size, sizes, &mut recorders.delay_ns).record(delay);
        counts.received += 1;
        self.usual_since = counts.received;
        counts.past_deadline += u64::from(delay > self.deadline_ns);
        counts.first_arrival.get_or_insert(packet.arrived);
        if let Some(marks) = packet.marks {
            counts.dscp_seen |= 1 << (marks.traffic_class >> 2);
            counts.ecn.count(marks.traffic_class, 1);
            counts.see_ttl(marks.ttl);
        }
    }

    /// Counts the ECN marks of the packets that took the usual path, which does nothing for each one's marks.
    fn end_usual(&mut self) {
        if let Ok(marks) = u16::try_from(std::mem::replace(&mut self.usual, NONE_IS_USUAL)) {
            let [traffic_class, _ttl] = marks.to_le_bytes();
            let counts = &mut self.block.counts;
            counts.ecn.count(traffic_class, counts.received - self.usual_since);
        }
    }

    /// Books what is overdue at `now`. Every packet that arrived before then must have been recorded.
    pub fn book_overdue(&mut self, now: Stamp, observer: &mut impl LossObserver) {
        self.sequence.book_overdue(now, self.wait_ns, &mut booker(&mut self.block, &mut self.losses, observer));
    }

    /// Books all that is still missing of the `sent` packets.
    pub fn finish(&mut self, sent: u64, observer: &mut impl LossObserver) {
        let last_arrival = self.latest_arrival();
        self.sequence.finish(sent, last_arrival, &mut booker(&mut self.block, &mut self.losses, observer));
    }

    /// Ends an interval: returns its block and goes on with an empty one.
    pub fn swap(&mut self, mut empty: Box<Block>) -> Box<Block> {
        empty.set_baseline(self.baseline_ns.unwrap_or(0));
        self.seal();
        std::mem::replace(&mut self.block, empty)
    }

    /// Counts a packet that has the flow's token but can't be one of its own.
    pub fn ignore(&mut self) {
        self.block.counts.implausible += 1;
    }

    /// Writes down what the usual path leaves out, to spare a store for each packet.
    fn seal(&mut self) {
        let (counts, Latest { arrived, delay_ns, jitter_ns }) = (&mut self.block.counts, self.latest);
        counts.last_arrival = counts.first_arrival.and(Some(arrived));
        counts.last_delay_ns = self.has_begun.then_some(delay_ns);
        counts.jitter_ns = counts.jitter_ns.and(Some(jitter_ns));
        self.end_usual();
    }

    pub fn into_block(mut self) -> Box<Block> {
        self.seal();
        self.block
    }
}
