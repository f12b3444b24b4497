//! A trial that sends a stream to a responder, and asks afterwards what arrived.

use std::io;

use wirepace_core::findings::{Error, Reason, Warning};
use wirepace_core::measure::tally::Counts;
use wirepace_core::packet::probe::{PROBE_BYTES, Probe};
use wirepace_core::results::accumulator::FlowAccumulator;
use wirepace_core::results::outcome::{Drained, Sent};
use wirepace_core::results::record::{Interval, Record};
use wirepace_core::results::result::{ClockBasis, TrialResult};
use wirepace_core::results::trial::TrialAccumulator;
use wirepace_core::results::verdict::{Ending, Judgement, Verdict};
use wirepace_core::time::{SECOND, Stamp};
use wirepace_core::trial::{FlowSpec, Mode, PathFacts};
use wirepace_core::{Context, Failure, Result};
use wirepace_datapath::send::sending_failure;
use wirepace_datapath::{DropCounters, Payload, send_from_this_thread};
use wirepace_datapath::{Nic, now};
use wirepace_engine::coordinator::{Observer, Undisturbed};

use super::client::{Client, FarDrops};
use super::counts::Arrivals;
use super::message::{COMMAND_BYTES, data_prefix};
use crate::peer::{Peer, doubt_far_end};

/// The responder's counters are of 32 bits, and signed.
const MOST_PACKETS: u64 = i32::MAX as u64;

/// UDPmon's data packets, which carry only their number.
struct DataPackets;

impl Payload for DataPackets {
    const ENDS_WHEN_REFUSED: bool = true;

    fn encode(&self, probe: &Probe) -> [u8; PROBE_BYTES] {
        data_prefix(probe.sequence)
    }
}

fn too_long() -> Failure {
    Failure::of(Error::UdpmonCountTooHigh { most_packets: MOST_PACKETS })
}

fn check_length(spec: &FlowSpec) -> Result<()> {
    if spec.expected_packets().is_some_and(|packets| packets > MOST_PACKETS) { Err(too_long()) } else { Ok(()) }
}

impl Peer<Client> {
    pub fn stream(&mut self, spec: &FlowSpec, path: &PathFacts, observer: &mut dyn Observer) -> Result<TrialResult> {
        spec.validate().and(check_length(spec))?;
        path.check_size(spec.payload_bytes).and(path.check_size(COMMAND_BYTES as u32))?;
        self.begin_test()?;
        let result = self.measure(spec, path, observer);
        self.end_test();
        Ok(self.publish(result?, observer))
    }

    fn measure(&mut self, spec: &FlowSpec, path: &PathFacts, observer: &mut dyn Observer) -> Result<TrialResult> {
        let mut flow = FlowAccumulator::new(spec.clone(), path.encapsulation);
        let sender = flow.sender.insert(self.setup(Mode::Batched)).clone();
        self.announce(spec, sender, None, observer);
        let own_drops = DropCounters::start(&Nic::with_index(self.link.index)?)?;
        let started_ns = wirepace_sys::clock::wall();
        flow.sent = self.send_data(spec, observer)?;
        let (stopped, usual_wait_ns) = (now(), SECOND + path.round_trip_ns);
        let wait_ns = spec.settings.wait_ns.unwrap_or(usual_wait_ns);
        // Even after an interruption, packets in flight get time to arrive.
        self.receive(stopped + wait_ns, observer, |_, _, _| None::<()>)?;
        self.receive(stopped + wait_ns.min(usual_wait_ns), &Undisturbed, |_, _, _| None::<()>)?;
        let ending = if observer.is_interrupted() { Ending::Interrupted } else { Ending::Completed };

        let arrivals = Arrivals::deduce(&self.counters()?, flow.sent.packets)
            .ok_or_else(|| Failure::of(Error::PeerCountsDisagree { far_end: self.far_end() }))?;
        let Arrivals { distinct, reordered, duplicates, span_ns, .. } = arrivals;
        let lost = flow.sent.packets - distinct;
        let (first_arrival, last_arrival) = (distinct > 0).then_some((Stamp(0), Stamp(span_ns))).unzip();
        flow.tally.counts = Counts {
            received: distinct,
            lost,
            reordered,
            duplicates,
            first_arrival,
            last_arrival,
            ..Counts::default()
        };
        let (loss_periods, drops) = if lost == 0 {
            (Some(0), Some(FarDrops::default()))
        } else {
            let periods = self.jumps().map(|jumps| jumps.saturating_add((arrivals.lost_at_end > 0).into()).min(lost));
            // A packet that was merely overtaken makes a jump too.
            (periods.filter(|_| reordered == 0), self.far_drops(path.largest_payload as usize))
        };

        let whole_ns = span_ns.max(flow.sent.span_ns);
        let mut interval = Interval::new(self.trials, spec, flow.wire_bits(), [0, whole_ns], &flow.tally);
        interval.utc_ns = Some(started_ns);
        let here = own_drops.sending(flow.sent.dropped)?.hosts;
        let mut result = judge(flow, ending, here, drops);
        result.add_notice(Warning::TotalsOnly {});
        if reordered > 0 {
            result.add_notice(Warning::ReorderedOrDuplicated { packets: reordered });
        }
        for flow in &mut result.flows {
            (flow.loss_periods, flow.replicated_rate) = (loss_periods, None);
            flow.received_in_doubt = (reordered > 0).then_some(reordered);
            (interval.loss_periods, interval.wire_bps) = (flow.loss_periods, flow.receiver.wire_bps);
        }
        observer.record(Record::Interval(Box::new(interval)));
        Ok(result)
    }

    fn send_data(&self, spec: &FlowSpec, observer: &dyn Observer) -> Result<Sent> {
        let socket = self.socket.try_clone().cannot("copy a socket")?;
        let should_stop = |sent: &Sent| observer.is_interrupted() || sent.packets > MOST_PACKETS;
        match send_from_this_thread(socket, DataPackets, spec, should_stop) {
            Ok(sent) if sent.packets > MOST_PACKETS => Err(too_long()),
            Ok(sent) => Ok(sent),
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Err(self.refusal()),
            Err(error) => Err(sending_failure(&error).at(self.address)),
        }
    }
}

/// `here` is the rise in this host's shared drop counters.
fn judge(mut flow: FlowAccumulator, ending: Ending, here: u64, drops: Option<FarDrops>) -> TrialResult {
    let FarDrops { own, udp, nic } = drops.unwrap_or_default();
    let shared = udp.saturating_add(nic.unwrap_or(0));
    flow.drained = Some(Drained::new(own, ClockBasis::UNKNOWN));
    let mut outcome = TrialAccumulator::new(vec![flow], ending);
    outcome.forward.shared.hosts = shared.saturating_add(here);
    let mut result = outcome.result();
    // No responder counts at its port, so its firewall's drops, for one, are in none of its counters.
    doubt_far_end(&mut result);
    if shared > 0
        && result.flows.iter().any(|flow| flow.lost.unattributed > 0)
        && result.verdict != Verdict::Interrupted
    {
        // The far host dropped UDP packets during the test, so the path's own loss wasn't measured.
        result.set_judgement(Judgement::new(Verdict::ReceiverLimited, Reason::ResponderDropped { packets: shared }));
    }
    result
}
