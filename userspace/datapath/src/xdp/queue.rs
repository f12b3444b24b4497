//! One queue of an interface, which several flows send on and receive from.

use std::io;

use wirepace_core::findings::Error;
use wirepace_core::packet::cycle::Cycle;
use wirepace_core::packet::frame::FrameTemplate;
use wirepace_core::packet::frame::{Addressing, PREFIX_BYTES, SENT_TTL};
use wirepace_core::packet::probe::{Kind, Probe};
use wirepace_core::packet::vdif::Framer;
use wirepace_core::time::{Mono, Stamp};
use wirepace_core::trial::{Ecn, FlowSpec};
use wirepace_core::{Failure, Result};
use wirepace_sys::xsk::Outbox;
use wirepace_sys::xsk::{Flushed, Kick, Layout, Queue, Socket, TransmitStamp};

use super::parser::{BUDGET, Parser};
use crate::receive::{DatagramSink, Receive, Sink};
use crate::send::Transmit;

pub struct SharedQueue<K = Socket> {
    pub queue: Queue<K>,
    /// A flow's frames wait in the TX ring. Copy mode doesn't say which frame it dropped, so other flows keep out until
    /// these have gone.
    is_reserved: bool,
    /// Another flow has been kept out.
    is_wanted: bool,
    /// The payload size of the latest frames sent, and the place in the TX ring from which all have had it.
    same_size_since: (usize, u32),
    parser: Parser,
}

impl<K> From<Queue<K>> for SharedQueue<K> {
    fn from(queue: Queue<K>) -> Self {
        Self::reading(queue, 0)
    }
}

impl<K> SharedQueue<K> {
    /// For a sink that reads so many of each frame's first bytes.
    pub(crate) fn reading(queue: Queue<K>, frame_bytes: usize) -> Self {
        Self { queue, is_reserved: false, is_wanted: false, same_size_since: (0, 0), parser: Parser::new(frame_bytes) }
    }
}

impl<K: Kick> SharedQueue<K> {
    /// As [`Receive::receive`], for a batch of at most `budget` descriptors.
    #[inline]
    pub(super) fn read(&mut self, budget: u32, now: Mono, sink: &mut impl DatagramSink) -> Mono {
        let (mut batch, mut run) = self.parser.begin();
        let drained = self.queue.inbox.receive(
            &self.queue.kernel,
            budget,
            #[inline(always)]
            |frame| batch.add(&mut run, frame, sink),
        );
        batch.end(run, drained, now, sink)
    }
}

impl<K: Kick> Receive for SharedQueue<K> {
    #[inline]
    fn receive(&mut self, now: Mono, sink: &mut impl Sink) -> Mono {
        self.read(BUDGET, now, sink)
    }
}

/// How one flow's frames are made, and its place in the queue's turns.
pub struct FlowFrames {
    template: FrameTemplate,
    layout: Layout,
    turn: Turn,
    /// `None` if all frames have one size and one port.
    variety: Option<Box<Variety>>,
}

struct Variety {
    sizes: Box<[(FrameTemplate, Layout)]>,
    /// Indices into `sizes`.
    order: Cycle<u8>,
    ports: Cycle<u16>,
    rewrite: Option<fn(&Probe) -> Probe>,
}

#[derive(Default)]
struct Turn {
    /// Where the flow's last frame ends in the ring, until the kernel has taken that.
    queued_until: Option<u32>,
    /// The flow has kept another out, so it sits out one round.
    gives_way: bool,
}

impl FlowFrames {
    pub fn new(template: FrameTemplate) -> Result<Self> {
        let layout = Layout::new(template.header_bytes(), template.payload_bytes());
        let layout = layout.ok_or_else(|| Failure::of(Error::FrameTooLarge {}))?;
        Ok(Self { template, layout, turn: Turn::default(), variety: None })
    }

