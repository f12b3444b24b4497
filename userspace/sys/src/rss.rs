//! How a NIC shares arriving packets among its queues, by the ethtool ioctl. Whatever the driver doesn't answer is `None`.

use std::io;

use crate::ethtool::{InterfaceCall, interface_ioctl};
use crate::sockopt::plain;

const GRXFH: u32 = 0x29;
const SRXFH: u32 = 0x2a;
const GRSSH: u32 = 0x46;
const UDP_V4_FLOW: u32 = 2;
const UDP_V6_FLOW: u32 = 6;
/// Both addresses and both ports.
const ADDRESSES_AND_PORTS: u64 = 0xf0;
const PORTS: u64 = 0xc0;
const TOEPLITZ: u8 = 1;
/// The words of `ethtool_rxfh`, which the table and then the key follow.
const HEAD_WORDS: usize = 6;

/// `ethtool_rxnfc`. These two commands use nothing beyond `fields`.
#[repr(C)]
struct FlowHash {
    command: u32,
    flow_type: u32,
    fields: u64,
    rest: [u64; 22],
}

plain!(FlowHash);

impl FlowHash {
    fn of_udp(command: u32, is_ipv6: bool, fields: u64) -> Self {
        Self { command, flow_type: if is_ipv6 { UDP_V6_FLOW } else { UDP_V4_FLOW }, fields, rest: [0; 22] }
    }

    fn exchange(mut self, interface: &str) -> io::Result<u64> {
        // SAFETY: it is plain, and as large as `ethtool_rxnfc`.
        unsafe { interface_ioctl(interface, libc::SIOCETHTOOL, &mut self) }.map(|()| self.fields)
    }
}

/// The fields of a UDP packet that the NIC hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UdpHash {
    is_ipv6: bool,
    fields: u64,
}

impl UdpHash {
    pub fn read(interface: &str, is_ipv6: bool) -> io::Result<Self> {
        FlowHash::of_udp(GRXFH, is_ipv6, 0).exchange(interface).map(|fields| Self { is_ipv6, fields })
    }

    pub fn has_ports(self) -> bool {
        self.fields & PORTS != 0
    }

    pub fn is_addresses_and_ports(self) -> bool {
        self.fields == ADDRESSES_AND_PORTS
    }

    /// The call that makes this the interface's hash.
    pub(crate) fn setting(self, interface: &str) -> io::Result<InterfaceCall> {
        // SAFETY: as in `exchange`.
        unsafe { InterfaceCall::new(interface, libc::SIOCETHTOOL, FlowHash::of_udp(SRXFH, self.is_ipv6, self.fields)) }
    }
}

/// Has the NIC hash UDP's addresses and ports.
pub fn hash_udp_ports(interface: &str, is_ipv6: bool) -> io::Result<()> {
    FlowHash::of_udp(SRXFH, is_ipv6, ADDRESSES_AND_PORTS).exchange(interface).map(drop)
}

pub struct Toeplitz {
    pub key: Vec<u8>,
    /// The queue for each value of the hash's low bits.
    pub table: Vec<u32>,
    /// `input_xfrm`: what is done to the fields first. 0 is nothing.
    pub transform: u8,
}

/// `None` too if the NIC has another hash function.
pub fn toeplitz(interface: &str) -> Option<Toeplitz> {
    let ask = |table_length: u32, key_bytes: u32| {
        let mut words = vec![0; HEAD_WORDS + table_length as usize + key_bytes.div_ceil(4) as usize];
        words[..4].copy_from_slice(&[GRSSH, 0, table_length, key_bytes]);
        // SAFETY: the kernel writes a table and a key only of the sizes that are given, and refuses any but its own.
        unsafe { interface_ioctl(interface, libc::SIOCETHTOOL, words.as_mut_slice()) }.ok().map(|()| words)
    };
    let [_, _, table_length, key_bytes] = *ask(0, 0)?.first_chunk()?;
    let words = ask(table_length, key_bytes)?;
    let [function, transform, ..] = words[4].to_ne_bytes();
    let (table, key) = words[HEAD_WORDS..].split_at(table_length as usize);
    let key = key.iter().flat_map(|word| word.to_ne_bytes()).take(key_bytes as usize).collect();
    (function == TOEPLITZ).then(|| Toeplitz { key, table: table.into(), transform })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_numbers_and_layouts_are_the_headers() {
        let conditions = [
            format!("ETHTOOL_GRXFH == {GRXFH} && ETHTOOL_SRXFH == {SRXFH} && ETHTOOL_GRSSH == {GRSSH}"),
            format!("UDP_V4_FLOW == {UDP_V4_FLOW} && UDP_V6_FLOW == {UDP_V6_FLOW}"),
            format!("(RXH_L4_B_0_1 | RXH_L4_B_2_3) == {PORTS}"),
            format!("(RXH_IP_SRC | RXH_IP_DST | {PORTS}) == {ADDRESSES_AND_PORTS}"),
            format!("sizeof(struct ethtool_rxnfc) <= {}", size_of::<FlowHash>()),
            format!("__builtin_offsetof(struct ethtool_rxfh, rss_config) == 4 * {HEAD_WORDS}"),
            "__builtin_offsetof(struct ethtool_rxfh, key_size) == 12".into(),
            "__builtin_offsetof(struct ethtool_rxfh, hfunc) == 16".into(),
        ];
        crate::sockopt::kernel_struct::assert_in_c("linux/ethtool.h", &conditions);
    }
}
