//! A diagnosis, as it appears in JSON.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::named::named;
use crate::trial::Direction;

named! {
    CauseCode {
        MtuBlackHole = "mtu-black-hole",
        RandomLoss = "random-loss",
        /// Some source ports lose packets and others don't, as over one bad member of a LAG or one ECMP path.
        BadMember = "bad-member",
        Reordering = "reordering",
        Policer = "policer",
        ShallowBuffer = "shallow-buffer",
        Bufferbloat = "bufferbloat",
        LinkFull = "link-full",
        TcpBufferLimit = "tcp-buffer-limit",
        HostShaper = "host-shaper",
        HostFirewall = "host-firewall",
        CpuQuota = "cpu-quota",
        BusyCpu = "busy-cpu",
        NarrowSlot = "narrow-slot",
    }
}

named! {
    /// `near` is the host that ran the command, or OUT.
    Location { Near = "near", Far = "far", Path = "path" }
}

named! {
    /// What a trial was run for.
    Purpose {
        /// One TCP stream, as an application would open it.
        Transfer = "transfer",
        ClampedMss = "clamped-mss",
        LargerBuffers = "larger-buffers",
        /// For hosts that refuse larger buffers.
        MoreStreams = "more-streams",
        /// TCP paced just under the bottleneck's rate.
        Paced = "paced",
        /// UDP at a rising rate, until the path is full.
        Capacity = "capacity",
        /// UDP from sockets, over several ports, at a rate that the path carries.
        Loss = "loss",
        /// The same from one port, where several could not be opened.
        LossOnOnePort = "loss-on-one-port",
        /// The same at a quarter of that rate.
        LossAtLowRate = "loss-at-low-rate",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    pub code: CauseCode,
    #[serde(rename = "where")]
    pub location: Location,
    /// Those in which it was found. The text and the figures are of the first.
    pub directions: Vec<Direction>,
    pub text: String,
    pub evidence: Vec<String>,
    /// A command, or a sentence for the carrier.
    pub fix: String,
    /// About the rate that this cause alone leaves to a transfer. Causes are in its order.
    pub allows_wire_bps: f64,
}

/// One direction.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Way {
    pub direction: Direction,
    pub mtu: u32,
    pub round_trip_ns: i64,
    pub congestion: Option<String>,
    /// What the transfer got once it had settled.
    pub goodput_bps: f64,
    /// The same on the wire, which is how the path's rate is given.
    pub wire_bps: f64,
    /// The transfer fell short of the most that was to be offered.
    pub is_slow: bool,
    /// The rate of the path's bottleneck. Absent unless a trial filled it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bottleneck_wire_bps: Option<f64>,
    /// The highest rate that the path was seen to carry.
    pub carried_wire_bps: f64,
    /// The causes that a trial showed not to hold this transfer back.
    pub ruled_out: Vec<CauseCode>,
    /// The causes that no trial tested.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub untested: Vec<CauseCode>,
}

/// One of the document's `trials`, in the same order.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TrialPoint {
    pub direction: Direction,
    pub purpose: Purpose,
    /// `None` for TCP that wasn't paced.
    pub offered_wire_bps: Option<f64>,
    pub delivered_wire_bps: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// The most that was to be offered: `--rate`, the server's limit, or the speed of the slower port.
    pub most_wire_bps: Option<f64>,
    /// If not, a direction that was cut short has no causes.
    pub is_finished: bool,
    /// The far end was iperf3, which tells nothing of its host and doesn't count packets at its port.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_totals_only: bool,
    pub ways: Vec<Way>,
    /// The costliest first. Empty on a healthy path, and where no trial showed a cause.
    pub causes: Vec<Cause>,
    /// What was seen and is no cause, and what could not be tried.
    pub remarks: Vec<String>,
    pub trials: Vec<TrialPoint>,
}

impl Summary {
    /// Keeps the causes in order of cost. One that both directions have, with one fix, is listed once.
    pub(super) fn add(&mut self, mut cause: Cause) {
        let is_same = |known: &Cause| {
            let is_alike = known.allows_wire_bps <= 2.0 * cause.allows_wire_bps
                && cause.allows_wire_bps <= 2.0 * known.allows_wire_bps;
            let has_one_fix = known.fix == cause.fix || cause.location == Location::Path && is_alike;
            (known.code, known.location) == (cause.code, cause.location) && has_one_fix
        };
        if let Some(place) = self.causes.iter().position(is_same) {
            let mut other = self.causes.remove(place);
            if other.allows_wire_bps <= cause.allows_wire_bps {
                std::mem::swap(&mut cause, &mut other);
            }
            let ways = other.directions.iter().filter(|_| other.text != cause.text);
            cause.evidence.extend(ways.map(|way| format!("In the {way} direction: {}", other.text)));
            cause.directions.extend(other.directions);
        }
        self.causes.push(cause);
        self.causes.sort_by(|a, b| a.allows_wire_bps.total_cmp(&b.allows_wire_bps));
        // Bufferbloat costs delay and no rate.
        self.causes.sort_by_key(|known| known.code == CauseCode::Bufferbloat);
    }

    /// The directions whose transfer is slow for no cause that was shown.
    pub fn unexplained(&self) -> impl Iterator<Item = &Way> {
        let is_explained = |way: &Way| self.causes.iter().any(|cause| cause.directions.contains(&way.direction));
        self.ways.iter().filter(move |way| way.is_slow && !is_explained(way))
    }
}
