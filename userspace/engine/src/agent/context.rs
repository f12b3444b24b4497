//! What a session lends to the trial or the TCP streams that it runs.

use wirepace_core::Result;
use wirepace_core::trial::Direction;
use wirepace_datapath::{Notice, PortSet};

use super::Agent;
use super::meeting::Meeting;
use crate::control::CoordinatorLink;
use crate::control::message::{Event, Leg};

pub struct Context<'a> {
    pub agent: &'a Agent,
    pub link: &'a CoordinatorLink,
    pub meeting: &'a Meeting,
    pub ports: &'a mut PortSet,
}

impl Context<'_> {
    pub fn sends(&self, leg: &Leg) -> bool {
        (leg.spec.direction == Direction::Forward) == self.meeting.is_near()
    }

    pub fn warn(&self, text: String) -> Result<()> {
        self.link.send(Event::Warning(text))
    }
}

/// Passes the datapath's notices on to the coordinator. If that has gone, the session's next step finds out.
pub fn notifier(link: &CoordinatorLink) -> impl Fn(Notice) {
    |notice| {
        let _ = link.send(match notice {
            Notice::Note(text) => Event::Note(text),
            Notice::Warning(text) => Event::Warning(text),
        });
    }
}
