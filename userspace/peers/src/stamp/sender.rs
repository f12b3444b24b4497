//! The sender's part in a round trip.

use wirepace_core::time::{MILLISECOND, Stamp};

use super::packet::{BASE_BYTES, ErrorEstimate, Header, Reply, Timestamp};
use crate::peer::{Answer, Echo};

pub struct Sender {
    error: ErrorEstimate,
}

impl Default for Sender {
    fn default() -> Self {
        Self { error: ErrorEstimate::of(wirepace_sys::clock::synchronised_within_ns()) }
    }
}

impl Echo for Sender {
    const FAR_END: &str = "STAMP reflector";
    const LEAST_BYTES: u32 = BASE_BYTES as u32;
    /// A router polices what reaches its processor.
    const LEAST_GAP_NS: i64 = MILLISECOND;
    const WRONG_SIZE_HINT: &str = "have the reflector send replies as large as their requests (symmetrical size)";

    fn write_request(&self, packet: &mut [u8], sequence: u32, _reply_bytes: u32, sent: Stamp) {
        Header { sequence, sent: Timestamp::ntp(sent), error: self.error }.write_request(packet);
    }

    fn parse_reply(&self, packet: &[u8]) -> Option<Answer> {
        // A plain echo of the request has no estimate there.
        let reply = Reply::parse(packet).filter(|reply| reply.sender.error == self.error)?;
        let reflected = Some((reply.reflector.sequence, reply.times_ns()));
        Some(Answer { sequence: reply.sender.sequence, held_ns: Some(reply.held_ns()), reflected })
    }
}
