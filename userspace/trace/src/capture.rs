//! Finds Wirepace's probes in a pcap or pcapng capture.

use std::io::Read;
use std::net::{IpAddr, SocketAddr};

use etherparse::{EtherType, LaxNetSlice, LaxSlicedPacket, TransportSlice};
use pcap_parser::{Block, Linktype, PcapBlockOwned, PcapError, create_reader};
use wirepace_core::findings::Warning;
use wirepace_core::measure::meter::Marks;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::packet::probe::Kind;
use wirepace_core::results::result::PacketSize;
use wirepace_core::time::{SECOND, Stamp};
use wirepace_core::{Failure, Result, show};

use crate::batches::{Batches, Datagram, Segment};
use crate::entry::{Entry, GoOn, Origin, Visit};
use crate::sightings::Sightings;

const LARGEST_BLOCK: usize = 1 << 20;

pub fn is_capture(start: &[u8]) -> bool {
    const MAGIC: [u32; 3] = [0xa1b2_c3d4, 0xa1b2_3c4d, 0x0a0d_0d0a];
    start
        .first_chunk()
        .is_some_and(|bytes| MAGIC.contains(&u32::from_be_bytes(*bytes)) || MAGIC.contains(&u32::from_le_bytes(*bytes)))
}

#[derive(Clone, Copy)]
struct Interface {
    link: Linktype,
    ticks_per_second: u64,
    offset_s: i64,
}

/// What one reading of a capture carries from each of its files to the next.
pub struct Probes {
    /// Probes are the UDP packets to or from it.
    port: u16,
    pub batches: Batches,
    sightings: Sightings,
}

impl Probes {
    pub fn on_port(port: u16) -> Self {
        Self { port, batches: Batches::default(), sightings: Sightings::default() }
    }

    pub fn rewind(&mut self) {
        self.batches.rewind();
        self.sightings = Sightings::default();
    }
}

struct Reader<'a> {
    probes: &'a mut Probes,
    visit: Visit<'a>,
    interfaces: Vec<Interface>,
    too_short: u64,
    coarsest_tick_ns: u64,
    has_seen_twice: bool,
}

/// The headers, and what a Linux cooked header says of the interface. The first version has only the direction.
fn slice(link: Linktype, frame: &[u8]) -> Option<(LaxSlicedPacket<'_>, u32)> {
    let cooked = |type_at: usize, length: usize| {
        let ether_type = EtherType(u16::from_be_bytes(*frame.get(type_at..)?.first_chunk()?));
        Some(LaxSlicedPacket::from_ether_type(ether_type, frame.get(length..)?))
    };
    Some(match link {
        Linktype::ETHERNET => (LaxSlicedPacket::from_ethernet(frame).ok()?, 0),
        Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 => (LaxSlicedPacket::from_ip(frame).ok()?, 0),
        Linktype::LINUX_SLL => (cooked(14, 16)?, u16::from_be_bytes(*frame.first_chunk()?).into()),
        Linktype::LINUX_SLL2 => {
            let index = u32::from_be_bytes(*frame.get(4..)?.first_chunk()?);
            (cooked(0, 20)?, index << 8 | u32::from(*frame.get(10)?))
        }
        _ => return None,
    })
}

