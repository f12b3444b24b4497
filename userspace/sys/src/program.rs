//! Loads the XDP program, attaches it, and keeps its maps.

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libbpf_rs::{MapCore, MapFlags, MapHandle, Object, ObjectBuilder, libbpf_sys};
use wirepace_ebpf::{Bare, Delivery, Iperf3Stream, QUEUES, Reading, Rule, StreamRings, StreamRule, program, slot_of};

use crate::checked;
use crate::head_ring::HeadRing;

const DEVICE_BOUND_ONLY: u32 = 1 << 6;
const GENERIC_MODE: u32 = 1 << 1;
const NATIVE_MODE: u32 = 1 << 2;

/// A program that hands packets to AF_XDP sockets.
pub struct Redirector {
    program: OwnedFd,
    sockets: MapHandle,
}

pub struct Program {
    redirector: Redirector,
    rules: MapHandle,
    iperf3_streams: MapHandle,
    stream: MapHandle,
    stream_packets: MapHandle,
    rings: MapHandle,
}

/// A BPF link. The program stays attached exactly as long as this is open, so not even SIGKILL leaves it behind.
pub struct Attachment {
    _link: OwnedFd,
}

pub(crate) fn io_error(error: libbpf_rs::Error) -> io::Error {
    io::Error::other(format!("{error:#}"))
}

pub(crate) fn incomplete() -> io::Error {
    io::Error::other("the BPF object is incomplete")
}

pub(crate) fn load(bytes: &[u8], bound_to: Option<u32>) -> io::Result<Object> {
    // Failing to load is one of the ways in which a mode is found wanting, and is reported as that.
    libbpf_rs::set_print(None);
    let mut object = ObjectBuilder::default().open_memory(bytes).map_err(io_error)?;
    if let Some((interface, mut program)) = bound_to.zip(object.progs_mut().next()) {
        program.set_ifindex(interface);
        program.set_flags(DEVICE_BOUND_ONLY);
    }
    object.load().map_err(io_error)
}

pub(crate) fn map(object: &Object, name: &str) -> io::Result<MapHandle> {
    MapHandle::try_from(&object.maps().find(|map| map.name() == name).ok_or_else(incomplete)?).map_err(io_error)
}

impl Redirector {
    fn of(object: &Object) -> io::Result<Self> {
        let program = object.progs().next().ok_or_else(incomplete)?.as_fd().try_clone_to_owned()?;
        Ok(Self { program, sockets: map(object, "sockets")? })
    }

    /// The benchmark's, which takes all that comes to one port and counts nothing.
    pub fn bare(kind: Bare) -> io::Result<Self> {
        Self::of(&load(kind.program(), None)?)
    }

    /// Never replaces another program.
    pub fn attach(&self, interface: u32, native: bool) -> io::Result<Attachment> {
        let options = libbpf_sys::bpf_link_create_opts {
            sz: size_of::<libbpf_sys::bpf_link_create_opts>() as _,
            flags: if native { NATIVE_MODE } else { GENERIC_MODE },
            ..Default::default()
        };
        let program = self.program.as_raw_fd();
        // SAFETY: `options` is valid for the call, and a result that isn't an error is a new descriptor.
        let link = unsafe {
            let fd = checked(libbpf_sys::bpf_link_create(program, interface as i32, libbpf_sys::BPF_XDP, &options))?;
            OwnedFd::from_raw_fd(fd)
        };
        Ok(Attachment { _link: link })
    }

    pub fn serve_queue(&self, queue: u32, socket: BorrowedFd<'_>) -> io::Result<()> {
        self.sockets.update(&queue.to_ne_bytes(), &socket.as_raw_fd().to_ne_bytes(), MapFlags::ANY).map_err(io_error)
    }
}

impl Deref for Program {
    type Target = Redirector;

    fn deref(&self) -> &Redirector {
        &self.redirector
    }
}

impl Program {
    /// With `stamping_interface`, the variant that reads that NIC's timestamps and attaches only to it, natively.
    pub fn load(stamping_interface: Option<u32>) -> io::Result<Self> {
        let load = |reading| Self::load_variant(reading, stamping_interface);
        load(Reading::InPlace).or_else(|_| load(Reading::ByHelpers))
    }

