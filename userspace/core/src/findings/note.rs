//! What a run waited for, chose or worked round.

use std::time::Duration;

use super::catalog::{catalog, size};
use crate::show::{bps, counted, percent};

catalog! {
    /// Something that a run waited for, chose or worked round. It takes nothing from the figures.
    Note {
        // The path.
        /// The path carries smaller packets than the hosts' ports.
        PathMtu { direction: String, mtu: u32, largest_payload_bytes: u32 } = "path-mtu" => (
            "a hop on the {direction} path has an MTU of {mtu}, so the largest payload is {largest_payload_bytes} bytes");
        PeerPathMtu { far_end: String, largest_payload_bytes: u32 } = "path-mtu" => (
            "the largest payload is {largest_payload_bytes} bytes: a hop, or {far_end}, passes nothing larger");
        /// Another tool's server runs one test at a time, and has one.
        WaitingForPeer { far_end: String, limit_ns: i64 } = "far-end-busy" => (
            "{far_end} is busy with another test; waiting for up to {}", crate::show::ns(limit_ns as f64));
        /// The path failed under load, and the run waits for it.
        Redialling {} = "redialling" => ("the server is out of reach; dialling again, and the load pauses");
        /// The path is back after an outage.
        Reconnected {} = "reconnected" => ("the server answers again");
        /// The server asks for no key.
        OpenServer { server: String } = "open-server" => (
            "{server} is an open server, so the key proves nothing about it");
        /// Set-up is waiting for packets to get through.
        WaitingForLink { limit_ns: i64 } = "waiting-for-path" => (
            "waiting up to {} s for the link to carry packets again", limit_ns / crate::time::SECOND);
        WaitingForUdp { listener: String, limit_ns: i64 } = "waiting-for-path" => (
            "waiting up to {} s for UDP to get through to {listener} and back", limit_ns / crate::time::SECOND);
        WaitingForProbes { interface: String, limit_ns: i64 } = "waiting-for-path" => (
            "waiting up to {} s for probes from {interface} to be answered", limit_ns / crate::time::SECOND);

        // Engines and modes.
        /// The XDP program's coming or going may reset the link.
        Attaching { interface: String } = "link-may-drop" => ("attaching to {interface}, whose link may drop for a while");
        Detaching { interface: String } = "link-may-drop" => (
            "detaching from {interface}, whose link may drop for a while");
        /// A faster mode could not be used.
        ProbeNotCarried { interface: String, mode: String, sending: bool } = "mode-passed-over" => (
            "no full-size probe {} {interface} in {mode} mode", if sending { "left" } else { "arrived at" });
        ModesPassedOver { modes: Vec<String>, cause: String } = "mode-passed-over" => (
            "not {}: {cause}", modes.join(" or "));
        /// The ports of `--loop` get addresses for the run.
        LoopGetsAddresses {} = "loop-gets-addresses" => (
            "AF_XDP alone won't do, so the ports get addresses for kernel sockets");
        /// One worker could not safely reach the rate.
        AutoSpread { subflows: u32, load_with_one: f64 } = "auto-spread" => (
            "auto spread the flow over {subflows} sub-flows, since one would keep its worker {} busy",
            percent(load_with_one));
        /// Only the first bytes of each frame reach the worker.
        HeadsForRate {} = "heads-captured" => ("heads are captured, because whole frames can't reach the rate");
        HeadsAfterFailure { cause: String, cause_code: String } = "heads-captured" => (
            "heads are captured, because {cause}");
        /// `listen` is ready.
        Listening { address: String, interface: String, engine: String, mode: String } = "listening" => (
            "listening to {address} on {interface}, with the {engine} engine in {mode} mode");
        /// `listen` got less socket buffer than it asked for.
        SocketBufferCapped { buffer_bytes: u64, wanted_bytes: u64 } = "socket-buffer-capped" => (
            "the socket buffer is only {}; raise it with `sysctl -w net.core.rmem_max={wanted_bytes}`",
            size(buffer_bytes));

        // Experiments and soaks.
        /// An estimate of the experiment's length.
        ExpectedDuration { duration_ns: i64 } = "expected-duration" => (
            "this should take about {}",
            humantime::format_duration(Duration::from_secs((duration_ns.max(0) / crate::time::SECOND) as u64 + 1)));
        /// What `diagnose` is about to send.
        LoadOffered { most_bps: Option<f64> } = "load-offered" => (
            "each way in turn, this runs TCP, and then UDP that may overload the path fourfold for 2 s at a time; {}",
            most_bps.map_or("without --rate, only the ports' speed limits it".into(), |most| format!("it offers at most {}", bps(most))));
        /// `locate` is finding each port's route.
        TracingRoutes { ports: u32 } = "tracing-routes" => (
            "tracing the routes of {ports} ports; routers that limit ICMP can make this take a minute");
        /// The test overloads the path on purpose.
        Rfc2544Overloads {} = "rfc2544-overloads" => (
            "RFC 2544 tests overload the path on purpose, and are for isolated labs, not production networks (RFC 6815)");
        /// The trials are shorter than RFC 2544 asks.
        Rfc2544ShortTrials {} = "rfc2544-short-trials" => ("RFC 2544 asks for trials of at least 60 s");
        /// The soak has no result file.
        NotStored {} = "not-stored" => ("without --output, nothing is stored and there can be no --resume");
        /// A soak met an error, and tries again.
        Retrying { cause: String, cause_code: String } = "retrying" => ("{cause}; trying again");
        /// A soak's flow met an error that ended a trial.
        FlowFailed { cause: String, cause_code: String } = "stint-failed" => ("{cause}");
        /// A host still holds results of the soak.
        ResultsPending { server: String } = "results-pending" => (
            "{server} has yet to give its final results; --resume can fetch them");
        ResultsUnstored { server: String } = "results-pending" => (
            "the result file lacks the latest results; {server} keeps them for 7 days, so make room and use --resume");

        // Files.
        /// Records wait in memory for room on the disk.
        DiskFull { file: String, error: String } = "disk-full" => (
            "cannot write {file}: {error}; the measurement goes on, and up to 64 MiB of records wait for room");
        /// The waiting records have been written.
        DiskRecovered { file: String } = "disk-recovered" => ("{file} can be written again, and has every record");
        /// A file could not be written, and ends there.
        FileAbandoned { cause: String } = "file-abandoned" => ("{cause}; the measurement goes on without it");
        /// A result file lacks its end.
        FileCut { file: String } = "file-cut" => ("{file}: it ends before the run did");
        /// A newer version wrote the file.
        RecordsSkipped { file: String, records: u64 } = "records-skipped" => (
            "{file}: skipped {} of kinds that this version doesn't know", counted(records, "record"));
        /// A file has nothing for the CSV table.
        NoRows { file: String } = "no-rows" => ("{file} has no rows for this table");
    }
}
