//! The plan for each card. Expected values come from the drivers' source.

use wirepace_core::findings::{Error, Warning};
use wirepace_core::host::KernelVersion;
use wirepace_core::host::driver::queue_of_interrupt;
use wirepace_core::host::placement::{choose_cpus, choose_many_cpus, cpus_for_queue};
use wirepace_core::host::port_plan::{Demand, PortFacts};
use wirepace_core::trial::Mode::{self, Batched, Copy, Generic, Native, ZeroCopy};

use crate::cable::named;
use crate::profiles::{ALL, BNXT, ENA, I40E, ICE, IXGBE, MLX5, Profile, SFC};

fn modes(facts: &PortFacts, is_named: bool) -> (Mode, Mode) {
    let plan = facts.plan(is_named, vec![1, 2]);
    (plan.sender.mode, plan.receiver.mode)
}

#[test]
fn each_card_gets_the_fastest_mode_that_it_has() {
    for (profile, usual, jumbo) in [
        (IXGBE, (ZeroCopy, ZeroCopy), (Copy, Generic)),
        (I40E, (ZeroCopy, ZeroCopy), (ZeroCopy, ZeroCopy)),
        (ICE, (ZeroCopy, ZeroCopy), (ZeroCopy, ZeroCopy)),
        (MLX5, (ZeroCopy, ZeroCopy), (Copy, Native)),
        (BNXT, (Copy, Native), (Copy, Native)),
        (SFC, (Copy, Native), (Copy, Generic)),
        (ENA, (Copy, Native), (Copy, Generic)),
    ] {
        assert_eq!([1500, 9000].map(|mtu| modes(&profile.facts(mtu), true)), [usual, jumbo], "{}", profile.driver);
    }
}

#[test]
fn jumbo_zero_copy_needs_a_kernel_that_is_known_to_be_mended() {
    for (profile, release, build, is_mended) in [
        (ICE, "6.12.122+deb13-amd64", "", false),
        (ICE, "7.3.6", "", false),
        (ICE, "7.4.0-rc1", "", true),
        (I40E, "6.12.0-0.deb12.1-amd64", "#1 SMP Debian 6.12.122-1~bpo12+1", true),
        (I40E, "6.12.119", "", false),
        (I40E, "7.2.12", "", false),
        (I40E, "5.14.0-570.el9.x86_64", "", false),
        (I40E, "strange", "", false),
    ] {
        let facts = PortFacts { kernel: KernelVersion::parse(release, build), ..profile.facts(9000) };
        assert_eq!(modes(&facts, true), if is_mended { (ZeroCopy, ZeroCopy) } else { (Copy, Native) }, "{release}");
        let warning = facts.check(ZeroCopy, &Demand { insists: true, ..named() }).unwrap();
        assert_eq!(matches!(warning, Some(Warning::ChainedPassFault { .. })), !is_mended, "{release}");
        assert_eq!(modes(&PortFacts { mtu: 1500, ..facts }, true), (ZeroCopy, ZeroCopy));
    }
}

#[test]
fn a_mode_that_harms_an_unmended_kernel_is_used_only_if_the_user_insists() {
    for (profile, mtu, [before, fixed], mode, instead) in
        [(MLX5, 1500, [112, 113], ZeroCopy, Native), (ICE, 9000, [48, 49], Native, Generic)]
    {
        let facts = |stable| PortFacts { kernel: Some(KernelVersion(6, 12, stable)), ..profile.facts(mtu) };
        assert_eq!([before, fixed].map(|stable| modes(&facts(stable), true).1), [instead, mode]);
        let warning = facts(before).check(mode, &Demand { insists: true, ..named() });
        assert!(matches!(warning, Ok(Some(Warning::UnmendedDriver { .. }))), "{warning:?}");
    }
}

#[test]
fn an_unmended_bnxt_gets_no_whole_jumbo_frames_in_native_mode() {
    let facts = |stable| PortFacts { kernel: Some(KernelVersion(6, 12, stable)), ..BNXT.facts(9000) };
    assert!(matches!(facts(118).check_whole_frames(Native, 9000), Err(Error::UnmendedDriver { .. })));
    for (stable, mode, packet_bytes) in [(119, Native, 9000), (118, Native, 3502), (118, Generic, 9000)] {
        assert_eq!(facts(stable).check_whole_frames(mode, packet_bytes), Ok(()));
    }
    assert_eq!(modes(&facts(118), true).1, Native, "heads are safe");
}

