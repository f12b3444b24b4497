//! The receiving half of a queue.

use std::ops::Range;

use super::descriptor::{CONTINUED, Descriptor};
use super::kick::Kick;
use super::ring::{Consumer, Producer};
use super::umem::{CHUNK, Umem, View};

/// Well above the kernel's 18, so a longer chain is no packet of ours.
const MOST_PIECES: usize = 48;

pub struct Inbox {
    umem: Umem,
    fill: Producer<u64>,
    received: Consumer<Descriptor>,
    /// A batch can end in the middle of a packet.
    pieces: Vec<Descriptor>,
    chunks: usize,
    /// Busy polling runs the driver only inside system calls.
    always_kick: bool,
}

/// One received frame. Where its pieces are split is the driver's affair.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    umem: View<'a>,
    pieces: &'a [Descriptor],
}

impl<'a> Frame<'a> {
    #[inline]
    pub fn pieces(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let umem = self.umem;
        // SAFETY: these chunks came off the RX ring, and go back on the fill ring only once the frame is gone.
        self.pieces.iter().map(move |piece| unsafe { umem.bytes(piece.address, piece.length as usize) })
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.pieces.iter().map(|piece| piece.length as usize).sum()
    }
}

impl Inbox {
    /// Hands `chunks` to the kernel. `fill` must have room for them all.
    pub(super) fn new(
        umem: Umem,
        chunks: Range<usize>,
        mut fill: Producer<u64>,
        received: Consumer<Descriptor>,
        always_kick: bool,
    ) -> Self {
        let chunks = chunks.filter(|chunk| fill.push((chunk * CHUNK) as u64)).count();
        fill.publish();
        Self { umem, fill, received, pieces: Vec::with_capacity(MOST_PIECES), chunks, always_kick }
    }

    pub fn chunks(&self) -> usize {
        self.chunks
    }

    /// How many descriptors there are to take.
    #[inline]
    pub fn waiting(&mut self) -> u32 {
        self.received.refresh()
    }

    /// The first piece of the frame that `receive` will show next, if `waiting` has found it.
    #[inline]
    pub fn peek(&self) -> Option<&[u8]> {
        let piece = self.pieces.first().copied().or(self.received.peek())?;
        // SAFETY: the chunk is ours until `receive` recycles it, which needs the borrow back.
        Some(unsafe { self.umem.view().bytes(piece.address, piece.length as usize) })
    }

    /// Takes up to `budget` descriptors, or to the ring's end, and shows each whole frame to `visit`. Returns whether it
    /// took all there were.
    #[inline]
    pub fn receive(&mut self, kernel: &impl Kick, budget: u32, mut visit: impl FnMut(Frame<'_>)) -> bool {
        let available = self.received.refresh();
        let (taken, umem) = (self.received.take(budget), self.umem.view());
        let mut is_midway = !self.pieces.is_empty();
        for piece in taken {
            let is_last = piece.options & CONTINUED == 0;
            if is_last && !is_midway {
                visit(Frame { umem, pieces: std::slice::from_ref(piece) });
                recycle(&mut self.fill, *piece);
                continue;
            }
            is_midway = !is_last;
            if self.pieces.len() < MOST_PIECES {
                self.pieces.push(*piece);
            } else {
                recycle(&mut self.fill, *piece);
            }
            if is_last {
                visit(Frame { umem, pieces: &self.pieces });
                self.pieces.drain(..).for_each(|piece| recycle(&mut self.fill, piece));
            }
        }
        let took_all = taken.len() == available as usize;
        if available > 0 {
            self.received.release();
            self.fill.publish();
        }
        // A zero-copy driver that ran out of buffers receives nothing more until it is kicked.
        if self.always_kick || self.fill.needs_kick() {
            kernel.kick_receive();
        }
        took_all
    }
}

#[inline]
fn recycle(fill: &mut Producer<u64>, piece: Descriptor) {
    // SAFETY: the ring holds all the chunks at once, and this one is not on it.
    unsafe { fill.cursor() }.push(piece.address & !(CHUNK as u64 - 1));
}
