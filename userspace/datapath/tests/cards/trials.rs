//! Trials on the modelled cards, in virtual time.

use wirepace_core::host::port_plan::QueuePlan;
use wirepace_core::measure::ledger::{Lost, OwnDrops, attribute};
use wirepace_core::time::{MICROSECOND, MILLISECOND, SECOND};
use wirepace_datapath::{Attribution, Missed, NicDrops, PortCounters, counts_ring_overflows};

use crate::cable::{Cable, Faults};
use crate::card::Card;
use crate::profiles::{ALL, BNXT, ENA, I40E, IAVF, ICE, IXGBE, IXGBEVF, MLX5, OLDER_MLX5, Profile};

fn every_card() -> impl Iterator<Item = (Profile, u32)> {
    ALL.into_iter().flat_map(|profile| [(profile, 1500), (profile, 9000)])
}

#[test]
fn drops_of_the_nic_and_of_the_path_are_each_counted_once_in_two_trials_in_a_row() {
    for (profile, mtu) in every_card() {
        let mut cable = Cable::new(profile, mtu);
        let first = cable.trial(1000, &Faults { path_drops: 100..105, nic_drops: 970..990, ..Faults::default() });
        assert_eq!(first.lost, Lost { total: 25, nic: 20, path: 5, ..Lost::default() }, "{} {mtu}", profile.driver);
        let second = cable.trial(1000, &Faults { path_drops: 0..7, ..Faults::default() });
        assert_eq!(second.lost, Lost { total: 7, path: 7, ..Lost::default() }, "{} {mtu}", profile.driver);
        assert_eq!((second.tally.counts.received, second.backlog_ns, cable.far.wake_ups), (993, 0, 0));
    }
}

#[test]
fn a_slow_worker_is_the_receivers_loss_in_every_mode() {
    for (profile, mtu) in every_card() {
        let mut cable = Cable::new(profile, mtu);
        // Longer than 8192 buffers last.
        let (packets, stall_ns) = if mtu == 1500 { (10_000, 11 * MILLISECOND) } else { (3500, 22 * MILLISECOND) };
        let lost = cable.trial(packets, &Faults { receiver_stalls: 0..stall_ns, ..Faults::default() }).lost;
        assert!(lost.total > 0 && lost.receiver == lost.total, "{} {mtu}: {lost:?}", profile.driver);
        assert_eq!(cable.trial(100, &Faults::default()).lost.total, 0, "{} {mtu}", profile.driver);
    }
}

#[test]
fn a_fill_ring_smaller_than_the_nics_ring_costs_a_system_call_for_each_poll() {
    let mut cable = Cable::new(ICE, 1500);
    cable.far = Card::new(ICE, true, QueuePlan { multi_buffer: false, receive_chunks: 1024, send_chunks: 0 });
    cable.trial(100, &Faults::default());
    assert!(cable.far.wake_ups > 100, "the planned ring has none");
}

#[test]
fn a_stall_at_line_rate_leaves_no_backlog_to_read_as_delay() {
    for profile in [IXGBE, I40E, ICE, MLX5] {
        for mtu in [1500, 9000] {
            let stall = Faults { sender_stalls: 100 * MICROSECOND..1100 * MICROSECOND, ..Faults::default() };
            let delay_ns = |faults: &Faults| Cable::new(profile, mtu).trial(2000, faults).last_delay_ns;
            let (bounded, unbounded) = (delay_ns(&stall), delay_ns(&Faults { is_unbounded: true, ..stall }));
            assert!(unbounded > 900 * MICROSECOND, "{} {mtu}: {unbounded}", profile.driver);
            assert!(bounded < 70 * MICROSECOND, "{} {mtu}: {bounded}", profile.driver);
        }
    }
}

#[test]
fn the_backlog_behind_a_slow_wire_is_measured_and_drained() {
    let mut cable = Cable::new(MLX5, 9000);
    // The backlog grows by 100 µs in every 10 ms, and would reach 720 µs.
    cable.near.speed_bps *= 0.99;
    let outcome = cable.trial(10_000, &Faults::default());
    assert!((100 * MICROSECOND..300 * MICROSECOND).contains(&outcome.backlog_ns), "{}", outcome.backlog_ns);
    assert!(outcome.last_delay_ns < 400 * MICROSECOND, "{}", outcome.last_delay_ns);
}

