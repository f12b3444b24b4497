//! A coordinator's line to an agent: a pair of queues, whether the agent is in this process or across a channel.

use std::io;
use std::net::Shutdown;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use serde::Serialize;

use wirepace_core::findings::{Error, Level, Notice};
use wirepace_core::{Context, Failure, Result};

use super::channel::Channel;
use super::decode;
use super::message::{Event, Request};
use wirepace_datapath::internal::spawn;

const QUEUED_MESSAGES: usize = 256;
const HEARTBEAT: Duration = Duration::from_secs(1);
const LAST_WORDS: Duration = Duration::from_secs(3);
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
    patience: Arc<AtomicU64>,
    why_closed: Arc<OnceLock<String>>,
}

/// The coordinator's end.
pub type AgentLink = Link<Request, Event>;
/// The agent's end.
pub type CoordinatorLink = Link<Event, Request>;

impl<Out, In> Link<Out, In> {
    pub fn pair() -> (Self, Link<In, Out>) {
        let ((out, their_inbox), (their_out, inbox)) = (bounded(QUEUED_MESSAGES), bounded(QUEUED_MESSAGES));
        let (patience, why_closed) = (Arc::new(AtomicU64::new(Patience::Usual as u64)), Arc::<OnceLock<_>>::default());
        let theirs =
            Link { out: their_out, inbox: their_inbox, patience: patience.clone(), why_closed: why_closed.clone() };
        (Self { out, inbox, patience, why_closed }, theirs)
    }

    pub fn send(&self, message: Out) -> Result<()> {
        self.out.send(message).map_err(|_| self.closed())
    }

    /// `None` at the timeout.
    pub fn receive(&self, timeout: Duration) -> Result<Option<In>> {
        match self.inbox.recv_timeout(timeout) {
            Ok(message) => Ok(Some(message)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(self.closed()),
        }
    }

    /// Whether bulk data can be sent without holding up what matters more.
    pub fn has_room(&self) -> bool {
        self.out.len() < QUEUED_MESSAGES / 8
    }

    pub fn set_patience(&self, patience: Patience) {
        self.patience.store(patience as u64, Ordering::Relaxed);
    }

    pub fn closed(&self) -> Failure {
        let cause = self.why_closed.get().map_or("it was closed", String::as_str);
        Failure::of(Error::ConnectionLost { cause: cause.into() })
    }
}

impl AgentLink {
    pub fn to_agent(channel: Channel) -> Result<Self> {
        over(channel, LARGEST_EVENT, decode::event)
    }
}

impl CoordinatorLink {
    /// Sends a note or warning, in the forms that both this version and a released one read.
    pub(crate) fn notify(&self, notice: impl Into<Notice>) -> Result<()> {
        let notice = notice.into();
        let sentence = match notice.level {
            Level::Note => Event::Note(notice.sentence()),
            Level::Warning => Event::Warning(notice.sentence()),
        };
        self.send(Event::Notice(Box::new(notice)))?;
        self.send(sentence)
    }

    pub fn to_coordinator(channel: Channel) -> Result<Self> {
        // A client that beats its heart but reads nothing would otherwise hold its session for ever.
        channel.limit_writes(Duration::from_secs(Patience::LinkMayReset as u64)).cannot("set up the connection")?;
        over(channel, LARGEST_REQUEST, |bytes| decode::request(bytes).map(Some))
    }
}

fn over<Out, In>(
    mut reader: Channel,
    largest: usize,
    decode: fn(&[u8]) -> io::Result<Option<In>>,
) -> Result<Link<Out, In>>
where
    Out: Serialize + Send + 'static,
    In: Send + 'static,
{
    let (link, Link { out: delivered, inbox: outgoing, patience, why_closed }) = Link::<Out, In>::pair();
    let mut writer = reader.clone();
    spawn("control-out", move || {
        let mut write = || -> io::Result<()> {
            loop {
                match outgoing.recv_timeout(HEARTBEAT) {
                    Ok(message) => writer.send(&serde_json::to_vec(&message)?)?,
                    Err(RecvTimeoutError::Timeout) => writer.send(&[])?,
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
            }
        };
        // The reader then meets an error too, and reports it.
        let how = if write().is_ok() { Shutdown::Write } else { Shutdown::Both };
        writer.shut_down(how);
    })?;
    spawn("control-in", move || {
        let mut let_go = None;
        let mut read = || -> io::Result<()> {
            loop {
                // Once this end has let go, a peer's heartbeats don't keep the connection open.
                if Arc::strong_count(&patience) == 1 && let_go.get_or_insert_with(Instant::now).elapsed() > LAST_WORDS {
                    return Ok(());
                }
                let message =
                    reader.receive(largest, |silence| silence.as_secs() >= patience.load(Ordering::Relaxed))?;
                if !message.is_empty() && decode(&message)?.is_some_and(|message| delivered.send(message).is_err()) {
                    return Ok(());
                }
            }
        };
        if let Err(error) = read() {
            why_closed.get_or_init(|| error.to_string());
        }
        reader.shut_down(Shutdown::Both);
    })?;
    Ok(link)
}
