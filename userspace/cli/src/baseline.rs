//! `--baseline`: reads the stored run, and holds the finished one to it.

use std::path::PathBuf;

use clap::{Args, Command};
use wirepace_core::Result;
use wirepace_core::experiment::baseline::Run;
use wirepace_core::results::record::Header;
use wirepace_report::compare::baseline::Baseline;
use wirepace_report::compare::rows::Rows;

use crate::console::Console;
use crate::input::Input;
use crate::options::THRESHOLDS;

/// The options that name a target.
const TARGETS: [&str; 3] = ["host", "ports", "lab"];

#[derive(Args)]
pub struct BaselineOptions {
    /// Be no worse than this result file, beyond the noise of both runs
    ///
    /// It must be of the same command, target and traffic.
    #[arg(long, value_name = "FILE", help_heading = THRESHOLDS, hide_short_help = true)]
    baseline: Option<PathBuf>,
}

fn target(syntax: &Command, header: &Header) -> Rows {
    let words = ["wirepace"].into_iter().chain(header.arguments.iter().map(String::as_str));
    // A baseline may have options that this version lacks.
    let matches = syntax.clone().ignore_errors(true).try_get_matches_from(words).ok();
    let given = |id: &str| {
        let value = matches.as_ref()?.subcommand()?.1.try_get_raw(id).ok()??.next()?.to_string_lossy();
        match (id, &*value) {
            ("lab", "true") => Some("the lab".into()),
            ("lab", _) => None,
            _ => Some(value.to_lowercase()),
        }
    };
    Vec::from_iter(TARGETS.into_iter().find_map(given).map(|target| ("target".into(), target)))
}

impl BaselineOptions {
    /// Call it before any output is opened, so that none can take the baseline's place.
    pub fn read(&self, console: &mut Console) -> Result<Option<Baseline>> {
        let Some(path) = &self.baseline else { return Ok(None) };
        let (name, header) = (path.display().to_string(), &console.document.header);
        let baseline = Input::open(path).and_then(|input| Baseline::read(name.clone(), input, &header.command));
        let baseline = baseline.map_err(|why| why.at(&name))?;
        baseline.check(target(&console.syntax, baseline.header()), target(&console.syntax, header))?;
        console.files_in_use.push(path.clone());
        Ok(Some(baseline))
    }
}

/// Adds the baseline's limits to those of the other thresholds.
pub fn judge(baseline: Option<&Baseline>, console: &mut Console) -> Result<()> {
    let Some(baseline) = baseline else { return Ok(()) };
    let run = Run { trials: &console.document.trials, noise: &console.noise };
    console.assessment = Some(baseline.assess(run, console.assessment.take())?);
    Ok(())
}