#[test]
fn frames_that_the_kernel_overwrites_are_not_verified() {
    let facts = |stable| PortFacts { kernel: Some(KernelVersion(6, 12, stable)), ..ICE.facts(9000) };
    let demand = Demand { insists: true, verifies: true, ..named() };
    assert!(matches!(facts(82).check(ZeroCopy, &demand), Err(Error::TailroomFault { .. })));
    assert!(facts(83).check(ZeroCopy, &demand).is_ok());
}

#[test]
fn a_port_that_is_not_named_is_neither_reset_nor_changed() {
    for profile in ALL {
        for offloads in [vec![], vec!["rx-lro".to_owned()], vec!["rx-gro-hw".to_owned()]] {
            let plan = PortFacts { coalescing_offloads: offloads, ..profile.facts(9000) }.plan(false, vec![1]);
            for end in [plan.sender, plan.receiver] {
                assert!(!end.link_may_drop && end.offloads_switched_off.is_empty(), "{}: {end:?}", profile.driver);
            }
        }
    }
    assert_eq!(modes(&BNXT.facts(1500), false), (Copy, Batched));
    assert_eq!(modes(&PortFacts { has_gro: false, ..ICE.facts(1500) }, false), (Copy, Generic));
}

#[test]
fn a_port_that_is_not_named_keeps_its_gro_unless_only_xdp_will_do() {
    let facts = ICE.facts(1500);
    assert_eq!(modes(&facts, false), (Copy, Batched));
    let demand = Demand { is_named: false, needs_xdp: true, ..named() };
    assert!(matches!(facts.check(Generic, &demand), Ok(Some(Warning::GroSuspended { .. }))));
    assert!(matches!(facts.check(Generic, &named()), Ok(None)));
}

#[test]
fn paced_frames_are_copied_where_zero_copy_would_hold_them_for_an_interrupt() {
    let (paced, beyond_copy_mode) = (Some(7230.0), Some(67.2));
    for driver in ["ixgbe", "igc"] {
        let facts = PortFacts { driver: driver.into(), ..IXGBE.facts(1500) };
        assert!(matches!(facts.check_pacing(ZeroCopy, paced, true), Err(Error::ModerationHoldsFrames { .. })));
        for (gap_ns, has_choice) in [(paced, false), (beyond_copy_mode, true)] {
            let checked = facts.check_pacing(ZeroCopy, gap_ns, has_choice);
            assert!(matches!(checked, Ok(Some(Warning::SenderModeration { .. }))));
        }
        assert!(matches!(facts.check_pacing(Copy, paced, true), Ok(None)));
        assert!(matches!(PortFacts { is_moderated: false, ..facts }.check_pacing(ZeroCopy, paced, true), Ok(None)));
    }
    assert!(matches!(MLX5.facts(1500).check_pacing(ZeroCopy, paced, true), Ok(None)));
}

#[test]
fn large_pages_move_the_drivers_limits() {
    let receiver = |profile: Profile, mtu| modes(&PortFacts { has_large_pages: true, ..profile.facts(mtu) }, true).1;
    assert_eq!([2026, 2027].map(|mtu| receiver(IXGBE, mtu)), [ZeroCopy, Generic]);
    assert_eq!(receiver(ENA, 9000), Native);
}

#[test]
fn a_100g_card_keeps_zero_copy_with_a_worker_for_each_of_32_queues() {
    for profile in [ICE, MLX5] {
        let facts = PortFacts { rx_queues: 64, tx_queues: 64, rx_ring: Some(4096), ..profile.facts(1500) };
        let demand = Demand { flows: 32, senders: 32, ..named() };
        for end in [demand, Demand { sends: true, ..demand }].map(|demand| facts.plan_end(&demand)) {
            assert_eq!((end.mode, end.queues), (ZeroCopy, 32));
        }
        assert!(facts.queue(31, true, &demand).send_chunks > 0);
    }
}

#[test]
fn many_workers_stay_on_the_cards_node_and_take_isolated_cpus_that_are_offered() {
    let (all, node): (Vec<_>, Vec<_>) = ((0..128).collect(), (64..128).collect());
    let interrupts: Vec<_> = (0..32).map(|queue| (Some(queue), queue as usize + 64)).collect();
    let choose = |workers, isolated: &[usize]| choose_many_cpus(workers, all.clone(), isolated, &node, &interrupts);
    assert_eq!(choose(32, &[]), Vec::from_iter(96..128));
    assert_eq!(choose(34, &[])[32..], [95, 94]);
    assert_eq!(choose(100, &[]).len(), 64);
    assert_eq!(choose(4, &[2, 120, 121]), [120, 121]);
    assert_eq!(choose(6, &[2, 120, 121]), [120, 121, 96, 97, 98, 99]);
}

