//! How a receiver turns its own clock, and its NIC's, into the sender's.

use wirepace_core::findings::{Error, Warning};
use wirepace_core::measure::clock::{ClockFit, ClockSource, Steering};
use wirepace_core::results::result::ClockBasis;
use wirepace_core::time::{ClockMap, MICROSECOND, Mono};
use wirepace_core::trial::ClockChoice;
use wirepace_core::{Failure, Result};
use wirepace_sys::clock;

use super::peer_path::PeerPath;
use crate::control::CoordinatorLink;
use crate::control::message::HostClock;
use wirepace_datapath::now;

/// Enough to confirm a claimed relation, and enough to fit an offset and a drift.
const EXCHANGES_TO_CONFIRM: usize = 4;
const EXCHANGES_TO_FIT: usize = 60;
const MOST_STEPS_LISTED: usize = 5;
const LEAST_CORRECTION_SHOWN_NS: i64 = 100 * MICROSECOND;
const LEAST_WALL_STEP_NS: i64 = 5 * MICROSECOND;

pub fn host_clock() -> HostClock {
    let offset = clock::wall_offset();
    let synchronised_within_ns = clock::synchronised_within_ns();
    HostClock {
        boot_id: clock::boot_id(),
        anchor_ns: offset.ns,
        read_error_ns: offset.error_ns,
        synchronised_within_ns,
    }
}

/// How far a host's wall clock was stepped between two readings.
pub fn wall_step_ns(start: &HostClock, present: &HostClock) -> Option<i64> {
    let offset = clock::WallOffset { ns: present.anchor_ns, error_ns: present.read_error_ns };
    offset.step_since(start.anchor_ns, LEAST_WALL_STEP_NS + start.read_error_ns)
}

enum Relation {
    /// The peer's monotonic clock less ours, by what the hosts say of themselves.
    Claimed {
        source: ClockSource,
        offset_ns: i64,
        bound_ns: i64,
    },
    Estimated(Steering),
}

pub struct Timebase {
    relation: Relation,
    own: HostClock,
    peer_anchor_ns: i64,
    /// The probes have contradicted the claimed relation.
    contradicted: bool,
}

