//! A driver's settings and counters, by the ethtool ioctl. Whatever the driver doesn't answer is `None`.

pub mod settings;
mod uapi;
pub mod wire;

use crate::sockopt::Plain;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsRawFd;

use socket2::{Domain, Socket, Type};

use crate::checked;
use uapi::{FEATURE_BLOCKS, FEATURE_NAMES, GSTATS, GSTRINGS, NAME_BYTES, Request, STATISTICS_NAMES};

/// An interface ioctl whose `ifreq` points at `data`.
///
/// # Safety
/// `data` must be at least as long as what the kernel reads and writes for this request, and any bytes must be valid.
pub(crate) unsafe fn interface_ioctl<T: ?Sized>(
    interface: &str,
    request: libc::c_ulong,
    data: &mut T,
) -> io::Result<()> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    // SAFETY: the caller vouches for `data`.
    unsafe { ioctl_on(&socket, interface, request, data) }
}

/// # Safety
/// As for [`interface_ioctl`].
unsafe fn ioctl_on<T: ?Sized>(
    socket: &Socket,
    interface: &str,
    request: libc::c_ulong,
    data: &mut T,
) -> io::Result<()> {
    // Cut short, the name could be another interface's.
    if interface.len() >= libc::IFNAMSIZ {
        return Err(io::Error::from_raw_os_error(libc::ENODEV));
    }
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name.iter_mut().zip(interface.bytes()).for_each(|(to, from)| *to = from as libc::c_char);
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_data: std::ptr::from_mut(data).cast() };
    let mut ifreq = libc::ifreq { ifr_name, ifr_ifru };
    // SAFETY: `ifreq` is valid, and the caller vouches for the buffer that it points at.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), request, &mut ifreq) }).map(drop)
}

/// An interface ioctl that is ready to be made later, in the namespace that it was prepared in.
pub(crate) struct InterfaceCall {
    pub(crate) socket: Socket,
    interface: String,
    request: libc::c_ulong,
    data: Box<dyn std::any::Any>,
}

impl InterfaceCall {
    /// # Safety
    /// As for [`interface_ioctl`].
    pub(crate) unsafe fn new(interface: &str, request: libc::c_ulong, data: impl Plain + 'static) -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
        Ok(Self { socket, interface: interface.into(), request, data: Box::new(data) })
    }

    /// Returns the `errno`, or 0. It allocates nothing and takes no lock, so the child of a fork may call it.
    pub(crate) fn make(&mut self) -> i32 {
        // SAFETY: the caller of `new` vouched for the data.
        let made = unsafe { ioctl_on(&self.socket, &self.interface, self.request, &mut *self.data) };
        made.err().and_then(|error| error.raw_os_error()).unwrap_or(0)
    }
}

fn exchange<T: Request>(interface: &str, mut request: T) -> io::Result<T> {
    // SAFETY: a `Request` is plain, and large enough for its command. No caller declares more than `FEATURE_BLOCKS`.
    unsafe { interface_ioctl(interface, libc::SIOCETHTOOL, &mut request) }?;
    Ok(request)
}

fn ask<T: Request>(interface: &str) -> Option<T> {
    exchange(interface, T::new()).ok()
}

/// A C string, which has no NUL if it fills its field.
fn text(field: &[u8]) -> String {
    let length = field.iter().position(|byte| *byte == 0).unwrap_or(field.len());
    String::from_utf8_lossy(&field[..length]).into_owned()
}

#[derive(Clone, Debug)]
pub struct Driver {
    pub name: String,
    pub firmware: String,
    pub bus_address: String,
    statistics: usize,
}

pub fn driver(interface: &str) -> Option<Driver> {
    let info: uapi::DriverInfo = ask(interface)?;
    Some(Driver {
        name: text(&info.driver),
        firmware: text(&info.fw_version),
        bus_address: text(&info.bus_info),
        statistics: info.n_stats as usize,
    })
}

pub fn speed_bps(interface: &str) -> Option<f64> {
    const UNKNOWN: [u32; 3] = [0, 0xffff, u32::MAX];
    let settings: uapi::LinkSettings = ask(interface)?;
    let megabits = u32::from(settings.speed_hi) << 16 | u32::from(settings.speed);
    (!UNKNOWN.contains(&megabits)).then(|| f64::from(megabits) * 1e6)
}

/// The queues in use for receiving, and for sending.
pub fn queues(interface: &str) -> Option<(u32, u32)> {
    let channels: uapi::Channels = ask(interface)?;
    let receive = channels.rx_count + channels.combined_count;
    let send = channels.tx_count + channels.combined_count;
    (receive > 0 && send > 0).then_some((receive, send))
}

/// The most queue pairs that the device could have.
pub fn most_queue_pairs(interface: &str) -> Option<u32> {
    ask(interface).map(|channels: uapi::Channels| channels.max_combined)
}

/// The receive queues in use, which a driver without channels, such as sfc, still tells.
pub fn receive_queues(interface: &str) -> Option<u32> {
    let rings: uapi::ReceiveFlows = ask(interface)?;
    u32::try_from(rings.data).ok().filter(|queues| *queues > 0)
}

/// The receive and the send ring: each one's size, and the most that it could be.
pub fn rings(interface: &str) -> Option<[(u32, u32); 2]> {
    let rings: uapi::Rings = ask(interface)?;
    Some([(rings.rx_pending, rings.rx_max_pending), (rings.tx_pending, rings.tx_max_pending)])
}

/// Whether it obeys pause frames, and whether it sends them.
pub fn pause(interface: &str) -> Option<(bool, bool)> {
    let pause: uapi::Pause = ask(interface)?;
    Some((pause.rx_pause != 0, pause.tx_pause != 0))
}

