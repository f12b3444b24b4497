//! Numbers one VDIF thread's frames by their times. The header doesn't say how many make a second.

use crate::packet::vdif::Header;

/// A rate that turns out too low after more seconds than this has changed, rather than been learnt wrongly.
const LEARNING_SECONDS: i64 = 3;

pub struct FrameClock {
    is_given: bool,
    /// Unless given, one more than the highest frame number so far.
    per_second: u32,
    first_second: i64,
    second: i64,
    /// The number of that second's frame 0.
    base: u64,
    /// One more than the highest frame number in that second, in the one before, and ever.
    reach: u32,
    former_reach: u32,
    greatest_reach: u32,
    /// Frames lost at the ends of the first seconds, which showed only once the rate was known.
    pub booked_late: u64,
    /// The frames contradict the rate, so the numbers are wrong.
    pub is_contradicted: bool,
}

impl FrameClock {
    pub fn new(given: Option<u32>, first: &Header) -> Self {
        Self {
            is_given: given.is_some(),
            per_second: given.unwrap_or(0),
            first_second: first.second(),
            second: first.second(),
            // Far from 0, which would look like a counter that was reset.
            base: 1 << 60,
            reach: 0,
            former_reach: 0,
            greatest_reach: 0,
            booked_late: 0,
            is_contradicted: false,
        }
    }

    /// `None` until a second has ended.
    pub fn per_second(&self) -> Option<u32> {
        (self.is_given || self.second != self.first_second).then_some(self.per_second)
    }

    /// The most frames that any second showed, if that is fewer than the rate that was given.
    pub fn shortfall(&self) -> Option<u32> {
        (self.second != self.first_second && self.greatest_reach < self.per_second).then_some(self.greatest_reach)
    }

    #[inline]
    pub fn number(&mut self, header: &Header) -> Option<u64> {
        let (second, reach) = (header.second(), header.frame + 1);
        if second > self.second {
            self.turn_to(second);
        }
        if reach > self.per_second && !self.raise(reach, second) {
            return None;
        }
        if second < self.second {
            self.turn_to(second);
        }
        (self.reach, self.greatest_reach) = (self.reach.max(reach), self.greatest_reach.max(reach));
        Some(self.base.wrapping_add(header.frame.into()))
    }

    fn turn_to(&mut self, second: i64) {
        let (seconds, reach) = (second - self.second, std::mem::take(&mut self.reach));
        if seconds == 1 {
            // Loss doesn't end two seconds in a row at just the same frame, well short of the last.
            let is_short = reach < self.per_second - self.per_second / 16;
            self.is_contradicted |= std::mem::replace(&mut self.former_reach, reach) == reach && is_short;
        }
        self.base = self.base.wrapping_add_signed(seconds * i64::from(self.per_second));
        self.second = second;
    }

    /// Returns whether the frame that shows the rate to be higher still has a place.
    fn raise(&mut self, per_second: u32, second: i64) -> bool {
        if self.is_given {
            self.is_contradicted = true;
            return false;
        }
        let (ended, more) = (self.second - self.first_second, per_second - self.per_second);
        self.per_second = per_second;
        if (0..=LEARNING_SECONDS).contains(&ended) {
            let unseen = ended as u64 * u64::from(more);
            (self.base, self.booked_late) = (self.base.wrapping_add(unseen), self.booked_late + unseen);
        } else {
            self.is_contradicted = true;
        }
        second == self.second
    }
}
