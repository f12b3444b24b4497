//! The causes on the path.

use super::evidence::{Evidence, Load, REACHED, Transfer};
use super::finding::{Claim, Finding};
use super::hosts::{is_held_down, was_short_of_cpu};
use super::summary::{Location, Purpose};
use crate::experiment::burst::HOST_DELAY_NS;
use crate::experiment::locate::{self, Path};
use crate::experiment::loss::LossCount;
use crate::show::{bps, bytes, count, counted, ns, percent};

/// In rate = MSS / RTT × C / √p, from Mathis, Semke, Mahdavi and Ott (1997).
const MATHIS_C: f64 = 1.22;
/// With this much loss timeouts set TCP's rate, and the formula no longer bounds it.
const HEAVY_LOSS: f64 = 0.01;
/// A queue that overflows holds more packets than this.
const FEWEST_QUEUED: f64 = 2.0;
/// A smaller bucket than this can't be told from an error in the rate.
const LEAST_BUCKET_NS: f64 = 40e6;
/// Buffers, as shares of the round trip. Under a quarter, each of Reno's losses leaves the link idle for long.
const SHALLOW: f64 = 0.25;
const BLOATED: f64 = 2.0;
/// A shorter wait harms little, whatever the round trip.
const LEAST_BLOAT_NS: f64 = 50e6;
/// Pacing has helped if it raises the rate by this much. It can't give more than the bottleneck's rate.
const PACING_GAIN: f64 = 1.15;
/// TCP takes a segment for lost once three later ones have arrived (RFC 5681).
const DUPLICATE_ACKS: u64 = 3;
const REORDERED: f64 = 0.005;
/// Fewer lost packets than this give no ratio.
const FEWEST_UNPLACED: u64 = 5;

/// What a trial that filled the path shows of its bottleneck.
pub struct Bottleneck<'a> {
    load: &'a Load,
    pub bps: f64,
    /// The delay that stood under the overload. The median leaves out the hosts' stalls.
    queue_ns: f64,
    /// What passed above the rate, as time at that rate.
    held_ns: f64,
    pub is_policer: bool,
}

impl<'a> Bottleneck<'a> {
    pub fn of(evidence: &'a Evidence) -> Option<Self> {
        let (load, bps) = evidence.overload()?;
        let queue_ns = load.flow.pdv_ns?.p50 as f64;
        let per_ns = bps / 1e9 / evidence.common.wire_bits(load.flow.payload_bytes?);
        let held_ns = load.as_burst.held(per_ns) / per_ns;
        let has_bucket = queue_ns < HOST_DELAY_NS && held_ns > LEAST_BUCKET_NS + 8.0 * queue_ns;
        Some(Self { load, bps, queue_ns, held_ns, is_policer: has_bucket || queue_ns * per_ns < FEWEST_QUEUED })
    }

    pub fn is_shallow(&self, evidence: &Evidence) -> bool {
        !self.is_policer && self.queue_ns < SHALLOW * evidence.common.path.round_trip_ns as f64
    }

    /// What it is known to take at once.
    pub fn room_bytes(&self) -> f64 {
        self.bps / 8e9 * self.bucket_ns().unwrap_or(self.queue_ns)
    }

    fn bucket_ns(&self) -> Option<f64> {
        Some(self.held_ns).filter(|held_ns| self.is_policer && *held_ns > LEAST_BUCKET_NS)
    }

    fn bytes_in(&self, time_ns: f64) -> String {
        bytes((self.bps / 8e9 * time_ns).round())
    }

    fn trial_sentence(&self) -> String {
        let (sent, passed, queue) = (bps(self.load.sent_bps), bps(self.bps), ns(self.queue_ns));
        format!("Of {sent} of UDP, {passed} got through, after {queue} in a queue.")
    }
}

/// The finding on a kind of bottleneck, where no trial filled the path.
fn without_bottleneck(evidence: &Evidence) -> Option<Finding> {
    (evidence.carried_bps() >= REACHED * evidence.ceiling_bps()).then_some(Finding::RuledOut)
}