    /// For a flow that may have a mix of sizes, or take `ports` in turn.
    pub fn of_flow(spec: &FlowSpec, addressing: &Addressing, ports: &[u16], token: u32) -> Result<Self> {
        let marks = [Ecn::bits(spec.settings.ecn), spec.settings.ttl.unwrap_or(SENT_TTL)];
        let of_size =
            |bytes: u32| Self::new(FrameTemplate::marked(marks, spec.probe_at(), addressing, token, bytes as usize)?);
        let mut frames = of_size(spec.payload_bytes)?;
        let mix = spec.settings.mix;
        if mix.is_some() || ports.len() > 1 {
            let payloads = mix.map_or(vec![spec.payload_bytes], |mix| mix.payloads(spec.payload_bytes));
            let sizes = payloads.into_iter().map(|bytes| of_size(bytes).map(|size| (size.template, size.layout)));
            let sizes = sizes.collect::<Result<_>>()?;
            let cycles = Cycle::new(mix.map_or(vec![0], |mix| mix.order())).zip(Cycle::new(ports.iter().copied()));
            frames.variety = cycles.map(|(order, ports)| Box::new(Variety { sizes, order, ports, rewrite: None }));
        }
        Ok(frames)
    }

    /// For a flow of one size from `port`, if its packets have another tool's header.
    pub(crate) fn rewritten(mut self, rewrite: Option<fn(&Probe) -> Probe>, port: u16) -> Self {
        if let Some((order, ports)) = rewrite.and_then(|_| Cycle::new([0]).zip(Cycle::new([port]))) {
            let sizes = Box::new([(self.template.clone(), self.layout)]);
            self.variety = Some(Box::new(Variety { sizes, order, ports, rewrite }));
        }
        self
    }

    /// The largest size's template, and then each of a variety's.
    fn templates_mut(&mut self) -> impl Iterator<Item = &mut FrameTemplate> {
        let sizes = self.variety.iter_mut().flat_map(|variety| &mut variety.sizes);
        std::iter::once(&mut self.template).chain(sizes.map(|(template, _)| template))
    }

    /// What [`Transmit::readdress`] takes.
    pub(crate) fn into_templates(mut self) -> Vec<FrameTemplate> {
        self.templates_mut().map(|template| template.clone()).collect()
    }
}

/// One flow's turn on a queue.
pub struct QueueOut<'a, K> {
    pub shared: &'a mut SharedQueue<K>,
    pub frames: &'a mut FlowFrames,
}

impl<K> SharedQueue<K> {
    /// `push` fills the ring, if it is the flow's turn.
    #[inline(always)]
    fn in_turn(&mut self, turn: &mut Turn, push: impl FnOnce(&mut Outbox) -> usize) -> usize {
        // A frame that waited in the ring would also carry a stale send time.
        if self.is_reserved || turn.gives_way {
            self.is_wanted |= self.is_reserved && turn.queued_until.is_none();
            turn.gives_way = false;
            return 0;
        }
        let outbox = &mut self.queue.outbox;
        let queued = push(outbox);
        self.is_reserved = !outbox.is_zero_copy();
        turn.queued_until = Some(outbox.queued());
        queued
    }

    /// `write` is given each frame's prefix and sequence number.
    #[inline]
    fn push<const BYTES: usize>(
        &mut self,
        (layout, turn): (&Layout, &mut Turn),
        first: u64,
        packets: usize,
        mut write: impl FnMut(&mut [u8; BYTES], u64),
    ) -> usize {
        let mut sequence = first;
        let write_next = |prefix: &mut [u8; BYTES]| {
            write(prefix, sequence);
            sequence += 1;
        };
        self.in_turn(turn, |outbox| outbox.push(layout, packets, write_next))
    }

    /// `probe` is the first packet's, and `largest` is the layout of the largest size.
    #[inline(never)]
    fn push_varied(
        &mut self,
        (largest, turn): (&Layout, &mut Turn),
        variety: &mut Variety,
        mut probe: Probe,
        packets: usize,
    ) -> usize {
        let Variety { sizes, order, ports, rewrite } = variety;
        // A choice for each packet would keep the probe in memory, which slows the loop below by a third.
        if let Some(rewrite) = rewrite {
            let (template, layout) = &sizes[0];
            let (port, mut sequence) = (ports.at(0), probe.sequence);
            let write_next = move |prefix: &mut [u8; PREFIX_BYTES]| {
                template.write_from(prefix, port, &rewrite(&Probe { sequence, ..probe }));
                sequence += 1;
                *layout
            };
            return self.in_turn(turn, |outbox| outbox.push_each(largest, packets, write_next));
        }
        let write_next = |prefix: &mut [u8; PREFIX_BYTES]| {
            let (template, layout) = &sizes[usize::from(order.at(probe.sequence))];
            template.write_from(prefix, ports.at(probe.sequence), &probe);
            probe.sequence += 1;
            *layout
        };
        self.in_turn(turn, |outbox| outbox.push_each(largest, packets, write_next))
    }
}

