//! Splits the datagrams of GSO and GRO, each a batch of packets that a capture shows as one.
//!
//! A batch's packets are of one size, except that the last may be shorter. A capture doesn't record that size. It shows
//! where the second probe lies, or, if the snap length cut that off, in how far the flow's sequence numbers advance.

use std::collections::HashMap;

use wirepace_core::findings::Warning;
use wirepace_core::packet::probe::{PROBE_BYTES, Probe};
use wirepace_core::packet::vdif;
use wirepace_core::{Failure, Result, show};

/// No Ethernet carries a larger payload in one frame.
const LARGEST_JUMBO_BYTES: usize = 9216;
/// A probe opens with its token and its kind, which all of a flow's packets share.
const SHARED_BYTES: usize = 5;

/// A UDP payload, which the snap length may have cut.
#[derive(Clone, Copy)]
pub struct Datagram<'a> {
    captured: &'a [u8],
    bytes: usize,
    /// The size of its packets, if they are VDIF frames.
    vdif_bytes: Option<usize>,
}

impl<'a> Datagram<'a> {
    pub fn new(captured: &'a [u8], bytes: usize) -> Self {
        let header = captured.get(vdif::VTP_BYTES..).and_then(vdif::Header::parse);
        // One that was cut within its headers is told by its length alone, so that they aren't read as a probe.
        let is_vdif = |size: &usize| {
            if captured.len() < vdif::LEAD_BYTES {
                return *size == bytes;
            }
            bytes.is_multiple_of(*size) && *size >= vdif::LEAD_BYTES + PROBE_BYTES && vdif::is_ours(captured, *size)
        };
        let vdif_bytes = header.map(|header| header.frame_bytes as usize + vdif::VTP_BYTES).filter(is_vdif);
        Self { captured, bytes, vdif_bytes }
    }

    pub fn is_cut(&self) -> bool {
        self.captured.len() < self.bytes
    }

    /// The probe of the packet that starts at `offset`.
    pub fn probe_at(&self, offset: usize) -> Option<Probe> {
        let lead_bytes = if self.vdif_bytes.is_some() { vdif::LEAD_BYTES } else { 0 };
        self.captured.get(offset + lead_bytes..).and_then(Probe::parse)
    }

    /// The size of its packets, if the captured bytes show it.
    fn packet_bytes(&self) -> Option<usize> {
        let second_probe = || {
            let (first, rest) = self.captured.split_at_checked(PROBE_BYTES)?;
            let offset = rest.windows(SHARED_BYTES).position(|window| window == &first[..SHARED_BYTES])?;
            Some(PROBE_BYTES + offset)
        };
        self.vdif_bytes.or_else(second_probe).or((!self.is_cut()).then_some(self.bytes))
    }
}

/// What the lengths and sequence numbers of a flow's cut datagrams say about the size of its packets.
#[derive(Default)]
struct SizeEvidence {
    /// The latest datagram's sequence number and length.
    latest: Option<(u64, usize)>,
    longest: usize,
    /// The greatest common divisor of the lengths.
    divisor: usize,
    /// The most bytes for each step of the sequence. Loss only lowers that, so the packets are at least this large.
    least_size: usize,
    /// The skipped sequence numbers that would fit exactly into the datagram before them.
    skipped: u64,
}

impl SizeEvidence {
    fn add(&mut self, sequence: u64, bytes: usize) {
        self.longest = self.longest.max(bytes);
        let mut rest = bytes;
        while rest != 0 {
            (self.divisor, rest) = (rest, self.divisor % rest);
        }
        let Some((before, length)) = self.latest.replace((sequence, bytes)) else { return };
        let Some(step) = sequence.checked_sub(before).filter(|step| *step > 0) else { return };
        let size = length / step as usize;
        if size >= PROBE_BYTES && length.is_multiple_of(step as usize) {
            self.least_size = self.least_size.max(size);
            self.skipped += step - 1;
        }
    }

    /// Datagrams of one ordinary length and a steady step could as well be single packets, and a steady loss.
    fn packet_bytes(&self) -> Option<usize> {
        let is_not_steady_loss = self.divisor < self.longest || self.longest > LARGEST_JUMBO_BYTES;
        let divides_all = self.least_size > 0 && self.divisor.is_multiple_of(self.least_size);
        (divides_all && self.least_size < self.longest && is_not_steady_loss).then_some(self.least_size)
    }

    fn doubtful_packets(&self) -> u64 {
        // If even the longest datagram advanced the sequence by one, it was no batch.
        let are_single_packets = self.least_size == self.longest;
        if are_single_packets || self.packet_bytes().is_some() { 0 } else { self.skipped }
    }
}

/// One packet of a datagram.
pub struct Segment {
    /// For a packet whose probe wasn't captured, the send time is that of the batch's first.
    pub probe: Probe,
    pub bytes: usize,
    pub is_captured: bool,
    pub is_batched: bool,
}

#[derive(Default)]
pub struct Batches {
    evidence: HashMap<String, SizeEvidence>,
    /// By flow, as an earlier reading showed them.
    sizes: HashMap<String, usize>,
    split: u64,
}

impl Batches {
    pub fn rewind(&mut self) {
        self.evidence.clear();
        self.split = 0;
    }

    /// Takes the packet sizes from the reading that has ended. Returns whether it found any, which voids that reading.
    pub fn learn_sizes(&mut self) -> bool {
        let size = |(flow, evidence): (&String, &SizeEvidence)| Some((flow.clone(), evidence.packet_bytes()?));
        self.sizes = self.evidence.iter().filter_map(size).collect();
        !self.sizes.is_empty()
    }

    /// `first` is the datagram's first probe.
    pub fn split<'a>(
        &mut self,
        flow: &str,
        datagram: Datagram<'a>,
        first: Probe,
    ) -> impl Iterator<Item = Segment> + use<'a> {
        let size = datagram.packet_bytes().unwrap_or_else(|| {
            self.evidence.entry(flow.to_owned()).or_default().add(first.sequence, datagram.bytes);
            self.sizes.get(flow).copied().unwrap_or(datagram.bytes)
        });
        let is_batched = size < datagram.bytes;
        self.split += u64::from(is_batched);
        (0..datagram.bytes).step_by(size.max(1)).zip(0..).filter_map(move |(offset, index)| {
            let bytes = size.min(datagram.bytes - offset);
            match datagram.probe_at(offset) {
                // GRO also joins a flow's other packets, such as its clock probes, to a batch.
                Some(probe) if (probe.token, probe.kind) != (first.token, first.kind) => None,
                Some(probe) => Some(Segment { probe, bytes, is_captured: true, is_batched }),
                None if bytes < PROBE_BYTES => None,
                None => {
                    let probe = Probe { sequence: first.sequence + index, ..first };
                    Some(Segment { probe, bytes, is_captured: false, is_batched })
                }
            }
        })
    }

    pub fn warning(&self) -> Option<Warning> {
        (self.split > 0).then_some(Warning::BatchesSplit { batches: self.split })
    }

    /// Refuses a capture in which loss can't be told from batches.
    pub fn check(&self) -> Result<()> {
        match self.evidence.values().map(SizeEvidence::doubtful_packets).sum() {
            0 => Ok(()),
            packets => Err(Failure::input(format!(
                "{} may be lost, or be inside GSO or GRO batches that the snap length cut short",
                show::counted(packets, "packet")
            ))
            .hint("capture whole packets: tcpdump -s 0")),
        }
    }
}
