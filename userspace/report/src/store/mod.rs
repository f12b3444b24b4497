//! Result files: writing them, reading them back, and the run that they hold.

pub mod file;
pub mod read;
pub mod reserved;
pub mod stored;
