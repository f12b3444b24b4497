//! One flow to a multicast group. Nothing comes back, so only the sender is measured; `listen` measures the rest.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, SystemTime};

use socket2::Socket;
use wirepace_core::findings::Error;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::results::accumulator::{FlowAccumulator, Report};
use wirepace_core::results::multicast::GroupSummary;
use wirepace_core::results::record::{FlowStart, Record};
use wirepace_core::results::verdict::Ending;
use wirepace_core::time::{ClockMap, MILLISECOND, utc};
use wirepace_core::trial::{FlowSpec, LocalEnd, PathFacts};
use wirepace_core::{Context, Failure, Result};
use wirepace_datapath::random;
use wirepace_datapath::{Datapath, HostOptions, Nic, PortSet, Route, SendOptions, now};
use wirepace_sys::clock;

use crate::coordinator::Observer;
use crate::source::Source;

const POLL_PERIOD: Duration = Duration::from_millis(10);
const START_LEAD_NS: i64 = 10 * MILLISECOND;
/// A port that was reset can take this long to have a link again.
const LONGEST_LINK_WAIT: Duration = Duration::from_secs(40);

/// A multicast group, and the interface that leads to it.
pub struct Group {
    route: Route,
    ttl: u8,
}

fn aim(socket: &Socket, is_ipv6: bool, ttl: u8) -> std::io::Result<()> {
    if is_ipv6 {
        socket.set_multicast_hops_v6(ttl.into()).and(socket.set_multicast_loop_v6(false))
    } else {
        socket.set_multicast_ttl_v4(ttl.into()).and(socket.set_multicast_loop_v4(false))
    }
}

impl Group {
    /// `local` must name the interface.
    pub fn open(group: SocketAddr, ttl: u8, local: &LocalEnd) -> Result<Self> {
        if local.interface.is_none() {
            return Err(
                Failure::input("a multicast group is reached by one interface").hint("name it with --interface")
            );
        }
        let source = Source::choose(local, group)?;
        let socket = source.udp(local.ports.map_or(0, |range| range.first))?;
        aim(&socket, group.is_ipv6(), ttl).cannot("set the multicast TTL")?;
        let own = socket.local_addr().ok().and_then(|own| own.as_socket()).filter(|own| !own.ip().is_unspecified());
        let own = own.ok_or_else(|| Failure::of(Error::NoRouteFromSource { host: group.ip().to_string() }))?;
        let interface = socket.device_index_v4().cannot("read a socket's interface")?.map_or(0, u32::from);
        Ok(Self { route: Route::of_socket(socket, own, source.peer, interface)?, ttl })
    }

    /// Nothing is known beyond this host's own interface.
    pub fn path(&self) -> PathFacts {
        let (egress, encapsulation) = (&self.route.egress, self.encapsulation());
        PathFacts {
            encapsulation,
            largest_payload: encapsulation.largest_payload(egress.link.mtu),
            limited_by: format!("the MTU of {} is {}", egress.link.name, egress.link.mtu),
            line_bps: egress.speed_bps(),
            round_trip_ns: 0,
        }
    }

    fn encapsulation(&self) -> Encapsulation {
        self.route.encapsulation(&self.route.egress)
    }

    fn await_link(&self, observer: &dyn Observer) -> Result<()> {
        let port = &self.route.egress.port;
        let since = std::time::Instant::now();
        while !Nic::with_index(port.index)?.port.carrier && !observer.is_interrupted() {
            // A port that had no link before the set-up is not coming up because of it.
            if !port.carrier || since.elapsed() > LONGEST_LINK_WAIT {
                return Err(Failure::of(Error::NoCarrier { interface: port.name.clone() }));
            }
            thread::sleep(POLL_PERIOD);
        }
        Ok(())
    }

    /// Sends the flow, which must have a rate, and gives the observer its records.
    pub fn send(
        mut self,
        mut spec: FlowSpec,
        options: HostOptions,
        observer: &mut dyn Observer,
    ) -> Result<GroupSummary> {
        if spec.pattern.peak_gap_ns().is_none() {
            return Err(Failure::input("a flow to a group needs a rate, since no receiver can stop it")
                .hint("give --rate a number"));
        }
        spec.settings.ttl = Some(self.ttl);
        spec.validate()?;
        let mut ports = PortSet::new(Datapath::new(options)?);
        let sending = SendOptions { clock: ClockMap::fixed(clock::wall_offset().ns), ..SendOptions::default() };
        let notices = std::cell::RefCell::new(Vec::new());
        let token = u32::from_ne_bytes(random()?);
        let mut outbound =
            ports.send(&mut self.route, &spec, token, sending, &|notice| notices.borrow_mut().push(notice))?;
        self.await_link(observer)?;

        let encapsulation = self.encapsulation();
        let (frame_bytes, wire_bits) = (encapsulation.frame_bytes(spec.payload_bytes), spec.wire_bits(encapsulation));
        let sender = outbound.setup().clone();
        let start = FlowStart { spec, frame_bytes, wire_bits, sender, receiver: None, local_ports: Vec::new() };
        let mut flow = FlowAccumulator::of_start(&start);
        observer.record(Record::Start { trial: 0, utc: utc(SystemTime::now()), flows: vec![start] });
        outbound.start(now() + START_LEAD_NS);
        let mut ending = Ending::Completed;
        let outcome = loop {
            if let Some(outcome) = outbound.poll() {
                break outcome;
            }
            if observer.is_interrupted() && ending == Ending::Completed {
                ending = Ending::Interrupted;
                outbound.stop();
            }
            thread::sleep(POLL_PERIOD);
        };
        flow.add(Report::Sent(outbound.sent()));
        // The last packet needs a moment to reach the port.
        thread::sleep(POLL_PERIOD);
        outbound.unsent().into_iter().for_each(|packets| flow.add(Report::Unsent(packets)));
        let ending = outcome.as_ref().err().map_or(ending, Ending::broken_by);
        let (summary, mut result) = GroupSummary::of(self.route.peer, flow, ending);
        notices
            .take()
            .into_iter()
            .chain(outbound.backlog_warning().map(Into::into))
            .for_each(|notice| result.add_notice(notice));
        observer.record(Record::Result { trial: 0, result });
        outcome.map(|()| summary)
    }
}
