//! `--loop` with kernel sockets. Two addresses of one namespace would meet over loopback and never touch the cable, so
//! IN moves to a namespace of its own.
//!
//! A second process puts everything back when its standard input closes, which even SIGKILL brings about.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use wirepace_core::{Context, Failure, Result};
use wirepace_datapath::internal::{link_named, require_capabilities};
use wirepace_sys::link::Link;
use wirepace_sys::namespace::Namespace;
use wirepace_sys::privileges::Capability;

use crate::random;

/// The hidden command that runs [`restore`].
pub const RESTORE_COMMAND: &str = "restore-loop";
const PREFIX_LENGTH: u8 = 30;

/// Host 1 or 2 of a /30 in 198.19.0.0/16, the half of the benchmarking range that is less often in use.
fn address(subnet: u16, host: u8) -> Ipv4Addr {
    let [high, low] = subnet.to_be_bytes();
    Ipv4Addr::new(198, 19, high, low & !3 | host)
}

/// Returns the ports' Ethernet addresses.
pub(super) fn check_ports(names: [&str; 2]) -> Result<[[u8; 6]; 2]> {
    let check = |name: &str| {
        let link = link_named(name)?;
        if !link.up {
            return Err(Failure::new(format!("{name} is down")).hint(format!("sudo ip link set dev {name} up")));
        }
        link.mac.ok_or_else(|| Failure::input(format!("{name} is not an Ethernet port")))
    };
    Ok([check(names[0])?, check(names[1])?])
}

pub(super) struct Separation {
    pub namespace: Namespace,
    subnet: u16,
    restorer: Child,
}

impl Separation {
    pub fn new(out: &str, input: &str) -> Result<Self> {
        let (out_link, in_link) = (link_named(out)?, link_named(input)?);
        let namespace = Namespace::create().cannot("make a network namespace")?;
        let subnet = u16::from_ne_bytes(random()?);
        let restorer = Command::new("/proc/self/exe")
            .arg0("wirepace")
            .args([RESTORE_COMMAND, "--", out, input, &subnet.to_string()])
            .stdin(Stdio::piped())
            .stdout(namespace.as_fd().try_clone_to_owned().cannot("copy a namespace's handle")?)
            // Out of reach of the terminal's Ctrl-C.
            .process_group(0)
            .spawn()
            .cannot("start the process that restores the ports")?;
        let separation = Self { namespace, subnet, restorer };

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
        // Waiting closes its input. It reports its own failures.
        let _ = self.restorer.wait();
    }
}

pub(super) fn check_separable(input: &str) -> Result<()> {
    check_nothing_to_lose(&link_named(input)?)?;
    require_capabilities("--loop with kernel sockets", &[Capability::SysAdmin, Capability::NetAdmin])
}

fn check_nothing_to_lose(link: &Link) -> Result<()> {
    let name = &link.name;
    let addresses = link.addresses().cannot(format!("list the addresses of {name}"))?;
    // The kernel makes link-local ones again by itself.
    let address = addresses.iter().find(|address| !matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local()));
    let vlan = Link::all()
        .cannot("list the interfaces")?
        .into_iter()
        .find(|other| other.vlan.is_some_and(|(_, port)| port == Some(link.index)));
    let loss = match (address, link.controller, vlan) {
        (Some(address), ..) => format!("its address {address}"),
        (_, Some(_), _) => "its place in a bond or bridge".into(),
        (.., Some(vlan)) => format!("the link of {}", vlan.name),
        _ => return Ok(()),
    };
    Err(Failure::new(format!("kernel sockets need {name} in a private namespace, where it would lose {loss}"))
        .hint(format!("use --engine xdp, or a port with nothing set on it in place of {name}")))
}

/// Waits for standard input to close, then undoes a [`Separation`]. Standard output is its namespace.
pub fn restore(out: &str, input: &str, subnet: u16) -> Result<()> {
    let namespace = Namespace::from(io::stdout().as_fd().try_clone_to_owned().cannot("get the namespace")?);
    let home = Namespace::current().cannot("open this namespace")?;
    // However the wait ends, it is time.
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    // Set-up may have failed before either change was made.
    let _ = Link::by_name(out).and_then(|link| link.remove_address(address(subnet, 1).into(), PREFIX_LENGTH));
    let moved =
        namespace.run(|| Link::by_name(input).map_or(Ok(()), |link| link.move_to(&home))).and_then(|moved| moved);
    moved.and_then(|()| Link::by_name(input)?.set_up()).cannot(format!("put {input} back"))
}
