//! The two threads that carry a link's messages over a channel.

use std::cell::Cell;
use std::io;
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use serde::Serialize;
use serde::de::DeserializeOwned;
use wirepace_core::Result;
use wirepace_datapath::spawn;

use super::channel::Channel;

const HEARTBEAT: Duration = Duration::from_secs(1);
const LAST_WORDS: Duration = Duration::from_secs(3);
/// A path that carries the heartbeats has them acknowledged sooner than this.
const UNACKNOWLEDGED_IN_OUTAGE: Duration = Duration::from_secs(4);

/// What a link shares with the threads that carry it, or with its other end in this process.
#[derive(Default)]
pub(super) struct State {
    pub patience_s: AtomicU64,
    pub why_closed: OnceLock<String>,
    /// The path failed, and not the peer.
    pub was_cut_off: AtomicBool,
}

/// How one end reads.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub largest_bytes: usize,
    /// After an outage, the connection stays open until the link is let go. A server that saw it close would take its
    /// coordinator to have gone.
    pub outlasts_outage: bool,
}

fn read<In: DeserializeOwned>(
    channel: &mut Channel,
    state: &Arc<State>,
    largest: usize,
    to: &Sender<In>,
) -> io::Result<()> {
    let (watched, mut let_go) = (channel.clone(), None);
    loop {
        // Once this end has let go, a peer's heartbeats don't keep the connection open.
        if Arc::strong_count(state) == 1 && let_go.get_or_insert_with(Instant::now).elapsed() > LAST_WORDS {
            return Ok(());
        }
        let saw_outage = Cell::new(false);
        let gives_up = |silence: Duration| {
            saw_outage
                .set(saw_outage.get() || silence > HEARTBEAT && watched.unacknowledged() > UNACKNOWLEDGED_IN_OUTAGE);
            silence.as_secs() >= state.patience_s.load(Ordering::Relaxed)
        };
        let message = channel.receive(largest, gives_up).inspect_err(|error| {
            state.was_cut_off.store(saw_outage.get() && error.kind() == io::ErrorKind::TimedOut, Ordering::Relaxed);
        })?;
        if !message.is_empty() && to.send(serde_json::from_slice(&message)?).is_err() {
            return Ok(());
        }
    }
}

/// Returns once the link has been let go, or the connection has failed.
fn write<Out: Serialize>(mut channel: Channel, outgoing: &Receiver<Out>) {
    loop {
        let written = match outgoing.recv_timeout(HEARTBEAT) {
            Ok(message) => serde_json::to_vec(&message).map_err(Into::into).and_then(|bytes| channel.send(&bytes)),
            Err(RecvTimeoutError::Timeout) => channel.send(&[]),
            Err(RecvTimeoutError::Disconnected) => return channel.shut_down(Shutdown::Write),
        };
        if written.is_err() {
            // The reader then meets an error too, and reports it.
            return channel.shut_down(Shutdown::Both);
        }
    }
}

/// Sends `outgoing` on the channel, and passes what it reads to `delivered`.
pub(super) fn carry<Out, In>(
    mut channel: Channel,
    (outgoing, delivered): (Receiver<Out>, Sender<In>),
    state: Arc<State>,
    reading: Reading,
) -> Result<()>
where
    Out: Serialize + Send + 'static,
    In: DeserializeOwned + Send + 'static,
{
    let writer = channel.clone();
    spawn("control-out", move || write(writer, &outgoing))?;
    spawn("control-in", move || {
        if let Err(error) = read(&mut channel, &state, reading.largest_bytes, &delivered) {
            state.why_closed.get_or_init(|| error.to_string());
        }
        if !(reading.outlasts_outage && state.was_cut_off.load(Ordering::Relaxed)) {
            channel.shut_down(Shutdown::Both);
        }
        drop(delivered);
    })
    .map(drop)
}