impl<K: Kick> Transmit for QueueOut<'_, K> {
    #[inline]
    fn send(&mut self, kind: Kind, first: u64, packets: usize, sent: Stamp) -> io::Result<usize> {
        let FlowFrames { template, layout, turn, variety } = &mut *self.frames;
        // A path check has the largest size, and the port that the receiver knows.
        if let Some(variety) = variety.as_mut().filter(|_| kind != Kind::CHECK) {
            let probe = Probe { token: template.token(), kind, sequence: first, sent };
            return Ok(self.shared.push_varied((layout, turn), variety, probe, packets));
        }
        let batch = template.batch(kind, sent);
        Ok(self.shared.push((layout, turn), first, packets, |prefix, sequence| batch.write(prefix, sequence)))
    }

    fn send_vdif(
        &mut self,
        mut framer: Framer,
        kind: Kind,
        first: u64,
        packets: usize,
        sent: Stamp,
    ) -> io::Result<usize> {
        let FlowFrames { template, layout, turn, .. } = &mut *self.frames;
        Ok(self.shared.push((layout, turn), first, packets, |prefix, sequence| {
            let probe = Probe { token: template.token(), kind, sequence, sent };
            template.write_vdif(prefix, &framer.lead(sequence), &probe);
        }))
    }

    #[inline]
    fn flush(&mut self) -> io::Result<Flushed> {
        let Some(until) = self.frames.turn.queued_until else { return Ok(Flushed { dropped: 0, drained: true }) };
        let SharedQueue { queue, is_reserved, is_wanted, .. } = &mut *self.shared;
        let Flushed { dropped, .. } = queue.outbox.flush(&queue.kernel)?;
        // In zero-copy mode, other flows' frames may wait behind these.
        let drained = until.wrapping_sub(queue.outbox.taken()).cast_signed() <= 0;
        if drained {
            *is_reserved = false;
            self.frames.turn = Turn { queued_until: None, gives_way: std::mem::take(is_wanted) };
        }
        Ok(Flushed { dropped, drained })
    }

    #[inline]
    fn progress(&self) -> u32 {
        self.shared.queue.outbox.taken()
    }

    #[inline(never)]
    fn in_flight(&mut self) -> Option<usize> {
        let SharedQueue { queue, same_size_since, .. } = &mut *self.shared;
        let (payload_bytes, queued) = (self.frames.template.payload_bytes(), queue.outbox.queued());
        if same_size_since.0 != payload_bytes {
            *same_size_since = (payload_bytes, queued);
        }
        // Another flow's frames of another size would be taken for this flow's, and give a wrong time on the wire.
        let same_size = queued.wrapping_sub(same_size_since.1) as usize;
        Some(queue.outbox.in_flight()).filter(|in_flight| in_flight * self.frames.layout.descriptors() <= same_size)
    }

    fn next_stamp(&mut self) -> Option<TransmitStamp> {
        self.shared.queue.outbox.next_stamp()
    }

    fn readdress(&mut self, templates: Vec<FrameTemplate>) {
        self.frames.templates_mut().zip(templates).for_each(|(own, new)| *own = new);
    }

    fn abandon(&mut self) -> u64 {
        if self.frames.turn.queued_until.take().is_none() {
            return 0;
        }
        self.shared.is_reserved = false;
        let token = self.frames.template.token().to_be_bytes();
        let is_rewritten = self.frames.variety.as_ref().is_some_and(|variety| variety.rewrite.is_some());
        self.shared.queue.outbox.waiting(if is_rewritten { &token[..2] } else { &token })
    }
}
