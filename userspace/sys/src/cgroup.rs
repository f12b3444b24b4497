//! The limits that this process's cgroups set, in either version.

use std::fs;
use std::path::{Path, PathBuf};

/// Version 1 has no word for no limit, and gives nearly 2^63.
const LEAST_UNLIMITED_BYTES: u64 = 1 << 62;

#[derive(Clone, Debug, PartialEq)]
pub struct CpuQuota {
    /// The CPU time allowed in each period, over its length.
    pub cpus: f64,
    folder: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    pub limit_bytes: u64,
    /// With the page cache that the kernel can give up.
    pub free_bytes: u64,
}

/// A process's cgroup for a controller and those above it, given its `cgroup` and `mountinfo` files.
fn folders_in(controller: &str, cgroups: &str, mounts: &str) -> Option<Vec<PathBuf>> {
    let lists = |names: &str, name: &str| names.split(',').any(|listed| listed == name);
    let path_for = |name: &str| {
        let mut rows = cgroups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        rows.find(|(controllers, _)| lists(controllers, name)).map(|(_, path)| Path::new(path))
    };
    let is_version_1 = path_for(controller).is_some();
    let path = path_for(controller).or_else(|| path_for(""))?;
    mounts.lines().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let is_it = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup", _, options] => is_version_1 && lists(options, controller),
            ["cgroup2", ..] => !is_version_1,
            _ => false,
        };
        let mut fields = mount.split(' ').skip(3);
        let (root, place) = (fields.next()?, Path::new(fields.next()?));
        let own = place.join(path.strip_prefix(root).ok().filter(|_| is_it)?);
        Some(own.ancestors().take_while(|folder| folder.starts_with(place)).map(Path::to_owned).collect())
    })
}

fn folders(controller: &str) -> Vec<PathBuf> {
    let read = |name| fs::read_to_string(format!("/proc/self/{name}")).unwrap_or_default();
    folders_in(controller, &read("cgroup"), &read("mountinfo")).unwrap_or_default()
}

/// `None` for `max` and for -1, which mean no limit.
fn number(folder: &Path, file: &str, word: usize) -> Option<u64> {
    fs::read_to_string(folder.join(file)).ok()?.split_whitespace().nth(word)?.parse().ok()
}

fn statistic(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

fn quota_of(folder: PathBuf) -> Option<CpuQuota> {
    let version_2 = number(&folder, "cpu.max", 0).zip(number(&folder, "cpu.max", 1));
    let version_1 = || number(&folder, "cpu.cfs_quota_us", 0).zip(number(&folder, "cpu.cfs_period_us", 0));
    let (quota, period) = version_2.or_else(version_1)?;
    Some(CpuQuota { cpus: quota as f64 / period.max(1) as f64, folder })
}

/// The tightest, if there is any.
pub fn cpu_quota() -> Option<CpuQuota> {
    folders("cpu").into_iter().filter_map(quota_of).min_by(|a, b| a.cpus.total_cmp(&b.cpus))
}

impl CpuQuota {
    /// For how long it has held the cgroup back, summed over the CPUs.
    pub fn throttled_ns(&self) -> Option<i64> {
        let text = fs::read_to_string(self.folder.join("cpu.stat")).ok()?;
        let version_2 = statistic(&text, "throttled_usec").map(|microseconds| microseconds.saturating_mul(1000));
        version_2.or_else(|| statistic(&text, "throttled_time"))?.try_into().ok()
    }
}

fn memory_of(folder: &Path) -> Option<Memory> {
    let either = |files: [&str; 2]| files.into_iter().find_map(|file| number(folder, file, 0));
    let limit_bytes = either(["memory.max", "memory.limit_in_bytes"]).filter(|bytes| *bytes < LEAST_UNLIMITED_BYTES)?;
    let used_bytes = either(["memory.current", "memory.usage_in_bytes"])?;
    let text = fs::read_to_string(folder.join("memory.stat")).ok()?;
    let cached = |name: &str| statistic(&text, &format!("total_{name}")).or_else(|| statistic(&text, name));
    let kept_bytes = used_bytes.saturating_sub(cached("active_file")? + cached("inactive_file")?);
    Some(Memory { limit_bytes, free_bytes: limit_bytes.saturating_sub(kept_bytes) })
}

/// The limit that leaves the least room, if there is any.
pub fn memory() -> Option<Memory> {
    folders("memory").iter().filter_map(|folder| memory_of(folder)).min_by_key(|memory| memory.free_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_is_found_under_either_version_and_in_a_container() {
        let mounts = "37 36 0:33 /docker/ab /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
            46 36 0:42 / /sys/fs/cgroup/unified rw shared:9 - cgroup2 cgroup2 rw\n";
        let cgroups = "3:cpuset:/\n2:cpu,cpuacct:/docker/ab\n0::/system.slice\n";
        assert_eq!(folders_in("cpu", cgroups, mounts), Some(vec!["/sys/fs/cgroup/cpu,cpuacct".into()]));
        let unified = ["/sys/fs/cgroup/unified/system.slice", "/sys/fs/cgroup/unified"].map(PathBuf::from);
        assert_eq!(folders_in("memory", cgroups, mounts), Some(unified.into()));
    }

    #[test]
    fn the_files_of_version_2() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, text| fs::write(folder.path().join(name), text).unwrap();
        write("cpu.max", "max 100000\n");
        write("memory.max", "max\n");
        assert_eq!((quota_of(folder.path().into()), memory_of(folder.path())), (None, None));
        write("cpu.max", "25000 100000\n");
        write("cpu.stat", "nr_throttled 3\nthrottled_usec 225000\n");
        write("memory.max", "1000\n");
        write("memory.current", "900\n");
        write("memory.stat", "anon 600\ninactive_file 200\nactive_file 100\n");
        let quota = quota_of(folder.path().into()).unwrap();
        assert_eq!((quota.cpus, quota.throttled_ns()), (0.25, Some(225_000_000)));
        assert_eq!(memory_of(folder.path()), Some(Memory { limit_bytes: 1000, free_bytes: 400 }));
    }
}
