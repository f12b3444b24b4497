//! Turns a source's own numbers, which begin anywhere, wrap, and may begin again, into a sequence from 0.
//!
//! A gap counts as loss only if the source could have sent that much in the time. Other jumps are held until the next
//! packets show whether they were strays or a restart.

use crate::measure::meter::Marks;
use crate::time::{MILLISECOND, SECOND, Stamp};

/// This many packets in a row that don't fit the sequence are a restart.
const HELD: usize = 16;
const NEAR: i64 = HELD as i64;
/// How far back it is known which packets are missing.
const WINDOW: u64 = 1 << 16;
/// A gap this long is believed even when too little has come to know the rate.
const LEAST_BELIEVED_GAP: f64 = 1024.0;
/// A jump within this many times the longest gap that is believed may yet be loss, from a source that sped up.
const DOUBT: f64 = 1000.0;

#[derive(Clone, Copy, Debug)]
pub struct Numbered {
    pub number: u64,
    pub arrived: Stamp,
    pub marks: Option<Marks>,
}

/// The packets since the source's numbers last began.
#[derive(Clone, Copy)]
struct Run {
    expected: u64,
    /// In the sequence.
    first: u64,
    began: Stamp,
    latest: Stamp,
    /// What the run before would have gone on with.
    former: Option<u64>,
}

pub struct Numbering {
    bits: u32,
    step: u64,
    run: Option<Run>,
    next: u64,
    held: Vec<Numbered>,
    /// The first of those may have followed a long loss.
    held_may_be_loss: bool,
    missing: Box<[u64]>,
    is_closed: bool,
    pub restarts: u64,
    pub uncounted: u64,
    /// Silences so long that the numbers may have gone right round.
    pub blind_spells: u64,
    /// Restarts that may have been long losses.
    pub doubtful_jumps: u64,
}

impl Numbering {
    pub fn new((bits, step): (u32, u64)) -> Self {
        Self {
            bits,
            step,
            run: None,
            next: 0,
            held: Vec::with_capacity(HELD),
            held_may_be_loss: false,
            missing: vec![0; WINDOW as usize / 64].into(),
            is_closed: false,
            restarts: 0,
            uncounted: 0,
            blind_spells: 0,
            doubtful_jumps: 0,
        }
    }

    /// The length of the sequence so far.
    #[inline]
    pub fn next(&self) -> u64 {
        self.next
    }

    #[inline]
    fn after(&self, number: u64) -> u64 {
        number.wrapping_add(self.step) & u64::MAX >> (64 - self.bits)
    }

    /// In packets, the shorter way round. `None` if it is no whole number of them.
    fn distance(&self, from: u64, to: u64) -> Option<i64> {
        let unused = 64 - self.bits;
        let (difference, step) = ((to.wrapping_sub(from) << unused) as i64 >> unused, self.step as i64);
        (difference.checked_rem(step)? == 0).then(|| difference / step)
    }

    #[inline]
    fn set_missing(&mut self, sequence: u64, is_missing: bool) {
        let (word, bit) = (&mut self.missing[(sequence % WINDOW / 64) as usize], sequence % 64);
        *word = *word & !(1 << bit) | u64::from(is_missing) << bit;
    }

    fn is_missing(&self, sequence: u64) -> bool {
        self.next - sequence <= WINDOW && self.missing[(sequence % WINDOW / 64) as usize] >> (sequence % 64) & 1 == 1
    }

    /// Calls `count` with the sequence number of each packet that turns out to have one, now or at a later call.
    #[inline]
    pub fn take(&mut self, packet: Numbered, count: &mut impl FnMut(u64, &Numbered)) {
        match self.run {
            Some(run) if packet.number == run.expected && self.held.is_empty() && !self.is_closed => {
                self.advance(0, packet, count);
            }
            _ => self.take_unusual(packet, count),
        }
    }

    #[inline]
    fn advance(&mut self, gap: u64, packet: Numbered, count: &mut impl FnMut(u64, &Numbered)) {
        let (sequence, expected) = (self.next + gap, self.after(packet.number));
        (sequence - gap.min(WINDOW)..sequence).for_each(|lost| self.set_missing(lost, true));
        self.set_missing(sequence, false);
        self.next = sequence + 1;
        if let Some(run) = &mut self.run {
            (run.expected, run.latest) = (expected, packet.arrived);
        }
        count(sequence, &packet);
    }

    /// The place of a number that the run has gone past.
    fn place_behind(&self, number: u64) -> Option<u64> {
        let run = self.run?;
        let behind = self.distance(run.expected, number).filter(|distance| *distance < 0)?.unsigned_abs();
        self.next.checked_sub(behind).filter(|sequence| *sequence >= run.first)
    }

