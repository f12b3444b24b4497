//! The ring code against a model of the kernel, which panics if a buffer is misused.

#![allow(clippy::unwrap_used)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wirepace_sys::xsk::model::{Model, Outcome, Shape};
use wirepace_sys::xsk::{Flushed, Layout, PREFIX_BYTES, Queue, SINGLE_BUFFER_PAYLOAD};

const HEADER: usize = 42;

fn filler() -> Vec<u8> {
    (0..65_536_usize).map(|offset| (offset % 251) as u8).collect()
}

fn queue(first_index: u32, zero_copy: bool) -> Queue<Model> {
    Queue::in_memory(Shape { ring_size: 64, first_index, zero_copy, busy_poll: false }, &filler()).unwrap()
}

fn push(queue: &mut Queue<Model>, payload_bytes: usize, mark: u8, frames: usize) -> usize {
    queue.outbox.push(&Layout::new(HEADER, payload_bytes).unwrap(), frames, |prefix| *prefix = [mark; PREFIX_BYTES])
}

fn outcome() -> impl Strategy<Value = Outcome> {
    let errno = prop::sample::select(vec![
        None,
        Some(libc::EAGAIN),
        Some(libc::ENETDOWN),
        Some(libc::ENOBUFS),
        Some(libc::EINTR),
        Some(libc::EBUSY),
    ]);
    (0_usize..4, errno).prop_map(|(frames, errno)| Outcome { frames, errno })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_frame_leaves_once_and_whole_or_is_counted_as_dropped(
        before_wrap in 0_u32..100,
        steps in prop::collection::vec(
            (prop::sample::select(vec![18, 1472, 3990, 3991, 7680, 7681, 8972, 65_507]), 0_usize..9, prop::collection::vec(outcome(), 8), prop::collection::vec(any::<usize>(), 0..6)),
            1..60,
        ),
    ) {
        let (mut queue, filler) = (queue(u32::MAX - before_wrap, false), filler());
        let (mut queued, mut dropped) = (Vec::new(), 0);
        for (mark, (payload_bytes, frames, script, completions)) in (0..).zip(steps) {
            let frame = [&[mark; HEADER + 18], &filler[18..payload_bytes]].concat();
            queued.extend(std::iter::repeat_n(frame, push(&mut queue, payload_bytes, mark, frames)));
            queue.kernel.state().script = script.into();
            dropped += queue.outbox.flush(&queue.kernel).unwrap().dropped;
            // Late, and in any order.
            completions.into_iter().for_each(|choice| _ = queue.kernel.state().complete(choice));
        }
        queue.kernel.state().script.clear();
        prop_assert_eq!(queue.outbox.flush(&queue.kernel).unwrap(), Flushed { dropped: 0, drained: true });

        let kernel = queue.kernel.state();
        prop_assert_eq!((dropped, kernel.wire.len() as u64 + dropped), (kernel.dropped, queued.len() as u64));
        let mut rest = queued.iter();
        prop_assert!(kernel.wire.iter().all(|sent| rest.any(|frame| frame == sent)), "frames changed, or changed order");
    }

    #[test]
    fn frames_arrive_whole_wherever_batches_and_buffers_end(
        before_wrap in 0_u32..100,
        steps in prop::collection::vec((60_usize..9100, prop::collection::vec(0_usize..4000, 0..4), 0_u32..6), 1..150),
    ) {
        let (mut queue, filler) = (queue(u32::MAX - before_wrap, true), filler());
        let (mut delivered, mut received) = (Vec::new(), Vec::new());
        let mut receive = |queue: &mut Queue<Model>, budget| {
            queue.inbox.receive(&queue.kernel, budget, |frame| received.push(frame.pieces().flatten().copied().collect::<Vec<_>>()))
        };
        for (start, (bytes, splits, budget)) in steps.into_iter().enumerate() {
            let frame = &filler[start..start + bytes];
            if queue.kernel.state().deliver(frame, &splits) {
                delivered.push(frame.to_vec());
            }
            receive(&mut queue, budget);
        }
        // One call stops at the ring's end.
        prop_assert!(receive(&mut queue, 64) || receive(&mut queue, 64));
        prop_assert!(received == delivered);
        // Every chunk is back, and a driver that had run dry has been kicked.
        prop_assert!((0..64).all(|_| queue.kernel.state().deliver(&filler[..60], &[])));
    }
}

#[test]
fn waiting_frames_are_matched_only_within_their_own_payload() {
    let mut queue = queue(0, true);
    assert_eq!([push(&mut queue, 100, 1, 2), push(&mut queue, 8972, 2, 3)], [2, 3]);
    let payload = |mark, bytes| [&[mark; 18], &filler()[18..bytes]].concat();
    assert_eq!([1, 2, 3].map(|mark| queue.outbox.waiting(&[mark; 4])), [2, 3, 0]);
    assert_eq!([100, 101].map(|bytes| queue.outbox.waiting(&payload(1, bytes))), [2, 0]);
    // These are the very bytes in memory, from the payload's start into the next chunk.
    let into_the_next_chunk = [payload(1, SINGLE_BUFFER_PAYLOAD), vec![0; 8]].concat();
    assert_eq!(queue.outbox.waiting(&into_the_next_chunk), 0);
}

#[test]
fn each_errno_has_its_meaning() {
    let flushed = |errno, zero_copy| {
        let mut queue = queue(0, zero_copy);
        assert_eq!(push(&mut queue, 8972, 1, 1), 1);
        queue.kernel.state().script = [Outcome { frames: 0, errno }].into();
        queue.outbox.flush(&queue.kernel).map_err(|error| error.raw_os_error())
    };
    // Success with nothing taken is a full completion ring on older kernels.
    for kept in [None, Some(libc::EAGAIN), Some(libc::ENETDOWN), Some(libc::ENOBUFS)] {
        assert_eq!(
            [false, true].map(|zero_copy| flushed(kept, zero_copy)),
            [Ok(Flushed { dropped: 0, drained: false }); 2]
        );
    }
    assert_eq!(flushed(Some(libc::EBUSY), false), Ok(Flushed { dropped: 1, drained: true }));
    for fatal in [libc::ENXIO, libc::EINVAL, libc::EOVERFLOW] {
        assert_eq!(flushed(Some(fatal), false), Err(Some(fatal)));
    }
}

#[test]
fn frames_leave_by_a_driver_whose_sending_side_busy_polling_does_not_reach() {
    let shape = Shape { ring_size: 64, first_index: 0, zero_copy: true, busy_poll: true };
    let mut queue = Queue::in_memory(shape, &filler()).unwrap();
    assert_eq!(push(&mut queue, 1472, 1, 3), 3);
    queue.outbox.flush(&queue.kernel).unwrap();
    assert_eq!(queue.kernel.state().wire.len(), 3);
}

#[test]
fn without_completions_the_buffers_run_out_and_none_is_reused() {
    let mut queue = queue(0, true);
    queue.kernel.state().script = vec![Outcome { frames: 100, errno: None }; 20].into();
    let mut sent = 0;
    for mark in 0..10 {
        sent += push(&mut queue, 100, mark, 10);
        queue.outbox.flush(&queue.kernel).unwrap();
    }
    assert_eq!(sent, 64, "the model has 64 head chunks");
    assert!(queue.kernel.state().complete(5));
    assert_eq!(push(&mut queue, 100, 99, 10), 1);
}
