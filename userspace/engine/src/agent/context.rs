//! What a session lends to the trial or the TCP streams that it runs.

use wirepace_core::Result;
use wirepace_core::findings::{Level, Notice, Warning};
use wirepace_core::trial::Direction;
use wirepace_datapath::PortSet;

use super::outbox::Room;
use super::peer_path::PeerPath;
use super::shared::Agent;
use crate::control::CoordinatorLink;
use crate::control::message::Leg;

pub struct Context<'a> {
    pub agent: &'a Agent,
    pub link: &'a CoordinatorLink,
    pub path: &'a PeerPath,
    pub ports: &'a mut PortSet,
    pub room: Room,
    /// No coordinator can see that both ends are there.
    pub is_cut_off: bool,
}

impl<'a> Context<'a> {
    pub fn new(agent: &'a Agent, link: &'a CoordinatorLink, path: &'a PeerPath, ports: &'a mut PortSet) -> Self {
        Self { agent, link, path, ports, room: Room::NONE, is_cut_off: false }
    }

    pub fn sends(&self, leg: &Leg) -> bool {
        (leg.spec.direction == Direction::Forward) == self.path.is_near()
    }

    pub fn warn_of_flow(&self, leg: &Leg, warning: Warning) -> Result<()> {
        self.link.notify(Notice::from(warning).of_flow(&leg.spec.name))
    }
}

/// Passes the notices from a leg's set-up on to the coordinator. If that has gone, the session's next step finds out.
pub fn notifier<'a>(link: &'a CoordinatorLink, leg: &'a Leg) -> impl Fn(Notice) + 'a {
    |notice| {
        let notice = if notice.level == Level::Warning { notice.of_flow(&leg.spec.name) } else { notice };
        let _ = link.notify(notice);
    }
}
