//! A TCP trial, from opening its streams to its result.

use std::collections::VecDeque;

use wirepace_core::findings::Error;
use wirepace_core::results::record::Record;
use wirepace_core::results::result::TrialResult;
use wirepace_core::results::tcp::{self, Sample, Stream};
use wirepace_core::results::tcp_stream::TcpInterval;
use wirepace_core::results::verdict::Ending;
use wirepace_core::time::{Mono, utc_of_ns};
use wirepace_core::trial::TcpSpec;
use wirepace_core::{Failure, Result};
use wirepace_sys::clock;

use super::agents::Agents;
use super::delay_probes::DelayProbes;
use super::links::End;
use super::observer::Observer;
use crate::control::Patience;
use crate::control::message::{Event, Request};
use wirepace_datapath::random;

/// One stream's samples that have yet to be paired.
#[derive(Clone, Default)]
struct Pending {
    sent: VecDeque<Sample>,
    received: VecDeque<Sample>,
    sender_has_finished: bool,
    receiver_has_finished: bool,
}

impl Pending {
    fn add(&mut self, sample: Sample, is_senders: bool) {
        if is_senders {
            self.sender_has_finished |= sample.is_last;
            self.sent.push_back(sample);
        } else {
            self.receiver_has_finished |= sample.is_last;
            self.received.push_back(sample);
        }
    }

    /// The receiver's next sample, with the sender's of the same interval. The last is paired with the sender's last.
    fn take_pair(&mut self) -> Option<(Option<Sample>, Sample)> {
        let is_last = self.received.front()?.is_last;
        if !self.sender_has_finished && (is_last || self.sent.is_empty()) {
            return None;
        }
        let sent = if is_last { self.sent.pop_back() } else { self.sent.pop_front() };
        Some((sent, self.received.pop_front()?))
    }

    fn is_finished(&self) -> bool {
        self.sender_has_finished && self.receiver_has_finished
    }
}

pub(super) fn open(agents: &mut Agents, spec: &TcpSpec, observer: &mut dyn Observer) -> Result<()> {
    let tickets = spec.directions.iter().map(|_| random()).collect::<Result<_>>()?;
    let request = Request::OpenStreams { spec: spec.clone(), tickets };
    let done = |event| matches!(event, Event::Done).then_some(());
    agents.send(End::Far, request.clone())?;
    agents.reply(End::Far, observer, done)?;
    agents.send(End::Near, request)?;
    agents.replies(observer, done).map(drop)
}

pub fn run(
    agents: &mut Agents,
    trial: usize,
    spec: &TcpSpec,
    mut probes: DelayProbes,
    observer: &mut dyn Observer,
) -> Result<TrialResult> {
    open(agents, spec, observer)?;
    let started_ns = clock::wall();
    observer.record(Record::TcpStart { trial, utc: utc_of_ns(started_ns), spec: spec.clone() });
    agents.set_patience(Patience::Usual);
    agents.send_both(Request::Start)?;
    probes.begin_load(agents, spec)?;

    let (mut streams, mut pending) =
        (vec![Stream::default(); spec.directions.len()], vec![Pending::default(); spec.directions.len()]);
    let mut ending = Ending::Completed;
    while !matches!(ending, Ending::Failed(_)) && !pending.iter().all(Pending::is_finished) {
        let mut stopping = observer.is_interrupted();
        match agents.next(Mono::NEVER, observer) {
            Some((end, Event::StreamSample { stream, sample })) if stream < pending.len() => {
                pending[stream].add(sample, end == End::sending(spec.directions[stream]));
                while let Some((sent, received)) = pending[stream].take_pair() {
                    let interval = streams[stream].advance(trial, spec.stream_name(stream), sent, received);
                    let utc_ns = Some(started_ns.saturating_add(interval.start_ns));
                    observer.record(Record::TcpInterval(TcpInterval { utc_ns, ..interval }));
                }
            }
            Some((end, Event::Stopping)) => {
                agents.fail(end, Failure::of(Error::ServerStopped {}));
                stopping = true;
            }
            Some((end, Event::Error(failure) | Event::Aborted(failure))) => {
                ending = Ending::broken_by(&agents.fail(end, failure))
            }
            _ => {}
        }
        if stopping && ending == Ending::Completed {
            ending = Ending::Interrupted;
            // An end that has gone shows at the next read.
            let _ = agents.send_both(Request::Stop);
        }
    }
    if !matches!(ending, Ending::Failed(_)) {
        probes.end_load(agents, observer);
    }
    agents.set_patience(agents.patience);
    agents.cancel(observer);
    let mut result = tcp::result(spec, &streams, ending, agents.slower_port_bps());
    result.loaded_delay = probes.finish(agents, observer).map(Box::new);
    agents.complete(&mut result);
    observer.record(Record::Result { trial, result: result.clone() });
    Ok(result)
}
