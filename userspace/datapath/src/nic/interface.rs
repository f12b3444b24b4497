//! The interface that a flow uses, and the physical port under it.

use wirepace_core::findings::{Error, Warning};
use wirepace_core::host::driver::{self, COALESCING_OFFLOADS};
use wirepace_core::host::port_plan::PortFacts;
use wirepace_core::host::{KernelVersion, XdpAbilities, placement};
use wirepace_core::time::MICROSECOND;
use wirepace_core::units::parse_cpus;
use wirepace_core::{Context, Failure, Result};
use wirepace_sys::cpu::{self, Locality};
use wirepace_sys::ethtool::{self, Driver};
use wirepace_sys::link::Link;
use wirepace_sys::qdisc::{self, Qdisc};
use wirepace_sys::{kernel, netdev};

use super::driver_drops::counts_ring_overflows;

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
        let without_channels = || (ethtool::receive_queues(&port.name).unwrap_or(port.receive_queues), 1);
        let queues = ethtool::queues(&port.name).unwrap_or_else(without_channels);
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
        driver::native_attach_resets(self.driver_name())
    }

    /// What the driver advertises, from Linux 6.3 on.
    pub fn xdp_abilities(&self) -> Option<XdpAbilities> {
        netdev::xdp_features(self.port.index).map(|features| XdpAbilities {
            native: features.redirect,
            multi_buffer: features.multi_buffer,
            zero_copy: features.zero_copy,
            zero_copy_multi_buffer: features.zero_copy && features.zero_copy_segments > 1,
            timestamps: features.timestamps,
        })
    }

    /// Reads all that the port's plan depends on.
    pub fn facts(&self) -> PortFacts {
        let mut offloads = ethtool::active_features(&self.port.name).unwrap_or_default();
        let has_gro = offloads.iter().any(|offload| offload == "rx-gro");
        offloads.retain(|offload| COALESCING_OFFLOADS.contains(&offload.as_str()));
        let count = |list: String| parse_cpus(&list).ok().map(|cpus| cpus.len() as u32);
        PortFacts {
            name: self.port.name.clone(),
            driver: self.driver_name().into(),
            kernel: kernel_version(),
            is_ethernet: self.port.mac.is_some(),
            kind: self.port.kind.clone(),
            mtu: self.port.mtu,
            rx_queues: self.queues.0,
            tx_queues: self.queues.1,
            most_queue_pairs: ethtool::most_queue_pairs(&self.port.name),
            rx_ring: ethtool::rings(&self.port.name).map(|[(size, _), _]| size).filter(|size| *size > 0),
            xdp: self.xdp_abilities(),
            coalescing_offloads: offloads,
            has_gro,
            is_moderated: ethtool::moderation(&self.port.name).is_some_and(|it| it.adaptive || it.microseconds > 0),
            has_large_pages: cpu::page_bytes().is_ok_and(|bytes| bytes > 4096),
            cpus: cpu::possible_and_online().and_then(|(possible, online)| count(possible).zip(count(online))),
        }
    }

    pub fn speed_bps(&self) -> Option<f64> {
        ethtool::speed_bps(&self.port.name)
    }

    /// The speed, unless it is one that a virtual device makes up.
    pub fn real_speed_bps(&self) -> Option<f64> {
        self.speed_bps().filter(|_| !self.is_virtual())
    }

    /// The physical members of a bond or a bridge, or else the port itself.
    pub fn hardware(&self) -> Vec<Self> {
        let links = self.port.kind.as_ref().and_then(|_| Link::all().ok()).unwrap_or_default();
        let members = links.iter().filter(|link| link.controller == Some(self.port.index) && link.kind.is_none());
        let members: Vec<_> = members.filter_map(|link| Self::with_index(link.index).ok()).collect();
        if members.is_empty() { vec![self.clone()] } else { members }
    }

    /// Whether each packet of this size that came along the cable was either counted at the port or as a drop. It isn't
    /// if the MTU has been lowered meanwhile.
    pub(crate) fn counts_every_arrival(&self, packet_bytes: u32) -> bool {
        let still_fits = Link::by_index(self.port.index).is_ok_and(|port| port.mtu >= packet_bytes.min(self.port.mtu));
        still_fits && self.hardware().iter().all(|nic| counts_ring_overflows(nic.driver_name()))
    }

    /// The first qdisc that shapes what sockets send by this interface, and the link that has it.
    pub fn shaper(&self) -> Option<(&Link, Qdisc)> {
        [&self.link, &self.port].into_iter().find_map(|link| Some((link, qdisc::shaper_of(link.index)?)))
    }

    pub fn is_virtual(&self) -> bool {
        self.port.kind.is_some() || ["virtio_net", "vmxnet3"].contains(&self.driver_name())
    }

    pub fn locality(&self) -> Locality {
        self.driver.as_ref().map(|driver| cpu::locality(&driver.bus_address)).unwrap_or_default()
    }

    /// Each interrupt's queue, if it has one, and each CPU that serves it now. Attaching and irqbalance move them.
    pub(crate) fn interrupts(&self) -> Vec<(Option<u32>, usize)> {
        let served = |interrupt: u32| {
            let queue = cpu::interrupt_name(interrupt).and_then(|name| driver::queue_of_interrupt(&name));
            cpu_list(cpu::interrupt_cpus(interrupt)).into_iter().map(move |cpu| (queue, cpu))
        };
        self.locality().interrupts.into_iter().flat_map(served).collect()
    }

    /// Where its workers run unless the user says.
    pub fn usual_cpus(&self) -> Result<Vec<usize>> {
        self.cpus_for(placement::USUAL_WORKERS)
    }

    /// The same for so many workers, as far as its node has CPUs.
    pub fn cpus_for(&self, workers: usize) -> Result<Vec<usize>> {
        let allowed = cpu::allowed().cannot("list this process's CPUs")?;
        let (isolated, near) = (cpu_list(cpu::isolated()), cpu_list(self.locality().near_cpus));
        Ok(placement::choose_many_cpus(workers, allowed, &isolated, &near, &self.interrupts()))
    }
}

pub(super) fn kernel_version() -> Option<KernelVersion> {
    kernel::release_and_build().and_then(|(release, build)| KernelVersion::parse(&release, &build))
}

fn cpu_list(text: Option<String>) -> Vec<usize> {
    text.and_then(|text| parse_cpus(&text).ok()).unwrap_or_default()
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

/// The workers' CPUs, where it isn't known which queue each interrupt serves.
pub fn choose_cpus(cpus: Vec<usize>, near: &[usize], interrupted: &[usize]) -> Vec<usize> {
    placement::choose_cpus(cpus, near, &interrupted.iter().map(|cpu| (None, *cpu)).collect::<Vec<_>>())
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
