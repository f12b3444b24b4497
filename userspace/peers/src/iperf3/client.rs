//! The client's side of the control connection.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;

use wirepace_core::findings::{Error, Note};
use wirepace_core::results::record::Record;
use wirepace_core::results::result::TrialResult;
use wirepace_core::time::{MILLISECOND, SECOND};
use wirepace_core::trial::{Direction, PathFacts, TcpSpec, TrialSpec};
use wirepace_core::trial::{PortRoute, RouteQuery};
use wirepace_core::{Failure, Result};
use wirepace_datapath::{Datapath, HostOptions, now, random};
use wirepace_engine::agent::Observation;
use wirepace_engine::coordinator::{FarHost, Observer, interrupted, rest};

use super::message::{Cookie, LARGEST_RESULTS_BYTES, Parameters, Results, StreamTotals, refusal, state};
use crate::control::{Control, broken};
use crate::peer::Destination;

const TOOL: &str = "iperf3 server";
const LONGEST_BUSY_NS: i64 = 60 * SECOND;
/// iperf3 closes its port between tests.
const LONGEST_RESTART_NS: i64 = 2 * SECOND;

/// One test's control connection. Dropping it before the test's end tells the server so.
pub(super) struct Test {
    pub control: Control,
    pub cookie: Cookie,
    is_over: bool,
}

/// A far end that runs `iperf3 -s`.
pub struct Client {
    pub(super) to: Destination,
    pub(super) address: SocketAddr,
    pub(super) datapath: Arc<Datapath>,
    pub(super) path: PathFacts,
    pub(super) trials: usize,
    interface: String,
    observation: Observation,
    /// The connection that found the path. Closing it unused would end a server that takes only one test.
    first: Option<Test>,
}

fn far_end(address: SocketAddr) -> String {
    format!("the {TOOL} at {address}")
}

impl Test {
    /// Waits for a server that is busy. `has_served` is whether it is known to have been there a moment ago.
    fn open(address: SocketAddr, to: &Destination, mut has_served: bool, observer: &mut dyn Observer) -> Result<Self> {
        let (began, mut last_heard, mut has_told) = (now(), now(), false);
        loop {
            let pause_ns = match Self::try_open(address, to, observer) {
                Ok(Some(test)) => return Ok(test),
                Ok(None) if now() - began >= LONGEST_BUSY_NS => {
                    return Err(Failure::of(Error::PeerBusy { far_end: far_end(address) }));
                }
                // A server that is winding our own last test up is no news.
                Ok(None) if has_served && !has_told && now() - began < LONGEST_RESTART_NS => 100 * MILLISECOND,
                Ok(None) => {
                    if !std::mem::replace(&mut has_told, true) {
                        let limit_ns = LONGEST_BUSY_NS;
                        observer.note(Note::WaitingForPeer { far_end: far_end(address), limit_ns }.into());
                    }
                    (has_served, last_heard) = (true, now());
                    SECOND
                }
                Err(_) if has_served && now() - last_heard < LONGEST_RESTART_NS => 100 * MILLISECOND,
                Err(why) => return Err(why),
            };
            rest(pause_ns, observer);
            if observer.is_interrupted() {
                return Err(interrupted());
            }
        }
    }

    /// `None` if the server is busy.
    fn try_open(address: SocketAddr, to: &Destination, observer: &dyn Observer) -> Result<Option<Self>> {
        let control = Control::dial(TOOL, address, to)?;
        let mut cookie = [0; size_of::<Cookie>()];
        crate::bytes::put(&mut cookie, 0, hex::encode(random::<18>()?).as_bytes());
        let mut test = Self { control, cookie, is_over: true };
        // A busy server may have answered and closed already.
        let _ = test.control.write(&cookie);
        match test.state(&|| observer.is_interrupted())? {
            state::PARAM_EXCHANGE => test.is_over = false,
            state::BUSY => return Ok(None),
            other => return Err(test.unexpected(other)),
        }
        Ok(Some(test))
    }

    pub fn broken(&self, error: &io::Error) -> Failure {
        broken(self.far_end(), error)
    }

    pub fn far_end(&self) -> String {
        far_end(self.control.peer)
    }

    fn state(&self, should_stop: &dyn Fn() -> bool) -> Result<u8> {
        self.control.message(should_stop).map(|[state]| state).map_err(|error| self.broken(&error))
    }

    fn unexpected(&self, state: u8) -> Failure {
        let why = match state {
            state::SERVER_ERROR => match self.control.message(&|| false) {
                Ok(number) => {
                    let why = refusal::words(u32::from_be_bytes(number));
                    return Failure::of(Error::PeerRefused { far_end: self.far_end(), why });
                }
                Err(error) => return self.broken(&error),
            },
            state::SERVER_TERMINATE => "it was stopped",
            _ => "its answer is not iperf3's",
        };
        self.broken(&io::Error::new(ErrorKind::InvalidData, why))
    }

    fn expect(&self, wanted: u8, should_stop: &dyn Fn() -> bool) -> Result<()> {
        let state = self.state(should_stop)?;
        if state == wanted { Ok(()) } else { Err(self.unexpected(state)) }
    }

    /// Returns when the server awaits the streams.
    pub fn propose(&self, parameters: &Parameters, observer: &dyn Observer) -> Result<()> {
        self.control.write_json(parameters).map_err(|error| self.broken(&error))?;
        self.expect(state::CREATE_STREAMS, &|| observer.is_interrupted())
    }

