//! A fully optimised binary that needs nothing beyond libc.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{cargo, executable, output, run};

/// The path of a static library, if the C compiler has one.
fn archive(name: &str) -> Result<Option<String>> {
    let path = output(Command::new("cc").arg(format!("-print-file-name=lib{name}.a")))?;
    Ok(Some(path.trim().to_owned()).filter(|path| path.starts_with('/')))
}

/// Linker scripts that pass for the shared libraries and name the static ones. They change only the last link.
fn write_stand_ins(folder: &Path) -> Result<()> {
    let needed = |name: &str, package: &str| {
        archive(name)?.with_context(|| format!("there is no static lib{name}.a; Debian has it in {package}"))
    };
    // From elfutils 0.189, libelf may use zstd.
    let elf = [Some(needed("elf", "libelf-dev")?), archive("zstd")?];
    let libraries = [
        ("elf", elf.into_iter().flatten().collect()),
        ("z", vec![needed("z", "zlib1g-dev")?]),
        ("gcc_s", vec![needed("gcc_eh", "gcc")?, needed("gcc", "gcc")?]),
    ];
    fs::create_dir_all(folder)?;
    for (name, archives) in libraries {
        fs::write(folder.join(format!("lib{name}.so")), format!("GROUP(\"{}\")\n", archives.join("\" \"")))?;
    }
    Ok(())
}

pub fn build(work: &Path) -> Result<PathBuf> {
    let stand_ins = work.join("static");
    write_stand_ins(&stand_ins)?;
    let mut rustc = cargo();
    rustc.args(["rustc", "--locked", "--profile", "dist", "--package", "wirepace", "--bin", "wirepace"]);
    rustc.args(["--message-format", "json-render-diagnostics", "--", "-L"]).arg(&stand_ins);
    let binary = work.join("wirepace");
    run(Command::new("strip").arg("-o").arg(&binary).arg(executable(&mut rustc, "wirepace")?))?;

    let headers = readelf("--dynamic", &binary)?;
    let is_libc = |line: &&str| ["[libc.so", "[libm.so", "[ld-linux"].iter().any(|name| line.contains(name));
    let others: Vec<_> = headers.lines().filter(|line| line.contains("(NEEDED)") && !is_libc(line)).collect();
    ensure!(others.is_empty(), "the binary needs more than libc:\n{}", others.join("\n"));
    Ok(binary)
}

fn readelf(part: &str, binary: &Path) -> Result<String> {
    output(Command::new("readelf").env("LC_ALL", "C").arg(part).arg(binary))
}

pub fn glibc_needed(binary: &Path) -> Result<String> {
    let text = readelf("--version-info", binary)?;
    let numbers = |version: &str| version.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<u32>>>();
    let versions = text.split_whitespace().filter_map(|word| word.strip_prefix("GLIBC_"));
    versions.max_by_key(|version| numbers(version)).map(String::from).context("the binary names no version of glibc")
}
