//! The files that get installed.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::toolchain::Architecture;
use crate::shell::{run, workspace};

const UNIT: &str = include_str!("../../../packaging/wirepace.service");
/// Where each goes, and its text.
const SYSTEM_FILES: [(&str, &str); 3] = [
    ("lib/sysusers.d/wirepace.conf", include_str!("../../../packaging/wirepace.sysusers")),
    ("lib/udev/rules.d/49-wirepace.rules", include_str!("../../../packaging/49-wirepace.rules")),
    ("lib/firewalld/services/wirepace.xml", include_str!("../../../packaging/firewalld.xml")),
];
const PLUGIN_STEPS: [&str; 6] = ["enumerate", "can-run", "duration", "participant-data", "run", "merged-results"];

pub struct Binary {
    pub path: PathBuf,
    pub architecture: Architecture,
    /// The build that this machine can run, which writes the man pages.
    pub native: PathBuf,
}

/// Where a format's users expect things. The last two are relative to the first.
pub struct Layout {
    pub prefix: &'static str,
    pub pscheduler: &'static str,
    pub zsh: &'static str,
}

pub fn write(path: &Path, contents: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    fs::create_dir_all(path.parent().context("a file needs a folder")?)?;
    fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
}

fn unit_for(binary: &str) -> String {
    UNIT.replace("/usr/bin/wirepace", binary)
}

/// Fills `folder`, which will be installed as the layout's prefix.
pub fn lay_out(binary: &Binary, layout: &Layout, folder: &Path) -> Result<()> {
    let installed = format!("{}/bin/wirepace", layout.prefix);
    write(&folder.join("bin/wirepace"), fs::read(&binary.path)?, 0o755)?;
    write(&folder.join("lib/systemd/system/wirepace.service"), unit_for(&installed), 0o644)?;
    for (path, text) in SYSTEM_FILES {
        write(&folder.join(path), text, 0o644)?;
    }
    for step in PLUGIN_STEPS {
        let path = folder.join(layout.pscheduler).join("classes/tool/wirepace").join(step);
        write(&path, format!("#!/bin/sh\nexec {installed} pscheduler {step}\n"), 0o755)?;
    }

    run(Command::new(&binary.native).arg("manual").arg(folder.join("share")))?;
    run(Command::new("gzip").args(["-9", "--no-name", "--recursive"]).arg(folder.join("share/man")))?;
    fs::rename(folder.join("share/zsh/site-functions"), folder.join(layout.zsh))?;

    let docs = folder.join("share/doc/wirepace");
    fs::create_dir_all(&docs)?;
    let sources = ["docs/.", "CHANGELOG.md", "LICENSE-MIT", "LICENSE-APACHE", "packaging/copyright"];
    run(Command::new("cp").current_dir(workspace()).arg("--recursive").args(sources).arg(&docs))
}

/// Undoes the builder's umask.
pub fn open_to_all(folder: &Path) -> Result<()> {
    run(Command::new("chmod").args(["--recursive", "u=rwX,go=rX,ug-s"]).arg(folder))
}

/// systemd-analyze wants the program to exist, and only warns of a setting that it doesn't know.
pub fn verify_unit(binary: &Path, work: &Path) -> Result<()> {
    let unit = work.join("wirepace.service");
    write(&unit, unit_for(&format!("\"{}\"", binary.display())), 0o644)?;
    let mut verify = Command::new("systemd-analyze");
    let output = verify.args(["verify", "--man=no"]).arg(&unit).output().context("cannot run systemd-analyze")?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() && !said.contains("wirepace.service"), "systemd rejects the unit:\n{said}");
    Ok(())
}
