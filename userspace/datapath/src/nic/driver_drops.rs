//! Which of each driver's `ethtool -S` counters are packets that the NIC dropped. The names come from the drivers'
//! source and change between kernels, so each counter has its alternatives, and a missing one is unknown.

use std::collections::BTreeMap;

use wirepace_core::time::MILLISECOND;

type Statistics = BTreeMap<String, u64>;
/// Counters to add up, each the first of its patterns that matches. `*` stands for a queue's or priority's number.
type Counters = &'static [&'static [&'static str]];

/// Drops for want of a receive descriptor.
fn no_buffer_counters(driver: &str) -> Counters {
    match driver {
        // With pause frames on, a dry queue backs up into the FIFO (`ixgbe_set_rx_drop_en`, `igb_setup_srrctl`).
        "ixgbe" => &[&["rx_no_dma_resources"], &["rx_missed_errors"]],
        "igb" | "igc" => &[&["rx_queue_*_drops"], &["rx_missed_errors"]],
        "i40e" => &[&["rx_missed_errors", "rx_dropped"]],
        "ice" => &[&["rx_dropped"]],
        "mlx5_core" => &[&["rx_out_of_buffer"]],
        "bnxt_en" => &[&["rx_total_discard_pkts", "rx_total_ring_discards", "[*]: rx_discards"]],
        "sfc" => &[&["port_rx_nodesc_drops"]],
        "iavf" => &[&["rx_discards"]],
        _ => &[],
    }
}

/// These virtual functions have no counter for packets that found their ring full.
pub fn counts_ring_overflows(driver: &str) -> bool {
    !["ixgbevf", "igbvf"].contains(&driver)
}

/// Frames by which the NIC asked its neighbour to pause, for the whole link or for one priority.
fn pause_counters(driver: &str) -> Counters {
    match driver {
        "ixgbe" => &[&["tx_flow_control_xoff"], &["tx_pb_*_pxoff"]],
        "igb" | "igc" => &[&["tx_flow_control_xoff"]],
        "i40e" => &[&["port.link_xoff_tx"], &["port.tx_priority_*_xoff_tx"]],
        "ice" => &[&["link_xoff_tx.nic"], &["tx_priority_*_xoff.nic"]],
        "mlx5_core" => &[&["tx_pause_ctrl_phy"], &["tx_prio*_pause"]],
        "bnxt_en" => &[&["tx_pause_frames"], &["tx_pfc_frames"]],
        "sfc" => &[&["port_tx_pause"]],
        _ => &[],
    }
}

/// Drops in the port, before a queue was chosen.
fn port_counters(driver: &str) -> Counters {
    match driver {
        "i40e" => &[&["port.rx_discards", "port.rx_dropped"]],
        "ice" => &[&["rx_dropped.nic"]],
        "mlx5_core" => &[&["rx_discards_phy", "rx_prio*_buf_discard"]],
        "bnxt_en" => &[&["rx_stat_discard", "rx_discard_packets_cos*"]],
        _ => &[],
    }
}

/// The NIC's drops that the link's `rx_dropped` may count again: `ice_update_vsi_stats`, `mlx5e_get_stats`,
/// `efx_ef10_update_stats_common`, `iavf_virtchnl_completion`.
fn repeated_counters(driver: &str) -> Counters {
    match driver {
        "ice" => &[&["rx_dropped"]],
        "mlx5_core" => &[&["rx_discards_phy"]],
        "iavf" => &[&["rx_discards"]],
        "sfc" => &[&["port_rx_nodesc_drops"]],
        _ => &[],
    }
}

/// `XDP_DROP`, where the link's `rx_dropped` counts it: `ena_get_stats64`, `virtnet_stats`. Every head ends so.
fn xdp_drop_counters(driver: &str) -> Counters {
    match driver {
        "ena" => &[&["queue_*_rx_xdp_drop"]],
        "virtio_net" => &[&["rx_xdp_drops", "rx*_xdp_drops", "rx_queue_*_xdp_drops"]],
        _ => &[],
    }
}

/// Refills that found the fill ring short, where the socket doesn't count them: `mlx5e_xsk_alloc_rx_mpwqe`.
fn failed_refill_counters(driver: &str) -> Counters {
    if driver == "mlx5_core" { &[&["rx_xsk_buff_alloc_err"]] } else { &[] }
}

/// How old the driver's drop counters can be.
pub fn counter_lag_ns(driver: &str) -> i64 {
    match driver {
        // Refreshed once a second: `bnxt_sync_ring_stats`, `efx_mcdi_mac_stats`, and for the link's counters
        // `ice_watchdog_subtask`.
        "bnxt_en" | "sfc" | "ice" => 1200 * MILLISECOND,
        // The device reports them with each keep-alive: `ena_keep_alive_wd`.
        "ena" => 2000 * MILLISECOND,
        // Asked of the physical function every 2 s: `iavf_watchdog_task`.
        "iavf" => 2200 * MILLISECOND,
        _ => 0,
    }
}

/// Counters that may mean drops, but count events, or packets that were merely delayed.
fn doubtful_counters(driver: &str) -> Counters {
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
    pub no_buffer: Option<u64>,
    pub port: Option<u64>,
    pub repeated: Option<u64>,
    pub xdp_drops: Option<u64>,
    pub failed_refills: Option<u64>,
    pub doubtful: Option<u64>,
    pub pause_frames: Option<u64>,
}

impl NicDrops {
    pub fn among(driver: &str, statistics: &Statistics) -> Self {
        let total = |counters: fn(&str) -> Counters| sum(counters(driver), statistics);
        Self {
            no_buffer: total(no_buffer_counters),
            port: total(port_counters),
            repeated: total(repeated_counters),
            xdp_drops: total(xdp_drop_counters),
            failed_refills: total(failed_refill_counters),
            doubtful: total(doubtful_counters),
            pause_frames: total(pause_counters),
        }
    }

    /// The counters of two ports together, as of a bond's members.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        let both = |of: fn(&Self) -> Option<u64>| of(&self).into_iter().chain(of(&other)).reduce(u64::saturating_add);
        Self {
            no_buffer: both(|drops| drops.no_buffer),
            port: both(|drops| drops.port),
            repeated: both(|drops| drops.repeated),
            xdp_drops: both(|drops| drops.xdp_drops),
            failed_refills: both(|drops| drops.failed_refills),
            doubtful: both(|drops| drops.doubtful),
            pause_frames: both(|drops| drops.pause_frames),
        }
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
        let certain = |driver, statistics| {
            let NicDrops { no_buffer, port, .. } = drops(driver, statistics);
            no_buffer.map(|no_buffer| no_buffer + port.unwrap_or(0))
        };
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
    fn a_bond_has_the_drops_of_all_its_members() {
        let members = [drops("ice", &[("rx_dropped", 1)]), drops("iavf", &[("rx_discards", 2)]), drops("veth", &[])];
        let bond = members.into_iter().fold(NicDrops::default(), NicDrops::plus);
        assert_eq!(bond, NicDrops { no_buffer: Some(3), repeated: Some(3), ..NicDrops::default() });
    }

    #[test]
    fn missing_counters_are_unknown_and_events_are_not_packets() {
        assert_eq!(drops("ixgbe", &[("rx_packets", 90)]), NicDrops::default());
        assert_eq!(
            drops("ena", &[("queue_0_rx_empty_rx_ring", 4)]),
            NicDrops { doubtful: Some(4), ..NicDrops::default() }
        );
    }
}
