//! Every error that a run can meet, with its message and its hint.

use super::catalog::{against, catalog, in_packets, ns};
use super::error_code::ErrorCode;
use crate::show::{self, Unit, bps, count};

const ASK_OPERATOR: &str = "or ask the server's operator";
const GIVE_KEY: &str = "set WIREPACE_KEY, or --key-file, to the key that `wirepace serve` was given or printed";

catalog! {
    /// An error with its figures. [`Failure::of`](crate::Failure::of) makes the form that functions return.
    Error {
        System { action: String, error: String } = SystemError => ("cannot {action}: {error}");
        /// A broken promise between the ends, or within one. No user's action should cause it.
        Internal { what: String } = InternalError => ("{what}");
        WorkerDied { cpu: usize } = WorkerDied => ("the worker on CPU {cpu} died")
            hint("try again, and report what it printed as a fault in Wirepace");
        FlowThreadFailed {} = WorkerDied => ("a flow's thread failed");
        InterruptedBeforeLoad {} = Interrupted => ("interrupted before the load began");
        TrialFailed { reason: String, reason_code: Option<String> } = TrialFailed => ("{reason}");

        // Reaching the far end.
        UnknownHost { host: String, error: String } = UnknownHost => ("cannot find the host {host}: {error}")
            hint("check its spelling, or give its address");
        NoServerListening { address: String, host: String } = ServerUnreachable => ("no server is listening at {address}")
            hint("run `wirepace serve` on {host}");
        ServerUnreachable { address: String, port: u16, error: String } = ServerUnreachable => (
            "cannot reach a server at {address}: {error}")
            hint("check the address, that `wirepace serve` runs there, and that firewalls pass TCP and UDP port {port}");
        NoGreeting { error: String } = ServerUnreachable => ("no Wirepace server answers: {error}")
            hint("check the port, that `wirepace serve` runs there, and that its --allow list has this host");
        HandshakeFailed { error: String } = ServerUnreachable => ("the handshake failed: {error}");
        WrongKey {} = WrongKey => ("the server has a different key") hint("{GIVE_KEY}");
        KeyNeeded {} = WrongKey => ("the server asks for a key") hint("{GIVE_KEY}");
        KeyTooShort { least_characters: usize } = BadInput => ("the key is shorter than {least_characters} characters")
            hint("make one with `openssl rand -hex 32`, or let `wirepace serve` make one");
        ServerProtocol { theirs: u32, ours: u32 } = VersionMismatch => (
            "the server speaks protocol {theirs}, and this is protocol {ours}") hint("upgrade the older end");
        ClientProtocol { theirs: u32, ours: u32 } = VersionMismatch => (
            "the client speaks protocol {theirs}, and this is protocol {ours}") hint("upgrade the older end");
        ConnectionLost { cause: String } = ConnectionLost => ("the control connection was lost: {cause}");
        AgentGone {} = ConnectionLost => ("the agent has gone");
        AgentSilent { waited_s: u64 } = ConnectionLost => ("the agent has not answered for {waited_s} s");
        ServerStopping {} = ServerStopped => ("the server is being stopped");
        ServerStopped {} = ServerStopped => ("the server was stopped");

        // What ends a soak's trial early.
        ServerRestarted {} = ServerStopped => ("the server was restarted");
        ReceiverSilent { waited_s: u64 } = NoAnswer => ("the receiver did not answer for {waited_s} s, so sending stopped");
        BacklogOvertaken {} = FileDamaged => ("the server no longer has the results that the file lacks");

        // A server's limits.
        TooManyClients { clients: u64 } = ServerBusy => (
            "the server already has {}, its --max-clients", show::counted(clients, "client"))
            hint("try again later, {ASK_OPERATOR}");
        TooManySoakFlows { flows: usize } = ServerBusy => (
            "the server already holds {flows} trials that can be resumed, the most that it can");
        RateInUse { asked_bps: f64, in_use_bps: f64, max_bps: f64 } = ServerBusy => (
            "{}, beside {} in use, is more than the server's --max-rate of {}",
            Unit::Bps.beside(asked_bps, max_bps - in_use_bps)[0], bps(in_use_bps), bps(max_bps))
            hint("ask for a lower rate, {ASK_OPERATOR}");
        OverMaxRate { asked_bps: f64, max_bps: f64 } = ServerRefused => (
            "{}", against(Unit::Bps, asked_bps, " is more than the server's --max-rate of ", max_bps))
            hint("ask for a lower rate, {ASK_OPERATOR}");
        UnpacedRefused { max_bps: f64 } = ServerRefused => (
            "an unpaced flow could exceed the server's --max-rate of {}", bps(max_bps))
            hint("give --rate a number, {ASK_OPERATOR}");
        OverMaxTime { asked_ns: i64, max_ns: i64 } = ServerRefused => (
            "{}", against(Unit::Ns, asked_ns as f64, " is more than the server's --max-time of ", max_ns as f64))
            hint("ask for a shorter time, {ASK_OPERATOR}");
        RanPastMaxTime { max_ns: i64 } = ServerRefused => ("the trial ran past the server's --max-time of {}", ns(max_ns))
            hint("ask for fewer packets, {ASK_OPERATOR}");
        NotAllowed { peer: String } = ServerRefused => ("{peer} is not on the server's --allow list")
            hint("use another host, {ASK_OPERATOR}");
        OpenServerRefuses {} = ServerRefused => ("an open server sends to a third host only if that is on its --allow list")
            hint("use a server with a key, {ASK_OPERATOR}");
        NotForDirectUse { interface: String } = ServerRefused => ("{interface} is not for direct use");
        TooManyFlows { most_flows: u32 } = ServerRefused => ("a trial has at most {most_flows} flows and sub-flows");
        NameTooLong { most_bytes: usize } = ServerRefused => ("a flow's name has at most {most_bytes} bytes");

        // The path.
        UdpBlocked { listener: String, port: u16 } = UdpBlocked => (
            "UDP does not get through to {listener} and back, though TCP does")
            hint("open UDP port {port} in the firewalls, both ways, and check that the link is up; if UDP is forwarded \
                from another port than TCP, give --data-address ADDR:PORT");
        UdpReachesOtherServer { listener: String } = OtherServer => (
            "UDP to {listener} reaches another Wirepace server than the control connection did, so a load balancer or a \
             forwarding rule parts them")
            hint("name one server by an address of its own, or have the balancer keep each client on one server for TCP and UDP");
        SessionLimit { listener: String, protocol: String, sessions: u32 } = SessionLimit => (
            "after {} to {listener} no new port gets through, so a firewall or NAT limits sessions",
            show::counted(sessions.into(), &format!("{protocol} session")))
            hint("use fewer --flows or a smaller --spread, wait for earlier sessions to expire, or have the limit raised");
        PortBlocked { listener: String, local_port: u16 } = UdpBlocked => (
            "UDP from port {local_port} does not get through to {listener} and back, though it does from another port")
            hint("choose --local-ports that the firewalls admit, and no more than they allow sessions; if one of several parallel paths is dead, `wirepace locate` finds it");
        GatewaySilent { gateway: String, interface: String } = NoAnswer => (
            "the gateway {gateway} does not answer on {interface}")
            hint("check the cable, the device's address, and that --addresses and --gateways give OUT's first");
        NoUdpFromCaller {} = UdpBlocked => ("no UDP came from the caller");
        DscpBlocked { dscp: u8, direction: String } = DscpBlocked => (
            "the {direction} path drops packets with DSCP {dscp}, and carries the same packets with DSCP 0")
            hint("ask the path's operator about that class, or use another --dscp");
        EcnBlocked { ecn: String, direction: String } = EcnBlocked => (
            "the {direction} path drops packets sent as {ecn}, and carries the same packets without ECN")
            hint("look for a firewall or tunnel that refuses ECN, or leave out --ecn");
        StreamBlocked { listener: String, error: String } = TcpBlocked => ("cannot open a TCP stream to {listener}: {error}")
            hint("check that the firewalls pass more TCP connections to that address and port than the control connection");
        NoTcpFromCaller {} = OtherServer => ("a TCP stream connected, but not to the server that has the control connection")
            hint("look for a load balancer or a proxy, and name one server by an address of its own");
        ProbesUnanswered { interface: String } = NoAnswer => ("probes from {interface} get no answer")
            hint("check the cable, and that the path carries packets both ways; a loop through a router needs --addresses and --gateways");
        PathCheckUnanswered { waited_s: u64 } = NoAnswer => ("the path check got too few answers in {waited_s} s")
            hint("the path is down or loses most UDP packets");
        OverPathMtu { payload_bytes: u32, largest_payload_bytes: u32, needed_mtu: u32, limited_by: String } = PathMtu => (
            "the path carries payloads of at most {largest_payload_bytes} bytes, not {payload_bytes}: {limited_by}")
            hint("use --size {largest_payload_bytes}, or raise the MTU to {needed_mtu} all along the path");
        OverInterfaceMtu { payload_bytes: u32, interface: String, mtu: u32 } = PathMtu => (
            "{payload_bytes} bytes don't fit the MTU of {interface}, {mtu}");
        ModeCarriesNoProbe { cause: String } = ProbeNotCarried => ("{cause}")
            hint("check that no firewall drops test packets, or try a smaller --size, or another engine or mode");
        NoEngineCarriesProbe {} = ProbeNotCarried => ("no engine carries a full-size probe");
        RouteLeavesElsewhere { peer: String, interface: String, named: String } = WrongRoute => (
            "the route to {peer} leaves by {interface}, not {named}");
        RouteByMark {} = WrongRoute => (
            "a rule routes by firewall marks, which AF_XDP's packets never get")
            hint("use a flow that sockets can send, or give --tx-engine xdp to send without them");
        RouteLeftPort { interface: String, moved_to: String } = WrongRoute => (
            "the route moved from {interface} to {moved_to}, which AF_XDP can't follow")
            hint("repeat the test; --tx-engine kernel follows such a move");
        NoRouteFromSource { host: String } = WrongRoute => (
            "there is no route to {host} from the test's source address, in its IP version")
            hint("name the address that this host's routes choose as the source");
        NoAddressInFamily { host: String, family: String } = WrongRoute => ("{host} has no {family} address")
            hint("make -4, -6 and --bind agree with the host's address");
        NotOwnAddress { address: String } = CannotListen => ("{address} is not an address of this host")
            hint("give --bind one that `ip address` lists");
        LocalPortInUse { port: u16 } = AddressInUse => ("UDP port {port} of this host is in use")
            hint("choose other --local-ports; `ss -uapn` shows who has it");
        TooFewPorts { ports: String, needed_ports: u32 } = BadInput => (
            "the ports {ports} are too few: the flows need {}, and the clock probes one more", needed_ports - 1)
            hint("give --local-ports at least {needed_ports} ports");
        LineRateUnknown {} = LineRateUnknown => ("the sender's interface doesn't report its speed, so line rate is unknown")
            hint("give --rate in bits per second, like --rate 1G");

        // This host.
        NoSuchInterface { interface: String, interfaces: Vec<String> } = NoSuchInterface => (
            "there is no interface named '{interface}'") hint("this host has {}", interfaces.join(", "));
        LinkDown { interface: String } = LinkDown => ("{interface} is down") hint("sudo ip link set dev {interface} up");
        NoCarrier { interface: String } = LinkDown => ("{interface} has no link") hint("check the cable, and the far port");
        InterfaceGone { interface: String } = LinkDown => ("{interface} disappeared during the trial");
        InterfaceStuck { waited_s: u64 } = LinkDown => ("the interface has taken no packet for {waited_s} s")
            hint("check its link and the route");
        NotEthernetPort { interface: String } = BadInput => ("{interface} is not an Ethernet port");
        PortHasSettings { interface: String, setting: String } = PortHasSettings => (
            "kernel sockets need {interface} in a private namespace, where it would lose {setting}")
            hint("use --engine xdp, or a port with nothing set on it in place of {interface}");
        PortHasRoutes { interface: String, setting: String } = PortHasSettings => (
            "kernel sockets need an address on {interface}, and taking that away again would cost it {setting}")
            hint("use --engine xdp, or give {interface} an IPv4 address of its own");
        RoutedPortHasSettings { interface: String, setting: String } = PortHasSettings => (
            "a routed loop needs {interface} in a private namespace, where it would lose {setting}")
            hint("use a port with nothing set on it; --addresses gives it an address for the run");
        PortsLackAddresses {} = PortHasSettings => ("kernel sockets need addresses on the ports");
        TooManyWorkers { most_workers: usize } = HostLimit => ("an interface has at most {most_workers} ring buffers, one for each worker and queue that takes heads")
            hint("give --cpus fewer");
        CpuUnavailable { cpu: usize, allowed: Vec<usize> } = BadInput => ("CPU {cpu} is not available to this process")
            hint("choose --cpus from {}", show::cpus(&allowed));
        NoPrivileges { purpose: String, capabilities: Vec<String>, remedy: String } = NoPrivileges => (
            "{purpose} needs {}", capabilities.join(", ")) hint("{remedy}");
        LockedMemory { needed_kib: u64, limit_kib: u64, remedy: String } = HostLimit => (
            "AF_XDP needs up to {needed_kib} KiB of locked memory, and the limit is {limit_kib} KiB")
            hint("raise it with `ulimit -l {needed_kib}`, or {remedy}");
        LabOverrun {} = HostLimit => (
            "the lab's delay line could not keep up, so it lost or delayed frames that it was not asked to")
            hint("lower --rate, or leave out --lab-delay, --lab-loss and --lab-rate");
        SettingRefused { setting: String, interface: String, cause: String } = SettingRefused => (
            "cannot vary {setting} on {interface}: {cause}")
            hint("`wirepace inspect` shows the port's settings and their limits");
        MemoryLimit { needed_kib: u64, limit_kib: u64 } = HostLimit => (
            "the trial needs at least {needed_kib} KiB of memory, and the cgroup's limit is {limit_kib} KiB")
            hint("raise the container's memory limit, or use a smaller --ring or --engine kernel");
        WindowOverLimit { window_bytes: u64, limit_bytes: u64 } = HostLimit => (
            "a window of {window_bytes} bytes is over this host's limit of {limit_bytes}")
            hint("sudo sysctl -w net.core.rmem_max={window_bytes} net.core.wmem_max={window_bytes}");
        CongestionUnavailable { name: String, error: String, available: String } = CongestionUnavailable => (
            "cannot use the congestion control '{name}': {error}") hint("this host has {available}; others need their module");
        CongestionNotAllowed { name: String, allowed: String } = CongestionUnavailable => (
            "the congestion control '{name}' needs CAP_NET_ADMIN here, since only {allowed} may be used without")
            hint("add it to net.ipv4.tcp_allowed_congestion_control, or run this end as root");
        /// `action` is like "listen on", and `option` sets the port.
        AddressInUse { action: String, address: String, error: String, option: String } = AddressInUse => (
            "cannot {action} {address}: {error}") hint("another server is running; stop it, or choose another {option}");
        StreamPortInUse { address: String, port: u16 } = AddressInUse => ("another program is receiving on {address}")
            hint("stop it; `ss -ulpn sport = {port}` tells which it is");
        CannotListen { action: String, address: String, error: String } = CannotListen => (
            "cannot {action} {address}: {error}");

        // XDP.
        NotEthernet { interface: String } = XdpUnsupported => ("{interface} is not an Ethernet interface")
            hint("use --engine kernel");
        IsBond { interface: String } = XdpUnsupported => ("{interface} is a bond, whose members AF_XDP would bypass")
            hint("use --engine kernel, or take a port out of the bond and give it an address");
        NoOwnQueues { interface: String, kind: String } = XdpUnsupported => (
            "{interface} is a {kind} device, with no queues of its own for AF_XDP")
            hint("use --engine kernel, or test through an address on the physical port or on its 802.1Q VLAN");
        NativeRefused { driver: String, interface: String, mtu: u32, error: String } = XdpUnsupported => (
            "{driver} refused native XDP on {interface} at MTU {mtu}: {error}")
            hint("use --xdp-mode generic; or lower the MTU, or switch off LRO and hardware GRO");
        GenericRefused { interface: String, error: String } = XdpUnsupported => (
            "cannot attach generic XDP to {interface}: {error}") hint("use --engine kernel");
        NoAfXdp {} = XdpUnsupported => ("this kernel has no AF_XDP") hint("use --engine kernel");
        NoZeroCopy { driver: String, interface: String, mtu: u32, error: String } = XdpUnsupported => (
            "{driver} has no zero-copy on {interface} at MTU {mtu}: {error}") hint("use --xdp-mode auto, or try MTU 1500");
        ZeroCopyNotOffered { driver: String, interface: String, mtu: u32 } = XdpUnsupported => (
            "{driver} has no zero-copy on {interface} at MTU {mtu}") hint("use --xdp-mode auto, or try MTU 1500");
        NativeNotOffered { driver: String, interface: String } = XdpUnsupported => (
            "{driver} offers no native XDP on {interface}")
            hint("use --xdp-mode generic{}",
                if driver == "ena" { "; or use at most half of its channels, with `ethtool -L`" } else { "" });
        MtuStopsNative { driver: String, interface: String, mtu: u32, most_mtu: u32 } = XdpUnsupported => (
            "{driver} has no native XDP on {interface} at MTU {mtu}")
            hint("use --xdp-mode generic, or an MTU of at most {most_mtu}");
        TooManyCpusForNative { driver: String, most_cpus: u32 } = XdpUnsupported => (
            "{driver} has no native XDP on a host with more than {most_cpus} possible CPUs")
            hint("use --xdp-mode generic, or boot with nr_cpus={most_cpus}");
        OffloadStopsNative { driver: String, interface: String, offload: String } = PortHasSettings => (
            "{driver} has no native XDP while {offload} is on") hint("sudo ethtool -K {interface} {offload} off");
        OffloadWouldChange { interface: String, offload: String } = LinkWouldReset => (
            "generic XDP would switch {offload} off and may reset the link of {interface}, which was not named")
            hint("allow it with --interface {interface} on that host");
        GroWouldStop { interface: String } = LinkWouldReset => (
            "generic XDP would suspend GRO for all traffic on {interface}, which was not named")
            hint("allow it with --interface {interface} on that host");
        ModerationHoldsFrames { driver: String, interface: String } = XdpUnsupported => (
            "in zero-copy mode, {driver} would hold paced frames until its next moderated interrupt")
            hint("switch moderation off with `ethtool -C {interface} rx-usecs 0`");
        FillRingTooSmall { interface: String, least_buffers: u32 } = HostLimit => (
            "--ring is too small to keep the NIC's ring of {interface} full in zero-copy mode")
            hint("give --ring at least {least_buffers}");
        ZeroCopyLocksTooMuch { interface: String, needed_kib: u64 } = HostLimit => (
            "zero-copy on so many queues of {interface} would lock {needed_kib} KiB")
            hint("allow it with --xdp-mode zero-copy, or use fewer queues or smaller NIC rings");
        ChainedPassFault { driver: String, mtu: u32 } = DriverFault => (
            "at MTU {mtu}, zero-copy on {driver} can crash a kernel that is not known to be mended")
            hint("use Linux 7.3.7 or later, or an MTU of at most 3814");
        TailroomFault { driver: String, mtu: u32 } = DriverFault => (
            "at MTU {mtu}, zero-copy on {driver} may overwrite part of each frame, which --verify would call corrupt")
            hint("use --xdp-mode native, or Linux 7.3.7 or later");
        WakeUpFault { driver: String, interface: String } = DriverFault => (
            "with this many CPUs, a zero-copy queue of {driver} that runs out of buffers can stand still for 2 s")
            hint("use one queue: ethtool -L {interface} combined 1");
        UnmendedDriver { driver: String, fault: String } = DriverFault => (
            "{driver} {fault}, and this kernel is not known to be mended")
            hint("use --xdp-mode auto, or Linux 7.3.7 or later");
        AddedQueueFault { driver: String, interface: String } = DriverFault => (
            "{driver} may add queues to {interface} for XDP, and zero-copy on one of those can crash the host")
            hint("use --xdp-mode auto, or give the device no more queues than the machine has CPUs");
        JumboFramesUnsafe { interface: String } = DriverFault => (
            "zero-copy can't share {interface} with jumbo frames for kernel sockets, which could crash this kernel")
            hint("wait for the other flows to finish, or use --xdp-mode auto");
        VethHasNoZeroCopy {} = XdpUnsupported => ("veth has no zero-copy") hint("use --xdp-mode auto");
        SocketRefused { queue: u32, interface: String, error: String } = XdpUnsupported => (
            "cannot open an AF_XDP socket on queue {queue} of {interface}: {error}");
        FrameTooLarge {} = XdpUnsupported => ("the frame is too large for AF_XDP");
        InvalidDescriptors {} = XdpUnsupported => ("the kernel rejected AF_XDP descriptors as invalid")
            hint("use --tx-engine kernel");
        BusyPollRefused { error: String } = HostLimit => ("cannot switch busy polling on: {error}")
            hint("leave out --busy-poll");
        TooManyQueues { interface: String, most_queues: u32 } = HostLimit => ("{interface} has more than {most_queues} queues")
            hint("use fewer: ethtool -L {interface} combined 16");
        ProgramRefused { error: String } = KernelTooOld => ("the kernel refused the XDP program: {error}")
            hint("it needs multi-buffer XDP, which came with Linux 5.18; or use --engine kernel");
        NoMultiBuffer { sending: bool } = KernelTooOld => (
            "this kernel's AF_XDP can't carry whole jumbo frames, which came with Linux 6.6")
            hint("{}, or use --size 3750 or less",
                if sending { "send with --tx-engine kernel" } else { "use --capture head or --rx-engine kernel" });
        LinkWouldReset { driver: String, interface: String } = LinkWouldReset => (
            "attaching to {driver} may reset the link of {interface}, which was not named")
            hint("allow it with --interface {interface} on that host");
        OtherProgram { interface: String, program_id: u32 } = XdpInUse => (
            "{interface} already has an XDP program (id {program_id}), which is left alone")
            hint("`bpftool prog show id {program_id}` tells whose it is; stop that, or receive with --rx-engine kernel");
        ProgramAbove { interface: String } = XdpInUse => ("{interface} or a device above it already has an XDP program")
            hint("it is left alone; stop it, or receive with --rx-engine kernel");
        QueueInUse { queue: u32, interface: String } = XdpInUse => (
            "another process has an AF_XDP socket on queue {queue} of {interface}")
            hint("wait for it to finish, or use --engine kernel");
        OtherModeInUse { interface: String } = XdpInUse => ("other flows are using {interface} in another mode");
        FlowTableFull { flows: u32 } = XdpInUse => ("the interface is already receiving {flows} flows");

        // Clocks and timestamps.
        CannotStamp { interface: String } = NoHardwareTimestamps => ("{interface} can't stamp every packet");
        StampingOff { interface: String } = NoHardwareTimestamps => ("stamping is off on {interface}")
            hint("allow the change with --interface {interface} on that host");
        NicClockUnreadable { device: String } = NoHardwareTimestamps => ("cannot read {device}");
        PacketsUnstamped { interface: String, mode: String } = NoHardwareTimestamps => (
            "{interface} gave the packets no hardware timestamps in {mode} mode")
            hint("try --rx-engine kernel, or --timestamps auto");
        ClocksUntrusted { both_synchronised: bool } = ClocksUnsynchronised => ("the two hosts' clocks {}",
            if both_synchronised { "differ by more than they claim" } else { "are not both synchronised" })
            hint("check `chronyc tracking` on each, or use --clock auto");
        ClockBeforeVdif {} = ClocksUnsynchronised => ("VDIF has no times before 2000") hint("set the sending host's clock");

        // Other people's streams.
        NoPacketCame {} = NoPackets => ("no packet came")
            hint("check the source's destination address and port, the firewall, and the MTU along the path");
        NoSequence { packets: u64 } = NoPackets => (
            "{} came, but no two in a row had consecutive numbers", in_packets(packets))
            hint("check --format and --frame-rate, or the counter's offset, width, byte order and step");
        WrongFormat { packets: u64, fitting_format: Option<String> } = NoPackets => (
            "{} came, but none in that format", in_packets(packets))
            hint("{}", fitting_format.map_or_else(
                || "check --format, or say where the packets carry a number with --counter".into(),
                |format| format!("use --format {format}")));
        NoneReachedEngine { packets: u64, engine: String } = NoPackets => (
            "{} reached this host, but none reached the {engine} engine", in_packets(packets))
            hint("XDP misses fragments and what comes by another interface; try --engine kernel");

        // Other tools at the far end.
        PeerSilent { far_end: String } = NoAnswer => ("no answer from {far_end}")
            hint("check that it is running, that it allows this host, and that no firewall blocks its UDP port");
        NoPeerListening { tool: String, address: String } = ServerUnreachable => ("no {tool} listens at {address}")
            hint("start one there, or give its port as HOST:PORT");
        WrongReplySize { far_end: String, reply_bytes: u64, asked_bytes: u64 } = PeerMismatch => (
            "{far_end} replied with {reply_bytes} bytes, not {asked_bytes}");
        PeerCountsDisagree { far_end: String } = PeerMismatch => (
            "the counts of {far_end} don't fit the packets that were sent") hint("another client may be using it; try again");
        UdpmonVersion { far_end: String, theirs: i64, ours: i64 } = VersionMismatch => (
            "{far_end} speaks version {theirs}, not {ours}")
            hint("run UDPmon 1.5 there, or `wirepace serve --protocol udpmon`");
        PeerBusy { far_end: String } = ServerBusy => ("{far_end} is busy with another test") hint("try again in a minute");
        PeerRefused { far_end: String, why: String } = ServerRefused => ("{far_end} refused the test: {why}");
        PeerBrokeOff { far_end: String, why: String } = ConnectionLost => ("the connection to {far_end} failed: {why}")
            hint("check that this is the right port and --protocol, and see the far end's log");
        PayloadTooSmall { tool: String, least_bytes: u32, payload_bytes: u32 } = BadInput => (
            "a {tool} takes payloads of at least {least_bytes} bytes, not {payload_bytes}")
            hint("use sizes from {least_bytes} up");
        UdpmonCountTooHigh { most_packets: u64 } = BadInput => (
            "UDPmon counts at most {} packets in a test", count(most_packets))
            hint("shorten --time or --count, or run `wirepace serve` at the far end");
        SlotOver {} = SlotMissed => ("the run's slot is already over") hint("check this host's clock");
        SlotOutlasted {} = SlotMissed => ("the test outlasted its slot") hint("give the test a link-rtt");
    }
}