#[test]
fn a_flood_in_copy_mode_lets_the_hosts_own_packets_through() {
    // 116 ms of frames.
    let flood = |is_selfish| {
        let mut cable = Cable::new(BNXT, 9000);
        let counts = cable.trial(16_000, &Faults { is_flat_out: true, is_selfish, ..Faults::default() }).tally.counts;
        (cable.near.turns_of_the_stack, counts.last_arrival.unwrap() - counts.first_arrival.unwrap())
    };
    let ((selfish_turns, selfish_ns), (turns, ns)) = (flood(true), flood(false));
    assert_eq!((selfish_turns, turns), (0, 1));
    assert!(ns - selfish_ns < 100 * MICROSECOND, "{ns} for {selfish_ns}");
}

#[test]
fn a_closed_queue_takes_no_carrier_from_the_next_trial() {
    for (profile, mtu) in every_card() {
        let lost = |waits: bool| {
            let mut cable = Cable::new(profile, mtu);
            if let Some(probe) = cable.close_idle_queue().release_probe().filter(|_| waits) {
                cable.open_and_close(&probe);
            }
            let packets = 3e6 / cable.frame_ns();
            cable.trial(packets as u64, &Faults::default()).lost.total
        };
        assert_eq!((lost(false) > 0, lost(true)), (profile.driver == "ice", 0), "{} {mtu}", profile.driver);
    }
}

#[test]
fn drops_that_older_mlx5_counts_twice_are_booked_once() {
    let faults = Faults { path_drops: 100..105, nic_drops: 970..990, ..Faults::default() };
    let lost = Cable::new(OLDER_MLX5, 1500).trial(1000, &faults).lost;
    assert_eq!(lost, Lost { total: 25, nic: 20, path: 5, ..Lost::default() });
}

#[test]
fn a_virtual_functions_overflows_are_booked_to_it_or_known_to_be_uncounted() {
    let faults = Faults { nic_drops: 970..990, ..Faults::default() };
    for (profile, counted) in [(IAVF, 20), (IXGBEVF, 0)] {
        let lost = Cable::new(profile, 1500).trial(1000, &faults).lost;
        assert_eq!((lost.total, lost.nic), (20, counted), "{}", profile.driver);
        assert_eq!(counts_ring_overflows(profile.driver), counted > 0, "{}", profile.driver);
    }
}

#[test]
fn the_drops_of_a_bonds_members_are_not_the_paths() {
    let mut members = [IXGBE, MLX5].map(|profile| Cable::new(profile, 1500).far);
    let bond = |members: &[Card; 2]| {
        let nic = members.iter().map(|card| card.counters(SECOND).nic).fold(NicDrops::default(), NicDrops::plus);
        PortCounters { nic, ..PortCounters::default() }
    };
    let mut attribution = Attribution::new("bonding", bond(&members));
    for card in &mut members {
        (0..10).for_each(|_| card.drop_for_want_of_buffer(0));
    }
    attribution.add_received(975, &Missed { lost: Some(25), ..Missed::default() }, &bond(&members));
    let lost = attribute(&[OwnDrops { lost: 25, sender: 0, receiver: 0 }], attribution.shared(&bond(&members)))[0];
    assert_eq!(lost, Lost { total: 25, nic: 20, path: 5, ..Lost::default() });
}

#[test]
fn heads_that_the_program_drops_are_no_drops_of_the_host() {
    let mut card = Cable::new(ENA, 1500).far;
    let mut attribution = Attribution::new(ENA.driver, card.counters(0));
    card.xdp_drops = 1000;
    attribution.add_received(1000, &Missed { lost: Some(3), ..Missed::default() }, &card.counters(0));
    let shared = attribution.shared(&card.counters(attribution.lag_ns()));
    assert_eq!((shared.nic, shared.hosts), (0, 0));
}

#[test]
fn loss_while_the_receiving_nic_paused_its_switch_is_not_the_paths() {
    for (driver, counter) in [
        ("ixgbe", "tx_flow_control_xoff"),
        ("i40e", "port.link_xoff_tx"),
        ("ice", "tx_priority_3_xoff.nic"),
        ("mlx5_core", "tx_pause_ctrl_phy"),
        ("bnxt_en", "tx_pause_frames"),
        ("sfc", "port_tx_pause"),
    ] {
        let after = |frames| {
            let nic = NicDrops::among(driver, &[(counter.to_owned(), frames)].into());
            PortCounters { nic, ..PortCounters::default() }
        };
        for (frames, [unattributed, path]) in [(40, [0, 500]), (42, [500, 0])] {
            let mut attribution = Attribution::new(driver, after(40));
            attribution.add_received(9500, &Missed { lost: Some(500), ..Missed::default() }, &after(frames));
            let flow = OwnDrops { lost: 500, sender: 0, receiver: 0 };
            let lost = attribute(&[flow], attribution.shared(&after(frames)))[0];
            assert_eq!(lost, Lost { total: 500, unattributed, path, ..Lost::default() }, "{driver}");
        }
    }
}
