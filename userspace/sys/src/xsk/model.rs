//! The kernel's side of a queue, played on ordinary memory, for tests and benchmarks.
//!
//! It panics when the other side breaks a rule of `af_xdp.rst`.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::io;

use super::ring::{Consumer, Producer, in_memory};
use super::umem::{CHUNK, Umem};
use super::{CONTINUED, Descriptor, Inbox, Kick, Outbox, Queue};

const SEND_CHUNKS: usize = 80;
const HEADROOM: usize = 256;

pub struct Model(RefCell<Kernel>);

/// What one kick does: the frames that it takes, and the errno that it returns.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub frames: usize,
    pub errno: Option<i32>,
}

pub struct Kernel {
    umem: Umem,
    fill: Consumer<u64>,
    received: Producer<Descriptor>,
    send: Consumer<Descriptor>,
    completed: Producer<u64>,
    /// Outcomes for the coming kicks. Without one, a kick takes and completes everything.
    pub script: VecDeque<Outcome>,
    /// Frames taken and not yet completed, with their bytes at the time.
    in_flight: Vec<(Vec<Descriptor>, Vec<u8>)>,
    /// Frames that left, as they were when taken.
    pub wire: Vec<Vec<u8>>,
    pub dropped: u64,
    /// The driver ran out of buffers and has not been kicked since.
    starved: bool,
    ignores_kicks: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub ring_size: u32,
    /// Where the rings' indices start.
    pub first_index: u32,
    pub zero_copy: bool,
    /// On a driver whose sending side busy polling doesn't reach.
    pub busy_poll: bool,
}

impl Queue<Model> {
    pub fn in_memory(shape: Shape, filler: &[u8]) -> io::Result<Self> {
        let size = shape.ring_size.next_power_of_two();
        let chunks = SEND_CHUNKS..SEND_CHUNKS + size as usize;
        let umem = Umem::new(chunks.end)?;
        let (our_fill, fill) = in_memory(size, shape.first_index)?;
        let (received, our_received) = in_memory(size, shape.first_index)?;
        let (our_send, send) = in_memory(size, shape.first_index)?;
        let (completed, our_completed) = in_memory(size, shape.first_index)?;
        send.ask_for_kick(true);
        let (script, in_flight, wire) = Default::default();
        Ok(Self {
            inbox: Inbox::new(umem.clone(), chunks, our_fill, our_received, shape.busy_poll),
            outbox: Outbox::new(
                umem.clone(),
                SEND_CHUNKS,
                filler,
                (our_send, our_completed),
                shape.zero_copy,
                shape.busy_poll,
            ),
            kernel: Model(RefCell::new(Kernel {
                umem,
                fill,
                received,
                send,
                completed,
                script,
                in_flight,
                wire,
                dropped: 0,
                starved: false,
                ignores_kicks: shape.zero_copy && shape.busy_poll,
            })),
        })
    }
}

impl Model {
    pub fn state(&self) -> RefMut<'_, Kernel> {
        self.0.borrow_mut()
    }

    fn transmit(&self) -> io::Result<()> {
        let mut kernel = self.state();
        let scripted = kernel.script.pop_front();
        let Outcome { frames, errno } = scripted.unwrap_or(Outcome { frames: usize::MAX, errno: None });
        for _ in 0..frames {
            let Some(frame) = kernel.take_frame() else { break };
            kernel.wire.push(frame);
        }
        while scripted.is_none() && kernel.complete(0) {}
        if errno == Some(libc::EBUSY) {
            if kernel.take_frame().is_none() {
                return Ok(());
            }
            kernel.dropped += 1;
        }
        errno.map_or(Ok(()), |errno| Err(io::Error::from_raw_os_error(errno)))
    }
}

impl Kernel {
    fn read(&self, pieces: &[Descriptor]) -> Vec<u8> {
        // SAFETY: the pieces came off the TX ring and are not yet completed, so the other side leaves them alone.
        pieces
            .iter()
            .flat_map(|piece| unsafe { self.umem.view().bytes(piece.address, piece.length as usize) })
            .copied()
            .collect()
    }

    fn take_frame(&mut self) -> Option<Vec<u8>> {
        self.send.refresh();
        let mut pieces = vec![self.send.pop()?];
        while pieces.last().is_some_and(|piece| piece.options & CONTINUED != 0) {
            pieces.push(self.send.pop().expect("half a frame was published"));
        }
        self.send.release();
        assert!(pieces.len() <= 18, "too many descriptors for copy mode");
        for piece in &pieces {
            let end = piece.address as usize % CHUNK + piece.length as usize;
            assert!(piece.length > 0 && end <= CHUNK, "{piece:?} is invalid");
        }
        let bytes = self.read(&pieces);
        self.in_flight.push((pieces, bytes.clone()));
        Some(bytes)
    }

    /// Completes one of the frames in flight, if the ring has room. Any `choice` is allowed.
    pub fn complete(&mut self, choice: usize) -> bool {
        let Some(index) = choice.checked_rem(self.in_flight.len()) else { return false };
        if (self.completed.room() as usize) < self.in_flight[index].0.len() {
            return false;
        }
        let (pieces, bytes) = self.in_flight.swap_remove(index);
        assert!(self.read(&pieces) == bytes, "a buffer was rewritten before its completion");
        pieces.iter().for_each(|piece| assert!(self.completed.push(piece.address)));
        self.completed.publish();
        true
    }

    /// Takes and completes all that is queued, unread and unkicked, as a busy zero-copy driver does.
    pub fn complete_all(&mut self) {
        self.send.ask_for_kick(false);
        self.send.refresh();
        while let Some(piece) = self.send.pop() {
            assert!(self.completed.push(piece.address));
        }
        self.send.release();
        self.completed.publish();
    }

    /// Receives a frame, whole or not at all, cut into pieces of the given lengths and then of the most that fits.
    pub fn deliver(&mut self, frame: &[u8], lengths: &[usize]) -> bool {
        let mut pieces = Vec::new();
        let mut rest = frame;
        for length in lengths.iter().copied().chain(std::iter::repeat(CHUNK)) {
            let piece;
            (piece, rest) = rest.split_at(length.min(CHUNK - HEADROOM).min(rest.len()));
            pieces.push(piece);
            if rest.is_empty() {
                break;
            }
        }
        if self.starved || (self.fill.refresh() as usize) < pieces.len() {
            self.starved = true;
            self.fill.ask_for_kick(true);
            return false;
        }
        for (index, piece) in pieces.iter().enumerate() {
            let chunk = self.fill.pop().expect("counted above");
            assert!(chunk as usize >= SEND_CHUNKS * CHUNK, "a send buffer is on the fill ring");
            let address = chunk + HEADROOM as u64;
            // SAFETY: the chunk came off the fill ring, so it is the kernel's.
            unsafe { self.umem.view().bytes_mut(address, piece.len()) }.copy_from_slice(piece);
            let options = if index + 1 < pieces.len() { CONTINUED } else { 0 };
            assert!(self.received.push(Descriptor { address, length: piece.len() as u32, options }));
        }
        self.fill.release();
        self.received.publish();
        true
    }
}

impl Kick for Model {
    fn kick_send(&self) -> io::Result<()> {
        if self.state().ignores_kicks { Ok(()) } else { self.transmit() }
    }

    fn wake_driver(&self) {
        // `poll` discards the error.
        let _ = self.transmit();
    }

    fn kick_receive(&self) {
        let mut kernel = self.state();
        kernel.starved = false;
        kernel.fill.ask_for_kick(false);
    }
}
