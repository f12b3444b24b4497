//! A driver's settings and counters, by the ethtool ioctl. Whatever the driver doesn't answer is `None`.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsRawFd;

use socket2::{Domain, Socket, Type};

use crate::checked;

const GSET: u32 = 0x01;
const GDRVINFO: u32 = 0x03;
const GCOALESCE: u32 = 0x0e;
const GRINGPARAM: u32 = 0x10;
const GPAUSEPARAM: u32 = 0x12;
const GSTRINGS: u32 = 0x1b;
const GSTATS: u32 = 0x1d;
const GSSET_INFO: u32 = 0x37;
const GFEATURES: u32 = 0x3a;
const SFEATURES: u32 = 0x3b;
const GCHANNELS: u32 = 0x3c;
const GET_TS_INFO: u32 = 0x41;
const STATISTICS_NAMES: u32 = 1;
const FEATURE_NAMES: u32 = 4;
const NAME_BYTES: usize = 32;

/// An interface ioctl whose `ifreq` points at `words`.
///
/// # Safety
/// `words` must be at least as long as what the kernel reads and writes for this request.
pub(crate) unsafe fn interface_ioctl(interface: &str, request: libc::c_ulong, words: &mut [u32]) -> io::Result<()> {
    let mut name = [0; libc::IFNAMSIZ];
    name.iter_mut().zip(interface.bytes().take(libc::IFNAMSIZ - 1)).for_each(|(to, from)| *to = from as libc::c_char);
    let mut ifreq =
        libc::ifreq { ifr_name: name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: words.as_mut_ptr().cast() } };
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    // SAFETY: `ifreq` is valid, and the caller vouches for the buffer that it points at.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), request, &mut ifreq) }).map(drop)
}

fn ask(interface: &str, command: u32) -> Option<[u32; 64]> {
    ask_with(interface, &[command])
}

/// For the commands of this file whose answers have a fixed size, which is at most 49 words.
fn ask_with(interface: &str, question: &[u32]) -> Option<[u32; 64]> {
    let mut words = [0; 64];
    words[..question.len()].copy_from_slice(question);
    // SAFETY: see above.
    unsafe { interface_ioctl(interface, libc::SIOCETHTOOL, &mut words) }.ok().map(|()| words)
}

fn text(words: &[u32]) -> String {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).take_while(|byte| *byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

#[derive(Clone, Debug)]
pub struct Driver {
    pub name: String,
    pub firmware: String,
    pub bus_address: String,
    statistics: usize,
}

pub fn driver(interface: &str) -> Option<Driver> {
    let info = ask(interface, GDRVINFO)?;
    Some(Driver {
        name: text(&info[1..9]),
        firmware: text(&info[17..25]),
        bus_address: text(&info[25..33]),
        statistics: info[45] as usize,
    })
}

pub fn speed_bps(interface: &str) -> Option<f64> {
    let settings = ask(interface, GSET)?;
    let first_half = |word: u32| u32::from(u16::from_ne_bytes([word.to_ne_bytes()[0], word.to_ne_bytes()[1]]));
    let megabits = first_half(settings[7]) << 16 | first_half(settings[3]);
    (![0, 0xffff, u32::MAX].contains(&megabits)).then(|| f64::from(megabits) * 1e6)
}

/// The queues in use for receiving, and for sending.
pub fn queues(interface: &str) -> Option<(u32, u32)> {
    let channels = ask(interface, GCHANNELS)?;
    Some((channels[5] + channels[8], channels[6] + channels[8])).filter(|(receive, send)| *receive > 0 && *send > 0)
}

/// The receive and the send ring: each one's size, and the most that it could be.
pub fn rings(interface: &str) -> Option<[(u32, u32); 2]> {
    ask(interface, GRINGPARAM).map(|rings| [(rings[5], rings[1]), (rings[8], rings[4])])
}

/// Whether it obeys pause frames, and whether it sends them.
pub fn pause(interface: &str) -> Option<(bool, bool)> {
    ask(interface, GPAUSEPARAM).map(|pause| (pause[2] != 0, pause[3] != 0))
}

/// The offloads that are on, by the kernel's names.
pub fn active_features(interface: &str) -> Option<Vec<String>> {
    let count = ask_with(interface, &[GSSET_INFO, 0, 1 << FEATURE_NAMES, 0])?[4] as usize;
    // Four words describe 32 features, and the third says which are active.
    let blocks = ask_with(interface, &[GFEATURES, 8])?;
    let is_active = |bit: &usize| blocks.get(2 + bit / 32 * 4 + 2).is_some_and(|active| active >> (bit % 32) & 1 == 1);
    Some(
        names(interface, FEATURE_NAMES, count)?
            .into_iter()
            .enumerate()
            .filter(|(bit, _)| is_active(bit))
            .map(|(_, name)| name)
            .collect(),
    )
}

/// Switches an offload on or off, by the kernel's name for it, such as `rx-lro`. Some drivers reset the link for this.
///
/// # Errors
/// If the kernel has no such feature, the caller lacks `CAP_NET_ADMIN`, or the change did not take effect.
pub fn set_feature(interface: &str, feature: &str, on: bool) -> io::Result<()> {
    let unreadable = || io::Error::new(io::ErrorKind::NotFound, format!("the features of {interface} can't be read"));
    let count = ask_with(interface, &[GSSET_INFO, 0, 1 << FEATURE_NAMES, 0]).ok_or_else(unreadable)?[4] as usize;
    let names = names(interface, FEATURE_NAMES, count).ok_or_else(unreadable)?;
    let Some(bit) = names.iter().position(|name| name == feature) else {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, format!("this kernel has no feature {feature}")));
    };
    let (blocks, mask) = (count.div_ceil(32), 1 << (bit % 32));
    let mut request = vec![SFEATURES, blocks as u32];
    for block in 0..blocks {
        let valid = if block == bit / 32 { mask } else { 0 };
        request.extend([valid, if on { valid } else { 0 }]);
    }
    // SAFETY: this is an `ethtool_sfeatures` with as many blocks as it declares, and the kernel only reads it.
    unsafe { interface_ioctl(interface, libc::SIOCETHTOOL, &mut request) }?;
    let active = active_features(interface).ok_or_else(unreadable)?;
    if active.iter().any(|name| name == feature) != on {
        let kept = if on { "off" } else { "on" };
        return Err(io::Error::new(io::ErrorKind::Unsupported, format!("{interface} keeps {feature} {kept}")));
    }
    Ok(())
}

