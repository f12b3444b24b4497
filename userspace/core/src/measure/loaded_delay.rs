//! The path's delay while it is idle and while a transfer loads it, from small two-way probes beside the transfer.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::clock::{ClockSource, Exchange, WANDER};
use super::distribution::Stats;
use super::probe_log::{ProbeLog, Timestamps};
use super::recorder::Recorder;
use crate::named::named;
use crate::time::{MICROSECOND, Mono};

/// Hosts that are busy answer this much later without any queue on the path.
const LEAST_QUEUE_NS: i64 = 500 * MICROSECOND;
/// A direction with less of the added delay than this share is not named.
const LEAST_SHARE: i64 = 5;
/// A full queue drops a few probes. With a smaller share answered, the rest may have missed the longest delay.
const LEAST_ANSWERED: f64 = 0.9;

named! {
    /// Where the load's delay was added.
    QueueSide {
        /// The round trip did not grow by enough to tell from the hosts' own delays.
        NoneFound = "none",
        Forward = "forward",
        Reverse = "reverse",
        Both = "both",
        /// The round trip grew, but the clocks can't tell which way.
        Unknown = "unknown",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IdleAndLoaded {
    pub idle_ns: Stats,
    pub loaded_ns: Stats,
    /// The difference of their medians.
    pub added_ns: i64,
}

/// Each direction alone. The offset of the clocks comes from the idle probes before and after the load.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OneWay {
    pub forward: IdleAndLoaded,
    pub reverse: IdleAndLoaded,
    pub clock: ClockSource,
    /// Of each delay. An offset that is wrong throughout leaves `added_ns` right.
    pub error_bound_ns: i64,
}

/// How well the probes under load could see the path.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Coverage {
    /// Without those that could still have been on their way at the end.
    pub probes_sent: u64,
    pub probes_answered: u64,
    /// The time for which each host did not run its end of the probes.
    pub near_paused_ns: i64,
    pub far_paused_ns: i64,
    /// The least and the most that the path's own greatest round trip can have been, given those pauses.
    pub greatest_at_least_ns: i64,
    /// `None` if too few probes were answered.
    pub greatest_at_most_ns: Option<i64>,
}

/// The loaded figures leave out the probes that a host's pause may have held up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LoadedDelay {
    pub round_trip: IdleAndLoaded,
    /// `None` unless the path was idle again after the load, which shows how the clocks drifted.
    pub one_way: Option<OneWay>,
    pub queue: QueueSide,
    /// `None` in a file that doesn't record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Coverage>,
}

fn stats(values: impl Iterator<Item = i64>) -> Option<Stats> {
    let mut recorder = Recorder::default();
    values.for_each(|value| recorder.record(value));
    recorder.take().map(|distribution| distribution.stats())
}

fn compare(idle: &[Exchange], loaded: &[Exchange], delay: impl Fn(&Exchange) -> i64) -> Option<IdleAndLoaded> {
    let (idle_ns, loaded_ns) = (stats(idle.iter().map(&delay))?, stats(loaded.iter().map(&delay))?);
    Some(IdleAndLoaded { idle_ns, loaded_ns, added_ns: loaded_ns.p50.saturating_sub(idle_ns.p50) })
}

fn quickest(exchanges: &[Exchange]) -> Option<&Exchange> {
    exchanges.iter().min_by_key(|exchange| exchange.round_trip_ns())
}

/// Also gives how far `added_ns` can be out.
fn one_way(idle: &[Exchange], loaded: &[Exchange], after: &[Exchange]) -> Option<(OneWay, i64)> {
    let (first, last) = (quickest(idle)?, quickest(after)?);
    let span_ns = (last.at - first.at).max(1) as f64;
    let drift = last.middle().saturating_sub(first.middle()) as f64 / span_ns;
    let offset = |at: Mono| first.middle().saturating_add(((at - first.at) as f64 * drift) as i64);
    let wander_ns = (span_ns * WANDER / 2.0) as i64;
    let one_way = OneWay {
        forward: compare(idle, loaded, |exchange| exchange.high.saturating_sub(offset(exchange.at)))?,
        reverse: compare(idle, loaded, |exchange| offset(exchange.at).saturating_sub(exchange.low))?,
        clock: ClockSource::Estimated,
        error_bound_ns: (first.round_trip_ns().max(last.round_trip_ns()) / 2).saturating_add(wander_ns),
    };
    let unlike_ns = (first.round_trip_ns().abs_diff(last.round_trip_ns()) / 2) as i64;
    Some((one_way, unlike_ns.saturating_add(wander_ns)))
}