    pub fn load_variant(reading: Reading, stamping_interface: Option<u32>) -> io::Result<Self> {
        let object = load(program(reading, stamping_interface.is_some()), stamping_interface)?;
        Ok(Self {
            redirector: Redirector::of(&object)?,
            rules: map(&object, "rules")?,
            iperf3_streams: map(&object, "iperf3_streams")?,
            stream: map(&object, "stream")?,
            stream_packets: map(&object, "stream_packets")?,
            rings: map(&object, "rings")?,
        })
    }

    /// The flow's frames go whole to the socket of whichever queue they arrive on.
    pub fn add_rule(&self, rule: Rule) -> io::Result<()> {
        self.set_rule(rule, Delivery::AnySocket)
    }

    /// Also clears the flow's counters.
    pub fn set_rule(&self, rule: Rule, delivery: Delivery) -> io::Result<()> {
        self.rules.update(&key(rule.token), &rule.to_bytes(delivery), MapFlags::ANY).map_err(io_error)
    }

    pub fn add_iperf3_stream(&self, stream: Iperf3Stream, rule: Rule) -> io::Result<()> {
        let (key, value) = stream.to_bytes(rule);
        self.iperf3_streams.update(&key, &value, MapFlags::NO_EXIST).map_err(io_error)
    }

    pub fn remove_iperf3_stream(&self, stream: Iperf3Stream, rule: Rule) -> io::Result<()> {
        self.iperf3_streams.delete(&stream.to_bytes(rule).0).map_err(io_error)
    }

    /// Makes a ring buffer for at least so many heads, which rules then know by `index`.
    pub fn add_ring(&self, index: u32, heads: u32) -> io::Result<HeadRing> {
        let ring = HeadRing::new(heads)?;
        let descriptor = ring.as_fd().as_raw_fd();
        self.rings.update(&index.to_ne_bytes(), &descriptor.to_ne_bytes(), MapFlags::ANY).map_err(io_error)?;
        Ok(ring)
    }

    fn rule_value(&self, token: u32) -> io::Result<Vec<u8>> {
        Ok(self.rules.lookup(&key(token), MapFlags::ANY).map_err(io_error)?.unwrap_or_default())
    }

    /// The queue on which the flow's latest path check arrived.
    pub fn checked_queue(&self, token: u32) -> io::Result<Option<u32>> {
        Ok(Rule::checked_queue(&self.rule_value(token)?))
    }

    pub fn remove_rule(&self, token: u32) -> io::Result<()> {
        self.add_rule(Rule { token, ..Rule::default() })
    }

    /// How many of a flow's packets the program has seen on each queue.
    pub fn packets(&self, token: u32) -> io::Result<Vec<u64>> {
        Ok(Rule::packets(&self.rule_value(token)?))
    }

    /// Without `rings`, the stream's frames go whole to the socket of whichever queue they arrive on.
    pub fn set_stream(&self, rule: Option<StreamRule>, rings: Option<StreamRings>) -> io::Result<()> {
        self.stream.update(&[0; 4], &StreamRule::to_bytes(rule, rings), MapFlags::ANY).map_err(io_error)
    }

    /// How many packets of any stream the program has seen on each queue.
    pub fn stream_packets(&self) -> io::Result<Vec<u64>> {
        let on_queue = |queue: u32| {
            let value = self.stream_packets.lookup(&queue.to_ne_bytes(), MapFlags::ANY).map_err(io_error)?;
            let bytes = value.and_then(|bytes| bytes.first_chunk().copied());
            bytes.map(u64::from_ne_bytes).ok_or_else(incomplete)
        };
        (0..QUEUES as u32).map(on_queue).collect()
    }

    /// Runs the program on one frame with `BPF_PROG_TEST_RUN`. Returns its verdict and the frame as it left it.
    pub fn run_on(&self, frame: &[u8]) -> io::Result<(u32, Vec<u8>)> {
        let mut out = vec![0_u8; frame.len()];
        let mut options = libbpf_sys::bpf_test_run_opts {
            sz: size_of::<libbpf_sys::bpf_test_run_opts>() as _,
            data_in: frame.as_ptr().cast(),
            data_size_in: frame.len() as u32,
            data_out: out.as_mut_ptr().cast(),
            data_size_out: out.len() as u32,
            ..Default::default()
        };
        // SAFETY: both buffers are as long as `options` says, and outlive the call.
        checked(unsafe { libbpf_sys::bpf_prog_test_run_opts(self.program.as_raw_fd(), &mut options) })?;
        out.truncate(options.data_size_out as usize);
        Ok((options.retval, out))
    }
}

fn key(token: u32) -> [u8; 4] {
    (slot_of(token) as u32).to_ne_bytes()
}
