//! An engine with no queue, for the sending loop in virtual time.

use std::io;

use wirepace_core::packet::probe::Kind;
use wirepace_core::packet::vdif::Framer;
use wirepace_core::time::Stamp;
use wirepace_datapath::send::Transmit;
use wirepace_sys::xsk::Flushed;

/// The function has a batch's first sequence number, its packets and its send time, and says how many are taken.
pub struct Engine<F>(pub F);

impl<F: FnMut(u64, usize, Stamp) -> usize> Transmit for Engine<F> {
    fn send(&mut self, _: Kind, first: u64, packets: usize, sent: Stamp) -> io::Result<usize> {
        Ok(self.0(first, packets, sent))
    }

    fn send_vdif(&mut self, _: Framer, kind: Kind, first: u64, packets: usize, sent: Stamp) -> io::Result<usize> {
        self.send(kind, first, packets, sent)
    }

    fn flush(&mut self) -> io::Result<Flushed> {
        Ok(Flushed { dropped: 0, drained: true })
    }

    fn progress(&self) -> u32 {
        0
    }

    fn abandon(&mut self) -> u64 {
        0
    }
}