fn pacing_sentence(evidence: &Evidence, before: &Transfer) -> Option<String> {
    let paced = evidence.transfer(Purpose::Paced).filter(|paced| paced.wire_bps > PACING_GAIN * before.wire_bps)?;
    Some(format!("Paced under that rate, TCP went from {} to {}.", bps(before.wire_bps), bps(paced.wire_bps)))
}

pub fn black_hole(evidence: &Evidence, _: &Transfer) -> Option<Finding> {
    let (stalled, path) = (evidence.transfer(Purpose::Transfer)?, &evidence.common.path);
    if !stalled.met_black_hole() {
        return (stalled.wire_bps > 0.0).then_some(Finding::RuledOut);
    }
    let (mtu, mss) = (path.largest_payload + path.encapsulation.ip_overhead(), stalled.spec.segment_bytes());
    let segment_bytes = stalled.stream.segment_bytes?;
    let mut facts = vec![format!("TCP kept to segments of {segment_bytes} bytes, and none arrived.")];
    let clamped = evidence.transfer(Purpose::ClampedMss);
    facts.extend(clamped.map(|clamped| format!("With an MSS of {mss} it got {}.", bps(clamped.wire_bps))));
    Some(Finding::from(Claim {
        location: Location::Path,
        allows_bps: 0.0,
        text: format!("Packets of over {mtu} bytes vanish, and no ICMP message tells the sender."),
        evidence: facts,
        fix: format!(
            "Ask the carrier to pass ICMP \"too big\", or to clamp the MSS to {mss}. Until then, at both hosts: \
             sudo sysctl -w net.ipv4.tcp_mtu_probing=1"
        ),
    }))
}

pub fn policer(evidence: &Evidence, transfer: &Transfer) -> Option<Finding> {
    let Some(found) = Bottleneck::of(evidence) else { return without_bottleneck(evidence) };
    if !found.is_policer {
        return Some(Finding::RuledOut);
    }
    let bucket = found.bucket_ns().map(|bucket_ns| format!(", after a burst of {}", found.bytes_in(bucket_ns)));
    // A paced transfer that is still held down has another limit, and gained by chance.
    let has_filled_it = evidence.transfer(Purpose::Paced).is_some_and(|paced| !is_held_down(evidence, paced));
    let pacing = pacing_sentence(evidence, transfer).filter(|_| has_filled_it);
    Some(Finding::from(Claim {
        location: Location::Path,
        allows_bps: if pacing.is_some() { transfer.wire_bps } else { found.bps },
        text: format!("A policer drops what exceeds {}{}.", bps(found.bps), bucket.unwrap_or_default()),
        evidence: [found.trial_sentence()].into_iter().chain(pacing).collect(),
        fix: format!(
            "Ask the carrier to raise the policer of {}. Until then, pace the sender under it.",
            bps(found.bps)
        ),
    }))
}

pub fn shallow_buffer(evidence: &Evidence, transfer: &Transfer) -> Option<Finding> {
    let Some(found) = Bottleneck::of(evidence) else { return without_bottleneck(evidence) };
    if !found.is_shallow(evidence) || !is_held_down(evidence, transfer) {
        return Some(Finding::RuledOut);
    }
    // Where packets are also lost at random, or a host is slow, two transfers differ by chance.
    let paced = evidence.transfer(Purpose::Paced).filter(|_| !was_short_of_cpu(transfer))?;
    let is_lossy = evidence.loss_trial().is_some_and(|load| load.loss.is_measurable());
    let pacing = pacing_sentence(evidence, transfer).filter(|_| !is_lossy || !is_held_down(evidence, paced));
    let (round_trip_ns, size) = (evidence.common.path.round_trip_ns as f64, found.bytes_in(found.queue_ns));
    let text = format!(
        "The {} bottleneck buffers {size}, which is {} of a round trip of {}.",
        bps(found.bps),
        ns(found.queue_ns),
        ns(round_trip_ns)
    );
    let Some(pacing) = pacing else { return Some(Finding::Remark(format!("{text} Pacing didn't help TCP."))) };
    Some(Finding::from(Claim {
        location: Location::Path,
        allows_bps: transfer.wire_bps,
        text,
        evidence: vec![found.trial_sentence(), pacing],
        fix: format!(
            "Ask the carrier for a buffer of {}. Until then, pace the sender under {}.",
            found.bytes_in(round_trip_ns),
            bps(found.bps)
        ),
    }))
}

