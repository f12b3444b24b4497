//! Fetches from Debian with an apt state of its own, so that the host's sources stay as they are.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::packages::{self, QEMU};
use crate::shell::{output, run};

const SOURCES: [&str; 4] =
    ["debian bookworm", "debian-security bookworm-security", "debian bookworm-backports", "debian trixie-backports"];

pub struct Series {
    pub name: &'static str,
    /// The package that depends on the series' current kernel.
    meta_package: &'static str,
}

pub const SERIES: [Series; 3] = [
    Series { name: "7", meta_package: "linux-image-amd64/trixie-backports" },
    Series { name: "6.12", meta_package: "linux-image-6.12-amd64" },
    Series { name: "6.1", meta_package: "linux-image-amd64/bookworm" },
];

pub struct Kernel {
    pub release: String,
    pub image: PathBuf,
    pub modules: PathBuf,
}

pub struct Debian {
    folder: PathBuf,
    options: Vec<String>,
}

fn has_igb() -> bool {
    let devices = Command::new("qemu-system-x86_64").args(["-device", "help"]).output();
    devices.is_ok_and(|devices| String::from_utf8_lossy(&devices.stdout).contains("\"igb\""))
}

impl Debian {
    pub fn open(folder: &Path) -> Result<Self> {
        Self::with_sources("amd64", &SOURCES, folder)
    }

    pub fn stable_for(architecture: &str, folder: &Path) -> Result<Self> {
        Self::with_sources(architecture, &SOURCES[..2], folder)
    }

    fn with_sources(architecture: &str, suites: &[&str], folder: &Path) -> Result<Self> {
        for part in ["lists/partial", "cache/archives/partial"] {
            fs::create_dir_all(folder.join(part))?;
        }
        let folder = folder.canonicalize()?;
        let source = |suite| {
            format!(
                "deb [arch={architecture} signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/{suite} main\n"
            )
        };
        fs::write(folder.join("sources.list"), suites.iter().map(source).collect::<String>())?;
        let places = [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "none"),
            ("State::Lists", "lists"),
            ("Cache", "cache"),
        ];
        let mut options =
            places.map(|(name, place)| format!("-oDir::{name}={}", folder.join(place).display())).to_vec();
        options.push(format!("-oAPT::Architecture={architecture}"));
        let debian = Self { folder, options };
        run(debian.apt("apt-get").args(["update", "-qq"]))?;
        Ok(debian)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn apt(&self, program: &str) -> Command {
        let mut apt = Command::new(program);
        apt.args(&self.options);
        apt
    }

    /// Debian 12's own QEMU is older than the igb device.
    pub fn ensure_qemu(&self) -> Result<()> {
        if !has_igb() && fs::read_to_string("/etc/os-release")?.contains("VERSION_CODENAME=bookworm") {
            eprintln!("Installing qemu-system-x86 from bookworm-backports");
            let options = [
                self.options.clone(),
                vec!["-t".into(), "bookworm-backports".into(), "-oDir::Cache=/var/cache/apt".into()],
            ]
            .concat();
            packages::apt_install(&options, &["qemu-system-x86"])?;
        }
        packages::ensure(&[QEMU])?;
        ensure!(has_igb(), "this QEMU has no igb device; install QEMU 8.0 or later");
        Ok(())
    }

    /// Unpacks packages into one folder, unless that has been done.
    pub fn unpack(&self, names: &[&str]) -> Result<PathBuf> {
        let (done, scratch) = (self.folder.join(names[0]), self.folder.join("unpacking"));
        if done.exists() {
            return Ok(done);
        }
        if scratch.exists() {
            fs::remove_dir_all(&scratch)?;
        }
        fs::create_dir(&scratch)?;
        run(self
            .apt("apt-get")
            .args(["download", "-qq", "-oAPT::Sandbox::User=root"])
            .args(names)
            .current_dir(&scratch))?;
        for package in fs::read_dir(&scratch)?.collect::<Result<Vec<_>, _>>()? {
            run(Command::new("dpkg-deb").arg("-x").arg(package.path()).arg(&scratch))?;
            fs::remove_file(package.path())?;
        }
        fs::rename(scratch, &done)?;
        Ok(done)
    }

    /// The packages that `name` depends on whose names start with one of `prefixes`.
    fn dependencies(&self, name: &str, prefixes: &[&str]) -> Result<Vec<String>> {
        let description = output(self.apt("apt-cache").args(["show", name]))?;
        let line = description.lines().find_map(|line| line.strip_prefix("Depends: ")).unwrap_or_default();
        let names = line.split(", ").filter_map(|entry| entry.split(' ').next());
        Ok(names.filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix))).map(String::from).collect())
    }

    pub fn kernel(&self, series: &Series) -> Result<Kernel> {
        let meta = series.meta_package;
        let image = self
            .dependencies(meta, &["linux-image-"])?
            .pop()
            .with_context(|| format!("Debian's {meta} names no kernel"))?;
        let release = image.trim_start_matches("linux-image-").to_owned();
        // Newer kernels come in parts.
        let parts = self.dependencies(&image, &["linux-base-", "linux-binary-", "linux-modules-"])?;
        let root = self.unpack(&[&image].into_iter().chain(&parts).map(String::as_str).collect::<Vec<_>>())?;
        let first = |places: [String; 2]| {
            places
                .iter()
                .map(|place| root.join(place))
                .find(|path| path.exists())
                .with_context(|| format!("{image} has no {}", places[0]))
        };
        Ok(Kernel {
            image: first([format!("boot/vmlinuz-{release}"), format!("usr/lib/modules/{release}/vmlinuz")])?,

            modules: first([format!("usr/lib/modules/{release}"), format!("lib/modules/{release}")])?,
            release,
        })
    }
}
