//! The near end's ports for sub-flows. They put the sub-flows on queues of their own, and stay the same from one trial
//! to the next, so that an experiment's trials take the same queues and paths.

use std::net::UdpSocket;
use std::ops::Range;

use wirepace_core::spread::{PortPicker, QueueMap};
use wirepace_core::trial::{Direction, MOST_SUBFLOWS_IN_TRIAL};
use wirepace_core::{Context, Result};

use crate::control::message::Leg;
use crate::source::Source;

/// Enough for each of 64 queues to have one, 98 times in 100.
const CANDIDATES_FOR_QUEUES: u32 = 512;
/// For two ports with no addresses. These are beyond what a trial takes in order from the dynamic ports.
const DIRECT_CANDIDATES: Range<u16> = 59_392..60_416;

#[derive(Default)]
pub struct SubflowPorts {
    /// The receivers', forward and in reverse.
    pub maps: [Option<QueueMap>; 2],
    /// Ports that were free when a flow was first spread.
    candidates: Vec<u16>,
}

impl SubflowPorts {
    /// For when another program has taken one.
    pub fn forget(&mut self) {
        self.candidates.clear();
    }

    /// A port for each leg that is a sub-flow. Without a `source`, both ends choose, and choose alike.
    pub fn choose(&mut self, legs: &[Leg], source: Option<&Source>) -> Result<Vec<Option<u16>>> {
        let is_subflow = |leg: &Leg| leg.spec.subflows() > 1;
        if self.candidates.is_empty() && legs.iter().any(is_subflow) {
            self.candidates =
                source.map_or_else(|| Ok(DIRECT_CANDIDATES.collect()), |source| self.free_ports(source))?;
        }
        let mut picker = PortPicker::new(self.candidates.clone(), self.maps.each_ref().map(Option::as_ref));
        let pick = |leg: &Leg| is_subflow(leg).then(|| picker.pick(leg.spec.direction == Direction::Reverse))?;
        Ok(legs.iter().map(pick).collect())
    }

    fn free_ports(&self, source: &Source) -> Result<Vec<u16>> {
        let count = if self.maps.iter().any(Option::is_some) { CANDIDATES_FOR_QUEUES } else { MOST_SUBFLOWS_IN_TRIAL };
        // A host with few ports or descriptors to spare has fewer candidates, and the kernel chooses the rest.
        let sockets: Vec<UdpSocket> = (0..count).map_while(|_| source.reserve(0).ok()).collect();
        sockets.iter().map(|socket| Ok(socket.local_addr().cannot("read a socket's port")?.port())).collect()
    }
}
