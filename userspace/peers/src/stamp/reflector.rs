//! The stateless reflector.

use wirepace_core::time::{SECOND, Stamp};

use super::packet::{BASE_BYTES, ErrorEstimate, Header, LEAST_REPLY_BYTES, Reply, Timestamp};
use crate::bytes::{field, put};
use crate::responder::{Request, Respond, ResponderHost};

/// No reply is in flight for longer.
const RECENT_NS: u64 = 60 * SECOND as u64;
const ESTIMATE_LIFE_NS: i64 = 10 * SECOND;

pub struct Reflector {
    clock_bound_ns: fn() -> Option<i64>,
    error: ErrorEstimate,
    estimated_at: Option<Stamp>,
}

/// Whether this is one of our replies come back: as it was, or quoted by another reflector. A sender puts zeros or
/// random padding in these places, which pass for a recent time once in 18 million packets.
fn has_looped(bytes: &[u8], now: Timestamp) -> bool {
    let is_recent = |time| now.since(Timestamp(u64::from_be_bytes(time)), ErrorEstimate(0)).unsigned_abs() < RECENT_NS;
    [16, 28].into_iter().filter_map(|offset| field(bytes, offset)).filter(|time| *time != [0; 8]).any(is_recent)
}

impl Reflector {
    /// `clock_bound_ns` says how far this host's clock may be from UTC.
    pub fn new(clock_bound_ns: fn() -> Option<i64>) -> Self {
        Self { clock_bound_ns, error: ErrorEstimate::default(), estimated_at: None }
    }

    /// The time that this takes falls between the reply's two timestamps, so senders don't count it.
    fn error_at(&mut self, time: Stamp) -> ErrorEstimate {
        if self.estimated_at.is_none_or(|then| !(0..ESTIMATE_LIFE_NS).contains(&(time - then))) {
            (self.error, self.estimated_at) = (ErrorEstimate::of((self.clock_bound_ns)()), Some(time));
        }
        self.error
    }
}

impl Default for Reflector {
    fn default() -> Self {
        Self::new(wirepace_sys::clock::synchronised_within_ns)
    }
}

impl Respond for Reflector {
    const NAME: &str = "STAMP";
    /// A router keeps its session up for as long as that is configured.
    const HAS_TESTS: bool = false;

    fn respond(&mut self, request: &Request<'_>, reply: &mut [u8], host: &mut impl ResponderHost) -> Option<usize> {
        let (bytes, received) = (request.bytes, Timestamp::ntp(request.arrived_wall));
        let sender = Header::parse(bytes)?;
        if has_looped(bytes, received) {
            host.complain("it is a reflector's packet, and answering it would start a loop");
            return None;
        }
        let length = if request.trusted { bytes.len().max(BASE_BYTES) } else { bytes.len() };
        if length < LEAST_REPLY_BYTES {
            host.complain("the reply would be larger; pad the request to 41 bytes, or name the sender with --allow");
            return None;
        }
        let reply = reply.get_mut(..length)?;
        if let Some((extensions, place)) = bytes.get(BASE_BYTES..).zip(reply.get_mut(BASE_BYTES..)) {
            place.copy_from_slice(extensions);
        }
        // In TWAMP Light's shorter packet, those two bytes are padding.
        let session = field(bytes, 14).filter(|_| bytes.len() >= BASE_BYTES).map_or(0, u16::from_be_bytes);
        let error = self.error_at(request.arrived_wall);
        let reflector = Header { sequence: sender.sequence, error, sent: Timestamp::ntp(host.wall()) };
        put(reply, 0, &Reply { reflector, session, received, sender, sender_ttl: request.ttl }.to_bytes());
        Some(length)
    }
}
