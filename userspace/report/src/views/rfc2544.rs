//! RFC 2544's benchmarks, in the tables that its section 26 asks for.

use wirepace_core::experiment::LimitedBy;
use wirepace_core::experiment::benchmarks::{BackToBack, Benchmarks, FrameLoss};
use wirepace_core::experiment::search::{Found, Summary};
use wirepace_core::show::{self, bps, count, percent};

use crate::text::flow::ns;
use crate::text::table::{indented, or_dash, table};

fn section(title: &str, headings: &[&str], rows: Vec<Vec<String>>) -> Vec<String> {
    [String::new(), title.into()].into_iter().chain(indented(table(headings, 0, rows))).collect()
}

fn latency((found, benchmarks): (&Found, &Benchmarks)) -> Vec<String> {
    let delay = benchmarks.latency_ns;
    vec![
        found.frame_bytes.to_string(),
        or_dash(found.lossless_wire_bps, bps),
        or_dash(delay, |delay| show::ns(delay.stats.mean)),
        or_dash(delay, |delay| ns(delay.stats.min)),
        or_dash(delay, |delay| ns(delay.stats.max)),
        or_dash(delay.and_then(|delay| delay.basis.error_bound), |bound| format!("±{}", ns(bound))),
    ]
}

fn frame_loss(frame_bytes: u32, point: &FrameLoss) -> Vec<String> {
    let loss = point.loss_ratio.map_or_else(
        || match point.limited_by {
            Some(LimitedBy::Unknown) => "unattributed".into(),
            host => format!("{} was the limit", or_dash(host, |host| host.to_string())),
        },
        percent,
    );
    vec![frame_bytes.to_string(), format!("{:.0}%", 100.0 * point.share_of_top), bps(point.wire_bps), loss]
}

fn back_to_back((found, benchmarks): (&Found, &Benchmarks)) -> Vec<String> {
    let BackToBack { frames, mean_frames, standard_deviation, limited_by } =
        benchmarks.back_to_back.clone().unwrap_or_default();
    let remark = match limited_by {
        Some(LimitedBy::Request) => "at least; no burst lost a frame".into(),
        Some(LimitedBy::Unknown) => "the bursts' loss is unattributed".into(),
        Some(host) => format!("the {host} can't keep up with the bursts"),
        None if found.limited_by != LimitedBy::Path => "not run: the path set no limit".into(),
        None => String::new(),
    };
    vec![
        found.frame_bytes.to_string(),
        or_dash(mean_frames, |mean| format!("{mean:.0}")),
        or_dash(frames.iter().min().copied(), count),
        or_dash(frames.iter().max().copied(), count),
        or_dash(standard_deviation, |deviation| format!("{deviation:.1}")),
        frames.len().to_string(),
        remark,
    ]
}

pub(super) fn lines(summary: &Summary) -> Vec<String> {
    if summary.rfc2544.is_empty() {
        return Vec::new();
    }
    let sizes = || summary.results.iter().zip(&summary.rfc2544);
    let losses =
        summary.rfc2544.iter().flat_map(|size| size.frame_loss.iter().map(|point| frame_loss(size.frame_bytes, point)));
    [
        section(
            "Latency (RFC 2544, 26.2), of every UDP packet from the sender's stamp to the receiver's",
            &["frame", "at", "mean", "min", "max", "clocks"],
            sizes().map(latency).collect(),
        ),
        section("Frame loss rate (26.3)", &["frame", "of top rate", "offered", "lost"], losses.collect()),
        section(
            "Back-to-back frames (26.4)",
            &["frame", "mean", "min", "max", "deviation", "repeats", ""],
            sizes().map(back_to_back).collect(),
        ),
    ]
    .concat()
}
