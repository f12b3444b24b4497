//! A trial of round trips to a peer, one at a time.

use wirepace_core::Result;
use wirepace_core::findings::Warning;
use wirepace_core::measure::clock::ClockSource;
use wirepace_core::measure::meter::{Meter, Packet, gaps_for};
use wirepace_core::results::accumulator::FlowAccumulator;
use wirepace_core::results::outcome::Drained;
use wirepace_core::results::record::{Interval, Record};
use wirepace_core::results::result::{ClockBasis, EndSetup, TrialResult};
use wirepace_core::results::trial::TrialAccumulator;
use wirepace_core::results::verdict::Ending;
use wirepace_core::time::{ClockMap, Mono, SECOND};
use wirepace_core::trial::{FlowSpec, Limit, Mode, Timestamp};
use wirepace_engine::coordinator::Observer;
use wirepace_engine::now;
use wirepace_sys::clock;

use crate::directions::{Reflection, Splitter};
use crate::peer::{Answer, Echo, Peer, doubt_far_end};
use crate::timing::approach;

/// The next request goes only once the last one's wait is over, so every gap is overdue as soon as it is seen.
const NO_MORE_WAIT_NS: i64 = i64::MIN;
const INTERVAL_NS: i64 = SECOND;

pub(crate) struct RoundTrips {
    pub flow: FlowAccumulator,
    pub meter: Meter,
    pub start: Mono,
    reported_ns: i64,
    /// Replies whose own timestamps can't be right.
    mistimed: u64,
    splitter: Splitter,
}

impl RoundTrips {
    fn report(&mut self, number: usize, observer: &mut dyn Observer) {
        let (tally, end_ns) = (self.meter.swap(Box::default()).take(), now() - self.start);
        let span = [std::mem::replace(&mut self.reported_ns, end_ns), end_ns];
        let interval = Interval::new(number, &self.flow.spec, self.flow.wire_bits(), span, &tally);
        self.flow.tally.add(&tally);
        let utc_ns = Some(clock::wall() - (now() - self.start) + span[0]);
        observer.record(Record::Interval(Box::new(Interval { utc_ns, ..interval })));
    }

    pub fn report_if_due(&mut self, number: usize, observer: &mut dyn Observer) {
        if now() - self.start - self.reported_ns >= INTERVAL_NS {
            self.report(number, observer);
        }
    }

    /// Takes the reply to the trial's request with this `number`.
    pub fn take_reply(&mut self, number: u64, answer: Answer, sent: Mono, arrived: Mono) {
        let held_ns = answer.held_ns.unwrap_or(0);
        let is_possible = (0..=arrived - sent).contains(&held_ns);
        self.mistimed += u64::from(!is_possible);
        self.record(number, if is_possible { sent + held_ns } else { sent }, arrived);
        if let Some((reflector_sequence, far_ns)) = answer.reflected {
            let near_ns = [sent.0, arrived.0];
            self.splitter.add(Reflection { sequence: answer.sequence, reflector_sequence, near_ns, far_ns });
        }
    }

    fn is_over(&self) -> bool {
        match self.flow.spec.limit {
            Limit::Count(count) => self.flow.sent.packets >= count,
            Limit::TimeNs(ns) => self.flow.sent.packets > 0 && now() - self.start >= ns,
        }
    }

    /// Takes the reply to a request that was `age` before the latest.
    fn take_stray(&mut self, age: u32, arrived: Mono) {
        let latest = self.flow.sent.packets - 1;
        // Otherwise it belongs to an earlier trial, or to the path check.
        if let Some(sequence) = latest.checked_sub(age.into()) {
            if sequence >= self.meter.next_sequence() {
                self.meter.finish(sequence + 1, &mut ());
            }
            self.record(sequence, arrived, arrived);
            self.splitter.add_stray();
        }
    }

    fn record(&mut self, sequence: u64, sent: Mono, arrived: Mono) {
        let [sent, arrived] = [sent, arrived].map(|time| ClockMap::IDENTITY.stamp(time));
        let packet = Packet { sequence, sent, arrived, intact: true, marks: None };
        self.meter.record(&packet, &mut ());
    }
}

impl<E: Echo> Peer<E> {
    /// `wait_ns` is how long each request's reply is awaited.
    pub fn round_trips(&mut self, spec: &FlowSpec, wait_ns: i64, observer: &mut dyn Observer) -> Result<TrialResult> {
        let mut trial = self.begin_round_trips(spec, Meter::new(NO_MORE_WAIT_NS, gaps_for(0.0, 0)), observer)?;
        let outcome = self.exchange(&mut trial, wait_ns, observer);
        self.end_round_trips(trial, outcome, 0, observer)
    }