impl Reader<'_> {
    fn block(&mut self, block: PcapBlockOwned<'_>) -> Result<()> {
        match block {
            PcapBlockOwned::LegacyHeader(header) => {
                let ticks_per_second = if header.is_nanosecond_precision() { 1_000_000_000 } else { 1_000_000 };
                self.interfaces = vec![Interface { link: header.network, ticks_per_second, offset_s: 0 }];
            }
            PcapBlockOwned::Legacy(packet) => return self.packet(0, packet.ts_sec, packet.ts_usec.into(), packet.data),
            PcapBlockOwned::NG(Block::SectionHeader(_)) => self.interfaces.clear(),
            PcapBlockOwned::NG(Block::InterfaceDescription(interface)) => {
                let exponent = u32::from(interface.if_tsresol & 0x7f);
                let ticks = if interface.if_tsresol & 0x80 == 0 { 10_u64 } else { 2 }.checked_pow(exponent);
                let ticks_per_second =
                    ticks.ok_or_else(|| Failure::input("the capture's time resolution is out of range"))?;
                self.interfaces.push(Interface {
                    link: interface.linktype,
                    ticks_per_second,
                    offset_s: interface.if_tsoffset,
                });
            }
            PcapBlockOwned::NG(Block::EnhancedPacket(packet)) => {
                let frame = packet.data.get(..packet.caplen as usize).unwrap_or(packet.data);
                return self.packet(packet.if_id, 0, u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low), frame);
            }
            PcapBlockOwned::NG(_) => {}
        }
        Ok(())
    }

    fn packet(&mut self, number: u32, seconds: u32, ticks: u64, frame: &[u8]) -> Result<()> {
        let Some(&Interface { link, ticks_per_second, offset_s }) = self.interfaces.get(number as usize) else {
            return Err(Failure::input("the capture has a packet from an interface that it doesn't describe"));
        };
        let Some((
            LaxSlicedPacket { net: Some(net), transport: Some(TransportSlice::Udp(udp)), link_exts, .. },
            cooked,
        )) = slice(link, frame)
        else {
            return Ok(());
        };
        if ![udp.source_port(), udp.destination_port()].contains(&self.probes.port) {
            return Ok(());
        }
        let datagram = Datagram::new(udp.payload(), usize::from(udp.length()).saturating_sub(8));
        let Some(first) = datagram.probe_at(0) else {
            self.too_short += u64::from(datagram.is_cut());
            return Ok(());
        };
        let (from, to, marks): (IpAddr, IpAddr, _) = match &net {
            _ if first.kind != Kind::DATA => return Ok(()),
            LaxNetSlice::Ipv4(ip) => {
                let header = ip.header();
                (
                    header.source().into(),
                    header.destination().into(),
                    Marks { traffic_class: header.dcp().value() << 2 | header.ecn().value(), ttl: header.ttl() },
                )
            }
            LaxNetSlice::Ipv6(ip) => {
                let header = ip.header();
                (
                    header.source().into(),
                    header.destination().into(),
                    Marks { traffic_class: header.traffic_class(), ttl: header.hop_limit() },
                )
            }
            _ => return Ok(()),
        };
        self.coarsest_tick_ns = self.coarsest_tick_ns.max(SECOND as u64 / ticks_per_second);
        let interface = u64::from(number) << 32 | u64::from(cooked);

        let whole_seconds = i128::from(seconds) + i128::from(offset_s);
        let arrived =
            whole_seconds * i128::from(SECOND) + i128::from(ticks) * i128::from(SECOND) / i128::from(ticks_per_second);
        let (from, to) = (SocketAddr::new(from, udp.source_port()), SocketAddr::new(to, udp.destination_port()));
        let encapsulation = Encapsulation { ipv6: from.is_ipv6(), vlan: !link_exts.is_empty() };
        // A flow may take many ports in turn, and a NAT may give it new ones.
        let flow = format!("{} to {}, token {:08x}", from.ip(), to.ip(), first.token);
        for Segment { probe, bytes, is_captured, is_batched } in self.probes.batches.split(&flow, datagram, first) {
            if self.probes.sightings.is_seen_elsewhere(&flow, probe.sequence, interface) {
                self.has_seen_twice = true;
                continue;
            }
            let bytes = bytes as u32;
            (self.visit)(Entry {
                flow: &flow,
                origin: Some(Origin { from, to, token: first.token }),
                subflow: 0,
                sequence: probe.sequence,
                times: Some((probe.sent, Stamp(arrived as i64))),
                is_send_time_known: is_captured,
                is_batched,
                intact: true,
                size: PacketSize { payload_bytes: Some(bytes), wire_bits: Some(encapsulation.wire_bits(bytes)) },
                marks: Some(marks),
            })?;
        }
        Ok(())
    }
}

/// Returns any warnings.
pub fn read(input: impl Read + Send, probes: &mut Probes, go_on: GoOn<'_>, visit: Visit<'_>) -> Result<Vec<Warning>> {
    let damaged = |offset: usize| {
        Failure::input(format!("the capture is damaged at byte {offset}")).hint("`pcapfix` or `editcap` may recover it")
    };
    let mut blocks = create_reader(LARGEST_BLOCK, input).map_err(|_| damaged(0))?;
    let mut reader =
        Reader { probes, visit, interfaces: Vec::new(), too_short: 0, coarsest_tick_ns: 0, has_seen_twice: false };
    let mut warnings = vec![Warning::CaptureLimits {}];
    loop {
        go_on()?;
        let offset = blocks.consumed();
        match blocks.next() {
            Ok((length, block)) => {
                reader.block(block)?;
                blocks.consume(length);
            }
            Err(PcapError::Eof) => break,
            Err(PcapError::UnexpectedEof) => {
                warnings.push(Warning::CaptureTruncated {});
                break;
            }
            Err(PcapError::Incomplete(_)) => blocks.refill().map_err(|_| damaged(offset))?,
            Err(_) => return Err(damaged(offset)),
        }
    }

    if reader.too_short > 0 {
        return Err(Failure::input(format!(
            "{} captured without the whole probe",
            show::counted(reader.too_short, "packet")
        ))
        .hint("capture with a snap length of at least 128: tcpdump -s 128"));
    }
    if reader.coarsest_tick_ns > 1 {
        warnings.push(Warning::CoarseCaptureTimes { step_ns: reader.coarsest_tick_ns as i64 });
    }
    if reader.has_seen_twice {
        warnings.push(Warning::SeveralInterfaces {});
    }
    Ok(warnings)
}
