//! All that one worker reads of an interface: some of its queues' sockets, and ring buffers of heads.

use wirepace_core::time::Mono;
use wirepace_sys::head_ring::HeadRing;

use super::merged_rings::MergedRings;
use super::parser::{BUDGET, Parser, arrival_time};
use super::queue::SharedQueue;
use crate::receive::{DatagramSink, Input};

enum Source {
    /// With the queue's number.
    Queue(u32, Box<SharedQueue>),
    Heads(HeadRing, Box<Parser>),
    MergedHeads(MergedRings, Box<Parser>),
}

impl Source {
    #[inline]
    fn waiting(&mut self) -> u32 {
        match self {
            Self::Queue(_, shared) => shared.queue.inbox.waiting(),
            Self::Heads(ring, _) => ring.waiting(),
            Self::MergedHeads(rings, _) => rings.waiting(),
        }
    }

    /// `None` if nothing waits.
    fn next_arrival(&mut self) -> Option<Mono> {
        if self.waiting() == 0 {
            return None;
        }
        let start = match self {
            Self::Queue(_, shared) => shared.queue.inbox.peek(),
            Self::Heads(ring, _) => ring.peek().map(|head| &head[..]),
            Self::MergedHeads(rings, _) => return Some(rings.next_arrival().unwrap_or_default()),
        };
        Some(arrival_time(start.unwrap_or_default()))
    }

    #[inline]
    fn read(&mut self, budget: u32, now: Mono, sink: &mut impl DatagramSink) -> Mono {
        match self {
            Self::Queue(_, shared) => shared.read(budget, now, sink),
            Self::Heads(ring, parser) => {
                let (mut batch, mut run) = parser.begin();
                let drained = ring.receive(
                    budget,
                    #[inline(always)]
                    |head| batch.add(&mut run, head, sink),
                );
                batch.end(run, drained, now, sink)
            }
            Self::MergedHeads(rings, parser) => {
                let (mut batch, mut run) = parser.begin();
                let drained = rings.receive(budget, now, |head| batch.add(&mut run, head, sink));
                batch.end(run, drained, now, sink)
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct XdpInput {
    /// Each with how much of it the present batch takes.
    sources: Vec<(Source, u32)>,
}

impl XdpInput {
    pub fn add_queue(&mut self, number: u32, queue: Box<SharedQueue>) {
        self.sources.push((Source::Queue(number, queue), 0));
    }

    /// Several rings are read as one, in order of arrival.
    pub fn add_rings(&mut self, rings: Vec<HeadRing>) {
        let parser = Box::new(Parser::new(0));
        let source = match <[HeadRing; 1]>::try_from(rings) {
            Ok([ring]) => Source::Heads(ring, parser),
            Err(rings) => Source::MergedHeads(MergedRings::new(rings), parser),
        };
        self.sources.push((source, 0));
    }

    #[inline]
    pub fn queue(&mut self, number: u32) -> Option<&mut SharedQueue> {
        self.sources.iter_mut().find_map(|(source, _)| match source {
            Source::Queue(own, queue) if *own == number => Some(&mut **queue),
            _ => None,
        })
    }

    pub fn take_queue(&mut self, number: u32) -> Option<Box<SharedQueue>> {
        let is_it = |(source, _): &mut (Source, u32)| matches!(source, Source::Queue(own, _) if *own == number);
        match self.sources.extract_if(.., is_it).next()? {
            (Source::Queue(_, queue), _) => Some(queue),
            _ => None,
        }
    }

    /// Takes packets one at a time, the earliest first. Only those from before `now`, since none older can still come.
    #[cold]
    fn read_in_order(&mut self, now: Mono, sink: &mut impl DatagramSink) -> Mono {
        let mut horizon = Mono::default();
        for _ in 0..BUDGET {
            let waiting = self.sources.iter_mut().filter_map(|(source, _)| Some((source.next_arrival()?, source)));
            let Some((at, source)) = waiting.min_by_key(|(at, _)| *at).filter(|(at, _)| *at < now) else { return now };
            source.read(1, now, sink);
            horizon = at;
        }
        horizon
    }
}

fn needs_order<S: DatagramSink>(_: &S) -> bool {
    S::NEEDS_ORDER
}

impl Input for XdpInput {
    /// A flow that moves to another queue goes on in the ring buffer. Reading the two out of order would show as
    /// reordering on the path.
    #[inline]
    fn read(&mut self, now: Mono, sink: &mut impl DatagramSink) -> Mono {
        for (source, budget) in &mut self.sources {
            *budget = source.waiting().min(BUDGET);
        }
        // A second look, after all were counted, finds every packet that is older than those.
        let (mut busy_queues, mut busy_rings) = (0, 0);
        for (source, _) in &mut self.sources {
            let busy = if matches!(source, Source::Queue(..)) { &mut busy_queues } else { &mut busy_rings };
            *busy += u32::from(source.waiting() > 0);
        }
        if busy_queues > 0 && busy_rings > 0 || busy_queues + busy_rings > 1 && needs_order(sink) {
            return self.read_in_order(now, sink);
        }
        self.sources.iter_mut().map(|(source, budget)| source.read(*budget, now, sink)).min().unwrap_or(now)
    }
}
