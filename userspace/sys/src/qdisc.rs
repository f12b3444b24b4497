//! A port's queueing disciplines, as `tc -s qdisc` shows them.

use std::io;

use netlink_sys::protocols::NETLINK_ROUTE;

use crate::netlink::{self, Attributes};

// From `linux/rtnetlink.h`, `linux/gen_stats.h` and `linux/pkt_sched.h`.
const TCMSG_BYTES: usize = 20;
const TCA_STATS_BASIC: u16 = 1;
const TCA_STATS_QUEUE: u16 = 3;
const TCA_STATS_PKT64: u16 = 8;
const TCA_TBF_PARMS: u16 = 1;
const TCA_TBF_RATE64: u16 = 4;
const TCA_HTB_PARMS: u16 = 1;
const TCA_HTB_CEIL64: u16 = 7;
const TCA_CAKE_BASE_RATE64: u16 = 2;
const TCA_FQ_FLOW_MAX_RATE: u16 = 7;
const TCA_NETEM_RATE: u16 = 6;
const TCA_NETEM_RATE64: u16 = 8;
/// netem's attributes follow its `tc_netem_qopt`.
const NETEM_QOPT_BYTES: usize = 24;
/// The size of a `tc_ratespec`, and where its rate is.
const RATESPEC_BYTES: usize = 12;
const RATE_AT: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Qdisc {
    /// Such as `fq_codel` or `tbf`.
    pub kind: String,
    /// Whether it is set to hold packets back from a port that has room for them.
    pub shapes: bool,
    /// The most that it lets one flow send, in bits of frames without their FCS. For `htb` that is the highest
    /// ceiling of its classes. `None` if it sets no rate, or none that is read here.
    pub rate_bps: Option<f64>,
    /// A parent's include its children's.
    pub counters: Counters,
}

/// Totals since the qdisc was made. The 32-bit ones wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub sent_bytes: u64,
    pub sent_packets: u64,
    pub drops: u32,
    /// How often it held a packet back to keep to its rate.
    pub overlimits: u32,
    /// What waits in it now.
    pub backlog_bytes: u32,
}

/// A qdisc or a class: its `tcmsg`, and then its attributes.
struct Entry(Vec<u8>);

impl Entry {
    fn interface(&self) -> Option<u32> {
        Attributes(&self.0).skip(4).u32()
    }

    /// The number before the colon in `tc`'s handles, which a qdisc shares with its classes.
    fn major(&self) -> Option<u32> {
        Attributes(&self.0).skip(8).u32().map(|handle| handle >> 16)
    }

    fn attribute(&self, kind: u16) -> Attributes<'_> {
        Attributes(&self.0).skip(TCMSG_BYTES).get(kind)
    }

    fn counters(&self) -> Counters {
        let stats = self.attribute(libc::TCA_STATS2);
        let (basic, queue) = (stats.get(TCA_STATS_BASIC), stats.get(TCA_STATS_QUEUE));
        let of_queue = |field: usize| queue.skip(4 * field).u32().unwrap_or(0);
        Counters {
            sent_bytes: basic.u64().unwrap_or(0),
            sent_packets: wide_or_narrow(stats.get(TCA_STATS_PKT64), basic.skip(8)).unwrap_or(0),
            backlog_bytes: of_queue(1),
            drops: of_queue(2),
            overlimits: of_queue(4),
        }
    }
}

/// The kernel adds the 64-bit attribute only for a value that overflows the 32-bit field.
fn wide_or_narrow(wide: Attributes<'_>, narrow: Attributes<'_>) -> Option<u64> {
    wide.u64().or(narrow.u32().map(u64::from))
}

fn entries(message_type: u16, interface: u32) -> io::Result<Vec<Entry>> {
    let mut header = [0; TCMSG_BYTES];
    header[4..8].copy_from_slice(&interface.to_ne_bytes());
    let all = netlink::dump(NETLINK_ROUTE, message_type, &header)?.into_iter().map(Entry);
    // A dump of qdiscs has those of every interface.
    Ok(all.filter(|entry| entry.interface() == Some(interface)).collect())
}

fn highest_ceiling(htb: &Entry, interface: u32) -> io::Result<Option<u64>> {
    let ceiling = |class: &Entry| {
        let options = class.attribute(libc::TCA_OPTIONS);
        wide_or_narrow(options.get(TCA_HTB_CEIL64), options.get(TCA_HTB_PARMS).skip(RATESPEC_BYTES + RATE_AT))
    };
    let classes = entries(libc::RTM_GETTCLASS, interface)?;
    Ok(classes.iter().filter(|class| class.major() == htb.major()).filter_map(ceiling).max())
}

fn describe(entry: &Entry, interface: u32) -> io::Result<Qdisc> {
    let (kind, options) = (entry.attribute(libc::TCA_KIND).text(), entry.attribute(libc::TCA_OPTIONS));
    let bytes_per_second = match kind {
        "tbf" => wide_or_narrow(options.get(TCA_TBF_RATE64), options.get(TCA_TBF_PARMS).skip(RATE_AT)),
        "htb" => highest_ceiling(entry, interface)?,
        "cake" => options.get(TCA_CAKE_BASE_RATE64).u64(),
        "fq" => options.get(TCA_FQ_FLOW_MAX_RATE).u32().filter(|rate| *rate != u32::MAX).map(u64::from),
        "netem" => {
            let options = options.skip(NETEM_QOPT_BYTES);
            wide_or_narrow(options.get(TCA_NETEM_RATE64), options.get(TCA_NETEM_RATE))
        }
        _ => None,
    };
    let rate_bps = bytes_per_second.filter(|rate| *rate > 0).map(|rate| rate as f64 * 8.0);
    let shapes = rate_bps.is_some() || ["netem", "hfsc", "cbs", "taprio"].contains(&kind);
    Ok(Qdisc { kind: kind.into(), shapes, rate_bps, counters: entry.counters() })
}

/// The qdiscs of the interface with this index, with the root first. It needs no privileges.
pub fn of_interface(interface: u32) -> io::Result<Vec<Qdisc>> {
    entries(libc::RTM_GETQDISC, interface)?.iter().map(|entry| describe(entry, interface)).collect()
}

/// The interface's first qdisc that shapes.
pub fn shaper_of(interface: u32) -> Option<Qdisc> {
    of_interface(interface).ok()?.into_iter().find(|qdisc| qdisc.shapes)
}
