//! `cargo xtask vm-test`: boots Debian's kernels under QEMU and runs `tests/tests/vm` on their real drivers.
//!
//! A guest's NICs are joined in pairs to each other, and to nothing of the host's.

pub mod debian;
mod initramfs;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::packages::{self, BUILD, GUESTS, TESTS};
use crate::testing::{GUEST_TEST, build_all, path_of};
use debian::{Debian, SERIES};

/// After this long a guest is taken to have hung.
const GUEST_TIME: &str = "15m";
/// Only a tap gives virtio-net several queues and hardware GRO. These two are bridged in QEMU's own network namespace.
const JOIN_TAPS: &str = "PATH=$PATH:/usr/sbin:/sbin
ip link add name cable up type bridge
for tap in tap4 tap5; do ip tuntap add $tap mode tap multi_queue; ip link set dev $tap master cable up; done
exec \"$@\"";
const RESULT_PREFIX: &str = "test result: ";

#[derive(Default)]
struct Outcome {
    /// Each test's name, and whether it passed.
    tests: BTreeMap<String, bool>,
    finished: bool,
    /// QEMU itself aborted, as its threads now and then do while a guest sets up PCI devices.
    emulator_crashed: bool,
}

fn qemu(kernel: &Path, initramfs: &Path, kernel_options: &str) -> Command {
    let mut qemu = Command::new("unshare");
    qemu.args(["--map-root-user", "--net", "sh", "-ec", JOIN_TAPS, "sh"]);
    qemu.args([
        "timeout",
        GUEST_TIME,
        "qemu-system-x86_64",
        "-M",
        "q35",
        "-accel",
        "tcg,thread=multi",
        "-cpu",
        "max",
        "-smp",
        "2",
        "-m",
        "2G",
    ])
    .args(["-nographic", "-no-reboot", "-nodefaults", "-serial", "stdio", "-kernel"])
    .arg(kernel)
    .arg("-initrd")
    .arg(initramfs)
    .args([
        "-append",
        &format!("console=ttyS0 quiet loglevel=1 panic=-1 net.ifnames=0 mitigations=off {kernel_options}"),
    ]);
    // Without these options virtio-net has no zero-copy.
    const VIRTIO: &str = "virtio-net-pci,disable-legacy=on,iommu_platform=on";
    for (slot, device) in ["igb", "igb", VIRTIO, VIRTIO, VIRTIO, VIRTIO].into_iter().enumerate() {
        let (backend, queues) = match slot {
            0..4 => (format!("hubport,id=n{slot},hubid={}", slot / 2), ""),
            _ => (format!("tap,id=n{slot},ifname=tap{slot},script=no,downscript=no,queues=16"), ",mq=on,vectors=34"),
        };
        qemu.args(["-device", &format!("pcie-root-port,id=r{slot},chassis={}", slot + 1)])
            .args(["-netdev", &backend])
            .args(["-device", &format!("{device}{queues},netdev=n{slot},bus=r{slot},romfile=")]);
    }
    qemu
}

fn boot(mut qemu: Command) -> Result<Outcome> {
    let mut guest = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().context("cannot start QEMU")?;
    let mut outcome = Outcome::default();
    for line in BufReader::new(guest.stdout.take().context("QEMU has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().replace('\x1b', "");
        println!("  {line}");
        outcome.finished |= line.starts_with(RESULT_PREFIX);
        if let Some((name, result)) = line.strip_prefix("test ").and_then(|rest| rest.split_once(" ... ")) {
            outcome.tests.extend(Some((name.to_owned(), result == "ok")).filter(|_| !result.is_empty()));
        }
    }
    let status = guest.wait()?;
    outcome.emulator_crashed = status.signal().is_some() || status.code().is_some_and(|code| code > 128);
    Ok(outcome)
}

fn print_table(outcomes: &[(&str, Outcome)]) {
    let names: std::collections::BTreeSet<_> = outcomes.iter().flat_map(|(_, outcome)| outcome.tests.keys()).collect();
    let width = names.iter().map(|name| name.len()).max().unwrap_or(0);
    let row = |name: &str, cell: &dyn Fn(&(&str, Outcome)) -> String| {
        println!(
            "{name:<width$}{}",
            outcomes.iter().map(|outcome| format!("{:>12}", cell(outcome))).collect::<String>()
        );
    };
    println!();
    row("", &|(series, _)| format!("Linux {series}"));
    for name in names {
        row(name, &|(_, outcome)| {
            outcome.tests.get(name).map_or("NOT RUN", |passed| if *passed { "ok" } else { "FAILED" }).into()
        });
    }
}

pub fn test(only: Option<&str>, filter: &[&str]) -> Result<()> {
    ensure!(cfg!(target_arch = "x86_64"), "the guests are x86-64, and run this machine's own binaries");
    let chosen: Vec<_> = SERIES.iter().filter(|series| only.is_none_or(|name| name == series.name)).collect();
    ensure!(!chosen.is_empty(), "--kernel is one of 7, 6.12 and 6.1");
    packages::ensure(&[BUILD, TESTS, GUESTS].concat())?;
    let built = build_all()?;
    let (wirepace, tests) = (path_of(&built, "wirepace", false)?, path_of(&built, GUEST_TEST, true)?);
    let debian = Debian::open(&wirepace.with_file_name("../vm"))?;
    debian.ensure_qemu()?;
    let busybox = debian.unpack(&["busybox-static"])?;

    let mut outcomes = Vec::new();
    for series in chosen {
        let kernel = debian.kernel(series)?;
        println!("Booting Linux {}", kernel.release);
        let image = initramfs::make(debian.folder(), &busybox, &kernel, wirepace, tests)?;
        let options = format!("SERIES={} FILTER={}", series.name, filter.join(","));
        let mut outcome = boot(qemu(&kernel.image, &image, &options))?;
        for _ in 0..2 {
            if outcome.emulator_crashed && outcome.tests.values().all(|passed| *passed) {
                println!("QEMU crashed, with no test failed; booting again");
                outcome = boot(qemu(&kernel.image, &image, &options))?;
            }
        }
        outcomes.push((series.name, outcome));
    }
    print_table(&outcomes);
    for (series, outcome) in &outcomes {
        ensure!(
            outcome.finished && !outcome.tests.is_empty(),
            "the Linux {series} guest did not run its tests to the end"
        );
        ensure!(outcome.tests.values().all(|passed| *passed), "tests failed under Linux {series}");
    }
    Ok(())
}
