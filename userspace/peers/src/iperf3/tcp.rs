//! A TCP trial against an iperf3 server. This end of each stream is the same as an agent's.

use std::io::Write;
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use socket2::Socket;
use wirepace_core::findings::{Error, Reason};
use wirepace_core::results::record::Record;
use wirepace_core::results::result::TrialResult;
use wirepace_core::results::tcp::{self, Sample};
use wirepace_core::results::tcp_stream::{TcpInterval, TcpLimit};
use wirepace_core::results::verdict::{Ending, Judgement, Verdict};
use wirepace_core::time::utc_of_ns;
use wirepace_core::trial::{Direction, TcpSpec};
use wirepace_core::{Context, Failure, Result};
use wirepace_datapath::{Nic, duration};
use wirepace_engine::agent::configure_stream;
use wirepace_engine::agent::transfer::{self, Flags, Stream};
use wirepace_engine::coordinator::Observer;
use wirepace_sys::clock;

use super::client::{Client, Test, parameters};
use super::message::{Parameters, Results, StreamTotals};
use crate::control::{PATIENCE_NS, tcp_socket};

const BLOCK_BYTES: f64 = 131_072.0;
/// A paced server writes whole blocks, so they are kept to this share of a second's bytes, or one segment.
const PACED_BLOCK_SHARE: f64 = 0.002;
const BUSY_PERCENT: f64 = 90.0;

/// One stream's samples so far.
#[derive(Clone, Default)]
struct Progress {
    stream: tcp::Stream,
    /// This end's.
    latest: Sample,
}

fn tcp_parameters(spec: &TcpSpec) -> Result<Parameters> {
    let bytes_per_second = spec.paced_bytes_per_second();
    // A shorter block would make short segments, which pass a hop that drops an application's.
    let segment_bytes = spec.short_segment_bytes().map_or(spec.full_data_bytes(), f64::from);
    let paced_block_bytes = |rate: f64| (rate * PACED_BLOCK_SHARE).max(segment_bytes).min(BLOCK_BYTES);
    let base = parameters(&spec.directions, Some(spec.duration_ns), spec.dscp << 2)?;
    Ok(Parameters {
        tcp: true,
        len: bytes_per_second.map_or(BLOCK_BYTES, paced_block_bytes) as u32,
        bandwidth: bytes_per_second.map_or(0, |rate| (rate * 8.0) as u64),
        pacing_timer: 1000,
        window: spec.window_bytes.unwrap_or(0),
        congestion: spec.congestion.clone().filter(|_| spec.directions.contains(&Direction::Reverse)),
        ..base
    })
}

/// What the far kernel has acknowledged stands in for the far end's samples, which come only as totals.
fn acknowledged(socket: &Socket, test: &Test, sent: &Sample) -> Sample {
    // The SYN counts as one.
    let overhead = test.cookie.len() as u64 + 1;
    let bytes = wirepace_sys::tcp::info(socket).map_or(0, |info| info.acknowledged_bytes.saturating_sub(overhead));
    Sample { bytes, elapsed_ns: sent.elapsed_ns, ..Sample::default() }
}

fn own_results(spec: &TcpSpec, progress: &[Progress]) -> Results {
    let totals = |(index, Progress { latest, .. }): (usize, &Progress)| StreamTotals {
        bytes: latest.bytes as f64,
        retransmits: latest.info.as_ref().map_or(-1.0, |info| info.retransmits as f64),
        end_time: latest.elapsed_ns as f64 / 1e9,
        ..StreamTotals::of_stream(index)
    };
    let sender_has_retransmits = if spec.directions.contains(&Direction::Forward) { 1.0 } else { -1.0 };
    Results { sender_has_retransmits, streams: progress.iter().enumerate().map(totals).collect(), ..Results::default() }
}

/// Reverse goodput is measured here, but only the server can confirm its congestion control.
fn needs_servers_results(spec: &TcpSpec) -> bool {
    spec.directions.contains(&Direction::Forward) || spec.congestion.is_some()
}

/// Takes out what only an agent at the far end could have measured, and puts in what the server told.
fn complete(result: &mut TrialResult, theirs: Option<&Results>) {
    let mut busy_share = None;
    for (index, stream) in result.streams.iter_mut().enumerate() {
        if stream.direction == Direction::Forward {
            stream.receiver_cpu_percent = None;
            continue;
        }
        let totals =
            theirs.filter(|theirs| theirs.sender_has_retransmits == 1.0).and_then(|theirs| theirs.stream(index));
        stream.retransmits =
            totals.filter(|totals| (0.0..1e15).contains(&totals.retransmits)).map(|totals| totals.retransmits as u64);
        let is_a_name = |name: &String| name.len() < 16 && name.bytes().all(|byte| byte.is_ascii_graphic());
        stream.congestion = theirs.and_then(|theirs| theirs.congestion_used.clone()).filter(is_a_name);
        if let Some(percent) = stream.receiver_cpu_percent.filter(|percent| *percent > BUSY_PERCENT) {
            let reason = Reason::ReceiverCpuBusy { share: *busy_share.insert(percent / 100.0) };
            (stream.reason, stream.reason_code) = (reason.to_string(), Some(reason.code().into()));
            stream.limited_by = TcpLimit::ReceiverCpu;
        }
    }
    let kept_up = Reason::NearEndKeptUp {};
    if result.reason_code.as_deref() == Some(kept_up.code()) {
        result.set_judgement(match busy_share {
            Some(share) => Judgement::new(Verdict::ReceiverLimited, Reason::ReceiverCpuBusy { share }),
            None => Judgement::new(Verdict::Valid, kept_up),
        });
    }
}

