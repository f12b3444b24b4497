//! A coordinator's line to an agent: a pair of queues, whether the agent is in this process or across a channel.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crossbeam_channel::{Receiver, Select, Sender, bounded, unbounded};
use serde::Serialize;
use serde::de::DeserializeOwned;
use wirepace_core::findings::{Error, Notice};
use wirepace_core::{Context, Failure, Result};

use super::channel::Channel;
use super::connection::{Reading, State, carry};
use super::message::{Event, Request};

const QUEUED_MESSAGES: usize = 256;
/// What may pile up for a channel that is stalled. A session must go on meanwhile, to pause its load.
const MOST_UNSENT: usize = 1 << 16;
const LARGEST_REQUEST: usize = 256 << 10;
const LARGEST_EVENT: usize = 16 << 20;

/// Seconds of silence after which the peer is taken to have gone.
#[derive(Clone, Copy, Debug)]
pub enum Patience {
    Usual = 8,
    /// A link that is reset may be down for 30 s, and TCP backs off for as long again.
    LinkMayReset = 70,
}

impl Patience {
    pub fn between_trials(may_reset: bool) -> Self {
        if may_reset { Self::LinkMayReset } else { Self::Usual }
    }
}

pub struct Link<Out, In> {
    out: Sender<Out>,
    pub inbox: Receiver<In>,
    state: Arc<State>,
}

/// The coordinator's end.
pub type AgentLink = Link<Request, Event>;
/// The agent's end.
pub type CoordinatorLink = Link<Event, Request>;

impl<Out, In> Link<Out, In> {
    pub fn pair() -> (Self, Link<In, Out>) {
        Self::pair_with(bounded(QUEUED_MESSAGES))
    }

    /// For a thread that reads what it has sent.
    pub(crate) fn unbounded_pair() -> (Self, Link<In, Out>) {
        Self::pair_with(unbounded())
    }

    fn pair_with((out, their_inbox): (Sender<Out>, Receiver<Out>)) -> (Self, Link<In, Out>) {
        let (their_out, inbox) = bounded(QUEUED_MESSAGES);
        let state = Arc::new(State { patience_s: (Patience::Usual as u64).into(), ..State::default() });
        let theirs = Link { out: their_out, inbox: their_inbox, state: state.clone() };
        (Self { out, inbox, state }, theirs)
    }

    pub fn send(&self, message: Out) -> Result<()> {
        if self.out.len() > MOST_UNSENT {
            return Err(Failure::of(Error::ConnectionLost { cause: "too many messages wait to be sent".into() }));
        }
        self.out.send(message).map_err(|_| self.closed())
    }

    /// `None` at the timeout.
    pub fn receive(&self, timeout: Duration) -> Result<Option<In>> {
        // `recv_timeout` yields the CPU several times before it sleeps, and each time interrupts a worker on that CPU.
        let mut select = Select::new();
        select.recv(&self.inbox);
        let Ok(ready) = select.select_timeout(timeout) else { return Ok(None) };
        ready.recv(&self.inbox).map(Some).map_err(|_| self.closed())
    }

    pub fn set_patience(&self, patience: Patience) {
        self.state.patience_s.store(patience as u64, Ordering::Relaxed);
    }

    /// Whether it closed because its path failed.
    pub(crate) fn was_cut_off(&self) -> bool {
        self.state.was_cut_off.load(Ordering::Relaxed)
    }

    /// Whether either end has warned that its link may reset.
    pub(crate) fn expects_resets(&self) -> bool {
        self.state.patience_s.load(Ordering::Relaxed) == Patience::LinkMayReset as u64
    }

    pub fn closed(&self) -> Failure {
        let cause = self.state.why_closed.get().map_or("it was closed", String::as_str);
        Failure::of(Error::ConnectionLost { cause: cause.into() })
    }
}

impl AgentLink {
    pub fn to_agent(channel: Channel) -> Result<Self> {
        over(channel, Reading { largest_bytes: LARGEST_EVENT, outlasts_outage: true })
    }
}

impl CoordinatorLink {
    pub(crate) fn notify(&self, notice: impl Into<Notice>) -> Result<()> {
        self.send(Event::Notice(Box::new(notice.into())))
    }

    pub fn to_coordinator(channel: Channel) -> Result<Self> {
        // A client that beats its heart but reads nothing would otherwise hold its session for ever.
        channel.limit_writes(Duration::from_secs(Patience::LinkMayReset as u64)).cannot("set up the connection")?;
        over(channel, Reading { largest_bytes: LARGEST_REQUEST, outlasts_outage: false })
    }
}

fn over<Out, In>(channel: Channel, reading: Reading) -> Result<Link<Out, In>>
where
    Out: Serialize + Send + 'static,
    In: DeserializeOwned + Send + 'static,
{
    let (link, Link { out: delivered, inbox: outgoing, state }) = Link::<Out, In>::unbounded_pair();
    carry(channel, (outgoing, delivered), state, reading).map(|()| link)
}
