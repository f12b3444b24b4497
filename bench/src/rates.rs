//! Packets received a second, flat out: with a core for each end, and with two cores that both ends share.

use std::time::Duration;

use anyhow::Result;
use wirepace_core::trial::{Capture, XdpMode};

use crate::bare::{self, Setup};
use crate::figures::{Rounds, print_table};
use crate::link::{Cores, Link};
use crate::{ours, peers};

const SECONDS: u64 = 1;
const HEADER_BYTES: u32 = 46;

/// Wirepace and the bare loop, set up alike.
struct Case {
    setup: Setup,
    ours: Rounds,
    bare: Rounds,
    /// For heads on one core.
    dropping: Rounds,
}

/// All contenders at one frame size, on the same cores.
struct Field {
    frame_bytes: u32,
    cores: Cores,
    cases: Vec<Case>,
    kernel: Rounds,
    iperf3: Rounds,
    iperf2: Rounds,
    testpmd: Rounds,
    /// An earlier build, with whole frames.
    baseline: Rounds,
}

impl Field {
    fn new(frame_bytes: u32, cores: Cores, link: &Link) -> Self {
        let zero_copy = link.is_real().then_some((XdpMode::ZeroCopy, Capture::Full));
        let copy_modes =
            if cores == Cores::One { &[XdpMode::Native, XdpMode::Generic][..] } else { &[XdpMode::Native] };
        let copying = copy_modes.iter().flat_map(|mode| [(*mode, Capture::Full), (*mode, Capture::Head)]);
        let case = |(mode, capture)| Case {
            setup: Setup { mode, capture },
            ours: Rounds::default(),
            bare: Rounds::default(),
            dropping: Rounds::default(),
        };
        let cases = zero_copy.into_iter().chain(copying).map(case).collect();
        Self {
            frame_bytes,
            cores,
            cases,
            kernel: Rounds::default(),
            iperf3: Rounds::default(),
            iperf2: Rounds::default(),
            testpmd: Rounds::default(),
            baseline: Rounds::default(),
        }
    }

    fn round(&mut self, link: &Link, baseline: Option<&str>) -> Result<()> {
        let Self { frame_bytes, cores, .. } = *self;
        let payload_bytes = frame_bytes - HEADER_BYTES;
        link.fit(frame_bytes)?;
        let rate_of = |binary: &str, options: &str| {
            let spread = if cores == Cores::Two { "--spread 2" } else { "" };
            let command = format!("run --size {payload_bytes} --rate max --time {SECONDS}s {spread} {options}");
            ours::figure(&ours::flow_of(binary, link, cores, &command)?, "/receiver/packets_per_second")
        };
        let options = |setup: Setup| format!("--xdp-mode {} --capture {}", setup.mode, setup.capture);
        // The machine's speed wanders, so testpmd runs just before the case that it is held against. Its AF_XDP driver
        // has no jumbo frames.
        if let Some(setup) = self.best_whole().map(|case| case.setup).filter(|_| frame_bytes <= 1518) {
            self.testpmd.measure("testpmd", || {
                bare::receive(link, cores, setup, || peers::testpmd(link, cores, frame_bytes, SECONDS))?.per_second()
            });
        }
        if let Some((binary, case)) = baseline.zip(self.best_whole()).filter(|_| cores == Cores::One) {
            let options = options(case.setup);
            self.baseline.measure("the baseline", || rate_of(binary, &options));
        }
        let time = Duration::from_secs(SECONDS);
        for Case { setup, ours, bare, dropping } in &mut self.cases {
            let name = format!("{frame_bytes} B, {}, {}", setup.mode, setup.capture);
            ours.measure(&name, || rate_of(ours::BINARY, &options(*setup)));
            // On two cores the yardstick is the loop that takes whole frames.
            if cores == Cores::One || setup.capture == Capture::Full {
                bare.measure(&format!("the bare loop at {name}"), || {
                    bare::rate(link, cores, *setup, payload_bytes, time)
                });
            }
            if cores == Cores::One && setup.capture == Capture::Head {
                dropping.measure(&format!("dropping at {name}"), || {
                    bare::dropping_rate(link, setup.mode, payload_bytes, time)
                });
            }
        }
        self.kernel.measure("the kernel engine", || rate_of(ours::BINARY, "--engine kernel"));
        self.iperf3.measure("iperf3", || peers::iperf3(link, cores, payload_bytes, SECONDS));
        self.iperf2.measure("iperf 2", || peers::iperf2(link, cores, payload_bytes, SECONDS));
        Ok(())
    }

