//! Files that users supply. `-` is standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use wirepace_core::{Failure, Result, show};
use wirepace_report::store::read::{decoded, unreadable};

use crate::signals;

/// Ctrl-C is caught for the sake of measurements, so a long read has to look for it.
pub struct Input(File);

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        File::open(if path == Path::new("-") { Path::new("/dev/stdin") } else { path }).map(Self).map_err(unreadable)
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if signals::caught().is_some() { Err(io::Error::other("interrupted")) } else { self.0.read(buffer) }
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
