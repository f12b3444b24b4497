//! Names what limited one flow, from its ledger and both hosts' facts and counters.

mod discarded;

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::discarded::Discarded;
use crate::host::counters::Shaper;
use crate::host::findings::{self, shell_word};
use crate::host::pcie_model::Slot;
use crate::host::{HostRecord, Nic};
use crate::named::named;
use crate::results::result::{EndSetup, FlowResult, ratio};
use crate::show::{self, bps, counted, percent};
use crate::time::MILLISECOND;
use crate::trial::Engine;

/// The model ignores latency, so real cards stop a little short of it.
const NEAR_CEILING: f64 = 0.85;
const FCS_BYTES: u32 = 4;
/// Less loss than this is a hiccup, and no limit.
const SIGNIFICANT_LOSS: f64 = 0.002;
/// Loss like this may be the same at any rate, so what got through tells little of a limit.
pub(crate) const SLIGHT_LOSS: Range<f64> = SIGNIFICANT_LOSS..0.05;
/// A sender that waits for its interface for this share of the time is held back by it.
const HELD_SHARE: f64 = 0.3;
/// A sender that is too slow, or is throttled, stalls more often.
const FEW_STALLS: u64 = 3;
/// A CPU that is busy for this share of the time is full.
const FULL_CPU: f64 = 0.8;
/// A worker can't be short of speed on a CPU that is less busy than this.
const IDLE_CPU: f64 = 0.5;
/// A host's CPU times move in steps of 10 ms.
const SHORTEST_FOR_CPU_NS: i64 = 100 * MILLISECOND;

const PAUSES_SENT: [&str; 5] =
    ["tx_flow_control_xoff", "port.link_xoff_tx", "link_xoff_tx.nic", "tx_pause_ctrl_phy", "tx_pause_frames"];
const PAUSES_RECEIVED: [&str; 5] =
    ["rx_flow_control_xoff", "port.link_xoff_rx", "link_xoff_rx.nic", "rx_pause_ctrl_phy", "rx_pause_frames"];
const PCIE_EVENTS: [&str; 3] =
    ["outbound_pci_buffer_overflow", "outbound_pci_stalled_wr_events", "outbound_pci_stalled_rd_events"];

named! {
    Bottleneck {
        SenderCpu = "sender-cpu",
        ReceiverCpu = "receiver-cpu",
        Pcie = "pcie",
        Nic = "nic",
        Link = "link",
        Path = "path",
        /// A qdisc on the sender's port.
        Shaper = "shaper",
        /// Of the sender or the receiver.
        Firewall = "firewall",
        Unknown = "unknown",
    }
}
named! { Confidence { High = "high", Medium = "medium", Low = "low" } }

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    pub bottleneck: Bottleneck,
    pub confidence: Confidence,
    pub evidence: Vec<String>,
    /// One thing to try.
    pub suggestion: String,
    /// The rate asked for got through, so the limit is higher.
    #[serde(default)]
    pub no_limit_reached: bool,
}

impl Diagnosis {
    /// Files with no `no_limit_reached` key store it as an unknown limit, with high confidence.
    pub fn reached_no_limit(&self) -> bool {
        self.no_limit_reached || (self.bottleneck, self.confidence) == (Bottleneck::Unknown, Confidence::High)
    }
}

fn diagnosis(
    bottleneck: Bottleneck,
    confidence: Confidence,
    evidence: String,
    suggestion: impl Into<String>,
) -> Diagnosis {
    Diagnosis {
        bottleneck,
        confidence,
        evidence: vec![evidence],
        suggestion: suggestion.into(),
        no_limit_reached: false,
    }
}

fn is_significant(lost: u64, flow: &FlowResult) -> bool {
    ratio(lost, flow.sender.packets) > Some(SIGNIFICANT_LOSS)
}

/// The share of the time for which the sender waited for its interface.
fn blocked_share(flow: &FlowResult) -> Option<f64> {
    ratio(flow.sender.blocked_ns?.max(0) as u64, flow.sender.span_ns?.max(0) as u64)
}

/// Whether the greatest part of a flow's loss is `unattributed`, and more than a hiccup.
pub(super) fn is_mostly_unattributed(flow: &FlowResult) -> bool {
    let lost = flow.lost;
    let greatest_known = lost.path.max(lost.nic).max(lost.receiver).max(lost.sender);
    is_significant(lost.unattributed, flow) && lost.unattributed > greatest_known
}

