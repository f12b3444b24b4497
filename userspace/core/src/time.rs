//! The two clock domains. Mixing them is a compile error; [`ClockMap`] is the one way across.

use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const MICROSECOND: i64 = 1_000;
pub const MILLISECOND: i64 = 1_000_000;
pub const SECOND: i64 = 1_000_000_000;

macro_rules! instant {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        pub struct $name(pub i64);

        // Times come from packets and files, so their arithmetic must not panic.
        impl Add<i64> for $name {
            type Output = Self;
            #[inline]
            fn add(self, ns: i64) -> Self {
                Self(self.0.wrapping_add(ns))
            }
        }

        impl Sub for $name {
            type Output = i64;
            #[inline]
            fn sub(self, earlier: Self) -> i64 {
                self.0.wrapping_sub(earlier.0)
            }
        }
    };
}

instant! {
    /// Nanoseconds on this host's monotonic clock, outside any time namespace.
    Mono
}

instant! {
    /// Nanoseconds since 1970 on the sender's clock: its wall clock at the trial's start, advanced without steps.
    Stamp
}

impl Mono {
    pub const NEVER: Self = Self(i64::MAX);
}

/// A straight line from this host's clock to the sender's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClockMap {
    origin: Mono,
    offset_ns: i64,
    /// Nanoseconds gained per nanosecond, times 2^48.
    drift: i64,
}

const DRIFT_BITS: u32 = 48;

impl ClockMap {
    /// For stamps that only this host reads back, which can be on its own clock.
    pub const IDENTITY: Self = Self { origin: Mono(0), offset_ns: 0, drift: 0 };

    pub fn fixed(offset_ns: i64) -> Self {
        Self { offset_ns, ..Self::default() }
    }

    pub fn drifting(origin: Mono, offset_ns: i64, drift: f64) -> Self {
        Self { origin, offset_ns, drift: (drift * (1u64 << DRIFT_BITS) as f64) as i64 }
    }

    #[must_use]
    pub fn shifted(self, ns: i64) -> Self {
        Self { offset_ns: self.offset_ns.wrapping_add(ns), ..self }
    }

    #[inline]
    pub fn offset_at(&self, time: Mono) -> i64 {
        let gained = (i128::from(time - self.origin) * i128::from(self.drift)) >> DRIFT_BITS;
        self.offset_ns.wrapping_add(gained as i64)
    }

    #[inline]
    pub fn stamp(&self, time: Mono) -> Stamp {
        Stamp(time.0.wrapping_add(self.offset_at(time)))
    }

    /// The inverse of [`Self::stamp`]. With a drift, it is out by the drift's square times the time since the origin.
    #[inline]
    pub fn time_of(&self, stamp: Stamp) -> Mono {
        let without_drift = Mono(stamp.0.wrapping_sub(self.offset_ns));
        Mono(stamp.0.wrapping_sub(self.offset_at(without_drift)))
    }
}

pub fn utc(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time.max(UNIX_EPOCH)).to_string()
}

pub fn utc_of_ns(since_1970: i64) -> String {
    utc(UNIX_EPOCH + Duration::from_nanos(since_1970.max(0) as u64))
}