#[test]
fn a_named_port_is_not_reset_for_a_mode_that_it_lacks() {
    for facts in [BNXT.facts(1500), MLX5.facts(9000), PortFacts { xdp: None, ..BNXT.facts(1500) }] {
        assert!(!facts.plan(true, vec![1]).sender.link_may_drop, "{facts:?}");
    }
    let with_lro = PortFacts { coalescing_offloads: vec!["rx-lro".into()], ..MLX5.facts(1500) };
    assert!(matches!(with_lro.check(Native, &named()), Err(Error::OffloadStopsNative { .. })));
}

#[test]
fn mlx5_keeps_zero_copy_for_as_long_as_a_frame_fits_one_chunk() {
    assert_eq!([3814, 3815].map(|mtu| modes(&MLX5.facts(mtu), true).1), [ZeroCopy, Native]);
    assert!(!MLX5.facts(3814).queue(0, true, &named()).multi_buffer);
}

#[test]
fn a_large_server_gets_full_rings_within_256_mib() {
    let large =
        PortFacts { rx_queues: 128, tx_queues: 128, rx_ring: Some(4096), cpus: Some((128, 128)), ..ICE.facts(9000) };
    let one = large.plan_end(&named());
    assert_eq!((one.mode, one.queues, one.fill_ring), (ZeroCopy, 1, Some(8192)));
    for flows in 1..=256 {
        let plan = large.plan_end(&Demand { flows, ..named() });
        assert!(plan.locked_bytes <= 256 << 20 && (plan.mode != ZeroCopy || plan.fill_ring > Some(4096)), "{plan:?}");
    }
    let small_ring = large.check(ZeroCopy, &Demand { ring: Some(4096), ..named() });
    assert!(matches!(small_ring, Err(Error::FillRingTooSmall { least_buffers: 8192, .. })));
}

#[test]
fn ixgbe_on_many_cpus_receives_without_zero_copy() {
    let on = |cpus| modes(&PortFacts { cpus: Some(cpus), ..IXGBE.facts(1500) }, true);
    let expected = [(ZeroCopy, ZeroCopy), (ZeroCopy, Native), (ZeroCopy, Native), (Copy, Generic)];
    assert_eq!([(63, 63), (64, 64), (16, 8), (129, 129)].map(on), expected);
}

#[test]
fn virtio_has_no_zero_copy_where_xdp_could_add_queues() {
    let facts = |most, rx_queues| PortFacts {
        driver: "virtio_net".into(),
        most_queue_pairs: Some(most),
        rx_queues,
        cpus: Some((4, 4)),
        ..IXGBE.facts(1500)
    };
    assert_eq!(modes(&facts(4, 4), true), (ZeroCopy, ZeroCopy));
    // Before a program is attached, and with its four queues.
    for facts in [facts(8, 4), facts(8, 8)] {
        assert_eq!(modes(&facts, true), (Copy, Native));
        let insisted = facts.check(ZeroCopy, &Demand { insists: true, ..named() });
        assert!(matches!(insisted, Err(Error::AddedQueueFault { .. })), "{insisted:?}");
    }
}

#[test]
fn workers_avoid_their_queues_interrupts_where_every_cpu_has_one() {
    // Queue n interrupts `cpumask_local_spread(n, node)`, and the NIC's node has CPUs 64 to 127.
    let interrupts: Vec<_> = (0..128).map(|queue| (Some(queue), (queue as usize + 64) % 128)).collect();
    let cpus = choose_cpus((0..128).collect(), &(64..128).collect::<Vec<_>>(), &interrupts);
    assert_eq!(cpus, [68, 69, 70, 71]);
    assert_eq!(cpus_for_queue(cpus, 5, &interrupts), [68, 70, 71]);

    for name in ["eth2-TxRx-3", "ice-eth2-TxRx-3", "mlx5_comp3@pci:0000:3b:00.0", "eth2-3", "virtio1-input.3\n"] {
        assert_eq!(queue_of_interrupt(name), Some(3), "{name}");
    }
    for name in ["eth2", "mlx5_async0@pci:0000:3b:00.0", "i40e-0000:3b:00.0:misc", ""] {
        assert_eq!(queue_of_interrupt(name), None, "{name}");
    }
}