/// How sure it is that `shaper` limited a flow that fell short of the rate asked for. `None` if it didn't.
fn confidence_in_shaper(shaper: &Shaper, flow: &FlowResult) -> Option<Confidence> {
    let drops = u64::from(shaper.drops);
    let has_dropped_most = is_significant(drops.min(flow.lost.total), flow) && 2 * drops >= flow.lost.total;
    let frame_bits = flow.frame_bytes.map(|bytes| f64::from(bytes.saturating_sub(FCS_BYTES)) * 8.0);
    let passed_bps = flow.receiver.packets_per_second.zip(frame_bits).map(|(pps, bits)| pps * bits);
    let is_at_rate = shaper.rate_bps.zip(passed_bps).is_some_and(|(rate, passed)| passed > NEAR_CEILING * rate as f64);
    let has_held = shaper.overlimits > 0;
    if has_dropped_most || has_held && is_at_rate {
        return Some(Confidence::High);
    }
    (has_held && blocked_share(flow) > Some(HELD_SHARE)).then_some(Confidence::Medium)
}

/// One end of the flow.
struct Endpoint<'a> {
    role: &'static str,
    host: &'a HostRecord,
    setup: Option<&'a EndSetup>,
    discarded: u64,
    /// How long the load lasted, or 0 if that was too short for the host's CPU times to tell of.
    load_ns: i64,
    /// What its slot allows this way at this size.
    ceiling_bps: Option<f64>,
}

/// The PCIe ceilings of a flow's sender and receiver.
pub fn ceilings(frame_bytes: u32, [sender, receiver]: [&HostRecord; 2]) -> [Option<f64>; 2] {
    let ceiling = |host: &HostRecord| Slot::of(&host.facts.nic.pci).map(|slot| slot.ceiling(frame_bytes));
    [ceiling(sender).map(|ceiling| ceiling.send_wire_bps), ceiling(receiver).map(|ceiling| ceiling.receive_wire_bps)]
}

