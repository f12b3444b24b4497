//! `--loop` through a router. Each port moves to a namespace of its own, whose kernel answers ARP and neighbour
//! discovery for it, so that this host's own addresses and routes play no part.

use std::net::{IpAddr, UdpSocket};
use std::thread;
use std::time::Duration;

use ipnet::IpNet;
use wirepace_core::findings::{Error, Note};
use wirepace_core::time::SECOND;
use wirepace_core::trial::DataAddress;
use wirepace_core::{Context, Failure, Result};
use wirepace_datapath::now;
use wirepace_datapath::{link_named, require_capabilities};
use wirepace_sys::link::Link;
use wirepace_sys::namespace::Namespace;
use wirepace_sys::privileges::Capability;
use wirepace_sys::route::{self, Route};
use wirepace_sys::undo::{Change, Undo};

use super::agents::interrupted;
use super::looped::{check_ports, put_back, setting_to_lose};
use super::observer::Observer;

/// Moving a port resets its link, and a switch may then block it for 30 s.
const HARDWARE_WAIT_NS: i64 = 40 * SECOND;
const VIRTUAL_WAIT_NS: i64 = 4 * SECOND;
const PAUSE: Duration = Duration::from_millis(50);
/// The discard service (RFC 863).
const DISCARD_PORT: u16 = 9;

/// The addresses of a loop through a router: first OUT's, and then IN's.
#[derive(Clone, Debug)]
pub struct Router {
    pub(super) addresses: [IpNet; 2],
    gateways: [IpAddr; 2],
    /// Where OUT sends, if the device translates that to IN's address.
    pub(super) translated: Option<DataAddress>,
}

impl Router {
    /// Each address comes with its prefix length.
    pub fn new(addresses: [(IpAddr, u8); 2], gateways: [IpAddr; 2], translated: Option<DataAddress>) -> Result<Self> {
        let network = |end: usize| {
            let ((address, prefix_length), gateway) = (addresses[end], gateways[end]);
            let network = IpNet::new(address, prefix_length)
                .map_err(|_| Failure::input(format!("{address} can't have a prefix of {prefix_length} bits")))?;
            let is_link_local = matches!(gateway, IpAddr::V6(gateway) if gateway.is_unicast_link_local());
            if gateway == address || !(network.contains(&gateway) || is_link_local && address.is_ipv6()) {
                return Err(Failure::input(format!(
                    "the gateway {gateway} is not another address in {}",
                    network.trunc()
                ))
                .hint("give --addresses and --gateways in the same order, OUT's first"));
            }
            Ok(network)
        };
        let addresses = [network(0)?, network(1)?];
        if addresses[0].addr().is_ipv4() != translated.map_or(addresses[1].addr(), |address| address.ip).is_ipv4() {
            return Err(Failure::input("OUT's address and the one that it sends to are of different IP versions"));
        }
        Ok(Self { addresses, gateways, translated })
    }
}

/// Dropping it puts the ports back, and so does the end of this process.
pub(super) struct RoutedPorts {
    pub namespaces: [Namespace; 2],
    undo: Undo,
}

fn check_movable(name: &str) -> Result<Link> {
    let link = link_named(name)?;
    if let Some(setting) = setting_to_lose(&link)? {
        return Err(Failure::of(Error::RoutedPortHasSettings { interface: name.into(), setting }));
    }
    if !link.carrier {
        return Err(Failure::of(Error::NoCarrier { interface: name.into() }));
    }
    Ok(link)
}

fn configure(name: &str, network: IpNet, gateway: IpAddr) -> std::io::Result<()> {
    let link = Link::by_name(name)?;
    link.set_up()?;
    link.add_address(network.addr(), network.prefix_len())?;
    route::add_default(Route { interface: link.index, next_hop: gateway })
}

/// Has the kernel ask for the gateway's Ethernet address, and says whether it knows it.
fn is_answering(name: &str, address: IpAddr, gateway: IpAddr) -> bool {
    let Ok(link) = Link::by_name(name) else { return false };
    if route::next_hop_mac(Route { interface: link.index, next_hop: gateway }).is_ok() {
        return true;
    }
    let mut to = std::net::SocketAddr::new(gateway, DISCARD_PORT);
    if let std::net::SocketAddr::V6(to) = &mut to {
        to.set_scope_id(link.index);
    }
    // It fails while the link is still down.
    let _ = UdpSocket::bind((address, 0)).and_then(|socket| socket.send_to(&[], to));
    false
}

impl RoutedPorts {
    pub fn new(names: [&str; 2], router: &Router, observer: &mut dyn Observer) -> Result<Self> {
        check_ports(names)?;
        let links = [check_movable(names[0])?, check_movable(names[1])?];
        require_capabilities("--loop through a router", &[Capability::SysAdmin, Capability::NetAdmin])?;
        let create = || Namespace::create().cannot("make a network namespace");
        let namespaces = [create()?, create()?];
        let moves = [0, 1].map(|end| Change::Moved { link: &links[end], to: &namespaces[end] });
        let undo = Undo::prepare(&moves).cannot("start the process that restores the ports")?;
        let ports = Self { namespaces, undo };
        for (end, (link, namespace)) in links.iter().zip(&ports.namespaces).enumerate() {
            link.move_to(namespace).cannot(format!("move {} to a private namespace", link.name))?;
            let configured = namespace.run(|| configure(&link.name, router.addresses[end], router.gateways[end]));
            configured.and_then(|done| done).cannot(format!("set up {}", link.name))?;
        }
        let is_hardware = links.iter().any(|link| link.kind.is_none());
        if is_hardware {
            observer.note(Note::WaitingForLink { limit_ns: HARDWARE_WAIT_NS }.into());
        }
        let deadline = now() + if is_hardware { HARDWARE_WAIT_NS } else { VIRTUAL_WAIT_NS };
        for (end, name) in names.into_iter().enumerate() {
            let (address, gateway) = (router.addresses[end].addr(), router.gateways[end]);
            while !ports.namespaces[end]
                .run(|| is_answering(name, address, gateway))
                .cannot("enter a network namespace")?
            {
                if observer.is_interrupted() {
                    return Err(interrupted());
                }
                if now() > deadline {
                    return Err(Failure::of(Error::GatewaySilent {
                        gateway: gateway.to_string(),
                        interface: name.into(),
                    }));
                }
                thread::sleep(PAUSE);
            }
        }
        Ok(ports)
    }
}

impl Drop for RoutedPorts {
    fn drop(&mut self) {
        put_back(&mut self.undo);
    }
}
