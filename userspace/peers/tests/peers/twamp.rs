use wirepace_core::time::{SECOND, Stamp};
use wirepace_peers::directions::{Reflection, Splitter};
use wirepace_peers::twamp::message::{SessionRequest, answer_greeting, read_accept_session};

use crate::NEW_YEAR;

#[test]
fn a_request_has_the_layout_of_rfc_5357() {
    let (sender, reflector) = ("192.0.2.1:4660".parse().unwrap(), "192.0.2.2:862".parse().unwrap());
    let request = SessionRequest {
        sender,
        reflector,
        payload_bytes: 41,
        start: Stamp(NEW_YEAR),
        timeout_ns: 3 * SECOND / 2,
        dscp: 46,
    };
    let zeros = |bytes| "00".repeat(bytes);
    let (ends, times) = (format!("1234035ec0000201{0}c0000202{0}", zeros(12)), "eb1f0400000000000000000180000000");
    assert_eq!(
        hex::encode(request.to_bytes()),
        format!("0504{}{ends}{}0000001b{times}2e{}", zeros(10), zeros(16), zeros(27))
    );
}

#[test]
fn a_server_that_refuses_is_understood() {
    let mut greeting = [0; 64];
    greeting[15] = 6;
    assert!(answer_greeting(&greeting).unwrap_err().contains("unauthenticated"));
    assert!(read_accept_session(&[4; 48]).unwrap_err().contains("limits"));
}

/// Each reply is the two numbers, and its delay each way. The reflector's clock is an hour ahead.
fn split(replies: &[(u32, u32, i64, i64)]) -> wirepace_core::results::directions::Directions {
    let mut splitter = Splitter::default();
    for &(sequence, reflector_sequence, out_ns, back_ns) in replies {
        let sent_ns = i64::from(sequence) * 1000;
        let far_ns = [0, 7].map(|held_ns| 3600 * SECOND + sent_ns + out_ns + held_ns);
        splitter.add(Reflection {
            sequence,
            reflector_sequence,
            near_ns: [sent_ns, sent_ns + out_ns + 7 + back_ns],
            far_ns,
        });
    }
    splitter.finish().unwrap()
}

#[test]
fn each_direction_has_what_the_reflectors_numbers_allow() {
    let ways = split(&[(2, 1, 50, 60), (3, 2, 80, 55), (7, 4, 50, 60)]);
    assert_eq!([ways.forward.lost, ways.reverse.lost], [Some(2), Some(1)]);
    assert_eq!(
        [ways.forward, ways.reverse].map(|way| way.ipdv_ns.map(|ipdv| (ipdv.count, ipdv.max))),
        [Some((1, 30)), Some((1, -5))]
    );
    assert_eq!(split(&[(2, 2, 1, 1), (5, 5, 1, 1)]).reverse.lost, None, "it copies the numbers");
    assert_eq!(split(&[(2, 1, 1, 1), (4, 3, 1, 1), (3, 2, 1, 1)]).reverse.lost, None, "reordered");
    assert_eq!(split(&[(2, 1, 1, 1), (3, 9, 1, 1)]).reverse.lost, None, "it counts other sessions too");
}
