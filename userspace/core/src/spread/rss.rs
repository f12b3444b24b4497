//! Receive-side scaling: which queue a NIC gives a flow, and which ports put sub-flows on queues of their own.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

/// What a NIC does to the addresses and ports first, so that both directions of a flow hash alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symmetry {
    None,
    Xor,
    OrXor,
}

/// A NIC's Toeplitz hash of addresses and ports.
#[derive(Clone, Debug)]
pub struct Rss {
    pub key: Vec<u8>,
    /// The queue for each value of the hash's low bits.
    pub table: Vec<u32>,
    pub symmetry: Symmetry,
}

/// Each set bit of the input adds, by XOR, the 32 bits of the key that start at its place. `None` if the key is short.
fn toeplitz(key: &[u8], input: &[u8]) -> Option<u32> {
    let mut hash = 0;
    for (place, byte) in input.iter().enumerate() {
        let window = key.get(place..place + 5)?.iter().fold(0, |window, byte| window << 8 | u64::from(*byte));
        for bit in (0..8).filter(|bit| byte & (0x80 >> bit) != 0) {
            hash ^= (window >> (8 - bit)) as u32;
        }
    }
    Some(hash)
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address.to_canonical() {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

impl Rss {
    /// Of a packet with this source and destination.
    fn hash(&self, ends: [SocketAddr; 2]) -> Option<u32> {
        let join = |[source, destination]: [Vec<u8>; 2]| {
            let combined = |by: fn(u8, u8) -> u8| source.iter().zip(&destination).map(move |(a, b)| by(*a, *b));
            match self.symmetry {
                Symmetry::None => [&source[..], &destination].concat(),
                Symmetry::Xor => combined(|a, b| a ^ b).chain(combined(|a, b| a ^ b)).collect(),
                Symmetry::OrXor => combined(|a, b| a | b).chain(combined(|a, b| a ^ b)).collect(),
            }
        };
        let addresses = join(ends.map(|end| octets(end.ip())));
        let ports = join(ends.map(|end| end.port().to_be_bytes().into()));
        toeplitz(&self.key, &[addresses, ports].concat())
    }

    /// `ends` gives the source and the destination for a port of the near end.
    pub fn queue_map(&self, ends: impl Fn(u16) -> [SocketAddr; 2]) -> Option<QueueMap> {
        let mask = self.table.len().is_power_of_two().then(|| self.table.len() as u32 - 1)?;
        let index = |port: u16| Some(self.hash(ends(port))? & mask);
        let base = index(0)?;
        let mut by_bit = [0; 16];
        for (bit, change) in by_bit.iter_mut().enumerate() {
            *change = index(1 << bit)? ^ base;
        }
        Some(QueueMap { base, by_bit, table: self.table.clone() })
    }
}

/// A receiver's queue for each of the near end's ports. Each bit of the port changes the hash in a way of its own, so
/// the peer needs only those changes, and isn't given the host's key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueMap {
    /// The place in the table for port 0.
    base: u32,
    by_bit: [u32; 16],
    table: Vec<u32>,
}

impl QueueMap {
    fn queue(&self, port: u16) -> Option<u32> {
        let changes = (0..16).filter(|bit| port >> bit & 1 == 1).map(|bit| self.by_bit[bit]);
        self.table.get(changes.fold(self.base, |index, change| index ^ change) as usize).copied()
    }
}

/// Hands out ports so that each direction's sub-flows share its receiver's queues evenly, from the lowest queue up.
/// The same candidates always give the same ports.
pub struct PortPicker<'a> {
    candidates: Vec<u16>,
    /// For the forward direction and the reverse, each with how many ports each queue has had.
    maps: [(Option<&'a QueueMap>, BTreeMap<u32, usize>); 2],
}

impl<'a> PortPicker<'a> {
    pub fn new(candidates: Vec<u16>, maps: [Option<&'a QueueMap>; 2]) -> Self {
        Self { candidates, maps: maps.map(|map| (map, BTreeMap::new())) }
    }

    /// `None` if there are no more candidates.
    pub fn pick(&mut self, is_reverse: bool) -> Option<u16> {
        let (map, taken) = &mut self.maps[usize::from(is_reverse)];
        let queues = self.candidates.iter().map(|port| map.and_then(|map| map.queue(*port)).unwrap_or(0));
        let (place, queue) = queues.enumerate().min_by_key(|(_, queue)| (taken.get(queue).copied(), *queue))?;
        *taken.entry(queue).or_default() += 1;
        Some(self.candidates.remove(place))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// This and the hashes below are from Microsoft's "Verifying the RSS Hash Calculation".
    const KEY: [u8; 40] = [
        0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0, 0xd0, 0xca,
        0x2b, 0xcb, 0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30, 0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b,
        0xbe, 0xac, 0x01, 0xfa,
    ];
    const VECTORS: [(&str, &str, u32); 8] = [
        ("66.9.149.187:2794", "161.142.100.80:1766", 0x51cc_c178),
        ("199.92.111.2:14230", "65.69.140.83:4739", 0xc626_b0ea),
        ("24.19.198.95:12898", "12.22.207.184:38024", 0x5c2b_394a),
        ("38.27.205.30:48228", "209.142.163.6:2217", 0xafc7_327f),
        ("153.39.163.191:44251", "202.188.127.2:1303", 0x10e8_28a2),
        ("[3ffe:2501:200:1fff::7]:2794", "[3ffe:2501:200:3::1]:1766", 0x4020_7d3d),
        ("[3ffe:501:8::260:97ff:fe40:efab]:14230", "[ff02::1]:4739", 0xdde5_1bbf),
        ("[3ffe:1900:4545:3:200:f8ff:fe21:67cf]:44251", "[fe80::200:f8ff:fe21:67cf]:38024", 0x02d1_feef),
    ];

    fn rss(queues: u32, symmetry: Symmetry) -> Rss {
        Rss { key: KEY.into(), table: (0..512).map(|place| place % queues).collect(), symmetry }
    }

    fn ends(port: u16) -> [SocketAddr; 2] {
        [([198, 18, 0, 1], port).into(), ([198, 18, 0, 2], 7230).into()]
    }

    #[test]
    fn the_hash_and_the_map_give_microsofts_values() {
        let rss = rss(512, Symmetry::None);
        for (source, destination, hash) in VECTORS {
            let [source, destination]: [SocketAddr; 2] = [source, destination].map(|end| end.parse().unwrap());
            assert_eq!(rss.hash([source, destination]), Some(hash));
            let forward = rss.queue_map(|port| [(source.ip(), port).into(), destination]).unwrap();
            let reverse = rss.queue_map(|port| [source, (destination.ip(), port).into()]).unwrap();
            assert_eq!([forward.queue(source.port()), reverse.queue(destination.port())], [Some(hash % 512); 2]);
        }
    }

    #[test]
    fn a_symmetric_hash_is_the_same_both_ways_and_its_map_agrees() {
        for rss in [Symmetry::Xor, Symmetry::OrXor].map(|symmetry| rss(512, symmetry)) {
            let map = rss.queue_map(ends).unwrap();
            for port in (1..u16::MAX).step_by(997) {
                let [source, destination] = ends(port);
                assert_eq!(map.queue(port), rss.hash([destination, source]).map(|hash| hash % 512));
            }
        }
    }

    #[test]
    fn sub_flows_get_a_queue_each_before_any_has_two() {
        for (queues, symmetry) in [(8, Symmetry::None), (24, Symmetry::OrXor), (63, Symmetry::None)] {
            let map = rss(queues, symmetry).queue_map(ends).unwrap();
            let mut picker = PortPicker::new((57_344..58_368).collect(), [Some(&map), None]);
            let used = (0..64).map(|_| map.queue(picker.pick(false).unwrap()).unwrap());
            assert!(used.eq((0..queues).cycle().take(64)), "{queues}");
        }
    }

    #[test]
    fn what_a_nic_or_a_peer_gets_wrong_gives_no_queue() {
        assert_eq!(Rss { key: KEY[..8].into(), ..rss(8, Symmetry::None) }.queue_map(ends), None);
        assert_eq!(Rss { table: Vec::new(), ..rss(8, Symmetry::None) }.queue_map(ends), None);
        let map = QueueMap { base: u32::MAX, by_bit: [0; 16], table: Vec::new() };
        assert_eq!(PortPicker::new(vec![9, 7], [Some(&map), None]).pick(false), Some(9));
    }
}