pub fn link_full(evidence: &Evidence, transfer: &Transfer) -> Option<Finding> {
    let Some(found) = Bottleneck::of(evidence) else { return without_bottleneck(evidence) };
    if found.is_policer || transfer.wire_bps < REACHED * found.bps {
        return Some(Finding::RuledOut);
    }
    Some(Finding::from(Claim {
        location: Location::Path,
        allows_bps: found.bps,
        text: format!("A link on the path has room for {}, and the transfer fills it.", bps(found.bps)),
        evidence: vec![found.trial_sentence(), format!("TCP got {}.", bps(transfer.wire_bps))],
        fix: format!("If you ordered more, tell the carrier that the path carries {}.", bps(found.bps)),
    }))
}

pub fn bufferbloat(evidence: &Evidence, transfer: &Transfer) -> Option<Finding> {
    let Some(found) = Bottleneck::of(evidence) else { return without_bottleneck(evidence) };
    let round_trip_ns = evidence.common.path.round_trip_ns as f64;
    if found.queue_ns < (BLOATED * round_trip_ns).max(LEAST_BLOAT_NS) {
        return Some(Finding::RuledOut);
    }
    let text = format!(
        "The bottleneck queues {} for {}, on a round trip of {}.",
        found.bytes_in(found.queue_ns),
        ns(found.queue_ns),
        ns(round_trip_ns)
    );
    let added_ns = transfer.trial.loaded_delay.as_ref().map(|delay| delay.round_trip.added_ns as f64);
    let added_ns = added_ns.or(transfer.stream.mean_rtt_ns.map(|loaded_ns| loaded_ns - round_trip_ns))?;
    if added_ns < round_trip_ns.max(LEAST_BLOAT_NS) / 2.0 {
        return Some(Finding::Remark(format!("{text} This transfer didn't fill that buffer.")));
    }
    Some(Finding::from(Claim {
        location: Location::Path,
        allows_bps: found.bps,
        text,
        evidence: vec![format!("The transfer added {} to the round trip.", ns(added_ns))],
        fix: format!(
            "Ask the carrier for fq_codel or a buffer of {}. Until then, pace the sender under {}.",
            found.bytes_in(round_trip_ns.max(LEAST_BLOAT_NS / 5.0)),
            bps(found.bps)
        ),
    }))
}

/// What loss-based TCP gets at this loss.
fn mathis_bps(evidence: &Evidence, loss_ratio: f64) -> f64 {
    let path = &evidence.common.path;
    evidence.common.wire_bits(path.largest_payload) * 1e9 / path.round_trip_ns.max(1) as f64 * MATHIS_C
        / loss_ratio.sqrt()
}

fn mathis_sentence(evidence: &Evidence, loss_ratio: f64) -> String {
    if mathis_bps(evidence, loss_ratio) >= evidence.attainable_bps() {
        return "So much loss can make TCP wait for timeouts, however short the round trip.".into();
    }
    let (round_trip, allowed) = (ns(evidence.common.path.round_trip_ns as f64), bps(mathis_bps(evidence, loss_ratio)));
    format!("Over {round_trip}, that loss allows Reno about {allowed}.")
}

fn could_slow_tcp(evidence: &Evidence, loss_ratio: f64) -> bool {
    loss_ratio >= HEAVY_LOSS || mathis_bps(evidence, loss_ratio) < evidence.attainable_bps()
}

/// The ports that lose significantly more than some others, and those others.
fn members(load: &Load, in_doubt: u64) -> Option<(Vec<Path>, Vec<Path>)> {
    let paths = locate::of_subflows(&load.flow, in_doubt).into_iter().filter(|path| path.is_bad() || path.is_good());
    Some(paths.partition(Path::is_bad)).filter(|(bad, good): &(Vec<_>, Vec<_>)| !bad.is_empty() && !good.is_empty())
}

