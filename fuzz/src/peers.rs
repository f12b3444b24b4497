//! What iperf3 and TWAMP peers send.

use wirepace_peers::directions::{Reflection, Splitter};
use wirepace_peers::iperf3::arrivals;
use wirepace_peers::iperf3::datagram::Counter;
use wirepace_peers::iperf3::message::{Parameters, Results};
use wirepace_peers::stamp::packet::Reply;
use wirepace_peers::twamp::message;

use crate::pieces;

pub fn iperf3(bytes: &[u8]) {
    if let Ok(test) = serde_json::from_slice::<Parameters>(bytes) {
        test.server_sends(test.streams());
    }
    if let Ok(results) = serde_json::from_slice::<Results>(bytes) {
        results.streams.iter().for_each(|totals| _ = arrivals(totals, 1000, 1000));
    }
    for counter in [Counter::Bits32, Counter::Bits64] {
        counter.parse(bytes, bytes.len() as u64);
    }
}

pub fn twamp(bytes: &[u8]) {
    let mut splitter = Splitter::default();
    for piece in pieces(bytes) {
        let _ = piece.first_chunk().map(message::answer_greeting);
        let _ = piece.first_chunk().map(message::read_server_start);
        let _ = piece.first_chunk().map(message::read_accept_session);
        let _ = piece.first_chunk().map(message::read_start_ack);
        if let Some(reply) = Reply::parse(piece) {
            let (sequence, reflector_sequence) = (reply.sender.sequence, reply.reflector.sequence);
            splitter.add(Reflection { sequence, reflector_sequence, near_ns: [0, i64::MAX], far_ns: reply.times_ns() });
        }
    }
    splitter.finish();
}