/// One offload, as `ethtool -k` shows it.
struct Feature {
    name: String,
    is_requested: bool,
    is_active: bool,
}

/// In the order of the kernel's bits.
fn features(interface: &str) -> io::Result<Vec<Feature>> {
    let sets = exchange(interface, uapi::StringSetInfo { sset_mask: 1 << FEATURE_NAMES, ..Request::new() })?;
    let [count, ..] = sets._counts;
    let names = names(interface, FEATURE_NAMES, count as usize)
        .ok_or_else(|| io::Error::other(format!("the names of the features of {interface} can't be read")))?;
    let states = exchange(interface, uapi::GetFeatures { size: FEATURE_BLOCKS as u32, ..Request::new() })?;
    let bits = states._blocks.into_iter().flat_map(|block| (0..32).map(move |bit| (block, 1_u32 << bit)));
    let feature = |(name, (block, mask)): (String, (uapi::FeatureStates, u32))| Feature {
        name,
        is_requested: block.requested & mask != 0,
        is_active: block.active & mask != 0,
    };
    Ok(names.into_iter().zip(bits).map(feature).collect())
}

/// The offloads that are on, by the kernel's names.
pub fn active_features(interface: &str) -> Option<Vec<String>> {
    let active = features(interface).ok()?.into_iter().filter(|feature| feature.is_active);
    Some(active.map(|feature| feature.name).collect())
}

fn bit_of(features: &[Feature], name: &str) -> io::Result<usize> {
    let unknown = || io::Error::new(io::ErrorKind::InvalidInput, format!("this kernel has no feature {name}"));
    features.iter().position(|known| known.name == name).ok_or_else(unknown)
}

fn feature_request(features: &[Feature], bit: usize, on: bool) -> uapi::SetFeatures {
    let mut request = uapi::SetFeatures { size: features.len().div_ceil(32) as u32, ..Request::new() };
    let valid = 1 << (bit % 32);
    request._blocks[bit / 32] = uapi::FeatureChanges { valid, requested: if on { valid } else { 0 } };
    request
}

pub(crate) fn switching_on(interface: &str, feature: &str) -> io::Result<InterfaceCall> {
    let features = features(interface)?;
    let request = feature_request(&features, bit_of(&features, feature)?, true);
    // SAFETY: as in `exchange`.
    unsafe { InterfaceCall::new(interface, libc::SIOCETHTOOL, request) }
}

/// Switches an offload on or off, by the kernel's name for it, such as `rx-lro`. Some drivers reset the link for this.
///
/// # Errors
/// If the kernel has no such feature, the caller lacks `CAP_NET_ADMIN`, or the change did not take effect.
pub fn set_feature(interface: &str, feature: &str, on: bool) -> io::Result<()> {
    let earlier = features(interface)?;
    let bit = bit_of(&earlier, feature)?;
    let request = |on: bool| exchange(interface, feature_request(&earlier, bit, on));
    request(on)?;
    if features(interface)?.get(bit).is_some_and(|now| now.is_active == on) {
        return Ok(());
    }
    // The kernel remembers a request that it can't meet, and would carry it out when some other setting changes.
    request(earlier[bit].is_requested)?;
    let kept = if on { "off" } else { "on" };
    Err(io::Error::new(io::ErrorKind::Unsupported, format!("{interface} keeps {feature} {kept}")))
}

/// How the NIC holds back receive interrupts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moderation {
    pub microseconds: u32,
    pub adaptive: bool,
}

pub fn moderation(interface: &str) -> Option<Moderation> {
    let coalesce: uapi::Coalesce = ask(interface)?;
    Some(Moderation { microseconds: coalesce.rx_coalesce_usecs, adaptive: coalesce.use_adaptive_rx_coalesce != 0 })
}

/// The number of the NIC's clock, if the NIC can stamp every packet that it receives.
pub fn stamping_clock(interface: &str) -> Option<u32> {
    let info: uapi::TimestampInfo = ask(interface)?;
    let stamps = info.so_timestamping & libc::SOF_TIMESTAMPING_RX_HARDWARE != 0;
    let takes_all = info.rx_filters & 1 << libc::HWTSTAMP_FILTER_ALL != 0;
    // A NIC with no clock gives -1.
    u32::try_from(info.phc_index).ok().filter(|_| stamps && takes_all)
}

/// For the commands that answer with a list. The last word of `head` is its length, and each entry is `width` words.
fn ask_for_list(interface: &str, head: &[u32], width: usize) -> Option<Vec<u32>> {
    // Older kernels write as many as the driver has by now, which a change of queues can have raised.
    const SPARE: usize = 1 << 16;
    let count = *head.last()? as usize;
    let mut words = vec![0; head.len() + (count + SPARE) * width];
    words[..head.len()].copy_from_slice(head);
    // SAFETY: the buffer has room for the driver's count of entries and for far more than any driver has.
    unsafe { interface_ioctl(interface, libc::SIOCETHTOOL, words.as_mut_slice()) }.ok()?;
    (words[..head.len()] == *head).then(|| words[head.len()..][..count * width].to_vec())
}

fn names(interface: &str, set: u32, count: usize) -> Option<Vec<String>> {
    let words = ask_for_list(interface, &[GSTRINGS, set, count as u32], NAME_BYTES / 4)?;
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
    Some(bytes.chunks(NAME_BYTES).map(text).collect())
}

/// What `ethtool -S` shows.
pub fn statistics(interface: &str) -> Option<BTreeMap<String, u64>> {
    let count = Some(driver(interface)?.statistics).filter(|count| *count > 0)?;
    let values = ask_for_list(interface, &[GSTATS, count as u32], 2)?;
    Some(names(interface, STATISTICS_NAMES, count)?.into_iter().zip(values.chunks(2).map(crate::long_of)).collect())
}
