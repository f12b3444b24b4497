//! Undoes changes to interfaces however this process ends.
//!
//! A forked child waits for a pipe to close, which even SIGKILL brings about, and then makes requests that were
//! made ready before the fork. It runs no other program, so it works in any caller's.

use crate::ethtool::{self, InterfaceCall};
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::link::LinkAttribute;
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_ROUTE;

use crate::link::{Link, addressed, brought_up, inside};
use crate::namespace::Namespace;
use crate::netlink::serialise;

/// A change that is about to be made. Undoing one that wasn't made is harmless.
pub enum Change<'a> {
    /// To a link in the calling thread's namespace.
    AddressAdded { link: &'a Link, address: IpAddr, prefix_length: u8 },
    /// A link that was up goes to another namespace.
    Moved { name: &'a str, from: &'a Namespace, to: &'a Namespace },
    /// An offload goes off, such as `rx-lro`.
    OffloadSwitchedOff { interface: &'a str, feature: &'a str },
    /// Hardware timestamping is set to something other than `earlier`.
    StampingChanged { interface: &'a str, earlier: libc::hwtstamp_config },
}

/// A socket acts on the namespace that it was opened in, whoever holds it.
struct Request {
    socket: Socket,
    bytes: Vec<u8>,
    /// The `errno` which says that there was nothing to undo.
    harmless: i32,
}

impl Request {
    fn new(namespace: &Namespace, message: Message, harmless: i32) -> io::Result<Self> {
        let socket = namespace.run(|| Socket::new(NETLINK_ROUTE))??;
        Ok(Self { socket, bytes: serialise(message, 0), harmless })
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

/// Dropping it undoes the changes, and waits until that is done.
pub struct Undo {
    /// The child, and the pipe that holds it back.
    child: Option<(libc::pid_t, OwnedFd)>,
}

impl Undo {
    pub fn prepare(changes: &[Change<'_>]) -> io::Result<Self> {
        let (wait, release) = io::pipe()?;
        let (mut requests, mut calls) = (Vec::new(), Vec::new());
        let mut kept = vec![wait.as_raw_fd()];
        for change in changes {
            match *change {
                Change::AddressAdded { link, address, prefix_length } => {
                    let remove = Message::DelAddress(link.address(address, prefix_length));
                    requests.push(Request::new(&Namespace::current()?, remove, libc::EADDRNOTAVAIL)?);
                }
                Change::Moved { name, from, to } => {
                    let name = LinkAttribute::IfName(name.into());
                    let move_back = Message::SetLink(addressed(0, vec![name.clone(), inside(from)]));
                    requests.push(Request::new(to, move_back, libc::ENODEV)?);
                    requests.push(Request::new(from, Message::SetLink(brought_up(addressed(0, vec![name]))), 0)?);
                    kept.push(from.as_fd().as_raw_fd());
                }
                Change::OffloadSwitchedOff { interface, feature } => {
                    calls.push(ethtool::switching_on(interface, feature)?)
                }
                Change::StampingChanged { interface, earlier } => {
                    // SAFETY: this request takes a `hwtstamp_config`.
                    calls.push(unsafe { InterfaceCall::new(interface, libc::SIOCSHWTSTAMP, earlier) }?);
                }
            }
        }
        kept.extend(requests.iter().map(|request| request.socket.as_raw_fd()));
        kept.extend(calls.iter().map(|call| call.socket.as_raw_fd()));
        kept.sort_unstable();
        kept.dedup();
        // SAFETY: the child makes only system calls, on memory that was made ready above, and never returns.
        match crate::checked(unsafe { libc::fork() })? {
            0 => wait_and_undo(wait.as_raw_fd(), &kept, &requests, &mut calls),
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
fn wait_and_undo(wait: RawFd, kept: &[RawFd], requests: &[Request], calls: &mut [InterfaceCall]) -> ! {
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
        let errors = requests.iter().map(Request::send).chain(calls.iter_mut().map(InterfaceCall::make));
        libc::_exit(errors.fold(0, |first, errno| if first == 0 { errno } else { first }))
    }
}
