//! Times the side channel's probes before, during and after a TCP trial.

use wirepace_core::Result;
use wirepace_core::measure::clock::Exchange;
use wirepace_core::measure::loaded_delay::LoadedDelay;
use wirepace_core::measure::probe_log::ProbeLog;
use wirepace_core::time::{MILLISECOND, SECOND};
use wirepace_core::trial::TcpSpec;

use super::agents::Agents;
use super::links::End;
use super::observer::Observer;
use crate::control::message::{Event, Request};

const PERIOD_NS: i64 = 10 * MILLISECOND;
pub const IDLE_NS: i64 = 400 * MILLISECOND;
/// A longer trial probes less often.
const MOST_PROBES: i64 = 30_000;
const LONGEST_REPLY_NS: i64 = 10 * SECOND;
const LONGEST_DRAIN_NS: i64 = 5 * SECOND;

pub struct DelayProbes {
    /// The ends whose probes have the streams' DSCP, so that they wait in the same queues.
    marked: Vec<End>,
    idle: Vec<Exchange>,
    /// The near and the far end's logs under the load.
    loaded: Option<[ProbeLog; 2]>,
}

fn take(agents: &mut Agents, period_ns: Option<i64>, observer: &mut dyn Observer) -> Result<Vec<Exchange>> {
    agents.send(End::Near, Request::TimeProbes { period_ns })?;
    agents.reply(End::Near, observer, |event| if let Event::Probes(log) = event { Some(log.exchanges()) } else { None })
}

fn idle_for(agents: &mut Agents, ns: i64, observer: &mut dyn Observer) -> Result<Vec<Exchange>> {
    take(agents, Some(PERIOD_NS), observer)?;
    let until = agents.now() + ns;
    while agents.now() < until {
        let news = agents.next(until, observer);
        agents.in_setup(news, observer)?;
    }
    take(agents, None, observer)
}

impl DelayProbes {
    /// Measures the idle path.
    pub fn begin(agents: &mut Agents, spec: &TcpSpec, round_trip_ns: i64, observer: &mut dyn Observer) -> Result<Self> {
        let marked: Vec<_> = End::BOTH.into_iter().filter(|_| spec.dscp != 0).collect();
        marked.iter().try_for_each(|end| agents.send(*end, Request::MarkProbes { dscp: spec.dscp }))?;
        let idle = idle_for(agents, IDLE_NS + round_trip_ns.clamp(0, LONGEST_DRAIN_NS), observer)?;
        Ok(Self { marked, idle, loaded: None })
    }

    /// Call it after `Start`. The answers, which are empty, come among the load's events.
    pub fn begin_load(&self, agents: &mut Agents, spec: &TcpSpec) -> Result<()> {
        agents
            .send(End::Near, Request::TimeProbes { period_ns: Some(PERIOD_NS.max(spec.duration_ns / MOST_PROBES)) })?;
        // Only the far end's pauses are of use.
        agents.send(End::Far, Request::TimeProbes { period_ns: Some(SECOND.max(spec.duration_ns / MOST_PROBES)) })
    }

    /// Call it while the streams still run, after an interruption too. An end that has gone leaves the delay unmeasured.
    pub fn end_load(&mut self, agents: &mut Agents, observer: &mut dyn Observer) {
        let is_sent = agents.send_both(Request::TimeProbes { period_ns: None }).is_ok();
        let (mut logs, until) = ([None, None], agents.now() + LONGEST_REPLY_NS);
        while is_sent && logs.iter().any(Option::is_none) && agents.now() < until {
            match agents.next(until, observer) {
                Some((end, Event::Probes(log))) => logs[end as usize] = Some(log),
                Some((end, Event::Aborted(failure))) => return drop(agents.fail(end, failure)),
                _ => {}
            }
        }
        let [near, far] = logs;
        self.loaded = near.zip(far).map(Into::into);
    }

    /// Call it when the streams have closed.
    pub fn finish(self, agents: &mut Agents, observer: &mut dyn Observer) -> Option<LoadedDelay> {
        let longest_ns =
            self.loaded.as_ref().and_then(|[near, _]| near.exchanges().iter().map(Exchange::round_trip_ns).max());
        let drain_ns = longest_ns.map(|ns| ns.saturating_mul(2).clamp(0, LONGEST_DRAIN_NS));
        let after = drain_ns.and_then(|ns| idle_for(agents, IDLE_NS + ns, observer).ok());
        for end in self.marked {
            // An end that has gone shows at the next read.
            let _ = agents.send(end, Request::MarkProbes { dscp: 0 });
        }
        LoadedDelay::of(&self.idle, &self.loaded?, &after.unwrap_or_default())
    }
}