impl Client {
    pub(super) fn tcp_trial(&mut self, spec: &TcpSpec, observer: &mut dyn Observer) -> Result<TrialResult> {
        spec.validate()?;
        let (parameters, mut test) = (tcp_parameters(spec)?, self.next_test(observer)?);
        let nic = Nic::with_index(test.control.link()?.index)?;
        // TCP is the kernel's, so it gets the kernel's whole receive path.
        self.datapath.stand_aside(&nic, &|_| {});
        test.propose(&parameters, observer)?;
        let streams = self.open_streams(&test, spec, &nic)?;
        test.await_start(observer)?;

        let (mut progress, flags) = (vec![Progress::default(); streams.len()], Flags::default());
        let outcome = thread::scope(|scope| {
            let (give, samples) = mpsc::channel();
            for stream in &streams {
                let (give, flags) = (give.clone(), &flags);
                scope.spawn(move || {
                    // Nobody listens once the trial is over.
                    let report = |sample| drop(give.send(Ok((stream, sample))));
                    let action = format!("keep stream {} going", spec.stream_name(stream.number));
                    if let Err(why) = transfer::run(stream, spec, flags, report).cannot(action) {
                        drop(give.send(Err(why)));
                    }
                });
            }
            let followed = self.follow(&test, spec, (&samples, &flags), &mut progress, observer);
            let outcome = followed.and_then(|()| match test.finish(&own_results(spec, &progress)) {
                // A server that is stuck in a write to a stalled stream answers nothing.
                Err(_) if !needs_servers_results(spec) => Ok(None),
                finished => finished.map(Some),
            });
            flags.close.store(true, Ordering::Relaxed);
            outcome
        });
        let outcome = outcome
            .and_then(|theirs| theirs.map(|theirs| self.take_totals(&test, spec, theirs, &mut progress)).transpose());
        let ending = match &outcome {
            Ok(_) if flags.stop.load(Ordering::Relaxed) => Ending::Interrupted,
            Ok(_) => Ending::Completed,
            Err(why) => Ending::broken_by(why),
        };
        let streams: Vec<_> = progress.into_iter().map(|progress| progress.stream).collect();
        let mut result = tcp::result(spec, &streams, ending, nic.real_speed_bps());
        complete(&mut result, outcome.ok().flatten().as_ref());
        Ok(result)
    }

    fn open_streams(&self, test: &Test, spec: &TcpSpec, nic: &Nic) -> Result<Vec<Stream>> {
        let (cpus, action) = (self.datapath.cpus_for(nic)?, format!("open a TCP stream to {}", self.address));
        let open = |(number, direction): (usize, &Direction)| {
            let (mut socket, sends) =
                (tcp_socket(self.address, &self.to).cannot(&action)?, *direction == Direction::Forward);
            configure_stream(&socket, spec, sends)?;
            socket.connect_timeout(&self.address.into(), duration(PATIENCE_NS)).cannot(&action)?;
            socket.write_all(&test.cookie).cannot(&action)?;
            let shaped_link = nic.shaper().filter(|_| sends).map(|(link, _)| link.index);
            Ok(Stream { number, socket, sends, cpu: cpus[number % cpus.len()], port: nic.port.clone(), shaped_link })
        };
        spec.directions.iter().enumerate().map(open).collect()
    }

    /// Returns when every stream has given its last sample.
    fn follow(
        &self,
        test: &Test,
        spec: &TcpSpec,
        (samples, flags): (&mpsc::Receiver<Result<(&Stream, Sample)>>, &Flags),
        progress: &mut [Progress],
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let started_ns = clock::wall();
        observer.record(Record::TcpStart { trial: self.trials, utc: utc_of_ns(started_ns), spec: spec.clone() });
        while !progress.iter().all(|stream| stream.latest.is_last) {
            let next = samples.recv_timeout(Duration::from_millis(20));
            test.check_running()?;
            flags.stop.store(observer.is_interrupted(), Ordering::Relaxed);
            let Some((stream, sample)) = next.ok().transpose()? else { continue };
            let (sent, received) = if stream.sends {
                (Some(sample.clone()), acknowledged(&stream.socket, test, &sample))
            } else {
                (None, sample.clone())
            };
            let own = &mut progress[stream.number];
            own.latest = sample;
            let interval = own.stream.advance(self.trials, spec.stream_name(stream.number), sent, received);
            let utc_ns = Some(started_ns.saturating_add(interval.start_ns));
            observer.record(Record::TcpInterval(TcpInterval { utc_ns, ..interval }));
        }
        Ok(())
    }

    /// A proxy acknowledges what it has yet to deliver, so a forward stream's total is the server's own.
    fn take_totals(&self, test: &Test, spec: &TcpSpec, theirs: Results, progress: &mut [Progress]) -> Result<Results> {
        for (index, (own, direction)) in progress.iter_mut().zip(&spec.directions).enumerate() {
            let totals = test.totals_of(&theirs, index)?;
            if *direction == Direction::Forward {
                // The oldest servers give no times.
                let told_ns = Some(((totals.end_time - totals.start_time) * 1e9) as i64).filter(|ns| *ns > 0);
                let elapsed_ns = told_ns.unwrap_or(own.latest.elapsed_ns);
                let received = Sample { bytes: totals.bytes as u64, elapsed_ns, is_last: true, ..Sample::default() };
                own.stream.advance(self.trials, String::new(), None, received);
            } else if spec.congestion.is_some()
                && theirs.congestion_used.is_some()
                && theirs.congestion_used != spec.congestion
            {
                let why = "it sent with another congestion control than --congestion's".into();
                return Err(Failure::of(Error::PeerRefused { far_end: test.far_end(), why }));
            }
        }
        Ok(theirs)
    }
}
