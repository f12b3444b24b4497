//! A trial's set-up, and its load against scripted agents.

use std::collections::BTreeMap;

use wirepace_core::findings::{Error, ErrorCode, Notice, Warning};
use wirepace_core::measure::tally::Tally;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::results::journal::Entry;
use wirepace_core::results::outcome::{Drained, Sent};
use wirepace_core::results::record::{Interval, Record, TraceRow};
use wirepace_core::results::result::{ClockBasis, EndSetup, TrialResult};
use wirepace_core::results::verdict::Verdict;
use wirepace_core::time::{MILLISECOND, Mono, SECOND};
use wirepace_core::trial::{Capture, Direction, FlowSettings, FlowSpec, Limit, Mode, Pattern, Timestamp, TrialSpec};
use wirepace_core::{Failure, Result};

use crate::control::Patience;
use crate::control::message::{Event, HostClock, Leg, Persistence, Request};
use crate::coordinator::agents::Agents;
use crate::coordinator::links::{End, Links, Redial};
use crate::coordinator::observer::Observer;
use crate::coordinator::{load, setup};

const PACKETS: u64 = 1000;
const LOAD_NS: i64 = 10 * SECOND;
const CONTROL_DELAY_NS: i64 = 5 * MILLISECOND;

/// How the two agents differ from faultless ones. Times count from the start of set-up.
#[derive(Default)]
struct Faults {
    /// No packet passes before this.
    dark_until_ns: i64,
    /// An end has named its interface, so attaching may reset the link.
    may_reset: bool,
    /// The far end receives nothing in this mode.
    deaf_mode: Option<Mode>,
    /// The path drops every packet whose traffic class is not 0.
    drops_marked: bool,
    /// The far end answers no request.
    is_mute: bool,
    /// Events of the far end, so long after the load has started. `Aborted` is its last.
    during_load: Vec<(i64, Event)>,
    /// How long the far end's driver holds what it sends.
    far_held_ns: i64,
}

struct Scripted {
    faults: Faults,
    now: Mono,
    /// By time, and then in the order of their making.
    due: BTreeMap<(Mono, usize), (End, Event)>,
    made: usize,
    legs: Vec<Leg>,
    /// The far end's modes that have not been refused, best first.
    far_modes: Vec<Mode>,
    is_open: [bool; 2],
}

impl Scripted {
    fn say(&mut self, end: End, after_ns: i64, event: Event) {
        self.made += 1;
        self.due.insert((self.now + CONTROL_DELAY_NS + after_ns, self.made), (end, event));
    }

    fn legs_from(&self, end: End) -> Vec<usize> {
        (0..self.legs.len()).filter(|leg| End::sending(self.legs[*leg].spec.direction) == end).collect()
    }

    fn prepared(&self, end: End, legs: Vec<usize>) -> Event {
        let mode = if end == End::Far { self.far_modes[0] } else { Mode::Native };
        Event::Prepared(legs.into_iter().map(|leg| (leg, 7, EndSetup::new(mode, "port".into(), None))).collect())
    }

    fn check(&mut self, end: End, legs: Vec<usize>, by_socket: bool) {
        let path_alive = self.now >= Mono(self.faults.dark_until_ns);
        self.say(end, 0, Event::CheckSent { path_alive });
        let is_deaf = end.other() == End::Far && self.faults.deaf_mode == Some(self.far_modes[0]);
        let is_dropped = self.faults.drops_marked && self.legs[0].spec.settings.traffic_class() != 0;
        for leg in
            self.legs_from(end).into_iter().filter(|leg| legs.contains(leg) && path_alive && !is_deaf && !is_dropped)
        {
            let checked = Event::Checked { leg, by_socket, capture: Capture::Full, timestamp: Timestamp::Xdp, cpu: 0 };
            self.say(end.other(), 0, checked);
        }
    }

    fn start(&mut self, end: End) {
        for leg in self.legs_from(end) {
            let held_ns = if end == End::Far { self.faults.far_held_ns } else { 0 };
            let sent = Sent { packets: PACKETS, span_ns: LOAD_NS, scheduled_ns: LOAD_NS, held_ns, ..Sent::default() };
            self.say(end, LOAD_NS, Event::SenderFinished { leg, sent });
            for half in [0, 1] {
                let mut tally = Tally::default();
                tally.counts.received = PACKETS / 2;
                let range_ns = [half * LOAD_NS / 2, (half + 1) * LOAD_NS / 2];
                let interval = Interval::new(0, &self.legs[leg].spec, 8000.0, range_ns, &tally);
                self.say(end.other(), range_ns[1], Event::Entries(vec![(leg, Entry::Interval(Box::new(interval)))]));
            }
        }
        if end == End::Far {
            for (after_ns, event) in std::mem::take(&mut self.faults.during_load) {
                self.say(end, after_ns, event);
            }
        }
    }
}