/// Each answered probe, with the most that the hosts' pauses can have added to its round trip.
fn with_holds([near, far]: &[ProbeLog; 2]) -> Vec<(Exchange, i64)> {
    let held_ns = |probe: &Timestamps| {
        let at_far = far.held_ns(probe.peer_received).max(far.held_ns(probe.peer_sent));
        at_far.saturating_add(near.held_ns(probe.sent)).saturating_add(near.held_ns(probe.received))
    };
    near.answered.iter().filter_map(|probe| Some((probe.exchange()?, held_ns(probe)))).collect()
}

fn coverage([near, far]: &[ProbeLog; 2], probes: &[(Exchange, i64)]) -> Option<Coverage> {
    let least_ns = probes.iter().map(|(exchange, held_ns)| exchange.round_trip_ns().saturating_sub(*held_ns)).max()?;
    let seen_ns = probes.iter().map(|(exchange, _)| exchange.round_trip_ns()).max()?;
    let on_their_way = (least_ns / near.period_ns.max(1)).unsigned_abs() + 1;
    let probes_answered = probes.len() as u64;
    let probes_sent = near.sent.saturating_sub(on_their_way).max(probes_answered);
    // While the near end sends no probes, a queue can rise and drain unseen by as much as that time.
    let most_ns = seen_ns.max(least_ns.saturating_add(near.longest_pause_ns()));
    Some(Coverage {
        probes_sent,
        probes_answered,
        near_paused_ns: near.paused_ns,
        far_paused_ns: far.paused_ns,
        greatest_at_least_ns: least_ns,
        greatest_at_most_ns: (probes_answered as f64 >= LEAST_ANSWERED * probes_sent as f64).then_some(most_ns),
    })
}

impl LoadedDelay {
    /// The least and the most that the path can have caused of the greatest round trip under load. The most is unknown
    /// if too many probes went unanswered.
    pub fn greatest_round_trip_ns(&self) -> (i64, Option<i64>) {
        let seen_ns = self.round_trip.loaded_ns.max;
        self.coverage.map_or((seen_ns, Some(seen_ns)), |known| (known.greatest_at_least_ns, known.greatest_at_most_ns))
    }

