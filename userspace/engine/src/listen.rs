//! `listen`: workers measure someone else's stream, and the calling thread turns their reports into records.

use std::cell::RefCell;
use std::thread;
use std::time::Duration;

use wirepace_core::Result;
use wirepace_core::findings::{Level, Note, Notice, Warning};
use wirepace_core::listen::{HostDrops, Ignored, ListenOutcome, ListenSpec, SourceInterval};
use wirepace_core::measure::clock::Steering;
use wirepace_core::measure::ledger::SharedDrops;
use wirepace_core::measure::port_evidence::PortEvidence;
use wirepace_core::measure::tally::Tally;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::results::record::{Interval, Record};
use wirepace_core::results::result::{EndSetup, TrialResult};
use wirepace_core::results::verdict::Ending;
use wirepace_core::time::Mono;
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Pattern, Timestamp};
use wirepace_datapath::receive::stream::{Order, Report, Totals, stream_clock};
use wirepace_datapath::{Datapath, HostOptions, Listener, Nic, PortSet, now};
use wirepace_datapath::{DropCounters, moderation_warning};
use wirepace_sys::clock;

use crate::coordinator::Observer;

const STEP: Duration = Duration::from_millis(5);

/// Emits an `Interval` for each source as it goes, and then `Histograms` and the `Result`. An `Err` means that no
/// source could be measured.
pub fn listen(spec: &ListenSpec, options: &HostOptions, observer: &mut dyn Observer) -> Result<TrialResult> {
    let mut ports = PortSet::new(Datapath::new(options.clone())?);
    let (listener, warnings) = open(&mut ports, spec, observer)?;
    let shares = listener.receivers.iter().map(|_| WorkerShare::default()).collect();
    let mut listening = Listening { listener, ports, spec, drops: None, shares, warnings };
    if let Some(nic) = listening.listener.nic.clone() {
        listening.watch_port(&nic)?;
    }
    listening.listener.begin()?;
    announce(spec, &listening.listener.setup, observer);
    let ending = listening.follow(observer)?;

    let (outcome, warnings) = listening.into_outcome(ending)?;
    let mut result = outcome.result()?;
    for warning in warnings {
        result.add_notice(warning);
    }
    for (source, tally) in outcome.sources.into_iter().filter(|(_, tally)| tally.counts.received > 0) {
        let (flow, histograms) = (source.address.to_string(), Box::new(tally.histograms));
        observer.record(Record::Histograms { trial: 0, flow, histograms });
    }
    observer.record(Record::Result { trial: 0, result: result.clone() });
    Ok(result)
}

/// Also returns the warnings of the set-up.
fn open(ports: &mut PortSet, spec: &ListenSpec, observer: &mut dyn Observer) -> Result<(Listener, Vec<Notice>)> {
    let (observer, warnings) = (RefCell::new(observer), RefCell::new(Vec::new()));
    let listener = ports.listen(spec, &|notice| match notice.level {
        Level::Note => observer.borrow_mut().note(notice),
        Level::Warning => warnings.borrow_mut().push(notice),
    })?;
    Ok((listener, warnings.into_inner()))
}

fn announce(spec: &ListenSpec, setup: &EndSetup, observer: &mut dyn Observer) {
    for group in setup.passed_over.chunk_by(|one, other| (&one.code, &one.reason) == (&other.code, &other.reason)) {
        let modes = group.iter().map(|passed| passed.mode.to_string()).collect();
        observer.note(Note::ModesPassedOver { modes, cause: group[0].reason.clone() }.into());
    }
    let listening = Note::Listening {
        address: spec.destination.to_string(),
        interface: setup.interface.clone(),
        engine: setup.engine.to_string(),
        mode: setup.mode.to_string(),
    };
    observer.note(listening.into());
}

/// What one worker has reported of its sources.
#[derive(Default)]
struct WorkerShare {
    /// In the order of the worker's intervals.
    tallies: Vec<Tally>,
    is_settled: bool,
    totals: Option<Totals>,
}

struct Listening<'a> {
    // Dropped before the ports that it uses.
    listener: Listener,
    ports: PortSet,
    spec: &'a ListenSpec,
    /// Of the interface that the stream comes by, once that is known.
    drops: Option<DropCounters>,
    shares: Vec<WorkerShare>,
    warnings: Vec<Notice>,
}

