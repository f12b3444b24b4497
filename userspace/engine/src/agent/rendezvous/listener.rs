//! The side of the handshake that waits to be called. It sends load only where a caller has proved itself.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use socket2::Socket;
use wirepace_core::packet::probe::{Kind, LARGEST_PAYLOAD};
use wirepace_core::time::SECOND;
use wirepace_core::{Context, Result};
use wirepace_datapath::{FlowDirectory, Handshake, lock, now, random, spawn};
use wirepace_sys::udp::{self, Datagram};

use super::message::{Association, Secret, name_of, parse, sign, write};
use crate::agent::limits::Budget;
use crate::control::key::Key;
use crate::control::message::Ticket;
use crate::control::nonce;

/// Holds a flow's packets from a new port until its own socket takes them.
const BUFFER_BYTES: i32 = 4 << 20;
const USUAL_WAIT: Duration = Duration::from_millis(250);
/// After load has been forwarded, its worker waits to hear that there is no more.
const WAIT_AFTER_LOAD: Duration = Duration::from_millis(1);

struct Caller {
    ticket: Ticket,
    /// Makes the challenge for each address, so that none has to be remembered. It changes with each proof, so that no
    /// answer serves twice.
    secret: Secret,
    admit: Sender<Result<Association>>,
    was_heard: bool,
    /// This host's address that the caller was admitted on.
    local: Option<IpAddr>,
    /// Where the caller has proved itself since, until its flow follows.
    moved_to: Option<SocketAddr>,
}

struct Shared {
    port: u16,
    budget: Arc<Budget>,
    /// By their tickets' names.
    callers: Mutex<HashMap<Secret, Caller>>,
    flows: Arc<FlowDirectory>,
    /// Set only in a server. `None` is an open one.
    key: OnceLock<Option<Key>>,
}

/// Answers callers on the listener's port. Each that is admitted gets its own socket on that port.
pub struct UdpListener(Arc<Shared>);

/// A caller that may come, and later move, for as long as this lives.
pub struct Expected {
    shared: Arc<Shared>,
    name: Secret,
    pub admitted: Receiver<Result<Association>>,
}

impl Expected {
    /// Whether a `HELLO` has come.
    pub fn was_heard(&self) -> bool {
        lock(&self.shared.callers).get(&self.name).is_some_and(|caller| caller.was_heard)
    }

    /// A new address that the caller has proved since the last call.
    pub fn take_new_address(&self) -> Option<SocketAddr> {
        lock(&self.shared.callers).get_mut(&self.name)?.moved_to.take()
    }

    pub fn flow_directory(&self) -> Arc<FlowDirectory> {
        self.shared.flows.clone()
    }
}

impl Drop for Expected {
    fn drop(&mut self) {
        lock(&self.shared.callers).remove(&self.name);
    }
}

fn open_listening(address: SocketAddr) -> std::io::Result<Socket> {
    let socket = udp::open(address, true)?;
    udp::report_marks(&socket)?;
    udp::enlarge_receive_buffer(&socket, BUFFER_BYTES)?;
    Ok(socket)
}

impl UdpListener {
    pub fn start(addresses: &[SocketAddr], budget: Arc<Budget>) -> Result<Self> {
        let open = |address: &SocketAddr| open_listening(*address).cannot(format!("listen on UDP {address}"));
        let sockets = addresses.iter().map(open).collect::<Result<Vec<_>>>()?;
        let shared = Arc::new(Shared {
            port: addresses[0].port(),
            budget,
            callers: Mutex::default(),
            flows: Arc::default(),
            key: OnceLock::new(),
        });
        let watched = Arc::downgrade(&shared);
        spawn("udp-listener", move || watch(&sockets, &watched))?;
        Ok(Self(shared))
    }

    /// From now on, a caller that has this key is told if its ticket is unknown here. That shows a load balancer.
    pub fn recognise(&self, key: Option<Key>) {
        self.0.key.get_or_init(|| key);
    }

    pub fn expect(&self, ticket: Ticket) -> Result<Expected> {
        let (admit, admitted) = crossbeam_channel::bounded(1);
        let name = name_of(&ticket);
        let caller = Caller { ticket, secret: random()?, admit, was_heard: false, local: None, moved_to: None };
        lock(&self.0.callers).insert(name, caller);
        Ok(Expected { shared: self.0.clone(), name, admitted })
    }
}

fn watch(sockets: &[Socket], shared: &Weak<Shared>) {
    let mut inbox = udp::Inbox::new(16, LARGEST_PAYLOAD);
    let mut forwarded_at = None;
    loop {
        let has_forwarded = forwarded_at.is_some_and(|at| now() - at < SECOND);
        udp::wait_readable(sockets, if has_forwarded { WAIT_AFTER_LOAD } else { USUAL_WAIT });
        let Some(shared) = shared.upgrade() else { return };
        let (began, mut is_drained) = (now(), true);
        for socket in sockets {
            let take = |datagram: &Datagram<'_>| {
                if shared.flows.forward(datagram) {
                    forwarded_at = Some(began);
                } else {
                    shared.answer(socket, datagram);
                }
            };
            is_drained &= inbox.receive(socket, take).unwrap_or(false);
        }
        if is_drained {
            shared.flows.mark_read_until(began);
        }
    }
}

