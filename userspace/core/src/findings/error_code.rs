//! The kinds of error that a script can tell apart.

use crate::named::named;

named! {
    /// What `error.code` holds. Errors share a code where a script would act alike on them.
    #[non_exhaustive]
    ErrorCode {
        /// The error has only its message, as in the earliest files.
        Unspecified = "unspecified",
        /// An option, plan or file is wrong.
        BadInput = "bad-input",
        /// An output file exists, or is in use.
        FileExists = "file-exists",
        /// A result file can't be read to its end.
        FileDamaged = "file-damaged",
        /// A newer version wrote the file.
        FileTooNew = "file-too-new",
        /// A call to the operating system failed.
        SystemError = "system-error",
        /// An end did something that the other did not expect.
        InternalError = "internal-error",
        /// A thread that sends or receives has ended.
        WorkerDied = "worker-died",
        /// The run was stopped before any load.
        Interrupted = "interrupted",
        /// The trial's verdict is `failed`.
        TrialFailed = "trial-failed",
        /// A name has no address.
        UnknownHost = "unknown-host",
        /// No server answers on the control port.
        ServerUnreachable = "server-unreachable",
        /// The ends have different keys, or this one has none.
        WrongKey = "wrong-key",
        /// The far end doesn't understand the request.
        VersionMismatch = "version-mismatch",
        /// The control connection broke, or its agent fell silent.
        ConnectionLost = "connection-lost",
        /// The server was stopped during the test.
        ServerStopped = "server-stopped",
        /// The far end has no room for the test now.
        ServerBusy = "server-busy",
        /// The request is beyond what the server allows.
        ServerRefused = "server-refused",
        /// TCP gets through and UDP doesn't.
        UdpBlocked = "udp-blocked",
        /// The path drops packets with the DSCP asked for, and carries them without it.
        DscpBlocked = "dscp-blocked",
        /// The path drops ECN-capable packets, and carries them without ECN.
        EcnBlocked = "ecn-blocked",
        /// The test's TCP streams never connected.
        TcpBlocked = "tcp-blocked",
        /// A firewall or NAT admits no more sessions.
        SessionLimit = "session-limit",
        /// Test traffic reaches another server than the control connection.
        OtherServer = "other-server",
        /// Probes get no answer.
        NoAnswer = "no-answer",
        /// Another tool's answer doesn't fit what was sent.
        PeerMismatch = "peer-mismatch",
        /// The payload is larger than the path carries.
        PathMtu = "path-mtu",
        /// No engine got a full-size probe across.
        ProbeNotCarried = "probe-not-carried",
        /// The route doesn't leave by the port or address asked for.
        WrongRoute = "wrong-route",
        /// The interface reports no speed.
        LineRateUnknown = "line-rate-unknown",
        /// `listen` had nothing that it could measure.
        NoPackets = "no-packets",
        /// No interface has the name.
        NoSuchInterface = "no-such-interface",
        /// An interface is down, gone or stuck.
        LinkDown = "link-down",
        /// Another program has the port.
        AddressInUse = "address-in-use",
        /// The address can't be bound.
        CannotListen = "cannot-listen",
        /// Kernel sockets on `--loop` would cost a port its settings.
        PortHasSettings = "port-has-settings",
        /// The process lacks a capability.
        NoPrivileges = "no-privileges",
        /// A limit of the host is too low.
        HostLimit = "host-limit",
        /// The port lacks the setting, or won't take a value of it.
        SettingRefused = "setting-refused",
        /// The kernel lacks that congestion control.
        CongestionUnavailable = "congestion-unavailable",
        /// The kernel, driver or device lacks that XDP mode.
        XdpUnsupported = "xdp-unsupported",
        /// The kernel lacks multi-buffer XDP.
        KernelTooOld = "kernel-too-old",
        /// Another program or flow has the interface's XDP hook or queue.
        XdpInUse = "xdp-in-use",
        /// Attaching would reset a link that was not named.
        LinkWouldReset = "link-would-reset",
        /// The mode would meet a known fault of the driver.
        DriverFault = "driver-fault",
        /// The NIC doesn't stamp the packets.
        NoHardwareTimestamps = "no-hardware-timestamps",
        /// The clocks can't be trusted as asked.
        ClocksUnsynchronised = "clocks-unsynchronised",
        /// A pScheduler test doesn't fit its slot.
        SlotMissed = "slot-missed",
    }
}

impl ErrorCode {
    /// Whether the user's input is at fault, rather than a host or the path.
    pub fn is_bad_input(self) -> bool {
        matches!(self, Self::BadInput | Self::FileExists | Self::FileDamaged | Self::FileTooNew | Self::NoSuchInterface)
    }
}
