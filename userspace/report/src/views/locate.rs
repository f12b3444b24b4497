//! What `locate` found of each path.

use std::net::IpAddr;

use maud::{Markup, html};
use serde_json::Value;
use wirepace_core::experiment::locate::{Finding, Path, PathState, Summary};
use wirepace_core::results::result::TrialResult;
use wirepace_core::show::{self, count, counted, percent};

use super::view::{View, grid, rows};
use crate::plots::chart::{Axis, Chart, Point, Series, Style, Unit};
use crate::plots::source::Source;
use crate::text::table::{or_dash, table};

impl View for Summary {
    fn answer(&self) -> Option<String> {
        let (worst, all) = (self.paths.first()?, counted(self.paths.len() as u64, "path"));
        let lead = match self.paths.iter().filter(|path| path.is_bad()).count() {
            1 => format!("Path 1 of {} {}", self.paths.len(), harm(worst)),
            bad => format!("{bad} of {all} lose packets, and the worst {}", harm(worst)),
        };
        let background = self.paths.iter().find(|path| path.state == PathState::Background && path.lost > 0);
        let lead = background.map_or(lead.clone(), |path| format!("{lead}, where a better path {}", harm(path)));
        let Some(finding) = self.finding else {
            return Some(format!("It was stopped before any load, and had found {all} so far."));
        };
        Some(match finding {
            Finding::Clean => {
                let most = self.paths.iter().filter_map(|path| Some(path.loss_interval?[1])).fold(0.0, f64::max);
                format!("No packet was lost on {all}. A loss under {} could have gone unseen.", percent(most))
            }
            Finding::Hosts => {
                "Some loss may be the path's or a host's, so no hop can be cleared. See the warnings.".into()
            }
            Finding::TooFewPackets if !worst.is_bad() => "Too few packets were sent to judge every path.".into(),
            Finding::Hops => format!("{lead}. Look at {}, and at the links on either side.", list(&self.suspects)),
            Finding::Member => format!(
                "{lead}, though other ports cross the same hops and fare better. That is how a bad member of a LAG looks, or \
             of parallel routers that answer alike; its operator can find it from the ports."
            ),
            Finding::RoutesInDoubt => format!(
                "{lead}, but their hops can't be trusted. The sender's port is a veth, over which a Linux router with \
             fib_multipath_hash_policy=1 hashes the socket and not its ports. Give such routers policy 3 with \
             fib_multipath_hash_fields=0x37, and repeat."
            ),
            Finding::BetweenHops => format!(
                "{lead}. Each of its hops that answered is on a better path too, so look at the links between them, and at \
             any hop that is shown as *."
            ),
            Finding::OnePath => format!(
                "All ports took one path, which {}. With no clean path beside it, no hop can be cleared; that takes a test \
             to a server part of the way along.",
                harm(worst)
            ),
            Finding::AllPaths => format!(
                "All {all} lose packets, and the worst {}. None is significantly worse than the others, so look first at \
             the hops that they share, or lower --rate.",
                harm(worst)
            ),
            Finding::TooFewPackets => {
                format!("{lead}, but no other path could be shown to be better, so no hop can be cleared.")
            }
        })
    }

    fn details(&self, _: &[TrialResult], _: bool) -> Vec<String> {
        let mut lines = table(&HEADINGS, 2, path_rows(self));
        lines.push(String::new());
        for (number, path) in (1..).zip(&self.paths) {
            lines.push(format!("path {number}: {}", hops(path)));
            lines.extend(path.is_bad().then(|| format!("  from ports {}", list(&path.local_ports))));
        }
        lines.push(String::new());

        lines.extend(remarks(self));
        lines.extend(
            self.repeat_command
                .iter()
                .flat_map(|command| ["To repeat the worst path alone:".into(), format!("  {command}")]),
        );
        lines
    }

    fn figures(&self, add: &mut dyn FnMut(&str, Option<String>)) {
        let suspects: Vec<_> = self.suspects.iter().map(ToString::to_string).collect();
        add("finding", self.finding.map(|finding| finding.to_string()));
        add("paths", Some(self.paths.len().to_string()));
        add("loss on the worst path", self.paths.first().and_then(|worst| worst.loss_ratio).map(percent));
        add("suspects", Some(if suspects.is_empty() { "none".into() } else { suspects.join(", ") }));
    }

    fn rows(&self) -> Vec<Value> {
        rows(&self.paths)
    }

