//! The rings with the model of the kernel on another thread, so that only their indices order the two sides.
//!
//! Any machine shows an index that is published before its slot or buffer is written. x86 orders more than the code
//! asks for, so a weakened `Ordering` shows only on a machine such as arm64, or under ThreadSanitizer.

#![allow(clippy::unwrap_used)]

use std::time::{Duration, Instant};
use std::{io, thread};

use wirepace_sys::xsk::model::{Model, Shape};
use wirepace_sys::xsk::{Kick, Layout, PREFIX_BYTES, Queue};

const FRAMES: u32 = 10_000;
const HEADER: usize = 42;
/// The headers and the payload's first 18 bytes, which the sender writes for each frame.
const WRITTEN: usize = HEADER + 18;

/// A driver that polls by itself needs no system call.
struct NoKicks;

impl Kick for NoKicks {
    fn kick_send(&self) -> io::Result<()> {
        Ok(())
    }

    fn kick_receive(&self) {}

    fn wake_driver(&self) {}
}

/// The rings are small, so that each slot and chunk changes hands often, and their indices wrap on the way.
fn queue() -> Queue<Model> {
    let shape = Shape { ring_size: 16, first_index: u32::MAX - FRAMES / 2, zero_copy: true, busy_poll: false };
    Queue::in_memory(shape, &[0; 8192]).unwrap()
}

/// Calls `step` with the count of frames done, and adds those that it did, until all are done.
fn repeat(mut step: impl FnMut(u32) -> u32) {
    let deadline = Instant::now() + Duration::from_secs(60);
    let mut done = 0;
    while done < FRAMES {
        let more = step(done);
        if more == 0 {
            assert!(Instant::now() < deadline, "the other side stopped after {done} frames");
            thread::yield_now();
        }
        done += more;
    }
}

fn numbered(number: u32, bytes: usize) -> Vec<u8> {
    number.to_be_bytes().repeat(bytes / 4)
}

/// Every seventh frame takes two descriptors.
fn size(number: u32) -> usize {
    if number.is_multiple_of(7) { 4400 } else { 64 + number as usize % 16 * 4 }
}

#[test]
fn the_kernel_reads_each_frame_as_it_was_written() {
    let Queue { mut outbox, kernel, .. } = queue();
    let driver = thread::spawn(move || {
        repeat(|done| {
            kernel.kick_send().unwrap();
            let wire = std::mem::take(&mut kernel.state().wire);
            for (number, frame) in (done..).zip(&wire) {
                assert_eq!(frame.len(), HEADER + size(number));
                assert_eq!(frame[..WRITTEN], numbered(number, WRITTEN));
            }
            wire.len() as u32
        });
    });
    repeat(|number| {
        let layout = Layout::new(HEADER, size(number)).unwrap();
        let write = |prefix: &mut [u8; PREFIX_BYTES]| prefix.copy_from_slice(&numbered(number, PREFIX_BYTES));
        let queued = outbox.push(&layout, 1, write);
        outbox.flush(&NoKicks).unwrap();
        queued as u32
    });
    driver.join().unwrap();
}

#[test]
fn each_frame_is_read_as_the_kernel_wrote_it() {
    let Queue { mut inbox, kernel, .. } = queue();
    let driver = thread::spawn(move || {
        repeat(|number| {
            kernel.kick_receive();
            kernel.state().deliver(&numbered(number, size(number)), &[]).into()
        });
    });
    repeat(|done| {
        let mut number = done;
        inbox.receive(&NoKicks, 5, |frame| {
            assert_eq!(frame.pieces().collect::<Vec<_>>().concat(), numbered(number, size(number)));
            number += 1;
        });
        number - done
    });
    driver.join().unwrap();
}
