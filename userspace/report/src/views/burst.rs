//! What `burst` found of the bottleneck and its buffer.

use wirepace_core::experiment::LimitedBy;
use wirepace_core::experiment::burst::{Limiter, Summary};
use wirepace_core::results::result::{FlowResult, TrialResult};
use wirepace_core::show::{self, bps, count, counted, percent};
use wirepace_core::trial::Pattern;

use super::view::View;
use crate::plots::chart::{Axis, Chart, Scale, Series, Style, Unit};
use crate::plots::source::{NOT_VALID, Source, of_trial};
use crate::text::progress::Progress;
use crate::text::table::or_dash;

impl View for Summary {
    fn progress() -> Option<Progress> {
        Some(Progress { show_setup: true, show_trials: true })
    }

    fn answer(&self) -> Option<String> {
        let Some(rate) = self.bottleneck_wire_bps.map(bps) else { return self.reason.clone() };
        let found = match self.limiter {
            Some(Limiter::Policer) => {
                format!("A policer allows {rate}, and its bucket holds {}.", size(self.bucket_bytes?))
            }
            _ => format!("The bottleneck carries {rate}, and its buffer holds {}.", size(self.buffer_bytes?)),
        };
        let background =
            self.background_loss_ratio.map(|share| format!(" The path also loses {} at any rate.", percent(share)));
        Some(found + &background.unwrap_or_default())
    }

    fn details(&self, _: &[TrialResult], _: bool) -> Vec<String> {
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
        lines.into_iter().chain(self.bottleneck_wire_bps.and(self.reason.clone())).chain(advice).collect()
    }

    fn figures(&self, add: &mut dyn FnMut(&str, Option<String>)) {
        add("bottleneck", self.bottleneck_wire_bps.map(bps));
        add("buffer", self.buffer_bytes.map(|bytes| show::bytes(bytes as f64)));
        add("limiter", self.limiter.map(|limiter| limiter.to_string()));
        add("bucket", self.bucket_bytes.map(|bytes| show::bytes(bytes as f64)));
        add("background loss", self.background_loss_ratio.map(percent));
        add("longest lossless burst", self.longest_lossless_packets.map(count));
    }

    fn charts(sources: &[&Source<Self>]) -> Vec<Chart> {
        let series = |source: &&Source<Summary>| {
            let points =
                bursts(source).map(|(trial, flow)| of_trial(trial, flow.sender.packets as f64, flow.lost.total as f64));
            Series::new(source.label("bursts"), Style::Markers, points)
        };
        let series: Vec<_> = sources.iter().map(series).collect();
        let lengths =
            Scale::to_suit(series.iter().flat_map(|series| &series.points).map(|point| point.x), Scale::FromZero);
        let axes = (
            Axis::new("Packets in the burst", Unit::Count, lengths),
            Axis::new("Packets lost", Unit::Count, Scale::Symlog { knee: 1.0 }),
        );
        let delays = |source: &&Source<Summary>| {
            let point = |(trial, flow): (_, &FlowResult)| {
                Some(of_trial(trial, flow.sender.packets as f64, flow.pdv_ns?.p99 as f64))
            };
            Series::new(source.label("bursts"), Style::Markers, bursts(source).filter_map(point))
        };
        let delay = Axis::from_zero("99% delay, above the least", Unit::Ns);
        let queueing = Chart::new("Delay against burst length", axes.0.clone(), delay, sources.iter().map(delays))
            .saying("A queue delays longer bursts more, until it is full. A policer delays none.");
        vec![
            Chart::new("Loss against burst length", axes.0, axes.1, series)
                .saying("Loss begins where a burst overflows the bottleneck's buffer, or empties a policer's bucket.")
                .hollow_means(NOT_VALID),
            queueing.hollow_means(NOT_VALID),
        ]
    }
}

fn size(bytes: u64) -> String {
    show::bytes(bytes as f64)
}

/// Without the check for background loss, which is no burst.
fn bursts<'a>(source: &'a Source<Summary>) -> impl Iterator<Item = (&'a TrialResult, &'a FlowResult)> {
    source.trials().filter(|(_, flow)| matches!(flow.pattern, Some(Pattern::Burst { .. })))
}
