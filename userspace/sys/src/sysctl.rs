//! The sysctls that each interface has, such as `net.ipv4.conf.eth2.rp_filter`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

const GROUPS: [&str; 5] = ["ipv4/conf", "ipv4/neigh", "ipv6/conf", "ipv6/neigh", "mpls/conf"];
/// Coarser forms of the ones that end in `_ms`.
const DEPRECATED: [&str; 2] = ["retrans_time", "base_reachable_time"];

#[derive(Clone, Debug)]
pub struct Sysctl {
    pub path: PathBuf,
    pub value: Vec<u8>,
}

impl Sysctl {
    /// Not in a container whose `/proc/sys` is read-only, for one.
    pub fn is_writable(&self) -> bool {
        File::options().write(true).open(&self.path).is_ok()
    }

    /// Whether a new interface gets another value. Only the first namespace shows the defaults for neighbours.
    pub fn differs_from_default(&self) -> bool {
        let default = || Some(self.path.parent()?.with_file_name("default").join(self.path.file_name()?));
        // IPv6's is the interface's own MTU unless it has been set.
        !self.path.ends_with("mtu") && default().and_then(|path| fs::read(path).ok()).is_some_and(|it| it != self.value)
    }
}

/// Those of an interface in the calling thread's namespace that can be set, and have a value.
pub fn of_interface(name: &str) -> Vec<Sysctl> {
    let folders = GROUPS.iter().map(|group| Path::new("/proc/sys/net").join(group).join(name));
    let files = folders.filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
    let can_be_set = |file: &fs::DirEntry| file.metadata().is_ok_and(|facts| !facts.permissions().readonly());
    let paths = files.filter(can_be_set).map(|file| file.path());
    let current = paths.filter(|path| !DEPRECATED.iter().any(|name| path.ends_with(name)));
    current.filter_map(|path| Some(Sysctl { value: fs::read(&path).ok()?, path })).collect()
}

/// It can't be put back: Linux sets it to the interface's MTU whenever the link comes up.
pub fn ipv6_mtu(name: &str) -> Option<u32> {
    fs::read_to_string(Path::new("/proc/sys/net/ipv6/conf").join(name).join("mtu")).ok()?.trim().parse().ok()
}
