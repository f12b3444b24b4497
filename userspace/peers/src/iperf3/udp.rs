//! A UDP trial against an iperf3 server: flows that the datapath sends, and flows that it receives.

mod receiving;

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::thread;
use std::time::{Duration, SystemTime};

use socket2::Socket;
use wirepace_core::findings::{Error, Notice, Warning};
use wirepace_core::measure::tally::Counts;
use wirepace_core::results::accumulator::FlowAccumulator;
use wirepace_core::results::outcome::Drained;
use wirepace_core::results::record::{FlowStart, Interval, Record};
use wirepace_core::results::result::{ClockBasis, EndSetup, TrialResult};
use wirepace_core::results::trial::TrialAccumulator;
use wirepace_core::results::verdict::Ending;
use wirepace_core::time::{ClockMap, MILLISECOND, Mono, SECOND, utc};
use wirepace_core::trial::{Direction, Engine, FlowSpec, Limit, Pattern, TrialSpec};
use wirepace_core::{Context, Failure, Result};
use wirepace_datapath::{DropCounters, Heads, Nic, Outbound, PortSet, Route, SendOptions, now};
use wirepace_engine::coordinator::{Observer, interrupted};
use wirepace_engine::listen_failure;
use wirepace_sys::{clock, udp};

use self::receiving::Receiving;
use super::client::{Client, Test, parameters, unsupported};
use super::datagram::HELLO;
use super::message::{Parameters, Results, StreamTotals};
use crate::peer::{TRIES, doubt_far_end};

const POLL_PERIOD: Duration = Duration::from_millis(2);
/// Older servers begin their estimate from the difference between the clocks, which takes this long to fade.
const LEAST_FOR_JITTER: u64 = 1000;
/// The server keeps its whole report in memory, and joins it up in a time that grows with the square of its lines.
const MOST_REPORT_LINES: i64 = 10_000;

struct Sending {
    outbound: Outbound,
    route: Route,
}

/// A trial's flows, of which the forward ones come first.
#[derive(Default)]
struct Flows {
    sending: Vec<Sending>,
    receiving: Vec<Receiving>,
}

fn check(spec: &TrialSpec) -> Result<&FlowSpec> {
    let first = spec.flows.first().ok_or_else(|| Failure::input("a trial needs a flow"))?;
    for flow in &spec.flows {
        flow.validate()?;
        let is_even = matches!(flow.pattern, Pattern::Paced { .. } | Pattern::Max);
        let what = if spec.trace {
            "a trace of every packet"
        } else if flow.pattern.is_echo() {
            "round trips"
        } else if flow.settings.mix.is_some() || flow.vdif.is_some() || flow.settings.verify {
            "mixed sizes, VDIF or verified payloads"
        } else if flow.settings.spread > Some(1) {
            "sub-flows"
        } else if (flow.payload_bytes, flow.pattern, flow.limit) != (first.payload_bytes, first.pattern, first.limit) {
            "flows that differ"
        } else if flow.direction == Direction::Reverse && !is_even {
            "sending bursts, or at random times"
        } else {
            continue;
        };
        return Err(unsupported(what));
    }
    Ok(first)
}

fn udp_parameters(spec: &TrialSpec, flow: &FlowSpec) -> Result<Parameters> {
    let gap_ns = flow.pattern.mean_gap_ns();
    let length_ns = match flow.limit {
        Limit::TimeNs(ns) => Some(ns),
        Limit::Count(packets) => gap_ns.map(|gap_ns| (packets as f64 * gap_ns) as i64),
    };
    let directions: Vec<_> = spec.flows.iter().map(|flow| flow.direction).collect();
    // The server's clock runs on while this host sets its ports up, and while it waits for the last packets.
    let length_ns = length_ns.map(|ns| ns.saturating_add(flow.settings.wait_ns.unwrap_or(SECOND)));
    let report_lines = length_ns.map(|ns| (ns / SECOND).saturating_mul(directions.len() as i64));
    let wants_report =
        directions.contains(&Direction::Forward) && report_lines.is_none_or(|lines| lines <= MOST_REPORT_LINES);
    Ok(Parameters {
        get_server_output: wants_report.into(),
        udp: true,
        len: flow.payload_bytes,
        bandwidth: gap_ns.map_or(0, |gap_ns| (f64::from(flow.payload_bytes) * 8e9 / gap_ns).round().max(1.0) as u64),
        pacing_timer: 1000,
        // The oldest servers know only 32 bits, and take them as signed.
        udp_counters_64bit: flow.expected_packets().is_none_or(|packets| packets > i32::MAX as u64).into(),
        dont_fragment: 1,
        ..parameters(&directions, length_ns, flow.settings.traffic_class())?
    })
}

