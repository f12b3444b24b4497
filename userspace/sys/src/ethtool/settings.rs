//! A port's moderation, rings, queues and offloads as numbers that can be read, changed and put back.

use std::io;

use super::uapi::{self, Request};
use super::{InterfaceCall, bit_of, exchange, feature_request, features, set_feature};

const GRO: &str = "rx-gro";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    RxUsecs,
    TxUsecs,
    RxRing,
    TxRing,
    Queues,
    Gro,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub value: u32,
    /// If the driver says.
    pub most: Option<u32>,
    /// The driver chooses the moderation itself.
    pub is_adaptive: bool,
    /// Each queue both sends and receives.
    pub is_combined: bool,
}

fn get<T: Request>(interface: &str) -> io::Result<T> {
    exchange(interface, T::new())
}

/// A call that writes `request`, which was read by its own command.
fn call(interface: &str, request: impl Request + 'static) -> io::Result<InterfaceCall> {
    // SAFETY: a command that sets a struct takes the same one as the command that gets it.
    unsafe { InterfaceCall::new(interface, libc::SIOCETHTOOL, request) }
}

impl Setting {
    pub fn read(self, interface: &str) -> io::Result<State> {
        let timer = |value, adaptive| State { value, is_adaptive: adaptive != 0, ..State::default() };
        let up_to = |value, most| State { value, most: Some(most), ..State::default() };
        Ok(match self {
            Self::RxUsecs => {
                get(interface).map(|it: uapi::Coalesce| timer(it.rx_coalesce_usecs, it.use_adaptive_rx_coalesce))?
            }
            Self::TxUsecs => {
                get(interface).map(|it: uapi::Coalesce| timer(it.tx_coalesce_usecs, it.use_adaptive_tx_coalesce))?
            }
            Self::RxRing => get(interface).map(|it: uapi::Rings| up_to(it.rx_pending, it.rx_max_pending))?,
            Self::TxRing => get(interface).map(|it: uapi::Rings| up_to(it.tx_pending, it.tx_max_pending))?,
            Self::Queues => match get::<uapi::Channels>(interface)? {
                it if it.combined_count > 0 => State { is_combined: true, ..up_to(it.combined_count, it.max_combined) },
                it => up_to(it.rx_count, it.max_rx.min(it.max_tx)),
            },
            Self::Gro => {
                let all = features(interface)?;
                State { value: all[bit_of(&all, GRO)?].is_active.into(), ..State::default() }
            }
        })
    }

    /// A call that sets `value`, or with none, sets all that goes with the setting to what it is now.
    pub(crate) fn setting_to(self, interface: &str, value: Option<u32>) -> io::Result<InterfaceCall> {
        match self {
            Self::RxUsecs | Self::TxUsecs => {
                let mut it = uapi::Coalesce { cmd: uapi::SCOALESCE, ..get(interface)? };
                match (self, value) {
                    (_, None) => {}
                    (Self::RxUsecs, Some(value)) => (it.rx_coalesce_usecs, it.use_adaptive_rx_coalesce) = (value, 0),
                    (_, Some(value)) => (it.tx_coalesce_usecs, it.use_adaptive_tx_coalesce) = (value, 0),
                }
                call(interface, it)
            }
            Self::RxRing | Self::TxRing => {
                let mut it = uapi::Rings { cmd: uapi::SRINGPARAM, ..get(interface)? };
                let size = if self == Self::RxRing { &mut it.rx_pending } else { &mut it.tx_pending };
                *size = value.unwrap_or(*size);
                call(interface, it)
            }
            Self::Queues => {
                let mut it = uapi::Channels { cmd: uapi::SCHANNELS, ..get(interface)? };
                match value {
                    None => {}
                    Some(value) if it.combined_count > 0 => it.combined_count = value,
                    Some(value) => (it.rx_count, it.tx_count) = (value, value),
                }
                call(interface, it)
            }
            Self::Gro => {
                let all = features(interface)?;
                let bit = bit_of(&all, GRO)?;
                call(interface, feature_request(&all, bit, value.map_or(all[bit].is_requested, |value| value != 0)))
            }
        }
    }

    /// Some drivers reset the link for this, and some round the value.
    pub fn write(self, interface: &str, value: u32) -> io::Result<()> {
        if self == Self::Gro {
            return set_feature(interface, GRO, value != 0);
        }
        match self.setting_to(interface, Some(value))?.make_patiently() {
            0 => Ok(()),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

impl InterfaceCall {
    /// As [`Self::make`], with up to 2 s for closed AF_XDP sockets to give their queues up, which they do in their own
    /// time.
    pub(crate) fn make_patiently(&mut self) -> i32 {
        for _ in 0..40 {
            match self.make() {
                libc::EBUSY | libc::EINVAL => std::thread::sleep(std::time::Duration::from_millis(50)),
                errno => return errno,
            }
        }
        self.make()
    }
}
