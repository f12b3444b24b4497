//! Answers iperf3's clients, several at once, for `serve`.
//!
//! It sends UDP only to the address of a control connection, which TCP's handshake has proved, and only while that
//! connection stands. So nobody can aim it at a third party.

mod session;
mod shared;
mod streams;
mod xdp;

use std::collections::hash_map::Entry;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tracing::warn;
use wirepace_core::Result;
use wirepace_datapath::{Datapath, lock, spawn};
use wirepace_engine::agent::Budget;
use wirepace_sys::{cpu, udp};

use self::shared::{NAME, Shared};
use super::datagram::{HELLO, WELCOME};
use super::message::{Cookie, state};
use crate::control::Control;
use crate::responder::{RECEIVE_BUFFER_BYTES, bind_each, may_be_a_service};

/// Connections that have yet to send a cookie.
const MOST_UNNAMED: usize = 256;

/// Has its ports, but doesn't answer until it is started.
pub struct Server {
    listeners: Vec<Socket>,
    datagrams: Vec<Socket>,
}

fn listen(local: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(local), Type::STREAM, None)?;
    if local.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&local.into())?;
    socket.listen(MOST_UNNAMED as i32)?;
    socket.set_nonblocking(true).map(|()| socket)
}

impl Server {
    /// With no `address`, on all of both IP versions.
    pub fn bind(address: Option<SocketAddr>, port: u16) -> Result<Self> {
        let listeners = bind_each(NAME, address, port, listen)?;
        Ok(Self { listeners, datagrams: bind_each(NAME, address, port, |local| udp::open(local, true))? })
    }

    /// Answers within a server's limits until the process ends, on threads that have the caller's capabilities.
    pub fn start(self, budget: Arc<Budget>, datapath: Arc<Datapath>) -> Result<()> {
        let cpus = datapath.options().cpus.clone();
        let shared = Arc::new(Shared {
            budget,
            datapath,
            sessions: Mutex::default(),
            awaited_hellos: Mutex::default(),
            unnamed: AtomicUsize::new(0),
            quiet_until: Default::default(),
        });
        let work = move || {
            if let Some(Err(error)) = cpus.map(|cpus| cpu::confine(&cpus)) {
                warn!("cannot keep the {NAME} server to --cpus: {error}");
            }
            self.run(&shared);
        };
        spawn(NAME, work).map(drop)
    }

    fn run(&self, shared: &Arc<Shared>) {
        let mut inbox = udp::Inbox::new(16, HELLO.len());
        for order in 0.. {
            udp::wait_readable(self.listeners.iter().chain(&self.datagrams), Duration::from_secs(60));
            for listener in &self.listeners {
                match listener.accept() {
                    Ok((socket, _)) => shared.take_connection(socket, order),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    // With no descriptors left, the connection stays waiting.
                    Err(_) => thread::sleep(Duration::from_millis(10)),
                }
            }
            for socket in &self.datagrams {
                // An unconnected socket has no errors of its own to report.
                let _ = inbox.receive(socket, |datagram| _ = shared.take_hello(socket, datagram, order));
            }
        }
    }
}

impl Shared {
    fn take_connection(self: &Arc<Self>, socket: Socket, order: u64) {
        let Ok(control) = Control::new(socket) else { return };
        if let Err(why) = self.budget.check_peer(control.peer.ip()) {
            return self.complain(control.peer, &why.message);
        }
        if self.unnamed.load(Ordering::Relaxed) >= MOST_UNNAMED {
            return self.complain(control.peer, "too many connections have sent nothing");
        }
        self.unnamed.fetch_add(1, Ordering::Relaxed);
        let shared = self.clone();
        let greet = move || {
            let cookie = control.message(&|| false);
            shared.unnamed.fetch_sub(1, Ordering::Relaxed);
            if let Ok(cookie) = cookie {
                shared.take_cookie(control, cookie, order);
            }
        };
        if spawn(NAME, greet).is_err() {
            self.unnamed.fetch_sub(1, Ordering::Relaxed);
        }
    }

    /// A known cookie is a session's stream, and any other begins a session.
    fn take_cookie(&self, control: Control, cookie: Cookie, order: u64) {
        let (deliver, streams) = mpsc::channel();
        let mut sessions = lock(&self.sessions);
        let is_full = self.budget.most_clients().is_some_and(|most| sessions.len() >= most);
        match sessions.entry(cookie) {
            Entry::Occupied(session) if session.get().0 == control.peer.ip() => {
                // A session that has all its streams takes no more.
                return drop(session.get().1.send((order, control.socket)));
            }
            Entry::Vacant(place) if !is_full => _ = place.insert((control.peer.ip(), deliver)),
            _ => {
                drop(sessions);
                self.budget.count_refusal();
                // The client may have gone.
                let _ = control.write(&[state::BUSY]);
                return self.complain(control.peer, "the server has as many clients as --max-clients allows");
            }
        }
        drop(sessions);
        session::serve(self, &control, streams);
        lock(&self.sessions).remove(&cookie);
    }

    fn take_hello(&self, listener: &Socket, datagram: &udp::Datagram<'_>, order: u64) -> Option<()> {
        let source =
            datagram.source().filter(|source| datagram.length == HELLO.len() && !may_be_a_service(source.port()))?;
        let deliver = lock(&self.awaited_hellos).get(&source.ip())?.clone();
        let mut local = source;
        local.set_ip(datagram.destination?.0);
        local.set_port(listener.local_addr().ok()?.as_socket()?.port());
        let socket = udp::open(local, true).ok()?;
        socket.connect(&source.into()).ok()?;
        udp::enlarge_receive_buffer(&socket, RECEIVE_BUFFER_BYTES).ok()?;
        socket.send(&WELCOME).ok()?;
        deliver.send((order, socket)).ok()
    }
}
