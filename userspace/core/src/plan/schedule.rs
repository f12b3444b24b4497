//! What a soak is to do, and when.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::findings::{Failure, Result};
use crate::packet::vdif::Vdif;
use crate::time::SECOND;
use crate::trial::LocalEnd;
use crate::trial::{Direction, FlowSettings, FlowSpec, Limit, PathFacts, Pattern, TcpSpec, Thresholds};
use crate::units::Rate;

pub const LARGEST_PLAN_BYTES: u64 = 256 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    /// The start, in ns since 1970. `None` is as soon as the flows are ready.
    pub start_utc_ns: Option<i64>,
    pub duration_ns: i64,
    pub repeat: Option<Repeat>,
    pub interval_ns: i64,
    /// Those of UDP, of which there is at least one.
    pub flows: Vec<PlannedFlow>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tcp_flows: Vec<PlannedTcpFlow>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Repeat {
    pub every_ns: i64,
    pub for_ns: i64,
}

/// A host that runs `serve`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Site {
    pub host: String,
    pub port: u16,
    pub key_file: Option<String>,
    /// Where test traffic goes, if not to `host`.
    pub data_address: Option<crate::trial::DataAddress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedFlow {
    pub name: String,
    pub from: Site,
    pub to: Site,
    pub load: Load,
    /// `None` is the largest that the path carries.
    pub payload_bytes: Option<u32>,
    pub settings: FlowSettings,
    pub thresholds: Thresholds,
    /// Of the sending host.
    #[serde(default, skip_serializing_if = "LocalEnd::is_default")]
    pub local: LocalEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Load {
    Rate(Rate),
    Vdif(Vdif),
}

impl PlannedFlow {
    pub fn spec(&self, path: &PathFacts, duration_ns: i64) -> Result<FlowSpec> {
        let of_mix = self.settings.mix.map(|mix| mix.payload_bytes(path)).transpose()?;
        let payload_bytes = of_mix.or(self.payload_bytes).unwrap_or(path.largest_payload);
        path.check_size(payload_bytes)?;
        let spec =
            FlowSpec::new(Direction::Forward, payload_bytes, Pattern::Max, Limit::TimeNs(duration_ns), self.settings);
        let spec = FlowSpec { name: self.name.clone(), ..spec };
        match self.load {
            Load::Rate(rate) => {
                Ok(FlowSpec { pattern: path.paced_by_bits(rate, spec.wire_bits(path.encapsulation))?, ..spec })
            }
            Load::Vdif(vdif) => vdif.flow(spec, path, self.payload_bytes),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedTcpFlow {
    pub name: String,
    pub from: Site,
    pub to: Site,
    /// On the wire. `Max` leaves the stream unpaced.
    pub rate: Rate,
    pub congestion: Option<String>,
    pub dscp: u8,
    /// Of the sending host.
    #[serde(default, skip_serializing_if = "LocalEnd::is_default")]
    pub local: LocalEnd,
}

impl PlannedTcpFlow {
    pub fn spec(&self, path: &PathFacts, duration_ns: i64, interval_ns: i64) -> Result<TcpSpec> {
        let wire_bits = path.encapsulation.wire_bits(path.largest_payload);
        let spec = TcpSpec {
            directions: vec![Direction::Forward],
            duration_ns,
            interval_ns,
            congestion: self.congestion.clone(),
            window_bytes: None,
            wire_bps: path.gap_for_bits(self.rate, wire_bits)?.map(|gap_ns| (wire_bits * 1e9 / gap_ns).round()),
            clamps_mss: false,
            zero_copy: false,
            dscp: self.dscp,
            largest_payload: path.largest_payload,
            wire_bits,
        };
        spec.validate().map(|()| spec)
    }
}

/// A time for which the flows are to run, in ns since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub start_ns: i64,
    pub end_ns: i64,
}

impl Plan {
    /// Each flow's name, sender and receiver: those of UDP, and then those of TCP.
    pub fn ends(&self) -> impl Iterator<Item = (&str, [&Site; 2])> {
        let of_tcp = self.tcp_flows.iter().map(|flow| (flow.name.as_str(), [&flow.from, &flow.to]));
        self.flows.iter().map(|flow| (flow.name.as_str(), [&flow.from, &flow.to])).chain(of_tcp)
    }

    /// How long a flow runs at a time.
    pub fn slot_ns(&self) -> i64 {
        self.repeat.map_or(self.duration_ns, |repeat| repeat.for_ns)
    }

    /// `None` until the start is known.
    pub fn end_utc_ns(&self) -> Option<i64> {
        self.start_utc_ns.map(|start| start.saturating_add(self.duration_ns))
    }

    /// What is left of the slots after `time`.
    pub fn slots_after(&self, time: i64) -> impl Iterator<Item = Slot> {
        let (start, end) = self.start_utc_ns.zip(self.end_utc_ns()).unwrap_or_default();
        let every_ns = self.repeat.map_or(self.duration_ns, |repeat| repeat.every_ns).max(1);
        let for_ns = self.slot_ns();
        let first = start.saturating_add(time.saturating_sub(start).max(0) / every_ns * every_ns);
        std::iter::successors(Some(first), move |start| start.checked_add(every_ns))
            .take_while(move |start| *start < end)
            .map(move |start| Slot { start_ns: start.max(time), end_ns: start.saturating_add(for_ns).min(end) })
            .filter(|slot| slot.start_ns < slot.end_ns)
    }

    /// Also for a plan that comes from a result file.
    pub fn check_schedule(&self) -> Result<()> {
        const MOST_REPEATS: i64 = 20_000;
        const MOST_INTERVALS: i64 = 1_000_000;
        /// The time needed to drain one repeat and set up the next.
        const LEAST_PAUSE_NS: i64 = 5 * SECOND;
        let refusal = match self.repeat {
            _ if !(SECOND..=crate::units::LONGEST_DURATION_NS).contains(&self.duration_ns) => {
                "a soak lasts between 1s and 366d"
            }
            Some(Repeat { every_ns, for_ns })
                if for_ns < SECOND || every_ns.saturating_sub(for_ns) < LEAST_PAUSE_NS =>
            {
                "`for` is at least 1s, and `every` at least 5s more, to set up the next repeat"
            }
            Some(repeat) if self.duration_ns / repeat.every_ns > MOST_REPEATS => {
                "a plan has at most 20,000 repeats; make `every` longer"
            }
            _ if self.running_ns() / self.interval_ns.max(1) > MOST_INTERVALS => {
                "a flow has at most 1,000,000 intervals; make `interval` longer"
            }
            _ => return crate::trial::check_interval(self.interval_ns).map(drop),
        };
        Err(Failure::input(refusal))
    }

    /// About how long each flow runs in all.
    pub(crate) fn running_ns(&self) -> i64 {
        self.repeat.map_or(self.duration_ns, |repeat| {
            (self.duration_ns / repeat.every_ns.max(1)).max(1).saturating_mul(repeat.for_ns)
        })
    }

    /// The shortest round length that keeps a flow to 25,000 intervals.
    pub(super) fn usual_interval_ns(&self) -> i64 {
        let mut lengths = [1, 2, 5, 10, 30, 60, 300, 900].map(|seconds| seconds * SECOND).into_iter();
        lengths.find(|length| self.running_ns() / length <= 25_000).unwrap_or(1800 * SECOND)
    }
}
