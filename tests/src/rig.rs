//! Two hosts, `a` with interface `va` and `b` with `vb`, and what lies between them.

use crate::faulty_link::{Faults, FaultyLink};
use crate::host::Host;
use crate::process::{Finished, Process, Scratch};

pub const A: &str = "198.18.0.1";
pub const B: &str = "198.18.0.2";
pub const B6: &str = "2001:2::2";

pub struct Rig {
    pub server: Option<Process>,
    pub a: Host,
    /// Has `ma` and `mb`, unless the hosts are back to back.
    pub middle: Host,
    pub b: Host,
    _link: Option<FaultyLink>,
}

impl Rig {
    fn new(queues: u32, through_middle: bool) -> Self {
        let (a, middle, b) = (Host::default(), Host::default(), Host::default());
        if through_middle {
            middle.sh("echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6");
            for (host, own, other) in [(&a, "va", "ma"), (&b, "vb", "mb")] {
                host.cable(own, &middle, other, queues);
                // So that what crosses the middle is what would cross a wire.
                host.sh(&format!("ethtool -K {own} tx off tso off gso off tx-udp-segmentation off"));
            }
        } else {
            a.cable("va", &b, "vb", queues);
        }
        for (host, name, number) in [(&a, "va", 1), (&b, "vb", 2)] {
            host.sh(&format!(
                "ip addr add 198.18.0.{number}/24 dev {name}; ip addr add 2001:2::{number}/64 dev {name} nodad"
            ));
        }
        Self { server: Some(b.serve("")), a, middle, b, _link: None }
    }

    pub fn direct() -> Self {
        Self::new(1, false)
    }

    pub fn with_queues(queues: u32) -> Self {
        Self::new(queues, false)
    }

    pub fn faulty(faults: Faults) -> Self {
        let rig = Self::new(1, true);
        Self { _link: Some(FaultyLink::start(&rig.middle, faults)), ..rig }
    }

    /// Through a bridge, with `tc`'s `qdisc` on the way from a to b.
    pub fn shaped(qdisc: &str) -> Self {
        let rig = Self::new(1, true);
        rig.middle
            .sh("ip link add name hop up type bridge; ip link set dev ma master hop; ip link set dev mb master hop");
        rig.middle.sh(&format!("tc qdisc add dev mb root {qdisc}"));
        rig
    }

    /// Through a router, with host a moved to 198.18.1.1.
    pub fn routed() -> Self {
        Self::routed_with_queues(1)
    }

    pub fn routed_with_queues(queues: u32) -> Self {
        let rig = Self::new(queues, true);
        rig.middle.sh("ip addr add 198.18.1.254/24 dev ma; ip addr add 198.18.0.254/24 dev mb; echo 1 > /proc/sys/net/ipv4/ip_forward");
        rig.a.sh(
            "ip -4 addr flush dev va; ip addr add 198.18.1.1/24 dev va; ip route add 198.18.0.0/24 via 198.18.1.254",
        );
        rig.b.sh("ip route add 198.18.1.0/24 via 198.18.0.254");
        rig
    }

    pub fn restart_server(&mut self, launcher: &str, options: &str) {
        self.server = None;
        self.server = Some(self.b.serve_by(launcher, options));
    }

    pub fn server(&self) -> &Process {
        self.server.as_ref().unwrap()
    }

    /// Starts `wirepace run` at 1000 packets a second, and returns once they arrive. `options` must give its length.
    pub fn start_load(&self, options: &str) -> Process {
        let scratch = Scratch::default();
        let load = "--size 1000 --rate 1000pps --interval 100ms --wait 200ms";
        let client = self.a.start(&format!("run {B} {load} {options} --output {}", scratch.path("run")));
        scratch.await_intervals("run", 1);
        client
    }

    /// `wirepace run` from a to b.
    #[track_caller]
    pub fn run(&self, options: &str) -> Finished {
        self.a.run(&format!("run {B} {options}"))
    }
}
