//! A TCP trial, from opening its streams to its result.

use std::collections::VecDeque;
use std::time::SystemTime;

use wirepace_core::results::record::Record;
use wirepace_core::results::result::TrialResult;
use wirepace_core::results::tcp::{self, Sample, Stream};
use wirepace_core::results::verdict::Ending;
use wirepace_core::time::{Mono, utc};
use wirepace_core::trial::TcpSpec;
use wirepace_core::{Failure, Result};

use super::Observer;
use super::ends::{End, Ends};
use crate::control::Patience;
use crate::control::message::{Event, Request};
use crate::random;

/// One stream's samples that have yet to be paired: the sender's, then the receiver's.
#[derive(Clone, Default)]
struct Pending {
    samples: [VecDeque<Sample>; 2],
    finished: [bool; 2],
}

fn open(ends: &mut Ends, spec: &TcpSpec, observer: &mut dyn Observer) -> Result<()> {
    let tickets = spec.directions.iter().map(|_| random()).collect::<Result<_>>()?;
    let request = Request::OpenStreams { spec: spec.clone(), tickets };
    let done = |event| matches!(event, Event::Done).then_some(());
    ends.send(End::Far, request.clone())?;
    ends.reply(End::Far, observer, done)?;
    ends.send(End::Near, request)?;
    ends.replies(observer, done).map(drop)
}

pub fn run(ends: &mut Ends, trial: usize, spec: &TcpSpec, observer: &mut dyn Observer) -> Result<TrialResult> {
    open(ends, spec, observer)?;
    observer.record(Record::TcpStart { trial, utc: utc(SystemTime::now()), spec: spec.clone() });
    ends.set_patience(Patience::Usual);
    ends.send_both(Request::Start)?;

    let (mut streams, mut pending) =
        (vec![Stream::default(); spec.directions.len()], vec![Pending::default(); spec.directions.len()]);
    let mut ending = Ending::Completed;
    while !matches!(ending, Ending::Failed(_)) && pending.iter().any(|stream| stream.finished != [true; 2]) {
        let mut stopping = observer.is_interrupted();
        match ends.next(Mono::NEVER, observer) {
            Some((end, Event::StreamSample { stream, sample })) if stream < pending.len() => {
                let (Pending { samples, finished }, role) =
                    (&mut pending[stream], usize::from(end != End::sending(spec.directions[stream])));
                finished[role] |= sample.is_last;
                samples[role].push_back(sample);
                while let Some(received) =
                    (finished[0] || !samples[0].is_empty()).then(|| samples[1].pop_front()).flatten()
                {
                    // The last interval takes the sender's last word.
                    if received.is_last && !finished[0] {
                        samples[1].push_front(received);
                        break;
                    }
                    let sent = if received.is_last { samples[0].pop_back() } else { samples[0].pop_front() };
                    observer.record(Record::TcpInterval(streams[stream].advance(
                        trial,
                        spec.stream_name(stream),
                        sent,
                        received,
                    )));
                }
            }
            Some((end, Event::Stopping)) => {
                ends.fail(end, Failure::new("the server was stopped"));
                stopping = true;
            }
            Some((end, Event::Error(failure) | Event::Aborted(failure))) => {
                ending = Ending::broken_by(&ends.fail(end, failure))
            }
            _ => {}
        }
        if stopping && ending == Ending::Completed {
            ending = Ending::Interrupted;
            // An end that has gone shows at the next read.
            let _ = ends.send_both(Request::Stop);
        }
    }
    ends.set_patience(ends.patience);
    ends.cancel(observer);
    let (warnings, hosts) = (std::mem::take(&mut ends.warnings), std::mem::take(&mut ends.hosts));
    let result = TrialResult { hosts, ..tcp::result(spec, &streams, ending, warnings) };
    observer.record(Record::Result { trial, result: result.clone() });
    Ok(result)
}
