//! Why a trial has its verdict, why an experiment lacks a figure, and how a trial missed a threshold.

use super::catalog::{against, catalog, in_packets, ns};
use super::warning::missing_thread;
use crate::show::{Unit, bps, counted, percent};

/// A sender that keeps less of the rate asked for is the trial's limit.
pub(crate) const RATE_KEPT: f64 = 0.99;

catalog! {
    /// Why a trial has its verdict, what limited a TCP stream, or why `burst` has no figures.
    Reason {
        // Valid trials.
        /// A flow to a multicast group was sent as asked.
        SenderKeptUp {} = "sender-kept-up" => ("The sender kept up. What arrived is for `listen` to say.");
        /// The tester was not the limit.
        HostsKeptUp {} = "kept-up" => ("Both hosts kept up, so the figures describe the path.");
        AllHostsKeptUp {} = "kept-up" => ("All hosts kept up, so the figures describe the paths.");
        ListenerKeptUp {} = "kept-up" => ("This host kept up, so the figures describe the source and the path.");
        NearEndKeptUp {} = "kept-up" => ("This host kept up, so the figures describe the path and the far end.");
        CpusKeptUp {} = "kept-up" => ("Neither host's CPU was the limit.");
        /// `analyze` read the whole file.
        FileRead {} = "file-read" => (
            "The file was read whole. It can't show where packets were lost, or how the clocks were related.");

        // The tester's limits.
        /// The receiving host dropped packets.
        ReceiverDropped { packets: u64 } = "receiver-dropped" => ("The receiving host dropped {}.", in_packets(packets));
        ResponderDropped { packets: u64 } = "receiver-dropped" => (
            "The receiving host dropped {}.", counted(packets, "UDP packet"));
        /// The receiving NIC ran out of buffers.
        NicDropped { packets: u64 } = "nic-dropped" => (
            "The receiving NIC dropped {} for want of buffers.", in_packets(packets));
        /// The sending host dropped packets.
        SenderDropped { packets: u64 } = "sender-dropped" => ("The sending host dropped {}.", in_packets(packets));
        /// The sender kept under 99% of the rate.
        SenderSlow { share: f64 } = "sender-slow" => (
            "The sender managed only {} of the rate asked for.", Unit::Ratio.beside(share, RATE_KEPT)[0]);
        BurstsSlow { share: f64 } = "sender-slow" => (
            "The sender managed only {} of the rate asked for in most of its bursts.", percent(share));
        /// `listen` had more sources or threads than it measures.
        TooManySources { packets: u64, most_sources: usize, most_threads: usize } = "too-many-sources" => (
            "{} came from beyond the first {most_sources} sources or {most_threads} threads; narrow it with --source.",
            in_packets(packets));

        // Trials that were cut short, or failed.
        /// The run was stopped.
        StoppedEarly {} = "stopped-early" => ("The trial was stopped early; the figures cover what had been sent.");
        SoakEndedEarly {} = "stopped-early" => ("The soak ended early; the figures cover what had been measured.");
        FlowEndedEarly {} = "stopped-early" => ("The flow's results end before the plan does; the figures cover what had been measured.");
        /// The result file lacks the trial's end.
        FileEndsEarly {} = "file-ends-early" => (
            "The file ends before the trial did; the figures cover the intervals that it holds.");
        /// An error ended the trial.
        BrokeOff { text: String } = "broke-off" => ("{text}");
        FlowBrokeOff { cause: String } = "broke-off" => ("The flow stopped before its time: {cause}.");
        /// The two ends' counts don't balance.
        CountsDisagree { sent: u64, accounted: u64 } = "counts-disagree" => (
            "The receiver accounts for {accounted} packets but {sent} were sent; sequence numbers changed on the way.");
        /// A soak's flow did not run for part of its plan.
        TimeMissed { missed_ns: i64, cause: String } = "time-missed" => (
            "The flow did not run for {} of the plan: {cause}.", ns(missed_ns));
        /// A soak's flow never started.
        NeverRan { cause: Option<String> } = "never-ran" => (
            "It never ran{}.", cause.map(|cause| format!(": {cause}")).unwrap_or_default());
        NoFlows {} = "never-ran" => ("The plan has no flows.");
        /// A source's numbers don't show how much was lost.
        FrameRateContradicted { source: String } = "loss-unknown" => (
            "The loss of {source} is not known: its frame numbers don't keep to one rate, or not to the one given \
             with --frame-rate.");
        CounterMayHaveWrapped { source: String } = "loss-unknown" => (
            "The loss of {source} is not known: it was silent for so long that its counter may have gone right round.");
        NumbersJumped { source: String } = "loss-unknown" => (
            "The loss of {source} is not known: its numbers jumped further than its rate explains, which may be a \
             restart or a loss.");
        ThreadLongMissing { source: String, thread: u16, missing_ns: i64, at_end: bool } = "loss-unknown" => (
            "The loss of {source} is not known: {}.", missing_thread(thread, missing_ns, at_end));

        // TCP streams.
        /// A TCP stream reached its pacing rate.
        TcpKeptRate {} = "rate-kept" => ("It kept to the rate asked for.");
        TcpNearlyKeptRate { share: f64 } = "rate-kept" => ("It delivered {} of the rate asked for.", percent(share));
        /// A host's own link went down under a TCP stream.
        OwnLinkDown { interface: String } = "own-link-down" => (
            "The link of {interface} went down during the trial, so the figures don't describe the path.");
        /// TCP streams filled a link.
        PortFull { port_bps: f64 } = "link-full" => ("It filled a host's port, which runs at {}.", bps(port_bps));
        PathFull { retransmits: u64 } = "link-full" => (
            "It filled a link on the path: its rate was steady, and the link's small buffer overflowed ({}).",
            counted(retransmits, "retransmit"));
        /// TCP streams filled a shaper of the sending host.
        ShaperFull { rate_bps: f64 } = "host-shaper" => (
            "It filled the sender's own shaper of {}, so its rate and the queue are not the path's.", bps(rate_bps));
        /// The receiver's CPU limited a TCP stream.
        ReceiverCpuBusy { share: f64 } = "receiver-cpu-busy" => ("The receiver's CPU was {} busy.", percent(share));
        /// The sender's CPU limited a TCP stream.
        SenderCpuBusy { share: f64 } = "sender-cpu-busy" => ("The sender's CPU was {} busy.", percent(share));
        /// Other programs took the CPU from a TCP stream.
        CpuShared { sending: bool, share: f64 } = "cpu-shared" => (
            "Other programs had {} of the {}'s CPU while the stream waited for it; choose an idle one with --cpus.",
            percent(share), if sending { "sender" } else { "receiver" });
        /// An end of a TCP stream stood still.
        HostPaused { sending: bool, paused_ns: i64 } = "host-paused" => (
            "The {} did not run for {}, so the rate is not the path's.",
            if sending { "sender" } else { "receiver" }, ns(paused_ns));
        /// A TCP stream's full-size packets vanish, and no router says so.
        MtuBlackHole { packet_bytes: u32, mtu: u32, mss: u32 } = "mtu-black-hole" => (
            "Its packets of {packet_bytes} bytes vanish, and no ICMP says why; those of up to {mtu} pass. Let ICMP \
             through, or set an MTU of {mtu} or an MSS of {mss}.");
        /// A TCP stream filled the path.
        StandingQueue { min_rtt_ns: i64, mean_rtt_ns: i64 } = "standing-queue" => (
            "It kept a queue on the path: the round trip rose from {} to {}.", ns(min_rtt_ns), ns(mean_rtt_ns));
        /// A socket buffer limited a TCP stream.
        ReceiveWindowFull { share: f64 } = "window-limited" => (
            "For {} of the time it was held back by the receiver's window; try a larger --window.", percent(share));
        SendBufferFull { share: f64 } = "window-limited" => (
            "For {} of the time it was held back by the sender's buffer; try a larger --window.", percent(share));
        /// Loss limited a TCP stream.
        TcpLoss { retransmits: u64 } = "loss-limited" => (
            "Loss kept its congestion window down: {}.", counted(retransmits, "retransmit"));
        /// A TCP stream met loss, which may be a full link's or not.
        TcpLossOfUnknownCause { retransmits: u64 } = "loss-met" => (
            "The path dropped segments ({}). A policer, a full link or random loss would all do that; `wirepace \
             search` tells which.", counted(retransmits, "retransmit"));
        /// Nothing shows what limited a TCP stream.
        NoTcpInfo {} = "limit-unknown" => ("The sender gave no TCP statistics.");
        TcpUnexplained {} = "limit-unknown" => ("No queue, loss, window or CPU accounts for its rate.");

        // The burst experiment.
        ExperimentCutShort {} = "stopped-early" => ("The experiment was cut short.");
        /// No burst filled a buffer.
        NoBurstLost {} = "no-burst-lost" => (
            "No burst lost a packet: nothing on the path is slower than the bursts, or its buffer outlasted them.");
        /// A host dropped packets of the bursts.
        HostDroppedFirst { host: String } = "host-dropped-bursts" => (
            "The {host} dropped packets before the path did, so the path's buffer wasn't reached.");
        HostsDroppedLongBursts {} = "host-dropped-bursts" => (
            "The hosts dropped packets of the long bursts, which give the bottleneck's rate.");
        /// The bursts' loss may be the path's or a host's.
        BurstLossUnattributed {} = "loss-unattributed" => (
            "The bursts lost packets, but that can't be shown to be the path's doing, so no buffer is given.");
        /// The bursts lost no more than a slow flow does.
        OnlyBackgroundLoss { loss_ratio: f64 } = "random-loss" => (
            "The path loses {} at any rate, and no burst lost more than that, so none filled a buffer.",
            percent(loss_ratio));
        /// The bursts' loss doesn't fit a buffer.
        LossUnlikeBuffer {} = "loss-unlike-buffer" => (
            "The bursts lost packets, but not as a full buffer or a policer would. Other traffic may share the path.");
    }
}

