//! What a receiver measured over a time. Tallies of successive times add up.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::distribution::{Distribution, FINE_BITS};
use super::ecn::EcnCounts;
use super::incident::{Incidents, IntervalIncidents};
use super::parts::{SizeRecorder, SizeTally};
use super::recorder::Recorder;
use crate::findings::Warning;
use crate::time::Stamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Counts {
    /// Distinct intact packets.
    pub received: u64,
    pub corrupt: u64,
    pub lost: u64,
    pub duplicates: u64,
    /// Packets that came more than once.
    pub replicated: u64,
    pub reordered: u64,
    pub too_late: u64,
    pub past_deadline: u64,
    /// Packets with the flow's token and a size or sequence number that the sender didn't use.
    pub implausible: u64,
    /// Losses booked before their wait was over.
    pub booked_early: u64,
    pub first_arrival: Option<Stamp>,
    pub last_arrival: Option<Stamp>,
    pub last_delay_ns: Option<i64>,
    /// RFC 3550's running estimate at the end of the time.
    pub jitter_ns: Option<f64>,
    /// Bit n is set if a packet arrived with DSCP n.
    pub dscp_seen: u64,
    #[serde(skip_serializing_if = "EcnCounts::is_empty")]
    pub ecn: EcnCounts,
    pub ttl_range: Option<(u8, u8)>,
}

impl Counts {
    fn add(&mut self, later: &Self) {
        for (sum, more) in [
            (&mut self.received, later.received),
            (&mut self.corrupt, later.corrupt),
            (&mut self.lost, later.lost),
            (&mut self.duplicates, later.duplicates),
            (&mut self.replicated, later.replicated),
            (&mut self.reordered, later.reordered),
            (&mut self.too_late, later.too_late),
            (&mut self.past_deadline, later.past_deadline),
            (&mut self.implausible, later.implausible),
            (&mut self.booked_early, later.booked_early),
        ] {
            *sum = sum.saturating_add(more);
        }
        self.first_arrival = self.first_arrival.or(later.first_arrival);
        self.last_arrival = later.last_arrival.or(self.last_arrival);
        self.last_delay_ns = later.last_delay_ns.or(self.last_delay_ns);
        self.jitter_ns = later.jitter_ns.or(self.jitter_ns);
        self.dscp_seen |= later.dscp_seen;
        self.ecn.add(&later.ecn);
        if let Some((least, most)) = later.ttl_range {
            self.see_ttl(least);
            self.see_ttl(most);
        }
    }

    pub(crate) fn see_ttl(&mut self, ttl: u8) {
        let (least, most) = self.ttl_range.unwrap_or((ttl, ttl));
        self.ttl_range = Some((least.min(ttl), most.max(ttl)));
    }

    /// The warnings that follow from these counts alone.
    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        if let Some((min_ttl, max_ttl)) = self.ttl_range.filter(|(min_ttl, max_ttl)| min_ttl != max_ttl) {
            warnings.push(Warning::TtlVaried { min_ttl, max_ttl });
        }
        if self.too_late > 0 {
            warnings.push(Warning::TooLate { packets: self.too_late, booked_early: self.booked_early });
        }
        if self.implausible > 0 {
            warnings.push(Warning::ImplausiblePackets { packets: self.implausible });
        }
        warnings
    }

    /// Packets whose fate is known.
    pub fn accounted(&self) -> u64 {
        self.received.saturating_add(self.corrupt).saturating_add(self.lost)
    }
}

/// One value for each quantity that has a histogram.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Histograms<T> {
    pub delay_ns: T,
    pub ipdv_ns: T,
    pub spacing_ns: T,
    pub reorder_extent: T,
    pub loss_period_length: T,
    pub loss_distance: T,
}

impl<T> Histograms<T> {
    fn each(&self) -> [&T; 6] {
        let Self { delay_ns, ipdv_ns, spacing_ns, reorder_extent, loss_period_length, loss_distance } = self;
        [delay_ns, ipdv_ns, spacing_ns, reorder_extent, loss_period_length, loss_distance]
    }

    fn each_mut(&mut self) -> [&mut T; 6] {
        let Self { delay_ns, ipdv_ns, spacing_ns, reorder_extent, loss_period_length, loss_distance } = self;
        [delay_ns, ipdv_ns, spacing_ns, reorder_extent, loss_period_length, loss_distance]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    pub counts: Counts,
    pub histograms: Histograms<Option<Distribution>>,
    /// For a mixed flow, from its smallest size to its largest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sizes: Vec<SizeTally>,
}

impl Tally {
    /// `None` if losses were counted without their pattern.
    pub fn loss_periods(&self) -> Option<u64> {
        self.histograms.loss_period_length.as_ref().map(Distribution::count).or((self.counts.lost == 0).then_some(0))
    }

    /// `None` if reordered packets were counted without their extents.
    pub fn reorder_extent_max(&self) -> Option<u64> {
        self.histograms
            .reorder_extent
            .as_ref()
            .map(|extent| extent.max as u64)
            .or((self.counts.reordered == 0).then_some(0))
    }

