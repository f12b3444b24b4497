//! Tells a packet that was captured again on another interface from a duplicate.

use std::hash::{DefaultHasher, Hash, Hasher};

/// A packet is remembered for about this many later ones.
const SLOTS: usize = 1 << 18;

#[derive(Clone, Copy)]
struct Sighting {
    flow: u64,
    sequence: u64,
    interface: u64,
}

/// The interfaces on which the latest packets were first seen.
pub struct Sightings(Vec<Option<Sighting>>);

impl Default for Sightings {
    fn default() -> Self {
        Self(vec![None; SLOTS])
    }
}

impl Sightings {
    /// Takes a packet, and returns whether it has already been seen on another interface.
    pub fn is_seen_elsewhere(&mut self, flow: &str, sequence: u64, interface: u64) -> bool {
        let mut hasher = DefaultHasher::new();
        flow.hash(&mut hasher);
        let flow = hasher.finish();
        let slot = &mut self.0[flow.wrapping_add(sequence) as usize % SLOTS];
        match slot {
            Some(first) if (first.flow, first.sequence) == (flow, sequence) => first.interface != interface,
            _ => {
                *slot = Some(Sighting { flow, sequence, interface });
                false
            }
        }
    }
}
