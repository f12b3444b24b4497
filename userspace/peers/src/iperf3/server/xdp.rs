//! Receives a test's UDP streams with the XDP engine.
//!
//! Each stream's socket is still read. It gets what passes the XDP program by: fragments, and packets that come by
//! another interface.

use std::thread;
use std::time::Duration;

use socket2::Socket;
use wirepace_core::findings::Notice;
use wirepace_core::measure::tally::Tally;
use wirepace_core::results::result::EndSetup;
use wirepace_core::time::SECOND;
use wirepace_core::trial::{Capture, Direction, TimestampChoice};
use wirepace_core::{Context, Failure, Result};
use wirepace_datapath::{Inbound, InboundReport, PortSet, ReceiveOptions, Route};
use wirepace_sys::ebpf::Iperf3Stream;

use super::streams::{Outcome, flow_spec};
use crate::control::Control;
use crate::iperf3::datagram::Counter;
use crate::iperf3::message::Parameters;

const POLL_PERIOD: Duration = Duration::from_millis(2);

pub struct XdpStream {
    inbound: Inbound,
    route: Route,
    tally: Tally,
}

impl XdpStream {
    /// `socket` is connected to the stream's source.
    pub fn open(
        ports: &mut PortSet,
        control: &Control,
        socket: &Socket,
        test: &Parameters,
        notify: &dyn Fn(Notice),
    ) -> Result<Self> {
        let address = |address: std::io::Result<socket2::SockAddr>| {
            address.cannot("read a socket's address")?.as_socket().ok_or_else(|| Failure::new("the socket is not IP"))
        };
        let (local, source) = (address(socket.local_addr())?, address(socket.peer_addr())?);
        let copy = socket.try_clone().cannot("copy a socket")?;
        let route = Route::of_socket(copy, local, source, control.link()?.index)?;
        let mut spec = flow_spec(test, Direction::Forward);
        // iperf3's payload has nothing to verify, and its results have no place for a NIC's timestamps.
        spec.settings.capture = Some(Capture::Head);
        spec.settings.timestamp = Some(TimestampChoice::Software);
        spec.settings.wait_ns = Some(SECOND);
        let stream = Iperf3Stream { source, has_64_bit_count: test.counter() == Counter::Bits64 };
        let options = ReceiveOptions { flows: test.parallel as usize, iperf3: Some(stream), ..Default::default() };
        let inbound = ports.receive(&route, &spec, options, notify)?;
        Ok(Self { inbound, route, tally: Tally::default() })
    }

    pub fn setup(&self) -> &EndSetup {
        self.inbound.setup()
    }

    /// Takes the worker's reports, and returns how many packets have reached the port.
    pub fn poll(&mut self) -> Result<u64> {
        self.take_reports()?;
        Ok(self.inbound.packets_at_port()?.unwrap_or(0))
    }

    fn take_reports(&mut self) -> Result<()> {
        while let Some(report) = self.inbound.poll()? {
            if let InboundReport::Interval(interval) = report {
                self.tally.add(&Tally { counts: interval.tally.counts, ..Tally::default() });
            }
        }
        Ok(())
    }

    /// Call it for all streams before `finish`, so that their waits for late packets overlap.
    pub fn drain(&mut self) {
        self.inbound.drain(None);
    }

    /// Adds what it measured to the outcome of the stream's socket.
    pub fn finish(&mut self, payload_bytes: u32, outcome: &mut Outcome) -> Result<()> {
        while self.inbound.totals().is_none() {
            thread::sleep(POLL_PERIOD);
            self.take_reports()?;
        }
        let (counts, totals) = (self.tally.counts, &mut outcome.totals);
        let by_socket = totals.packets - totals.errors;
        if counts.received as f64 > by_socket {
            totals.jitter = counts.jitter_ns.unwrap_or(0.0) / 1e9;
        }
        totals.packets = totals.packets.max(counts.accounted() as f64);
        let received = (by_socket + counts.received as f64).min(totals.packets);
        totals.errors = totals.packets - received;
        totals.bytes = received * f64::from(payload_bytes);
        outcome.dropped += self.inbound.missed(&self.route)?.after_xdp.min(totals.errors as u64);
        let busy_ns = self.inbound.totals().map_or(0, |totals| totals.busy_ns);
        outcome.cpu_percent[0] += busy_ns as f64 * 100.0 / (totals.end_time * 1e9).max(1.0);
        Ok(())
    }
}
