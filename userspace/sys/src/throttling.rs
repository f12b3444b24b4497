//! The time for which a CPU quota has stopped this process.

use std::fs;
use std::path::Path;

/// The running total of the process's control group, or of the one above it that was stopped longest.
pub fn throttled_ns() -> Option<i64> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    groups.lines().filter_map(of_hierarchy).max()
}

/// `line` is `ID:CONTROLLERS:PATH`, and names no controllers in version 2.
fn of_hierarchy(line: &str) -> Option<i64> {
    let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
    let (mount, key, unit_ns) = match controllers {
        "" => ("/sys/fs/cgroup", "throttled_usec ", 1000),
        _ if controllers.split(',').any(|name| name == "cpu") => ("/sys/fs/cgroup/cpu", "throttled_time ", 1),
        _ => return None,
    };
    let of_group = |group: &Path| {
        let totals = fs::read_to_string(Path::new(mount).join(group).join("cpu.stat")).ok()?;
        totals.lines().find_map(|line| line.strip_prefix(key)?.parse::<i64>().ok()?.checked_mul(unit_ns))
    };
    Path::new(path.trim_start_matches('/')).ancestors().filter_map(of_group).max()
}