impl Timebase {
    pub fn choose(
        path: &PeerPath,
        link: &CoordinatorLink,
        [own, peer]: [HostClock; 2],
        choice: Option<ClockChoice>,
    ) -> Result<Self> {
        path.await_exchanges(link, EXCHANGES_TO_CONFIRM)?;
        let claimed = claimed_relation(&path.side_channel.fit(), &own, &peer, choice)?;
        let relation = match claimed {
            Some(relation) => relation,
            None => {
                path.await_exchanges(link, EXCHANGES_TO_FIT)?;
                Relation::Estimated(Steering::new(&path.side_channel.fit(), now()))
            }
        };
        Ok(Self { relation, own, peer_anchor_ns: peer.anchor_ns, contradicted: false })
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.relation, Relation::Claimed { source: ClockSource::Shared, .. })
    }

    /// To the clock that the peer stamps its packets with.
    pub fn map(&self) -> ClockMap {
        match &self.relation {
            Relation::Claimed { offset_ns, .. } => ClockMap::fixed(*offset_ns),
            Relation::Estimated(steering) => steering.map(),
        }
        .shifted(self.peer_anchor_ns)
    }

    pub fn steer(&mut self, fit: &ClockFit, now: Mono) {
        match &mut self.relation {
            Relation::Estimated(steering) => steering.steer(fit, now),
            Relation::Claimed { source: ClockSource::External, offset_ns, bound_ns } => {
                self.contradicted |= !fit.allows(*offset_ns, *bound_ns);
            }
            Relation::Claimed { .. } => {}
        }
    }

    /// What to add to every delay so far, given the least of the latest ones.
    pub fn correction_ns(&mut self, least_delay_ns: Option<i64>) -> i64 {
        let Relation::Estimated(steering) = &mut self.relation else { return 0 };
        least_delay_ns.into_iter().for_each(|delay_ns| steering.see_delay(delay_ns));
        steering.correction_ns()
    }

    /// The basis of all delays up to `end`. `present` is this host's clock as it is now.
    pub fn basis(&mut self, fit: &ClockFit, end: Mono, present: &HostClock) -> ClockBasis {
        match &mut self.relation {
            Relation::Estimated(steering) => {
                let error_bound = steering.bound_ns(fit, end).filter(|_| steering.loaded_round_trip_ns(fit).is_none());
                // The path's asymmetry, which no probe reveals, is the same for every packet.
                let steady_error_bound = error_bound.and(fit.round_trip_ns()).map(|round_trip_ns| round_trip_ns / 2);
                ClockBasis { clock: ClockSource::Estimated, error_bound, steady_error_bound }
            }
            Relation::Claimed { .. } if self.contradicted => ClockBasis::UNKNOWN,
            Relation::Claimed { source: ClockSource::External, bound_ns, .. } => {
                // A step means that the clock was that far out when the trial's time was taken from it.
                let stepped_ns = wall_step_ns(&self.own, present).unwrap_or(0).abs();
                let worsened_ns = present
                    .synchronised_within_ns
                    .zip(self.own.synchronised_within_ns)
                    .map(|(now, then)| (now - then).max(0));
                worsened_ns.map_or(ClockBasis::UNKNOWN, |worsened_ns| {
                    let bound_ns =
                        Some(*bound_ns + worsened_ns + stepped_ns).filter(|ns| *ns < clock::UNSTATED_BOUND_NS);
                    ClockBasis::new(ClockSource::External, bound_ns)
                })
            }
            Relation::Claimed { source, bound_ns, .. } => ClockBasis::new(*source, Some(*bound_ns)),
        }
    }

    /// Of the peer's clock against ours, where the probes are what relates them.
    pub fn steps_ns<'a>(&self, fit: &'a ClockFit) -> &'a [i64] {
        if let Relation::Estimated(steering) = &self.relation { steering.steps_ns(fit) } else { &[] }
    }

    pub fn warnings(&self, fit: &ClockFit, present: &HostClock) -> Vec<Warning> {
        match &self.relation {
            Relation::Estimated(steering) => {
                let steps_ns = steering.steps_ns(fit).iter().take(MOST_STEPS_LISTED);
                let steps = steps_ns.map(|&step_ns| Warning::ClockStepped { step_ns });
                let correction_ns = Some(steering.correction_ns()).filter(|ns| ns.abs() > LEAST_CORRECTION_SHOWN_NS);
                let corrected = correction_ns.map(|correction_ns| Warning::OffsetCorrected { correction_ns });
                let loaded = steering
                    .loaded_round_trip_ns(fit)
                    .map(|round_trip_ns| Warning::OffsetFromLoadedProbes { round_trip_ns });
                steps.chain(corrected).chain(loaded).collect()
            }
            Relation::Claimed { .. } if self.contradicted => vec![Warning::ClocksDiverged {}],
            Relation::Claimed { source: ClockSource::External, .. } if present.synchronised_within_ns.is_none() => {
                vec![Warning::SynchronisationLost {}]
            }
            Relation::Claimed { bound_ns: clock::UNSTATED_BOUND_NS.., .. } => vec![Warning::ClockBoundUnstated {}],
            Relation::Claimed { .. } => Vec::new(),
        }
    }
}

/// What the hosts say of their clocks counts only if the probes agree: clones of a virtual machine share a boot id,
/// and a host can be synchronised to the wrong time.
fn claimed_relation(
    fit: &ClockFit,
    own: &HostClock,
    peer: &HostClock,
    choice: Option<ClockChoice>,
) -> Result<Option<Relation>> {
    let read_error_ns = own.read_error_ns.saturating_add(peer.read_error_ns);
    if choice.is_none() && own.same_boot(peer) && fit.allows(0, MICROSECOND) {
        return Ok(Some(Relation::Claimed { source: ClockSource::Shared, offset_ns: 0, bound_ns: own.read_error_ns }));
    }
    let offset_ns = own.anchor_ns.wrapping_sub(peer.anchor_ns);
    let bounds = own.synchronised_within_ns.zip(peer.synchronised_within_ns);
    let bound_ns =
        bounds.map(|(own, peer)| own.saturating_add(peer).saturating_add(read_error_ns).clamp(0, i64::MAX / 4));
    let external = bound_ns.filter(|bound_ns| fit.allows(offset_ns, *bound_ns));
    let claim = |bound_ns| Relation::Claimed { source: ClockSource::External, offset_ns, bound_ns };
    match choice {
        None => Ok(external.filter(|bound_ns| Some(*bound_ns) < fit.round_trip_ns().map(|ns| ns / 2)).map(claim)),
        Some(ClockChoice::Estimated) => Ok(None),
        Some(ClockChoice::External) => match external {
            Some(bound_ns) => Ok(Some(claim(bound_ns))),
            None => Err(Failure::of(Error::ClocksUntrusted { both_synchronised: bounds.is_some() })),
        },
    }
}

