//! The `wirepace` command: arguments and wiring.

mod bar;
mod baseline;
mod client;
mod commands;
mod console;
mod far_host;
mod input;
mod options;
mod signals;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches};
use wirepace_core::Failure;

use commands::Command;
use console::Console;

/// Without the groups' headings, so that `-h` fits one screen.
const SHORT_HELP: &str = "{about}\n{usage-heading} {usage}\n\n{positionals}\n{options}{after-help}";

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let mut syntax = Command::command().help_template(commands::overview(&Command::command()));
    if words.iter().any(|word| word == "-h") {
        syntax = syntax.mut_subcommands(|command| command.help_template(SHORT_HELP));
    }
    let parsed = syntax.clone().try_get_matches().and_then(|matches| Command::from_arg_matches(&matches));
    let mut console = Console::new(syntax, words);
    let outcome = match parsed {
        Ok(command) => signals::watch().and_then(|()| command.run(&mut console)),
        Err(error) if !console.json || matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) => {
            error.exit()
        }
        Err(error) => Err(usage_failure(&error)),
    };
    console.finish(outcome)
}

fn usage_failure(error: &clap::Error) -> Failure {
    let text = error.render().to_string();
    let mut paragraphs = text.split("\n\n").map(|paragraph| paragraph.split_whitespace().collect::<Vec<_>>().join(" "));
    let message = paragraphs.next().unwrap_or_default();
    let tip = paragraphs.find_map(|paragraph| paragraph.strip_prefix("tip: ").map(String::from));
    Failure::input(message.trim_start_matches("error: ")).hint(tip.unwrap_or_else(|| "see --help".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_options_are_consistent() {
        Command::command().debug_assert();
    }
}
