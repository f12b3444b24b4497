//! What the counters of a host's bus and wire say of a trial.

use super::facts::HostRecord;
use crate::show::{self, count, counted};

/// A fault of the wire into a host, and what to do about it.
pub struct WireFault {
    /// The frames or blocks that were lost to it.
    pub damaged: u64,
    pub evidence: String,
    pub remedy: &'static str,
}

impl HostRecord {
    /// `None` unless the port received damaged frames. Corrected blocks alone are normal on a link that needs FEC.
    pub fn wire_fault(&self, name: &str) -> Option<WireFault> {
        let errors = self.counters.link_errors?;
        let damaged = errors.fcs_errors.max(errors.fec_uncorrectable_blocks).filter(|damaged| *damaged > 0)?;
        let kinds = [
            (errors.fcs_errors, "FCS error"),
            (errors.fec_uncorrectable_blocks, "uncorrectable FEC block"),
            (errors.fec_corrected_blocks, "corrected FEC block"),
        ];
        let counts = kinds.into_iter().filter_map(|(errors, kind)| Some(counted(errors.filter(|n| *n > 0)?, kind)));
        let dim = self.facts.nic.light.iter().find(|lane| lane.is_dim());
        let light = dim.map(|lane| format!(", and {lane}: its fibre is dirty, bent or too long")).unwrap_or_default();
        Some(WireFault {
            damaged,
            evidence: format!("The {name}'s port counted {}{light}.", counts.collect::<Vec<_>>().join(", ")),
            remedy: match dim {
                Some(_) => "Clean both ends of that fibre, or replace it.",
                None => "Check that port's cable and modules. A cut-through switch also passes damaged frames on.",
            },
        })
    }

    /// What its bus did, beside the packets that this end of a flow is known to have moved, each of at least `bytes`.
    pub fn bus_evidence(&self, is_sender: bool, packets: u64, bytes: u32) -> Vec<String> {
        let (bus, moved) = (self.counters.bus.unwrap_or_default(), packets.saturating_mul(bytes.into()));
        let (end, verb, counted_bytes, transactions) = match is_sender {
            true => ("sender", "read", bus.read_bytes, bus.reads),
            false => ("receiver", "wrote", bus.written_bytes, bus.writes),
        };
        let each = |total: u64| total as f64 / packets as f64;
        let mut lines = Vec::new();
        if packets == 0 {
            return lines;
        }
        if let Some(counted_bytes) = counted_bytes {
            let [seen, known] = [counted_bytes, moved].map(|bytes| show::bytes(bytes as f64));
            // Sharing the hardware's counters makes the figure an estimate.
            if (counted_bytes as f64) < 0.9 * moved as f64 {
                return vec![format!(
                    "The {end}'s PCIe counter shows {seen} of the flow's {known}, so it is not this card's."
                )];
            }
            let transactions = transactions.map(|all| format!(", in {:.1} transactions a packet", each(all)));
            lines.push(format!(
                "The {end}'s PCIe port {verb} {seen} for the flow's {known}{}.",
                transactions.unwrap_or_default()
            ));
        }
        lines.extend(bus.iotlb_misses.filter(|misses| *misses > 0).map(|misses| {
            format!("The {end}'s IOMMU missed its IOTLB {} times, or {:.2} a packet.", count(misses), each(misses))
        }));
        let corrected = self.counters.link_errors.and_then(|errors| errors.pcie_corrected_errors).filter(|n| *n > 0);
        lines.extend(
            corrected.map(|errors| format!("The {end}'s PCIe links had {}.", counted(errors, "corrected error"))),
        );
        for name in ["rx_pci_signal_integrity", "tx_pci_signal_integrity"] {
            lines.extend(
                self.counters.risen(&[name]).map(|(_, rise)| format!("The {end}'s NIC counted {rise} of {name}.")),
            );
        }
        let stalled =
            self.counters.nic_gauges.iter().filter(|(name, level)| name.contains("pci_stalled") && **level > 0);
        lines.extend(
            stalled.map(|(name, level)| format!("The {end}'s NIC was waiting for PCIe {level}% of the time ({name}).")),
        );
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::hardware::{Bus, LinkErrors};
    use crate::host::light::Lane;

    #[test]
    fn a_fibre_is_named_only_with_damage_and_too_little_light() {
        let mut host = HostRecord::default();
        let corrected = LinkErrors { fcs_errors: Some(0), fec_corrected_blocks: Some(900), ..LinkErrors::default() };
        host.counters.link_errors = Some(corrected);
        assert!(host.wire_fault("receiver").is_none());
        host.counters.link_errors = Some(LinkErrors { fcs_errors: Some(40), ..corrected });
        assert!(!host.wire_fault("receiver").unwrap().evidence.contains("fibre"));
        host.facts.nic.light = vec![Lane { lane: 2, received_dbm: -17.0, low_warning_dbm: Some(-14.4) }];
        let fault = host.wire_fault("receiver").unwrap();
        assert!(fault.damaged == 40 && fault.evidence.contains("lane 2") && fault.evidence.contains("fibre is dirty"));
    }

    #[test]
    fn a_counter_that_shows_less_than_the_flow_is_the_wrong_one() {
        let mut host = HostRecord::default();
        host.counters.bus =
            Some(Bus { read_bytes: Some(1000), written_bytes: Some(1_100_000), writes: Some(5000), ..Bus::default() });
        let wrote = "The receiver's PCIe port wrote 1.100 MB for the flow's 1.000 MB, in 5.0 transactions a packet.";
        assert_eq!(host.bus_evidence(false, 1000, 1000), [wrote]);
        assert!(host.bus_evidence(true, 1000, 1000)[0].ends_with("not this card's."));
    }
}
