//! The heads of flows that arrive on every queue. Each queue has a ring buffer, and one worker merges them by arrival.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use wirepace_core::time::Mono;
use wirepace_sys::ebpf::HEAD_BYTES;
use wirepace_sys::head_ring::HeadRing;

use super::parser::arrival_time;

pub(super) struct MergedRings {
    rings: Vec<HeadRing>,
    /// When the next head of each ring arrived, with the ring's index. It has room for them all.
    next: BinaryHeap<Reverse<(Mono, usize)>>,
}

fn next_arrival(ring: &mut HeadRing) -> Option<Mono> {
    ring.peek().map(|head| arrival_time(head))
}

impl MergedRings {
    pub fn new(rings: Vec<HeadRing>) -> Self {
        Self { next: BinaryHeap::with_capacity(rings.len()), rings }
    }

    pub fn waiting(&mut self) -> u32 {
        self.rings.iter_mut().map(HeadRing::waiting).sum()
    }

    /// Of the heads that `waiting` found.
    pub fn next_arrival(&mut self) -> Option<Mono> {
        self.rings.iter_mut().filter_map(next_arrival).min()
    }

    /// Shows `visit` up to `budget` heads, the earliest first. It takes only those from before `now`, since none older
    /// can still come. Returns whether that was all of those.
    #[inline]
    pub fn receive(&mut self, budget: u32, now: Mono, mut visit: impl FnMut(&[u8; HEAD_BYTES])) -> bool {
        self.next.clear();
        let mut is_being_written = false;
        for (index, ring) in self.rings.iter_mut().enumerate() {
            ring.waiting();
            match next_arrival(ring) {
                Some(at) => self.next.push(Reverse((at, index))),
                None => is_being_written |= !ring.is_drained(),
            }
        }
        for _ in 0..budget {
            let Some(mut first) = self.next.peek_mut().filter(|first| first.0.0 < now) else { break };
            let Reverse((at, index)) = &mut *first;
            let ring = &mut self.rings[*index];
            ring.peek().into_iter().for_each(&mut visit);
            ring.advance();
            if let Some(next) = next_arrival(ring) {
                *at = next;
            } else {
                is_being_written |= !ring.is_drained();
                PeekMut::pop(first);
            }
        }
        self.rings.iter_mut().for_each(HeadRing::release);
        !is_being_written && self.next.peek().is_none_or(|Reverse((at, _))| *at >= now)
    }
}
