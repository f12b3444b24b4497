//! The kernel's side of a queue, played on ordinary memory, for tests and benchmarks.
//!
//! It panics when the other side breaks a rule of `af_xdp.rst`.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::io;

use super::descriptor::{CONTINUED, Descriptor};
use super::inbox::Inbox;
use super::kick::Kick;
use super::outbox::Outbox;
use super::ring::{Consumer, Producer, in_memory};
use super::socket::Queue;
use super::umem::{CHUNK, Umem};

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
    send_chunks: usize,
    /// A model of a driver moves the frames, so kicks are only counted.
    has_driver: bool,
    pub send_kicks: u64,
    pub receive_kicks: u64,
    /// The chunks on the NIC's receive ring.
    posted: VecDeque<u64>,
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
        Self::with_send_chunks(shape, SEND_CHUNKS, filler)
    }

    /// For a model of a driver, which answers the kicks and moves the frames itself.
    pub fn behind_driver(shape: Shape, send_chunks: usize, filler: &[u8]) -> io::Result<Self> {
        Self::with_send_chunks(shape, send_chunks, filler).inspect(|queue| queue.kernel.state().has_driver = true)
    }

    fn with_send_chunks(shape: Shape, send_chunks: usize, filler: &[u8]) -> io::Result<Self> {
        let size = shape.ring_size.next_power_of_two();
        let chunks = send_chunks..send_chunks + size as usize;
        let umem = Umem::new(chunks.end)?;
        let (our_fill, fill) = in_memory(size, shape.first_index)?;
        let (received, our_received) = in_memory(size, shape.first_index)?;
        let (our_send, send) = in_memory(size, shape.first_index)?;
        let (completed, our_completed) = in_memory(size, shape.first_index)?;
        send.ask_for_kick(true);
        Ok(Self {
            inbox: Inbox::new(umem.clone(), chunks, our_fill, our_received, shape.busy_poll),
            outbox: Outbox::new(
                umem.clone(),
                send_chunks,
                filler,
                (our_send, our_completed),
                shape.zero_copy,
                shape.busy_poll,
                false,
            ),
            kernel: Model(RefCell::new(Kernel {
                umem,
                fill,
                received,
                send,
                completed,
                script: VecDeque::new(),
                in_flight: Vec::new(),
                wire: Vec::new(),
                dropped: 0,
                starved: false,
                ignores_kicks: shape.zero_copy && shape.busy_poll,
                send_chunks,
                has_driver: false,
                send_kicks: 0,
                receive_kicks: 0,
                posted: VecDeque::new(),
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
        if kernel.has_driver {
            kernel.send_kicks += 1;
            return Ok(());
        }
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
        let bytes = |piece: &Descriptor| unsafe { self.umem.view().bytes(piece.address, piece.length as usize) };
        pieces.iter().map(bytes).collect::<Vec<_>>().concat()
    }

    /// Takes the next frame off the TX ring. It is in flight until it is completed.
    pub fn take_frame(&mut self) -> Option<Vec<u8>> {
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
        let (pieces, bytes) = self.in_flight.remove(index);
        assert!(self.read(&pieces) == bytes, "a buffer was rewritten before its completion");
        pieces.iter().for_each(|piece| assert!(self.completed.push(piece.address)));
        self.completed.publish();
        true
    }

    pub fn complete_oldest(&mut self) -> bool {
        self.complete(0)
    }

    pub fn need_send_wakeup(&self, is_needed: bool) {
        self.send.ask_for_kick(is_needed);
    }

    pub fn posted(&self) -> usize {
        self.posted.len()
    }

    /// Moves up to so many chunks from the fill ring to the NIC's, and returns how many. A short refill sets
    /// `need_wakeup`.
    pub fn post(&mut self, wanted: usize) -> usize {
        let found = wanted.min(self.fill.refresh() as usize);
        self.posted.extend((0..found).filter_map(|_| self.fill.pop()));
        self.fill.release();
        self.fill.ask_for_kick(found < wanted);
        found
    }

    /// Receives a frame into the chunks that `post` took, whole or not at all.
    pub fn deliver_to_posted(&mut self, frame: &[u8], piece_bytes: usize) -> bool {
        let pieces: Vec<_> = frame.chunks(piece_bytes.min(CHUNK - HEADROOM)).collect();
        let has_room = self.posted.len() >= pieces.len();
        if has_room {
            self.write(&pieces);
        }
        has_room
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
        self.post(pieces.len());
        self.write(&pieces);
        true
    }

    fn write(&mut self, pieces: &[&[u8]]) {
        for (index, piece) in pieces.iter().enumerate() {
            let chunk = self.posted.pop_front().expect("the caller has counted them");
            assert!(chunk as usize >= self.send_chunks * CHUNK, "a send buffer is on the fill ring");
            let address = chunk + HEADROOM as u64;
            // SAFETY: the chunk came off the fill ring, so it is the kernel's.
            unsafe { self.umem.view().bytes_mut(address, piece.len()) }.copy_from_slice(piece);
            let options = if index + 1 < pieces.len() { CONTINUED } else { 0 };
            assert!(self.received.push(Descriptor { address, length: piece.len() as u32, options }));
        }
        self.received.publish();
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
        if kernel.has_driver {
            kernel.receive_kicks += 1;
            return;
        }
        kernel.starved = false;
        kernel.fill.ask_for_kick(false);
    }
}