    pub(crate) fn begin_round_trips(
        &self,
        spec: &FlowSpec,
        meter: Meter,
        observer: &mut dyn Observer,
    ) -> Result<RoundTrips> {
        spec.validate()?;
        let sender = self.setup(Mode::Plain);
        let receiver = EndSetup { timestamp: Some(Timestamp::Kernel), ..sender.clone() };
        self.announce(spec, sender.clone(), Some(receiver.clone()), observer);
        let mut flow = FlowAccumulator::new(spec.clone(), self.encapsulation());
        (flow.sender, flow.receiver) = (Some(sender), Some(receiver));
        Ok(RoundTrips { flow, meter, start: now(), reported_ns: 0, mistimed: 0, splitter: Splitter::default() })
    }

    /// `dropped` is the replies that this host had no room for.
    pub(crate) fn end_round_trips(
        &mut self,
        mut trial: RoundTrips,
        outcome: Result<()>,
        dropped: u64,
        observer: &mut dyn Observer,
    ) -> Result<TrialResult> {
        let ending = match outcome {
            Ok(()) if observer.is_interrupted() => Ending::Interrupted,
            Ok(()) => Ending::Completed,
            Err(why) if trial.meter.next_sequence() == 0 => return Err(why),
            Err(why) => Ending::broken_by(&why),
        };
        trial.meter.finish(trial.flow.sent.packets, &mut ());
        trial.report(self.trials, observer);

        let RoundTrips { mut flow, mistimed, splitter, .. } = trial;
        let reply_bytes = flow.spec.reply_bytes.unwrap_or(flow.spec.payload_bytes);
        let histograms = Box::new(flow.tally.histograms.clone());
        observer.record(Record::Histograms { trial: self.trials, flow: flow.spec.name.clone(), histograms });
        let basis = ClockBasis::new(ClockSource::Shared, None);
        flow.drained = Some(Drained::new(dropped, basis));
        let mut result = TrialAccumulator::new(vec![flow], ending).result();
        if mistimed > 0 {
            result.add_notice(Warning::ImpossibleTimestamps { round_trips: mistimed });
        }
        if let Some(flow) = result.flows.first_mut() {
            (flow.reply_bytes, flow.directions) = (Some(reply_bytes), splitter.finish().map(Box::new));
        }
        doubt_far_end(&mut result);
        Ok(self.publish(result, observer))
    }

    fn exchange(&mut self, trial: &mut RoundTrips, wait_ns: i64, observer: &mut dyn Observer) -> Result<()> {
        let spec = &trial.flow.spec;
        let reply_bytes = spec.reply_bytes.unwrap_or(spec.payload_bytes);
        let mut request = vec![0; spec.payload_bytes as usize];
        while !trial.is_over() && !observer.is_interrupted() {
            let (sequence, number, sent) = (self.next_sequence, trial.flow.sent.packets, now());
            self.next_sequence = sequence.wrapping_add(1);
            self.echo.write_request(&mut request, sequence, reply_bytes, self.clock.stamp(sent));
            let has_left = self.send(&request)?;
            let totals = &mut trial.flow.sent;
            totals.packets = number + 1;
            totals.span_ns = sent - trial.start;
            totals.dropped += u64::from(!has_left);

            let deadline = sent + wait_ns;
            let reply = self.receive(deadline, observer, |echo, packet, arrived| {
                let answer = echo.parse_reply(packet)?;
                let age = sequence.wrapping_sub(answer.sequence);
                if age == 0 && arrived <= deadline {
                    return Some((answer, arrived, packet.len()));
                }
                trial.take_stray(age, arrived);
                None
            })?;
            match reply {
                Some((_, _, bytes)) if bytes != reply_bytes as usize => return Err(self.wrong_size(reply_bytes, bytes)),
                Some((answer, arrived, _)) => trial.take_reply(number, answer, sent, arrived),
                // Its wait was cut short, so it is neither received nor lost.
                None if observer.is_interrupted() && trial.meter.next_sequence() <= number => {
                    trial.flow.sent.packets = number;
                }
                None => {}
            }
            trial.report_if_due(self.trials, observer);
            while now() - sent < E::LEAST_GAP_NS {
                approach(sent + E::LEAST_GAP_NS);
            }
        }
        Ok(())
    }
}
