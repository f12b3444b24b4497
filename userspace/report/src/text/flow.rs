//! One flow's set-up and results as text.

use std::net::SocketAddr;

use wirepace_core::measure::clock::ClockSource;
use wirepace_core::measure::distribution::Stats;
use wirepace_core::measure::ecn::EcnCounts;
use wirepace_core::measure::ledger::Lost;
use wirepace_core::measure::peaks::Peaks;
use wirepace_core::results::record::{FlowStart, Interval};
use wirepace_core::results::result::{Delay, EndSetup, FlowResult, Outage, SizeResult, SubflowResult, ratio};
use wirepace_core::show::{self, count, counted, percent};
use wirepace_core::trial::{Limit, Pattern};

use super::many::total;
use super::table::{indented, or_dash, table};
use super::{histogram, inside};

pub fn ns(value: i64) -> String {
    show::ns(value as f64)
}

pub fn plan(start: &FlowStart) -> String {
    let spec = &start.spec;
    let rate = |gap_ns: f64| show::bps(start.wire_bits * 1e9 / gap_ns);
    let pace = match spec.pattern {
        Pattern::Paced { gap_ns } if spec.settings.mix.is_some() => format!("at {}", rate(gap_ns)),
        Pattern::Paced { gap_ns } => format!("at {}, one every {}", rate(gap_ns), show::ns(gap_ns)),
        Pattern::Poisson { gap_ns } => format!("at random times, averaging {}", rate(gap_ns)),
        Pattern::Burst { gap_ns, packets, period_ns } => {
            let within = if gap_ns > 0.0 { format!("at {}", rate(gap_ns)) } else { "back to back".into() };
            format!("in bursts of {packets} {within}, every {}", show::ns(period_ns))
        }
        Pattern::Max => "as fast as possible".into(),
        Pattern::Request | Pattern::Reply => "one at a time, each answered".into(),
    };
    let limit = match spec.limit {
        Limit::TimeNs(time) => format!("for {}", ns(time)),
        Limit::Count(packets) => format!("{} in all", count(packets)),
    };
    let vdif = spec
        .vdif
        .map(|vdif| format!(", with {} of VDIF samples", show::bps(vdif.sample_bps as f64)))
        .unwrap_or_default();
    let subflows = spec.settings.spread.filter(|subflows| *subflows > 1);
    let spread = subflows.map(|subflows| format!(", spread over {subflows} sub-flows")).unwrap_or_default();
    let frames = match spec.settings.mix {
        Some(mix) => format!("frames of the mix {mix}"),
        None => format!("{}-byte frames ({} of payload)", start.frame_bytes, spec.payload_bytes),
    };
    format!("{frames} {pace}, {limit}{vdif}{spread}")
}

/// The CPUs of an end's workers, as a list.
pub fn cpus(end: &EndSetup) -> Option<String> {
    if end.cpus.is_empty() { end.cpu.map(|cpu| cpu.to_string()) } else { Some(show::cpus(&end.cpus)) }
}

/// How many of a spread flow's sub-flows lost packets, and the worst of them.
pub(crate) fn subflows(all: &[SubflowResult]) -> Option<String> {
    let worst = all.iter().max_by_key(|subflow| subflow.lost)?;
    let lossy = all.iter().filter(|subflow| subflow.lost > 0).count();
    if lossy == 0 {
        return Some(format!("{}, none with loss", all.len()));
    }
    let lost = count(worst.lost);
    let sent = count(worst.sent);
    Some(format!("{}, {lossy} with loss; the worst, from port {}, lost {lost} of {sent}", all.len(), worst.local_port))
}

pub(crate) fn outages(all: &[Outage]) -> Option<String> {
    let longest = all.iter().max_by_key(|outage| outage.duration_ns)?;
    let place = longest.place.map(|place| format!(" ({place})")).unwrap_or_default();
    let longest = format!("{}, from {} into the flow{place}", ns(longest.duration_ns), ns(longest.start_ns));
    let total_ns = all.iter().map(|outage| outage.duration_ns).fold(0, i64::saturating_add);
    Some(match all.len() {
        1 => format!("1, of {longest}"),
        several => format!("{several}, of {} in all; the longest was {longest}", ns(total_ns)),
    })
}

/// How packets arrived, unless none had an ECN mark.
pub(crate) fn ecn(counts: EcnCounts) -> Option<String> {
    let EcnCounts { not_ect, ect0, ect1, ce } = counts;
    if not_ect == counts.total() {
        return None;
    }
    let mut parts = vec![format!("{} marked CE ({})", count(ce), percent(ce as f64 / counts.total() as f64))];
    let others = [(ect0, "ECT(0)"), (ect1, "ECT(1)"), (not_ect, "Not-ECT")];
    parts.extend(
        others.iter().filter(|(packets, _)| *packets > 0).map(|(packets, name)| format!("{} {name}", count(*packets))),
    );
    Some(parts.join(", "))
}

