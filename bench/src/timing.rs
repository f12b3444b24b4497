//! How evenly packets leave, how soon they come back, and the least delay and jitter that can be told from none.

use std::time::Duration;

use anyhow::{Result, ensure};
use wirepace_core::trial::{Capture, XdpMode};
use wirepace_tests::Scratch;

use crate::bare::{self, Setup};
use crate::figures::{Rounds, print_table};
use crate::link::{Cores, Link};
use crate::{ours, peers};

const GAP_NS: i64 = 10_000;
const PAYLOAD_BYTES: u32 = 1472;
const WITHIN_NS: [i64; 3] = [64, 256, 1024];
const NOISE: [(&str, &str); 6] = [
    ("Lost", "/lost/total"),
    ("Median delay", "/delay_ns/p50"),
    ("99% delay", "/delay_ns/p99"),
    ("Greatest delay", "/delay_ns/max"),
    ("Median PDV", "/pdv_ns/p50"),
    ("RFC 3550 jitter", "/jitter_rfc3550_ns"),
];

#[derive(Default)]
struct Gaps {
    median_error: Rounds,
    within: [Rounds; WITHIN_NS.len()],
}

impl Gaps {
    fn measure(&mut self, name: &str, run: impl FnOnce() -> Result<Vec<i64>>) {
        self.median_error.measure(name, || {
            let mut errors: Vec<_> = run()?.into_iter().map(|gap_ns| (gap_ns - GAP_NS).abs()).collect();
            ensure!(!errors.is_empty(), "nothing arrived");
            errors.sort_unstable();
            for (share, reach) in self.within.iter_mut().zip(WITHIN_NS) {
                share.add(errors.partition_point(|error| *error <= reach) as f64 / errors.len() as f64);
            }
            Ok(errors[errors.len() / 2] as f64)
        });
    }
}

fn our_gaps(binary: &str, link: &Link) -> Result<Vec<i64>> {
    let scratch = Scratch::default();
    // In reverse, so that the trace is written on the receiver's CPU.
    let trace = scratch.path("trace.csv");
    ours::flow_of(
        binary,
        link,
        Cores::One,
        &format!(
            "run --reverse --engine xdp --capture full --timestamps software --size {PAYLOAD_BYTES} --spacing {GAP_NS}ns --time 1s --trace {trace}"
        ),
    )?;
    let times: Vec<i64> =
        std::fs::read_to_string(trace)?.lines().filter_map(|row| row.split(',').nth(2)?.parse().ok()).collect();
    Ok(times.windows(2).map(|pair| pair[1] - pair[0]).collect())
}

fn gaps(link: &Link, rounds: usize, baseline: Option<&str>) -> Result<()> {
    link.fit(1518)?;
    let ([mut ours, mut earlier, mut bare, mut iperf2], setup) =
        (<[Gaps; 4]>::default(), Setup { mode: XdpMode::Native, capture: Capture::Full });
    let received =
        |send: &dyn Fn() -> Result<()>| bare::receive(link, Cores::One, setup, send).map(|arrivals| arrivals.gaps_ns);
    for _ in 0..rounds {
        ours.measure("Wirepace", || our_gaps(ours::BINARY, link));
        if let Some(binary) = baseline {
            earlier.measure("the baseline", || our_gaps(binary, link));
        }
        bare.measure("the bare loop", || {
            received(&|| bare::send(link, Cores::One, setup.mode, PAYLOAD_BYTES, GAP_NS, Duration::from_secs(1)))
        });
        iperf2.measure("iperf 2", || received(&|| peers::iperf2_paced(link, PAYLOAD_BYTES, GAP_NS, 1)));
    }
    let row = |(name, gaps): (&str, &Gaps)| {
        let own =
            [name.into(), gaps.median_error.spread(1.0, 0), ours.median_error.over(&gaps.median_error).median(1.0, 3)];
        own.into_iter().chain(gaps.within.iter().map(|share| share.median(100.0, 1) + "%")).collect()
    };
    print_table(
        "Gaps between 1518-byte frames sent 10 µs apart",
        &["Sender", "Median error, ns", "Wirepace's ÷ this", "Within 64 ns", "256 ns", "1024 ns"],
        [("Wirepace", &ours), ("Baseline", &earlier), ("Bare loop", &bare), ("iperf 2", &iperf2)]
            .into_iter()
            .filter(|(name, _)| *name != "Baseline" || baseline.is_some())
            .map(row),
    );
    Ok(())
}

fn round_trips(link: &Link, rounds: usize) {
    let [mut xdp, mut kernel, mut sockperf] = <[Rounds; 3]>::default();
    let median = |engine| {
        ours::figure(&ours::flow(link, &format!("latency --engine {engine} --size 18 --time 1s"))?, "/delay_ns/p50")
    };
    for _ in 0..rounds {
        xdp.measure("AF_XDP", || median("xdp"));
        kernel.measure("the kernel engine", || median("kernel"));
        sockperf.measure("sockperf", || peers::sockperf(link, 18, 1));
    }
    let row = |(name, own): (&str, &Rounds)| vec![name.into(), own.spread(1e-3, 2), own.over(&sockperf).median(1.0, 2)];
    let rows = [("Wirepace, AF_XDP", &xdp), ("Wirepace, kernel sockets", &kernel), ("sockperf", &sockperf)].map(row);
    print_table("Round trips of 64-byte frames", &["Program", "Median, µs", "÷ sockperf"], rows);
}

fn noise_floor(link: &Link, rounds: usize) -> Result<()> {
    link.fit(9018)?;
    let cases = [
        "--engine xdp --rate 10G --capture full",
        "--engine xdp --rate 10G --capture head",
        "--engine xdp --rate 100M",
        "--engine kernel --rate 10G",
    ];
    let mut figures = cases.map(|_| <[Rounds; NOISE.len()]>::default());
    for _ in 0..rounds {
        for (options, [first, rest @ ..]) in cases.iter().zip(&mut figures) {
            first.measure(options, || {
                let flow = ours::flow(link, &format!("run {options} --time 1s"))?;
                rest.iter_mut()
                    .zip(&NOISE[1..])
                    .try_for_each(|(rounds, (_, key))| ours::figure(&flow, key).map(|ns| rounds.add(ns)))?;
                ours::figure(&flow, NOISE[0].1)
            });
        }
    }
    let row = |(options, [lost, times @ ..]): (&&str, &[Rounds; NOISE.len()])| {
        [format!("`{options}`"), lost.spread(1.0, 0)]
            .into_iter()
            .chain(times.iter().map(|ns| ns.median(1e-3, 2)))
            .collect()
    };
    let headings: Vec<_> = ["Options"].into_iter().chain(NOISE.map(|(name, _)| name)).collect();
    print_table("The noise floor with 9018-byte frames, in µs", &headings, cases.iter().zip(&figures).map(row));
    Ok(())
}

pub fn compare(link: &Link, rounds: usize, baseline: Option<&str>) -> Result<()> {
    gaps(link, rounds, baseline)?;
    round_trips(link, rounds);
    noise_floor(link, rounds)
}
