//! Files that a command writes.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use wirepace_core::findings::{ErrorCode, Note};
use wirepace_core::results::record::Record;
use wirepace_core::{Context, Failure, Result};

use crate::store::read::Extent;

/// A file that is known to be writable before any packet is sent, but is left as it was until there is something to
/// put in it. A run that fails early then neither destroys the last result nor blocks its own repeat.
pub struct Reserved {
    path: PathBuf,
    file: File,
    created: bool,
    begun: bool,
}

impl Reserved {
    /// `in_use` are the command's other files, which this must not be.
    pub fn new(path: &Path, force: bool, in_use: &[PathBuf]) -> Result<Self> {
        let shown = path.display();
        let existing = fs::metadata(path).ok().filter(fs::Metadata::is_file);
        let is_same = |other: &PathBuf| {
            fs::metadata(other)
                .ok()
                .zip(existing.as_ref())
                .is_some_and(|(a, b)| (a.dev(), a.ino()) == (b.dev(), b.ino()))
        };
        if in_use.iter().any(is_same) {
            return Err(Failure::input(format!("{shown} is named twice")).hint("give each file a name of its own"));
        }
        let opened = match OpenOptions::new().write(true).create_new(true).open(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && existing.is_some() && !force => {
                return Err(Failure::input(format!("{shown} already exists"))
                    .with_code(ErrorCode::FileExists)
                    .hint("choose another name, or overwrite it with --force"));
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                OpenOptions::new().write(true).open(path).map(|file| (file, false))
            }
            created => created.map(|file| (file, true)),
        };
        let (file, created) = opened.map_err(|error| {
            Failure::input(format!("cannot write {shown}: {error}"))
                .hint("name a file in a folder that exists and that you may write to")
        })?;
        claim(&file, path).map(|()| Self { path: path.into(), file, created, begun: false })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Write for Reserved {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !std::mem::replace(&mut self.begun, true) && self.file.metadata()?.is_file() {
            self.file.set_len(0)?;
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        if self.created && !self.begun {
            // At worst an empty file stays.
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Two writers would spoil a file, and two coordinators would each start a soak's flows.
fn claim(file: &File, path: &Path) -> Result<()> {
    // A file system that has no locks is no reason to refuse.
    if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && file.metadata().is_ok_and(|file| file.is_file()) {
        return Err(Failure::input(format!("another process is writing {}", path.display()))
            .with_code(ErrorCode::FileExists)
            .hint("stop it first, or look at the file with `wirepace report`"));
    }
    Ok(())
}

/// A result file that is to be read, and then appended to.
pub struct Resumed(Reserved);

impl Resumed {
    pub fn open(path: &Path) -> Result<Self> {
        let file = OpenOptions::new().read(true).write(true).open(path).map_err(|error| {
            Failure::input(format!("cannot open {}: {error}", path.display()))
                .hint("name a result file that you may write to")
        })?;
        claim(&file, path).map(|()| Self(Reserved { path: path.into(), file, created: false, begun: true }))
    }

    pub fn contents(&self) -> &File {
        &self.0.file
    }

    /// Cuts off the torn record, if any, that follows `extent`.
    pub fn after(mut self, extent: Extent) -> Result<ResultFile> {
        let file = &mut self.0.file;
        let action = format!("append to {}", self.0.path.display());
        // The extent is of the decoded text, which in UTF-8 lacks at most the three bytes of a byte-order mark.
        let Some(skipped @ 0..=3) = file.metadata().cannot(&action)?.len().checked_sub(extent.read_bytes) else {
            return Err(Failure::input(format!("cannot {action}: it is not UTF-8")).hint("save it as UTF-8"));
        };
        file.set_len(skipped + extent.complete_bytes).and_then(|()| file.seek(SeekFrom::End(0))).cannot(action)?;
        Ok(ResultFile { lines: if extent.lacks_newline { vec![b'\n'] } else { Vec::new() }, ..ResultFile::new(self.0) })
    }
}

/// JSON Lines, each written whole as it happens.
pub struct ResultFile {
    file: Reserved,
    /// Held back until something has been measured, or until the disk has room again.
    lines: Vec<u8>,
    is_behind: bool,
    synced: Instant,
}

impl ResultFile {
    /// What may wait for room on the disk.
    const MOST_HELD_BYTES: usize = 64 << 20;
    /// The most that a power loss can take. A soak's agents keep much more than this.
    const SYNC_PERIOD: Duration = Duration::from_secs(5);

    pub fn new(file: Reserved) -> Self {
        Self { file, lines: Vec::new(), is_behind: false, synced: Instant::now() }
    }

    pub fn has_every_record(&self) -> bool {
        !self.is_behind
    }

    /// Returns any news of the disk. After an error, the file ends where it is.
    pub fn append(&mut self, record: &Record) -> Result<Option<Note>> {
        serde_json::to_writer(&mut self.lines, record).cannot("encode a record")?;
        self.lines.push(b'\n');
        if !self.file.begun && matches!(record, Record::Header(_) | Record::Notice(_) | Record::End { .. }) {
            return Ok(None);
        }
        let can_wait = self.lines.len() < Self::MOST_HELD_BYTES && !matches!(record, Record::End { .. });
        let outcome = self.write_out(record);
        let shown = self.file.path.display();
        let was_behind = std::mem::replace(&mut self.is_behind, outcome.is_err());
        match outcome {
            Ok(()) => Ok(was_behind.then(|| Note::DiskRecovered { file: shown.to_string() })),
            Err(error) if can_wait && matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                Ok((!was_behind).then(|| Note::DiskFull { file: shown.to_string(), error: error.to_string() }))
            }
            Err(error) => Err(error).cannot(format!("write {shown}")),
        }
    }

    fn write_out(&mut self, record: &Record) -> io::Result<()> {
        while !self.lines.is_empty() {
            match self.file.write(&self.lines) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => drop(self.lines.drain(..written)),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        // Without a trial's record, nobody could collect or stop its flow.
        if matches!(record, Record::SoakTrial(_) | Record::SoakTrialEnd(_)) || self.synced.elapsed() > Self::SYNC_PERIOD
        {
            self.synced = Instant::now();
            // Pipes and devices have nothing to sync.
            return self
                .file
                .file
                .sync_data()
                .or_else(|error| if error.kind() == ErrorKind::InvalidInput { Ok(()) } else { Err(error) });
        }
        Ok(())
    }
}
