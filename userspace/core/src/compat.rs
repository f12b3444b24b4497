//! The paths and names of release 0.1.0, for programs that were written against it. Our own code uses none of them.

pub mod bars {
    pub use crate::measure::bars::{Bar, bars};
}

pub mod clock {
    pub use crate::measure::clock::{ClockFit, ClockSource, Exchange, Steering};
}

pub mod distribution {
    pub use crate::measure::distribution::{Distribution, Stats};
}

pub mod drift {
    pub use crate::measure::drift::LowerHull;
}

pub mod event {
    pub use crate::measure::event::{Event, EventKind};
}

pub mod failure {
    pub use crate::findings::{Context, Failure, Result};
}

pub mod frame {
    pub use crate::packet::frame::{
        Addressing, Batch, Encapsulation, FrameTemplate, PREFIX_BYTES, SENT_TTL, VDIF_PREFIX_BYTES, build,
    };
}

pub mod incident {
    pub use crate::measure::incident::{Incident, Incidents, IntervalIncidents as Stretch, MOST_IN_INTERVAL};
}

pub mod ledger {
    pub use crate::measure::ledger::{Lost, OwnDrops, SharedDrops, attribute};
}

pub mod meter {
    pub use crate::measure::meter::{LossObserver as LossWitness, Marks, Meter, Packet, gaps_for};
}

pub mod outcome {
    pub use crate::results::outcome::{
        DirectionOutcome as WayOutcome, Drained, FlowOutcome, LEAST_HOLD_NS, Sent, TrialOutcome,
    };
}

pub mod pacer {
    pub use crate::trial::pacer::{Bursts, Lateness, Pacer};
}

pub mod path_size {
    pub use crate::trial::path_size::SizeSearch;
}

pub mod pauses {
    pub use crate::measure::pauses::{Pauses, Timing};
}

pub mod probe {
    pub use crate::packet::probe::{
        Kind, LARGEST_PAYLOAD, PROBE_BYTES, Probe, SEQUENCE_BITS, SERVER_PORT, extend, matches_pattern, pattern,
    };
}

pub mod record {
    pub use crate::results::document::Document;
    pub use crate::results::record::{FlowStart, Header, Interval, Record, SCHEMA, TraceRow};
    pub use crate::time::{utc, utc_of_ns};
}

pub mod recorder {
    pub use crate::measure::recorder::Recorder;
}

pub mod result {
    pub use crate::results::result::{
        Bars, ClockBasis, Delay, Dscp, EndSetup, FlowResult, PacketSize, PassedOver, QueueCount, ReceiverResult,
        SenderResult, TrialResult, Ttl, Usage, per_second, ratio,
    };
}

pub mod sequence {
    pub use crate::measure::sequence::{Loss, Neighbours, Seen, Sequence};
}

pub mod tally {
    pub use crate::measure::tally::{Block, Counts, Histograms, Tally};
}

pub mod tcp {
    pub use crate::results::tcp::{Info, Sample, Stream, result};
    pub use crate::results::tcp_stream::{StreamResult, TcpInterval, TcpLimit};
    pub use crate::trial::TcpSpec;
}

pub mod vdif {
    pub use crate::packet::vdif::{
        Framer, Header, LEAD_BYTES, MOST_FRAMES_PER_SECOND, SHORT_HEADER_BYTES, USUAL_STATION, VTP_BYTES, Vdif,
        check_clock, is_intact, is_ours, parse_sample_rate, parse_station, station_name,
    };
}

pub mod verdict {
    pub use crate::results::verdict::{Ending, Verdict};
    pub use crate::trial::Thresholds;

    /// How the warning of a stall begins. Its code is `sender-stalled`.
    pub const STALLED: &str = "The sender stalled or fell behind";

    pub fn counting_warnings(counts: &crate::measure::tally::Counts) -> Vec<String> {
        counts.warnings().iter().map(ToString::to_string).collect()
    }

    impl Thresholds {
        /// Each way in which `trial` falls short, as a sentence.
        pub fn unmet(&self, trial: &crate::results::result::TrialResult) -> Vec<String> {
            self.assess(trial).map(|assessment| assessment.unmet).unwrap_or_default()
        }
    }
}

/// Released names in `host`.
pub(crate) mod in_host {
    pub mod bottleneck {
        pub use crate::experiment::bottleneck::{Bottleneck, Confidence, Diagnosis, ceilings, diagnose};
    }
}

/// Released names in `listen`.
pub(crate) mod in_listen {
    pub use crate::listen::{SourceInterval as Harvest, SourceTotals as SourceAccount, StreamPacket as Heard};
    pub use crate::results::result::SourceFacts;
}

/// Released names in `soak::check`.
pub(crate) mod in_soak_check {
    pub use crate::soak::check::CheckResult as Findings;

    pub fn overloads(flows: impl Iterator<Item = (f64, [(String, Option<f64>); 2])>) -> Vec<String> {
        crate::soak::check::overloaded_ports(flows).iter().map(ToString::to_string).collect()
    }
}

/// Released names in `soak::log`.
pub(crate) mod in_soak_log {
    pub use crate::results::record::{Checkpoint, Stint, StintEnd};
}

/// Released names in `soak`.
pub(crate) mod in_soak {
    pub mod plan {
        pub use crate::plan::{LARGEST_PLAN_BYTES, Load, Plan, PlannedFlow, Repeat, Site, Slot};
    }
}

impl crate::listen::Sources {
    /// The released name of `end_interval`.
    pub fn harvest(&mut self, intervals: &mut Vec<crate::listen::SourceInterval>) {
        self.end_interval(intervals);
    }
}