    /// The exchanges are the near end's, before and after the load, and the logs are of the near and the far end under
    /// it. `None` if no probe was answered while both hosts ran.
    pub fn of(idle: &[Exchange], logs: &[ProbeLog; 2], after: &[Exchange]) -> Option<Self> {
        let probes = with_holds(logs);
        let loaded: Vec<_> =
            probes.iter().filter(|(_, held_ns)| *held_ns == 0).map(|(exchange, _)| *exchange).collect();
        let loaded = &loaded;
        let round_trip = compare(idle, loaded, Exchange::round_trip_ns)?;
        let idle_spread_ns = round_trip.idle_ns.p90.saturating_sub(round_trip.idle_ns.p50);
        let least_ns = LEAST_QUEUE_NS.max(idle_spread_ns);
        let one_way =
            one_way(idle, loaded, after).filter(|(_, doubt_ns)| *doubt_ns < least_ns.max(round_trip.added_ns / 4));
        let has_queue =
            |way: IdleAndLoaded, doubt_ns: i64| way.added_ns > doubt_ns.max(round_trip.added_ns / LEAST_SHARE);
        let ways =
            one_way.map(|(ways, doubt_ns)| (has_queue(ways.forward, doubt_ns), has_queue(ways.reverse, doubt_ns)));
        let queue = match ways {
            _ if round_trip.added_ns <= least_ns => QueueSide::NoneFound,
            Some((true, true)) => QueueSide::Both,
            Some((true, false)) => QueueSide::Forward,
            Some((false, true)) => QueueSide::Reverse,
            Some((false, false)) | None => QueueSide::Unknown,
        };
        Some(Self { round_trip, one_way: one_way.map(|(ways, _)| ways), queue, coverage: coverage(logs, &probes) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{MILLISECOND, SECOND};

    const PERIOD_NS: i64 = 20 * MILLISECOND;

    /// The far clock is a day ahead, and drifts by 200 ppm.
    fn far_time(ns: i64) -> Mono {
        Mono(ns + 86_400 * SECOND + ns / 5000)
    }

    /// A probe that takes 2 ms out and 3 ms back, and waits in queues for as long as is given.
    fn probe(sent_ns: i64, [forward_ms, reverse_ms]: [i64; 2]) -> Timestamps {
        let turned_ns = sent_ns + (2 + forward_ms) * MILLISECOND;
        let (peer, received) = (far_time(turned_ns), Mono(turned_ns + (3 + reverse_ms) * MILLISECOND));
        Timestamps { sent: Mono(sent_ns), peer_received: peer, peer_sent: peer, received }
    }

    /// Both ends' logs of 300 probes from `second` on. `answer` is given each one's time in ms from the first.
    fn logs(second: i64, answer: impl Fn(i64) -> Option<[i64; 2]>) -> [ProbeLog; 2] {
        let mut near = ProbeLog::new(Mono(0), PERIOD_NS);
        for since_ns in (0..300).map(|number| number * PERIOD_NS) {
            near.sent += 1;
            if let Some(queues_ms) = answer(since_ns / MILLISECOND) {
                near.add_answer(probe(second * SECOND + since_ns, queues_ms));
            }
        }
        [near, ProbeLog::default()]
    }

    fn probes(second: i64, queues_ms: [i64; 2]) -> Vec<Exchange> {
        logs(second, |_| Some(queues_ms))[0].exchanges()
    }

    fn greatest_ms(logs: &[ProbeLog; 2]) -> (i64, Option<i64>) {
        let (least_ns, most_ns) = LoadedDelay::of(&probes(0, [0, 0]), logs, &[]).unwrap().greatest_round_trip_ns();
        (least_ns / MILLISECOND, most_ns.map(|ns| ns / MILLISECOND))
    }

    #[test]
    fn a_paused_server_is_no_delay_of_the_path_and_hides_none_at_other_times() {
        for queue_ms in [0, 300] {
            let held_or_queued =
                |ms| if (1000..2000).contains(&ms) { 2000 - ms } else { queue_ms * i64::from(ms > 4000) };
            let mut logs = logs(30, |ms| Some([held_or_queued(ms), 0]));
            logs[1].add_pause(far_time(31 * SECOND), far_time(32 * SECOND));
            assert_eq!(greatest_ms(&logs), (5 + queue_ms, Some(1005)));
            let found = LoadedDelay::of(&probes(0, [0, 0]), &logs, &[]).unwrap();
            assert_eq!(found.round_trip.loaded_ns.max / MILLISECOND, 5 + queue_ms);
        }
    }

    #[test]
    fn a_paused_client_sees_nothing_for_that_long() {
        let mut logs = logs(30, |ms| (!(1000..2000).contains(&ms)).then_some([0, 0]));
        logs[0].sent -= 50;
        logs[0].add_pause(Mono(31 * SECOND), Mono(32 * SECOND));
        assert_eq!(greatest_ms(&logs), (5, Some(1005)));
    }

    #[test]
    fn few_answers_set_no_upper_bound_but_probes_on_their_way_are_not_lost() {
        assert_eq!(greatest_ms(&logs(30, |ms| (ms < 550).then_some([0, 0]))), (5, None));
        assert_eq!(greatest_ms(&logs(30, |ms| (ms % 400 != 0).then_some([0, 0]))), (5, Some(5)));
        assert_eq!(greatest_ms(&logs(30, |ms| (ms < 4000).then_some([2000, 0]))), (2005, Some(2005)));
    }

    #[test]
    fn the_queue_is_found_on_its_own_side_whatever_the_clocks_do() {
        use QueueSide::*;
        for (queues_ms, side) in [([40, 0], Forward), ([0, 3], Reverse), ([9, 20], Both), ([0, 0], NoneFound)] {
            let found =
                LoadedDelay::of(&probes(0, [0, 0]), &logs(30, |_| Some(queues_ms)), &probes(60, [0, 0])).unwrap();
            let ways = found.one_way.unwrap();
            assert_eq!(found.queue, side);
            for (way, queue_ms) in [ways.forward, ways.reverse].into_iter().zip(queues_ms) {
                assert!((way.added_ns - queue_ms * MILLISECOND).abs() < 100 * MICROSECOND, "{way:?}");
            }
            assert!((ways.forward.idle_ns.p50 - 2 * MILLISECOND).abs() <= ways.error_bound_ns);
        }
    }

    #[test]
    fn a_queue_that_outlasts_the_load_has_no_side() {
        let found = LoadedDelay::of(&probes(0, [0, 0]), &logs(7, |_| Some([40, 0])), &probes(14, [40, 0])).unwrap();
        assert_eq!((found.queue, found.one_way), (QueueSide::Unknown, None));
    }
}
