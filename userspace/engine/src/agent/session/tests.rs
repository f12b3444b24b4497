//! Sessions on a clock that the test sets. Those with a trial use kernel sockets on loopback, which needs no root.

#![allow(clippy::unwrap_used)]

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use wirepace_core::findings::ErrorCode;
use wirepace_core::time::{Mono, SECOND};
use wirepace_core::trial::{Direction, EndChoice, Engine, FlowSettings, FlowSpec, Limit, Pattern};
use wirepace_datapath::random;
use wirepace_datapath::{HostOptions, now};

use super::Session;
use crate::agent::limits::Limits;
use crate::agent::shared::{Agent, ServerOptions};
use crate::control::AgentLink;
use crate::control::message::{Approach, Event, Leg, Persistence, Request, Start};
use crate::source::ServerAddress;

const START: Request = Request::StartLoad(Start { ticket: [1; 16], persistence: Persistence::None });

fn agent(listen: &[SocketAddr], server: ServerOptions) -> Arc<Agent> {
    Agent::new(HostOptions::default(), listen, server).unwrap()
}

fn greeted(agent: &Arc<Agent>) -> (Session, AgentLink) {
    let (link, agents_link) = AgentLink::pair();
    let mut session = Session::new(agent.clone(), agents_link, Mono(0));
    assert!(session.step(Some(Request::hello(false)), Mono(0)).is_continue());
    assert!(matches!(link.inbox.try_recv(), Ok(Event::Hello { .. })));
    (session, link)
}

fn abort_code(link: &AgentLink) -> Option<ErrorCode> {
    match link.inbox.try_recv() {
        Ok(Event::Aborted(failure)) => failure.error_code(),
        _ => None,
    }
}

#[test]
fn a_session_ends_after_a_quarter_of_an_hour_with_no_request() {
    let (mut session, _link) = greeted(&agent(&[], ServerOptions::default()));
    assert!(session.step(Some(Request::Confirm), Mono(800 * SECOND)).is_continue());
    assert!(session.step(None, Mono(1700 * SECOND)).is_continue());
    assert!(session.step(None, Mono(1701 * SECOND)).is_break());
}

#[test]
fn a_request_out_of_turn_ends_only_a_session_that_has_not_said_hello() {
    let agent = agent(&[], ServerOptions::default());
    let (mut session, link) = greeted(&agent);
    assert!(session.step(Some(Request::Start), Mono(0)).is_continue());
    assert_eq!(abort_code(&link), Some(ErrorCode::InternalError));

    let (link, agents_link) = AgentLink::pair();
    assert!(Session::new(agent, agents_link, Mono(0)).step(Some(Request::Start), Mono(0)).is_break());
    assert_eq!(abort_code(&link), Some(ErrorCode::InternalError));
}

#[test]
fn a_client_too_many_is_refused_until_another_leaves() {
    let limits = Limits { clients: Some(1), ..Limits::default() };
    let agent = agent(&[], ServerOptions { limits, on_interval: None });
    let first = greeted(&agent);
    let (link, agents_link) = AgentLink::pair();
    assert!(Session::new(agent.clone(), agents_link, Mono(0)).step(Some(Request::hello(false)), Mono(0)).is_break());
    assert_eq!(abort_code(&link), Some(ErrorCode::ServerBusy));
    drop(first);
    greeted(&agent);
}

#[test]
fn a_server_that_is_stopping_says_so_once() {
    let agent = agent(&[], ServerOptions::default());
    let (mut session, link) = greeted(&agent);
    agent.ask_sessions_to_stop();
    (0..3).for_each(|second| assert!(session.step(None, Mono(second * SECOND)).is_continue()));
    assert!(matches!(link.inbox.try_iter().collect::<Vec<_>>()[..], [Event::Stopping]));
}

/// A session on its own thread, whose clock is so far ahead of the real one.
struct Running {
    link: AgentLink,
    ahead_ns: Arc<AtomicI64>,
}

impl Running {
    fn start(agent: Arc<Agent>) -> Self {
        let ((link, agents_link), ahead_ns) = (AgentLink::pair(), Arc::<AtomicI64>::default());
        let skipped_ns = ahead_ns.clone();
        thread::spawn(move || {
            let mut session = Session::new(agent, agents_link, now());
            while let Ok(request) = session.link.receive(session.tick_period()) {
                let _ = session.step(request, now() + skipped_ns.load(Ordering::Relaxed));
            }
        });
        link.send(Request::hello(false)).unwrap();
        Self { link, ahead_ns }
    }

    fn send(&self, request: Request) {
        self.link.send(request).unwrap();
    }

    fn expect<T>(&self, mut pick: impl FnMut(Event) -> Option<T>) -> T {
        let next = || self.link.receive(Duration::from_secs(60)).unwrap().unwrap();
        std::iter::repeat_with(next).find_map(&mut pick).unwrap()
    }
}

