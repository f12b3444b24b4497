//! A host and its NIC, as a trial records them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::counters::Counters;
use super::light::Lane;
use super::pci::Device;

/// One host's part in a trial.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostRecord {
    pub facts: Facts,
    pub counters: Counters,
}

/// The host that ran the command, or OUT, and the other one. One that vanished is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hosts {
    pub near: Option<HostRecord>,
    pub far: Option<HostRecord>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Facts {
    pub system: System,
    pub nic: Nic,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct System {
    pub name: Option<String>,
    pub kernel: Option<String>,
    pub cpu_model: Option<String>,
    pub cpus: Option<usize>,
    /// Each that is in use.
    pub governors: Vec<String>,
    /// The enabled sleep state that takes longest to leave.
    pub deepest_sleep: Option<SleepState>,
    pub clock_source: Option<String>,
    pub synchronised_within_ns: Option<i64>,
    /// A daemon synchronises the clock, but states no bound.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub synchronised_without_bound: bool,
    pub rmem_max_bytes: Option<u64>,
    pub wmem_max_bytes: Option<u64>,
    /// `None` if there is no limit on this process.
    pub locked_memory_bytes: Option<u64>,
    /// How many CPUs' worth of time this process's cgroup may use, if it has a quota.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_quota: Option<f64>,
    /// The cgroup's, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SleepState {
    pub name: String,
    pub exit_ns: i64,
}

/// A setting, and the most that it could be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UpTo {
    pub now: u32,
    pub max: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Coalescing {
    pub rx_us: u32,
    pub adaptive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Pause {
    pub rx: bool,
    pub tx: bool,
}

/// What the driver advertises. Some can do more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct XdpAbilities {
    pub native: bool,
    pub multi_buffer: bool,
    pub zero_copy: bool,
    pub zero_copy_multi_buffer: bool,
    pub timestamps: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Nic {
    pub name: String,
    /// A virtual device's speed is made up.
    pub is_virtual: bool,
    pub driver: Option<String>,
    pub firmware: Option<String>,
    pub carrier: bool,
    pub speed_bps: Option<f64>,
    pub mtu: u32,
    pub rx_queues: Option<u32>,
    pub tx_queues: Option<u32>,
    pub rx_ring: Option<UpTo>,
    pub tx_ring: Option<UpTo>,
    pub coalescing: Option<Coalescing>,
    pub pause: Option<Pause>,
    /// Those that are on.
    pub offloads: Option<Vec<String>>,
    pub xdp: Option<XdpAbilities>,
    pub xdp_program: Option<u32>,
    pub stamps_every_packet: bool,
    /// The CPUs of its NUMA node.
    pub near_cpus: Option<Vec<usize>>,
    /// The CPUs that serve each of its interrupts.
    pub interrupts: Vec<Interrupt>,
    /// From the NIC up to its root port.
    pub pci: Vec<Device>,
    /// An nftables chain that can drop the UDP packets which this host receives by the port, as `TABLE CHAIN`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_firewall: Option<String>,
    /// The same for those that it sends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_firewall: Option<String>,
    /// The lanes of its optical module that have light.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub light: Vec<Lane>,
    /// What couldn't be read, and why.
    pub unread: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Interrupt {
    pub number: u32,
    pub cpus: Vec<usize>,
}

impl Nic {
    pub fn line_bps(&self) -> Option<f64> {
        self.speed_bps.filter(|_| !self.is_virtual)
    }

    /// Those of `cpus` that are on another NUMA node.
    pub fn far_cpus(&self, cpus: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut far: Vec<_> =
            cpus.into_iter().filter(|cpu| self.near_cpus.as_ref().is_some_and(|near| !near.contains(cpu))).collect();
        far.sort_unstable();
        far.dedup();
        far
    }
}