/// Says hello until the server answers. `heads` has the answer, if the flow's receiver has begun.
fn greet(test: &Test, socket: &Socket, heads: Option<&Heads>, observer: &dyn Observer) -> Result<()> {
    let is_answered = || match heads {
        Some(heads) => !heads.is_empty(),
        None => socket.recv_with_flags(&mut [MaybeUninit::uninit(); HELLO.len()], libc::MSG_DONTWAIT).is_ok(),
    };
    for _ in 0..TRIES {
        // The first try may only collect what ICMP said of the last hello.
        let _ = socket.send(&HELLO).or_else(|_| socket.send(&HELLO));
        let until = now() + SECOND;
        while now() < until {
            thread::sleep(POLL_PERIOD);
            if is_answered() {
                return Ok(());
            }
            if observer.is_interrupted() {
                return Err(interrupted());
            }
        }
    }
    test.check_running()?;
    Err(Failure::of(Error::PeerSilent { far_end: test.far_end() }))
}

/// What a server's totals say of `sent` packets of one size. `None` if they can't be of those.
pub fn arrivals(totals: &StreamTotals, sent: u64, payload_bytes: u32) -> Option<Counts> {
    // The bytes are exact. The count of errors is not, since every duplicate takes one off it.
    let datagrams = totals.bytes as u64 / u64::from(payload_bytes.max(1));
    let at_most = (totals.packets as u64).saturating_sub(totals.errors as u64);
    let received = datagrams.min(at_most);
    Some(Counts {
        received,
        lost: sent.checked_sub(received)?,
        duplicates: datagrams - received,
        jitter_ns: (received >= LEAST_FOR_JITTER).then_some(totals.jitter * 1e9).filter(|ns| *ns >= 0.0),
        ..Counts::default()
    })
}

impl Flows {
    fn own_results(&self, payload_bytes: u32) -> Results {
        let sent = |Sending { outbound, .. }: &Sending| {
            let sent = outbound.sent();
            let packets = sent.packets as f64;
            let (bytes, end_time) = (packets * f64::from(payload_bytes), sent.elapsed_ns as f64 / 1e9);
            StreamTotals { packets, bytes, end_time, ..StreamTotals::default() }
        };
        let all = self.sending.iter().map(sent).chain(self.receiving.iter().map(Receiving::totals));
        let numbered = |(index, totals)| StreamTotals { id: StreamTotals::of_stream(index).id, ..totals };
        let sender_has_retransmits = if self.sending.is_empty() { -1.0 } else { 0.0 };
        Results { sender_has_retransmits, streams: all.enumerate().map(numbered).collect(), ..Results::default() }
    }

    /// Returns when the limits are reached, and what was sent from here has had `wait_ns` to arrive.
    fn follow(&mut self, test: &Test, wait_ns: i64, observer: &mut dyn Observer) -> Result<Ending> {
        let (mut ending, mut sent_at) = (Ending::Completed, None::<Mono>);
        loop {
            thread::sleep(POLL_PERIOD);
            test.check_running()?;
            if ending == Ending::Completed && observer.is_interrupted() {
                ending = Ending::Interrupted;
                self.sending.iter_mut().for_each(|flow| flow.outbound.stop());
                self.receiving.iter_mut().for_each(Receiving::stop);
            }
            for Sending { outbound, route } in &mut self.sending {
                outbound.poll().transpose()?;
                if let Some(too_big) = outbound.take_too_big(route) {
                    let mtu = too_big.mtu.map(|mtu| format!(" for its MTU of {mtu}")).unwrap_or_default();
                    let message = format!("{} says that the packets are too big{mtu}", too_big.router);
                    return Err(Failure::new(message).hint("lower --size"));
                }
            }
            self.receiving.iter_mut().try_for_each(|flow| flow.poll(observer))?;
            let has_sent = self.sending.iter().all(|flow| flow.outbound.is_finished());
            let has_waited = self.sending.is_empty() || has_sent && now() - *sent_at.get_or_insert(now()) >= wait_ns;
            if has_waited && self.receiving.iter().all(Receiving::has_reached_limit) {
                return Ok(ending);
            }
        }
    }
}

