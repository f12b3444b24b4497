//! The causes at a host.

use super::evidence::{Evidence, MOST_BUFFER_OVER_WINDOW, REACHED, Role, Transfer};
use super::finding::{Claim, Finding};
use super::summary::Purpose;
use crate::host::findings::shell_word;
use crate::host::pcie_model::Slot;
use crate::results::tcp_stream::TcpLimit;
use crate::results::verdict::Verdict;
use crate::show::{bps, bytes, count, counted, ns, percent};

/// A process that its quota stops for less of the time than this loses little by it.
const THROTTLED: f64 = 0.1;
/// Fewer packets than this may have been dropped by chance.
const FEWEST_DISCARDED: u64 = 5;
/// The model of a slot is an upper bound, which a card falls short of.
const NEAR_SLOTS_CEILING: f64 = 0.7;

/// Whether the transfer stayed well under every rate that it could not have passed anyway.
pub fn is_held_down(evidence: &Evidence, transfer: &Transfer) -> bool {
    transfer.wire_bps < REACHED * evidence.attainable_bps()
}

/// A finding against a cause that either host could have. Without the far host's figures, only a fast transfer gives it.
fn ruled_out_at_both(evidence: &Evidence, transfer: &Transfer) -> Option<Finding> {
    (evidence.has_far_agent || !is_held_down(evidence, transfer)).then_some(Finding::RuledOut)
}

/// The receiver's largest buffer, if the slow transfer came near it and the faster one kept more than that in flight.
fn small_receive_buffer(slow: &Transfer, fast: &Transfer, round_trip_ns: f64) -> Option<(Role, u64)> {
    let limit_bytes = slow.stream.receive_buffer_limit_bytes?;
    let most_bytes =
        fast.bytes_in_flight(round_trip_ns).min(MOST_BUFFER_OVER_WINDOW * slow.bytes_in_flight(round_trip_ns));
    (limit_bytes as f64 <= most_bytes).then_some((Role::Receiver, limit_bytes))
}

pub fn buffer_limit(evidence: &Evidence, _: &Transfer) -> Option<Finding> {
    let before = evidence.flowing().filter(|transfer| !transfer.met_black_hole())?;
    if !evidence.is_slow(before) || before.stream.time_shares.is_some() && before.tight_buffer().is_none() {
        return Some(Finding::RuledOut);
    }
    let after = evidence.widened()?;
    if !after.gains_on(before) {
        return Some(Finding::RuledOut);
    }
    let remedy = match after.spec.window_bytes.filter(|_| after.purpose == Purpose::LargerBuffers) {
        Some(window) => format!("the sockets' buffers set to {}", bytes(window.into())),
        None => counted(after.spec.directions.len() as u64, "stream"),
    };
    let gain = format!("With {remedy}, TCP went from {} to {}.", bps(before.wire_bps), bps(after.wire_bps));
    let round_trip_ns = evidence.common.path.round_trip_ns as f64;
    let Some((role, limit_bytes)) =
        before.tight_buffer().or_else(|| small_receive_buffer(before, after, round_trip_ns))
    else {
        return Some(Finding::Remark(format!("{gain} Nothing shows which host's buffer was too small.")));
    };
    let location = role.location(evidence.common.direction);
    let (limit, sysctl, usual_bytes) = match role {
        Role::Sender => ("send buffer stops at", "tcp_wmem", 16_384),
        Role::Receiver if before.stream.receive_buffer_limit_bytes.is_none() => {
            ("receive window stops at about", "tcp_rmem", 131_072)
        }
        Role::Receiver => ("receive buffer stops at", "tcp_rmem", 131_072),
    };
    let wanted_bps = evidence.carried_bps().min(evidence.attainable_bps());
    // The kernel takes about half of a buffer for its overhead.
    let wanted_bytes = ((2.0 * evidence.window_for(wanted_bps)) as u64).max(2 * limit_bytes).next_power_of_two();
    Some(Finding::from(Claim {
        location,
        allows_bps: before.wire_bps,
        text: format!(
            "The {location} host's TCP {limit} {}, and {} over {} needs {} in flight.",
            bytes(limit_bytes as f64),
            bps(wanted_bps),
            ns(round_trip_ns),
            bytes(wanted_bps / 8e9 * round_trip_ns)
        ),
        evidence: vec![gain],
        fix: format!("sudo sysctl -w net.ipv4.{sysctl}='4096 {usual_bytes} {}'", wanted_bytes.min(1 << 30)),
    }))
}

