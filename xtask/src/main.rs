//! `cargo xtask`: set-up, the demo, tests and packages. It installs what is missing, and uses sudo only where needed.

mod dist;
mod packages;
mod shell;
mod testing;
mod vm;

use std::panic::resume_unwind;
use std::process::{Command, ExitCode, Stdio};
use std::{env, thread};

use anyhow::{Context, Result, bail};

use packages::{BENCH, BUILD, VALGRIND};
use shell::{as_root, build, idle_cargo, run};

const BUILD_BENCH: [&str; 3] = ["--release", "--package", "wirepace-bench"];
const USAGE: &str = "usage: cargo xtask COMMAND

  demo [OPTION...]       send 10 Gbit/s between two private namespaces; options go to `wirepace run --lab`
  dist [--native]        a .deb, an .rpm and a tarball in target/dist, for arm64 too unless --native
  test [FILTER]          formatting, lints and tests
  timed-test [FILTER]    the tests of measured rates and times, which need a quiet machine
  vm-test [--kernel K]   real drivers on emulated NICs, under Linux 7, 6.12 and 6.1
  bench [OPTION...]      Wirepace's speed beside its peers'; --help lists the options";

fn demo(options: &[&str]) -> Result<()> {
    packages::ensure(BUILD)?;
    let wirepace = build(&["--release", "--package", "wirepace"], "wirepace")?;
    let limit: &[&str] = if options.iter().any(|word| word.starts_with("--time") || word.starts_with("--count")) {
        &[]
    } else {
        &["--time", "5s"]
    };
    let histograms = options.iter().all(|word| *word != "--json" && *word != "--verbose").then_some("--verbose");
    run(as_root(wirepace).args(["run", "--lab", "--engine", "xdp"]).args(limit).args(histograms).args(options))
}

fn bench(options: &[&str]) -> Result<()> {
    let build_bench = || build(&BUILD_BENCH, "wirepace-bench");
    if options == ["instructions"] {
        packages::ensure(&[BUILD, &[VALGRIND]].concat())?;
        return run(Command::new(build_bench()?).args(options));
    }
    packages::ensure(&[BUILD, BENCH].concat())?;
    let wirepace = build(&["--release", "--package", "wirepace"], "wirepace")?;
    run(as_root("env").arg(format!("WIREPACE={}", wirepace.display())).arg(build_bench()?).args(options))
}

fn test_all() -> Result<()> {
    // The end-to-end tests read the CPUs' load, so nothing runs beside them.
    let (end_to_end, others): (_, Vec<_>) = testing::lint_and_build()?.into_iter().partition(|test| test.name == "e2e");
    let first = testing::run_tests(end_to_end, &[]);
    // Most others wait much, which leaves time for those that only compute, and to compile the benchmark. If that
    // fails, `bench` shows why.
    let (computing, waiting) = others.into_iter().partition(testing::Executable::only_computes);
    let mut head_start = idle_cargo()
        .args(["build", "--locked"])
        .args(BUILD_BENCH)
        .stderr(Stdio::null())
        .spawn()
        .context("cannot run chrt, which is in util-linux")?;
    let tested = thread::scope(|scope| {
        let beside = scope.spawn(|| testing::run_tests(computing, &[]));
        let waited = testing::run_tests(waiting, &[]);
        first.and(waited).and(beside.join().unwrap_or_else(|panic| resume_unwind(panic)))
    });
    head_start.wait()?;
    tested.and_then(|()| bench(&["instructions"]))
}

fn dispatch(words: &[&str]) -> Result<()> {
    match words {
        ["demo", options @ ..] => demo(options),
        ["dist"] => dist::dist(false),
        ["dist", "--native"] => dist::dist(true),
        ["test"] => test_all(),
        ["test", filter @ ..] => testing::run_tests(testing::lint_and_build()?, filter),
        ["timed-test", filter @ ..] => testing::run_timed(filter),
        ["vm-test"] => vm::test(None, &[]),
        ["vm-test", "--kernel", series, filter @ ..] => vm::test(Some(series), filter),
        ["bench", options @ ..] => bench(options),
        [] | ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("{USAGE}"),
    }
}

fn main() -> ExitCode {
    let words: Vec<String> = env::args().skip(1).collect();
    match dispatch(&words.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
