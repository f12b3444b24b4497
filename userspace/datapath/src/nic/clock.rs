//! Relates a NIC's clock to this host's.

use wirepace_core::findings::Error;
use wirepace_core::measure::clock::{ClockFit, Exchange, Steering};
use wirepace_core::time::{ClockMap, MILLISECOND, Mono};
use wirepace_core::{Context, Failure, Result};
use wirepace_sys::nic_clock::NicClock;

use crate::clock::now;
use crate::support::duration;

/// Follows a NIC's clock. Its offset is measured, so it may keep TAI, UTC or no standard time at all.
pub struct NicTime {
    clock: NicClock,
    /// Taken off each reading, to keep the fit's numbers small.
    base_ns: i64,
    fit: ClockFit,
    steering: Steering,
}

impl NicTime {
    pub fn follow(number: u32) -> Result<Self> {
        let clock = NicClock::open(number).cannot(format!("open /dev/ptp{number}"))?;
        let first = clock
            .read()
            .ok_or_else(|| Failure::of(Error::NicClockUnreadable { device: format!("/dev/ptp{number}") }))?;
        let fit = ClockFit::default();
        let mut time = Self { clock, base_ns: first.nic - first.before, steering: Steering::new(&fit, now()), fit };
        for _ in 0..32 {
            time.sample();
            std::thread::sleep(duration(10 * MILLISECOND));
        }
        time.restart();
        Ok(time)
    }

    pub fn is_readable(&self) -> bool {
        self.clock.read().is_some()
    }

    fn sample(&mut self) {
        let Some(reading) = self.clock.read() else { return };
        let nic = reading.nic.wrapping_sub(self.base_ns);
        if let Some(exchange) = Exchange::new(Mono(reading.before), nic, nic, Mono(reading.after)) {
            self.fit.add(exchange);
        }
    }

    /// Begins a trial.
    pub fn restart(&mut self) {
        self.sample();
        self.steering = Steering::new(&self.fit, now());
    }

    pub fn steer(&mut self) {
        self.sample();
        self.steering.steer(&self.fit, now());
    }

    /// From this host's clock to the NIC's.
    pub fn map(&self) -> ClockMap {
        self.steering.map().shifted(self.base_ns)
    }

    pub fn bound_ns(&mut self) -> Option<i64> {
        self.steering.bound_ns(&self.fit, now())
    }
}
