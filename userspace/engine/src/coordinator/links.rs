//! The control links to the two agents, and the clock that waits on them are timed by.

use std::io::ErrorKind;
use std::time::Duration;

use crossbeam_channel::{Receiver, TryRecvError, select};
use wirepace_core::findings::Error;
use wirepace_core::time::{MILLISECOND, Mono};
use wirepace_core::trial::Direction;
use wirepace_core::{Failure, Result};
use wirepace_datapath::{duration, spawn};
use wirepace_sys::clock;

use super::remote::Remote;
use crate::control::channel::{self, Channel};
use crate::control::message::{Event, Request};
use crate::control::{AgentLink, Patience};
use crate::source::Source;

/// TCP would retry at ever longer gaps, so a dial is given up soon and made afresh.
const DIAL_TIME: Duration = Duration::from_millis(1500);
const LEAST_DIAL_PERIOD_NS: i64 = 500 * MILLISECOND;
/// So that the user's wish to stop is noticed.
const LONGEST_WAIT_NS: i64 = 50 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Near = 0,
    Far = 1,
}

impl End {
    pub const BOTH: [Self; 2] = [Self::Near, Self::Far];

    pub fn sending(direction: Direction) -> Self {
        if direction == Direction::Forward { Self::Near } else { Self::Far }
    }

    pub fn other(self) -> Self {
        if self == Self::Near { Self::Far } else { Self::Near }
    }
}

pub enum Redial {
    Pending,
    Connected,
    /// Its code is `connection-lost` if nothing answered, as when the path is down.
    Failed(Failure),
}

/// All that a coordinator knows of the world. Tests give it agents on virtual time.
pub trait Links: Send {
    fn now(&self) -> Mono;
    /// In nanoseconds since 1970.
    fn wall_ns(&self) -> i64;
    fn is_open(&self, end: End) -> bool;
    /// A link that has closed shows when it is next read.
    fn send(&mut self, end: End, request: Request);
    /// `None` is no event within a moment, or by `until`. A link's last event is `Aborted`.
    fn receive(&mut self, until: Mono) -> Option<(End, Event)>;
    fn set_patience(&mut self, patience: Patience);
    /// Whether the link has closed, and its agent is one that can be dialled.
    fn can_redial(&self, end: End) -> bool;
    /// Begins a dial if none is under way, and says what has come of the last.
    fn redial(&mut self, end: End) -> Redial;
    fn hang_up(&mut self);
}

/// How to reach a server again.
#[derive(Clone)]
pub struct Dial {
    pub server: Remote,
    /// Without it, by each of the server's addresses in turn.
    pub source: Option<Source>,
}

impl Dial {
    fn connect(&self) -> Result<AgentLink> {
        let Remote { name, key, .. } = &self.server;
        let sources = match self.source {
            Some(source) => vec![source],
            None => self.server.addresses()?.into_iter().map(Source::any).collect(),
        };
        let mut failure = Failure::of(Error::AgentGone {});
        for source in sources {
            failure = Failure::of(match channel::dial_from(&source, DIAL_TIME) {
                Ok(stream) => {
                    let (channel, _) =
                        Channel::to_server(stream, key.as_ref(), &|| false).map_err(|why| why.at(name))?;
                    return AgentLink::to_agent(channel);
                }
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    Error::NoServerListening { address: source.peer.to_string(), host: name.clone() }
                }
                Err(error) => Error::ConnectionLost { cause: format!("{name} is out of reach: {error}") },
            });
        }
        Err(failure)
    }
}

#[derive(Default)]
struct Connection {
    link: Option<AgentLink>,
    /// A link that was cut off is held until the next one is answered, so that its agent doesn't see it close.
    cut_off: Option<AgentLink>,
    dial: Option<Dial>,
    attempt: Option<Receiver<Result<AgentLink>>>,
    next_attempt: Mono,
}

pub struct Connections([Connection; 2]);

impl Connections {
    pub fn new([near, far]: [Option<AgentLink>; 2], [near_dial, far_dial]: [Option<Dial>; 2]) -> Self {
        Self([(near, near_dial), (far, far_dial)].map(|(link, dial)| Connection {
            link,
            dial,
            ..Connection::default()
        }))
    }
}

impl Links for Connections {
    fn now(&self) -> Mono {
        wirepace_datapath::now()
    }

    fn wall_ns(&self) -> i64 {
        clock::wall()
    }

    fn is_open(&self, end: End) -> bool {
        self.0[end as usize].link.is_some()
    }

    fn send(&mut self, end: End, request: Request) {
        if let Some(link) = &self.0[end as usize].link {
            let _ = link.send(request);
        }
    }

    fn receive(&mut self, until: Mono) -> Option<(End, Event)> {
        let never = crossbeam_channel::never();
        let [near, far] =
            self.0.each_ref().map(|connection| connection.link.as_ref().map_or(&never, |link| &link.inbox));
        let (end, event) = select! {
            recv(near) -> event => (End::Near, event),
            recv(far) -> event => (End::Far, event),
            default(duration((until - self.now()).min(LONGEST_WAIT_NS))) => return None,
        };
        let connection = &mut self.0[end as usize];
        if let Ok(event) = event {
            connection.cut_off = None;
            return Some((end, event));
        }
        let link = connection.link.take()?;
        let failure = link.closed();
        connection.cut_off = connection.cut_off.take().or(link.was_cut_off().then_some(link));
        Some((end, Event::Aborted(failure)))
    }

    fn set_patience(&mut self, patience: Patience) {
        self.0.iter().flat_map(|connection| &connection.link).for_each(|link| link.set_patience(patience));
    }

    fn can_redial(&self, end: End) -> bool {
        !self.is_open(end) && self.0[end as usize].dial.is_some()
    }

    fn redial(&mut self, end: End) -> Redial {
        let (now, can_redial) = (self.now(), self.can_redial(end));
        let connection = &mut self.0[end as usize];
        let outcome = match (connection.attempt.as_ref().map(Receiver::try_recv), connection.dial.clone()) {
            (Some(Ok(outcome)), _) => outcome,
            (Some(Err(TryRecvError::Disconnected)), _) => Err(Failure::of(Error::AgentGone {})),
            (None, Some(dial)) if can_redial && now >= connection.next_attempt => {
                let (done, attempt) = crossbeam_channel::bounded(1);
                (connection.attempt, connection.next_attempt) = (Some(attempt), now + LEAST_DIAL_PERIOD_NS);
                // A thread that can't start shows as an attempt that has failed.
                let _ = spawn("redial", move || done.send(dial.connect()).is_ok());
                return Redial::Pending;
            }
            (Some(Err(TryRecvError::Empty)) | None, _) => return Redial::Pending,
        };
        connection.attempt = None;
        outcome.map(|link| connection.link = Some(link)).map_or_else(Redial::Failed, |()| Redial::Connected)
    }

    fn hang_up(&mut self) {
        *self = Self::new([None, None], [None, None]);
    }
}