#[cfg(test)]
mod tests {
    use wirepace_core::measure::clock::Exchange;
    use wirepace_core::time::MILLISECOND;

    use super::*;

    const WALL: i64 = 1_800_000_000_000_000_000;

    /// The source chosen when the peer's monotonic clock is `offset_ns` ahead over a 10 ms round trip, and its wall
    /// clock `wall_error_ns` wrong.
    fn chosen(
        boot: &str,
        offset_ns: i64,
        wall_error_ns: i64,
        within_ns: Option<i64>,
        choice: Option<ClockChoice>,
    ) -> Result<ClockSource> {
        let mut fit = ClockFit::default();
        let there = 5 * MILLISECOND + offset_ns;
        fit.add(Exchange::new(Mono(0), there, there, Mono(10 * MILLISECOND)).unwrap());
        let host = |boot: &str, anchor_ns| HostClock {
            boot_id: Some(boot.into()),
            anchor_ns,
            read_error_ns: 30,
            synchronised_within_ns: within_ns,
        };
        Ok(match claimed_relation(&fit, &host("a", WALL), &host(boot, WALL - offset_ns + wall_error_ns), choice)? {
            Some(Relation::Claimed { source, .. }) => source,
            _ => ClockSource::Estimated,
        })
    }

    #[test]
    fn the_tightest_relation_that_the_probes_allow_is_chosen() {
        let (far, tight, loose) = (900 * MILLISECOND, Some(MICROSECOND), Some(20 * MILLISECOND));
        assert_eq!(chosen("a", 0, 0, None, None), Ok(ClockSource::Shared));
        assert_eq!(chosen("a", far, 0, None, None), Ok(ClockSource::Estimated), "a cloned machine");
        assert_eq!(chosen("b", far, 0, tight, None), Ok(ClockSource::External));
        assert_eq!(chosen("b", far, 0, loose, None), Ok(ClockSource::Estimated));
        assert_eq!(chosen("b", far, 0, Some(clock::UNSTATED_BOUND_NS), None), Ok(ClockSource::Estimated), "linuxptp");
        assert_eq!(
            chosen("b", far, 37_000 * MILLISECOND, tight, None),
            Ok(ClockSource::Estimated),
            "TAI taken for UTC"
        );
    }

    #[test]
    fn a_named_source_is_used_or_refused() {
        let external = Some(ClockChoice::External);
        assert_eq!(chosen("b", 0, 0, Some(20 * MILLISECOND), external), Ok(ClockSource::External));
        assert!(chosen("b", 0, 0, None, external).is_err());
        assert_eq!(chosen("a", 0, 0, None, Some(ClockChoice::Estimated)), Ok(ClockSource::Estimated));
    }

    #[test]
    fn a_receiver_that_loses_its_time_source_says_so_and_gives_no_bound() {
        let host = |anchor_ns, synchronised_within_ns| HostClock {
            boot_id: None,
            anchor_ns,
            read_error_ns: 0,
            synchronised_within_ns,
        };
        let relation = Relation::Claimed { source: ClockSource::External, offset_ns: 0, bound_ns: 3000 };
        let mut timebase =
            Timebase { relation, own: host(WALL, Some(1000)), peer_anchor_ns: WALL, contradicted: false };
        let fit = ClockFit::default();
        let mut judge = |present: HostClock| {
            let codes: Vec<_> = timebase.warnings(&fit, &present).iter().map(Warning::code).collect();
            (timebase.basis(&fit, Mono(0), &present).error_bound, codes)
        };
        assert_eq!(judge(host(WALL, Some(1000))), (Some(3000), vec![]));
        assert_eq!(judge(host(WALL, Some(1500))), (Some(3500), vec![]), "the daemon's bound grew by 500 ns");
        assert_eq!(judge(host(WALL - 80_000, Some(1000))), (Some(83_000), vec![]), "the clock was stepped by 80 us");
        assert_eq!(judge(host(WALL, None)), (None, vec!["synchronisation-lost"]));

        timebase.relation = Relation::Claimed {
            source: ClockSource::External,
            offset_ns: 0,
            bound_ns: clock::UNSTATED_BOUND_NS + 1000,
        };
        let present = host(WALL, Some(1000));
        assert_eq!(timebase.basis(&fit, Mono(0), &present).error_bound, None, "the sender's daemon states no bound");
        assert_eq!(timebase.warnings(&fit, &present)[0].code(), "clock-bound-unstated");
    }
}
