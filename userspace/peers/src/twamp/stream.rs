//! TWAMP's test packets, and a trial that sends them on a schedule, with many in flight.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use wirepace_core::findings::Error;
use wirepace_core::measure::meter::{Meter, gaps_for};
use wirepace_core::packet::probe::{PROBE_BYTES, Probe};
use wirepace_core::results::outcome::Sent;
use wirepace_core::results::result::TrialResult;
use wirepace_core::time::{ClockMap, MILLISECOND, Mono, Stamp};
use wirepace_core::trial::FlowSpec;
use wirepace_core::{Context, Failure, Result};
use wirepace_datapath::send::sending_failure;
use wirepace_datapath::{Payload, now, send_from_this_thread};
use wirepace_engine::coordinator::{Observer, Undisturbed};
use wirepace_sys::udp;

use crate::peer::{Answer, Echo, Peer};
use crate::responder::RECEIVE_BUFFER_BYTES;
use crate::round_trips::RoundTrips;
use crate::stamp;
use crate::stamp::packet::{ErrorEstimate, LEAST_REPLY_BYTES, Reply, Timestamp};

/// Sequence numbers have 32 bits, and the greeting takes a few.
const MOST_PACKETS: u64 = 4_000_000_000;
const POLL_PERIOD_NS: i64 = 20 * MILLISECOND;

/// STAMP's packets are TWAMP's, with zeros where TWAMP has padding.
#[derive(Default)]
pub struct Sender(stamp::Sender);

impl Echo for Sender {
    const FAR_END: &str = "TWAMP reflector";
    const LEAST_BYTES: u32 = LEAST_REPLY_BYTES as u32;
    const LEAST_GAP_NS: i64 = stamp::Sender::LEAST_GAP_NS;
    const WRONG_SIZE_HINT: &str = "have the reflector shorten its padding by 27 bytes, as RFC 5357 recommends";

    fn write_request(&self, packet: &mut [u8], sequence: u32, reply_bytes: u32, sent: Stamp) {
        self.0.write_request(packet, sequence, reply_bytes, sent);
    }

    fn parse_reply(&self, packet: &[u8]) -> Option<Answer> {
        self.0.parse_reply(packet)
    }
}

pub fn check_size(payload_bytes: u32) -> Result<()> {
    let (tool, least_bytes) = (Sender::FAR_END.into(), Sender::LEAST_BYTES);
    if payload_bytes >= least_bytes {
        Ok(())
    } else {
        Err(Failure::of(Error::PayloadTooSmall { tool, least_bytes, payload_bytes }))
    }
}

/// A stream's requests. Each reply quotes its request's number and time, so nothing is kept for each packet.
#[derive(Clone, Copy)]
struct Requests {
    first: u32,
    /// The trial's start on this host's two clocks. A step of the wall clock after that changes nothing.
    origin: (Mono, Stamp),
    /// All of the header that never changes.
    header: [u8; PROBE_BYTES],
}

impl Payload for Requests {
    const ENDS_WHEN_REFUSED: bool = true;

    fn encode(&self, probe: &Probe) -> [u8; PROBE_BYTES] {
        let sent = Timestamp::ntp(self.origin.1 + (ClockMap::IDENTITY.time_of(probe.sent) - self.origin.0));
        let mut header = self.header;
        header[..4].copy_from_slice(&self.first.wrapping_add(probe.sequence as u32).to_be_bytes());
        header[4..12].copy_from_slice(&sent.0.to_be_bytes());
        header
    }
}

impl Requests {
    /// The number in the trial and the send time of the request that `reply` quotes, if it can be one of these.
    fn quoted_by(&self, reply: &[u8], arrived: Mono) -> Option<(u64, Mono)> {
        let request = Reply::parse(reply)?.sender;
        let sent = self.origin.0 + request.sent.since(Timestamp::ntp(self.origin.1), ErrorEstimate(0));
        let number = request.sequence.checked_sub(self.first)?;
        (self.origin.0..=arrived).contains(&sent).then_some((number.into(), sent))
    }
}

impl Peer<Sender> {
    pub(super) fn stream(&mut self, spec: &FlowSpec, wait_ns: i64, observer: &mut dyn Observer) -> Result<TrialResult> {
        if spec.expected_packets() > Some(MOST_PACKETS) {
            return Err(
                Failure::input("a TWAMP session has at most 4 billion packets").hint("shorten --time or --count")
            );
        }
        udp::enlarge_receive_buffer(&self.socket, RECEIVE_BUFFER_BYTES).cannot("set up a socket")?;
        let socket = self.socket.try_clone().cannot("copy a socket")?;
        let packets_per_second = spec.pattern.mean_gap_ns().map_or(1e6, |gap_ns| 1e9 / gap_ns);
        let mut meter = Meter::new(wait_ns, gaps_for(packets_per_second, wait_ns));
        meter.set_ceiling(spec.expected_packets().map_or(MOST_PACKETS, |packets| packets.saturating_mul(2) + 1000));
        let mut trial = self.begin_round_trips(spec, meter, observer)?;
        let mut requests = Requests {
            first: self.next_sequence,
            origin: (trial.start, self.clock.stamp(trial.start)),
            header: [0; PROBE_BYTES],
        };
        self.echo.write_request(&mut requests.header, 0, 0, Stamp(0));

        let stop = AtomicBool::new(false);
        let (sent, outcome) = thread::scope(|scope| {
            let should_stop = |sent: &Sent| stop.load(Ordering::Relaxed) || sent.packets >= MOST_PACKETS;
            let sender = scope.spawn(move || send_from_this_thread(socket, requests, spec, should_stop));
            let mut outcome = Ok(());
            while !sender.is_finished() && outcome.is_ok() {
                outcome = self.take_replies(&mut trial, &requests, observer);
                stop.store(outcome.is_err() || observer.is_interrupted(), Ordering::Relaxed);
            }
            (sender.join().unwrap_or_else(|_| Err(std::io::ErrorKind::Other.into())), outcome)
        });
        trial.flow.sent = sent.map_err(|error| sending_failure(&error).at(self.address))?;
        let until = now() + wait_ns;
        let outcome = outcome.and_then(|()| {
            while !trial.meter.is_settled(trial.flow.sent.packets) && now() < until {
                self.take_replies(&mut trial, &requests, observer)?;
            }
            Ok(())
        });
        let dropped = udp::drops(&self.socket).cannot("read a socket's drop counter")?;
        self.end_round_trips(trial, outcome, dropped.into(), observer)
    }

    fn take_replies(&mut self, trial: &mut RoundTrips, requests: &Requests, observer: &mut dyn Observer) -> Result<()> {
        let until = now() + POLL_PERIOD_NS;
        self.receive(until, &Undisturbed, |echo, packet, arrived| {
            let (number, sent) = requests.quoted_by(packet, arrived)?;
            trial.take_reply(number, echo.parse_reply(packet)?, sent, arrived);
            None::<()>
        })?;
        trial.meter.book_overdue(ClockMap::IDENTITY.stamp(until), &mut ());
        trial.report_if_due(self.trials, observer);
        Ok(())
    }
}