pub fn setup(role: &str, end: &EndSetup) -> Vec<String> {
    let mut parts = vec![format!("{} engine, {} mode", end.engine, end.mode)];
    parts.extend(end.capture.map(|capture| format!("{capture} capture")));
    parts.extend(end.timestamp.map(|source| format!("{source} timestamps")));
    parts.push(end.driver.as_ref().map_or(end.interface.clone(), |driver| format!("{} ({driver})", end.interface)));
    parts.extend(end.address.zip(end.port).map(|address| SocketAddr::from(address).to_string()));
    parts.extend(cpus(end).map(|cpus| format!("{} {cpus}", if end.cpus.len() > 1 { "CPUs" } else { "CPU" })));
    let mut lines = vec![format!("{role:<10}{}", parts.join(", "))];
    for group in end.passed_over.chunk_by(|a, b| a.reason == b.reason) {
        let modes: Vec<_> = group.iter().map(|passed| passed.mode.to_string()).collect();
        lines.push(format!("{:10}not {}: {}", "", modes.join(" or "), group[0].reason));
        let remedy = group[0].remedy_worth_trying();
        lines.extend(remedy.map(|remedy| format!("{:14}{remedy}", "")));
    }
    lines
}

fn places(lost: Lost) -> String {
    let places = [
        (lost.path, "on the path"),
        (lost.sender, "at the sender"),
        (lost.nic, "in the receiving NIC"),
        (lost.receiver, "at the receiver"),
        (lost.unattributed, "unattributed"),
    ];
    let places: Vec<_> = places
        .iter()
        .filter(|(packets, _)| *packets > 0)
        .map(|(packets, place)| format!("{} {place}", count(*packets)))
        .collect();
    places.join(", ")
}

/// How many packets the flows lost together, and where.
pub fn total_loss(flows: &[FlowResult]) -> String {
    let mut lost = Lost::default();
    flows.iter().for_each(|flow| lost.add(&flow.lost));
    let share = if let [one] = flows {
        one.loss_ratio
    } else {
        ratio(lost.total, total(flows.iter().map(|flow| flow.sender.packets)))
    };
    if lost.total == 0 {
        "none".into()
    } else {
        format!("{} ({}): {}", count(lost.total), or_dash(share, percent), places(lost))
    }
}

fn loss(flow: &FlowResult) -> String {
    let periods = flow.loss_periods.map(|periods| format!("; {}", counted(periods, "period")));
    let longest = flow.loss_period_length.map(|length| format!(", the longest of {}", count(length.max as u64)));
    let details = [periods, longest].into_iter().flatten().filter(|_| flow.lost.total > 0);
    total_loss(std::slice::from_ref(flow)) + &details.collect::<String>()
}

fn counts(flow: &FlowResult) -> Vec<(&'static str, String)> {
    let at = |bps: Option<f64>| bps.map(|bps| format!(" at {}", show::bps(bps))).unwrap_or_default();
    let some =
        |packets: u64, detail: String| if packets == 0 { "none".into() } else { format!("{}{detail}", count(packets)) };
    let sender = &flow.sender;
    let receiver = &flow.receiver;
    let payload = receiver.payload_bps.map(|bps| format!("{} of payload", show::bps(bps)));
    let rates: Vec<_> = payload.into_iter().chain(receiver.packets_per_second.map(show::pps)).collect();
    let rates = if rates.is_empty() { String::new() } else { format!(" ({})", rates.join(", ")) };
    let extent = flow.reorder_extent_max.map(|most| format!(", by at most {most}")).unwrap_or_default();
    let mut rows = vec![
        ("sent", format!("{}{}", counted(sender.packets, "packet"), at(sender.wire_bps))),
        ("received", format!("{}{}{rates}", counted(receiver.packets, "packet"), at(receiver.wire_bps))),
        ("lost", loss(flow)),
    ];
    let reordering = format!(" ({}){extent}", or_dash(flow.reorder_ratio, percent));
    rows.extend(flow.reordered.map(|packets| ("reordered", some(packets, reordering))));
    // A far end that can't count reordered packets can't rule duplicates out either.
    if flow.reordered.is_some() || flow.duplicates > 0 {
        rows.push(("duplicates", some(flow.duplicates, format!(" ({})", or_dash(flow.duplication_fraction, percent)))));
    }
    rows.extend(inside::host_drops(flow).map(|text| ("host drops", text)));
    rows.extend(flow.outages.as_deref().and_then(outages).map(|text| ("outages", text)));
    let each_way = flow.directions.as_ref().and_then(|ways| ways.forward.lost.zip(ways.reverse.lost));
    rows.extend(
        each_way.map(|(out, back)| ("each way", format!("{} lost forward, {} in reverse", count(out), count(back)))),
    );
    rows.extend(flow.past_deadline.map(|packets| ("too late", some(packets, " past the deadline".into()))));
    rows.extend(flow.corrupt.map(|packets| ("corrupt", some(packets, String::new()))));
    rows.extend(flow.ecn.and_then(ecn).map(|text| ("ECN", text)));
    rows.extend(subflows(&flow.subflows).map(|text| ("sub-flows", text)));
    if let Some(queues) = receiver.queues.as_ref().filter(|queues| queues.iter().any(|queue| queue.queue > 0)) {
        let queues: Vec<_> =
            queues.iter().map(|queue| format!("{} on queue {}", count(queue.packets), queue.queue)).collect();
        rows.push(("queues", queues.join(", ")));
    }
    if let Some((sent, ttl)) =
        flow.ttl.and_then(|ttl| Some((ttl.sent?, ttl))).filter(|(sent, ttl)| *sent != ttl.received_min)
    {
        rows.push(("TTL", format!("sent as {sent}, received as {}", ttl.received_min)));
    }
    if let Some((sending, receiving)) = sender.usage.cpu_ns_per_packet.zip(receiver.usage.cpu_ns_per_packet) {
        rows.push((
            "CPU",
            format!("{} a packet to send, {} to receive, with spinning", show::ns(sending), show::ns(receiving)),
        ));
    }
    rows
}

