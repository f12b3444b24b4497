//! The warnings of a flow's trials, of which there can be thousands, in bounded room.

use crate::findings::{Notice, Warning};
use crate::show;

const MOST_KINDS: usize = 32;

#[derive(Clone, Default)]
pub(super) struct Warnings {
    /// The first warning of each kind, and how many later ones gave other figures.
    kinds: Vec<(Notice, u64)>,
    left_out: u64,
}

impl Warnings {
    pub fn add(&mut self, warning: Notice) {
        let has_room = self.kinds.len() < MOST_KINDS;
        match self.kinds.iter_mut().find(|(first, _)| first.is_like(&warning)) {
            Some((first, _)) if first.figures == warning.figures => {}
            Some((_, more)) => *more += 1,
            None if has_room => self.kinds.push((warning, 0)),
            None => self.left_out += 1,
        }
    }

    pub fn notices(&self) -> Vec<Notice> {
        let mut notices = Vec::new();
        for (first, more) in &self.kinds {
            let mut notice = first.clone();
            if *more > 0 {
                notice.text += &format!(" The result file has {} more like this.", show::count(*more));
                notice.figures.insert("more_like_this".into(), (*more).into());
            }
            notices.push(notice);
        }
        if self.left_out > 0 {
            notices.push(Warning::MoreWarnings { warnings: self.left_out }.into());
        }
        notices
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::Level;

    #[test]
    fn a_common_warning_crowds_out_no_other() {
        let mut warnings = Warnings::default();
        for times in 1..=100 {
            warnings.add(Warning::ImplausiblePackets { packets: times }.into());
            warnings.add(Notice::from_text(Level::Warning, "The buffer is 1 MB."));
        }
        for host in ["a1", "b2"] {
            warnings.add(Notice::from(Warning::LinkWentDown { interface: "eth2".into() }).at_host(host));
        }
        assert_eq!(
            warnings.notices().iter().map(Notice::sentence).collect::<Vec<_>>(),
            [
                "Ignored 1 packet with a size or sequence number that had not been sent. The result file has 99 more \
                 like this.",
                "The buffer is 1 MB.",
                "a1: The link of eth2 went down during the trial.",
                "b2: The link of eth2 went down during the trial."
            ]
        );
        for length in 1..=30 {
            warnings.add(Notice::from_text(Level::Warning, "x".repeat(length)));
        }
        assert_eq!(warnings.notices().pop().unwrap().text, "The result file has 2 other warnings.");
    }
}
