//! `wirepace manual`: man pages and shell completions, for packages.

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::{Args, Command};
use clap_complete::Shell;
use clap_mangen::Man;
use wirepace_core::{Context, Result};

use crate::console::Console;

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/wirepace"),
    (Shell::Zsh, "zsh/site-functions/_wirepace"),
    (Shell::Fish, "fish/vendor_completions.d/wirepace.fish"),
];

/// Write the man pages and shell completions
#[derive(Args)]
#[command(hide = true)]
pub struct Arguments {
    /// Where to write them, like /usr/local/share
    folder: PathBuf,
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    write_all(&console.syntax, &arguments.folder).cannot(format!("write the manual to {}", arguments.folder.display()))
}

/// Completions would offer even the hidden commands.
fn public_command(whole: &Command) -> Command {
    Command::new("wirepace")
        .version(env!("CARGO_PKG_VERSION"))
        .about(whole.get_about().cloned().unwrap_or_default())
        .after_help(whole.get_after_help().cloned().unwrap_or_default())
        .subcommands(whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
        .disable_help_subcommand(true)
}

fn write_all(whole: &Command, folder: &Path) -> io::Result<()> {
    let pages = folder.join("man/man1");
    fs::create_dir_all(&pages)?;
    let mut root = public_command(whole);
    root.build();
    for command in root.get_subcommands().chain([&root]) {
        Man::new(command.clone()).source(concat!("Wirepace ", env!("CARGO_PKG_VERSION"))).generate_to(&pages)?;
    }
    for (shell, name) in COMPLETIONS {
        // The generator panics if a write fails.
        let (mut script, path) = (Vec::new(), folder.join(name));
        clap_complete::generate(shell, &mut public_command(whole), "wirepace", &mut script);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, script)?;
    }
    Ok(())
}
