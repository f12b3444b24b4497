//! System packages: what shows that each is there, and its name for apt and dnf.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};

use crate::shell::{as_root, cargo, find, run};

#[derive(Clone, Copy)]
pub struct Package {
    /// A program, or an absolute path.
    evidence: &'static str,
    apt: &'static str,
    dnf: &'static str,
}

const fn package(evidence: &'static str, apt: &'static str, dnf: &'static str) -> Package {
    Package { evidence, apt, dnf }
}

pub const BUILD: &[Package] = &[
    package("clang", "clang", "clang"),
    package("make", "make", "make"),
    package("pkg-config", "pkg-config", "pkgconf-pkg-config"),
    package("/usr/include/libelf.h", "libelf-dev", "elfutils-libelf-devel"),
    package("/usr/include/zlib.h", "zlib1g-dev", "zlib-devel"),
    package("/usr/include/linux/bpf.h", "linux-libc-dev", "kernel-headers"),
];

pub const TESTS: &[Package] = &[
    package("ip", "iproute2", "iproute"),
    package("tc", "iproute2", "iproute-tc"),
    package("ethtool", "ethtool", "ethtool"),
    package("nft", "nftables", "nftables"),
    package("tcpdump", "tcpdump", "tcpdump"),
    package("tshark", "tshark", "wireshark-cli"),
    package("iperf3", "iperf3", "iperf3"),
    package("prometheus", "prometheus", "golang-github-prometheus"),
    package("curl", "curl", "curl"),
    package("chromium", "chromium", "chromium"),
    package("tmux", "tmux", "tmux"),
    package("zstd", "zstd", "zstd"),
    package("lspci", "pciutils", "pciutils"),
    package("setcap", "libcap2-bin", "libcap"),
    package("setpriv", "util-linux", "util-linux"),
];

pub const BENCH: &[Package] = &[
    package("ip", "iproute2", "iproute"),
    package("iperf3", "iperf3", "iperf3"),
    package("iperf", "iperf", "iperf"),
    package("sockperf", "sockperf", "sockperf"),
    package("dpdk-testpmd", "dpdk-dev", "dpdk-tools"),
    VALGRIND,
];

pub const VALGRIND: Package = package("valgrind", "valgrind", "valgrind");

pub const DIST: &[Package] = &[
    package("readelf", "binutils", "binutils"),
    package("dpkg-deb", "dpkg", "dpkg"),
    package("rpmbuild", "rpm", "rpm-build"),
    package("systemd-analyze", "systemd", "systemd"),
];

/// For arm64, on x86-64. Its static libraries come from Debian.
pub const CROSS: &[Package] = &[
    package("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu", "gcc-aarch64-linux-gnu"),
    package("/usr/aarch64-linux-gnu/include/stdio.h", "libc6-dev-arm64-cross", "glibc-aarch64-linux-gnu-devel"),
    package("apt-get", "apt", "apt"),
    package("/usr/share/keyrings/debian-archive-keyring.gpg", "debian-archive-keyring", "debian-keyring"),
];

pub const GUESTS: &[Package] = &[
    package("apt-get", "apt", "apt"),
    package("dpkg-deb", "dpkg", "dpkg"),
    package("/usr/share/keyrings/debian-archive-keyring.gpg", "debian-archive-keyring", "debian-keyring"),
    package("cpio", "cpio", "cpio"),
    package("xz", "xz-utils", "xz"),
];

pub const QEMU: Package = package("qemu-system-x86_64", "qemu-system-x86", "qemu-system-x86-core");

impl Package {
    fn is_present(&self) -> bool {
        if self.evidence.starts_with('/') { Path::new(self.evidence).exists() } else { find(self.evidence).is_some() }
    }
}

/// Installs with apt, given any `options` that point it at other sources.
pub fn apt_install(options: &[String], names: &[&str]) -> Result<()> {
    run(as_root("env")
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-y", "-qq", "--no-install-recommends"])
        .args(options)
        .args(names))
}

pub fn ensure(packages: &[Package]) -> Result<()> {
    let missing: Vec<_> = packages.iter().filter(|package| !package.is_present()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let (apt, dnf): (Vec<_>, Vec<_>) = missing.iter().map(|package| (package.apt, package.dnf)).unzip();
    if find("dnf").is_some() {
        eprintln!("Installing {}", dnf.join(" "));
        run(as_root("dnf").args(["install", "-y"]).args(dnf))
    } else if find("apt-get").is_some() {
        eprintln!("Installing {}", apt.join(" "));
        // One broken third-party source fails the update, though the lists that matter are in.
        if let Err(error) = run(as_root("apt-get").args(["update", "-qq"])) {
            eprintln!("warning: {error}");
        }
        apt_install(&[], &apt)
    } else {
        let needed: Vec<_> =
            missing.iter().map(|package| format!("{} (Debian's {})", package.evidence, package.apt)).collect();
        bail!("install these with your package manager, and try again: {}", needed.join(", "))
    }
}

pub fn ensure_rust_components() -> Result<()> {
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if !cargo().args([subcommand, "--version"]).output()?.status.success() {
            run(Command::new("rustup").args(["component", "add", component]))?;
        }
    }
    Ok(())
}
