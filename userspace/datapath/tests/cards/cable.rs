//! Two modelled cards on a cable, set up as the plan says, under the real loops and the real attribution of drops.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

use wirepace_core::host::port_plan::Demand;
use wirepace_core::measure::ledger::{Lost, OwnDrops, attribute};
use wirepace_core::measure::tally::Tally;
use wirepace_core::packet::frame::{Addressing, FrameTemplate};
use wirepace_core::time::{ClockMap, MICROSECOND, MILLISECOND, Mono, SECOND};
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Limit, Mode, Pattern};
use wirepace_datapath::Wake;
use wirepace_datapath::receive::{self, Echo, Receive, Receiver, Setup};
use wirepace_datapath::send::{self, Backlog, Sender, Trigger};
use wirepace_datapath::xdp::{FlowFrames, QueueOut};
use wirepace_datapath::{Attribution, Missed};
use wirepace_sys::ebpf::{NOTE_BYTES, Note};
use wirepace_sys::xsk::{Options, bind_when_free};

use crate::card::{Card, WIRE_OVERHEAD};
use crate::profiles::Profile;

const TOKEN: u32 = 7;
const STEP_NS: i64 = MICROSECOND;

pub fn named() -> Demand {
    Demand { is_named: true, flows: 1, senders: 4, ..Demand::default() }
}

/// The faults of one trial. Times are from its start, and packets by their order on the wire.
#[derive(Clone, Default)]
pub struct Faults {
    pub sender_stalls: Range<i64>,
    pub receiver_stalls: Range<i64>,
    pub path_drops: Range<u64>,
    pub nic_drops: Range<u64>,
    /// The sender isn't told its wire's speed.
    pub is_unbounded: bool,
    pub is_flat_out: bool,
    /// The sender takes no heed of the host's own packets.
    pub is_selfish: bool,
}

pub struct Outcome {
    pub lost: Lost,
    pub tally: Tally,
    /// That of the last packet, from its stamp until it had left.
    pub last_delay_ns: i64,
    pub backlog_ns: i64,
}

pub struct Cable {
    pub near: Card,
    pub far: Card,
    payload_bytes: usize,
    now: i64,
}

impl Cable {
    pub fn new(profile: Profile, mtu: u32) -> Self {
        let facts = profile.facts(mtu);
        let card = |demand: Demand| {
            let zero_copy = facts.plan_end(&demand).mode == Mode::ZeroCopy;
            Card::new(profile, zero_copy, facts.queue(0, zero_copy, &demand))
        };
        let (near, far) = (card(Demand { sends: true, ..named() }), card(named()));
        Self { near, far, payload_bytes: mtu as usize - 28, now: 0 }
    }

    fn wire_bits(&self) -> f64 {
        ((self.payload_bytes + 42 + WIRE_OVERHEAD) * 8) as f64
    }

    /// One frame's time on the wire at 10 Gbit/s.
    pub fn frame_ns(&self) -> f64 {
        self.wire_bits() / 10.0
    }

    /// Closes an idle queue of the far card. Returns its socket's options.
    pub fn close_idle_queue(&mut self) -> Options {
        let socket = Options {
            interface: 2,
            queue: 1,
            zero_copy: self.far.zero_copy,
            multi_buffer: false,
            receive_chunks: 4096,
            send_chunks: 0,
            busy_poll: false,
        };
        self.far.close_socket(&socket, self.now);
        socket
    }

    /// Opens a socket on that queue, and closes it again.
    pub fn open_and_close(&mut self, socket: &Options) {
        let now = Cell::new(self.now);
        let sleep = |time: Duration| now.set(now.get() + time.as_nanos() as i64);
        bind_when_free(|| self.far.bind_socket(now.get()), sleep).unwrap();
        self.now = now.get();
        self.far.close_socket(socket, self.now);
    }

