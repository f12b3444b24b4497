//! The two threads that carry a link's messages over a channel, and over its successor after an outage.

use std::cell::RefCell;
use std::io;
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, select_biased};
use serde::Serialize;
use serde::de::DeserializeOwned;
use wirepace_core::Result;
use wirepace_datapath::{lock, spawn};

use super::channel::Channel;
use super::redial::{Redial, Replay};

const HEARTBEAT: Duration = Duration::from_secs(1);
const LAST_WORDS: Duration = Duration::from_secs(3);
/// A path that carries the heartbeats has them acknowledged sooner than this.
const UNACKNOWLEDGED_IN_OUTAGE: Duration = Duration::from_secs(4);

/// What a link shares with the threads that carry it, or with its other end in this process.
#[derive(Default)]
pub(super) struct State {
    pub patience_s: AtomicU64,
    pub why_closed: OnceLock<String>,
    /// While outages are to be outlived: where a new channel comes from, and when the load ends.
    pub redial: Mutex<Option<(Redial, Instant)>>,
    pub is_cut_off: Arc<AtomicBool>,
    /// The `is_cut_off` of another link, whose outages are this one's too.
    pub other_is_cut_off: OnceLock<Arc<AtomicBool>>,
}

/// A new channel, and how many messages the peer has read.
type Successor = (Channel, u64);

struct Outage {
    channels: Receiver<io::Result<Channel>>,
    deadline: Instant,
}

struct Reader {
    state: Arc<State>,
    successors: Sender<Successor>,
    messages_read: u64,
    outage: RefCell<Option<Outage>>,
    /// Of the last outage. The old connection can recover just as a dial gets through, and the peer then switches.
    late_channels: Option<Receiver<io::Result<Channel>>>,
}

impl Reader {
    /// Whether to stop waiting on `channel`, which has been silent for this long.
    fn gives_up(&self, channel: &Channel, silence: Duration) -> bool {
        let (redial, mut outage) = (lock(&self.state.redial), self.outage.borrow_mut());
        let is_overdue = silence.as_secs() >= self.state.patience_s.load(Ordering::Relaxed);
        let Some((redial, load_ends)) = &*redial else { return is_overdue || outage.take().is_some() };
        // The coordinator may be the only end that has noticed.
        let awaited = if let Redial::Await(channels) = redial { Some(channels) } else { self.late_channels.as_ref() };
        let ready = awaited.filter(|channels| !channels.is_empty()).cloned();
        if outage.is_none() && (ready.is_some() || is_overdue && channel.unacknowledged() > UNACKNOWLEDGED_IN_OUTAGE) {
            let is_cut_off = self.state.is_cut_off.clone();
            is_cut_off.store(true, Ordering::Relaxed);
            let channels = ready.unwrap_or_else(|| redial.begin(move || is_cut_off.load(Ordering::Relaxed)));
            *outage = Some(Outage { channels, deadline: redial.deadline(*load_ends) });
        }
        outage.as_ref().map_or(is_overdue, |outage| !outage.channels.is_empty() || Instant::now() > outage.deadline)
    }

    /// Waits for the channel that takes the place of one that ended in `error`.
    fn recover(&mut self, error: io::Error) -> io::Result<Channel> {
        let outage = self.outage.take();
        let Some(Outage { channels, deadline }) = outage else { return Err(error) };
        let mut channel = loop {
            match channels.recv_timeout(HEARTBEAT) {
                Ok(channel) => break channel?,
                Err(why) if why.is_timeout() && Instant::now() < deadline && lock(&self.state.redial).is_some() => {}
                Err(_) => return Err(error),
            }
        };
        channel.send(&self.messages_read.to_be_bytes())?;
        let read_by_peer = u64::from_be_bytes(channel.receive_exactly()?);
        // The writer has gone only if this end has let go.
        let _ = self.successors.send((channel.clone(), read_by_peer));
        Ok(channel)
    }

    fn read<In: DeserializeOwned>(&mut self, channel: &mut Channel, largest: usize, to: &Sender<In>) -> io::Result<()> {
        let mut let_go = None;
        loop {
            // Once this end has let go, a peer's heartbeats don't keep the connection open.
            if Arc::strong_count(&self.state) == 1 && let_go.get_or_insert_with(Instant::now).elapsed() > LAST_WORDS {
                return Ok(());
            }
            let watched = channel.clone();
            let message = match channel.receive(largest, |silence| self.gives_up(&watched, silence)) {
                Ok(message) => message,
                Err(error) => {
                    *channel = self.recover(error)?;
                    // This also frees a writer that is blocked on it.
                    watched.shut_down(Shutdown::Both);
                    Vec::new()
                }
            };
            if let Some(outage) = self.outage.take() {
                self.late_channels = Some(outage.channels);
            }
            self.state.is_cut_off.store(false, Ordering::Relaxed);
            if message.is_empty() {
                continue;
            }
            self.messages_read += 1;
            if to.send(serde_json::from_slice(&message)?).is_err() {
                return Ok(());
            }
        }
    }
}

/// Returns once the link has been let go, or the reader has given up.
fn write<Out: Serialize>(
    mut channel: Channel,
    outgoing: &Receiver<Out>,
    successors: &Receiver<Successor>,
    is_cut_off: &AtomicBool,
) {
    let mut replay = Replay::default();
    loop {
        let written = select_biased! {
            recv(successors) -> successor => {
                let Ok((next, read)) = successor else { return };
                channel = next;
                replay.send_after(read, &mut channel)
            }
            recv(outgoing) -> message => {
                let Ok(message) = message else { return channel.shut_down(Shutdown::Write) };
                serde_json::to_vec(&message).map_err(Into::into).and_then(|bytes| channel.send(replay.keep(bytes)))
            }
            default(HEARTBEAT) => channel.send(&[]),
        };
        if written.is_ok() {
            continue;
        }
        // The reader then meets an error too, and either reports it or finds a successor.
        channel.shut_down(Shutdown::Both);
        if !is_cut_off.load(Ordering::Relaxed) && successors.is_empty() {
            return;
        }
        let Ok((next, read)) = successors.recv() else { return };
        channel = next;
        if replay.send_after(read, &mut channel).is_err() {
            channel.shut_down(Shutdown::Both);
        }
    }
}

/// Sends `outgoing` on the channel, and passes what it reads to `delivered`.
pub(super) fn carry<Out, In>(
    mut channel: Channel,
    (outgoing, delivered): (Receiver<Out>, Sender<In>),
    state: Arc<State>,
    largest: usize,
) -> Result<()>
where
    Out: Serialize + Send + 'static,
    In: DeserializeOwned + Send + 'static,
{
    let (successors, next_channels) = crossbeam_channel::unbounded();
    let (writer, is_cut_off) = (channel.clone(), state.is_cut_off.clone());
    spawn("control-out", move || write(writer, &outgoing, &next_channels, &is_cut_off))?;
    spawn("control-in", move || {
        let mut reader =
            Reader { state, successors, messages_read: 0, outage: RefCell::default(), late_channels: None };
        if let Err(error) = reader.read(&mut channel, largest, &delivered) {
            reader.state.why_closed.get_or_init(|| error.to_string());
        }
        channel.shut_down(Shutdown::Both);
        drop(delivered);
        reader.state.is_cut_off.store(false, Ordering::Relaxed);
    })
    .map(drop)
}
