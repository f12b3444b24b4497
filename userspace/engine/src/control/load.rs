//! What the messages about a load carry.

use serde::{Deserialize, Serialize};
use wirepace_core::measure::event::SteppedClock;
use wirepace_core::measure::ledger::{History, SharedDrops};
use wirepace_core::results::interruptions::HostEvidence;
use wirepace_core::results::journal::Unattended;
use wirepace_core::results::outcome::DirectionCounters;
use wirepace_core::results::result::Usage;
use wirepace_core::time::{Mono, SECOND, Stamp};
use wirepace_core::units::LONGEST_DURATION_NS;

/// A sender that has been paused for this long ends its trial.
pub const LONGEST_OUTAGE_NS: i64 = 15 * 60 * SECOND;
/// How long after the end of a load, and of a soak's plan, the coordinator still dials.
const OVERTIME_NS: i64 = 30 * SECOND;
const SOAK_OVERTIME_NS: i64 = 120 * SECOND;

/// A secret by which a listener knows one caller's socket, or an agent one load.
pub type Ticket = [u8; 16];

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Start {
    pub ticket: Ticket,
    pub persistence: Persistence,
}

/// Which breaks in its control connection a load outlives.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Persistence {
    None,
    /// Those that the path causes, under a load of this length.
    Outages {
        load_ns: i64,
    },
    /// All, and the coordinator's death too.
    Unattended(Unattended),
}

impl Persistence {
    pub fn unattended(self) -> Option<Unattended> {
        if let Self::Unattended(terms) = self { Some(terms) } else { None }
    }

    pub fn load_ends(self, started: Mono) -> Mono {
        match self {
            Self::None => started,
            Self::Outages { load_ns } | Self::Unattended(Unattended { duration_ns: load_ns, .. }) => {
                started + load_ns.clamp(0, LONGEST_DURATION_NS)
            }
        }
    }

    /// When the coordinator gives up on a connection that broke at `since`.
    pub fn redials_until(self, since: Mono, load_ends: Mono) -> Mono {
        match self {
            Self::None => since,
            Self::Outages { .. } => load_ends.clamp(since, since + LONGEST_OUTAGE_NS) + OVERTIME_NS,
            Self::Unattended(_) => load_ends.max(since) + SOAK_OVERTIME_NS,
        }
    }

    /// The same for the agent, which outlasts the coordinator.
    pub fn waits_until(self, since: Mono, load_ends: Mono) -> Mono {
        self.redials_until(since, load_ends) + OVERTIME_NS
    }
}

/// How far the coordinator has got in an agent's journal entries.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Position {
    pub read: u64,
    /// Fewer than `read` while the result file's disk is full.
    pub stored: u64,
    /// The coordinator's wall clock.
    pub asked_ns: i64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ClockStep {
    pub whose: SteppedClock,
    pub at: Stamp,
    pub step_ns: i64,
}

/// What a host's counters say of a trial, as its sender and as its receiver.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostTotals {
    pub sending: RoleTotals,
    pub receiving: RoleTotals,
    /// The number of each sent flow that was counted at the port, and its packets that never left.
    pub unsent: Vec<(usize, u64)>,
    pub sender_lost_link: bool,
    /// By the flows' numbers.
    pub histories: Vec<(usize, History)>,
    /// When the last sender finished.
    pub sent_until: Option<Stamp>,
    /// A coordinator stopped a sender before its time.
    pub was_stopped: bool,
    pub inside: HostEvidence,
}

impl HostTotals {
    /// What the two hosts' counters say of the traffic from this one to `receiver`.
    pub fn direction_to(&self, receiver: &Self) -> DirectionCounters {
        let (from, to) = (self.sending, receiver.receiving);
        let hosts = from.drops.hosts.saturating_add(to.drops.hosts);
        let shared = SharedDrops { hosts, ..to.drops };
        DirectionCounters { shared, sender: from.usage, receiver: to.usage, lost_link: self.sender_lost_link }
    }

    pub fn unsent_of(&self, flow: usize) -> Option<u64> {
        self.unsent.iter().find(|(number, _)| *number == flow).map(|(_, packets)| *packets)
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RoleTotals {
    pub usage: Usage,
    pub drops: SharedDrops,
}
