//! The running kernel's stable release, which is all that tells whether a driver's fault is mended.

/// Major, minor and stable numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KernelVersion(pub u32, pub u32, pub u32);

impl KernelVersion {
    /// From `uname -r` and `uname -v`. Debian may have a stable number of 0 in the first, and the real one in the second.
    pub fn parse(release: &str, build: &str) -> Option<Self> {
        let own = Self::leading(release)?;
        let debians = build.split_once("Debian ").and_then(|(_, rest)| Self::leading(rest));
        Some(debians.filter(|debians| (debians.0, debians.1) == (own.0, own.1)).unwrap_or(own))
    }

    fn leading(text: &str) -> Option<Self> {
        let digits = text.trim().split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
        let mut numbers = digits.split('.').map(|number| number.parse().ok());
        Some(Self(numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)))
    }

    /// `fixes` has the first mended release of each series. Every series after the last has the fix too.
    pub fn has_fix(self, fixes: &[Self]) -> bool {
        let is_in_series = fixes.iter().any(|fix| (fix.0, fix.1) == (self.0, self.1) && self >= *fix);
        is_in_series || fixes.last().is_some_and(|newest| self >= *newest)
    }
}
