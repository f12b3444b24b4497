//! The interface that a flow uses, and the physical port under it.

use wirepace_core::findings::{Error, Warning};
use wirepace_core::time::MICROSECOND;
use wirepace_core::units::parse_cpus;
use wirepace_core::{Context, Failure, Result};
use wirepace_sys::cpu::{self, Locality};
use wirepace_sys::ethtool::{self, Driver};
use wirepace_sys::link::Link;

/// Workers for an interface when `--cpus` doesn't say.
const USUAL_WORKERS: usize = 4;

/// Ethernet's header, a VLAN tag and the FCS.
const BEYOND_MTU: u32 = 22;
/// About the longest that adaptive interrupt moderation waits.
const ADAPTIVE_MODERATION_NS: i64 = 250 * MICROSECOND;

/// An interface, and the physical port under it.
#[derive(Clone, Debug)]
pub struct Nic {
    pub link: Link,
    /// The same as `link`, unless that is a VLAN.
    pub port: Link,
    pub driver: Option<Driver>,
    /// The port's queues in use for receiving, and for sending.
    queues: (u32, u32),
}

pub fn link_named(name: &str) -> Result<Link> {
    Link::by_name(name).map_err(|_| {
        let names: Vec<_> = Link::all().unwrap_or_default().into_iter().map(|link| link.name).collect();
        Failure::of(Error::NoSuchInterface { interface: name.into(), interfaces: names })
    })
}

impl Nic {
    pub fn named(name: &str) -> Result<Self> {
        Self::with_index(link_named(name)?.index)
    }

    pub fn with_index(index: u32) -> Result<Self> {
        let read = |index| Link::by_index(index).cannot(format!("read interface {index}"));
        let link = read(index)?;
        let port = link.vlan.and_then(|(_, port)| port).map_or_else(|| Ok(link.clone()), read)?;
        let queues = ethtool::queues(&port.name).unwrap_or((port.receive_queues, 1));
        Ok(Self { driver: ethtool::driver(&port.name), queues, link, port })
    }

    /// The queues in use for receiving, and for sending.
    pub fn queues(&self) -> (u32, u32) {
        self.queues
    }

    pub fn largest_frame(&self) -> u32 {
        self.port.mtu + BEYOND_MTU
    }

    pub fn is_loopback(&self) -> bool {
        self.link.name == "lo"
    }

    /// Whether a GSO batch leaves as frames. A virtual device that offers the offload passes the batch on whole.
    pub fn cuts_gso_batches(&self) -> bool {
        let offloads = ethtool::active_features(&self.port.name).unwrap_or_default();
        let is_offloaded = offloads.iter().any(|feature| feature == "tx-udp-segmentation");
        !(is_offloaded && (self.is_virtual() || self.is_loopback()))
    }

    pub fn vlan(&self) -> Option<u16> {
        self.link.vlan.map(|(tag, _)| tag)
    }

    pub fn driver_name(&self) -> &str {
        self.driver.as_ref().map_or("the driver", |driver| &driver.name)
    }

    pub fn native_attach_resets(&self) -> bool {
        !["veth", "virtio_net", "sfc", "tun"].contains(&self.driver_name())
    }

    pub fn speed_bps(&self) -> Option<f64> {
        ethtool::speed_bps(&self.port.name)
    }

    /// The speed, unless it is one that a virtual device makes up.
    pub fn real_speed_bps(&self) -> Option<f64> {
        self.speed_bps().filter(|_| !self.is_virtual())
    }

    pub fn is_virtual(&self) -> bool {
        self.port.kind.is_some() || ["virtio_net", "vmxnet3"].contains(&self.driver_name())
    }

    pub fn locality(&self) -> Locality {
        self.driver.as_ref().map(|driver| cpu::locality(&driver.bus_address)).unwrap_or_default()
    }

    /// Where its workers run unless the user says.
    pub fn usual_cpus(&self) -> Result<Vec<usize>> {
        let list = |text: Option<String>| text.and_then(|text| parse_cpus(&text).ok()).unwrap_or_default();
        let Locality { near_cpus, interrupts } = self.locality();
        let busy: Vec<_> = interrupts.into_iter().flat_map(|interrupt| list(cpu::interrupt_cpus(interrupt))).collect();
        Ok(choose_cpus(cpu::allowed().cannot("list this process's CPUs")?, &list(near_cpus), &busy))
    }
}

/// A stamp taken in the kernel is the time of the interrupt, which a NIC may hold back. `gap_ns` is the packets' spacing.
pub fn moderation_warning(nic: &Nic, gap_ns: f64) -> Option<Warning> {
    let name = &nic.port.name;
    let moderation = ethtool::moderation(name)?;
    // Intel's older drivers use the smallest values to select an adaptive scheme.
    let selects_scheme =
        ["ixgbe", "igb", "igc", "e1000e"].contains(&nic.driver_name()) && (1..=3).contains(&moderation.microseconds);
    let adaptive = moderation.adaptive || selects_scheme;
    let held_ns = (!adaptive).then_some(i64::from(moderation.microseconds) * MICROSECOND);
    let is_coarser = held_ns.unwrap_or(ADAPTIVE_MODERATION_NS) as f64 > gap_ns;
    is_coarser.then(|| Warning::InterruptModeration {
        interface: name.clone(),
        held_ns,
        adaptive_rx: moderation.adaptive,
    })
}

/// The workers' CPUs: on the NIC's NUMA node, off its interrupts' cores and off CPU 0, as far as each leaves any choice.
pub fn choose_cpus(mut cpus: Vec<usize>, near: &[usize], interrupted: &[usize]) -> Vec<usize> {
    let mut prefer = |least: usize, wanted: &dyn Fn(&usize) -> bool| {
        if cpus.iter().filter(|cpu| wanted(cpu)).count() >= least {
            cpus.retain(wanted);
        }
    };
    prefer(1, &|cpu| near.contains(cpu));
    prefer(2, &|cpu| !interrupted.contains(cpu));
    prefer(2, &|cpu| *cpu != 0);
    cpus.truncate(USUAL_WORKERS);
    cpus
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_go_near_the_nic_and_away_from_its_interrupts() {
        let (all, node_1): (Vec<_>, Vec<_>) = ((0..16).collect(), (8..16).collect());
        assert_eq!(choose_cpus(all.clone(), &node_1, &[8, 9]), [10, 11, 12, 13]);
        assert_eq!(choose_cpus(all.clone(), &node_1, &all), [8, 9, 10, 11]);
        assert_eq!(choose_cpus(all, &[], &[]), [1, 2, 3, 4]);
        assert_eq!(choose_cpus(vec![0, 1], &node_1, &[1]), [0, 1]);
    }
}
