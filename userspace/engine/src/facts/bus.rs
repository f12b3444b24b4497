//! Measures the PCIe bus above a NIC, with the counters of Xeon's IIO stacks, AMD's IOMMUs and DesignWare's root ports.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use wirepace_core::host::hardware::Bus;
use wirepace_core::units::parse_cpus;
use wirepace_datapath::lock;
use wirepace_sys::pmu::{Counter, Encoding, Pmu, Reading};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Quantity {
    ReadBytes,
    WrittenBytes,
    Reads,
    Writes,
    Translations,
    IotlbMisses,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Event {
    quantity: Quantity,
    encoding: Encoding,
    cpu: usize,
    /// What one count is worth.
    unit: u64,
}

/// A PCI address as its domain, and its bus, device and function in 16 bits.
fn numbers(address: &str) -> Option<(u32, u32)> {
    let parts: Option<Vec<_>> = address.split([':', '.']).map(|part| u32::from_str_radix(part, 16).ok()).collect();
    let [domain, bus, device, function] = parts?[..] else { return None };
    Some((domain, bus << 8 | device << 3 | function))
}

/// The CPU that reads the PMU for a die.
fn cpu_of(pmu: &Pmu, die: usize) -> Option<usize> {
    parse_cpus(&pmu.text("cpumask")?).ok()?.get(die).copied()
}

/// Of all ports of the stack that has this root bus, as `perf iostat` counts them.
fn of_xeon(pmu: &Pmu, root_bus: &str) -> Option<Vec<Event>> {
    let mut buses = (0..).map_while(|die| pmu.text(&format!("die{die}")));
    let cpu = cpu_of(pmu, buses.position(|bus| bus == root_bus)?)?;
    // Ice Lake widened the field for its eight ports, and gave the IOMMU's events other numbers.
    let is_skylake = pmu.text("format/ch_mask")? == "config:36-43";
    let ports = if is_skylake { "ch_mask=0x0f,fc_mask=0x07" } else { "ch_mask=0xff,fc_mask=0x07" };
    let mut events = vec![
        (Quantity::WrittenBytes, format!("event=0x83,umask=0x01,{ports}"), 4),
        (Quantity::ReadBytes, format!("event=0x83,umask=0x04,{ports}"), 4),
        (Quantity::Writes, format!("event=0x84,umask=0x01,{ports}"), 1),
        (Quantity::Reads, format!("event=0x84,umask=0x04,{ports}"), 1),
    ];
    events.push((Quantity::IotlbMisses, format!("event={},umask=0x20", if is_skylake { "0x41" } else { "0x40" }), 1));
    let event =
        |(quantity, terms, unit): (_, String, _)| Some(Event { quantity, encoding: pmu.encode(&terms)?, cpu, unit });
    events.into_iter().map(event).collect()
}

/// The first of `names` that the PMU has, with the terms in `filter`.
fn named(pmu: &Pmu, quantity: Quantity, names: &[&str], filter: &str) -> Option<Event> {
    let terms = names.iter().find_map(|name| pmu.text(&format!("events/{name}")))?;
    Some(Event { quantity, encoding: pmu.encode(&format!("{terms}{filter}"))?, cpu: cpu_of(pmu, 0)?, unit: 1 })
}

fn of_amd(sysfs: &Path, device: &Path, id: u32) -> Option<Vec<Event>> {
    let iommu = fs::read_link(device.join("iommu")).ok()?;
    let pmu = Pmu::named(sysfs, &format!("amd_iommu_{}", iommu.file_name()?.to_str()?.strip_prefix("ivhd")?));
    let filter = format!(",devid={id},devid_mask=0xffff");
    let events = [(Quantity::Translations, "mem_trans_total"), (Quantity::IotlbMisses, "mem_iommu_tlb_pte_mis")];
    events.into_iter().map(|(quantity, name)| named(&pmu, quantity, &[name], &filter)).collect()
}

fn of_designware(sysfs: &Path, root_port: &str) -> Option<Vec<Event>> {
    let (domain, id) = numbers(root_port)?;
    let pmu = Pmu::named(sysfs, &format!("dwc_rootport_{:x}", domain << 16 | id));
    // The root port receives what the device writes. Later kernels have the names in lower case.
    let events =
        [(Quantity::WrittenBytes, "Rx_PCIe_TLP_Data_Payload"), (Quantity::ReadBytes, "Tx_PCIe_TLP_Data_Payload")];
    events.into_iter().map(|(quantity, name)| named(&pmu, quantity, &[name, &name.to_lowercase()], "")).collect()
}

fn events(sysfs: &Path, address: &str) -> Option<Vec<Event>> {
    let device = sysfs.join("bus/pci/devices").join(address).canonicalize().ok()?;
    let mut path = device.strip_prefix(sysfs.canonicalize().ok()?).ok()?.iter().filter_map(|part| part.to_str());
    let root_bus = path.find_map(|part| part.strip_prefix("pci").filter(|bus| bus.contains(':')))?;
    let root_port = path.next()?;
    let pmus = fs::read_dir(sysfs.join("bus/event_source/devices")).ok()?.flatten();
    let is_stack = |name: &String| name.strip_prefix("uncore_iio_").is_some_and(|number| number.parse::<u32>().is_ok());
    let mut stacks = pmus.filter_map(|pmu| pmu.file_name().into_string().ok()).filter(is_stack);
    let of_xeon = stacks.find_map(|name| of_xeon(&Pmu::named(sysfs, &name), root_bus));
    of_xeon.or_else(|| of_amd(sysfs, &device, numbers(address)?.1)).or_else(|| of_designware(sysfs, root_port))
}

/// A device's counters, and how many trials have them enabled.
#[derive(Default)]
struct Opened {
    counters: Vec<(Event, Counter)>,
    users: Mutex<usize>,
}

impl Opened {
    fn new(events: Vec<Event>) -> Self {
        let open = |event: Event| Some((event, Counter::open(event.encoding, event.cpu).ok()?));
        Self { counters: events.into_iter().filter_map(open).collect(), users: Mutex::new(0) }
    }

    /// The hardware has few counters, so other programs get them back between trials.
    fn change_users(&self, change: impl FnOnce(usize) -> usize) {
        let mut users = lock(&self.users);
        *users = change(*users);
        // A counter that can't be enabled gives no figure.
        self.counters.iter().for_each(|(_, counter)| drop(counter.set_enabled(*users > 0)));
    }
}

/// Only the first call for a device needs `CAP_PERFMON`.
fn opened(address: &str) -> Arc<Opened> {
    static BY_ADDRESS: Mutex<BTreeMap<String, Arc<Opened>>> = Mutex::new(BTreeMap::new());
    let open = || Arc::new(Opened::new(events(Path::new("/sys"), address).unwrap_or_default()));
    lock(&BY_ADDRESS).entry(address.into()).or_insert_with(open).clone()
}

/// Opens the counters of every NIC, before privileges are given up.
pub fn keep_readable() {
    let ports = fs::read_dir("/sys/class/net").into_iter().flatten().flatten();
    for device in ports.filter_map(|port| fs::read_link(port.path().join("device")).ok()) {
        device.file_name().and_then(|name| name.to_str()).map(opened);
    }
}

pub struct BusWatch {
    opened: Arc<Opened>,
    before: Vec<Option<Reading>>,
}

impl BusWatch {
    /// `None` if the host has no counters for the device at this PCI address, or this process may not read them.
    pub fn start(address: &str) -> Option<Self> {
        Self::of(opened(address))
    }

    fn of(opened: Arc<Opened>) -> Option<Self> {
        opened.counters.first()?;
        opened.change_users(|users| users + 1);
        Some(Self { before: opened.counters.iter().map(|(_, counter)| counter.read().ok()).collect(), opened })
    }

    pub fn finish(self) -> Bus {
        let rise = |wanted| {
            let mut all = self.opened.counters.iter().zip(&self.before);
            let ((event, counter), before) = all.find(|((event, _), _)| event.quantity == wanted)?;
            counter.read().ok()?.since((*before)?)?.checked_mul(event.unit)
        };
        Bus {
            read_bytes: rise(Quantity::ReadBytes),
            written_bytes: rise(Quantity::WrittenBytes),
            reads: rise(Quantity::Reads),
            writes: rise(Quantity::Writes),
            iommu_translations: rise(Quantity::Translations),
            iotlb_misses: rise(Quantity::IotlbMisses),
        }
    }
}

impl Drop for BusWatch {
    fn drop(&mut self) {
        self.opened.change_users(|users| users - 1);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// The events of a NIC at 0000:af:00.1, below the root port 0000:ae:02.0. Each file is given as `PATH TEXT`.
    fn encoded(pmu: &str, files: &[&str]) -> Vec<(Quantity, [u64; 3], usize)> {
        let sysfs = tempfile::tempdir().unwrap();
        let device = sysfs.path().join("devices/pci0000:ae/0000:ae:02.0/0000:af:00.1");
        for folder in [&device, &sysfs.path().join("bus/pci/devices")] {
            fs::create_dir_all(folder).unwrap();
        }
        symlink(&device, sysfs.path().join("bus/pci/devices/0000:af:00.1")).unwrap();
        symlink("../../0000:ae:00.2/iommu/ivhd2", device.join("iommu")).unwrap();
        for (name, text) in files.iter().chain(&["type 21"]).filter_map(|file| file.split_once(' ')) {
            let path = sysfs.path().join("bus/event_source/devices").join(pmu).join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let found = events(sysfs.path(), "0000:af:00.1").unwrap_or_default();
        found.into_iter().map(|event| (event.quantity, event.encoding.config, event.cpu)).collect()
    }

    #[test]
    fn xeons_have_the_formats_of_uncore_snbep_c() {
        let common = ["format/event config:0-7", "format/umask config:8-15", "cpumask 0,24", "die0 0000:17"];
        let skylake = [&common[..], &["format/ch_mask config:36-43", "format/fc_mask config:44-46"]].concat();
        assert_eq!(encoded("uncore_iio_3", &[&skylake[..], &["die1 0000:85"]].concat()), [], "another stack");
        let found = encoded("uncore_iio_3", &[&skylake[..], &["die1 0000:ae"]].concat());
        assert_eq!(found[0], (Quantity::WrittenBytes, [0x70f0_0000_0183, 0, 0], 24));
        assert_eq!(found[3], (Quantity::Reads, [0x70f0_0000_0484, 0, 0], 24));

        let ice_lake = ["format/ch_mask config:36-47", "format/fc_mask config:48-50", "die1 0000:ae"];
        let found = encoded("uncore_iio_0", &[&common[..], &ice_lake].concat());
        assert_eq!(found[1], (Quantity::ReadBytes, [0x7_0ff0_0000_0483, 0, 0], 24));
        assert_eq!(found[4], (Quantity::IotlbMisses, [0x2040, 0, 0], 24));
    }

    #[test]
    fn amds_iommu_counts_for_one_device() {
        let files = [
            "format/csource config:0-7",
            "format/devid config:8-23",
            "format/devid_mask config1:0-15",
            "events/mem_trans_total csource=0x05",
            "events/mem_iommu_tlb_pte_mis csource=0x07",
            "cpumask 0",
        ];
        let expected =
            [(Quantity::Translations, [0xaf_0105, 0xffff, 0], 0), (Quantity::IotlbMisses, [0xaf_0107, 0xffff, 0], 0)];
        assert_eq!(encoded("amd_iommu_2", &files), expected);
        assert_eq!(encoded("amd_iommu_1", &files), [], "another IOMMU");
    }

    #[test]
    fn a_designware_root_port_is_found_by_its_address() {
        let files = [
            "format/eventid config:0-15",
            "format/type config:16-19",
            "events/rx_pcie_tlp_data_payload eventid=0x21,type=0x0",
            "events/tx_pcie_tlp_data_payload eventid=0x20,type=0x0",
            "cpumask 64",
        ];
        let expected = [(Quantity::WrittenBytes, [0x21, 0, 0], 64), (Quantity::ReadBytes, [0x20, 0, 0], 64)];
        assert_eq!(encoded("dwc_rootport_ae10", &files), expected);
    }

    #[test]
    fn the_software_clock_is_read_in_a_bus_counters_place() {
        let encoding = Pmu::named(Path::new("/sys"), "software").encode("config=0").unwrap();
        let opened = Arc::new(Opened::new(vec![Event { quantity: Quantity::ReadBytes, encoding, cpu: 0, unit: 4 }]));
        let began = std::time::Instant::now();
        let watch = BusWatch::of(opened).expect("a counter needs root; `cargo xtask test` arranges that");
        std::thread::sleep(std::time::Duration::from_millis(20));
        let bus = watch.finish();
        let most = began.elapsed().as_nanos() as u64 * 404 / 100;
        assert!((79_200_000..=most).contains(&bus.read_bytes.unwrap()), "{bus:?}");
        assert_eq!(bus.written_bytes, None);
    }
}