catalog! {
    /// A way in which a trial does not meet a threshold.
    Shortfall {
        /// The trial's verdict is not `valid`.
        NotValid { verdict: String } = "trial-not-valid" => ("a trial that is {verdict} meets no threshold");
        /// Loss was over `--max-loss`.
        ExcessLoss { loss_ratio: f64, max_loss_ratio: f64 } = "excess-loss" => (
            "{}", against(Unit::Ratio, loss_ratio, " was lost or corrupt, more than ", max_loss_ratio));
        /// A source was silent for more of the time than `--max-loss` allows.
        SourceDied { silent_ns: i64, silent_share: f64 } = "excess-silence" => (
            "nothing came in the last {}, which is {} of the time", ns(silent_ns), percent(silent_share));
        /// The path was down for more of the time than `max_loss` allows.
        PathWasDown { outage_ns: i64, loss_ratio: f64, max_loss_ratio: f64 } = "excess-outage" => (
            "the path was down for {}, which brings the loss to {}, more than {}",
            ns(outage_ns), percent(loss_ratio), percent(max_loss_ratio));
        /// The loss is not proven to be the path's.
        LossInDoubt { packets: u64 } = "loss-uncertain" => (
            "the loss is over the limit only with {} that a host may have dropped", in_packets(packets));
        ArrivalsInDoubt { packets: u64 } = "loss-uncertain" => (
            "the loss is within the limit only with {} that may be corrupt or duplicated", in_packets(packets));
        BreakUnexplained { missed_ns: i64 } = "loss-uncertain" => (
            "the flow did not run for {}, and the path may have been down in that time", ns(missed_ns));
        /// Under half of a flow's time was measured.
        MostlyUnmeasured { measured_ns: i64, missed_ns: i64 } = "mostly-unmeasured" => (
            "only {} was measured, and {} was not", ns(measured_ns), ns(missed_ns));
        /// Delay was over `--max-delay`.
        ExcessDelay { delay_ns: i64, max_delay_ns: i64 } = "excess-delay" => (
            "the greatest delay was {}", against(Unit::Ns, delay_ns as f64, ", more than ", max_delay_ns as f64));
        /// A figure of an experiment or a circuit is beyond its limit.
        BeyondLimit { figure: String } = "beyond-limit" => ("{figure} is beyond its limit");
        /// A figure that has a limit was not measured.
        NotMeasured { figure: String } = "not-measured" => ("{figure} could not be measured");
        /// A figure may be the tester's own, so it neither passes nor fails.
        SetByTester { figure: String } = "set-by-tester" => (
            "{figure} may have been set by the hosts or by the test's own settings, and not by the path");
        /// The experiment was cut short.
        Unfinished {} = "unfinished" => ("the test did not run to its end");
        /// The clocks can't decide a limit on one-way delay, so the round trip was measured.
        RoundTripOffered { service: String, round_trip_ns: i64 } = "round-trip-offered" => (
            "{service}: the round trip needs only one clock, and was at most {}; max_round_trip sets a limit on it",
            ns(round_trip_ns));
        /// The path does not carry a service's packets at all.
        StepNotRun { service: String, cause: String, cause_code: String } = "step-not-run" => ("{service}: {cause}");
        /// The path rewrote a service's DSCP.
        ClassRewritten { service: String, sent: u8, received: Vec<u8> } = "dscp-rewritten" => (
            "{service}: packets that were sent with DSCP {sent} arrived with {}",
            received.iter().map(u8::to_string).collect::<Vec<_>>().join(" and "));
        /// No packet gave a delay.
        NoDelay {} = "no-delay" => ("no delay was measured");
        /// The clocks' error leaves the delay's threshold undecided.
        DelayUnbounded {} = "delay-uncertain" => ("the delay has no error bound, since the clocks' relation is not known");
        WithinClockError { figure: String } = "delay-uncertain" => ("{figure} is within the clocks' error of its limit");
        DelayWithinError { delay_ns: i64, error_bound_ns: i64, max_delay_ns: i64 } = "delay-uncertain" => (
            "the greatest delay was {}",
            against(Unit::Ns, delay_ns as f64, &format!(" ± {}, which may be more than ", ns(error_bound_ns)), max_delay_ns as f64));
    }
}