pub fn bad_member(evidence: &Evidence, transfer: &Transfer) -> Option<Finding> {
    let load = evidence.loss_trial().filter(|load| load.flow.subflows.len() > 1)?;
    let Some((bad, good)) = members(load, load.flow.lost.off_path()) else {
        let remark = "Some source ports lose more than others, but a host may have dropped those packets.";
        let uneven = members(load, 0).map(|_| Finding::Remark(remark.into()));
        return uneven.or((load.flow.lost.total == 0).then_some(Finding::RuledOut));
    };
    let sum = |paths: &[Path], of: fn(&Path) -> u64| paths.iter().map(of).sum::<u64>();
    let tally = |paths: &[Path]| {
        let ports = counted(sum(paths, |path| path.local_ports.len() as u64), "port");
        format!("{ports} lost {} of {}", count(sum(paths, |path| path.lost)), count(sum(paths, |path| path.sent)))
    };
    let loss_ratio = sum(&bad, |path| path.lost) as f64 / sum(&bad, |path| path.sent).max(1) as f64;
    let text =
        format!("Some source ports lose {}, as over one bad member of a LAG or one ECMP path.", percent(loss_ratio));
    if !could_slow_tcp(evidence, loss_ratio) {
        return Some(Finding::Remark(format!("{text} That is too little to slow TCP here.")));
    }
    // The transfer's own port may have taken a good member.
    let met_it = is_held_down(evidence, transfer) && transfer.retransmits() > 0;
    let allowed_bps = mathis_bps(evidence, loss_ratio).max(if met_it { transfer.wire_bps } else { 0.0 });
    Some(Finding::from(Claim {
        location: Location::Path,
        allows_bps: allowed_bps.min(evidence.attainable_bps()),
        text,
        evidence: vec![
            format!("{} packets, and {}.", tally(&bad), tally(&good)),
            mathis_sentence(evidence, loss_ratio),
        ],
        fix: "Find the hop with `wirepace locate`, and ask its operator to check each member's error counters.".into(),
    }))
}

pub fn random_loss(evidence: &Evidence, transfer: &Transfer) -> Option<Finding> {
    let load = evidence.loss_trial().filter(|load| members(load, 0).is_none())?;
    if !load.loss.is_measurable() {
        let most = load.loss.clone().with_more_lost(load.flow.lost.unattributed).interval()[1];
        return (transfer.was_lossless() || !could_slow_tcp(evidence, most)).then_some(Finding::RuledOut);
    }
    let at_rate =
        |load: &Load| format!("{} of {} at {}", count(load.loss.lost), count(load.loss.sent), bps(load.sent_bps));
    let Some(slower) = evidence.load(Purpose::LossAtLowRate) else {
        return Some(Finding::Remark(format!("The path lost {}.", at_rate(load))));
    };
    let counts = format!("Of UDP, it is proven to have lost {}, and {}.", at_rate(load), at_rate(slower));
    if load.loss.exceeds(&slower.loss) && !slower.loss.is_measurable() {
        return Some(Finding::Remark(format!("{counts} Loss that rises with the rate points to congestion.")));
    }
    let loads = if load.loss.exceeds(&slower.loss) { &[slower][..] } else { &[load, slower] };
    let pooled: LossCount = loads.iter().map(|load| &load.loss).sum();
    let in_doubt = loads.iter().map(|load| load.flow.lost.unattributed).sum();
    let (loss_ratio, most_ratio) = (pooled.ratio(), pooled.with_more_lost(in_doubt).ratio());
    let up_to = if most_ratio > 1.1 * loss_ratio { format!(" to {}", percent(most_ratio)) } else { String::new() };
    let text = format!("The path loses {}{up_to} of packets at any rate.", percent(loss_ratio));
    if !(is_held_down(evidence, transfer) && transfer.retransmits() > 0 && could_slow_tcp(evidence, loss_ratio)) {
        return Some(Finding::Remark(format!("{text} That didn't hold this transfer back.")));
    }
    Some(Finding::from(Claim {
        location: Location::Path,
        allows_bps: mathis_bps(evidence, loss_ratio).min(evidence.attainable_bps()).max(transfer.wire_bps),
        text,
        evidence: vec![counts, mathis_sentence(evidence, loss_ratio)],
        fix: "Ask the carrier to look for errors on each link, such as from a bad optic. Until then, try BBR: \
              sudo sysctl -w net.ipv4.tcp_congestion_control=bbr"
            .into(),
    }))
}

