//! `serve`: an agent that coordinators reach over TCP.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};
use tracing::{info, info_span, warn};
use wirepace_core::trial::ZonedAddress;

use wirepace_core::{Context, Failure, Result};
use wirepace_sys::privileges::{self, Capability};
use wirepace_sys::{kernel, udp};

use crate::agent::{Activity, Agent, Budget, HostOptions, ServerOptions};
use crate::control::CoordinatorLink;
use crate::control::channel::{Channel, Incoming};
use crate::control::key::Key;
use crate::facts;
use crate::pending::PendingConnections;
use crate::source::listen_failure;
use crate::source::socket_address;
use wirepace_datapath::{Datapath, spawn};

/// How long trials get to wind up when the server is told to stop.
const WINDING_UP: Duration = Duration::from_secs(5);

const TIDYING_PERIOD: Duration = Duration::from_secs(1);
const MOST_IN_HANDSHAKE: usize = 256;

/// Gives up every privilege that a server has no use for. Threads that are already running keep theirs.
pub fn shed_privileges(may_bind_low_ports: bool) -> Result<()> {
    facts::open_while_privileged();
    let needed = [Capability::NetRaw, Capability::NetAdmin, Capability::Bpf, Capability::IpcLock];
    let binding = may_bind_low_ports.then_some(Capability::NetBindService);
    privileges::keep_only(&needed.into_iter().chain(binding).collect::<Vec<_>>()).cannot("give up privileges")
}

pub struct Server {
    agent: Arc<Agent>,
    listeners: Vec<Socket>,
    /// `None` lets anyone in.
    key: Option<Key>,
    pending: PendingConnections,
}

fn listen(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024).map(|()| socket)
}

impl Server {
    /// With no `address`, on all of both IP versions.
    pub fn bind(
        address: Option<IpAddr>,
        port: u16,
        key: Option<Key>,
        server: ServerOptions,
        options: HostOptions,
    ) -> Result<Self> {
        Self::bind_in_zone(address.map(|address| ZonedAddress { address, zone: None }), port, key, server, options)
    }

    /// As [`Self::bind`], for an address that may be link-local.
    pub fn bind_in_zone(
        address: Option<ZonedAddress>,
        port: u16,
        key: Option<Key>,
        server: ServerOptions,
        options: HostOptions,
    ) -> Result<Self> {
        kernel::share_one_heap();
        let address = address.map(|address| socket_address(&address, port)).transpose()?;
        let everywhere = vec![(Ipv4Addr::UNSPECIFIED, port).into(), (Ipv6Addr::UNSPECIFIED, port).into()];
        let (mut listeners, mut addresses) = (Vec::new(), Vec::new());
        for local in address.map_or(everywhere, |address| vec![address]) {
            match listen(local) {
                Ok(listener) => listeners.push(listener),
                Err(error) if address.is_none() && error.raw_os_error() == Some(libc::EAFNOSUPPORT) => continue,
                Err(error) => return Err(bind_failure(local, &error)),
            }
            addresses.push(local);
        }
        let agent = Agent::new(options, &addresses, server)?;
        agent.udp_listener.iter().for_each(|listener| listener.recognise(key.clone()));
        Ok(Self { agent, listeners, key, pending: PendingConnections::new(MOST_IN_HANDSHAKE) })
    }

    /// Tells what the server is doing, from any thread.
    pub fn watch(&self) -> impl Fn() -> Activity + Send + Sync + 'static {
        let budget = self.agent.budget.clone();
        move || budget.activity()
    }

    /// What Wirepace's own responders draw on.
    pub fn budget(&self) -> Arc<Budget> {
        self.agent.budget.clone()
    }

    /// Its workers and ports, which those share too.
    pub fn datapath(&self) -> Arc<Datapath> {
        self.agent.datapath.clone()
    }

    pub fn run(self, stop: impl Fn() -> bool) {
        let mut tidied = Instant::now();
        while !stop() {
            udp::wait_readable(&self.listeners, Duration::from_millis(200));
            for listener in &self.listeners {
                match listener.accept() {
                    Ok((socket, peer)) => self.admit(socket.into(), peer.as_socket()),
                    Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionAborted) => {}
                    Err(error) => {
                        warn!("cannot accept a connection: {error}");
                        thread::sleep(Duration::from_millis(100));
                    }
                }
            }
            self.agent.release_what_is_idle();
            // Returning pages interrupts every thread, so not while a worker is keeping time.
            if tidied.elapsed() > TIDYING_PERIOD && Arc::strong_count(&self.agent) == 1 {
                tidied = Instant::now();
                kernel::release_free_memory();
            }
        }
        drop(self.listeners);
        self.agent.ask_sessions_to_stop();
        let deadline = Instant::now() + WINDING_UP;
        while Arc::strong_count(&self.agent) > 1 && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(10));
        }
    }

    fn admit(&self, stream: TcpStream, peer: Option<SocketAddr>) {
        if let Some(peer) = peer.filter(|peer| !self.agent.budget.admits(peer.ip())) {
            self.agent.budget.count_refusal();
            return warn!("refused {peer}, which is not on the allow list");
        }
        // It fails only if the connection has already gone, or descriptors have run out.
        let Ok(connection) = self.pending.add(&stream) else { return };
        let (agent, key) = (self.agent.clone(), self.key.clone());
        let span = info_span!("client", address = peer.map(tracing::field::display));
        let session = spawn("session", move || {
            let _entered = span.enter();
            let incoming = Channel::from_client(stream, key.as_ref()).inspect_err(|_| agent.budget.count_refusal());
            drop(connection);
            let serve = |incoming| match incoming {
                Incoming::Coordinator(channel) => {
                    CoordinatorLink::to_coordinator(channel).map(|link| agent.serve(link)).map(|()| info!("left"))
                }
                Incoming::Stream(ticket, stream) => agent.admit_stream(&ticket, stream),
            };
            match incoming.and_then(serve) {
                Ok(()) => {}
                Err(failure) => warn!("refused: {failure}"),
            }
        });
        if let Err(failure) = session {
            warn!("{failure}");
        }
    }
}

