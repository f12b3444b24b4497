//! This host's clocks, in nanoseconds.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::sockopt::{Plain, plain};

plain!(libc::timespec, libc::timex);

pub(crate) fn nanoseconds(time: libc::timespec) -> i64 {
    time.tv_sec.wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec)
}

#[inline]
pub(crate) fn read(clock: libc::clockid_t) -> Option<i64> {
    let mut time = libc::timespec::zeroed();
    // SAFETY: `time` is a valid place for the result.
    (unsafe { libc::clock_gettime(clock, &mut time) } == 0).then(|| nanoseconds(time))
}

/// What a time namespace adds to the monotonic clock. BPF's stamps don't have it.
static NAMESPACE_OFFSET: LazyLock<i64> = LazyLock::new(|| {
    let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let monotonic = offsets.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["monotonic" | "1", seconds, ns] => {
            Some(seconds.parse::<i64>().ok()? * 1_000_000_000 + ns.parse::<i64>().ok()?)
        }
        _ => None,
    });
    monotonic.unwrap_or(0)
});

/// `CLOCK_MONOTONIC` as the kernel and BPF programs see it.
#[inline]
pub fn monotonic() -> i64 {
    read(libc::CLOCK_MONOTONIC).unwrap_or(0) - *NAMESPACE_OFFSET
}

#[inline]
pub fn wall() -> i64 {
    read(libc::CLOCK_REALTIME).unwrap_or(0)
}

/// The CPU time that the calling thread has used.
pub fn thread_time() -> i64 {
    read(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0)
}

/// The wall clock less the monotonic one. The two are slewed together, so only a step changes it.
#[derive(Clone, Copy, Debug)]
pub struct WallOffset {
    pub ns: i64,
    pub error_ns: i64,
}

impl WallOffset {
    /// The step since the offset was `earlier_ns`, if it exceeds `least_ns` and the errors of both readings.
    #[inline]
    pub fn step_since(self, earlier_ns: i64, least_ns: i64) -> Option<i64> {
        Some(self.ns - earlier_ns).filter(|step_ns| step_ns.abs() > least_ns + 2 * self.error_ns)
    }
}

pub fn wall_offset() -> WallOffset {
    let sample = || {
        let (before, wall, after) = (monotonic(), wall(), monotonic());
        WallOffset { ns: wall - before.midpoint(after), error_ns: (after - before) / 2 + 1 }
    };
    (0..8).map(|_| sample()).fold(sample(), |best, next| if next.error_ns < best.error_ns { next } else { best })
}

/// Equal on two ends that run under one kernel, and on clones of one virtual machine.
pub fn boot_id() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(|id| id.trim().to_owned())
}

/// The bound of a clock that is synchronised by a daemon which states none. The kernel's own limit for `maxerror`.
pub const UNSTATED_BOUND_NS: i64 = 16_000_000_000;

/// The most that the wall clock can be from UTC, if something synchronises it. It may be [`UNSTATED_BOUND_NS`].
pub fn synchronised_within_ns() -> Option<i64> {
    [by_kernel(), by_chrony()].into_iter().flatten().min()
}

fn by_kernel() -> Option<i64> {
    let mut state = libc::timex::zeroed();
    // SAFETY: with `modes` zero, adjtimex only fills in `state`.
    let status = unsafe { libc::adjtimex(&mut state) };
    let synchronised = status >= 0 && status != libc::TIME_ERROR && state.status & libc::STA_UNSYNC == 0;
    synchronised.then(|| kernel_bound_ns(state.maxerror, state.esterror))
}

/// linuxptp and systemd-timesyncd set `maxerror` to 0 whatever the error, and the kernel's `second_overflow` then adds
/// 500 us each second. Such a figure is only the time since the daemon's last update.
fn kernel_bound_ns(max_error_us: i64, estimated_error_us: i64) -> i64 {
    const GROWTH_US: i64 = 500;
    // A daemon that does state a bound gives an estimate within it. An earlier daemon may have left one behind.
    let has_estimate = (1..=max_error_us).contains(&estimated_error_us) && max_error_us > 2 * GROWTH_US;
    if max_error_us % GROWTH_US == 0 && !has_estimate {
        return UNSTATED_BOUND_NS;
    }
    // The kernel keeps whole microseconds.
    (max_error_us + 1) * 1000
}

fn by_chrony() -> Option<i64> {
    // chronyc waits for seconds if it is installed but chronyd isn't running.
    fs::metadata("/run/chrony").ok()?;
    let mut chronyc = Command::new("/usr/bin/chronyc");
    chronyc.args(["-n", "-c", "-m", "timeout 100", "retries 0", "tracking"]).env_clear().stdin(Stdio::null());
    chrony_bound_ns(&String::from_utf8_lossy(&chronyc.output().ok()?.stdout))
}

/// The bound that chronyc(1) gives: the offset, the root dispersion, and half the root delay.
fn chrony_bound_ns(tracking: &str) -> Option<i64> {
    const OWN_CLOCK: &str = "7F7F0101";
    let fields: Vec<&str> = tracking.trim().split(',').collect();
    let seconds = |index: usize| fields.get(index)?.parse::<f64>().ok();
    let bound = seconds(4)?.abs() + seconds(11)? + seconds(10)? / 2.0;
    (fields[0] != OWN_CLOCK && *fields.get(13)? != "Not synchronised").then(|| (bound * 1e9).round() as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_maxerror_that_was_only_set_to_zero_is_no_bound() {
        // `esterror` is 16 s from boot, 0 from systemd-timesyncd, or what an earlier daemon left.
        for (max_error_us, estimated_error_us) in [(0, 16_000_000), (500, 16_000_000), (32_000, 0), (0, 40), (500, 40)]
        {
            assert_eq!(kernel_bound_ns(max_error_us, estimated_error_us), UNSTATED_BOUND_NS);
        }
        assert_eq!([kernel_bound_ns(7_926, 300), kernel_bound_ns(8_000, 300)], [7_927_000, 8_001_000]);
    }

    #[test]
    fn the_bound_of_the_example_in_chronys_manual() {
        let line =
            "CB00710F,203.0.113.15,3,1485510557.0,-0.000006523,0,0,-3.2,0,0.1,0.013639022,0.001100737,64.2,Normal\n";
        assert_eq!(chrony_bound_ns(line), Some(7_926_771));
        assert_eq!(chrony_bound_ns(&line.replace("Normal", "Not synchronised")), None);
        assert_eq!(chrony_bound_ns(&line.replace("CB00710F", "7F7F0101")), None);
        assert_eq!(chrony_bound_ns("506 Cannot talk to daemon"), None);
    }
}
