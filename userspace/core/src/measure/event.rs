//! What happened to a soak's flows, and when.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use super::incident::EventKind;
use super::incident::Incident;
use crate::named::named;
use crate::time::{Stamp, utc_of_ns};

named! {
    /// Which clock stepped, as one host saw it.
    SteppedClock {
        /// Its own wall clock.
        Wall = "wall",
        /// The sender's clock, against its own.
        Sender = "sender",
    }
}

named! {
    /// Where packets were lost, or where the fault behind an outage was.
    Place {
        Sender = "sender",
        /// From the sender to the receiver.
        Path = "path",
        Nic = "nic",
        Receiver = "receiver",
        /// Test packets arrived, but the receiver's answers didn't get back.
        ReturnPath = "return-path",
        /// Nothing started the flow, or the result file lacks the record of it.
        Coordinator = "coordinator",
        /// The evidence doesn't show where.
        Unattributed = "unattributed",
    }
}

impl Place {
    /// As it follows "lost" or "a fault".
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Sender => "at the sender",
            Self::Path => "on the path",
            Self::Nic => "in the receiver's NIC",
            Self::Receiver => "at the receiver",
            Self::ReturnPath => "on the return path",
            Self::Coordinator => "at the coordinator",
            Self::Unattributed => "in an unknown place",
        }
    }
}

/// The place of a trial's events of one kind, from a time on the sender's clock until the next entry for that kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EventPlace {
    pub kind: EventKind,
    pub from_utc_ns: i64,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub flow: String,
    pub kind: EventKind,
    /// When it began at the receiver, on the coordinator's clock.
    pub utc: String,
    /// `utc`, in ns since 1970.
    pub utc_ns: i64,
    /// How far the coordinator's clock was ahead of the sender's.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub clock_offset_ns: i64,
    pub duration_ns: i64,
    /// The packets lost or reordered. An outage in which nothing was sent has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packets: Option<u64>,
    /// Where a loss or an outage was. For one within a trial, that is known only at the trial's end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
    /// How many events this one stands for, once there were too many to list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summarises: Option<u64>,
    /// The delay of the last packet before a loss, or the least delay before a delay step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delay_before_ns: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step_ns: Option<i64>,
    /// The cause of an outage, or whose clock stepped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The error code of an outage's cause, if an error caused it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause_code: Option<String>,
    /// The host that saw a clock step, and the clock. The earliest files have neither.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock: Option<SteppedClock>,
}

pub(crate) fn is_zero(ns: &i64) -> bool {
    *ns == 0
}

impl Event {
    pub fn new(flow: &str, kind: EventKind, utc_ns: i64, duration_ns: i64) -> Self {
        Self {
            flow: flow.into(),
            kind,
            utc: utc_of_ns(utc_ns),
            utc_ns,
            clock_offset_ns: 0,
            duration_ns,
            packets: None,
            place: None,
            summarises: None,
            delay_before_ns: None,
            step_ns: None,
            detail: None,
            cause_code: None,
            host: None,
            clock: None,
        }
    }

    pub fn of_incident(flow: &str, kind: EventKind, incident: &Incident) -> Self {
        Self {
            packets: (kind != EventKind::Outage).then_some(incident.packets),
            delay_before_ns: incident.delay_before_ns,
            ..Self::new(flow, kind, incident.from.0, incident.length_ns())
        }
    }

    /// On the sender's clock.
    pub fn incident(&self) -> Incident {
        let from = Stamp(self.utc_ns.saturating_sub(self.clock_offset_ns));
        let (packets, count) = (self.packets.unwrap_or(0), self.summarises.unwrap_or(1));
        Incident { from, until: from + self.duration_ns, packets, count, delay_before_ns: self.delay_before_ns }
    }

    pub fn clock_step(flow: &str, utc_ns: i64, step_ns: i64, host: &str, clock: SteppedClock) -> Self {
        let detail = match clock {
            SteppedClock::Wall => format!("the wall clock of {host}"),
            SteppedClock::Sender => format!("the sender's clock against that of {host}"),
        };
        Self {
            step_ns: Some(step_ns),
            detail: Some(detail),
            host: Some(host.into()),
            clock: Some(clock),
            ..Self::new(flow, EventKind::ClockStep, utc_ns, 0)
        }
    }

    /// Whether it is an outage in which the flow did not run, and the path is not known to be the reason.
    pub fn is_unmeasured_time(&self) -> bool {
        self.kind == EventKind::Outage && self.detail.is_some() && self.place != Some(Place::Path)
    }

    /// On a clock that is `offset_ns` ahead of the sender's.
    #[must_use]
    pub fn shifted(self, offset_ns: i64) -> Self {
        let utc_ns = self.utc_ns.saturating_add(offset_ns);
        Self { utc: utc_of_ns(utc_ns), utc_ns, clock_offset_ns: offset_ns, ..self }
    }
}
