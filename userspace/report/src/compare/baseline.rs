//! A stored run that another is held to, and the check that both are set up alike.

use std::io::Read;

use wirepace_core::experiment::baseline::{self, Noise, Run};
use wirepace_core::judge::Assessment;
use wirepace_core::results::record::{Header, Record};
use wirepace_core::results::result::TrialResult;
use wirepace_core::results::verdict::Verdict;
use wirepace_core::show::{self, bps};
use wirepace_core::trial::{FlowSpec, Limit, Pattern, TcpSpec};
use wirepace_core::{Failure, Result};

use super::rows::{Rows, align};
use super::setup;
use crate::store::stored::Stored;

const RECORD_ANOTHER: &str = "record another baseline with --output";
/// A sender that stalled for a moment has still shown the path at its rate.
const LEAST_OFFERED: f64 = 0.9;

pub struct Baseline {
    stored: Stored,
    noise: Noise,
}

impl Baseline {
    /// `command` is the one that is to be held to it.
    pub fn read(name: String, input: impl Read, command: &str) -> Result<Self> {
        let mut noise = Noise::default();
        let stored = Stored::read(name, input, |record| noise.add(record))?;
        let (document, trials) = (&stored.document, &stored.document.trials);
        // A TCP stream that a host limited still shows what an application gets.
        let is_unfit = |trial: &&TrialResult| match trial.verdict {
            Verdict::Interrupted | Verdict::Failed => true,
            _ => trial.flows.iter().any(|flow| flow.sender.share_offered.is_some_and(|share| share < LEAST_OFFERED)),
        };
        let refusal = if document.header.command != command {
            format!("it is the result of `{}`, and not of `{command}`", document.header.command)
        } else if stored.is_cut || document.error.is_some() || trials.is_empty() {
            "its run did not finish".into()
        } else if stored.starts.is_empty() {
            "what --json prints lacks the intervals that show a run's noise".into()
        } else if let Some(trial) = trials.iter().find(is_unfit) {
            format!("its trial is {}, so it says too little of the path", trial.verdict)
        } else {
            return Ok(Self { stored, noise });
        };
        Err(Failure::input(refusal).hint(RECORD_ANOTHER))
    }

    pub fn header(&self) -> &Header {
        &self.stored.document.header
    }

    /// Fails at the first of the named settings that differs.
    pub fn check(&self, theirs: Rows, ours: Rows) -> Result<()> {
        let Some(row) = align(&[theirs, ours]).into_iter().find(|row| row.values[0] != row.values[1]) else {
            return Ok(());
        };
        let [theirs, ours] = [0, 1].map(|run| row.values[run].as_deref().unwrap_or("none"));
        let message = format!("its set-up differs in the {}: {theirs} there, and {ours} here", row.name);
        Err(Failure::input(message).hint(format!("repeat its set-up, or {RECORD_ANOTHER}")).at(&self.stored.name))
    }

    /// Call it before any load.
    pub fn check_flows(&self, flows: &[FlowSpec]) -> Result<()> {
        let starts = self.stored.starts.values();
        let theirs =
            starts.filter_map(|start| if let Record::Start { flows, .. } = start { Some(flows) } else { None });
        let theirs: Vec<_> = theirs.flatten().map(|flow| &flow.spec).collect();
        self.check(flow_rows(&theirs), flow_rows(&Vec::from_iter(flows)))
    }

    /// Call it before any load.
    pub fn check_tcp(&self, trials: &[TcpSpec]) -> Result<()> {
        let starts = self.stored.starts.values();
        let theirs =
            starts.filter_map(|start| if let Record::TcpStart { spec, .. } = start { Some(spec) } else { None });
        self.check(tcp_rows(&Vec::from_iter(theirs)), tcp_rows(&Vec::from_iter(trials)))
    }

    /// Fails if the hosts chose another set-up than they did for the baseline.
    pub fn assess(&self, run: Run<'_>, others: Option<Assessment>) -> Result<Assessment> {
        let trials = &self.stored.document.trials;
        for (theirs, ours) in trials.iter().zip(run.trials).filter(|(_, ours)| ours.failure().is_none()) {
            self.check(chosen_rows(theirs), chosen_rows(ours))?;
        }
        Ok(baseline::assess(Run { trials, noise: &self.noise }, run, others))
    }
}

fn named(rows: impl IntoIterator<Item = (&'static str, String)>) -> Rows {
    rows.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

fn flow_rows(flows: &[&FlowSpec]) -> Rows {
    let of_flow = |flow: &&FlowSpec| {
        let length = match flow.limit {
            Limit::TimeNs(ns) => show::ns(ns as f64),
            Limit::Count(packets) => show::counted(packets, "packet"),
        };
        let rate = |gap_ns: Option<f64>| gap_ns.map_or("max".into(), |gap_ns| show::pps(1e9 / gap_ns));
        let is_burst = matches!(flow.pattern, Pattern::Burst { .. });
        [
            ("direction", flow.direction.to_string()),
            ("payload", format!("{} B", flow.payload_bytes)),
            ("mix", flow.settings.mix.map_or("none".into(), |mix| mix.to_string())),
            ("pattern", setup::pattern(flow.pattern)),
            ("rate", rate(flow.pattern.mean_gap_ns())),
            ("rate within a burst", rate(flow.pattern.peak_gap_ns().filter(|_| is_burst))),
            ("length", length),
            ("DSCP", flow.settings.dscp.to_string()),
            ("ECN", flow.settings.ecn.map_or("none".into(), |ecn| ecn.to_string())),
            ("check of payloads", if flow.settings.verify { "on" } else { "off" }.into()),
            ("wait for a late packet", flow.settings.wait_ns.map_or("usual".into(), |ns| show::ns(ns as f64))),
        ]
    };
    named([("number of flows", flows.len().to_string())].into_iter().chain(flows.iter().flat_map(of_flow)))
}

fn tcp_rows(trials: &[&TcpSpec]) -> Rows {
    let of_trial = |spec: &&TcpSpec| {
        let mut ways: Vec<_> = spec.directions.iter().map(|direction| direction.name()).collect();
        ways.dedup();
        [
            ("number of streams", spec.directions.len().to_string()),
            ("direction", ways.join(" and ")),
            ("length", show::ns(spec.duration_ns as f64)),
            ("window", spec.window_bytes.map_or("auto".into(), |bytes| format!("{bytes} B"))),
            ("pacing", spec.wire_bps.map_or("none".into(), bps)),
            ("sending", if spec.zero_copy { "without copying" } else { "by copying" }.into()),
            ("DSCP", spec.dscp.to_string()),
        ]
    };
    named([("number of trials", trials.len().to_string())].into_iter().chain(trials.iter().flat_map(of_trial)))
}

/// What is settled only once a trial runs.
fn chosen_rows(trial: &TrialResult) -> Rows {
    let mut rows = Vec::new();
    for flow in &trial.flows {
        rows.extend(flow.sender.setup.as_ref().map(|end| ("sender's engine", end.engine.to_string())));
        rows.extend(flow.receiver.setup.as_ref().map(|end| ("receiver's engine", end.engine.to_string())));
    }
    rows.extend(trial.streams.iter().filter_map(|stream| Some(("congestion control", stream.congestion.clone()?))));
    named(rows)
}
