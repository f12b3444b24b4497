//! The bytes of a test packet: its headers, its probe, and VDIF framing.

pub mod cycle;
pub mod frame;
pub mod probe;
pub mod vdif;