pub fn clock_source(clock: ClockSource) -> &'static str {
    match clock {
        ClockSource::Shared => "one shared clock",
        ClockSource::External => "clocks synchronised from outside",
        ClockSource::Estimated => "offset estimated from two-way probes",
        ClockSource::Unknown => "unknown, so delay may include an offset between the clocks",
    }
}

pub(crate) fn clock(delay: &Delay) -> String {
    let source = clock_source(delay.basis.clock);
    delay.basis.error_bound.map_or(source.into(), |bound| format!("{source}; delay is right to within ±{}", ns(bound)))
}

pub(crate) fn peaks(Peaks { peaks, spacing_ns }: &Peaks) -> String {
    const MOST_LISTED: usize = 4;
    let mut places: Vec<_> =
        peaks.iter().take(MOST_LISTED).map(|peak| format!("{} ({})", ns(peak.delay_ns), percent(peak.share))).collect();
    places.extend((peaks.len() > MOST_LISTED).then(|| "…".into()));
    let apart = spacing_ns.map(|spacing| format!(", {} apart", ns(spacing))).unwrap_or_default();
    format!("{}{apart}, at {}", peaks.len(), places.join(", "))
}

fn delay_name(flow: &FlowResult) -> &'static str {
    if flow.pattern == Some(Pattern::Request) || flow.reply_bytes.is_some() { "round trip" } else { "one-way delay" }
}

pub fn results(flow: &FlowResult) -> Vec<String> {
    let mut rows = counts(flow);
    rows.extend(flow.jitter_rfc3550_ns.map(|jitter| ("jitter", format!("{} (RFC 3550)", show::ns(jitter)))));
    let pdv_error =
        flow.pdv_error_bound_ns.filter(|bound| *bound > 0).map(|bound| format!(", and PDV to within ±{}", ns(bound)));
    rows.extend(flow.delay_ns.as_ref().map(|delay| ("clock", clock(delay) + &pdv_error.unwrap_or_default())));
    rows.extend(flow.delay_peaks.as_ref().map(|found| ("delay peaks", peaks(found))));
    let mut lines: Vec<_> = rows.into_iter().map(|(name, text)| format!("{name:<12}{text}")).collect();

    let row = |(name, stats): (&str, Option<Stats>)| {
        let stats = stats?;
        let figures = [stats.p50, stats.p99, stats.p999, stats.max].map(ns);
        Some([name.into(), ns(stats.min), show::ns(stats.mean)].into_iter().chain(figures).collect())
    };
    let delay = (delay_name(flow), flow.delay_ns.map(|delay| delay.stats));
    let rows: Vec<_> = [delay, ("IPDV", flow.ipdv_ns), ("PDV", flow.pdv_ns), ("spacing", flow.spacing_ns)]
        .into_iter()
        .chain(
            flow.directions
                .iter()
                .flat_map(|ways| [("IPDV forward", ways.forward.ipdv_ns), ("IPDV reverse", ways.reverse.ipdv_ns)]),
        )
        .filter_map(row)
        .collect();
    if !rows.is_empty() {
        lines.push(String::new());
        lines.extend(table(&["", "min", "mean", "median", "99%", "99.9%", "max"], 1, rows));
    }
    if !flow.sizes.is_empty() {
        lines.push(String::new());
        lines.extend(table(&SIZE_HEADINGS, 0, size_rows(flow)));
    }
    lines
}

