//! The one C structure behind every command. Data and echo packets use its front.

use crate::bytes::{field, put};

pub const COMMAND_BYTES: usize = 208;
pub const VERSION: i32 = 7;
/// An echo request must reach as far as its reply's length.
pub const LEAST_ECHO_BYTES: usize = 36;
pub const ACKNOWLEDGEMENT_BYTES: usize = 46;
/// The unit of most times.
pub const TICK_NS: i64 = 100;

pub mod code {
    pub const RESET: i32 = 0x01;
    pub const GET_COUNTERS: i32 = 0x02;
    pub const DATA: i32 = 0x04;
    pub const ECHO: i32 = 0x08;
    pub const ECHO_REPLY: i32 = 0x09;
    pub const GET_HISTOGRAM: i32 = 0x10;
    pub const OK: i32 = 0x20;
    pub const IN_USE: i32 = 0x21;
    pub const END: i32 = 0x22;
    pub const ACKNOWLEDGEMENT: i32 = 0x23;
    pub const GET_TRACE: i32 = 0x40;
    pub const GET_HOST_COUNTERS: i32 = 0x43;
    pub const GET_CPU_LOAD: i32 = 0x44;
    pub const GET_NIC_COUNTERS: i32 = 0x45;
    /// A reset that keeps the time's origin.
    pub const RESTART: i32 = 0x80;
}

/// Lists each field once, with its offset, for reading and writing alike.
macro_rules! layout {
    ($($(#[$doc:meta])* $offset:literal $name:ident: $type:ty,)+) => {
        /// Fields that a command doesn't use hold random bytes.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Message {
            $($(#[$doc])* pub $name: $type,)+
        }

        impl Message {
            /// Needs the code, version and frame number. Later fields are zero if the packet ends before them.
            pub fn parse(bytes: &[u8]) -> Option<Self> {
                (bytes.len() >= 16).then(|| Self { $($name: field(bytes, $offset).map_or(0, <$type>::from_le_bytes),)+ })
            }

            /// Writes as many fields as fit.
            pub fn write(&self, packet: &mut [u8]) {
                $(put(packet, $offset, &self.$name.to_le_bytes());)+
            }
        }
    };
}

layout! {
    0 code: i32,
    4 version: i32,
    8 frame: i64,
    16 send_time: i64,
    /// In µs since the reset.
    24 responder_time: i64,
    /// In a reset, the size of the trace.
    32 reply_bytes: i32,
    36 acknowledge: i32,
    /// In a request for a histogram, its number.
    40 low_limit: i32,
    44 bin_width: i32,
    /// Where a slice starts: in bytes, but in 8-byte words for the trace.
    48 index: i32,
    52 trace_losses: i32,
    56 skip: i32,
    60 received: i32,
    64 skipped: i32,
    68 out_of_order: i32,
    72 span_ticks: i64,
    80 hardware_stamps: i32,
}

impl Message {
    pub fn of(code: i32) -> Self {
        Self { code, version: VERSION, ..Self::default() }
    }

    pub fn to_command(&self) -> [u8; COMMAND_BYTES] {
        let mut packet = [0; COMMAND_BYTES];
        self.write(&mut packet);
        packet
    }
}

/// The front of a data packet: code, version and frame number.
#[inline]
pub fn data_prefix<const N: usize>(frame: u64) -> [u8; N] {
    let mut prefix = [0; N];
    put(&mut prefix, 0, &code::DATA.to_le_bytes());
    put(&mut prefix, 8, &frame.to_le_bytes());
    prefix
}