    /// A tally of one loss period, and nothing else.
    pub fn of_loss(packets: u64) -> Self {
        let length = packets.min(i64::MAX as u64) as i64;
        let mut tally = Self { counts: Counts { lost: packets, ..Counts::default() }, ..Self::default() };
        tally.histograms.loss_period_length =
            Some(Distribution { min: length, max: length, mean: length as f64, bins: vec![(length, 1)] });
        tally
    }

    /// Adds a correction of the clocks' offset to every delay.
    pub fn shift_delays(&mut self, ns: i64) {
        self.histograms.delay_ns.iter_mut().for_each(|delay| delay.shift(ns));
        self.sizes.iter_mut().flat_map(|size| &mut size.delay_ns).for_each(|delay| delay.shift(ns));
        self.counts.last_delay_ns = self.counts.last_delay_ns.map(|delay| delay.saturating_add(ns));
    }

    /// With 2^`bits` bins for each doubling of a time's distance from its median.
    #[must_use]
    pub fn coarsened(mut self, bits: u32) -> Self {
        let Histograms { delay_ns, ipdv_ns, spacing_ns, .. } = &mut self.histograms;
        let by_size = self.sizes.iter_mut().map(|size| &mut size.delay_ns);
        [delay_ns, ipdv_ns, spacing_ns]
            .into_iter()
            .chain(by_size)
            .flatten()
            .for_each(|times| *times = times.coarsened(bits));
        self
    }

    /// For adding many whose bins don't line up, and would otherwise pile up. `centres` starts empty and keeps the grid.
    pub fn add_on_grid(&mut self, later: &Self, centres: &mut Histograms<Option<i64>>) {
        self.counts.add(&later.counts);
        SizeTally::add_all(&mut self.sizes, &later.sizes);
        for ((sum, more), centre) in
            self.histograms.each_mut().into_iter().zip(later.histograms.each()).zip(centres.each_mut())
        {
            let Some(more) = more else { continue };
            match centre {
                Some(centre) => Distribution::merge(sum, &Some(more.on_grid(*centre, FINE_BITS))),
                None => (*sum, *centre) = (Some(more.clone()), Some(more.quantile(500_000))),
            }
        }
    }

    /// The sum of tallies that cover the same time. Its RFC 3550 jitter is the mean of theirs.
    pub fn of_concurrent<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let mut sum = Self::default();
        parts.clone().for_each(|part| sum.add(part));
        let counts = || parts.clone().map(|part| &part.counts);
        sum.counts.first_arrival = counts().filter_map(|counts| counts.first_arrival).min();
        sum.counts.last_arrival = counts().filter_map(|counts| counts.last_arrival).max();
        let jitters: Vec<f64> = counts().filter_map(|counts| counts.jitter_ns).collect();
        sum.counts.jitter_ns = (!jitters.is_empty()).then(|| jitters.iter().sum::<f64>() / jitters.len() as f64);
        sum
    }

    pub fn add(&mut self, later: &Self) {
        self.counts.add(&later.counts);
        SizeTally::add_all(&mut self.sizes, &later.sizes);
        for (sum, more) in self.histograms.each_mut().into_iter().zip(later.histograms.each()) {
            Distribution::merge(sum, more);
        }
    }
}

/// What a receiver measured in one interval.
#[derive(Clone, Debug, Default)]
pub struct IntervalReport {
    /// From the flow's first arrival.
    pub range_ns: [i64; 2],
    pub tally: Tally,
    pub incidents: IntervalIncidents,
}

/// A tally in the making, allocated once and handed back and forth between a worker and its reporter.
#[derive(Default)]
pub struct Block {
    pub counts: Counts,
    pub(crate) recorders: Histograms<Recorder>,
    pub began: Stamp,
    pub(crate) incidents: Incidents,
    /// A mixed flow's delays are recorded only here, to spare the packet path a histogram. `take` adds them up.
    pub(crate) sizes: Vec<SizeRecorder>,
}

impl Block {
    /// With room to count each size of a mix.
    pub fn for_sizes(sizes: usize) -> Self {
        Self { sizes: (0..sizes).map(|_| SizeRecorder::default()).collect(), ..Self::default() }
    }

    pub(super) fn set_baseline(&mut self, delay_ns: i64) {
        self.recorders.delay_ns.set_baseline(delay_ns);
        self.sizes.iter_mut().for_each(|size| size.delay_ns.set_baseline(delay_ns));
    }

    /// Takes the interval's incidents. Call this before `take`, which discards them.
    pub fn take_incidents(&mut self) -> IntervalIncidents {
        IntervalIncidents { began: self.began, incidents: self.incidents.take() }
    }

    /// Empties the block for reuse.
    pub fn take(&mut self) -> Tally {
        self.incidents.take();
        self.sizes.iter_mut().for_each(|size| self.recorders.delay_ns.add(&mut size.delay_ns));
        let sizes = self.sizes.iter_mut().map(SizeRecorder::take).collect();
        let mut tally = Tally { counts: std::mem::take(&mut self.counts), sizes, ..Tally::default() };
        for (taken, recorder) in tally.histograms.each_mut().into_iter().zip(self.recorders.each_mut()) {
            *taken = recorder.take();
        }
        tally
    }
}
