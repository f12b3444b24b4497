//! Standard output and standard error.

use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;

use wirepace_core::{Context, Failure, show};

static OUTPUT_FAILURE: OnceLock<Failure> = OnceLock::new();

#[derive(Clone, Copy)]
pub enum StdStream {
    Out,
    Err,
}

impl StdStream {
    /// An error ends the output, and not the measurement.
    pub fn put(self, lines: &[String]) {
        let text: String = lines.iter().map(|line| show::printable(line) + "\n").collect();
        match self {
            Self::Out => write_output(|out| out.write_all(text.as_bytes())),
            Self::Err => drop(io::stderr().write_all(text.as_bytes())),
        }
    }
}

/// Writes to standard output, and keeps the first error for [`output_failure`]. A reader that has closed its pipe, as
/// `head` does, has all that it wants.
pub fn write_output(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
    let mut out = io::BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
        written => {
            if let Err(failure) = written.cannot("write to standard output") {
                OUTPUT_FAILURE.get_or_init(|| failure);
            }
        }
    }
}

pub fn output_failure() -> Option<Failure> {
    OUTPUT_FAILURE.get().cloned()
}
