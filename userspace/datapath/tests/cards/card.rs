//! A NIC and its driver behind the model of the rings: descriptor rings, `need_wakeup`, completions in batches, a wire
//! that drains at line rate, and counters that lag.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;

use wirepace_core::host::port_plan::QueuePlan;
use wirepace_core::packet::probe::pattern;
use wirepace_core::time::MILLISECOND;
use wirepace_datapath::xdp::SharedQueue;
use wirepace_datapath::{NicDrops, PortCounters};
use wirepace_sys::link::LinkCounters;
use wirepace_sys::xsk::model::{Model, Shape};
use wirepace_sys::xsk::{Options, Queue};

use crate::profiles::Profile;

/// The preamble, the FCS and the gap.
pub const WIRE_OVERHEAD: usize = 24;
/// `xsk_pool_get_rx_frame_size`, with multi-buffer.
const BUFFER_BYTES: usize = 3456;
/// A byte queue limit, in jumbo frames. It shrinks to about nothing on a queue that is never starved.
const LIMIT_FRAMES: usize = 1;

/// When the kernel's work queue releases a socket, from its closing. This is a choice, within a trial of the tests.
const RELEASE_NS: Range<i64> = 2 * MILLISECOND..5 * MILLISECOND;

pub struct Card {
    pub shared: SharedQueue<Model>,
    pub profile: Profile,
    pub speed_bps: f64,
    pub zero_copy: bool,
    /// For each frame in the NIC's TX ring, when it will have left, and its descriptors.
    tx_ring: VecDeque<(f64, usize)>,
    /// Frames that have yet to leave, each with when it will have.
    wire: VecDeque<(f64, Vec<u8>)>,
    next_completion: i64,
    /// When each packet was dropped for want of a buffer.
    dropped_at: Vec<i64>,
    received: u64,
    failed_refills: u64,
    pub xdp_drops: u64,
    /// How often the worker has woken the receiving side.
    pub wake_ups: u64,
    /// How often the host's own packets could have left: the queue had come back under its byte limit for 10 µs.
    pub turns_of_the_stack: u64,
    /// Since when it has been under that limit, after being over it.
    under_limit_since: Option<i64>,
    is_over_limit: bool,
    /// Until when a closed socket holds its queue.
    held_until: i64,
    pub no_carrier: Range<i64>,
}

impl Card {
    pub fn new(profile: Profile, zero_copy: bool, plan: QueuePlan) -> Self {
        let shape = Shape { ring_size: plan.receive_chunks, first_index: 0, zero_copy, busy_poll: false };
        let shared = Queue::behind_driver(shape, plan.send_chunks as usize, pattern()).unwrap().into();
        let mut card = Self {
            shared,
            profile,
            speed_bps: 1e10,
            zero_copy,
            tx_ring: VecDeque::new(),
            wire: VecDeque::new(),
            next_completion: 0,
            dropped_at: Vec::new(),
            received: 0,
            failed_refills: 0,
            xdp_drops: 0,
            wake_ups: 0,
            turns_of_the_stack: 0,
            under_limit_since: None,
            is_over_limit: false,
            held_until: 0,
            no_carrier: 0..0,
        };
        card.refill();
        card
    }

    /// Closes a socket on another queue than that of the trials.
    pub fn close_socket(&mut self, socket: &Options, now: i64) {
        self.held_until = now + RELEASE_NS.end;
        if socket.zero_copy && self.profile.release_drops_carrier {
            self.no_carrier = now + RELEASE_NS.start..self.held_until;
        }
    }

    /// Binds a socket to that queue.
    pub fn bind_socket(&self, now: i64) -> io::Result<()> {
        if now < self.held_until { Err(io::Error::from_raw_os_error(libc::EBUSY)) } else { Ok(()) }
    }

