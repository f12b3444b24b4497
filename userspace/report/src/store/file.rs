//! Writes a result file as its records come.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use wirepace_core::findings::Note;
use wirepace_core::judge::{Assessment, ThresholdOutcome};
use wirepace_core::results::record::Record;
use wirepace_core::{Context, Failure, Result};

use super::read::Extent;
use super::reserved::{Reserved, is_full};
use crate::views::from_keys;

/// A result file that is to be read, and then appended to.
pub struct Resumed(Reserved);

impl Resumed {
    pub fn open(path: &Path) -> Result<Self> {
        Reserved::existing(path).map(Self)
    }

    pub fn contents(&self) -> &File {
        self.0.file()
    }

    /// Cuts off the torn record, if any, that follows `extent`.
    pub fn after(self, extent: Extent) -> Result<ResultFile> {
        let mut file = self.0.file();
        let action = format!("append to {}", self.0.path().display());
        // The extent is of the decoded text, which in UTF-8 lacks at most the three bytes of a byte-order mark.
        let Some(skipped @ 0..=3) = file.metadata().cannot(&action)?.len().checked_sub(extent.read_bytes) else {
            return Err(Failure::input(format!("cannot {action}: it is not UTF-8")).hint("save it as UTF-8"));
        };
        file.set_len(skipped + extent.complete_bytes).and_then(|()| file.seek(SeekFrom::End(0))).cannot(action)?;
        Ok(ResultFile { lines: if extent.lacks_newline { vec![b'\n'] } else { Vec::new() }, ..ResultFile::new(self.0) })
    }
}

/// Whether a record is worth replacing an older file for. A circuit can fail before any trial, by its MTU.
pub fn is_finding(record: &Record) -> bool {
    match record {
        Record::Header(_) | Record::Notice(_) | Record::Progress { .. } => false,
        Record::End { summary, .. } => {
            from_keys(summary).is_ok_and(|found: Assessment| found.outcome == Some(ThresholdOutcome::Fail))
        }
        _ => true,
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
        if !self.file.has_begun() && !self.is_behind && !is_finding(record) {
            return Ok(None);
        }
        let can_wait = self.lines.len() < Self::MOST_HELD_BYTES && !matches!(record, Record::End { .. });
        let outcome = self.write_out(record);
        let shown = self.file.path().display();
        let was_behind = std::mem::replace(&mut self.is_behind, outcome.is_err());
        match outcome {
            Ok(()) => Ok(was_behind.then(|| Note::DiskRecovered { file: shown.to_string() })),
            Err(error) if can_wait && is_full(&error) => {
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
        // The file is read, and a soak resumed from it, while it is still being written.
        self.file.replace_old()?;
        // Without a trial's record, nobody could collect or stop its flow.
        if matches!(record, Record::SoakTrial(_) | Record::SoakTrialEnd(_)) || self.synced.elapsed() > Self::SYNC_PERIOD
        {
            self.synced = Instant::now();
            // Pipes and devices have nothing to sync.
            return self
                .file
                .file()
                .sync_data()
                .or_else(|error| if error.kind() == ErrorKind::InvalidInput { Ok(()) } else { Err(error) });
        }
        Ok(())
    }
}
