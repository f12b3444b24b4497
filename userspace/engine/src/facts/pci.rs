//! A NIC and the bridges above it, from sysfs.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use wirepace_core::host::pci::{Device, Pcie};

use super::file::text;

/// All that an unprivileged read of the configuration space gives.
const HEADER_BYTES: usize = 64;

const CONFIG_BYTES: usize = 4096;

/// The kernel looks at the privileges with which such a file was opened, not at those of its reader.
static OPENED: OnceLock<HashMap<PathBuf, File>> = OnceLock::new();

/// Opens the configuration space of every NIC and of the bridges above it, before privileges are given up.
pub fn keep_readable() {
    OPENED.get_or_init(|| {
        let ports = fs::read_dir("/sys/class/net").into_iter().flatten().flatten();
        let devices = ports.filter_map(|port| port.path().join("device").canonicalize().ok());
        let folders = devices.flat_map(|device| device.ancestors().map(Path::to_owned).collect::<Vec<_>>());
        folders.filter_map(|folder| File::open(folder.join("config")).ok().map(|file| (folder, file))).collect()
    });
}

fn config(folder: &Path) -> Option<Vec<u8>> {
    let Some(file) = OPENED.get().and_then(|opened| opened.get(folder)) else {
        return fs::read(folder.join("config")).ok();
    };
    let mut bytes = vec![0; CONFIG_BYTES];
    let length = file.read_at(&mut bytes, 0).ok()?;
    bytes.truncate(length);
    Some(bytes)
}

fn link_from_files(folder: &Path) -> Option<Pcie> {
    let number =
        |name: &str| text(folder.join(name))?.split(' ').next()?.parse::<f64>().ok().filter(|number| *number > 0.0);
    // sysfs says 255, or 63, for a width that it doesn't know.
    let width = |name| number(name).map(|lanes| lanes as u32).filter(|lanes| *lanes <= 32);
    folder.join("max_link_speed").exists().then(|| Pcie {
        speed_gts: number("current_link_speed"),
        width: width("current_link_width"),
        max_speed_gts: number("max_link_speed"),
        max_width: width("max_link_width"),
        ..Pcie::default()
    })
}

fn device(folder: &Path, unread: &mut Vec<String>) -> Option<Device> {
    let (address, config) = (folder.file_name()?.to_string_lossy().into_owned(), config(folder)?);
    let mut device = Device::decode(address, &config);
    if config.len() <= HEADER_BYTES {
        device.problems.clear();
        device.pcie = link_from_files(folder);
        unread.push(format!("MPS, MRRS, ASPM and mmrbc of {}, and so its ceilings: run with sudo", device.address));
    }
    let total = |kind: &str| {
        let counts = text(folder.join(format!("aer_dev_{kind}")))?;
        Some((
            kind.to_owned(),
            counts.lines().find(|line| line.starts_with("TOTAL_"))?.rsplit(' ').next()?.parse().ok()?,
        ))
    };
    device.aer_counts = ["correctable", "nonfatal", "fatal"].into_iter().map(total).collect();
    device.numa_node = text(folder.join("numa_node")).and_then(|node| node.parse().ok());
    device.iommu =
        if folder.join("iommu_group").exists() { text(folder.join("iommu_group/type")) } else { Some("off".into()) };
    Some(device)
}

/// Empty for a NIC that is on no PCI bus.
pub fn chain(bus_address: &str, unread: &mut Vec<String>) -> Vec<Device> {
    let Ok(folder) = Path::new("/sys/bus/pci/devices").join(bus_address).canonicalize() else { return Vec::new() };
    folder.ancestors().map_while(|folder| device(folder, unread)).collect()
}
