//! What the reader of a result must know about its figures.

use super::catalog::{against, catalog, in_packets, ns, size};
use crate::show::{Unit, bps, count, counted};

catalog! {
    /// Something that qualifies a trial's figures.
    Warning {
        // The sender.
        /// The sender lost time that it did not make up.
        SenderStalled { stalls: u64, stalled_ns: i64, max_late_ns: i64 } = "sender-stalled" => (
            "The sender stalled or fell behind {}, by {} in all and {} at most; that time was not made up.",
            counted(stalls, "time"), ns(stalled_ns), ns(max_late_ns));
        /// The next hop, or its Ethernet address, changed during the trial.
        NextHopChanged { next_hop: String, mac: String } = "next-hop-changed" => (
            "The next hop became {next_hop}, at {mac}, during the trial, and the flow followed it.");
        /// The route moved to another interface during the trial. Only the kernel engine follows that.
        RouteMoved { interface: String, moved_to: String, is_followed: bool } = "route-moved" => (
            "The route moved from {interface} to {moved_to} during the trial{}.",
            if is_followed { "" } else { ", which AF_XDP can't follow" });
        /// Packets were lost before the flow followed a new route, so they are `unattributed`.
        LostAtRouteChange { packets: u64 } = "lost-at-route-change" => (
            "{} went missing when the route or its MTU changed, so may not be the path's loss.",
            in_packets(packets));
        /// A rule routes by firewall mark, and no count showed which route the firewall chooses.
        RouteByMark { interface: String } = "route-by-mark" => (
            "A routing rule here depends on firewall marks, and it is not known which the test's packets get. A \
             socket's may take another route than the one by {interface}, which AF_XDP takes if it is asked for.");
        /// A NAT gave the receiver a new address or port during the trial.
        NatRebinding {} = "nat-rebinding" => (
            "A NAT gave the receiver a new address or port during the trial, and the flow followed it.");
        /// AF_XDP passes by a shaper or a firewall of the host, which applications meet.
        ShaperBypassed { interface: String, qdisc: String, rate_bps: Option<f64> } = "host-rules-bypassed" => (
            "AF_XDP sends past the {qdisc} shaper{} on {interface}, which applications meet; --engine kernel meets it too.",
            rate_bps.map(|rate| format!(" of {}", bps(rate))).unwrap_or_default());
        FirewallBypassed { interface: String, sending: bool, table: String, chain: String } = "host-rules-bypassed" => (
            "AF_XDP {} past the host's firewall (chain {chain} of table {table}) on {interface}, which applications \
             meet; --engine kernel meets it too.", if sending { "sends" } else { "receives" });
        /// A router began to refuse the flow's packets as too big.
        PathMtuShrank { router: String, mtu: Option<u32> } = "path-mtu-shrank" => (
            "The path's MTU shrank{} during the trial, and {router} refused the packets as too big. Loss from then on \
             is not counted as the path's.", mtu.map(|mtu| format!(" to {mtu}")).unwrap_or_default());
        /// Sending paused after 8 s without an answer.
        SendingPaused { paused_ns: i64 } = "sending-paused" => (
            "The path stopped answering, so sending was paused for {}. If the path was down, that counts as loss.",
            ns(paused_ns));
        /// The sender's own catching up may have caused some of the loss.
        CatchUpLoss { packets: u64 } = "catch-up-loss" => (
            "The loss of {} came while the sender ran over its rate to make up a pause, so it may not be the path's.",
            in_packets(packets));
        /// Some bursts left more slowly than asked.
        SlowBursts { slow: u64, bursts: u64 } = "slow-bursts" => (
            "The sender took over a tenth longer than asked for {} of {}.", count(slow), counted(bursts, "burst"));
        /// A CPU-bound sender used large batches, whose packets share a send time.
        LargeBatches { packets: u64 } = "large-batches" => (
            "The sender's CPU was nearly full, so it sent {} in large batches. Their wait within a batch is part of \
             their delay, and is not the path's.", counted(packets, "packet"));
        /// Packets waited in the sender's driver.
        DriverHeldPackets { held_ns: i64 } = "driver-held-packets" => (
            "The sender's driver left packets waiting for {}, which is part of their delay.", ns(held_ns));
        /// Frames stood in the sender's own transmit queue.
        TransmitBacklog { backlog_ns: i64 } = "transmit-backlog" => (
            "A backlog of up to {} stood in the sender's own transmit queue; that part of the delay is not the path's.",
            ns(backlog_ns));
        /// The user chose a mode in which the driver has a known fault.
        ChainedPassFault { driver: String, interface: String } = "driver-fault" => (
            "This kernel's {driver} is not known to be mended: while zero-copy is in use, other jumbo frames that \
             arrive on {interface} can be damaged, or crash the host.");
        WakeUpFault { driver: String, interface: String } = "driver-fault" => (
            "With this many CPUs, {driver} wakes the wrong queue: if the receiver falls behind, a queue of \
             {interface} can stand still for 2 s.");
        UnmendedDriver { driver: String, fault: String } = "driver-fault" => (
            "This kernel's {driver} is not known to be mended: it {fault}.");
        /// The flows ask for more than a port's speed.
        RateOverLinkSpeed { interface: String, asked_bps: f64, speed_bps: f64 } = "port-overloaded" => (
            "{}; the excess queues in the sender and adds to delay.",
            against(Unit::Bps, asked_bps, &format!(" was asked of {interface}, which runs at "), speed_bps));
        PlanOverloadsPort { interface: String, sending: bool, asked_bps: f64, speed_bps: f64 } = "port-overloaded" => (
            "{interface} is to {} {}",
            if sending { "send" } else { "receive" },
            against(Unit::Bps, asked_bps, ", which exceeds its speed of ", speed_bps));

        // Counts and the path.
        /// The receiver gave no final counts.
        PartialCounts {} = "partial-counts" => ("The figures cover only the packets that the receiver had reported on.");
        /// A host may have caused some of the loss.
        SharedDrops { packets: u64 } = "shared-drops" => (
            "Drop counters that all of a host's traffic shares rose, and could explain {}.", counted(packets, "lost packet"));
        /// The sending host discarded packets after its kernel had taken them.
        SenderDiscarded { packets: u64 } = "sender-discarded" => (
            "The sending host discarded {} before its port; look at its firewall and its queueing discipline.",
            in_packets(packets));
        /// The receiving host discarded packets that had reached its port.
        ReceiverDiscarded { packets: u64 } = "receiver-discarded" => (
            "The receiving host discarded {} between its port and the socket; look at its firewall and its tc filters.",
            in_packets(packets));
        /// Packets were lost while the receiving port's link was down.
        LostAtDeadPort { packets: u64 } = "lost-at-dead-port" => (
            "The loss of {} came while the receiving host's own link was down.", in_packets(packets));
        /// A host's own link went down or came up, and may have caused some of the loss.
        LostNearLinkChange { packets: u64 } = "lost-near-link-change" => (
            "A host's own link went down, which could explain {}.", counted(packets, "lost packet"));
        /// Another XDP program could have dropped packets before they were counted.
        OtherXdpProgram { packets: u64 } = "other-xdp-program" => (
            "Another XDP program is attached to the receiving port, and could explain {}.",
            counted(packets, "lost packet"));
        /// The flow was not counted at both ports, so no loss is proven to be the path's.
        PathUnproven { packets: u64, uncounted_at: String } = "path-unproven" => (
            "The flow was not counted at {}, so the loss of {} may be the path's or a host's firewall's.",
            if uncounted_at == "both" { "either port".into() } else { format!("the {uncounted_at}'s port") },
            in_packets(packets));
        SourceUncounted { packets: u64 } = "path-unproven" => (
            "The source's port was not counted, so the loss of {} may be the path's or the source's.",
            in_packets(packets));
        /// A hop rewrote the DSCP.
        DscpChanged { sent: u8, received: Vec<u8> } = "dscp-changed" => (
            "DSCP changed on the way: sent as {sent}, received as {}.",
            received.iter().map(u8::to_string).collect::<Vec<_>>().join(" and "));
        /// A hop cleared the ECN field.
        EcnCleared { packets: u64, received: u64 } = "ecn-cleared" => (
            "The path cleared the ECN field of {} of {} received, so it can't tell their sender of congestion.",
            count(packets), counted(received, "packet"));
        /// A hop rewrote the ECN field, other than to clear it or to mark congestion in a packet that allows that.
        EcnChanged { sent: String, packets: u64 } = "ecn-changed" => (
            "The path rewrote the ECN field of {} sent as {sent}.", counted(packets, "packet"));
        /// Packets took routes of different lengths.
        TtlVaried { min_ttl: u8, max_ttl: u8 } = "ttl-varied" => (
            "Packets arrived with TTLs from {min_ttl} to {max_ttl}, so they took more than one route.");
        /// Packets came after they were booked as lost.
        TooLate { packets: u64, booked_early: u64 } = "too-late" => (
            "{} came after being booked as lost; {}.", in_packets(packets), match booked_early {
                0 => "a longer --wait would count them as received",
                _ => "so many were missing at once that some were given up before the wait was over",
            });
        /// Packets had the flow's token but were not as sent.
        ImplausiblePackets { packets: u64 } = "implausible-packets" => (
            "Ignored {} with a size or sequence number that had not been sent.", in_packets(packets));
        /// A link went down during the trial.
        LinkWentDown { interface: String } = "link-went-down" => ("The link of {interface} went down during the trial.");
        /// An MTU changed during the trial.
        MtuChanged { interface: String } = "mtu-changed" => ("The MTU of {interface} changed during the trial.");

        // The receiver.
        /// The socket buffer holds only a short stall.
        SmallSocketBuffer { buffer_bytes: u64, lasts_ns: i64, wanted_bytes: u64 } = "small-socket-buffer" => (
            "The socket buffer is {}, enough for {}; raise it with `sysctl -w net.core.rmem_max={wanted_bytes}`.",
            size(buffer_bytes), ns(lasts_ns));
        /// TCP can't use the window that was asked for.
        SmallTcpWindow { window_bytes: u64 } = "small-tcp-window" => (
            "The receiver can advertise only {}; raise the last value of net.ipv4.tcp_rmem.", size(window_bytes));
        /// Jitter includes the NIC's interrupt delay, which is adaptive if `held_ns` is absent.
        InterruptModeration { interface: String, held_ns: Option<i64>, adaptive_rx: bool } = "interrupt-moderation" => (
            "Interrupt moderation on {interface} ({}) is coarser than the packets' spacing, so jitter includes it; \
             `ethtool -C {interface} {}rx-usecs 0` removes it.",
            held_ns.map_or("adaptive".into(), ns), if adaptive_rx { "adaptive-rx off " } else { "" });
        /// Frames that have their send time wait for the sending NIC's interrupt.
        SenderModeration { interface: String } = "sender-moderation" => (
            "Zero-copy frames leave {interface} in bursts, at its moderated interrupts, and their delay includes that \
             wait; `ethtool -C {interface} rx-usecs 0` removes it.");
        /// Generic XDP slows the other traffic of a port that was not named.
        GroSuspended { interface: String } = "gro-suspended" => (
            "Generic XDP suspends GRO for all traffic on {interface} while the test runs.");
        /// `--busy-poll` has no effect in this mode.
        BusyPollUnused {} = "busy-poll-unused" => (
            "--busy-poll has no driver to poll in this mode, so packets are received by interrupt.");
        /// Packets came on a queue that has no socket for whole frames.
        OtherQueue { packets: u64, verify: bool } = "other-queue" => (
            "{} arrived on another queue, so only their heads were measured{}.",
            in_packets(packets), if verify { " and not verified" } else { "" });
        /// Spreading gave the receiver no more CPUs.
        SubflowsOnOneQueue { interface: String, queues: u32, flow_type: String } = "subflows-on-one-queue" => (
            "All sub-flows arrive on one of the {queues} queues of {interface}. If it doesn't hash UDP ports, \
             `ethtool -N {interface} rx-flow-hash {flow_type} sdfn` makes it.");
        /// The trace lacks the trial's later packets.
        TraceTruncated { rows: u64 } = "trace-truncated" => (
            "The trace could not keep up, and ends after {}.", counted(rows, "row"));

        // Clocks and timestamps.
        /// Arrivals are stamped in software.
        NicClockUnusable { cause: String } = "no-hardware-timestamps" => ("The NIC's timestamps are not used: {cause}.");
        NoHardwareTimestamps { interface: String, mode: String, timestamp: String } = "no-hardware-timestamps" => (
            "{interface} gave the packets no hardware timestamps in {mode} mode, so {timestamp} timestamps are used.");
        /// Some packets were stamped later than the others.
        UnstampedPackets { packets: u64, timestamp: String } = "unstamped-packets" => (
            "{} had no {timestamp} timestamp, and got a later one in software.", in_packets(packets));
        /// A queue misled the first estimate of the clocks' offset. The totals are corrected.
        OffsetCorrected { correction_ns: i64 } = "offset-corrected" => (
            "The first clock probes stood in a queue, so every delay has since been corrected by {}. Intervals and a \
             trace from before the queue drained lack that correction.", ns(correction_ns));
        /// The clocks' offset rests on probes that all queued.
        OffsetFromLoadedProbes { round_trip_ns: i64 } = "offset-from-loaded-probes" => (
            "The clock probes never found the path idle; the quickest took {}. A queue that stood one way would show \
             partly in the other, so one-way delay is not given, and the intervals' delays show only its changes.", ns(round_trip_ns));
        /// One host's clock stepped against the other's.
        ClockStepped { step_ns: i64 } = "clock-stepped" => (
            "The sender's clock stepped by {} against the receiver's; the delay's error bound allows for it.",
            ns(step_ns));
        /// The wall clock was set during the trial.
        WallClockStepped { step_ns: i64 } = "wall-clock-stepped" => (
            "The wall clock was stepped by {} during the trial; packets' times ignore that.", ns(step_ns));
        /// The clocks disagree by more than their daemons claim.
        ClocksDiverged {} = "clocks-diverged" => (
            "The clocks moved further apart than their synchronisation claims, so one-way delay has no bound.");
        /// A host is synchronised, but doesn't say how well.
        ClockBoundUnstated {} = "clock-bound-unstated" => (
            "A host's time daemon states no error bound, as linuxptp doesn't, so one-way delay has none.");
        /// The receiver lost its time source.
        SynchronisationLost {} = "synchronisation-lost" => (
            "The receiver's clock is no longer synchronised, so one-way delay has no bound.");

        // Other tools at the far end.
        /// The far end doesn't report what it dropped.
        FarEndDropsUnknown {} = "far-end-drops-unknown" => (
            "The far end's own drops are unknown, so the loss may be its or the path's.");
        /// The far end's own time could not be taken out of some round trips.
        ImpossibleTimestamps { round_trips: u64 } = "impossible-timestamps" => (
            "The far end's timestamps were impossible in {}, so its own time is included there.",
            counted(round_trips, "round trip"));
        /// UDPmon's responder gives no times.
        TotalsOnly {} = "totals-only" => (
            "UDPmon's responder reports only totals, so delay, jitter and spacing were not measured.");
        Iperf3TotalsOnly {} = "totals-only" => (
            "iperf3 reports only totals, so delay and spacing were not measured.");
        Iperf3OutOfOrder { packets: u64 } = "reordered-or-duplicated" => (
            "iperf3 counts late packets and duplicates alike, and had {} out of order. If those were duplicates, as \
             many more were lost.", in_packets(packets));
        Iperf3OrderUnknown {} = "reordered-or-duplicated" => (
            "The server didn't say how many packets came out of order, so duplicates may have hidden some loss.");
        /// UDPmon's responder can't tell reordering from duplication.
        ReorderedOrDuplicated { packets: u64 } = "reordered-or-duplicated" => (
            "It counts late packets and duplicates alike. If the {} shown as reordered were duplicates, as many more \
             were lost.", in_packets(packets));

        // Soaks and cut files.
        /// The distributions come from the intervals' coarse bins.
        TrialEndMissing {} = "coarse-distributions" => (
            "Without the trial's end, loss is not attributed, jitter has no distribution, and a percentile of delay \
             may be off by 6% of its distance from the median.");
        CoarseDistributions {} = "coarse-distributions" => (
            "The receiver's final histograms are missing for part of the time. A percentile of delay may therefore \
             be off by 6% of its distance from the median, and IPDV and spacing cover fewer packets.");
        /// A soak had too many losses to list each.
        LossesSummarised {} = "losses-summarised" => (
            "There were too many losses to list each one. Only the listed ones were compared with other flows' losses.");
        /// A soak had too many kinds of warning to list.
        MoreWarnings { warnings: u64 } = "more-warnings" => (
            "The result file has {}.", counted(warnings, "other warning"));
        /// A sender's clock is far from the coordinator's.
        SenderClockOffset { offset_ns: i64 } = "sender-clock-offset" => (
            "The sender's clock is {} ahead of the coordinator's, which the timeline follows.", ns(offset_ns));

        // Other people's streams.
        /// Packets did not fit `--format`.
        OtherFormat { packets: u64 } = "other-format" => ("Ignored {} of another format.", in_packets(packets));
        /// Packets reached the socket and not the XDP program.
        MissedByXdp { packets: u64 } = "missed-by-xdp" => (
            "{} came in fragments or by another interface; use --engine kernel.", in_packets(packets));
        /// A source restarted its numbering.
        SourceRestarted { restarts: u64 } = "source-restarted" => (
            "Its numbers began anew {}; nothing is booked as lost across a restart.", counted(restarts, "time"));
        /// Some numbers fitted no sequence.
        UnnumberedPackets { packets: u64 } = "unnumbered-packets" => (
            "Ignored {} with a number that fitted no sequence.", in_packets(packets));
        /// The source set VDIF's invalid flag.
        InvalidFrames { frames: u64 } = "invalid-frames" => ("It marked {} as invalid.", counted(frames, "frame"));
        /// Loss was booked before the frame rate was known.
        FrameRateLearntLate { frames: u64 } = "frame-rate-learnt-late" => (
            "The loss of {} showed only once the frame rate was learnt, so loss periods are off; give --frame-rate.",
            counted(frames, "frame"));
        /// No second had as many frames as `--frame-rate` says.
        FrameRateNotReached { frames: u64 } = "frame-rate-not-reached" => (
            "No second had more than {}; if --frame-rate is wrong, so is the loss.", counted(frames, "frame"));
        /// A VDIF thread began late or ended early.
        ThreadMissing { thread: u16, missing_ns: i64, at_end: bool } = "thread-missing" => (
            "Its {}; those frames are not booked as lost.", missing_thread(thread, missing_ns, at_end));
        /// The packets differ in size.
        MeanSizeUsed {} = "sizes-differ" => ("The packets differ in size, so bit rates are for their mean.");
        NoBitRate {} = "sizes-differ" => ("The packets differ in size, so no bit rate is given.");
        /// A source fell silent before the end.
        SourceSilent { silent_ns: i64 } = "source-silent" => (
            "Nothing came in the last {}; loss after a source's last packet can't be seen.", ns(silent_ns));

        // Traces and captures.
        /// `--remove-drift` changed the delays.
        DriftRemoved { drift_ppm: f64 } = "drift-removed" => (
            "A drift of {drift_ppm:.3} ppm between the clocks was removed.");
        /// The trace is not in order of arrival.
        RowsOutOfOrder {} = "rows-out-of-order" => (
            "The rows are not in order of receive time, so they were sorted by it.");
        /// Lost packets at either end have no send time.
        SendTimesAssumed { packets: u64 } = "send-times-assumed" => (
            "The rate takes {} lost at the start or end to have had the others' mean spacing.", in_packets(packets));
        /// A spreadsheet may have rounded the times.
        TimesRounded { step_ns: i64 } = "times-rounded" => (
            "Every time has only 15 significant digits, as after a spreadsheet, so delays are in steps of {}.", ns(step_ns));
        /// A capture can't show all loss, or where it was.
        CaptureLimits {} = "capture-limits" => (
            "A capture can't show packets lost before its first or after its last, nor tell its own drops from loss.");
        /// The file lacks its end.
        CaptureTruncated {} = "capture-truncated" => ("The file is cut short; the packets before the cut count.");
        /// The capture's times are coarser than 1 ns.
        CoarseCaptureTimes { step_ns: i64 } = "coarse-capture-times" => (
            "The capture's times are in steps of {}; tcpdump gives finer ones with --time-stamp-precision nano.",
            ns(step_ns));
        /// The capture has GSO or GRO batches, which were split.
        BatchesSplit { batches: u64 } = "batches-split" => (
            "The capture has {} of several packets each, from GSO or GRO. The packets of one share a capture time, so \
             spacing, IPDV and jitter were not measured.", counted(batches, "datagram"));
        /// The capture has only the first packet of each batch.
        BatchesCutShort {} = "batches-cut-short" => (
            "The snap length cut packets from GSO or GRO batches. They are counted by the batch's length, but delay \
             and jitter were not measured; capture with -s 0 for those.");
        /// Packets were captured twice.
        SeveralInterfaces {} = "several-interfaces" => (
            "Packets were captured on several interfaces; each counts where it was first seen.");
    }
}

pub(super) fn missing_thread(thread: u16, missing_ns: i64, at_end: bool) -> String {
    let end = if at_end { "last" } else { "first" };
    format!("thread {thread} was missing for the {end} {} in which others came", ns(missing_ns))
}
