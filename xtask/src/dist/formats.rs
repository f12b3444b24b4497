//! The three packages, each made by its distribution's own tool.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::VERSION;
use super::toolchain::GLIBC;
use super::tree::{Binary, Layout, lay_out, open_to_all, write};
use crate::shell::{output, run, workspace};

pub fn deb(binary: &Binary, work: &Path, folder: &Path) -> Result<PathBuf> {
    let tree = work.join("deb");
    let layout = Layout { prefix: "/usr", pscheduler: "lib/pscheduler", zsh: "share/zsh/vendor-completions" };
    lay_out(binary, &layout, &tree.join("usr"))?;
    let architecture = binary.architecture.debian;
    let usage = output(Command::new("du").args(["--summarize", "--apparent-size", "-k"]).arg(&tree))?;
    for (name, mode) in [("control", 0o644), ("triggers", 0o644), ("postinst", 0o755), ("prerm", 0o755)] {
        let text = fs::read_to_string(workspace().join("packaging/deb").join(name))?
            .replace("@VERSION@", VERSION)
            .replace("@ARCHITECTURE@", architecture)
            .replace("@KIB@", usage.split('\t').next().unwrap_or_default())
            .replace("@GLIBC@", GLIBC);
        write(&tree.join("DEBIAN").join(name), text, mode)?;
    }
    open_to_all(&tree)?;
    let file = folder.join(format!("wirepace_{VERSION}_{architecture}.deb"));
    output(Command::new("dpkg-deb").args(["--root-owner-group", "-Zxz", "--build"]).arg(&tree).arg(&file))?;
    Ok(file)
}

pub fn rpm(binary: &Binary, work: &Path, folder: &Path) -> Result<PathBuf> {
    let tree = work.join("rpm");
    let layout = Layout { prefix: "/usr", pscheduler: "libexec/pscheduler", zsh: "share/zsh/site-functions" };
    lay_out(binary, &layout, &tree.join("usr"))?;
    open_to_all(&tree)?;
    let name = format!("wirepace-{VERSION}-1.{}.rpm", binary.architecture.name);
    let definitions = [
        format!("wirepace_version {VERSION}"),
        format!("wirepace_tree {}", tree.display()),
        format!("_topdir {}", work.join("rpmbuild").display()),
        format!("_rpmdir {}", folder.display()),
        format!("_rpmfilename {name}"),
    ];
    run(Command::new("rpmbuild")
        .args(["--quiet", "-bb", "--target", binary.architecture.name])
        .args(definitions.iter().flat_map(|definition| ["--define", definition]))
        .arg(workspace().join("packaging/rpm/wirepace.spec")))?;
    Ok(folder.join(name))
}

pub fn tarball(binary: &Binary, work: &Path, folder: &Path) -> Result<PathBuf> {
    let name = format!("wirepace-{VERSION}-linux-{}", binary.architecture.name);
    let layout = Layout { prefix: "/usr/local", pscheduler: "lib/pscheduler", zsh: "share/zsh/site-functions" };
    lay_out(binary, &layout, &work.join(&name))?;
    open_to_all(&work.join(&name))?;
    let file = folder.join(format!("{name}.tar.gz"));
    run(Command::new("tar")
        .current_dir(work)
        .args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--file"])
        .arg(&file)
        .arg(name))?;
    Ok(file)
}
