//! A host's running totals, and what they did between two readings.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::hardware::{Bus, LinkErrors};

/// `ethtool -S` values that are a level and not a total, so that a difference would mean nothing.
const GAUGES: [&str; 4] = ["outbound_pci_stalled_rd", "outbound_pci_stalled_wr", "fdir_atr_status", "fdir_sb_status"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CpuTime {
    pub cpu: usize,
    pub user_ns: i64,
    pub system_ns: i64,
    pub irq_ns: i64,
    pub softirq_ns: i64,
    /// Taken by a hypervisor.
    pub steal_ns: i64,
    pub idle_ns: i64,
}

/// A queueing discipline that holds packets back from a port which has room for them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Shaper {
    /// Such as `tbf` or `htb`.
    pub kind: String,
    /// The most that it lets one flow send, in bits of frames without their FCS.
    pub rate_bps: Option<u64>,
    pub drops: u32,
    /// How often it held a packet back to keep to its rate.
    pub overlimits: u32,
}

/// In a change, a counter that didn't move is left out, and a group that couldn't be read is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Counters {
    pub elapsed_ns: i64,
    pub cpus: Option<Vec<CpuTime>>,
    /// The NIC's, by number.
    pub interrupts: Option<Named<u64>>,
    pub softnet: Option<Named<u64>>,
    pub udp: Option<Named<u64>>,
    pub nic: Option<Named<u64>>,
    /// As they stood when the load ended.
    pub nic_gauges: Named<u64>,
    /// The port's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shapers: Vec<Shaper>,
    /// Of a physical port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link_errors: Option<LinkErrors>,
    /// Only in a change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bus: Option<Bus>,
}

fn is_gauge(name: &str) -> bool {
    GAUGES.contains(&name.trim_start_matches("port."))
}

/// A counter that fell was reset, and how far it rose is unknown.
fn rises(before: &Option<Named<u64>>, after: &Option<Named<u64>>) -> Option<Named<u64>> {
    let (before, after) = before.as_ref().zip(after.as_ref())?;
    let rise = |(name, now): (&String, &u64)| {
        Some((name.clone(), now.checked_sub(*before.get(name)?).filter(|rise| *rise > 0)?))
    };
    Some(after.iter().filter(|(name, _)| !is_gauge(name)).filter_map(rise).collect())
}

impl Counters {
    #[must_use]
    pub fn since(&self, before: &Self) -> Self {
        let spent = |now: &CpuTime| {
            let then = before.cpus.as_ref()?.iter().find(|then| then.cpu == now.cpu)?;
            Some(CpuTime {
                cpu: now.cpu,
                user_ns: now.user_ns - then.user_ns,
                system_ns: now.system_ns - then.system_ns,
                irq_ns: now.irq_ns - then.irq_ns,
                softirq_ns: now.softirq_ns - then.softirq_ns,
                steal_ns: now.steal_ns - then.steal_ns,
                idle_ns: now.idle_ns - then.idle_ns,
            })
        };
        let shaped = |(now, then): (&Shaper, &Shaper)| {
            (now.kind == then.kind).then(|| Shaper {
                drops: now.drops.wrapping_sub(then.drops),
                overlimits: now.overlimits.wrapping_sub(then.overlimits),
                ..now.clone()
            })
        };
        Self {
            shapers: self.shapers.iter().zip(&before.shapers).filter_map(shaped).collect(),
            link_errors: self.link_errors.zip(before.link_errors).map(|(now, then)| now.since(then)),
            bus: None,
            elapsed_ns: self.elapsed_ns - before.elapsed_ns,
            cpus: self.cpus.as_ref().map(|cpus| cpus.iter().filter_map(spent).collect()),
            interrupts: rises(&before.interrupts, &self.interrupts),
            softnet: rises(&before.softnet, &self.softnet),
            udp: rises(&before.udp, &self.udp),
            nic: rises(&before.nic, &self.nic),
            nic_gauges: self
                .nic
                .iter()
                .flatten()
                .filter(|(name, _)| is_gauge(name))
                .map(|(name, level)| (name.clone(), *level))
                .collect(),
        }
    }

    /// The first of these NIC counters that rose, and by how much.
    pub fn risen<'a>(&self, names: &[&'a str]) -> Option<(&'a str, u64)> {
        names.iter().find_map(|name| Some((*name, *self.nic.as_ref()?.get(*name)?)))
    }

    /// The share of a load of `load_ns` for which the CPU was busy. The counters also cover the idle wait after it.
    pub fn busy(&self, cpu: usize, load_ns: i64) -> Option<f64> {
        let time = self.cpus.as_ref()?.iter().find(|time| time.cpu == cpu).filter(|_| load_ns > 0)?;
        Some(((self.elapsed_ns as f64 - time.idle_ns as f64) / load_ns as f64).clamp(0.0, 1.0))
    }

    /// A CPU that did little but handle interrupts during a load of `load_ns`.
    pub fn swamped_cpu(&self, load_ns: i64) -> Option<usize> {
        let is_swamped =
            |time: &&CpuTime| load_ns > 0 && time.softirq_ns as f64 + time.irq_ns as f64 > 0.85 * load_ns as f64;
        self.cpus.as_ref()?.iter().find(is_swamped).map(|time| time.cpu)
    }
}

pub type Named<T> = BTreeMap<String, T>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_are_subtracted_and_gauges_are_not() {
        let reading = |values: [u64; 4]| {
            let names = ["rx_packets", "idle", "was_reset", "outbound_pci_stalled_wr"].map(String::from);
            Counters { nic: Some(names.into_iter().zip(values).collect()), ..Counters::default() }
        };
        let change = reading([150, 7, 2, 45]).since(&reading([100, 7, 90, 40]));
        assert_eq!(change.nic, Some([("rx_packets".into(), 50)].into()));
        assert_eq!((change.nic_gauges, change.udp), ([("outbound_pci_stalled_wr".into(), 45)].into(), None));
    }
}