impl Shared {
    fn answer(&self, listening: &Socket, datagram: &Datagram<'_>) {
        let Some((peer, (local, ingress))) = datagram.source().zip(datagram.destination) else { return };
        if let Some(reply) = self.reply(datagram.bytes, peer, (local, ingress)) {
            // A caller that gets no reply asks again.
            let _ = udp::send_from(listening, &reply, local, peer);
        }
    }

    /// Takes in a message from `peer` to the address `local`, which came by the interface `ingress`.
    fn reply(&self, message: &[u8], peer: SocketAddr, (local, ingress): (IpAddr, u32)) -> Option<Handshake> {
        let (kind, name, secret) = parse(message)?;
        let mut callers = lock(&self.callers);
        let Some(caller) = callers.get_mut(&name) else {
            let is_client = self.budget.admits(peer.ip()) && nonce::is_signed(self.key.get()?.as_ref(), &secret);
            return (kind == Kind::HELLO && is_client).then(|| write(Kind::UNKNOWN_TICKET, &secret, &name));
        };
        caller.was_heard = true;
        let challenge = sign(&caller.secret, peer.to_string().as_bytes());
        if kind == Kind::HELLO {
            return Some(write(Kind::CHALLENGE, &secret, &challenge));
        }
        if kind == Kind::ANSWER && secret == sign(&caller.ticket, &challenge) {
            caller.secret = sign(&caller.secret, b"next");
            if caller.local.is_none() {
                caller.local = Some(local);
                // It is the channel's only message.
                let _ = caller.admit.try_send(self.associate(peer, local, ingress));
            } else if caller.local == Some(local) && self.budget.admits(peer.ip()) {
                caller.moved_to = Some(peer);
            }
        }
        None
    }

    fn associate(&self, peer: SocketAddr, ip: IpAddr, ingress: u32) -> Result<Association> {
        let mut local = SocketAddr::new(ip, self.port);
        if let (SocketAddr::V6(local), SocketAddr::V6(peer)) = (&mut local, peer) {
            local.set_scope_id(peer.scope_id());
        }
        let socket = udp::open(local, true).and_then(|socket| socket.connect(&peer.into()).map(|()| socket));
        socket.map(|socket| Association { socket, local, peer, ingress }).cannot(format!("open a socket to {peer}"))
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use wirepace_datapath::Greeter;

    use super::super::caller::Credentials;
    use super::*;
    use crate::agent::limits::Limits;

    const LOCAL: (IpAddr, u32) = (IpAddr::V4(Ipv4Addr::LOCALHOST), 1);

    fn port(port: u16) -> SocketAddr {
        (LOCAL.0, port).into()
    }

    /// The answer that `caller` makes to the challenge that goes to `to`.
    fn answer(listener: &UdpListener, caller: &Credentials, to: SocketAddr) -> Handshake {
        caller.answer(&listener.0.reply(&caller.hello(), to, LOCAL).unwrap()).unwrap()
    }

    #[test]
    fn a_caller_moves_only_to_where_it_has_signed_a_fresh_challenge() {
        let listener = UdpListener::start(&[port(0)], Budget::new(Limits::default())).unwrap();
        let (ticket, nonce) = ([1; 16], [2; 16]);
        let (expected, client) = (listener.expect(ticket).unwrap(), Credentials::new(ticket, nonce));
        let moves = |answer: &Handshake, from| {
            assert_eq!(listener.0.reply(answer, from, LOCAL), None);
            expected.take_new_address()
        };
        let first = answer(&listener, &client, port(40_001));
        assert_eq!(moves(&first, port(40_001)), None);
        assert_eq!(expected.admitted.try_recv().unwrap().unwrap().peer, port(40_001));

        let second = answer(&listener, &client, port(40_002));
        assert_eq!(moves(&second, port(40_003)), None, "the challenge went to another port");
        let (_, _, challenge) = parse(&listener.0.reply(&client.hello(), port(40_003), LOCAL).unwrap()).unwrap();
        let without_ticket = write(Kind::ANSWER, &name_of(&ticket), &sign(&name_of(&ticket), &challenge));
        assert_eq!(moves(&without_ticket, port(40_003)), None, "what the path shows is not enough");
        assert_eq!(moves(&second, port(40_002)), Some(port(40_002)));
        assert_eq!(moves(&first, port(40_001)), None, "an answer serves once");
    }

    #[test]
    fn only_a_caller_with_the_key_hears_that_its_ticket_is_unknown() {
        let listener = UdpListener::start(&[port(0)], Budget::new(Limits::default())).unwrap();
        let [key, other] = ["the key of the server", "the key of another"].map(|text| Key::from_text(text).ok());
        listener.recognise(key.clone());
        for (key, is_told) in [(key, true), (other, false), (None, false)] {
            let caller = Credentials::new([1; 16], nonce::signed(key.as_ref()).unwrap());
            assert_eq!(listener.0.reply(&caller.hello(), port(40_001), LOCAL).is_some(), is_told);
        }
    }
}