impl Client {
    pub(super) fn udp_trial(&mut self, spec: &TrialSpec, observer: &mut dyn Observer) -> Result<TrialResult> {
        let flow = check(spec)?;
        self.path.check_size(flow.payload_bytes)?;
        let (parameters, mut test) = (udp_parameters(spec, flow)?, self.next_test(observer)?);
        let wait_ns = flow.settings.wait_ns.unwrap_or(SECOND + self.path.round_trip_ns);
        let (mut ports, notices) = (PortSet::new(self.datapath.clone()), RefCell::new(Vec::new()));
        let notify = |notice: Notice| notices.borrow_mut().push(notice);
        // Before the server's clock starts, since attaching can reset a link.
        let (mut flows, sockets) = self.set_up(&test, spec, (&parameters, wait_ns), &mut ports, &notify)?;
        let counters = DropCounters::start(&Nic::with_index(test.control.link()?.index)?)?;
        test.propose(&parameters, observer)?;
        for (index, socket) in sockets.iter().enumerate() {
            let receiving = index.checked_sub(flows.sending.len()).map(|index| &flows.receiving[index].heads);
            greet(&test, socket, receiving, observer)?;
        }
        test.await_start(observer)?;

        let (started_ns, start) = (clock::wall(), now() + MILLISECOND);
        flows.sending.iter_mut().for_each(|flow| flow.outbound.start(start));
        flows.receiving.iter_mut().for_each(|flow| flow.start(start));
        let mut accumulators = self.announce(spec, &flows, observer);
        let ending = flows.follow(&test, wait_ns, observer)?;
        let theirs = test.finish(&flows.own_results(flow.payload_bytes))?;

        let (forward, reverse) = accumulators.split_at_mut(flows.sending.len());
        for (index, (flow, Sending { outbound, .. })) in forward.iter_mut().zip(&flows.sending).enumerate() {
            flow.sent = outbound.sent();
            let counts = arrivals(test.totals_of(&theirs, index)?, flow.sent.packets, flow.spec.payload_bytes);
            flow.tally.counts = counts.ok_or_else(|| test.counts_disagree())?;
            flow.drained = Some(Drained::new(0, ClockBasis::UNKNOWN));
            let whole = Interval::new(self.trials, &flow.spec, flow.wire_bits(), [0, flow.sent.span_ns], &flow.tally);
            let whole = Interval {
                utc_ns: Some(started_ns),
                loss_periods: None,
                reordered: None,
                reorder_extent_max: None,
                ..whole
            };
            observer.record(Record::Interval(Box::new(whole)));
            outbound.backlog_warning().into_iter().for_each(|warning| notify(warning.into()));
        }
        let drain_until = now() + wait_ns;
        for (index, (flow, receiving)) in reverse.iter_mut().zip(flows.receiving).enumerate() {
            receiving.finish(flow, test.totals_of(&theirs, forward.len() + index)?, drain_until, observer)?;
        }

        let sent_from_here = forward.len();
        let own_drops = forward.iter().map(|flow| flow.sent.dropped).sum();
        let mut trial = TrialAccumulator::new(accumulators, ending);
        trial.forward.shared = counters.sending(own_drops)?;
        let link_change = counters.link_change()?;
        let lost_link = matches!(link_change, Some(Warning::LinkWentDown { .. }));
        (trial.forward.lost_link, trial.reverse.lost_link) = (lost_link, lost_link);
        let mut result = trial.result();
        doubt_far_end(&mut result);
        notices.take().into_iter().chain(link_change.map(Into::into)).for_each(|notice| result.add_notice(notice));
        leave_out_unknowns(&mut result, sent_from_here, theirs.out_of_order());
        Ok(result)
    }

    /// Also returns each flow's socket.
    fn set_up(
        &self,
        test: &Test,
        spec: &TrialSpec,
        (parameters, wait_ns): (&Parameters, i64),
        ports: &mut PortSet,
        notify: &dyn Fn(Notice),
    ) -> Result<(Flows, Vec<Socket>)> {
        let (mut flows, mut sockets) = (Flows::default(), Vec::new());
        for (index, flow) in (0..).zip(&spec.flows) {
            let (mut route, socket) = self.route(test, index)?;
            sockets.push(socket);
            if flow.direction == Direction::Forward {
                route.rewrite = Some(parameters.counter().rewrite());
                let mut flow = flow.clone();
                // That count knows only our own probes.
                flow.settings.skips_port_counts = true;
                let options =
                    SendOptions { clock: ClockMap::fixed(-now().0), flows: spec.flows.len(), ..SendOptions::default() };
                flows.sending.push(Sending { outbound: ports.send(&mut route, &flow, 0, options, notify)?, route });
                continue;
            }
            let mut choice = flow.settings.receiver;
            if spec.flows.len() > 1 {
                if !choice.allows_kernel() {
                    return Err(Failure::input("XDP receives from iperf3 only if the trial has one flow")
                        .hint("leave out --engine, or --flows and --bidir"));
                }
                choice.engine = Some(Engine::Kernel);
            }
            let heads = ports.receive_heads(&route, choice, notify)?;
            let wire_bits = flow.wire_bits(self.path.encapsulation);
            let timing = receiving::Timing { trial: self.trials, interval_ns: spec.interval_ns, wait_ns, wire_bits };
            flows.receiving.push(Receiving::new(heads, flow.clone(), parameters.counter(), timing));
        }
        Ok((flows, sockets))
    }

