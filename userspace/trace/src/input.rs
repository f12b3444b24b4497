//! One file that `analyze` reads several times over, whether it is plain, compressed or a pipe.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, poll};
use wirepace_core::{Context, Failure, Result};

use crate::entry::GoOn;
use crate::{capture, table};

/// The most that is copied from a pipe or a device.
const MOST_COPIED_BYTES: u64 = 4 << 30;
/// This much of a file shows what it is, even if that is compressed.
const TELLING_BYTES: u64 = 1 << 20;
const BUFFER_BYTES: usize = 1 << 16;
/// How long a silent pipe is waited for, between checks for an interruption.
const WAIT_MS: u8 = 50;

pub fn unreadable(error: io::Error) -> Failure {
    Failure::input(format!("cannot read it: {error}")).hint("name a trace or a capture that you may read")
}

fn open(path: &Path) -> Result<File> {
    let file = match path == Path::new("-") {
        true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        // A named pipe would otherwise block here until it had a writer.
        false => File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path),
    };
    file.map_err(unreadable)
}

/// A decompressor whose stream may be cut short. It then ends as a plain file would, and sets `is_cut`.
struct Decompressed<'a> {
    stream: Box<dyn Read + Send>,
    is_cut: &'a AtomicBool,
}

impl Read for Decompressed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.stream.read(buffer) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                self.is_cut.store(true, Ordering::Relaxed);
                Ok(0)
            }
            read => read,
        }
    }
}

/// A file's plain bytes, from their start.
pub enum Contents<R> {
    Capture(R),
    /// Anything else, which may be a trace.
    Table(R),
}

fn contents(mut file: File, is_cut: &AtomicBool) -> Result<Contents<impl Read + Send>> {
    file.rewind().map_err(unreadable)?;
    let (stream, _) = niffler::send::get_reader(Box::new(file)).map_err(|error| match error {
        niffler::Error::IOError(error) => unreadable(error),
        niffler::Error::FileTooShort => table::not_a_trace(),
        niffler::Error::FeatureDisabled => {
            Failure::input("only gzip and zstd can be decompressed").hint("decompress it first")
        }
    })?;
    let mut plain = Decompressed { stream, is_cut };
    // The capture's parser takes its header from one read, and a decompressor's first may be shorter.
    let mut start = Vec::new();
    plain.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut start).map_err(unreadable)?;
    if start.is_empty() && is_cut.load(Ordering::Relaxed) {
        return Err(Failure::input("it is cut short within its first compressed block").hint("copy the file again"));
    }
    let is_capture = capture::is_capture(&start);
    let bytes = BufReader::with_capacity(BUFFER_BYTES, io::Cursor::new(start).chain(plain));
    Ok(if is_capture { Contents::Capture(bytes) } else { Contents::Table(bytes) })
}

/// Refuses the start of a copy, if it is of neither a capture nor a trace.
fn check_kind(copy: &mut File) -> Result<()> {
    if let Contents::Table(bytes) = contents(copy.try_clone().map_err(unreadable)?, &AtomicBool::new(false))? {
        table::check_header(bytes)?;
    }
    copy.seek(io::SeekFrom::End(0)).map(drop).map_err(unreadable)
}

/// Waits for more of a pipe, and returns how much there was. At its end that is 0.
fn read_patiently(pipe: &mut File, buffer: &mut [u8], go_on: GoOn<'_>) -> Result<usize> {
    loop {
        go_on()?;
        match poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], WAIT_MS) {
            Ok(0) | Err(Errno::EINTR) => continue,
            ready => ready.map_err(|errno| unreadable(errno.into()))?,
        };
        match pipe.read(buffer) {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            read => return read.map_err(unreadable),
        }
    }
}

fn copy_of(mut pipe: File, most_bytes: u64, go_on: GoOn<'_>) -> Result<File> {
    let mut copy = tempfile::tempfile().cannot("make a temporary file")?;
    let (mut buffer, mut copied) = (vec![0; BUFFER_BYTES], 0);
    loop {
        let read = read_patiently(&mut pipe, &mut buffer, go_on)?;
        if read == 0 {
            return Ok(copy);
        }
        let before = copied;
        copied += read as u64;
        if copied > most_bytes {
            return Err(Failure::input(format!("a pipe or device may give at most {} GiB", MOST_COPIED_BYTES >> 30))
                .hint("save it as a file, which may be of any size, or compress it with zstd"));
        }
        let written = copy.write_all(&buffer[..read]).cannot("copy it to a temporary file");
        written.map_err(|why| why.hint("set TMPDIR to a folder with more room, or save it as a file"))?;
        if before < TELLING_BYTES && copied >= TELLING_BYTES {
            check_kind(&mut copy)?;
        }
    }
}

pub struct Input<'a> {
    pub path: &'a Path,
    /// A pipe can't be read twice, so it is copied first. A file is opened anew, since there may be thousands.
    copy: Option<File>,
}

impl<'a> Input<'a> {
    pub fn new(path: &'a Path, go_on: GoOn<'_>) -> Result<Self> {
        let file = open(path)?;
        let is_file = file.metadata().map_err(unreadable)?.is_file();
        Ok(Self { path, copy: (!is_file).then(|| copy_of(file, MOST_COPIED_BYTES, go_on)).transpose()? })
    }

    /// `is_cut` gets set if a compressed stream turns out to lack its end.
    pub fn contents(&self, is_cut: &AtomicBool) -> Result<Contents<impl Read + Send>> {
        let file = self.copy.as_ref().map_or_else(|| open(self.path), |copy| copy.try_clone().map_err(unreadable))?;
        contents(file, is_cut)
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;

    use super::*;

    /// Copies a pipe that gives `start` and then `row` for as long as it is read.
    fn copy_endless(start: &'static str, row: &'static str) -> Result<File> {
        let (reader, mut writer) = io::pipe().cannot("make a pipe")?;
        std::thread::spawn(move || -> io::Result<()> {
            writer.write_all(start.as_bytes())?;
            loop {
                writer.write_all(row.repeat(1000).as_bytes())?;
            }
        });
        copy_of(OwnedFd::from(reader).into(), 3 * TELLING_BYTES, &|| Ok(()))
    }

    #[test]
    fn an_endless_pipe_is_refused_at_the_limit_or_as_soon_as_it_is_no_trace() {
        let message = |start, row| copy_endless(start, row).err().map(|why| why.message).unwrap_or_default();
        assert!(message("sequence,send_ns,receive_ns\n", "1,2,3\n").contains("at most"));
        assert!(message("", "y\n").contains("neither"));
        assert!(message("", "\0").contains("neither"));
    }

    #[test]
    fn a_silent_pipe_is_left_on_an_interruption() -> io::Result<()> {
        let (reader, _writer) = io::pipe()?;
        let checks = std::cell::Cell::new(0);
        let go_on = || if checks.replace(checks.get() + 1) < 2 { Ok(()) } else { Err(Failure::new("interrupted")) };
        assert!(copy_of(OwnedFd::from(reader).into(), 1, &go_on).is_err_and(|why| why.message == "interrupted"));
        Ok(())
    }
}