/// The end that its quota stopped longest, and for what share of the time.
fn most_throttled(transfer: &Transfer) -> Option<(Role, f64)> {
    let shares = [transfer.stream.sender_throttled_share, transfer.stream.receiver_throttled_share];
    let ends = Role::BOTH.into_iter().zip(shares).filter_map(|(role, share)| Some((role, share?)));
    ends.max_by(|a, b| a.1.total_cmp(&b.1))
}

/// Whether an end lacked CPU time, so that the transfer's rate says little of the path.
pub fn was_short_of_cpu(transfer: &Transfer) -> bool {
    is_cpu(transfer.stream.limited_by) || most_throttled(transfer).is_some_and(|(_, share)| share > THROTTLED)
}

fn is_cpu(limit: TcpLimit) -> bool {
    matches!(limit, TcpLimit::SenderCpu | TcpLimit::ReceiverCpu | TcpLimit::SharedCpu | TcpLimit::HostPaused)
}

pub fn cpu_quota(evidence: &Evidence, transfer: &Transfer) -> Option<Finding> {
    let (role, share) = most_throttled(transfer)?;
    if share <= THROTTLED || !is_held_down(evidence, transfer) {
        return ruled_out_at_both(evidence, transfer);
    }
    let location = role.location(evidence.common.direction);
    Some(Finding::from(Claim {
        location,
        allows_bps: transfer.wire_bps,
        text: format!("A CPU quota keeps stopping the {location} host's end of the transfer."),
        evidence: vec![format!(
            "Its control group was throttled for {} of the time, summed over its CPUs.",
            percent(share)
        )],
        fix: "Raise the container's CPU limit, or for a service: sudo systemctl set-property UNIT CPUQuota=".into(),
    }))
}

pub fn busy_cpu(evidence: &Evidence, transfer: &Transfer) -> Option<Finding> {
    if most_throttled(transfer).is_some_and(|(_, share)| share > THROTTLED) {
        return None;
    }
    if !is_cpu(transfer.stream.limited_by) || !is_held_down(evidence, transfer) {
        return ruled_out_at_both(evidence, transfer);
    }
    let role = if transfer.trial.verdict == Verdict::SenderLimited { Role::Sender } else { Role::Receiver };
    let location = role.location(evidence.common.direction);
    let fix = match transfer.stream.limited_by {
        TcpLimit::SenderCpu | TcpLimit::ReceiverCpu => "Use several streams, so that several cores share the work.",
        TcpLimit::HostPaused => "Find what stops the host: its hypervisor, swapping, or a suspended process.",
        _ => "Give the transfer a core that nothing else uses: taskset -c CPU COMMAND",
    };
    Some(Finding::from(Claim {
        location,
        allows_bps: transfer.wire_bps,
        text: format!("The {location} host has too little CPU time for more than {}.", bps(transfer.wire_bps)),
        evidence: vec![transfer.stream.reason.clone()],
        fix: fix.into(),
    }))
}

pub fn shaper(evidence: &Evidence, transfer: &Transfer) -> Option<Finding> {
    let host = Role::Sender.host(evidence.common.direction, &transfer.trial)?;
    let Some((shaper, rate_bps)) = evidence.shaper() else {
        // One whose rate can't be read may still have been the limit.
        return host.counters.shapers.iter().all(|shaper| shaper.overlimits == 0).then_some(Finding::RuledOut);
    };
    let (location, port) = (Role::Sender.location(evidence.common.direction), &host.facts.nic.name);
    let mut facts = vec![format!(
        "It held packets back {}, and TCP got {}.",
        counted(shaper.overlimits.into(), "time"),
        bps(transfer.wire_bps)
    )];
    if REACHED * evidence.carried_bps() > rate_bps {
        facts.push(format!("UDP over AF_XDP, which passes it by, got {}.", bps(evidence.carried_bps())));
    }
    Some(Finding::from(Claim {
        location,
        allows_bps: rate_bps,
        text: format!("A {} qdisc on the {location} host's {port} shapes to {}.", shaper.kind, bps(rate_bps)),
        evidence: facts,
        fix: format!("Raise its rate, or remove it: sudo tc qdisc del dev {} root", shell_word(port)),
    }))
}