impl Links for Scripted {
    fn now(&self) -> Mono {
        self.now
    }

    fn wall_ns(&self) -> i64 {
        self.now.0
    }

    fn can_redial(&self, _: End) -> bool {
        false
    }

    fn redial(&mut self, _: End) -> Redial {
        Redial::Pending
    }

    fn is_open(&self, end: End) -> bool {
        self.is_open[end as usize]
    }

    fn send(&mut self, end: End, request: Request) {
        let reply = match request {
            _ if end == End::Far && self.faults.is_mute => return,
            Request::Connect { legs } => {
                self.legs = legs;
                Event::Connected(HostClock {
                    boot_id: None,
                    anchor_ns: 0,
                    read_error_ns: 0,
                    synchronised_within_ns: None,
                })
            }
            Request::PrepareReceivers { .. } => self.prepared(end, self.legs_from(end.other())),
            Request::PrepareSenders { .. } => self.prepared(end, self.legs_from(end)),
            Request::Check { legs, by_socket } => return self.check(end, legs, by_socket),
            Request::Refuse { .. } if end == End::Far => {
                self.far_modes.remove(0);
                return;
            }
            Request::Arm { .. } | Request::Cancel => Event::Done,
            Request::StartLoad(_) => return self.start(end),
            Request::Drain { leg, .. } => {
                let mut tally = Box::<Tally>::default();
                tally.counts.received = PACKETS;
                self.say(end, 0, Event::Total { leg, tally, basis: ClockBasis::UNKNOWN });
                Event::Drained { leg, drained: Drained::new(0, ClockBasis::UNKNOWN) }
            }
            Request::Finish => Event::Finished(Box::default()),
            _ => return,
        };
        self.say(end, 0, reply);
    }

    fn receive(&mut self, until: Mono) -> Option<(End, Event)> {
        let until = until.min(self.now + 50 * MILLISECOND);
        let Some(next) = self.due.first_entry().filter(|next| next.key().0 <= until) else {
            self.now = until;
            assert!(self.now < Mono(3600 * SECOND), "the coordinator waits for ever");
            return None;
        };
        let ((at, _), (end, event)) = next.remove_entry();
        self.now = at;
        let was_open = self.is_open[end as usize];
        self.is_open[end as usize] &= !matches!(event, Event::Aborted(_));
        was_open.then_some((end, event))
    }

    fn set_patience(&mut self, _: Patience) {}

    fn hang_up(&mut self) {
        self.is_open = [false; 2];
    }
}

#[derive(Default)]
pub struct Notes(pub Vec<Notice>);

impl Observer for Notes {
    fn record(&mut self, _: Record) {}

    fn trace(&mut self, _: usize, _: &[TraceRow]) {}

    fn note(&mut self, note: Notice) {
        self.0.push(note);
    }

    fn is_interrupted(&self) -> bool {
        false
    }
}

struct Run {
    result: Result<TrialResult>,
    notes: Vec<Notice>,
    took_s: i64,
}

fn flow(name: &str, pattern: Pattern) -> FlowSpec {
    let flow = FlowSpec::new(Direction::Forward, 1000, pattern, Limit::Count(PACKETS), FlowSettings::default());
    FlowSpec { name: name.into(), ..flow }
}

fn paced(name: &str) -> FlowSpec {
    flow(name, Pattern::Paced { gap_ns: (LOAD_NS / PACKETS as i64) as f64 })
}

fn run(flows: Vec<FlowSpec>, faults: Faults) -> Run {
    let far_modes = vec![Mode::ZeroCopy, Mode::Native, Mode::Generic];
    let patience = Patience::between_trials(faults.may_reset);
    let links = Scripted {
        faults,
        now: Mono(0),
        due: BTreeMap::new(),
        made: 0,
        legs: Vec::new(),
        far_modes,
        is_open: [true; 2],
    };
    let mut agents = Agents::new(links, [None, Some("far.example.org".into())]);
    agents.patience = patience;
    let mut notes = Notes::default();
    let spec = TrialSpec { flows: flows.clone(), interval_ns: SECOND, trace: false };
    let result = setup::prepare(&mut agents, &spec, None, 0, &mut notes).map(|legs| {
        let flows = flows.into_iter().map(|flow| (flow, Encapsulation::default())).collect();
        load::run(&mut agents, 0, setup::Ready { flows, legs }, Persistence::None, &mut notes).unwrap().1
    });
    Run { result, notes: notes.0, took_s: agents.now().0 / SECOND }
}

pub fn codes(notices: &[Notice]) -> Vec<&str> {
    notices.iter().map(|notice| notice.code.as_str()).collect()
}

