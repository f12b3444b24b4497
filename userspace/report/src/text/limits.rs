//! What `search` and `burst` found, as text.

use wirepace_core::experiment::LimitedBy;
use wirepace_core::experiment::burst::{self, Limiter};
use wirepace_core::experiment::search::{self, Found};
use wirepace_core::results::result::TrialResult;
use wirepace_core::show::{self, bps, count, counted, percent};

use super::experiment::Describe;
use super::table::{or_dash, table};

/// The rate that the path carries, with what kept the search from going higher. Release 0.1.0 stored no capacity.
pub(crate) fn capacity(found: &Found) -> Option<(f64, LimitedBy)> {
    let rate = found.capacity_wire_bps.or(found.lossless_wire_bps)?;
    Some((rate, found.capacity_limited_by.unwrap_or(found.limited_by)))
}

/// The answer for one size.
pub(super) fn search_sentence(found: &Found) -> String {
    let size = found.mix.map_or_else(|| format!("{}-byte frames", found.frame_bytes), |mix| format!("the mix {mix}"));
    let (lead, condition) = match found.background_loss_ratio {
        Some(share) => (format!("The path loses {} at any rate, and", percent(share)), "with no more loss than that"),
        None => ("The path".into(), "without loss"),
    };
    match (capacity(found).map(|(rate, limit)| (bps(rate), limit)), found.limited_by) {
        (None, LimitedBy::RandomLoss) => format!("{lead} no capacity for {size} was found."),
        (None, LimitedBy::Unknown) => format!(
            "No rate of {size} passed, down to a thousandth of the top; the loss may be the path's or a host's."
        ),
        (None, limit) => {
            format!("No rate of {size} passed, down to a thousandth of the top; the {limit} was the limit.")
        }
        (Some((rate, LimitedBy::Path | LimitedBy::RandomLoss)), _) => {
            format!("{lead} carries {rate} of {size} {condition}.")
        }
        (Some((rate, LimitedBy::Request)), _) => {
            format!("{lead} carries at least {rate} of {size} {condition}, which was the top of the search.")
        }
        (Some((rate, LimitedBy::Unknown)), _) => format!(
            "{lead} carries at least {rate} of {size} {condition}; the loss above that may be the path's or a host's."
        ),
        (Some((rate, host)), _) => {
            format!("{lead} carries at least {rate} of {size} {condition}; the {host} can test no higher.")
        }
    }
}

fn search_details(found: &Found) -> impl Iterator<Item = String> {
    let background = found.background_loss_interval.map(|[low, high]| {
        format!("That background loss is between {} and {}, with 95% confidence.", percent(low), percent(high))
    });
    let bound = found.lossless_packets.zip(found.loss_ratio_below).map(|(packets, bound)| {
        format!("No loss in {} packets puts the loss ratio below {bound:.1e}, with 95% confidence, if a burst counts as one loss.", count(packets))
    });
    let strays = (found.stray_losses > 0).then(|| {
        format!(
            "Other trials at this rate or below lost {}. That did not repeat, so it is no limit of rate.",
            counted(found.stray_losses, "packet")
        )
    });
    let unsustained = found.unsustained_wire_bps.map(|rate| {
        format!("A trial at {} passed too, but only because a buffer or a policer's bucket took the excess.", bps(rate))
    });
    [background, bound, strays, unsustained].into_iter().flatten().map(|line| format!("  {line}"))
}

impl Describe for search::Summary {
    fn describe(&self, _: &[TrialResult]) -> Vec<String> {
        let has_background = self.results.iter().any(|found| found.background_loss_ratio.is_some());
        let row = |found: &Found| {
            let share_of_line = found.lossless_wire_bps.zip(self.line_bps).map(|(rate, line)| 100.0 * rate / line);
            let mut row = vec![
                found.mix.map_or(found.frame_bytes.to_string(), |_| "mix".into()),
                found.mix.map_or(found.payload_bytes.to_string(), |_| "-".into()),
                or_dash(found.lossless_wire_bps, bps),
                or_dash(found.lossless_pps, |pps| count(pps as u64)),
                or_dash(share_of_line, |share| format!("{share:.1}%")),
                found.limited_by.to_string(),
            ];
            if has_background {
                row.extend([or_dash(found.background_loss_ratio, percent), or_dash(found.capacity_wire_bps, bps)]);
            }
            row.extend(
                found.with_loss.iter().flat_map(|lossy| [or_dash(lossy.wire_bps, bps), lossy.limited_by.to_string()]),
            );
            row
        };
        let lossy = self.results.iter().find_map(|found| found.with_loss);
        let lossy = lossy.map(|lossy| format!("with {} loss", percent(lossy.loss_ratio)));
        let mut headings = vec!["frame", "payload", "no loss", "frames/s", "of line rate", "limited by"];
        if has_background {
            headings.extend(["background loss", "capacity"]);
        }
        headings.extend(lossy.iter().flat_map(|heading| [heading, "limited by"]));
        let mut lines = table(&headings, 0, &self.results.iter().map(row).collect::<Vec<_>>());
        lines.push(String::new());
        for found in &self.results {
            lines.push(search_sentence(found));
            lines.extend(search_details(found));
        }
        lines.extend(super::rfc2544::lines(self));
        lines
    }
}

fn size(bytes: u64) -> String {
    show::bytes(bytes as f64)
}

pub(super) fn burst_sentence(summary: &burst::Summary) -> Option<String> {
    let Some(rate) = summary.bottleneck_wire_bps.map(bps) else { return summary.reason.clone() };
    let found = match summary.limiter {
        Some(Limiter::Policer) => {
            format!("A policer allows {rate}, and its bucket holds {}.", size(summary.bucket_bytes?))
        }
        _ => format!("The bottleneck carries {rate}, and its buffer holds {}.", size(summary.buffer_bytes?)),
    };
    let background =
        summary.background_loss_ratio.map(|share| format!(" The path also loses {} at any rate.", percent(share)));
    Some(found + &background.unwrap_or_default())
}

impl Describe for burst::Summary {
    fn describe(&self, _: &[TrialResult]) -> Vec<String> {
        let mut lines = vec![
            format!("bursts at         {}", or_dash(self.burst_wire_bps, bps)),
            format!(
                "longest lossless  {}",
                or_dash(self.longest_lossless_packets, |packets| counted(packets, "packet"))
            ),
        ];
        lines.extend(self.background_loss_ratio.map(|share| format!("background loss   {}", percent(share))));
        lines.push(format!("bottleneck        {}", or_dash(self.bottleneck_wire_bps, bps)));
        lines.extend(self.limiter.map(|limiter| match limiter {
            Limiter::Queue => "limiter           a queue: it delays the excess until it is full".to_owned(),
            Limiter::Policer => "limiter           a policer: it drops the excess, and delays nothing".to_owned(),
        }));
        let buffer =
            |(bytes, time): (u64, f64)| format!("{}, which adds up to {} of delay", size(bytes), show::ns(time));
        if self.limiter == Some(Limiter::Policer) {
            lines.push(format!("bucket            {}", or_dash(self.bucket_bytes, size)));
        } else {
            lines.push(format!("buffer            {}", or_dash(self.buffer_bytes.zip(self.buffer_ns), buffer)));
            lines.extend(
                self.bucket_bytes.map(|bytes| format!("bucket            {} of that passes at once", size(bytes))),
            );
        }
        let advice =
            (self.limited_by == Some(LimitedBy::Request)).then(|| "Try a higher --rate, or a longer --time.".into());
        lines.into_iter().chain(self.reason.clone()).chain(advice).collect()
    }
}