    pub fn await_start(&self, observer: &dyn Observer) -> Result<()> {
        let should_stop = || observer.is_interrupted();
        self.expect(state::TEST_START, &should_stop)?;
        self.expect(state::TEST_RUNNING, &should_stop)
    }

    /// A server has nothing good to say while a test runs.
    pub fn check_running(&self) -> Result<()> {
        if self.control.has_news() { Err(self.unexpected(self.state(&|| false)?)) } else { Ok(()) }
    }

    /// Ends the test, even after an interruption, and gives the server's results for ours.
    pub fn finish(&mut self, ours: &Results) -> Result<Results> {
        self.control.write(&[state::TEST_END]).map_err(|error| self.broken(&error))?;
        self.expect(state::EXCHANGE_RESULTS, &|| false)?;
        let theirs = self.control.write_json(ours).and_then(|()| self.control.read_json(LARGEST_RESULTS_BYTES));
        let theirs = theirs.map_err(|error| self.broken(&error))?;
        self.is_over = true;
        // The results are in, so the farewell can't fail the trial.
        let _ = self.expect(state::DISPLAY_RESULTS, &|| false);
        let _ = self.control.write(&[state::DONE]);
        Ok(theirs)
    }

    pub fn counts_disagree(&self) -> Failure {
        Failure::of(Error::PeerCountsDisagree { far_end: self.far_end() })
    }

    pub fn totals_of<'a>(&self, results: &'a Results, stream: usize) -> Result<&'a StreamTotals> {
        results.stream(stream).ok_or_else(|| self.counts_disagree())
    }
}

impl Drop for Test {
    fn drop(&mut self) {
        if !self.is_over {
            // The connection's end tells it too.
            let _ = self.control.write(&[state::CLIENT_TERMINATE]);
        }
    }
}

/// The parameters for streams in these directions, with whole seconds enough for `length_ns`.
pub(super) fn parameters(directions: &[Direction], length_ns: Option<i64>, traffic_class: u8) -> Result<Parameters> {
    let forward = directions.iter().take_while(|way| **way == Direction::Forward).count();
    let reverse = directions.len() - forward;
    let bidirectional = forward > 0 && reverse > 0;
    if directions[forward..].contains(&Direction::Forward) || bidirectional && forward != reverse {
        return Err(Failure::input("iperf3 takes as many streams in each direction, the forward ones first"));
    }
    Ok(Parameters {
        time: length_ns.map_or(0, |ns| ns.unsigned_abs().div_ceil(SECOND as u64).try_into().unwrap_or(0)),
        parallel: forward.max(reverse) as u32,
        reverse: forward == 0,
        bidirectional,
        traffic_class,
        ..Parameters::default()
    })
}

impl Client {
    pub fn reach(to: Destination, host: HostOptions, observer: &mut dyn Observer) -> Result<Self> {
        let datapath = Datapath::new(host)?;
        let test = to.try_each(|address| Test::open(address, &to, false, observer))?;
        let (address, path) = (test.control.peer, test.control.path()?);
        let link = test.control.link()?;
        to.check_link(&link, address)?;
        let observation = Observation::default();
        Ok(Self { to, address, datapath, path, trials: 0, interface: link.name, observation, first: Some(test) })
    }

    pub(super) fn next_test(&mut self, observer: &mut dyn Observer) -> Result<Test> {
        match self.first.take().filter(|test| !test.control.has_news()) {
            Some(test) => Ok(test),
            None => Test::open(self.address, &self.to, true, observer),
        }
    }

    /// Adds this host's facts and counters to a trial's result.
    fn observed(&mut self, run: impl FnOnce(&mut Self) -> Result<TrialResult>) -> Result<TrialResult> {
        self.observation.begin(&self.interface)?;
        let mut result = run(self)?;
        result.hosts.near = self.observation.end();
        Ok(result)
    }

    fn publish(&mut self, result: TrialResult, observer: &mut dyn Observer) -> TrialResult {
        observer.record(Record::Result { trial: self.trials, result: result.clone() });
        self.trials += 1;
        result
    }
}

impl FarHost for Client {
    /// It is taken to be the same both ways.
    fn path(&mut self, _: Direction, _: &mut dyn Observer) -> Result<PathFacts> {
        Ok(self.path.clone())
    }

    /// Its flows must be alike but for their direction.
    fn run(&mut self, spec: &TrialSpec, observer: &mut dyn Observer) -> Result<TrialResult> {
        let result = self.observed(|client| client.udp_trial(spec, observer))?;
        Ok(self.publish(result, observer))
    }

    fn run_tcp(&mut self, spec: &TcpSpec, observer: &mut dyn Observer) -> Result<TrialResult> {
        let result = self.observed(|client| client.tcp_trial(spec, observer))?;
        Ok(self.publish(result, observer))
    }

    fn trace_routes(&mut self, _: &RouteQuery, _: &mut dyn Observer) -> Result<Vec<PortRoute>> {
        Err(unsupported("a trace of the route"))
    }

    fn check(&self, trial: &TrialResult) -> Result<()> {
        trial.failure().map_or(Ok(()), Err)
    }

    /// Each test has a connection of its own.
    fn recover(&mut self, _: &mut dyn Observer) -> bool {
        true
    }
}

pub(super) fn unsupported(what: &str) -> Failure {
    Failure::input(format!("an iperf3 server has no means for {what}"))
        .hint("run `wirepace serve` at the far end and leave out --protocol")
}
