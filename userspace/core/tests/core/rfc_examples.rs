//! The RFCs' worked examples. Their packets count from 1 and their times are in ms; here those are 0 and ns.

use wirepace_core::measure::tally::Tally;

use crate::{result, sorted, tally, values};

const FOREVER: i64 = i64::MAX;

/// RFC 4737, section 7: packet s leaves at 20 (s - 1) and takes 68, unless `late` gives its arrival.
fn reordered(order: &[u64], late: &[(u64, i64)]) -> Tally {
    let arrival = |&s: &u64| {
        let sent = 20 * (s as i64 - 1);
        (s - 1, sent, late.iter().find(|late| late.0 == s).map_or(sent + 68, |late| late.1))
    };
    tally(&order.iter().map(arrival).collect::<Vec<_>>(), order.len() as u64, FOREVER)
}

fn nonzero_ipdv(tally: &Tally) -> Vec<i64> {
    values(&tally.histograms.ipdv_ns).into_iter().filter(|ipdv| *ipdv != 0).collect()
}

#[test]
fn rfc_4737_one_late_packet() {
    let tally = reordered(&[1, 2, 3, 5, 6, 7, 8, 4, 9, 10], &[(4, 210)]);
    assert_eq!((values(&tally.histograms.reorder_extent), nonzero_ipdv(&tally)), (vec![4], vec![-82, 82]));
    let result = result(&tally);
    assert_eq!((result.reorder_ratio, result.lost.total), (Some(0.1), 0));
    assert_eq!(result.jitter_rfc3550_ns, Some(9.309_082_031_25));
}

#[test]
fn rfc_4737_two_late_packets() {
    let tally = reordered(&[1, 2, 3, 4, 7, 5, 6, 8, 9, 10], &[(5, 189), (6, 190)]);
    assert_eq!((values(&tally.histograms.reorder_extent), nonzero_ipdv(&tally)), (vec![1, 2], vec![-22, -19, 41]));
    assert_eq!(result(&tally).reorder_ratio, Some(0.2));
}

#[test]
fn rfc_4737_three_late_packets() {
    let tally = reordered(&[1, 2, 3, 7, 8, 9, 10, 4, 5, 6, 11], &[(4, 250), (5, 252), (6, 256)]);
    assert_eq!(
        (values(&tally.histograms.reorder_extent), nonzero_ipdv(&tally)),
        (vec![4, 5, 6], vec![-88, -18, -16, 122])
    );
    assert_eq!(result(&tally).reorder_ratio, Some(3.0 / 11.0));
}

#[test]
fn rfc_4737_several_discontinuities() {
    let tally = reordered(&[1, 2, 3, 6, 7, 4, 5, 8, 9, 10, 12, 13, 11, 14, 15, 16], &[]);
    assert_eq!(values(&tally.histograms.reorder_extent), [2, 2, 3]);
    assert_eq!(result(&tally).reorder_ratio, Some(3.0 / 16.0));
}

#[test]
fn rfc_5560_duplication() {
    for (arrivals, fraction, replicated) in [
        (&[1, 2, 3, 4][..], 0.0, 0.0),
        (&[1, 1, 2, 2, 3, 3, 4, 4], 1.0, 1.0),
        (&[1, 2, 3, 4, 1, 2, 3, 4], 1.0, 1.0),
        (&[1, 2, 3, 4, 4, 3, 2, 1], 1.0, 1.0),
        (&[1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4], 2.0, 1.0),
        (&[1, 1, 1, 2, 3, 3, 3, 4], 1.0, 0.5),
    ] {
        let result = result(&tally(&arrivals.iter().map(|s| (s - 1, 0, 1)).collect::<Vec<_>>(), 4, FOREVER));
        assert_eq!(
            (result.duplication_fraction, result.replicated_rate),
            (Some(fraction), Some(replicated)),
            "{arrivals:?}"
        );
        assert_eq!((result.receiver.packets, result.reordered, result.lost.total), (4, Some(0), 0));
    }
}

fn losing(lost: &[u64], sent: u64) -> Tally {
    tally(&(0..sent).filter(|s| !lost.contains(s)).map(|s| (s, 0, 1)).collect::<Vec<_>>(), sent, FOREVER)
}

#[test]
fn rfc_3357_loss_periods_and_distances() {
    // Section 5.4.3. The first loss has no distance, which the RFC writes as 0.
    let tally = losing(&[2, 5, 7, 9, 10].map(|s| s - 1), 10);
    assert_eq!(values(&tally.histograms.loss_distance), sorted(vec![3, 2, 2, 1]));
    assert_eq!(values(&tally.histograms.loss_period_length), [1, 1, 1, 2]);
    // Section 4.
    assert_eq!(result(&losing(&[3, 6, 7, 8, 10, 13, 14, 15], 16)).loss_periods, Some(4));
}

#[test]
fn rfc_7680_loss_ratio() {
    assert_eq!(result(&losing(&[2], 5)).loss_ratio, Some(0.2));
}

#[test]
fn rfc_5481_ipdv_and_pdv() {
    const U: i64 = -1;
    for (delays, ipdv, pdv) in [
        (&[20, 10, 20, 25, 20][..], &[-10, 10, 5, -5][..], &[10, 0, 10, 15, 10][..]),
        (&[3, U, 5, U, 4, U, 3, U, 4, U], &[], &[0, 2, 1, 0, 1]),
        (&[3, 4, U, U, U, U, U, 5, 4, 3], &[1, -1, -1], &[0, 1, 2, 1, 0]),
        (&[4, 4, 4, 4, 9, 9, 9, 9, 9], &[0, 0, 0, 5, 0, 0, 0, 0], &[0, 0, 0, 0, 5, 5, 5, 5, 5]),
        (&[3, 4, 3, 3, U, U, 8, 9, 8], &[1, -1, 0, 1, -1], &[0, 1, 0, 0, 5, 6, 5]),
    ] {
        let arrivals: Vec<_> = (0..)
            .zip(delays)
            .filter(|(_, delay)| **delay != U)
            .map(|(s, delay)| (s as u64, 100 * s, 100 * s + delay))
            .collect();
        let histograms = tally(&arrivals, delays.len() as u64, FOREVER).histograms;
        assert_eq!(values(&histograms.ipdv_ns), sorted(ipdv.to_vec()), "{delays:?}");
        assert_eq!(values(&histograms.delay_ns.map(|delay| delay.above_minimum())), sorted(pdv.to_vec()), "{delays:?}");
    }
}

#[test]
fn rfc_3550_jitter_of_rfc_5481s_first_figure() {
    let arrivals: Vec<_> =
        (0..).zip([20, 10, 20, 25, 20]).map(|(s, delay)| (s as u64, 100 * s, 100 * s + delay)).collect();
    assert_eq!(result(&tally(&arrivals, 5, FOREVER)).jitter_rfc3550_ns, Some(1.669_769_287_109_375));
}
