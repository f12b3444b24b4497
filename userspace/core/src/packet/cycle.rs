//! Values that a flow's packets take in turn, such as sizes or ports.

/// Gives the value for a sequence number. It divides only for a number that doesn't follow the last.
#[derive(Clone, Debug)]
pub struct Cycle<T> {
    values: Box<[T]>,
    next_sequence: u64,
    next_place: usize,
}

impl<T: Copy> Cycle<T> {
    /// `None` if there are no values.
    pub fn new(values: impl IntoIterator<Item = T>) -> Option<Self> {
        let values: Box<[T]> = values.into_iter().collect();
        (!values.is_empty()).then_some(Self { values, next_sequence: 0, next_place: 0 })
    }

    #[inline(always)]
    pub fn at(&mut self, sequence: u64) -> T {
        let place = if sequence == self.next_sequence { self.next_place } else { self.place_of(sequence) };
        self.next_sequence = sequence.wrapping_add(1);
        self.next_place = if place + 1 == self.values.len() { 0 } else { place + 1 };
        self.values[place]
    }

    /// Gives the values from this sequence number on, one for each call.
    #[inline(always)]
    pub fn starting_at(&self, sequence: u64) -> impl FnMut() -> T {
        let (values, mut place) = (&*self.values, self.place_of(sequence));
        move || {
            place = if place < values.len() { place } else { 0 };
            place += 1;
            values[place - 1]
        }
    }

    #[cold]
    fn place_of(&self, sequence: u64) -> usize {
        (sequence % self.values.len() as u64) as usize
    }

    /// Calls `count` with each value that some of these packets have, and how many.
    pub fn for_range(&self, first: u64, packets: u64, mut count: impl FnMut(T, u64)) {
        for_places(self.values.len(), first, packets, |place, packets| count(self.values[place], packets));
    }
}

/// Calls `count` with each place in a cycle of `length` that some of these packets have, and how many.
pub fn for_places(length: usize, first: u64, packets: u64, mut count: impl FnMut(usize, u64)) {
    let length = length as u64;
    let (whole_cycles, rest) = (packets / length, packets % length);
    let places = (first % length..length).chain(0..length).take(packets.min(length) as usize);
    for (step, place) in (0..).zip(places) {
        count(place as usize, whole_cycles + u64::from(step < rest));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_counts_as_its_packets_do_one_by_one() {
        let mut cycle = Cycle::new([0, 1, 0, 2, 0]).unwrap();
        for (first, packets) in [(0, 0), (3, 1), (4, 3), (7, 5), (9, 23)] {
            let [mut together, mut singly] = [[0; 3]; 2];
            cycle.for_range(first, packets, |value: usize, packets| together[value] += packets);
            (first..first + packets).for_each(|sequence| singly[cycle.at(sequence)] += 1);
            assert_eq!(together, singly);
        }
    }
}
