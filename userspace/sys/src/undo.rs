//! Undoes changes to the host however this process ends. Every change that would outlast the process goes through here.
//!
//! A forked child waits for a pipe to close, which even SIGKILL brings about, and then takes steps that were
//! made ready before the fork. It runs no other program, so it works in any caller's.

use std::ffi::CString;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;

use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::link::LinkAttribute;
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_ROUTE;

use crate::ethtool::settings::Setting;
use crate::ethtool::{self, InterfaceCall};
use crate::link::{Link, addressed, brought_up, inside};
use crate::namespace::Namespace;
use crate::netlink::serialise;
use crate::pci;
use crate::rss::UdpHash;
use crate::sysctl::{self, Sysctl};

const LINK_LOCAL_PREFIX_LENGTH: u8 = 64;
/// More than any sysctl of an interface holds.
const LONGEST_SYSCTL: usize = 64;

/// A change that is about to be made. Undoing one that wasn't made is harmless.
pub enum Change<'a> {
    /// To a link in the calling thread's namespace.
    AddressAdded { link: &'a Link, address: IpAddr, prefix_length: u8 },
    /// A link that is up in the calling thread's namespace goes to another. It gets its sysctls, its link-local
    /// addresses and its plain routes back, and nothing else that was set on it.
    Moved { link: &'a Link, to: &'a Namespace },
    /// An offload goes off, such as `rx-lro`.
    OffloadSwitchedOff { interface: &'a str, feature: &'a str },
    /// Hardware timestamping is set to something other than `earlier`.
    StampingChanged { interface: &'a str, earlier: libc::hwtstamp_config },
    /// The NIC hashes other fields of UDP than `earlier`.
    UdpHashChanged { interface: &'a str, earlier: UdpHash },
    /// It gets back the value that it has now.
    Setting { interface: &'a str, setting: Setting },
    /// The same for some bits of a PCI register.
    PciField(&'a pci::Field),
}

/// A socket acts on the namespace that it was opened in, whoever holds it.
struct Request {
    socket: Socket,
    bytes: Vec<u8>,
    /// The `errno` which says that there was nothing to undo.
    harmless: i32,
}

impl Request {
    fn new(namespace: &Namespace, message: Message, flags: u16, harmless: i32) -> io::Result<Self> {
        let socket = namespace.run(|| Socket::new(NETLINK_ROUTE))??;
        Ok(Self { socket, bytes: serialise(message, flags), harmless })
    }

    /// Returns the `errno`, or 0. It allocates nothing and takes no lock, so the child of a fork may call it.
    fn send(&self) -> i32 {
        #[repr(C)]
        struct Acknowledgement {
            header: libc::nlmsghdr,
            negative_errno: i32,
        }
        let fd = self.socket.as_raw_fd();
        let mut answer = std::mem::MaybeUninit::<Acknowledgement>::zeroed();
        // SAFETY: each buffer has the length that is given, and any bytes are a valid `Acknowledgement`.
        let errno = unsafe {
            let is_answered = libc::send(fd, self.bytes.as_ptr().cast(), self.bytes.len(), 0) >= 0
                && libc::recv(fd, answer.as_mut_ptr().cast(), size_of::<Acknowledgement>(), 0) >= 0;
            if is_answered { -answer.assume_init().negative_errno } else { libc::EIO }
        };
        if errno == self.harmless { 0 } else { errno }
    }
}

/// Writes a sysctl, unless it has that value: even an idle write can have effects. Returns the `errno`, or 0. The child
/// of a fork may call it.
fn restore_sysctl(path: &CString, value: &[u8]) -> i32 {
    let mut now = [0_u8; LONGEST_SYSCTL];
    // SAFETY: `path` ends in a zero, and each buffer has the length that is given.
    unsafe {
        let fd = libc::open(path.as_ptr(), libc::O_RDWR);
        if fd < 0 {
            return *libc::__errno_location();
        }
        let length = libc::read(fd, now.as_mut_ptr().cast(), now.len());
        let is_restored =
            now.get(..length as usize) == Some(value) || libc::pwrite(fd, value.as_ptr().cast(), value.len(), 0) >= 0;
        let errno = if is_restored { 0 } else { *libc::__errno_location() };
        libc::close(fd);
        errno
    }
}

/// One thing that the child does.
enum Step {
    Netlink(Request),
    Ioctl(InterfaceCall),
    /// An ioctl that may have to wait for the parent's sockets to go.
    Setting(InterfaceCall),
    PciField(pci::Field, u16),
    /// In the namespace of the thread that made the child.
    Sysctl {
        path: CString,
        value: Vec<u8>,
    },
}

impl Step {
    fn netlink(namespace: &Namespace, message: Message, flags: u16, harmless: i32) -> io::Result<Self> {
        Request::new(namespace, message, flags, harmless).map(Self::Netlink)
    }

    fn descriptor(&self) -> Option<RawFd> {
        match self {
            Self::Netlink(request) => Some(request.socket.as_raw_fd()),
            Self::Ioctl(call) | Self::Setting(call) => Some(call.socket.as_raw_fd()),
            Self::PciField(field, _) => Some(field.file.as_raw_fd()),
            Self::Sysctl { .. } => None,
        }
    }

    /// Returns the `errno`, or 0.
    fn take(&mut self) -> i32 {
        match self {
            Self::Netlink(request) => request.send(),
            Self::Ioctl(call) => call.make(),
            Self::Setting(call) => call.make_patiently(),
            Self::PciField(field, bits) => {
                field.write(*bits).map_or_else(|error| error.raw_os_error().unwrap_or(libc::EIO), |()| 0)
            }
            Self::Sysctl { path, value } => restore_sysctl(path, value),
        }
    }
}

/// The sysctls come before the link goes up, since they say which addresses and routes it then gets.
fn moving_back(link: &Link, home: &Namespace, away: &Namespace) -> io::Result<Vec<Step>> {
    let name = LinkAttribute::IfName(link.name.clone());
    let move_back = Message::SetLink(addressed(0, vec![name.clone(), inside(home)]));
    let mut steps = vec![Step::netlink(away, move_back, 0, libc::ENODEV)?];
    for Sysctl { path, value } in sysctl::of_interface(&link.name).into_iter().filter(Sysctl::is_writable) {
        steps.push(Step::Sysctl { path: CString::new(path.into_os_string().into_vec())?, value });
    }
    for address in link.chosen_link_local_addresses()? {
        let add = Message::NewAddress(link.address(address, LINK_LOCAL_PREFIX_LENGTH));
        steps.push(Step::netlink(home, add, NLM_F_CREATE | NLM_F_EXCL, libc::EEXIST)?);
    }
    steps.push(Step::netlink(home, Message::SetLink(brought_up(addressed(0, vec![name]))), 0, 0)?);
    for add in link.route_requests()? {
        steps.push(Step::netlink(home, add, NLM_F_CREATE, libc::EEXIST)?);
    }
    Ok(steps)
}

impl Change<'_> {
    /// The steps that undo it. `home` is the calling thread's namespace.
    fn steps(&self, home: &Namespace) -> io::Result<Vec<Step>> {
        let step = match *self {
            Self::Moved { link, to } => return moving_back(link, home, to),
            Self::AddressAdded { link, address, prefix_length } => {
                let remove = Message::DelAddress(link.address(address, prefix_length));
                Step::netlink(home, remove, 0, libc::EADDRNOTAVAIL)?
            }
            Self::OffloadSwitchedOff { interface, feature } => Step::Ioctl(ethtool::switching_on(interface, feature)?),
            Self::UdpHashChanged { interface, earlier } => Step::Ioctl(earlier.setting(interface)?),
            Self::Setting { interface, setting } => Step::Setting(setting.setting_to(interface, None)?),
            Self::PciField(field) => Step::PciField(field.try_clone()?, field.read()?),
            Self::StampingChanged { interface, earlier } => {
                // SAFETY: this request takes a `hwtstamp_config`.
                Step::Ioctl(unsafe { InterfaceCall::new(interface, libc::SIOCSHWTSTAMP, earlier) }?)
            }
        };
        Ok(vec![step])
    }
}

/// Dropping it undoes the changes, and waits until that is done.
pub struct Undo {
    /// The child, and the pipe that holds it back.
    child: Option<(libc::pid_t, OwnedFd)>,
}

impl Undo {
    pub fn prepare(changes: &[Change<'_>]) -> io::Result<Self> {
        let (wait, release) = io::pipe()?;
        let home = Namespace::current()?;
        let mut steps = Vec::new();
        for change in changes {
            steps.extend(change.steps(&home)?);
        }
        let mut kept = vec![wait.as_raw_fd(), home.as_fd().as_raw_fd()];
        kept.extend(steps.iter().filter_map(Step::descriptor));
        kept.sort_unstable();
        kept.dedup();
        // SAFETY: the child makes only system calls, on memory that was made ready above, and never returns.
        match crate::checked(unsafe { libc::fork() })? {
            0 => wait_and_undo(wait.as_raw_fd(), &kept, &mut steps),
            child => Ok(Self { child: Some((child, release.into())) }),
        }
    }

    /// Undoes the changes now.
    pub fn run(&mut self) -> io::Result<()> {
        let Some((child, release)) = self.child.take() else { return Ok(()) };
        drop(release);
        let mut status = 0;
        // SAFETY: `status` is writable.
        while let Err(error) = crate::checked(unsafe { libc::waitpid(child, &raw mut status, 0) }) {
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        match libc::WEXITSTATUS(status) {
            _ if !libc::WIFEXITED(status) => Err(io::Error::other("the process that restores them was killed")),
            0 => Ok(()),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        let _ = self.run();
    }
}

/// The child's whole life. Its exit status is the first `errno`. `kept` are the descriptors that it needs, in order.
fn wait_and_undo(wait: RawFd, kept: &[RawFd], steps: &mut [Step]) -> ! {
    // SAFETY: these system calls may be made after a fork. They get only local variables, and close only descriptors
    // that nothing here uses again.
    unsafe {
        // Out of reach of the terminal's Ctrl-C, and of the parent's signal handlers.
        let mut signals = std::mem::zeroed();
        libc::sigfillset(&raw mut signals);
        libc::sigprocmask(libc::SIG_SETMASK, &raw const signals, std::ptr::null_mut());
        libc::setpgid(0, 0);
        // The parent's sockets and XDP links must end with the parent.
        let mut first = 0;
        for next_kept in kept.iter().map(|fd| *fd as u32).chain([u32::MAX]) {
            if first < next_kept {
                libc::syscall(libc::SYS_close_range, first, next_kept - 1, 0);
            }
            first = next_kept.wrapping_add(1);
        }
        let mut byte = 0_u8;
        libc::read(wait, (&raw mut byte).cast(), 1);
        let errors = steps.iter_mut().map(Step::take);
        libc::_exit(errors.fold(0, |first, errno| if first == 0 { errno } else { first }))
    }
}
