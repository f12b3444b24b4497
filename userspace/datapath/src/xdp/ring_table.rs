//! Which of a worker's ring buffers takes a flow's heads. A ring buffer has a lock, so no two queues write to the same.

use std::ops::Range;

use wirepace_sys::ebpf::{Delivery, RINGS};

use super::users::Users;

/// Where a flow's heads come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrivals {
    /// Few or none will come, so any single ring buffer will do.
    Rare,
    OnQueue(u32),
    /// On each of so many queues.
    OnAll(u32),
}

impl Arrivals {
    pub(super) fn rings(self) -> u32 {
        match self {
            Self::Rare | Self::OnQueue(_) => 1,
            Self::OnAll(queues) => queues.max(1),
        }
    }
}

/// One ring buffer, or one for each queue.
#[derive(Clone)]
pub(super) struct Rings {
    /// In the XDP program's map.
    pub indices: Range<u32>,
    /// How many heads each holds.
    pub capacity: u32,
    pub flows: Users,
    /// Those of its flows, while it has any.
    arrivals: Arrivals,
}

impl Rings {
    pub fn delivery(&self) -> Delivery {
        Delivery::Heads { first_ring: self.indices.start, queues: self.arrivals.rings() }
    }
}

#[derive(Default)]
pub(super) struct RingTable(Vec<Rings>);

impl RingTable {
    /// Those that other flows from the same queues use, or else idle ones. They are in use while the result lives.
    pub fn claim(&mut self, arrivals: Arrivals) -> Option<Rings> {
        let fitting = self.0.iter_mut().filter(|rings| rings.indices.len() as u32 == arrivals.rings());
        let usable = fitting.filter(|rings| {
            arrivals == Arrivals::Rare
                || [arrivals, Arrivals::Rare].contains(&rings.arrivals)
                || rings.flows.count() == 0
        });
        let rings = usable.min_by_key(|rings| rings.arrivals != arrivals)?;
        if arrivals != Arrivals::Rare {
            rings.arrivals = arrivals;
        }
        Some(rings.clone())
    }

    pub fn add(&mut self, indices: Range<u32>, capacity: u32, arrivals: Arrivals) -> Rings {
        let rings = Rings { indices, capacity, flows: Users::default(), arrivals };
        self.0.push(rings.clone());
        rings
    }

    /// So many indices in a row that none of the tables has.
    pub fn free_indices<'a>(tables: impl Iterator<Item = &'a Self>, count: u32) -> Option<Range<u32>> {
        let first = tables.flat_map(|table| &table.0).map(|rings| rings.indices.end).max().unwrap_or(0);
        Some(first..first + count).filter(|indices| indices.end as usize <= RINGS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flows_on_different_queues_never_share_a_ring_and_an_idle_ring_is_used_again() {
        let mut table = RingTable::default();
        let _rare = table.add(0..1, 100, Arrivals::Rare).indices;
        let first = table.claim(Arrivals::OnQueue(3)).unwrap();
        assert_eq!(table.claim(Arrivals::OnQueue(3)).unwrap().indices, 0..1);
        assert_eq!(table.claim(Arrivals::Rare).unwrap().indices, 0..1);
        assert!(table.claim(Arrivals::OnQueue(5)).is_none() && table.claim(Arrivals::OnAll(8)).is_none());
        assert_eq!(RingTable::free_indices([&table].into_iter(), 8), Some(1..9));
        assert_eq!(RingTable::free_indices([&table].into_iter(), RINGS as u32), None);
        drop(first);
        assert_eq!(table.claim(Arrivals::OnQueue(5)).unwrap().indices, 0..1);
    }
}