impl Endpoint<'_> {
    fn nic(&self) -> &Nic {
        &self.host.facts.nic
    }

    fn cpu(&self) -> Option<usize> {
        self.setup?.cpu
    }

    /// The worker's CPU, and the share of the time for which it was busy.
    fn cpu_load(&self) -> Option<(usize, f64)> {
        let cpu = self.cpu()?;
        Some((cpu, self.host.counters.busy(cpu, self.load_ns)?))
    }

    /// The fix of the first of these findings that the NIC has.
    fn fix(&self, kinds: &[&str]) -> Option<String> {
        let all = findings::of_nic(self.nic());
        let found = kinds.iter().find_map(|kind| all.iter().find(|finding| finding.kind == *kind))?;
        Some(format!("On the {}: {} ({})", self.role, found.fix, found.evidence.trim_end_matches('.')))
    }

    fn by_pcie(&self, rate_bps: f64) -> Option<Diagnosis> {
        let role = self.role;
        let counters = &self.host.counters;
        let level = counters.nic_gauges.iter().find(|(name, level)| name.contains("pci_stalled") && **level >= 30);
        let stalled =
            level.map(|(name, level)| format!("The {role}'s NIC was waiting for PCIe {level}% of the time ({name})."));
        let stalled = stalled.or_else(|| {
            counters.risen(&PCIE_EVENTS).map(|(name, rise)| format!("The {role}'s NIC counted {rise} of {name}."))
        });
        // Well above the ceiling, the model can't be describing this device.
        let at_ceiling = self.ceiling_bps.filter(|ceiling| (NEAR_CEILING..1.1).contains(&(rate_bps / ceiling)));
        let at_ceiling =
            at_ceiling.map(|ceiling| format!("The {role}'s PCIe path carries at most {} at this size.", bps(ceiling)));
        let kinds = ["link-downgraded", "slow-slot", "small-mps", "link-errors", "aspm", "small-mrrs"];
        let suggestion = self
            .fix(&kinds)
            .or_else(|| self.far_node())
            .unwrap_or_else(|| format!("Move the {role}'s card to a faster slot."));
        Some(diagnosis(Bottleneck::Pcie, Confidence::High, stalled.or(at_ceiling)?, suggestion))
    }

    fn far_node(&self) -> Option<String> {
        let cpu = *self.nic().far_cpus(self.cpu()).first()?;
        let near = self.nic().near_cpus.as_ref()?;
        Some(format!(
            "The {}'s worker is on CPU {cpu}, on another NUMA node than its NIC; use --cpus from {}.",
            self.role,
            show::cpus(near)
        ))
    }

    fn by_interrupts(&self, bottleneck: Bottleneck) -> Option<Diagnosis> {
        let evidence = format!(
            "The {}'s CPU {} did little but handle interrupts.",
            self.role,
            self.host.counters.swamped_cpu(self.load_ns)?
        );
        let suggestion = self.far_node().or_else(|| self.fix(&["far-interrupts", "small-mtu"]));
        Some(diagnosis(
            bottleneck,
            Confidence::High,
            evidence,
            suggestion.unwrap_or_else(|| "Spread the load over more queues, with --spread.".into()),
        ))
    }

    /// The diagnosis when the receiver's NIC dropped packets, or asked for pauses.
    fn by_receiving_nic(&self, rate_bps: f64, symptom: String) -> Diagnosis {
        let named = self.by_pcie(rate_bps).or_else(|| self.by_interrupts(Bottleneck::ReceiverCpu));
        let mut found = named.unwrap_or_else(|| match (self.far_node(), self.fix(&["small-ring"])) {
            (Some(far), None) => {
                diagnosis(Bottleneck::Pcie, Confidence::Low, "Its DMA had to cross to another NUMA node.".into(), far)
            }
            _ if self.ceiling_bps.is_none() && !self.nic().pci.is_empty() => {
                let suggestion = self.fix(&["link-downgraded", "slow-slot"]);
                let suggestion =
                    suggestion.unwrap_or_else(|| "Run the receiver as root, so that it can read it.".into());
                diagnosis(Bottleneck::Unknown, Confidence::Low, "Its PCIe ceiling is not known.".into(), suggestion)
            }
            (_, ring) => {
                let confidence = if ring.is_some() { Confidence::Medium } else { Confidence::Low };
                let suggestion = ring.unwrap_or_else(|| {
                    format!("Run `wirepace inspect {}` on the receiver.", shell_word(&self.nic().name))
                });
                diagnosis(Bottleneck::Nic, confidence, "No PCIe link or CPU was seen to be full.".into(), suggestion)
            }
        });
        found.evidence.insert(0, symptom);
        found
    }

    /// At the sender.
    fn by_shaper(&self, flow: &FlowResult) -> Option<Diagnosis> {
        // AF_XDP passes the qdiscs by, so their counters are of other traffic.
        if self.setup.is_some_and(|setup| setup.engine == Engine::Xdp) {
            return None;
        }
        let mut shapers = self.host.counters.shapers.iter();
        let (shaper, confidence) = shapers.find_map(|shaper| Some((shaper, confidence_in_shaper(shaper, flow)?)))?;
        let rate = shaper.rate_bps.map(|rate| format!(" of {}", bps(rate as f64))).unwrap_or_default();
        let evidence = format!(
            "The sender's {} qdisc{rate} held packets back {}, and dropped {}.",
            shaper.kind,
            counted(shaper.overlimits.into(), "time"),
            counted(shaper.drops.into(), "packet")
        );
        let suggestion =
            format!("Raise or remove the sender's shaper: tc -s qdisc show dev {}", shell_word(&self.nic().name));
        Some(diagnosis(Bottleneck::Shaper, confidence, evidence, suggestion))
    }

    /// `symptom` says that this host's stack dropped the packets, and `chain` is one that could have.
    fn by_firewall(&self, symptom: String, chain: Option<&str>) -> Diagnosis {
        let role = self.role;
        let (bottleneck, confidence, evidence) = match chain {
            Some(chain) => {
                (Bottleneck::Firewall, Confidence::High, format!("Its nftables chain `{chain}` can drop them."))
            }
            None => (Bottleneck::Unknown, Confidence::Low, "No nftables chain that can drop them was seen.".into()),
        };
        let suggestion = match chain {
            Some(_) => format!("Look at the {role}'s firewall: sudo nft list ruleset"),
            None => format!("Look at the {role}'s firewall, qdiscs and tc filters."),
        };
        let mut found = diagnosis(bottleneck, confidence, symptom, suggestion);
        found.evidence.push(evidence);
        found
    }

    fn by_receiving_host(&self, flow: &FlowResult) -> Diagnosis {
        if self.discarded <= flow.lost.receiver / 2 {
            return self.by_receiving_worker(flow);
        }
        let packets = counted(self.discarded, "packet");
        let symptom = format!("The receiver discarded {packets} between its port and a socket that had room.");
        self.by_firewall(symptom, self.nic().input_firewall.as_deref())
    }

    /// A full queue makes a sender wait, so one that lost packets without waiting had them refused or discarded.
    fn by_sending_host(&self, flow: &FlowResult, rate_bps: f64) -> Diagnosis {
        let is_by_xdp = self.setup.is_some_and(|setup| setup.engine == Engine::Xdp);
        if is_by_xdp || blocked_share(flow) > Some(HELD_SHARE) {
            return self.by_sender(flow, rate_bps);
        }
        let packets = counted(flow.lost.sender, "packet");
        let symptom = format!("The sender's network stack dropped {packets} on their way to its port.");
        // A firewall refuses a packet at once. One that the kernel took may as well have been dropped by a full qdisc.
        match self.discarded <= flow.lost.sender / 2 {
            true => self.by_firewall(symptom, self.nic().output_firewall.as_deref()),
            false => self.by_pcie(rate_bps).unwrap_or_else(|| self.by_firewall(symptom, None)),
        }
    }

    fn by_receiving_worker(&self, flow: &FlowResult) -> Diagnosis {
        let dropped = format!(
            "The receiving host had {} but its worker didn't take them in time.",
            counted(flow.lost.receiver.saturating_sub(self.discarded), "more packet")
        );
        let sent_pps = flow.sender.span_ns.filter(|ns| *ns > 0).map(|ns| flow.sender.packets as f64 * 1e9 / ns as f64);
        let buffer = self
            .setup
            .and_then(|setup| setup.buffer_packets)
            .zip(sent_pps)
            .map(|(packets, pps)| (packets, packets as f64 * 1e9 / pps));
        let (confidence, detail, suggestion) = match (buffer.filter(|(_, ns)| *ns < 2e6), self.cpu_load()) {
            (Some((packets, ns)), _) => {
                let detail = format!("Its buffer holds {}, or {}.", counted(packets, "packet"), show::ns(ns));
                (
                    Confidence::High,
                    detail,
                    "Give the receiver a larger ring: --ring for AF_XDP, net.core.rmem_max for sockets.".into(),
                )
            }
            (_, Some((cpu, busy @ FULL_CPU..))) => {
                let suggestion = self
                    .far_node()
                    .unwrap_or_else(|| "Give the receiver's worker a core of its own, with --cpus.".into());
                (Confidence::High, format!("Its CPU {cpu} was {} busy.", percent(busy)), suggestion)
            }
            (_, None) => (
                Confidence::Medium,
                "How busy its CPU was is not known.".into(),
                "Repeat this with a longer --time.".into(),
            ),
            _ => (
                Confidence::Medium,
                "Its CPU was not busy throughout, so it was held up at times.".into(),
                "Look for what stops or throttles the receiver's process.".into(),
            ),
        };
        let mut found = diagnosis(Bottleneck::ReceiverCpu, confidence, dropped, suggestion);
        found.evidence.push(detail);
        found
    }

    /// The sender went no faster, and nothing further on is to blame.
    fn by_sender(&self, flow: &FlowResult, rate_bps: f64) -> Diagnosis {
        let held = blocked_share(flow);
        let is_held = held > Some(HELD_SHARE) || is_significant(flow.lost.sender, flow);
        if let Some(found) =
            self.by_pcie(rate_bps).or_else(|| self.by_interrupts(Bottleneck::SenderCpu).filter(|_| is_held))
        {
            return found;
        }
        let held = percent(held.unwrap_or(0.0).min(1.0));
        if is_held {
            let evidence = format!(
                "The sender's queue was full for {held} of the time, and dropped {}.",
                counted(flow.lost.sender, "packet")
            );
            let suggestion = self
                .far_node()
                .unwrap_or_else(|| format!("Run `wirepace inspect {}` on the sender.", shell_word(&self.nic().name)));
            return diagnosis(Bottleneck::Nic, Confidence::Medium, evidence, suggestion);
        }
        self.by_sending_worker(flow, &held)
    }

    /// The sender fell short, and waited for its interface only for the share `held` of the time.
    fn by_sending_worker(&self, flow: &FlowResult, held: &str) -> Diagnosis {
        let is_paced = flow.sender.requested_wire_bps.is_some();
        if let Some(late) = flow.sender.lateness.filter(|late| is_paced && late.stalls <= FEW_STALLS) {
            let symptom = match late.stalls {
                0 => format!("fell behind by up to {} at a time", show::ns(late.max_late_ns as f64)),
                _ => {
                    format!("stalled {}, for {} in all", counted(late.stalls, "time"), show::ns(late.stalled_ns as f64))
                }
            };
            let evidence = format!("The sender {symptom}, which may be chance.");
            return diagnosis(Bottleneck::Unknown, Confidence::Low, evidence, "Repeat this with a longer --time.");
        }
        if let Some((cpu, busy)) = self.cpu_load().filter(|(_, busy)| *busy < IDLE_CPU) {
            let idle = format!("The sender's CPU {cpu} was only {} busy", percent(busy));
            let suggestion = "Look for what stops or throttles the sender's process.";
            let Some(late) = flow.sender.lateness.filter(|late| late.stalls > FEW_STALLS) else {
                let evidence = format!("{idle}, and it waited for its interface only {held} of the time.");
                return diagnosis(Bottleneck::Unknown, Confidence::Low, evidence, suggestion);
            };
            let evidence = format!("{idle}, but its worker was held up {}.", counted(late.stalls, "time"));
            return diagnosis(Bottleneck::SenderCpu, Confidence::Medium, evidence, suggestion);
        }
        let cost = flow
            .sender
            .usage
            .cpu_ns_per_packet
            .map(|ns| format!(", and used {} of CPU for each packet", show::ns(ns)))
            .unwrap_or_default();
        let suggestion = self
            .far_node()
            .or_else(|| self.fix(&["small-mtu"]))
            .unwrap_or_else(|| "Send with more cores (--spread with --cpus), or larger frames.".into());
        diagnosis(
            Bottleneck::SenderCpu,
            Confidence::High,
            format!("The sender waited for its interface only {held} of the time{cost}."),
            suggestion,
        )
    }
}

