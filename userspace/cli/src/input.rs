//! Files that users supply. `-` is standard input.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use wirepace_core::{Context, Failure, Result, show};
use wirepace_report::store::read::{decoded, unreadable};

use crate::signals;

/// A regular file has no limit, since it has an end.
const MOST_STREAM_BYTES: u64 = 1 << 30;
const CHUNK_BYTES: usize = 1 << 16;
const SIGNAL_PERIOD: Duration = Duration::from_millis(50);

/// Signals are caught for the sake of measurements, so they don't end an `open` or a `read` that waits for a pipe. A
/// thread of its own does those.
pub struct Input {
    chunks: Receiver<io::Result<Vec<u8>>>,
    chunk: Cursor<Vec<u8>>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let (sender, chunks) = mpsc::sync_channel(4);
        let path = path.to_owned();
        let read = move || pass_on(&path, &sender).or_else(|error| sender.send(Err(error)));
        std::thread::Builder::new().name("input".into()).spawn(read).cannot("start a thread")?;
        Ok(Self { chunks, chunk: Cursor::default() })
    }
}

fn pass_on(path: &Path, chunks: &SyncSender<io::Result<Vec<u8>>>) -> io::Result<()> {
    let is_stdin = path == Path::new("-");
    let mut file = if is_stdin { File::from(io::stdin().as_fd().try_clone_to_owned()?) } else { File::open(path)? };
    let mut room = if file.metadata()?.is_file() { u64::MAX } else { MOST_STREAM_BYTES };
    let too_long = || io::Error::other("a pipe or device may give at most 1 GiB, so save it to a file first");
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        let length = file.read(&mut buffer)?;
        room = room.checked_sub(length as u64).ok_or_else(too_long)?;
        if length == 0 || chunks.send(Ok(buffer[..length].to_vec())).is_err() {
            return Ok(());
        }
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.position() == self.chunk.get_ref().len() as u64 {
            if signals::caught().is_some() {
                return Err(io::Error::other("interrupted"));
            }
            match self.chunks.recv_timeout(SIGNAL_PERIOD) {
                Ok(chunk) => self.chunk = Cursor::new(chunk?),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.chunk.read(buffer)
    }
}

pub fn read_text(path: &Path, most_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    decoded(Input::open(path)?).take(most_bytes + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > most_bytes {
        return Err(Failure::input(format!("it is longer than {} bytes", show::count(most_bytes)))
            .hint("check that it is the right file"));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
