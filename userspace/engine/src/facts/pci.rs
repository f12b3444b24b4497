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

fn is_virtual_function(folder: &Path) -> bool {
    folder.join("physfn").exists()
}

/// A network port with a link.
struct Port {
    /// The folder of its PCI function, which lies within those of the bridges above it.
    device: PathBuf,
    bps: f64,
}

/// `None` for a virtual function, and for the port that stands for one in a NIC's own switch.
fn physical_port(interface: &Path) -> Option<Port> {
    let device = interface.join("device").canonicalize().ok().filter(|device| !is_virtual_function(device))?;
    let is_representor = text(interface.join("phys_port_name")).is_some_and(|name| name.contains("pf"));
    let mbps = text(interface.join("speed"))?.parse::<u32>().ok().filter(|_| !is_representor)?;
    Some(Port { device, bps: f64::from(mbps) * 1e6 })
}

/// The speeds of the ports that use the link above `device`, if there are several.
fn shared_by_bps(device: &Device, ports: &[Port]) -> Vec<f64> {
    let slot = format!("/{}.", device.slot_address());
    let users = ports.iter().filter(|port| device.is_below_link() && port.device.to_string_lossy().contains(&slot));
    Some(users.map(|port| port.bps).collect::<Vec<_>>()).filter(|speeds| speeds.len() > 1).unwrap_or_default()
}

/// How many errors of a kind the device has reported, if it has Advanced Error Reporting.
pub fn error_total(folder: &Path, kind: &str) -> Option<u64> {
    let counts = text(folder.join(format!("aer_dev_{kind}")))?;
    counts.lines().find(|line| line.starts_with("TOTAL_"))?.rsplit(' ').next()?.parse().ok()
}

fn device(folder: &Path, unread: &mut Vec<String>) -> Option<Device> {
    let (address, config) = (folder.file_name()?.to_string_lossy().into_owned(), config(folder)?);
    let mut device = Device::decode(address, &config);
    if config.len() <= HEADER_BYTES {
        device.problems.clear();
        device.pcie = link_from_files(folder);
        unread.push(format!("MPS, MRRS, ASPM and mmrbc of {}, and so its ceilings: run with sudo", device.address));
    }
    if is_virtual_function(folder) {
        device.note_virtual_function();
    }
    let total = |kind: &str| Some((kind.to_owned(), error_total(folder, kind)?));
    device.aer_counts = ["correctable", "nonfatal", "fatal"].into_iter().map(total).collect();
    device.numa_node = text(folder.join("numa_node")).and_then(|node| node.parse().ok());
    device.iommu =
        if folder.join("iommu_group").exists() { text(folder.join("iommu_group/type")) } else { Some("off".into()) };
    Some(device)
}

/// Empty for a NIC that is on no PCI bus.
pub fn chain(bus_address: &str, unread: &mut Vec<String>) -> Vec<Device> {
    chain_in(Path::new("/sys"), bus_address, unread)
}

fn chain_in(sysfs: &Path, bus_address: &str, unread: &mut Vec<String>) -> Vec<Device> {
    let Ok(folder) = sysfs.join("bus/pci/devices").join(bus_address).canonicalize() else { return Vec::new() };
    let interfaces = fs::read_dir(sysfs.join("class/net")).into_iter().flatten().flatten();
    let ports: Vec<_> = interfaces.filter_map(|interface| physical_port(&interface.path())).collect();
    let devices = folder.ancestors().map_while(|folder| device(folder, unread));
    devices.map(|device| Device { shared_by_bps: shared_by_bps(&device, &ports), ..device }).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_is_shared_by_the_physical_ports_of_its_functions() -> std::io::Result<()> {
        let sysfs = tempfile::tempdir()?;
        let sysfs = sysfs.path();
        // An endpoint with a link of 8 GT/s x16.
        let mut config = [0; 256];
        for (at, bytes) in [(6, [0x10, 0]), (0x34, [0x40, 0]), (0x40, [0x10, 0]), (0x4c, [3, 1]), (0x52, [3, 1])] {
            config[at..at + 2].copy_from_slice(&bytes);
        }
        fs::create_dir_all(sysfs.join("bus/pci/devices"))?;
        for (name, address, speed) in [
            ("a", "0000:03:00.0", "100000"),
            ("b", "0000:03:00.1", "25000"),
            ("no-link", "0000:03:00.2", "-1"),
            ("vf", "0000:03:00.3", "100000"),
            ("other", "0000:04:00.0", "100000"),
        ] {
            let (function, interface) = (sysfs.join("devices").join(address), sysfs.join("class/net").join(name));
            fs::create_dir_all(&function).and(fs::create_dir_all(&interface))?;
            fs::write(function.join("config"), config).and(fs::write(interface.join("speed"), speed))?;
            symlink(&function, interface.join("device"))?;
            symlink(&function, sysfs.join("bus/pci/devices").join(address))?;
        }
        fs::create_dir(sysfs.join("devices/0000:03:00.3/physfn"))?;

        let function = |address| chain_in(sysfs, address, &mut Vec::new()).remove(0);
        let mut speeds = function("0000:03:00.1").shared_by_bps;
        speeds.sort_by(f64::total_cmp);
        assert_eq!(speeds, [25e9, 100e9]);
        assert!(function("0000:04:00.0").shared_by_bps.is_empty());
        assert_eq!(function("0000:03:00.3").pcie.map(|pcie| pcie.mps), Some(None));
        Ok(())
    }
}