fn name_limit(flow: &FlowResult, sender: &Endpoint<'_>, receiver: &Endpoint<'_>) -> Option<Diagnosis> {
    let lost = flow.lost;
    let sent_bps = flow.sender.wire_bps?;
    let received_bps = flow.receiver.wire_bps?;
    let line = [sender, receiver]
        .into_iter()
        .filter_map(|end| Some((end, end.nic().line_bps()?)))
        .min_by(|a, b| a.1.total_cmp(&b.1));
    // A port that carries more than its speed has made that up.
    if let Some((end, line_bps)) = line.filter(|(_, line_bps)| (0.98..1.05).contains(&(received_bps / line_bps))) {
        let evidence = format!("The {}'s port runs at {}.", end.role, bps(line_bps));
        return Some(diagnosis(
            Bottleneck::Link,
            Confidence::High,
            evidence,
            "Nothing is wrong; only a faster link would carry more.",
        ));
    }
    let most = [lost.path, lost.nic, lost.receiver, lost.unattributed, lost.sender]
        .into_iter()
        .max()
        .filter(|most| is_significant(*most, flow));
    let pauses_sent = receiver.host.counters.risen(&PAUSES_SENT);
    let kept_up = flow.sender.requested_wire_bps.is_some_and(|asked| sent_bps > 0.99 * asked);
    let has_queued = received_bps < 0.9 * sent_bps;
    if let Some(found) = sender.by_shaper(flow).filter(|_| most.is_some() || has_queued || !kept_up) {
        return Some(found);
    }
    let by_path = |evidence| {
        diagnosis(
            Bottleneck::Path,
            Confidence::High,
            evidence,
            "Run `wirepace burst` for the bottleneck's rate and buffer.",
        )
    };
    Some(if most == Some(lost.path) {
        let mut found = by_path(format!(
            "{} left the sender's port and never reached the receiver's port.",
            counted(lost.path, "packet")
        ));
        if ratio(lost.path, flow.sender.packets).is_some_and(|share| SLIGHT_LOSS.contains(&share)) {
            found.evidence.push("So little loss may be random, and no limit of rate.".into());
            found.confidence = Confidence::Low;
            found.suggestion = "Run `wirepace search` to see whether a lower rate loses too.".into();
        }
        found
    } else if most == Some(lost.nic) {
        receiver.by_receiving_nic(received_bps, format!("The receiver's NIC dropped {}.", counted(lost.nic, "packet")))
    } else if most == Some(lost.receiver) {
        receiver.by_receiving_host(flow)
    } else if most == Some(lost.sender) {
        sender.by_sending_host(flow, received_bps)
    } else if most.is_some() {
        let evidence = format!("The loss of {} may be the path's or a host's.", counted(lost.unattributed, "packet"));
        diagnosis(
            Bottleneck::Unknown,
            Confidence::Low,
            evidence,
            "Repeat this with both ends privileged, while their interfaces carry nothing else.",
        )
    } else if let Some((name, rise)) = pauses_sent.filter(|_| !kept_up) {
        receiver.by_receiving_nic(received_bps, format!("The receiver's NIC asked for pauses: {name} rose by {rise}."))
    } else if let Some((name, rise)) = sender.host.counters.risen(&PAUSES_RECEIVED).filter(|_| !kept_up) {
        let evidence =
            format!("The network paused the sender ({name} rose by {rise}), and the receiver didn't ask it to.");
        diagnosis(
            Bottleneck::Path,
            Confidence::High,
            evidence,
            "Look for a slower or congested port on the first switch.",
        )
    } else if has_queued {
        Diagnosis {
            confidence: Confidence::Medium,
            ..by_path("Packets arrived more slowly than they left, so a queue grew.".into())
        }
    } else if kept_up {
        let evidence = "The rate asked for got through.".into();
        let suggestion = "Ask for more: --rate max, or as much as the path's other users can spare.";
        Diagnosis { no_limit_reached: true, ..diagnosis(Bottleneck::Unknown, Confidence::High, evidence, suggestion) }
    } else {
        sender.by_sender(flow, received_bps)
    })
}

