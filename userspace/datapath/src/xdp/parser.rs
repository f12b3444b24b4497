//! The one parser of what the XDP program hands over: whole frames from a socket, or heads from a ring buffer.
//!
//! Nearly every frame follows on from the one before. It is then compared with that one, which is a fraction of the
//! work of parsing it, and passed on as part of a run.

use wirepace_core::measure::meter::Marks;
use wirepace_core::packet::probe::{PROBE_BYTES, Probe, matches_pattern};
use wirepace_core::packet::vdif;
use wirepace_core::time::{Mono, Stamp};
use wirepace_sys::ebpf::{HEAD_BYTES, NOTE_BYTES, Note};
use wirepace_sys::xsk;

use crate::receive::{Arrival, Datagram, DatagramSink, Origin, Times};

/// Descriptors or heads taken from one source before anything else gets a turn.
pub(super) const BUDGET: u32 = 64;

/// A frame's bytes, in the pieces that they were delivered in.
pub(super) trait Frame<'a>: Copy {
    fn pieces(self) -> impl Iterator<Item = &'a [u8]>;
    fn bytes(self) -> usize;
}

impl<'a> Frame<'a> for xsk::Frame<'a> {
    #[inline(always)]
    fn pieces(self) -> impl Iterator<Item = &'a [u8]> {
        xsk::Frame::pieces(&self)
    }

    #[inline(always)]
    fn bytes(self) -> usize {
        xsk::Frame::bytes(&self)
    }
}

impl<'a> Frame<'a> for &'a [u8; HEAD_BYTES] {
    #[inline(always)]
    fn pieces(self) -> impl Iterator<Item = &'a [u8]> {
        std::iter::once(&self[..])
    }

    #[inline(always)]
    fn bytes(self) -> usize {
        HEAD_BYTES
    }
}

/// The memory that parsing needs, allocated once.
pub(super) struct Parser {
    times: [Times; BUDGET as usize],
    /// For a frame whose first piece is shorter than what the sink reads.
    gathered: Vec<u8>,
}

impl Parser {
    /// The sink may read so many of a frame's first bytes.
    pub fn new(frame_bytes: usize) -> Self {
        Self { times: [Times::default(); BUDGET as usize], gathered: vec![0; frame_bytes.max(HEAD_BYTES)] }
    }

    /// Begins a batch of at most `BUDGET` frames. The two parts are apart so that the second can stay in registers.
    #[inline(always)]
    pub fn begin(&mut self) -> (Batch<'_>, Run) {
        (Batch { parser: self, first: None, latest: Mono::default() }, Run::NONE)
    }
}

pub(super) struct Batch<'a> {
    parser: &'a mut Parser,
    /// The packet that the run follows on from. The sink has had it.
    first: Option<Arrival>,
    latest: Mono,
}

/// What the next frame must be like to follow on, and how many have.
#[derive(Clone, Copy)]
pub(super) struct Run {
    length: usize,
    bytes: usize,
    /// All of the note but its times.
    description: u128,
    probe_at: u16,
    token_start: [u8; 2],
    middle_word: u64,
    /// The frames may differ in size.
    is_mixed: bool,
}

impl Run {
    /// No frame follows on from this.
    const NONE: Self =
        Self { length: 0, bytes: 0, description: 0, probe_at: 0, token_start: [0; 2], middle_word: 0, is_mixed: false };

    fn after<'a>(frame: impl Frame<'a>, note: &Note, probe: &Probe, is_mixed: bool) -> Option<Self> {
        // Counting on from so high a sequence number could carry into the kind.
        if probe.sequence as u32 > u32::MAX - BUDGET {
            return None;
        }
        Some(Self {
            length: 0,
            bytes: frame.bytes(),
            description: Note::description(frame.pieces().next()?.first_chunk()?),
            probe_at: u16::from(note.payload_at) + u16::from(note.probe_at),
            token_start: *probe.token.to_be_bytes().first_chunk()?,
            middle_word: probe.middle_word(),
            is_mixed,
        })
    }

    /// The frame's times, if it follows on.
    #[inline(always)]
    fn follow<'a, const MIXED: bool>(&mut self, frame: impl Frame<'a>) -> Option<Times> {
        let head = frame.pieces().next()?;
        let note: &[u8; NOTE_BYTES] = head.first_chunk()?;
        let probe: &[u8; PROBE_BYTES] =
            head.get(self.probe_at.into()..usize::from(self.probe_at) + PROBE_BYTES)?.first_chunk()?;
        self.middle_word = self.middle_word.wrapping_add(1);
        let is_alike = if MIXED {
            self.differs_only_in_size(note, frame.bytes())
        } else {
            frame.bytes() == self.bytes && Note::description(note) == self.description
        };
        let follows = is_alike
            && *probe.first_chunk()? == self.token_start
            && u64::from_be_bytes(*probe[2..].first_chunk()?) == self.middle_word;
        let (at, nic_at) = Note::times(note);
        let sent = Stamp(i64::from_be_bytes(*probe.last_chunk()?));
        follows.then_some(Times { at: Mono(at), nic_at, sent, payload_bytes: Note::sizes(note).1 })
    }

    /// Whether the note is the run's but for its sizes, and those are of a frame that `parse` takes as it is.
    #[inline(always)]
    fn differs_only_in_size(&self, note: &[u8; NOTE_BYTES], bytes: usize) -> bool {
        let (frame_bytes, payload_bytes) = Note::sizes(note);
        let payload_end = Note::payload_at(note) + usize::from(payload_bytes);
        Note::without_sizes(Note::description(note)) == Note::without_sizes(self.description)
            && (bytes == frame_bytes || bytes == HEAD_BYTES)
            && payload_end <= frame_bytes
            && payload_end >= usize::from(self.probe_at) + PROBE_BYTES
    }
}