    /// Sends at 10 Gbit/s.
    pub fn trial(&mut self, packets: u64, faults: &Faults) -> Outcome {
        let start = self.now;
        let pattern = if faults.is_flat_out { Pattern::Max } else { Pattern::Paced { gap_ns: self.frame_ns() } };
        let (payload_bytes, limit) = (self.payload_bytes as u32, Limit::Count(packets));
        let spec = FlowSpec::new(Direction::Forward, payload_bytes, pattern, limit, FlowSettings::default());
        let (mut sender, mut sending) = Sender::new(spec.clone(), ClockMap::default(), Trigger::Schedule);
        let backlog = Backlog::new(pattern, self.wire_bits(), 1e10, None);
        let backlog = if self.near.zero_copy || faults.is_selfish { backlog } else { backlog.making_way() };
        let gauge = (!faults.is_unbounded).then(|| sender.watch_backlog(backlog));
        assert!(sending.orders.push(send::Order::Start(Mono(start))).is_ok());
        let (source, destination) = ("198.18.0.1:40000".parse().unwrap(), "198.18.0.2:7230".parse().unwrap());
        let addressing =
            Addressing { source_mac: [2; 6], next_hop_mac: [4; 6], vlan: None, source, destination, dscp: 0 };
        let frames = &mut FlowFrames::new(FrameTemplate::new(&addressing, TOKEN, self.payload_bytes).unwrap()).unwrap();
        let (mut receiver, mut receiving) = Receiver::new(Setup {
            token: TOKEN,
            spec,
            interval_ns: SECOND,
            round_trip_ns: 0,
            peak_pps: 1e9 / self.frame_ns(),
            buffered_packets: self.far.shared.queue.inbox.chunks(),
            busy_poll: false,
            trace_rows: None,
            echo: Echo::None,
        });
        receiver.tick(Mono(start));
        let mut attribution = Attribution::new(self.far.profile.driver, self.far.counters(start));
        let refills_before = self.far.empty_refills();

        let (mut left, mut seen_by_xdp, mut last_delay_ns) = (0, 0, 0);
        while left < packets || !sender.is_finished() {
            let elapsed = self.now - start;
            assert!(elapsed < 200 * MILLISECOND, "{} sent only {left}", self.near.profile.driver);
            if !sender.is_finished() && !faults.sender_stalls.contains(&elapsed) {
                // The sender spins on the clock just before a deadline.
                let time = Cell::new(self.now);
                let clock = || Mono(time.replace(time.get() + 20));
                sender.poll(&mut QueueOut { shared: &mut self.near.shared, frames }, clock, &mut Wake::default());
            }
            self.now += STEP_NS;
            for (at, mut frame) in self.near.transmit(self.now) {
                last_delay_ns = at - i64::from_be_bytes(frame[52..60].try_into().unwrap());
                if faults.nic_drops.contains(&left) {
                    self.far.drop_for_want_of_buffer(at);
                } else if !faults.path_drops.contains(&left) && !self.far.no_carrier.contains(&at) {
                    write_note(&mut frame, at);
                    seen_by_xdp += u64::from(self.far.receive(&frame, at));
                }
                left += 1;
            }
            if !faults.receiver_stalls.contains(&elapsed) {
                self.far.shared.receive(Mono(self.now), &mut receiver);
                self.far.answer_wake_up();
            }
        }
        while self.far.shared.receive(Mono::NEVER, &mut receiver) != Mono::NEVER {}
        let drain = receive::Order::Drain { at: Mono(self.now), sent: Some(packets), sending_ns: 0 };
        assert!(receiving.orders.push(drain).is_ok());
        (1..5).for_each(|step| _ = receiver.tick(Mono(self.now + step * 2 * SECOND)));
        let (tally, delivered) = totals(&mut receiving);

        let missed = Missed {
            after_xdp: seen_by_xdp - delivered,
            empty_refills: self.far.empty_refills().zip(refills_before).map(|(after, before)| after - before),
            lost: Some(tally.counts.lost),
            ..Missed::default()
        };
        let own = attribution.add_received(delivered, &missed, &self.far.counters(self.now));
        self.now += attribution.lag_ns();
        let shared = attribution.shared(&self.far.counters(self.now));
        let lost = attribute(&[OwnDrops { lost: tally.counts.lost, sender: 0, receiver: own }], shared)[0];
        Outcome { lost, tally, last_delay_ns, backlog_ns: gauge.map_or(0, |gauge| gauge.backlog_ns()) }
    }
}

/// The XDP program's part.
fn write_note(frame: &mut [u8], arrived: i64) {
    let (frame_bytes, payload_bytes) = (frame.len() as u32, frame.len() as u16 - 42);
    let note = Note {
        arrived,
        nic_arrived: 0,
        frame_bytes,
        payload_at: 42,
        probe_at: 0,
        traffic_class: 0,
        ttl: 64,
        payload_bytes,
    };
    frame[..NOTE_BYTES].copy_from_slice(&note.to_bytes());
}

/// The sum of a finished receiver's intervals, and the packets that reached it.
fn totals(handle: &mut receive::Handle) -> (Tally, u64) {
    let mut sum = Tally::default();
    loop {
        match handle.reports.pop().expect("a final report") {
            receive::Report::Interval(mut block, _) => sum.add(&block.take()),
            receive::Report::Finished(totals) => return (sum, totals.delivered),
            receive::Report::Checked { .. } => {}
        }
    }
}
