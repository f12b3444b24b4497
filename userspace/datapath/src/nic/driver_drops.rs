//! Which of each driver's `ethtool -S` counters are packets that the NIC dropped. The names come from the drivers'
//! source and change between kernels, so each counter has its alternatives, and a missing one is unknown.

use std::collections::BTreeMap;

type Statistics = BTreeMap<String, u64>;

/// Counters to add up, each the first of its patterns that matches. `*` stands for a queue's or priority's number.
fn drop_counters(driver: &str) -> &'static [&'static [&'static str]] {
    match driver {
        "ixgbe" => &[&["rx_no_dma_resources"], &["rx_missed_errors"]],
        "igb" | "igc" => &[&["rx_queue_*_drops"], &["rx_missed_errors"]],
        "i40e" => &[&["rx_missed_errors", "rx_dropped"], &["port.rx_discards", "port.rx_dropped"]],
        "ice" => &[&["rx_dropped"], &["rx_dropped.nic"]],
        "mlx5_core" => &[&["rx_out_of_buffer"], &["rx_discards_phy", "rx_prio*_buf_discard"]],
        "bnxt_en" => &[
            &["rx_total_discard_pkts", "rx_total_ring_discards", "[*]: rx_discards"],
            &["rx_stat_discard", "rx_discard_packets_cos*"],
        ],
        _ => &[],
    }
}

/// Counters that may mean drops, but count events, or packets that were merely delayed.
fn doubtful_counters(driver: &str) -> &'static [&'static [&'static str]] {
    match driver {
        "ena" => &[
            &["queue_*_rx_empty_rx_ring"],
            &["queue_*_rx_refil_partial"],
            &["bw_in_allowance_exceeded"],
            &["bw_out_allowance_exceeded"],
            &["pps_allowance_exceeded"],
        ],
        "mlx5_core" => &[&["outbound_pci_buffer_overflow"]],
        _ => &[],
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((before, after)) = pattern.split_once('*') else { return pattern == name };
    name.strip_prefix(before)
        .and_then(|rest| rest.strip_suffix(after))
        .is_some_and(|number| number.parse::<u32>().is_ok())
}

fn sum(counters: &[&[&str]], statistics: &Statistics) -> Option<u64> {
    let matching = |pattern: &&str| {
        statistics
            .iter()
            .filter(|(name, _)| matches(pattern, name))
            .map(|(_, value)| *value)
            .reduce(u64::saturating_add)
    };
    counters.iter().filter_map(|alternatives| alternatives.iter().find_map(matching)).reduce(u64::saturating_add)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NicDrops {
    pub certain: Option<u64>,
    pub doubtful: Option<u64>,
}

impl NicDrops {
    pub fn among(driver: &str, statistics: &Statistics) -> Self {
        Self { certain: sum(drop_counters(driver), statistics), doubtful: sum(doubtful_counters(driver), statistics) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drops(driver: &str, statistics: &[(&str, u64)]) -> NicDrops {
        NicDrops::among(driver, &statistics.iter().map(|(name, value)| (name.to_string(), *value)).collect())
    }

    #[test]
    fn each_driver_has_its_own_names() {
        let certain = |driver, statistics| drops(driver, statistics).certain;
        assert_eq!(
            certain("ixgbe", &[("rx_no_dma_resources", 1), ("rx_missed_errors", 2), ("rx_packets", 90)]),
            Some(3)
        );
        assert_eq!(certain("i40e", &[("rx_missed_errors", 1), ("rx_dropped", 90), ("port.rx_discards", 2)]), Some(3));
        assert_eq!(certain("i40e", &[("rx_dropped", 1), ("port.rx_dropped", 2)]), Some(3));
        assert_eq!(certain("ice", &[("rx_dropped", 1), ("rx_dropped.nic", 2)]), Some(3));
        assert_eq!(
            certain("mlx5_core", &[("rx_out_of_buffer", 1), ("rx_discards_phy", 2), ("rx_prio0_buf_discard", 2)]),
            Some(3)
        );
        assert_eq!(
            certain("bnxt_en", &[("[0]: rx_discards", 1), ("[11]: rx_discards", 1), ("rx_stat_discard", 1)]),
            Some(3)
        );
    }

    #[test]
    fn missing_counters_are_unknown_and_events_are_not_packets() {
        assert_eq!(drops("ixgbe", &[("rx_packets", 90)]), NicDrops::default());
        assert_eq!(drops("ena", &[("queue_0_rx_empty_rx_ring", 4)]), NicDrops { certain: None, doubtful: Some(4) });
    }
}
