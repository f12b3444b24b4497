//! What surrounds a payload on the wire: its size, and the headers themselves.

use std::net::{IpAddr, SocketAddr};

use etherparse::{IpHeaders, IpNumber, Ipv4Header, Ipv6Header, PacketBuilder, VlanId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::probe::{Kind, LARGEST_PAYLOAD, PROBE_BYTES, Probe, SEQUENCE_MASK, pattern};
use super::vdif::LEAD_BYTES;
use crate::findings::{Context, Failure, Result};
use crate::time::Stamp;

/// Both engines send with this TTL, so the receiver can count the hops.
pub const SENT_TTL: u8 = 64;
const ETHERNET_HEADER: u32 = 14;
const FCS: u32 = 4;
pub(crate) const PREAMBLE_AND_GAP: u32 = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Encapsulation {
    pub ipv6: bool,
    pub vlan: bool,
}

impl Encapsulation {
    /// The IP and UDP headers: what an MTU holds beside the payload.
    pub fn ip_overhead(self) -> u32 {
        if self.ipv6 { 48 } else { 28 }
    }

    pub fn header_bytes(self) -> u32 {
        ETHERNET_HEADER + 4 * u32::from(self.vlan) + self.ip_overhead()
    }

    /// The Ethernet frame with its FCS.
    pub fn frame_bytes(self, payload: u32) -> u32 {
        payload + self.header_bytes() + FCS
    }

    pub fn wire_bits(self, payload: u32) -> f64 {
        f64::from(self.frame_bytes(payload) + PREAMBLE_AND_GAP) * 8.0
    }

    pub fn largest_payload(self, mtu: u32) -> u32 {
        mtu.saturating_sub(self.ip_overhead()).min(LARGEST_PAYLOAD as u32)
    }
}

#[derive(Clone, Debug)]
pub struct Addressing {
    pub source_mac: [u8; 6],
    pub next_hop_mac: [u8; 6],
    pub vlan: Option<u16>,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub dscp: u8,
}

/// The Ethernet address of a multicast group (RFC 1112, section 6.4; RFC 2464, section 7).
pub fn multicast_mac(group: IpAddr) -> Option<[u8; 6]> {
    match group {
        _ if !group.is_multicast() => None,
        IpAddr::V4(group) => {
            let [_, a, b, c] = group.octets();
            Some([0x01, 0x00, 0x5e, a & 0x7f, b, c])
        }
        IpAddr::V6(group) => {
            let [.., a, b, c, d] = group.octets();
            Some([0x33, 0x33, a, b, c, d])
        }
    }
}

/// Room for the longest headers and the probe. They are aligned to its end, so that the payload starts at the same
/// place in a buffer whichever flow uses it.
pub const PREFIX_BYTES: usize = 96;
const PAYLOAD_AT: usize = PREFIX_BYTES - PROBE_BYTES;
const LONGEST_HEADERS: usize = 66;
/// The same for a VDIF flow, whose own headers go between UDP's and the probe.
pub const VDIF_PREFIX_BYTES: usize = LONGEST_HEADERS + LEAD_BYTES + PROBE_BYTES;

/// One flow's frame, built once. Each packet differs only in its probe and UDP checksum.
#[derive(Clone, Debug)]
pub struct FrameTemplate {
    prefix: [u8; PREFIX_BYTES],
    header_bytes: usize,
    payload_bytes: usize,
    token: u32,
    /// The one's complement sum of all but the probe's last 16 bytes and any VDIF headers.
    fixed_sum: u64,
}

impl FrameTemplate {
    pub fn new(addressing: &Addressing, token: u32, payload_bytes: usize) -> Result<Self> {
        Self::with_probe_at(0, addressing, token, payload_bytes)
    }

    pub fn with_probe_at(probe_at: usize, addressing: &Addressing, token: u32, payload_bytes: usize) -> Result<Self> {
        Self::marked([0, SENT_TTL], probe_at, addressing, token, payload_bytes)
    }

    /// `ecn` is the two bits of the IP header's ECN field.
    pub fn marked(
        [ecn, ttl]: [u8; 2],
        probe_at: usize,
        addressing: &Addressing,
        token: u32,
        payload_bytes: usize,
    ) -> Result<Self> {
        if !(probe_at + PROBE_BYTES..=LARGEST_PAYLOAD).contains(&payload_bytes) {
            return Err(Failure::new(format!("no frame has a payload of {payload_bytes} bytes")));
        }
        let mut payload = vec![0; probe_at + PROBE_BYTES];
        payload[probe_at..][..2].copy_from_slice(&token.to_be_bytes()[..2]);
        payload.extend(&pattern()[PROBE_BYTES..payload_bytes - probe_at]);
        let frame = build_marked([ecn, ttl], addressing, &payload)?;
        let headers = &frame[..frame.len() - payload_bytes];
        let mut prefix = [0; PREFIX_BYTES];
        let frame_at = PAYLOAD_AT - headers.len();
        prefix[frame_at..PAYLOAD_AT].copy_from_slice(headers);
        let checksum = u16::from_be_bytes([prefix[PAYLOAD_AT - 2], prefix[PAYLOAD_AT - 1]]);
        let header_bytes = headers.len() + probe_at;
        let payload_bytes = payload_bytes - probe_at;
        Ok(Self { prefix, header_bytes, payload_bytes, token, fixed_sum: u64::from(!checksum) })
    }

    /// All that comes before the probe.
    pub fn header_bytes(&self) -> usize {
        self.header_bytes
    }

    /// The probe and all that follows it.
    pub fn payload_bytes(&self) -> usize {
        self.payload_bytes
    }

    pub fn token(&self) -> u32 {
        self.token
    }

    /// For packets that differ only in their sequence numbers.
    #[inline]
    pub fn batch(&self, kind: Kind, sent: Stamp) -> Batch {
        let probe = Probe { token: self.token, kind, sequence: 0, sent };
        let mut prefix = self.prefix;
        prefix[PAYLOAD_AT..].copy_from_slice(&probe.to_bytes());
        Batch { prefix, middle_word: probe.middle_word(), sum: self.sum_with(&probe) }
    }

    /// Writes one packet's headers and probe, with `port` as its source port.
    #[inline(always)]
    pub fn write_from(&self, prefix: &mut [u8; PREFIX_BYTES], port: u16, probe: &Probe) {
        const SOURCE_PORT_AT: usize = PAYLOAD_AT - 8;
        let own_port = u16::from_be_bytes([self.prefix[SOURCE_PORT_AT], self.prefix[SOURCE_PORT_AT + 1]]);
        // Adding a word's complement takes it out of the sum (RFC 1624).
        let sum = self.sum_with(probe) + u64::from(!own_port) + u64::from(port);
        *prefix = self.prefix;
        prefix[SOURCE_PORT_AT..][..2].copy_from_slice(&port.to_be_bytes());
        prefix[PAYLOAD_AT - 2..PAYLOAD_AT].copy_from_slice(&checksum(sum));
        prefix[PAYLOAD_AT..].copy_from_slice(&probe.to_bytes());
    }

    /// Writes one packet's headers and probe, with `lead` between them.
    #[inline]
    pub fn write_vdif(&self, prefix: &mut [u8; VDIF_PREFIX_BYTES], lead: &[u8; LEAD_BYTES], probe: &Probe) {
        let lead_sum: u64 = lead.as_chunks().0.iter().map(|word| halves(u64::from_be_bytes(*word))).sum();
        let (headers, payload) = prefix.split_at_mut(LONGEST_HEADERS);
        headers.copy_from_slice(&self.prefix[PAYLOAD_AT - LONGEST_HEADERS..PAYLOAD_AT]);
        headers[LONGEST_HEADERS - 2..].copy_from_slice(&checksum(self.sum_with(probe) + lead_sum));
        payload[..LEAD_BYTES].copy_from_slice(lead);
        payload[LEAD_BYTES..].copy_from_slice(&probe.to_bytes());
    }

    #[inline]
    fn sum_with(&self, probe: &Probe) -> u64 {
        self.fixed_sum + halves(probe.middle_word()) + halves(probe.sent.0 as u64)
    }
}

pub struct Batch {
    prefix: [u8; PREFIX_BYTES],
    middle_word: u64,
    sum: u64,
}

impl Batch {
    /// Writes one packet's headers and probe.
    #[inline(always)]
    pub fn write(&self, prefix: &mut [u8; PREFIX_BYTES], sequence: u64) {
        let sequence = sequence & SEQUENCE_MASK;
        *prefix = self.prefix;
        prefix[PAYLOAD_AT - 2..PAYLOAD_AT].copy_from_slice(&checksum(self.sum + sequence));
        prefix[PAYLOAD_AT + 2..][..8].copy_from_slice(&(self.middle_word | sequence).to_be_bytes());
    }
}

/// Adding a word to itself turned halfway leaves the one's complement sum of its halves in the upper one.
#[inline(always)]
fn checksum(sum: u64) -> [u8; 2] {
    let sum = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
    let sum = (sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16;
    // Zero would mean "no checksum" (RFC 768).
    if sum == 0xffff { [0xff; 2] } else { (!sum).to_be_bytes() }
}

#[inline]
fn halves(word: u64) -> u64 {
    (word >> 32) + (word & 0xffff_ffff)
}

/// A whole Ethernet frame, without its FCS.
pub fn build(addressing: &Addressing, payload: &[u8]) -> Result<Vec<u8>> {
    build_marked([0, SENT_TTL], addressing, payload)
}

fn build_marked([ecn, ttl]: [u8; 2], addressing: &Addressing, payload: &[u8]) -> Result<Vec<u8>> {
    const ACTION: &str = "build a frame";
    let ip = match (addressing.source.ip(), addressing.destination.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            let mut header = Ipv4Header::new(0, ttl, IpNumber::UDP, from.octets(), to.octets()).cannot(ACTION)?;
            header.dscp = addressing.dscp.try_into().cannot(ACTION)?;
            header.ecn = ecn.try_into().cannot(ACTION)?;
            header.dont_fragment = true;
            IpHeaders::Ipv4(header, Default::default())
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            let header = Ipv6Header {
                traffic_class: addressing.dscp << 2 | ecn,
                next_header: IpNumber::UDP,
                hop_limit: ttl,
                source: from.octets(),
                destination: to.octets(),
                ..Default::default()
            };
            IpHeaders::Ipv6(header, Default::default())
        }
        (from, to) => return Err(Failure::new(format!("{from} and {to} are of different IP versions"))),
    };
    let ethernet = PacketBuilder::ethernet2(addressing.source_mac, addressing.next_hop_mac);
    let builder = match addressing.vlan {
        Some(id) => ethernet.single_vlan(VlanId::try_new(id).cannot(ACTION)?).ip(ip),
        None => ethernet.ip(ip),
    };
    let mut frame = Vec::new();
    builder.udp(addressing.source.port(), addressing.destination.port()).write(&mut frame, payload).cannot(ACTION)?;
    Ok(frame)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frame_rates_at_10g_match_rfc_5180() {
        let per_second = |encapsulation: Encapsulation, payload| (1e10 / encapsulation.wire_bits(payload)) as u64;
        assert_eq!(per_second(Encapsulation::default(), 18), 14_880_952);
        assert_eq!(per_second(Encapsulation::default(), 1472), 812_743);
        assert_eq!(per_second(Encapsulation { ipv6: false, vlan: true }, 1472), 810_635);
        assert_eq!(per_second(Encapsulation { ipv6: true, vlan: false }, 1452), 812_743);
    }

    #[test]
    fn adjusted_checksums_equal_those_computed_over_the_whole_frame() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..200_000 {
            let (source, destination) = match round % 2 {
                0 => ("198.18.0.1:40000", "198.18.0.2:7230"),
                _ => ("[2001:2::1]:40000", "[2001:2::2]:7230"),
            };
            let addressing = Addressing {
                source_mac: [2; 6],
                next_hop_mac: [4; 6],
                vlan: random.bool().then_some(100),
                source: source.parse().unwrap(),
                destination: destination.parse().unwrap(),
                dscp: random.u8(..64),
            };
            let size = if round % 100 < 2 { random.usize(18..9000) } else { random.usize(18..22) };
            let probe = Probe {
                token: random.u32(..),
                kind: Kind::DATA,
                sequence: random.u64(..),
                sent: Stamp(random.i64(..)),
            };
            let template = FrameTemplate::new(&addressing, probe.token, size).unwrap();
            let mut prefix = [0; PREFIX_BYTES];
            template.batch(probe.kind, probe.sent).write(&mut prefix, probe.sequence);

            let whole = build(&addressing, &[&probe.to_bytes(), &pattern()[PROBE_BYTES..size]].concat()).unwrap();
            let written = &prefix[PAYLOAD_AT - template.header_bytes()..];
            assert_eq!(written, &whole[..written.len()]);

            let lead = std::array::from_fn(|_| random.u8(..));
            let template =
                FrameTemplate::with_probe_at(LEAD_BYTES, &addressing, probe.token, LEAD_BYTES + size).unwrap();
            let mut prefix = [0; VDIF_PREFIX_BYTES];
            template.write_vdif(&mut prefix, &lead, &probe);
            let whole =
                build(&addressing, &[&lead[..], &probe.to_bytes(), &pattern()[PROBE_BYTES..size]].concat()).unwrap();
            let written = &prefix[VDIF_PREFIX_BYTES - PROBE_BYTES - template.header_bytes()..];
            assert_eq!(written, &whole[..written.len()]);
        }
    }
}
