//! How a run was set up, as named rows: its settings, and both hosts' facts.

use wirepace_core::host::Facts;
use wirepace_core::results::record::Record;
use wirepace_core::results::result::{EndSetup, FlowResult};
use wirepace_core::show::{self, bps, count};
use wirepace_core::trial::{Limit, Pattern};

use super::rows::Rows;
use crate::store::stored::{Route, Stored};
use crate::text::flow::{clock_source, cpus, ns};
use crate::views::inspection::{device_rows, host_rows, nic_rows};

/// The host that ran the command, or OUT, and the other one.
const ENDS: [&str; 2] = ["near", "far"];
const MOST_VALUES: usize = 8;

/// Each setting, with the distinct values that it took over all flows and trials.
#[derive(Default)]
struct Settings(Vec<(String, Vec<String>)>);

impl Settings {
    fn add(&mut self, name: impl Into<String>, value: Option<impl ToString>) {
        let (name, Some(value)) = (name.into(), value.map(|value| value.to_string())) else { return };
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, values)) if values.contains(&value) => {}
            Some((_, values)) => values.push(value),
            None => self.0.push((name, vec![value])),
        }
    }

    fn add_end(&mut self, role: &str, end: &Option<EndSetup>) {
        let Some(end) = end else { return };
        self.add(format!("{role}'s engine"), Some(format!("{} {}", end.engine, end.mode)));
        self.add(format!("{role}'s interface"), Some(&end.interface));
        self.add(format!("{role}'s CPU"), cpus(end));
        self.add("capture", end.capture);
        self.add("timestamps", end.timestamp);
    }

    fn add_flow(&mut self, flow: &FlowResult) {
        self.add("flows", Some(&flow.name));
        self.add("payload", flow.payload_bytes.map(|bytes| format!("{bytes} B")));
        self.add("reply", flow.reply_bytes.map(|bytes| format!("{bytes} B")));
        self.add("frame", flow.frame_bytes.map(|bytes| format!("{bytes} B")));
        self.add("pattern", flow.pattern.map(pattern));
        self.add("rate asked", flow.sender.requested_wire_bps.map(bps));
        self.add("sub-flows", Some(flow.subflows.len()).filter(|subflows| *subflows > 0));
        self.add_end("sender", &flow.sender.setup);
        self.add_end("receiver", &flow.receiver.setup);
        self.add("clocks", flow.delay_ns.map(|delay| clock_source(delay.basis.clock)));
    }

    fn add_start(&mut self, start: &Record) {
        match start {
            Record::Start { flows, .. } => {
                for spec in flows.iter().map(|flow| &flow.spec) {
                    let limit = match spec.limit {
                        Limit::TimeNs(time) => ns(time),
                        Limit::Count(packets) => show::counted(packets, "packet"),
                    };
                    self.add("length", Some(limit));
                    self.add("DSCP", Some(spec.settings.dscp));
                    self.add("ECN", spec.settings.ecn);
                    self.add("payloads verified", Some(if spec.settings.verify { "yes" } else { "no" }));
                    self.add("wait for a late packet", spec.settings.wait_ns.map(ns));
                }
            }
            Record::TcpStart { spec, .. } => {
                self.add("TCP streams", Some(spec.directions.len()));
                self.add("length", Some(ns(spec.duration_ns)));
                self.add(
                    "window",
                    Some(spec.window_bytes.map_or("auto".into(), |bytes| format!("{} B", count(bytes.into())))),
                );
                self.add("pacing", Some(spec.wire_bps.map_or("none".into(), bps)));
                self.add("sent without copying", Some(if spec.zero_copy { "yes" } else { "no" }));
                self.add("DSCP", Some(spec.dscp));
            }
            _ => {}
        }
    }
}

pub(super) fn pattern(pattern: Pattern) -> String {
    match pattern {
        Pattern::Paced { .. } => "paced".into(),
        Pattern::Max => "flat out".into(),
        Pattern::Poisson { .. } => "Poisson".into(),
        Pattern::Burst { packets, period_ns, .. } => format!("bursts of {packets} every {}", show::ns(period_ns)),
        Pattern::Request | Pattern::Reply => "request and reply".into(),
    }
}

pub fn settings(stored: &Stored) -> Rows {
    let mut settings = Settings::default();
    let document = &stored.document;
    settings.add("command", Some(&document.header.command));
    settings.add("version", Some(&document.header.version));
    for trial in &document.trials {
        trial.flows.iter().for_each(|flow| settings.add_flow(flow));
        trial.streams.iter().for_each(|stream| settings.add("congestion control", stream.congestion.as_ref()));
    }
    for Route { flow, names: [from, to], .. } in &stored.routes {
        settings.add(format!("hosts of {flow}"), Some(format!("from {from} to {to}")));
    }
    stored.starts.values().for_each(|start| settings.add_start(start));
    let listed = |(name, values): (String, Vec<String>)| match values.len().saturating_sub(MOST_VALUES) {
        0 => (name, values.join("; ")),
        more => (name, format!("{}; and {more} more", values[..MOST_VALUES].join("; "))),
    };
    settings.0.into_iter().map(listed).collect()
}

fn facts(Facts { system, nic }: &Facts) -> Rows {
    let names = system.name.iter().map(|name| ("name", name.clone()));
    let rows = names.chain(host_rows(system)).chain([("interface", nic.name.clone())]).chain(nic_rows(nic));
    let slot = nic.pci.first().into_iter().flat_map(device_rows);
    rows.chain(slot).filter(|(_, value)| value != "-").map(|(name, value)| (name.into(), value)).collect()
}

/// Each host's name and facts, as they were first recorded. A soak's host is listed once for each interface.
pub fn hosts(stored: &Stored) -> Vec<(String, Rows)> {
    let trials = || stored.document.trials.iter().map(|trial| &trial.hosts);
    let ends = [trials().find_map(|hosts| hosts.near.as_ref()), trials().find_map(|hosts| hosts.far.as_ref())];
    let ends = ENDS.into_iter().zip(ends).filter_map(|(end, host)| Some((format!("{end} host"), &host?.facts)));
    let of_routes = stored.routes.iter().flat_map(|route| route.names.iter().zip(&route.facts));
    let of_routes = of_routes.filter_map(|(name, found)| {
        let found = found.as_ref()?;
        Some((format!("{name} ({})", found.nic.name), found))
    });
    let mut all: Vec<(String, Rows)> = Vec::new();
    for (name, found) in ends.chain(of_routes) {
        if all.iter().all(|(known, _)| *known != name) {
            all.push((name, facts(found)));
        }
    }
    all
}
