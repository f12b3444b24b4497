//! The most that a PCIe link lets a NIC move, after Neugebauer and others' pcie-bench model (SIGCOMM 2018).
//!
//! The descriptor costs are those of its Intel 82599 with a kernel driver. The published program leaves out the request
//! that fetches a receive descriptor; it is counted here.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pci::{Device, Role};
pub use super::tlp::tlp_bps;

const WRITE_HEADER: f64 = 24.0;
const READ_REQUEST: f64 = 24.0;
const COMPLETION_HEADER: f64 = 20.0;
/// Send descriptors are fetched 40 at a time.
const FETCHED: f64 = 40.0;
const DESCRIPTOR: f64 = 16.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slot {
    pub tlp_bps: f64,
    pub mps: u32,
    pub mrrs: u32,
}

/// Ethernet wire rates, in each direction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ceiling {
    pub frame_bytes: u32,
    pub send_wire_bps: f64,
    pub receive_wire_bps: f64,
    pub both_wire_bps: f64,
}

impl Slot {
    /// `chain` runs from the NIC upwards. Its slowest link sets the limit.
    pub fn of(chain: &[Device]) -> Option<Self> {
        let own = chain.first()?.pcie.as_ref()?;
        let links =
            chain.iter().filter_map(|device| device.pcie.as_ref()).filter(|pcie| pcie.role == Some(Role::Lower));
        Some(Self {
            tlp_bps: links.filter_map(|pcie| pcie.tlp_bps).fold(own.tlp_bps?, f64::min),
            mps: own.mps?,
            mrrs: own.mrrs?,
        })
    }

    /// Bytes on the link towards the NIC and towards the host, for sending a packet and for receiving one.
    fn bytes(&self, dma_bytes: f64) -> [[f64; 2]; 2] {
        let pieces = |bytes: f64, most: u32| (bytes / f64::from(most)).ceil();
        let read =
            |bytes: f64| [bytes + COMPLETION_HEADER * pieces(bytes, self.mps), READ_REQUEST * pieces(bytes, self.mrrs)];
        let (data, descriptors) = (read(dma_bytes), read(FETCHED * DESCRIPTOR));
        // The constants are the pointer updates, write-backs and interrupts, shared out over their batches.
        let send = [data[0] + descriptors[0] / FETCHED + 52.0, data[1] + descriptors[1] / FETCHED + 43.875];
        [send, [39.875, dma_bytes + WRITE_HEADER * pieces(dma_bytes, self.mps) + 43.875 + READ_REQUEST]]
    }

    pub fn ceiling(&self, frame_bytes: u32) -> Ceiling {
        // The FCS stays in the NIC, and the wire adds a preamble and a gap.
        let [send, receive] = self.bytes(f64::from(frame_bytes) - 4.0);
        let wire_bps = |[down, up]: [f64; 2]| self.tlp_bps * (f64::from(frame_bytes) + 20.0) / down.max(up);
        Ceiling {
            frame_bytes,
            send_wire_bps: wire_bps(send),
            receive_wire_bps: wire_bps(receive),
            both_wire_bps: wire_bps([send[0] + receive[0], send[1] + receive[1]]),
        }
    }

    pub fn usual_ceilings(&self) -> Vec<Ceiling> {
        [64, 128, 256, 512, 1024, 1518, 4096, 9018].map(|frame_bytes| self.ceiling(frame_bytes)).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_close(got: f64, published: f64) {
        assert!((got / 1e9 / published - 1.0).abs() < 0.001, "{got} is not {published} Gbit/s");
    }

    #[test]
    fn link_rates_match_the_published_program() {
        for (speed, width, at_128, at_256) in [
            (2.5, 4, 6.23, 6.89),
            (2.5, 8, 12.14, 13.57),
            (5.0, 16, 53.49, 55.51),
            (8.0, 8, 56.67, 57.88),
            (16.0, 4, 56.89, 58.14),
            (32.0, 16, 446.8, 454.8),
        ] {
            assert_close(tlp_bps(speed, width, 128).unwrap(), at_128);
            assert_close(tlp_bps(speed, width, 256).unwrap(), at_256);
        }
        assert_eq!(
            [tlp_bps(64.0, 8, 256), tlp_bps(8.0, 12, 256), tlp_bps(8.0, 0, 256), tlp_bps(8.0, 8, 16_384)],
            [None; 4]
        );
    }

    #[test]
    fn ceilings_match_it_but_for_the_request_that_it_omits() {
        for (speed, width, bytes, [send, receive, both]) in [
            (8.0, 8, 64, [24.13, 28.09, 18.44]),
            (8.0, 8, 256, [42.89, 45.75, 37.71]),
            (8.0, 8, 257, [40.59, 42.64, 35.59]),
            (8.0, 8, 1500, [51.39, 51.44, 48.11]),
            (8.0, 8, 9000, [53.22, 52.58, 50.17]),
            (5.0, 8, 64, [11.96, 13.92, 9.13]),
            (5.0, 4, 9000, [13.28, 13.12, 12.52]),
            (2.5, 8, 9000, [12.47, 12.32, 11.76]),
        ] {
            let slot = Slot { tlp_bps: tlp_bps(speed, width, 256).unwrap(), mps: 256, mrrs: 512 };
            let (ceiling, n) = (slot.ceiling(bytes + 4), f64::from(bytes));
            // The program gives the rate of the bytes moved.
            let moved = |wire_bps: f64| wire_bps * n / (n + 24.0);
            let with_request = |published: f64| 1.0 / (1.0 / published + READ_REQUEST * 1e9 / slot.tlp_bps / n);
            assert_close(moved(ceiling.send_wire_bps), send);
            assert_close(moved(ceiling.receive_wire_bps), with_request(receive));
            assert_close(moved(ceiling.both_wire_bps), with_request(both));
        }
    }
}
