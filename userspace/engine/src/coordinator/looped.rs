//! `--loop` with kernel sockets. Two addresses of one namespace would meet over loopback and never touch the cable, so
//! IN moves to a namespace of its own.
//!
//! A child process puts everything back when this one lets go of it, which even SIGKILL brings about.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr};

use wirepace_core::findings::Error;
use wirepace_core::{Context, Failure, Result};
use wirepace_datapath::{link_named, require_capabilities};
use wirepace_sys::link::Link;
use wirepace_sys::link::settings::AddedRoute;
use wirepace_sys::namespace::Namespace;
use wirepace_sys::privileges::Capability;
use wirepace_sys::sysctl;
use wirepace_sys::undo::{Change, Undo};

use wirepace_datapath::random;

pub(crate) const PREFIX_LENGTH: u8 = 30;

/// Host 1 or 2 of a /30 in 198.19.0.0/16, the half of the benchmarking range that is less often in use.
pub(crate) fn address(subnet: u16, host: u8) -> Ipv4Addr {
    let [high, low] = subnet.to_be_bytes();
    Ipv4Addr::new(198, 19, high, low & !3 | host)
}

/// Returns the ports' Ethernet addresses.
pub(super) fn check_ports(names: [&str; 2]) -> Result<[[u8; 6]; 2]> {
    let check = |name: &str| {
        let link = link_named(name)?;
        if !link.up {
            return Err(Failure::of(Error::LinkDown { interface: name.into() }));
        }
        link.mac.ok_or_else(|| Failure::of(Error::NotEthernetPort { interface: name.into() }))
    };
    Ok([check(names[0])?, check(names[1])?])
}

pub(super) struct Separation {
    pub namespace: Namespace,
    subnet: u16,
    undo: Undo,
}

impl Separation {
    pub fn new(out: &str, input: &str) -> Result<Self> {
        let (out_link, in_link) = (link_named(out)?, link_named(input)?);
        let namespace = Namespace::create().cannot("make a network namespace")?;
        let subnet = u16::from_ne_bytes(random()?);
        let changes = [
            Change::AddressAdded { link: &out_link, address: address(subnet, 1).into(), prefix_length: PREFIX_LENGTH },
            Change::Moved { link: &in_link, to: &namespace },
        ];
        let undo = Undo::prepare(&changes).cannot("start the process that restores the ports")?;
        let separation = Self { namespace, subnet, undo };

        out_link.add_address(address(subnet, 1).into(), PREFIX_LENGTH).cannot(format!("give {out} an address"))?;
        in_link.move_to(&separation.namespace).cannot(format!("move {input} to a private namespace"))?;
        let inside = || {
            let link = Link::by_name(input)?;
            link.add_address(separation.far_address().into(), PREFIX_LENGTH).and_then(|()| link.set_up())
        };
        separation.namespace.run(inside).and_then(|done| done).cannot(format!("set up {input}"))?;
        Ok(separation)
    }

    pub fn far_address(&self) -> Ipv4Addr {
        address(self.subnet, 2)
    }
}

impl Drop for Separation {
    fn drop(&mut self) {
        put_back(&mut self.undo);
    }
}

pub(super) fn put_back(undo: &mut Undo) {
    if let Err(error) = undo.run() {
        // Standard error may have gone with the login.
        let _ = writeln!(io::stderr(), "error: cannot put the loop's ports back: {error}");
    }
}

pub(super) fn check_separable(out: &str, input: &str) -> Result<()> {
    if let Some(setting) = setting_to_lose_with_address(&link_named(out)?).cannot(format!("read {out}'s settings"))? {
        return Err(Failure::of(Error::PortHasRoutes { interface: out.into(), setting }));
    }
    if let Some(setting) = setting_to_lose(&link_named(input)?)? {
        return Err(Failure::of(Error::PortHasSettings { interface: input.into(), setting }));
    }
    require_capabilities("--loop with kernel sockets", &[Capability::SysAdmin, Capability::NetAdmin])
}

fn route_or_neighbour(link: &Link, is_ipv6: bool, is_lost: fn(&AddedRoute) -> bool) -> io::Result<Option<String>> {
    let route = link.added_routes(is_ipv6)?.into_iter().find(is_lost).map(|route| match route.destination() {
        Some(network) => format!("its route to {network}"),
        None => "its default route".into(),
    });
    Ok(route.or(link.added_neighbour(is_ipv6)?.map(|address| format!("its neighbour entry for {address}"))))
}

/// What a port would lose by getting an address for the run: Linux drops its routes with its last IPv4 address.
fn setting_to_lose_with_address(link: &Link) -> io::Result<Option<String>> {
    if link.addresses()?.iter().any(IpAddr::is_ipv4) { Ok(None) } else { route_or_neighbour(link, false, |_| true) }
}

/// What a port would lose by moving to another namespace, and would not get back.
pub(super) fn setting_to_lose(link: &Link) -> Result<Option<String>> {
    let read = || -> io::Result<_> {
        let is_link_local = |address: &IpAddr| matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local());
        let address = link.addresses()?.into_iter().find(|address| !is_link_local(address));
        let vlan = Link::all()?.into_iter().find(|other| other.vlan.is_some_and(|(_, port)| port == Some(link.index)));
        let mut sysctls = sysctl::of_interface(&link.name).into_iter();
        let sysctl = sysctls.find(|sysctl| sysctl.differs_from_default() && !sysctl.is_writable());
        Ok([
            address.map(|address| format!("its address {address}")),
            link.controller.map(|_| "its place in a bond or bridge".into()),
            vlan.map(|vlan| format!("the link of {}", vlan.name)),
            link.added_qdisc()?.map(|kind| format!("its {kind} qdisc")),
            route_or_neighbour(link, false, |route| !route.can_be_restored())?,
            route_or_neighbour(link, true, |route| !route.can_be_restored())?,
            sysctl::ipv6_mtu(&link.name).filter(|mtu| *mtu != link.mtu).map(|mtu| format!("its IPv6 MTU of {mtu}")),
            sysctl.map(|sysctl| format!("the value of {}, which is read-only here", sysctl.path.display())),
        ])
    };
    let settings = read().cannot(format!("read {}'s settings", link.name))?;
    Ok(settings.into_iter().flatten().next())
}
