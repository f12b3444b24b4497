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

use crate::peer::{Echo, Peer, doubt_far_end};
use crate::timing::approach;

/// The next request goes only once the last one's wait is over, so every gap is overdue as soon as it is seen.
const NO_MORE_WAIT_NS: i64 = i64::MIN;
const INTERVAL_NS: i64 = SECOND;

struct RoundTrips {
    flow: FlowAccumulator,
    meter: Meter,
    start: Mono,
    reported_ns: i64,
    /// Replies whose own timestamps can't be right.
    mistimed: u64,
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
        spec.validate()?;
        let sender = self.setup(Mode::Plain);
        let receiver = EndSetup { timestamp: Some(Timestamp::Kernel), ..sender.clone() };
        self.announce(spec, sender.clone(), Some(receiver.clone()), observer);
        let mut flow = FlowAccumulator::new(spec.clone(), self.encapsulation());
        (flow.sender, flow.receiver) = (Some(sender), Some(receiver));
        let meter = Meter::new(NO_MORE_WAIT_NS, gaps_for(0.0, 0));
        let mut trial = RoundTrips { flow, meter, start: now(), reported_ns: 0, mistimed: 0 };

        let ending = match self.exchange(&mut trial, wait_ns, observer) {
            Ok(()) if observer.is_interrupted() => Ending::Interrupted,
            Ok(()) => Ending::Completed,
            Err(why) if trial.meter.next_sequence() == 0 => return Err(why),
            Err(why) => Ending::broken_by(&why),
        };
        trial.meter.finish(trial.flow.sent.packets, &mut ());
        trial.report(self.trials, observer);

        let RoundTrips { mut flow, mistimed, .. } = trial;
        let histograms = Box::new(flow.tally.histograms.clone());
        observer.record(Record::Histograms { trial: self.trials, flow: spec.name.clone(), histograms });
        let basis = ClockBasis::new(ClockSource::Shared, None);
        flow.drained = Some(Drained::new(0, basis));
        let mut result = TrialAccumulator::new(vec![flow], ending).result();
        if mistimed > 0 {
            result.add_notice(Warning::ImpossibleTimestamps { round_trips: mistimed });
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
                    return Some((answer.held_ns.unwrap_or(0), arrived, packet.len()));
                }
                trial.take_stray(age, arrived);
                None
            })?;
            match reply {
                Some((_, _, bytes)) if bytes != reply_bytes as usize => return Err(self.wrong_size(reply_bytes, bytes)),
                Some((held_ns, arrived, _)) => {
                    let is_possible = (0..=arrived - sent).contains(&held_ns);
                    trial.mistimed += u64::from(!is_possible);
                    trial.record(number, if is_possible { sent + held_ns } else { sent }, arrived);
                }
                // Its wait was cut short, so it is neither received nor lost.
                None if observer.is_interrupted() && trial.meter.next_sequence() <= number => {
                    trial.flow.sent.packets = number;
                }
                None => {}
            }
            if now() - trial.start - trial.reported_ns >= INTERVAL_NS {
                trial.report(self.trials, observer);
            }
            while now() - sent < E::LEAST_GAP_NS {
                approach(sent + E::LEAST_GAP_NS);
            }
        }
        Ok(())
    }
}