pub(crate) const SIZE_HEADINGS: [&str; 6] = ["frame", "sent", "received", "lost", "median delay", "99% delay"];

pub(crate) fn size_rows(flow: &FlowResult) -> Vec<Vec<String>> {
    let row = |size: &SizeResult| {
        vec![
            size.frame_bytes.to_string(),
            count(size.sent),
            count(size.received),
            count(size.lost),
            or_dash(size.delay_ns, |delay| ns(delay.p50)),
            or_dash(size.delay_ns, |delay| ns(delay.p99)),
        ]
    };
    flow.sizes.iter().map(row).collect()
}

pub fn histograms(flow: &FlowResult) -> Vec<String> {
    let all = [
        (delay_name(flow), &flow.histograms.delay_ns),
        ("jitter: the change in delay from one packet to the next (IPDV)", &flow.histograms.ipdv_ns),
        ("spacing of arrivals", &flow.histograms.spacing_ns),
    ];
    let section = |(title, bars): (&str, &Vec<_>)| {
        [String::new(), title.into()].into_iter().chain(indented(histogram::draw(bars)))
    };
    all.into_iter().filter(|(_, bars)| !bars.is_empty()).flat_map(section).collect()
}

/// `None` for other people's sources, each of which is rated over a time of its own.
pub fn total_bps(flows: &[FlowResult]) -> Option<f64> {
    flows.iter().map(|flow| flow.receiver.wire_bps.filter(|_| flow.source.is_none() || flows.len() == 1)).sum()
}

/// One line for each of many flows.
pub fn overview(flows: &[FlowResult]) -> Vec<String> {
    let row = |flow: &FlowResult| {
        let delay = flow.delay_ns.map(|delay| delay.stats);
        vec![
            flow.name.clone(),
            or_dash(flow.receiver.wire_bps, show::bps),
            count(flow.receiver.packets),
            count(flow.lost.total),
            or_dash(delay, |delay| ns(delay.p50)),
            or_dash(delay, |delay| ns(delay.p99)),
        ]
    };
    let mut rows: Vec<_> = flows.iter().map(row).collect();
    let sum = |of: fn(&FlowResult) -> u64| count(flows.iter().map(of).fold(0, u64::saturating_add));
    rows.push(vec![
        "all".into(),
        or_dash(total_bps(flows), show::bps),
        sum(|flow| flow.receiver.packets),
        sum(|flow| flow.lost.total),
    ]);
    table(&["flow", "received", "packets", "lost", "median delay", "99% delay"], 1, rows)
}

/// What the table of many flows leaves out.
pub(super) fn totals(flows: &[FlowResult]) -> Vec<String> {
    let sum = |of: fn(&FlowResult) -> Option<u64>| {
        let packets = flows.iter().filter_map(of).reduce(u64::saturating_add)?;
        Some(if packets == 0 { "none".into() } else { count(packets) })
    };
    let loosest =
        flows.iter().filter_map(|flow| flow.delay_ns).max_by_key(|delay| delay.basis.error_bound.unwrap_or(i64::MAX));
    let rows = [
        ("lost", Some(total_loss(flows))),
        ("reordered", sum(|flow| flow.reordered)),
        ("duplicates", sum(|flow| Some(flow.duplicates))),
        ("too late", sum(|flow| flow.past_deadline)),
        ("corrupt", sum(|flow| flow.corrupt)),
        ("clock", loosest.as_ref().map(clock)),
    ];
    rows.into_iter().filter_map(|(name, text)| Some(format!("{name:<12}{}", text?))).collect()
}

/// A longer name sticks out of its column.
pub(crate) const WIDEST_NAME: usize = 64;

/// What an interval had that most don't.
pub(crate) fn anomalies(interval: &Interval) -> String {
    let counts = [
        (interval.reordered.unwrap_or(0), "reordered"),
        (interval.duplicates, "duplicated"),
        (interval.corrupt.unwrap_or(0), "corrupt"),
        (interval.past_deadline.unwrap_or(0), "past the deadline"),
        (interval.too_late, "too late"),
    ];
    counts
        .iter()
        .filter(|(packets, _)| *packets > 0)
        .map(|(packets, what)| format!("  {} {what}", count(*packets)))
        .collect()
}

pub(crate) fn ends(flow: &FlowStart) -> Vec<String> {
    [setup("sender", &flow.sender), flow.receiver.as_ref().map(|end| setup("receiver", end)).unwrap_or_default()]
        .concat()
}
