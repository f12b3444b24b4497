//! Counters of the kernel's performance monitoring units, as sysfs describes them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::{Path, PathBuf};

use crate::checked;
use crate::sockopt::Plain;
use crate::sockopt::kernel_struct::kernel_struct;

// From `linux/perf_event.h`.
const FORMAT_TIMES_ENABLED_AND_RUNNING: u64 = 3;
const FLAG_FD_CLOEXEC: libc::c_ulong = 8;
const IOC_ENABLE: libc::c_ulong = 0x2400;
const IOC_DISABLE: libc::c_ulong = 0x2401;
/// `disabled`, the first of the bit-fields.
const STARTS_DISABLED: u64 = if cfg!(target_endian = "little") { 1 } else { 1 << 63 };

kernel_struct! {
    "linux/perf_event.h":

    struct Attributes = perf_event_attr {
        _type: u32,
        size: u32,
        config: u64,
        sample_period: u64,
        sample_type: u64,
        read_format: u64,
        _flags: u64,
        wakeup_events: u32,
        bp_type: u32,
        config1: u64,
        config2: u64,
    }
}

/// What to count, as the kernel takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    pub pmu_type: u32,
    /// `config`, `config1` and `config2`.
    pub config: [u64; 3],
}

pub struct Pmu(PathBuf);

impl Pmu {
    /// `sysfs` is where that is mounted.
    pub fn named(sysfs: &Path, name: &str) -> Self {
        Self(sysfs.join("bus/event_source/devices").join(name))
    }

    /// One of its files, such as `cpumask` or `events/smi`.
    pub fn text(&self, file: &str) -> Option<String> {
        fs::read_to_string(self.0.join(file)).ok().map(|text| text.trim().to_owned())
    }

    /// `terms` are as `perf` takes them: `event=0x83,umask=1`. `None` if the PMU lacks a field, or a value doesn't fit.
    pub fn encode(&self, terms: &str) -> Option<Encoding> {
        let mut config = [0; 3];
        for term in terms.split(',') {
            let (field, value) = term.split_once('=')?;
            let hexadecimal = value.strip_prefix("0x").map(|digits| u64::from_str_radix(digits, 16));
            let mut value = hexadecimal.unwrap_or_else(|| value.parse()).ok()?;
            let format = self.text(&format!("format/{field}")).unwrap_or_else(|| format!("{field}:0-63"));
            let (word, ranges) = format.split_once(':')?;
            let word = &mut config[["config", "config1", "config2"].iter().position(|name| *name == word)?];
            for range in ranges.split(',') {
                let (low, high) = range.split_once('-').unwrap_or((range, range));
                for bit in low.parse::<u32>().ok()?..=high.parse().ok()? {
                    *word |= (value & 1).checked_shl(bit)?;
                    value >>= 1;
                }
            }
            if value != 0 {
                return None;
            }
        }
        Some(Encoding { pmu_type: self.text("type")?.parse().ok()?, config })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub count: u64,
    enabled_ns: u64,
    running_ns: u64,
}

impl Reading {
    /// The rise, scaled up for any time in which other events had the hardware's counter. `None` if they always had.
    pub fn since(self, before: Self) -> Option<u64> {
        let rise = |of: fn(Self) -> u64| u128::from(of(self).saturating_sub(of(before)));
        let scaled = (rise(|at| at.count) * rise(|at| at.enabled_ns)).checked_div(rise(|at| at.running_ns))?;
        scaled.try_into().ok()
    }
}

/// It counts for the whole host, while it is enabled. Only opening it needs `CAP_PERFMON`.
pub struct Counter(File);

impl Counter {
    pub fn open(encoding: Encoding, cpu: usize) -> io::Result<Self> {
        let [config, config1, config2] = encoding.config;
        let attributes = Attributes {
            _type: encoding.pmu_type,
            size: size_of::<Attributes>() as u32,
            config,
            config1,
            config2,
            read_format: FORMAT_TIMES_ENABLED_AND_RUNNING,
            _flags: STARTS_DISABLED,
            ..Plain::zeroed()
        };
        let (any_task, cpu, no_group) = (-1, cpu as libc::c_int, -1);
        // SAFETY: `attributes` is as long as it says, and a result that isn't an error is a new descriptor.
        unsafe {
            let attributes = &raw const attributes;
            let fd = libc::syscall(libc::SYS_perf_event_open, attributes, any_task, cpu, no_group, FLAG_FD_CLOEXEC);
            Ok(Self(File::from_raw_fd(checked(fd)? as i32)))
        }
    }

    pub fn set_enabled(&self, is_enabled: bool) -> io::Result<()> {
        // SAFETY: neither request takes a pointer.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), if is_enabled { IOC_ENABLE } else { IOC_DISABLE }, 0) })
            .map(drop)
    }

    pub fn read(&self) -> io::Result<Reading> {
        let mut words = [[0; 8]; 3];
        (&self.0).read_exact(words.as_flattened_mut())?;
        let [count, enabled_ns, running_ns] = words.map(u64::from_ne_bytes);
        Ok(Reading { count, enabled_ns, running_ns })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_counter_is_scaled_and_one_that_never_ran_is_absent() {
        let after = Reading { count: 100, enabled_ns: 1000, running_ns: 250 };
        assert_eq!(after.since(Reading::default()), Some(400));
        assert_eq!(Reading { running_ns: 0, ..after }.since(Reading::default()), None);
    }

    #[test]
    fn the_software_clock_counts_only_while_it_is_enabled() {
        const CPU_CLOCK: &str = "config=0";
        let encoding = Pmu::named(Path::new("/sys"), "software").encode(CPU_CLOCK).unwrap();
        let counter = Counter::open(encoding, 0).expect("a counter needs root; `cargo xtask test` arranges that");
        assert_eq!(counter.read().unwrap(), Reading::default());
        let began = std::time::Instant::now();
        counter.set_enabled(true).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(20));
        counter.set_enabled(false).unwrap();
        let most_ns = began.elapsed().as_nanos() as u64 * 101 / 100;
        let counted_ns = counter.read().unwrap().since(Reading::default()).unwrap();
        assert!((19_800_000..=most_ns).contains(&counted_ns), "{counted_ns} of {most_ns}");
    }
}
