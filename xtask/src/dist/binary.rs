//! A fully optimised binary that needs nothing beyond an old glibc and libgcc.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::toolchain::{Architecture, GLIBC, Toolchain};
use crate::shell::{executable, output, run};

/// GCC's static unwinder needs as new a glibc as it was built with, so libgcc stays shared.
const SYSTEM_LIBRARIES: [&str; 8] =
    ["libc.so", "libm.so", "libdl.so", "libpthread.so", "librt.so", "libutil.so", "ld-linux", "libgcc_s.so"];

/// Linker scripts that pass for the shared libraries and name the static ones.
fn write_stand_ins(toolchain: &Toolchain, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    for (name, archives) in [("elf", &toolchain.elf_archives[..]), ("z", std::slice::from_ref(&toolchain.zlib_archive))]
    {
        let quoted: Vec<_> = archives.iter().map(|path| format!("\"{}\"", path.display())).collect();
        fs::write(folder.join(format!("lib{name}.so")), format!("GROUP({})\n", quoted.join(" ")))?;
    }
    Ok(())
}

pub fn build(architecture: Architecture, cache: &Path, work: &Path) -> Result<PathBuf> {
    let (toolchain, stand_ins) = (Toolchain::fetch(architecture, cache)?, work.join("static"));
    write_stand_ins(&toolchain, &stand_ins)?;
    let Toolchain { mut cargo_rustc, sysroot, .. } = toolchain;
    let libraries = sysroot.join("usr/lib64");
    cargo_rustc.args(["--locked", "--profile", "dist", "--package", "wirepace", "--bin", "wirepace"]);
    cargo_rustc.args(["--message-format", "json-render-diagnostics", "--"]);
    cargo_rustc.arg("-L").arg(&stand_ins).arg("-L").arg(&libraries);
    cargo_rustc.arg(format!("-Clink-arg=--sysroot={}", sysroot.display()));
    cargo_rustc.arg(format!("-Clink-arg=-B{}", libraries.display()));
    // This machine's libgcc asks for its own glibc. The one that is loaded is the user's.
    cargo_rustc.arg("-Clink-arg=-Wl,--allow-shlib-undefined");
    let (built, binary) = (executable(&mut cargo_rustc, "wirepace")?, work.join("wirepace"));
    run(Command::new(architecture.tool("strip")).arg("-o").arg(&binary).arg(built))?;
    check_needs(&output(
        Command::new("readelf").env("LC_ALL", "C").args(["--dynamic", "--version-info"]).arg(&binary),
    )?)?;
    Ok(binary)
}

fn check_needs(readelf: &str) -> Result<()> {
    let is_system = |line: &&str| SYSTEM_LIBRARIES.iter().any(|name| line.contains(&format!("[{name}")));
    let others: Vec<_> = readelf.lines().filter(|line| line.contains("(NEEDED)") && !is_system(line)).collect();
    ensure!(others.is_empty(), "the binary needs more than glibc and libgcc:\n{}", others.join("\n"));

    let numbers = |version: &str| version.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<u32>>>();
    let mut versions =
        readelf.lines().filter_map(|line| line.split_once("Name: GLIBC_")?.1.split(' ').next()).peekable();
    versions.peek().context("the binary names no version of glibc")?;
    // A version that is no number, like ABI_DT_RELR, is of a later glibc too.
    let too_new: Vec<_> =
        versions.filter(|version| numbers(version).is_none_or(|it| Some(it) > numbers(GLIBC))).collect();
    ensure!(too_new.is_empty(), "the binary needs glibc {}, which is after {GLIBC}", too_new.join(", "));
    Ok(())
}
