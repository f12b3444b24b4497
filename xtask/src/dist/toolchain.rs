//! What builds for each architecture, against a glibc that is older than this machine's.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::packages::{self, CROSS};
use crate::shell::{cargo, find, in_workspace, output, run};
use crate::vm::debian::Debian;

/// Enterprise Linux 8's.
pub const GLIBC: &str = "2.28";
/// A standard library fits only its own compiler, so a cross build takes both from conda-forge.
const CROSS_RUST: &str = "1.94";

#[derive(Clone, Copy)]
pub struct Architecture {
    /// As the kernel, Rust and rpm have it.
    pub name: &'static str,
    pub debian: &'static str,
    conda: &'static str,
}

const X86_64: Architecture = Architecture { name: "x86_64", debian: "amd64", conda: "64" };
const AARCH64: Architecture = Architecture { name: "aarch64", debian: "arm64", conda: "aarch64" };

impl Architecture {
    pub fn native() -> Result<Self> {
        [X86_64, AARCH64].into_iter().find(|known| known.name == ARCH).context("packages are made on x86-64 or arm64")
    }

    /// The other one that this machine can build for.
    pub fn cross() -> Option<Self> {
        (ARCH == X86_64.name).then_some(AARCH64)
    }

    /// The name of `gcc`, or of one of the binutils.
    pub fn tool(self, tool: &str) -> String {
        if self.name == ARCH { tool.into() } else { format!("{}-linux-gnu-{tool}", self.name) }
    }
}

pub struct Toolchain {
    /// `cargo rustc`, set for the architecture.
    pub cargo_rustc: Command,
    pub sysroot: PathBuf,
    /// libelf, and whatever it needs beside zlib.
    pub elf_archives: Vec<PathBuf>,
    pub zlib_archive: PathBuf,
}

fn install_from_conda_forge(prefix: &Path, packages: &[String]) -> Result<()> {
    ensure!(find("micromamba").is_some(), "glibc {GLIBC} comes from conda-forge; install micromamba, and try again");
    let verb = if prefix.join("conda-meta").exists() { "install" } else { "create" };
    run(Command::new("micromamba")
        .args([verb, "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(packages))
}

/// The path of a static library, if the C compiler has one.
fn native_archive(name: &str) -> Result<Option<PathBuf>> {
    let path = output(Command::new("cc").arg(format!("-print-file-name=lib{name}.a")))?;
    Ok(Some(PathBuf::from(path.trim())).filter(|path| path.is_absolute()))
}

impl Toolchain {
    /// What has to be fetched is kept in `cache`.
    pub fn fetch(architecture: Architecture, cache: &Path) -> Result<Self> {
        let Architecture { name, debian, conda } = architecture;
        let prefix = cache.join(format!("glibc-{name}"));
        install_from_conda_forge(&prefix, &[format!("sysroot_linux-{conda}={GLIBC}")])?;
        let sysroot = prefix.join(format!("{name}-conda-linux-gnu/sysroot"));
        if name == ARCH {
            return Self::native(sysroot, cache);
        }

        packages::ensure(CROSS)?;
        let (target, rust) = (format!("{name}-unknown-linux-gnu"), cache.join("rust"));
        let compiler = [format!("rust={CROSS_RUST}"), format!("rust-std-{target}={CROSS_RUST}")];
        install_from_conda_forge(&rust, &compiler)?;
        let mut cargo_rustc = in_workspace(Command::new(rust.join("bin/cargo")));
        cargo_rustc.args(["rustc", "--target", &target, "--target-dir"]).arg(cache.join("target"));
        cargo_rustc.args(["--config", &format!("target.{target}.linker='{}'", architecture.tool("gcc"))]);
        cargo_rustc.env("RUSTC", rust.join("bin/rustc"));

        let root = Debian::stable_for(debian, &cache.join(debian))?.unpack(&["libelf-dev", "zlib1g-dev"])?;
        let archive = |library: &str| root.join(format!("usr/lib/{name}-linux-gnu/lib{library}.a"));
        Ok(Self { cargo_rustc, sysroot, elf_archives: vec![archive("elf")], zlib_archive: archive("z") })
    }

    fn native(sysroot: PathBuf, cache: &Path) -> Result<Self> {
        let needed = |name: &str, package: &str| {
            native_archive(name)?.with_context(|| format!("there is no static lib{name}.a; Debian has it in {package}"))
        };
        // From elfutils 0.189, libelf may use zstd.
        let elf_archives =
            [Some(needed("elf", "libelf-dev")?), native_archive("zstd")?].into_iter().flatten().collect();
        let mut cargo_rustc = cargo();
        // The profile's usual folder is target/dist, which is emptied for the packages.
        cargo_rustc.args(["rustc", "--target-dir"]).arg(cache.join("native"));
        Ok(Self { cargo_rustc, sysroot, elf_archives, zlib_archive: needed("z", "zlib1g-dev")? })
    }
}