    fn route(&self, test: &Test, index: u16) -> Result<(Route, Socket)> {
        let mut local = test.control.local;
        local.set_port(self.to.local_port.map_or(0, |first| first.saturating_add(index)));
        let socket =
            udp::open(local, false).map_err(|error| listen_failure("send from", local, &error, "--local-ports"))?;
        let connect = || {
            socket.connect(&self.address.into())?;
            std::io::Result::Ok((socket.local_addr()?.as_socket().unwrap_or(local), socket.try_clone()?))
        };
        let (local, copy) = connect().cannot(format!("reach {}", self.address))?;
        Ok((Route::of_socket(socket, local, self.address, test.control.link()?.index)?, copy))
    }

    fn announce(&self, spec: &TrialSpec, flows: &Flows, observer: &mut dyn Observer) -> Vec<FlowAccumulator> {
        let sending = flows.sending.iter().map(|flow| (Some(flow.outbound.setup().clone()), None));
        let ends = sending.chain(flows.receiving.iter().map(|flow| (None, Some(flow.heads.setup.clone()))));
        let (mut starts, mut accumulators) = (Vec::new(), Vec::new());
        for (spec, (sender, receiver)) in spec.flows.iter().zip(ends) {
            let mut flow = FlowAccumulator::new(spec.clone(), self.path.encapsulation);
            (flow.sender, flow.receiver) = (sender.clone(), receiver.clone());
            // A start must have a sender. iperf3 writes one datagram at a time to a socket.
            let sender =
                sender.unwrap_or_else(|| EndSetup::new(wirepace_core::trial::Mode::Plain, "iperf3".into(), None));
            let (frame_bytes, wire_bits) = (self.path.encapsulation.frame_bytes(spec.payload_bytes), flow.wire_bits());
            starts.push(FlowStart {
                spec: spec.clone(),
                frame_bytes,
                wire_bits,
                sender,
                receiver,
                local_ports: Vec::new(),
            });
            accumulators.push(flow);
        }
        observer.record(Record::Start { trial: self.trials, utc: utc(SystemTime::now()), flows: starts });
        accumulators
    }
}

/// `out_of_order` counts the forward flows' late packets and duplicates together.
fn leave_out_unknowns(result: &mut TrialResult, sent_from_here: usize, out_of_order: Option<u64>) {
    let (forward, reverse) = result.flows.split_at_mut(sent_from_here);
    // The duplicates that show in the counts are those that hid no loss.
    let known_duplicates = forward.iter().map(|flow| flow.duplicates).sum();
    let in_doubt = out_of_order.map(|packets| packets.saturating_sub(known_duplicates));
    for flow in forward {
        flow.loss_periods = None;
        if in_doubt != Some(0) {
            (flow.reordered, flow.reorder_ratio) = (None, None);
            (flow.reorder_extent_max, flow.duplication_fraction) = (None, None);
            flow.received_in_doubt = Some(in_doubt.unwrap_or(u64::MAX).min(flow.receiver.packets));
        }
        flow.replicated_rate = flow.replicated_rate.filter(|_| out_of_order == Some(0));
        (flow.outages, flow.availability) = (None, None);
    }
    for flow in reverse {
        (flow.sender.blocked_ns, flow.sender.lateness) = (None, None);
        (flow.outages, flow.availability) = (None, None);
        flow.ttl.iter_mut().for_each(|ttl| ttl.sent = None);
    }
    if sent_from_here > 0 {
        result.add_notice(Warning::Iperf3TotalsOnly {});
        match in_doubt {
            Some(0) => {}
            Some(packets) => result.add_notice(Warning::Iperf3OutOfOrder { packets }),
            None => result.add_notice(Warning::Iperf3OrderUnknown {}),
        }
    }
}