#[test]
fn a_faultless_trial_takes_its_time_and_counts_every_packet() {
    let Run { result, notes, took_s } = run(vec![paced("a")], Faults::default());
    let result = result.unwrap();
    assert_eq!((result.verdict, result.flows[0].receiver.packets, took_s), (Verdict::Valid, PACKETS, 10));
    assert_eq!([notes, result.notices], [[], []]);
}

#[test]
fn a_link_that_is_dark_for_half_a_minute_costs_no_mode() {
    let Run { result, notes, took_s } =
        run(vec![paced("a")], Faults { dark_until_ns: 30 * SECOND, may_reset: true, ..Faults::default() });
    assert_eq!(result.unwrap().flows[0].receiver.setup.as_ref().unwrap().mode, Mode::ZeroCopy);
    assert_eq!((codes(&notes), took_s), (vec!["waiting-for-path"], 40));
}

#[test]
fn a_mode_that_carries_no_probe_is_refused_at_its_own_end() {
    let faults = Faults { deaf_mode: Some(Mode::ZeroCopy), ..Faults::default() };
    let Run { result, notes, .. } = run(vec![paced("a")], faults);
    assert_eq!(result.unwrap().flows[0].receiver.setup.as_ref().unwrap().mode, Mode::Native);
    assert_eq!((codes(&notes), notes[0].host.as_deref()), (vec!["mode-passed-over"], Some("far.example.org")));
}

#[test]
fn a_class_is_blamed_only_if_the_same_packets_pass_without_it() {
    let mut marked = paced("a");
    marked.settings.dscp = 46;
    let Run { result, notes, .. } = run(vec![marked.clone()], Faults { drops_marked: true, ..Faults::default() });
    assert!(result.is_err_and(|failure| failure.is(ErrorCode::DscpBlocked)) && notes.is_empty());

    let mut capable = paced("a");
    capable.settings.ecn = Some(wirepace_core::trial::Ecn::Ect1);
    let dropping = || Faults { drops_marked: true, ..Faults::default() };
    assert!(run(vec![capable.clone()], dropping()).result.is_err_and(|failure| failure.is(ErrorCode::EcnBlocked)));
    capable.settings.dscp = 46;
    assert!(run(vec![capable], dropping()).result.is_err_and(|failure| failure.is(ErrorCode::DscpBlocked)));

    let result = run(vec![marked], Faults { deaf_mode: Some(Mode::ZeroCopy), ..Faults::default() }).result;
    assert_eq!(result.unwrap().flows[0].receiver.setup.as_ref().unwrap().mode, Mode::Native);
}

#[test]
fn an_agent_that_never_answers_is_given_up_after_150_s() {
    let Run { result, took_s, .. } = run(vec![paced("a")], Faults { is_mute: true, ..Faults::default() });
    let failure = result.unwrap_err();
    assert!(failure.is(ErrorCode::ConnectionLost) && failure.message.starts_with("far.example.org: "), "{failure}");
    assert_eq!(took_s, 150);
}

#[test]
fn a_receiver_that_vanishes_leaves_what_it_had_reported_and_no_loss() {
    let gone = Event::Aborted(Failure::of(Error::ConnectionLost { cause: "it was closed".into() }));
    let faults = Faults { during_load: vec![(7 * SECOND, gone)], ..Faults::default() };
    let result = run(vec![paced("a")], faults).result.unwrap();
    assert_eq!((result.verdict, result.reason_code.as_deref()), (Verdict::Failed, Some("broke-off")));
    assert_eq!((result.flows[0].receiver.packets, result.flows[0].lost.total), (PACKETS / 2, 0));
}

#[test]
fn a_server_that_is_stopped_interrupts_the_trial() {
    let faults = Faults { during_load: vec![(SECOND, Event::Stopping)], ..Faults::default() };
    assert_eq!(run(vec![paced("a")], faults).result.unwrap().verdict, Verdict::Interrupted);
}

#[test]
fn a_warning_that_flows_share_is_given_once() {
    let shared = |flow| Notice::from(Warning::TraceTruncated { rows: 5 }).of_flow(flow);
    let events = ["a", "b"].map(shared).into_iter().map(|notice| Event::Notice(Box::new(notice)));
    let faults = Faults { during_load: events.map(|event| (SECOND, event)).collect(), ..Faults::default() };
    let result = run(vec![paced("a"), paced("b")], faults).result.unwrap();
    assert_eq!((codes(&result.notices), result.notices[0].flows.join(" ")), (vec!["trace-truncated"], "a b".into()));
}

#[test]
fn a_round_trip_reports_what_the_responders_driver_held() {
    let faults = Faults { far_held_ns: 40 * MILLISECOND, ..Faults::default() };
    let result = run(vec![flow("a", Pattern::Request)], faults).result.unwrap();
    assert_eq!(result.flows[0].sender.held_ns, Some(40 * MILLISECOND));
    assert_eq!(codes(&result.notices), ["driver-held-packets"]);
}
