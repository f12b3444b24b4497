//! The control links to the two agents, and the clock that waits on them are timed by.

use std::time::Duration;

use crossbeam_channel::select;
use wirepace_core::time::{MILLISECOND, Mono};
use wirepace_core::trial::Direction;
use wirepace_datapath::duration;

use crate::control::message::{Event, Request};
use crate::control::redial::Redial;
use crate::control::{AgentLink, Patience};

/// So that the user's wish to stop is noticed.
const LONGEST_WAIT_NS: i64 = 50 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Near = 0,
    Far = 1,
}

impl End {
    pub const BOTH: [Self; 2] = [Self::Near, Self::Far];

    pub fn sending(direction: Direction) -> Self {
        if direction == Direction::Forward { Self::Near } else { Self::Far }
    }

    pub fn other(self) -> Self {
        if self == Self::Near { Self::Far } else { Self::Near }
    }
}

/// All that a coordinator knows of the world. Tests give it agents on virtual time.
pub trait Links: Send {
    fn now(&self) -> Mono;
    fn is_open(&self, end: End) -> bool;
    /// A link that has closed shows when it is next read.
    fn send(&mut self, end: End, request: Request);
    /// `None` is no event within a moment, or by `until`. A link's last event is `Aborted`.
    fn receive(&mut self, until: Mono) -> Option<(End, Event)>;
    fn set_patience(&mut self, patience: Patience);
    /// As [`AgentLink::outlive_outages`], for the far end.
    fn outlive_outages(&mut self, _redial: Option<(Redial, Duration)>) {}
    fn is_cut_off(&self) -> bool {
        false
    }
    fn hang_up(&mut self);
}

impl Links for [Option<AgentLink>; 2] {
    fn now(&self) -> Mono {
        wirepace_datapath::now()
    }

    fn is_open(&self, end: End) -> bool {
        self[end as usize].is_some()
    }

    fn send(&mut self, end: End, request: Request) {
        if let Some(link) = &self[end as usize] {
            let _ = link.send(request);
        }
    }

    fn receive(&mut self, until: Mono) -> Option<(End, Event)> {
        let never = crossbeam_channel::never();
        let [near, far] = self.each_ref().map(|link| link.as_ref().map_or(&never, |link| &link.inbox));
        let (end, event) = select! {
            recv(near) -> event => (End::Near, event),
            recv(far) -> event => (End::Far, event),
            default(duration((until - self.now()).min(LONGEST_WAIT_NS))) => return None,
        };
        match event {
            Ok(event) => Some((end, event)),
            Err(_) => Some((end, Event::Aborted(self[end as usize].take()?.closed()))),
        }
    }

    fn set_patience(&mut self, patience: Patience) {
        self.iter().flatten().for_each(|link| link.set_patience(patience));
    }

    fn outlive_outages(&mut self, redial: Option<(Redial, Duration)>) {
        if let [Some(near), Some(far)] = self {
            near.share_outages_of(far);
            far.outlive_outages(redial);
        }
    }

    fn is_cut_off(&self) -> bool {
        self[End::Far as usize].as_ref().is_some_and(AgentLink::is_cut_off)
    }

    fn hang_up(&mut self) {
        *self = [None, None];
    }
}
