//! What `locate` found, as text.

use std::net::IpAddr;

use wirepace_core::experiment::locate::{Finding, Path, PathState, Summary};
use wirepace_core::results::result::TrialResult;
use wirepace_core::show::{self, count, counted, percent};

use super::experiment::Describe;
use super::table::{or_dash, table};

fn list<T: ToString>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}

pub(crate) fn hops(path: &Path) -> String {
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

pub(crate) fn sentence(summary: &Summary) -> Option<String> {
    let (worst, all) = (summary.paths.first()?, counted(summary.paths.len() as u64, "path"));
    let lead = match summary.paths.iter().filter(|path| path.is_bad()).count() {
        1 => format!("Path 1 of {} {}", summary.paths.len(), harm(worst)),
        bad => format!("{bad} of {all} lose packets, and the worst {}", harm(worst)),
    };
    let background = summary.paths.iter().find(|path| path.state == PathState::Background && path.lost > 0);
    let lead = background.map_or(lead.clone(), |path| format!("{lead}, where a better path {}", harm(path)));
    Some(match summary.finding? {
        Finding::Clean => {
            let most = summary.paths.iter().filter_map(|path| Some(path.loss_interval?[1])).fold(0.0, f64::max);
            format!("No packet was lost on {all}. A loss under {} could have gone unseen.", percent(most))
        }
        Finding::Hosts => "Some loss may be the path's or a host's, so no hop can be cleared. See the warnings.".into(),
        Finding::TooFewPackets if !worst.is_bad() => "Too few packets were sent to judge every path.".into(),
        Finding::Hops => format!("{lead}. Look at {}, and at the links on either side.", list(&summary.suspects)),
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

pub(crate) const HEADINGS: [&str; 8] =
    ["path", "state", "ports", "sent", "lost", "loss", "95% interval", "median delay"];

pub(crate) fn rows(summary: &Summary) -> Vec<Vec<String>> {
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
pub(crate) fn remarks(summary: &Summary) -> Vec<String> {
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

impl Describe for Summary {
    fn describe(&self, _: &[TrialResult]) -> Vec<String> {
        let mut lines = table(&HEADINGS, 2, &rows(self));
        lines.push(String::new());
        for (number, path) in (1..).zip(&self.paths) {
            lines.push(format!("path {number}: {}", hops(path)));
            lines.extend(path.is_bad().then(|| format!("  from ports {}", list(&path.local_ports))));
        }
        lines.push(String::new());
        lines.extend(sentence(self));
        lines.extend(remarks(self));
        lines.extend(
            self.repeat_command
                .iter()
                .flat_map(|command| ["To repeat the worst path alone:".into(), format!("  {command}")]),
        );
        lines
    }
}