/// Lets TCP streams, and no coordinator, reach an agent of this process for as long as it lives.
pub(crate) fn accept_streams(local: SocketAddr, agent: Weak<Agent>) -> Result<()> {
    let listener = listen(local).map_err(|error| bind_failure(local, &error))?;
    let accept = move || {
        while agent.strong_count() > 0 {
            udp::wait_readable([&listener], Duration::from_millis(200));
            let incoming = listener.accept().ok().map(|(socket, _)| Channel::from_client(socket.into(), None));
            if let (Some(Ok(Incoming::Stream(ticket, stream))), Some(agent)) = (incoming, agent.upgrade()) {
                // The session that awaits the real stream has a deadline.
                let _ = agent.admit_stream(&ticket, stream);
            }
        }
    };
    spawn("streams", accept).map(drop)
}

fn bind_failure(local: SocketAddr, error: &io::Error) -> Failure {
    listen_failure("listen on", local, error, "--port")
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::sync::atomic::{AtomicBool, Ordering};

    use wirepace_core::results::record::{Record, TraceRow};
    use wirepace_core::results::verdict::Verdict;
    use wirepace_core::trial::{Direction, EndChoice, Engine, FlowSettings, FlowSpec, Limit, Pattern, TrialSpec};
    use wirepace_datapath::Task;
    use wirepace_datapath::Wake;

    use super::*;
    use crate::coordinator::{Coordinator, Observer, Target};

    struct Fault;

    impl Task for Fault {
        fn poll(&mut self, _: &mut Wake) -> u64 {
            panic!("a fault that the test injected")
        }

        fn is_finished(&self) -> bool {
            false
        }
    }

    /// Calls its function when a trial's load starts.
    struct AtStart<F>(F);

    impl<F: FnMut()> Observer for AtStart<F> {
        fn record(&mut self, record: Record) {
            if matches!(record, Record::Start { .. }) {
                self.0();
            }
        }

        fn trace(&mut self, _: usize, _: &[TraceRow]) {}

        fn is_interrupted(&self) -> bool {
            false
        }
    }

    #[test]
    fn a_servers_dead_worker_fails_the_trial_and_the_next_client_is_served() -> Result<()> {
        let (cpu, loopback) = (wirepace_sys::cpu::allowed().cannot("list CPUs")?[0], IpAddr::from(Ipv4Addr::LOCALHOST));
        let port = TcpListener::bind((loopback, 0)).and_then(|free| free.local_addr()).cannot("find a port")?.port();
        let options = HostOptions { cpus: Some(vec![cpu]), ..HostOptions::default() };
        let server = Server::bind(Some(loopback), port, None, ServerOptions::default(), options)?;
        let (datapath, stop) = (server.agent.datapath.clone(), Arc::new(AtomicBool::new(false)));
        let is_stopped = stop.clone();
        thread::spawn(move || server.run(|| is_stopped.load(Ordering::Relaxed)));

        let run = |direction, count, observer: &mut dyn Observer| {
            let target = Target::Host { name: loopback.to_string(), port, key: None, data_address: None };
            let kernel = EndChoice { engine: Some(Engine::Kernel), ..EndChoice::default() };
            let settings = FlowSettings { sender: kernel, receiver: kernel, ..FlowSettings::default() };
            let flow = FlowSpec::new(direction, 100, Pattern::Paced { gap_ns: 1e6 }, Limit::Count(count), settings);
            Coordinator::open(target, HostOptions::default(), None, observer)?.run(&TrialSpec::of(flow), observer)
        };
        for direction in [Direction::Forward, Direction::Reverse] {
            let failed = run(direction, 3_600_000, &mut AtStart(|| drop(datapath.add_task(cpu, Fault))))?;
            assert_eq!(failed.verdict, Verdict::Failed);
            assert!(failed.reason.contains(&format!("the worker on CPU {cpu} died")), "{}", failed.reason);
            assert_eq!(run(direction, 20, &mut AtStart(|| {}))?.flows[0].receiver.packets, 20);
        }
        stop.store(true, Ordering::Relaxed);
        Ok(())
    }
}
