//! `cargo xtask dist`: a .deb, an .rpm and a tarball for this machine's architecture and, on x86-64, for arm64 too.

mod binary;
mod formats;
mod toolchain;
mod tree;

use std::fs;

use anyhow::Result;

use self::toolchain::{Architecture, GLIBC};
use self::tree::Binary;
use crate::packages::{self, BUILD, DIST};
use crate::shell::workspace;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn dist(is_native_only: bool) -> Result<()> {
    packages::ensure(&[BUILD, DIST].concat())?;
    let target = workspace().canonicalize()?.join("target");
    let (folder, cache) = (target.join("dist"), target.join("dist-cache"));
    let work = folder.join("work");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }

    let (mut native, mut made) = (None, Vec::new());
    for architecture in [Architecture::native()?].into_iter().chain(Architecture::cross().filter(|_| !is_native_only)) {
        let work = work.join(architecture.name);
        let path = binary::build(architecture, &cache, &work)?;
        let binary = Binary { native: native.get_or_insert(path.clone()).clone(), path, architecture };
        for format in [formats::deb, formats::rpm, formats::tarball] {
            made.push(format(&binary, &work, &folder)?);
        }
        tree::verify_unit(&binary.native, &work)?;
    }
    fs::remove_dir_all(&work)?;
    println!("These need glibc {GLIBC} or later and libgcc, and nothing else:");
    made.iter().for_each(|file| println!("  {}", file.display()));
    Ok(())
}
