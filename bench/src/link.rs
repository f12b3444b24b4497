//! The one link that every contender runs on: two ports, each in a private namespace.

use std::fs;

use anyhow::{Context, Result, ensure};
use wirepace_core::show;
use wirepace_sys::link::Link as Interface;
use wirepace_sys::{ethtool, privileges};
use wirepace_tests::{A, B, Host, Process};

/// How many cores send. Either way the ends have two between them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cores {
    /// One sends, and the other receives.
    One,
    /// Each sends, and receives what the other sends.
    Two,
}

pub struct End {
    pub host: Host,
    pub port: String,
    /// Its own, and then the other end's.
    cpus: [usize; 2],
}

pub struct Link {
    pub sender: End,
    pub receiver: End,
    /// The ports' own MTUs, if they are the user's.
    borrowed: Option<[u32; 2]>,
}

impl End {
    pub fn interface(&self) -> Result<Interface> {
        self.host.link(&self.port).with_context(|| format!("{} has gone", self.port))
    }

    pub fn cpus(&self, cores: Cores) -> &[usize] {
        if cores == Cores::One { &self.cpus[..1] } else { &self.cpus }
    }

    /// On this end's own CPU.
    pub fn spawn(&self, command: &str) -> Process {
        self.spawn_on(self.cpus(Cores::One), command)
    }

    pub fn spawn_on(&self, cpus: &[usize], command: &str) -> Process {
        self.host.spawn(&format!("exec taskset -c {} {command}", show::cpus(cpus)))
    }
}

/// Returns its MTU.
fn check_free(name: &str) -> Result<u32> {
    ensure!(name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)), "'{name}' is not a port's name");
    let port = Interface::by_name(name).with_context(|| format!("there is no port named {name}"))?;
    let is_lost =
        |address: &std::net::IpAddr| !matches!(address, std::net::IpAddr::V6(v6) if v6.is_unicast_link_local());
    let is_used = port.addresses()?.iter().any(is_lost) || port.controller.is_some();
    ensure!(!is_used, "{name} has an address or is in a bond or bridge, which moving it to a namespace would lose");
    Ok(port.mtu)
}

impl Link {
    pub fn new(ports: Option<&str>, cpus: [usize; 2]) -> Result<Self> {
        privileges::raise_limits();
        let (out, input) =
            ports.unwrap_or("va,vb").split_once(',').context("--loop takes two ports, like eth2,eth3")?;
        let borrowed = ports.map(|_| Ok::<_, anyhow::Error>([check_free(out)?, check_free(input)?])).transpose()?;
        let [sender, receiver] = [(out, cpus), (input, [cpus[1], cpus[0]])].map(|(port, cpus)| End {
            host: Host::default(),
            port: port.into(),
            cpus,
        });
        let link = Self { sender, receiver, borrowed };
        if borrowed.is_none() {
            link.sender.host.cable(out, &link.receiver.host, input, 2);
        }
        for (End { host, port, .. }, address) in link.ends().into_iter().zip([A, B]) {
            if borrowed.is_some() {
                Host::current().sh(&format!("ip link set dev {port} netns {}", host.handle()));
            }
            host.sh(&format!("ip addr add {address}/24 dev {port}; ip link set dev {port} up"));
        }
        Ok(link)
    }

    fn ends(&self) -> [&End; 2] {
        [&self.sender, &self.receiver]
    }

    pub fn is_real(&self) -> bool {
        self.borrowed.is_some()
    }

    /// Some drivers and peers have XDP only at the usual MTU, so that is used where it will do.
    pub fn fit(&self, frame_bytes: u32) -> Result<()> {
        let mtu = if frame_bytes > 1518 { 9000 } else { 1500 };
        for End { host, port, .. } in self.ends() {
            let changed = host.spawn(&format!("ip link set dev {port} mtu {mtu}")).finish();
            ensure!(changed.status == Some(0), "cannot set the MTU of {port} to {mtu}: {}", changed.err);
        }
        self.await_carrier();
        Ok(())
    }

    /// Attaching a program, or a new MTU, can take a real link down for seconds.
    pub fn await_carrier(&self) {
        for End { host, port, .. } in self.ends().into_iter().filter(|_| self.is_real()) {
            wirepace_tests::wait_until("the link is up", || {
                host.sh(&format!("ip link show dev {port}")).contains("LOWER_UP")
            });
        }
    }

    pub fn describe(&self) -> String {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let (cpus, kernel) = (read("/proc/cpuinfo"), read("/proc/sys/kernel/osrelease"));
        let model = cpus
            .lines()
            .find_map(|line| line.strip_prefix("model name"))
            .map_or("?", |name| name.trim_start_matches(['\t', ' ', ':']));
        let [from, to] = self.ends().map(|End { host, port, cpus: [cpu, _] }| {
            format!(
                "{port} ({}) on CPU {cpu}",
                host.inside(|| ethtool::driver(port)).map_or("?".into(), |driver| driver.name)
            )
        });
        format!("{model}, Linux {}; from {from} to {to}", kernel.trim())
    }
}

impl Drop for Link {
    /// If this process is killed, the kernel moves physical ports back by itself.
    fn drop(&mut self) {
        let home = Host::current();
        for (End { host, port, .. }, mtu) in self.ends().into_iter().zip(self.borrowed.into_iter().flatten()) {
            host.spawn(&format!("ip link set dev {port} mtu {mtu} netns {}", home.handle())).finish();
            home.spawn(&format!("ip link set dev {port} up")).finish();
        }
    }
}