    fn best_whole(&self) -> Option<&Case> {
        self.cases.iter().find(|case| case.setup.capture == Capture::Full && !case.ours.is_left_out())
    }

    fn better_iperf(&self) -> Rounds {
        self.iperf3.with(&self.iperf2, f64::max)
    }

    /// The cells that every table of AF_XDP has, and then those that `more` gives.
    fn xdp_rows(&self, more: impl Fn(&Case) -> Rounds) -> Vec<Vec<String>> {
        let row = |case @ Case { setup, ours, bare, .. }: &Case| {
            let is_testpmds_mode = self.best_whole().is_some_and(|best| best.setup.mode == setup.mode);
            let testpmd = if is_testpmds_mode { self.testpmd.clone() } else { Rounds::default() };
            let ratios =
                [bare.clone(), more(case), self.better_iperf(), testpmd].map(|other| ours.over(&other).spread(1.0, 2));
            let own =
                [self.frame_bytes.to_string(), format!("{}, {}", setup.mode, setup.capture), ours.spread(1e-3, 0)];
            own.into_iter().chain(ratios).collect()
        };
        self.cases.iter().map(row).collect()
    }

    fn one_core_rows(&self) -> Vec<Vec<String>> {
        let is_like_baseline = |case: &Case| self.best_whole().is_some_and(|best| best.setup == case.setup);
        self.xdp_rows(|case| if is_like_baseline(case) { self.baseline.clone() } else { Rounds::default() })
    }

    fn two_core_rows(&self, one_core: &Self) -> Vec<Vec<String>> {
        let alike = |case: &Case| one_core.cases.iter().find(|other| other.setup == case.setup);
        self.xdp_rows(|case| alike(case).map(|other| other.bare.clone()).unwrap_or_default())
    }

    fn dropping_rows(&self) -> Vec<Vec<String>> {
        let row = |Case { setup, ours, bare, dropping }: &Case| {
            let ratios = [dropping.over(bare), ours.over(dropping)].map(|ratio| ratio.spread(1.0, 2));
            [&[self.frame_bytes.to_string(), setup.mode.to_string(), dropping.spread(1e-3, 0)][..], &ratios].concat()
        };
        self.cases.iter().filter(|case| case.setup.capture == Capture::Head).map(row).collect()
    }

    fn kernel_row(&self) -> Vec<String> {
        let rates = [&self.kernel, &self.iperf3, &self.iperf2].map(|rounds| rounds.spread(1e-3, 0));
        let place = [self.frame_bytes.to_string(), if self.cores == Cores::One { "1" } else { "2" }.into()];
        [&place[..], &rates, &[self.kernel.over(&self.better_iperf()).spread(1.0, 2)]].concat()
    }
}

pub fn compare(link: &Link, frames: &[u32], rounds: usize, baseline: Option<&str>) -> Result<()> {
    let fields = |frame_bytes: &u32| [Cores::One, Cores::Two].map(|cores| Field::new(*frame_bytes, cores, link));
    let mut sizes: Vec<_> = frames.iter().map(fields).collect();
    for round in 1..=rounds {
        eprintln!("rates: round {round} of {rounds}");
        sizes.iter_mut().flatten().try_for_each(|field| field.round(link, baseline))?;
    }
    print_table(
        &format!("AF_XDP on one core, flat out: the median of {rounds} rounds, and the quartiles"),
        &["Frame", "Mode, capture", "kpps", "÷ bare loop", "÷ baseline", "÷ better iperf", "÷ testpmd"],
        sizes.iter().flat_map(|[one, _]| one.one_core_rows()),
    );
    print_table(
        "The limit for heads on one core: an XDP program that only stamps each frame and drops it",
        &["Frame", "Mode", "kpps", "÷ bare loop", "Wirepace's heads ÷ this"],
        sizes.iter().flat_map(|[one, _]| one.dropping_rows()),
    );
    print_table(
        "AF_XDP spread over two cores, beside the others on the same two",
        &["Frame", "Mode, capture", "kpps", "÷ bare loop", "÷ bare loop on one", "÷ better iperf", "÷ testpmd"],
        sizes.iter().flat_map(|[one, two]| two.two_core_rows(one)),
    );
    print_table(
        "Kernel sockets, flat out",
        &["Frame", "Cores", "Wirepace kpps", "iperf3 kpps", "iperf 2 kpps", "÷ better iperf"],
        sizes.iter().flatten().map(Field::kernel_row),
    );
    Ok(())
}