    #[inline(never)]
    fn take_unusual(&mut self, packet: Numbered, count: &mut impl FnMut(u64, &Numbered)) {
        let Some(run) = self.run else { return self.await_pair(packet, count) };
        let ahead = self.distance(run.expected, packet.number);
        let follows_held = self.held.last().and_then(|last| self.distance(last.number, packet.number));
        let follows_held = follows_held.is_some_and(|distance| (1..=NEAR).contains(&distance))
            && !ahead.is_some_and(|ahead| (0..=NEAR).contains(&ahead));
        if let Some(sequence) = self.place_behind(packet.number).filter(|late| !follows_held && self.is_missing(*late))
        {
            self.release(count);
            self.set_missing(sequence, false);
            return count(sequence, &packet);
        }
        if self.is_closed {
            return;
        }

        let per_ns = (self.next - run.first) as f64 / (run.latest - run.began).max(MILLISECOND) as f64;
        let silence_ns = (packet.arrived - run.latest).max(0) as f64;
        let half_way_round = ((1_u64 << (self.bits - 1)) / self.step) as f64;
        if ahead != Some(0) && self.held.is_empty() && per_ns * silence_ns >= half_way_round {
            (self.run, self.blind_spells) = (None, self.blind_spells + 1);
            return self.await_pair(packet, count);
        }
        // Twice the mean rate and a second more, for bursts and for queues on the way.
        let longest_gap = (2.0 * per_ns * (silence_ns + SECOND as f64)).min(half_way_round) + LEAST_BELIEVED_GAP;
        let is_near = |other: u64| self.distance(other, packet.number).is_some_and(|far| (-NEAR..=NEAR).contains(&far));
        // A counter that was reset, or a straggler from before that, can look like a long loss.
        let is_suspect = packet.number <= self.step || run.former.is_some_and(is_near);
        let is_gap = |gap: &i64| {
            (0..=NEAR).contains(gap) || *gap > 0 && *gap as f64 <= longest_gap && !is_suspect && !follows_held
        };
        match ahead.filter(is_gap).map(i64::unsigned_abs).filter(|gap| self.next.saturating_add(*gap) < 1 << 62) {
            Some(gap) => {
                self.release(count);
                self.advance(gap, packet, count);
            }
            None => {
                if self.held.is_empty() {
                    self.held_may_be_loss =
                        !is_suspect && ahead.is_some_and(|gap| gap > 0 && gap as f64 <= DOUBT * longest_gap);
                }
                self.hold(packet, run, count);
            }
        }
    }

    /// Counting begins with two packets in a row, so that a wrong format or a straggler can't begin it.
    fn await_pair(&mut self, packet: Numbered, count: &mut impl FnMut(u64, &Numbered)) {
        if self.is_closed {
            return;
        }
        match self.held.pop() {
            Some(first) if self.after(first.number) == packet.number => {
                self.begin(first, None, count);
                self.advance(0, packet, count);
            }
            other => {
                self.uncounted += u64::from(other.is_some());
                self.held.push(packet);
            }
        }
    }

    fn begin(&mut self, first: Numbered, former: Option<u64>, count: &mut impl FnMut(u64, &Numbered)) {
        let (expected, began) = (first.number, first.arrived);
        self.run = Some(Run { expected, first: self.next, began, latest: began, former });
        self.advance(0, first, count);
    }

    fn hold(&mut self, packet: Numbered, run: Run, count: &mut impl FnMut(u64, &Numbered)) {
        self.held.push(packet);
        let Ok(held) = <[Numbered; HELD]>::try_from(&self.held[..]) else { return };
        let Some(pair) = held.windows(2).position(|pair| self.after(pair[0].number) == pair[1].number) else {
            return self.release(count);
        };
        self.held.truncate(pair);
        self.release(count);
        self.restarts += 1;
        self.doubtful_jumps += u64::from(self.held_may_be_loss);
        self.begin(held[pair], Some(run.expected), count);
        held[pair + 1..].iter().for_each(|packet| self.take(*packet, count));
    }

    /// The run goes on, so what was held was repeated, very late, or no part of it.
    fn release(&mut self, count: &mut impl FnMut(u64, &Numbered)) {
        for index in 0..self.held.len() {
            let packet = self.held[index];
            let Some(sequence) = self.place_behind(packet.number) else {
                self.uncounted += 1;
                continue;
            };
            if self.is_missing(sequence) {
                self.set_missing(sequence, false);
            }
            count(sequence, &packet);
        }
        self.held.clear();
    }

    /// From now on only packets that fill a gap count, so that those in flight aren't taken for lost.
    pub fn close(&mut self, count: &mut impl FnMut(u64, &Numbered)) {
        self.release(count);
        self.is_closed = true;
    }
}