/// The near and the far end of a flow, armed.
fn armed(pattern: Pattern, packets: u64, far: ServerOptions) -> [Running; 2] {
    let address = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
    let ends = [agent(&[], ServerOptions::default()), agent(&[address], far)].map(Running::start);
    let [near, far] = &ends;
    let ticket = random().unwrap();
    near.send(Request::Meet { approach: Approach::Call(ServerAddress::of(address).unwrap()), ticket });
    far.send(Request::Meet { approach: Approach::Listen, ticket });
    far.expect(|event| matches!(event, Event::Met(_)).then_some(()));
    near.send(Request::Confirm);

    let kernel = EndChoice { engine: Some(Engine::Kernel), ..EndChoice::default() };
    let settings =
        FlowSettings { sender: kernel, receiver: kernel, wait_ns: Some(10 * SECOND), ..FlowSettings::default() };
    let flow = FlowSpec::new(Direction::Forward, 100, pattern, Limit::Count(packets), settings);
    let leg = |spec| Leg { flow: 0, spec, ticket: random().unwrap() };
    let legs: Vec<_> = [Some(flow.clone()), flow.reply()].into_iter().flatten().map(leg).collect();
    ends.iter().for_each(|end| end.send(Request::Connect { legs: legs.clone() }));
    let clock = |event| if let Event::Connected(clock) = event { Some(clock) } else { None };
    let far_clock = far.expect(clock);
    near.send(Request::Confirm);
    for (end, peer) in [(far, near.expect(clock)), (near, far_clock)] {
        end.send(Request::PrepareReceivers { peer, clock: None, interval_ns: SECOND, trace: false });
    }
    for (receiver, sender) in [(near, far), (far, near)].map(|(receiver, sender)| {
        (receiver.expect(|event| if let Event::Prepared(legs) = event { Some(legs) } else { None }), sender)
    }) {
        sender
            .send(Request::PrepareSenders { tokens: receiver.iter().map(|(leg, token, _)| (*leg, *token)).collect() });
        sender.send(Request::Arm { peer_cpus: Vec::new() });
        sender.expect(|event| matches!(event, Event::Done).then_some(()));
    }
    ends
}

/// Drains a leg of 20 packets, and returns how many of them arrived.
fn received(leg: usize, [sender, receiver]: [&Running; 2]) -> u64 {
    let sent = sender.expect(|event| if let Event::SenderFinished { sent, .. } = event { Some(sent) } else { None });
    receiver.send(Request::Drain { leg, sent: Some(sent) });
    let drained =
        receiver.expect(|event| if let Event::Drained { drained, .. } = event { Some(drained) } else { None });
    drained.subflows[0].received
}

/// Otherwise a slow control connection would be part of the first round trip.
#[test]
fn a_responder_answers_before_its_order_to_start_has_come() {
    let [near, _far] = &armed(Pattern::Request, 20, ServerOptions::default());
    near.send(START);
    assert_eq!(received(1, [near, near]), 20);
}

#[test]
fn a_servers_metrics_get_one_way_flows_and_no_round_trips() {
    for (pattern, wanted) in [(Pattern::Paced { gap_ns: 1e6 }, Some(20)), (Pattern::Request, None)] {
        let [intervals, packets] = <[Arc<AtomicU64>; 2]>::default();
        let (calls, sum) = (intervals.clone(), packets.clone());
        let on_interval: crate::agent::shared::IntervalHook = Box::new(move |interval, _| {
            calls.fetch_add(1, Ordering::Relaxed);
            sum.fetch_add(interval.received, Ordering::Relaxed);
        });
        let [near, far] =
            &armed(pattern, 20, ServerOptions { on_interval: Some(on_interval), ..ServerOptions::default() });
        near.send(START);
        far.send(START);
        received(0, [near, far]);
        let given = (intervals.load(Ordering::Relaxed) > 0).then(|| packets.load(Ordering::Relaxed));
        assert_eq!(given, wanted, "{pattern:?}");
    }
}

#[test]
fn a_trial_that_outlasts_the_servers_time_is_ended() {
    let limits = Limits { time_ns: Some(3600 * SECOND), ..Limits::default() };
    let [_near, far] = &armed(Pattern::Request, 20, ServerOptions { limits, on_interval: None });
    far.send(START);
    far.expect(|event| matches!(event, Event::Progress { .. }).then_some(()));
    far.ahead_ns.store(3606 * SECOND, Ordering::Relaxed);
    let failure = far.expect(|event| if let Event::Aborted(failure) = event { Some(failure) } else { None });
    assert!(failure.is(ErrorCode::ServerRefused), "{failure}");
}
