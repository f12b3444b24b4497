//! Standard output and standard error.

use std::io::{self, Write};

use wirepace_core::show;

#[derive(Clone, Copy)]
pub enum StdStream {
    Out,
    Err,
}

impl StdStream {
    /// A closed pipe ends the output, and not the measurement.
    pub fn put(self, lines: &[String]) {
        let text: String = lines.iter().map(|line| show::printable(line) + "\n").collect();
        let _ = match self {
            Self::Out => io::stdout().write_all(text.as_bytes()),
            Self::Err => io::stderr().write_all(text.as_bytes()),
        };
    }
}
