//! What a port knows of its wire, from the `ethtool` family of generic netlink (Linux 5.13).

use std::sync::OnceLock;

use netlink_packet_core::{DefaultNla, Emitable, NLA_F_NESTED};
use netlink_sys::protocols::NETLINK_GENERIC;

use crate::netdev::family_named;
use crate::netlink::{Attributes, ask};

macro_rules! constants {
    ($($name:ident: $type:ty = $value:literal;)+) => {
        $(const $name: $type = $value;)+

        #[test]
        fn constants_are_the_headers() {
            let conditions = [$(format!("ETHTOOL_{} == {}", stringify!($name), $value)),+];
            crate::sockopt::kernel_struct::assert_in_c("linux/ethtool_netlink.h", &conditions);
        }
    };
}

constants! {
    GENL_VERSION: u8 = 1;
    MSG_FEC_GET: u8 = 29;
    MSG_MODULE_EEPROM_GET: u8 = 31;
    A_HEADER_DEV_INDEX: u16 = 1;
    A_HEADER_FLAGS: u16 = 3;
    FLAG_STATS: u32 = 4;
    A_FEC_HEADER: u16 = 1;
    A_FEC_STATS: u16 = 5;
    A_FEC_STAT_CORRECTED: u16 = 2;
    A_FEC_STAT_UNCORR: u16 = 3;
    A_MODULE_EEPROM_HEADER: u16 = 1;
    A_MODULE_EEPROM_OFFSET: u16 = 2;
    A_MODULE_EEPROM_LENGTH: u16 = 3;
    A_MODULE_EEPROM_PAGE: u16 = 4;
    A_MODULE_EEPROM_I2C_ADDRESS: u16 = 6;
    A_MODULE_EEPROM_DATA: u16 = 7;
}

const GENERIC_HEADER_BYTES: usize = 4;

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let attribute = DefaultNla::new(kind, value.into());
    let mut bytes = vec![0; attribute.buffer_len()];
    attribute.emit(&mut bytes);
    bytes
}

fn header(kind: u16, interface: u32, flags: u32) -> Vec<u8> {
    let fields =
        [attribute(A_HEADER_DEV_INDEX, &interface.to_ne_bytes()), attribute(A_HEADER_FLAGS, &flags.to_ne_bytes())];
    attribute(kind | NLA_F_NESTED, &fields.concat())
}

/// The attributes of the answer.
fn get(command: u8, attributes: &[Vec<u8>]) -> std::io::Result<Vec<u8>> {
    static FAMILY: OnceLock<Option<u16>> = OnceLock::new();
    let family = FAMILY.get_or_init(|| family_named("ethtool")).ok_or(std::io::ErrorKind::NotFound)?;
    let request = [vec![command, GENL_VERSION, 0, 0], attributes.concat()].concat();
    let answer = ask(NETLINK_GENERIC, family, &request, 0)?.pop().unwrap_or_default();
    Ok(Attributes(&answer).skip(GENERIC_HEADER_BYTES).0.into())
}

/// The blocks that FEC has corrected, and those that it could not, if the driver counts them.
pub fn fec_blocks(interface: u32) -> [Option<u64>; 2] {
    let answer = get(MSG_FEC_GET, &[header(A_FEC_HEADER, interface, FLAG_STATS)]).unwrap_or_default();
    // Each is the total, and then each lane's.
    [A_FEC_STAT_CORRECTED, A_FEC_STAT_UNCORR].map(|kind| Attributes(&answer).get(A_FEC_STATS).get(kind).u64())
}

fn module_request(interface: u32, address: u8, page: u8, offset: u32, length: u32) -> [Vec<u8>; 5] {
    [
        header(A_MODULE_EEPROM_HEADER, interface, 0),
        attribute(A_MODULE_EEPROM_OFFSET, &offset.to_ne_bytes()),
        attribute(A_MODULE_EEPROM_LENGTH, &length.to_ne_bytes()),
        attribute(A_MODULE_EEPROM_PAGE, &[page]),
        attribute(A_MODULE_EEPROM_I2C_ADDRESS, &[address]),
    ]
}

/// Some bytes of the memory of the port's module. It needs `CAP_NET_ADMIN`.
pub fn module_memory(interface: u32, address: u8, page: u8, offset: u32, length: u32) -> Option<Vec<u8>> {
    let answer = get(MSG_MODULE_EEPROM_GET, &module_request(interface, address, page, offset, length)).ok()?;
    Some(Attributes(&answer).get(A_MODULE_EEPROM_DATA).0.to_vec()).filter(|bytes| bytes.len() == length as usize)
}

#[test]
fn the_kernel_takes_the_requests_as_far_as_the_driver() {
    const LOOPBACK: u32 = 1;
    let errno = |command, attributes: &[Vec<u8>]| get(command, attributes).err().and_then(|error| error.raw_os_error());
    assert_eq!(errno(MSG_FEC_GET, &[header(A_FEC_HEADER, LOOPBACK, FLAG_STATS)]), Some(libc::EOPNOTSUPP));
    assert_eq!(errno(MSG_FEC_GET, &[header(A_FEC_HEADER, 1 << 30, FLAG_STATS)]), Some(libc::ENODEV));
    assert_eq!(errno(MSG_MODULE_EEPROM_GET, &module_request(LOOPBACK, 0x50, 3, 182, 2)), Some(libc::EOPNOTSUPP));
    // Only the upper half of a page other than 0 can be read.
    assert_eq!(errno(MSG_MODULE_EEPROM_GET, &module_request(LOOPBACK, 0x50, 3, 2, 2)), Some(libc::EINVAL));
}
