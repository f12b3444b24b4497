//! `wirepace pscheduler`: one step of the tool plugin, with JSON on standard input and output.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use serde_json::Value;
use wirepace_core::{Context, Failure, Result};
use wirepace_peers::pscheduler::{self, Site};

use crate::console::Console;
use crate::input::read_text;
use crate::signals;

const LARGEST_INPUT: u64 = 256 << 20;

#[derive(Clone, Copy, ValueEnum)]
enum Step {
    Enumerate,
    CanRun,
    Duration,
    ParticipantData,
    Run,
    MergedResults,
}

/// Be one step of the pScheduler tool plugin
#[derive(Args)]
#[command(hide = true)]
pub struct Arguments {
    step: Step,
    /// The key of the servers that tests with one participant go to, if the file exists
    #[arg(long, value_name = "FILE", default_value = "/etc/wirepace/pscheduler.key")]
    key_file: PathBuf,
}

fn input() -> Result<Value> {
    let text = read_text(Path::new("-"), LARGEST_INPUT).map_err(|why| why.at("standard input"))?;
    serde_json::from_str(&text).map_err(|error| {
        Failure::input(format!("standard input is not JSON: {error}")).hint("this command is for pScheduler to run")
    })
}

pub fn run(arguments: &Arguments, _: &mut Console) -> Result<()> {
    let output = match arguments.step {
        Step::Enumerate => pscheduler::enumerate(),
        Step::CanRun => pscheduler::can_run(&input()?),
        Step::Duration => pscheduler::duration(&input()?)?,
        Step::ParticipantData => pscheduler::participant_data(&input()?)?,
        Step::Run => {
            let binary = std::env::current_exe().cannot("find this program")?;
            let site =
                Site { binary, key_file: arguments.key_file.clone(), is_interrupted: || signals::caught().is_some() };
            pscheduler::run(&input()?, &site)
        }
        Step::MergedResults => pscheduler::merged_results(&input()?),
    };
    writeln!(io::stdout(), "{output}").cannot("write the answer")
}