    /// Runs the driver's sending side. Returns the frames that have left by `now`, each with its time.
    pub fn transmit(&mut self, now: i64) -> Vec<(i64, Vec<u8>)> {
        let mut kernel = self.shared.queue.kernel.state();
        let has_left = |(left, _): &(f64, usize)| *left <= now as f64;
        let is_interrupt = now >= self.next_completion;
        let is_woken = std::mem::take(&mut kernel.send_kicks) > 0;
        if is_interrupt || is_woken && self.zero_copy {
            let may_complete = !self.profile.completes_all_or_nothing || self.tx_ring.back().is_some_and(has_left);
            while may_complete && self.tx_ring.front().is_some_and(has_left) && kernel.complete_oldest() {
                self.tx_ring.pop_front();
            }
        }
        if is_interrupt {
            self.next_completion = now + self.profile.completion_ns;
        }
        // Copy mode has the stack's ring, where a full one makes the kernel keep the frame.
        let mut used: usize = self.tx_ring.iter().map(|(_, descriptors)| descriptors).sum();
        while (is_woken || is_interrupt && self.zero_copy) && used + 3 <= self.profile.tx_ring {
            let Some(frame) = kernel.take_frame() else { break };
            let start = self.wire.back().map_or(0.0, |(left, _)| *left).max(now as f64);
            let left = start + ((frame.len() + WIRE_OVERHEAD) * 8) as f64 * 1e9 / self.speed_bps;
            let descriptors = frame.len().div_ceil(4096);
            used += descriptors;
            self.tx_ring.push_back((left, descriptors));
            self.wire.push_back((left, frame));
        }
        kernel.need_send_wakeup(!(self.zero_copy && self.profile.clears_need_wakeup) || self.tx_ring.is_empty());
        let was_over_limit = std::mem::replace(&mut self.is_over_limit, self.tx_ring.len() > LIMIT_FRAMES);
        self.under_limit_since =
            self.under_limit_since.or(was_over_limit.then_some(now)).filter(|_| !self.is_over_limit);
        self.turns_of_the_stack += u64::from(self.under_limit_since.take_if(|since| now - *since >= 10_000).is_some());
        let gone = self.wire.iter().take_while(|(left, _)| *left <= now as f64).count();
        self.wire.drain(..gone).map(|(left, frame)| (left as i64, frame)).collect()
    }

    fn refill(&mut self) {
        let mut kernel = self.shared.queue.kernel.state();
        let unused = self.profile.rx_ring - kernel.posted();
        if self.zero_copy && unused >= self.profile.refill_from {
            self.failed_refills += u64::from(kernel.post(unused) == 0);
        }
    }

    /// Runs the driver's receiving side, if the worker has woken it.
    pub fn answer_wake_up(&mut self) {
        if std::mem::take(&mut self.shared.queue.kernel.state().receive_kicks) > 0 {
            self.wake_ups += 1;
            self.refill();
        }
    }

    /// Returns whether the XDP program saw the frame.
    pub fn receive(&mut self, frame: &[u8], now: i64) -> bool {
        if !self.zero_copy {
            let mut kernel = self.shared.queue.kernel.state();
            kernel.post(frame.len().div_ceil(BUFFER_BYTES));
            kernel.deliver_to_posted(frame, BUFFER_BYTES);
        } else if self.shared.queue.kernel.state().deliver_to_posted(frame, BUFFER_BYTES) {
            self.refill();
        } else {
            self.drop_for_want_of_buffer(now);
            return false;
        }
        self.received += 1;
        true
    }

    pub fn drop_for_want_of_buffer(&mut self, now: i64) {
        self.dropped_at.push(now);
    }

    /// The socket's `rx_fill_ring_empty_descs`, in zero-copy mode.
    pub fn empty_refills(&self) -> Option<u64> {
        self.zero_copy.then_some(if self.profile.refill_counter.is_some() { 0 } else { self.failed_refills })
    }

    /// Each counter is as old as it can be.
    pub fn counters(&self, now: i64) -> PortCounters {
        let Profile { lag_ns, link_counts, .. } = self.profile;
        let dropped = |lag_ns: i64| self.dropped_at.iter().filter(|at| **at <= now - lag_ns).count() as u64;
        let named = [
            (self.profile.no_buffer_counter, dropped(lag_ns.0)),
            (self.profile.refill_counter, self.failed_refills),
            (self.profile.xdp_drop_counter, self.xdp_drops),
        ];
        let statistics: BTreeMap<_, _> =
            named.into_iter().filter_map(|(name, value)| Some((name?.to_owned(), value))).collect();
        let xdp_drops = self.profile.xdp_drop_counter.map_or(0, |_| self.xdp_drops);
        let link = LinkCounters {
            received: self.received,
            receive_missed: u64::from(link_counts.0) * dropped(lag_ns.1),
            receive_dropped: u64::from(link_counts.1) * dropped(lag_ns.1) + xdp_drops,
            ..LinkCounters::default()
        };
        PortCounters { link, nic: NicDrops::among(self.profile.driver, &statistics), bad_checksums: None }
    }
}
