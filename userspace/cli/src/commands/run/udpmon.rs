//! `wirepace run --protocol udpmon`.

use wirepace_core::results::result::TrialResult;
use wirepace_core::trial::{Direction, FlowSpec};
use wirepace_core::units::Rate;
use wirepace_core::{Failure, Result};
use wirepace_peers::peer::Peer;
use wirepace_peers::udpmon::{Client, PORT};

use super::arguments::{Arguments, USUAL_LIMIT};
use super::protocol::{Protocol, destination};
use crate::console::Console;

pub fn run(arguments: &Arguments, rate: Rate, console: &mut Console) -> Result<()> {
    if arguments.peer.protocol == Protocol::Stamp {
        return Err(Failure::input("a STAMP reflector counts nothing, so it can't take a stream")
            .hint("use `wirepace latency --protocol stamp`"));
    }
    arguments.peer.allow_only(
        "rate spacing poisson burst burst-period catch-up max-loss",
        &arguments.engines,
        console.syntax(),
    )?;
    let settings = arguments.engines.settings()?;
    let to = destination(&arguments.target, &arguments.host, PORT, settings.dscp)?;
    console.open_files(&arguments.output, None, None)?;

    let (mut peer, round_trip_ns) = Peer::reach(|| Client, &to, console)?;
    let path = peer.survey(round_trip_ns, false, console)?;
    let payload_bytes = arguments.size.payload_bytes(&path)?;
    let pattern = arguments.pattern(path.gap_ns(rate, payload_bytes)?);
    let limit = arguments.limit.limit().unwrap_or(USUAL_LIMIT);
    let result =
        peer.stream(&FlowSpec::new(Direction::Forward, payload_bytes, pattern, limit, settings), &path, console)?;
    console.judge(arguments.thresholds.thresholds(), &at_worst(result))?;
    Ok(())
}

/// A pass must be certain, and each packet that seems reordered may be a duplicate that hides a loss.
fn at_worst(mut result: TrialResult) -> TrialResult {
    result.flows.iter_mut().for_each(|flow| flow.receiver.packets -= flow.reordered);
    result
}