/// How the NIC holds back receive interrupts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moderation {
    pub microseconds: u32,
    pub adaptive: bool,
}

pub fn moderation(interface: &str) -> Option<Moderation> {
    ask(interface, GCOALESCE).map(|coalesce| Moderation { microseconds: coalesce[1], adaptive: coalesce[10] != 0 })
}

/// The number of the NIC's clock, if the NIC can stamp every packet that it receives.
pub fn stamping_clock(interface: &str) -> Option<u32> {
    let info = ask(interface, GET_TS_INFO)?;
    let stamps_all = info[1] & libc::SOF_TIMESTAMPING_RX_HARDWARE != 0 && info[7] >> libc::HWTSTAMP_FILTER_ALL & 1 == 1;
    (stamps_all && info[2] as i32 >= 0).then_some(info[2])
}

/// For the commands that answer with a list. The last word of `head` is its length, and each entry is `width` words.
fn ask_for_list(interface: &str, head: &[u32], width: usize) -> Option<Vec<u32>> {
    // Older kernels write as many as the driver has by now, which a change of queues can have raised.
    const SPARE: usize = 1 << 16;
    let count = *head.last()? as usize;
    let mut words = vec![0; head.len() + (count + SPARE) * width];
    words[..head.len()].copy_from_slice(head);
    // SAFETY: the buffer has room for the driver's count of entries and for far more than any driver has.
    unsafe { interface_ioctl(interface, libc::SIOCETHTOOL, &mut words) }.ok()?;
    (words[..head.len()] == *head).then(|| words[head.len()..][..count * width].to_vec())
}

fn names(interface: &str, set: u32, count: usize) -> Option<Vec<String>> {
    Some(
        ask_for_list(interface, &[GSTRINGS, set, count as u32], NAME_BYTES / 4)?
            .chunks(NAME_BYTES / 4)
            .map(text)
            .collect(),
    )
}

/// What `ethtool -S` shows.
pub fn statistics(interface: &str) -> Option<BTreeMap<String, u64>> {
    let count = Some(driver(interface)?.statistics).filter(|count| *count > 0)?;
    let values = ask_for_list(interface, &[GSTATS, count as u32], 2)?;
    Some(names(interface, STATISTICS_NAMES, count)?.into_iter().zip(values.chunks(2).map(crate::long_of)).collect())
}
