//! A card's own count of the frames that it has sent and received.

use wirepace_core::experiment::selftest::PortCount;
use wirepace_sys::ethtool;

use super::driver_drops::counter_lag_ns;
use super::interface::Nic;

/// The counters in `ethtool -S` that come from the hardware, for sending and for receiving.
fn counters(driver: &str) -> Option<[&'static str; 2]> {
    match driver {
        "ixgbe" => Some(["tx_pkts_nic", "rx_pkts_nic"]),
        "igb" | "igc" => Some(["tx_packets", "rx_packets"]),
        "i40e" | "ice" => Some(["tx_unicast", "rx_unicast"]),
        "mlx5_core" => Some(["tx_packets_phy", "rx_packets_phy"]),
        "bnxt_en" => Some(["tx_ucast_frames", "rx_ucast_frames"]),
        _ => None,
    }
}

impl Nic {
    /// The running total. For a card whose counters aren't known, it is the interface's when `self` was read.
    pub fn frame_count(&self, sending: bool) -> PortCount {
        let of_card = || {
            let counter = counters(self.driver_name())?[usize::from(!sending)];
            Some(PortCount { frames: *ethtool::statistics(&self.port.name)?.get(counter)?, counter: Some(counter) })
        };
        let frames = if sending { self.port.counters.sent } else { self.port.counters.received };
        of_card().unwrap_or(PortCount { frames, counter: None })
    }

    /// How old its counters can be.
    pub fn counter_lag_ns(&self) -> i64 {
        counter_lag_ns(self.driver_name())
    }
}
