//! A file that a command is to write, which takes an old one's place only when it is ready to.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use wirepace_core::findings::ErrorCode;
use wirepace_core::{Context, Failure, Result};

/// It is known to be writable before any packet is sent. A run that fails early, or meets a full disk, then neither
/// destroys the last result nor blocks its own repeat.
pub struct Reserved {
    path: PathBuf,
    file: File,
    /// What is written in place of an old file, beside it, until `replace_old`.
    draft: Option<NamedTempFile>,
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
        claim(&file, path).map(|()| Self { path: path.into(), file, draft: None, created, begun: false })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// For a file that is to be appended to.
    pub(super) fn existing(path: &Path) -> Result<Self> {
        let refuse = |why: String| {
            Failure::input(format!("cannot open {}: {why}", path.display()))
                .hint("name a result file that you may write to")
        };
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return Err(refuse("it is not a regular file".into()));
        }
        let file = OpenOptions::new().read(true).write(true).open(path).map_err(|error| refuse(error.to_string()))?;
        claim(&file, path).map(|()| Self { path: path.into(), file, draft: None, created: false, begun: true })
    }

    pub(super) fn file(&self) -> &File {
        self.draft.as_ref().map_or(&self.file, NamedTempFile::as_file)
    }

    pub(super) fn has_begun(&self) -> bool {
        self.begun
    }

    fn begin(&mut self) -> io::Result<()> {
        let old = self.file.metadata()?;
        if old.is_file() && old.len() > 0 {
            let folder = fs::canonicalize(&self.path).map(|real| real.with_file_name(""));
            match folder.and_then(|folder| NamedTempFile::with_prefix_in(".wirepace-", folder)) {
                Ok(draft) => {
                    // Only root may give a file away, and some file systems have no owners, modes or locks.
                    let _ = fchown(&draft, Some(old.uid()), Some(old.gid()));
                    let _ = draft.as_file().set_permissions(old.permissions());
                    let _ = draft.as_file().try_lock();
                    self.draft = Some(draft);
                }
                Err(error) if is_full(&error) => return Err(error),
                // The file may be written, but its folder may not.
                Err(_) => self.file.set_len(0)?,
            }
        }
        self.begun = true;
        Ok(())
    }

    /// Gives what has been written the file's name. Later writes follow on from it.
    pub fn replace_old(&mut self) -> io::Result<()> {
        let Some(draft) = &self.draft else { return Ok(()) };
        draft.as_file().sync_data()?;
        let real = fs::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone());
        match self.draft.take().map(|draft| draft.persist(real)) {
            Some(Ok(file)) => self.file = file,
            // The name can't be moved if it is a mount point, or another user's in a sticky folder.
            Some(Err(mut refused)) => {
                refused.file.rewind()?;
                self.file.set_len(0)?;
                io::copy(&mut refused.file, &mut self.file)?;
            }
            None => {}
        }
        Ok(())
    }

    /// Leaves the whole of `contents`, or else what was there before.
    pub fn fill(mut self, mut contents: impl Read) -> Result<()> {
        let outcome = io::copy(&mut contents, &mut self).and_then(|_| self.replace_old());
        self.begun = outcome.is_ok();
        outcome
            .cannot(format!("write {}", self.path.display()))
            .map_err(|why| why.hint("free some space, or write to another disk"))
    }
}

pub(super) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

impl Write for Reserved {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.begun {
            self.begin()?;
        }
        self.file().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file().flush()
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