impl Listening<'_> {
    fn watch_port(&mut self, nic: &Nic) -> Result<()> {
        self.listener.setup.interface = nic.link.name.clone();
        self.listener.setup.driver = nic.driver.as_ref().map(|driver| driver.name.clone());
        self.drops = Some(DropCounters::start(nic)?);
        Ok(())
    }

    fn encapsulation(&self) -> Encapsulation {
        let vlan = self.drops.as_ref().is_some_and(|drops| drops.nic().vlan().is_some());
        Encapsulation { ipv6: self.spec.destination.is_ipv6(), vlan }
    }

    fn order_all(&self, order: impl Fn() -> Order) {
        self.listener.receivers.iter().for_each(|receiver| receiver.order(order()));
    }

    fn steer(&mut self) {
        self.ports.steer_nic_clocks();
        if let Some(nic_clock) = self.listener.nic.as_ref().and_then(|nic| self.ports.nic_clock(nic)) {
            self.order_all(|| Order::Steer(nic_clock));
        }
    }

    /// Returns when every worker has finished.
    fn follow(&mut self, observer: &mut dyn Observer) -> Result<Ending> {
        let (mut ending, mut next_steer) = (Ending::Completed, now());
        while self.shares.iter().any(|share| share.totals.is_none()) {
            thread::sleep(STEP);
            self.listener.check_alive()?;
            let time = now();
            if ending == Ending::Completed && observer.is_interrupted() {
                ending = Ending::Interrupted;
                self.order_all(|| Order::Close(time));
            }
            if time >= next_steer {
                next_steer = time + Steering::PERIOD_NS;
                self.steer();
            }
            for worker in 0..self.shares.len() {
                while let Ok(report) = self.listener.receivers[worker].reports.try_recv() {
                    self.take_in(worker, report, observer)?;
                }
            }
        }
        Ok(ending)
    }

    fn take_in(&mut self, worker: usize, report: Report, observer: &mut dyn Observer) -> Result<()> {
        match report {
            Report::Began { interface, nic_stamped } => {
                if nic_stamped {
                    self.listener.setup.timestamp = Some(Timestamp::Hardware);
                }
                if let Some(index) = interface.filter(|_| self.drops.is_none()) {
                    self.watch_port(&Nic::with_index(index)?)?;
                }
            }
            Report::Interval { mut intervals, origin, range } => {
                self.record_interval(worker, &mut intervals, origin, range, observer);
                self.listener.receivers[worker].order(Order::Spare(intervals));
            }
            Report::Settled => {
                self.shares[worker].is_settled = true;
                if self.shares.iter().all(|share| share.is_settled) {
                    self.listener.end()?;
                    self.order_all(|| Order::Finish(now()));
                }
            }
            Report::Finished(totals) => self.shares[worker].totals = Some(totals),
        }
        Ok(())
    }

    fn record_interval(
        &mut self,
        worker: usize,
        intervals: &mut [SourceInterval],
        origin: Mono,
        [start, end]: [Mono; 2],
        observer: &mut dyn Observer,
    ) {
        let encapsulation = self.encapsulation();
        let tallies = &mut self.shares[worker].tallies;
        tallies.resize_with(intervals.len(), Tally::default);
        for (interval, total) in intervals.iter_mut().zip(tallies) {
            let Some((address, first_arrival)) = interval.source else { continue };
            let incidents = interval.take_incidents(stream_clock().stamp(start));
            let losses = incidents.losses([start - origin, end - origin], self.spec.interval_ns);
            let tally = interval.take();
            // A source that joins in the middle of an interval has its own rate from then.
            let is_new = total.counts.accounted() == 0;
            let start_ns = if is_new { first_arrival - stream_clock().stamp(origin) } else { start - origin };
            total.add(&tally);
            let unnamed = FlowSpec::new(Direction::Forward, 0, Pattern::Max, self.spec.limit, FlowSettings::default());
            let flow = FlowSpec { name: address.to_string(), ..unnamed };
            let wire_bits = encapsulation.mean_wire_bits(interval.mean_payload_bytes());
            let interval = Interval::new(0, &flow, wire_bits, [start_ns, (end - origin).max(start_ns)], &tally);
            let utc_ns = Some(clock::wall() - (now() - origin) + start_ns);
            observer.record(Record::Interval(Box::new(Interval { losses, utc_ns, ..interval })));
        }
    }

    fn into_outcome(mut self, ending: Ending) -> Result<(ListenOutcome, Vec<Notice>)> {
        let (mut sources, mut ignored) = (Vec::new(), Ignored::default());
        let (mut delivered, mut unstamped, mut closed) = (0, 0, Mono::default());
        for WorkerShare { tallies, totals, .. } in std::mem::take(&mut self.shares) {
            let Some(totals) = totals else { continue };
            sources.extend(totals.accounts.into_iter().zip(tallies));
            ignored.add(totals.ignored);
            delivered += totals.delivered;
            unstamped += totals.unstamped;
            closed = closed.max(totals.closed);
        }
        sources.sort_by_key(|(_, tally)| tally.counts.first_arrival);

        let missed = self.listener.missed(delivered)?;
        let port = PortEvidence { has_other_xdp_program: missed.has_other_xdp_program, ..PortEvidence::default() };
        let mut drops = HostDrops { port, ..HostDrops::default() };
        drops.shared.receiver = missed.after_xdp + missed.at_socket;
        let (setup, encapsulation) = (self.listener.setup.clone(), self.encapsulation());
        let mut warnings = self.warnings;
        if let Some(counters) = &mut self.drops {
            let receiver = counters.add_received(delivered, &missed);
            drops.shared = SharedDrops { receiver, ..counters.receiving()? };
            let link_change = counters.link_change()?;
            drops.lost_link = matches!(link_change, Some(Warning::LinkWentDown { .. }));
            warnings.extend(link_change.map(Notice::from));
            if missed.discarded > 0 {
                warnings.push(Warning::ReceiverDiscarded { packets: missed.discarded.min(receiver) }.into());
            }
            let gaps_ns = sources.iter().filter_map(|(_, tally)| Some(tally.histograms.spacing_ns.as_ref()?.mean));
            let least_gap_ns = gaps_ns.reduce(f64::min).filter(|_| setup.timestamp != Some(Timestamp::Hardware));
            warnings
                .extend(least_gap_ns.and_then(|gap_ns| moderation_warning(counters.nic(), gap_ns)).map(Notice::from));
        }
        if let Some(source) = setup.timestamp.filter(|_| unstamped > 0) {
            warnings.push(Warning::UnstampedPackets { packets: unstamped, timestamp: source.to_string() }.into());
        }
        if missed.queues.is_some() && missed.at_socket > 0 {
            warnings.push(Warning::MissedByXdp { packets: missed.at_socket }.into());
        }
        drops.queues = missed.queues;
        let closed = stream_clock().stamp(closed);
        let outcome = ListenOutcome { setup, encapsulation, sources, ignored, drops, closed, ending };
        Ok((outcome, warnings))
    }
}
