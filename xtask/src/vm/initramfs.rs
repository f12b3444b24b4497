//! A guest's whole file system: busybox, the drivers, this machine's network tools, and the binaries under test.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::debian::Kernel;
use crate::shell::{find, output, run};

/// busybox's own shell would take its own `ip` before this one.
const TOOLS: [&str; 5] = ["sh", "setpriv", "ip", "tc", "ethtool"];
/// With all that they depend on in any of the kernels. One that is built in has no file.
const MODULES: &str = "igb dca i2c-algo-bit ptp pps_core libie libeth \
    virtio virtio_ring virtio_pci virtio_pci_modern_dev virtio_pci_legacy_dev virtio_net net_failover failover dimlib \
    8021q garp mrp stp llc bridge bonding tls veth sch_netem sch_prio cls_u32";

const INIT: &str = "#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/tools:/bin WIREPACE=/tools/wirepace
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
depmod
for module in igb virtio_pci virtio_net 8021q bridge bonding veth sch_netem sch_prio cls_u32; do modprobe -q $module; done
/tools/vm --test-threads 1 --color never $(echo $FILTER | tr , ' ')
poweroff -f
";

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().context("a file has no folder")?)?;
    fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()))
}

fn add_program(root: &Path, program: &Path, name: &str) -> Result<()> {
    copy(program, &root.join("tools").join(name))?;
    let libraries = output(Command::new("ldd").arg(program))?;
    libraries
        .split_whitespace()
        .filter(|word| word.starts_with('/'))
        .try_for_each(|library| copy(Path::new(library), &root.join(&library[1..])))
}

fn add_modules(root: &Path, kernel: &Kernel) -> Result<()> {
    let folder = root.join("lib/modules").join(&kernel.release);
    for path in output(Command::new("find").arg(&kernel.modules).args(["-name", "*.ko*"]))?.lines() {
        let file = path.rsplit('/').next().unwrap_or(path);
        if MODULES.split_whitespace().any(|module| file.split('.').next() == Some(module)) {
            copy(Path::new(path), &folder.join(file))?;
            if file.ends_with(".xz") {
                run(Command::new("xz").arg("-d").arg(folder.join(file)))?;
            }
        }
    }
    Ok(())
}

pub fn make(folder: &Path, busybox: &Path, kernel: &Kernel, wirepace: &Path, tests: &Path) -> Result<PathBuf> {
    let (root, image) = (folder.join("root"), folder.join("initramfs"));
    if root.exists() {
        fs::remove_dir_all(&root)?;
    }
    ["proc", "sys", "dev", "tmp"].iter().try_for_each(|mount| fs::create_dir_all(root.join(mount)))?;
    let busybox =
        ["bin/busybox", "usr/bin/busybox"].map(|place| busybox.join(place)).into_iter().find(|path| path.exists());
    copy(&busybox.context("busybox-static has no busybox")?, &root.join("bin/busybox"))?;
    for tool in TOOLS {
        add_program(&root, &find(tool).with_context(|| format!("{tool} is missing"))?, tool)?;
    }
    add_program(&root, wirepace, "wirepace")?;
    add_program(&root, tests, "vm")?;
    add_modules(&root, kernel)?;
    fs::write(root.join("init"), INIT)?;
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;
    run(Command::new("sh")
        .args(["-c", "find . | cpio --quiet -o -H newc -R 0:0"])
        .current_dir(&root)
        .stdout(File::create(&image)?))?;
    Ok(image)
}
