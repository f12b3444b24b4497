//! `cargo xtask test` and `timed-test`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::packages::{self, BUILD, TESTS};
use crate::shell::{as_root, cargo, messages, run, when_idle, workspace};

/// Loading BPF and making namespaces need root, but building doesn't.
const PRIVILEGED: [&str; 2] = ["userspace/sys", "tests"];
/// The test that runs inside the guests of `vm-test`.
pub const GUEST_TEST: &str = "vm";
/// The test whose results depend on the host keeping time.
const TIMED_TEST: &str = "timed";
/// Long tests that run on virtual time, and so can have what CPU time the others leave.
const COMPUTING: [&str; 3] = ["core", "mutations", "report"];

pub struct Executable {
    pub name: String,
    path: PathBuf,
    is_test: bool,
    needs_root: bool,
}

impl Executable {
    pub fn only_computes(&self) -> bool {
        COMPUTING.contains(&self.name.as_str())
    }
}

/// The binary and every test. One build has one set of features, so nothing is compiled twice.
pub fn build_all() -> Result<Vec<Executable>> {
    let options = "build --locked --workspace --exclude xtask --bins --examples --tests --features wirepace-tests/vm";
    let executable = |message: Value| {
        let manifest = Path::new(message["manifest_path"].as_str()?);
        Some(Executable {
            name: message["target"]["name"].as_str()?.into(),
            path: message["executable"].as_str()?.into(),
            is_test: message["profile"]["test"].as_bool()?,
            needs_root: PRIVILEGED.iter().any(|folder| manifest.ends_with(format!("{folder}/Cargo.toml"))),
        })
    };
    let built = messages(cargo().args(options.split(' ')).args(["--message-format", "json-render-diagnostics"]))?;
    Ok(built.into_iter().filter_map(executable).collect())
}

pub fn path_of<'a>(built: &'a [Executable], name: &str, is_test: bool) -> Result<&'a Path> {
    let found = built.iter().find(|executable| executable.name == name && executable.is_test == is_test);
    found.map(|executable| executable.path.as_path()).with_context(|| format!("cargo built no {name}"))
}

/// Returns the tests that it built.
pub fn lint_and_build() -> Result<Vec<Executable>> {
    packages::ensure(&[BUILD, TESTS].concat())?;
    packages::ensure_rust_components()?;
    run(cargo().args(["fmt", "--all", "--check"]))?;
    let lint =
        "clippy --locked --workspace --all-targets --features wirepace-tests/vm,wirepace-fuzz/libfuzzer -- -D warnings";
    run(cargo().args(lint.split(' ')))?;

    let mut tests = build_all()?;
    tests.retain(|executable| executable.is_test && ![GUEST_TEST, TIMED_TEST].contains(&executable.name.as_str()));
    tests.sort_by(|a, b| (a.needs_root, &a.name).cmp(&(b.needs_root, &b.name)));
    Ok(tests)
}

pub fn run_tests(tests: Vec<Executable>, filter: &[&str]) -> Result<()> {
    let mut failed = Vec::new();
    for test in tests {
        eprintln!("Running {}", test.name);
        let mut command = match &test.path {
            path if test.needs_root => as_root(path),
            path if test.only_computes() => when_idle(path),
            path => Command::new(path),
        };
        failed.extend(run(command.args(filter).current_dir(workspace())).is_err().then_some(test.name));
    }
    ensure!(failed.is_empty(), "tests failed in {}", failed.join(", "));
    Ok(())
}

/// One at a time, since each would disturb the others.
pub fn run_timed(filter: &[&str]) -> Result<()> {
    packages::ensure(&[BUILD, TESTS].concat())?;
    let mut tests = build_all()?;
    tests.retain(|executable| executable.name == TIMED_TEST);
    run_tests(tests, &[&["--test-threads", "1"], filter].concat())
}
