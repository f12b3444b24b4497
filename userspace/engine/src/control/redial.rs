//! How a control link outlives an outage of its path.
//!
//! TCP would retry for minutes, at ever longer gaps, so the coordinator dials afresh. Each end then says how many
//! messages it has read, and the other sends the rest again.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use wirepace_datapath::spawn;

use super::channel::{self, Channel};
use super::common::Ticket;
use super::key::Key;
use crate::source::Source;

/// The longest outage that is waited for.
const LONGEST_OUTAGE: Duration = Duration::from_secs(15 * 60);
/// How long after the load's end the coordinator waits. A server waits twice as long.
const OVERTIME: Duration = Duration::from_secs(30);
const DIAL_PERIOD: Duration = Duration::from_secs(1);
/// More than TCP's buffers hold, so that every message which may be unread is kept.
const REPLAY_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct Dial {
    pub source: Source,
    pub key: Option<Key>,
}

/// Where a new channel comes from.
#[derive(Clone)]
pub enum Redial {
    Dial(Dial, Ticket),
    Await(Receiver<io::Result<Channel>>),
}

impl Redial {
    /// When to give up on an outage that begins now.
    pub(super) fn deadline(&self, load_ends: Instant) -> Instant {
        let overtime = if matches!(self, Self::Await(_)) { 2 * OVERTIME } else { OVERTIME };
        load_ends.clamp(Instant::now(), Instant::now() + LONGEST_OUTAGE) + overtime
    }

    /// Begins to wait for a channel. Dialling goes on for as long as `is_wanted`.
    pub(super) fn begin(&self, is_wanted: impl Fn() -> bool + Send + 'static) -> Receiver<io::Result<Channel>> {
        let (Dial { source, key }, ticket) = match self.clone() {
            Self::Await(channels) => return channels,
            Self::Dial(dial, ticket) => (dial, ticket),
        };
        let (found, channels) = crossbeam_channel::bounded(1);
        let dial = move || {
            while is_wanted() {
                let next_try = Instant::now() + DIAL_PERIOD;
                match channel::dial_from(&source, DIAL_PERIOD) {
                    Ok(stream) if is_wanted() => {
                        if let Ok(channel) = Channel::to_session(stream, key.as_ref(), &ticket) {
                            return drop(found.send(Ok(channel)));
                        }
                    }
                    // The path is back, and the server has gone.
                    Err(error) if error.kind() == ErrorKind::ConnectionRefused => return drop(found.send(Err(error))),
                    _ => {}
                }
                thread::sleep(next_try.saturating_duration_since(Instant::now()));
            }
        };
        // Without a thread, the old connection may still recover.
        let _ = spawn("redial", dial);
        channels
    }
}

/// The latest messages that were sent.
#[derive(Default)]
pub(super) struct Replay {
    messages: VecDeque<Vec<u8>>,
    bytes: usize,
    /// How many came before the first of those.
    forgotten: u64,
}

impl Replay {
    /// Returns the message.
    pub fn keep(&mut self, message: Vec<u8>) -> &[u8] {
        while self.bytes > REPLAY_BYTES {
            self.bytes -= self.messages.pop_front().map_or(self.bytes, |oldest| oldest.len());
            self.forgotten += 1;
        }
        self.bytes += message.len();
        self.messages.push_back(message);
        self.messages.back().map_or(&[], Vec::as_slice)
    }

    /// Sends again all but the first `read` messages.
    pub fn send_after(&self, read: u64, channel: &mut Channel) -> io::Result<()> {
        let skipped =
            read.checked_sub(self.forgotten).ok_or_else(|| io::Error::other("too many messages were lost"))?;
        self.messages.iter().skip(skipped as usize).try_for_each(|message| channel.send(message))
    }
}
