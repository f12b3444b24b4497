//! Parts round trips into their two directions, by what the reflector wrote in its replies.

use wirepace_core::measure::recorder::Recorder;
use wirepace_core::results::directions::{Directions, OneWay};

/// One round trip. Each pair of times is on its own end's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reflection {
    pub sequence: u32,
    pub reflector_sequence: u32,
    /// When the request left, and when the reply came.
    pub near_ns: [i64; 2],
    /// When the request came, and when the reply left.
    pub far_ns: [i64; 2],
}

impl Reflection {
    fn has_possible_times(&self) -> bool {
        let [near, far] = [self.near_ns, self.far_ns].map(|[first, second]| second.wrapping_sub(first));
        self.far_ns[0] != 0 && (0..=near).contains(&far)
    }
}

#[derive(Default)]
pub struct Splitter {
    latest: Option<Reflection>,
    /// A reflector that copies the request's number would lay every loss on the way back.
    numbers_its_own: bool,
    is_muddled: bool,
    lost: [u64; 2],
    ipdv_ns: [Recorder; 2],
}

impl Splitter {
    /// Takes the replies as they come.
    pub fn add(&mut self, reply: Reflection) {
        self.numbers_its_own |= reply.reflector_sequence != reply.sequence;
        let Some(earlier) = self.latest.replace(reply) else { return };
        let sent = reply.sequence.wrapping_sub(earlier.sequence).cast_signed();
        let reflected = reply.reflector_sequence.wrapping_sub(earlier.reflector_sequence).cast_signed();
        if (1..=sent).contains(&reflected) {
            self.lost[0] += (sent - reflected) as u64;
            self.lost[1] += (reflected - 1) as u64;
        } else {
            self.is_muddled = true;
        }
        if sent == 1 && earlier.has_possible_times() && reply.has_possible_times() {
            let step = |now: [i64; 2], then: [i64; 2], which: usize| now[which].wrapping_sub(then[which]);
            let near = |which| step(reply.near_ns, earlier.near_ns, which);
            let far = |which| step(reply.far_ns, earlier.far_ns, which);
            self.ipdv_ns[0].record(far(0).wrapping_sub(near(0)));
            self.ipdv_ns[1].record(near(1).wrapping_sub(far(1)));
        }
    }

    /// A reply came too late to be timed, so the next one's numbers would show it as lost on the way back.
    pub fn add_stray(&mut self) {
        self.is_muddled = true;
    }

    /// `None` if no reply was a reflector's.
    pub fn finish(mut self) -> Option<Directions> {
        self.latest?;
        let is_known = self.numbers_its_own && !self.is_muddled;
        let [forward, reverse] = [0, 1].map(|way| OneWay {
            lost: is_known.then_some(self.lost[way]),
            ipdv_ns: self.ipdv_ns[way].take().map(|ipdv| ipdv.stats()),
        });
        Some(Directions { forward, reverse })
    }
}