/// `hosts` are the flow's sender and receiver.
pub fn diagnose(flow: &FlowResult, hosts: [&HostRecord; 2], discarded: Discarded) -> Diagnosis {
    let ceilings = flow.frame_bytes.map_or([None; 2], |frame_bytes| ceilings(frame_bytes, hosts));
    let load_ns = flow.sender.span_ns.filter(|ns| *ns >= SHORTEST_FOR_CPU_NS).unwrap_or(0);
    let sender = Endpoint {
        role: "sender",
        host: hosts[0],
        setup: flow.sender.setup.as_ref(),
        discarded: discarded.sender,
        load_ns,
        ceiling_bps: ceilings[0],
    };
    let receiver = Endpoint {
        role: "receiver",
        host: hosts[1],
        setup: flow.receiver.setup.as_ref(),
        discarded: discarded.receiver,
        load_ns,
        ceiling_bps: ceilings[1],
    };
    let Some(mut found) = name_limit(flow, &sender, &receiver) else {
        return diagnosis(
            Bottleneck::Unknown,
            Confidence::Low,
            "Too few packets arrived to give a rate.".into(),
            "Use a longer --time.",
        );
    };
    let [sent, received] = [flow.sender.wire_bps, flow.receiver.wire_bps].map(|rate| bps(rate.unwrap_or_default()));
    let lost = flow.lost;
    found.evidence.insert(0, format!(
        "{sent} was sent and {received} received. Lost: {} at the sender, {} on the path, {} in the receiver's NIC, {} at the receiver, {} unattributed.",
        lost.sender, lost.path, lost.nic, lost.receiver, lost.unattributed
    ));
    if found.bottleneck == Bottleneck::SenderCpu && sender.nic().driver.as_deref() == Some("veth") {
        found.evidence.push("On veth, the sender's CPU does the receiving kernel's work too.".into());
    }
    found
}