    fn charts(sources: &[&Source<Self>]) -> Vec<Chart> {
        let loss = |path: &Path| path.loss_interval.zip(path.loss_ratio).map(|([low, high], ratio)| [ratio, low, high]);
        let delay = |path: &Path| path.delay_ns.map(|delay| [delay.median, delay.low, delay.high]);
        vec![
            chart(sources, "Loss by path", Axis::from_zero("Packets lost", Unit::Share), loss)
                .saying("Whiskers are 95% confidence intervals."),
            chart(sources, "Delay by path", Axis::from_zero("One-way delay", Unit::Ns), delay)
                .saying("Bars are the median of each path's ports, and whiskers its confidence interval."),
        ]
    }

    fn opening(&self) -> Markup {
        html! {
            (grid(&HEADINGS, &path_rows(self)))
            table { @for (number, path) in (1..).zip(&self.paths) { tr { th { "Path " (number) } td { (hops(path)) } } } }
            @for remark in remarks(self) { p.note { (remark) } }
            @if let Some(command) = &self.repeat_command { p { "To repeat the worst path alone:" } pre.command { (command) } }
        }
    }
}

fn list<T: ToString>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}

fn hops(path: &Path) -> String {
    let hop = |hop: &Option<IpAddr>| hop.map_or("*".into(), |address| address.to_string());
    match path.hops.as_slice() {
        [] if path.state == PathState::Dead => "not known".into(),
        [] => "no router".into(),
        all => all.iter().map(hop).collect::<Vec<_>>().join(" > "),
    }
}

fn harm(path: &Path) -> String {
    match path.state {
        PathState::Dead => "carries nothing".into(),
        _ => format!("loses {}", or_dash(path.loss_ratio, percent)),
    }
}

const HEADINGS: [&str; 8] = ["path", "state", "ports", "sent", "lost", "loss", "95% interval", "median delay"];

fn path_rows(summary: &Summary) -> Vec<Vec<String>> {
    let row = |(number, path): (usize, &Path)| {
        let of_load = |packets| if path.state == PathState::Dead { "-".into() } else { count(packets) };
        let delay = path
            .delay_ns
            .map(|delay| format!("{} ({} to {})", show::ns(delay.median), show::ns(delay.low), show::ns(delay.high)));
        vec![
            number.to_string(),
            path.state.to_string(),
            path.local_ports.len().to_string(),
            of_load(path.sent),
            of_load(path.lost),
            or_dash(path.loss_ratio, percent),
            or_dash(path.loss_interval, |[low, high]| format!("{} to {}", percent(low), percent(high))),
            or_dash(delay, String::from),
        ]
    };
    (1..).zip(&summary.paths).map(row).collect()
}

/// What else the reader should know or do.
fn remarks(summary: &Summary) -> Vec<String> {
    let longer =
        summary.needs_times_longer.map(|times| format!("To decide every path, make --time {times} times as long."));
    let untested = (!summary.untested_ports.is_empty()).then(|| {
        let other = summary.direction.opposite();
        format!("Ports {} were not tested, since their {other} path carries nothing.", list(&summary.untested_ports))
    });
    let is_silent = summary.paths.iter().any(|path| path.hops.contains(&None));
    let silent = is_silent.then(|| "A hop shown as * did not answer traceroute, which is no sign of loss.".into());
    [longer, untested, silent].into_iter().flatten().collect()
}

fn paths<'a>(source: &'a Source<Summary>) -> &'a [Path] {
    source.summary.map_or(&[], |summary| &summary.paths)
}

/// `figure` gives a value, and the two ends of its interval.
fn chart(sources: &[&Source<Summary>], title: &str, y: Axis, figure: fn(&Path) -> Option<[f64; 3]>) -> Chart {
    let bar = |(place, path): (usize, &Path)| {
        let [value, low, high] = figure(path)?;
        Some(Point { range: Some((low, high)), note: Some(hops(path)), ..Point::at(place as f64, value) })
    };
    let bars = |source: &&Source<Summary>| {
        Series::new(source.label("paths"), Style::Bars, paths(source).iter().enumerate().filter_map(bar))
    };
    let most = sources.iter().map(|source| paths(source).len()).max().unwrap_or(0);
    let x = Axis::of_names("Path", (1..=most).map(|number| number.to_string()).collect());
    Chart::new(title, x, y, sources.iter().map(bars))
}
