//! Running other programs.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub fn workspace() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

fn is_root() -> bool {
    std::fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0)
}

/// Also looks where an ordinary user's `PATH` may not.
pub fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(["/usr/sbin".into(), "/sbin".into()])
        .map(|folder| folder.join(program))
        .find(|file| file.is_file())
}

pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg(program);
    sudo
}

pub fn cargo() -> Command {
    in_workspace(Command::new(cargo_program()))
}

/// Takes only the CPU time that nothing else wants.
pub fn when_idle(program: impl AsRef<OsStr>) -> Command {
    let mut chrt = Command::new("chrt");
    chrt.args(["--idle", "0"]).arg(program);
    chrt
}

pub fn idle_cargo() -> Command {
    in_workspace(when_idle(cargo_program()))
}

fn cargo_program() -> OsString {
    env::var_os("CARGO").unwrap_or_else(|| "cargo".into())
}

pub fn in_workspace(mut cargo: Command) -> Command {
    // Cargo set these for xtask itself. Build scripts that read them would otherwise run again after each plain build.
    for (name, _) in env::vars_os().filter(|(name, _)| {
        name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    }) {
        cargo.env_remove(name);
    }
    cargo.current_dir(workspace());
    cargo
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(status.success(), "`{}` ended with {status}", describe(command));
    Ok(())
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(output.status.success(), "`{}` ended with {}", describe(command), output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn describe(command: &Command) -> String {
    [command.get_program()]
        .into_iter()
        .chain(command.get_args())
        .map(OsStr::to_string_lossy)
        .collect::<Vec<_>>()
        .join(" ")
}

/// Runs `cargo build`, and returns the executable of the target called `name`.
pub fn build(options: &[&str], name: &str) -> Result<PathBuf> {
    executable(cargo().args(["build", "--locked", "--message-format", "json-render-diagnostics"]).args(options), name)
}

pub fn messages(cargo: &mut Command) -> Result<Vec<Value>> {
    Ok(output(cargo)?.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
}

/// The executable called `name`, from any cargo command that prints JSON messages.
pub fn executable(cargo: &mut Command, name: &str) -> Result<PathBuf> {
    let mut executables = messages(cargo)?
        .into_iter()
        .filter(|message| message["target"]["name"] == name)
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from));
    executables.next_back().with_context(|| format!("cargo built no {name}"))
}