pub fn firewall(evidence: &Evidence, transfer: &Transfer) -> Option<Finding> {
    let (load, direction) = (evidence.loss_trial()?, evidence.common.direction);
    let dropping = |role: Role| {
        let host = role.host(direction, &load.trial)?;
        let has_qdisc_dropped = host.counters.shapers.iter().any(|shaper| shaper.drops > 0);
        let (chain, packets) = match role {
            Role::Sender if has_qdisc_dropped => return None,
            Role::Sender => (&host.facts.nic.output_firewall, load.flow.lost.sender),
            Role::Receiver => (&host.facts.nic.input_firewall, load.discarded.receiver),
        };
        Some((role, chain.as_ref()?, packets)).filter(|_| packets >= FEWEST_DISCARDED)
    };
    let Some((role, chain, packets)) = Role::BOTH.into_iter().find_map(dropping) else {
        // A rule for TCP alone would show only as retransmits.
        return transfer.was_lossless().then_some(Finding::RuledOut);
    };
    let (location, sent) = (role.location(direction), load.flow.sender.packets);
    let share = percent(packets as f64 / sent.max(1) as f64);
    if !is_held_down(evidence, transfer) {
        return Some(Finding::Remark(format!("The {location} host drops {share} of UDP, which didn't slow TCP.")));
    }
    Some(Finding::from(Claim {
        location,
        allows_bps: transfer.wire_bps,
        text: format!("The {location} host's firewall drops {share} of the packets at {}.", bps(load.sent_bps)),
        evidence: vec![
            format!("{} of {} vanished between its port and its socket.", count(packets), counted(sent, "packet")),
            format!("Its nftables chain `{chain}` can drop them."),
        ],
        fix: format!("Let the transfer through the chain `{chain}`; see: sudo nft list ruleset"),
    }))
}

pub fn narrow_slot(evidence: &Evidence, transfer: &Transfer) -> Option<Finding> {
    let (direction, path) = (evidence.common.direction, &evidence.common.path);
    let frame_bytes = path.encapsulation.frame_bytes(path.largest_payload);
    let of_end = |role: Role| {
        let nic = &role.host(direction, &transfer.trial)?.facts.nic;
        let ceiling = Slot::of(&nic.pci)?.ceiling(frame_bytes);
        Some((role, nic, if role == Role::Sender { ceiling.send_wire_bps } else { ceiling.receive_wire_bps }))
    };
    let ends: Vec<_> = Role::BOTH.into_iter().filter_map(of_end).collect();
    let (role, nic, slot_bps) = *ends.iter().min_by(|a, b| a.2.total_cmp(&b.2))?;
    let is_at_ceiling = (NEAR_SLOTS_CEILING..1.0 / REACHED).contains(&(transfer.wire_bps / slot_bps));
    if !(is_at_ceiling && slot_bps < evidence.attainable_bps() && is_held_down(evidence, transfer)) {
        return (ends.len() == Role::BOTH.len()).then_some(Finding::RuledOut);
    }
    let location = role.location(direction);
    Some(Finding::from(Claim {
        location,
        allows_bps: transfer.wire_bps,
        text: format!("The PCIe slot of the {location} host's {} carries at most {}.", nic.name, bps(slot_bps)),
        evidence: vec![format!("TCP got {} of that.", percent(transfer.wire_bps / slot_bps))],
        fix: format!(
            "Reseat the card or move it to a wider slot; see: sudo wirepace inspect {}",
            shell_word(&nic.name)
        ),
    }))
}
