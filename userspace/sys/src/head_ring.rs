//! The reading end of a BPF ring buffer, into which the XDP program writes the heads of frames.
//!
//! The kernel maps a page with the consumer's position, a page with the producers', and then the data twice over, so
//! that no record wraps. A record is an 8-byte header and its bytes. All of ours have the same length.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use libbpf_rs::libbpf_sys::{self, BPF_RINGBUF_BUSY_BIT, BPF_RINGBUF_DISCARD_BIT, BPF_RINGBUF_HDR_SZ};
use libbpf_rs::{MapHandle, MapType};
use wirepace_ebpf::HEAD_BYTES;

use crate::cpu;
use crate::mapping::Mapping;

const HEADER_BYTES: usize = BPF_RINGBUF_HDR_SZ as usize;
const RECORD_BYTES: usize = HEADER_BYTES + HEAD_BYTES;

pub struct HeadRing {
    map: MapHandle,
    consumer_page: Mapping,
    producer_pages: Mapping,
    page_bytes: usize,
    /// A power of two.
    data_bytes: usize,
    /// In bytes since the ring was made, like the producers' position.
    position: usize,
    /// The producers' position when last read.
    produced: usize,
    /// The position that the kernel was last told.
    released: usize,
}

impl HeadRing {
    pub(crate) fn new(heads: u32) -> io::Result<Self> {
        let page_bytes = cpu::page_bytes()?;
        let data_bytes = (heads as usize * RECORD_BYTES).next_power_of_two().max(page_bytes);
        let options = libbpf_sys::bpf_map_create_opts {
            sz: size_of::<libbpf_sys::bpf_map_create_opts>() as _,
            ..Default::default()
        };
        let entries = u32::try_from(data_bytes).map_err(io::Error::other)?;
        let map =
            MapHandle::create(MapType::RingBuf, Some("heads"), 0, 0, entries, &options).map_err(io::Error::other)?;
        let consumer_page = Mapping::of_map(map.as_fd(), 0, page_bytes, libc::PROT_READ | libc::PROT_WRITE)?;
        let producer_pages = Mapping::of_map(map.as_fd(), page_bytes, page_bytes + 2 * data_bytes, libc::PROT_READ)?;
        Ok(Self { map, consumer_page, producer_pages, page_bytes, data_bytes, position: 0, produced: 0, released: 0 })
    }

    /// How many heads fit.
    pub fn capacity(&self) -> u32 {
        ((self.data_bytes - 1) / RECORD_BYTES) as u32
    }

    /// Looks for new heads, and returns how many there are to take, with any that are still being written.
    #[inline]
    pub fn waiting(&mut self) -> u32 {
        // SAFETY: the page starts with the producers' position, an aligned word that the kernel stores atomically.
        self.produced = unsafe { AtomicUsize::from_ptr(self.producer_pages.start().cast()) }.load(Ordering::Acquire);
        (self.produced.wrapping_sub(self.position) / RECORD_BYTES) as u32
    }

    /// Whether all that `waiting` found has been taken.
    #[inline]
    pub fn is_drained(&self) -> bool {
        self.position == self.produced
    }

    /// The record at the consumer's position, which must be before the producers'.
    #[inline(always)]
    fn record(&self) -> Record<'_> {
        let header =
            self.producer_pages.start().wrapping_add(self.page_bytes + (self.position & (self.data_bytes - 1)));
        // SAFETY: a record starts with an aligned length word, which the kernel changes atomically.
        let length = unsafe { AtomicU32::from_ptr(header.cast()) }.load(Ordering::Acquire);
        if length & BPF_RINGBUF_BUSY_BIT != 0 {
            return Record::BeingWritten;
        }
        if length & BPF_RINGBUF_DISCARD_BIT != 0 {
            return Record::Discarded;
        }
        // SAFETY: the data is mapped twice, so the head is in bounds. It is complete, and nothing writes there until
        // the consumer's position has moved on, which takes a mutable borrow.
        Record::Head(unsafe { &*header.wrapping_add(HEADER_BYTES).cast() })
    }

    /// The next of the heads that `waiting` found, if it is complete.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<&[u8; HEAD_BYTES]> {
        while !self.is_drained() && matches!(self.record(), Record::Discarded) {
            self.advance();
        }
        match (!self.is_drained()).then(|| self.record())? {
            Record::Head(head) => Some(head),
            Record::BeingWritten | Record::Discarded => None,
        }
    }

    /// Moves past the head that `peek` gave. The kernel gets its room back on `release`.
    #[inline(always)]
    pub fn advance(&mut self) {
        if !self.is_drained() {
            self.position = self.position.wrapping_add(RECORD_BYTES);
        }
    }

    /// The kernel reads this position for each frame, so it is stored once for a batch.
    #[inline]
    pub fn release(&mut self) {
        if self.position != std::mem::replace(&mut self.released, self.position) {
            // SAFETY: the page starts with the consumer's position, an aligned word that the kernel loads atomically.
            unsafe { AtomicUsize::from_ptr(self.consumer_page.start().cast()) }.store(self.position, Ordering::Release);
        }
    }

    /// Shows up to `budget` heads to `visit`, in the order of their arrival. Returns whether that was all.
    #[inline]
    pub fn receive(&mut self, budget: u32, mut visit: impl FnMut(&[u8; HEAD_BYTES])) -> bool {
        for _ in 0..self.waiting().min(budget) {
            match self.record() {
                Record::Head(head) => visit(head),
                Record::Discarded => {}
                Record::BeingWritten => break,
            }
            self.position = self.position.wrapping_add(RECORD_BYTES);
        }
        self.release();
        self.is_drained()
    }
}

enum Record<'a> {
    Head(&'a [u8; HEAD_BYTES]),
    BeingWritten,
    Discarded,
}

impl AsFd for HeadRing {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}