impl Batch<'_> {
    #[inline(always)]
    pub fn add<'a>(&mut self, run: &mut Run, frame: impl Frame<'a>, sink: &mut impl DatagramSink) {
        let times = if run.is_mixed { run.follow::<true>(frame) } else { run.follow::<false>(frame) };
        if let Some(times) = times {
            self.parser.times[run.length % BUDGET as usize] = times;
            run.length += 1;
        } else {
            // The call needs the frame in memory. A copy made here keeps those stores off the usual path.
            let copy = frame;
            *run = self.begin_run(run.length, &copy, sink);
        }
    }

    /// Returns the time up to which all arrivals are passed on. `drained` is whether the batch was all that waited.
    #[inline(always)]
    pub fn end(mut self, run: Run, drained: bool, now: Mono, sink: &mut impl DatagramSink) -> Mono {
        self.end_run(run.length, sink);
        if drained { now } else { self.latest.min(now + -1) }
    }

    fn end_run(&mut self, length: usize, sink: &mut impl DatagramSink) {
        if let (Some(first), times @ [.., last]) = (self.first.take(), &self.parser.times[..length]) {
            sink.take_run(&first, times);
            self.latest = last.at;
        }
    }

    #[cold]
    #[inline(never)]
    fn begin_run<'a>(&mut self, length: usize, &frame: &impl Frame<'a>, sink: &mut impl DatagramSink) -> Run {
        self.end_run(length, sink);
        let Some((note, datagram)) = parse(frame, &mut self.parser.gathered) else { return Run::NONE };
        self.latest = datagram.at;
        self.first = sink.take(&datagram, |probe| is_intact(frame, &note, probe));
        // A run takes each size from its note, so the first frame must be as long as its note says.
        let first = self.first.filter(|first| first.payload_bytes == usize::from(note.payload_bytes));
        first.and_then(|first| Run::after(frame, &note, &first.probe, sink.takes_any_size(&first))).unwrap_or(Run::NONE)
    }
}

/// When the frame that starts with these bytes arrived. One without a note is no packet of ours, and sorts first.
pub(super) fn arrival_time(start: &[u8]) -> Mono {
    Note::parse(start).map_or(Mono::default(), |note| Mono(note.arrived))
}

/// The frame's first bytes in one piece: all that `gathered` has room for, if the frame is that long.
fn contiguous<'a: 'b, 'b>(frame: impl Frame<'a>, gathered: &'b mut [u8]) -> Option<&'b [u8]> {
    let (first, wanted) = (frame.pieces().next()?, frame.bytes().min(gathered.len()));
    if first.len() >= wanted {
        return Some(first);
    }
    let mut filled = 0;
    for piece in frame.pieces() {
        let more = piece.len().min(wanted - filled);
        gathered[filled..filled + more].copy_from_slice(&piece[..more]);
        filled += more;
    }
    Some(&gathered[..wanted])
}

/// `None` unless the frame is just what the XDP program handed over. i40e can glue a stale buffer on to one.
#[inline]
fn parse<'a: 'b, 'b>(frame: impl Frame<'a>, gathered: &'b mut [u8]) -> Option<(Note, Datagram<'b>)> {
    let start = contiguous(frame, gathered)?;
    let note = Note::parse(start)?;
    let frame_bytes = note.frame_bytes as usize;
    if frame.bytes() != frame_bytes && frame.bytes() != HEAD_BYTES {
        return None;
    }
    let (headers, rest) = start.split_at_checked(note.payload_at.into())?;
    let payload_bytes = usize::from(note.payload_bytes).min(frame_bytes.saturating_sub(headers.len()));
    let datagram = Datagram {
        // A short frame's padding is no part of the payload.
        head: &rest[..rest.len().min(payload_bytes)],
        payload_bytes,
        probe_at: note.probe_at.into(),
        at: Mono(note.arrived),
        stamped: true,
        nic_at: (note.nic_arrived != 0).then_some(note.nic_arrived),
        marks: Some(Marks { traffic_class: note.traffic_class, ttl: note.ttl }),
        origin: Origin::Headers(headers),
    };
    Some((note, datagram))
}

/// Whether the payload is as it was sent. A head is judged by the bytes that it has.
fn is_intact<'a>(frame: impl Frame<'a>, note: &Note, probe: &Probe) -> bool {
    let [payload_at, probe_at] = [note.payload_at, note.probe_at].map(usize::from);
    if probe_at > 0 {
        let mut lead = [0; vdif::LEAD_BYTES];
        lead.iter_mut().zip(frame.pieces().flatten().skip(payload_at)).for_each(|(to, from)| *to = *from);
        if !vdif::is_intact(&lead, note.payload_bytes.into(), probe) {
            return false;
        }
    }
    let length = usize::from(note.payload_bytes).saturating_sub(probe_at);
    let (mut skip, mut offset) = (payload_at + probe_at, 0);
    for piece in frame.pieces() {
        let payload = piece.get(skip..).unwrap_or_default();
        let payload = &payload[..payload.len().min(length - offset)];
        if !matches_pattern(offset, payload) {
            return false;
        }
        skip = skip.saturating_sub(piece.len());
        offset += payload.len();
    }
    let is_head = frame.bytes() < note.frame_bytes as usize;
    offset == length || is_head
}