pub fn reordering(evidence: &Evidence, transfer: &Transfer) -> Option<Finding> {
    // Each sub-flow has its own sequence, so the loss trial's many ports would hide it.
    let share = |load: &&Load| load.flow.reorder_ratio.unwrap_or(0.0);
    let load = evidence
        .ramp()
        .filter(|load| load.flow.reorder_ratio.is_some())
        .max_by(|a, b| share(a).total_cmp(&share(b)))?;
    let extent = load.flow.reorder_extent_max.unwrap_or(0);
    if share(&load) < REORDERED || extent < DUPLICATE_ACKS {
        return Some(Finding::RuledOut);
    }
    let text = format!("The path reorders {} of packets, by up to {extent} places.", percent(share(&load)));
    let is_lossless = evidence.loss_trial().is_some_and(|load| !load.loss.is_measurable());
    if !(is_held_down(evidence, transfer) && transfer.retransmits() > 0 && is_lossless) || was_short_of_cpu(transfer) {
        return Some(Finding::Remark(format!("{text} That wasn't shown to hold this transfer back.")));
    }
    Some(Finding::from(Claim {
        location: Location::Path,
        allows_bps: transfer.wire_bps,
        text,
        evidence: vec![format!(
            "TCP sent {} again, though UDP met no loss to speak of.",
            counted(transfer.retransmits(), "segment")
        )],
        fix: "Ask the carrier to balance its parallel links by flow, and not by packet.".into(),
    }))
}

/// The signs of a black hole, where no probes have found the path's MTU.
pub fn size_in_doubt(evidence: &Evidence) -> Option<String> {
    let stalled =
        evidence.transfer(Purpose::Transfer).filter(|transfer| !evidence.has_far_agent && transfer.wire_bps == 0.0)?;
    let segment_bytes = stalled.stream.segment_bytes?;
    let arrived = evidence.loads.iter().filter(|load| load.flow.receiver.packets > 0);
    let payload_bytes =
        arrived.filter_map(|load| load.flow.payload_bytes).max().filter(|bytes| *bytes < segment_bytes)?;
    Some(format!(
        "No TCP segment of {segment_bytes} bytes arrived, though UDP of {payload_bytes} bytes did. Look for a hop with a \
         smaller MTU that sends no ICMP."
    ))
}

/// Loss at a low rate that no count shows to be the path's or a host's.
pub fn unplaced_loss(evidence: &Evidence) -> Option<String> {
    let load = evidence.loss_trial().filter(|load| !load.loss.is_measurable())?;
    let (lost, sent) = (load.flow.lost.unattributed, load.flow.sender.packets);
    let loss_ratio = lost as f64 / sent.max(1) as f64;
    (lost >= FEWEST_UNPLACED && could_slow_tcp(evidence, loss_ratio)).then(|| {
        let count = format!("{} of {} at {}", count(lost), counted(sent, "UDP packet"), bps(load.sent_bps));
        format!("{count} were lost, by the path or by a host. {}", mathis_sentence(evidence, loss_ratio))
    })
}

/// Why the path's rate is unknown, if the ramp ended short of both the ceiling and a bottleneck.
pub fn doubts(evidence: &Evidence) -> Option<String> {
    let last = evidence.ramp().next_back().filter(|last| !last.was_carried() && last.bottleneck_bps.is_none())?;
    let (asked, lost) = (bps(last.asked_bps), last.flow.lost);
    Some(if last.sent_bps < REACHED * last.asked_bps {
        format!("The sender could not offer {asked} of UDP, so the path's rate is unknown.")
    } else if lost.off_path() > lost.path {
        let share = percent(lost.total as f64 / last.flow.sender.packets.max(1) as f64);
        format!("At {asked}, {share} of UDP was lost. A host may have dropped it, so the path's rate is unknown.")
    } else {
        format!("Of {asked} of UDP, {} got through, at no steady rate.", bps(last.delivered_bps))
    })
}
